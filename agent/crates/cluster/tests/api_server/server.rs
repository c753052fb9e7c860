//! etcd and an API server, without controllers, and their clients.

use std::fs::{self, File};
use std::io::Write;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::wait_for;

const ETCD: &str = "etcd/usr/bin/etcd";
const API_SERVER: &str = "kubernetes-server-1.34/bin/kube-apiserver";
const KUBECTL: &str = "kubernetes-client-1.34/bin/kubectl";
const HELM: &str = "kubernetes-helm-4/bin/helm";
const ADMIN_TOKEN: &str = "of-this-test";

pub fn workspace() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../..")
}

fn program(path: &str) -> PathBuf {
    workspace().join("target/guest").join(path)
}

pub fn is_available() -> bool {
    [ETCD, API_SERVER, KUBECTL, HELM].iter().all(|it| program(it).exists())
}

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).unwrap();
    }
}

pub struct Server {
    api_server: Option<Daemon>,
    _etcd: Daemon,
    /// Of the API server, of etcd, and of etcd's peers.
    ports: [u16; 3],
    pub folder: TempDir,
}

fn spawn(folder: &Path, path: &str, flags: &str) -> Daemon {
    let log = File::options().create(true).append(true).open(folder.join("log")).unwrap();
    let mut command = Command::new(program(path));
    Daemon(command.args(flags.split_whitespace()).current_dir(folder).stderr(log).spawn().unwrap())
}

impl Server {
    pub fn with_chart() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let ports = [(); 3]
            .map(|()| TcpListener::bind("127.0.0.1:0").unwrap())
            .map(|it| it.local_addr().unwrap().port());
        let key = "ecparam -name prime256v1 -genkey -noout -out account.key".split(' ');
        assert!(Command::new("openssl").args(key).current_dir(&folder).status().unwrap().success());
        fs::write(folder.path().join("tokens"), format!("{ADMIN_TOKEN},admin,1,system:masters"))
            .unwrap();
        let [clients, peers] = [1, 2].map(|it| format!("http://127.0.0.1:{}", ports[it]));
        let flags = format!(
            "--unsafe-no-fsync --listen-client-urls={clients} --advertise-client-urls={clients} \
             --listen-peer-urls={peers} --initial-advertise-peer-urls={peers} --initial-cluster=default={peers}"
        );
        let mut server =
            Self { api_server: None, _etcd: spawn(folder.path(), ETCD, &flags), ports, folder };
        server.write_kubeconfig("admin", ADMIN_TOKEN);
        server.start();
        server
            .helm("install agent deploy/helm/agent --namespace agent --create-namespace")
            .unwrap();
        server
    }

    pub fn start(&mut self) {
        let [port, etcd, _] = self.ports;
        let flags = format!(
            "--etcd-servers=http://127.0.0.1:{etcd} --bind-address=127.0.0.1 --advertise-address=127.0.0.1 \
             --secure-port={port} --endpoint-reconciler-type=none --cert-dir=. --token-auth-file=tokens \
             --authorization-mode=RBAC --service-cluster-ip-range=10.96.0.0/24 --disable-admission-plugins=ServiceAccount \
             --service-account-issuer=https://localhost --service-account-key-file=account.key \
             --service-account-signing-key-file=account.key"
        );
        self.api_server = Some(spawn(self.folder.path(), API_SERVER, &flags));
        wait_for("the API server", || self.run(KUBECTL, &["get", "--raw=/readyz"], "").ok());
    }

    pub fn stop(&mut self) {
        self.api_server = None;
    }

    /// The server has a name, so that the agent's resolver is used.
    pub fn write_kubeconfig(&self, name: &str, token: &str) -> PathBuf {
        let server = format!("https://localhost:{}", self.ports[0]);
        let config = json!({
            "current-context": "c",
            "clusters": [{"name": "c", "cluster": {"server": server, "tls-server-name": "kubernetes", "certificate-authority": "apiserver.crt"}}],
            "users": [{"name": "c", "user": {"token": token.trim()}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c", "namespace": "agent"}}],
        });
        let path = self.folder.path().join(name);
        fs::write(&path, config.to_string()).unwrap();
        path
    }

    /// A kubeconfig for one of the chart's service accounts.
    pub fn account(&self, name: &str) -> PathBuf {
        self.write_kubeconfig(name, &self.kubectl(&format!("create token {name}")))
    }

    /// Its output, or its errors.
    fn run(&self, path: &str, args: &[&str], input: &str) -> Result<String, String> {
        let mut command = Command::new(program(path));
        command.args(args).env_clear().env("HOME", self.folder.path()).current_dir(workspace());
        command.env("KUBECONFIG", self.folder.path().join("admin"));
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
    }

    pub fn helm(&self, words: &str) -> Result<String, String> {
        self.helm_with(words, "")
    }

    pub fn helm_with(&self, words: &str, input: &str) -> Result<String, String> {
        self.run(HELM, &Vec::from_iter(words.split(' ')), input)
    }

    pub fn try_kubectl(&self, words: &str, input: &str) -> Result<String, String> {
        self.run(KUBECTL, &Vec::from_iter(words.split(' ')), input)
    }

    #[track_caller]
    pub fn kubectl(&self, words: &str) -> String {
        self.try_kubectl(words, "").unwrap()
    }

    #[track_caller]
    pub fn apply(&self, objects: impl ToString) {
        self.try_kubectl("apply -f -", &objects.to_string()).unwrap();
    }

    #[track_caller]
    pub fn get(&self, words: &str) -> Value {
        serde_json::from_str(&self.kubectl(&format!("get -o json {words}"))).unwrap()
    }

    /// Does what a controller or a kubelet would.
    #[track_caller]
    pub fn set_status(&self, object: &str, status: Value) {
        self.kubectl(&format!(
            "patch {object} --subresource=status --type=merge -p {}",
            json!({"status": status})
        ));
    }

    /// Creates its namespace too.
    pub fn add_pod(&self, full_name: &str, node: &str, mut metadata: Value) {
        let (namespace, name) = full_name.split_once('/').unwrap();
        (metadata["namespace"], metadata["name"]) = (namespace.into(), name.into());
        let spec = json!({
            "nodeName": node, "terminationGracePeriodSeconds": 0,
            "initContainers": [{"name": "init", "image": "busybox"}], "containers": [{"name": "app", "image": "nginx:1"}],
        });
        self.apply(json!({"apiVersion": "v1", "kind": "List", "items": [
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}},
            {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec},
        ]}));
    }

    /// How many requests the server has answered that have all these labels.
    pub fn requests(&self, labels: &[&str]) -> u64 {
        let metrics = self.kubectl("get --raw=/metrics");
        let lines = metrics.lines().filter(|line| line.starts_with("apiserver_request_total{"));
        let lines = lines.filter(|line| labels.iter().all(|label| line.contains(label)));
        lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
    }
}
