//! Real container runtimes, and an image that holds only busybox.
//!
//! Each `run` starts a named container whose first process is that busybox command, and returns
//! what it printed. It fails unless the runtime could start it.

mod containerd;
mod cri;
mod docker;
mod kubelet;
mod podman;
mod runc;

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub use self::containerd::{Containerd, SOCKET};
pub use self::cri::Pod;
pub use self::docker::Docker;
pub use self::kubelet::{KUBELET, Node, PodLogs};
pub use self::podman::Podman;
pub use self::runc::Bundle;
use crate::support::{AGENT, BUSYBOX, CPU, digest, remove_cgroup, scratch, shell, text, wait_for};

/// Not every guest has it.
pub const RUNTIMES: &str = "/opt/bin/runtimes.tar";
/// The archive that `cargo xtask dist` writes, and the image in it.
pub const AGENT_ARCHIVE: &str = concat!("/opt/bin/agent-", env!("CARGO_PKG_VERSION"), "-oci.tar");
pub const AGENT_IMAGE: &str = concat!("localhost/agent:", env!("CARGO_PKG_VERSION"));
/// Two names of the same image.
pub const IMAGE: &str = "example.test/busy:1";
pub const OTHER_IMAGE: &str = "example.test/other:1";

/// As `container.image.name` has it.
pub fn untagged(image: &str) -> &str {
    image.rsplit_once(':').unwrap().0
}

const HOME: &str = "/opt/runtimes";
pub const ROOTFS: &str = "/opt/runtimes/rootfs";
const IMAGE_ARCHIVE: &str = "/opt/runtimes/image.tar";

fn install() {
    if Path::new(IMAGE_ARCHIVE).exists() {
        return;
    }
    shell(&format!(
        "mkdir -p {ROOTFS}/bin {ROOTFS}/etc {ROOTFS}/mnt {HOME}/image /var/tmp; ln -sfn /run /var/run
        cd {HOME}; tar -xf {RUNTIMES}; modprobe -d /kernel overlay
        cp {BUSYBOX} rootfs/bin/; echo secret | tee rootfs/etc/secret >rootfs/etc/shadow
        tar -cf image/layer.tar -C rootfs ."
    ));
    let folder = Path::new(HOME).join("image");
    let layer = format!("sha256:{}", digest("sha256sum", &folder.join("layer.tar")));
    let config = json!({
        "architecture": CPU, "os": "linux", "rootfs": {"type": "layers", "diff_ids": [layer]},
        // As a pod's pause container.
        "config": {"Cmd": ["/bin/busybox", "sleep", "7200"]},
    });
    let manifest = json!([{"Config": "config.json", "RepoTags": [IMAGE, OTHER_IMAGE], "Layers": ["layer.tar"]}]);
    write(&folder.join("config.json"), config);
    write(&folder.join("manifest.json"), manifest);
    shell(&format!("cd {HOME}/image; tar -cf {IMAGE_ARCHIVE} *"));
}

pub fn write(path: &Path, content: impl ToString) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, content.to_string()).unwrap();
}

fn tool(program: impl AsRef<Path>) -> Command {
    install();
    let mut command = Command::new(program.as_ref());
    command.env("PATH", format!("{HOME}/usr/bin:{HOME}/usr/sbin:/usr/bin:/usr/sbin"));
    command.env(
        "LD_LIBRARY_PATH",
        format!("{HOME}/usr/lib/{0}-linux-gnu:{HOME}/lib/{0}-linux-gnu", std::env::consts::ARCH),
    );
    // Runtimes then leave AppArmor alone, whose parser the guest lacks.
    command.env("container", "guest").stdin(Stdio::null());
    command
}

/// Both streams. They go to a file, since a detached container would keep a pipe open.
#[track_caller]
fn printed_by(command: &mut Command) -> String {
    let path = scratch().join("output");
    let file = File::create(&path).unwrap();
    let status = command.stdout(file.try_clone().unwrap()).stderr(file).status().unwrap();
    let printed = fs::read_to_string(path).unwrap();
    // busybox starts its complaints with the applet's name, and the runtimes theirs with a level.
    let is_ours = ["level=", "Error", "ctr:", "runc "].iter().all(|word| !printed.contains(word));
    assert!(status.success() || is_ours, "{command:?}: {printed}");
    printed
}

fn busybox<'a>(args: &[&'a str]) -> Vec<&'a str> {
    [&["/bin/busybox"], args].concat()
}

struct Daemon(Child);

impl Daemon {
    fn start(mut command: Command, ready_line: &str) -> Self {
        let log = scratch().join("log");
        let file = File::create(&log).unwrap();
        let mut daemon =
            Self(command.stdout(file.try_clone().unwrap()).stderr(file).spawn().unwrap());
        wait_for(ready_line, || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(daemon.0.try_wait().unwrap().is_none(), "{log}");
            log.contains(ready_line).then_some(())
        });
        daemon
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if self.0.try_wait().unwrap().is_none() {
            kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
            self.0.wait().unwrap();
        }
    }
}

/// Both ways to add the hook, as the manual has them. A container fails unless the agent confirms it.
pub struct Hook {
    wrapper: PathBuf,
    folder: PathBuf,
}

impl Hook {
    pub fn to(state_dir: &Path) -> Self {
        let (home, state_dir) = (scratch(), text(state_dir));
        let (wrapper, folder) = (home.join("wrapper"), home.join("hooks.d"));
        symlink(AGENT, home.join("agent-runc")).unwrap();
        let flags = format!("--agent-state-dir={state_dir} --agent-fail-closed");
        write(&wrapper, format!("#!/bin/sh\nexec {}/agent-runc {flags} \"$@\"\n", text(&home)));
        rustix::fs::chmod(&wrapper, 0o755.into()).unwrap();
        let mut shipped: Value =
            serde_json::from_str(include_str!("../../../../deploy/hooks.d/agent.json")).unwrap();
        shipped["hook"]["path"] = AGENT.into();
        let flags = ["--fail-closed", "--state-dir", state_dir].map(Value::from);
        shipped["hook"]["args"].as_array_mut().unwrap().extend(flags);
        write(&folder.join("agent.json"), shipped);
        Self { wrapper, folder }
    }
}

fn runtime(hook: Option<&Hook>) -> &str {
    hook.map_or("runc", |hook| text(&hook.wrapper))
}
