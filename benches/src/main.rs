//! The benchmark: what the agent adds to each operation, and what each hook costs.
//! `cargo xtask bench` runs it, and `docs/performance.md` has the method.

mod driver;
mod meter;
mod pipeline;
mod policy;
mod report;
mod subject;
mod workload;

use std::path::{Path, PathBuf};
use std::process::{self, ExitCode};
use std::{env, fs};

use anyhow::Result;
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

impl Unit {
    fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Instructions => "instructions",
        }
    }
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
    #[arg(long, value_parser = PossibleValuesParser::new(OPERATIONS.iter().map(|operation| operation.key).chain([pipeline::KEY, policy::operations::KEY, policy::loads::KEY])))]
    only: Vec<String>,
    /// A folder of SigmaHQ's rules, for the pipeline's rows with them
    #[arg(long)]
    sigma: Option<PathBuf>,
    /// A folder of unpacked applications, for the policy's loads
    #[arg(long)]
    loads: Option<PathBuf>,
    /// For `agent run`
    #[arg(last = true, default_values = subject::DEFAULT_FLAGS)]
    flags: Vec<String>,
}

impl Options {
    fn chooses(&self, key: &str) -> bool {
        self.only.is_empty() || self.names(key)
    }

    fn names(&self, key: &str) -> bool {
        self.only.iter().any(|only| only == key)
    }

    fn operations(&self) -> impl Iterator<Item = &'static Operation> {
        OPERATIONS.iter().filter(|operation| self.chooses(operation.key))
    }
}

fn measure(options: &Options, folder: &Path) -> Result<()> {
    if options.operations().next().is_some() {
        print!("{}", report::markdown(options, &driver::measure(options, folder)?));
    }
    if options.chooses(pipeline::KEY) {
        print!("{}", pipeline::measure(options, folder)?);
    }
    if options.names(policy::operations::KEY) {
        print!("{}", policy::operations::measure(options, folder)?);
    }
    if options.names(policy::loads::KEY) {
        print!("{}", policy::loads::measure(options, folder)?);
    }
    Ok(())
}

fn main() -> ExitCode {
    let (options, folder) =
        (Options::parse(), env::temp_dir().join(format!("agent-bench-{}", process::id())));
    let measured =
        fs::create_dir(&folder).map_err(Into::into).and_then(|()| measure(&options, &folder));
    let removed = fs::remove_dir_all(&folder).map_err(Into::into);
    match measured.and(removed) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
