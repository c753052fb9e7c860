//! The file gate: fanotify holds an open until the file has its verdicts, and the kernel keeps them.
//!
//! A `reader` answers what needs no reading, and hands the rest to threads that `examine` it. The
//! `warden` answers what is overdue, and the `watchdog` process what the warden doesn't.

mod desk;
mod examine;
mod fanotify;
mod keeper;
mod lane;
mod mounts;
mod options;
mod pool;
mod reader;
mod request;
mod schedule;
mod self_test;
mod status;
mod warden;
pub mod watchdog;

use std::os::fd::AsFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use tokio::sync::mpsc;

pub use self::desk::Note;
use self::desk::{Desk, Plan};
use self::fanotify::Group;
use self::keeper::{Chore, Chores};
use self::lane::{Kind, Lane};
#[cfg(test)]
pub use self::mounts::fuzz;
use self::mounts::{Mounts, Namespaces};
pub use self::options::{Error as OptionError, Fallback, OnAccessAction, Options};
use self::pool::Pool;
use self::self_test::Canary;
pub use self::status::Status;
use self::status::{Scheduled, Undecided};
use self::watchdog::Watchdog;
use crate::control::status::Problem;
use crate::diagnostics::reason;
use crate::policy::model::Action;
use crate::scan::{self, Census, Quarantine, Scanner};
use crate::sensor::{Bell, Verdicts};
use crate::trust::Store;

const MAX_NOTES: usize = 4096;
/// For the marks of local filesystems, and of the others, which may be stalled.
const MARKING: [Duration; 2] = [Duration::from_secs(30), Duration::from_secs(3)];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use fanotify: {}; {}", reason(.0), fanotify_fix(.0))]
    Fanotify(io::Error),
    #[error("--trust and --on-access need /proc of the agent's own pid namespace; mount it")]
    NoProc,
    #[error("cannot start the gate's watchdog: {}; check that the agent may run its own binary", reason(.0))]
    Watchdog(io::Error),
    #[error("cannot start the gate's threads: {}; raise the limit on tasks", reason(.0))]
    Threads(io::Error),
    #[error("the gate's self-test failed: {}; check that the state folder is on a local filesystem with room", reason(.0))]
    Unproved(io::Error),
    #[error(transparent)]
    Quarantine(#[from] scan::QuarantineError),
}

fn fanotify_fix(error: &io::Error) -> &'static str {
    match error.raw_os_error() {
        Some(libc::EPERM) => "--trust and --on-access need CAP_SYS_ADMIN",
        Some(libc::EMFILE) => "raise fs.fanotify.max_user_groups, or the limit on open files",
        _ => "use a kernel with CONFIG_FANOTIFY_ACCESS_PERMISSIONS=y, or only audit",
    }
}

fn wait_until(patience: Duration, mut is_so: impl FnMut() -> bool) -> bool {
    let started = Instant::now();
    while !is_so() {
        if started.elapsed() > patience {
            return false;
        }
        thread::sleep(Duration::from_millis(5));
    }
    true
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    thread::Builder::new().name(name.into()).spawn(work).map(drop).map_err(Error::Threads)
}

/// Whether this kernel lets the agent hold opens. It holds none.
pub fn probe() -> Result<(), Problem> {
    Group::new(true, true).map(drop).map_err(|error| Problem {
        cause: format!("cannot use fanotify: {}", reason(&error)),
        fix: fanotify_fix(&error).into(),
    })
}

/// What is made before any hook is attached, so that no event shows the watchdog's start.
pub struct Groups {
    lanes: [Arc<Lane>; 3],
    watchdog: Watchdog,
    may_hold: bool,
}

impl Groups {
    pub fn new(options: &Options) -> Result<Self, Error> {
        let own = fs::read_link("/proc/self").ok().and_then(|it| it.to_str()?.parse().ok());
        if own != Some(std::process::id()) {
            return Err(Error::NoProc);
        }
        // A reload may bring a policy that denies.
        let may_hold = options.trusts() || options.on_access_action() == Some(Action::Deny);
        let lane = |kind| {
            Group::new(may_hold, !options.on_access.is_empty())
                .map(|group| Arc::new(Lane::new(kind, group)))
        };
        let [local, network, fuse] = Kind::ALL.map(|kind| lane(kind).map_err(Error::Fanotify));
        let (lanes, watchdog) = ([local?, network?, fuse?], Watchdog::default());
        if may_hold {
            watchdog.start(lanes.each_ref().map(|it| it.group.as_fd())).map_err(Error::Watchdog)?;
        }
        Ok(Self { lanes, watchdog, may_hold })
    }
}

/// What the threads that guard opens share.
struct Guard {
    desk: Arc<Desk>,
    verdicts: Verdicts,
    lanes: [Arc<Lane>; 3],
    mounts: Mounts,
    chores: Chores,
    /// Moves finds into the quarantine.
    clerk: Pool,
    watchdog: Watchdog,
    may_hold: bool,
    canary: Canary,
    own_pid: u32,
    is_stopping: AtomicBool,
}

impl Guard {
    fn ask_keeper(&self, chore: Chore) {
        self.chores.add(chore);
    }

    fn revoke_passes(&self) {
        self.lanes.iter().for_each(|lane| lane.group.revoke_passes());
    }

    /// Stops holding its opens until the warden finds it well again.
    fn open_lane(&self, lane: &Lane) {
        lane.group.watch_nothing();
        if !lane.is_open.swap(true, Ordering::SeqCst) {
            self.desk.counts.rescues.add(1);
        }
        self.watchdog.ask_to_rescue(lane.kind);
    }

    fn start_watchdog(&self) -> Result<(), Error> {
        self.watchdog
            .start(self.lanes.each_ref().map(|it| it.group.as_fd()))
            .map_err(Error::Watchdog)
    }

    fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }

    fn mark_and_wait(self: &Arc<Self>) {
        self.mounts.refresh(self, Namespaces::All);
        wait_until(MARKING[0], || self.mounts.progress().0);
        wait_until(MARKING[1], || self.mounts.progress().1);
    }
}

pub struct Gate {
    desk: Arc<Desk>,
    /// `None` if there are only scheduled scans.
    guard: Option<Arc<Guard>>,
    scheduled: Option<Arc<Scheduled>>,
    census: Option<Census>,
}

impl Gate {
    /// When it returns, on-access scanning is in force.
    pub fn start(
        options: Options,
        (trust, signatures): (Option<Store>, Option<(Scanner, Census)>),
        kernel: Option<(Groups, (Verdicts, Bell))>,
        state_dir: &Path,
    ) -> Result<(Self, mpsc::Receiver<Note>), Error> {
        if options.quarantines {
            Quarantine::at(&options.quarantine_dir).create()?;
        }
        let ((scanner, census), (sender, notes)) = (signatures.unzip(), mpsc::channel(MAX_NOTES));
        let plan =
            Plan { trust: trust.map(Arc::new), scanner: scanner.map(Arc::new), ..Plan::default() };
        let desk = Arc::new(Desk::new(options, plan, sender));
        let mut gate = Self { desk: desk.clone(), guard: None, scheduled: None, census };
        if let Some((Groups { lanes, watchdog, may_hold }, (verdicts, bell))) = kernel {
            let guard = gate.guard.insert(Arc::new(Guard {
                desk: desk.clone(),
                verdicts,
                lanes,
                mounts: Mounts::default(),
                chores: Chores::default(),
                clerk: Pool::new("gate-clerk", 1),
                watchdog,
                may_hold,
                canary: Canary::default(),
                own_pid: std::process::id(),
                is_stopping: false.into(),
            }));
            let (of_warden, of_keeper) = (guard.clone(), guard.clone());
            spawn("gate-warden", move || warden::run(&of_warden, bell))?;
            guard.watchdog.beat();
            self_test::run(guard, state_dir).map_err(Error::Unproved)?;
            spawn("gate-keeper", move || keeper::run(&of_keeper))?;
            guard.mark_and_wait();
        }
        if !desk.options.scheduled.is_empty() {
            let counts = gate.scheduled.insert(Arc::default()).clone();
            spawn("scheduled-scan", move || schedule::run(&desk, &counts))?;
        }
        Ok((gate, notes))
    }

    pub fn options(&self) -> &Options {
        &self.desk.options
    }

    pub fn signed(&self) -> Option<Action> {
        self.desk.plan().signed
    }

    /// When it returns, every open is checked as policies with that action need.
    pub fn require_signatures(&self, action: Option<Action>) {
        let Some(guard) = self.guard.as_ref().filter(|_| action != self.signed()) else { return };
        self.desk.change_plan(|plan| plan.signed = action);
        guard.revoke_passes();
        guard.mark_and_wait();
    }

    pub fn switch_trust(&self, store: Store) {
        self.desk.change_plan(|plan| {
            (plan.trust, plan.trust_epoch) = (Some(store.into()), plan.trust_epoch + 1);
        });
        self.revoke_passes();
        self.guard.iter().for_each(|guard| guard.ask_keeper(Chore::Distrust));
        self.desk.counts.trust_reloads.add(1);
    }

    pub fn switch_signatures(&mut self, (scanner, census): (Scanner, Census)) {
        self.desk.change_plan(|plan| {
            (plan.scanner, plan.scan_epoch) = (Some(scanner.into()), plan.scan_epoch + 1);
        });
        self.revoke_passes();
        self.census = Some(census);
        self.desk.counts.signature_reloads.add(1);
    }

    /// Every file comes before the agent once more.
    pub fn revoke_passes(&self) {
        self.guard.iter().for_each(|guard| guard.revoke_passes());
    }

    /// Whether every open so far has had its verdict, and its note.
    pub fn is_idle(&self) -> bool {
        self.guard.iter().flat_map(|it| &it.lanes).all(|lane| lane.is_idle())
    }

    /// Stops hearing of opens, and gives those that it has heard of a while to finish.
    pub fn stop(&self, patience: Duration) {
        let Some(guard) = &self.guard else { return };
        guard.is_stopping.store(true, Ordering::SeqCst);
        guard.lanes.iter().for_each(|lane| lane.group.watch_nothing());
        // If this fails, so has the keeper's call, which warns.
        let _ = guard.verdicts.distrust_before(self.desk.plan().trust_epoch);
        wait_until(patience, || self.is_idle());
    }

    pub fn alerts_lost(&self) -> u64 {
        self.desk.counts.alerts_lost.get()
    }

    /// What keeps it from holding.
    pub fn doubts(&self) -> Vec<Problem> {
        let Some(guard) = &self.guard else { return Vec::new() };
        let open =
            guard.lanes.iter().filter(|it| it.is_open.load(Ordering::SeqCst)).map(|lane| Problem {
                cause: format!(
                    "the file gate is open for {} filesystems, since it couldn't answer",
                    lane.kind.name()
                ),
                fix: "look for a stalled mount, and check the agent's limit on open files".into(),
            });
        let unguarded = (guard.may_hold && guard.watchdog.pid().is_none()).then(|| Problem {
            cause: "the gate's watchdog isn't running".into(),
            fix: "check that the agent may run its own binary".into(),
        });
        let mounts = guard.mounts.status(guard);
        let is_blind = !mounts.iter().any(|it| it.covered)
            && self.signed().max(self.options().on_access_action()).is_some();
        let blind = is_blind.then(|| Problem {
            cause: "the file gate covers no filesystem".into(),
            fix: "see its mounts in `agent status`, and watch a path that can hold files".into(),
        });
        open.chain(unguarded).chain(blind).collect()
    }

    pub fn status(&self) -> Status {
        let name = |action: Option<Action>| action.map_or("off", Action::name).into();
        let undecided = Undecided::NAMES.iter().zip(&self.desk.undecided);
        Status {
            signed: name(self.signed()),
            on_access: name(self.options().on_access_action()),
            mounts: self.guard.iter().flat_map(|guard| guard.mounts.status(guard)).collect(),
            counts: self.desk.counts.clone(),
            undecided: undecided.map(|(&why, count)| (why.into(), count.get())).collect(),
            signatures: self.census.clone(),
            watchdog_pid: self.guard.as_ref().and_then(|guard| guard.watchdog.pid()),
            scheduled: self.scheduled.as_deref().cloned(),
        }
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.stop(Duration::ZERO);
    }
}
