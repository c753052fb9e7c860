//! Where a test runs in a whole run, which has to stay short. Starting an agent takes seconds under
//! emulation, so most tests that start their own run in one guest: in the one that they are listed
//! `in`, or else in Linux 6.12. The tests that share an agent run in every guest.

pub const LINUX_6_1: &[&str] = &["6.1"];
pub const LINUX_6_12: &[&str] = &["6.12"];
pub const NO_LSM: &[&str] = &["no-lsm"];
/// Too long for a whole run. It runs only in a guest that is chosen with `--boot`.
pub const ON_REQUEST: &[&str] = &[];

/// Every guest also has these, which trigger each kind of denial. Root would not notice a hook that
/// falls back to a kprobe, but the DaemonSet may attach none.
const EVERYWHERE: &[&str] = &[
    "kernels::every_hook_attaches",
    "policies::attributes::",
    "policies::capabilities::",
    "policies::custom::",
    "policies::drift::",
    "policies::escapes::",
    "policies::holds::",
    "policies::sending::",
];

/// What else a guest has, because it depends on that guest's kernel, mechanism or CPU.
fn extras(guest: &str) -> &'static [&'static str] {
    match guest {
        "6.12" => &[],
        "6.1" => &["doctor::every_program_works_by_its_best", "policies::cluster::", "responses::"],
        "no-lsm" => &["policies::builtin::"],
        "7.3" => &[
            "doctor::every_program_works_by_its_best",
            "gate::on_access::",
            "preemption::a_saturated_cpu",
            "preemption::with_kprobes",
            "responses::",
        ],
        "arm64" => &["latency::the_table", "policies::builtin::", "rules::rules_see"],
        _ => &[
            "doctor::every_program_works_by_its_best",
            "gate::on_access::",
            "gate::signed::",
            "policies::builtin::",
            "policies::contention::",
            "policies::without_trampolines::",
        ],
    }
}

/// A guest is told its name only in a whole run, or with `--short`. Otherwise it runs everything.
pub fn is_short() -> bool {
    std::env::var_os("GUEST").is_some()
}

pub fn runs_here(test: &str, is_alone: bool, places: &[&[&str]]) -> bool {
    let Ok(guest) = std::env::var("GUEST") else { return true };
    let is_placed_here = match places {
        [] => !is_alone || guest == "6.12",
        _ => places.iter().all(|guests| guests.contains(&&*guest)),
    };
    is_placed_here || EVERYWHERE.iter().chain(extras(&guest)).any(|start| test.starts_with(start))
}
