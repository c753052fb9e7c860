//! The opens on one kind of filesystem, with a queue and threads of their own, so that a mount that
//! stalls holds up no other kind.

use std::os::fd::RawFd;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use agent_common::gate::{Known, Look, ask};
use foldhash::HashMap;

use super::fanotify::Group;
use super::pool::Pool;
use super::request::Asker;
use crate::locks::lock;

/// A file that changed this lately will probably change again.
const SETTLING_SECONDS: u64 = 10;
const MAX_COUNTED_FILES: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Local,
    Network,
    Fuse,
}

impl Kind {
    pub const ALL: [Self; 3] = [Self::Local, Self::Network, Self::Fuse];

    pub fn name(self) -> &'static str {
        ["local", "network", "FUSE"][self as usize]
    }
}

/// A process that is held. Whoever takes it off the list answers it.
pub struct Waiter {
    pub descriptor: RawFd,
    pub began: Instant,
    pub deadline: Instant,
    /// If it waits for a scan, and not only for a signature's check.
    pub asker: Option<Arc<Asker>>,
}

pub struct Lane {
    pub kind: Kind,
    pub group: Group,
    pub waiters: Mutex<Vec<Waiter>>,
    /// Events that a reader is done with. It stands still while every reader is stuck.
    pub taken: AtomicU64,
    pub readers: AtomicUsize,
    /// Until then, readers beyond the first stay.
    pub stalled_until_ns: AtomicU64,
    /// Events that are being read or worked on, each with a descriptor.
    pub in_hand: AtomicUsize,
    /// Its filesystems aren't watched, since waiters couldn't be answered.
    pub is_open: AtomicBool,
    // Apart, so that no small file waits for large ones, and no process for what nobody waits for.
    pub small: Pool,
    pub large: Pool,
    pub background: Pool,
    pub markers: Pool,
    opens: Mutex<HashMap<u64, u16>>,
}

impl Lane {
    pub fn new(kind: Kind, group: Group) -> Self {
        Self {
            kind,
            group,
            waiters: Mutex::default(),
            taken: 0.into(),
            readers: 0.into(),
            stalled_until_ns: 0.into(),
            in_hand: 0.into(),
            is_open: false.into(),
            small: Pool::new("gate-small", 4),
            large: Pool::new("gate-large", 2),
            background: Pool::new("gate-background", 2),
            markers: Pool::new("gate-marker", 4),
            opens: Mutex::default(),
        }
    }

    /// One of [`ask`], for a file here. Another machine's writes pass none of our hooks.
    pub fn ask(&self, what: u64) -> u64 {
        what | if self.kind == Kind::Local { 0 } else { ask::DISTRUSTING }
    }

    /// Takes the waiter of that event off the list, unless its deadline has. `decide` says whether to
    /// allow it, and the event's descriptor must stay open meanwhile.
    pub fn release(&self, descriptor: RawFd, decide: impl FnOnce() -> bool) -> Option<bool> {
        let mut waiters = lock(&self.waiters);
        let position = waiters.iter().position(|it| it.descriptor == descriptor)?;
        waiters.swap_remove(position);
        drop(waiters);
        let allows = decide();
        self.group.answer(descriptor, allows).then_some(allows)
    }

    /// Counts an open of a file without writers, and says whether the file should now get a pass.
    /// Revoking one pass revokes all, so a file that may soon change must earn it.
    pub fn earns_pass(&self, look: &Look, needs_scan: bool, now_seconds: u64) -> bool {
        let has_lost_one = Known(look.known.0 | look.known_of_visible.0).has(Known::LOST_PASS);
        let needed = match () {
            () if has_lost_one => 256,
            () if needs_scan => 8,
            () if now_seconds.abs_diff(look.changed) < SETTLING_SECONDS => 4,
            () => return true,
        };
        let mut opens = lock(&self.opens);
        if opens.len() >= MAX_COUNTED_FILES {
            opens.clear();
        }
        // The address of a deleted file is soon another's.
        let key = look.visible ^ look.changed.rotate_left(48) ^ look.size.rotate_left(24);
        let count = opens.entry(key).or_default();
        *count += 1;
        *count >= needed && opens.remove(&key).is_some()
    }

    pub fn is_idle(&self) -> bool {
        !self.group.has_queue() && self.in_hand.load(Ordering::SeqCst) == 0
    }
}
