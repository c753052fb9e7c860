//! Tests of rules as a whole: from their text to their alerts.

mod auditd;
mod correlations;
mod detections;
mod differential;
mod errors;
mod exceptions;
mod facts;
mod folders;
mod kernel_needs;
mod live;
mod reference;
mod standard_names;

use std::time::Duration;

use agent_base::yaml_files::File;
use agent_event::Alert;
use serde_json::Value;

use super::*;
use crate::loader::compile;
use crate::parse::Compiler;

fn compiled_with(text: &str, options: Options) -> Loaded {
    let mut compiler = Compiler::default();
    let file = File::new("r.yml".as_ref(), text.to_owned().into(), true);
    let set = compile(&[file], &options, &mut compiler);
    Loaded { digest: set.digest.clone(), content: set, diagnostics: compiler.diagnostics.sorted() }
}

pub fn compiled(text: &str) -> Loaded {
    compiled_with(text, Options { without_builtin: true, ..Options::default() })
}

#[track_caller]
pub fn valid(text: &str) -> RuleSet {
    let loaded = compiled(text);
    assert_eq!(loaded.errors().next(), None, "in {text}");
    loaded.content
}

/// A document with one selection, in YAML's flow style.
fn rule(name: &str, category: &str, selection: &str) -> String {
    let head = format!("---\ntitle: {name}\nname: {name}\nlogsource: {{category: {category}}}\n");
    format!("{head}detection:\n  selection: {selection}\n  condition: selection\n")
}

impl<S> AlertHandler<S> for Vec<Alert> {
    fn alert(&mut self, _: &S, alert: &Alert) {
        self.push(alert.clone());
    }
}

/// An `exec` unless it says otherwise.
fn event_at(second: u64, fields: Value) -> Recorded {
    let exec = Some(agent_common::kind::Kind::Exec);
    Recorded::new(fields, exec, second * agent_base::clock::SECOND_NS).unwrap()
}

pub fn alerts(
    set: RuleSet,
    fold_window: Duration,
    events: impl IntoIterator<Item = Recorded>,
) -> Vec<Alert> {
    let (mut detector, mut alerts) = (Detector::new(set.into(), fold_window), Vec::new());
    events.into_iter().for_each(|event| detector.detect(&event, &mut alerts));
    detector.advance(u64::MAX, &mut alerts);
    alerts
}

/// The ids of the rules that one event fires.
#[track_caller]
fn fired(text: &str, event: Value) -> Vec<String> {
    let alerts = alerts(valid(text), Duration::ZERO, [event_at(0, event)]);
    alerts.iter().map(|alert| alert.rule.id.clone()).collect()
}

#[test]
fn the_builtin_rules_are_whole_and_give_no_warning() {
    let loaded = load(&Options::default());
    assert_eq!(loaded.diagnostics, []);
    assert!(matches!(loaded.content.counts(), (40.., 0)));
    for rule in loaded.content.rules.iter().filter(|it| !it.is_filter) {
        let info = &rule.info;
        assert!(info.techniques().count() > 0 && info.description.is_some(), "{}", info.id);
    }
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../rules")).unwrap();
    assert_eq!(folder.count(), builtin::FILES.len());
}
