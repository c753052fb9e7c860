//! Pods, policies and their status, as `kubectl` shows them.

use std::{env, fs};

use agent_cluster::Denial;
use serde_json::{Value, json};

use crate::node::Node;
use crate::server::{Server, workspace};
use crate::wait_for;

pub fn policy(full_name: &str, spec: Value) -> Value {
    let (kind, metadata) = match full_name.split_once('/') {
        Some((namespace, name)) => ("RuntimePolicy", json!({"namespace": namespace, "name": name})),
        None => ("ClusterRuntimePolicy", json!({"name": full_name})),
    };
    json!({"apiVersion": "agent.internal/v1", "kind": kind, "metadata": metadata, "spec": spec})
}

/// Any node of these tests may lead, though an earlier one still holds the Lease.
pub fn hand_over(server: &Server) {
    server.kubectl("delete --ignore-not-found lease/agent-status");
    server.kubectl("delete nodepolicyreports --all");
}

/// Waits until `kubectl get` shows these words in the object's row.
#[track_caller]
pub fn wait_for_row(server: &Server, object: &str, words: &str) {
    let mut last = String::new();
    wait_for(&format!("`{words}` for {object}"), || {
        let row = server.kubectl(&format!("get --no-headers {object}"));
        let row = Vec::from_iter(row.split_whitespace()).join(" ");
        if row != last {
            eprintln!("{row}");
        }
        last = row;
        last.contains(words).then_some(())
    });
}

pub fn kubectl_refuses_a_typo(server: &mut Server) {
    let tried = |spec| {
        server.try_kubectl("apply --dry-run=server -f -", &policy("default/p", spec).to_string())
    };
    for (spec, word) in [
        (json!({"no-drfit": true}), "no-drfit"),
        (json!({"action": "dney"}), "dney"),
        (json!({"select": {"host": true}}), "host"),
        (json!({"select": {"pod": {"lables": {"a": "b"}}}}), "lables"),
        (json!({"builtin": ["disable-shel"]}), "disable-shel"),
        (json!({"builtin": [{"rule": "disable-shell", "executabel": "/a"}]}), "builtin[0]"),
        (json!({"files": [{"path": "/a", "acess": "read"}]}), "acess"),
        (json!({"files": [{"path": "/a", "access": "raed"}]}), "raed"),
        (json!({"allow": {"files": [{"path": "/a", "access": ["read", "wirte"]}]}}), "wirte"),
        (json!({"capabilities": [{"names": "net-rwa"}]}), "net-rwa"),
    ] {
        let refusal = tried(spec).unwrap_err();
        assert!(refusal.contains(word), "{refusal}");
    }
    // The manual's example of every rule, with its bare values written out.
    let manual = fs::read_to_string(workspace().join("docs/policies.md")).unwrap();
    let example = manual.split("```").find(|it| it.contains("policy: everything")).unwrap();
    let mut spec: Value = serde_saphyr::from_str(example.trim_start_matches("yaml")).unwrap();
    spec.as_object_mut().unwrap().retain(|key, _| key != "policy" && key != "select");
    for (section, key) in [("exec", "path"), ("capabilities", "names"), ("features", "names")] {
        for rule in spec[section].as_array_mut().unwrap().iter_mut().filter(|it| it.is_string()) {
            *rule = json!({key: rule});
        }
    }
    tried(spec.clone()).unwrap();
    agent_policy::parse_object(&policy("default/p", spec), "", false).unwrap();
}

pub fn a_node_knows_only_its_own_pods_with_their_owners(server: &mut Server) {
    let node = Node::start(&server.account("agent"), "pods");
    let owned_by = |kind, name| json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true}]);
    let labels = json!({"pod-template-hash": "7d9f", "tier": "front"});
    server.add_pod("a/elsewhere", "another", json!({}));
    server.add_pod(
        "a/cart-7d9f-x",
        "pods",
        json!({"labels": labels, "ownerReferences": owned_by("ReplicaSet", "cart-7d9f")}),
    );
    server.add_pod("a/db-0", "pods", json!({"ownerReferences": owned_by("StatefulSet", "db")}));
    let started = json!({"name": "app", "image": "nginx:1", "ready": true, "restartCount": 0,
        "containerID": "containerd://c0ffee", "imageID": "nginx@sha256:00"});
    server.set_status("-n a pod/db-0", json!({"containerStatuses": [started]}));
    let known = || node.cluster.pods().borrow().clone();
    let pods = wait_for("the pods", || {
        Some(known()).filter(|it| it.len() == 2 && it[1].containers[0].started.is_some())
    });
    let owners =
        pods.iter().map(|it| it.pod.owner.as_ref().map(|it| format!("{} {}", it.kind, it.name)));
    assert_eq!(Vec::from_iter(owners.flatten()), ["deployment cart", "statefulset db"]);
    assert_eq!(pods[0].pod.labels.as_ref().unwrap()["tier"], "front");
    assert_eq!(pods[0].pod.app_containers, Some(vec!["app".into()]));
    assert_eq!(pods[1].containers[0].started, Some(("c0ffee".into(), "nginx@sha256:00".into())));
    server.set_status("-n a pod/db-0", json!({"phase": "Succeeded"}));
    server.kubectl("delete -n a pod/cart-7d9f-x");
    wait_for("their end", || known().is_empty().then_some(()));
    assert_eq!(node.problems(), "");
}

pub fn the_status_says_where_a_policy_is_in_force_and_why_not(server: &mut Server) {
    hand_over(server);
    let account = server.account("agent");
    // What the leader's own kernel lacks must not show in a policy that selects nothing there.
    let _leader = Node::start(&account, "old-1");
    wait_for("its Lease", || {
        server.try_kubectl("get lease/agent-status", "").ok().filter(|it| it.contains("old-1"))
    });
    let nodes = ["new-1", "new-2"].map(|name| Node::start(&account, name));
    for (pod, node) in
        [("shop/a", "new-1"), ("shop/b", "new-1"), ("shop/c", "new-2"), ("other/a", "old-1")]
    {
        server.add_pod(pod, node, json!({"labels": {"tier": "front"}}));
    }
    let web = |path| {
        policy(
            "shop/web",
            json!({"select": {"pod": {"labels": {"tier": "front"}}}, "files": [{"path": path}]}),
        )
    };
    server.apply(policy("shop/bad", json!({"files": [{"path": "relative"}]})));
    server.apply(policy("shop/idle", json!({"select": {"container": "none"}})));
    server.apply(policy(
        "watch",
        json!({"select": {"containers": true}, "action": "audit", "no-drift": true}),
    ));
    server.apply(web("/first"));
    server.kubectl("wait -n shop --for=condition=Ready --timeout=200s runtimepolicy/web");
    wait_for_row(server, "-n shop runtimepolicy/web", "web Enforcing 2/2 3");
    wait_for_row(server, "-n shop runtimepolicy/bad", "bad Refused 0/0 0 bad path `relative`");
    wait_for_row(server, "-n shop runtimepolicy/idle", "idle NoPods 0/0 0");
    wait_for_row(server, "clusterruntimepolicy/watch", "watch Auditing 3/3 4");
    assert!(nodes[0].problems().contains("refused, such as RuntimePolicy shop/bad"));

    server.add_pod("shop/d", "old-1", json!({"labels": {"tier": "front"}}));
    wait_for_row(
        server,
        "-n shop runtimepolicy/web",
        "Degraded 2/3 3 on old-1: this kernel can't deny",
    );
    wait_for_row(server, "nodepolicyreport/old-1", "old-1 1 1");
    server.apply(web("second"));
    wait_for_row(
        server,
        "-n shop runtimepolicy/web",
        "Refused 0/2 0 on 2 nodes: bad path `second`",
    );
    wait_for_row(server, "-n shop runtimepolicy/web", "Generation 1 stays in force");
    assert_eq!(nodes[1].policy("shop/web").unwrap().rules[0].name, "files: /first");
    server.kubectl("delete -A --all runtimepolicies,clusterruntimepolicies");
    wait_for("its removal", || nodes[1].policy("shop/web").is_none().then_some(()));
}

pub fn varmors_objects_apply_with_their_peers(server: &mut Server) {
    hand_over(server);
    let node = Node::start(&server.account("agent"), "varmor");
    server.add_pod("front/cart", "varmor", json!({"labels": {"app": "cart"}}));
    server.add_pod("back/db", "another", json!({"labels": {"app": "db"}}));
    server
        .set_status("-n back pod/db", json!({"podIP": "10.1.0.5", "podIPs": [{"ip": "10.1.0.5"}]}));
    server.apply(
        "{apiVersion: v1, kind: Service, metadata: {name: vault, namespace: back}, spec: {clusterIP: 10.96.0.77, ports: [{port: 80}]}}",
    );
    let slice = |ip| {
        json!({
            "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
            "metadata": {"name": "vault", "namespace": "back", "labels": {"kubernetes.io/service-name": "vault"}},
            "ports": [{"port": 8200}], "endpoints": [{"addresses": [ip]}],
        })
    };
    server.apply(slice("10.1.0.6"));
    let egress = json!({
        "toServices": [{"qualifiers": ["deny"], "namespace": "back", "name": "vault"}],
        "toPods": [{"qualifiers": ["deny"], "podSelector": {"matchLabels": {"app": "db"}}}],
        "toDestinations": [{"qualifiers": ["deny"], "ip": "pod-self"}],
    });
    let rules = json!({"attackProtectionRules": [{"rules": ["block-access-to-kube-apiserver"]}], "bpfRawRules": {"network": {"egress": egress}}});
    server.apply(json!({
        "apiVersion": "crd.varmor.org/v1beta1", "kind": "VarmorPolicy", "metadata": {"name": "cart", "namespace": "front"},
        "spec": {
            "target": {"kind": "Deployment", "selector": {"matchLabels": {"app": "cart"}}},
            "policy": {"enforcer": "BPF", "mode": "EnhanceProtect", "enhanceProtect": rules},
        },
    }));
    let wait_for_addresses = |expected: &str| {
        wait_for(expected, || {
            let mut policy = node.policy("front/cart")?;
            let all =
                policy.peers_mut().flat_map(|it| it.1).map(|it| format!("{}{:?}", it.ip, it.ports));
            (Vec::from_iter(all).join(" ") == expected).then_some(())
        });
    };
    wait_for_addresses("10.96.0.1[] 10.1.0.6[8200] 10.96.0.77[] 10.1.0.5[]");
    wait_for_row(
        server,
        "-n front varmorpolicy/cart",
        "cart true Protecting In force on 1/1 nodes",
    );
    server.apply(slice("10.1.0.7"));
    server.kubectl("delete -n back pod/db");
    wait_for_addresses("10.96.0.1[] 10.1.0.7[8200] 10.96.0.77[]");

    if let Ok(data) = env::var("AGENT_TEST_DATA") {
        server.apply("{apiVersion: v1, kind: Namespace, metadata: {name: demo}}");
        for file in fs::read_dir(format!("{data}/varmor")).unwrap().flatten() {
            let text = fs::read_to_string(file.path()).unwrap();
            let object: Value = serde_saphyr::from_str(&text).unwrap();
            let namespace = object["metadata"]["namespace"].as_str().unwrap_or("agent");
            server.apply(
                json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}}),
            );
            server.apply(&text);
            server.try_kubectl("wait --for=condition=Ready --timeout=200s -f -", &text).unwrap();
        }
    }
    assert_eq!(node.problems(), "");
    server.kubectl("delete -A --all varmorpolicies,varmorclusterpolicies");
}

pub fn denials_show_on_their_pod_at_a_limited_rate(server: &mut Server) {
    let node = Node::start(&server.account("agent"), "denials");
    ["d/noisy", "d/quiet"].iter().for_each(|it| server.add_pod(it, "denials", json!({})));
    let pods = wait_for("the pods", || {
        Some(node.cluster.pods().borrow().clone()).filter(|it| it.len() == 2)
    });
    let writes = || server.requests(&[r#"resource="events""#, r#"verb="APPLY""#]);
    let deny = |pod: usize, rule: String| {
        let (pod, attempt) = (pods[pod].pod.clone(), "exec /bin/sh".into());
        node.cluster.note_denial(Denial { pod, policy: "d/web".into(), rule, attempt });
    };
    (0..10_000).for_each(|number| deny(0, format!("rule-{}", number % 20)));
    deny(1, "disable-shell".into());
    wait_for("the quiet pod's turn", || {
        let description = server.kubectl("describe -n d pod/quiet");
        description.contains("Denied by d/web (disable-shell): exec /bin/sh").then_some(())
    });
    assert!((1..=17).contains(&writes()));
    assert!(node.problems().starts_with("2000 denials have no Event"), "{}", node.problems());
}
