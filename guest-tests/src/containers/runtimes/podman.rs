//! Podman as root, in its usual folders.

use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;

use super::{HOME, Hook, IMAGE_ARCHIVE, busybox, printed_by, remove_cgroup, tool, write};

pub struct Podman {
    hooks: Option<PathBuf>,
}

fn podman() -> Command {
    let mut command = tool("podman");
    command.args(["--cgroup-manager=cgroupfs", "--events-backend=none", "--storage-driver=vfs"]);
    command.args([
        format!("--conmon={HOME}/usr/bin/conmon"),
        format!("--runtime={HOME}/usr/sbin/runc"),
    ]);
    command
}

impl Podman {
    pub fn start(hook: Option<&Hook>) -> Self {
        let policy = json!({"default": [{"type": "insecureAcceptAnything"}]});
        write(Path::new("/etc/containers/policy.json"), policy);
        let podman = Self { hooks: hook.map(|hook| hook.folder.clone()) };
        podman.import(IMAGE_ARCHIVE);
        podman
    }

    pub fn import(&self, archive: &str) {
        printed_by(podman().args(["load", "--quiet", "--input", archive]));
    }

    pub fn run(&self, image: &str, name: &str, args: &[&str]) -> String {
        self.run_image(image, name, &busybox(args))
    }

    /// With arguments for the image's own entry point.
    pub fn run_image(&self, image: &str, name: &str, args: &[&str]) -> String {
        let mut command = podman();
        command.args(self.hooks.iter().map(|folder| format!("--hooks-dir={}", folder.display())));
        command.args([
            "run",
            "--rm",
            "--pull=never",
            "--network=host",
            "--security-opt=seccomp=unconfined",
        ]);
        printed_by(command.args(["--name", name, image]).args(args))
    }
}

impl Drop for Podman {
    fn drop(&mut self) {
        remove_cgroup("libpod_parent");
    }
}
