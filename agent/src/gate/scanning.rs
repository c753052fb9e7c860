//! Scans a file unless its verdict is known, and finishes in the background what an open couldn't
//! wait for.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_base::locks::lock;
use agent_base::shares::Quota;
use agent_common::gate::{FileInfo, command};
use agent_scan::{Job, Outcome, Scan, Skip};
use foldhash::{HashMap, HashSet};

use super::alerts;
use super::cache_entry::{CacheEntry, is_cacheable};
use super::opener::Opener;
use super::request::{Class, Request};
use super::shared::Shared;

const MAX_NOTES: usize = 16_384;
/// Each keeps a descriptor open while it waits.
const MAX_RESUMED: usize = 256;
/// It runs at idle priority, and the file may be huge.
const TIME_TO_FINISH: Duration = Duration::from_secs(6 * 60 * 60);

struct Note {
    claimed: FileInfo,
    epoch: u64,
    /// The path and the owner, if the outcome holds only for them.
    name: Option<(PathBuf, u32)>,
    outcome: Outcome,
}

/// The outcomes that the kernel's cache can't hold: all but "clean under any name".
pub struct Notes {
    by_inode: Mutex<HashMap<u64, Note>>,
    /// The inodes whose scans are being finished.
    resumed: Mutex<HashSet<u64>>,
    slots: Quota,
}

impl Default for Notes {
    fn default() -> Self {
        Self {
            by_inode: Mutex::default(),
            resumed: Mutex::default(),
            slots: Quota::new(MAX_RESUMED),
        }
    }
}

pub fn scan(entry: CacheEntry, path: &Path, mut job: Job) -> Scan {
    let (context, notes) = (&entry.shared.context, &entry.shared.notes.by_inode);
    let criteria = context.criteria();
    let claimed = match entry.info(command::CLAIM) {
        Ok(claimed) => claimed,
        Err(error) => return Skip::from(error).into(),
    };
    let wanted = criteria.scanner.as_ref().filter(|_| !claimed.state.is_clean(criteria.scan_epoch));
    let Some(scanner) = wanted else {
        return Scan { outcome: Outcome::Clean, is_name_bound: false };
    };
    let name = entry.file.metadata().ok().map(|it| (path.to_owned(), it.uid()));
    let holds = |note: &&Note| {
        (note.epoch, note.claimed.size) == (criteria.scan_epoch, claimed.size)
            && claimed.state.continues(note.claimed.state)
            && (note.name.is_none() || note.name == name)
            && (note.outcome != Outcome::Skipped(Skip::Paused) || job.patience.is_some())
    };
    if let Some(note) =
        lock(notes).get(&claimed.inode).filter(holds).filter(|_| is_cacheable(&claimed))
    {
        return Scan { outcome: note.outcome.clone(), is_name_bound: note.name.is_some() };
    }

    // A file that is open for writing is scanned at every open, so no open waits for much of it.
    job.patience = job.patience.map(|it| if is_cacheable(&claimed) { it } else { Duration::ZERO });
    job.is_cached = true;
    let scan = scanner.scan(entry.file, job);
    context.counts.clean.add((scan.outcome == Outcome::Clean).into());
    match &scan.outcome {
        Outcome::Clean if !scan.is_name_bound => {
            entry.commit(&claimed, &criteria, |it| it.as_clean(criteria.scan_epoch));
        }
        Outcome::Clean | Outcome::Found(_) | Outcome::Skipped(Skip::Partial(_) | Skip::Paused)
            if name.is_some() && entry.info_if_unchanged(&claimed).is_some() =>
        {
            let (name, outcome) = (name.filter(|_| scan.is_name_bound), scan.outcome.clone());
            let mut notes = lock(notes);
            if notes.len() >= MAX_NOTES {
                notes.clear();
            }
            notes
                .insert(claimed.inode, Note { claimed, epoch: criteria.scan_epoch, name, outcome });
        }
        _ => {}
    }
    scan
}

/// Scans all of a file whose scan was paused. If that can't start now, the next open tries again.
pub fn resume(shared: &Arc<Shared>, request: &Request, opener: &Arc<Opener>) -> Option<()> {
    let entry = CacheEntry { shared, file: &request.file, group: &request.group };
    let inode = entry.info(command::DESCRIBE).ok().filter(is_cacheable)?.inode;
    let (slot, file) =
        (shared.notes.slots.admit(request.slot.share)?, request.file.try_clone().ok()?);
    lock(&shared.notes.resumed).insert(inode).then_some(())?;
    let (for_job, group, opener) = (shared.clone(), request.group.clone(), opener.clone());
    shared.queue.pools[Class::Resumed as usize].run(slot.share, move || {
        let (shared, path, _slot) = (&*for_job, opener.path.clone().unwrap_or_default(), slot);
        let mut job = Job::new(&path, TIME_TO_FINISH);
        job.is_idle = true;
        let (metadata, entry) =
            (file.metadata().ok(), CacheEntry { shared, file: &file, group: &group });
        let scan = shared.context.catch_panic(|| scan(entry, &path, job));
        lock(&shared.notes.resumed).remove(&inode);
        if let Some(Scan { outcome: Outcome::Found(findings), .. }) = scan {
            alerts::report_finding(shared, &opener, &file, (&findings, metadata.as_ref()), false);
        }
    });
    Some(())
}
