//! The thread that sends a spool's lines, and backs off while the receiver fails.
//!
//! A refusal may be the fault of a line or of the receiver. So the sender probes with the lines
//! behind the refused one, and sets that aside only if it was refused both before and after the
//! receiver accepted another.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::error::Error;
use super::shorten::shorten;
use super::spooler::Spooler;
use super::transport::Transport;
use crate::loss::Loss;
use crate::spool::{Chunk, Record, Spool, Unreadable};

const MAX_CHUNK_BYTES: usize = 512 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// A receiver that refuses is up, and good lines may be waiting behind the bad ones.
const MAX_PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);
/// A longer `Retry-After` is cut to this.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// How many lines are probed between two pauses.
const MIN_PROBES: u32 = 2;
const MAX_PROBES: u32 = 32;
/// How often in a row a suspect line must be refused. One refusal could be a receiver that fails
/// now and then.
const REFUSALS_TO_SET_ASIDE: u32 = 3;

pub struct Sender {
    spooler: Arc<Spooler>,
    transport: Box<dyn Transport>,
    line_bytes: usize,
    /// The size of the next chunk. Halving it finds a receiver's limit, or the line that it
    /// refuses.
    chunk_bytes: usize,
    /// Refusals of suspect lines since the receiver last accepted a line.
    refusals: u32,
    /// Failed attempts since the receiver last accepted a line.
    failures: u32,
    /// Until then, a few events wait for more.
    not_before: Instant,
}

impl Sender {
    pub fn new(spooler: Arc<Spooler>, transport: Box<dyn Transport>, line_bytes: usize) -> Self {
        let (chunk_bytes, not_before) = (MAX_CHUNK_BYTES, Instant::now());
        Self { spooler, transport, line_bytes, chunk_bytes, refusals: 0, failures: 0, not_before }
    }

    pub fn run(mut self) {
        loop {
            self.spooler.progress.wait_for_work(self.not_before, self.chunk_bytes);
            if let Err(error) = self.attempt() {
                self.spooler.progress.note_attempt(Some(error.to_string()));
                let asked = error.retry_after().unwrap_or_default().min(MAX_RETRY_AFTER);
                let most = if error.blames_content() { MAX_PAUSE_AFTER_REFUSAL } else { MAX_PAUSE };
                thread::sleep(pause(self.failures, most).max(asked));
                self.failures = self.failures.saturating_add(1);
            }
        }
    }

    fn attempt(&mut self) -> Result<(), Error> {
        let Some(chunk) = self.next()? else { return Ok(()) };
        match self.send(&chunk) {
            Ok(()) => {
                self.chunk_bytes =
                    (self.chunk_bytes + self.chunk_bytes / 8 + 1024).min(MAX_CHUNK_BYTES);
                // After a large chunk more is probably waiting, so don't linger.
                let is_full = chunk.bytes.len() >= self.chunk_bytes / 2;
                self.not_before = Instant::now() + self.transport.linger() * u32::from(!is_full);
            }
            // Over a slow link, the same chunk would time out for ever.
            Err(error) if error.is_timeout() => {
                self.chunk_bytes = chunk.bytes.len() / 2;
                return Err(error);
            }
            Err(error) if !error.may_blame_content() => return Err(error),
            Err(_) if !chunk.is_one_line() => self.chunk_bytes = chunk.bytes.len() / 2,
            Err(error) if !chunk.is_suspect => return self.probe(&chunk, error),
            Err(error) => {
                self.refusals = self.refusals.saturating_add(1);
                if self.refusals >= REFUSALS_TO_SET_ASIDE {
                    self.set_aside(&chunk, &error);
                }
            }
        }
        Ok(())
    }

    fn next(&self) -> Result<Option<Chunk>, Error> {
        let count = |it: &Unreadable| self.spooler.queue.settle(&it.1, Err(Loss::Damaged));
        let next = self.spooler.with_spool(|spool| spool.next(self.chunk_bytes).inspect_err(count));
        next.map_err(|unreadable| Error::SpoolUnreadable(unreadable.0))
    }

    /// Removes the chunk from the spool if the receiver accepts it.
    fn send(&mut self, chunk: &Chunk) -> Result<(), Error> {
        let lines: Vec<_> = chunk.records().collect();
        let rows: Vec<_> = lines.iter().map(|line| Some(line.as_ref()?.row)).collect();
        let mut records: Vec<Record> = lines.into_iter().flatten().collect();
        for record in records.iter_mut().filter(|it| it.text.len() > self.line_bytes) {
            record.text = shorten(&record.text, self.line_bytes).into();
        }
        let mut lost = 0;
        if !records.is_empty() {
            match self.transport.send(&records) {
                Err(error @ Error::Dropped { count, .. }) => {
                    lost = count;
                    self.spooler.progress.warn_of_drops(&error);
                }
                outcome => outcome?,
            }
            self.spooler.progress.note_attempt(None);
            (self.failures, self.refusals) = (0, 0);
        }
        let queue = &self.spooler.queue;
        // Count under the spool's lock, so that whoever sees it empty also sees the final counts.
        self.spooler.with_spool(|spool| {
            let mut settled = spool.settle(chunk, &rows);
            // The receiver doesn't say which it dropped, so they are charged to the first kinds.
            let dropped = settled.lines.each_mut().map(|lines| {
                let count = lost.min(*lines);
                (lost, *lines) = (lost - count, *lines - count);
                count
            });
            queue.settle(&dropped, Err(Loss::Refused));
            queue.settle(&settled.lines, Ok(()));
            queue.settle(&settled.damaged, Err(Loss::Damaged));
        });
        Ok(())
    }

    /// Sends lines that haven't been refused yet, one at a time, until one is accepted.
    fn probe(&mut self, refused: &Chunk, refusal: Error) -> Result<(), Error> {
        self.spooler.with_spool(|spool| spool.note_refusal(refused));
        // A wrong password must not turn into a storm of logins.
        let most = if refusal.blames_content() { MAX_PROBES } else { MIN_PROBES };
        for _ in 0..2u32.saturating_pow(self.failures).clamp(MIN_PROBES, most) {
            let Some(probe) = self.spooler.with_spool(Spool::next_probe) else { break };
            match self.send(&probe) {
                Err(error) if error.may_blame_content() => {
                    self.spooler.with_spool(|spool| spool.note_refusal(&probe));
                }
                outcome => return outcome,
            }
        }
        Err(refusal)
    }

    fn set_aside(&mut self, chunk: &Chunk, refusal: &Error) {
        let Spooler { queue, progress, .. } = &*self.spooler;
        self.spooler.with_spool(|spool| {
            let (settled, file) = spool.set_aside(chunk);
            queue.settle(&settled.lines, Err(Loss::Refused));
            queue.settle(&settled.damaged, Err(Loss::Damaged));
            progress.warn_of_refusal(refusal, file);
        });
        // If the disk didn't take the line, the spool's thread tries again.
        queue.interrupt();
    }
}

/// Exponential backoff, with jitter so that many hosts don't return to a receiver all at once.
fn pause(failures: u32, most: Duration) -> Duration {
    let longest = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(most);
    longest / 2 + longest / 2 * (getrandom::u32().unwrap_or(0) % 1000) / 1000
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pauses_double_up_to_half_a_minute() {
        for (failures, most_ms) in [(0, 250), (1, 500), (4, 4000), (7, 30_000), (u32::MAX, 30_000)]
        {
            assert!((most_ms / 2..=most_ms).contains(&pause(failures, MAX_PAUSE).as_millis()));
        }
    }
}
