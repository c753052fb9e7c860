//! The agent under measurement.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Result, ensure};
use serde::Deserialize;
use serde_json::Value;

use super::{Expected, Output};
use crate::child;
use crate::daemon::Daemon;
use crate::run::Run;

const DEFAULT_FLAGS: [&str; 6] = [
    "--events",
    "default,exit,file_unlink",
    "--watch-open",
    "/etc/shadow",
    "--watch-open",
    "**/.ssh/**",
];
/// They leave a policy or the gate as the agent's only work.
pub const QUIET_FLAGS: [&str; 3] = ["--events", "none", "--no-builtin-rules"];

/// The user's, or else the benchmark's.
pub fn chosen_flags(run: &Run) -> Vec<&str> {
    let own: Vec<&str> = run.plan.flags.iter().map(String::as_str).collect();
    if own.is_empty() { DEFAULT_FLAGS.into() } else { own }
}

/// The agent divides its clock by 1,000 to get these, whatever the clock counts.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Figures {
    pub count: f64,
    pub average_us: f64,
    pub median_us: f64,
    pub tp70_us: f64,
    pub tp80_us: f64,
    pub tp90_us: f64,
    pub tp95_us: f64,
    pub tp99_us: f64,
}

impl Figures {
    /// From the median to TP99.
    pub fn percentiles(&self) -> [f64; 6] {
        [self.median_us, self.tp70_us, self.tp80_us, self.tp90_us, self.tp95_us, self.tp99_us]
    }
}

/// A row of `agent latency`.
#[derive(Deserialize)]
pub struct HookTimes {
    pub hook: String,
    pub attach: Option<String>,
    #[serde(flatten)]
    pub reported: Figures,
    pub early: Option<Figures>,
    pub kernel: Option<Figures>,
    pub timing_cost_us: Option<f64>,
}

pub struct Agent {
    binary: PathBuf,
    state_dir: PathBuf,
    has_policy: bool,
    pub daemon: Daemon,
    pub output: Output,
}

impl Agent {
    pub fn start(run: &Run, flags: &[impl AsRef<OsStr>], policy: Option<&Path>) -> Result<Self> {
        let (state_dir, output) = (run.folder.join("state"), Output::new("agent")?);
        let mut command = Command::new(&run.agent);
        command.arg("run").args(flags).arg("--state-dir").arg(&state_dir);
        command.args(["--output", &format!("file:{}", output.path().display())]);
        command.args(policy.into_iter().flat_map(|file| [Path::new("--policy"), file]));
        let daemon = Daemon::start(run, "agent", &mut command, None)?;
        let has_policy = policy.is_some();
        let agent = Self { binary: run.agent.clone(), state_dir, has_policy, daemon, output };
        agent.daemon.wait_until("start", || Ok(agent.state_dir.join("control.sock").exists()))?;
        // It fails unless the agent is ready.
        agent.status()?;
        Ok(agent)
    }

    fn ask(&self, args: &[&str]) -> Result<String> {
        child::read(Command::new(&self.binary).args(args).arg("--state-dir").arg(&self.state_dir))
    }

    pub fn status(&self) -> Result<Value> {
        Ok(serde_json::from_str(&self.ask(&["status", "--json"])?)?)
    }

    /// Of the hooks that are attached, since the start.
    pub fn latency(&self) -> Result<Vec<HookTimes>> {
        let rows: Vec<HookTimes> =
            serde_json::from_str(&self.ask(&["latency", "--format", "json"])?)?;
        Ok(rows.into_iter().filter(|row| row.attach.is_some()).collect())
    }

    /// The sum of a counter, such as `dropped`, over the events that `is_wanted` accepts.
    pub fn events(&self, counter: &str, is_wanted: impl Fn(&Value) -> bool) -> Result<u64> {
        let status = self.status()?;
        let events = status["events"].as_array().into_iter().flatten();
        Ok(events.filter(|it| is_wanted(&it["event"])).filter_map(|it| it[counter].as_u64()).sum())
    }

    pub fn expect(&self, run: &Run, &Expected { events, marker, count }: &Expected) -> Result<()> {
        for event in events {
            if !run.plan.flags.is_empty() && self.events("produced", |it| it == event)? == 0 {
                run.note(format!("The agent's flags leave `{event}` events out."));
                continue;
            }
            let action = format!("\"action\":\"{event}\"");
            let written =
                self.output.await_count(&[&action, marker, "\"kind\":\"event\""], count)?;
            ensure!(
                written >= count,
                "{written} of {count} {event} events were delivered, so the run doesn't count"
            );
        }
        Ok(())
    }

    /// An open gate costs nothing, and closes again by itself.
    pub fn expect_no_rescue(&self) -> Result<()> {
        let rescues = &self.status()?["gate"]["rescues"];
        ensure!(rescues == 0, "the gate's count of rescues is {rescues}, so the run doesn't count");
        Ok(())
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.daemon.stop();
        // A policy outlasts its agent.
        if self.has_policy
            && let Err(error) = self.ask(&["unload"])
        {
            eprintln!("bench: warning: {error:#}");
        }
    }
}
