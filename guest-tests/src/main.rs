//! Tests of the real `agent` binary. They load BPF programs and change the machine, so they run
//! only in the guests that `cargo xtask test` boots. Anywhere else, each is reported as ignored.

mod access;
mod attributes;
mod borrowed_paths;
mod builtin_rules;
mod containers;
mod dns;
mod doctor;
mod exec_context;
mod file_changes;
mod files;
mod filters;
mod full_hook;
mod gate;
mod guests;
mod identity;
mod kernels;
mod kretprobes;
mod latency;
mod losses;
mod many_cpus;
mod modules;
mod monitoring;
mod network;
mod operating;
mod origins;
mod other_ways_in;
mod packages;
mod permissions;
mod policies;
mod preemption;
mod privileges;
mod processes;
mod reloading;
mod responses;
mod rootkit;
mod rules;
mod scopes;
mod sigmahq;
mod sinks;
mod soak;
mod support;
mod system;
mod top;

use std::fs;
use std::io::{self, Write};
use std::path::Path;

use libtest_mimic::{Arguments, Trial};

#[derive(Clone, Copy)]
struct Test {
    name: &'static str,
    body: fn(),
    /// Those that share the agent of `events_of` run first, since starting it takes a while.
    is_alone: bool,
    /// Files that only some guests are given. In the others the test is reported as ignored.
    needs: &'static [&'static str],
    /// Its place among `guests`, if it needn't run in all of them.
    guests: &'static [&'static [&'static str]],
    /// What the guest's kernel must offer for it.
    conditions: &'static [fn() -> bool],
    /// The same for its whole module, from [`only_if`].
    condition_of_group: Option<fn() -> bool>,
}

/// Lists a module's tests, each as `NAME [needs FILE] [in GUESTS] [if CONDITION]`. One that is left out
/// is reported as dead code.
macro_rules! tests {
    (
        sharing an agent: [$($sharing:ident $(in $these:ident)? $(if $holds:ident)?,)*]
        alone: [$($alone:ident $(needs $file:ident)? $(in $guests:ident)? $(if $condition:ident)?,)*]
    ) => {
        pub const TESTS: &[$crate::Test] = &[
            $($crate::tests!($sharing, false, [], [$($these)?], [$($holds)?]),)*
            $($crate::tests!($alone, true, [$($file)?], [$($guests)?], [$($condition)?]),)*
        ];
    };
    ($test:ident, $is_alone:literal, [$($file:ident)?], [$($guests:ident)?], [$($condition:ident)?]) => {
        $crate::Test {
            name: concat!(module_path!(), "::", stringify!($test)),
            body: $test,
            is_alone: $is_alone,
            needs: &[$($file)?],
            guests: &[$($crate::guests::$guests)?],
            conditions: &[$($condition)?],
            condition_of_group: None,
        }
    };
}
use tests;

/// The same tests, for only those guests that meet the condition.
fn only_if(condition: fn() -> bool, tests: &[Test]) -> Vec<Test> {
    tests.iter().map(|&test| Test { condition_of_group: Some(condition), ..test }).collect()
}

/// It outlasts a boot. After the emulator has crashed a guest, the tests go on where they were.
const PASSED: &str = "/job/passed";

fn note_pass(name: &str) -> io::Result<()> {
    writeln!(fs::File::options().append(true).create(true).open(PASSED)?, "{name}")
}

fn main() {
    support::imitate::act_if_told();
    let in_guest =
        support::boot_parameters().split_whitespace().any(|parameter| parameter == "agent.guest");
    soak::run_if_told(in_guest);
    if !in_guest {
        eprintln!("These tests need a guest; run `cargo xtask test`.");
    }
    let [of_image, of_pods] = containers::slow_tests();
    let all = [
        // First, since a fork of a process that has used the network counts as networked too.
        origins::TESTS,
        processes::TESTS,
        identity::TESTS,
        network::TESTS,
        files::TESTS,
        exec_context::TESTS,
        dns::TESTS,
        file_changes::TESTS,
        attributes::TESTS,
        access::TESTS,
        system::TESTS,
        other_ways_in::TESTS,
        modules::TESTS,
        filters::TESTS,
        borrowed_paths::TESTS,
        losses::TESTS,
        preemption::TESTS,
        sinks::TESTS,
        latency::TESTS,
        many_cpus::TESTS,
        top::TESTS,
        kernels::TESTS,
        kretprobes::TESTS,
        doctor::TESTS,
        operating::TESTS,
        rules::TESTS,
        responses::TESTS,
        reloading::TESTS,
        permissions::TESTS,
        builtin_rules::TESTS,
        &containers::tests(),
        &of_image,
        sigmahq::TESTS,
        builtin_rules::quiet::TESTS,
        // After the tests that need a guest without bpffs.
        &policies::tests(),
        monitoring::TESTS,
        packages::TESTS,
        &gate::tests(),
        scopes::TESTS,
        privileges::TESTS,
        &only_if(support::has_bpf_lsm, full_hook::TESTS),
        &of_pods,
        // Last, since a lockdown can't be lifted.
        rootkit::TESTS,
    ];
    let mut all = all.concat();
    let passed = fs::read_to_string(PASSED).unwrap_or_default();
    all.retain(|test| !passed.lines().any(|name| name == test.name));
    all.sort_by_key(|test| test.is_alone);
    let trial = |Test { name, body, is_alone, needs, guests, conditions, condition_of_group }| {
        let can_run = in_guest && needs.iter().all(|file| Path::new(file).exists());
        let short_name = name.trim_start_matches("guest_tests::");
        let can_run = can_run && guests::runs_here(short_name, is_alone, guests);
        let can_run =
            can_run && conditions.iter().chain(&condition_of_group).all(|is_met| is_met());
        let run = move || {
            if !in_guest {
                return Err("this is not a guest".into());
            }
            if is_alone {
                support::stop_shared_agent();
            }
            if condition_of_group.is_none() {
                policies::stop_shared_agent();
            }
            body();
            Ok(note_pass(name)?)
        };
        Trial::test(short_name, run).with_ignored_flag(!can_run)
    };
    // On the main thread, so that tests can fork.
    let mut arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    if let Some(filters) = arguments.filter.take_if(|it| it.contains(',')) {
        all.retain(|test| filters.split(',').any(|it| test.name.contains(it)));
    }
    let conclusion = libtest_mimic::run(&arguments, all.into_iter().map(trial).collect());
    support::stop_shared_agent();
    policies::stop_shared_agent();
    if in_guest
        && passed.is_empty()
        && !arguments.list
        && conclusion.num_passed + conclusion.num_failed + conclusion.num_ignored == 0
    {
        eprintln!("No test has that in its name.");
        std::process::exit(1);
    }
    conclusion.exit();
}
