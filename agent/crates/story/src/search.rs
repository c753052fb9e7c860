//! The two readings of the files. Both search each line's bytes, since parsing all would take ten
//! times as long. Text inside a JSON string has its quotes escaped, so it can't pass for a key.

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;

use agent_base::diagnostics::Diagnostics;
use agent_event::recording::{each_line, parse, with_file};
use jiff::Timestamp;
use memchr::memmem::Finder;
use serde_json::Value;

use crate::nearest::Nearest;
use crate::scope::Scope;
use crate::tree::Node;
use crate::{at, text};

/// They say nothing of what was run, written or connected to.
const MINOR_ACTIONS: [&[u8]; 6] =
    [b"exit", b"credential_change", b"setsid", b"process_rename", b"nanosleep", b"mprotect"];
const MAX_LOSS_SUMMARIES: usize = 10_000;

/// The first string in a line that has this key. The agent writes the event's own first.
struct Member(Finder<'static>);

impl Member {
    fn new(key: &str) -> Self {
        Self(Finder::new(&format!("\"{key}\":")).into_owned())
    }

    fn of<'a>(&self, line: &'a [u8]) -> Option<&'a [u8]> {
        let value = line[self.0.find(line)? + self.0.needle().len()..]
            .trim_ascii_start()
            .strip_prefix(b"\"")?;
        Some(&value[..memchr::memchr(b'"', value)?])
    }
}

fn nanoseconds(time: &[u8]) -> Option<i128> {
    Some(str::from_utf8(time).ok()?.parse::<Timestamp>().ok()?.as_nanosecond())
}

/// The line with that id. Only a search that fails reports the files that it couldn't read, since
/// the second reading does so otherwise.
pub fn find(id: &str, files: &[PathBuf], diagnostics: &mut Diagnostics) -> Option<Value> {
    let (finder, mut found, mut faults) = (Finder::new(id), None, Diagnostics::default());
    for file in files {
        with_file(file, &mut faults, |input, faults| {
            each_line(input, |number, line| {
                if finder.find(line).is_some() {
                    let parsed =
                        parse(line).map_err(|(cause, fix)| faults.error(number, cause, fix));
                    found = parsed.ok().filter(|it| text(it, "event.id") == Some(id));
                }
                found.is_none()
            })
        });
        if found.is_some() {
            return found;
        }
    }
    diagnostics.append(faults);
    None
}

/// The counts of `events_lost` lines, by their times.
#[derive(Default)]
pub struct Losses(BTreeMap<String, u64>);

impl Losses {
    fn add(&mut self, summary: &Value) {
        let counts = summary["lost"].as_object().into_iter().flat_map(|it| it.values());
        let time = text(summary, "@timestamp").unwrap_or_default();
        self.0.insert(time.into(), counts.filter_map(Value::as_u64).fold(0, u64::saturating_add));
        if self.0.len() > MAX_LOSS_SUMMARIES {
            self.0.pop_first();
        }
    }

    pub fn since(&self, time: &str) -> u64 {
        self.0.iter().filter(|it| **it.0 >= *time).map(|it| *it.1).fold(0, u64::saturating_add)
    }
}

pub struct Gathered {
    /// The first line of each process of the tree.
    pub of_tree: Vec<Value>,
    /// They are parsed one at a time.
    pub lines: Box<dyn Iterator<Item = Value>>,
    pub omitted: u64,
    pub losses: Losses,
}

pub fn gather(
    subject: &Value,
    scope: &Scope,
    tree: &[Node],
    files: &[PathBuf],
    limit: usize,
    diagnostics: &mut Diagnostics,
) -> Gathered {
    let [time, kind, action, entity] =
        ["@timestamp", "kind", "action", "entity_id"].map(Member::new);
    let centre =
        at(subject, "@timestamp").as_str().and_then(|it| nanoseconds(it.as_bytes())).unwrap_or(0);
    let mark = Finder::new(&scope.mark()).into_owned();
    let mut wanted = HashSet::<_>::from_iter(
        tree.iter().filter_map(|it| it.entity_id.as_deref()).map(str::as_bytes),
    );
    let (mut events, mut alerts) = (Nearest::new(limit), Nearest::new(limit));
    let (mut of_tree, mut losses) = (Vec::new(), Losses::default());
    for file in files {
        with_file(file, diagnostics, |input, _| {
            each_line(input, |_, line| {
                let action = action.of(line).unwrap_or_default();
                if action == b"events_lost" {
                    parse(line).iter().for_each(|summary| losses.add(summary));
                }
                if !wanted.is_empty() && entity.of(line).is_some_and(|it| wanted.remove(it)) {
                    of_tree.extend(parse(line));
                }
                if mark.find(line).is_some() {
                    let distance = || {
                        time.of(line)
                            .and_then(nanoseconds)
                            .map_or(u128::MAX, |it| it.abs_diff(centre))
                    };
                    // These are few, and must not be crowded out.
                    if kind.of(line) == Some(b"alert")
                        || matches!(action, b"login" | b"logout" | b"response")
                    {
                        alerts.offer(distance(), line);
                    } else if !MINOR_ACTIONS.contains(&action) {
                        events.offer(distance(), line);
                    }
                }
                true
            })
        });
    }
    let omitted = events.omitted() + alerts.omitted();
    let lines = events.into_lines().chain(alerts.into_lines()).filter_map(|line| parse(&line).ok());
    Gathered { of_tree, lines: Box::new(lines), omitted, losses }
}
