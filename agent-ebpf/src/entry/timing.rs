//! Counts every call of a hook. It times each one that reports, and a sample of the early exits, for
//! which two clock reads would be much of the cost.

use agent_common::histogram::{KERNEL_BUCKETS, Tally, Times, bucket_of, row_of};
use agent_common::hooks::Hook;
use aya_ebpf::helpers::generated::bpf_ktime_get_ns;

use crate::bpf::atomic::{self, load, store};
use crate::bpf::settings;
use crate::bpf::verifier::opaque;
use crate::filters::scope;
use crate::maps::global::{HISTOGRAMS, TALLIES, element, local_element};

/// The most early exits between two samples. It masks the clock, so the gap varies, and no loop
/// falls into step with it.
const MAX_GAP: u64 = 127;
/// A gap is at most this fraction of the exits so far, so that no one sample outweighs the rest.
const GAP_SHARE: u64 = 32;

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

/// What a hook's logic returns when it has sent an event. It says which hook's histogram the call
/// goes into, since one program may do the work of two hooks.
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

/// Runs a hook's logic, which gets the time and returns `None` if it leaves early. If there is a
/// `test`, a call that fails it leaves before the clock is read.
#[inline(always)]
pub fn timed<R: Reported>(
    hook: Hook,
    test: Option<impl FnOnce() -> bool>,
    logic: impl FnOnce(u64) -> Option<R>,
) {
    let start = if test.is_none() && settings::watches_host() {
        now()
    } else {
        let tally = local_element(&TALLIES, hook as u32);
        let start = if tally.as_deref().is_some_and(is_due) { now() } else { 0 };
        let passes = in_scope(hook) && if let Some(test) = test { test() } else { true };
        if !passes {
            return count_exit(tally, hook, start);
        }
        if start == 0 { now() } else { start }
    };
    let reported = logic(start);
    finish(hook, start, reported.map(|it| it.by(hook)));
}

/// For [`timed`].
pub const NO_TEST: Option<fn() -> bool> = None;

/// Like [`timed`], for logic that must also run outside the agent's scope. It returns the logic's
/// result.
#[inline(always)]
pub fn timed_anywhere(hook: Hook, logic: impl FnOnce() -> Option<()>) -> Option<()> {
    let start = now();
    let done = logic();
    finish(hook, start, done.map(|()| hook));
    done
}

#[inline(always)]
fn finish(hook: Hook, start: u64, reporter: Option<Hook>) {
    if let Some(reporter) = reporter {
        return record_since(start, reporter as u32);
    }
    let tally = local_element(&TALLIES, hook as u32);
    let start = if tally.as_deref().is_some_and(is_due) { start } else { 0 };
    count_exit(tally, hook, start);
}

#[inline(always)]
fn is_due(tally: &Tally) -> bool {
    tally.exits >= tally.due
}

/// With a `start`, the exit is a sample.
#[inline(always)]
fn count_exit(tally: Option<&mut Tally>, hook: Hook, start: u64) {
    let Some(tally) = tally else { return };
    if start != 0 {
        take_sample(tally, hook as u32, start);
    }
    atomic::add(&mut tally.exits, 1);
}

/// Enters the exits since the last sample with that one's time, and keeps this one for those to come.
#[inline(never)]
fn take_sample(tally: &mut Tally, hook: u32, start: u64) {
    let end = now();
    let (flushed, exits, last) = (load(&tally.flushed), load(&tally.exits), load(&tally.sample_ns));
    // A program that has preempted this one may have been first.
    if atomic::compare_swap(&mut tally.flushed, flushed, exits) {
        add(&mut tally.times[0], row_of(hook, false), last, exits.wrapping_sub(flushed));
    }
    store(&mut tally.sample_ns, end.wrapping_sub(start));
    store(&mut tally.due, exits + 1 + (end & MAX_GAP).min(exits / GAP_SHARE));
}

/// Enters a call that has reported.
#[inline(always)]
pub fn record_since(start: u64, hook: u32) {
    let Some(tally) = local_element(&TALLIES, hook) else { return };
    add(&mut tally.times[1], row_of(hook, true), now().wrapping_sub(start), 1);
}

#[inline(always)]
fn add(times: &mut Times, row: u32, nanoseconds: u64, calls: u64) {
    atomic::add(&mut times.total_ns, nanoseconds.wrapping_mul(calls));
    if nanoseconds > times.max_ns {
        times.max_ns = nanoseconds;
    }
    let bucket = opaque(bucket_of(nanoseconds)).min(KERNEL_BUCKETS - 1);
    if let Some(count) = element(&HISTOGRAMS, row).and_then(|it| it.get_mut(bucket)) {
        atomic::add(count, calls);
    }
}
