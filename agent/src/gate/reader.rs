//! Takes opens from fanotify, answers those that need no reading, and hands on the rest.
//!
//! A reader never logs or opens a file, and shares no lock with code that does while it holds it.

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use agent_common::gate::{Look, MAX_FILES, Signature, ask, look};
use rustix::io::Errno;

use super::desk::Plan;
use super::fanotify::{Notice, Opening};
use super::keeper::Chore;
use super::lane::{Lane, Waiter};
use super::request::{Asker, InHand, Request, path_of};
use super::status::Undecided;
use super::{Guard, examine};
use crate::clock::{self, SECOND_NS};
use crate::event::Occasion;
use crate::locks::lock;
use crate::policy::model::Action;

/// For each lane, so that all stay well within the usual limit of 1,024 descriptors.
const MAX_IN_HAND: usize = 128;
/// What nobody waits for leaves the rest to those who do.
const MAX_IN_BACKGROUND: usize = 64;
const LARGE_BYTES: u64 = 8 << 20;
const FULL_CACHE: u64 = MAX_FILES as u64 / 4 * 3;
const WAIT_FOR_ROOM: Duration = Duration::from_millis(2);
const WAIT_FOR_DESCRIPTORS: Duration = Duration::from_millis(50);

/// False if no thread can start.
pub fn start(guard: &Arc<Guard>, lane: &Arc<Lane>) -> bool {
    let is_spare = lane.readers.fetch_add(1, Ordering::SeqCst) > 0;
    let (guard, own) = (guard.clone(), lane.clone());
    let started = thread::Builder::new().name("gate-reader".into()).spawn(move || {
        read(&guard, &own, is_spare);
        own.readers.fetch_sub(1, Ordering::SeqCst);
    });
    lane.readers.fetch_sub(started.is_err().into(), Ordering::SeqCst);
    started.is_ok()
}

fn read(guard: &Arc<Guard>, lane: &Arc<Lane>, is_spare: bool) {
    while !is_spare || clock::monotonic_ns() < lane.stalled_until_ns.load(Ordering::Relaxed) {
        lane.group.wait();
        let hand = InHand::new(lane);
        match lane.group.take() {
            None => continue,
            Some(Notice::Opening(opening)) => sort(guard, opening, hand),
            Some(Notice::Overflow) => guard.desk.counts.overflows.add(1),
            Some(Notice::Unopened(_)) if !guard.desk.holds() => {
                guard.desk.undecided[Undecided::Unreadable as usize].add(1)
            }
            Some(Notice::Unopened(errno)) => {
                guard.desk.counts.kernel_denied.add(1);
                if matches!(errno, Errno::MFILE | Errno::NFILE) {
                    guard.open_lane(lane);
                    // Each event that we took would be denied too. The watchdog takes them.
                    while lane.is_open.load(Ordering::SeqCst) {
                        thread::sleep(WAIT_FOR_DESCRIPTORS);
                    }
                }
            }
        }
        lane.taken.fetch_add(1, Ordering::Relaxed);
    }
}

/// What a file lacks before it can have a pass.
pub struct Needs {
    pub check: bool,
    pub scan: bool,
}

impl Needs {
    pub fn of(look: &Look, plan: &Plan, guard: &Guard) -> Self {
        let signature = look.known.signature_since(plan.trust_epoch);
        Self {
            check: plan.signed.is_some() && signature == Signature::Unverified as u64,
            scan: guard.desk.options.on_access_action().is_some()
                && !look.known.is_clean(plan.scan_epoch),
        }
    }
}

fn asker_if_watched(guard: &Guard, opening: &Opening, look: &Look) -> Option<Arc<Asker>> {
    let path = path_of(&opening.file);
    let is_watched = opening.pid == guard.own_pid
        || path.as_ref().is_none_or(|path| guard.mounts.table().watches(look.mount_id, path));
    is_watched.then(|| {
        Arc::new(Asker {
            pid: opening.pid,
            occasion: if opening.is_exec { Occasion::Exec } else { Occasion::Open },
            path,
            mount_id: look.mount_id,
            time_ns: clock::monotonic_ns(),
            witness: OnceLock::new(),
        })
    })
}

fn sort(guard: &Arc<Guard>, opening: Opening, hand: InHand) {
    let (lane, desk, descriptor) = (hand.0.clone(), &guard.desk, opening.file.as_raw_fd());
    let answer = |allows| opening.is_held && lane.group.answer(descriptor, allows);
    let is_own = opening.pid == guard.own_pid;
    let look = (!is_own || guard.canary.is_out())
        .then(|| guard.verdicts.look(&opening.file, lane.ask(ask::LOOK)).ok());
    let Some(look) = look.flatten().filter(|look| !is_own || guard.canary.is(look)) else {
        desk.undecided[Undecided::Unreadable as usize].add((!is_own).into());
        answer(true);
        return;
    };
    desk.counts.requests.add((!is_own).into());
    if look.files >= FULL_CACHE {
        guard.ask_keeper(Chore::Sweep);
    }

    let (plan, has) = (desk.plan(), |flag| look.flags & flag != 0);
    let (needs, is_settled) = (Needs::of(&look, &plan, guard), !has(look::HAS_WRITERS));
    let checks = needs.check && is_settled;
    // After the fact, a reader may have come and gone.
    let reads = look.size > 0 && !(opening.is_held && has(look::IS_WRITE_ONLY));
    let asker = (needs.scan && reads).then(|| asker_if_watched(guard, &opening, &look)).flatten();
    let earns_pass = is_settled
        && !(needs.scan && look.size > desk.options.signatures.max_size)
        && lane.earns_pass(
            &look,
            needs.scan && asker.is_none(),
            clock::wall_ns() as u64 / SECOND_NS,
        );
    let denies = |action| opening.is_held && action == Some(Action::Deny);
    let awaited_scan = asker.clone().filter(|_| denies(desk.options.on_access_action()));
    let is_held = awaited_scan.is_some() || (checks && denies(plan.signed));
    let is_due = checks || asker.is_some();
    desk.counts.cached.add((!is_due).into());
    if !is_held {
        answer(true);
    }
    if !is_due && !earns_pass {
        return;
    }

    let limit = if is_held { MAX_IN_HAND } else { MAX_IN_BACKGROUND };
    while lane.in_hand.load(Ordering::SeqCst) > limit {
        // If nobody is ever held, the kernel's queue can take the burst.
        if !desk.holds() {
            thread::sleep(WAIT_FOR_ROOM);
            continue;
        }
        let allows = awaited_scan.as_ref().is_none_or(|it| it.allows_undecided(guard));
        let is_denied = is_held && answer(allows) && !allows;
        return match asker {
            Some(asker) => asker.report_undecided(guard, Undecided::Overloaded, is_denied),
            None => desk.undecided[Undecided::Overloaded as usize].add(is_due.into()),
        };
    }
    let pool = match look.size {
        _ if !is_held => &lane.background,
        ..=LARGE_BYTES => &lane.small,
        _ => &lane.large,
    };
    if is_held {
        let began = Instant::now();
        let deadline = began + desk.options.timeout;
        lock(&lane.waiters).push(Waiter { descriptor, began, deadline, asker: awaited_scan });
    }
    let (guard, request) =
        (guard.clone(), Request { opening, look, is_held, asker, earns_pass, hand });
    pool.run(move || examine::run(&guard, request));
}
