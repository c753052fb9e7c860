//! Tests the catalog against temporary folders and local mock servers.

mod events;
mod files;
mod remote;
mod starting;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::Instant;

use agent_base::clock;
use agent_base::locks::lock;
use agent_event::workload::Workload;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const TASKS: &str = "containerd/io.containerd.runtime.v2.task";

fn id(digit: char) -> String {
    digit.to_string().repeat(64)
}

#[track_caller]
fn wait_for<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < Duration::from_secs(40), "gave up waiting");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// A folder with a root for each runtime, none of which exists yet.
struct Node {
    folder: TempDir,
    options: Options,
}

impl Node {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = |name| format!("{name}={}/{name}", folder.path().display()).parse().unwrap();
        let roots = ["docker", "containerd", "cri-o", "podman"].map(root).into();
        Self { folder, options: Options { roots, ..Options::default() } }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn write(&self, name: &str, content: impl ToString) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content.to_string()).unwrap();
    }

    fn add_docker(&self, digit: char, name: &str) -> Key {
        let config =
            json!({"Name": format!("/{name}"), "Config": {"Image": "nginx:1", "Labels": null}});
        self.write(&format!("docker/containers/{}/config.v2.json", id(digit)), config);
        Key::Id(id(digit))
    }

    fn add_pod(&self, digit: char, pod: &str) -> Key {
        let annotations = json!({
            "io.kubernetes.cri.container-type": "container", "io.kubernetes.cri.container-name": "app",
            "io.kubernetes.cri.image-name": "nginx:1", "io.kubernetes.cri.sandbox-namespace": "shop",
            "io.kubernetes.cri.sandbox-name": pod, "io.kubernetes.cri.sandbox-uid": format!("uid-{pod}"),
        });
        let file = format!("{TASKS}/k8s.io/{}/config.json", id(digit));
        self.write(&file, json!({ "annotations": annotations }));
        Key::Id(id(digit))
    }

    fn start(&self) -> Catalog {
        Catalog::start(&self.options, self.folder.path()).unwrap()
    }

    fn subscribe(&self, needs_labels: bool) -> (Catalog, Arc<Recorder>) {
        let (catalog, recorder) = (self.start(), Arc::new(Recorder::default()));
        catalog.subscribe(recorder.clone(), needs_labels).unwrap();
        (catalog, recorder)
    }
}

#[derive(Default)]
struct Recorder {
    set: Mutex<BTreeMap<Key, Arc<Workload>>>,
    removed: Mutex<Vec<Key>>,
}

impl Subscriber for Recorder {
    fn set(&self, workload: &Arc<Workload>) -> Result<(), String> {
        if workload.name.as_deref() == Some("unwelcome") {
            return Err("no room".into());
        }
        lock(&self.set).insert(workload.key.clone(), workload.clone());
        Ok(())
    }

    fn remove(&self, key: &Key) {
        lock(&self.set).remove(key);
        lock(&self.removed).push(key.clone());
    }
}

impl Recorder {
    fn get(&self, key: &Key) -> Option<Arc<Workload>> {
        lock(&self.set).get(key).cloned()
    }

    fn labels(&self, key: &Key) -> Value {
        json!(self.get(key).and_then(|workload| workload.pod.clone()?.labels))
    }
}

/// The metadata that an event would get.
fn look_up(catalog: &Catalog, key: &Key) -> Option<Arc<Workload>> {
    wait_for(|| match catalog.peek(key, clock::monotonic_ns()) {
        Peek::Known(workload) => Some(Some(workload)),
        Peek::Unknown => Some(None),
        Peek::Pending => None,
    })
}

fn source(catalog: &Catalog, name: &str) -> Value {
    json!(catalog.status().sources.iter().find(|source| source.source == name))
}

fn announce(
    catalog: &Catalog,
    key: &Key,
    name: &str,
    cgroup: Option<&Path>,
) -> oneshot::Receiver<HookReply> {
    let (key, name) = (key.clone(), Some(name.into()));
    let workload = Workload { name, ..Workload::new(key) };
    let (reply, answer) = oneshot::channel();
    catalog.announce(Announcement { workload, cgroup_folder: cgroup.map(Into::into) }, reply);
    answer
}
