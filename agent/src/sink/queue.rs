//! The bounded queue between the event loop and a sink's thread, and the count of what left it.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use agent_common::histogram::{ALL_BUCKETS, bucket_of};
use agent_common::kind::Kind;

use super::Reading;
use crate::latency::Distribution;

/// Tallies are by kind of record, and then one for alerts.
pub const ALERTS: usize = Kind::COUNT;
pub const ROWS: usize = ALERTS + 1;

const BATCH_BYTES: usize = 60 * 1024;
/// With room for the event that fills it.
const BATCH_CAPACITY: usize = 64 * 1024;
const MAX_QUEUED_BYTES: usize = 2 << 20;
/// Only alerts may take this much more, so that a flood of events can't push them out.
const ALERT_HEADROOM: usize = 1 << 20;
const MAX_SPARE_BATCHES: usize = 4;
/// How long a full queue may hold the event loop up. The ring absorbs that; a sink that is slower
/// loses events until it moves again.
const PATIENCE: Duration = Duration::from_millis(250);
/// How long a sink may stand still at the end.
const LAST_PATIENCE: Duration = Duration::from_secs(2);

/// An event in a batch.
#[derive(Clone, Copy)]
pub struct Mark {
    /// Its kind, or [`ALERTS`].
    pub row: usize,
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

    /// Moves the alerts into a batch of their own, and leaves only the marks of the rest.
    fn split_off_alerts(&mut self) -> Self {
        let (mut alerts, mut start) = (Self::default(), 0);
        for &mark in &self.marks {
            if mark.row == ALERTS {
                alerts.bytes.extend_from_slice(&self.bytes[start..mark.end]);
                alerts.marks.push(Mark { end: alerts.bytes.len(), ..mark });
            }
            start = mark.end;
        }
        self.marks.retain(|mark| mark.row != ALERTS);
        alerts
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

struct State {
    waiting: VecDeque<Batch>,
    /// The memory of the waiting batches and of the one being written.
    queued_bytes: usize,
    spare: Vec<Batch>,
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

pub struct Queue {
    state: Mutex<State>,
    has_work: Condvar,
    has_moved: Condvar,
}

impl Default for Queue {
    fn default() -> Self {
        let state = State {
            waiting: VecDeque::new(),
            queued_bytes: 0,
            spare: Vec::new(),
            stalled: false,
            closed: false,
            abandoned: false,
            failure: None,
            tallies: [Tally::default(); ROWS],
            delay_buckets: vec![0; ALL_BUCKETS],
            delay_total_ns: 0,
            delay_max_ns: 0,
        };
        Self { state: Mutex::new(state), has_work: Condvar::new(), has_moved: Condvar::new() }
    }
}

impl Queue {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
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

    /// Takes the batch's contents, and leaves it empty.
    pub fn hand_over(&self, batch: &mut Batch) {
        let state = self.lock();
        let patience = if state.stalled { Duration::ZERO } else { PATIENCE };
        let (mut state, has_room) = self.wait_below(state, MAX_QUEUED_BYTES, patience);
        let taken = if has_room && !state.closed {
            let next = state.spare.pop().unwrap_or_else(|| batch.successor());
            std::mem::replace(batch, next)
        } else {
            state.stalled = !has_room;
            let has_headroom =
                !state.closed && state.queued_bytes < MAX_QUEUED_BYTES + ALERT_HEADROOM;
            let alerts = if has_headroom { batch.split_off_alerts() } else { Batch::default() };
            batch.marks.iter().for_each(|mark| state.tallies[mark.row].dropped += 1);
            batch.clear();
            if alerts.marks.is_empty() {
                return;
            }
            alerts
        };
        taken.marks.iter().for_each(|mark| state.tallies[mark.row].queued += 1);
        state.queued_bytes += taken.bytes.capacity();
        state.waiting.push_back(taken);
        drop(state);
        self.has_work.notify_one();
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
    pub fn done(&self, mut batch: Batch, written: usize, now_ns: u64, failure: Option<String>) {
        let mut guard = self.lock();
        let state = &mut *guard;
        for mark in &batch.marks {
            let tally = &mut state.tallies[mark.row];
            tally.queued = tally.queued.saturating_sub(1);
            if mark.end > written {
                tally.dropped += 1;
                continue;
            }
            tally.delivered += 1;
            if mark.row == ALERTS {
                // One that ends a window is late on purpose.
                continue;
            }
            let delay_ns = now_ns.saturating_sub(mark.time_ns);
            state.delay_buckets[bucket_of(delay_ns)] += 1;
            state.delay_total_ns = state.delay_total_ns.wrapping_add(delay_ns);
            state.delay_max_ns = state.delay_max_ns.max(delay_ns);
        }
        state.queued_bytes -= batch.bytes.capacity();
        (state.stalled, state.failure) = (false, failure);
        if state.spare.len() < MAX_SPARE_BATCHES {
            batch.clear();
            state.spare.push(batch);
        }
        drop(guard);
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
            (state, moving) = self.wait_below(state, limit, LAST_PATIENCE);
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
        Reading { tallies: state.tallies, delay, failure: state.failure.clone().or(stall) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn two_execs() -> Batch {
        let mark = |end| Mark { row: Kind::Exec as usize, time_ns: 100, end };
        Batch { bytes: vec![b'x'; BATCH_BYTES], marks: vec![mark(10), mark(BATCH_BYTES)] }
    }

    #[test]
    fn a_stalled_sink_fills_its_queue_and_then_counts_drops() {
        let queue = Queue::default();
        (0..100).for_each(|_| queue.hand_over(&mut two_execs()));
        let queued = 2 * MAX_QUEUED_BYTES.div_ceil(BATCH_BYTES) as u64;
        assert_eq!(
            queue.tallies()[Kind::Exec as usize],
            Tally { delivered: 0, dropped: 200 - queued, queued }
        );
        assert!(queue.reading().failure.is_some());
    }

    #[test]
    fn alerts_get_into_a_queue_that_is_full_of_events() {
        let queue = Queue::default();
        (0..100).for_each(|_| queue.hand_over(&mut two_execs()));
        let mark = |row, end| Mark { row, time_ns: 0, end };
        let marks =
            vec![mark(Kind::Bind as usize, 5), mark(ALERTS, 11), mark(Kind::Bind as usize, 16)];
        queue.hand_over(&mut Batch { bytes: b"bind\nalert\nbind\n".into(), marks });
        assert_eq!(queue.lock().waiting.back().unwrap().bytes, b"alert\n");
        let tallies = queue.tallies();
        assert_eq!((tallies[ALERTS].queued, tallies[Kind::Bind as usize].dropped), (1, 2));
    }

    #[test]
    fn only_events_that_were_written_whole_count_as_delivered() {
        let queue = Queue::default();
        queue.hand_over(&mut two_execs());
        queue.done(queue.next(), 11, 350, Some("disk full".into()));
        let reading = queue.reading();
        assert_eq!(
            reading.tallies[Kind::Exec as usize],
            Tally { delivered: 1, dropped: 1, queued: 0 }
        );
        assert_eq!((reading.delay.count(), reading.delay.total_ns()), (1, 250));
    }
}
