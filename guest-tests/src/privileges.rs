//! What an agent in a container says of each capability or mount that it lacks.

use std::fs;

use rustix::thread::{CapabilitySet as Set, UnshareFlags};

use crate::policies::enforcer::start_in;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        each_missing_capability_gets_one_line in ON_REQUEST,
        each_missing_mount_gets_one_line in NO_LSM,
    ]
}

const RULE: &str = "title: Never\nname: never\nlogsource: {product: linux, category: process_creation}\n\
                    detection: {selection: {Image: /never}, condition: selection}\n";

fn warnings(agent: &Agent) -> Vec<String> {
    agent.messages().lines().filter(|line| line.contains("warning")).map(Into::into).collect()
}

/// There is one warning for each list of words, and status has it as a problem too.
#[track_caller]
fn assert_warnings(agent: &Agent, expected: &[&[&str]]) {
    let lines =
        wait_for("the warnings", || Some(warnings(agent)).filter(|it| it.len() >= expected.len()));
    let status = agent.status();
    assert!(lines.len() == expected.len() && status["ready"] == true, "{lines:?} in {status}");
    for words in expected {
        assert!(lines.iter().any(|line| words.iter().all(|word| line.contains(word))), "{lines:?}");
    }
    for number in 0..lines.len() {
        let cause = status.text(&format!("problems.{number}.cause"));
        assert!(lines.iter().any(|line| line.contains(cause)), "{status}");
    }
}

#[track_caller]
fn assert_one_warning(agent: &Agent, words: &[&str]) {
    assert_warnings(agent, &[words]);
}

fn each_missing_capability_gets_one_line() {
    let rule = scratch().join("never.yml");
    fs::write(&rule, RULE).unwrap();
    let all =
        Set::BPF | Set::PERFMON | Set::SYS_PTRACE | Set::DAC_READ_SEARCH | Set::SYSLOG | Set::KILL;
    for (capability, name) in [(Set::BPF, "lacks CAP_BPF;"), (Set::PERFMON, "lacks CAP_PERFMON;")] {
        let output = with_only(&mut agent_command(&["run"]), all - capability).output().unwrap();
        one_line_error(&output, 1, &[name, "container's or unit's capabilities"]);
    }
    let start = |flags: &[&str], held| {
        Agent::spawn(flags, |command| with_only(command, held).spawn().unwrap()).listening()
    };
    let of_kprobes = [
        (skips_tracepoints(), &["a saturated CPU can hide", "add CAP_SYS_ADMIN", "paranoid"][..]),
        (!has_bpf_lsm(), &["events lack", "add CAP_SYS_ADMIN", "paranoid"]),
    ];
    let of_kprobes = Vec::from_iter(of_kprobes.iter().filter(|it| it.0).map(|it| it.1));
    if !of_kprobes.is_empty() {
        assert_warnings(&start(&["--events", "exec"], all), &of_kprobes);
    }
    let _kprobes = allow_kprobes_with_perfmon();
    let _hidden = Switch::set("/proc/sys/kernel/kptr_restrict", "1", "0");
    let flags = ["--events", "exec", "--rules", text(&rule), "--kill", "never"];
    for (capability, name) in [
        (Set::SYS_PTRACE, "CAP_SYS_PTRACE"),
        (Set::DAC_READ_SEARCH, "CAP_DAC_READ_SEARCH"),
        (Set::KILL, "CAP_KILL"),
    ] {
        assert_one_warning(&start(&flags, all - capability), &[name, "add that capability"]);
    }
    assert_one_warning(&start(&["--events", "rootkit"], all - Set::SYSLOG), &["CAP_SYSLOG"]);
}

/// The state folder, BTF and bpffs, without which it doesn't start, have their tests elsewhere.
fn each_missing_mount_gets_one_line() {
    let container = format!("kubepods/pod{}/{}", "3".repeat(32), "d".repeat(64));
    let start = |flags: &[&str]| {
        let flags = [&["--events", "exec"], flags].concat();
        Agent::spawn(&flags, |command| start_in(&container, command).spawn().unwrap()).listening()
    };
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        shell("mkdir -p /var/lib; mount -t tmpfs none /run; mount -t tmpfs none /var/lib");
        assert_one_warning(
            &start(&[]),
            &["runtime's folder", "mount containerd's /run/containerd"],
        );

        fs::create_dir("/run/containerd").unwrap();
        let lines = warnings(&start(&["--scope", "pod", "--pod-info", "/absent"]));
        assert!(
            matches!(&lines[..], [it] if it.contains("/absent") && it.contains("downward-API")),
            "{lines:?}"
        );

        // The next child is the first process of the new namespace.
        unshare(UnshareFlags::NEWPID);
        assert_one_warning(&start(&[]), &["pid namespace", "hostPID"]);
    });
    remove_cgroup("kubepods");
}
