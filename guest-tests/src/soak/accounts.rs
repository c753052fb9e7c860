//! Holds the agent's counts against what a workload did, and against what is in an output.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::PathBuf;

use serde_json::Value;

use crate::support::*;

/// Stands for a kind of event, where the only alerts are of policies.
pub const DENIAL: &str = "denial";

/// By kind of event.
#[derive(Default)]
pub struct Counts(BTreeMap<String, u64>);

impl Counts {
    /// What has happened since the agent's start, such as the kernel's loading of a module for it.
    pub fn so_far(agent: &Agent) -> Self {
        let status = agent.status();
        let events = status["events"].as_array().unwrap().iter();
        Self(events.map(|event| (event.text("event").into(), event.number("produced"))).collect())
    }

    pub fn add(&mut self, kind: &str, count: u64) {
        *self.0.entry(kind.into()).or_default() += count;
    }

    pub fn of(&self, kind: &str) -> u64 {
        self.0.get(kind).copied().unwrap_or(0)
    }

    /// Without parsing it, which would take an emulated CPU longer than writing it did.
    pub fn add_line(&mut self, line: &str) {
        let first = |key| line.split_once(key).and_then(|(_, rest)| rest.split('"').next());
        let kind = match first(r#""kind":""#) {
            Some("alert") if !line.contains(r#""lifecycle":"#) => Some(DENIAL),
            _ => first(r#""action":""#),
        };
        self.add(kind.unwrap_or_else(|| panic!("this is no event: {line}")), 1);
    }
}

/// A file sink that is emptied as it is read, so that it fits in the guest.
pub struct Log {
    path: PathBuf,
    pub lines: Counts,
}

impl Log {
    pub fn new() -> Self {
        Self { path: scratch().join("events"), lines: Counts::default() }
    }

    pub fn flag(&self) -> String {
        format!("--output=name=log file:{}", text(&self.path))
    }

    /// Nothing may be causing events meanwhile.
    pub fn read(&mut self, agent: &Agent, mut visit: impl FnMut(&str)) {
        agent.settled();
        agent.stopped_during(|| {
            for line in BufReader::new(File::open(&self.path).unwrap()).lines() {
                let line = line.unwrap();
                self.lines.add_line(&line);
                visit(&line);
            }
            fs::write(&self.path, "").unwrap();
        });
    }
}

/// What the agent says of one kind of event in one sink.
pub struct Account {
    pub produced: u64,
    /// Dropped on the way to all sinks.
    pub before_sink: u64,
    pub by_sink: u64,
    pub delivered: u64,
}

impl Account {
    pub fn new(status: &Value, sink: &str, kind: &str) -> Self {
        let sink = status.row("sinks", "sink", sink);
        if kind == DENIAL {
            return Self {
                produced: status.number("policies.produced"),
                before_sink: status.number("policies.dropped"),
                by_sink: sink.number("alerts_dropped"),
                delivered: sink.number("alerts_delivered"),
            };
        }
        let event = status.row("events", "event", kind);
        Self {
            produced: event.number("produced"),
            before_sink: event.number("dropped") - event.number("dropped_by.sink"),
            by_sink: sink["dropped"].number(kind),
            delivered: sink["delivered"].number(kind),
        }
    }

    /// What is off, if the workload caused `done` events and the output has `found`. Kernel threads
    /// exit too, and once such a record is lost, the agent can't tell that it was one of theirs.
    pub fn faults(&self, kind: &str, done: u64, found: u64) -> Vec<String> {
        const KERNEL_THREADS: u64 = 8;
        let Self { produced, before_sink, by_sink, delivered } = *self;
        let dropped = before_sink + by_sink;
        let strays = if kind == "exit" { before_sink.min(KERNEL_THREADS) } else { 0 };
        let checks = [
            (
                (done..=done + strays).contains(&produced),
                format!("the workload caused {done}, and {produced} count as produced"),
            ),
            (
                produced == delivered + dropped,
                format!("{produced} were produced, {delivered} delivered and {dropped} dropped"),
            ),
            (found == delivered, format!("{delivered} count as delivered, and {found} arrived")),
        ];
        checks.into_iter().filter(|check| !check.0).map(|it| format!("{kind}: {}", it.1)).collect()
    }
}

#[track_caller]
pub fn assert_none(faults: &[String]) {
    assert!(faults.is_empty(), "FAILED, since the counts are off:\n{}", faults.join("\n"));
}
