//! The rootkit checks, against an inert module that only leaves the traces.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: [
        a_clean_guest_has_no_findings,
    ]
    alone: [
        every_trace_is_found_after_a_module_load_and_on_the_timer needs MODULE in LINUX_6_1,
        a_check_that_cannot_run_says_so,
    ]
}

/// Debian serves no headers for some kernels.
pub const MODULE: &str = "/opt/bin/imitation.ko";
const CHECKS: [&str; 4] = ["hidden_module", "syscall_table", "interrupt_table", "proc_lister"];

fn survey() -> (Option<i32>, Value) {
    let output = agent_command(&["rootkit", "--json"]).output().unwrap();
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}

fn a_clean_guest_has_no_findings() {
    // With our own hooks attached, too.
    let (events, (code, survey)) = events_of(survey);
    assert_eq!(code, Some(if lists_variables() { 0 } else { 2 }), "{survey}");
    for check in CHECKS {
        let row = survey.row("checks", "check", check);
        row.has(json!({ "findings": [] }));
        let can_run = lists_variables() || !check.ends_with("_table");
        assert_eq!(row["could_not_run"].is_null(), can_run, "{row}");
    }
    assert!(events.action("rootkit").is_empty());
}

/// The fixture, loaded until this is dropped.
pub struct Imitation;

impl Imitation {
    pub fn load() -> Self {
        let symbols = fs::read_to_string("/proc/kallsyms").unwrap();
        let address =
            |name: &str| &symbols.lines().find(|line| line.ends_with(name)).unwrap()[..16];
        let (syscalls, interrupts) = (address(" sys_call_table"), address(" idt_table"));
        shell(&format!(
            "insmod {MODULE} syscall_table=0x{syscalls} interrupt_table=0x{interrupts}"
        ));
        Self
    }
}

impl Drop for Imitation {
    fn drop(&mut self) {
        shell("echo 1 >/sys/module/imitation/parameters/restore; rmmod imitation");
    }
}

fn every_trace_is_found_after_a_module_load_and_on_the_timer() {
    let mut prompted = Agent::start(&["--events", "rootkit"]);
    // The fixture's loader is muted, so only the timer can tell this one.
    let mut timed = Agent::start(&[
        "--events",
        "rootkit",
        "--rootkit-interval",
        "1s",
        "--allow-exe",
        "/usr/bin/kmod",
    ]);
    let _imitation = Imitation::load();
    let (code, survey) = survey();
    assert_eq!(code, Some(1));
    let expected: Vec<_> = CHECKS.into_iter().zip(["imitation", "184", "224", "/proc"]).collect();
    for (check, subject) in &expected {
        survey
            .row("checks", "check", check)
            .has(json!({ "findings.0.subject": subject, "findings.1": null }));
    }
    for agent in [&mut prompted, &mut timed] {
        let mut found = Vec::new();
        wait_for("the findings", || {
            found.extend(agent.events().iter().cloned());
            (found.len() >= expected.len()).then_some(())
        });
        assert_eq!(found.len(), expected.len(), "each is told once");
        for (check, subject) in &expected {
            let event = found.iter().find(|event| event.at("rootkit.check") == check).unwrap();
            let address = survey.row("checks", "check", check).at("findings.0.address");
            event.has(json!({ "event.action": "rootkit", "rootkit.subject": subject, "rootkit.address": address, "process": null }));
        }
    }
}

fn a_check_that_cannot_run_says_so() {
    let assert_cannot_run = |cause: &str| {
        let (code, survey) = survey();
        assert_eq!(code, Some(2), "{survey}");
        survey.row("checks", "check", CHECKS[0]).has(json!({ "could_not_run": null }));
        assert!(
            CHECKS[1..].iter().all(|check| survey
                .row("checks", "check", check)
                .text("could_not_run.cause")
                .contains(cause)),
            "{survey}"
        );
    };
    {
        let _hidden = Switch::set("/proc/sys/kernel/kptr_restrict", "2", "0");
        assert_cannot_run("kallsyms");
        let agent = Agent::start(&["--events", "rootkit"]);
        wait_for("the warning", || agent.messages().contains("could not run").then_some(()));
        assert!(agent.status().text("problems.0.fix").contains("kptr_restrict"));
    }
    // The guest without the BPF LSM is booted without the lockdown module too.
    if has_bpf_lsm() {
        fs::write("/sys/kernel/security/lockdown", "confidentiality").unwrap();
        assert_cannot_run("locked down");
    }
}
