//! Enforcement outlasts the agent, until it is unloaded.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use rustix::process::{Signal, set_parent_process_death_signal};
use serde_json::json;

use super::acts::*;
use super::case::{DENIED, Outcome, in_cgroup};
use super::enforcer::{Enforcer, enter, entrance, policy, write_policies};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        nothing_gets_through_a_kill_an_upgrade_or_a_reload in ON_REQUEST,
        the_pins_of_the_last_release_are_taken_over_without_a_gap needs RELEASED in LINUX_6_12,
        a_host_policy_covers_everyone_and_lets_the_agent_restart_and_unload in ON_REQUEST,
    ]
}

const NAME: &str = "guarded";
/// Only a checkout with its history brings it.
const RELEASED: &str = "/opt/bin/agent-released";

/// Tries the denied open again and again, and ends as soon as one succeeds.
struct Prober(u32);

impl Prober {
    fn start() -> Self {
        let started = Gate::new();
        let child = fork(|| {
            set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
            set_stage();
            enter(&entrance(NAME));
            started.open(0);
            while read(SECRET).is_err_and(|error| error.raw_os_error() == Some(libc::EPERM)) {
                // Flat out, it would take the CPU that the agent needs to start.
                std::thread::sleep(Duration::from_millis(10));
            }
        });
        started.wait();
        Self(child.pid)
    }

    fn has_got_through(&self) -> bool {
        fs::read_to_string(format!("/proc/{}/stat", self.0)).unwrap().contains(") Z ")
    }

    #[track_caller]
    fn is_still_refused(&self) {
        assert_eq!(in_cgroup(NAME, || read(SECRET)).1, DENIED);
        assert!(!self.has_got_through(), "an open succeeded");
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        Forked { pid: self.0 }.kill();
    }
}

/// The folders of pins, of every instance.
pub fn generations() -> Vec<String> {
    let entries = |folder: &Path| {
        fs::read_dir(folder).into_iter().flatten().map(|entry| entry.unwrap().path())
    };
    let all = entries(Path::new("/sys/fs/bpf/agent")).flat_map(|instance| entries(&instance));
    all.map(|path| text(&path).to_owned()).filter(|path| path.contains("/v1-")).collect()
}

fn nothing_gets_through_a_kill_an_upgrade_or_a_reload() {
    const WHILE_DEAD: usize = 10;
    let mut enforcer = Enforcer::spawn(&[policy(NAME, FORBID_SECRET)], &[], |_| {}).listening();
    let (prober, first) = (Prober::start(), generations());
    assert_eq!(first.len(), 1, "{first:?}");
    assert!(!enforcer.agent.command(&["unload"]).status.success(), "it was unloaded while it ran");

    enforcer.agent.kill();
    let while_dead: Vec<_> = (0..WHILE_DEAD).map(|_| in_cgroup(NAME, || read(SECRET))).collect();
    assert!(while_dead.iter().all(|(_, outcome)| *outcome == DENIED));

    let upgraded = scratch().join("agent");
    fs::copy(AGENT, &upgraded).unwrap();
    enforcer.agent.restart(&upgraded);
    enforcer.agent.wait_until_listening();
    prober.is_still_refused();
    // The prober keeps the agent from settling, so this takes whole lines as they come.
    let mut missing: Vec<u64> = while_dead.iter().map(|(pid, _)| (*pid).into()).collect();
    wait_for("the denials from while it was dead to be delivered or counted", || {
        let dropped = enforcer.agent.status().number("policies.dropped");
        let alerts = enforcer.agent.whole_lines().with("event.kind", "alert");
        missing.retain(|&pid| alerts.with("process.pid", pid).is_empty());
        (missing.len() as u64 <= dropped).then_some(())
    });
    assert!(generations().len() == 1 && generations() != first, "{:?}", generations());

    let stricter = policy(NAME, "files: [{ path: [/srv/secret/**, /srv/public/**] }]");
    assert_eq!(in_cgroup(NAME, || read(PUBLIC)).1, Outcome::Done);
    write_policies(&enforcer.file, std::slice::from_ref(&stricter));
    wait_for("the reload", || {
        enforcer.agent.messages().contains("reloaded: 1 polic").then_some(())
    });
    assert_eq!(in_cgroup(NAME, || read(PUBLIC)).1, DENIED);
    prober.is_still_refused();

    let hash = enforcer.agent.status().at("policies.hash").clone();
    write_policies(&enforcer.file, &[policy(NAME, "builtin: [disable-nothing]")]);
    wait_for("the bad reload", || {
        enforcer.agent.messages().contains("disable-nothing").then_some(())
    });
    enforcer.agent.status().has(json!({ "policies.hash": hash, "policies.mode": "enforcing" }));
    prober.is_still_refused();

    enforcer.agent.signal(Signal::TERM);
    assert!(enforcer.agent.ended().success());
    enforcer.agent.restart(Path::new(AGENT));
    assert_eq!(enforcer.agent.ended().code(), Some(2));
    prober.is_still_refused();

    write_policies(&enforcer.file, &[stricter]);
    enforcer.agent.restart(Path::new(AGENT));
    enforcer.agent.wait_until_listening();
    enforcer.agent.kill();
    prober.is_still_refused();

    let output = enforcer.agent.command(&["unload"]);
    assert!(output.status.success() && generations().is_empty(), "{output:?}");
    // This also shows that the prober would have noticed a gap.
    wait_for("the open to succeed", || prober.has_got_through().then_some(()));
}

fn the_pins_of_the_last_release_are_taken_over_without_a_gap() {
    const WHILE_DOWN: u64 = 10;
    let mut enforcer = Enforcer::spawn(&[policy(NAME, FORBID_SECRET)], &[], |_| {});
    let mut start = |program: &str| {
        enforcer.agent.restart(Path::new(program));
        enforcer.agent.wait_until_listening();
        let status = enforcer.agent.status();
        enforcer.agent.signal(Signal::TERM);
        assert!(enforcer.agent.ended().success());
        status
    };
    start(RELEASED);
    let (prober, released) = (Prober::start(), generations());
    assert_eq!(released.len(), 1, "{released:?}");
    (0..WHILE_DOWN).for_each(|_| prober.is_still_refused());

    let status = start(AGENT);
    status.has(json!({ "problems": [], "policies.pinned": true }));
    let counted = status.number("policies.dropped");
    assert!(counted >= WHILE_DOWN, "{counted} denials of the old ring were counted");
    assert!(generations().len() == 1 && generations() != released, "{:?}", generations());
    prober.is_still_refused();

    // Back again, so that it is the release's pins that are unloaded.
    start(RELEASED);
    prober.is_still_refused();
    let output = enforcer.agent.command(&["unload"]);
    assert!(output.status.success() && generations().is_empty(), "{output:?}");
    wait_for("the open to succeed", || prober.has_got_through().then_some(()));
}

fn a_host_policy_covers_everyone_and_lets_the_agent_restart_and_unload() {
    let secret = scratch().join("secret");
    plant(&secret);
    let host = format!(
        "policy: host\nselect: host\nbuiltin: [disallow-load-all-bpf-prog, disable-cap-privileged]\n\
         files: [{{ name: own, path: [{}, /sys/fs/bpf/**], access: [write] }}]",
        text(&secret)
    );
    let mut enforcer = Enforcer::spawn(&[host], &[], |_| {}).listening();
    // This process is older than the agent, and in the root cgroup.
    let is_denied = || write(&secret).is_err_and(|error| error.raw_os_error() == Some(libc::EPERM));
    assert!(is_denied() && load_bpf_program().is_err() && File::open(&secret).is_ok());
    let pid = in_child(|| {
        enter(&entrance("unselected"));
        assert!(is_denied());
    });
    enforcer.alerts().one(pid, "file_open").has(json!({ "rule.id": "host/own" }));

    enforcer.agent.restart(Path::new(AGENT));
    enforcer.agent.wait_until_listening();
    enforcer.agent.status().has(json!({ "problems": [], "policies.pinned": true }));
    enforcer.agent.kill();
    assert!(is_denied());
    let output = enforcer.agent.command(&["unload"]);
    assert!(output.status.success(), "{output:?}");
    wait_for("the policy to go", || (!is_denied()).then_some(()));
}
