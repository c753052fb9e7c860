//! Exec and exit, and who a process is.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, process, thread};

use rustix::process::{Gid, Signal, Uid, getpid, kill_process};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::thread::{UnshareFlags, set_thread_res_gid, set_thread_res_uid};
use serde_json::{Value, json};

use crate::support::*;

crate::tests![
    exec_has_the_program_its_parent_and_the_time,
    exec_has_ids_login_and_terminal,
    exec_has_namespaces_and_both_pids,
    later_events_follow_what_changes,
    a_new_user_gets_a_name,
    a_container_is_found_on_cgroup_v1,
    exit_has_the_code_or_the_signal,
    fault_1_arguments_are_exact_up_to_the_limit,
    fault_2_a_binary_has_one_path_however_it_is_reached,
    fault_2_a_script_and_its_interpreter_are_both_reported,
    fault_4_the_forker_stays_the_parent,
    fault_7_a_reused_pid_is_another_process,
    fault_8_any_bytes_are_recoverable,
    fault_9_an_exec_from_a_thread_is_one_exec_of_the_process,
    fault_9_a_process_exits_once_after_its_last_thread,
    fault_4_processes_older_than_the_agent_are_known,
    fault_5_short_lived_processes_of_a_removed_cgroup_are_whole,
];

const TESTS_BINARY: &str = "/opt/bin/guest-tests";
const ARGS_LIMIT: usize = 32 * 1024;

fn copy_of_true(folder: &Path, name: impl AsRef<Path>) -> PathBuf {
    let path = folder.join(name);
    fs::copy("/usr/bin/true", &path).unwrap();
    path
}

fn namespace(name: &str) -> u64 {
    fs::metadata(format!("/proc/self/ns/{name}")).unwrap().ino()
}

fn seconds_of_day(timestamp: &str) -> u64 {
    timestamp[11..19]
        .split(':')
        .fold(0, |seconds, part| seconds * 60 + part.parse::<u64>().unwrap())
}

fn exec_has_the_program_its_parent_and_the_time() {
    let now = || SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let (events, (before, pid, after)) = events_of(|| {
        let start = || {
            env::set_current_dir("/var/log").unwrap();
            exec("/bin/true", &["true", "--first", "second word"]);
        };
        (now(), in_child(start), now())
    });
    let event = events.one(pid, "exec");
    event.has(json!({
        "event.kind": "event", "event.outcome": "success", "host.name": "guest",
        "process.executable": "/usr/bin/true", "process.name": "true", "process.invoked_as": "/bin/true",
        "process.args": ["true", "--first", "second word"], "process.args_count": 3,
        "process.working_directory": "/var/log", "process.cgroup.path": "/", "container": null,
        "process.script": null, "process.cache_miss": null,
        "process.parent.pid": process::id(), "process.parent.executable": TESTS_BINARY,
        "process.ancestors.0.pid": process::id(), "user.id": "0", "user.name": "root", "user.audit": null,
    }));
    assert_eq!(event["process"]["ancestors"].as_array().unwrap().last().unwrap()["pid"], 1);
    for field in ["@timestamp", "process.start"] {
        let second = seconds_of_day(event.text(field));
        assert!((before..=after).any(|moment| moment % 86_400 == second), "{field} in {event}");
    }
}

fn exec_has_ids_login_and_terminal() {
    let terminal = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    unlockpt(&terminal).unwrap();
    let device = PathBuf::from(ptsname(&terminal, Vec::new()).unwrap().into_string().unwrap());
    let (events, pid) = events_of(|| {
        in_child(|| {
            fs::write("/proc/self/loginuid", "1000").unwrap();
            rustix::process::setsid().unwrap();
            let _controlling = File::open(&device).unwrap();
            set_thread_res_gid(Gid::from_raw(5), Gid::from_raw(6), Gid::from_raw(6)).unwrap();
            set_thread_res_uid(Uid::from_raw(65534), Uid::from_raw(4242), Uid::from_raw(4242))
                .unwrap();
            exec("/bin/true", &["true"]);
        })
    });
    let number: u32 = text(&device).rsplit('/').next().unwrap().parse().unwrap();
    let event = events.one(pid, "exec");
    event.has(json!({
        "user.id": "65534", "user.name": "nobody", "user.effective.id": "4242", "user.effective.name": null,
        "group.id": "5", "user.effective.group.id": "6", "user.audit.id": "1000", "user.audit.name": "alice",
        "process.tty": { "name": format!("pts{number}"), "char_device": { "major": 136, "minor": number } },
    }));
    assert!(event.text("user.audit.session").parse::<u32>().is_ok());
}

fn exec_has_namespaces_and_both_pids() {
    const NAMES: [&str; 7] = ["mnt", "pid", "net", "uts", "ipc", "cgroup", "user"];
    let gate = Gate::new();
    let (events, pid) = events_of(|| {
        in_child(|| {
            use UnshareFlags as New;
            unshare(
                New::NEWNS
                    | New::NEWPID
                    | New::NEWNET
                    | New::NEWUTS
                    | New::NEWIPC
                    | New::NEWCGROUP
                    | New::NEWUSER,
            );
            let inner = in_child(|| {
                NAMES.iter().for_each(|name| gate.open(namespace(name) as u32));
                exec("/bin/true", &["true"]);
            });
            gate.open(inner);
        })
    });
    let inside = NAMES.map(|name| (name.to_owned(), Value::from(gate.wait())));
    assert!(inside.iter().all(|(name, id)| *id != namespace(name)));
    events.one(gate.wait(), "exec").has(json!({
        "process.vpid": 1, "process.parent.pid": pid, "process.namespaces": Value::from_iter(inside),
    }));
}

fn later_events_follow_what_changes() {
    let (first, second, gate) = (scratch(), scratch(), Gate::new());
    let id = "5".repeat(64);
    let cgroup = format!("/system.slice/docker-{id}.scope/child");
    fs::create_dir_all(format!("/sys/fs/cgroup{cgroup}")).unwrap();
    let (events, pid) = events_of(|| {
        in_child(|| {
            env::set_current_dir(&first).unwrap();
            File::create("before").unwrap();
            env::set_current_dir(&second).unwrap();
            fs::write(format!("/sys/fs/cgroup{cgroup}/cgroup.procs"), "0").unwrap();
            unshare(UnshareFlags::NEWNET | UnshareFlags::NEWCGROUP);
            gate.open(namespace("net") as u32);
            rustix::thread::set_thread_uid(Uid::from_raw(ALICE)).unwrap();
            File::create("after").unwrap();
        })
    });
    let creates = events.of(pid, "file_create");
    creates[0].has(json!({
        "process.working_directory": first, "user.name": "root", "container": null, "process.namespaces.net": namespace("net"),
    }));
    creates[1].has(json!({
        "process.working_directory": second, "user.name": "alice", "process.cgroup.path": cgroup,
        "container": { "id": id, "runtime": "docker" }, "process.namespaces.net": gate.wait(),
        "process.entity_id": creates[0].at("process.entity_id"),
    }));
}

fn a_new_user_gets_a_name() {
    let (events, pid) = events_of(|| {
        shell("echo newcomer:x:2001:2001::/:/bin/false >>/etc/passwd");
        in_child(|| rustix::thread::set_thread_uid(Uid::from_raw(2001)).unwrap())
    });
    events.one(pid, "exit").has(json!({ "user.name": "newcomer" }));
}

fn a_container_is_found_on_cgroup_v1() {
    let (mount, id) = (scratch(), "6".repeat(64));
    let cgroup = mount.join("docker").join(&id);
    shell(&format!("mount -t cgroup -o pids none {}; mkdir -p {}", text(&mount), text(&cgroup)));
    let (events, pid) =
        events_of(|| in_child(|| fs::write(cgroup.join("cgroup.procs"), "0").unwrap()));
    fs::remove_dir(&cgroup).unwrap();
    fs::remove_dir(mount.join("docker")).unwrap();
    // The hierarchy outlives its mount unless its last cgroup is already gone, so mount until it isn't.
    wait_for("the v1 hierarchy to go", || {
        shell(&format!(
            "mountpoint -q {0} || mount -t cgroup -o pids none {0}; umount {0}; sleep 0.5",
            text(&mount)
        ));
        (!fs::read_to_string("/proc/self/cgroup").unwrap().contains("pids")).then_some(())
    });
    events
        .one(pid, "exit")
        .has(json!({ "container.id": id, "process.cgroup.path": format!("/docker/{id}") }));
}

fn exit_has_the_code_or_the_signal() {
    let (events, (failed, killed)) = events_of(|| {
        let children = (
            fork(|| exec(BUSYBOX, &["sh", "-c", "exit 7"])),
            fork(|| kill_process(getpid(), Signal::KILL).unwrap()),
        );
        assert_eq!((children.0.status(), children.1.status()), (7 << 8, 9));
        (children.0.pid, children.1.pid)
    });
    events.one(failed, "exit").has(json!({
        "process.exit_code": 7, "process.exit_signal": null, "process.args": ["sh", "-c", "exit 7"],
        "process.entity_id": events.one(failed, "exec").at("process.entity_id"),
    }));
    events.one(killed, "exit").has(json!({ "process.exit_code": 137, "process.exit_signal": 9, "process.executable": TESTS_BINARY }));
}

fn fault_1_arguments_are_exact_up_to_the_limit() {
    let long_name = copy_of_true(&scratch(), "n".repeat(200));
    let strings = |words: &[&str]| words.iter().map(ToString::to_string).collect::<Vec<_>>();
    let whole = [
        strings(&["true", "a", "", "b c", ""]),
        (0..5000).map(|number| number.to_string()).collect(),
        strings(&["true", &"x".repeat(ARGS_LIMIT - 6)]),
    ];
    let cut = strings(&["true", &"x".repeat(100 * 1024), "hidden"]);
    let (events, (whole_pids, cut_pid)) =
        events_of(|| (whole.each_ref().map(|args| run(&long_name, args)), run(&long_name, &cut)));
    for (pid, args) in whole_pids.into_iter().zip(&whole) {
        events.one(pid, "exec").has(json!({
            "process.executable": long_name, "process.args": args, "process.args_count": args.len(), "process.args_truncated": null,
        }));
    }
    events.one(cut_pid, "exec").has(json!({
        "process.args": ["true", "x".repeat(ARGS_LIMIT - 5)], "process.args_truncated": true,
        "process.args_count": 3, "process.args_bytes": 5 + 100 * 1024 + 1 + 7,
    }));
}

/// Runs `folder/d/x` in five ways. Returns each pid, with the name that exec was given.
fn reach_in_every_way(folder: &Path) -> Vec<(u32, String)> {
    let inner = folder.join("d");
    symlink(inner.join("x"), folder.join("link")).unwrap();
    let by_name = |name: &str| {
        let start = || {
            env::set_current_dir(&inner).unwrap();
            exec(name, &["x"]);
        };
        (in_child(start), name.to_owned())
    };
    let by_descriptor = |base: &Path, name: &std::ffi::CStr| {
        // Left open across the exec, for a script's interpreter.
        let base = rustix::fs::open(base, rustix::fs::OFlags::RDONLY, 0.into()).unwrap();
        let (args, environment) = ([c"x".as_ptr(), std::ptr::null()], [std::ptr::null::<u8>()]);
        let (descriptor, flags) = (base.as_raw_fd(), libc::AT_EMPTY_PATH);
        let pid = in_child(|| {
            // SAFETY: the strings and both lists outlive the call, and the lists end in null.
            _ = ok(unsafe {
                libc::syscall(
                    libc::SYS_execveat,
                    descriptor,
                    name.as_ptr(),
                    &args,
                    &environment,
                    flags,
                )
            })
        });
        (
            pid,
            format!("/dev/fd/{descriptor}/{}", name.to_str().unwrap())
                .trim_end_matches('/')
                .to_owned(),
        )
    };
    vec![
        by_name("./x"),
        by_name("../d/x"),
        by_name("../link"),
        by_descriptor(&inner, c"x"),
        by_descriptor(&inner.join("x"), c""),
    ]
}

fn fault_2_a_binary_has_one_path_however_it_is_reached() {
    let folder = scratch();
    fs::create_dir(folder.join("d")).unwrap();
    let binary = copy_of_true(&folder, "d/x");
    let (events, runs) = events_of(|| reach_in_every_way(&folder));
    for (pid, name) in runs {
        events.one(pid, "exec").has(json!({ "process.executable": binary, "process.invoked_as": name, "process.script": null }));
    }
}

fn fault_2_a_script_and_its_interpreter_are_both_reported() {
    let folder = scratch();
    let (script, broken) = (folder.join("d/x"), folder.join("broken"));
    fs::create_dir(folder.join("d")).unwrap();
    for (path, content) in [(&script, "#!/bin/sh\nexit 0\n"), (&broken, "#!/no/such/interpreter\n")]
    {
        fs::write(path, content).unwrap();
        rustix::fs::chmod(path, 0o755.into()).unwrap();
    }
    let (events, (runs, after_failure)) = events_of(|| {
        let fail_then_succeed = || {
            let _failed =
                std::os::unix::process::CommandExt::exec(&mut process::Command::new(&broken));
            exec("/bin/true", &["true"]);
        };
        (reach_in_every_way(&folder), in_child(fail_then_succeed))
    });
    for (pid, name) in runs {
        events.one(pid, "exec").has(json!({
            "process.executable": "/usr/bin/dash", "process.script": script, "process.invoked_as": name, "process.args": ["/bin/sh", name],
        }));
    }
    events.one(after_failure, "exec").has(json!({ "process.script": null }));
}

/// Forks a grandchild that reports its pid, waits for `go` and for its parent to exit, and execs.
fn double_fork(pids: &Gate, go: &Gate, middle_may_exit: impl FnOnce()) -> Forked {
    fork(|| {
        let middle = getpid();
        let grandchild = fork(|| {
            go.wait();
            wait_for("the middle process to exit", || {
                (rustix::process::getppid() != Some(middle)).then_some(())
            });
            thread::sleep(Duration::from_secs(1));
            exec("/bin/true", &["orphan"]);
        });
        pids.open(grandchild.pid);
        middle_may_exit();
    })
}

fn wait_until_gone(pid: u32) {
    wait_for("a process to end", || {
        (!Path::new(&format!("/proc/{pid}/exe")).exists()).then_some(())
    });
}

fn fault_4_the_forker_stays_the_parent() {
    for under_subreaper in [false, true] {
        let (pids, go) = (Gate::new(), Gate::new());
        let (events, (top, orphan, middle)) = events_of(|| {
            go.open(0);
            let top = in_child(|| {
                rustix::process::set_child_subreaper(under_subreaper.then(getpid)).unwrap();
                let middle = double_fork(&pids, &go, || {}).succeeds();
                let orphan = pids.wait();
                wait_until_gone(orphan);
                [orphan, middle].into_iter().for_each(|pid| pids.open(pid));
            });
            (top, pids.wait(), pids.wait())
        });
        events.one(orphan, "exec").has(json!({
            "process.parent.pid": middle, "process.parent.executable": TESTS_BINARY,
            "process.parent.entity_id": events.one(middle, "exit").at("process.entity_id"),
            "process.ancestors.1.pid": top, "process.ancestors.2.pid": process::id(),
        }));
    }
}

fn fault_4_processes_older_than_the_agent_are_known() {
    let (pids, go, release, folder) = (Gate::new(), Gate::new(), Gate::new(), scratch());
    let middle = double_fork(&pids, &go, || _ = release.wait());
    let later_orphan = pids.wait();
    double_fork(&pids, &go, || {}).succeeds();
    let earlier_orphan = pids.wait();
    let script = format!("cd {}; mkfifo fifo; read word <fifo; : >made", text(&folder));
    let old_shell = fork(|| exec("/bin/sh", &["sh", "-c", &script, ""]));
    wait_for("the shell's FIFO", || folder.join("fifo").exists().then_some(()));

    let mut agent = Agent::start(&[]);
    fs::write(folder.join("fifo"), "go\n").unwrap();
    [&release, &go, &go].into_iter().for_each(|gate| gate.open(0));
    middle.succeeds();
    old_shell.succeeds();
    [later_orphan, earlier_orphan].into_iter().for_each(wait_until_gone);
    let events = agent.events();
    events.one(old_shell.pid, "file_create").has(json!({
        "process.executable": "/usr/bin/dash", "process.args": ["sh", "-c", script, ""], "process.working_directory": folder,
        "process.parent.executable": TESTS_BINARY, "process.cache_miss": null, "process.vpid": old_shell.pid,
    }));
    events
        .one(later_orphan, "exec")
        .has(json!({ "process.parent.pid": middle.pid, "process.ancestors.1.pid": process::id() }));
    let unknown = events.one(earlier_orphan, "exec");
    assert_eq!(
        unknown["process"].get("parent"),
        Some(&Value::Null),
        "init only adopted it: {unknown}"
    );
}

fn fault_5_short_lived_processes_of_a_removed_cgroup_are_whole() {
    let (mut agent, folder, id) = (Agent::start(&["--events", "exec"]), scratch(), "7".repeat(64));
    // One component longer than 128 bytes, as mismatched cgroup drivers make it.
    let cgroup = format!(
        "/sys/fs/cgroup/kubepods-besteffort-pod{}.slice:cri-containerd:{id}",
        "1".repeat(36)
    );
    agent.stopped_during(|| {
        fs::create_dir(&cgroup).unwrap();
        in_child(|| {
            fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
            env::set_current_dir(&folder).unwrap();
            rustix::thread::set_thread_uid(Uid::from_raw(ALICE)).unwrap();
            (0..1000).for_each(|number| _ = run(BUSYBOX, &["true", &number.to_string()]));
        });
        fs::remove_dir(&cgroup).unwrap();
        fs::remove_dir(&folder).unwrap();
    });
    let events = agent.events();
    assert_eq!(events.len(), 1000);
    for (number, event) in events.iter().enumerate() {
        event.has(json!({
            "process.args": ["true", number.to_string()], "process.working_directory": folder, "user.id": "1000", "container.id": id,
        }));
    }
}

/// Has the next fork take `pid`.
pub fn reuse(pid: u32) {
    fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
}

fn fault_7_a_reused_pid_is_another_process() {
    const PID: u32 = 30_000;
    let folder = scratch();
    let programs = [copy_of_true(&folder, "first"), copy_of_true(&folder, "second")];
    let (events, ()) = events_of(|| {
        for program in programs.iter().cycle().take(6) {
            reuse(PID);
            assert_eq!(run(program, &["x"]), PID);
        }
        reuse(PID);
        assert_eq!(in_child(|| {}), PID);
    });
    let (execs, exits) = (events.of(PID, "exec"), events.of(PID, "exit"));
    assert_eq!(
        exits.column("process.name"),
        ["first", "second", "first", "second", "first", "second", "guest-tests"]
    );
    assert_eq!(exits.column("process.entity_id")[..6], execs.column("process.entity_id"));
    assert_eq!(
        exits
            .iter()
            .map(|exit| exit.text("process.entity_id"))
            .collect::<std::collections::HashSet<_>>()
            .len(),
        7
    );
}

fn fault_8_any_bytes_are_recoverable() {
    const NASTY: &[u8] = b"\xff\n\"\x1b[2J";
    let name = OsStr::from_bytes(NASTY);
    let folder = scratch().join(name);
    fs::create_dir(&folder).unwrap();
    let program = copy_of_true(&folder, name);
    // After "tr" and its terminator, the limit falls inside a two-byte character.
    let wide = "é".repeat(ARGS_LIMIT);
    let (events, (pid, cut)) = events_of(|| {
        let start = || {
            env::set_current_dir(&folder).unwrap();
            File::create(OsStr::from_bytes(b"new\xfe")).unwrap();
            exec(&program, &[b"true", NASTY]);
        };
        (in_child(start), run(&program, &["tr", &wide]))
    });
    let event = events.one(pid, "exec");
    assert_eq!(event.base64("process.executable_base64"), program.as_os_str().as_bytes());
    assert_eq!(event.base64("process.working_directory_base64"), folder.as_os_str().as_bytes());
    assert_eq!(event.base64("process.args_base64.1"), NASTY);
    assert_eq!(event.base64("process.thread.name_base64"), NASTY);
    event.has(json!({ "process.args.1": "\u{fffd}\n\"\u{1b}[2J" }));
    assert!(events.one(pid, "file_create").base64("file.path_base64").ends_with(b"[2J/new\xfe"));
    let event = events.one(cut, "exec");
    assert!(event.text("process.args.1").ends_with("é\u{fffd}"));
    assert_eq!(event.base64("process.args_base64.1"), wide.as_bytes()[..ARGS_LIMIT - 3]);
}

fn fault_9_an_exec_from_a_thread_is_one_exec_of_the_process() {
    let (events, pid) = events_of(|| {
        in_child(|| thread::spawn(|| exec("/bin/true", &["threaded"])).join().unwrap())
    });
    assert_eq!(events.with("process.args.0", "threaded").column("event.action"), ["exec", "exit"]);
    events
        .one(pid, "exec")
        .has(json!({ "process.parent.pid": process::id(), "process.cache_miss": null }));
    events.one(pid, "exit").has(json!({ "process.executable": "/usr/bin/true" }));
}

fn fault_9_a_process_exits_once_after_its_last_thread() {
    let file = scratch().join("by-survivor");
    let outlive_leader = || {
        let file = file.clone();
        thread::spawn(move || {
            wait_until_gone(process::id());
            File::create(file).unwrap();
            process::exit(3);
        });
        // SAFETY: this ends the leader alone, and the other thread borrows nothing from it.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    };
    let exit_together = || (0..4).for_each(|_| drop(thread::spawn(thread::park)));
    let (events, (pid, crowds)) = events_of(|| {
        let child = fork(outlive_leader);
        assert_eq!(child.status(), 3 << 8);
        (child.pid, (0..100).map(|_| in_child(exit_together)).collect::<Vec<_>>())
    });
    assert_eq!(events.with("process.pid", pid).column("event.action"), ["file_create", "exit"]);
    let create = events.one(pid, "file_create");
    create.has(json!({ "process.executable": TESTS_BINARY, "file.path": file }));
    assert_ne!(create.number("process.thread.id"), u64::from(pid));
    events.one(pid, "exit").has(json!({ "process.exit_code": 3 }));
    crowds
        .into_iter()
        .for_each(|pid| events.one(pid, "exit").has(json!({ "process.exit_code": 0 })));
}
