//! A network sink's state, for the status and for threads that wait for a change. No I/O happens
//! under its lock.

use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use agent_base::locks::lock;

use super::error::Error;
use crate::backpressure::{Backpressure, SHUTDOWN_WAIT};
use crate::failure::Failure;
use crate::loss::Loss;
use crate::queue::Queue;
use crate::spool::Spool;
use crate::stats::{Counts, NO_COUNTS, SpoolStatus};

struct State {
    spool: SpoolStatus,
    has_alerts: bool,
    /// The spooled lines that are not on disk.
    in_memory: Counts,
    spool_failure: Failure,
    send_failure: Failure,
    refusals: Failure,
    /// The agent is stopping, so events no longer wait for more.
    is_stopping: bool,
    is_finished: bool,
}

pub struct Progress {
    name: String,
    state: Mutex<State>,
    changed: Condvar,
}

impl Progress {
    pub(super) fn new(name: &str) -> Self {
        let state = State {
            spool: SpoolStatus::default(),
            has_alerts: false,
            in_memory: NO_COUNTS,
            spool_failure: Failure::default(),
            send_failure: Failure::default(),
            refusals: Failure::default(),
            is_stopping: false,
            is_finished: false,
        };
        Self { name: name.into(), state: Mutex::new(state), changed: Condvar::new() }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    fn wait_while<'a>(
        &self,
        state: MutexGuard<'a, State>,
        limit: Duration,
        condition: impl FnMut(&mut State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waited = self.changed.wait_timeout_while(state, limit, condition);
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(super) fn note_spool(&self, spool: &Spool) {
        let (mut state, failure) = (self.lock(), spool.failure());
        state.spool = SpoolStatus { retries: state.spool.retries, ..spool.status() };
        (state.has_alerts, state.in_memory) = (spool.has_alerts(), spool.in_memory());
        let should_log = state.spool_failure.set(failure.clone());
        drop(state);
        self.changed.notify_all();
        if let Some(cause) = failure.filter(|_| should_log) {
            log::warn!(
                "{}: {cause}; what finds no room is counted as lost, so check its receiver, the disk and `spool`",
                self.name
            );
        }
    }

    /// Records an attempt to send, and logs when failures begin or end.
    pub(super) fn note_attempt(&self, failure: Option<String>) {
        let mut state = self.lock();
        state.spool.retries += u64::from(failure.is_some());
        let should_log = state.send_failure.set(failure.clone());
        drop(state);
        self.changed.notify_all();
        match failure {
            Some(cause) if should_log => {
                log::warn!("cannot send to {}, and will retry: {cause}", self.name)
            }
            None if should_log => log::info!("sending to {} again", self.name),
            _ => {}
        }
    }

    /// Warns that a refused line was set aside in `file`, or lost if there is none.
    pub(super) fn warn_of_refusal(&self, refusal: &Error, file: Option<&Path>) {
        if !self.lock().refusals.recur() {
            return;
        }
        let fate = match file {
            Some(file) => format!("set aside in {}", file.display()),
            None => "lost, since the spool is off or its refused.jsonl is full".into(),
        };
        log::warn!("{} takes other lines, so those it refuses are {fate}: {refusal}", self.name);
    }

    pub(super) fn warn_of_drops(&self, drops: &Error) {
        if self.lock().refusals.recur() {
            log::warn!("{}: {drops}", self.name);
        }
    }

    /// Returns when there is something to send. A few events wait for more until `not_before`.
    pub(super) fn wait_for_work(&self, not_before: Instant, enough_bytes: usize) {
        let waited = self.changed.wait_while(self.lock(), |state| state.spool.bytes == 0);
        let state = waited.unwrap_or_else(PoisonError::into_inner);
        drop(self.wait_while(state, not_before.saturating_duration_since(Instant::now()), |it| {
            !it.has_alerts && !it.is_stopping && it.spool.bytes < enough_bytes as u64
        }));
    }

    pub fn stop_lingering(&self) {
        self.lock().is_stopping = true;
        self.changed.notify_all();
    }

    /// At shutdown, waits a little for the spool to empty. Lines that are then only in memory count
    /// as dropped.
    pub fn finish(&self, queue: &Queue, began: Instant) {
        let mut state = self.lock();
        if let Backpressure::Offline(max_wait) = queue.backpressure {
            let mut before = u64::MAX;
            while (1..before).contains(&state.spool.bytes) {
                before = state.spool.bytes;
                state = self.wait_while(state, max_wait, |it| it.spool.bytes == before);
            }
        } else {
            state = self.wait_while(state, SHUTDOWN_WAIT.saturating_sub(began.elapsed()), |it| {
                it.spool.bytes > 0 && (it.send_failure.cause.is_none() || it.in_memory != NO_COUNTS)
            });
        }
        if !std::mem::replace(&mut state.is_finished, true) {
            queue.settle(&state.in_memory, Err(Loss::Stopped));
        }
    }

    pub fn stats(&self) -> (SpoolStatus, Option<String>) {
        let state = self.lock();
        let causes = [&state.send_failure, &state.spool_failure].map(|it| it.cause.clone());
        (state.spool.clone(), causes.into_iter().flatten().reduce(|all, more| all + "; " + &more))
    }
}
