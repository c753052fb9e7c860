//! The means of a response: killing, freezing and isolating. `instance::responses` picks the
//! processes and follows their forks.
//!
//! A freeze or an isolation is a *hold* on cgroups. The kernel keeps it, and a file in the state
//! folder lists it, so it outlasts the agent.

pub mod cgroup;
pub mod holds;
pub mod killer;
mod sockets;

use std::io;
use std::path::PathBuf;

use agent_base::messages::{printable, reason};
use agent_event::response::{Action, Target};
use serde::{Deserialize, Serialize};

const MAX_LISTED: usize = 1000;
const INCOMPLETE: &str = "may be incomplete: the agent has lost forks since the target started, so it \
    may not know every descendant; take its container or cgroup to be sure";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{0} has no running process that the agent knows; check the id, and its --scope")]
    NotFound(Target),
    #[error("{0} fits several containers; give more of its id")]
    Ambiguous(Target),
    #[error("{0} includes {1}; choose a narrower target")]
    Protected(Target, &'static str),
    #[error("{0} is not {1}; `agent status` lists what is")]
    NotHeld(Target, &'static str),
    #[error("the process is in no {0}; give the rule another target")]
    NoExtent(&'static str),
    #[error(
        "this needs the host's cgroup v2 at /sys/fs/cgroup, writable; mount it, or use `kill` with --pid or --session"
    )]
    NoCgroups,
    #[error("cannot {doing} {}: {}; check the agent's capabilities, and that the folder is writable", path.display(), reason(source))]
    File { doing: &'static str, path: PathBuf, source: io::Error },
    #[error("cannot reach process {0}: {cause}; check the agent's capabilities and its pid namespace", cause = reason(.1))]
    Process(u32, io::Error),
    #[error("the kernel refuses the packet filter: {}; it needs CONFIG_CGROUP_BPF and CAP_NET_ADMIN", reason(.0))]
    Filter(io::Error),
    #[error("{0} was still forking after {1} s; try again, or take its container or cgroup")]
    Outrun(Target, u64),
}

impl Error {
    /// For the event's `error.code`.
    pub fn errno(&self) -> i32 {
        match self {
            Self::NotFound(_) | Self::NotHeld(..) | Self::NoExtent(_) => libc::ESRCH,
            Self::Ambiguous(_) => libc::EINVAL,
            Self::Protected(..) => libc::EPERM,
            Self::NoCgroups => libc::ENOTSUP,
            Self::Outrun(..) => libc::ETIMEDOUT,
            Self::File { source, .. } | Self::Process(_, source) | Self::Filter(source) => {
                source.raw_os_error().unwrap_or(libc::EIO)
            }
        }
    }
}

/// What `agent respond` asks for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub action: Action,
    /// `None` ends every freeze, or every isolation.
    pub target: Option<Target>,
    pub is_dry_run: bool,
}

/// What a response has done, or would do.
#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    pub action: Action,
    pub target: Target,
    pub dry_run: bool,
    /// How many processes it reached.
    pub count: usize,
    /// Whether forks were lost in the target's lifetime, so that it may have other descendants.
    pub incomplete: bool,
    /// The first of those that it reached.
    pub processes: Vec<Member>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Member {
    pub pid: u32,
    pub name: String,
}

impl Report {
    /// `pids` are in the agent's pid namespace.
    pub fn of_pids(action: Action, target: &Target, dry_run: bool, pids: &[u32]) -> Self {
        let member = |&pid: &u32| {
            let name = std::fs::read(format!("/proc/{pid}/comm")).unwrap_or_default();
            Member { pid, name: printable(&String::from_utf8_lossy(name.trim_ascii_end())) }
        };
        let processes = pids.iter().take(MAX_LISTED).map(member).collect();
        Self {
            action,
            target: target.clone(),
            dry_run,
            count: pids.len(),
            incomplete: false,
            processes,
        }
    }
}

impl std::fmt::Display for Report {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { action, target, count, .. } = self;
        let done = ["killed", "froze", "thawed", "isolated", "released"][*action as usize];
        let verb = if self.dry_run { format!("would {}", action.name()) } else { done.into() };
        writeln!(out, "{verb} {target}: {count} process{}", if *count == 1 { "" } else { "es" })?;
        self.processes.iter().try_for_each(|it| writeln!(out, "{:>9}  {}", it.pid, it.name))?;
        if self.incomplete {
            writeln!(out, "{INCOMPLETE}")?;
        }
        Ok(())
    }
}
