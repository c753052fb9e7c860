//! What each monitor adds to an operation. Each alternates with no monitor, since the state of the
//! kernel's allocators moves a bare figure by more than the agent adds.

use std::fs;

use anyhow::Result;

use crate::child;
use crate::daemon::Memory;
use crate::meter::{self, Cost};
use crate::monitor::{self, Expected, Monitor, Watching, chosen_flags};
use crate::report::{Cell, Spread, Table, Unit};
use crate::run::Run;
use crate::workload::{OPERATIONS, Operation, Workload, chosen};

const IDLE_BUDGET: f64 = 20_000.0;
const ANONYMOUS_BUDGET: f64 = 8.0;
const MAPS_BUDGET: f64 = 12.0;
const BINARY_BUDGET: f64 = 35.0;
/// A peer costs so much more that fewer runs show it, and more would take long to emulate.
const PEER_SHARE: u64 = 5;

/// One run through the operations.
struct Pass {
    idle: f64,
    /// By operation. An error says why a peer's figure doesn't count.
    costs: Vec<Result<Cost, String>>,
    /// After the load.
    memory: Memory,
}

struct Round {
    bare: Pass,
    /// By monitor.
    watched: Vec<Pass>,
}

fn pass(run: &Run, workload: &Workload, monitor: Option<&Watching>) -> Result<Pass> {
    chosen(run).try_for_each(|operation| operation.warm_up(workload))?;
    let idle = meter::idle(run)?;
    let is_peer = !matches!(monitor, None | Some(Watching::Agent(_)));
    let cost = |operation: &Operation| {
        let Some(monitor) = monitor else {
            return operation.cost(run, workload, idle, operation.times(run)).map(Ok);
        };
        monitor.forget_output()?;
        let is_costly = is_peer && run.counts_instructions();
        let count = operation.times(run) / if is_costly { PEER_SHARE } else { 1 };
        let measure = || operation.cost(run, workload, idle, count);
        // The kernel audits only processes that are younger than its auditing. A peer may be alike.
        let in_new_process = || {
            // It takes the faults of a new process's first writes.
            OPERATIONS[0].cost(run, workload, idle, 1)?;
            measure()
        };
        let cost = if is_peer { child::evaluate(in_new_process)?.0 } else { measure()? };
        let expected = Expected { events: operation.events, marker: operation.marker, count };
        Ok(monitor.shortfall(run, &expected)?.map_or(Ok(cost), Err))
    };
    let costs = chosen(run).map(cost).collect::<Result<_>>()?;
    Ok(Pass { idle, costs, memory: monitor.map(|it| it.daemon().memory()).unwrap_or_default() })
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let (workload, monitors) = (Workload::new(&run.folder)?, monitor::all(run)?);
    let rounds = run.rounds(|| {
        let bare = pass(run, &workload, None)?;
        let watched = monitors.iter().map(|it| pass(run, &workload, Some(&it.start(run)?)));
        Ok(Round { bare, watched: watched.collect::<Result<_>>()? })
    })?;
    let flags = chosen_flags(run).join(" ");
    run.note(format!("The agent runs with `{flags}`. Every monitor writes to a file on tmpfs."));
    let [inline, total] = [0, 1].map(|scope| added(run, &monitors, &rounds, scope));
    Ok(vec![inline, total, sizes(run, &monitors, &rounds)?])
}

/// `scope` is an index of [`Operation::budget`].
fn added(run: &Run, monitors: &[Monitor], rounds: &[Round], scope: usize) -> Table {
    let (name, caption) = [
        (crate::report::INLINE_COSTS, "What the calling processes pay for one operation."),
        (
            "Added in total",
            "What all CPUs spend on it until they are idle again, the monitor included.",
        ),
    ][scope];
    let columns = ["Operation", "Bare"].into_iter().chain(monitors.iter().map(Monitor::name));
    let mut table = Table::new(name, caption, columns).with_bars(1..=monitors.len());
    let mut push =
        |name: &str, budget: Option<f64>, cost: &dyn Fn(&Pass) -> Result<f64, String>| {
            let bare = Spread::of(rounds, |round| cost(&round.bare).unwrap_or(f64::NAN));
            let cells = monitors.iter().enumerate().map(|(at, monitor)| {
                let added = rounds.iter().map(|it| Ok(cost(&it.watched[at])? - cost(&it.bare)?));
                added.collect::<Result<Vec<_>, _>>().map_or_else(Cell::Text, |added| {
                    let figure = run.unit().of(Spread::of(added, |it| it));
                    let budget = budget.and_then(|it| run.counted(it));
                    if monitor.is_agent() { figure.ours().within(budget) } else { figure }.into()
                })
            });
            table.push(name, [run.unit().of(bare).median().into()].into_iter().chain(cells));
        };
    for (at, operation) in chosen(run).enumerate() {
        let cost = |pass: &Pass| pass.costs[at].clone().map(|it| [it.inline, it.total][scope]);
        push(operation.name, operation.budget.get(scope).copied(), &cost);
    }
    if scope == 1 {
        push("a second of idling", Some(IDLE_BUDGET), &|pass| Ok(pass.idle));
    }
    table
}

fn sizes(run: &Run, monitors: &[Monitor], rounds: &[Round]) -> Result<Table> {
    let columns = ["Size"].into_iter().chain(monitors.iter().map(Monitor::name));
    let mut table = Table::new("Sizes", "After those operations.", columns);
    let mut push = |name, budget: Option<f64>, part: fn(Memory) -> f64| {
        let cells = monitors.iter().enumerate().map(|(at, monitor)| {
            let figure = Unit::Mebibytes.of(Spread::of(rounds, |it| part(it.watched[at].memory)));
            if monitor.is_agent() { figure.ours().within(budget) } else { figure }
        });
        table.push(name, cells);
    };
    push("Anonymous memory", Some(ANONYMOUS_BUDGET), |memory| memory.anonymous);
    push("Resident memory", None, |memory| memory.resident);
    push("BPF maps, with the ring", Some(MAPS_BUDGET), |memory| memory.maps);
    let binary = fs::metadata(&run.agent)?.len() as f64 / 1e6;
    table.push("Binary", [Unit::Megabytes.of(binary).ours().within(BINARY_BUDGET)]);
    Ok(table)
}
