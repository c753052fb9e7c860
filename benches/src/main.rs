//! The benchmark: what the agent adds to each operation, and what each hook costs.
//! `cargo xtask bench` runs it, and `docs/performance.md` has the method.

mod driver;
mod meter;
mod report;
mod subject;
mod workload;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::builder::PossibleValuesParser;
use clap::{Parser, ValueEnum};

use crate::workload::{OPERATIONS, Operation};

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
    /// Measure only these operations
    #[arg(long, value_parser = PossibleValuesParser::new(OPERATIONS.iter().map(|operation| operation.key)))]
    only: Vec<String>,
    /// For `agent run`
    #[arg(last = true, default_values = subject::DEFAULT_FLAGS)]
    flags: Vec<String>,
}

impl Options {
    fn operations(&self) -> impl Iterator<Item = &'static Operation> {
        let is_chosen = |key| self.only.is_empty() || self.only.iter().any(|only| only == key);
        OPERATIONS.iter().filter(move |operation| is_chosen(operation.key))
    }
}

fn main() -> ExitCode {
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
