//! The agent's user space alone, from ring records to JSON, with more and more rules.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::child;
use crate::report::{Spread, Table, Unit};
use crate::run::Run;

const EVENTS_A_SECOND_BUDGET: f64 = 500_000.0;
/// Instructions that the built-in rules and SigmaHQ's may add to an exec.
const SIGMA_BUDGET: f64 = 14_000.0;
const COPIES: u8 = 10;

struct Case {
    name: &'static str,
    /// `None` for no rules at all. The built-in rules are otherwise on.
    folders: Option<Vec<PathBuf>>,
}

struct Outcome {
    rules: u64,
    matches: u64,
    /// For each process.
    cost: f64,
}

fn events_of_a_process(is_mixed: bool) -> u64 {
    if is_mixed { 6 } else { 2 }
}

fn dry_run(run: &Run, case: &Case) -> Result<Outcome> {
    let is_mixed = !run.counts_instructions();
    // Counts don't vary, so a few are enough.
    let processes = if is_mixed { 50_000 } else { 2048 };
    let mut agent = Command::new(std::env::current_exe()?.with_file_name("synthetic-load"));
    agent
        .args(["dry-run", &format!("--processes={processes}")])
        .args(is_mixed.then_some("--mixed"));
    agent.args(case.folders.is_none().then_some("--no-builtin-rules"));
    case.folders.iter().flatten().for_each(|folder| _ = agent.arg("--rules").arg(folder));
    let result: Value = serde_json::from_str(&child::read(&mut agent)?)?;
    let number =
        |key: &str| result[key].as_u64().with_context(|| format!("the agent gave no {key}"));
    let (written, expected) = (number("events")?, processes * events_of_a_process(is_mixed));
    ensure!(
        written == expected,
        "{written} of {expected} events were written, so the run doesn't count"
    );
    Ok(Outcome {
        rules: number("rules")?,
        matches: number("matches")?,
        cost: number("cpu_ns")? as f64 / processes as f64,
    })
}

/// A line of a rule for its copy: with another id, and with `shift` added to the letters of a value.
fn copied_line(line: &str, copy: u8, shift: u8) -> String {
    let mut is_quoted = false;
    let shifted = |character: char| {
        is_quoted ^= character == '\'';
        match character {
            'a'..='z' if is_quoted => char::from(b'a' + (character as u8 - b'a' + shift) % 26),
            other => other,
        }
    };
    match line.strip_prefix("id: ") {
        Some(id) => format!("id: {copy}-{id}\n"),
        // A regular expression would break.
        None if line.contains(['\\', '[']) => format!("{line}\n"),
        None => line.chars().map(shifted).chain(['\n']).collect(),
    }
}

/// Writes all but one of [`COPIES`] of the rules in `from`.
fn copy_rules(from: &Path, to: &Path, with_other_values: bool) -> Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if path.is_dir() {
            copy_rules(&path, &to.join(name), with_other_values)?;
            continue;
        }
        let text = fs::read_to_string(&path)?;
        // Addresses would break too.
        let shifts = with_other_values && !text.contains("category: network_connection");
        for copy in 1..COPIES {
            let lines =
                text.lines().map(|line| copied_line(line, copy, if shifts { copy } else { 0 }));
            fs::write(to.join(format!("{copy}-{}", name.display())), lines.collect::<String>())?;
        }
    }
    Ok(())
}

fn cases(run: &Run) -> Result<Vec<Case>> {
    let mut cases = vec![
        Case { name: "None", folders: None },
        Case { name: "Built-in", folders: Some(Vec::new()) },
    ];
    let Some(sigma) = &run.sigma else {
        run.note(
            "AGENT_TEST_DATA names no folder with SigmaHQ's rules, so their rows are left out.",
        );
        return Ok(cases);
    };
    cases.push(Case { name: "And SigmaHQ's", folders: Some(vec![sigma.clone()]) });
    for (name, with_other_values) in
        [("10 times those, with other values", true), ("10 times those, unchanged", false)]
    {
        let copies = run.folder.join(format!("copies-{with_other_values}"));
        copy_rules(sigma, &copies, with_other_values)?;
        cases.push(Case { name, folders: Some(vec![sigma.clone(), copies]) });
    }
    Ok(cases)
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let cases = cases(run)?;
    // The cases alternate, since a shared machine's speed drifts.
    let rounds: Vec<Vec<Outcome>> =
        run.rounds(|| cases.iter().map(|case| dry_run(run, case)).collect())?;
    let (name, caption, column) = if run.counts_instructions() {
        ("Rules", "What they add to a process that forks, execs and exits.", "Added to an exec")
    } else {
        ("Pipeline", "From ring records to JSON, for each second of CPU time.", "Events a second")
    };
    let mut table = Table::new(name, caption, ["Rules", "Count", "Matches", column]).with_bars([2]);
    for (at, case) in cases.iter().enumerate() {
        let figure = if run.counts_instructions() {
            let added = Spread::of(&rounds, |round| round[at].cost - round[0].cost);
            Unit::Instructions.of(added).within((at == 2).then_some(SIGMA_BUDGET))
        } else {
            let events = events_of_a_process(true) as f64;
            let speed = Spread::of(&rounds, |round| events * 1e9 / round[at].cost);
            Unit::PerSecond.of(speed).within((at <= 1).then_some(EVENTS_A_SECOND_BUDGET))
        };
        let Outcome { rules, matches, .. } = rounds[0][at];
        let [rules, matches] = [rules, matches].map(|count| Unit::Count.of(count as f64));
        table.push(case.name, [rules, matches, figure.ours()]);
    }
    Ok(vec![table])
}
