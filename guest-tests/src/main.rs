//! Tests of the real `agent` binary. They load BPF programs and change the machine, so they run
//! only in the guests that `cargo xtask test` boots. Anywhere else, each is reported as ignored.
//!
//! `fault_N` in a name is a kind of fault that users of other agents have reported.

mod files;
mod kernels;
mod latency;
mod losses;
mod modules;
mod network;
mod operating;
mod processes;
mod support;

use libtest_mimic::{Arguments, Trial};

/// A test's name and body.
type Test = (&'static str, fn());

/// Lists a module's tests. One that is left out is reported as dead code.
macro_rules! tests {
    ($($test:ident),* $(,)?) => {
        pub const TESTS: &[$crate::Test] = &[$((concat!(module_path!(), "::", stringify!($test)), $test)),*];
    };
}
use tests;

fn main() {
    let in_guest =
        support::boot_parameters().split_whitespace().any(|parameter| parameter == "agent.guest");
    if !in_guest {
        eprintln!("These tests need a guest; run `cargo xtask test`.");
    }
    let all = [
        processes::TESTS,
        network::TESTS,
        files::TESTS,
        modules::TESTS,
        losses::TESTS,
        latency::TESTS,
        kernels::TESTS,
        operating::TESTS,
    ];
    let trial = |(name, body): Test| {
        let run = move || {
            if !in_guest {
                return Err("this is not a guest".into());
            }
            body();
            Ok(())
        };
        Trial::test(name.trim_start_matches("guest_tests::"), run).with_ignored_flag(!in_guest)
    };
    // On the main thread, so that tests can fork.
    let arguments = Arguments { test_threads: Some(1), ..Arguments::from_args() };
    let conclusion = libtest_mimic::run(&arguments, all.concat().into_iter().map(trial).collect());
    support::stop_shared_agent();
    if in_guest && !arguments.list && conclusion.num_passed + conclusion.num_failed == 0 {
        eprintln!("No test has that in its name.");
        std::process::exit(1);
    }
    conclusion.exit();
}
