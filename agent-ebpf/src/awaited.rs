//! Links a hook that runs before an operation to the probe that sees it return.
//!
//! The event is sent at once and its result separately, so a return probe that is skipped costs
//! only the result. That allows a table with no locks and no clean-up: a thread's entry is at the
//! index that its id gives, and two threads that collide lose a result at worst.

use agent_common::kind::Kind;
use agent_common::records::{LocalEnd, Outcome};
use aya_ebpf::helpers::generated::bpf_get_current_pid_tgid;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::atomic::{load, store};
use crate::maps::element;
use crate::ring;

const ENTRIES: u32 = 8192;

/// What a hook leaves for its return probe. Addresses in it must have gone through `as_number`.
pub type Kept = [u64; 3];
pub const NOTHING: Kept = [0; 3];

#[repr(C)]
struct Entry {
    owner: u64,
    kept: Kept,
    /// The other fields combined. It shows when two threads have written at once.
    seal: u64,
}

#[map]
static AWAITED: Array<Entry> = Array::with_max_entries(ENTRIES, 0);

#[inline(always)]
pub fn current_tid() -> u32 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_get_current_pid_tgid() as u32 }
}

#[inline(always)]
fn owner(tid: u32, kind: Kind) -> u64 {
    u64::from(tid) << 32 | (kind as u64 + 1)
}

#[inline(always)]
fn seal(owner: u64, [first, second, third]: Kept) -> u64 {
    owner ^ first ^ second ^ third
}

#[inline(always)]
pub fn arm(kind: Kind, kept: Kept) {
    let tid = current_tid();
    let Some(entry) = element(&AWAITED, tid % ENTRIES) else { return };
    let owner = owner(tid, kind);
    *entry = Entry { owner, kept, seal: seal(owner, kept) };
}

/// Forgets the current thread's operation, so that no later return is taken for its result.
#[inline(always)]
pub fn disarm() {
    let tid = current_tid();
    if let Some(entry) = element(&AWAITED, tid % ENTRIES)
        && load(&entry.owner) >> 32 == u64::from(tid)
    {
        store(&mut entry.owner, 0);
    }
}

/// Ends a thread's wait for `kind`, and returns what was kept.
#[inline(always)]
pub fn take(tid: u32, kind: Kind) -> Option<Kept> {
    let entry = element(&AWAITED, tid % ENTRIES)?;
    let owner = owner(tid, kind);
    if load(&entry.owner) != owner {
        return None;
    }
    let kept = [load(&entry.kept[0]), load(&entry.kept[1]), load(&entry.kept[2])];
    let intact = load(&entry.seal) == seal(owner, kept);
    store(&mut entry.owner, 0);
    intact.then_some(kept)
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
