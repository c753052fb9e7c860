//! What `cargo xtask bench` asks of the benchmark. It is a crate of its own so that xtask doesn't
//! have to compile the benchmark's dependencies.

use std::path::PathBuf;
use std::str::FromStr;

use clap::builder::PossibleValuesParser;
use serde::{Deserialize, Serialize};

pub const SUITES: [&str; 5] = ["hooks", "load", "policy", "signed", "scan"];
/// The rows of [`Part::Operations`].
pub const OPERATIONS: [&str; 8] =
    ["getpid", "open", "mounted-open", "bind", "connect", "exchange", "create", "exec"];

/// A piece of a suite that is measured in one go, in a guest of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Part {
    Latency,
    Operations,
    Rules,
    Pipeline,
    Load,
    RealLoads,
    PolicyOperations,
    PolicyLoads,
    Signed,
    OnAccess,
    OnDemand,
}

impl Part {
    /// The longest first, so that guests which run side by side end together.
    pub const ALL: [Self; 11] = [
        Self::PolicyLoads,
        Self::RealLoads,
        Self::OnAccess,
        Self::Load,
        Self::Operations,
        Self::Signed,
        Self::PolicyOperations,
        Self::Latency,
        Self::Rules,
        Self::Pipeline,
        Self::OnDemand,
    ];

    /// Its suite's and its own, either of which `--only` takes.
    pub fn keys(self) -> [&'static str; 2] {
        match self {
            Self::Latency => ["hooks", "latency"],
            Self::Operations => ["hooks", "operations"],
            Self::Rules | Self::Pipeline => ["hooks", "pipeline"],
            Self::Load => ["load", "floods"],
            Self::RealLoads => ["load", "real-loads"],
            Self::PolicyOperations => ["policy", "policy-operations"],
            Self::PolicyLoads => ["policy", "policy-loads"],
            Self::Signed => ["signed", "signed"],
            Self::OnAccess => ["scan", "on-access"],
            Self::OnDemand => ["scan", "on-demand"],
        }
    }

    /// It loads nothing into the kernel, and its budget is for a real core.
    pub fn is_user_space(self) -> bool {
        matches!(self, Self::Pipeline | Self::OnDemand)
    }
}

fn keys() -> Vec<&'static str> {
    let mut parts = Part::ALL;
    parts.sort();
    let parts = parts.map(|part| part.keys()[1]).into_iter().filter(|key| !SUITES.contains(key));
    let mut keys: Vec<_> = SUITES.into_iter().chain(parts).chain(OPERATIONS).collect();
    keys.dedup();
    keys
}

/// Another monitor, to measure beside the agent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Peer {
    pub name: String,
    pub command: String,
}

impl FromStr for Peer {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| !name.is_empty() && !name.contains([' ', '/']);
        match text.split_once('=') {
            Some(("agent" | "auditd", _)) => Err("that name is taken; choose another"),
            Some((name, command)) if is_name(name) && !command.trim().is_empty() => {
                Ok(Self { name: name.into(), command: command.into() })
            }
            _ => Err("write NAME=COMMAND, as in 'other=/opt/other/monitor --json'"),
        }
    }
}

#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub struct Plan {
    /// Measure only this suite, part or operation. Repeat it for several
    #[arg(long, value_name = "NAME", value_parser = PossibleValuesParser::new(keys()))]
    pub only: Vec<String>,
    /// How often baseline and subject alternate [default: 3, 2 for what is slow to emulate, or 5 with --full]
    #[arg(long, value_parser = clap::value_parser!(u16).range(1..))]
    pub rounds: Option<u16>,
    /// Use the originals' durations, which takes many hours. It includes --extras
    #[arg(long)]
    pub full: bool,
    /// Add random writes, a compile, ffmpeg and RSA-4096 signing to the scan suite
    #[arg(long)]
    pub extras: bool,
    /// Add GIMP to the policy suite
    #[arg(long)]
    pub gimp: bool,
    /// Time the hooks under this shell command, such as LTP, instead of the built-in loads
    #[arg(long, value_name = "COMMAND")]
    pub load: Option<String>,
    /// Measure this monitor too. It must print a line for each event. Repeat it for several
    #[arg(long, value_name = "NAME=COMMAND")]
    pub peer: Vec<Peer>,
    /// Scan this machine's /usr with these YARA rules, a file or a folder, instead of generated ones
    #[arg(long, value_name = "PATH", value_parser = |text: &str| std::fs::canonicalize(text))]
    #[serde(default)]
    pub signatures: Option<PathBuf>,
    /// Leave out auditd and clamonacc
    #[arg(long)]
    pub no_builtin_peers: bool,
    /// Flags for `agent run`, instead of the default events and two watched paths
    #[arg(last = true)]
    pub flags: Vec<String>,
}

impl Plan {
    fn names(&self, key: &str) -> bool {
        self.only.iter().any(|only| only == key)
    }

    fn names_whole(&self, part: Part) -> bool {
        let is_implied =
            if self.load.is_some() { part == Part::Latency } else { self.only.is_empty() };
        is_implied || part.keys().iter().any(|key| self.names(key))
    }

    pub fn has_operation(&self, key: &str) -> bool {
        self.names_whole(Part::Operations) || self.names(key)
    }

    pub fn parts(&self) -> impl Iterator<Item = Part> {
        Part::ALL.into_iter().filter(|&part| match part {
            Part::Operations => OPERATIONS.iter().any(|key| self.has_operation(key)),
            _ => self.names_whole(part),
        })
    }

    pub fn rounds(&self) -> usize {
        self.rounds.map_or(if self.full { 5 } else { 3 }, usize::from)
    }

    pub fn has_extras(&self) -> bool {
        self.full || self.extras
    }
}

/// What the clock counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clock {
    Time,
    /// In a guest whose clock advances by one for each instruction.
    Instructions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    Guest,
    Host,
}

/// One part to measure, and where its files are.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub plan: Plan,
    pub part: Part,
    pub clock: Clock,
    pub place: Place,
    pub agent: PathBuf,
    /// Holds the files that are named below.
    pub prepared: PathBuf,
    /// Folders in which Debian's packages are unpacked.
    pub packages: Vec<PathBuf>,
    /// A folder of SigmaHQ's rules.
    pub sigma: Option<PathBuf>,
}

/// Where the workload is, when it is profiled under a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Selection {
    Selected,
    Unselected,
}

/// What a profiled guest knows of the counts that the emulator has taken.
#[derive(Serialize, Deserialize)]
pub struct Profile {
    /// `/proc/kallsyms`, while the programs were loaded.
    pub kernel_symbols: String,
    /// Where the agent's binary was mapped.
    pub agent_address: u64,
    /// Each operation's name and runs. All were marked at both ends, first bare and then watched.
    pub operations: Vec<(String, u64)>,
}

/// A large signed program, and its certificate.
pub const LARGE_PROGRAM: &str = "large";
pub const LARGE_CERTIFICATE: &str = "large.crt";
/// A library that times each connect of the program that preloads it.
pub const CONNECT_TIMER: &str = "connect_timer.so";
pub const RSA_KEY: &str = "rsa-4096.pem";

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(only: &[&str], load: Option<&str>) -> Vec<Part> {
        let only = only.iter().map(|&key| key.into()).collect();
        let mut parts: Vec<_> =
            Plan { only, load: load.map(Into::into), ..Plan::default() }.parts().collect();
        parts.sort();
        parts
    }

    #[test]
    fn only_takes_suites_parts_and_operations() {
        assert_eq!(parts(&[], None).len(), Part::ALL.len());
        assert_eq!(parts(&SUITES, None).len(), Part::ALL.len());
        assert_eq!(parts(&["scan"], None), [Part::OnAccess, Part::OnDemand]);
        assert_eq!(parts(&["bind", "policy-loads"], None), [Part::Operations, Part::PolicyLoads]);
        assert!(keys().iter().all(|key| !parts(&[key], None).is_empty()));
    }

    #[test]
    fn a_load_alone_measures_only_the_hooks() {
        assert_eq!(parts(&[], Some("make")), [Part::Latency]);
        assert_eq!(parts(&["signed"], Some("make")), [Part::Latency, Part::Signed]);
    }

    #[test]
    fn a_peer_needs_a_name_of_its_own_and_a_command() {
        let peer = Peer { name: "other".into(), command: "/opt/other --a=b".into() };
        assert_eq!("other=/opt/other --a=b".parse(), Ok(peer));
        for wrong in ["other", "other=", "=x", "/opt/other --a=b", "agent=x"] {
            assert!(wrong.parse::<Peer>().is_err(), "{wrong}");
        }
    }
}
