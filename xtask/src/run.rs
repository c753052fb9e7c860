//! Runs the agent or the benchmark, here or in a guest.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::build;
use crate::guest::{Boot, Job, Mode, has_kvm};
use crate::shell::{Run, as_root, quoted, step};

pub fn on_this_machine(args: &[String]) -> Result<()> {
    let agent = build::agent()?;
    step("Running `sudo agent run`; Ctrl-C stops it");
    Err(as_root(agent).arg("run").args(args).exec())
        .context("cannot start sudo; run target/dist/agent as root")
}

pub fn demo(args: &[String]) -> Result<()> {
    let script = format!("set -- {}\n{}", quoted(args), include_str!("../guest/demo.sh"));
    Job { boot: Boot::Linux6_12, mode: Mode::Batch, programs: &[build::agent()?], script: &script }
        .run()?;
    if !has_kvm() {
        step(
            "The guest's CPU was emulated, so these times are far above real ones. `cargo xtask bench` gives figures to compare",
        );
    }
    Ok(())
}

pub fn shell(boot: Boot, command: &[String]) -> Result<()> {
    let (mode, script) = match command {
        [] => (
            Mode::Interactive,
            "echo 'Try `agent run &`. `exit` ends the guest.'; bash; true".into(),
        ),
        _ => (Mode::Batch, quoted(command)),
    };
    Job { boot, mode, programs: &[build::agent()?], script: &script }.run()
}

pub fn bench(boot: Boot, rounds: u32, flags: &[String]) -> Result<()> {
    let (mode, unit) = if has_kvm() {
        (Mode::Batch, "nanoseconds")
    } else {
        (Mode::CountInstructions, "instructions")
    };
    let script = format!(
        "benches --agent /opt/bin/agent --place guest --unit {unit} --rounds {rounds} -- {}",
        quoted(flags)
    );
    Job { boot, mode, programs: &[build::agent()?, build::package("benches")?], script: &script }
        .run()
}

pub fn bench_natively(rounds: u32, flags: &[String]) -> Result<()> {
    let (agent, benches) = (build::agent()?, build::package("benches")?);
    as_root(benches)
        .arg("--agent")
        .arg(agent)
        .args(["--place", "host", "--unit", "nanoseconds", "--rounds", &rounds.to_string(), "--"])
        .args(flags)
        .run()
}
