//! Why the kernel wouldn't take a program, in words that say what to do.

use std::io;

use agent_common::facts::{Fact, Lookup, MISSING_FACT_HELPER};
use aya::programs::ProgramError;
use rustix::thread::CapabilitySet;

use super::host;
use crate::diagnostics::reason;

/// The kernel's own `ENOTSUPP`, which libc doesn't name.
const ENOTSUPP: i32 = 524;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("this kernel has no {0}")]
    NoSuchPlace(String),
    #[error("this kernel's BTF has no {0}")]
    Missing(String),
    #[error("the BPF LSM is built into the kernel but not active")]
    LsmInactive,
    #[error("this kernel has no BPF trampoline support (errno 524)")]
    NoTrampolines,
    #[error("the hook already has the 38 BPF programs that the kernel allows")]
    Crowded,
    #[error("this kernel has no kprobes, or sysfs is not mounted")]
    NoKprobes,
    #[error("{call} was denied: {reason}")]
    Denied { call: &'static str, reason: String },
    #[error("the kernel's verifier refused the program: {0}")]
    Rejected(String),
    #[error("{0}")]
    Other(String),
}

impl Refusal {
    pub fn fix(&self) -> String {
        match self {
            Self::NoSuchPlace(_) | Self::Missing(_) | Self::NoKprobes => {
                "use Linux 6.1 or later, built with kprobes, CONFIG_BPF_LSM and CONFIG_SECURITY_PATH".into()
            }
            Self::LsmInactive => host::lsm_advice(),
            Self::NoTrampolines => "use a kernel built with CONFIG_DYNAMIC_FTRACE_WITH_DIRECT_CALLS".into(),
            Self::Crowded => "stop another BPF tool or sidecar, which `bpftool link` lists, or run one agent for the whole node".into(),
            Self::Denied { .. } if host::is_locked_down() => {
                "boot with lockdown=integrity, since lockdown=confidentiality forbids tracing".into()
            }
            Self::Denied { call: "perf_event_open", .. } if !host::has_any(CapabilitySet::SYS_ADMIN) => {
                "add CAP_SYS_ADMIN, which kprobes need while kernel.perf_event_paranoid is above 2".into()
            }
            Self::Denied { .. } => "run as root on the host, outside any seccomp or LSM profile that forbids \
                                    it; kprobes may also need CAP_SYS_ADMIN"
                .into(),
            Self::Rejected(_) | Self::Other(_) => {
                "run with --verbose, and report its output with the kernel's version".into()
            }
        }
    }

    pub fn from_call(call: &'static str, error: &io::Error) -> Self {
        match error.raw_os_error() {
            Some(ENOTSUPP) => Self::NoTrampolines,
            Some(libc::E2BIG) => Self::Crowded,
            Some(libc::EPERM | libc::EACCES) => Self::Denied { call, reason: reason(error) },
            _ => Self::Other(format!("{call} failed: {}", reason(error))),
        }
    }

    fn from_verifier_log(log: &str) -> Option<Self> {
        let is_verdict = |line: &&str| {
            !["processed ", "verification time", "stack depth"]
                .iter()
                .any(|summary| line.starts_with(summary))
        };
        let verdict =
            log.lines().rev().map(str::trim).filter(|line| !line.is_empty()).find(is_verdict)?;
        let missing = verdict
            .rsplit_once('#')
            .and_then(|(_, helper)| helper.parse::<u32>().ok()?.checked_sub(MISSING_FACT_HELPER))
            .and_then(|index| Fact::ALL.get(index as usize));
        Some(match missing.map(|fact| fact.spec()) {
            Some(Lookup::Member { path, .. }) => Self::Missing(format!("field {path}")),
            Some(Lookup::Enumerator { name, .. }) => Self::Missing(format!("constant {name}")),
            Some(Lookup::SizeOf(name) | Lookup::Struct(name)) => {
                Self::Missing(format!("struct {name}"))
            }
            Some(Lookup::Function(name)) => Self::Missing(format!("function {name}")),
            Some(Lookup::Parameter { of, name }) => {
                Self::Missing(format!("argument `{name}` of {of}"))
            }
            None => Self::Rejected(verdict.to_owned()),
        })
    }
}

impl From<ProgramError> for Refusal {
    fn from(error: ProgramError) -> Self {
        match error {
            ProgramError::LoadError { io_error, verifier_log } => {
                let log = verifier_log.to_string();
                let lines: Vec<&str> = log.lines().collect();
                log::debug!(
                    "verifier log:\n{}",
                    lines[lines.len().saturating_sub(40)..].join("\n")
                );
                Self::from_verifier_log(&log)
                    .unwrap_or_else(|| Self::from_call("loading the program", &io_error))
            }
            ProgramError::SyscallError(error) => Self::from_call(error.call, &error.io_error),
            ProgramError::KProbeError(_) => Self::NoKprobes,
            other => Self::Other(other.to_string()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_fact_is_named_from_the_verifiers_log() {
        let helper = MISSING_FACT_HELPER + Fact::SockProtocol as u32;
        let log = format!(
            "12: (85) call unknown#{helper}\ninvalid func unknown#{helper}\nprocessed 9 insns\n"
        );
        assert_eq!(
            Refusal::from_verifier_log(&log),
            Some(Refusal::Missing("field sock.sk_protocol".into()))
        );
    }

    #[test]
    fn any_other_verdict_is_quoted() {
        let log = "R1 invalid mem access 'scalar'\nverification time 3 usec\nstack depth 8\nprocessed 9 insns\n";
        assert_eq!(
            Refusal::from_verifier_log(log),
            Some(Refusal::Rejected("R1 invalid mem access 'scalar'".into()))
        );
        assert_eq!(Refusal::from_verifier_log(""), None);
    }
}
