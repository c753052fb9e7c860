//! Divides the second half of the ring among accounts, and each account's part among its kinds of
//! record, so that one sender's flood can't crowd out the others.
//!
//! A share is a multiple of the room that is still free, like the dynamic buffer threshold of a
//! network switch. So it shrinks as the ring fills, and a new sender always finds some room.

use agent_common::account::Account;
use agent_common::kind::{Kind, Priority};
use aya_ebpf::bindings::{BPF_NOEXIST, BPF_RB_CONS_POS, BPF_RB_PROD_POS};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, LruHashMap};

use crate::bpf::atomic;
use crate::bpf::settings::{self, field};
use crate::kernel::account;
use crate::kernel::task::{Task, cgroup_serial};
use crate::maps::global::{EVENTS, element};

/// A bit for each kind that a rule watches.
#[map]
static RULED_KINDS: Array<u64> = Array::with_max_entries(1, 0);

/// How much has been put into the ring under one key, and is estimated to be unread.
#[repr(C)]
struct Backlog {
    amount: u64,
    /// The positions in the ring between which it lies.
    first: u64,
    last: u64,
}

type Backlogs = LruHashMap<[u64; 2], Backlog>;

/// Unread bytes, by payer and share. Whole keys are compared, and an eviction only resets a count.
#[map]
static SHARES: Backlogs = LruHashMap::with_max_entries(2048, 0);

/// Unread records, by pid and kind. They have their own map, so that forking can't evict the
/// shares.
#[map]
static SENDERS: Backlogs = LruHashMap::with_max_entries(2048, 0);

/// A process with fewer unread records of a kind counts as quiet. An account's quiet and noisy
/// processes have separate shares.
const QUIET_RECORDS: u64 = 32;
/// The least size that a record is assumed to have, so that one whose length isn't known yet is
/// treated like the others.
const USUAL_BYTES: u64 = 512;
/// The share that holds all of a payer's records.
const TOTAL: u64 = u64::MAX;
/// Marks a payer that is a cgroup and not an [`Account`].
const NO_ACCOUNT: u64 = 1 << 63;

/// A kind with its priority, since a program can't look one up by the other at run time.
#[derive(Clone, Copy)]
pub struct Class(u32);

impl Class {
    #[inline(always)]
    pub const fn of(kind: Kind) -> Self {
        Self((kind.spec().priority as u32) << 8 | kind as u32)
    }

    #[inline(always)]
    fn kind(self) -> u64 {
        (self.0 & 63).into()
    }

    #[inline(always)]
    fn is(self, kind: Kind) -> bool {
        self.kind() == kind as u64
    }

    #[inline(always)]
    fn is_at_least(self, priority: Priority) -> bool {
        self.0 >> 8 >= priority as u32
    }

    /// Whether a rule watches this kind.
    #[inline(always)]
    pub fn is_ruled(self) -> bool {
        element(&RULED_KINDS, 0).is_some_and(|kinds| *kinds >> self.kind() & 1 != 0)
    }
}

/// Who is charged for a task's records: its account. Root's services, and its containers that share
/// the host's pid namespace, are told apart by their cgroups.
#[inline(always)]
fn payer(task: Task) -> u64 {
    let account = account::of(task);
    if account != Account::ROOT {
        return account.0;
    }
    NO_ACCOUNT | task.follow(field!(TaskCgroups)).map_or(0, cgroup_serial)
}

/// The entry for a key, reduced by what the agent has read since. That part is estimated as if the
/// records were evenly spread.
#[inline(never)]
#[expect(clippy::mut_from_ref, reason = "the map is only a handle to the kernel's memory")]
fn backlog(map: &'static Backlogs, owner: u64, share: u64) -> Option<&'static mut Backlog> {
    let key = [owner, share];
    if map.get_ptr(key).is_none() {
        // If another CPU was first, its entry serves.
        let _ = map.insert(key, Backlog { amount: 0, first: 0, last: 0 }, BPF_NOEXIST.into());
    }
    // SAFETY: the value lives while the program runs. A race with another CPU can only miscount.
    let backlog = unsafe { &mut *map.get_ptr_mut(key)? };
    let (read, first, last) = (EVENTS.query(BPF_RB_CONS_POS.into()), backlog.first, backlog.last);
    if read >= last {
        (backlog.amount, backlog.first) = (0, EVENTS.query(BPF_RB_PROD_POS.into()));
    } else if read > first {
        let left = backlog.amount.wrapping_mul(last - read).checked_div(last - first);
        (backlog.amount, backlog.first) = (left.unwrap_or(0), read);
    }
    Some(backlog)
}

impl Backlog {
    #[inline(always)]
    fn add(&mut self, amount: u64, end: u64) {
        atomic::add(&mut self.amount, amount);
        self.last = end;
    }
}

/// Whether the current task may add a record, which is then charged to it. With zero `bytes`,
/// nothing is charged.
#[inline(always)]
pub fn take(class: Class, bytes: usize) -> bool {
    take_share(class.0, bytes as u32) != 0
}

/// A global function, so that the verifier checks it once for all of a program's records.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn take_share(class: u32, bytes: u32) -> u32 {
    // If a backlog can't be looked up, the record is let through.
    try_take(Class(class), bytes.into()).unwrap_or(true).into()
}

#[inline(always)]
fn try_take(class: Class, bytes: u64) -> Option<bool> {
    let task = Task::current()?;
    // A packet has nothing to do with the task that it interrupts.
    let (payer, sender) = if class.is(Kind::PortScan) {
        (NO_ACCOUNT >> 1, 0)
    } else if class.is(Kind::Exec) || class.is(Kind::Script) || class.is(Kind::Exit) {
        // A process sends few of these itself. A flood of them is caused by its parent.
        (payer(task), task.parent().map_or(0, Task::pid))
    } else {
        (payer(task), task.pid())
    };
    let of_sender = backlog(&SENDERS, sender.into(), class.kind())?;
    let is_quiet = of_sender.amount < QUIET_RECORDS * USUAL_BYTES;
    let of_kind = backlog(&SHARES, payer, class.kind() << 1 | u64::from(is_quiet))?;
    let of_all = backlog(&SHARES, payer, TOTAL)?;

    let is_urgent = class.is_at_least(Priority::Denial);
    let is_watched = is_urgent || class.is_ruled();
    let written = EVENTS.query(BPF_RB_PROD_POS.into());
    let unread = written.saturating_sub(EVENTS.query(BPF_RB_CONS_POS.into()));
    let needed = bytes.max(USUAL_BYTES);
    let free = settings::ring_bytes().saturating_sub(unread + needed);
    let for_kind = match () {
        () if is_urgent => free,
        () if is_watched || class.is_at_least(Priority::Lifecycle) => free / 2,
        () => free / 4,
    };
    let for_all = if is_watched && is_quiet { free * 4 } else { free * 2 };
    let fits = of_kind.amount + needed <= for_kind && of_all.amount + needed <= for_all;
    // An announcement is charged once it is in the ring.
    if bytes != 0 && (fits || class.is(Kind::Place) || class.is(Kind::Cgroup)) {
        of_sender.add(USUAL_BYTES, written + bytes);
        of_kind.add(bytes, written + bytes);
        of_all.add(bytes, written + bytes);
    }
    Some(fits)
}
