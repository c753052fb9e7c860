//! What a policy adds to allowed operations, over the same agent without one.

use std::fs;
use std::path::Path;

use anyhow::Result;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};

use super::{CANARY, TEN_RULES, expect};
use crate::cgroup::{Cgroup, write_policy};
use crate::meter;
use crate::monitor::Agent;
use crate::report::{Spread, Table, Unit};
use crate::run::Run;
use crate::workload::{OPERATIONS, Operation, Workload};

/// Few hooks, so that the agent starts quickly. As by default, one of them sees every open.
const FLAGS: [&str; 5] = ["--no-builtin-rules", "--events", "exit", "--watch-open", "/etc/shadow"];
const MEASURED: [&str; 4] = ["open", "connect", "create", "exec"];
const OPEN_BUDGET: f64 = 1000.0;
const UNSELECTED_BUDGET: f64 = 300.0;
/// With the custom rules, over the ten alone.
const GROWTH_BUDGET: f64 = 1.2;
const CUSTOM_RULES: usize = 1000;
/// Of an operation's usual runs, since each is measured four times.
const SHARE: u64 = 4;

/// Inline costs, in the order of [`measured`].
struct Round {
    without: Vec<f64>,
    ten_rules: Vec<f64>,
    unselected: Vec<f64>,
    many_rules: Vec<f64>,
}

fn measured() -> impl Iterator<Item = &'static Operation> {
    OPERATIONS.iter().filter(|operation| MEASURED.contains(&operation.key))
}

/// Some start with a wildcard or share the measured file's folders, so that no look at the first
/// name can rule them all out.
fn pattern(folder: &Path, number: usize) -> String {
    let folder = folder.display();
    match number % 8 {
        0 => format!("/etc/service{number}/secret.conf"),
        1 => format!("/srv/tenant{number}/**"),
        2 => format!("**/token{number}"),
        3 => format!("/home/*/project{number}/*.key"),
        4 => format!("/var/lib/*/db{number}-*.sql?"),
        5 => format!("/opt/app{number}/**/cache/*.[ch]"),
        6 => format!("{folder}/a/b/data{number}"),
        _ => format!("{folder}/*/b/d*-{number}.*"),
    }
}

fn pass(run: &Run, workload: &Workload, agent: &Agent) -> Result<Vec<f64>> {
    measured().try_for_each(|operation| operation.warm_up(workload))?;
    meter::await_aftermath(run);
    let cost = |operation: &Operation| {
        agent.output.forget()?;
        Ok(operation.cost(run, workload, 0.0, operation.times(run) / SHARE)?.inline)
    };
    measured().map(cost).collect()
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let (workload, cgroup) = (Workload::new(&run.folder)?, Cgroup::new()?);
    let rule = |number| format!("  - path: \"{}\"\n", pattern(&run.folder, number));
    let many_rules =
        format!("{TEN_RULES}files:\n{}", String::from_iter((0..CUSTOM_RULES).map(rule)));
    let last_rules_file = run.folder.join(format!("a/b/data-{}.old", CUSTOM_RULES - 1));
    fs::write(&last_rules_file, "")?;

    // The first watch on a filesystem adds to each of its opens. The agent watches its policies, but
    // on a host their filesystem has watches without it.
    let watches = inotify::init(CreateFlags::CLOEXEC)?;
    inotify::add_watch(&watches, &last_rules_file, WatchFlags::DELETE_SELF)?;

    let selected = |agent: &Agent, canary: &Path, is_denied| {
        cgroup.within(|| {
            let costs = pass(run, &workload, agent)?;
            expect(canary, is_denied).map(|()| costs)
        })
    };
    let start = |rules| Agent::start(run, &FLAGS, Some(&write_policy(run, rules)?));
    let rounds = run.rounds(|| {
        let without = selected(&Agent::start(run, &FLAGS, None)?, CANARY.as_ref(), false)?;
        let agent = start(TEN_RULES)?;
        let (ten_rules, unselected) =
            (selected(&agent, CANARY.as_ref(), true)?, pass(run, &workload, &agent)?);
        expect(CANARY, false)?;
        drop(agent);
        let many_rules = selected(&start(&many_rules)?, &last_rules_file, true)?;
        Ok(Round { without, ten_rules, unselected, many_rules })
    })?;
    Ok(vec![table(run, &rounds)])
}

fn table(run: &Run, rounds: &[Round]) -> Table {
    let mut table = Table::new(
        "Added by a policy",
        format!(
            "In the calling processes, over the same agent without one. It runs with `{}`.",
            FLAGS.join(" ")
        ),
        ["Operation", "No policy", "Ten rules", "And 1,000 more", "Not selected", "1,010 over ten"],
    )
    .with_bars(1..4);
    for (at, operation) in measured().enumerate() {
        let added = |round: &Round, costs: &[f64]| costs[at] - round.without[at];
        let figure = |costs: fn(&Round) -> &[f64]| {
            run.unit().of(Spread::of(rounds, |round| added(round, costs(round)))).ours()
        };
        let is_open = operation.key == "open";
        let growth = Spread::of(rounds, |it| added(it, &it.many_rules) / added(it, &it.ten_rules));
        let cells = [
            run.unit().of(Spread::of(rounds, |round| round.without[at])).median(),
            figure(|round| &round.ten_rules).within(run.counted(OPEN_BUDGET).filter(|_| is_open)),
            figure(|round| &round.many_rules),
            figure(|round| &round.unselected)
                .within(run.counted(UNSELECTED_BUDGET).filter(|_| is_open)),
        ];
        let growth = is_open.then(|| Unit::Times.of(growth).within(run.counted(GROWTH_BUDGET)));
        table.push(operation.name, cells.into_iter().chain(growth));
    }
    table
}
