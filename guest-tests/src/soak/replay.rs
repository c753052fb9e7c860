//! Made-up ring records through the agent's own pipeline. It loads nothing into the kernel, so it
//! needs no guest, and gets far past the cap of every cache.

use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use super::chart::{Chart, MEMORY_BUDGET_KIB};
use super::{levels, share};
use crate::support::*;

const STEPS: u64 = 10;
/// The process table's cap.
const TABLE_KIB: u64 = 32 << 10;

pub fn soak(count: u64) {
    println!("With 1% of the exits lost, and the process table repaired as on a host:");
    let last = replay(count, &["--lose-exit-every=100", "--repair"], MEMORY_BUDGET_KIB, |it| {
        it.number("containers.evictions") > 0
    });
    last.has(json!({ "enrichment.process_evictions": 0, "enrichment.process_misses": 0 }));
    println!(
        "{count} replayed processes in {0} containers, and {0} execs of one more. {1} exits were lost.",
        last["chained"], last["exits_lost"]
    );

    println!("With every other exit lost, and no repair, as in a pid namespace of its own:");
    let budget = MEMORY_BUDGET_KIB + TABLE_KIB;
    replay(count / 2, &["--lose-exit-every=2"], budget, |it| {
        // The heap's gaps settle once the table has been replaced a few times over.
        it.number("enrichment.process_evictions") > 3 * it.number("enrichment.processes")
    });
}

/// Returns the agent's last report.
fn replay(count: u64, flags: &[&str], budget_kib: u64, is_full: fn(&Value) -> bool) -> Value {
    let mut command = Command::new("synthetic-load");
    command.arg("churn").args(flags).stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut agent = command.spawn().expect("it is on the PATH");
    let mut reports = BufReader::new(agent.stdout.take().unwrap()).lines();
    let (mut chart, mut so_far, mut report) = (Chart::new("Processes", budget_kib), 0, Value::Null);
    for more in (1..=STEPS).map(|step| share(count, step, STEPS)) {
        writeln!(agent.stdin.as_ref().unwrap(), "{more}").unwrap();
        report = serde_json::from_str(&reports.next().expect("the agent ended").unwrap()).unwrap();
        so_far += more;
        report.has(json!({
            "execs": so_far + report.number("chained"),
            "exits": so_far - report.number("exits_lost"),
            "enrichment.path_misses": 0,
        }));
        chart.add(so_far, levels::of_process(agent.id()), is_full(&report));
    }
    chart.assert_level(|| levels::of_process(agent.id()));
    assert!(agent.wait().unwrap().success());
    report
}
