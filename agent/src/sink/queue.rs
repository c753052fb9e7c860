//! The bounded queue between the event loop and a sink's thread, and the count of what left it.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use agent_common::histogram::{ALL_BUCKETS, bucket_of};
use agent_common::kind::{Kind, Priority};

use super::Reading;
use super::pace::{LAST_PATIENCE, Pace};
use crate::latency::Distribution;
use crate::locks::lock;

/// Tallies are by kind of record, and then one for alerts.
pub const ALERTS: usize = Kind::COUNT;
pub const ROWS: usize = ALERTS + 1;

/// Lines, by row.
pub type Counts = [u64; ROWS];
pub const NO_COUNTS: Counts = [0; ROWS];

const BATCH_BYTES: usize = 60 * 1024;
/// With room for the event that fills it.
const BATCH_CAPACITY: usize = 64 * 1024;
const MAX_QUEUED_BYTES: usize = 2 << 20;
/// Each rank may take this much more than the one below it.
const HEADROOM: usize = 1 << 20;
/// In a burst, waking the thread for each batch would be a sixth of the cost of the events.
const BATCHES_PER_WAKE: usize = 4;
const MAX_SPARE_BATCHES: usize = BATCHES_PER_WAKE + 2;

/// Where room is short, some is kept for each rank, so that a flood of a lower one can't push it out.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Lesser,
    /// Execs, and the other events that may fill the whole ring.
    Grave,
    /// Alerts, and summaries of losses.
    Urgent,
}

impl Rank {
    pub fn of(row: usize) -> Self {
        match Kind::ALL.get(row).map(|kind| kind.spec().priority) {
            Some(Priority::Critical) => Self::Grave,
            Some(_) => Self::Lesser,
            None => Self::Urgent,
        }
    }
}

/// An event in a batch.
#[derive(Clone, Copy)]
pub struct Mark {
    /// Its kind, or [`ALERTS`].
    pub row: usize,
    pub severity: u8,
    pub time_ns: u64,
    pub end: usize,
}

#[derive(Default)]
pub struct Batch {
    pub bytes: Vec<u8>,
    pub marks: Vec<Mark>,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.bytes.len() >= BATCH_BYTES
    }

    /// To follow this one. In a burst, growing each anew would copy it and scatter the heap.
    fn successor(&self) -> Self {
        let capacity = if self.is_full() { BATCH_CAPACITY } else { 0 };
        Self { bytes: Vec::with_capacity(capacity), marks: Vec::with_capacity(self.marks.len()) }
    }

    /// Moves the lines of that rank or above into a batch of their own, and leaves only the marks
    /// of the rest.
    fn split_off(&mut self, lowest: Rank) -> Self {
        let (mut kept, mut start) = (Self::default(), 0);
        for &mark in &self.marks {
            if Rank::of(mark.row) >= lowest {
                kept.bytes.extend_from_slice(&self.bytes[start..mark.end]);
                kept.marks.push(Mark { end: kept.bytes.len(), ..mark });
            }
            start = mark.end;
        }
        // What follows the last mark is a summary of losses.
        kept.bytes.extend_from_slice(&self.bytes[start..]);
        kept.bytes.shrink_to_fit();
        self.marks.retain(|mark| Rank::of(mark.row) < lowest);
        kept
    }

    fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(BATCH_CAPACITY);
        self.marks.clear();
    }
}

/// What became of the events of one kind that a sink was given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    pub delivered: u64,
    pub dropped: u64,
    pub queued: u64,
}

impl Tally {
    /// What was given up on at the end isn't counted again.
    fn settle(&mut self, count: u64, is_delivered: bool) {
        let count = count.min(self.queued);
        self.queued -= count;
        *(if is_delivered { &mut self.delivered } else { &mut self.dropped }) += count;
    }
}

struct State {
    waiting: VecDeque<Batch>,
    /// The memory of the waiting batches and of the one being written.
    queued_bytes: usize,
    spare: Vec<Batch>,
    /// What is left of the time for which it may hold up whoever fills it.
    patience: Duration,
    /// The last wait ran out, and nothing was written since.
    stalled: bool,
    /// The reader has gone for good.
    closed: bool,
    /// What was queued has been counted as dropped.
    abandoned: bool,
    failure: Option<String>,
    tallies: [Tally; ROWS],
    delay_buckets: Vec<u64>,
    delay_total_ns: u64,
    delay_max_ns: u64,
}

impl State {
    fn note_delay(&mut self, mark: &Mark, now_ns: u64) {
        // An alert that ends a window is late on purpose.
        if mark.row != ALERTS {
            let delay_ns = now_ns.saturating_sub(mark.time_ns);
            self.delay_buckets[bucket_of(delay_ns)] += 1;
            self.delay_total_ns = self.delay_total_ns.wrapping_add(delay_ns);
            self.delay_max_ns = self.delay_max_ns.max(delay_ns);
        }
    }
}

pub struct Queue {
    pub pace: Pace,
    state: Mutex<State>,
    has_work: Condvar,
    has_moved: Condvar,
}

impl Queue {
    pub fn new(pace: Pace) -> Self {
        let state = State {
            waiting: VecDeque::new(),
            queued_bytes: 0,
            spare: Vec::new(),
            patience: pace.patience(),
            stalled: false,
            closed: false,
            abandoned: false,
            failure: None,
            tallies: [Tally::default(); ROWS],
            delay_buckets: vec![0; ALL_BUCKETS],
            delay_total_ns: 0,
            delay_max_ns: 0,
        };
        Self { pace, state: Mutex::new(state), has_work: Condvar::new(), has_moved: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits for `queued_bytes` to fall below `limit`. False if it didn't in time.
    fn wait_below<'a>(
        &self,
        state: MutexGuard<'a, State>,
        limit: usize,
        patience: Duration,
    ) -> (MutexGuard<'a, State>, bool) {
        let waited =
            self.has_moved.wait_timeout_while(state, patience, |state| state.queued_bytes >= limit);
        let (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        (state, !wait.timed_out())
    }

    /// Takes the batch's contents, and leaves it empty. They may wait for [`Self::wake`].
    pub fn hand_over(&self, batch: &mut Batch) {
        let (mut state, mut has_room) = (self.lock(), true);
        if state.queued_bytes >= MAX_QUEUED_BYTES {
            let (patience, began) = (state.patience, Instant::now());
            (state, has_room) = self.wait_below(state, MAX_QUEUED_BYTES, patience);
            if !has_room || matches!(self.pace, Pace::Shared) && state.queued_bytes > 0 {
                state.patience = patience.saturating_sub(began.elapsed());
            }
        }
        let taken = if has_room && !state.closed {
            let next = state.spare.pop().unwrap_or_else(|| batch.successor());
            std::mem::replace(batch, next)
        } else {
            state.stalled = !has_room;
            let has_headroom = |&rank: &Rank| {
                !state.closed && state.queued_bytes < MAX_QUEUED_BYTES + rank as usize * HEADROOM
            };
            let lowest = [Rank::Grave, Rank::Urgent].into_iter().find(has_headroom);
            let kept = lowest.map(|rank| batch.split_off(rank)).unwrap_or_default();
            batch.marks.iter().for_each(|mark| state.tallies[mark.row].dropped += 1);
            batch.clear();
            if kept.bytes.is_empty() {
                return;
            }
            kept
        };
        taken.marks.iter().for_each(|mark| state.tallies[mark.row].queued += 1);
        state.queued_bytes += taken.bytes.capacity();
        state.waiting.push_back(taken);
        let is_due =
            state.waiting.len() >= BATCHES_PER_WAKE || state.queued_bytes >= MAX_QUEUED_BYTES / 2;
        drop(state);
        if is_due {
            self.has_work.notify_one();
        }
    }

    /// Has the sink's thread take what is waiting.
    pub fn wake(&self) {
        if !self.lock().waiting.is_empty() {
            self.has_work.notify_one();
        }
    }

    pub fn next(&self) -> Batch {
        let mut state = self.lock();
        loop {
            if let Some(batch) = state.waiting.pop_front() {
                return batch;
            }
            state = self.has_work.wait(state).unwrap_or_else(PoisonError::into_inner);
        }
    }

    /// Accounts for a batch whose first `written` bytes were out by `now_ns`.
    pub fn done(&self, batch: Batch, written: usize, now_ns: u64, failure: Option<String>) {
        let mut state = self.lock();
        for mark in &batch.marks {
            state.tallies[mark.row].settle(1, mark.end <= written);
            if mark.end <= written {
                state.note_delay(mark, now_ns);
            }
        }
        state.failure = failure;
        self.release(state, batch);
    }

    /// The batch has gone to a spool, so its lines count as queued until they are settled.
    pub fn passed_on(&self, batch: Batch, now_ns: u64) {
        let mut state = self.lock();
        batch.marks.iter().for_each(|mark| state.note_delay(mark, now_ns));
        self.release(state, batch);
    }

    pub fn settle(&self, counts: &Counts, is_delivered: bool) {
        let mut state = self.lock();
        state
            .tallies
            .iter_mut()
            .zip(counts)
            .for_each(|(it, &count)| it.settle(count, is_delivered));
    }

    fn release(&self, mut state: MutexGuard<'_, State>, mut batch: Batch) {
        state.queued_bytes -= batch.bytes.capacity();
        state.stalled = false;
        if state.queued_bytes == 0 || !matches!(self.pace, Pace::Shared) {
            state.patience = self.pace.patience();
        }
        if state.spare.len() < MAX_SPARE_BATCHES {
            batch.clear();
            state.spare.push(batch);
        }
        drop(state);
        self.has_moved.notify_one();
    }

    pub fn close(&self) {
        self.lock().closed = true;
    }

    pub fn is_closed(&self) -> bool {
        self.lock().closed
    }

    pub fn wait_until_written(&self) {
        let (mut state, mut moving) = (self.lock(), true);
        while moving && state.queued_bytes > 0 && !state.abandoned {
            let limit = state.queued_bytes;
            (state, moving) =
                self.wait_below(state, limit, LAST_PATIENCE.max(self.pace.patience()));
        }
        if !moving {
            state.abandoned = true;
            state
                .tallies
                .iter_mut()
                .for_each(|tally| tally.dropped += std::mem::take(&mut tally.queued));
        }
    }

    pub fn tallies(&self) -> [Tally; ROWS] {
        self.lock().tallies
    }

    pub fn reading(&self) -> Reading {
        let state = self.lock();
        let mut delay = Distribution::default();
        delay.add_buckets(&state.delay_buckets, state.delay_total_ns, state.delay_max_ns);
        let stall = state.stalled.then(|| "its reader has stopped taking events".to_owned());
        Reading {
            tallies: state.tallies,
            delay,
            failure: state.failure.clone().or(stall),
            spool: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_exits() -> Batch {
        let mark = |end| Mark { row: Kind::Exit as usize, severity: 0, time_ns: 100, end };
        Batch { bytes: vec![b'x'; BATCH_BYTES], marks: vec![mark(10), mark(BATCH_BYTES)] }
    }

    #[test]
    fn a_stalled_sink_fills_its_queue_and_then_counts_drops() {
        let queue = Queue::new(Pace::Alone);
        (0..100).for_each(|_| queue.hand_over(&mut two_exits()));
        let queued = 2 * MAX_QUEUED_BYTES.div_ceil(BATCH_BYTES) as u64;
        assert_eq!(
            queue.tallies()[Kind::Exit as usize],
            Tally { delivered: 0, dropped: 200 - queued, queued }
        );
        assert!(queue.reading().failure.is_some());
    }

    #[test]
    fn fault_17_a_slow_sink_among_others_is_waited_for_again_only_once_it_has_caught_up() {
        for (pace, after_a_step) in
            [(Pace::Shared, Duration::ZERO), (Pace::Alone, Pace::Alone.patience())]
        {
            let queue = Queue::new(pace);
            (0..100).for_each(|_| queue.hand_over(&mut two_exits()));
            let step = || queue.done(queue.next(), BATCH_BYTES, 0, None);
            step();
            assert_eq!(queue.lock().patience, after_a_step);
            while queue.tallies()[Kind::Exit as usize].queued > 0 {
                step();
            }
            assert_eq!(queue.lock().patience, pace.patience());
        }
    }

    #[test]
    fn fault_17_a_full_queue_keeps_room_for_execs_and_more_for_alerts_and_summaries() {
        let (queue, [bind, exec]) = (Queue::new(Pace::Shared), [Kind::Bind, Kind::Exec]);
        let mark = |row, end| Mark { row, severity: 0, time_ns: 0, end };
        let offer = || {
            let marks = vec![mark(bind as usize, 5), mark(ALERTS, 11), mark(exec as usize, 16)];
            queue.hand_over(&mut Batch { bytes: b"bind\nalert\nexec\nlost\n".into(), marks });
            queue.lock().waiting.back().unwrap().bytes.clone()
        };
        (0..100).for_each(|_| queue.hand_over(&mut two_exits()));
        assert_eq!(offer(), b"alert\nexec\nlost\n");
        let marks = vec![mark(exec as usize, HEADROOM)];
        queue.hand_over(&mut Batch { bytes: vec![b'x'; HEADROOM], marks });
        assert_eq!(offer(), b"alert\nlost\n");
        let tallies = [bind as usize, exec as usize, ALERTS].map(|row| queue.tallies()[row]);
        assert_eq!(tallies.map(|it| (it.queued, it.dropped)), [(0, 2), (2, 1), (2, 0)]);
    }

    #[test]
    fn only_events_that_were_written_whole_count_as_delivered() {
        let queue = Queue::new(Pace::Alone);
        queue.hand_over(&mut two_exits());
        queue.done(queue.next(), 11, 350, Some("disk full".into()));
        let reading = queue.reading();
        assert_eq!(
            reading.tallies[Kind::Exit as usize],
            Tally { delivered: 1, dropped: 1, queued: 0 }
        );
        assert_eq!((reading.delay.count(), reading.delay.total_ns()), (1, 250));
    }
}
