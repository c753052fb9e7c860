//! What exec and exit tell of a process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{env, process};

use rustix::process::{Gid, Signal, Uid, getpid, kill_process};
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::thread::{UnshareFlags, set_thread_res_gid, set_thread_res_uid};
use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: [
        exec_has_the_program_its_parent_and_the_time,
        exec_has_ids_login_and_terminal,
        exec_has_namespaces_and_both_pids,
        later_events_follow_what_changes,
        a_new_user_gets_a_name,
        a_container_is_found_on_cgroup_v1,
        exit_has_the_code_or_the_signal,
        arguments_are_exact_up_to_the_limit,
        a_binary_has_one_path_however_it_is_reached,
        a_script_and_its_interpreter_are_both_reported,
        any_bytes_are_recoverable,
        an_exec_shows_its_directory_after_a_rename_above_it,
    ]
    alone: []
}

const ARGS_LIMIT: usize = 32 * 1024;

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
        "process.script": null, "process.cache_miss": null, "process.uts_name": "guest",
        "process.group_leader.pid": rustix::process::getpgrp().as_raw_pid(),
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
        "process.session_leader.pid": pid, "user.id": "65534", "user.name": "nobody", "user.effective.id": "4242", "user.effective.name": null,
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
            become_alice();
            File::create("after").unwrap();
        })
    });
    let creates = events.of(pid, "file_create");
    creates[0].has(json!({
        "process.working_directory": first, "user.name": "root", "container": null, "process.namespaces.net": namespace("net"),
    }));
    creates[1].has(json!({
        "process.working_directory": second, "user.id": "1000", "user.name": null, "process.cgroup.path": cgroup,
        "container.id": id, "container.runtime": "docker", "container.metadata_unknown": true, "process.namespaces.net": gate.wait(),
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
    mount_cgroup_v1(text(&mount));
    fs::create_dir_all(&cgroup).unwrap();
    let (events, pid) =
        events_of(|| in_child(|| fs::write(cgroup.join("cgroup.procs"), "0").unwrap()));
    fs::remove_dir(&cgroup).unwrap();
    fs::remove_dir(mount.join("docker")).unwrap();
    release_cgroup_v1(text(&mount));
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

fn arguments_are_exact_up_to_the_limit() {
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

fn a_binary_has_one_path_however_it_is_reached() {
    let folder = scratch();
    fs::create_dir(folder.join("d")).unwrap();
    let binary = copy_of_true(&folder, "d/x");
    let (events, runs) = events_of(|| reach_in_every_way(&folder));
    for (pid, name) in runs {
        events.one(pid, "exec").has(json!({ "process.executable": binary, "process.invoked_as": name, "process.script": null }));
    }
}

fn a_script_and_its_interpreter_are_both_reported() {
    let folder = scratch();
    let (script, broken) = (folder.join("d/x"), folder.join("broken"));
    fs::create_dir(folder.join("d")).unwrap();
    for (path, content) in [(&script, "#!/bin/sh\nexit 0\n"), (&broken, "#!/no/such/interpreter\n")]
    {
        fs::write(path, content).unwrap();
        rustix::fs::chmod(path, 0o755.into()).unwrap();
    }
    let (events, (runs, after_failure, threaded)) = events_of(|| {
        let fail_then_succeed = || {
            let _failed =
                std::os::unix::process::CommandExt::exec(&mut process::Command::new(&broken));
            exec("/bin/true", &["true"]);
        };
        // It takes over its leader's id halfway through the exec.
        let from_a_thread = || std::thread::scope(|it| _ = it.spawn(|| exec(&script, &["x"])));
        (reach_in_every_way(&folder), in_child(fail_then_succeed), in_child(from_a_thread))
    });
    for (pid, name) in runs {
        events.one(pid, "exec").has(json!({
            "process.executable": "/usr/bin/dash", "process.script": script, "process.invoked_as": name, "process.args": ["/bin/sh", name],
        }));
    }
    events.one(threaded, "exec").has(json!({ "process.script": script }));
    events.one(after_failure, "exec").has(json!({ "process.script": null }));
}

fn any_bytes_are_recoverable() {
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

fn an_exec_shows_its_directory_after_a_rename_above_it() {
    let (folder, gate) = (scratch(), Gate::new());
    fs::create_dir_all(folder.join("0/inner")).unwrap();
    // Several, so that some fall within the second for which a path is announced.
    let (events, _) = events_of(|| {
        in_child(|| {
            env::set_current_dir(folder.join("0/inner")).unwrap();
            for number in 1..=5 {
                let [old, new] = [number - 1, number].map(|name| folder.join(name.to_string()));
                fs::rename(old, new).unwrap();
                gate.open(run(BUSYBOX, &["true"]));
            }
        })
    });
    for number in 1..=5 {
        let expected = folder.join(format!("{number}/inner"));
        events.one(gate.wait(), "exec").has(json!({ "process.working_directory": expected }));
    }
}
