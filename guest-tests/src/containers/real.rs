//! Events from the containers of real runtimes, with no policy.

use serde_json::json;

use super::runtimes::*;
use crate::support::{Agent, Fields};

crate::tests! {
    sharing an agent: []
    alone: [
        events_name_a_container_whose_cgroup_holds_no_id needs RUNTIMES in LINUX_6_12,
    ]
}

fn events_name_a_container_whose_cgroup_holds_no_id() {
    let mut agent = Agent::start(&["--events", "exec", "--hash", "none"]);
    assert_eq!(Bundle::new().run(Some(&Hook::to(&agent.state_dir)), "plain", &["true"]), "");
    // Its bundle must last until the agent has seen the exec.
    assert_eq!(Containerd::start(None).run(IMAGE, "job", &["sleep", "1"]), "");

    let events = agent.events();
    // Each `runc init` starts, runs itself from a detached mount, and then from a copy in memory.
    let stages = events.with("process.args.1", "init");
    let on_disk = stages.without("process.executable", "/memfd:runc_cloned:/proc/self/exe");
    assert_eq!(on_disk.column("process.executable"), ["/opt/runtimes/usr/sbin/runc"; 4]);
    let execs = events.with("process.executable", "/bin/busybox");
    assert_eq!(
        [execs.column("container.id"), execs.column("container.name")],
        [["plain", "job"]; 2]
    );
    execs[0].has(json!({"container.image": null, "container.security_context": null}));
    execs[1].has(json!({
        "container.image.name": untagged(IMAGE), "container.security_context": null,
        "container.host_namespaces": null, "process.cap_effective": "a80425fb",
    }));
    assert_eq!(execs[1].text("container.image.hash.all.0").len(), "sha256:".len() + 64);
    agent.status().row("containers.sources", "place", SOCKET).has(json!({"state": "working"}));
}
