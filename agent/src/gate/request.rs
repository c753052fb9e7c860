//! An open that is queued for a verdict, and the classes of work that share out the threads.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::Arc;

use agent_base::shares::{Limits, Permit};
use agent_common::gate::FileInfo;

use super::group::Group;
use super::opener::Opener;

/// Dropping a request closes its file, which can block on a stalled filesystem.
pub struct Request {
    pub file: File,
    pub group: Arc<Group>,
    pub info: FileInfo,
    pub class: Class,
    /// Whether the file's signature is to be checked, and whether it is to be scanned.
    pub checks: bool,
    pub scans: bool,
    /// Whether the process was put on its group's list of waiters.
    pub is_blocked: bool,
    /// `None` if no scan result is to be reported for this open.
    pub opener: Option<Arc<Opener>>,
    pub gets_ignore_mark: bool,
    /// The request's slot in the queue. It is dropped last, so the file is closed before the gate
    /// counts as idle.
    pub slot: Arc<Permit>,
}

impl Request {
    /// Responds to the blocked process. Returns whether the open was allowed, or `None` if the
    /// process wasn't waiting.
    pub fn release(&self, allows: impl FnOnce() -> bool) -> Option<bool> {
        self.is_blocked.then(|| self.group.release(self.file.as_raw_fd(), allows))?
    }
}

impl Drop for Request {
    /// A process still waits at this point only after a panic, and is then denied.
    fn drop(&mut self) {
        self.release(|| false);
    }
}

const SMALL_BYTES: u64 = 1 << 20;
const MEDIUM_BYTES: u64 = 8 << 20;

/// A class of work. Each has its own thread pool, so that small files never wait for large ones. A
/// scan holds a small file in memory, so the pools' limits also bound the memory.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Class {
    Small,
    Medium,
    Large,
    /// Only a signature check of a large file, which takes time but no memory.
    LongCheck,
    /// A scan that no open waits for. It only lets the file get an ignore mark.
    Background,
    /// The rest of a scan that its open didn't wait for.
    Resumed,
}

/// How many jobs may run at once, in the order of [`Class`].
pub const LIMITS: [Limits; 6] = [
    Limits { share: 4, account: 24, filesystem: 24, total: 64 },
    Limits { share: 2, account: 6, filesystem: 8, total: 12 },
    Limits { share: 1, account: 3, filesystem: 4, total: 6 },
    Limits { share: 2, account: 8, filesystem: 16, total: 32 },
    Limits { share: 1, account: 2, filesystem: 2, total: 3 },
    Limits { share: 1, account: 1, filesystem: 2, total: 2 },
];

impl Class {
    pub fn of_scan(size: u64) -> Self {
        match size {
            _ if size <= SMALL_BYTES => Self::Small,
            _ if size <= MEDIUM_BYTES => Self::Medium,
            _ => Self::Large,
        }
    }

    pub fn of_check(size: u64) -> Self {
        if size <= SMALL_BYTES { Self::Small } else { Self::LongCheck }
    }

    /// The most that a scan of this class may read or unpack. An archive, or a file that has grown
    /// while it was queued, moves on to a larger class.
    pub fn max_bytes(self) -> u64 {
        match self {
            Self::Small | Self::LongCheck => SMALL_BYTES,
            Self::Medium => MEDIUM_BYTES,
            Self::Large | Self::Background | Self::Resumed => u64::MAX,
        }
    }
}
