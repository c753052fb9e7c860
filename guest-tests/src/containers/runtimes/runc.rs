//! runc by itself.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use super::{Hook, ROOTFS, busybox, printed_by, remove_cgroup, runtime, tool, write};
use crate::support::scratch;

/// Its containers may mount, as far as the runtime is concerned. Dropping it ends those that run.
pub struct Bundle {
    folder: PathBuf,
    spec: Value,
    running: Vec<String>,
}

impl Bundle {
    pub fn new() -> Self {
        let folder = scratch();
        printed_by(tool("runc").arg("spec").current_dir(&folder));
        let mut spec: Value =
            serde_json::from_slice(&fs::read(folder.join("config.json")).unwrap()).unwrap();
        let admin = json!(["CAP_SYS_ADMIN"]);
        spec["process"]["capabilities"] =
            json!({"bounding": admin, "effective": admin, "permitted": admin});
        spec["process"]["terminal"] = false.into();
        spec["root"] = json!({ "path": ROOTFS });
        Self { folder, spec, running: Vec::new() }
    }

    fn command(&mut self, hook: Option<&Hook>, name: &str, args: &[&str]) -> Command {
        self.spec["process"]["args"] = busybox(args).into();
        self.spec["linux"]["cgroupsPath"] = format!("/runc/{name}").into();
        write(&self.folder.join("config.json"), &self.spec);
        let mut command = tool(runtime(hook));
        command.args(["run", name, "--bundle"]).arg(&self.folder);
        command
    }

    pub fn run(&mut self, hook: Option<&Hook>, name: &str, args: &[&str]) -> String {
        printed_by(&mut self.command(hook, name, args))
    }

    /// Leaves a container running, for [`Self::exec`].
    pub fn start(&mut self, hook: Option<&Hook>, name: &str) {
        assert_eq!(printed_by(self.command(hook, name, &["sleep", "600"]).arg("--detach")), "");
        self.running.push(name.into());
    }

    pub fn exec(&self, name: &str, args: &[&str]) -> String {
        printed_by(tool("runc").args(["exec", name]).args(busybox(args)))
    }
}

impl Drop for Bundle {
    fn drop(&mut self) {
        for name in &self.running {
            printed_by(tool("runc").args(["delete", "--force", name]));
        }
        remove_cgroup("runc");
    }
}
