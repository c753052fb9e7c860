//! While a task is preempted in a program, the kernel skips that program for the others on its CPU.

use std::fs::File;
use std::time::SystemTime;

use rustix::fs::MemfdFlags;
use serde_json::json;

use crate::policies::enforcer::{enter, entrance};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_saturated_cpu_hides_no_event_unless_the_agent_says_so in ON_REQUEST,
        with_kprobes_switched_off_the_cheaper_programs_serve in ON_REQUEST,
        switching_kprobes_off_raises_an_alert in ON_REQUEST,
    ]
}

const KPROBES: &str = "/sys/kernel/debug/kprobes/enabled";

fn a_saturated_cpu_hides_no_event_unless_the_agent_says_so() {
    let (_full, file) = (preempt("full"), File::create(scratch().join("file")).unwrap());
    let events = "exec,exit,process_rename,file_times,memfd_create";
    let mut agent = Agent::start(&["--events", events, "--ring-size", "32M"]);
    let repeat =
        |times, act: &dyn Fn()| contend(|| {}, || (0..times).inspect(|_| act()).count() as u32);

    let execs = repeat(100, &|| _ = run(BUSYBOX, &["true"]));
    let seen = agent.events().with("process.executable", BUSYBOX);
    assert_eq!(["exec", "exit"].map(|it| seen.action(it).len() as u64), [execs; 2]);

    let renames = repeat(1000, &|| rustix::thread::set_name(c"renamed").unwrap());
    let touches = repeat(1000, &|| file.set_modified(SystemTime::UNIX_EPOCH).unwrap());
    // Only a return probe sees these.
    let memfds = repeat(1000, &|| _ = rustix::fs::memfd_create("a", MemfdFlags::empty()).unwrap());
    let status = agent.settled();
    let produced = |event| status.row("events", "event", event).number("produced");
    assert_eq!([produced("process_rename"), produced("file_times")], [renames, touches]);
    let missed = status.row("hooks", "hook", "memfd_create").number("missed");
    println!("{missed} of {memfds} calls were skipped");
    assert_eq!(produced("memfd_create") + missed, memfds);
    assert_eq!(missed > 0, preempts(&preemption_mode()) && has_trampolines());

    agent.wait_until_told_of_skips("memfd_create", missed);
    assert_eq!(agent.messages().contains("of hook memfd_create"), missed > 0);
}

fn with_kprobes_switched_off_the_cheaper_programs_serve() {
    let _switches = (preempt("full"), Switch::set(KPROBES, "0", "1"));
    let mut agent = Agent::start(&["--events", "exec,exit,credential_change,privilege_escalation"]);
    let status = agent.status();
    let point = |hook| status.row("hooks", "hook", hook).at("attach");
    assert_eq!(
        ["fork", "exec", "privilege_escalation", "exit"].map(point),
        ["fork", "exec", "exec", "exit"]
            .map(|it| json!(format!("tp:sched_process_{it}")))
            .each_ref(),
    );
    assert_eq!(
        point("credential_change"),
        &json!(has_trampolines().then_some("fentry:commit_creds"))
    );
    let is_exposed = skips_tracepoints() || (preempts(&preemption_mode()) && has_trampolines());
    assert_eq!(status.at("problems").to_string().contains("a saturated CPU can hide"), is_exposed);
    let pid = run(BUSYBOX, &["true"]);
    agent.events().one(pid, "exit").has(json!({ "process.executable": BUSYBOX }));

    // A scope needs an exec to be seen before the self-test.
    let inside = entrance("unprobed");
    let mut scoped = Agent::start(&["--events", "exec,exit", "--scope", "cgroup:/unprobed"]);
    let pid = in_child(|| {
        enter(&inside);
        exec(BUSYBOX, &["true"]);
    });
    scoped.events().one(pid, "exec").has(json!({ "process.executable": BUSYBOX }));
}

fn switching_kprobes_off_raises_an_alert() {
    let mut agent = Agent::with_builtin_rules(&["--events", "exec"]);
    drop(Switch::set(KPROBES, "0", "1"));
    let alerts = agent.alerts().with("rule.id", "kernel-protection-changed");
    alerts[0].has(json!({ "file.path": KPROBES, "process.pid": std::process::id() }));
}
