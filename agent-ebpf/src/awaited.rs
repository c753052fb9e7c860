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
use crate::kernel::as_number;
use crate::maps::element;
use crate::ring;

const ENTRIES: u32 = 8192;

#[repr(C)]
struct Entry {
    owner: u64,
    object: u64,
    detail: u64,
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
pub fn arm(kind: Kind, object: u64, detail: u64) {
    let tid = current_tid();
    let Some(entry) = element(&AWAITED, tid % ENTRIES) else { return };
    let (owner, object) = (owner(tid, kind), as_number(object));
    *entry = Entry { owner, object, detail, seal: owner ^ object ^ detail };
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

/// Ends a thread's wait for `kind`, and returns the object and detail that were kept.
#[inline(always)]
pub fn take(tid: u32, kind: Kind) -> Option<(u64, u64)> {
    let entry = element(&AWAITED, tid % ENTRIES)?;
    let owner = owner(tid, kind);
    if load(&entry.owner) != owner {
        return None;
    }
    let (object, detail) = (load(&entry.object), load(&entry.detail));
    let intact = load(&entry.seal) == owner ^ object ^ detail;
    store(&mut entry.owner, 0);
    intact.then_some((object, detail))
}

/// Sends the result of the current thread's `kind` of event, if one is awaited. `describe` gets
/// the object and the detail, and may add a socket's local end.
#[inline(always)]
pub fn send_result(
    kind: Kind,
    value: i32,
    now: u64,
    describe: impl FnOnce(u64, u64, &mut LocalEnd),
) -> Option<()> {
    let tid = current_tid();
    let (object, detail) = take(tid, kind)?;
    ring::send_fixed(
        Kind::Result,
        #[inline(always)]
        |outcome: &mut Outcome| {
            outcome.header = ring::header(Kind::Result, tid, now);
            outcome.of_kind = kind as u32;
            outcome.value = value;
            outcome.local = LocalEnd::default();
            describe(object, detail, &mut outcome.local);
        },
    );
    Some(())
}
