//! Policies on the containers of real runtimes.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use super::runtimes::*;
use crate::policies::enforcer::Enforcer;
use crate::support::{Fields, can_deny, remove_cgroup, scratch};

crate::tests! {
    sharing an agent: []
    alone: [
        every_start_succeeds_and_its_first_action_fails needs RUNTIMES in ON_REQUEST if can_deny,
        a_policy_selects_by_name_image_or_pod_labels needs RUNTIMES in ON_REQUEST if can_deny,
    ]
}

/// Each takes an emulated CPU a second.
const STARTS: usize = 10;
const MOUNT: &[&str] = &["mount", "-t", "tmpfs", "none", "/mnt"];
const READ: &[&str] = &["cat", "/etc/secret"];
const NO_SECRET: &str = "files: [{path: /etc/secret}]";

#[track_caller]
fn assert_refused(printed: String) {
    let printed = printed.to_lowercase();
    assert!(
        ["not permitted", "permission denied"].iter().any(|it| printed.contains(it)),
        "{printed}"
    );
}

fn policy(name: &str, select: &str, rules: &str) -> String {
    format!("policy: {name}\nselect: {select}\n{rules}")
}

fn every_start_succeeds_and_its_first_action_fails() {
    let id = |number: usize| format!("{number:064x}");
    let (mut bundle, older) = (Bundle::new(), id(STARTS));
    bundle.start(None, &older);
    assert_eq!(bundle.exec(&older, MOUNT), "");

    let policies = [
        policy(
            "all",
            "containers",
            "privileged: true\nbuiltin: [disallow-mount]\nfiles: [{path: '**/sealed'}]",
        ),
        policy("named", "{container: web-*}", NO_SECRET),
    ];
    let mut enforcer = Enforcer::spawn(&policies, &[], |_| {}).listening();
    assert_refused(bundle.exec(&older, MOUNT));
    // An id in the cgroup's name needs no hook.
    (0..STARTS).for_each(|number| assert_refused(bundle.run(None, &id(number), MOUNT)));
    let hook = Hook::to(&enforcer.agent.state_dir);
    assert_refused(bundle.run(Some(&hook), "db", MOUNT));
    assert_eq!(bundle.run(Some(&hook), "db", READ), "secret\n");
    assert_refused(bundle.run(Some(&hook), "web-1", READ));

    let alerts = enforcer.alerts();
    assert_eq!(
        alerts.with("process.executable", "/bin/busybox").len(),
        alerts.len(),
        "{:?}",
        &*alerts
    );
    let mut offenders: Vec<_> = alerts.iter().map(|alert| alert.text("container.id")).collect();
    offenders.dedup();
    let expected =
        [older].into_iter().chain((0..STARTS).map(id)).chain(["db".into(), "web-1".into()]);
    assert_eq!(offenders, expected.collect::<Vec<_>>());
    check_system_containers();
}

/// A shell plays the runtime: its child enters the cgroup and reads a file, and then runs a program
/// that does. The policy on all containers must stop only that program.
fn check_system_containers() {
    let folder = scratch();
    let runtime = folder.join("lxc-start");
    fs::copy("/bin/sh", &runtime).and(fs::write(folder.join("sealed"), "text\n")).unwrap();
    for (cgroup, is_container) in [
        ("lxc.payload.web/init.scope", true),
        ("lxc.monitor.web", false),
        ("lxc/101", true),
        ("machine.slice/systemd-nspawn@web.service/payload", true),
        ("machine.slice/systemd-nspawn@web.service/supervisor", false),
        ("machine.slice/machine-web.scope", true),
    ] {
        let place = format!("/sys/fs/cgroup/{cgroup}");
        fs::create_dir_all(&place).unwrap();
        let script = format!(
            "(echo 0 >{place}/cgroup.procs; read it <sealed; echo $it; exec cat sealed); :"
        );
        let output = Command::new(&runtime).args(["-c", &script]).current_dir(&folder).output();
        let expected = if is_container { "text\n" } else { "text\ntext\n" };
        assert_eq!(String::from_utf8_lossy(&output.unwrap().stdout), expected, "{cgroup}");
        remove_cgroup(cgroup.split('/').next().unwrap());
    }
}

fn a_policy_selects_by_name_image_or_pod_labels() {
    let policies = [
        policy("name", "{container: db}", NO_SECRET),
        policy("image", "{image: example.test/other}", NO_SECRET),
        policy("labels", "{pod: {namespace: shop, labels: {tier: front}}}", NO_SECRET),
        // Nothing could start under it.
        policy("decoy", "{pod: {labels: {tier: back}}}", "exec: [/bin/busybox]"),
    ];
    let mut enforcer = Enforcer::spawn(&policies, &[], |_| {}).listening();
    let hook = Hook::to(&enforcer.agent.state_dir);
    let containerd = Containerd::start(Some(&hook));
    assert_eq!(containerd.run(IMAGE, "free", READ), "secret\n");
    assert_refused(containerd.run(OTHER_IMAGE, "task", READ));
    assert_refused(Pod::start(&containerd, "cart", &[("tier", "front")]).run("app", READ));
    assert_refused(Docker::start(&containerd, Some(&hook)).run(OTHER_IMAGE, "web", READ));
    assert_refused(Podman::start(Some(&hook)).run(IMAGE, "db", READ));

    let alerts = enforcer.alerts();
    let facts = |alert: &Value| {
        json!(
            ["policy.name", "container.name", "container.image.name"].map(|field| alert.at(field))
        )
    };
    let expected = json!([
        ["image", "task", untagged(OTHER_IMAGE)],
        ["labels", "app", untagged(IMAGE)],
        ["image", "web", untagged(OTHER_IMAGE)],
        ["name", "db", untagged(IMAGE)],
    ]);
    assert_eq!(alerts.iter().map(facts).collect::<Value>(), expected);
    let pod = json!({"type": "pod", "name": "cart", "id": "uid-cart", "label": ["tier:front"]});
    alerts[1]
        .has(json!({"orchestrator": {"type": "kubernetes", "namespace": "shop", "resource": pod}}));
    enforcer.agent.status().has(json!({"containers.incomplete": 0, "containers.refused": 0}));
}
