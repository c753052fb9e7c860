//! Runtimes played by their files and cgroups: absent, late and failing ones, and cgroup v1.

use std::fs;
use std::path::Path;
use std::process::Output;

use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use super::runtimes::write;
use crate::support::*;

crate::tests! {
    sharing an agent: [
        a_container_has_no_names_of_the_hosts_users,
    ]
    alone: [
        a_late_or_failing_runtime_is_asked_again in LINUX_6_1,
        cri_o_and_the_hook_work_on_cgroup_v1 in NO_LSM,
        without_an_agent_the_hook_warns_or_fails_closed in NO_LSM,
    ]
}

/// The exec of a process in that cgroup, which is a folder.
fn exec_in(agent: &mut Agent, cgroup: &str) -> Value {
    fs::create_dir_all(cgroup).unwrap();
    let pid = in_child(|| {
        fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
        exec("/usr/bin/true", &["true"])
    });
    fs::remove_dir(cgroup).unwrap();
    agent.events().one(pid, "exec")
}

fn a_container_has_no_names_of_the_hosts_users() {
    let (docker, pids) = (format!("docker-{}.scope", "e".repeat(64)), Gate::new());
    let (cgroups, as_both) = ([&*docker, "lxc.payload.web1", "lxc.monitor.web1"], || {
        pids.open(run(BUSYBOX, &["true"]));
        become_alice();
        pids.open(run(BUSYBOX, &["true"]));
    });
    let (events, _) = events_of(|| {
        for cgroup in cgroups {
            in_child(|| {
                write(Path::new(&format!("/sys/fs/cgroup/{cgroup}/cgroup.procs")), 0);
                as_both();
            });
            remove_cgroup(cgroup);
        }
        // As plain runc's, which no cgroup gives away.
        in_child(|| {
            unshare(UnshareFlags::NEWPID | UnshareFlags::NEWUTS);
            become_alice();
            pids.open(run(BUSYBOX, &["true"]));
        })
    });
    let next = || events.one(pids.wait(), "exec");
    let lxc =
        json!({ "container.id": "web1", "container.name": "web1", "container.runtime": "lxc" });
    let of_docker = json!({
        "container.id": "e".repeat(64), "container.runtime": "docker", "container.metadata_unknown": true,
    });
    for (mut container, name) in
        [(of_docker, None), (lxc, None), (json!({"container": null}), Some("alice"))]
    {
        container["user.name"] = "root".into();
        next().has(container);
        next().has(json!({ "user.id": "1000", "user.name": name, "user.effective.name": name }));
    }
    next().has(json!({ "container": null, "user.id": "1000", "user.name": null }));
}

fn a_late_or_failing_runtime_is_asked_again() {
    let (root, id) = (scratch().join("docker"), "d".repeat(64));
    let flag = format!("docker={}", text(&root));
    let mut agent = Agent::start(&["--events", "exec", "--runtime-root", &flag]);
    let cgroup = format!("/sys/fs/cgroup/system.slice/docker-{id}.scope");
    let state = |agent: &Agent| agent.status()["containers"]["sources"][0]["state"].clone();
    assert_eq!(state(&agent), "untried");

    let event = exec_in(&mut agent, &cgroup);
    event["container"]
        .has(json!({"id": id, "runtime": "docker", "name": null, "metadata_unknown": true}));
    assert_eq!(state(&agent), "absent");

    let config = root.join(format!("containers/{id}/config.v2.json"));
    write(&config, r#"{"Config": {"Env": ["KEY=hunter2"#);
    wait_for("another try", || {
        assert_eq!(exec_in(&mut agent, &cgroup).at("container.metadata_unknown"), true);
        (state(&agent) == "failing").then_some(())
    });
    assert!(!format!("{}{}", agent.status(), agent.messages()).contains("hunter2"));

    write(&config, json!({"Name": "/web", "Config": {"Image": "nginx:1"}}));
    let event = wait_for("the name", || {
        Some(exec_in(&mut agent, &cgroup)).filter(|event| event.at("container.name") == "web")
    });
    event["container"].has(json!({
        "id": id, "runtime": "docker", "image.name": "nginx", "image.tag": ["1"], "metadata_unknown": null,
    }));
    assert_eq!(
        exec_in(&mut agent, "/sys/fs/cgroup/default/no-container")["container"],
        Value::Null
    );
}

/// Runs the hook as a runtime would, for a process in that cgroup.
fn hook_in(cgroup: &Path, state_dir: &Path, flags: &[&str]) -> Output {
    let (bundle, init) = (scratch(), fork(|| exec(BUSYBOX, &["sleep", "600"])));
    write(&cgroup.join("cgroup.procs"), init.pid);
    write(&bundle.join("config.json"), "{}");
    write(&bundle.join("state"), json!({"id": "job", "pid": init.pid, "bundle": bundle}));
    let mut hook = agent_command(&[&["hook", "--state-dir", text(state_dir)], flags].concat());
    let output = hook.stdin(fs::File::open(bundle.join("state")).unwrap()).output().unwrap();
    init.kill();
    fs::remove_dir(cgroup).unwrap();
    output
}

fn cri_o_and_the_hook_work_on_cgroup_v1() {
    let (root, mount, id) = (scratch(), scratch(), "c".repeat(64));
    let labels = json!({
        "io.kubernetes.container.name": "app", "io.kubernetes.pod.name": "cart", "io.kubernetes.pod.namespace": "shop",
    });
    let annotations = json!({"io.kubernetes.cri-o.ImageName": "nginx:1", "io.kubernetes.cri-o.Labels": labels.to_string()});
    let config = root.join(format!("overlay-containers/{id}/userdata/config.json"));
    write(&config, json!({ "annotations": annotations }));
    let flag = format!("cri-o={}", text(&root));
    let mut agent = Agent::start(&["--events", "exec", "--runtime-root", &flag]);
    let mount = text(&mount);
    mount_cgroup_v1(mount);
    let of_pod = exec_in(&mut agent, &format!("{mount}/crio-{id}"));
    let hook = hook_in(&Path::new(mount).join("any"), &agent.state_dir, &["--fail-closed"]);
    let of_job = exec_in(&mut agent, &format!("{mount}/any/child"));
    fs::remove_dir(format!("{mount}/any")).unwrap();
    release_cgroup_v1(mount);

    of_pod.has(json!({
        "container.id": id, "container.runtime": "cri-o", "container.name": "app",
        "container.image": {"name": "nginx", "tag": ["1"]},
        "orchestrator.namespace": "shop", "orchestrator.resource.name": "cart",
    }));
    assert!(hook.status.success(), "{hook:?}");
    of_job.has(json!({"container.id": "job", "container.name": "job"}));
}

fn without_an_agent_the_hook_warns_or_fails_closed() {
    let (cgroup, state_dir) = (Path::new("/sys/fs/cgroup/unanswered"), scratch());
    one_line_error(
        &hook_in(cgroup, &state_dir, &[]),
        0,
        &["warning", "without its policy", "no agent"],
    );
    one_line_error(&hook_in(cgroup, &state_dir, &["--fail-closed"]), 1, &["error", "no agent"]);
    one_line_error(
        &agent_command(&["hook", "--fail-closed"]).output().unwrap(),
        1,
        &["createRuntime"],
    );
}
