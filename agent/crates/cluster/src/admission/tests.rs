use agent_event::workload::{Key, Pod, ScheduledPod, Workload};
use agent_policy::object::Kind;
use agent_policy::peers::Endpoint;

use super::*;

fn version(generation: i64, spec: Value) -> Version {
    Version { generation, seen: Timestamp::now().as_second(), spec: Some(spec.to_string().into()) }
}

/// Its uid is its full name, and it is the newest.
fn add(snapshot: &mut Snapshot, kind: Kind, full_name: &str, spec: Value) {
    let (namespace, name) =
        full_name.split_once('/').map_or((None, full_name), |it| (Some(it.0), it.1));
    let (namespace, name, created) =
        (namespace.map(String::from), name.into(), snapshot.objects.len() as i64);
    let object =
        Object { kind, namespace, name, created, current: version(1, spec), earlier: None };
    snapshot.objects.insert(full_name.into(), object);
}

fn forbidding(path: &str) -> Value {
    json!({"privileged": true, "select": {"container": path}, "files": [{"path": path}]})
}

/// With room for only so many policies.
fn plan_for(snapshot: &Snapshot, room: usize) -> (Plan, Vec<Policy>) {
    let compile = |policies: Vec<Policy>| {
        if let Some(extra) = policies.get(room) {
            return Err(compile::Error {
                place: extra.place.clone(),
                text: String::new(),
                is_full: true,
            });
        }
        compile::compile(&policies, &CompileOptions::default()).map(|_| policies)
    };
    let check = |policy: &Policy| match policy.on_unsigned_code() {
        Some(_) => Err(Problem::new("nothing is trusted", "pass --trust")),
        None => Ok(()),
    };
    Admission::default().plan(snapshot, (&[], false), &check, compile).unwrap()
}

#[test]
fn each_bad_object_is_refused_alone() {
    let mut snapshot = Snapshot::default();
    let bad = [
        (json!({"select": {"host": true}}), "only pods of its namespace, a"),
        (json!({"select": {"pod": {"namespace": "b"}}}), "only pods of its namespace, a"),
        (json!({"files": [{"path": "relative"}]}), "bad path `relative`"),
        (json!({"require-signed": true}), "nothing is trusted; pass --trust"),
        (json!({"files": [{"path": format!("/*a{}", "?".repeat(20))}]}), "too intricate"),
    ];
    for (index, (spec, _)) in bad.iter().enumerate() {
        add(&mut snapshot, Kind::RuntimePolicy, &format!("a/{index}"), spec.clone());
    }
    add(
        &mut snapshot,
        Kind::RuntimePolicy,
        "a/good",
        json!({"select": {"pod": {"namespace": "*"}}}),
    );
    let twin =
        json!({"target": {"kind": "Pod", "name": "x"}, "policy": {"mode": "RuntimeDefault"}});
    add(&mut snapshot, Kind::VarmorPolicy, "a/twin", twin);
    snapshot.objects.get_mut("a/twin").unwrap().name = "good".into();
    let (plan, policies) = plan_for(&snapshot, usize::MAX);
    for (index, (_, reason)) in bad.iter().enumerate() {
        let refusal = &plan.refused[&format!("a/{index}")].reason;
        assert!(refusal.contains(reason), "{refusal}");
    }
    assert!(plan.refused["a/twin"].reason.contains("a policy of this name"));
    let [Policy { select: Selector::Workloads(chosen), .. }] = &policies[..] else { panic!() };
    let pod = |namespace: &str| Workload {
        pod: Some(Pod { namespace: namespace.into(), ..Pod::default() }),
        ..Workload::new(Key::Id(String::new()))
    };
    assert!(chosen.matches(&pod("a")) && !chosen.matches(&pod("b")));
}

#[test]
fn an_earlier_version_holds_while_an_edit_is_refused() {
    let mut snapshot = Snapshot::default();
    add(&mut snapshot, Kind::RuntimePolicy, "a/p", forbidding("/old"));
    let object = snapshot.objects.get_mut("a/p").unwrap();
    object.earlier = Some(std::mem::replace(&mut object.current, version(2, forbidding("new"))));
    let (plan, policies) = plan_for(&snapshot, usize::MAX);
    assert_eq!((plan.admitted["a/p"].version.generation, plan.refused["a/p"].generation), (1, 2));
    assert_eq!(policies[0].rules[0].name, "files: /old");
}

#[test]
fn a_namespace_that_asks_for_too_much_loses_only_its_own() {
    let mut snapshot = Snapshot::default();
    for index in 0..QUOTA.policies + 2 {
        add(
            &mut snapshot,
            Kind::RuntimePolicy,
            &format!("greedy/{index}"),
            forbidding(&format!("/{index}")),
        );
    }
    // More than can select one container.
    for index in 0..18 {
        add(&mut snapshot, Kind::RuntimePolicy, &format!("piled/{index}"), forbidding("/same"));
    }
    add(&mut snapshot, Kind::RuntimePolicy, "modest/late", forbidding("/a"));
    add(
        &mut snapshot,
        Kind::ClusterRuntimePolicy,
        "latest",
        json!({"select": {"containers": true}}),
    );
    let (plan, _) = plan_for(&snapshot, usize::MAX);
    let refused = ["greedy/256", "greedy/257", "piled/15", "piled/16", "piled/17"];
    assert_eq!(Vec::from_iter(plan.refused.keys()), refused);

    let (plan, policies) = plan_for(&snapshot, 60);
    assert!(plan.is_crowded && (40..=60).contains(&policies.len()));
    assert!(plan.refused.keys().all(|it| it.starts_with("greedy/") || refused.contains(&&**it)));

    let pod = Pod { namespace: "modest".into(), ..Pod::default() };
    snapshot.pods.insert("modest/p".into(), ScheduledPod { pod, containers: Vec::new() });
    assert_eq!(Vec::from_iter(plan_for(&snapshot, 2).0.admitted.keys()), ["latest", "modest/late"]);
}

#[test]
fn a_rule_on_peers_waits_for_their_addresses() {
    let mut snapshot = Snapshot::default();
    add(
        &mut snapshot,
        Kind::RuntimePolicy,
        "a/p",
        json!({"builtin": ["block-access-to-kube-apiserver"]}),
    );
    let (waiting, _) = plan_for(&snapshot, usize::MAX);
    assert!(waiting.refused["a/p"].is_waiting && waiting.admitted.is_empty());
    let endpoint = Endpoint { ip: [10, 96, 0, 1].into(), ports: Vec::new() };
    let peers = waiting.peers.first().unwrap().clone();
    snapshot.peers = vec![(peers.clone(), vec![endpoint.clone()].into())];
    let (plan, mut policies) = plan_for(&snapshot, usize::MAX);
    assert!(plan.refused.is_empty());
    assert_eq!(*policies[0].peers_mut().next().unwrap().1, std::slice::from_ref(&endpoint));
    snapshot.peers = vec![(peers, vec![endpoint; MAX_ENDPOINTS + 1].into())];
    assert!(
        plan_for(&snapshot, usize::MAX).0.refused["a/p"].reason.contains("over 4096 addresses")
    );
}
