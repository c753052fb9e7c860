//! Runs the agent or the benchmark, here or in a guest.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result};

use crate::guest::{Boot, Job, Mode, has_kvm};
use crate::shell::{Run, as_root, quoted, step};
use crate::{build, fixtures};

const PIPELINE: &str = "pipeline";
const POLICY_LOADS: &str = "policy-loads";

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

#[derive(clap::Args)]
pub struct BenchPlan {
    /// How often to alternate between no agent and the agent
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Measure only this: getpid, open, mounted-open, bind, connect, exchange, create, exec
    /// or pipeline; or policy or policy-loads, which run only if named. Repeat it for several
    #[arg(long, value_name = "OPERATION")]
    only: Vec<String>,
    /// Flags for `agent run`, instead of the default events and two watched paths
    #[arg(last = true)]
    flags: Vec<String>,
}

impl BenchPlan {
    fn args(&self) -> Vec<String> {
        let mut args = vec![format!("--rounds={}", self.rounds)];
        args.extend(self.only.iter().map(|operation| format!("--only={operation}")));
        args.push("--".into());
        args.extend_from_slice(&self.flags);
        args
    }
}

pub fn bench(boot: Boot, plan: &BenchPlan) -> Result<()> {
    let (mode, unit) = if has_kvm() {
        (Mode::Batch, "nanoseconds")
    } else {
        (Mode::CountInstructions, "instructions")
    };
    let (agent, benches) = (build::agent()?, build::package("benches")?);
    let mut programs = vec![benches.with_file_name("spawner"), agent, benches];
    // It replaces the shell, so that the spawner has the ancestry of a program run from one.
    let mut script = format!("exec benches --agent /opt/bin/agent --place guest --unit {unit}");
    if let Some(rules) = fixtures::sigma_rules()? {
        programs.push(rules);
        script = format!(
            "mkdir /sigma && tar -xf /opt/bin/sigma.tar -C /sigma && {script} --sigma /sigma"
        );
    }
    if plan.only.iter().any(|only| only == POLICY_LOADS) {
        programs.push(fixtures::applications()?);
        script = format!(
            "mkdir /loads && tar -xf /opt/bin/loads.tar -C /loads && {script} --loads /loads"
        );
    }
    if plan.only.iter().any(|only| only.starts_with("policy")) {
        // The agent won't mount it from within the benchmark's own mount namespace.
        script = format!("mount -t bpf bpf /sys/fs/bpf && {script}");
    }
    script = format!("{script} {}", quoted(&plan.args()));
    Job { boot, mode, programs: &programs, script: &script }.run()
}

/// It loads nothing into the kernel, and its budget is for a real core.
pub fn bench_pipeline_natively(plan: &BenchPlan) -> Result<()> {
    if !plan.only.is_empty() && !plan.only.iter().any(|only| only == PIPELINE) {
        return Ok(());
    }
    bench_natively(&BenchPlan { only: vec![PIPELINE.into()], flags: Vec::new(), ..*plan })
}

pub fn bench_natively(plan: &BenchPlan) -> Result<()> {
    let (agent, benches) = (build::agent()?, build::package("benches")?);
    let mut benches =
        if plan.only == [PIPELINE] { Command::new(benches) } else { as_root(benches) };
    benches.arg("--agent").arg(agent).args(["--place", "host", "--unit", "nanoseconds"]);
    if let Some(rules) = fixtures::sigma_folder() {
        benches.arg("--sigma").arg(rules);
    }
    benches.args(plan.args()).run()
}
