//! An API server that is away, busy or large.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;
use std::{env, fs, thread};

use serde_json::{Value, json};

use crate::node::Node;
use crate::policies::{hand_over, policy, wait_for_row};
use crate::server::Server;
use crate::wait_for;

pub fn policies_hold_through_an_outage_a_restart_and_a_new_token(server: &mut Server) {
    // The token ends with the Secret that it is bound to.
    server.kubectl("create secret generic first");
    let token =
        server.kubectl("create token agent --bound-object-kind=Secret --bound-object-name=first");
    let kubeconfig = server.write_kubeconfig("rotated", &token);
    let node = Node::start(&kubeconfig, "outage");
    server.add_pod("o/pod", "outage", json!({}));
    server.apply(policy("o/kept", json!({"builtin": ["block-access-to-kube-apiserver"]})));
    let saved = kubeconfig.with_file_name("state-outage/cluster.json");
    wait_for("the policy", || node.policy("o/kept"));
    wait_for("it to be saved", || {
        fs::read_to_string(&saved)
            .ok()
            .filter(|it| it.contains("10.96.0.1") && it.contains("nginx"))
    });
    let next_token = server.kubectl("create token agent");
    server.kubectl("delete secret first");

    server.stop();
    wait_for("the outage to show", || {
        node.problems().contains("check that the API server is up").then_some(())
    });
    assert!(node.policy("o/kept").is_some());
    drop(node);
    let node = Node::start(&kubeconfig, "outage");
    let mut kept = wait_for("the saved policy", || node.policy("o/kept"));
    assert_eq!(kept.peers_mut().next().unwrap().1.len(), 1);
    assert!(node.cluster.knows_policies() && node.cluster.pods().borrow().len() == 1);
    assert!(!Node::start(&kubeconfig, "fresh").cluster.knows_policies());

    server.start();
    server.apply(policy("o/later", json!({})));
    wait_for("the refusal", || node.problems().contains("401").then_some(()));
    assert!(node.policy("o/kept").is_some() && node.policy("o/later").is_none());
    server.write_kubeconfig("rotated", &next_token);
    wait_for("the later policy", || node.policy("o/later"));
    server.kubectl("delete -n o --all runtimepolicies");
}

/// Ten nodes are whole. The others only write their reports, which is all that a node writes.
/// `AGENT_TEST_NODES` sets how many there are.
pub fn many_nodes_make_few_writes_and_no_conflicts(server: &mut Server) {
    let count = env::var("AGENT_TEST_NODES").map_or(200, |it| it.parse().unwrap());
    hand_over(server);
    let on_policy = [r#"resource="clusterruntimepolicies""#, r#"subresource="status""#];
    let (writes, account, started) =
        (server.requests(&on_policy), server.account("agent"), Instant::now());
    server.apply(policy("fleet", json!({"select": {"containers": true}, "no-drift": true})));
    let _nodes =
        Vec::from_iter((0..10).map(|number| Node::start(&account, &format!("node-{number}"))));
    wait_for_row(server, "clusterruntimepolicy/fleet", "Enforcing 10/10");
    let status = server.get("nodepolicyreport/node-0")["status"].take();
    thread::scope(|scope| {
        for part in 0..8 {
            let report = |number: usize| {
                let mut status = status.clone();
                if number % 50 == 49 {
                    status["policies"][0]["state"] = "Refused".into();
                    status["policies"][0]["reason"] = "no LSM".into();
                }
                let metadata = json!({"name": format!("node-{number}")});
                json!({"apiVersion": "agent.internal/v1", "kind": "NodePolicyReport", "metadata": metadata, "status": status})
            };
            let list = json!({"apiVersion": "v1", "kind": "List", "items": Value::from_iter((10 + part..count).step_by(8).map(report))});
            let server = &*server;
            scope.spawn(move || {
                server.try_kubectl("create --validate=false -f -", &list.to_string()).unwrap()
            });
        }
    });
    let refusing = count / 50;
    let expected = format!("Degraded {}/{count} 0 on {refusing} nodes: no LSM", count - refusing);
    wait_for_row(server, "clusterruntimepolicy/fleet", &expected);
    let (writes, bytes) = (
        server.requests(&on_policy) - writes,
        server.get("clusterruntimepolicy/fleet")["status"].to_string().len(),
    );
    eprintln!(
        "{count} nodes: {writes} writes of a status of {bytes} bytes, in {:.0?}",
        started.elapsed()
    );
    assert!(writes < 20 + count as u64 / 20 && bytes < 1000);
    assert_eq!(server.requests(&[r#"group="agent.internal""#, r#"code="409""#]), 0);
    server.kubectl("delete clusterruntimepolicy/fleet");
    server.kubectl("delete --raw /apis/agent.internal/v1/nodepolicyreports");
}

/// A real server can't be made to send either when a test wants it.
pub fn an_expired_watch_and_a_busy_server_are_no_failures() {
    static LISTS: AtomicUsize = AtomicUsize::new(0);
    let (listener, folder) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), tempfile::tempdir().unwrap());
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
    });
    let failure =
        |code: u16| json!({"kind": "Status", "status": "Failure", "code": code, "message": "no"});
    let answer = move |request: &str| {
        let list = |items| json!({"apiVersion": "v1", "kind": "List", "metadata": {"resourceVersion": "1"}, "items": items});
        let named = |name: &str| {
            let mut object = policy(name, json!({"select": {"containers": true}}));
            object["metadata"]["uid"] = name.into();
            object["metadata"]["creationTimestamp"] = "2026-01-01T00:00:00Z".into();
            (200, list(json!([object])))
        };
        match (request.contains("/clusterruntimepolicies?"), request.contains("watch=true")) {
            (true, true) => Some((200, json!({"type": "ERROR", "object": failure(410)})))
                .filter(|_| LISTS.load(Ordering::Relaxed) == 1),
            (true, false) => Some(match LISTS.fetch_add(1, Ordering::Relaxed) {
                0 => named("first"),
                1 | 2 => (429, failure(429)),
                _ => named("second"),
            }),
            (false, false) if request.contains("policies?") || request.contains("/pods?") => {
                Some((200, list(json!([]))))
            }
            _ => None,
        }
    };
    thread::spawn(move || {
        let mut unanswered = Vec::new();
        for mut stream in listener.incoming().flatten() {
            let head = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty());
            match answer(&head.collect::<String>()) {
                Some((code, body)) => drop(write!(stream, "HTTP/1.0 {code} -\r\n\r\n{body}\n")),
                None => unanswered.push(stream),
            }
        }
    });
    fs::write(folder.path().join("config"), config.to_string()).unwrap();
    let node = Node::start(&folder.path().join("config"), "node");
    wait_for("the first list", || node.policy("first"));
    wait_for("the second", || {
        let (has_first, has_second) =
            (node.policy("first").is_some(), node.policy("second").is_some());
        assert!(
            (has_first || has_second) && !node.problems().contains("cannot list"),
            "{}",
            node.problems()
        );
        (has_second && !has_first).then_some(())
    });
}
