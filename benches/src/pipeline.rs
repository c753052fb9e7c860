//! The agent's user space alone, from ring records to JSON, with more and more rules.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use crate::report::{Spread, strings, table, verdict, whole};
use crate::{Options, Unit};

/// What `--only` takes.
pub const KEY: &str = "pipeline";
const EVENTS_A_SECOND_BUDGET: f64 = 500_000.0;
/// Instructions that SigmaHQ's rules may add to an exec.
const SIGMA_BUDGET: f64 = 20_000.0;
const COPIES: u8 = 10;

struct Case {
    name: &'static str,
    /// `None` for no rules at all. The built-in rules are otherwise on.
    folders: Option<Vec<PathBuf>>,
}

struct Run {
    rules: u64,
    matches: u64,
    /// For each process.
    cost: f64,
}

fn events_of_a_process(is_mixed: bool) -> u64 {
    if is_mixed { 6 } else { 2 }
}

fn run(options: &Options, case: &Case, is_mixed: bool) -> Result<Run> {
    // Counts don't vary, so a few are enough.
    let processes = if options.unit == Unit::Instructions { 2048 } else { 100_000 };
    let mut agent = Command::new(&options.agent);
    agent
        .args(["dry-run", &format!("--processes={processes}")])
        .args(is_mixed.then_some("--mixed"));
    agent.args(case.folders.is_none().then_some("--no-builtin-rules"));
    case.folders.iter().flatten().for_each(|folder| _ = agent.arg("--rules").arg(folder));
    let output = agent.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let result: Value = serde_json::from_slice(&output.stdout)?;
    let number =
        |key: &str| result[key].as_u64().with_context(|| format!("the agent gave no {key}"));
    let (written, expected) = (number("events")?, processes * events_of_a_process(is_mixed));
    ensure!(
        written == expected,
        "{written} of {expected} events were written, so the run doesn't count"
    );
    Ok(Run {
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

fn cases(options: &Options, folder: &Path) -> Result<Vec<Case>> {
    let mut cases = vec![
        Case { name: "None", folders: None },
        Case { name: "Built-in", folders: Some(Vec::new()) },
    ];
    let Some(sigma) = &options.sigma else {
        eprintln!(
            "AGENT_TEST_DATA names no folder with SigmaHQ's rules in sigma/, so their rows are left out"
        );
        return Ok(cases);
    };
    cases.push(Case { name: "And SigmaHQ's", folders: Some(vec![sigma.clone()]) });
    for (name, with_other_values) in
        [("10 times those, with other values", true), ("10 times those, unchanged", false)]
    {
        let copies = folder.join(format!("copies-{with_other_values}"));
        copy_rules(sigma, &copies, with_other_values)?;
        cases.push(Case { name, folders: Some(vec![sigma.clone(), copies]) });
    }
    Ok(cases)
}

/// Returns Markdown.
pub fn measure(options: &Options, folder: &Path) -> Result<String> {
    eprintln!("Measuring the pipeline");
    let (cases, counts_instructions) =
        (cases(options, folder)?, options.unit == Unit::Instructions);
    // The cases alternate, since a shared machine's speed drifts.
    let round = |_| cases.iter().map(|case| run(options, case, !counts_instructions)).collect();
    let rounds: Vec<Vec<Run>> = (0..if counts_instructions { 1 } else { options.rounds })
        .map(round)
        .collect::<Result<_>>()?;
    let heading = if counts_instructions { "Added to an exec" } else { "Events a second" };
    let mut rows = vec![strings(["Rules", "Count", "Matches", heading, "Budget", "Verdict"])];
    for (index, case) in cases.iter().enumerate() {
        let added = |to: usize| Spread::of(&rounds, |runs| runs[index].cost - runs[to].cost);
        let speed =
            Spread::of(&rounds, |runs| events_of_a_process(true) as f64 * 1e9 / runs[index].cost);
        let judged = match (counts_instructions, index) {
            (true, 2) => [whole(SIGMA_BUDGET), verdict(added(0).median <= SIGMA_BUDGET)],
            (false, ..=1) => {
                [whole(EVENTS_A_SECOND_BUDGET), verdict(speed.median >= EVENTS_A_SECOND_BUDGET)]
            }
            _ => Default::default(),
        };
        let Run { rules, matches, .. } = rounds[0][index];
        let figure = if counts_instructions { added(0) } else { speed };
        rows.push(
            [case.name.into(), whole(rules as f64), whole(matches as f64), figure.text()]
                .into_iter()
                .chain(judged)
                .collect(),
        );
    }
    let what = if counts_instructions {
        "Instructions that rules add"
    } else {
        "Events for each second of CPU time"
    };
    Ok(format!(
        "\n## The pipeline, on the {}\n\n{what}, from ring records to JSON:\n\n{}",
        options.place,
        table(&rows)
    ))
}
