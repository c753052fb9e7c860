//! A kernel on which neither LSM nor `fmod_ret` programs attach, such as Linux 6.1 on arm64. Any
//! other guest imitates one.

use std::process::Command;

use serde_json::json;

use super::acts::*;
use super::case::{Outcome, in_cgroup};
use super::degraded::{NAME, only_audits};
use super::enforcer::{Enforcer, policy};
use super::no_gap::generations;
use crate::support::refusing::{self, Step};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_denying_policy_stops_the_start_and_names_what_the_kernel_lacks in LINUX_6_1,
        the_operator_may_degrade_to_an_audit in ON_REQUEST,
        an_auditing_policy_starts in ON_REQUEST,
    ]
}

fn spawn(body: &str, args: &[&str]) -> Enforcer {
    let spawn = |command: &mut Command| match has_trampolines() {
        true => refusing::spawn(command, Step::Attach, &["lsm_", "fmod_"], 524),
        false => command.spawn().unwrap(),
    };
    Enforcer::spawned_by(&[policy(NAME, body)], args, spawn)
}

fn a_denying_policy_stops_the_start_and_names_what_the_kernel_lacks() {
    let mut enforcer = spawn(FORBID_SECRET, &[]);
    assert_eq!(enforcer.agent.ended().code(), Some(1));
    let message = enforcer.agent.messages();
    let words = ["no BPF trampoline support", "DIRECT_CALLS", "--degrade to only audit"];
    assert!(words.iter().all(|it| message.contains(it)), "{message}");
    assert_eq!(generations(), [""; 0]);
}

fn the_operator_may_degrade_to_an_audit() {
    let mut enforcer = spawn(FORBID_SECRET, &["--degrade"]).listening();
    only_audits(&mut enforcer);
    enforcer.agent.status().has(json!({ "policies.mechanism": "kprobe" }));
}

fn an_auditing_policy_starts() {
    let network = "network: [{ name: own, ports: 7005, operations: [connect, bind] }]";
    let mut enforcer =
        spawn(&format!("action: audit\n{FORBID_SECRET}\n{network}"), &[]).listening();
    only_audits(&mut enforcer);
    let (pid, outcome) = in_cgroup(NAME, || {
        connect(listen("127.0.0.1", 7005))?;
        done(call!(SYS_utimensat, libc::AT_FDCWD, c"secret/key".as_ptr()))
    });
    assert_eq!(outcome, Outcome::Done);
    let alerts = enforcer.alerts();
    alerts.one(pid, "bind").has(json!({ "source.port": 7005 }));
    alerts.one(pid, "connect").has(json!({ "destination.ip": "127.0.0.1" }));
    alerts.one(pid, "file_attribute").has(json!({ "file.path": SECRET }));
}
