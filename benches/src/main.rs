//! The benchmark: what the agent adds to each operation, and what each hook costs.
//! `cargo xtask bench` runs it, and `docs/performance.md` has the method.

mod driver;
mod meter;
mod report;
mod subject;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};

/// What the clock counts.
#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Unit {
    Nanoseconds,
    /// In a guest whose clock advances by one for each instruction.
    Instructions,
}

#[derive(Parser)]
struct Options {
    #[arg(long)]
    agent: PathBuf,
    /// `guest` or `host`, for the report's heading
    #[arg(long)]
    place: String,
    #[arg(long)]
    unit: Unit,
    #[arg(long)]
    rounds: usize,
    /// For `agent run`
    #[arg(last = true, default_values = subject::DEFAULT_FLAGS)]
    flags: Vec<String>,
}

fn main() -> ExitCode {
    if std::env::args_os().nth(1).is_some_and(|first| first == workload::CHILD_FLAG) {
        return ExitCode::SUCCESS;
    }
    let options = Options::parse();
    match driver::measure(&options) {
        Ok(results) => {
            print!("{}", report::markdown(&options, &results));
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("bench: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
