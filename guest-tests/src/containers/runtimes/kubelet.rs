//! A kubelet, which runs the pods that are written to a folder, and those of an API server if it has one.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use super::{AGENT_ARCHIVE, Containerd, Daemon, SOCKET, tool, write};
use crate::policies::enforcer::{CGROUPS, enter, entrance};
use crate::support::*;

/// Only `--slow` brings it.
pub const KUBELET: &str = "/opt/bin/kubelet";
const HOME: &str = "/var/lib/node";
/// A pod's start includes an agent's, beside its probes.
const PATIENCE: Duration = Duration::from_secs(600);
/// The kubelet changes them.
const SETTINGS: [&str; 3] = ["vm/overcommit_memory", "kernel/panic", "kernel/panic_on_oops"];

pub struct Node {
    _kubelet: Daemon,
    _containerd: Containerd,
}

impl Node {
    /// Runs `act` in a child whose mounts are its own, and then ends all that the node has started.
    pub fn run(act: impl FnOnce(&Self)) {
        let paths = SETTINGS.map(|name| format!("/proc/sys/{name}"));
        let settings = paths.map(|path| (fs::read(&path).unwrap(), path));
        let status = fork(|| {
            enter(&entrance("node"));
            unshare(UnshareFlags::NEWNS);
            shell(
                "for folder in /run /var/lib /var/log; do mkdir -p $folder; mount -t tmpfs none $folder; done
                mount -t bpf bpf /sys/fs/bpf",
            );
            act(&Self::start(None));
        })
        .status();
        for name in ["node", "kubepods"].iter().filter(|it| Path::new(CGROUPS).join(it).exists()) {
            let folder = Path::new(CGROUPS).join(name);
            fs::write(folder.join("cgroup.kill"), "1").unwrap();
            wait_for("the node's processes to end", || {
                remove_cgroup(name);
                (!folder.exists()).then_some(())
            });
        }
        settings.iter().for_each(|(value, path)| fs::write(path, value).unwrap());
        assert_eq!(status, 0, "the test failed on the node");
    }

    /// With an API server's kubeconfig, it also leaves its cgroups to systemd.
    pub fn start(kubeconfig: Option<&Path>) -> Self {
        let containerd = Containerd::start_with(None, kubeconfig.is_some());
        containerd.import(AGENT_ARCHIVE);
        fs::write("/etc/hosts", "127.0.0.1 localhost guest\n").unwrap();
        fs::create_dir_all(format!("{HOME}/pods")).unwrap();
        let config = json!({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "staticPodPath": format!("{HOME}/pods"), "containerRuntimeEndpoint": format!("unix://{SOCKET}"),
            "enableServer": false, "healthzPort": 0, "resolvConf": "",
            "cgroupDriver": if kubeconfig.is_some() { "systemd" } else { "cgroupfs" },
            "authentication": {"webhook": {"enabled": false}}, "authorization": {"mode": "AlwaysAllow"},
            "makeIPTablesUtilChains": false, "localStorageCapacityIsolation": false,
            "evictionHard": {"memory.available": "0%"}, "imageGCHighThresholdPercent": 100,
        });
        let file = Path::new(HOME).join("kubelet.json");
        write(&file, config);
        let mut command = tool(KUBELET);
        command.args(["--housekeeping-interval=10m", "--node-ip=127.0.0.1", "--config"]).arg(file);
        command.args(kubeconfig.map(|it| format!("--kubeconfig={}", text(it))));
        let kubelet = Daemon::start(command, "Starting kubelet main sync loop");
        Self { _kubelet: kubelet, _containerd: containerd }
    }

    /// Starts a pod from a workload's template. It changes only what needs an API server or a
    /// network: each ConfigMap becomes a folder, and the pod gets the node's network and no account.
    pub fn start_pod(&self, name: &str, workload: &Value, config_maps: &[Value]) -> PodLogs {
        let mut pod = workload["spec"]["template"].clone();
        let namespace = workload["metadata"]["namespace"].as_str().unwrap_or("default");
        (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
        (pod["metadata"]["namespace"], pod["metadata"]["name"]) = (namespace.into(), name.into());
        pod["spec"]["hostNetwork"] = true.into();
        pod["spec"]["serviceAccountName"] = Value::Null;
        if let Some(args) = pod["spec"]["containers"][0].get_mut("args") {
            args.as_array_mut().unwrap().retain(|it| it != "--kubernetes");
        }
        for volume in pod["spec"]["volumes"].as_array_mut().into_iter().flatten() {
            let Some(wanted) = volume.as_object_mut().unwrap().remove("configMap") else {
                continue;
            };
            let found = config_maps.iter().find(|it| it["metadata"]["name"] == wanted["name"]);
            let folder = Path::new(HOME).join(wanted.text("name"));
            for (file, content) in found.unwrap()["data"].as_object().unwrap() {
                write(&folder.join(file), content.as_str().unwrap());
            }
            volume["hostPath"] = json!({ "path": folder });
        }
        // By a rename, so that the kubelet never reads half of it.
        let partial = Path::new(HOME).join("partial");
        write(&partial, pod);
        fs::rename(partial, format!("{HOME}/pods/{name}.json")).unwrap();
        PodLogs { prefix: format!("{namespace}_{name}-guest_") }
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        if std::thread::panicking() {
            shell("tail -n 12 /var/log/pods/*/*/*.log /tmp/t$PPID-*/log | cut -c 1-600 >&2");
        }
    }
}

pub struct PodLogs {
    /// Of the folder of its logs.
    pub prefix: String,
}

impl PodLogs {
    fn logs(&self) -> Option<PathBuf> {
        let mut folders = fs::read_dir("/var/log/pods").ok()?.flatten();
        Some(folders.find(|it| it.file_name().to_string_lossy().starts_with(&self.prefix))?.path())
    }

    /// The whole lines that a container's first run has written to `stdout` or `stderr`.
    pub fn output(&self, container: &str, stream: &str) -> String {
        let log =
            self.logs().and_then(|it| fs::read_to_string(it.join(container).join("0.log")).ok());
        let mut output = String::new();
        for line in log.unwrap_or_default().split_inclusive('\n') {
            match line.splitn(4, ' ').collect::<Vec<_>>()[..] {
                [_, from, "F", text] if from == stream => output += text,
                [_, from, "P", text] if from == stream => output += text.trim_end_matches('\n'),
                _ => {}
            }
        }
        output.truncate(output.rfind('\n').map_or(0, |last| last + 1));
        output
    }

    /// Returns all of that stream.
    #[track_caller]
    pub fn wait_for_output(&self, container: &str, stream: &str, text: &str) -> String {
        wait_up_to(PATIENCE, &format!("`{text}` from {}{container}", self.prefix), || {
            std::thread::sleep(Duration::from_millis(500));
            let errors = self.output(container, "stderr");
            let has_failed =
                errors.contains("agent: error") || errors.to_lowercase().contains("not ready");
            assert!(!has_failed, "{errors}");
            Some(self.output(container, stream)).filter(|output| output.contains(text))
        })
    }
}
