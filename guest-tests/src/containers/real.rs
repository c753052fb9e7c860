//! Events from the containers of real runtimes, with no policy.

use serde_json::json;

use super::runtimes::*;
use crate::support::{Agent, Fields};

crate::tests! {
    sharing an agent: []
    alone: [
        events_name_the_containers_of_real_runtimes needs RUNTIMES,
    ]
}

fn events_name_the_containers_of_real_runtimes() {
    let mut agent = Agent::start(&["--events", "exec", "--hash", "none"]);
    let hook = Hook::to(&agent.state_dir);
    let mut bundle = Bundle::new();
    assert_eq!(bundle.run(Some(&hook), "plain", &["echo", "runc"]), "runc\n");
    bundle.start(None, "x");
    assert_eq!(bundle.exec("x", &["echo", "runc"]), "runc\n");
    let containerd = Containerd::start(Some(&hook));
    assert_eq!(containerd.run(IMAGE, "job", &["echo", "ctr"]), "ctr\n");
    let podman = Podman::start(Some(&hook));
    assert_eq!(podman.run(IMAGE, "db", &["echo", "podman"]), "podman\n");
    assert_eq!(Pod::start(&containerd, "cart", &[]).run("app", &["echo", "pod"]), "pod\n");
    let docker = Docker::start(&containerd, Some(&hook));
    assert_eq!(docker.run(OTHER_IMAGE, "web", &["echo", "docker"]), "docker\n");

    let events = agent.events();
    let exec = |args: [&str; 2]| {
        events.with("process.args", json!(["/bin/busybox", args[0], args[1]]))[0].clone()
    };
    exec(["echo", "runc"]).has(json!({"container": {"id": "plain", "name": "plain"}}));
    for (runtime, name, image) in [
        ("ctr", "job", IMAGE),
        ("podman", "db", IMAGE),
        ("pod", "app", IMAGE),
        ("docker", "web", OTHER_IMAGE),
    ] {
        let container = json!({"container.name": name, "container.image.name": image, "container.metadata_unknown": null});
        exec(["echo", runtime]).has(container);
    }
    let pod = json!({"type": "pod", "name": "cart", "id": "uid-cart"});
    let orchestrator = json!({"type": "kubernetes", "namespace": "shop", "resource": pod});
    exec(["echo", "pod"]).has(json!({"orchestrator": orchestrator, "container.sandbox": null}));
    events.with("container.sandbox", true)[0].has(json!({ "orchestrator": orchestrator }));
}
