//! The shipped manifests and image, under a real kubelet.

use serde_json::{Value, json};

use super::runtimes::*;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_sidecar_holds_its_own_pod_and_the_daemonset_sees_every_one needs KUBELET in ON_REQUEST,
    ]
}

/// Its first action is what the sidecar's policy forbids, and its second what the DaemonSet's does.
const APPLICATION: &str = "exec 2>&1; read word </etc/shadow; echo \"read: $word\"
    /bin/busybox touch /etc/ld.so.preload; /bin/busybox wget --help 2>/dev/null
    echo done; exec /bin/busybox sleep 3600";

/// The last document is the workload.
fn manifest(text: &str) -> (Value, Vec<Value>) {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(text).unwrap();
    (documents.pop().unwrap(), documents)
}

fn a_sidecar_holds_its_own_pod_and_the_daemonset_sees_every_one() {
    crate::policies::stop_shared_agent();
    let (daemonset, settings) = manifest(include_str!("../../../deploy/kubernetes/daemonset.yaml"));
    let (mut shop, policies) = manifest(include_str!("../../../deploy/kubernetes/sidecar.yaml"));
    let command = ["/bin/busybox", "sh", "-c", APPLICATION];
    shop["spec"]["template"]["spec"]["containers"][0] =
        json!({"name": "app", "image": IMAGE, "command": command});
    let mut plain = shop.clone();
    plain["spec"]["template"]["spec"] =
        json!({"containers": shop.at("spec.template.spec.containers")});

    Node::run(|node| {
        let of_node = node.start_pod("agent", &daemonset, &settings);
        of_node.wait_for_output("agent", "stderr", "agent: ready");
        let shop = node.start_pod("shop", &shop, &policies);
        let printed = shop.wait_for_output("app", "stdout", "done\n");
        assert!(printed.contains("/etc/shadow: Operation not permitted\nread: \n"), "{printed}");
        // While the sidecar enforces.
        let plain = node.start_pod("plain", &plain, &[]);
        let printed = plain.wait_for_output("app", "stdout", "done\n");
        assert!(printed.starts_with("read: secret\n"), "{printed}");
        assert!(printed.contains("/etc/ld.so.preload: Operation not permitted"), "{printed}");

        let events_of = |pod: &PodLogs, last: &str| {
            wait_for("the application's last event", || {
                let events = Events::parse(&pod.wait_for_output("agent", "stdout", "sleep"));
                let own = events.with("orchestrator.resource.name", last);
                (!own.with("process.args", json!(["/bin/busybox", "sleep", "3600"])).is_empty())
                    .then_some(events)
            })
        };
        let (by_daemonset, by_sidecar) =
            (events_of(&of_node, "plain-guest"), events_of(&shop, "shop-guest"));
        check_sidecar(by_sidecar);
        check_daemonset(&by_daemonset);
        for pod in [&of_node, &shop] {
            let messages = pod.output("agent", "stderr");
            assert!(
                messages.starts_with("agent: ready") && messages.lines().count() == 1,
                "{messages}"
            );
        }
        shell("[ $(ls /sys/fs/bpf/agent/*/ | wc -l) = 1 ] # The DaemonSet's pins alone.");
    });
}

fn in_application(pod: &str) -> Value {
    json!({
        "orchestrator.namespace": "default", "orchestrator.resource.name": pod,
        "container.name": "app", "container.image.name": untagged(IMAGE),
    })
}

fn check_sidecar(events: Events) {
    let events = events.without("event.action", "agent_start");
    events.iter().for_each(|it| it.has(json!({"orchestrator.resource.name": "shop-guest"})));
    let alerts = events.with("event.kind", "alert");
    assert_eq!(alerts.column("rule.name"), ["files: /etc/shadow"], "a start raises no alert");
    let denial = &alerts[0];
    denial.has(json!({"event.type": ["denied"], "file.path": "/etc/shadow"}));
    denial.has(in_application("shop-guest"));
    let first = &events.with("container.name", "app").with("process.executable", "/bin/busybox")[0];
    first.has(json!({"event.action": "exec", "process.args.1": "sh"}));
    first.has(in_application("shop-guest"));
    let probes = events.with("process.args", json!(["agent", "status"]));
    probes[0]
        .has(json!({"container.name": "agent", "container.image.name": untagged(AGENT_IMAGE)}));
}

fn check_daemonset(events: &Events) {
    for pod in ["shop-guest", "plain-guest"] {
        let own = events.with("orchestrator.resource.name", pod);
        own.with("rule.id", "download-in-pod")[0].has(in_application(pod));
        let denial = &own.with("policy.name", "default-namespace")[0];
        denial.has(json!({"file.path": "/etc/ld.so.preload"}));
        denial.has(in_application(pod));
        let sleep = &own.with("process.args", json!(["/bin/busybox", "sleep", "3600"]))[0];
        sleep.has(json!({"process.hash.sha256": digest("sha256sum", BUSYBOX.as_ref())}));
    }
}
