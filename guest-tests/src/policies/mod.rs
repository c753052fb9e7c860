//! Policies, enforced in the kernel.
//!
//! Loading them takes long, so most tests share one agent that holds the policies of all of them.
//! Each policy selects a cgroup of its own, which a child joins just before it acts.

pub mod acts;
mod attributes;
mod best_effort;
mod builtin;
mod capabilities;
pub mod case;
mod cluster;
mod contention;
mod custom;
mod degraded;
mod drift;
pub mod enforcer;
mod escapes;
mod holds;
mod lifecycle;
mod matcher;
mod modes;
mod no_gap;
mod pressure;
mod selection;
mod sending;
mod servers;
mod without_trampolines;

use std::sync::{Mutex, PoisonError};

use self::enforcer::Enforcer;
use crate::support::{can_deny, has_only_fmod_ret, has_trampolines};
use crate::{Test, only_if};

/// Those that share the agent come first.
pub fn tests() -> Vec<Test> {
    let enforcing = [
        builtin::TESTS,
        capabilities::TESTS,
        custom::TESTS,
        holds::TESTS,
        attributes::TESTS,
        sending::TESTS,
        escapes::TESTS,
        drift::TESTS,
        matcher::TESTS,
        pressure::TESTS,
        selection::TESTS,
        modes::TESTS,
        lifecycle::TESTS,
        no_gap::TESTS,
        degraded::TESTS,
        cluster::TESTS,
        servers::TESTS,
    ];
    let can_be_preempted = || has_only_fmod_ret() && crate::support::preemption_modes().len() > 1;
    [
        only_if(can_deny, &enforcing.concat()),
        only_if(has_trampolines, contention::TESTS),
        only_if(can_be_preempted, best_effort::TESTS),
        without_trampolines::TESTS.into(),
    ]
    .concat()
}

static SHARED: Mutex<Option<Enforcer>> = Mutex::new(None);

/// A failing test leaves it to the next, since each looks only at the alerts of its own children.
fn with_shared_agent<T>(act: impl FnOnce(&mut Enforcer) -> T) -> T {
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    act(shared.get_or_insert_with(|| {
        let cases = [
            builtin::cases,
            capabilities::cases,
            custom::cases,
            holds::cases,
            attributes::cases,
            sending::cases,
            escapes::cases,
            drift::cases,
            modes::cases,
        ];
        let of_cases = cases.iter().flat_map(|cases| cases()).flat_map(|case| case.policies());
        let others = [matcher::policies, pressure::policies, selection::policies, modes::policies];
        let policies: Vec<_> = of_cases.chain(others.iter().flat_map(|others| others())).collect();
        Enforcer::beside_others(&policies, &["--ring-size", "4M"], |_| {}).listening()
    }))
}

pub fn stop_shared_agent() {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner).take();
}
