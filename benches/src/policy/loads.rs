//! Applications under no protection, AppArmor and the agent in three modes each, and seccomp.

use std::ops::Range;

use anyhow::Result;

use super::applications::{Applications, Costs};
use super::gimp;
use super::protection::{MODES, Mode, Profiles, Protection};
use crate::cgroup::Cgroup;
use crate::meter;
use crate::report::{Figure, Spread, Table, Unit};
use crate::run::Run;

struct Results {
    protections: Vec<Protection>,
    /// By round, and then by protection.
    rounds: Vec<Vec<Costs>>,
}

fn pass(run: &Run, cgroup: &Cgroup, protection: Protection) -> Result<Costs> {
    run.step(&protection.name())?;
    let _agent = protection.start(run)?;
    protection.prove(run, cgroup)?;
    meter::await_aftermath(run);
    let confine = &|command: &mut _| protection.confine(cgroup, command);
    let mut applications = Applications { run, confine, costs: Vec::new() };
    applications.apache()?;
    applications.redis()?;
    if run.plan.gimp {
        gimp::measure(&mut applications)?;
    }
    applications.sysbench()?;
    Ok(applications.costs)
}

impl Results {
    /// Each load, and then all of them.
    fn rows(&self) -> Vec<(&str, Range<usize>)> {
        let loads = &self.rounds[0][0];
        let each = loads.iter().enumerate().map(|(at, (name, _))| (name.as_str(), at..at + 1));
        each.chain([("Geometric mean", 0..loads.len())]).collect()
    }

    /// How much more those loads cost under one protection than under another.
    fn change(&self, loads: &Range<usize>, of: Protection, against: Protection) -> Figure {
        let at = |protection| self.protections.iter().position(|&it| it == protection);
        let rounds = at(of).zip(at(against)).into_iter().flat_map(|(of, against)| {
            self.rounds.iter().map(move |round| (&round[of], &round[against]))
        });
        let spread = Spread::of(rounds, |(of, against)| {
            meter::change(loads.clone().map(|load| of[load].1 / against[load].1))
        });
        // A single load moves by more than any protection adds.
        Unit::Percent.of(spread).ours_if(matches!(of, Protection::Agent(_)) && loads.len() > 1)
    }

    fn against_none(&self, run: &Run) -> Table {
        let mut table = Table::new(
            "Against no protection",
            "What all CPUs spend on one request or event, clients included, and how much more under each protection. \
             enhance-protect has vArmor's ten rules, and seccomp denies ptrace, mknod, mount and sysctl.",
            ["Load".into()].into_iter().chain(self.protections.iter().map(|it| it.name())),
        );
        for (name, loads) in self.rows() {
            let rounds = self.rounds.iter().filter(|_| loads.len() == 1);
            let bare = run.unit().of(Spread::of(rounds, |round| round[0][loads.start].1));
            let others = self.protections[1..].iter();
            let changes = others.map(|&it| self.change(&loads, it, Protection::None));
            table.push(name, [bare].into_iter().chain(changes));
        }
        table
    }

    fn against_apparmor(&self) -> Table {
        let mut table = Table::new(
            "Against AppArmor",
            "How much more a load costs under the agent than under AppArmor, in the same mode and round.",
            ["Load"].into_iter().chain(MODES.map(Mode::name)),
        )
        .with_bars(0..MODES.len());
        for (name, loads) in self.rows() {
            let change =
                |mode| self.change(&loads, Protection::Agent(mode), Protection::AppArmor(mode));
            table.push(
                name,
                MODES.map(|mode| change(mode).within((loads.len() > 1).then_some(0.0))),
            );
        }
        table
    }
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let (cgroup, profiles) = (Cgroup::new()?, Profiles::load(run)?);
    let mut protections = vec![Protection::None];
    for mode in MODES {
        protections.extend(profiles.is_some().then_some(Protection::AppArmor(mode)));
        protections.push(Protection::Agent(mode));
    }
    protections.push(Protection::Seccomp);
    let rounds = run.rounds(|| protections.iter().map(|&it| pass(run, &cgroup, it)).collect())?;
    let results = Results { protections, rounds };
    Ok([results.against_none(run)]
        .into_iter()
        .chain(profiles.map(|_| results.against_apparmor()))
        .collect())
}
