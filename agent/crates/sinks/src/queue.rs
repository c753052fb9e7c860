//! The bounded queue between the event loop and a sink's thread. It also counts what became of each
//! line.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use agent_base::distribution::Distribution;
use agent_base::locks::lock;
use agent_common::histogram::{ALL_BUCKETS, bucket_of};
use agent_common::kind::Kind;

use crate::backpressure::{Backpressure, SHUTDOWN_WAIT};
use crate::batch::{Batch, Line};
use crate::loss::Loss;
use crate::share::Shares;
use crate::stats::{Counts, NO_COUNTS, ROWS, SinkStats, Tally};

const MAX_QUEUED_BYTES: usize = 2 << 20;
/// Execs and other critical events may take this much more.
const HEADROOM: usize = 1 << 20;
/// The memory that alerts may take, in addition to that of events.
pub const ALERT_BYTES: u64 = 8 << 20;
/// In a burst, waking the thread for each batch would be a sixth of the cost of the events.
const BATCHES_PER_WAKE: usize = 4;
const MAX_SPARE_BATCHES: usize = BATCHES_PER_WAKE + 2;

struct State {
    waiting: VecDeque<Batch>,
    /// The memory of the waiting batches and of the one being written.
    queued_bytes: usize,
    /// The bytes of the queued alerts, by owner.
    shares: Shares,
    spare: Vec<Batch>,
    /// How much longer a full queue may block its producer.
    max_wait: Duration,
    /// The last wait ran out, and nothing was written since.
    stalled: bool,
    /// The reader has closed the pipe.
    closed: bool,
    /// What was queued has been counted as dropped.
    abandoned: bool,
    /// [`Queue::next`] should return even if there is no batch.
    interrupted: bool,
    failure: Option<String>,
    last_loss: Option<Loss>,
    tallies: [Tally; ROWS],
    delay_buckets: Vec<u64>,
    delay_total_ns: u64,
    delay_max_ns: u64,
}

impl State {
    fn abandon(&mut self, loss: Loss) {
        (self.abandoned, self.last_loss) = (true, Some(loss));
        self.tallies.iter_mut().for_each(|tally| tally.settle(tally.queued, false));
    }

    fn note_delay(&mut self, line: &Line, now_ns: u64) {
        // An alert may be held until the end of a time window, which is no delay of the sink's.
        // The agent's own lines come from no hook.
        if Kind::ALL.get(line.row).is_some_and(|kind| !kind.is_of_agent()) {
            let delay_ns = now_ns.saturating_sub(line.time_ns);
            self.delay_buckets[bucket_of(delay_ns)] += 1;
            self.delay_total_ns = self.delay_total_ns.wrapping_add(delay_ns);
            self.delay_max_ns = self.delay_max_ns.max(delay_ns);
        }
    }
}

pub struct Queue {
    pub backpressure: Backpressure,
    state: Mutex<State>,
    has_work: Condvar,
    has_drained: Condvar,
}

impl Queue {
    pub fn new(backpressure: Backpressure) -> Self {
        let state = State {
            waiting: VecDeque::new(),
            queued_bytes: 0,
            shares: Shares::default(),
            spare: Vec::new(),
            max_wait: backpressure.max_wait(),
            stalled: false,
            closed: false,
            abandoned: false,
            interrupted: false,
            failure: None,
            last_loss: None,
            tallies: [Tally::default(); ROWS],
            delay_buckets: vec![0; ALL_BUCKETS],
            delay_total_ns: 0,
            delay_max_ns: 0,
        };
        Self {
            backpressure,
            state: Mutex::new(state),
            has_work: Condvar::new(),
            has_drained: Condvar::new(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    /// Waits for `queued_bytes` to fall below `limit`. False if it didn't in time.
    fn wait_below<'a>(
        &self,
        state: MutexGuard<'a, State>,
        limit: usize,
        max_wait: Duration,
    ) -> (MutexGuard<'a, State>, bool) {
        let waited = self
            .has_drained
            .wait_timeout_while(state, max_wait, |state| state.queued_bytes >= limit);
        let (state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        (state, !wait.timed_out())
    }

    /// Queues the batch's lines, drops those that don't fit, and leaves the batch empty. The sink's
    /// thread may not see them until [`Self::wake`].
    pub fn push(&self, batch: &mut Batch) {
        let (mut state, mut has_room) = (self.lock(), true);
        if state.queued_bytes >= MAX_QUEUED_BYTES {
            let (max_wait, began) = (state.max_wait, Instant::now());
            (state, has_room) = self.wait_below(state, MAX_QUEUED_BYTES, max_wait);
            if !has_room
                || matches!(self.backpressure, Backpressure::Shared) && state.queued_bytes > 0
            {
                state.max_wait = max_wait.saturating_sub(began.elapsed());
            }
        }
        let taken = if has_room && !state.closed {
            let next = state.spare.pop().unwrap_or_else(|| batch.successor());
            std::mem::replace(batch, next)
        } else {
            state.stalled = !has_room;
            let event_bytes = state.queued_bytes - state.shares.total as usize;
            let keeps_critical = event_bytes < MAX_QUEUED_BYTES + HEADROOM;
            let free_bytes = ALERT_BYTES.saturating_sub(state.shares.total);
            let (kept, loss) = match state.closed {
                true => (Batch::default(), Loss::Closed),
                false => {
                    (batch.split_off(keeps_critical, &state.shares, free_bytes), Loss::QueueFull)
                }
            };
            if !batch.lines.is_empty() {
                state.last_loss = Some(loss);
            }
            batch.lines.iter().for_each(|line| state.tallies[line.row].dropped += 1);
            batch.clear();
            if kept.bytes.is_empty() {
                return;
            }
            kept
        };
        taken.lines.iter().for_each(|line| state.tallies[line.row].queued += 1);
        state.queued_bytes += taken.bytes.capacity();
        state.shares.add_all(&taken.shares);
        state.waiting.push_back(taken);
        let is_due =
            state.waiting.len() >= BATCHES_PER_WAKE || state.queued_bytes >= MAX_QUEUED_BYTES / 2;
        drop(state);
        if is_due {
            self.has_work.notify_one();
        }
    }

    /// Wakes the sink's thread if any batch is waiting.
    pub fn wake(&self) {
        if !self.lock().waiting.is_empty() {
            self.has_work.notify_one();
        }
    }

    /// Makes [`Self::next`] return.
    pub fn interrupt(&self) {
        self.lock().interrupted = true;
        self.has_work.notify_one();
    }

    /// Waits for a batch. Returns `None` after [`Self::interrupt`], or when `limit` has passed.
    pub fn next(&self, limit: Option<Duration>) -> Option<Batch> {
        let is_idle = |state: &mut State| state.waiting.is_empty() && !state.interrupted;
        let mut state = match limit {
            Some(limit) => {
                let waited = self.has_work.wait_timeout_while(self.lock(), limit, is_idle);
                waited.unwrap_or_else(PoisonError::into_inner).0
            }
            None => {
                let waited = self.has_work.wait_while(self.lock(), is_idle);
                waited.unwrap_or_else(PoisonError::into_inner)
            }
        };
        if std::mem::take(&mut state.interrupted) { None } else { state.waiting.pop_front() }
    }

    /// Records an attempt to write, in which these lines were written by `now_ns`.
    pub fn note_written(&self, lines: &[Line], now_ns: u64, failure: Option<String>) {
        let mut state = self.lock();
        for line in lines {
            state.tallies[line.row].settle(1, true);
            state.note_delay(line, now_ns);
        }
        state.failure = failure;
    }

    /// Releases a batch that is now in a spool. Its lines count as queued until [`Self::settle`].
    pub fn note_spooled(&self, batch: Batch, now_ns: u64) {
        let mut state = self.lock();
        batch.lines.iter().for_each(|line| state.note_delay(line, now_ns));
        drop(state);
        self.release(batch);
    }

    /// Counts these spooled lines as delivered, or as dropped.
    pub fn settle(&self, counts: &Counts, outcome: Result<(), Loss>) {
        if *counts == NO_COUNTS {
            return;
        }
        let mut state = self.lock();
        state.last_loss = outcome.err().or(state.last_loss);
        for (tally, &count) in state.tallies.iter_mut().zip(counts) {
            tally.settle(count, outcome.is_ok());
        }
    }

    /// Frees the batch's space in the queue.
    pub fn release(&self, mut batch: Batch) {
        let mut state = self.lock();
        state.queued_bytes -= batch.bytes.capacity();
        state.shares.remove_all(&batch.shares);
        state.stalled = false;
        if state.queued_bytes == 0 || !matches!(self.backpressure, Backpressure::Shared) {
            state.max_wait = self.backpressure.max_wait();
        }
        if state.spare.len() < MAX_SPARE_BATCHES {
            batch.clear();
            state.spare.push(batch);
        }
        drop(state);
        self.has_drained.notify_one();
    }

    /// Drops what is queued, and all that comes later.
    pub fn close(&self) {
        let mut state = self.lock();
        state.closed = true;
        state.abandon(Loss::Closed);
        state.waiting.clear();
        (state.queued_bytes, state.shares) = (0, Shares::default());
        drop(state);
        self.has_drained.notify_one();
    }

    pub fn is_closed(&self) -> bool {
        self.lock().closed
    }

    /// Waits for an empty queue. If the sink stops making progress, what is left counts as dropped.
    pub fn wait_until_written(&self) {
        let (mut state, mut moving) = (self.lock(), true);
        while moving && state.queued_bytes > 0 && !state.abandoned {
            let limit = state.queued_bytes;
            (state, moving) =
                self.wait_below(state, limit, SHUTDOWN_WAIT.max(self.backpressure.max_wait()));
        }
        if !moving {
            state.abandon(Loss::Stopped);
        }
    }

    pub fn tallies(&self) -> [Tally; ROWS] {
        self.lock().tallies
    }

    pub fn stats(&self) -> SinkStats {
        let state = self.lock();
        let mut delay = Distribution::default();
        delay.add_buckets(&state.delay_buckets, state.delay_total_ns, state.delay_max_ns);
        let stall = state.stalled.then(|| "its reader has stopped taking events".to_owned());
        SinkStats {
            tallies: state.tallies,
            delay,
            failure: state.failure.clone().or(stall),
            last_loss: state.last_loss,
            spool: None,
        }
    }
}

#[cfg(test)]
mod tests {
    use agent_common::kind::Kind;

    use super::*;
    use crate::batch::BATCH_BYTES;
    use crate::severity;
    use crate::share::Owner;
    use crate::stats::ALERTS;

    fn line(row: usize, end: usize) -> Line {
        Line { row, severity: severity::WARNING, owner: Owner::default(), time_ns: 100, end }
    }

    fn batch(bytes: &[u8], lines: &[Line]) -> Batch {
        Batch { bytes: bytes.into(), lines: lines.into(), ..Batch::default() }
    }

    fn write_next(queue: &Queue) {
        let batch = queue.next(None).unwrap();
        queue.note_written(&batch.lines, 0, None);
        queue.release(batch);
    }

    fn two_exits() -> Batch {
        batch(&[b'x'; BATCH_BYTES], &[10, BATCH_BYTES].map(|end| line(Kind::Exit as usize, end)))
    }

    #[test]
    fn a_stalled_sink_fills_its_queue_and_then_counts_drops() {
        let queue = Queue::new(Backpressure::Alone);
        (0..100).for_each(|_| queue.push(&mut two_exits()));
        let queued = 2 * MAX_QUEUED_BYTES.div_ceil(BATCH_BYTES) as u64;
        assert_eq!(
            queue.tallies()[Kind::Exit as usize],
            Tally { delivered: 0, dropped: 200 - queued, queued, filtered: 0 }
        );
        assert!(queue.stats().failure.is_some());
    }

    #[test]
    fn a_slow_sink_among_others_is_waited_for_again_only_once_it_has_caught_up() {
        for (backpressure, after_a_step) in [
            (Backpressure::Shared, Duration::ZERO),
            (Backpressure::Alone, Backpressure::Alone.max_wait()),
        ] {
            let queue = Queue::new(backpressure);
            (0..100).for_each(|_| queue.push(&mut two_exits()));
            let step = || write_next(&queue);
            step();
            assert_eq!(queue.lock().max_wait, after_a_step);
            while queue.tallies()[Kind::Exit as usize].queued > 0 {
                step();
            }
            assert_eq!(queue.lock().max_wait, backpressure.max_wait());
        }
    }

    #[test]
    fn a_full_queue_keeps_room_for_execs_and_more_for_alerts_and_summaries() {
        let (queue, [bind, exec]) = (Queue::new(Backpressure::Shared), [Kind::Bind, Kind::Exec]);
        let offer = || {
            let lines = [line(bind as usize, 5), line(ALERTS, 11), line(exec as usize, 16)];
            queue.push(&mut batch(b"bind\nalert\nexec\nlost\n", &lines));
            queue.lock().waiting.back().unwrap().bytes.clone()
        };
        (0..100).for_each(|_| queue.push(&mut two_exits()));
        assert_eq!(offer(), b"alert\nexec\nlost\n");
        queue.push(&mut batch(&vec![b'x'; HEADROOM], &[line(exec as usize, HEADROOM)]));
        assert_eq!(offer(), b"alert\nlost\n");
        let tallies = [bind as usize, exec as usize, ALERTS].map(|row| queue.tallies()[row]);
        assert_eq!(tallies.map(|it| (it.queued, it.dropped)), [(0, 2), (2, 1), (2, 0)]);
    }

    #[test]
    fn one_users_alerts_leave_room_for_execs_higher_alerts_and_other_users() {
        const LINE: usize = 10_000;
        let queue = Queue::new(Backpressure::Shared);
        let is_kept = |row: usize, uid, severity| {
            let (owner, dropped) = (Owner::new(uid, None, None), queue.tallies()[row].dropped);
            let mut batch = batch(&[b'x'; LINE], &[]);
            if row == ALERTS {
                batch.shares.add(batch.claim(owner, severity));
            }
            batch.lines.push(Line { owner, severity, ..line(row, LINE) });
            queue.push(&mut batch);
            queue.tallies()[row].dropped == dropped
        };
        for _ in 0..2 {
            let kept = (0..1000).filter(|_| is_kept(ALERTS, 1, severity::WARNING)).count();
            assert_eq!((kept, queue.stats().last_loss), (734, Some(Loss::QueueFull)));
            assert!(is_kept(ALERTS, 1, severity::HIGH) && is_kept(ALERTS, 2, severity::WARNING));
            assert!(is_kept(Kind::Exec as usize, 0, severity::INFO));
            (0..kept + 3).for_each(|_| write_next(&queue));
        }
    }

    #[test]
    fn what_a_failed_write_left_stays_queued_until_the_reader_is_gone() {
        let queue = Queue::new(Backpressure::Alone);
        queue.push(&mut two_exits());
        queue.note_written(&queue.next(None).unwrap().lines[..1], 350, Some("disk full".into()));
        let SinkStats { tallies, delay, .. } = queue.stats();
        assert_eq!(
            tallies[Kind::Exit as usize],
            Tally { delivered: 1, dropped: 0, queued: 1, filtered: 0 }
        );
        assert_eq!((delay.count(), delay.total_ns()), (1, 250));
        queue.close();
        queue.push(&mut two_exits());
        let tally = queue.tallies()[Kind::Exit as usize];
        assert_eq!(tally, Tally { delivered: 1, dropped: 3, queued: 0, filtered: 0 });
    }
}
