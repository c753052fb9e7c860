//! The headings, text and tables of a report, in order, for Markdown and HTML alike.

use bench_plan::{Clock, Part, Place};

use super::compare::Comparison;
use super::{Cell, Figure, Report, Section, Setting, Table};

pub const TITLE: &str = "What agent costs";
pub const MISSED: &str = "MISSED";

pub enum Block<'a> {
    Heading(usize, String),
    Text(String),
    /// The first row has the columns' titles.
    Grid(Vec<Vec<String>>),
    Chart(&'a Table),
}

fn title(part: Part) -> &'static str {
    match part {
        Part::Latency => "Hooks: each under a load on its call",
        Part::Operations => "Hooks: what they add to an operation",
        Part::Rules => "Hooks: what rules add",
        Part::Pipeline => "Hooks: the pipeline's speed",
        Part::Load => "Load: uname loops and wrk",
        Part::RealLoads => "Load: a parallel build, and nginx",
        Part::PolicyOperations => "Policy: what it adds to an operation",
        Part::PolicyLoads => "Policy: applications, beside AppArmor and seccomp",
        Part::Signed => "Signed execution",
        Part::OnAccess => "Scan: what it takes from other work",
        Part::OnDemand => "Scan: on demand, beside yara",
    }
}

fn describe(setting: &Setting) -> String {
    let Setting { clock, place, agent, kernel, arch, bpf_lsm, cpu, cpus, rounds, full } = setting;
    let source = match (clock, place) {
        (Clock::Instructions, _) => "Instruction counts, not times, from an emulated guest".into(),
        (Clock::Time, Place::Guest) => format!("Real times, from a guest on {cpu}"),
        (Clock::Time, Place::Host) => format!("Real times, from the machine itself: {cpu}"),
    };
    format!(
        "{source}. {agent} on Linux {kernel} for {arch}, with the BPF LSM {}. CPUs: {cpus}. Rounds: {rounds}{}.",
        if *bpf_lsm { "active" } else { "inactive" },
        if *full { ", at full length" } else { "" },
    )
}

/// With its unit, for tables that mix them.
pub fn in_full(figure: &Figure) -> String {
    figure.unit.of_cost().map_or(figure.to_string(), |unit| format!("{figure} {unit}"))
}

fn grid(table: &Table) -> Block<'static> {
    let text = |cell: &Cell| match cell {
        Cell::Empty => String::new(),
        Cell::Text(text) => text.clone(),
        Cell::Figure(figure) if figure.is_met() == Some(false) => format!("{figure} {MISSED}"),
        Cell::Figure(figure) => figure.to_string(),
    };
    let rows = table.rows.iter();
    let rows = rows.map(|row| [row.name.clone()].into_iter().chain(row.cells.iter().map(text)));
    Block::Grid([table.columns.clone()].into_iter().chain(rows.map(Vec::from_iter)).collect())
}

fn section_blocks<'a>(section: &'a Section, blocks: &mut Vec<Block<'a>>) {
    blocks.push(Block::Heading(2, title(section.part).into()));
    blocks.push(Block::Text(describe(&section.setting)));
    blocks.extend(section.failure.iter().map(|cause| Block::Text(format!("FAILED: {cause}"))));
    for table in &section.tables {
        let unit = table.figures().find_map(|(_, figure)| figure.unit.of_cost());
        let unit = unit.map(|unit| format!(" Costs are in {unit}.")).unwrap_or_default();
        blocks.push(Block::Heading(3, table.name.clone()));
        blocks.push(Block::Text(format!("{}{unit}", table.caption)));
        blocks.extend([grid(table), Block::Chart(table)]);
    }
    blocks.extend(section.notes.iter().cloned().map(Block::Text));
}

fn budgets(report: &Report) -> Table {
    let mut table = Table::new("Budgets", "", ["Figure", "Linux", "Measured", "Budget", "Verdict"]);
    for section in &report.sections {
        let release = section.setting.kernel.split(['+', '-']).next().unwrap_or_default();
        let lacks_lsm = !section.setting.bpf_lsm && !section.part.is_user_space();
        let cpu = if section.setting.arch == "aarch64" { ", arm64" } else { "" };
        let kernel = format!("{release}{cpu}{}", if lacks_lsm { ", no LSM" } else { "" });
        for (names, figure) in section.figures() {
            if let Some((budget, is_met)) = figure.budget.zip(figure.is_met()) {
                let verdict = if is_met { "met" } else { MISSED }.into();
                let cells = [kernel.clone(), in_full(figure), figure.unit.text(budget), verdict];
                table.push(names.join(": "), cells.map(Cell::Text));
            }
        }
    }
    table
}

pub fn blocks<'a>(report: &'a Report, comparison: Option<&Comparison>) -> Vec<Block<'a>> {
    let mut blocks = vec![
        Block::Heading(1, TITLE.into()),
        Block::Text(
            "Baseline and subject alternate within one boot. A cell is the median of the rounds, with their range."
                .into(),
        ),
    ];
    report.sections.iter().for_each(|section| section_blocks(section, &mut blocks));
    let budgets = budgets(report);
    if !budgets.rows.is_empty() {
        blocks.extend([Block::Heading(2, budgets.name.clone()), grid(&budgets)]);
    }
    if let Some(Comparison { compared, unmatched, improvements, regressions }) = comparison {
        blocks.push(Block::Heading(2, "Against the earlier run".into()));
        blocks.push(Block::Text(format!(
            "Figures compared: {compared}. Worse: {}. Better: {improvements}. With no counterpart: {unmatched}.",
            regressions.rows.len(),
        )));
        blocks.extend((!regressions.rows.is_empty()).then(|| grid(regressions)));
    }
    blocks
}
