//! Tells whether the kernel may preempt a BPF program.
//!
//! While one task is preempted inside a program, the kernel skips that program for every other task on
//! the CPU, unless it is the LSM's. A skipped `fmod_ret` program allows their calls. So `fmod_ret` denies
//! for certain only under `none` or `voluntary` preemption. Most kernels let root change the mode at run
//! time.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::sync::{Arc, OnceLock};

use crate::host;
use crate::peek::Peeker;

const MODES: &str = "/sys/kernel/debug/sched/preempt";
/// The kernel's own variable, and the modes by its value.
const VARIABLE: &str = " preempt_dynamic_mode";
const BY_VALUE: [&str; 4] = ["none", "voluntary", "full", "lazy"];

/// Why a check may be skipped.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum Hazard {
    #[error("the kernel skips some checks under {mode} preemption")]
    Preemptible { mode: String, offers_voluntary: bool },
    #[error(
        "the kernel skips some checks under full or lazy preemption, and its mode can't be read"
    )]
    Unknown,
}

impl Hazard {
    /// A remedy that needs no BPF LSM, if there is one.
    pub fn fix(&self) -> Option<String> {
        match self {
            Self::Preemptible { offers_voluntary: false, .. } => None,
            Self::Preemptible { .. } => {
                Some(format!("write `voluntary` to {MODES} and boot with preempt=voluntary"))
            }
            Self::Unknown => Some(format!(
                "let the agent read {MODES}, or give it CAP_SYSLOG with kernel.kptr_restrict below 2"
            )),
        }
    }
}

/// Which programs the kernel is known to preempt, and so to skip.
#[derive(Clone, Copy)]
pub(crate) struct Preemptible {
    pub tracepoints: bool,
    /// fentry, fexit and `fmod_ret` programs.
    pub trampolines: bool,
}

/// Reads the kernel's preemption mode.
pub struct Preemption {
    /// As `uname -v` prints it, which names the preemption that the kernel was built with.
    build: String,
    peeker: Option<Arc<Peeker>>,
    /// The variable's address. It is looked up only if debugfs is absent, as in a container, or
    /// locked down, as under Secure Boot.
    address: OnceLock<Option<u64>>,
}

impl Preemption {
    pub(crate) fn new(peeker: Option<Arc<Peeker>>) -> Self {
        let build = rustix::system::uname().version().to_string_lossy().into_owned();
        Self { build, peeker, address: OnceLock::new() }
    }

    /// Fails unless no BPF program can be preempted right now.
    pub fn check(&self) -> Result<(), Hazard> {
        // A locked-down kernel logs each try at debugfs, so stop once the variable serves.
        let has_variable = matches!(self.address.get(), Some(Some(_)));
        let listed = || if has_variable { None } else { fs::read_to_string(MODES).ok() };
        judge(&self.build, listed, || self.read_variable())
    }

    pub(crate) fn preemptible(&self) -> Preemptible {
        // Tracepoints changed with Linux 7.0, and nothing in the BTF shows it.
        let major = host::kernel_release().split('.').next().and_then(|it| it.parse::<u32>().ok());
        let trampolines = matches!(self.check(), Err(Hazard::Preemptible { .. }));
        Preemptible { tracepoints: major >= Some(7), trampolines }
    }

    fn read_variable(&self) -> Option<u32> {
        let address = self.address.get_or_init(|| {
            let mut symbols = BufReader::new(File::open("/proc/kallsyms").ok()?).lines();
            let line = symbols.find_map(|line| line.ok().filter(|it| it.ends_with(VARIABLE)))?;
            // A hidden address reads as zero.
            u64::from_str_radix(line.split(' ').next()?, 16).ok().filter(|&it| it != 0)
        });
        Some(self.peeker.as_ref()?.word((*address)?).ok()? as u32)
    }
}

/// `listed` gives the modes as in `none (voluntary) full`, and `variable` the kernel's own number.
fn judge(
    build: &str,
    listed: impl FnOnce() -> Option<String>,
    variable: impl FnOnce() -> Option<u32>,
) -> Result<(), Hazard> {
    let (mode, offers_voluntary) = match build.split(' ').find(|it| it.starts_with("PREEMPT")) {
        None => return Ok(()),
        Some("PREEMPT_DYNAMIC") => match listed() {
            Some(modes) => {
                let mode = modes.split(['(', ')']).nth(1).ok_or(Hazard::Unknown)?;
                (mode.to_owned(), modes.contains("voluntary"))
            }
            None => {
                let mode = variable().and_then(|it| BY_VALUE.get(it as usize));
                let mode = *mode.ok_or(Hazard::Unknown)?;
                (mode.into(), mode != "lazy")
            }
        },
        Some("PREEMPT_RT") => ("real-time".into(), false),
        Some(_) => ("full".into(), false),
    };
    match &*mode {
        "none" | "voluntary" => Ok(()),
        _ => Err(Hazard::Preemptible { mode, offers_voluntary }),
    }
}

#[cfg(test)]
#[test]
fn only_a_mode_that_is_known_not_to_preempt_is_safe() {
    let preempts = |mode: &str, offers_voluntary| {
        Err(Hazard::Preemptible { mode: mode.into(), offers_voluntary })
    };
    let dynamic = "#48-Ubuntu SMP PREEMPT_DYNAMIC Fri Sep 27 14:04:52 UTC 2024";
    for (build, listed, variable, expected) in [
        ("#1 SMP Debian 6.1.0-1 (2025-01-01)", None, None, Ok(())),
        ("#1 SMP PREEMPT Debian", None, Some(1), preempts("full", false)),
        ("#1 SMP PREEMPT_RT Debian", Some("(full) lazy\n"), None, preempts("real-time", false)),
        (dynamic, Some("none (voluntary) full \n"), None, Ok(())),
        (dynamic, Some("(none) voluntary full \n"), None, Ok(())),
        (dynamic, Some("none voluntary (full) \n"), Some(1), preempts("full", true)),
        (dynamic, Some("full (lazy) \n"), None, preempts("lazy", false)),
        (dynamic, Some(""), None, Err(Hazard::Unknown)),
        (dynamic, None, Some(1), Ok(())),
        (dynamic, None, Some(2), preempts("full", true)),
        (dynamic, None, Some(u32::MAX), Err(Hazard::Unknown)),
        (dynamic, None, None, Err(Hazard::Unknown)),
    ] {
        assert_eq!(judge(build, || listed.map(Into::into), || variable), expected, "{build}");
    }
}
