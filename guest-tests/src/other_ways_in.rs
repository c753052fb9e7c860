//! 32-bit programs, io_uring and overlayfs give the same single event as the plain case.

use std::env;
use std::ffi::CString;
use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::os::fd::AsRawFd;

use io_uring::squeue::{Entry, Flags};
use io_uring::types::Fd;
use io_uring::{IoUring, opcode};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::UnshareFlags;
use serde_json::json;

use crate::support::*;

crate::tests! {
    sharing an agent: [
        a_32_bit_program_is_seen,
        io_uring_is_seen_in_every_mode,
        a_bind_in_io_uring_has_its_result in LINUX_6_12 if can_bind_in_io_uring,
        an_overlay_gives_one_event_for_each_action,
    ]
    alone: []
}

fn a_32_bit_program_is_seen() {
    let folder = watched_folder();
    let (events, pid) = events_of(|| {
        in_child(|| {
            env::set_current_dir(&folder).unwrap();
            exec("/opt/bin/legacy", &["legacy", "/bin/true", "argument"]);
        })
    });
    let own = events.with("process.pid", pid);
    let actions = [
        "exec",
        "file_create",
        "file_open",
        "file_rename",
        "file_unlink",
        "connect",
        "memfd_create",
        "exec_failure",
        "exec",
        "exit",
    ];
    assert_eq!(own.column("event.action"), actions);
    own[2]
        .has(json!({ "file.path": folder.join("first"), "process.executable": "/opt/bin/legacy" }));
    own[3].has(json!({ "file.path": folder.join("second"), "event.outcome": "success" }));
    own[5].has(
        json!({ "destination": { "ip": "127.0.0.1", "port": 1 }, "error.code": "ECONNREFUSED" }),
    );
    own[6].has(json!({ "memfd": { "name": "legacy", "flags": 1 } }));
    own[7].has(json!({ "command": { "executable": "/", "args": ["/bin/true", "argument"] } }));
    own[8].has(json!({ "process.args": ["/bin/true", "argument"] }));
}

fn loopback(port: u16) -> libc::sockaddr_in {
    libc::sockaddr_in {
        sin_family: libc::AF_INET as u16,
        sin_port: port.to_be(),
        sin_addr: libc::in_addr { s_addr: u32::from_ne_bytes([127, 0, 0, 1]) },
        sin_zero: [0; 8],
    }
}

fn io_uring_is_seen_in_every_mode() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let server = loopback(port);
    for (flags, polled) in [(Flags::empty(), false), (Flags::ASYNC, false), (Flags::empty(), true)]
    {
        let folder = watched_folder();
        let [first, second] =
            ["first", "second"].map(|name| CString::new(text(&folder.join(name))).unwrap());
        let act = || {
            let mut ring: IoUring = if polled {
                IoUring::builder().setup_sqpoll(100).build(4)
            } else {
                IoUring::new(4)
            }
            .unwrap();
            let socket =
                rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
            let here = Fd(libc::AT_FDCWD);
            let operations: [Entry; 5] = [
                opcode::OpenAt::new(here, first.as_ptr()).flags(libc::O_CREAT).mode(0o600).build(),
                opcode::RenameAt::new(here, first.as_ptr(), here, second.as_ptr()).build(),
                opcode::UnlinkAt::new(here, second.as_ptr()).build(),
                opcode::Connect::new(
                    Fd(socket.as_raw_fd()),
                    (&raw const server).cast(),
                    size_of_val(&server) as u32,
                )
                .build(),
                opcode::Accept::new(
                    Fd(listener.as_raw_fd()),
                    std::ptr::null_mut(),
                    std::ptr::null_mut(),
                )
                .build(),
            ];
            for operation in operations {
                // SAFETY: what each operation points to outlives the wait for it.
                unsafe { ring.submission().push(&operation.flags(flags)) }.unwrap();
                ring.submit_and_wait(1).unwrap();
                assert!(wait_for("a completion", || ring.completion().next()).result() >= 0);
            }
        };
        let (events, pid) = events_of(|| in_child(act));
        let own = events.with("process.pid", pid);
        let actions =
            ["file_create", "file_open", "file_rename", "file_unlink", "connect", "accept", "exit"];
        assert_eq!(own.column("event.action"), actions, "{flags:?}, polled: {polled}");
        assert_eq!(own.column("process.name"), ["guest-tests"; 7]);
        own[3].has(json!({ "file.path": folder.join("second"), "event.outcome": "success" }));
        own[4].has(json!({ "destination.port": port, "source.port": own[5].at("source.port") }));
    }
}

/// It came with Linux 6.11.
fn can_bind_in_io_uring() -> bool {
    !is_linux("6.1")
}

fn a_bind_in_io_uring_has_its_result() {
    let act = || {
        let (mut ring, address) = (IoUring::new(1).unwrap(), loopback(7411));
        let socket = || rustix::net::socket(AddressFamily::INET, SocketType::STREAM, None).unwrap();
        for (socket, result) in &[(socket(), 0), (socket(), -libc::EADDRINUSE)] {
            let size = size_of_val(&address) as u32;
            let bind = opcode::Bind::new(Fd(socket.as_raw_fd()), (&raw const address).cast(), size);
            // SAFETY: the address outlives the wait.
            unsafe { ring.submission().push(&bind.build()) }.unwrap();
            ring.submit_and_wait(1).unwrap();
            assert_eq!(ring.completion().next().unwrap().result(), *result);
        }
        let unbound = socket();
        let listen = opcode::Listen::new(Fd(unbound.as_raw_fd()), 1);
        // SAFETY: the socket outlives the wait.
        unsafe { ring.submission().push(&listen.build()) }.unwrap();
        ring.submit_and_wait(1).unwrap();
    };
    let (events, pid) = events_of(|| in_child(act));
    let own = events.with("process.pid", pid);
    assert_eq!(own.column("event.action"), ["bind", "bind", "listen", "exit"]);
    own[0].has(json!({ "source.port": 7411, "event.outcome": "success" }));
    own[1].has(json!({ "source.port": 7411, "error.code": "EADDRINUSE" }));
    own[2].has(json!({ "source.ip": "0.0.0.0", "event.outcome": "success" }));
    assert!(own[2].number("source.port") > 1024);
}

fn an_overlay_gives_one_event_for_each_action() {
    // The layers are watched too, so an event for one of their files would show.
    let (folder, gate) = (watched_folder(), Gate::new());
    shell(&format!(
        "modprobe -d /kernel overlay; cd {}; mkdir lower upper work root; echo a >lower/file; cp /usr/bin/true lower",
        text(&folder)
    ));
    let (root, layers) = (
        folder.join("root"),
        format!("lowerdir={0}/lower,upperdir={0}/upper,workdir={0}/work", text(&folder)),
    );
    let (events, _) = events_of(|| {
        in_child(|| {
            unshare(UnshareFlags::NEWNS);
            shell(&format!(
                "mount -t overlay -o {layers} overlay {0}; cp /usr/bin/true {0}/dropped",
                text(&root)
            ));
            env::set_current_dir(&root).unwrap();
            gate.open(in_child(|| {
                fs::read("file").unwrap();
                File::options()
                    .append(true)
                    .open("file")
                    .and_then(|mut file| file.write_all(b"b"))
                    .unwrap();
                fs::rename("file", "renamed").and_then(|()| fs::remove_file("renamed")).unwrap();
                File::create("new").unwrap();
            }));
            ["./true", "./dropped"].into_iter().for_each(|program| gate.open(run(program, &["x"])));
        })
    });
    let own = events.with("process.pid", gate.wait()).without("event.action", "exit");
    let actions = [
        "file_open",
        "file_open",
        "file_write",
        "file_rename",
        "file_unlink",
        "file_create",
        "file_open",
    ];
    assert_eq!(own.column("event.action"), actions, "{:?}", own.column("file.path"));
    assert_eq!(
        own.column("file.path"),
        ["file", "file", "file", "renamed", "renamed", "new", "new"]
            .map(|name| json!(root.join(name)))
    );
    events
        .one(gate.wait(), "exec")
        .has(json!({ "process.executable": root.join("true"), "process.is_upper_layer": null }));
    events
        .one(gate.wait(), "exec")
        .has(json!({ "process.executable": root.join("dropped"), "process.is_upper_layer": true }));
}
