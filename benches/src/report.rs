//! Writes the results as Markdown.

use serde_json::Value;

use crate::driver::{Results, Round};
use crate::meter::Cost;
use crate::{Options, Unit};

const MIB: f64 = (1 << 20) as f64;
const IDLE_BUDGET: u64 = 100_000;

/// A figure over the rounds.
pub struct Spread {
    pub median: f64,
    least: f64,
    most: f64,
}

impl Spread {
    pub fn of<R>(rounds: &[R], figure: impl Fn(&R) -> f64) -> Self {
        let mut values: Vec<f64> = rounds.iter().map(figure).collect();
        values.sort_by(f64::total_cmp);
        let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
        Self { median, least: values[0], most: values[values.len() - 1] }
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        self.least <= other.most && other.least <= self.most
    }

    pub fn text(&self) -> String {
        let [median, least, most] = [self.median, self.least, self.most].map(whole);
        if least == most { median } else { format!("{median} ({least} to {most})") }
    }
}

/// Rounded, with thousands separated.
pub fn whole(value: f64) -> String {
    let digits = (value.round() as i64).unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value.round() < 0.0 { "-" } else { "" }, groups.join(","))
}

pub fn verdict(is_met: bool) -> String {
    if is_met { "met" } else { "MISSED" }.into()
}

/// The first column aligns left, and the others right.
pub fn table(rows: &[Vec<String>]) -> String {
    let widths: Vec<usize> = (0..rows[0].len())
        .map(|column| rows.iter().map(|row| row[column].len()).fold(3, usize::max))
        .collect();
    let line = |cell: &dyn Fn(usize, usize) -> String| {
        format!(
            "| {} |\n",
            widths
                .iter()
                .enumerate()
                .map(|(column, &width)| cell(column, width))
                .collect::<Vec<_>>()
                .join(" | ")
        )
    };
    let row = |cells: &Vec<String>| {
        line(&|column, width| {
            if column == 0 {
                format!("{:<width$}", cells[0])
            } else {
                format!("{:>width$}", cells[column])
            }
        })
    };
    let rule = line(&|column, width| format!("{:->width$}", if column == 0 { "-" } else { ":" }));
    row(&rows[0]) + &rule + &rows[1..].iter().map(row).collect::<String>()
}

pub fn strings<const N: usize>(cells: [&str; N]) -> Vec<String> {
    cells.map(String::from).into()
}

fn operations(options: &Options, rounds: &[Round]) -> String {
    let mut rows =
        vec![strings(["Operation", "Bare", "Added inline", "Added in total", "Budget", "Verdict"])];
    for (index, operation) in options.operations().enumerate() {
        let added = |part: fn(Cost) -> f64| {
            Spread::of(rounds, |round| {
                part(round.watched.costs[index]) - part(round.bare.costs[index])
            })
        };
        let (inline, total) = (added(|cost| cost.inline), added(|cost| cost.total));
        let budget: Vec<String> =
            operation.budget.iter().map(|&limit| whole(limit as f64)).collect();
        let is_met = [&inline, &total]
            .iter()
            .zip(operation.budget)
            .all(|(added, &limit)| added.median.round() <= limit as f64);
        let verdict = if budget.is_empty() { String::new() } else { verdict(is_met) };
        let bare = whole(Spread::of(rounds, |round| round.bare.costs[index].inline).median);
        rows.push(vec![
            operation.name.into(),
            bare,
            inline.text(),
            total.text(),
            budget.join(" / "),
            verdict,
        ]);
    }
    let idle =
        Spread::of(rounds, |round| round.watched.idle_per_second - round.bare.idle_per_second);
    let bare = whole(Spread::of(rounds, |round| round.bare.idle_per_second).median);
    let is_met = idle.median <= IDLE_BUDGET as f64;
    rows.push(vec![
        "a second of idling".into(),
        bare,
        "".into(),
        idle.text(),
        whole(IDLE_BUDGET as f64),
        verdict(is_met),
    ]);
    if options.unit != Unit::Instructions {
        // The budgets are in instructions.
        rows.iter_mut().for_each(|row| row.truncate(4));
    }
    table(&rows)
}

fn hooks(unit: Unit, latency: &[Value]) -> String {
    let number = |value: &Value| value.as_f64().unwrap_or(0.0);
    // The agent divides its clock by 1,000 to get microseconds, whatever the clock counts.
    let shown = |microseconds: f64| {
        if unit == Unit::Instructions {
            whole(microseconds * 1000.0)
        } else {
            format!("{microseconds:.4}")
        }
    };
    let mut timings = vec![strings(["Hook", "Count", "Average", "TP99", "TP95", "TP90"])];
    let mut early_timings = Vec::new();
    let mut checks = vec![strings([
        "Hook",
        "Calls",
        "The kernel's count",
        "Average",
        "The kernel's average",
        "Difference",
    ])];
    for row in latency.iter().filter(|row| row["attach"].is_string()) {
        let name = row["hook"].as_str().unwrap_or_default();
        let parts = [
            (row, name.to_owned(), &mut timings),
            (&row["early"], format!("{name}, early exit"), &mut early_timings),
        ];
        let (mut calls, mut time) = (0.0, 0.0);
        for (part, name, table) in parts {
            let count = number(&part["count"]);
            (calls, time) = (calls + count, time + count * number(&part["average_us"]));
            // Fewer calls than this come from the self-test, not from the load.
            if count >= 100.0 {
                let figures = ["average_us", "tp99_us", "tp95_us", "tp90_us"]
                    .map(|key| shown(number(&part[key])));
                table.push([name, whole(count)].into_iter().chain(figures).collect());
            }
        }
        // The kernel counts a program, and `file_open`'s may do the work of `file_create` too.
        let is_shared = latency
            .iter()
            .filter(|other| other["attach"] == row["attach"] && other["kernel"] == row["kernel"])
            .count()
            > 1;
        if calls >= 100.0 && !is_shared {
            let (ours, kernels) = (time / calls, number(&row["kernel"]["average_us"]));
            let counts = [name.into(), whole(calls), whole(number(&row["kernel"]["count"]))];
            checks.push(
                counts.into_iter().chain([ours, kernels, kernels - ours].map(shown)).collect(),
            );
        }
    }
    timings.extend(early_timings);
    let timing_cost = shown(latency.first().map_or(0.0, |row| number(&row["timing_cost_us"])));
    let unit = if unit == Unit::Instructions { "instructions" } else { "microseconds" };
    format!(
        "Each hook by its own timing, in {unit}:\n\n{}\n\
         Against the kernel's BPF run-time statistics, over all calls. The kernel's figure also covers the \
         hook's timing, which costs {timing_cost}:\n\n{}",
        table(&timings),
        table(&checks),
    )
}

fn sizes(results: &Results) -> String {
    let most = |part: fn(&Round) -> u64| {
        Spread::of(&results.rounds, |round| part(round) as f64).most / MIB
    };
    let mut rows = vec![strings(["Size", "Measured", "Budget", "Verdict"])];
    for (name, value, budget, unit) in [
        ("Anonymous memory after the load", most(|round| round.memory.anonymous), 12.0, "MiB"),
        ("BPF maps, with the ring", most(|round| round.memory.maps), 16.0, "MiB"),
        ("Binary", results.binary_bytes as f64 / 1e6, 20.0, "MB"),
    ] {
        rows.push(vec![
            name.into(),
            format!("{value:.1} {unit}"),
            format!("{budget} {unit}"),
            verdict(value <= budget),
        ]);
    }
    table(&rows)
}

pub fn markdown(options: &Options, results: &Results) -> String {
    let unit = options.unit.name();
    let uses_lsm = results
        .latency
        .iter()
        .any(|row| row["attach"].as_str().is_some_and(|attach| attach.starts_with("lsm:")));
    format!(
        "\n## Linux {}, {}, on the {}\n\n\
         `{}`, written as JSON to tmpfs.\n\n\
         One operation in {unit}, as the median of {} rounds, with the range:\n\n{}\n{}\n{}",
        rustix::system::uname().release().to_string_lossy(),
        if uses_lsm { "BPF LSM" } else { "kprobes" },
        options.place,
        options.flags.join(" "),
        results.rounds.len(),
        operations(options, &results.rounds),
        hooks(options.unit, &results.latency),
        sizes(results),
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_rounded_and_grouped() {
        assert_eq!(
            [0.4, -0.4, -12.5, 999.5, 1_234_567.0].map(whole),
            ["0", "0", "-13", "1,000", "1,234,567"]
        );
    }
}
