//! The file gate: fanotify blocks a file's first open until its signature is checked and its
//! content is scanned. The verdicts are cached in a BPF map, and a file that has them all gets an
//! ignore mark, so that its later opens never reach the agent.
//!
//! The [`mount_tracker`] marks each filesystem in a fanotify [`group`]. A [`reader`] thread takes
//! an open from the group, and [`triage`] responds to it or puts a [`request`] in the [`queue`].
//! The [`workers`] then [`examine`] the file, respond, and send [`alerts`] to the event loop. Their
//! [`scanning`] is done in a sandbox.
//!
//! A filesystem can stall any of those threads, so the [`deadlines`] thread, which touches none,
//! responds to overdue opens. If its heartbeat stops, the [`watchdog`] process allows every open.
//! Work that may block or log is left to the [`maintenance`] thread. These threads share a
//! [`Shared`]. [`scheduled_scan`] uses no fanotify, and needs only the [`Context`] in it.

mod alerts;
mod cache_entry;
mod canary;
mod context;
mod criteria;
mod deadlines;
mod error;
mod examine;
mod fanotify;
mod group;
mod maintenance;
mod memfds;
mod mount_tracker;
mod mounts;
mod opener;
mod options;
mod queue;
mod reader;
mod reader_pool;
mod request;
mod scanning;
mod scheduled_scan;
mod self_test;
mod setup;
mod shared;
mod status;
mod tasks;
mod threads;
mod triage;
pub mod watchdog;
mod workers;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::thread;
use std::time::Duration;

use agent_base::Problem;
use agent_common::account::Account;
use agent_common::gate::command;
use agent_policy::model::Action;
use agent_scan::{Scanner, SignatureCounts};
use agent_sensor::{NotificationRing, Verdicts};
use agent_trust::Store;

use self::canary::Canary;
use self::context::Context;
pub use self::context::{Report, Reports};
use self::criteria::Criteria;
pub use self::error::Error;
use self::mounts::Mounts;
#[cfg(test)]
pub use self::mounts::fuzz;
pub use self::options::{Error as OptionError, Fallback, OnAccessAction, Options};
use self::queue::Queue;
pub use self::setup::{Groups, probe};
use self::shared::Shared;
pub use self::status::Status;
use self::status::{Scheduled, Undecided};
use self::tasks::Task;
use self::threads::wait_until;

const PAUSE_AFTER_PANIC: Duration = Duration::from_millis(100);

/// Runs `work` on a new thread, and runs it again if it panics.
fn spawn(
    name: &str,
    context: &Arc<Context>,
    mut work: impl FnMut() + Send + 'static,
) -> Result<(), Error> {
    let context = context.clone();
    let restarting = move || {
        while context.catch_panic(&mut work).is_none() {
            // The panic may have interrupted either of these tasks.
            [Task::MarkAgain, Task::ExpireTrust].into_iter().for_each(|it| context.tasks.add(it));
            thread::sleep(PAUSE_AFTER_PANIC);
        }
    };
    thread::Builder::new().name(name.into()).spawn(restarting).map(drop).map_err(Error::Threads)
}

/// The running gate, as the event loop controls it.
pub struct Gate {
    context: Arc<Context>,
    /// `None` if there are only scheduled scans.
    shared: Option<Arc<Shared>>,
    scheduled: Option<Arc<Scheduled>>,
    signature_counts: Option<SignatureCounts>,
}

impl Gate {
    /// Starts the gate's threads. When this returns, on-access scanning is in force.
    pub fn start(
        options: Options,
        (trust, signatures): (Option<Store>, Option<(Scanner, SignatureCounts)>),
        kernel: Option<(Groups, (Verdicts, NotificationRing))>,
        state_dir: &Path,
    ) -> Result<(Self, Reports), Error> {
        let (scanner, signature_counts) = signatures.unzip();
        let own_binary = kernel.as_ref().and_then(|(_, (verdicts, _))| {
            verdicts.file_info(File::open("/proc/self/exe").ok()?, command::DESCRIBE).ok()
        });
        let criteria = Criteria {
            own_binary: own_binary.map(|info| info.inode),
            trust: trust.map(Arc::new),
            scanner: scanner.map(Arc::new),
            ..Criteria::default()
        };
        let (context, reports) = Context::new(options, criteria);
        let mut gate =
            Self { context: context.clone(), shared: None, scheduled: None, signature_counts };
        if let Some((Groups { groups, watchdog, may_block, descriptors }, (verdicts, mut ring))) =
            kernel
        {
            let shared = gate.shared.insert(Arc::new(Shared {
                context: context.clone(),
                verdicts,
                groups,
                max_readers: (descriptors / 32).max(2),
                queue: Queue::new(descriptors / 2, &context),
                notes: Default::default(),
                mounts: Mounts::default(),
                marking_pool: context.pool("gate-marker", mount_tracker::POOL_LIMITS),
                watchdog,
                may_block,
                canary: Canary::default(),
                own_pid: std::process::id(),
                is_stopping: false.into(),
            }));
            let (for_deadlines, for_maintenance) = (shared.clone(), shared.clone());
            spawn("gate-deadlines", &context, move || deadlines::run(&for_deadlines, &mut ring))?;
            shared.heartbeat();
            self_test::run(shared, state_dir).map_err(Error::SelfTest)?;
            spawn("gate-tasks", &context, move || maintenance::run(&for_maintenance))?;
            mount_tracker::mark_and_wait(shared);
        }
        if !context.options.scheduled.is_empty() {
            let counts = gate.scheduled.insert(Arc::default()).clone();
            spawn("scheduled-scan", &gate.context, move || scheduled_scan::run(&context, &counts))?;
        }
        Ok((gate, reports))
    }

    pub fn options(&self) -> &Options {
        &self.context.options
    }

    /// What is done about unsigned code, or `None` if no policy requires signatures.
    pub fn signed(&self) -> Option<Action> {
        self.context.criteria().signed
    }

    /// Sets what is done about unsigned code. When this returns, every open is checked accordingly.
    pub fn require_signatures(&self, action: Option<Action>) {
        let Some(shared) = self.shared.as_ref().filter(|_| action != self.signed()) else { return };
        self.context.change_criteria(|criteria| criteria.signed = action);
        shared.flush_ignore_marks();
        mount_tracker::mark_and_wait(shared);
    }

    /// Replaces the trusted keys, which invalidates every cached signature check.
    pub fn switch_trust(&self, store: Store) {
        self.context.change_criteria(|criteria| {
            (criteria.trust, criteria.trust_epoch) = (Some(store.into()), criteria.trust_epoch + 1);
        });
        self.flush_ignore_marks();
        self.shared.iter().for_each(|shared| shared.add_task(Task::ExpireTrust));
        self.context.counts.trust_reloads.add(1);
    }

    /// Replaces the malware signatures, which invalidates every cached scan.
    pub fn switch_signatures(&mut self, (scanner, signature_counts): (Scanner, SignatureCounts)) {
        self.context.change_criteria(|criteria| {
            (criteria.scanner, criteria.scan_epoch) =
                (Some(scanner.into()), criteria.scan_epoch + 1);
        });
        self.flush_ignore_marks();
        self.signature_counts = Some(signature_counts);
        self.context.counts.signature_reloads.add(1);
    }

    /// Scans the program that a process has started to run from a memfd.
    pub fn scan_memfd(&self, pid: u32, account: Account) {
        self.shared.iter().for_each(|shared| memfds::add(shared, pid, account));
    }

    /// Makes the next open of every file reach the agent again.
    pub fn flush_ignore_marks(&self) {
        self.shared.iter().for_each(|shared| shared.flush_ignore_marks());
    }

    /// Whether every open so far has got its verdict, and its report has been sent.
    pub fn is_idle(&self) -> bool {
        // An open moves from a group to the queue, so checking in that order can't miss one.
        self.shared.iter().all(|shared| {
            shared.groups.iter().all(|group| group.is_idle()) && shared.queue.slots.in_use() == 0
        })
    }

    /// Removes the filesystem marks, and waits for the opens that were already read.
    pub fn stop(&self, timeout: Duration) {
        let Some(shared) = &self.shared else { return };
        shared.is_stopping.store(true, Ordering::SeqCst);
        shared.groups.iter().for_each(|group| group.fanotify.flush_filesystem_marks());
        // The maintenance thread makes the same call, and logs a failure.
        let _ = shared.verdicts.distrust_before(self.context.criteria().trust_epoch);
        wait_until(timeout, || self.is_idle());
    }

    pub fn alerts_lost(&self) -> u64 {
        self.context.counts.alerts_lost.get()
    }

    /// The reasons why the gate isn't protecting all that it should right now.
    pub fn problems(&self) -> Vec<Problem> {
        let failure = self.context.criteria().scanner.as_ref().and_then(|it| it.failure());
        let no_scanner = failure.map(|why| Problem {
            cause: format!("files go unscanned, since no scanner can start: {why}"),
            fix: "check the signatures, and the agent's limits on processes and memory".into(),
        });
        let Some(shared) = &self.shared else { return Vec::from_iter(no_scanner) };
        let open = shared.groups.iter().filter(|it| it.has_failed_open()).map(|group| Problem {
            cause: format!(
                "the file gate has failed open for {} filesystems, for lack of descriptors",
                group.kind.name()
            ),
            fix: "raise the agent's limit on open files".into(),
        });
        let no_watchdog = (shared.may_block && shared.watchdog.pid().is_none()).then(|| Problem {
            cause: "the gate's watchdog isn't running".into(),
            fix: "check that the agent may run its own binary".into(),
        });
        let mounts = shared.mounts.status(&shared.groups);
        let covers_nothing = !mounts.iter().any(|it| it.covered)
            && self.signed().max(self.options().on_access_action()).is_some();
        let uncovered = covers_nothing.then(|| Problem {
            cause: "the file gate covers no filesystem".into(),
            fix: "see its mounts in `agent status`, and watch a path that can hold files".into(),
        });
        open.chain(no_watchdog).chain(uncovered).chain(no_scanner).collect()
    }

    pub fn status(&self) -> Status {
        let name = |action: Option<Action>| action.map_or("off", Action::name).into();
        let undecided = Undecided::NAMES.iter().zip(&self.context.undecided);
        Status {
            signed: name(self.signed()),
            on_access: name(self.options().on_access_action()),
            mounts: self
                .shared
                .iter()
                .flat_map(|shared| shared.mounts.status(&shared.groups))
                .collect(),
            counts: self.context.counts.clone(),
            undecided: undecided.map(|(&why, count)| (why.into(), count.get())).collect(),
            signatures: self.signature_counts.clone(),
            watchdog_pid: self.shared.as_ref().and_then(|shared| shared.watchdog.pid()),
            scheduled: self.scheduled.as_deref().cloned(),
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}
