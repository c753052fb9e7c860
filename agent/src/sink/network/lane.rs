//! Records in their order, over a series of segments. Alerts have one lane, and events another.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::segment::{Segment, VERSION};
use crate::daemon::state_dir;
use crate::diagnostics::reason;
use crate::sink::queue::Counts;

/// For records that the disk doesn't take.
pub const MEMORY_BYTES: u64 = 1 << 20;
const MEMORY_SEGMENT_BYTES: u64 = 64 << 10;
/// From a failed write to the next attempt.
const DISK_PAUSE: Duration = Duration::from_secs(1);

pub struct Lane {
    /// The start of its files' names.
    name: &'static str,
    /// `None` keeps it in memory.
    folder: Option<PathBuf>,
    segment_bytes: u64,
    /// It waits for the disk after each write.
    is_durable: bool,
    pub segments: VecDeque<Segment>,
    last_number: u64,
    /// When and why the last write failed.
    pub failure: Option<(Instant, String)>,
}

impl Lane {
    pub fn new(
        name: &'static str,
        folder: Option<&Path>,
        segment_bytes: u64,
        is_durable: bool,
    ) -> Self {
        let (folder, segments) = (folder.map(Path::to_owned), VecDeque::new());
        Self { name, folder, segment_bytes, is_durable, segments, last_number: 0, failure: None }
    }

    /// Takes over what earlier runs have left.
    pub fn inherit(&mut self, folder: &Path) -> io::Result<()> {
        let mut found = Vec::new();
        for entry in fs::read_dir(folder)? {
            let path = entry?.path();
            let name = path.file_name().and_then(|name| name.to_str()?.strip_prefix(self.name));
            let number = name.and_then(|rest| rest.strip_prefix('-')?.parse::<u32>().ok());
            found.extend(number.map(|number| (number, path.clone())));
        }
        found.sort();
        for (number, path) in found {
            self.last_number = number.into();
            match Segment::inherit(path.clone()) {
                Ok(Some(segment)) => self.segments.push_back(segment),
                Ok(None) => log::warn!(
                    "{} is not of spool version {VERSION}, so it stays unsent; run the agent that wrote it, or delete it",
                    path.display()
                ),
                Err(error) => log::warn!(
                    "cannot read {}: {}; it stays unsent until you repair or delete it",
                    path.display(),
                    reason(&error)
                ),
            }
        }
        self.tidy();
        Ok(())
    }

    pub fn size(&self) -> u64 {
        self.segments.iter().map(Segment::size).sum()
    }

    pub fn unsent(&self) -> u64 {
        self.segments.iter().map(Segment::unsent).sum()
    }

    /// False if neither the disk nor the memory has room. That is full at `memory_bytes`.
    pub fn append(&mut self, records: &[u8], counts: &Counts, memory_bytes: u64) -> bool {
        let is_resting = self.failure.as_ref().is_some_and(|(when, _)| when.elapsed() < DISK_PAUSE);
        if let Some(folder) = self.folder.clone().filter(|_| !is_resting) {
            let written = self.append_to_disk(&folder, records, counts);
            self.failure = written.err().map(|error| (Instant::now(), reason(&error)));
            if self.failure.is_none() {
                return true;
            }
        }
        let in_memory = self.segments.iter().filter(|it| it.is_in_memory());
        if in_memory.map(|it| it.length).sum::<u64>() >= memory_bytes {
            return false;
        }
        if self.tail(true, MEMORY_SEGMENT_BYTES).is_none() {
            self.push(Segment::in_memory());
        }
        self.segments.back_mut().is_some_and(|tail| tail.append(records, counts, false).is_ok())
    }

    fn append_to_disk(&mut self, folder: &Path, records: &[u8], counts: &Counts) -> io::Result<()> {
        let is_durable = self.is_durable;
        if let Some(tail) = self.tail(false, self.segment_bytes) {
            return tail.append(records, counts, is_durable);
        }
        state_dir::create(folder)?;
        self.last_number += 1;
        let name = format!("{}-{:010}", self.name, self.last_number);
        let mut segment = Segment::create(folder.join(name))?;
        let written = segment.append(records, counts, is_durable);
        match written {
            Ok(()) => self.push(segment),
            Err(_) => segment.remove(),
        }
        if written.is_ok() && is_durable {
            // The new name must outlast a power cut too. Not every file system can promise that.
            let _ = File::open(folder).and_then(|folder| folder.sync_all());
        }
        written
    }

    /// The last segment, if it can take more.
    fn tail(&mut self, is_in_memory: bool, limit: u64) -> Option<&mut Segment> {
        let is_fit = |it: &Segment| it.is_growing && it.is_in_memory() == is_in_memory;
        self.segments.back_mut().filter(|it| is_fit(it) && it.length < limit)
    }

    fn push(&mut self, segment: Segment) {
        self.segments.back_mut().into_iter().for_each(Segment::seal);
        self.tidy();
        self.segments.push_back(segment);
    }

    /// Removes the segments that have been sent, but for an emptied file that is still in use.
    pub fn tidy(&mut self) {
        let is_spent = |it: &mut Segment| it.unsent() == 0 && (!it.is_growing || it.length > 0);
        while let Some(segment) = self.segments.pop_front_if(is_spent) {
            segment.remove();
        }
    }
}
