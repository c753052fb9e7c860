//! Without the BPF LSM, a kernel that preempts BPF programs can't deny for certain.

use std::process::Command;

use rustix::thread::CapabilitySet;
use serde_json::json;

use super::acts::*;
use super::case::{DENIED, in_cgroup};
use super::contention::{NAME, opens_that_get_through};
use super::enforcer::{Enforcer, policy, write_policies};
use super::no_gap::generations;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_preempting_kernel_stops_the_start_with_the_fix in NO_LSM,
        the_operator_may_accept_best_effort_and_is_told_of_every_skip in ON_REQUEST,
        the_daemonsets_capabilities_are_enough_to_watch_and_deny in ON_REQUEST,
        a_mode_that_cannot_be_read_is_not_taken_for_safe in NO_LSM,
    ]
}

/// As in a container.
fn without_debugfs(command: &mut Command) {
    without_mount(command, "/sys/kernel/debug");
}

#[track_caller]
fn assert_refused(prepare: impl FnOnce(&mut Command), words: &[&str]) {
    let mut enforcer = Enforcer::spawn(&[policy(NAME, FORBID_SECRET)], &[], prepare);
    assert_eq!(enforcer.agent.ended().code(), Some(1));
    let message = enforcer.agent.messages();
    let active = std::fs::read_to_string("/sys/kernel/security/lsm").unwrap();
    let always = [&*format!("lsm={active},bpf "), "--degrade to accept best effort"];
    assert!(words.iter().chain(&always).all(|it| message.contains(it)), "{message}");
    assert_eq!(generations(), [""; 0]);
}

fn a_preempting_kernel_stops_the_start_with_the_fix() {
    let _full = preempt("full");
    assert_refused(without_debugfs, &["under full preemption", "preempt=voluntary"]);
}

/// It can attach no kprobe, and has to read the mode from the kernel's memory.
fn the_daemonsets_capabilities_are_enough_to_watch_and_deny() {
    use CapabilitySet as Set;
    let Some(_safe) =
        preemption_modes().contains(&"voluntary".into()).then(|| preempt("voluntary"))
    else {
        return assert_refused(without_debugfs, &["under lazy preemption"]);
    };
    mount_bpffs();
    let as_in_a_pod = |command: &mut Command| {
        without_debugfs(command);
        with_only(
            command,
            Set::BPF | Set::PERFMON | Set::SYS_PTRACE | Set::DAC_READ_SEARCH | Set::SYSLOG,
        );
    };
    let (policies, flags) = ([policy(NAME, FORBID_SECRET)], ["--watch-open", PUBLIC]);
    let mut enforcer = Enforcer::spawn(&policies, &flags, as_in_a_pod).listening();
    let status = enforcer.agent.status();
    status.has(json!({ "ready": true, "policies.mode": "enforcing", "policies.pinned": true }));
    status
        .row("hooks", "hook", "file_open")
        .has(json!({ "attach": "fmod_ret:security_file_open" }));
    assert_eq!(in_cgroup(NAME, || read(SECRET)).1, DENIED);
    let (pid, _) = in_cgroup(NAME, || read(PUBLIC));
    assert!(!enforcer.agent.events().of(pid, "file_open").is_empty());

    let _full = preempt("full");
    wait_for("the agent to notice", || {
        enforcer.agent.messages().contains("has changed: 1 policy at best effort").then_some(())
    });
    enforcer.agent.status().has(json!({ "ready": false, "policies.mode": "best-effort" }));
}

fn a_mode_that_cannot_be_read_is_not_taken_for_safe() {
    let blind = |command: &mut Command| {
        without_debugfs(command);
        with_only(command, CapabilitySet::all() - CapabilitySet::SYSLOG);
    };
    assert_refused(blind, &["its mode can't be read", "CAP_SYSLOG"]);
}

fn the_operator_may_accept_best_effort_and_is_told_of_every_skip() {
    let _full = preempt("full");
    let flags = ["--degrade", "--fold", "1s", "--ring-size", "256K"];
    let mut enforcer = Enforcer::spawn(&[policy(NAME, FORBID_SECRET)], &flags, |_| {}).listening();
    let agent = &mut enforcer.agent;
    assert!(agent.messages().contains("1 policy at best effort by fmod_ret"));
    let status = agent.status();
    status.has(json!({ "policies.mode": "best-effort", "policies.pinned": true }));
    assert!(status.text("problems.0.cause").starts_with("degraded: policy contention denies"));
    // Something else may have been skipped already.
    assert!(status["ready"] == true || agent.status().number("policies.skipped") > 0);
    assert_eq!(in_cgroup(NAME, || read(SECRET)).1, DENIED);

    agent.kill();
    let got_through = wait_for("an open to get through", || {
        Some(opens_that_get_through(2000)).filter(|&count| count > 0)
    });
    agent.restart(AGENT.as_ref());
    agent.wait_until_listening();
    assert!(agent.status().number("policies.skipped") >= got_through);
    let alert = wait_for("the alert", || {
        agent.whole_lines().with("skipped.hook", "enforce_open").iter().next().cloned()
    });
    assert!(alert.number("skipped.count") >= got_through, "{alert}");

    // Preemption skips no kprobe, so an audit uses those.
    write_policies(&enforcer.file, &[policy(NAME, &format!("action: audit\n{FORBID_SECRET}"))]);
    wait_for("the reload", || {
        agent.messages().contains("reloaded: 1 policy audited").then_some(())
    });
    agent.status().has(json!({ "ready": true, "problems": [], "policies.mechanism": "kprobe" }));
}
