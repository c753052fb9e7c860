//! Runtimes played by their files and cgroups: absent, late and failing ones, and cgroup v1.

use std::fs;
use std::path::Path;

use serde_json::{Value, json};

use crate::support::{Agent, Fields, exec, in_child, scratch, text, wait_for};

crate::tests! {
    sharing an agent: []
    alone: [
        fault_6_a_late_or_failing_runtime_is_asked_again,
    ]
}

pub fn write(path: &Path, content: impl ToString) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.to_string()).unwrap();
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

fn fault_6_a_late_or_failing_runtime_is_asked_again() {
    let (root, id) = (scratch().join("docker"), "d".repeat(64));
    let flag = format!("docker={}", text(&root));
    let mut agent = Agent::start(&["--events", "exec", "--runtime-root", &flag]);
    let cgroup = format!("/sys/fs/cgroup/system.slice/docker-{id}.scope");
    let state = |agent: &Agent| agent.status()["containers"]["sources"][0]["state"].clone();
    assert_eq!(state(&agent), "untried");

    let event = exec_in(&mut agent, &cgroup);
    assert_eq!(
        event["container"],
        json!({"id": id, "runtime": "docker", "metadata_unknown": true})
    );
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
    let expected =
        json!({"id": id, "runtime": "docker", "name": "web", "image": {"name": "nginx:1"}});
    assert_eq!(event["container"], expected);
    assert_eq!(
        exec_in(&mut agent, "/sys/fs/cgroup/default/no-container")["container"],
        Value::Null
    );
}
