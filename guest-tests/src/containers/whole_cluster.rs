//! The Helm chart on a real node: an API server, a kubelet and containerd, with systemd's cgroups.
//! There are no controllers, so the test makes each DaemonSet's pod itself.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Child, Command};
use std::thread::sleep;
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::runtimes::*;
use crate::gate::files::{add_rule, marked_for};
use crate::gate::signer::Signer;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_policy_is_applied_enforced_reported_and_deleted needs API_SERVER,
    ]
}

/// Only `cargo xtask test whole_cluster` brings it.
const API_SERVER: &str = "/opt/bin/kube-apiserver";
const HOME: &str = "/var/lib/cluster";
const PATIENCE: Duration = Duration::from_secs(240);
/// It says what came of each attempt, again and again. The first is its very first action.
const APPLICATION: &str = r#"
    try() { name=$1; shift; if "$@" >/dev/null 2>&1; then echo -n "$name:yes "; else echo -n "$name:no "; fi; }
    reads() { read word <"$1"; }
    while :; do
        try secret reads /etc/secret; try marked reads /files/marked; try signed /files/signed; try unsigned /files/unsigned
        echo; /bin/busybox sleep 5
    done"#;

fn output_of(words: &str) -> Option<String> {
    let mut shell = Command::new("sh");
    let output = shell
        .args(["-c", words])
        .current_dir(HOME)
        .env("KUBECONFIG", format!("{HOME}/config"))
        .output()
        .unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    output.status.success().then(|| String::from_utf8(output.stdout).unwrap())
}

/// An emulated API server may be too busy to answer.
#[track_caller]
fn until(words: &str, expected: &str) -> String {
    let (started, mut last) = (Instant::now(), None);
    let output = wait_up_to(PATIENCE, &format!("`{expected}` from {words}"), || {
        let output = output_of(words);
        output.clone().filter(|it| it.contains(expected)).or_else(|| {
            if std::mem::replace(&mut last, output.clone()) != output {
                eprintln!("not yet: {}", output.unwrap_or_default());
            }
            sleep(Duration::from_secs(5));
            None
        })
    });
    eprintln!("{:.0?}: {words}", started.elapsed());
    output
}

fn apply(objects: Value) {
    write(
        &Path::new(HOME).join("objects"),
        json!({"apiVersion": "v1", "kind": "List", "items": objects}),
    );
    until("kubectl apply --validate=false -f objects", "");
}

fn start_control_plane() -> [Child; 2] {
    fs::create_dir_all(HOME).unwrap();
    // The address of the API's Service needs no proxy if it is the guest's own.
    shell(&format!(
        "cd {HOME}; echo of-this-test,admin,1,system:masters >tokens; tar -xf /opt/bin/chart.tar
        openssl ecparam -name prime256v1 -genkey -noout -out key; {BUSYBOX} ip address add 10.96.0.1 dev lo"
    ));
    let config = json!({
        "current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://10.96.0.1", "certificate-authority": "apiserver.crt"}}],
        "users": [{"name": "c", "user": {"token": "of-this-test"}}],
    });
    write(&Path::new(HOME).join("config"), config);
    let api_server = "kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=10.96.0.1 --secure-port=443 \
        --cert-dir=. --token-auth-file=tokens --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 \
        --endpoint-reconciler-type=none --service-account-issuer=https://localhost --service-account-key-file=key \
        --service-account-signing-key-file=key --enable-priority-and-fairness=false";
    let etcd = "etcd --unsafe-no-fsync --listen-client-urls=http://127.0.0.1:2379 --advertise-client-urls=http://127.0.0.1:2379 \
        --listen-peer-urls=http://127.0.0.1:2380";
    let daemons = [etcd, api_server].map(|line| {
        let words = Vec::from_iter(line.split_whitespace());
        let log = File::create(format!("{HOME}/{}.log", words[0])).unwrap();
        Command::new(words[0]).args(&words[1..]).current_dir(HOME).stderr(log).spawn().unwrap()
    });
    until("grep -c 'Caches are synced' kube-apiserver.log", "");
    until("kubectl get --raw=/readyz", "ok");
    daemons
}

/// On the node's network, since the guest has no other.
fn start_pod(namespace: &str, name: &str, mut pod: Value) -> PodLogs {
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    (pod["metadata"]["namespace"], pod["metadata"]["name"]) = (namespace.into(), name.into());
    (pod["spec"]["nodeName"], pod["spec"]["hostNetwork"]) = ("guest".into(), true.into());
    apply(json!([pod]));
    PodLogs { prefix: format!("{namespace}_{name}_") }
}

fn start_application(name: &str) -> PodLogs {
    let container = json!({
        "name": "app", "image": IMAGE, "command": ["/bin/busybox", "sh", "-c", APPLICATION],
        "volumeMounts": [{"name": "files", "mountPath": "/files"}],
    });
    let spec = json!({
        "containers": [container], "automountServiceAccountToken": false,
        "volumes": [{"name": "files", "hostPath": {"path": "/srv/files"}}],
    });
    start_pod("default", name, json!({"metadata": {"labels": {"app": name}}, "spec": spec}))
}

fn policy(name: &str, mut spec: Value) -> Value {
    spec["select"] = json!({"pod": {"labels": {"app": name}}});
    json!({"apiVersion": "agent.internal/v1", "kind": "RuntimePolicy", "metadata": {"name": name}, "spec": spec})
}

/// The values of the chart, for signing and for scanning on access.
fn plant_files() -> Value {
    let (signer, signatures) = (Signer::new("cluster"), scratch());
    signer.trust_by_manifest(&[BUSYBOX]);
    add_rule(&signatures, "marked");
    fs::create_dir_all("/srv/files").unwrap();
    let unsigned = fs::read("/opt/bin/tiny").unwrap();
    for (name, content) in [
        ("signed", &signer.program),
        ("unsigned", &unsigned),
        ("marked", &[marked_for("marked"), b"\n".into()].concat()),
    ] {
        fs::write(Path::new("/srv/files").join(name), content).unwrap();
    }
    shell("chmod 755 /srv/files/*");
    json!({"trust": {"hostPath": {"path": signer.trust}}, "signatures": {"hostPath": {"path": signatures}}, "onAccess": ["/files"]})
}

fn a_policy_is_applied_enforced_reported_and_deleted() {
    mount_bpffs();
    let daemons = start_control_plane();
    write(&Path::new(HOME).join("values"), plant_files());
    until(
        "helm upgrade --install agent ./agent --namespace agent --create-namespace --values values",
        "deployed",
    );
    let authority = json!({"ca.crt": fs::read_to_string(format!("{HOME}/apiserver.crt")).unwrap()});
    let account = |namespace| json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default", "namespace": namespace}});
    apply(json!([
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "kube-root-ca.crt", "namespace": "agent"}, "data": authority},
        account("default"), account("agent"),
        policy("web", json!({"no-drift": true, "files": [{"path": "/etc/secret"}]})),
        policy("signed", json!({"require-signed": true})),
    ]));
    let _node = Node::start(Some(&Path::new(HOME).join("config")));
    let template =
        |text: String| serde_saphyr::from_str::<Value>(&text).unwrap()["spec"]["template"].take();
    let mut of_agent = template(until("kubectl get -n agent daemonset/agent -o json", ""));
    // Each probe starts runc, which takes an emulated CPU seconds.
    of_agent["spec"]["containers"][0]["startupProbe"]["periodSeconds"] = 60.into();
    let agent = start_pod("agent", "first", of_agent.clone());
    agent.wait_for_output("agent", "stderr", "agent: ready");

    let (web, signed) = (start_application("web"), start_application("signed"));
    let held = "secret:no marked:no signed:no unsigned:no \n";
    assert!(
        web.wait_for_output("app", "stdout", "\n").starts_with(held),
        "{}",
        web.output("app", "stdout")
    );
    let printed = signed.wait_for_output("app", "stdout", "\n");
    assert!(printed.starts_with("secret:yes marked:no signed:yes unsigned:no \n"), "{printed}");
    shell("ls -d /sys/fs/cgroup/kubepods.slice/*/*-pod*.slice/cri-containerd-*.scope >/dev/null");
    until("kubectl get runtimepolicy/web | tr -s ' '", "web Enforcing 1/1 1");
    until("kubectl describe pod/web", "Denied by default/web (no-drift): exec /files/");
    let events = Events::parse(&agent.output("agent", "stdout"));
    events.with("policy.name", "default/web")[0].has(json!({
        "orchestrator.resource.name": "web", "orchestrator.resource.label": ["app:web"], "container.name": "app",
    }));

    // An upgrade. Only scanning pauses while no agent runs.
    until("kubectl delete -n agent pod/first", "deleted");
    start_pod("agent", "second", of_agent).wait_for_output("agent", "stderr", "agent: ready");
    assert!(
        !web.output("app", "stdout").contains("signed:yes")
            && !web.output("app", "stdout").contains("secret:yes")
    );
    until("kubectl delete runtimepolicy/web", "deleted");
    web.wait_for_output("app", "stdout", "secret:yes marked:no signed:yes unsigned:yes");

    let hook = until("helm template agent ./agent --show-only templates/unload.yaml", "");
    until("kubectl delete -n agent pod/second", "deleted");
    assert!(
        Path::new("/sys/fs/bpf/agent").exists()
            && !signed.output("app", "stdout").contains("unsigned:yes")
    );
    start_pod("agent", "unload", template(hook)).wait_for_output("unload", "stdout", "unloaded");
    signed.wait_for_output("app", "stdout", "unsigned:yes");
    assert!(!Path::new("/sys/fs/bpf/agent").exists());
    for mut daemon in daemons {
        daemon.kill().and_then(|()| daemon.wait()).unwrap();
    }
}
