//! Every check of the project, quickest first.

use std::panic::resume_unwind;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Result, ensure};

use crate::guest::{Boot, Job, Mode};
use crate::kernel::Kernel;
use crate::shell::{Run, cargo, command, quoted, step, workspace};
use crate::{build, dist, fixtures, receivers, setup};

include!("../../agent-ebpf/cargo_command.rs");

/// With a filter or a choice of guests, only the guest tests run.
pub fn run(filter: Option<&str>, boots: &[Boot], slow: bool) -> Result<()> {
    setup::build_tools()?;
    setup::guest_tools()?;
    let is_whole = filter.is_none() && boots.is_empty();
    if is_whole {
        install_peers(slow)?;
    }
    // Side by side, since much of either keeps only one CPU busy.
    let (checked, built) = thread::scope(|scope| {
        let checks = is_whole.then(|| scope.spawn(|| lint().and_then(|()| unit_tests(slow))));
        let built = build::agent().and_then(|agent| Ok([agent, build::guest_tests()?]));
        (checks.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic))), built)
    });
    checked.transpose()?;
    let programs = built?;
    let test_packages = || dist::test(&programs[0], &programs[1]);
    if filter == Some("packages") {
        return test_packages();
    }
    let script =
        format!("guest-tests {}", quoted(Vec::from_iter(filter.map(str::to_owned)).as_slice()));
    let boots = if boots.is_empty() { &Boot::ALL } else { boots };
    let with_fixtures = |boot: &Boot| {
        // The tests that need these are long and don't depend on the kernel, so one guest runs each.
        let mut own = match boot {
            Boot::Linux6_1 => vec![setup::promtool()?],
            Boot::Linux6_12 => vec![fixtures::platform()?, fixtures::runtimes()?],
            Boot::NoLsm => Vec::from_iter(fixtures::sigma_rules()?),
        };
        if slow {
            own.extend(fixtures::deployments(*boot, &programs[0])?);
        }
        Ok([&programs[..], &fixtures::build(&Kernel::get(boot.series())?)?, own.as_slice()]
            .concat())
    };
    let programs: Vec<_> = boots.iter().map(with_fixtures).collect::<Result<_>>()?;
    // With every guest there, they can share out the tests that don't depend on the kernel.
    let is_shared = Boot::ALL.iter().all(|boot| boots.contains(boot));
    let script_for = |boot: &Boot| {
        if is_shared { format!("GUEST={} {script}", boot.name()) } else { script.clone() }
    };
    let scripts: Vec<String> = boots.iter().map(script_for).collect();
    // All at once, since a guest mostly keeps only one CPU busy.
    let mode = if boots.len() > 1 { Mode::Labelled } else { Mode::Batch };
    let run = |job: Job| {
        job.run()?;
        // It is the first to end.
        if slow && is_whole && job.boot == Boot::NoLsm { test_packages() } else { Ok(()) }
    };
    let failures: Vec<String> = thread::scope(|scope| {
        let jobs = boots
            .iter()
            .zip(&programs)
            .zip(&scripts)
            .map(|((&boot, programs), script)| Job { boot, mode, programs, script });
        let guests: Vec<_> = jobs.map(|job| scope.spawn(move || run(job))).collect();
        let results = guests
            .into_iter()
            .map(|guest| guest.join().unwrap_or_else(|panic| resume_unwind(panic)));
        results.filter_map(Result::err).map(|error| format!("{error:#}")).collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    step("All passed");
    Ok(())
}

/// What the unit tests hold the agent against.
fn install_peers(slow: bool) -> Result<()> {
    setup::programs(&[("gcc-12", "gcc-12")])?;
    setup::scanners()?;
    setup::promtool()?;
    // For `sign-file`.
    fixtures::headers(&Kernel::get(Boot::Linux6_1.series())?)?;
    receivers::debian()?;
    if slow {
        receivers::kafka()?;
    }
    Ok(())
}

fn unit_tests(slow: bool) -> Result<()> {
    step("Running the unit tests");
    cargo()
        .args(["test", "--locked", "--workspace", "--exclude", "guest-tests"])
        .envs(slow.then_some(("AGENT_TEST_SLOW", "1")))
        .run()
}

fn lint() -> Result<()> {
    step("Checking the formatting");
    cargo().args(["fmt", "--all", "--check"]).run()?;
    // It is only ever included, so `cargo fmt` doesn't find it.
    command("rustfmt")
        .args(["--check", "--edition=2024", "agent-ebpf/cargo_command.rs"])
        .current_dir(workspace())
        .run()?;
    for folder in ["xtask/guest", "guest-tests/fixtures/platform"] {
        for script in fs::read_dir(workspace().join(folder))? {
            command("sh").arg("-n").arg(script?.path()).run()?;
        }
    }
    let mut gcc = command("gcc-12");
    gcc.args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "benches/connect_timer.c"]);
    gcc.current_dir(workspace()).run()?;
    step("Running clippy");
    cargo()
        .args(["clippy", "--locked", "--workspace", "--all-targets", "--", "--deny", "warnings"])
        .run()?;
    step("Running clippy on the eBPF programs");
    ebpf_cargo("clippy")
        .args(["--target-dir", "target/ebpf", "--", "--deny", "warnings"])
        .current_dir(workspace())
        .run()
}
