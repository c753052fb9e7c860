//! Why the sensor can't start or go on, with advice for the user.

use std::io;

use agent_base::Problem;
use agent_base::messages::reason;
use aya::maps::MapError;

use crate::refusal::Refusal;

pub(crate) const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// Why the sensor can't start, or can't do what it was asked.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Error {
    #[error("loading BPF programs needs root, and this process lacks {}", .0.join(" and "))]
    Unprivileged(Vec<&'static str>),
    #[error("cannot read the kernel's BTF at {BTF_PATH}: {}", reason(.0))]
    NoBtf(io::Error),
    #[error("{BTF_PATH} is not BTF that this agent can read")]
    BadBtf,
    #[error("this kernel is too old: it lacks the BPF helpers {}", .0.join(", "))]
    TooOld(Vec<&'static str>),
    #[error("cannot create the BPF maps: {0}")]
    Maps(Refusal),
    #[error("cannot track processes: hook {hook} was refused: {refusal}")]
    Tracking { hook: &'static str, refusal: Refusal },
    #[error("cannot list the running processes: {0}")]
    Snapshot(Refusal),
    #[error("the file gate's programs were refused: {0}")]
    Gate(Refusal),
    #[error("cannot link the fmod_ret programs: {0}")]
    FmodRet(Refusal),
    #[error("cannot use the BPF map {name}: {source}")]
    Map { name: &'static str, source: MapError },
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self { cause: error.to_string(), fix: error.fix() }
    }
}

impl Error {
    /// What the user can do about it.
    pub fn fix(&self) -> String {
        match self {
            Self::Unprivileged(_) => {
                "run it with sudo, or add that to its container's or unit's capabilities".into()
            }
            Self::NoBtf(_) | Self::BadBtf => {
                "mount sysfs at /sys, and use Linux 6.1 or later built with CONFIG_DEBUG_INFO_BTF=y"
                    .into()
            }
            Self::TooOld(_) => "use Linux 6.1 or later".into(),
            Self::Maps(refusal)
            | Self::Tracking { refusal, .. }
            | Self::Snapshot(refusal)
            | Self::Gate(refusal)
            | Self::FmodRet(refusal) => refusal.fix(),
            Self::Map { .. } => {
                "check that the host has memory to spare, or lower --ring-size".into()
            }
        }
    }
}
