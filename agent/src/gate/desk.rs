//! What scans on access and on a schedule share: the keys and signatures in force, the counts, the
//! quarantine, and the way to the event loop.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::{Arc, Mutex};

use agent_common::gate::Signature;
use agent_common::records::Head;
use tokio::sync::mpsc;

use super::Options;
use super::status::{Counter, Counts, Undecided};
use crate::event::Malware;
use crate::locks::lock;
use crate::policy::model::Action;
use crate::scan::{Finding, Quarantine, Scanner};
use crate::trust::Store;

/// It never changes. A verdict counts only in the epoch that it was reached in.
#[derive(Clone, Default)]
pub struct Plan {
    /// The gravest action of the policies that require signatures.
    pub signed: Option<Action>,
    pub trust: Option<Arc<Store>>,
    pub trust_epoch: u64,
    pub scanner: Option<Arc<Scanner>>,
    pub scan_epoch: u64,
}

/// For the event loop.
pub enum Note {
    /// `head` is missing if the process had gone, and `pid` is zero if there was none.
    Malware { what: Box<Malware>, pid: u32, head: Option<Box<Head>>, time_ns: u64 },
    /// While signatures are only audited: an exec or a mapping may be waiting for this.
    Checked { inode: u64, signature: Signature, time_ns: u64 },
}

pub struct Desk {
    pub options: Options,
    plan: Mutex<Arc<Plan>>,
    pub counts: Counts,
    pub undecided: [Counter; Undecided::NAMES.len()],
    pub notes: mpsc::Sender<Note>,
}

impl Desk {
    pub fn new(options: Options, plan: Plan, notes: mpsc::Sender<Note>) -> Self {
        let (counts, undecided) = Default::default();
        Self { options, plan: Mutex::new(plan.into()), counts, undecided, notes }
    }

    pub fn plan(&self) -> Arc<Plan> {
        lock(&self.plan).clone()
    }

    pub fn is_current(&self, plan: &Arc<Plan>) -> bool {
        Arc::ptr_eq(plan, &lock(&self.plan))
    }

    /// Only the event loop calls it.
    pub fn change_plan(&self, change: impl FnOnce(&mut Plan)) {
        // Holding the old one keeps the freeing of a large database out of the lock.
        let old = self.plan();
        let mut new = Plan::clone(&old);
        change(&mut new);
        *lock(&self.plan) = new.into();
    }

    /// Whether any process is ever held.
    pub fn holds(&self) -> bool {
        self.plan().signed.max(self.options.on_access_action()) == Some(Action::Deny)
    }

    /// `None` if the file has no name left, as when an earlier find has moved it.
    pub fn quarantine(
        &self,
        path: &Path,
        file: &File,
        scanned: &std::fs::Metadata,
        findings: &[Finding],
    ) -> Option<Result<String, String>> {
        if !self.options.quarantines || file.metadata().is_ok_and(|now| now.nlink() == 0) {
            return None;
        }
        let taken =
            Quarantine::at(&self.options.quarantine_dir).take(path, file, scanned, findings);
        self.counts.quarantined.add(taken.is_ok().into());
        Some(taken.map_err(|error| error.to_string()))
    }
}
