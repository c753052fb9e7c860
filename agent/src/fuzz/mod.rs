//! The table of fuzz targets, and what they share. See `docs/fuzzing.md`.
//!
//! A target works on bytes in memory. It never connects, resolves a name, signals a process, or
//! touches a path that its input names.

mod engine;
mod events;
mod texts;

use std::collections::HashSet;

pub use self::events::{events_in, streams};
use crate::{
    config, containers, control, gate, latency, metrics, pattern, policy, rootkit, rules, scan,
    sensor, sink, trust,
};

/// Parts an input that holds two things, such as a rule and an event.
const SEPARATOR: u8 = 0x1e;

#[derive(Clone, Copy)]
pub struct Target {
    pub name: &'static str,
    /// Valid inputs, to start from.
    pub seeds: fn() -> Vec<Vec<u8>>,
    /// `None` if the input was refused. A panic is a finding.
    pub run: fn(&[u8]) -> Option<()>,
}

fn targets() -> Vec<Target> {
    [
        events::TARGETS,
        texts::TARGETS,
        &[pattern::tests::FUZZ],
        config::fuzz::TARGETS,
        containers::fuzz::TARGETS,
        control::fuzz::TARGETS,
        gate::fuzz::TARGETS,
        latency::fuzz::TARGETS,
        metrics::fuzz::TARGETS,
        policy::fuzz::TARGETS,
        rootkit::fuzz::TARGETS,
        rules::fuzz::TARGETS,
        scan::fuzz::TARGETS,
        sensor::fuzz::TARGETS,
        sink::fuzz::TARGETS,
        trust::fuzz::TARGETS,
    ]
    .concat()
}

pub fn text(input: &[u8]) -> Option<&str> {
    str::from_utf8(input).ok()
}

pub fn texts(seeds: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<Vec<u8>> {
    seeds.into_iter().map(|seed| seed.as_ref().into()).collect()
}

pub fn pair(first: impl AsRef<[u8]>, second: impl AsRef<[u8]>) -> Vec<u8> {
    [first.as_ref(), &[SEPARATOR], second.as_ref()].concat()
}

/// What [`pair`] joined.
pub fn parts(input: &[u8]) -> Option<(&[u8], &[u8])> {
    let at = memchr::memchr(SEPARATOR, input)?;
    Some((&input[..at], &input[at + 1..]))
}

/// Those of a page of the manual.
pub fn yaml_examples(page: &str) -> Vec<&str> {
    page.split("```yaml\n").skip(1).filter_map(|block| block.split("```").next()).collect()
}

/// Whoever chose the text in it, output must not be able to break a line or drive a terminal.
#[track_caller]
pub fn assert_one_line(line: &[u8]) {
    let line = str::from_utf8(line).unwrap();
    assert!(!line.strip_suffix('\n').unwrap_or(line).contains(char::is_control), "{line:?}");
}

#[test]
fn every_seed_is_accepted() {
    for Target { name, seeds, run } in targets() {
        let seeds = seeds();
        assert!(!seeds.is_empty(), "{name} has no seed");
        for seed in seeds {
            assert!(run(&seed).is_some(), "{name} refuses {}", seed.escape_ascii());
        }
    }
}

#[test]
fn every_target_has_a_name_of_its_own_and_is_in_the_manual() {
    let (manual, mut names) = (include_str!("../../../docs/fuzzing.md"), HashSet::new());
    for Target { name, .. } in targets() {
        assert!(names.insert(name) && manual.contains(&format!("`{name}`")), "{name}");
    }
}
