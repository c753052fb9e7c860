//! The monitors that are measured side by side: the agent, auditd, and the user's own.

mod agent;
mod auditd;
mod output;

use std::process::Command;

use anyhow::Result;
use bench_plan::Peer;

pub use self::agent::{Agent, Figures, HookTimes, QUIET_FLAGS, chosen_flags};
use self::auditd::Auditd;
pub use self::output::Output;
use crate::daemon::Daemon;
use crate::run::Run;
use crate::workload::{SPAWNER, sibling, spawn};

/// What a load must have made a monitor write.
pub struct Expected<'a> {
    /// The agent's names for them.
    pub events: &'a [&'a str],
    /// Each of their lines holds it.
    pub marker: &'a str,
    /// Of each event.
    pub count: u64,
}

pub enum Monitor {
    Agent,
    Auditd(Auditd),
    Peer(Peer),
}

pub enum Watching<'a> {
    Agent(Agent),
    Auditd(auditd::Running<'a>),
    Peer(Daemon, Output),
}

/// The agent is the first.
pub fn all(run: &Run) -> Result<Vec<Monitor>> {
    let auditd = if run.plan.no_builtin_peers { None } else { Auditd::prepare(run)? };
    let peers = run.plan.peer.iter().cloned().map(Monitor::Peer);
    Ok([Monitor::Agent].into_iter().chain(auditd.map(Monitor::Auditd)).chain(peers).collect())
}

/// A monitor is ready once it has seen a program run.
fn await_canary(daemon: &Daemon, output: &Output) -> Result<()> {
    daemon.wait_until("write a line that names a program which was run", || {
        spawn(&sibling(SPAWNER)?, 1)?;
        Ok(output.count(&[SPAWNER])? > 0)
    })
}

impl Monitor {
    pub fn name(&self) -> &str {
        match self {
            Self::Agent => "agent",
            Self::Auditd(_) => "auditd",
            Self::Peer(peer) => &peer.name,
        }
    }

    pub fn is_agent(&self) -> bool {
        matches!(self, Self::Agent)
    }

    pub fn start(&self, run: &Run) -> Result<Watching<'_>> {
        Ok(match self {
            Self::Agent => Watching::Agent(Agent::start(run, &chosen_flags(run), None)?),
            Self::Auditd(auditd) => Watching::Auditd(auditd.start(run)?),
            Self::Peer(Peer { name, command }) => {
                let (output, mut shell) = (Output::new("peer")?, Command::new("/bin/sh"));
                shell.args(["-c", command]).env("EVENTS", output.path());
                let daemon = Daemon::start(run, name, &mut shell, Some(output.appender()?))?;
                await_canary(&daemon, &output)?;
                Watching::Peer(daemon, output)
            }
        })
    }
}

impl Watching<'_> {
    fn parts(&self) -> (&Daemon, &Output) {
        match self {
            Self::Agent(agent) => (&agent.daemon, &agent.output),
            Self::Auditd(running) => (&running.daemon, &running.output),
            Self::Peer(daemon, output) => (daemon, output),
        }
    }

    pub fn daemon(&self) -> &Daemon {
        self.parts().0
    }

    pub fn forget_output(&self) -> Result<()> {
        self.parts().1.forget()
    }

    /// How many it has written since its output was last forgotten.
    pub fn lines(&self) -> Result<u64> {
        self.parts().1.count(&[])
    }

    /// Why a peer's figure doesn't count, if so. The same of the agent is an error.
    pub fn shortfall(&self, run: &Run, expected: &Expected) -> Result<Option<String>> {
        let (daemon, output) = self.parts();
        daemon.expect_running()?;
        match self {
            Self::Agent(agent) => return agent.expect(run, expected).map(|()| None),
            Self::Auditd(running) if running.has_lost_events()? => {
                return Ok(Some("lost events".into()));
            }
            _ => {}
        }
        let wanted = expected.count * expected.events.len() as u64;
        // Some monitors report an exec without its exit.
        let wanted = if expected.events.contains(&"exit") { expected.count } else { wanted };
        Ok(match output.await_count(&[expected.marker], wanted)? {
            written if written >= wanted => None,
            0 => Some("not watched".into()),
            written => Some(format!("wrote only {}%", written * 100 / wanted)),
        })
    }
}
