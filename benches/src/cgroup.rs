//! The cgroup that the benchmark's policies select.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::run::Run;

const CGROUPS: &str = "/sys/fs/cgroup";
const NAME: &str = "agent-bench";

/// Writes a policy for [`Cgroup`], with these keys besides its name and its selector.
pub fn write_policy(run: &Run, keys: &str) -> Result<PathBuf> {
    // In a folder of its own, which the agent watches for changes.
    let file = run.folder.join("policy/policy.yml");
    fs::create_dir_all(run.folder.join("policy"))?;
    fs::write(&file, format!("policy: {NAME}\nselect: {{ cgroup: /{NAME} }}\n{keys}"))?;
    Ok(file)
}

pub struct Cgroup {
    /// Opened beforehand, since the policy forbids opening them.
    pub entrance: File,
    exit: File,
}

impl Cgroup {
    pub fn new() -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let own =
            own.lines().find_map(|line| line.strip_prefix("0::/")).context("it needs cgroup v2")?;
        let open = |name| {
            File::options().write(true).open(Path::new(CGROUPS).join(name).join("cgroup.procs"))
        };
        fs::create_dir_all(Path::new(CGROUPS).join(NAME))?;
        Ok(Self { entrance: open(NAME)?, exit: open(own)? })
    }

    pub fn within<T>(&self, act: impl FnOnce() -> Result<T>) -> Result<T> {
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
