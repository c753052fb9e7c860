//! Runs the agent, here or in a guest.

use std::os::unix::process::CommandExt;

use anyhow::{Context, Result};

use crate::build;
use crate::guest::{Boot, Job, Mode, has_kvm};
use crate::shell::{as_root, quoted, step};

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
