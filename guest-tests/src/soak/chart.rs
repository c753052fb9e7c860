//! Prints levels as a scenario goes on, and fails it if one has grown.

use std::thread::sleep;
use std::time::{Duration, Instant};

use super::levels::{Levels, MAP_MEMORY, MEMORY, READERS};

/// The allocator keeps some of what a burst has freed.
const MEMORY_SLACK_KIB: u64 = 512;
pub const MEMORY_BUDGET_KIB: u64 = 12 << 10;
const MAP_BUDGET_KIB: u64 = 16 << 10;
/// Eight idle ones for each of the two fanotify groups.
const READER_BUDGET: u64 = 16;
/// Threads take a moment to end, and the kernel frees programs and maps in the background.
const TIME_TO_REST: Duration = Duration::from_secs(20);

pub struct Chart {
    /// What the first column counts.
    unit: &'static str,
    memory_budget_kib: u64,
    started: Instant,
    rows: Vec<(u64, Levels)>,
    /// The row that memory is held against, once the caches are full. For the rest, it is the first.
    warm_row: Option<usize>,
}

impl Chart {
    pub fn new(unit: &'static str, memory_budget_kib: u64) -> Self {
        Self { unit, memory_budget_kib, started: Instant::now(), rows: Vec::new(), warm_row: None }
    }

    /// The first row is to come after a warm-up, which has done all that the later steps do.
    pub fn add(&mut self, done: u64, levels: Levels, caches_are_full: bool) {
        let first = [(self.unit, done), ("Seconds", self.started.elapsed().as_secs())];
        let cells = || first.iter().chain(&levels);
        if self.rows.is_empty() {
            println!("{}", String::from_iter(cells().map(|(name, _)| format!("{name:>5}  "))));
        }
        let cell = |(name, value): &(&str, u64)| format!("{value:>0$}  ", name.len().max(5));
        println!("{}", String::from_iter(cells().map(cell)));
        self.warm_row = self.warm_row.or(caches_are_full.then_some(self.rows.len()));
        self.rows.push((done, levels));
    }

    fn faults(&self, last: &Levels) -> Vec<String> {
        let mut faults = Vec::new();
        for (column, &(name, level)) in last.iter().enumerate() {
            let (row, slack, budget) = match name {
                MEMORY => (self.warm_row, MEMORY_SLACK_KIB, self.memory_budget_kib),
                // A hash map's figure includes what the kernel has set aside for it.
                MAP_MEMORY => (Some(0), 64, MAP_BUDGET_KIB),
                READERS => (None, 0, READER_BUDGET),
                _ => (Some(0), 0, u64::MAX),
            };
            if let Some((done, before)) = row.map(|row| &self.rows[row])
                && level > before[column].1 + slack
            {
                let (before, unit) = (before[column].1, self.unit.to_lowercase());
                faults.push(format!("{name} grew from {before}, after {done} {unit}, to {level}"));
            }
            let peak = self.rows.iter().map(|row| row.1[column].1).fold(level, u64::max);
            if peak > budget {
                faults.push(format!("{name} reached {peak}, and the budget is {budget}"));
            }
        }
        faults
    }

    /// `read` gives the levels again, while they may still be falling.
    pub fn assert_level(mut self, mut read: impl FnMut() -> Levels) {
        let (done, mut last) = self.rows.last().unwrap().clone();
        if self.warm_row.is_none_or(|row| row + 1 == self.rows.len()) {
            println!("That is too few to fill the caches, so memory is only held to its budget.");
        }
        if !self.faults(&last).is_empty() {
            let began = Instant::now();
            while !self.faults(&last).is_empty() && began.elapsed() < TIME_TO_REST {
                sleep(Duration::from_secs(2));
                // Reading the metrics takes memory of its own, which only a reload gives back.
                for ((_, least), (_, level)) in last.iter_mut().zip(read()) {
                    *least = level.min(*least);
                }
            }
            self.add(done, last.clone(), false);
        }
        let faults = self.faults(&last);
        assert!(faults.is_empty(), "FAILED, since it isn't level:\n{}", faults.join("\n"));
    }
}
