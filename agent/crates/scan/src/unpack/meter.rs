//! The limits of one scan on time, and on what it unpacks.

use std::cell::{Cell, RefCell};
use std::io::{self, Read};
use std::time::Instant;

use crate::job::{Job, Skip, WHOLE_BYTES};
use crate::search::Deadline;

/// A compressed tar takes two levels.
pub const MAX_DEPTH: usize = 16;
const MAX_MEMBERS: u64 = 200_000;
/// All levels together may unpack to this much, and [`EXPANSION`] times the file's size.
const BASE_BYTES: u64 = 512 << 20;
const EXPANSION: u64 = 200;
/// What a member counts for at least, since its search has a fixed cost.
const MEMBER_BYTES: u64 = 16 << 10;

pub struct Meter {
    pub deadline: Deadline,
    pause_at: Option<Instant>,
    max_bytes: u64,
    limit: u64,
    bytes: Cell<u64>,
    members: Cell<u64>,
    /// Why nothing more is unpacked.
    stop: RefCell<Option<Skip>>,
}

impl Meter {
    pub fn new(job: &Job) -> Self {
        let now = Instant::now();
        Self {
            deadline: Deadline(now + job.timeout),
            pause_at: job.patience.map(|patience| now + patience),
            max_bytes: job.max_bytes,
            limit: job.size.saturating_mul(EXPANSION).saturating_add(BASE_BYTES),
            bytes: 0.into(),
            members: 0.into(),
            stop: None.into(),
        }
    }

    /// Fails once the deadline has passed, or the waiting process's patience has run out.
    pub fn check_time(&self) -> Result<(), Skip> {
        self.deadline.check()?;
        if self.pause_at.is_some_and(|at| Instant::now() >= at) {
            Err(Skip::Paused)
        } else {
            Ok(())
        }
    }

    pub fn stopped(&self) -> Option<Skip> {
        self.stop.borrow().clone()
    }

    pub fn stop(&self, why: Skip) {
        self.stop.borrow_mut().get_or_insert(why);
    }

    pub fn count_member(&self) -> io::Result<()> {
        self.members.set(self.members.get() + 1);
        self.check()
    }

    fn check(&self) -> io::Result<()> {
        let (bytes, members) = (self.bytes.get(), self.members.get());
        let checked = match () {
            () if bytes > self.max_bytes => Err(Skip::Outgrown(bytes)),
            () if bytes > self.limit => {
                Err(Skip::Partial(format!("it unpacks to over {} MiB", self.limit >> 20)))
            }
            () if members > MAX_MEMBERS => {
                Err(Skip::Partial(format!("it has over {MAX_MEMBERS} members")))
            }
            () if bytes.max(members * MEMBER_BYTES) > WHOLE_BYTES => self.check_time(),
            () => self.deadline.check().map_err(Skip::from),
        };
        checked.unwrap_or_else(|why| self.stop(why));
        if self.stop.borrow().is_some() { Err(io::ErrorKind::Other.into()) } else { Ok(()) }
    }
}

/// Counts what is read from a member. After an error it fails again, which a decoder may not.
pub struct Metered<'a> {
    input: &'a mut dyn Read,
    meter: &'a Meter,
    pub has_failed: bool,
}

impl<'a> Metered<'a> {
    pub fn new(input: &'a mut dyn Read, meter: &'a Meter) -> Self {
        Self { input, meter, has_failed: false }
    }
}

impl Read for Metered<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.has_failed {
            return Err(io::ErrorKind::InvalidData.into());
        }
        let room = out.len().min(1 << 20);
        let read = self.meter.check().and_then(|()| self.input.read(&mut out[..room]));
        self.has_failed = read.is_err();
        read.inspect(|&count| self.meter.bytes.set(self.meter.bytes.get() + count as u64))
    }
}
