//! One open on its way to a verdict, and the report of what came of it.

use std::fs::{File, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock};

use agent_common::gate::{Look, Witness};

use super::Guard;
use super::desk::Note;
use super::fanotify::Opening;
use super::lane::Lane;
use super::options::Fallback;
use super::status::Undecided;
use crate::descriptor;
use crate::event::{Malware, Occasion, Text};
use crate::scan::Finding;

/// A descriptor's share of a lane's room, until it is dropped.
pub struct InHand(pub Arc<Lane>);

impl InHand {
    pub fn new(lane: &Arc<Lane>) -> Self {
        lane.in_hand.fetch_add(1, Ordering::SeqCst);
        Self(lane.clone())
    }
}

impl Drop for InHand {
    fn drop(&mut self) {
        self.0.in_hand.fetch_sub(1, Ordering::SeqCst);
    }
}

/// Who opened a watched file.
pub struct Asker {
    pub pid: u32,
    pub occasion: Occasion,
    /// `None` if it is too long.
    pub path: Option<PathBuf>,
    pub mount_id: u32,
    pub time_ns: u64,
    pub witness: OnceLock<Option<Witness>>,
}

pub struct Request {
    pub opening: Opening,
    pub look: Look,
    /// Whether its process is on the list of waiters.
    pub is_held: bool,
    /// `None` if no scan of it is reported.
    pub asker: Option<Arc<Asker>>,
    pub earns_pass: bool,
    /// Last, so that the file is closed by the time that the lane is idle.
    pub hand: InHand,
}

/// The path of an open file, as its opener's mount namespace has it.
pub fn path_of(file: &File) -> Option<PathBuf> {
    std::fs::read_link(descriptor::path(file)).ok()
}

impl Asker {
    pub fn is_canary(&self) -> bool {
        self.pid == std::process::id()
    }

    /// It is best taken while the process is still held.
    fn witness(&self, guard: &Guard) -> Option<&Witness> {
        self.witness.get_or_init(|| guard.verdicts.witness(self.pid)).as_ref()
    }

    /// Root's `agent scan` must be able to read what it is to find. A process that has gone is left
    /// to the event loop.
    pub fn is_exempt(&self, guard: &Guard) -> bool {
        !self.is_canary()
            && self.witness(guard).is_some_and(|it| {
                it.is_in_scope == 0 || (it.is_agent != 0 && self.occasion == Occasion::Open)
            })
    }

    /// Whether to allow an open that has no verdict.
    pub fn allows_undecided(&self, guard: &Guard) -> bool {
        self.is_exempt(guard) || guard.desk.options.fallback == Fallback::Allow
    }

    pub fn report_undecided(&self, guard: &Guard, why: Undecided, is_denied: bool) {
        guard.desk.undecided[why as usize].add(1);
        if !self.is_exempt(guard) {
            self.report(guard, Err(why.name()), is_denied, None);
        }
    }

    /// With the metadata from before the scan, the file goes into the quarantine.
    pub fn report_find(
        self: Arc<Self>,
        guard: &Arc<Guard>,
        (file, hand): (File, InHand),
        (findings, scanned): (Vec<Finding>, Option<Metadata>),
        is_denied: bool,
    ) {
        if self.is_canary() {
            return guard.canary.note_find();
        }
        if self.is_exempt(guard) {
            return;
        }
        guard.desk.counts.found.add(1);
        guard.desk.counts.denied.add(is_denied.into());
        let Some(scanned) = scanned else {
            return self.report(guard, Ok(findings), is_denied, None);
        };
        let for_clerk = guard.clone();
        guard.clerk.run(move || {
            let (guard, seen) = (for_clerk, self.path.clone().unwrap_or_default());
            let path = guard.mounts.table().own_path(self.mount_id, &seen).unwrap_or(seen);
            let quarantined = guard.desk.quarantine(&path, &file, &scanned, &findings);
            self.report(&guard, Ok(findings), is_denied, quarantined);
            drop((file, hand));
        });
    }

    fn report(
        &self,
        guard: &Guard,
        findings: Result<Vec<Finding>, &'static str>,
        is_denied: bool,
        quarantined: Option<Result<String, String>>,
    ) {
        let bytes = self.path.as_ref().map(|path| path.as_os_str().as_bytes().to_vec());
        let path = Text { truncated: bytes.is_none(), bytes: bytes.unwrap_or_default() };
        let note = Note::Malware {
            what: Malware { occasion: self.occasion, path, is_denied, findings, quarantined }
                .into(),
            pid: self.pid,
            head: self.witness(guard).map(|it| it.head.into()),
            time_ns: self.time_ns,
        };
        guard.desk.counts.alerts_lost.add(guard.desk.notes.try_send(note).is_err().into());
    }
}
