//! In each preemption mode, either no denied open gets through, or the agent says that some may.

use std::fs::File;

use rustix::process::Signal;
use serde_json::json;

use super::acts::*;
use super::enforcer::{Enforcer, enter, entrance, policy};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [no_denied_open_gets_through_unless_the_agent_says_so in ON_REQUEST,]
}

pub const NAME: &str = "contention";
const OPENS: u32 = 32_000;

/// Has busy tasks on one CPU try the denied open that many times in all. Returns how many succeeded.
pub fn opens_that_get_through(opens: u32) -> u64 {
    let prepare = || {
        set_stage();
        enter(&entrance(NAME));
    };
    let gets_through = |_: &u32| {
        let error = File::open(SECRET).err();
        error.inspect(|it| assert_eq!(it.raw_os_error(), Some(libc::EPERM))).is_none()
    };
    contend(prepare, || (0..opens / CONTENDERS).filter(gets_through).count() as u32)
}

fn no_denied_open_gets_through_unless_the_agent_says_so() {
    // A kernel that can't deny for certain starts only with that flag.
    let degrade = if can_deny() { &[][..] } else { &["--degrade"] };
    let flags = [&["--fold", "1s", "--ring-size", "256K"], degrade].concat();
    let mut enforcer = Enforcer::spawn(&[policy(NAME, FORBID_SECRET)], &flags, |_| {}).listening();
    for mode in &preemption_modes() {
        let (agent, switch) = (&mut enforcer.agent, preempt(mode));
        let before = agent.status().number("policies.skipped");
        let got_through = agent.stopped_during(|| opens_that_get_through(OPENS));
        let status = agent.status();
        let skipped = status.number("policies.skipped") - before;
        println!("{mode}: {got_through} of {OPENS} got through, {skipped} checks were skipped");
        status.has(json!({ "policies.mechanism": denying_mechanism() }));
        if has_bpf_lsm() || !preempts(mode) {
            assert_eq!((got_through, skipped), (0, 0), "under {mode} preemption");
            status.has(json!({ "ready": true, "policies.mode": "enforcing" }));
            continue;
        }
        status.has(json!({
            "ready": false, "policies.mode": "best-effort", "policies.list.0.action": "best-effort",
        }));
        let problems = status.at("problems").to_string();
        assert!(problems.contains("events may be missed") || !degrade.is_empty(), "{problems}");
        // The kernel also skips the checks of opens that would have been allowed.
        assert!(got_through > 0 && skipped >= got_through, "{status}");
        let alert = wait_for("the alert", || {
            let alerts = agent.whole_lines().with("rule.id", "agent/skipped-check");
            alerts.with("skipped.hook", "enforce_open").iter().next().cloned()
        });
        alert
            .has(json!({ "event.action": "skipped_check", "rule.level": "high", "process": null }));
        assert!(alert.number("skipped.count") > 0);
        assert!(agent.messages().contains(&format!("under {mode} preemption")));

        // Going back doesn't undo what has got through, so it takes a reload to be ready again.
        drop(switch);
        if can_deny() {
            agent.status().has(json!({ "ready": false, "policies.mode": "enforcing" }));
            agent.signal(Signal::HUP);
            wait_for("the reload", || (agent.status()["ready"] == true).then_some(()));
            assert!(agent.status().number("policies.skipped") >= before + skipped);
        }
    }
}
