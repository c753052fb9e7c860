//! What the agent can do about a process, and the record of having done it.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What a response does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    /// End its processes
    Kill,
    /// Halt them, and keep their memory
    Freeze,
    /// End a freeze
    Thaw,
    /// Drop their IP traffic, also on open connections
    Isolate,
    /// End an isolation
    Release,
}

/// What a response is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Extent {
    /// A process with its descendants
    Process,
    /// A login
    Session,
    /// A container
    Container,
    /// A cgroup, and those below it
    Cgroup,
}

impl Action {
    /// As it is typed.
    pub fn name(self) -> &'static str {
        ["kill", "freeze", "thaw", "isolate", "release"][self as usize]
    }
}

impl Extent {
    /// As it is typed.
    pub fn name(self) -> &'static str {
        ["process", "session", "container", "cgroup"][self as usize]
    }
}

/// One process, session, container or cgroup.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    /// Which of those it is.
    #[serde(rename = "type")]
    pub extent: Extent,
    /// Its pid, its id or its path.
    pub id: String,
}

impl fmt::Display for Target {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} {}", self.extent.name(), agent_base::messages::printable(&self.id))
    }
}

/// A value of `--respond`: `RULE=ACTION`, or `RULE=ACTION:EXTENT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Trigger {
    /// A rule's id, name or title.
    pub rule: String,
    /// What to do when it fires.
    pub action: Action,
    /// To what, of the process that fires it.
    pub extent: Extent,
}

impl FromStr for Trigger {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        use clap::ValueEnum;
        let parse = || {
            let (rule, response) = text.rsplit_once('=')?;
            let (action, extent) = response.split_once(':').unwrap_or((response, "process"));
            Some(Self {
                rule: rule.trim().into(),
                action: ValueEnum::from_str(action.trim(), true).ok()?,
                extent: ValueEnum::from_str(extent.trim(), true).ok()?,
            })
        };
        parse().ok_or_else(|| {
            format!(
                "bad response `{text}`, expected RULE=kill, freeze, thaw, isolate or release, and then \
                 optionally :process, :session, :container or :cgroup"
            )
        })
    }
}

/// A response that was carried out, or has failed.
#[derive(Clone, Debug)]
pub struct Response {
    /// What was to be done.
    pub action: Action,
    /// To what.
    pub target: Target,
    /// How many processes it reached.
    pub processes: usize,
    /// Whether the target may have descendants that the agent doesn't know.
    pub is_incomplete: bool,
    /// The id of the rule that triggered it.
    pub rule: Option<String>,
    /// Why it was refused, or failed.
    pub error: Option<String>,
}
