//! The agent under measurement.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::Options;

pub const DEFAULT_FLAGS: [&str; 6] = [
    "--events",
    "default,exit,file_unlink",
    "--watch-open",
    "/etc/shadow",
    "--watch-open",
    "**/.ssh/**",
];

pub struct Agent {
    binary: PathBuf,
    state_dir: PathBuf,
    /// On tmpfs.
    output: PathBuf,
    child: Child,
    has_policy: bool,
}

/// In bytes.
#[derive(Clone, Copy)]
pub struct Memory {
    pub anonymous: u64,
    pub maps: u64,
}

fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

impl Agent {
    pub fn start(options: &Options, folder: &Path) -> Result<Self> {
        Self::start_with(options, &options.flags, None, folder)
    }

    pub fn start_with(
        options: &Options,
        flags: &[String],
        policy: Option<&Path>,
        folder: &Path,
    ) -> Result<Self> {
        let binary = options.agent.as_path();
        let state_dir = folder.join("state");
        let output = PathBuf::from(format!("/dev/shm/agent-bench-{}.jsonl", std::process::id()));
        let mut command = Command::new(binary);
        command.arg("run").args(flags);
        if let Some(policy) = policy {
            command.arg("--policy").arg(policy);
        }
        command.args(["--output", &format!("file:{}", output.display()), "--state-dir"]);
        let child = command
            .arg(&state_dir)
            .spawn()
            .with_context(|| format!("cannot start {}", binary.display()))?;
        let mut agent =
            Self { binary: binary.into(), state_dir, output, child, has_policy: policy.is_some() };
        while !agent.state_dir.join("control.sock").exists() {
            if let Some(status) = agent.child.try_wait()? {
                bail!("the agent ended ({status}); `agent doctor` says what this machine lacks");
            }
            std::thread::sleep(Duration::from_millis(100));
        }
        agent.status()?;
        Ok(agent)
    }

    fn ask(&self, args: &[&str]) -> Result<Value> {
        let output = Command::new(&self.binary)
            .args(args)
            .arg("--state-dir")
            .arg(&self.state_dir)
            .output()?;
        ensure!(
            output.status.success(),
            "`agent {}` failed: {}",
            args.join(" "),
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(serde_json::from_slice(&output.stdout)?)
    }

    pub fn status(&self) -> Result<Value> {
        self.ask(&["status", "--json"])
    }

    pub fn latency(&self) -> Result<Vec<Value>> {
        Ok(serde_json::from_value(self.ask(&["latency", "--format", "json"])?)?)
    }

    /// How many of this process's events, and its children's, are in the output.
    pub fn written(&self, event: &str) -> Result<u64> {
        let (action, own) =
            (format!("\"action\":\"{event}\""), format!("\"pid\":{},", std::process::id()));
        let lines = BufReader::new(fs::File::open(&self.output)?).lines().map_while(Result::ok);
        Ok(lines.filter(|line| line.contains(&action) && line.contains(&own)).count() as u64)
    }

    pub fn clear_output(&self) -> Result<()> {
        Ok(fs::File::options().write(true).open(&self.output)?.set_len(0)?)
    }

    pub fn memory(&self) -> Result<Memory> {
        const RING: u64 = 27;
        let proc = PathBuf::from(format!("/proc/{}", self.child.id()));
        let anonymous = number_after(&fs::read_to_string(proc.join("status"))?, "RssAnon:")
            .context("no RssAnon")?
            * 1024;
        let mut by_id = std::collections::BTreeMap::new();
        for entry in fs::read_dir(proc.join("fdinfo"))? {
            let info = fs::read_to_string(entry?.path()).unwrap_or_default();
            let value = |key| number_after(&info, key);
            // Before Linux 6.4 a ring's size is left out of this figure.
            let ring = value("max_entries:").filter(|_| value("map_type:") == Some(RING));
            by_id.extend(value("map_id:").zip(value("memlock:").max(ring)));
        }
        Ok(Memory { anonymous, maps: by_id.values().sum() })
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        if matches!(self.child.try_wait(), Ok(None))
            && kill_process(Pid::from_child(&self.child), Signal::TERM).is_ok()
        {
            let _ = self.child.wait();
        }
        if self.has_policy {
            // A policy outlasts its agent. If this fails, it says why.
            let mut unload = Command::new(&self.binary);
            let _ = unload
                .args(["unload", "--state-dir"])
                .arg(&self.state_dir)
                .stdout(Stdio::null())
                .status();
        }
        let _ = fs::remove_file(&self.output);
    }
}
