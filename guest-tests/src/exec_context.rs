//! What an exec tells besides its program: streams, sockets, variables, traits and digests.

use std::fs::{self, File};
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{self, Command, Stdio};

use rustix::fs::MemfdFlags;
use rustix::mount::{self, OpenTreeFlags, UnmountFlags};
use rustix::thread::UnshareFlags;
use serde_json::json;

use crate::support::*;
use crate::system::copy_of_mount;

crate::tests! {
    sharing an agent: [
        a_shell_on_a_socket_shows_the_connection,
        a_socket_held_by_an_ancestor_is_found,
        only_two_variables_are_shown,
        a_memfd_and_a_deleted_file_are_told_apart,
        a_script_has_the_flags_that_a_program_would,
        a_program_on_a_detached_mount_has_its_own_path_or_none,
        a_failed_memfd_create_has_its_error_and_name,
        a_changed_file_gets_a_new_digest,
        a_failed_exec_has_its_error,
    ]
    alone: [
        the_digest_is_of_the_file_that_ran in NO_LSM,
        a_script_without_a_name_raises_a_programs_alerts in ON_REQUEST,
    ]
}

fn pid_of(command: &mut Command) -> u32 {
    let mut child = command.spawn().unwrap();
    assert!(child.wait().unwrap().success());
    child.id()
}

fn a_shell_on_a_socket_shows_the_connection() {
    let (listener, folder) = (TcpListener::bind("127.0.0.1:0").unwrap(), scratch());
    let socket = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (local, remote) = (socket.local_addr().unwrap(), socket.peer_addr().unwrap());
    let inode = rustix::fs::fstat(&socket).unwrap().st_ino;
    let (events, pid) = events_of(|| {
        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", ": >dropped"]).current_dir(&folder);
        pid_of(
            shell.stdout(OwnedFd::from(socket.try_clone().unwrap())).stdin(OwnedFd::from(socket)),
        )
    });
    let ends = json!({ "source": { "ip": "127.0.0.1", "port": local.port() }, "destination.port": remote.port(), "network.transport": "tcp" });
    let exec = events.one(pid, "exec");
    exec.has(json!({
        "process.stdin.type": "socket", "process.stdin.inode": inode, "process.stdout.inode": inode, "process.socket": { "pid": pid, "descriptor": 0 },
    }));
    exec.has(ends.clone());
    let create = events.one(pid, "file_create");
    create.has(ends);
    create.has(json!({ "process.socket.pid": pid }));
}

fn a_socket_held_by_an_ancestor_is_found() {
    let (listener, gate, log) =
        (TcpListener::bind("[::1]:0").unwrap(), Gate::new(), scratch().join("log"));
    let server = listener.local_addr().unwrap();
    let (events, (holder, plain)) = events_of(|| {
        let holder = in_child(|| {
            let socket = TcpStream::connect(server).unwrap();
            rustix::stdio::dup2_stderr(&socket).unwrap();
            let mut command = Command::new("/bin/true");
            gate.open(pid_of(
                command
                    .stdin(Stdio::piped())
                    .stdout(File::create(&log).unwrap())
                    .stderr(Stdio::null()),
            ));
        });
        (holder, pid_of(Command::new("/bin/true").stdin(Stdio::null())))
    });
    events.one(gate.wait(), "exec").has(json!({
        "process.stdin.type": "fifo", "process.stdin.path": null, "process.stdout": { "type": "file", "path": log },
        "process.socket": { "pid": holder, "descriptor": 2 }, "destination": { "ip": "::1", "port": server.port() },
    }));
    events.one(plain, "exec").has(json!({
        "process.stdin": { "type": "char_device", "path": "/dev/null" }, "process.socket": null, "destination": null,
    }));
}

fn only_two_variables_are_shown() {
    let variables = [
        ("LD_PRELOAD", "/tmp/x.so"),
        ("SECRET", "hunter2"),
        ("SSH_CONNECTION", "192.0.2.1 5 192.0.2.2 22"),
    ];
    let (events, (pid, padded)) = events_of(|| {
        let start = |padding: usize| {
            pid_of(Command::new(BUSYBOX).arg("true").env("A", "x".repeat(padding)).envs(variables))
        };
        (start(1), start(20_000))
    });
    let event = events.one(pid, "exec");
    event.has(json!({ "process.env_vars": ["LD_PRELOAD=/tmp/x.so", "SSH_CONNECTION=192.0.2.1 5 192.0.2.2 22"], "process.env_vars_truncated": null }));
    assert!(!event.to_string().contains("hunter2"));
    events.one(padded, "exec").has(json!({ "process.env_vars_truncated": true }));
}

/// Runs an open file, and keeps it running until its exec has been reported.
fn exec_event_of(file: &impl AsRawFd) -> serde_json::Value {
    let path = link_to(file);
    let (events, mut child) =
        events_of(|| Command::new(path).arg0("sleep").arg("600").spawn().unwrap());
    child.kill().and_then(|()| child.wait()).unwrap();
    events.one(child.id(), "exec")
}

fn a_memfd_and_a_deleted_file_are_told_apart() {
    let (program, copy) = (Path::new("/usr/bin/sleep"), scratch().join("gone"));
    let sha256 = digest("sha256sum", program);
    let (events, mut memfd) = events_of(|| {
        File::from(rustix::fs::memfd_create("pay/load", MemfdFlags::CLOEXEC).unwrap())
    });
    events
        .one(process::id(), "memfd_create")
        .has(json!({ "memfd": { "name": "pay/load", "flags": 1 }, "event.outcome": "success" }));
    memfd.write_all(&fs::read(program).unwrap()).unwrap();
    exec_event_of(&memfd).has(json!({
        "process.executable": "/memfd:pay/load", "process.script": null, "process.is_memfd": true, "process.is_deleted": null, "process.hash.sha256": sha256,
    }));

    fs::copy(program, &copy).unwrap();
    let deleted = File::open(&copy).unwrap();
    fs::remove_file(&copy).unwrap();
    exec_event_of(&deleted).has(json!({
        "process.executable": copy, "process.is_memfd": null, "process.is_deleted": true, "process.hash.sha256": sha256,
    }));
}

/// A name for an open file that any process can use.
fn link_to(file: &impl AsRawFd) -> String {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd())
}

fn in_memory(content: impl AsRef<[u8]>) -> File {
    let mut file = File::from(rustix::fs::memfd_create("job", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(content.as_ref()).unwrap();
    file
}

fn on_disk(path: &Path, content: &str) -> File {
    fs::write(path, content).unwrap();
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
    File::open(path).unwrap()
}

fn a_script_has_the_flags_that_a_program_would() {
    const SCRIPT: &str = "#!/usr/bin/true\n";
    let folder = scratch();
    let [kept, gone, outer, formats] =
        ["kept", "gone", "outer", "formats"].map(|it| folder.join(it));
    let (plain, deleted, memfd) =
        (on_disk(&kept, SCRIPT), on_disk(&gone, SCRIPT), in_memory(SCRIPT));
    fs::remove_file(&gone).unwrap();
    let nested = on_disk(&outer, &format!("#!{}\n", link_to(&memfd)));
    let (marked, marked_elf) =
        (in_memory("MARK"), in_memory(b"\x7fELFMARK\0\0\0\0\0\0\0\0\0\0\x3e\0"));
    let formats = text(&formats);
    shell(&format!(
        "modprobe -d /kernel binfmt_misc; mkdir {formats}; mount -t binfmt_misc none {formats}
        for at in 0 4; do echo :mark$at:M:$at:MARK::/usr/bin/true: >{formats}/register; done"
    ));
    let in_memfd = Path::new("/memfd:job");
    let cases = [
        (&plain, &*kept, None),
        (&deleted, &gone, Some("is_deleted")),
        (&memfd, in_memfd, Some("is_memfd")),
        (&nested, &outer, Some("is_memfd")),
        (&marked, in_memfd, Some("is_memfd")),
        (&marked_elf, in_memfd, Some("is_memfd")),
    ];
    let (events, pids) = events_of(|| cases.map(|(file, ..)| run(link_to(file), &["x"])));
    shell(&format!("echo -1 >{formats}/status; umount {formats}"));
    for (pid, (_, script, flag)) in pids.into_iter().zip(cases) {
        let is = |name| (flag == Some(name)).then_some(true);
        events.one(pid, "exec").has(json!({
            "process.executable": "/usr/bin/true", "process.script": script,
            "process.is_memfd": is("is_memfd"), "process.is_deleted": is("is_deleted"),
        }));
    }
}

fn a_script_without_a_name_raises_a_programs_alerts() {
    const SCRIPT: &str = "#!/bin/sh\n";
    let mut agent = Agent::with_builtin_rules(&["--events", "exit", "--hash", "none"]);
    let gone = scratch().join("gone");
    let (deleted, memfd) = (on_disk(&gone, SCRIPT), in_memory(SCRIPT));
    fs::remove_file(&gone).unwrap();
    // The parent has the same executable, as a server has that was upgraded.
    shell(&format!("{}; {}; :", link_to(&deleted), link_to(&memfd)));
    assert_eq!(
        agent.alerts().column("rule.id"),
        ["deleted-program-run", "program-run-from-memory"]
    );
}

fn a_program_on_a_detached_mount_has_its_own_path_or_none() {
    let (folder, pids) = (scratch(), Gate::new());
    let program = copy_of_true(&folder, "program");
    let (events, _) = events_of(|| {
        in_child(|| {
            unshare(UnshareFlags::NEWNS);
            std::env::set_current_dir(&folder).unwrap();
            shell(
                ": >point; mount --bind program point; mkdir gone; mount -t tmpfs none gone; cp program gone/",
            );
            // The first is what runc does to seal itself.
            let [sealed, lost] = ["point", "gone/program"].map(|it| File::open(it).unwrap());
            for point in ["point", "gone"] {
                mount::unmount(point, UnmountFlags::DETACH).unwrap();
            }
            let copy = copy_of_mount(&folder, OpenTreeFlags::empty());
            for path in [link_to(&sealed), link_to(&copy) + "/program", link_to(&lost)] {
                pids.open(run(path, &["x"]));
            }
        })
    });
    for executable in [json!(program), json!(program), json!(null)] {
        let event = events.one(pids.wait(), "exec");
        event.has(json!({ "process.executable": executable, "process.name": "program", "process.cache_miss": null }));
    }
}

fn a_failed_memfd_create_has_its_error_and_name() {
    const UNKNOWN_FLAG: u32 = 1 << 12;
    let long_name = "n".repeat(300);
    let (events, pid) = events_of(|| {
        in_child(|| {
            rustix::fs::memfd_create("odd", MemfdFlags::from_bits_retain(UNKNOWN_FLAG))
                .unwrap_err();
            rustix::fs::memfd_create(&long_name, MemfdFlags::CLOEXEC).unwrap_err();
            // SAFETY: the kernel refuses the address, and nothing else reads it.
            assert_eq!(unsafe { libc::memfd_create(std::ptr::dangling(), 0) }, -1);
        })
    });
    let calls = events.of(pid, "memfd_create");
    assert_eq!(calls.column("error.code"), ["EINVAL", "EINVAL", "EFAULT"]);
    calls[0].has(
        json!({ "memfd": { "name": "odd", "flags": UNKNOWN_FLAG }, "event.outcome": "failure" }),
    );
    calls[1].has(json!({ "memfd": { "name": long_name, "flags": 1 } }));
    calls[2].has(json!({ "memfd.name": "", "file.path_truncated": true }));
}

fn a_changed_file_gets_a_new_digest() {
    let program = copy_of_true(&scratch(), "program");
    let modified = fs::metadata(&program).unwrap().modified().unwrap();
    let mut seen = Vec::new();
    for last_byte in [1, 2] {
        let mut content = fs::read("/usr/bin/true").unwrap();
        content.push(last_byte);
        fs::write(&program, content).unwrap();
        File::open(&program).unwrap().set_modified(modified).unwrap();
        let (events, pids) = events_of(|| [run(&program, &["x"]), run(&program, &["x"])]);
        let expected =
            json!({ "sha256": digest("sha256sum", &program), "md5": digest("md5sum", &program) });
        pids.into_iter().for_each(|pid| {
            events
                .one(pid, "exec")
                .has(json!({ "process.hash": expected, "process.is_upper_layer": null }))
        });
        seen.push(expected);
    }
    assert_ne!(seen[0], seen[1]);
}

fn the_digest_is_of_the_file_that_ran() {
    let (folder, ran, release) = (scratch(), Gate::new(), Gate::new());
    let (program, inner) = (copy_of_true(&folder, "program"), Path::new("/usr/bin/uname"));
    let enter_and_run = || {
        unshare(UnshareFlags::NEWNS);
        shell(&format!(
            "mount -t tmpfs inner {}; cp {} {}",
            text(&folder),
            text(inner),
            text(&program)
        ));
        ran.open(pid_of(Command::new(&program).stdout(Stdio::null())));
    };
    let mut agent = Agent::start(&["--events", "exec"]);
    let container = fork(|| {
        enter_and_run();
        release.wait();
    });
    let (inside, outside) = (ran.wait(), run(&program, &["x"]));
    let events = agent.events();
    release.open(0);
    container.succeeds();
    events.one(inside, "exec").has(
        json!({ "process.executable": program, "process.hash.sha256": digest("sha256sum", inner) }),
    );
    events
        .one(outside, "exec")
        .has(json!({ "process.hash.sha256": digest("sha256sum", &program) }));

    // When the whole namespace has gone, there is no digest rather than the namesake's.
    agent.stopped_during(|| in_child(enter_and_run));
    agent
        .events()
        .one(ran.wait(), "exec")
        .has(json!({ "process.executable": program, "process.hash": null }));
    assert!(agent.status().number("lookups_missed") > 0);
}

fn a_failed_exec_has_its_error() {
    let (events, pid) = events_of(|| {
        in_child(|| {
            for name in ["/no/such/file", "/etc/passwd"] {
                let _error = Command::new(name).args(["one", "two words"]).exec();
            }
        })
    });
    events.one(pid, "exec_failure").has(json!({
        "command": { "executable": "/etc/passwd", "args": ["/etc/passwd", "one", "two words"] }, "error.code": "EACCES",
    }));
}
