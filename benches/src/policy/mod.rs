//! What a policy costs. It is measured only on request, since it needs the BPF LSM.

pub mod loads;
pub mod operations;

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

const CGROUPS: &str = "/sys/fs/cgroup";
const NAME: &str = "agent-bench";
/// One of the ten rules forbids reading it.
const CANARY: &str = "/proc/partitions";

/// Those of vArmor's own benchmark.
const TEN_RULES: [&str; 10] = [
    "disable-cap-privileged",
    "disallow-umount",
    "disallow-access-procfs-root",
    "mitigate-disk-device-number-leak",
    "mitigate-sa-leak",
    "mitigate-overlayfs-leak",
    "mitigate-host-ip-leak",
    "disallow-metadata-service",
    "cgroups-lxcfs-escape-mitigation",
    "runc-override-mitigation",
];

/// An enhance-protect policy for [`Cgroup`], with the ten rules and one for each pattern.
fn write_policy(file: PathBuf, patterns: &[String]) -> Result<PathBuf> {
    let mut text = format!(
        "policy: {NAME}\nselect: {{ cgroup: /{NAME} }}\nbuiltin: [{}]\n",
        TEN_RULES.join(", ")
    );
    if !patterns.is_empty() {
        text += "files:\n";
        text.extend(patterns.iter().map(|pattern| format!("  - path: \"{pattern}\"\n")));
    }
    fs::write(&file, text)?;
    Ok(file)
}

/// The one that the policy selects.
struct Cgroup {
    /// Opened beforehand, since the policy forbids opening them.
    entrance: File,
    exit: File,
}

impl Cgroup {
    fn new() -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let own =
            own.lines().find_map(|line| line.strip_prefix("0::/")).context("it needs cgroup v2")?;
        let open = |name| {
            File::options().write(true).open(Path::new(CGROUPS).join(name).join("cgroup.procs"))
        };
        fs::create_dir_all(Path::new(CGROUPS).join(NAME))?;
        Ok(Self { entrance: open(NAME)?, exit: open(own)? })
    }

    fn within<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<T> {
        rustix::io::write(&self.entrance, b"0")?;
        let result = act();
        rustix::io::write(&self.exit, b"0")?;
        result
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        // An empty cgroup that is left behind does no harm.
        let _ = fs::remove_dir(Path::new(CGROUPS).join(NAME));
    }
}
