//! Sends the spool's lines until the receiver has them, and backs off while it fails.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::record::{self, Record};
use super::shorten::shorten;
use super::spool::Parcel;
use super::{Error, Shared, Transport};

const MAX_PARCEL_BYTES: usize = 512 << 10;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const MAX_PAUSE: Duration = Duration::from_secs(30);
/// The most that a receiver may ask for.
const MAX_ASKED_PAUSE: Duration = Duration::from_secs(300);
const MAX_CREDIT: usize = 100;
/// These take most of a minute.
const ATTEMPTS_WITHOUT_CREDIT: u32 = 9;

pub struct Sender {
    shared: Arc<Shared>,
    transport: Box<dyn Transport>,
    line_bytes: usize,
    /// For the next parcel. Halving it finds a receiver's limit, or the line that it refuses.
    room: usize,
    /// How many refused lines may be dropped at once. Accepted lines earn it, so a receiver that
    /// refuses everything, as a misconfigured one does, can't empty the spool.
    credit: usize,
    /// Since the spool last moved.
    failures: u32,
    not_before: Instant,
}

impl Sender {
    pub(super) fn new(
        shared: Arc<Shared>,
        transport: Box<dyn Transport>,
        line_bytes: usize,
    ) -> Self {
        let (room, not_before) = (MAX_PARCEL_BYTES, Instant::now());
        Self { shared, transport, line_bytes, room, credit: 0, failures: 0, not_before }
    }

    pub fn run(mut self) {
        loop {
            self.shared.progress.wait_for_work(self.not_before, self.room);
            if let Err(error) = self.attempt() {
                self.shared.progress.note_attempt(Some(error.to_string()));
                let asked = error.asked_pause().unwrap_or_default().min(MAX_ASKED_PAUSE);
                thread::sleep(pause(self.failures).max(asked));
                self.failures = self.failures.saturating_add(1);
            }
        }
    }

    fn attempt(&mut self) -> Result<(), Error> {
        let queue = &self.shared.queue;
        let next = self.shared.with_spool(|spool| {
            spool.next(self.room).inspect_err(|unreadable| queue.settle(&unreadable.1, false))
        });
        let Some(parcel) = next.map_err(|unreadable| Error::Unreadable(unreadable.0))? else {
            return Ok(());
        };
        let lines: Vec<_> = record::lines(&parcel.bytes).map(Record::read).collect();
        let rows: Vec<_> = lines.iter().map(|line| Some(line.as_ref()?.row)).collect();
        let mut records: Vec<_> = lines.into_iter().flatten().collect();
        for record in records.iter_mut().filter(|it| it.text.len() > self.line_bytes) {
            record.text = shorten(&record.text, self.line_bytes).into();
        }
        match if records.is_empty() { Ok(()) } else { self.transport.send(&records) } {
            Ok(()) => {
                self.shared.progress.note_attempt(None);
                self.credit = (self.credit + records.len()).min(MAX_CREDIT);
                self.room = (self.room + self.room / 8 + 1024).min(MAX_PARCEL_BYTES);
                self.settle(&parcel, &rows, true);
            }
            // Over a slow link, the same parcel would time out for ever.
            Err(error) if error.is_timeout() => {
                self.room = parcel.bytes.len() / 2;
                return Err(error);
            }
            Err(error) if !error.blames_content() => return Err(error),
            Err(_) if records.len() > 1 => self.room = parcel.bytes.len() / 2,
            Err(error) if self.credit == 0 && self.failures + 1 < ATTEMPTS_WITHOUT_CREDIT => {
                return Err(error);
            }
            Err(error) => {
                self.shared.progress.note_attempt(Some(error.to_string()));
                self.credit = self.credit.saturating_sub(1);
                self.settle(&parcel, &rows, false);
            }
        }
        Ok(())
    }

    fn settle(&mut self, parcel: &Parcel, rows: &[Option<usize>], is_delivered: bool) {
        let queue = &self.shared.queue;
        // The tallies first, for whoever waits for an empty spool and then reads them.
        self.shared.with_spool(|spool| {
            let settled = spool.settle(parcel, rows, is_delivered);
            queue.settle(&settled.delivered, true);
            queue.settle(&settled.dropped, false);
        });
        self.failures = 0;
        // A parcel that was cut to size has more behind it.
        let is_full = parcel.bytes.len() >= self.room / 2;
        self.not_before = Instant::now() + self.transport.linger() * u32::from(!is_full);
    }
}

/// Partly random, so that a fleet doesn't return to its receiver all at once.
pub(super) fn pause(failures: u32) -> Duration {
    let longest = FIRST_PAUSE.saturating_mul(2u32.saturating_pow(failures)).min(MAX_PAUSE);
    longest / 2 + longest / 2 * (getrandom::u32().unwrap_or(0) % 1000) / 1000
}
