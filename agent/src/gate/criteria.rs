//! The keys and malware signatures that files are judged by, and which verdicts a file still needs.

use std::sync::Arc;
use std::time::Duration;

use agent_common::gate::{FileInfo, Signature};
use agent_policy::model::Action;
use agent_scan::Scanner;
use agent_trust::Store;

use super::options::Options;

/// A signature check gets one more second for this many bytes, because code whose check is late is
/// refused.
const BYTES_PER_SECOND: u64 = 8 << 20;
const MAX_EXTRA_TIMEOUTS: u32 = 5;

/// An immutable snapshot, replaced as a whole by a reload. Each reload starts a new epoch, and a
/// cached verdict is valid only in the epoch that produced it.
#[derive(Clone, Default)]
pub struct Criteria {
    /// The strictest action among the policies that require signatures.
    pub signed: Option<Action>,
    pub trust: Option<Arc<Store>>,
    pub trust_epoch: u64,
    pub scanner: Option<Arc<Scanner>>,
    pub scan_epoch: u64,
    /// The inode of the agent's running binary, which is never scanned: starting a scanner runs it.
    pub own_binary: Option<u64>,
}

/// The verdicts that a file is still missing: a signature check, a malware scan, or both.
pub struct Needs {
    pub check: bool,
    pub scan: bool,
}

impl Needs {
    pub fn of(info: &FileInfo, criteria: &Criteria, options: &Options) -> Self {
        let signature = info.state.signature_since(criteria.trust_epoch);
        Self {
            check: criteria.signed.is_some() && signature == Signature::Unverified as u64,
            scan: options.on_access_action().is_some()
                && Some(info.inode) != criteria.own_binary
                && !info.state.is_clean(criteria.scan_epoch),
        }
    }
}

/// The time that a signature check gets on top of `timeout`.
pub fn time_to_check(size: u64, timeout: Duration) -> Duration {
    Duration::from_secs(size / BYTES_PER_SECOND).min(timeout * MAX_EXTRA_TIMEOUTS)
}
