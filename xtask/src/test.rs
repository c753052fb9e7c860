//! Every check of the project, quickest first.

use std::process::Command;
use std::{env, fs};

use anyhow::{Result, ensure};

use crate::guest::{Boot, Job, Mode};
use crate::shell::{Run, cargo, command, quoted, step, workspace};
use crate::{build, setup};

include!("../../agent-ebpf/cargo_command.rs");

/// With a filter or a choice of guests, only the guest tests run.
pub fn run(filter: Option<&str>, boots: &[Boot]) -> Result<()> {
    setup::build_tools()?;
    if filter.is_none() && boots.is_empty() {
        lint()?;
        step("Running the unit tests");
        cargo().args(["test", "--locked", "--workspace", "--exclude", "guest-tests"]).run()?;
    }
    let programs = [build::agent()?, build::package("guest-tests")?];
    let script =
        format!("guest-tests {}", quoted(Vec::from_iter(filter.map(str::to_owned)).as_slice()));
    let mut failures = Vec::new();
    for &boot in if boots.is_empty() { &Boot::ALL } else { boots } {
        let result = Job { boot, mode: Mode::Batch, programs: &programs, script: &script }.run();
        failures.extend(result.err().map(|error| format!("{error:#}")));
    }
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
    for script in fs::read_dir(workspace().join("xtask/guest"))? {
        command("sh").arg("-n").arg(script?.path()).run()?;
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
