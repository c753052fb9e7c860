//! Which hooks are attached, and what happens on kernels that refuse some.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::process;

use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use crate::support::refusing::{self, Step};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        every_hook_attaches_by_the_best_mechanism in NO_LSM if has_trampolines,
        only_needed_hooks_are_attached in NO_LSM,
        a_refused_program_falls_back_to_a_kprobe,
        a_refused_hook_is_named_and_the_others_run in NO_LSM,
        without_process_tracking_the_agent_says_so_and_ends in NO_LSM,
        a_missing_field_disables_its_hooks_by_name in NO_LSM,
        the_kernels_version_is_not_consulted in NO_LSM,
        without_trampolines_everything_falls_back_to_kprobes in ON_REQUEST,
        a_hook_that_never_runs_moves_to_its_next_alternative in LINUX_6_12 if has_trampolines,
        a_hook_that_never_runs_anywhere_is_named in NO_LSM if has_trampolines,
    ]
}

const BTF: &str = "/sys/kernel/btf/vmlinux";

fn attach_points(status: &Value) -> Vec<&str> {
    status["hooks"]
        .as_array()
        .unwrap()
        .iter()
        .map(|hook| hook["attach"].as_str().unwrap_or("refused"))
        .collect()
}

/// Makes one event of each kind that has a result, and checks the values.
fn assert_events_are_whole(agent: &mut Agent) {
    let file = scratch().join("file");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = listener.local_addr().unwrap();
    let client = TcpStream::connect(server).unwrap().local_addr().unwrap();
    File::create(&file).and_then(|_| fs::remove_file(&file)).unwrap();
    // Refusing a program takes a look at the agent's memory.
    let events =
        agent.events().with("process.pid", process::id()).without("event.action", "ptrace");
    assert_eq!(
        events.column("event.action"),
        ["bind", "listen", "connect", "file_create", "file_unlink"]
    );
    assert_eq!(events.column("event.outcome"), ["success"; 5]);
    events[0].has(json!({ "source.port": server.port() }));
    events[1].has(json!({ "source.port": server.port() }));
    events[2].has(json!({ "source.port": client.port(), "destination.port": server.port() }));
    events[4].has(json!({ "file.path": file }));
}

fn every_hook_attaches_by_the_best_mechanism() {
    let agent = Agent::start(&["--events", "all"]);
    let status = agent.status();
    status.has(json!({ "ready": true, "problems": [], "bpf_lsm": has_bpf_lsm() }));
    let before = if has_bpf_lsm() { "lsm:" } else { "kprobe:" };
    let rows = agent.latency(&[]);
    for hook in status["hooks"].as_array().unwrap() {
        rows.row("", "hook", hook.text("hook")).has(json!({ "attach": hook["attach"] }));
    }
    let mut probed = Vec::new();
    for (hook, tracepoint, function) in [
        ("fork", "sched_process_fork", "wake_up_new_task"),
        ("exec", "sched_process_exec", "finalize_exec"),
        ("exit", "sched_process_exit", "taskstats_exit"),
        ("process_rename", "task_rename", "__set_task_comm"),
    ] {
        let point = if skips_tracepoints() {
            format!("kprobe:{function}")
        } else {
            format!("tp:{tracepoint}")
        };
        status.row("hooks", "hook", hook).has(json!({ "attach": point }));
        probed.push(point);
    }
    let entering = if preempts(&preemption_mode()) { "kprobe:" } else { "fentry:" };
    status
        .row("hooks", "hook", "credential_change")
        .has(json!({ "attach": format!("{entering}commit_creds") }));
    for hook in status["hooks"].as_array().unwrap() {
        let is_refused =
            hook["refused"].as_object().is_some_and(|it| it.keys().any(|it| it != "lsm"));
        let is_best = [before, entering, "tp:", "fexit:"]
            .iter()
            .any(|it| hook.text("attach").starts_with(it));
        assert!(
            !is_refused && (is_best || probed.iter().any(|it| hook["attach"] == **it)),
            "{hook}"
        );
    }
    assert!(status.row("hooks", "hook", "connect").text("attach").starts_with(before));
    status.row("events", "event", "bind").has(json!({ "coverage": "verified", "produced": 0 }));
    status.row("events", "event", "ptrace").has(json!({ "coverage": "verified", "produced": 0 }));
    let events = status["events"].as_array().unwrap().iter();
    let unseen = events.filter(|it| it["coverage"] != "verified").map(|it| it.text("event"));
    let of_paths = ["port_scan", "file_open", "file_write"];
    let harmful = ["privilege_escalation", "module_load", "usermode_helper", "usb", "rootkit"];
    let derived = ["stream_connect", "login", "logout"];
    assert_eq!(
        Vec::from_iter(unseen.filter(|it| !of_paths.contains(it))),
        [&harmful[..], &derived].concat()
    );
}

fn only_needed_hooks_are_attached() {
    let agent = Agent::start(&["--events", "exec"]);
    let status = agent.status();
    let hooks: Vec<_> =
        status["hooks"].as_array().unwrap().iter().map(|hook| hook.text("hook")).collect();
    assert_eq!(hooks, ["fork", "exec", "exit", "script"]);
    let links = agent.descriptors().into_iter().filter(|info| info.contains("link_type:"));
    assert_eq!(links.count(), hooks.len(), "the kernel's own view");
}

fn a_refused_program_falls_back_to_a_kprobe() {
    let mut agent = Agent::spawn(&[], |command| {
        refusing::spawn(command, Step::Load, &["lsm_connect"], libc::EINVAL)
    })
    .listening();
    let status = agent.status();
    assert_eq!(status["ready"], true);
    let connect = status.row("hooks", "hook", "connect");
    assert!(
        connect["attach"] == "kprobe:security_socket_connect"
            && connect["refused"]["lsm"].is_string(),
        "{connect}"
    );
    assert_events_are_whole(&mut agent);
}

fn a_refused_hook_is_named_and_the_others_run() {
    let refused = &["lsm_bind", "kprobe_bind"];
    let mut agent =
        Agent::spawn(&[], |command| refusing::spawn(command, Step::Load, refused, libc::EPERM))
            .listening();
    let messages = agent.messages();
    let warnings: Vec<_> = messages.lines().filter(|line| line.contains("warning")).collect();
    assert!(
        matches!(warnings[..], [line] if line.contains("hook bind was refused") && line.contains("--events")),
        "{messages}"
    );
    let asked = agent.command(&["status"]);
    assert_eq!(asked.status.code(), Some(1));
    assert!(String::from_utf8_lossy(&asked.stdout).contains("NOT READY"));
    agent.status().row("events", "event", "bind").has(json!({ "coverage": "unavailable" }));
    TcpStream::connect("127.0.0.1:1").unwrap_err();
    agent.events().one(process::id(), "connect").has(json!({ "error.code": "ECONNREFUSED" }));
}

fn without_process_tracking_the_agent_says_so_and_ends() {
    let mut agent = Agent::spawn(&[], |command| {
        refusing::spawn(command, Step::Load, &["tp_exec", "kprobe_exec"], libc::EPERM)
    });
    assert_eq!(agent.ended().code(), Some(1));
    let messages = agent.messages();
    assert!(
        messages.lines().count() == 1
            && messages.contains("hook exec was refused")
            && messages.contains("seccomp"),
        "{messages}"
    );
}

fn a_missing_field_disables_its_hooks_by_name() {
    let altered = scratch().join("btf");
    let mut bytes = fs::read(BTF).unwrap();
    let name = bytes.windows(6).position(|window| window == b"\0s_id\0").unwrap();
    bytes[name + 1] = b'x';
    fs::write(&altered, bytes).unwrap();
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        rustix::mount::mount_bind(&altered, BTF).unwrap();
        let mut agent = Agent::start(&[]);
        let status = agent.status();
        assert_eq!(status["ready"], false);
        for hook in ["file_create", "file_unlink"] {
            status.row("hooks", "hook", hook).has(json!({ "attach": null, "refused.kprobe": "this kernel's BTF has no field super_block.s_id" }));
        }
        let pid = run(BUSYBOX, &["true"]);
        agent.events().one(pid, "exec").has(json!({ "process.executable": BUSYBOX }));
    });
}

fn the_kernels_version_is_not_consulted() {
    const UNAME26: libc::c_ulong = 0x0002_0000;
    in_child(|| {
        // SAFETY: it changes only what `uname` tells this process and its children.
        ok(unsafe { libc::personality(UNAME26) });
        let mut agent = Agent::start(&[]);
        assert!(agent.status().text("kernel").starts_with("2.6."));
        assert_events_are_whole(&mut agent);
    });
}

fn without_trampolines_everything_falls_back_to_kprobes() {
    let refuse = |command: &mut process::Command| {
        refusing::spawn(command, Step::Attach, &["lsm_", "fmod_", "fentry_", "fexit_"], 524)
    };
    let mut agent = Agent::spawn(&["--events", "default,file_unlink"], refuse).listening();
    assert!(agent.messages().contains("no BPF trampoline support"));
    let status = agent.status();
    status.has(json!({ "ready": true, "bpf_lsm": false }));
    assert!(
        attach_points(&status)
            .iter()
            .all(|point| ["tp:", "kprobe:", "kretprobe:"].iter().any(|way| point.starts_with(way)))
    );
    assert_events_are_whole(&mut agent);
}

fn a_hook_that_never_runs_moves_to_its_next_alternative() {
    let dead = &["fexit_unlink_re"];
    let mut agent =
        Agent::spawn(&[], |command| refusing::spawn(command, Step::Run(1), dead, 0)).listening();
    let status = agent.status();
    status.has(json!({ "ready": true, "problems": [] }));
    status
        .row("hooks", "hook", "unlink_result")
        .has(json!({ "attach": format!("fexit:{CALL_PREFIX}sys_unlinkat") }));
    assert_events_are_whole(&mut agent);
}

fn a_hook_that_never_runs_anywhere_is_named() {
    let silence = |command: &mut process::Command| {
        refusing::spawn(command, Step::Run(usize::MAX), &["fexit_memfd_cre"], 0)
    };
    let agent = Agent::spawn(&["--events", "memfd_create"], silence).listening();
    let status = agent.status();
    assert_eq!(status["ready"], false);
    status.row("events", "event", "memfd_create").has(json!({ "coverage": "unavailable" }));
    let cause = status["problems"][0].text("cause");
    assert!(cause.contains("hook memfd_create") && cause.contains("didn't run"), "{cause}");
}
