//! The load suite's tables.

use super::{Outcome, Phase, Round};
use crate::meter::mean;
use crate::report::{Cell, Figure, Spread, Table, Unit};
use crate::run::Run;

/// Of [`Round`].
const BARE: usize = 0;
const AGENT: usize = 1;
const QUANTILES: [f64; 6] = [0.5, 0.7, 0.8, 0.9, 0.95, 0.99];
const CONNECT_HOOKS: [&str; 3] = ["connect", "connect_result", "connect_syscall"];

/// The mean, and then the quantiles, by the clock.
type Costs = [f64; 7];

fn at(round: &Round, side: usize, phase: Phase) -> &Outcome {
    &round[side][phase as usize]
}

/// Its unit, and the title of its column.
fn rate(run: &Run) -> (Unit, &'static str) {
    if run.counts_instructions() {
        (Unit::PerBillionInstructions, "Per 10⁹ instructions")
    } else {
        (Unit::PerSecond, "QPS")
    }
}

/// The sum of those hooks' figures, which is exact for the mean alone.
fn of_hooks(outcome: &Outcome, names: &[&str]) -> Costs {
    let rows =
        || outcome.hooks.iter().filter(|row| names.contains(&&*row.hook)).map(|it| it.reported);
    std::array::from_fn(|column| {
        let figures =
            rows().map(|it| column.checked_sub(1).map_or(it.average_us, |at| it.percentiles()[at]));
        figures.sum::<f64>() * 1000.0
    })
}

fn of_connects(outcome: &Outcome) -> Costs {
    let times = &outcome.connect_times;
    let quantile = |at: usize| times.value_at_quantile(QUANTILES[at]) as f64;
    std::array::from_fn(|column| column.checked_sub(1).map_or(times.mean(), quantile))
}

fn hooks(run: &Run, rounds: &[Round]) -> Table {
    let (rate_unit, rate_title) = rate(run);
    let mut table = Table::new(
        "Hooks under load",
        "30 loops of `uname`, and then `wrk -c20 -t8` against Apache with a connection for each request. \
         A connect is the CPU time of wrk's call. Its hooks' figures are those of entry and result, added up.",
        ["Test", "Count", rate_title, "Mean", "P50", "P70", "P80", "P90", "P95", "P99"],
    )
    .with_curves(3..9);
    let columns = |unit: Unit, is_ours: bool, costs: &dyn Fn(&Round) -> Costs| {
        let column = |at: usize| unit.of(Spread::of(rounds, |round| costs(round)[at]));
        // The tail is mostly interrupts.
        Vec::from_iter((0..7).map(|at| Cell::from(column(at).ours_if(is_ours && at < 2))))
    };
    let mut push = |name, side, phase, is_ours, costs: fn(&Outcome) -> Costs| {
        let count_and_time = |round| match at(round, side, phase) {
            outcome if phase == Phase::Uname => (outcome.uname_runs, outcome.elapsed),
            outcome => (outcome.served.connects, outcome.served.elapsed),
        };
        let counts = || rounds.iter().map(count_and_time);
        let count = Unit::Count.of(Spread::of(counts(), |(count, _)| count)).median();
        let rate = rate_unit.of(Spread::of(counts(), |(count, time)| count * 1e9 / time)).median();
        let costs = columns(run.unit(), is_ours, &|round| costs(at(round, side, phase)));
        table.push(name, [count.into(), rate.into()].into_iter().chain(costs));
    };
    push("exec hook, 30 uname loops", AGENT, Phase::Uname, true, |it| of_hooks(it, &["exec"]));
    push("connect, unhooked", BARE, Phase::Wrk, false, of_connects);
    push("connect, hooks' own time", AGENT, Phase::Wrk, true, |it| of_hooks(it, &CONNECT_HOOKS));
    push("connect, hooked", AGENT, Phase::Wrk, false, of_connects);
    let loss = columns(Unit::Percent, false, &|round| {
        let own = of_hooks(at(round, AGENT, Phase::Wrk), &CONNECT_HOOKS);
        let unhooked = of_connects(at(round, BARE, Phase::Wrk));
        std::array::from_fn(|column| own[column] / unhooked[column] * 100.0)
    });
    table.push("Loss: own time / unhooked", [Cell::Empty, Cell::Empty].into_iter().chain(loss));
    table
}

/// A figure of one side, unless its events fell short.
fn cell(
    rounds: &[Round],
    side: usize,
    phase: Phase,
    figure: impl Fn(Spread) -> Figure,
    value: impl Fn(&Round) -> f64,
) -> Cell {
    let shortfall = rounds.iter().find_map(|round| at(round, side, phase).shortfall.clone());
    shortfall.map_or_else(|| figure(Spread::of(rounds, value)).into(), Cell::Text)
}

fn whole_cost(run: &Run, names: &[&str], rounds: &[Round]) -> Table {
    let mut table = Table::new(
        "The whole cost under load",
        "What all CPUs spend, and how much more with each monitor.",
        ["Load"].iter().chain(names).copied(),
    )
    .with_bars(AGENT..names.len());
    for (name, phase) in [("A run of uname", Phase::Uname), ("A request of wrk", Phase::Wrk)] {
        let cost = |round: &Round, side| {
            let outcome = at(round, side, phase);
            outcome.busy / (outcome.uname_runs + outcome.served.requests)
        };
        let bare = run.unit().of(Spread::of(rounds, |round| cost(round, BARE)));
        let added = (AGENT..names.len()).map(|side| {
            let figure = |spread| Unit::Percent.of(spread).ours_if(side == AGENT);
            cell(rounds, side, phase, figure, |it| (cost(it, side) / cost(it, BARE) - 1.0) * 100.0)
        });
        table.push(name, [bare.into()].into_iter().chain(added));
    }
    table
}

fn soak(run: &Run, names: &[&str], rounds: &[Round]) -> Table {
    let mut table = Table::new(
        "Soak",
        "Both loads at once. CPU is the monitor's share of one.",
        ["Figure"].iter().chain(names).copied(),
    );
    let per = if run.counts_instructions() { "per 10⁹ instructions" } else { "a second" };
    let mut push = |name: &str, unit: Unit, first: usize, value: fn(&Outcome) -> f64| {
        let cells = (0..names.len()).map(|side| {
            let figure = |it| unit.of(it).ours_if(side == AGENT && unit == Unit::Mebibytes);
            let value = |round: &Round| value(at(round, side, Phase::Soak));
            if side < first { Cell::Empty } else { cell(rounds, side, Phase::Soak, figure, value) }
        });
        table.push(name, cells);
    };
    let rate = rate(run).0;
    push("Runs of uname", Unit::Count, BARE, |it| it.uname_runs);
    push("Requests", Unit::Count, BARE, |it| it.served.requests);
    push(&format!("Requests {per}"), rate, BARE, |it| it.served.requests * 1e9 / it.served.elapsed);
    push(&format!("Transfer {per}"), Unit::Megabytes, BARE, |it| {
        it.served.bytes * 1e3 / it.served.elapsed
    });
    push("CPU, least", Unit::Percent, AGENT, |it| Spread::of(&it.cpu_samples, |&it| it).least);
    push("CPU, mean", Unit::Percent, AGENT, |it| mean(it.cpu_samples.iter().copied()));
    push("CPU, most", Unit::Percent, AGENT, |it| Spread::of(&it.cpu_samples, |&it| it).most);
    push("RSS", Unit::Mebibytes, AGENT, |it| it.memory.resident);
    push("VSZ", Unit::Mebibytes, AGENT, |it| it.memory.address_space);
    push("Ring buffer", Unit::Mebibytes, AGENT, |it| {
        Some(it.memory.rings).filter(|&it| it > 0.0).unwrap_or(f64::NAN)
    });
    table
}

/// `names` are those of the sides of a round.
pub fn all(run: &Run, names: &[&str], rounds: &[Round]) -> Vec<Table> {
    vec![hooks(run, rounds), whole_cost(run, names, rounds), soak(run, names, rounds)]
}
