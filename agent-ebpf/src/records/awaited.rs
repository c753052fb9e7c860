//! Links a hook that runs before an operation to the return probe that sees its result.
//!
//! A thread's entry is in an array, at the index that its id gives. While another thread holds that
//! index, the entry spills into a hash table, in which each account has a quota.

use agent_common::kind::Kind;
use agent_common::records::{LocalEnd, Outcome};
use aya_ebpf::bindings::{BPF_F_NO_PREALLOC, BPF_NOEXIST};
use aya_ebpf::macros::map;
use aya_ebpf::maps::{HashMap, LruHashMap};

use crate::bpf::atomic::{self, compare_swap, load, release};
use crate::kernel::account;
use crate::kernel::task::{Task, current_tid};
use crate::maps::global::Global;
use crate::ring;

const ENTRIES: usize = 4096;
const MAX_SPILLED: u32 = 16 * 1024;
const MAX_SPILLED_OF_ACCOUNT: i64 = 2048;
const MINUS_ONE: u64 = u64::MAX;

/// What a hook saves for its return probe. Addresses in it must have gone through `as_number`.
pub type Kept = [u64; 3];
pub const NOTHING: Kept = [0; 3];

#[repr(C)]
struct Wait {
    /// The thread and the kind, or zero. Only that thread touches the rest.
    owner: u64,
    kept: Kept,
}

#[repr(C)]
struct Entry {
    wait: Wait,
    /// How many threads of this index are in [`SPILLED`].
    spilled: u64,
}

#[repr(C)]
struct Spilled {
    wait: Wait,
    account: u64,
}

#[unsafe(no_mangle)]
static AWAITED: Global<[Entry; ENTRIES]> = Global::zeroed();

/// The entries that found their place in [`AWAITED`] taken, by thread id.
#[map]
static SPILLED: HashMap<u32, Spilled> = HashMap::with_max_entries(MAX_SPILLED, BPF_F_NO_PREALLOC);

/// How many spilled entries each account has. An evicted count starts again from zero, and may then
/// go negative.
#[map]
static SPILL_COUNTS: LruHashMap<u64, u64> = LruHashMap::with_max_entries(512, 0);

/// An id for a process's exec to wait under, since the thread's own can change meanwhile. No thread
/// has it, and the kernel lets only one thread of a process exec at a time.
#[inline(always)]
pub fn exec_of(pid: u32) -> u32 {
    const ABOVE_EVERY_PID: u32 = 1 << 30;
    pid + ABOVE_EVERY_PID + ENTRIES as u32 / 2
}

#[inline(always)]
fn owner(tid: u32, kind: Kind) -> u64 {
    u64::from(tid) << 32 | (kind as u64 + 1)
}

#[inline(always)]
fn spill_count(account: u64) -> Option<&'static mut u64> {
    // SAFETY: the value lives while the program runs, and is changed atomically.
    SPILL_COUNTS.get_ptr_mut(account).map(|count| unsafe { &mut *count })
}

#[inline(never)]
fn spill(owner: u64, first: u64, second: u64, third: u64) -> bool {
    let tid = (owner >> 32) as u32;
    let Some(task) = Task::current() else { return false };
    let spilled = Spilled {
        wait: Wait { owner, kept: [first, second, third] },
        account: account::of(task).0,
    };
    // It fails if the count is there already.
    let _ = SPILL_COUNTS.insert(spilled.account, 0, BPF_NOEXIST.into());
    let Some(count) = spill_count(spilled.account) else { return false };
    if load(count) as i64 >= MAX_SPILLED_OF_ACCOUNT || SPILLED.insert(tid, &spilled, 0).is_err() {
        return false;
    }
    atomic::add(count, 1);
    atomic::add(&mut AWAITED.of(tid).spilled, 1);
    true
}

#[inline(never)]
fn find_spilled(tid: u32) -> Option<&'static Spilled> {
    // SAFETY: only the thread itself changes or removes its value.
    unsafe { SPILLED.get(tid) }
}

#[inline(never)]
fn forget_spilled(tid: u32) {
    let Some(account) = find_spilled(tid).map(|spilled| spilled.account) else { return };
    if SPILLED.remove(tid).is_err() {
        return;
    }
    if let Some(count) = spill_count(account) {
        atomic::add(count, MINUS_ONE);
    }
    atomic::add(&mut AWAITED.of(tid).spilled, MINUS_ONE);
}

/// Notes that the current thread awaits the result of a `kind` of event. Returns false if its
/// account has too many threads waiting.
#[inline(always)]
pub fn arm(kind: Kind, kept: Kept) -> bool {
    arm_for(current_tid(), kind, kept)
}

/// The same under another id, from [`exec_of`].
#[inline(always)]
pub fn arm_for(tid: u32, kind: Kind, kept: Kept) -> bool {
    let entry = AWAITED.of(tid);
    if load(&entry.spilled) != 0 {
        forget_spilled(tid);
    }
    let owner = owner(tid, kind);
    if compare_swap(&mut entry.wait.owner, 0, owner) || load(&entry.wait.owner) >> 32 == tid.into()
    {
        entry.wait = Wait { owner, kept };
        return true;
    }
    spill(owner, kept[0], kept[1], kept[2])
}

/// Forgets the current thread's operation, so that no later return is taken for its result.
#[inline(always)]
pub fn disarm() {
    disarm_for(current_tid());
}

/// The same under another id, from [`exec_of`].
#[inline(always)]
pub fn disarm_for(tid: u32) {
    let entry = AWAITED.of(tid);
    if load(&entry.wait.owner) >> 32 == u64::from(tid) {
        release(&mut entry.wait.owner, 0);
    } else if load(&entry.spilled) != 0 {
        forget_spilled(tid);
    }
}

/// False if the current thread surely awaits no result of a `kind` of event.
#[inline(always)]
pub fn may_await(kind: Kind) -> bool {
    let tid = current_tid();
    let entry = AWAITED.of(tid);
    load(&entry.wait.owner) == owner(tid, kind) || load(&entry.spilled) != 0
}

/// Ends a thread's wait for `kind`, and returns what was kept.
#[inline(always)]
pub fn take(tid: u32, kind: Kind) -> Option<Kept> {
    let entry = AWAITED.of(tid);
    let owner = owner(tid, kind);
    if load(&entry.wait.owner) == owner {
        let kept = entry.wait.kept;
        release(&mut entry.wait.owner, 0);
        return Some(kept);
    }
    if load(&entry.spilled) == 0 {
        return None;
    }
    let kept = find_spilled(tid).filter(|spilled| spilled.wait.owner == owner)?.wait.kept;
    forget_spilled(tid);
    Some(kept)
}

/// Sends the result of the current thread's `kind` of event, if one is awaited. `describe` gets
/// what was kept, and may add a socket's local end.
#[inline(always)]
pub fn send_result(
    kind: Kind,
    value: i32,
    now: u64,
    describe: impl FnOnce(Kept, &mut LocalEnd),
) -> Option<()> {
    let tid = current_tid();
    let kept = take(tid, kind)?;
    ring::send_fixed(
        Kind::Result,
        #[inline(always)]
        |outcome: &mut Outcome| {
            outcome.header = ring::header(Kind::Result, tid, now);
            outcome.of_kind = kind as u32;
            outcome.value = value;
            outcome.local = LocalEnd::default();
            describe(kept, &mut outcome.local);
        },
    );
    Some(())
}
