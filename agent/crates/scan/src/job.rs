//! What a worker is asked, and what comes of it.

use std::io;
use std::path::Path;
use std::time::Duration;

use agent_base::messages::reason;
use serde::{Deserialize, Serialize};

use crate::memory::Region;
use crate::search::{Finding, TimedOut};

/// A file or a member up to this size is searched in one piece. Of a larger one, this much is.
pub const WHOLE_BYTES: u64 = 64 << 20;

/// How to scan one file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    /// For the rules that go by a file's name.
    pub(crate) path: String,
    pub(crate) owner: String,
    pub(crate) size: u64,
    /// If there are any, the file is a process's memory.
    pub(crate) regions: Vec<Region>,
    /// After this long there is no verdict.
    pub timeout: Duration,
    /// Set if a process waits. The scan then ends at a find, or after this long as [`Skip::Paused`],
    /// but not before [`WHOLE_BYTES`] of the file and as many of its members were searched.
    pub patience: Option<Duration>,
    /// If the file or what it unpacks to is larger, the scan ends as [`Skip::Outgrown`].
    pub max_bytes: u64,
    /// Whether the caller wants to know [`Scan::is_name_bound`], which can take a second search.
    pub is_cached: bool,
    /// Whether it gets only the CPU and the disk that nothing else wants.
    pub is_idle: bool,
}

impl Job {
    /// A scan of all of the file at `path`.
    pub fn new(path: &Path, timeout: Duration) -> Self {
        Self {
            path: path.to_string_lossy().into(),
            owner: String::new(),
            size: 0,
            regions: Vec::new(),
            // A longer one could overflow an `Instant`.
            timeout: timeout.min(Duration::from_secs(1 << 24)),
            patience: None,
            max_bytes: u64::MAX,
            is_cached: false,
            is_idle: false,
        }
    }
}

/// The result of a [`Job`].
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    /// What was found.
    pub outcome: Outcome,
    /// Whether another name or owner might give another outcome.
    pub is_name_bound: bool,
}

impl From<Skip> for Scan {
    fn from(skip: Skip) -> Self {
        Self { outcome: Outcome::Skipped(skip), is_name_bound: false }
    }
}

/// Whether a file has malware.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Outcome {
    /// Every signature was tried on all of it, or an entry of a `.fp` file allows it.
    Clean,
    /// The signatures that matched, sorted. If the scan ended early, more might have.
    Found(Vec<Finding>),
    /// There is no verdict. Nothing was found in what was searched.
    Skipped(Skip),
}

/// Why a file has no verdict.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
pub enum Skip {
    /// It is a folder, a FIFO, a socket or a device.
    #[error("not a regular file")]
    NotRegular,
    /// It is over the operator's limit.
    #[error("{size} bytes is over the limit of {limit}; raise --max-size")]
    TooLarge {
        /// Its size in bytes.
        size: u64,
        /// The limit that applied.
        limit: u64,
    },
    /// It has at least this many bytes, which is over [`Job::max_bytes`].
    #[error("it is larger than expected; scan it again")]
    Outgrown(u64),
    /// The deadline passed.
    #[error("the time ran out; raise --timeout")]
    TimedOut,
    /// [`Job::patience`] ran out.
    #[error("not fully scanned yet")]
    Paused,
    /// Part of an archive can't be searched, for this reason.
    #[error("not fully scanned: {0}")]
    Partial(String),
    /// It was written to meanwhile.
    #[error("it changed during the scan; scan it again")]
    Changed,
    /// Reading it failed, for this reason.
    #[error("cannot read it: {0}; check the path and its permissions")]
    Unreadable(String),
    /// Its worker ended without an answer.
    #[error("its scanner crashed or ran out of memory; treat the file as suspect")]
    Failed,
    /// No worker could be started, for this reason.
    #[error("no scanner can start: {0}")]
    NoWorker(String),
}

impl From<TimedOut> for Skip {
    fn from(_: TimedOut) -> Self {
        Self::TimedOut
    }
}

impl From<io::Error> for Skip {
    fn from(error: io::Error) -> Self {
        Self::Unreadable(reason(&error))
    }
}
