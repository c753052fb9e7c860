use agent_event::workload::{Key, Pod, Workload};

use super::only;
use super::varmor::object;
use crate::selector::Selector;

fn container(image: &str) -> Workload {
    let (name, image) = (Some("web".into()), Some(image.into()));
    Workload { name, image, ..Workload::new(Key::Id("0".repeat(64))) }
}

fn in_pod(name: &str, labels: Option<&[(&str, &str)]>) -> Workload {
    let labels = labels.map(|all| all.iter().map(|&(key, it)| (key.into(), it.into())).collect());
    let pod = Pod {
        owner: None,
        namespace: "n".into(),
        name: name.into(),
        uid: String::new(),
        labels,
        app_containers: None,
    };
    Workload { pod: Some(pod), ..container("a") }
}

fn covers(policy: &str, workload: &Workload) -> bool {
    matches!(only(policy).select, Selector::Workloads(it) if it.matches(workload))
}

fn selects(select: &str, workload: &Workload) -> bool {
    covers(&format!("policy: p\nselect: {select}"), workload)
}

#[test]
fn an_image_matches_by_any_of_its_names() {
    for (pattern, image, expected) in [
        ("nginx", "docker.io/library/nginx:1.2@sha256:ab", true),
        ("nginx:1.*", "docker.io/library/nginx:1.2@sha256:ab", true),
        ("nginx@sha256:ab", "nginx:1.2@sha256:ab", true),
        ("docker.io/library/nginx:latest", "nginx", true),
        ("host:5000/a", "host:5000/a:1", true),
        ("quay.io/*", "quay.io/a/b:1", true),
        ("nginx", "quay.io/nginx", false),
        ("nginx", "other/nginx", false),
        ("nginx:1", "nginx:1.2", false),
    ] {
        let select = format!("{{image: '{pattern}'}}");
        assert_eq!(selects(&select, &container(image)), expected, "{pattern} {image}");
    }
}

#[test]
fn every_part_must_hold_and_be_known() {
    assert!(selects("{container: 'w*', image: a}", &container("a")));
    assert!(!selects("{container: 'w*', image: a}", &container("b")));
    assert!(!selects("{container: '*'}", &Workload { is_sandbox: true, ..container("a") }));
    assert!(!selects("{container: '*'}", &Workload { name: None, ..container("a") }));
    assert!(!selects("{pod: {name: '*'}}", &container("a")));
    let pods = [Some(&[("k", "v")][..]), Some(&[("k", "w")]), Some(&[]), None];
    for (operator, expected) in [
        ("In, values: [v]", [true, false, false, false]),
        ("NotIn, values: [v]", [false, true, true, false]),
        ("Exists", [true, true, false, false]),
        ("DoesNotExist", [false, false, true, false]),
    ] {
        let select = format!("{{pod: {{expressions: [{{key: k, operator: {operator}}}]}}}}");
        assert_eq!(pods.map(|labels| selects(&select, &in_pod("p", labels))), expected);
    }
}

#[test]
fn a_varmor_target_finds_the_pods_of_its_owner() {
    let long = "w".repeat(52);
    for (kind, name, its, other) in [
        ("Pod", "web", "web", "web-0"),
        ("StatefulSet", "web", "web-12", "web-1-0"),
        ("DaemonSet", "web", "web-x7k2p", "web-api-x7k2p"),
        ("Deployment", "web", "web-5d4f7c9b86-x7k2p", "web-api-5d4f7c9b86-x7k2p"),
        ("Deployment", &long, &format!("{long}-5d4f7x7k2p"), &long),
    ] {
        let policy = object(&format!("{{kind: {kind}, name: {name}}}"), "mode: AlwaysAllow");
        assert!(
            covers(&policy, &in_pod(its, None)) && !covers(&policy, &in_pod(other, None)),
            "{its}"
        );
        assert!(!covers(&policy.replace("namespace: n", "namespace: m"), &in_pod(its, None)));
    }
}

#[test]
fn a_varmor_target_spares_init_and_ephemeral_containers() {
    let workload = |app_containers: Option<&str>| {
        let mut workload = in_pod("p", None);
        workload.pod.as_mut().unwrap().app_containers = app_containers.map(|it| vec![it.into()]);
        workload
    };
    let cases = [Some("web"), Some("other"), None].map(workload);
    let policy = object("{kind: Pod, name: p}", "mode: RuntimeDefault");
    assert_eq!(cases.each_ref().map(|it| covers(&policy, it)), [true, false, true]);
    assert_eq!(cases.each_ref().map(|it| selects("{pod: {name: p}}", it)), [true; 3]);
    assert!(!selects("{pod: {name: p, spare-init-containers: true}}", &cases[1]));
}

#[test]
fn the_letter_case_of_a_keyword_does_not_matter() {
    let policy = only("policy: p\nselect: Containers\naction: AUDIT\nnetwork: {protocols: TCP}");
    assert!(policy.select == Selector::Containers && !policy.denies());
}
