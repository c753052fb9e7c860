//! Without fexit, a call holds a slot of a kretprobe while it waits, and one that finds none is skipped.

use std::fs;
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::process::{self, Command};
use std::thread::{self, Scope};

use rustix::process::Signal;
use rustix::thread::CapabilitySet as Set;
use serde_json::json;

use crate::dns::{answer, ask};
use crate::support::refusing::{self, Step};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        waiting_calls_hide_no_event in NO_LSM,
        calls_that_find_no_slot_are_counted in ON_REQUEST,
        a_container_needs_tracefs_or_says_what_it_lacks in ON_REQUEST,
    ]
}

const TRACEFS: &str = "/sys/kernel/tracing";

fn start(events: &str, prepare: impl FnOnce(&mut Command)) -> Agent {
    let without_fexit = |command: &mut Command| {
        prepare(command);
        refusing::spawn(command, Step::Attach, &["fexit_"], 524)
    };
    Agent::spawn(&["--events", events, "--hash", "none"], without_fexit).listening()
}

/// Returns once that many threads sleep in the kernel's `function`.
fn fill<'a>(scope: &'a Scope<'a, '_>, count: usize, function: &str, call: &'a (dyn Fn() + Sync)) {
    let (sender, threads) = std::sync::mpsc::channel();
    for sender in vec![sender; count] {
        let wait = move || sender.send(rustix::thread::gettid()).map(|()| call());
        thread::Builder::new().stack_size(32 << 10).spawn_scoped(scope, wait).unwrap();
    }
    for tid in threads.iter().take(count) {
        let stack = format!("/proc/self/task/{}/stack", tid.as_raw_nonzero());
        wait_for("a sleeper", || {
            fs::read_to_string(&stack).unwrap().contains(function).then_some(())
        });
    }
}

/// Shuts its socket down when dropped, which wakes the threads that wait there.
struct Idle<T: AsFd>(T);

impl<T: AsFd> Drop for Idle<T> {
    fn drop(&mut self) {
        rustix::net::shutdown(&self.0, rustix::net::Shutdown::Both).unwrap();
    }
}

/// Runs `act` while that many threads wait to receive, and as many as `acceptors` for a connection.
fn among_sleepers(receivers: usize, acceptors: usize, act: impl FnOnce()) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let stream = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let _peer = listener.accept().unwrap();
    let (receive, accept) = (|| _ = stream.peek(&mut [0]), || _ = listener.accept());
    thread::scope(|scope| {
        let _sockets = (Idle(&stream), Idle(&listener));
        fill(scope, receivers, "sk_wait_data", &receive);
        fill(scope, acceptors, "inet_csk_accept", &accept);
        act();
    });
}

fn look_up(label: &str) {
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    ask(&client, "127.0.0.53", &answer(label, None));
    client.recv_from(&mut [0; 512]).unwrap();
}

fn assert_sleepers_hide_nothing(agent: &mut Agent) {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = server.local_addr().unwrap();
    among_sleepers(64, 64, || {
        look_up("seen");
        TcpStream::connect(address).and_then(|_client| server.accept()).unwrap();
    });
    let events = agent.events();
    events.one(process::id(), "dns").has(json!({ "dns.question.name": "seen.test" }));
    assert_eq!(events.action("accept").with("destination.port", address.port()).len(), 1);
    let status = agent.status();
    status
        .row("hooks", "hook", "dns")
        .has(json!({ "attach": "kretprobe:inet_recvmsg", "missed": 0 }));
    assert!(!agent.messages().contains("uncounted"), "{}", agent.messages());
}

fn waiting_calls_hide_no_event() {
    let is_defined =
        || fs::read_to_string(format!("{TRACEFS}/kprobe_events")).unwrap().contains("inet_recvmsg");
    // It leaves its probes defined, for the next to take over.
    start("dns", |_| {}).kill();
    assert!(is_defined());
    // It mounts its own.
    let mut agent = start("dns,accept", |command| without_mount(command, TRACEFS));
    assert_sleepers_hide_nothing(&mut agent);
    agent.signal(Signal::TERM);
    assert!(agent.ended().success() && !is_defined());
}

fn calls_that_find_no_slot_are_counted() {
    let mut agent = start("dns,exec", |_| {});
    // The server's receive, and the client's.
    among_sleepers(4096 + 3, 0, || look_up("hidden"));
    assert_eq!(agent.status().row("hooks", "hook", "dns").number("missed"), 3 + 2);
    run(BUSYBOX, &["true"]);
    agent.wait_until_told_of_skips("dns", 5);
    assert!(agent.messages().contains("also skips a kretprobe"), "{}", agent.messages());
    // Another agent shares the probe, and counts from its own start.
    let second = start("dns", |_| {});
    assert_eq!(second.status().row("hooks", "hook", "dns").number("missed"), 0);
}

fn a_container_needs_tracefs_or_says_what_it_lacks() {
    let _kprobes = allow_kprobes_with_perfmon();
    let confine = |command: &mut Command| _ = with_only(command, Set::BPF | Set::PERFMON);
    assert_sleepers_hide_nothing(&mut start("dns,accept", confine));

    let mut agent = start("dns", |command| {
        without_mount(command, TRACEFS);
        confine(command);
    });
    let problems = agent.status().at("problems").to_string();
    for words in ["uncounted, from the hooks dns", "mount tracefs at /sys/kernel/tracing"] {
        assert!(problems.contains(words) && agent.messages().contains(words), "{problems}");
    }
    among_sleepers(64, 0, || look_up("hidden"));
    look_up("alone");
    agent.events().one(process::id(), "dns").has(json!({ "dns.question.name": "alone.test" }));
}
