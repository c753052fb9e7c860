//! What a network sink has yet to deliver, within a cap. Everything passes through it, so a crash
//! finds no more in memory during an outage than at any other time.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::lane::{Lane, MEMORY_BYTES};
use super::record::Record;
use crate::control::status::SpoolStatus;
use crate::daemon::state_dir;
use crate::diagnostics::reason;
use crate::sink::queue::{Counts, NO_COUNTS, Rank};

/// Space comes free a segment at a time.
const SEGMENTS: u64 = 16;
/// In the order of sending.
const URGENT: usize = 0;
const USUAL: usize = 1;
const LANES: [&str; 2] = ["alerts", "events"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use its spool {}: {}; choose a writable --spool-dir, or set `spool=off`", path.display(), reason(source))]
    Unusable { path: PathBuf, source: io::Error },
    #[error("another agent is using its spool {}; give this one its own --spool-dir", .0.display())]
    Taken(PathBuf),
}

/// Lines to send together. They stay in the spool until they are settled.
pub struct Parcel {
    pub bytes: Vec<u8>,
    lane: usize,
}

/// What became of this run's lines.
pub struct Settled {
    pub delivered: Counts,
    pub dropped: Counts,
}

pub struct Spool {
    /// Alerts and summaries of losses, and then events.
    lanes: [Lane; 2],
    status: SpoolStatus,
    /// The last lines found no room.
    is_full: bool,
    _lock: Option<File>,
}

impl Spool {
    /// In a folder and up to a size, or else in memory.
    pub fn open(place: Option<(&Path, u64)>) -> Result<Self, Error> {
        let (folder, max_bytes) = place.unzip();
        let max_bytes = max_bytes.unwrap_or(2 * MEMORY_BYTES);
        let lane = |name, is_durable| Lane::new(name, folder, max_bytes / SEGMENTS, is_durable);
        let mut lanes = [lane(LANES[URGENT], true), lane(LANES[USUAL], false)];
        let lock = folder.map(|folder| take_over(folder, &mut lanes)).transpose()?.flatten();
        let status = SpoolStatus { max_bytes, ..SpoolStatus::default() };
        Ok(Self { lanes, status, is_full: false, _lock: lock })
    }

    /// Returns what found no room. The oldest lines stay, since they tell how an attack began.
    pub fn add<'a>(&mut self, records: impl Iterator<Item = Record<'a>>) -> Counts {
        let is_of = |rank| move |record: &Record| Rank::of(record.row) == rank;
        let (urgent, mut events): (Vec<_>, Vec<_>) = records.partition(is_of(Rank::Urgent));
        let mut lost = if self.append(&urgent, Rank::Urgent) { Vec::new() } else { urgent };
        if !self.append(&events, Rank::Lesser) {
            lost.extend(events.extract_if(.., |record| is_of(Rank::Lesser)(record)));
            if !self.append(&events, Rank::Grave) {
                lost.append(&mut events);
            }
        }
        self.is_full |= !lost.is_empty();
        counts_of(&lost)
    }

    /// All of them, if they fit in what that rank may fill, or none.
    fn append(&mut self, records: &[Record], rank: Rank) -> bool {
        let (lane, quarters, memory_bytes) = match rank {
            Rank::Lesser => (USUAL, 2, MEMORY_BYTES / 3 * 2),
            Rank::Grave => (USUAL, 3, MEMORY_BYTES),
            Rank::Urgent => (URGENT, 4, MEMORY_BYTES),
        };
        let mut bytes = Vec::new();
        records.iter().for_each(|record| record.write(&mut bytes));
        let (limit, sizes) = (self.status.max_bytes, self.lanes.each_ref().map(Lane::size));
        let more = bytes.len() as u64;
        records.is_empty()
            || (sizes[URGENT] + sizes[USUAL] + more <= limit
                && sizes[lane] + more <= limit / 4 * quarters
                && self.lanes[lane].append(&bytes, &counts_of(records), memory_bytes))
    }

    /// Up to `room` bytes, alerts first. The error has what was lost with an unreadable segment.
    pub fn next(&mut self, room: usize) -> Result<Option<Parcel>, Box<(io::Error, Counts)>> {
        let Some(lane) = self.lanes.iter().position(|lane| lane.unsent() > 0) else {
            return Ok(None);
        };
        self.lanes[lane].tidy();
        let segments = &mut self.lanes[lane].segments;
        let error = match segments.front_mut().map(|first| first.peek(room)).transpose() {
            Ok(bytes) => return Ok(bytes.map(|bytes| Parcel { bytes, lane })),
            Err(error) => error,
        };
        let is_passing =
            matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM));
        let mut lost = NO_COUNTS;
        if let Some(segment) = segments.pop_front_if(|_| !is_passing) {
            // How many lines it had is unknown.
            self.status.discarded += u64::from(segment.waiting.is_none());
            lost = segment.waiting.unwrap_or(NO_COUNTS);
            segment.remove();
        }
        Err(Box::new((error, lost)))
    }

    /// Takes a parcel out. `records` are its lines, with `None` for each damaged one.
    pub fn settle(
        &mut self,
        parcel: &Parcel,
        records: &[Option<usize>],
        is_delivered: bool,
    ) -> Settled {
        let mut settled = Settled { delivered: NO_COUNTS, dropped: NO_COUNTS };
        let lane = &mut self.lanes[parcel.lane];
        let Some(segment) = lane.segments.front_mut() else { return settled };
        segment.advance(parcel.bytes.len());
        let is_spent = segment.unsent() == 0;
        if let Some(waiting) = &mut segment.waiting {
            let counts = if is_delivered { &mut settled.delivered } else { &mut settled.dropped };
            for &row in records.iter().flatten() {
                if let Some(count) = waiting.get_mut(row).filter(|count| **count > 0) {
                    *count -= 1;
                    counts[row] += 1;
                }
            }
            // Only now is it known which kinds the damaged lines were of.
            let missing = waiting.iter_mut().zip(&mut settled.dropped).filter(|_| is_spent);
            missing.for_each(|(count, dropped)| *dropped += std::mem::take(count));
        } else {
            let recovered = records.iter().flatten().filter(|_| is_delivered).count();
            self.status.recovered += recovered as u64;
            self.status.discarded += (records.len() - recovered) as u64;
        }
        lane.tidy();
        self.is_full = false;
        settled
    }

    pub fn status(&self) -> SpoolStatus {
        SpoolStatus { bytes: self.lanes.iter().map(Lane::unsent).sum(), ..self.status }
    }

    pub fn has_alerts(&self) -> bool {
        self.lanes[URGENT].unsent() > 0
    }

    /// What would end with the process.
    pub fn in_memory(&self) -> Counts {
        let mut counts = NO_COUNTS;
        let segments = self.lanes.iter().flat_map(|lane| &lane.segments);
        for waiting in segments.filter(|it| it.is_in_memory()).filter_map(|it| it.waiting.as_ref())
        {
            counts.iter_mut().zip(waiting).for_each(|(all, more)| *all += more);
        }
        counts
    }

    pub fn failure(&self) -> Option<String> {
        let last = self.lanes.iter().filter_map(|lane| lane.failure.as_ref()).max();
        let of_disk = last.map(|(_, cause)| format!("its spool can't be written: {cause}"));
        of_disk.or(self.is_full.then(|| "its spool is full".into()))
    }
}

fn counts_of(records: &[Record]) -> Counts {
    let mut counts = NO_COUNTS;
    for record in records {
        counts.get_mut(record.row).into_iter().for_each(|count| *count += 1);
    }
    counts
}

pub fn is_segment_name(name: &str) -> bool {
    name.split_once('-').is_some_and(|(lane, _)| LANES.contains(&lane))
}

/// Returns the lock. A disk that is too full for the folder is no reason not to start.
fn take_over(folder: &Path, lanes: &mut [Lane]) -> Result<Option<File>, Error> {
    let unusable = |source| Error::Unusable { path: folder.into(), source };
    match state_dir::create(folder) {
        Err(error) if matches!(error.kind(), ErrorKind::StorageFull | ErrorKind::QuotaExceeded) => {
            return Ok(None);
        }
        created => created.map_err(unusable)?,
    }
    rustix::fs::accessat(
        rustix::fs::CWD,
        folder,
        rustix::fs::Access::WRITE_OK,
        rustix::fs::AtFlags::EACCESS,
    )
    .map_err(|errno| unusable(errno.into()))?;
    let lock = File::open(folder).map_err(unusable)?;
    lock.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => Error::Taken(folder.into()),
        TryLockError::Error(source) => unusable(source),
    })?;
    lanes.iter_mut().try_for_each(|lane| lane.inherit(folder)).map_err(unusable)?;
    Ok(Some(lock))
}
