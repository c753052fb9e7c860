//! Runs the soak's scenarios, each in a guest of its own. They are in `guest-tests/src/soak`.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;

use crate::arch::Arch;
use crate::boot::Boot;
use crate::build;
use crate::guest::{Job, Mode};
use crate::shell::{Run, quoted, step};

#[derive(Clone, Copy, ValueEnum)]
enum Scenario {
    /// A million made-up processes through the pipeline. It runs on this machine, without root
    Replay,
    /// Losses in the ring, on a full disk and in dead sinks
    Flood,
    /// Real short processes, with lost exits
    Processes,
    /// Containers that come and go
    Cgroups,
    /// Rules, signatures, trusted keys and policies that change
    Reloads,
}

#[derive(clap::Args)]
pub struct Plan {
    /// Run only these
    #[arg(value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    /// Of the usual sizes
    #[arg(long, default_value_t = 100, value_parser = clap::value_parser!(u64).range(1..=1000))]
    percent: u64,
    /// One with this machine's CPU, that can deny
    #[arg(long, value_name = "GUEST", value_enum, default_value_t = Boot::DEFAULT)]
    boot: Boot,
}

impl Plan {
    fn sizes(&self, scenario: Scenario) -> Vec<u64> {
        // The least is what still takes a scenario through all of its steps.
        let scaled = |usual: u64, least| (usual * self.percent / 100).max(least);
        let (processes, policy_reloads) =
            if self.boot.has_kvm() { (1_000_000, 200) } else { (20_000, 40) };
        match scenario {
            Scenario::Replay => vec![scaled(1_000_000, 0)],
            Scenario::Flood => vec![scaled(4, 2).min(6)],
            Scenario::Processes => vec![scaled(processes, 0)],
            Scenario::Cgroups => vec![scaled(10_000, 0)],
            Scenario::Reloads => vec![scaled(2000, 65), scaled(policy_reloads, 5)],
        }
    }

    fn run_one(&self, scenario: Scenario, name: &str, programs: &[PathBuf; 3]) -> Result<()> {
        let mut args = vec!["--soak".to_owned(), name.to_owned()];
        args.extend(self.sizes(scenario).iter().map(u64::to_string));
        let [_, tests, load] = programs;
        if matches!(scenario, Scenario::Replay) {
            let folder = load.parent().context("the load is in no folder")?;
            return Command::new(tests).args(args).env("PATH", folder).run();
        }
        // Labelled, since that boots again if the emulator crashes.
        let script = format!("guest-tests {}", quoted(&args));
        Job { boot: self.boot, mode: Mode::Labelled, programs, script: &script }.run()
    }

    pub fn run(&self) -> Result<()> {
        let arch = self.boot.arch();
        ensure!(arch == Arch::HOST, "the soak runs only in a guest with this machine's CPU");
        let programs = [
            build::agent(arch)?,
            build::guest_tests(arch)?,
            build::package("synthetic-load", arch)?,
        ];
        let scenarios =
            if self.scenarios.is_empty() { Scenario::value_variants() } else { &self.scenarios };
        let mut failed = Vec::new();
        for &scenario in scenarios {
            let name = scenario.to_possible_value().context("a scenario has no name")?;
            let (name, started) = (name.get_name(), Instant::now());
            step(&format!("Soaking: {name}"));
            match self.run_one(scenario, name, &programs) {
                Ok(()) => step(&format!("{name} passed, in {} s", started.elapsed().as_secs())),
                Err(error) => {
                    step(&format!("{name} failed: {error:#}"));
                    failed.push(name.to_owned());
                }
            }
        }
        ensure!(failed.is_empty(), "these scenarios failed: {}", failed.join(", "));
        step("All passed");
        Ok(())
    }
}
