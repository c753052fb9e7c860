//! The benchmark. `cargo xtask bench` runs it, and `docs/performance.md` has the method.

mod apache;
mod cgroup;
mod child;
mod daemon;
mod hooks;
mod load;
mod meter;
mod monitor;
mod policy;
mod report;
mod run;
mod scan;
mod signed;
mod stage;
mod workload;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use bench_plan::{Part, Selection};
use clap::Parser;

use crate::report::compare::compare;
use crate::report::{Report, Section, Table};
use crate::run::Run;

#[derive(Parser)]
enum Task {
    /// Measure one part, and write it as a report of its own
    Measure { request: PathBuf, result: PathBuf },
    /// Run the operations for an emulator that counts, and write what explains its counts
    Profile {
        request: PathBuf,
        result: PathBuf,
        #[arg(long)]
        policy: Option<Selection>,
    },
    /// Check that a file is a report
    Check { report: PathBuf },
    /// Join reports, and write them to a folder as JSON, Markdown and HTML
    Publish {
        folder: PathBuf,
        reports: Vec<PathBuf>,
        #[arg(long)]
        compare: Option<PathBuf>,
    },
}

fn tables(run: &Run, can_deny: bool) -> Result<Vec<Table>> {
    match run.part {
        Part::Latency => hooks::latency::measure(run, can_deny),
        Part::Operations => hooks::operations::measure(run),
        Part::Rules | Part::Pipeline => hooks::pipeline::measure(run),
        Part::Load => load::measure(run),
        Part::RealLoads => load::real::measure(run),
        Part::OnAccess => scan::on_access::measure(run),
        Part::OnDemand => scan::on_demand::measure(run),
        _ if !can_deny => {
            run.note(
                "Not measured: this kernel can't deny, and `agent doctor` says how to change that.",
            );
            Ok(Vec::new())
        }
        Part::PolicyOperations => policy::operations::measure(run),
        Part::PolicyLoads => policy::loads::measure(run),
        Part::Signed => signed::measure(run),
    }
}

/// A failure goes in the result, so that the other parts are still published.
fn measure(request: &Path, result: &Path) -> Result<()> {
    let run = Run::new(serde_json::from_slice(&fs::read(request)?)?)?;
    let setting = run.setting()?;
    let (tables, failure) = match run.can_deny().and_then(|can_deny| tables(&run, can_deny)) {
        Ok(tables) => (tables, None),
        Err(error) => (Vec::new(), Some(format!("{error:#}"))),
    };
    run.step(&failure.as_ref().map_or("done".into(), |cause| format!("FAILED: {cause}")))?;
    let notes = run.take_notes();
    Report::new(vec![Section { part: run.part, setting, failure, tables, notes }]).save(result)
}

fn profile(request: &Path, result: &Path, policy: Option<Selection>) -> Result<()> {
    let run = Run::new(serde_json::from_slice(&fs::read(request)?)?)?;
    Ok(fs::write(result, serde_json::to_vec(&hooks::profile::take(&run, policy)?)?)?)
}

fn publish(folder: &Path, reports: &[PathBuf], earlier: Option<&Path>) -> Result<()> {
    let reports = reports.iter().map(|file| Report::read(file)).collect::<Result<Vec<_>>>()?;
    let report = Report::new(reports.into_iter().flat_map(|report| report.sections).collect());
    let comparison = earlier.map(Report::read).transpose()?.map(|it| compare(&it, &report));
    println!("\n{}", report.publish(comparison.as_ref(), folder)?);
    eprintln!("Wrote results.json, results.md and results.html in {}", folder.display());
    if let Some(failure) = report.sections.iter().find_map(|section| section.failure.as_ref()) {
        bail!("a part failed: {failure}");
    }
    if let Some((comparison, earlier)) = comparison.zip(earlier) {
        let (worse, earlier) = (comparison.regressions.rows.len(), earlier.display());
        ensure!(
            comparison.compared > 0,
            "{earlier} has none of these figures; compare runs of the same parts, place and clock"
        );
        ensure!(worse == 0, "figures that are worse than in {earlier}: {worse}");
    }
    Ok(())
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Measure { request, result } => measure(&request, &result),
        Task::Profile { request, result, policy } => profile(&request, &result, policy),
        Task::Check { report } => Report::read(&report).map(drop),
        Task::Publish { folder, reports, compare } => {
            publish(&folder, &reports, compare.as_deref())
        }
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
