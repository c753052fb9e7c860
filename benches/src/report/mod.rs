//! The results, as the JSON file holds them. Markdown, HTML and comparisons are made from this.

mod chart;
pub mod compare;
mod document;
mod figure;
mod html;
mod markdown;

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use bench_plan::{Clock, Part, Place};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::compare::Comparison;
pub use self::figure::{Figure, Spread, Unit, whole};

const FORMAT_VERSION: u64 = 1;

#[derive(Debug, Serialize, Deserialize)]
pub struct Report {
    format_version: u64,
    pub sections: Vec<Section>,
}

fn x86_64() -> String {
    "x86_64".into()
}

/// Where a section's figures come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Setting {
    pub clock: Clock,
    pub place: Place,
    pub agent: String,
    pub kernel: String,
    /// A report without it is of x86-64.
    #[serde(default = "x86_64")]
    pub arch: String,
    pub bpf_lsm: bool,
    pub cpu: String,
    pub cpus: usize,
    pub rounds: usize,
    pub full: bool,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Section {
    pub part: Part,
    pub setting: Setting,
    /// Why the run doesn't count. It has no tables then.
    pub failure: Option<String>,
    pub tables: Vec<Table>,
    /// What was left out, and why.
    pub notes: Vec<String>,
}

/// The name of the table whose chart the README shows.
pub const INLINE_COSTS: &str = "Added inline";

#[derive(Debug, Serialize, Deserialize)]
pub struct Table {
    /// Unique in its section, and the same in every run.
    pub name: String,
    pub caption: String,
    /// The first is that of the rows' names.
    pub columns: Vec<String>,
    pub rows: Vec<Row>,
    pub chart: Option<Chart>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub cells: Vec<Cell>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Cell {
    Empty,
    Text(String),
    Figure(Figure),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Chart {
    /// For each row, a bar for each of these cells.
    Bars(Vec<usize>),
    /// For each row of costs, a line through these cells.
    Curves(Vec<usize>),
}

impl From<Figure> for Cell {
    fn from(figure: Figure) -> Self {
        // JSON has no other numbers.
        if figure.spread.is_finite() { Self::Figure(figure) } else { Self::Empty }
    }
}

impl Cell {
    fn figure(&self) -> Option<&Figure> {
        if let Self::Figure(figure) = self { Some(figure) } else { None }
    }
}

impl Table {
    pub fn new(
        name: impl Into<String>,
        caption: impl Into<String>,
        columns: impl IntoIterator<Item: Into<String>>,
    ) -> Self {
        let columns = columns.into_iter().map(Into::into).collect();
        Self { name: name.into(), caption: caption.into(), columns, rows: Vec::new(), chart: None }
    }

    pub fn with_bars(self, cells: impl IntoIterator<Item = usize>) -> Self {
        Self { chart: Some(Chart::Bars(cells.into_iter().collect())), ..self }
    }

    pub fn with_curves(self, cells: impl IntoIterator<Item = usize>) -> Self {
        Self { chart: Some(Chart::Curves(cells.into_iter().collect())), ..self }
    }

    /// Missing cells at the end stay empty.
    pub fn push(&mut self, name: impl Into<String>, cells: impl IntoIterator<Item: Into<Cell>>) {
        let mut cells: Vec<Cell> = cells.into_iter().map(Into::into).collect();
        cells.resize(self.columns.len().saturating_sub(1), Cell::Empty);
        self.rows.push(Row { name: name.into(), cells });
    }

    /// Each with the names of its row and its column.
    fn figures(&self) -> impl Iterator<Item = ([&str; 2], &Figure)> {
        self.rows.iter().flat_map(|row| {
            let cells = self.columns.iter().skip(1).zip(&row.cells);
            cells.filter_map(|(column, cell)| Some(([&*row.name, column], cell.figure()?)))
        })
    }
}

impl Section {
    /// Each with the names of its table, its row and its column.
    fn figures(&self) -> impl Iterator<Item = ([&str; 3], &Figure)> {
        self.tables.iter().flat_map(|table| {
            table.figures().map(|([row, column], figure)| ([&*table.name, row, column], figure))
        })
    }
}

impl Report {
    pub fn new(mut sections: Vec<Section>) -> Self {
        sections.sort_by_key(|section| section.part);
        Self { format_version: FORMAT_VERSION, sections }
    }

    fn parse(json: &[u8]) -> Result<Self> {
        const FIX: &str = "name a results.json that `cargo xtask bench` wrote";
        let value: Value = serde_json::from_slice(json).context(FIX)?;
        let version = value["format_version"].as_u64().context("it has no format_version");
        let version = version.context(FIX)?;
        ensure!(
            version <= FORMAT_VERSION,
            "its format is version {version}; read it with the newer benchmark that wrote it"
        );
        serde_json::from_value(value).context(FIX)
    }

    pub fn read(file: &Path) -> Result<Self> {
        let report = fs::read(file).map_err(Into::into).and_then(|json| Self::parse(&json));
        report.with_context(|| format!("cannot read {}", file.display()))
    }

    pub fn save(&self, file: &Path) -> Result<()> {
        write(file, &serde_json::to_string_pretty(self)?)
    }

    /// Writes all three forms and the README's picture, and returns the Markdown.
    pub fn publish(&self, comparison: Option<&Comparison>, folder: &Path) -> Result<String> {
        let blocks = document::blocks(self, comparison);
        let markdown = markdown::page(&blocks);
        self.save(&folder.join("results.json"))?;
        write(&folder.join("results.md"), &markdown)?;
        write(&folder.join("results.html"), &html::page(&blocks)?)?;
        let mut tables = self.sections.iter().flat_map(|section| &section.tables);
        if let Some(svg) =
            tables.find(|it| it.name == INLINE_COSTS).map(chart::svg).transpose()?.flatten()
        {
            write(&folder.join("cost.svg"), &svg)?;
        }
        Ok(markdown)
    }
}

fn write(file: &Path, text: &str) -> Result<()> {
    fs::write(file, text).with_context(|| format!("cannot write {}", file.display()))
}

#[cfg(test)]
mod tests;
