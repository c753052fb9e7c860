//! Every hook times itself, always.

use agent_common::histogram::{KERNEL_BUCKETS, bucket_of, row_of};
use agent_common::hooks::Hook;
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;

use crate::kernel::opaque;
use crate::maps::{HISTOGRAMS, local_element};
use crate::{atomic, scope, settings};

#[inline(always)]
pub fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_ns() }
}

#[inline(always)]
fn in_scope(hook: Hook) -> bool {
    settings::watches_host()
        || scope::admits_current(matches!(hook, Hook::EnforceFork | Hook::EnforceExec))
}

/// What a hook's logic returns when it has reported. It says whose latency row the call goes in.
pub trait Reported {
    fn by(self, running: Hook) -> Hook;
}

impl Reported for () {
    #[inline(always)]
    fn by(self, running: Hook) -> Hook {
        running
    }
}

impl Reported for Hook {
    #[inline(always)]
    fn by(self, _: Hook) -> Hook {
        self
    }
}

/// Runs a hook's logic, which gets the time of entry and returns `None` if it leaves early.
#[inline(always)]
pub fn timed<R: Reported>(hook: Hook, logic: impl FnOnce(u64) -> Option<R>) {
    let start = now();
    let reported = if in_scope(hook) { logic(start) } else { None };
    record_since(
        start,
        reported.map_or(row_of(hook, false), |reported| row_of(reported.by(hook), true)),
    );
}

/// For logic that must run for every process. It returns what that did.
#[inline(always)]
pub fn timed_anywhere(hook: Hook, logic: impl FnOnce() -> Option<()>) -> Option<()> {
    let start = now();
    let done = logic();
    record_since(start, row_of(hook, done.is_some()));
    done
}

#[inline(always)]
pub fn record_since(start: u64, row: u32) {
    let Some(histogram) = local_element(&HISTOGRAMS, row) else { return };
    let elapsed = now().wrapping_sub(start);
    atomic::add(&mut histogram.total_ns, elapsed);
    if elapsed > histogram.max_ns {
        histogram.max_ns = elapsed;
    }
    let bucket = opaque(bucket_of(elapsed)).min(KERNEL_BUCKETS - 1);
    if let Some(count) = histogram.buckets.get_mut(bucket) {
        atomic::add(count, 1);
    }
}
