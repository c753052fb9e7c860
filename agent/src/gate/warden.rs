//! The thread that keeps the gate's promises: deadlines, stale passes, stuck readers, and the
//! heartbeat. It touches no filesystem, closes no file and never logs, so nothing can stall it.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use agent_common::gate::{BELL_BYTES, Ring};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::keeper::Chore;
use super::lane::Lane;
use super::status::Undecided;
use super::watchdog::{BEAT, Heard};
use super::{Guard, reader};
use crate::clock::{self, SECOND_NS};
use crate::locks::lock;
use crate::sensor::Bell;

/// A queue that hasn't moved for this long has no reader that is free.
const STALL: Duration = Duration::from_millis(100);
const MAX_READERS: usize = 32;
const SPARES_STAY_NS: u64 = 60 * SECOND_NS;
/// Each word takes 16 bytes, and the kernel leaves one place free.
const BELL_WORDS: usize = BELL_BYTES as usize / 16 - 1;
/// For an opened lane to close again.
const SPARE_DESCRIPTORS: usize = 16;

/// What was last seen of a lane.
#[derive(Clone, Copy, Default)]
struct Seen {
    taken: u64,
    queued_since: Option<Instant>,
    /// Every reader is stuck, and no more may start.
    is_given_up: bool,
}

pub fn run(guard: &Arc<Guard>, mut bell: Bell) {
    let mut seen = [Seen::default(); 3];
    // A new waiter's deadline then never lies before the next round.
    let round = BEAT.min(guard.desk.options.timeout).max(Duration::from_millis(1));
    loop {
        listen(guard, &mut bell);
        let now = Instant::now();
        let mut next = now + round;
        for (lane, seen) in guard.lanes.iter().zip(&mut seen) {
            next = answer_overdue(guard, lane, now).map_or(next, |deadline| next.min(deadline));
            if keep_readers(guard, lane, seen, now) {
                next = next.min(now + STALL);
            }
        }
        match guard.watchdog.beat() {
            Heard::Nothing => {}
            Heard::Rescued { waiters, was_asked } => {
                guard.desk.counts.rescued.add(waiters);
                guard.desk.counts.rescues.add((!was_asked).into());
                // Even a lane that has closed again meanwhile has lost its marks.
                guard.ask_keeper(Chore::MarkAgain);
            }
            Heard::Gone => guard.ask_keeper(Chore::Watchdog),
        }
        let wait = Timespec::try_from(next.saturating_duration_since(Instant::now()));
        // After an interruption, the next round merely comes early.
        let _ = poll(&mut [PollFd::new(&bell, PollFlags::IN)], wait.ok().as_ref());
    }
}

fn listen(guard: &Guard, bell: &mut Bell) {
    let mut next = || bell.next().and_then(|word| word.first_chunk().copied());
    let words = std::iter::from_fn(&mut next).take(BELL_WORDS);
    let rings: Vec<Ring> = words.map(|word| Ring::from_word(u64::from_ne_bytes(word))).collect();
    let may_have_lost = rings.len() == BELL_WORDS;
    if may_have_lost || rings.contains(&Ring::StalePass) {
        guard.revoke_passes();
    }
    if may_have_lost {
        guard.ask_keeper(Chore::MarkAgain);
    }
    for ring in rings {
        match ring {
            Ring::StalePass => {}
            Ring::Mounted(namespace) => guard.ask_keeper(Chore::Namespace(namespace)),
            Ring::FilesystemGone(device) => guard.mounts.forget(device),
        }
    }
}

/// Returns the next deadline.
fn answer_overdue(guard: &Guard, lane: &Lane, now: Instant) -> Option<Instant> {
    // Under the lock, since a worker closes the descriptor once its waiter is off the list.
    let mut waiters = lock(&lane.waiters);
    for waiter in waiters.extract_if(.., |it| it.deadline <= now) {
        let allows = waiter.asker.as_ref().is_none_or(|asker| asker.allows_undecided(guard));
        let is_denied = lane.group.answer(waiter.descriptor, allows) && !allows;
        match waiter.asker {
            Some(asker) => asker.report_undecided(guard, Undecided::TimedOut, is_denied),
            None => guard.desk.undecided[Undecided::TimedOut as usize].add(1),
        }
    }
    waiters.iter().map(|it| it.deadline).min()
}

/// Adds a reader if all are stuck, and opens the lane if that doesn't help. True while it has a queue.
fn keep_readers(guard: &Arc<Guard>, lane: &Arc<Lane>, seen: &mut Seen, now: Instant) -> bool {
    let taken = lane.taken.load(Ordering::Relaxed);
    if taken != seen.taken {
        *seen = Seen { taken, ..Seen::default() };
    }
    if lane.is_open.load(Ordering::SeqCst) && !seen.is_given_up && has_descriptors(lane) {
        lane.is_open.store(false, Ordering::SeqCst);
        guard.ask_keeper(Chore::MarkAgain);
    }
    let has_readers = lane.readers.load(Ordering::SeqCst) > 0;
    if seen.is_given_up || !has_readers || !guard.desk.holds() || !lane.group.has_queue() {
        seen.queued_since = None;
        return false;
    }
    if now >= *seen.queued_since.get_or_insert(now) + STALL {
        seen.queued_since = Some(now);
        lane.stalled_until_ns.store(clock::monotonic_ns() + SPARES_STAY_NS, Ordering::Relaxed);
        if lane.readers.load(Ordering::SeqCst) >= MAX_READERS || !reader::start(guard, lane) {
            seen.is_given_up = true;
            guard.open_lane(lane);
        }
    }
    true
}

fn has_descriptors(lane: &Lane) -> bool {
    let copy = |_| lane.group.as_fd().try_clone_to_owned().map(File::from);
    (0..SPARE_DESCRIPTORS).map(copy).collect::<Result<Vec<_>, _>>().is_ok()
}
