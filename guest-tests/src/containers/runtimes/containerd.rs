//! containerd, in its usual folders.

use std::process::Command;

use super::{
    Daemon, Hook, IMAGE, IMAGE_ARCHIVE, busybox, printed_by, remove_cgroup, runtime, tool, write,
};
use crate::support::scratch;

pub const SOCKET: &str = "/run/containerd/containerd.sock";
/// One import then serves `ctr` and the CRI.
const NAMESPACE: &str = "k8s.io";

pub struct Containerd {
    runtime: String,
    _daemon: Daemon,
}

fn ctr() -> Command {
    let mut command = tool("ctr");
    command.args(["--namespace", NAMESPACE]);
    command
}

impl Containerd {
    pub fn start(hook: Option<&Hook>) -> Self {
        Self::start_with(hook, false)
    }

    pub fn start_with(hook: Option<&Hook>, uses_systemd: bool) -> Self {
        let (config, runtime) = (scratch().join("config.toml"), runtime(hook).to_owned());
        let cri = r#"plugins."io.containerd.grpc.v1.cri""#;
        let settings = format!(
            r#"version = 2
            [{cri}]
            sandbox_image = "{IMAGE}"
            restrict_oom_score_adj = true
            [{cri}.containerd.runtimes.runc]
            runtime_type = "io.containerd.runc.v2"
            [{cri}.containerd.runtimes.runc.options]
            SystemdCgroup = {uses_systemd}
            BinaryName = "{runtime}""#
        );
        write(&config, settings);
        let mut command = tool("containerd");
        command.arg("--config").arg(config);
        let daemon = Daemon::start(command, "containerd successfully booted");
        let containerd = Self { runtime, _daemon: daemon };
        containerd.import(IMAGE_ARCHIVE);
        containerd
    }

    pub fn import(&self, archive: &str) {
        printed_by(ctr().args(["images", "import", archive]));
    }

    pub fn run(&self, image: &str, name: &str, args: &[&str]) -> String {
        self.run_program(image, name, &busybox(args))
    }

    pub fn run_program(&self, image: &str, name: &str, words: &[&str]) -> String {
        let mut command = ctr();
        command.args(["run", "--rm", "--runc-binary", &self.runtime, image, name]);
        printed_by(command.args(words))
    }
}

impl Drop for Containerd {
    fn drop(&mut self) {
        remove_cgroup(NAMESPACE);
    }
}
