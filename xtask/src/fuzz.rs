//! Runs the targets of `agent/src/fuzz` under libFuzzer.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::build;
use crate::setup::{self, LLVM};
use crate::shell::{Run, step, workspace};

/// An input that takes longer, in seconds, is a finding.
const TIME_LIMIT: u32 = 10;
const MAX_INPUT_BYTES: u32 = 8192;
/// They apply to the agent's crate alone. The libraries stay as they are in the product.
const RUSTC_FLAGS: [&str; 12] = [
    "--cfg=fuzzing",
    "-Copt-level=1",
    "-Ccodegen-units=64",
    "-Cdebug-assertions",
    "-Coverflow-checks",
    "-Cstrip=none",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Clink-arg=-l:libstdc++.a",
];

#[derive(clap::Args)]
pub struct Plan {
    /// Those of docs/fuzzing.md [default: all]
    #[arg(value_name = "TARGET")]
    targets: Vec<String>,
    /// The time for each target
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// Only run the targets on this file, such as a finding, and show their output
    #[arg(long, value_name = "FILE", requires = "targets")]
    input: Option<PathBuf>,
}

pub fn run(plan: &Plan) -> Result<()> {
    let (program, folder) = (build_fuzzer()?, workspace().join("target/fuzz"));
    let all = prepare(&program, &folder)?;
    for name in &plan.targets {
        ensure!(all.contains(name), "unknown target `{name}`; choose from {}", all.join(", "));
    }
    let mut failed = Vec::new();
    for name in if plan.targets.is_empty() { &all } else { &plan.targets } {
        let mut fuzzer = Command::new(&program);
        fuzzer.env("AGENT_FUZZ_TARGET", name).arg(format!("-timeout={TIME_LIMIT}"));
        if let Some(input) = &plan.input {
            ensure!(input.is_file(), "{} is not a file; name one input", input.display());
            fuzzer.arg(input).env("RUST_BACKTRACE", "1").run()?;
        } else if !explore(fuzzer, name, &folder.join(name), plan.seconds)? {
            failed.push(name.as_str());
        }
    }
    ensure!(
        failed.is_empty(),
        "findings in {}; repeat one with `cargo xtask fuzz TARGET --input FILE`",
        failed.join(", ")
    );
    Ok(())
}

/// The unit tests' binary, with libFuzzer's `main`.
fn build_fuzzer() -> Result<PathBuf> {
    setup::build_tools()?;
    setup::programs(&[("g++", "g++")])?;
    let unpacked = setup::unpacked("libfuzzer", || Ok(vec![format!("libfuzzer-{LLVM}-dev")]))?;
    let library = unpacked.join(format!("usr/lib/llvm-{LLVM}/lib/libFuzzer.a"));
    step("Building the fuzzer");
    let messages = build::release("rustc", "agent")
        .args(["--lib", "--profile=bench", "--message-format=json-render-diagnostics"])
        .arg("--config=profile.bench.package.agent-common.overflow-checks=true")
        .arg("--config=profile.bench.package.agent.incremental=true")
        .arg("--")
        .arg(format!("-Clink-arg={}", library.display()))
        .args(RUSTC_FLAGS)
        .read()?;
    let executable =
        |line| Some(serde_json::from_str::<Value>(line).ok()?["executable"].as_str()?.into());
    messages.lines().find_map(executable).context("cargo built no fuzzer")
}

/// Writes each target's seeds, and returns their names.
fn prepare(fuzzer: &Path, folder: &Path) -> Result<Vec<String>> {
    let mut fuzzer = Command::new(fuzzer);
    // Even when all is well, libFuzzer warns that it has no sanitizer.
    let output =
        fuzzer.env_remove("AGENT_FUZZ_TARGET").env("AGENT_FUZZ_FOLDER", folder).output()?;
    ensure!(
        output.status.success(),
        "the fuzzer made no seeds: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?.lines().map(String::from).collect())
}

/// Prints one line about the run. True if it found nothing.
fn explore(mut fuzzer: Command, name: &str, folder: &Path, seconds: u32) -> Result<bool> {
    let log_path = folder.join("log");
    let status = fuzzer
        .current_dir(folder)
        .args(["corpus", "-dict=dictionary", "-print_final_stats=1", "-print_funcs=0"])
        .args([format!("-max_total_time={seconds}"), format!("-max_len={MAX_INPUT_BYTES}")])
        .stderr(File::create(&log_path)?)
        .status()
        .context("cannot start the fuzzer")?;
    let log = String::from_utf8_lossy(&fs::read(&log_path)?).into_owned();
    let word_after =
        |label| log.rsplit_once(label).and_then(|(_, rest)| rest.split_whitespace().next());
    let [runs, edges] =
        ["number_of_executed_units:", " cov:"].map(|it| word_after(it).unwrap_or("?"));
    let outcome = match word_after("Test unit written to ./") {
        _ if status.success() => "nothing found".into(),
        Some(file) => format!("FOUND {}; see the log beside it", folder.join(file).display()),
        None => format!("FAILED; see {}", log_path.display()),
    };
    println!("{name:<14} {runs:>10} inputs {edges:>6} edges  {outcome}");
    Ok(status.success())
}
