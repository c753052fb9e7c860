//! `cargo xtask profile`: the instructions that the agent adds to an operation, by function.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bench_plan::{Clock, OPERATIONS, Part, Place, Plan, Profile, Request, Selection};
use clap::ValueEnum;
use clap::builder::PossibleValuesParser;

use super::symbols::{Layer, Symbols};
use super::{GUEST_AGENT, script};
use crate::arch::Arch;
use crate::boot::Boot;
use crate::guest::{Job, Mode, Surroundings};
use crate::shell::{Run, cargo, workspace};
use crate::{build, setup};

#[derive(clap::Args)]
pub struct Options {
    /// Profile only these
    #[arg(value_name = "OPERATION", value_parser = PossibleValuesParser::new(OPERATIONS))]
    operations: Vec<String>,
    #[arg(long, value_name = "GUEST", value_enum, default_value_t = Boot::DEFAULT)]
    boot: Boot,
    /// Add the benchmark's policy of ten rules, and say whether it covers the workload
    #[arg(long)]
    policy: Option<Selection>,
    /// Leave out the functions that add less than this, in percent of their operation's cost
    #[arg(long, value_name = "PERCENT", default_value_t = 0.5)]
    least: f64,
    /// Flags for `agent run`, instead of the benchmark's
    #[arg(last = true)]
    flags: Vec<String>,
}

/// The product's code, with its symbols.
fn build_agent(arch: Arch, folder: &Path) -> Result<PathBuf> {
    setup::build_tools()?;
    let mut rustc = build::release("rustc", "agent", arch)?;
    rustc.args(["--release", "--bin=agent", "--", "-Cstrip=none"]).run()?;
    fs::copy(build::built("agent", arch), folder.join("agent"))?;
    Ok(folder.join("agent"))
}

/// Runs the guest, which leaves the plugin's counts and its own [`Profile`] in those files.
fn count(options: &Options, folder: &Path, [counts, result]: [&Path; 2]) -> Result<()> {
    let (boot, request_file) = (options.boot, folder.join("request"));
    let (agent, benches) =
        (build_agent(boot.arch(), folder)?, build::package("benches", boot.arch())?);
    cargo().args(["build", "--locked", "--package=instruction-counter"]).run()?;
    let (only, flags) = (options.operations.clone(), options.flags.clone());
    let request = Request {
        plan: Plan { only, flags, ..Plan::default() },
        part: Part::Operations,
        clock: Clock::Instructions,
        place: Place::Guest,
        agent: GUEST_AGENT.into(),
        prepared: folder.into(),
        packages: Vec::new(),
        sigma: None,
    };
    fs::write(&request_file, serde_json::to_vec(&request)?)?;
    let policy = options.policy.and_then(|it| it.to_possible_value());
    let policy = policy.map(|it| format!(" --policy={}", it.get_name())).unwrap_or_default();
    let library = workspace().join("target/debug/libinstruction_counter.so");
    let escaped = |path: &Path| path.to_string_lossy().replace(',', ",,");
    let plugin = format!("{},out={}", escaped(&library), escaped(counts));
    let programs = &[agent, benches.with_file_name("spawner"), benches];
    let script = &script(&format!("profile{policy}"), &request_file);
    Job { boot, mode: Mode::CountInstructions, programs, script }.run_in(&Surroundings {
        shares: &[folder.into()],
        result: Some(result),
        plugin: Some(&plugin),
        ..Surroundings::default()
    })
}

/// By function: the instructions in one line of counts, less those in another.
fn added<'a>(
    symbols: &'a Symbols,
    [watched, bare]: [&str; 2],
) -> Result<BTreeMap<(Layer, &'a str), f64>> {
    let mut sums = BTreeMap::new();
    for (line, sign) in [(watched, 1.0), (bare, -1.0)] {
        for pair in line.split_whitespace() {
            let (address, count) = pair.split_once(':').context("the counts are damaged")?;
            *sums.entry(symbols.at(address.parse()?)).or_default() +=
                sign * count.parse::<f64>()?;
        }
    }
    Ok(sums)
}

fn print(name: &str, times: f64, sums: BTreeMap<(Layer, &str), f64>, least_percent: f64) {
    let total: f64 = sums.values().sum();
    let least = (total * least_percent / 100.0).max(times);
    println!("\n{name}: {:.0} instructions added", total / times);
    let mut rows = Vec::from_iter(sums);
    rows.sort_by(|a, b| a.0.0.cmp(&b.0.0).then(b.1.total_cmp(&a.1)));
    for rows in rows.chunk_by(|a, b| a.0.0 == b.0.0) {
        let sum: f64 = rows.iter().map(|it| it.1).sum();
        println!("{:>8.0} {}", sum / times, rows[0].0.0.title());
        let is_shown = |it: &&((_, &str), f64)| it.1.abs() >= least && !it.0.1.is_empty();
        for ((_, function), sum) in rows.iter().filter(is_shown) {
            println!("{:>16.0} {function}", sum / times);
        }
    }
}

pub fn run(options: &Options) -> Result<()> {
    let folder = setup::empty_folder(setup::cache().join("profile"))?;
    let [counts, result] = ["counts", "result"].map(|name| folder.join(name));
    count(options, &folder, [&counts, &result])?;
    let profile: Profile = serde_json::from_slice(&fs::read(result)?)?;
    let (symbols, counts) =
        (Symbols::read(&profile, &folder.join("agent"))?, fs::read_to_string(counts)?);
    // Every other line is of what ran between two operations.
    let lines = Vec::from_iter(counts.lines().skip(1).step_by(2));
    ensure!(lines.len() == 2 * profile.operations.len(), "the emulator has missed some marks");
    let (bare, watched) = lines.split_at(profile.operations.len());
    for (at, (name, times)) in profile.operations.iter().enumerate() {
        print(name, *times as f64, added(&symbols, [watched[at], bare[at]])?, options.least);
    }
    Ok(())
}
