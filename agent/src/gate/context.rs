//! What on-access and scheduled scans share: the options, the criteria in force, the counters, the
//! quarantine, and the channel to the event loop.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::sync::{Arc, Mutex};

use agent_base::locks::lock;
use agent_base::shares::{Limits, Permit, Pool, Quota, Share};
use agent_common::account::Account;
use agent_common::gate::Signature;
use agent_common::records::Head;
use agent_event::Malware;
use agent_scan::{Finding, Quarantine};
use tokio::sync::mpsc;

use super::criteria::Criteria;
use super::options::Options;
use super::status::{Counter, Counts, Undecided};
use super::tasks::{PendingTasks, Task};

const MAX_REPORTS: usize = 8192;
pub const PANICKED: &str =
    "a thread of the file gate panicked and was restarted; report this as a bug, with its message";

/// A message from the gate to the event loop.
pub enum Report {
    /// A scan found malware or was skipped. `head` is `None` if the process had exited, and `pid`
    /// is zero for a scheduled scan.
    Malware { what: Box<Malware>, pid: u32, head: Option<Box<Head>>, time_ns: u64 },
    /// The result of a signature check in audit mode. The event loop may be holding back an exec or
    /// mmap event until it arrives.
    SignatureChecked { inode: u64, signature: Signature, time_ns: u64 },
}

/// Each report counts against its user's quota until the event loop drops the permit.
pub type Reports = mpsc::Receiver<(Report, Option<Permit>)>;

pub struct Context {
    pub options: Options,
    criteria: Mutex<Arc<Criteria>>,
    pub counts: Counts,
    pub undecided: [Counter; Undecided::NAMES.len()],
    pub tasks: PendingTasks,
    reports: mpsc::Sender<(Report, Option<Permit>)>,
    report_quota: Quota,
}

impl Context {
    pub fn new(options: Options, criteria: Criteria) -> (Arc<Self>, Reports) {
        let (counts, undecided, tasks) = Default::default();
        let (criteria, (reports, receiver)) =
            (Mutex::new(criteria.into()), mpsc::channel(MAX_REPORTS));
        let report_quota = Quota::new(MAX_REPORTS);
        (
            Self { options, criteria, counts, undecided, tasks, reports, report_quota }.into(),
            receiver,
        )
    }

    /// Sends a report without blocking. Returns false if the account has too many of its kind
    /// queued.
    pub fn send(&self, account: Account, message: Report) -> bool {
        // Each kind of report gets its own quota, by posing as a filesystem, so that skipped scans
        // can't crowd out findings.
        let kind = match &message {
            Report::Malware { what, .. } => what.findings.is_ok().into(),
            Report::SignatureChecked { .. } => 2,
        };
        let slot = self.report_quota.admit(Share { account, filesystem: kind });
        slot.is_some() && self.reports.try_send((message, slot)).is_ok()
    }

    /// Sends a report, and waits if the channel is full.
    pub fn send_blocking(&self, message: Report) {
        // It fails only once the event loop has ended.
        let _ = self.reports.blocking_send((message, None));
    }

    /// Returns `None` if `work` panics. The panic is counted, and the maintenance thread logs it.
    pub fn catch_panic<T>(&self, work: impl FnOnce() -> T) -> Option<T> {
        catch_unwind(AssertUnwindSafe(work)).inspect_err(|_| self.count_panic()).ok()
    }

    pub fn count_undecided(&self, why: Undecided, amount: u64) {
        self.undecided[why as usize].add(amount);
    }

    fn count_panic(&self) {
        self.counts.panics.add(1);
        self.tasks.add(Task::ReportPanic);
    }

    pub fn pool(self: &Arc<Self>, name: &'static str, limits: Limits) -> Pool {
        let context = self.clone();
        Pool::new(name, limits, move || context.count_panic())
    }

    pub fn criteria(&self) -> Arc<Criteria> {
        lock(&self.criteria).clone()
    }

    pub fn is_current(&self, criteria: &Arc<Criteria>) -> bool {
        Arc::ptr_eq(criteria, &lock(&self.criteria))
    }

    /// Only the event loop calls this, so no change can be lost between the read and the write.
    pub fn change_criteria(&self, change: impl FnOnce(&mut Criteria)) {
        // Keeping the old snapshot alive here means that a large database isn't freed under the
        // lock.
        let old = self.criteria();
        let mut new = Criteria::clone(&old);
        change(&mut new);
        *lock(&self.criteria) = new.into();
    }

    /// Moves the file into the quarantine. Returns `None` if that is off, or if the file is already
    /// unlinked, as when an earlier finding has moved it.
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

#[cfg(test)]
mod tests {
    use agent_event::ScanTrigger;

    use super::*;
    use crate::gate::alerts;

    fn message(findings: Result<&[Finding], Undecided>) -> Report {
        let what = alerts::malware(ScanTrigger::Open, None, findings).into();
        Report::Malware { what, pid: 1, head: None, time_ns: 0 }
    }

    #[test]
    fn one_users_refusals_crowd_out_no_find() {
        let (context, mut reports) = Context::new(Options::default(), Criteria::default());
        let refuse = || context.send(Account::user(1), message(Err(Undecided::Overloaded)));
        while refuse() {}
        assert!([1, 2].into_iter().all(|uid| context.send(Account::user(uid), message(Ok(&[])))));
        while reports.try_recv().is_ok() {}
        assert!(refuse());
    }

    #[test]
    fn a_panic_is_counted() {
        let (context, _notes) = Context::new(Options::default(), Criteria::default());
        assert_eq!(context.catch_panic(|| 7), Some(7));
        assert_eq!(context.catch_panic(|| std::panic::resume_unwind(Box::new(()))), None::<()>);
        assert_eq!(context.counts.panics.get(), 1);
    }
}
