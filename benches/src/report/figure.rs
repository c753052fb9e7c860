//! One measured value, with its unit, its spread and its budget.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unit {
    Instructions,
    Nanoseconds,
    Microseconds,
    Milliseconds,
    Count,
    PerSecond,
    PerBillionInstructions,
    /// Of a cost, so less is better.
    Percent,
    /// Of a score, so more is better.
    ScorePercent,
    /// A multiple of another cost.
    Times,
    Mebibytes,
    Megabytes,
}

impl Unit {
    /// The name of a unit of time or work. A caption gives it, since its cells don't.
    pub fn of_cost(self) -> Option<&'static str> {
        match self {
            Self::Instructions => Some("instructions"),
            Self::Nanoseconds => Some("nanoseconds"),
            Self::Microseconds => Some("microseconds"),
            Self::Milliseconds => Some("milliseconds"),
            _ => None,
        }
    }

    pub fn is_more_better(self) -> bool {
        matches!(self, Self::PerSecond | Self::PerBillionInstructions | Self::ScorePercent)
    }

    fn decimals(self) -> usize {
        match self {
            Self::Microseconds => 4,
            Self::Times => 3,
            Self::Percent | Self::ScorePercent => 2,
            Self::Mebibytes | Self::Megabytes => 1,
            _ => 0,
        }
    }

    pub fn suffix(self) -> &'static str {
        match self {
            Self::Percent | Self::ScorePercent => "%",
            Self::Times => "×",
            Self::Mebibytes => " MiB",
            Self::Megabytes => " MB",
            _ => "",
        }
    }

    fn rounded(self, value: f64) -> f64 {
        let scale = 10_f64.powi(self.decimals() as i32);
        // Adding zero takes the sign from a negative one.
        (value * scale).round() / scale + 0.0
    }

    fn number(self, value: f64) -> String {
        let places = self.decimals();
        if places == 0 || value.abs() >= 1000.0 {
            whole(value)
        } else {
            format!("{:.places$}", self.rounded(value))
        }
    }

    pub fn text(self, value: f64) -> String {
        self.number(value) + self.suffix()
    }

    pub fn of(self, spread: impl Into<Spread>) -> Figure {
        Figure { spread: spread.into(), unit: self, is_ours: false, budget: None }
    }
}

/// Rounded, with thousands separated.
pub fn whole(value: f64) -> String {
    let digits = (value.round() as i64).unsigned_abs().to_string();
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    format!("{}{}", if value.round() < 0.0 { "-" } else { "" }, groups.join(","))
}

/// A value over the rounds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Spread {
    pub median: f64,
    pub least: f64,
    pub most: f64,
}

impl From<f64> for Spread {
    fn from(value: f64) -> Self {
        Self { median: value, least: value, most: value }
    }
}

impl Spread {
    pub fn of<R>(rounds: impl IntoIterator<Item = R>, value: impl FnMut(R) -> f64) -> Self {
        let mut values: Vec<f64> = rounds.into_iter().map(value).collect();
        values.sort_by(f64::total_cmp);
        let (Some(&least), Some(&most)) = (values.first(), values.last()) else {
            return f64::NAN.into();
        };
        let median = (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0;
        Self { median, least, most }
    }

    pub fn is_finite(&self) -> bool {
        [self.median, self.least, self.most].iter().all(|value| value.is_finite())
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Figure {
    #[serde(flatten)]
    pub spread: Spread,
    pub unit: Unit,
    /// It is what the agent costs, so `--compare` follows it.
    #[serde(rename = "tracked")]
    pub is_ours: bool,
    /// The worst that the median may be.
    pub budget: Option<f64>,
}

impl Figure {
    pub fn ours(self) -> Self {
        self.ours_if(true)
    }

    pub fn ours_if(self, is_ours: bool) -> Self {
        Self { is_ours, ..self }
    }

    pub fn within(self, budget: impl Into<Option<f64>>) -> Self {
        Self { budget: budget.into(), ..self }
    }

    /// For a baseline, whose range would only crowd the table.
    pub fn median(self) -> Self {
        Self { spread: self.spread.median.into(), ..self }
    }

    /// By the median as it is shown.
    pub fn is_met(&self) -> Option<bool> {
        let median = self.unit.rounded(self.spread.median);
        let budget = self.budget?;
        Some(if self.unit.is_more_better() { median >= budget } else { median <= budget })
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let Spread { median, least, most } = self.spread;
        let [least, most] = [least, most].map(|value| self.unit.number(value));
        formatter.write_str(&self.unit.text(median))?;
        if least == most { Ok(()) } else { write!(formatter, " ({least} to {most})") }
    }
}
