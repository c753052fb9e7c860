//! What a policy adds to allowed operations, over the same agent without one.

use std::fs::{self, File};
use std::path::Path;

use anyhow::{Result, ensure};

use super::{CANARY, Cgroup, write_policy};
use crate::report::{Spread, strings, table, verdict, whole};
use crate::subject::Agent;
use crate::workload::{OPERATIONS, Operation, Workload};
use crate::{Options, Unit, meter};

pub const KEY: &str = "policy";
const MEASURED: [&str; 4] = ["open", "connect", "create", "exec"];
const OPEN_BUDGET: f64 = 1200.0;
/// With the custom rules, over the ten alone.
const GROWTH_BUDGET: f64 = 1.2;
const CUSTOM_RULES: usize = 1000;
const WARM_UP_RUNS: u64 = 100;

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

fn pass(workload: &Workload, agent: &Agent) -> Result<Vec<f64>> {
    measured().try_for_each(|operation| (operation.run)(workload, WARM_UP_RUNS))?;
    let idle_per_second = meter::idle()?;
    let cost = |operation| {
        agent.clear_output()?;
        Ok(meter::cost(operation, workload, idle_per_second)?.inline)
    };
    measured().map(cost).collect()
}

fn expect(canary: impl AsRef<Path>, is_denied: bool) -> Result<()> {
    let error = File::open(&canary).err().and_then(|error| error.raw_os_error());
    ensure!(
        error == is_denied.then_some(libc::EPERM),
        "opening {} was {}denied, so the run doesn't count",
        canary.as_ref().display(),
        if is_denied { "not " } else { "" }
    );
    Ok(())
}

pub fn measure(options: &Options, folder: &Path) -> Result<String> {
    let (workload, cgroup) = (Workload::new(folder)?, Cgroup::new()?);
    let patterns: Vec<_> = (0..CUSTOM_RULES).map(|number| pattern(folder, number)).collect();
    let ten_rules = write_policy(folder.join("ten.yml"), &[])?;
    let many_rules = write_policy(folder.join("many.yml"), &patterns)?;
    let last_rules_file = folder.join(format!("a/b/data-{}.old", CUSTOM_RULES - 1));
    fs::write(&last_rules_file, "")?;

    let selected = |agent: &Agent, canary: &Path, is_denied| {
        cgroup.within(|| {
            let costs = pass(&workload, agent)?;
            expect(canary, is_denied).map(|()| costs)
        })
    };
    let start = |policy| Agent::start_with(options, &options.flags, policy, folder);
    let mut rounds = Vec::new();
    for round in 1..=options.rounds {
        eprintln!("Policies, round {round} of {}", options.rounds);
        let without = selected(&start(None)?, CANARY.as_ref(), false)?;
        let agent = start(Some(&ten_rules))?;
        let (ten_rules, unselected) =
            (selected(&agent, CANARY.as_ref(), true)?, pass(&workload, &agent)?);
        expect(CANARY, false)?;
        drop(agent);
        let many_rules = selected(&start(Some(&many_rules))?, &last_rules_file, true)?;
        rounds.push(Round { without, ten_rules, unselected, many_rules });
    }
    Ok(markdown(options, &rounds))
}

fn markdown(options: &Options, rounds: &[Round]) -> String {
    let added = |index: usize, costs: fn(&Round) -> &[f64]| {
        Spread::of(rounds, |round| costs(round)[index] - round.without[index])
    };
    let mut rows =
        vec![strings(["Operation", "No policy", "Ten rules", "And 1,000 more", "Not selected"])];
    let mut verdicts = String::new();
    for (index, operation) in measured().enumerate() {
        let (ten, many) =
            (added(index, |round| &round.ten_rules), added(index, |round| &round.many_rules));
        rows.push(vec![
            operation.name.into(),
            whole(Spread::of(rounds, |round| round.without[index]).median),
            ten.text(),
            many.text(),
            added(index, |round| &round.unselected).text(),
        ]);
        if operation.key == "open" && options.unit == Unit::Instructions {
            verdicts = format!(
                "\nThe open's budget of {}: {}. With 1,000 more rules it is {:.2} times that, and may be {GROWTH_BUDGET}: {}.\n",
                whole(OPEN_BUDGET),
                verdict(ten.median.round() <= OPEN_BUDGET),
                many.median / ten.median,
                verdict(many.median <= ten.median * GROWTH_BUDGET),
            );
        }
    }
    format!(
        "\n## A policy, on Linux {}\n\nWhat it adds in the calling processes, in {}, as the median of {} rounds, with the range:\n\n{}{verdicts}",
        rustix::system::uname().release().to_string_lossy(),
        options.unit.name(),
        rounds.len(),
        table(&rows),
    )
}
