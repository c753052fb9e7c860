//! Policies from an imitation of an API server, on cgroups that are named as a kubelet names them.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::Path;
use std::{fs, io};

use serde_json::{Value, json};

use super::acts::*;
use super::case::{DENIED, Outcome, in_cgroup};
use super::enforcer::{Pins, speed_up_moves};
use crate::containers::runtimes;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_container_is_covered_by_its_pod_before_its_runtime_tells_of_it,
    ]
}

const UIDS: [&str; 2] =
    ["7d1e0a52-3c4b-4f6e-9a01-b2c3d4e5f607", "11111111-2222-4333-8444-555555555555"];

fn listed(request: &str) -> Value {
    let metadata = |namespace, name, uid| {
        json!({
            "namespace": namespace, "name": name, "uid": uid, "creationTimestamp": "2026-01-01T00:00:00Z",
            "labels": {"app": "cart", "pod-template-hash": "7d9f"},
            "ownerReferences": [{"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "cart-7d9f", "uid": "r", "controller": true}],
        })
    };
    let containers =
        json!({"containers": [{"name": "app", "image": "a"}, {"name": "proxy", "image": "b"}]});
    let egress = json!({"toDestinations": [{"ip": "pod-self", "ports": [{"port": 7100}]}]});
    let rules = json!({"privileged": true, "hardeningRules": ["block-access-to-kube-apiserver"], "bpfRawRules": {"network": {"egress": egress}}});
    match request.split('?').next().unwrap().rsplit('/').next().unwrap() {
        "pods" => json!([
            {"metadata": metadata("shop", "cart", UIDS[0]), "spec": containers},
            {"metadata": metadata("other", "cart", UIDS[1]), "spec": containers},
        ]),
        "runtimepolicies" => json!([
            {"metadata": metadata("shop", "secrets", "1"), "spec": {
                "privileged": true, "select": {"container": "app", "pod": {"labels": {"app": "cart"}}}, "files": [{"path": SECRET}],
            }},
            {"metadata": metadata("other", "greedy", "2"), "spec": {"select": {"host": true}}},
        ]),
        "varmorpolicies" => json!([{"metadata": metadata("shop", "egress", "3"), "spec": {
            "target": {"kind": "Deployment", "selector": {"matchLabels": {"app": "cart"}}},
            "policy": {"mode": "EnhanceProtect", "enhanceProtect": rules},
        }}]),
        "services" => {
            json!([{"metadata": metadata("default", "kubernetes", "4"), "spec": {"clusterIPs": ["127.0.0.96"]}}])
        }
        _ => json!([]),
    }
}

/// It answers lists, and leaves every other request open.
fn serve(listener: TcpListener) {
    let mut unanswered = Vec::new();
    for mut stream in listener.incoming().flatten() {
        let head: String = BufReader::new(&stream)
            .lines()
            .map_while(Result::ok)
            .take_while(|it| !it.is_empty())
            .collect();
        if head.starts_with("GET") && head.contains('?') && !head.contains("watch=true") {
            let list = json!({"metadata": {"resourceVersion": "1"}, "items": listed(&head)});
            write!(stream, "HTTP/1.0 200 OK\r\n\r\n{list}").unwrap();
        } else {
            unanswered.push(stream);
        }
    }
}

fn a_container_is_covered_by_its_pod_before_its_runtime_tells_of_it() {
    super::stop_shared_agent();
    speed_up_moves();
    let (folder, listener, _pins) = (scratch(), listen("127.0.0.1", 0), Pins);
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
    });
    fs::create_dir_all("/srv").and(fs::write(folder.join("config"), config.to_string())).unwrap();
    let server = fork(move || serve(listener));
    let flags = [
        format!("--kubeconfig={}/config", text(&folder)),
        format!("--runtime-root=containerd={}", text(&folder)),
    ];
    let mut agent =
        Agent::start(&["--events=exit", "--fold=off", "--node=guest", &flags[0], &flags[1]]);
    agent
        .status()
        .has(json!({"ready": true, "policies.list.1.action": "deny", "policies.list.2": null}));
    assert!(
        agent.messages().contains("RuntimePolicy other/greedy is refused"),
        "{}",
        agent.messages()
    );

    let id = |digit: &str| digit.repeat(64);
    let slice = format!("kubepods.slice/kubepods-pod{}.slice", UIDS[0].replace('-', "_"));
    let [app, proxy] = ["a", "b"].map(|it| format!("{slice}/cri-containerd-{}.scope", id(it)));
    let stranger = format!("kubepods/pod{}/{}", UIDS[1], id("c"));
    let reads = |cgroup: &str| in_cgroup(cgroup, || read(SECRET)).1;
    assert_eq!([&app, &proxy, &stranger].map(|it| reads(it)), [DENIED, DENIED, Outcome::Done]);
    assert_eq!(reads(&format!("{slice}/crio-conmon-{}.scope", id("a"))), Outcome::Done);
    agent.alerts();

    for (digit, name) in [("a", "app"), ("b", "proxy")] {
        let annotations = json!({
            "io.kubernetes.cri.container-name": name, "io.kubernetes.cri.image-name": "a", "io.kubernetes.cri.sandbox-uid": UIDS[0],
            "io.kubernetes.cri.sandbox-namespace": "shop", "io.kubernetes.cri.sandbox-name": "cart",
        });
        let bundle = folder.join(format!("io.containerd.runtime.v2.task/k8s.io/{}", id(digit)));
        runtimes::write(&bundle.join("config.json"), json!({"annotations": annotations}));
    }
    wait_for("the other container's release", || (reads(&proxy) == Outcome::Done).then_some(()));
    let (pid, outcome) = in_cgroup(&app, || read(SECRET));
    assert_eq!(outcome, DENIED);
    let alert = wait_for("its alert", || agent.alerts().with("process.pid", pid).first().cloned());
    alert.has(json!({
        "policy.name": "shop/secrets", "container.name": "app",
        "orchestrator.resource.parent": {"type": "deployment", "name": "cart"},
    }));
    for (address, port, expected) in [
        ("127.0.0.96", 443, DENIED),
        ("192.0.2.71", 7100, DENIED),
        ("2001:db8::71", 7100, DENIED),
        ("192.0.2.71", 7101, Outcome::Done),
        ("127.0.0.1", 7100, Outcome::Done),
    ] {
        let listener = listen(address, port);
        assert_eq!(in_cgroup(&proxy, || connect(listener)).1, expected, "{address} {port}");
    }
    for address in ["192.0.2.72:7100", "[2001:db8::72]:7100"] {
        let connects = || -> io::Result<()> { done(std::net::TcpStream::connect(address)) };
        assert_eq!(in_cgroup(&proxy, connects).1, Outcome::Error(libc::ENETUNREACH), "{address}");
    }

    // Neither the agent nor the API server is needed, for a container that restarts either.
    server.kill();
    agent.kill();
    let restarted = format!("{slice}/cri-containerd-{}.scope", id("d"));
    assert_eq!(reads(&restarted), DENIED);
    agent.restart(Path::new(AGENT));
    agent.wait_until_listening();
    assert_eq!([&restarted, &proxy].map(|it| reads(it)), [DENIED, Outcome::Done]);
    let status = agent.status();
    assert!(
        status["ready"] == true && status["problems"].to_string().contains("API server is up"),
        "{status}"
    );
    // Without what it has saved, it leaves the pinned policies as they are.
    agent.kill();
    fs::remove_file(agent.state_dir.join("cluster.json")).unwrap();
    agent.restart(Path::new(AGENT));
    agent.wait_until_listening();
    assert_eq!((reads(&app), &agent.status()["ready"]), (DENIED, &json!(false)));
    agent.kill();
    ["kubepods.slice", "kubepods"].into_iter().for_each(remove_cgroup);
}
