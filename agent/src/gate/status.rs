//! What the gate counts, and its part of `agent status`.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};

use agent_base::messages::printable;
use agent_base::table::Table;
use agent_scan::{SignatureCounts, Skip};
use serde::{Deserialize, Serialize};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Ordering::Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Ordering::Relaxed)
    }
}

impl Clone for Counter {
    fn clone(&self) -> Self {
        Self(self.get().into())
    }
}

impl fmt::Display for Counter {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.get().fmt(out)
    }
}

/// Why a request has no verdict.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Undecided {
    TooLarge,
    TimedOut,
    Overloaded,
    Changed,
    Unreadable,
    /// The scan's worker crashed, or the check panicked.
    Failed,
    NotFullyScanned,
}

impl Undecided {
    pub const NAMES: [&str; 7] = [
        "too_large",
        "timed_out",
        "overloaded",
        "changed",
        "unreadable",
        "failed",
        "not_fully_scanned",
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize]
    }
}

impl From<&Skip> for Undecided {
    fn from(skip: &Skip) -> Self {
        match skip {
            Skip::TooLarge { .. } => Self::TooLarge,
            Skip::TimedOut => Self::TimedOut,
            Skip::Changed | Skip::Outgrown(_) => Self::Changed,
            Skip::Paused | Skip::Partial(_) => Self::NotFullyScanned,
            Skip::Failed => Self::Failed,
            // No file is to blame for a missing worker, and denying them all would stop the host.
            Skip::NotRegular | Skip::Unreadable(_) | Skip::NoWorker(_) => Self::Unreadable,
        }
    }
}

/// The counters that `docs/gate.md` lists under "Status".
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub requests: Counter,
    pub cached: Counter,
    pub trusted: Counter,
    pub refused: Counter,
    pub clean: Counter,
    pub found: Counter,
    pub denied: Counter,
    pub quarantined: Counter,
    pub rescues: Counter,
    pub rescued: Counter,
    pub overflows: Counter,
    pub kernel_denied: Counter,
    pub alerts_lost: Counter,
    #[serde(default)]
    pub panics: Counter,
    pub trust_reloads: Counter,
    pub signature_reloads: Counter,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Scheduled {
    pub rounds: Counter,
    pub clean: Counter,
    pub found: Counter,
    pub skipped: Counter,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MountStatus {
    pub path: String,
    pub filesystem: String,
    /// The mount namespace that `path` is in, or `None` for the agent's own.
    pub namespace: Option<u32>,
    pub covered: bool,
    pub reason: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct Status {
    /// `deny`, `audit` or `off`.
    pub signed: String,
    pub on_access: String,
    pub mounts: Vec<MountStatus>,
    #[serde(flatten)]
    pub counts: Counts,
    pub undecided: BTreeMap<String, u64>,
    pub signatures: Option<SignatureCounts>,
    pub watchdog_pid: Option<u32>,
    pub scheduled: Option<Scheduled>,
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let mut mounts = Table::new(3, &["Gated mount", "Filesystem", "State"]);
        for MountStatus { path, filesystem, namespace, reason, .. } in &self.mounts {
            let slot = namespace.map(|number| format!(" in mnt:[{number}]")).unwrap_or_default();
            let state =
                reason.as_ref().map_or("covered".into(), |why| format!("NOT COVERED: {why}"));
            mounts.push(vec![printable(path) + &slot, printable(filesystem), state]);
        }
        if !self.mounts.is_empty() {
            out.write_str(&mounts.plain())?;
        }
        let (counts, undecided) = (&self.counts, self.undecided.values().sum::<u64>());
        let Counts { requests, cached, trusted, refused, clean, found, denied, .. } = counts;
        let Counts { quarantined, rescues, rescued, overflows, kernel_denied, .. } = counts;
        writeln!(out, "Signed execution: {}, {trusted} trusted, {refused} refused", self.signed)?;
        writeln!(
            out,
            "On access: {}, {clean} clean, {found} found, {denied} denied, {quarantined} quarantined",
            self.on_access
        )?;
        if let Some(Scheduled { rounds, clean, found, skipped }) = &self.scheduled {
            writeln!(
                out,
                "Scheduled: {rounds} rounds, {clean} clean, {found} found, {skipped} skipped"
            )?;
        }
        writeln!(
            out,
            "Gate: {requests} requests, {cached} cached, {undecided} undecided, {rescues} rescues of {rescued} waiters, \
             {overflows} overflows, {kernel_denied} denied by the kernel, {} alerts lost, {} panics",
            counts.alerts_lost, counts.panics
        )
    }
}
