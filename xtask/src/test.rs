//! Every check of the project, quickest first.

use std::panic::resume_unwind;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Result, ensure};

use crate::guest::{Boot, Job, Mode};
use crate::kernel::Kernel;
use crate::shell::{Run, cargo, command, quoted, step, workspace};
use crate::{build, fixtures, setup};

include!("../../agent-ebpf/cargo_command.rs");

/// With a filter or a choice of guests, only the guest tests run.
pub fn run(filter: Option<&str>, boots: &[Boot]) -> Result<()> {
    setup::build_tools()?;
    if filter.is_none() && boots.is_empty() {
        lint()?;
        setup::scanners()?;
        // For `sign-file`, which the signatures are held against.
        setup::guest_tools()?;
        fixtures::headers(&Kernel::get(Boot::Linux6_1.series())?)?;
        step("Running the unit tests");
        cargo().args(["test", "--locked", "--workspace", "--exclude", "guest-tests"]).run()?;
    }
    setup::guest_tools()?;
    let programs = [build::agent()?, build::package("guest-tests")?];
    let script =
        format!("guest-tests {}", quoted(Vec::from_iter(filter.map(str::to_owned)).as_slice()));
    let boots = if boots.is_empty() { &Boot::ALL } else { boots };
    let with_fixtures = |boot: &Boot| {
        // The tests that need these are long and don't depend on the kernel, so one guest runs each.
        let own = match boot {
            Boot::Linux6_1 => Vec::new(),
            Boot::Linux6_12 => vec![fixtures::platform()?, fixtures::runtimes()?],
            Boot::NoLsm => Vec::from_iter(fixtures::sigma_rules()?),
        };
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
    let failures: Vec<String> = thread::scope(|scope| {
        let jobs = boots
            .iter()
            .zip(&programs)
            .zip(&scripts)
            .map(|((&boot, programs), script)| Job { boot, mode, programs, script });
        let guests: Vec<_> = jobs.map(|job| scope.spawn(move || job.run())).collect();
        let results = guests
            .into_iter()
            .map(|guest| guest.join().unwrap_or_else(|panic| resume_unwind(panic)));
        results.filter_map(Result::err).map(|error| format!("{error:#}")).collect()
    });
    ensure!(failures.is_empty(), "{}", failures.join("; "));
    step("All passed");
    Ok(())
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
