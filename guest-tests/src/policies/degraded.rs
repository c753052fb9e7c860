//! Machines that lack something: enforcement works, or the start fails, or the operator chose less.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::mount::{MountFlags, mount_remount};
use rustix::thread::UnshareFlags;
use serde_json::json;

use super::acts::*;
use super::case::{DENIED, Outcome, in_cgroup};
use super::enforcer::{CGROUPS, Enforcer, enter, policy, policy_file, start_in};
use super::no_gap::generations;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        without_bpffs_it_stops_or_enforces_unpinned in ON_REQUEST,
        a_hook_that_cannot_be_pinned_stays_attached in ON_REQUEST,
        a_workload_with_more_policies_than_fit_is_refused_everything in ON_REQUEST,
        the_boot_switch_turns_denials_into_audits in ON_REQUEST,
        a_cgroup_is_selected_on_cgroup_v1 in ON_REQUEST,
    ]
}

pub const NAME: &str = "degraded";

/// An agent in a mount namespace of its own, which `change` sets up.
fn spawn_in(args: &[&str], change: impl Fn() + Send + Sync + 'static) -> Enforcer {
    let prepare = |command: &mut Command| {
        let in_child = move || {
            unshare(UnshareFlags::NEWNS);
            change();
            Ok(())
        };
        // SAFETY: the tests have one thread, so the child may allocate.
        unsafe { command.pre_exec(in_child) };
    };
    Enforcer::spawn(&[policy(NAME, FORBID_SECRET)], args, prepare)
}

/// The forbidden read succeeds, and is reported as allowed.
#[track_caller]
pub fn only_audits(enforcer: &mut Enforcer) {
    let [(pid, outcome), (near_miss, _)] =
        [SECRET, PUBLIC].map(|path| in_cgroup(NAME, || read(path)));
    assert_eq!(outcome, Outcome::Done);
    let alerts = enforcer.alerts();
    alerts.one(pid, "file_open").has(json!({
        "rule.id": "degraded/own", "file.path": SECRET, "event.outcome": "unknown", "error.code": null,
    }));
    assert!(alerts.with("process.pid", near_miss).is_empty());
    enforcer.agent.status().has(json!({ "policies.mode": "auditing" }));
}

fn without_bpffs_it_stops_or_enforces_unpinned() {
    // With no place to mount it, and no securityfs either.
    let hide = || {
        unmount("/sys/kernel/security").unwrap();
        cover("/sys/fs");
        fs::create_dir(CGROUPS).unwrap();
        mount("cgroup2", CGROUPS).unwrap();
        mount_remount("/sys/fs", MountFlags::RDONLY, "").unwrap();
    };
    let mut refusing = spawn_in(&[], hide);
    assert_eq!(refusing.agent.ended().code(), Some(1));
    let message = refusing.agent.messages();
    assert!(message.contains("/sys/fs/bpf") && message.contains("--degrade"), "{message}");
    drop(refusing);

    let mut enforcer = spawn_in(&["--degrade"], hide).listening();
    enforcer.agent.status().has(json!({ "policies.mode": "enforcing", "policies.pinned": false }));
    assert_eq!(in_cgroup(NAME, || read(SECRET)).1, DENIED);
    enforcer.agent.kill();
    wait_for("the policy to go", || {
        (in_cgroup(NAME, || read(SECRET)).1 == Outcome::Done).then_some(())
    });
}

/// The kernel asks the security hooks before it pins, so another agent's policy can refuse one link.
fn a_hook_that_cannot_be_pinned_stays_attached() {
    let body = "privileged: true\nfiles: { path: /sys/fs/bpf/**/enforce_open, access: write }";
    let _other = Enforcer::spawn(&[policy("unpinnable", body)], &[], |_| {}).listening();
    let file = policy_file(&[policy(
        NAME,
        "privileged: true\nfiles: { path: /srv/secret/*, access: read }",
    )]);
    let start = |command: &mut Command| start_in("unpinnable", command).spawn().unwrap();
    let agent = Agent::spawn(&["--degrade", "--policy", text(&file)], start).listening();
    agent.status().has(json!({ "policies.mode": "enforcing", "policies.pinned": false }));
    assert_eq!(in_cgroup(NAME, || read(SECRET)).1, DENIED);
}

/// No check can tell that one unit will run inside another.
fn a_workload_with_more_policies_than_fit_is_refused_everything() {
    let policies = Vec::from_iter((0..20).map(|number| {
        let selector = if number < 10 { "unit: outer.slice" } else { "unit: inner" };
        let body =
            format!("privileged: true\nfiles: {{ path: /srv/secret/{number}, access: read }}");
        format!("policy: p{number}\nselect: {{ {selector} }}\n{body}")
    }));
    let mut enforcer = Enforcer::spawn(&policies, &[], |_| {}).listening();
    assert_eq!(in_cgroup("outer.slice", || read(PUBLIC)).1, Outcome::Done);
    enforcer.agent.status().has(json!({ "problems": [] }));
    let (pid, outcome) = in_cgroup("outer.slice/inner.service", || read(PUBLIC));
    assert_eq!(outcome, DENIED);
    enforcer.alerts().one(pid, "file_open").has(json!({ "rule.name": "too-many-policies" }));
    let problems = enforcer.agent.status().at("problems").to_string();
    assert!(problems.contains("more than 16 policies"), "{problems}");
}

fn the_boot_switch_turns_denials_into_audits() {
    let parameters = scratch().join("cmdline");
    fs::write(&parameters, format!("{} agent.enforce=0\n", boot_parameters().trim())).unwrap();
    let mut enforcer =
        spawn_in(&[], move || bind_mount(text(&parameters), "/proc/cmdline").unwrap()).listening();
    only_audits(&mut enforcer);
    enforcer.agent.status().has(json!({ "policies.pinned": false }));
    assert_eq!(generations(), [""; 0]);
}

fn a_cgroup_is_selected_on_cgroup_v1() {
    let hierarchy = scratch();
    super::stop_shared_agent();
    mount_bpffs();
    mount_cgroup_v1(text(&hierarchy));
    let mut enforcer = spawn_in(&[], move || {
        unmount(CGROUPS).unwrap();
        cover(CGROUPS);
        fs::create_dir("/sys/fs/cgroup/pids").unwrap();
        rustix::mount::mount("none", "/sys/fs/cgroup/pids", "cgroup", MountFlags::empty(), c"pids")
            .unwrap();
    })
    .listening();
    let cgroups = ["degraded", "degraded/child", "degraded2"].map(|name| hierarchy.join(name));
    let runs = cgroups.each_ref().map(|cgroup| {
        fs::create_dir(cgroup).unwrap();
        outcome_of(|| {
            set_stage();
            enter(&File::create(cgroup.join("cgroup.procs")).unwrap());
            read(SECRET)
        })
    });
    let alerts = enforcer.alerts();
    drop(enforcer);
    cgroups.iter().rev().try_for_each(fs::remove_dir).unwrap();
    release_cgroup_v1(text(&hierarchy));
    assert_eq!(runs.map(|(_, outcome)| outcome), [DENIED, DENIED, Outcome::Done]);
    assert_eq!(alerts.column("process.cgroup.path"), ["/degraded", "/degraded/child"]);
}
