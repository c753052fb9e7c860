//! The shipped image under Podman, containerd and Docker, and the Compose example.

use rustix::thread::UnshareFlags;
use serde_json::json;

use super::runtimes::*;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        podman_and_containerd_take_this_cpus_image_from_the_archive needs AGENT_ARCHIVE in ON_REQUEST,
        the_compose_example_holds_its_application_from_the_start needs COMPOSE in ON_REQUEST,
    ]
}

/// Only a request with `--slow` brings it.
const COMPOSE: &str = "/opt/bin/docker-compose";

fn podman_and_containerd_take_this_cpus_image_from_the_archive() {
    let podman = Podman::start(None);
    podman.import(AGENT_ARCHIVE);
    let version = podman.run_image(AGENT_IMAGE, "version", &["--version"]);
    assert_eq!(version, concat!("agent ", env!("CARGO_PKG_VERSION"), "\n"));
    drop(podman);
    let containerd = Containerd::start(None);
    containerd.import(AGENT_ARCHIVE);
    assert_eq!(containerd.run_program(AGENT_IMAGE, "version", &["agent", "--version"]), version);
}

fn the_compose_example_holds_its_application_from_the_start() {
    crate::policies::stop_shared_agent();
    let folder = scratch();
    // As the file says to do for Docker before version 23.
    let shipped = include_str!("../../../deploy/compose/compose.yaml");
    write(
        &folder.join("compose.yaml"),
        shipped.replace("- BPF", "- SYS_ADMIN").replace("- PERFMON", ""),
    );
    write(&folder.join("policy.yml"), include_str!("../../../deploy/compose/policy.yml"));
    // A guest has no nginx, no network and no parser for AppArmor.
    let read = ["/bin/busybox", "cat", "/etc/shadow"];
    let unconfined = ["apparmor=unconfined", "seccomp=unconfined"];
    let app = json!({"image": IMAGE, "command": read, "network_mode": "none", "security_opt": unconfined});
    write(&folder.join("compose.override.yaml"), json!({"services": {"app": app}}));
    let compose = |args: &str| {
        shell(&format!(
            "cd {}; timeout 600 {COMPOSE} {args} </dev/null >log 2>&1 || {{ cat log; exit 1; }}",
            text(&folder)
        ))
    };
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        shell("mkdir -p /var/lib; mount -t tmpfs none /var/lib; mount -t bpf bpf /sys/fs/bpf");
        let containerd = Containerd::start(None);
        let docker = Docker::start(&containerd, None);
        docker.import(AGENT_ARCHIVE);
        compose("up --detach");
        let logs = wait_for("the denial", || {
            let logs = docker.logs("shop-agent-1");
            logs.contains("denied").then_some(logs)
        });
        let refusal = "can't open '/etc/shadow': Operation not permitted";
        wait_for("the application", || docker.logs("shop-app-1").contains(refusal).then_some(()));
        // Detaching the hooks can take an emulated CPU longer than Docker waits after a kill.
        compose("down --timeout 120");

        assert!(logs.contains("agent: ready") && !logs.contains("warning"), "{logs}");
        let lines: String = logs.split_inclusive('\n').filter(|it| it.starts_with('{')).collect();
        Events::parse(&lines).with("policy.name", "shop")[0].has(json!({
            "file.path": "/etc/shadow", "container.name": "shop-app-1", "container.image.name": untagged(IMAGE),
        }));
    });
    remove_cgroup("shop.slice");
}
