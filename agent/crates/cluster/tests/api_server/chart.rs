//! The Helm chart.

use std::thread;
use std::time::Duration;

use agent_cluster::uninstall;
use serde_json::json;

use crate::node::{Node, resolve};
use crate::policies::{hand_over, policy, wait_for_row};
use crate::server::Server;
use crate::wait_for;

const CHART: &str = "agent deploy/helm/agent --namespace agent";

pub fn the_plain_manifests_are_generated_from_it(server: &mut Server) {
    server.helm("lint --strict deploy/helm/agent").unwrap();
    let rendered = |flags| {
        let text = server.helm(&format!("template {CHART} {flags}")).unwrap();
        let is_helms = |line: &&str| {
            ["# Source:", "helm.sh/hook", "annotations:"]
                .iter()
                .any(|it| line.trim().starts_with(it))
        };
        let lines = text.lines().filter(|line| !line.trim().is_empty() && !is_helms(line));
        lines.fold(String::new(), |text, line| text + line + "\n")
    };
    let note = "# Generated from ../helm/agent.";
    let labels = "{pod-security.kubernetes.io/enforce: privileged}";
    let namespace =
        format!("apiVersion: v1\nkind: Namespace\nmetadata: {{name: agent, labels: {labels}}}\n");
    let files = [
        (
            "daemonset",
            format!("{note} Apply its crds folder too.\n{namespace}"),
            "--no-hooks --values deploy/helm/sample-values.yaml",
        ),
        ("unload", format!("{note}\n"), "--show-only templates/unload.yaml"),
    ];
    for (name, start, flags) in files {
        let text = start + &rendered(flags);
        agent_testing::assert_current(&format!("../deploy/kubernetes/{name}.yaml"), &text);
        server.try_kubectl("apply --dry-run=server -f -", &text).unwrap();
    }
}

pub fn its_values_reach_the_pod(server: &mut Server) {
    let upgrade = |values: serde_json::Value| {
        server.helm_with(&format!("upgrade {CHART} --values -"), &values.to_string())
    };
    assert!(upgrade(json!({"ouputs": []})).unwrap_err().contains("ouputs"));
    assert!(upgrade(json!({"onAccess": ["/srv"]})).unwrap_err().contains("set signatures"));
    let output = "password-file=/etc/agent/secrets/kafka/password kafka+tls://kafka:9093/a: #b";
    upgrade(json!({
        "runtimes": ["docker"], "rules": {"a.yml": "title: a\n"}, "outputs": [output], "secrets": ["kafka"],
        "metrics": {"enabled": true}, "trust": {"configMap": {"name": "keys"}}, "responses": true, "maxUnavailable": 1,
        "signatures": {"hostPath": {"path": "/var/lib/clamav"}}, "onAccess": ["/srv"],
    }))
    .unwrap();
    let pod = server.get("daemonset/agent")["spec"]["template"]["spec"].take();
    let container = &pod["containers"][0];
    let expected = json!([
        "run",
        "--kubernetes",
        "--rules=/etc/agent/rules",
        "--signatures=/etc/agent/signatures",
        "--trust=/etc/agent/trust",
        "--on-access=/srv",
        format!("--output={output}"),
        "--metrics=0.0.0.0:9464",
    ]);
    assert_eq!(container["args"], expected);
    let mounts = container["volumeMounts"].to_string();
    assert!(
        mounts.contains("/var/lib/docker/containers")
            && mounts.contains("/etc/agent/secrets/kafka")
            && !mounts.contains("k3s")
    );
    assert!(container["securityContext"].to_string().contains("SYS_ADMIN"));
    assert_eq!(server.get("configmap/agent-rules")["data"]["a.yml"], "title: a\n");
    server.helm(&format!("upgrade {CHART} --reset-values")).unwrap();
    for refused in
        ["get secrets", "create pods", "patch runtimepolicies", "get nodes", "list leases"]
    {
        let asked = format!("auth can-i --as=system:serviceaccount:agent:agent {refused}");
        assert!(server.try_kubectl(&asked, "").is_err(), "{refused}");
    }
}

/// The test plays the controllers, and the Job.
pub fn an_uninstall_waits_for_every_node_and_keeps_the_policies(server: &mut Server) {
    hand_over(server);
    server.apply(policy("kept", json!({"select": {"containers": true}})));
    let node = Node::start(&server.account("agent"), "last");
    wait_for_row(server, "clusterruntimepolicy/kept", "Enforcing 1/1");
    drop(node);
    let server = &*server;
    let exists = |object: &str| server.try_kubectl(&format!("get {object}"), "").ok();
    let report_ready = |ready: u32| {
        let counts = ["numberReady", "numberAvailable"].map(|key| (key, ready));
        let others = ["desiredNumberScheduled", "currentNumberScheduled", "updatedNumberScheduled"]
            .map(|key| (key, 2));
        let status = counts.into_iter().chain(others).chain([("observedGeneration", 1)]);
        server.set_status("daemonset/agent-unload", status.collect());
    };
    thread::scope(|scope| {
        let helm = scope.spawn(|| server.helm("uninstall agent"));
        wait_for("the hook", || exists("daemonset/agent-unload"));
        assert!(exists("daemonset/agent").is_none());
        let account = server.account("agent-uninstall");
        let finish = || {
            uninstall::finish((Some(account.clone()), resolve), "agent-unload", Duration::ZERO)
                .unwrap()
        };
        report_ready(1);
        assert_eq!(finish(), 1);
        report_ready(2);
        wait_for("the Job", || exists("job/agent-uninstall"));
        assert_eq!(finish(), 0);
        let (time, done) = (
            "2026-01-01T00:00:00Z",
            ["SuccessCriteriaMet", "Complete"].map(|it| json!({"type": it, "status": "True"})),
        );
        server.set_status(
            "job/agent-uninstall",
            json!({"succeeded": 1, "startTime": time, "completionTime": time, "conditions": done}),
        );
        helm.join().unwrap().unwrap();
    });
    assert_eq!(
        server
            .kubectl("get -o name daemonsets,jobs,serviceaccounts,roles,leases,nodepolicyreports"),
        ""
    );
    assert!(!server.kubectl("get -o name clusterroles,clusterrolebindings").contains("/agent"));
    assert!(exists("clusterruntimepolicy/kept").is_some());
}
