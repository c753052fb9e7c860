//! The signed suite's tables.

use super::{COMMANDS, Cost, Pass, Round, SPANS};
use crate::meter::mean;
use crate::report::{Figure, Spread, Table, Unit, whole};
use crate::run::Run;

const COLUMNS: [&str; 9] = [
    "Command",
    "Bare",
    "Agent",
    "Verified",
    "Times bare",
    "Times agent",
    "Cold: bare",
    "Cold: verified",
    "Cold: times bare",
];
const TIMES_BARE: usize = 3;

/// Of the costs that `pick` chooses, this has the means, and the mean of their ratios.
fn row(run: &Run, rounds: &[&Round], pick: impl Fn(&Pass) -> Vec<Cost>) -> [Figure; 8] {
    let cost = |side: fn(&Round) -> &Pass, part: fn(Cost) -> f64| {
        let spread = Spread::of(rounds, |round| mean(pick(side(round)).into_iter().map(part)));
        run.unit().of(spread).median()
    };
    let ratio_to = |side: fn(&Round) -> &Pass, part: fn(Cost) -> f64| {
        Unit::Times.of(Spread::of(rounds, |round| {
            let pairs = pick(&round.checked).into_iter().zip(pick(side(round)));
            mean(pairs.map(|(checked, other)| part(checked) / part(other)))
        }))
    };
    [
        cost(|round| &round.bare, |it| it.warm),
        cost(|round| &round.unchecked, |it| it.warm),
        cost(|round| &round.checked, |it| it.warm),
        ratio_to(|round| &round.bare, |it| it.warm),
        ratio_to(|round| &round.unchecked, |it| it.warm),
        cost(|round| &round.bare, |it| it.cold),
        cost(|round| &round.checked, |it| it.cold),
        ratio_to(|round| &round.bare, |it| it.cold),
    ]
}

fn commands(run: &Run, rounds: &[&Round], span: usize) -> Table {
    let (_, name, budget) = SPANS[span];
    let mut table = Table::new(name, "Each command without arguments.", COLUMNS).with_bars([0, 2]);
    for (at, name) in COMMANDS.into_iter().enumerate() {
        table.push(name, row(run, rounds, |pass| vec![pass.commands[at][span]]));
    }
    let mut means = row(run, rounds, |pass| pass.commands.iter().map(|it| it[span]).collect());
    means[TIMES_BARE] = means[TIMES_BARE].ours().within(budget);
    means[7] = means[7].ours();
    table.push("Mean", means);
    table
}

fn large(run: &Run, rounds: &[&Round], bytes: u64) -> Table {
    let [before, peak] =
        [0, 1].map(|at| Unit::Mebibytes.of(Spread::of(rounds, |it| it.memory[at])));
    let caption = format!(
        "Its whole run, in rounds: {}. The agent had {before} resident before it, and at most {peak} meanwhile.",
        rounds.len(),
    );
    let mut table = Table::new("A large program", caption, COLUMNS);
    let name = format!("{} MB", whole(bytes as f64 / 1e6));
    table.push(name, row(run, rounds, |pass| Vec::from_iter(pass.large)));
    table
}

pub fn all(run: &Run, rounds: &[Round], large_bytes: u64) -> Vec<Table> {
    let with_large = Vec::from_iter(rounds.iter().filter(|round| round.checked.large.is_some()));
    let rounds = Vec::from_iter(rounds);
    vec![commands(run, &rounds, 0), commands(run, &rounds, 1), large(run, &with_large, large_bytes)]
}
