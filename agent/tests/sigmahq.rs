//! SigmaHQ's Linux rules, against rsigma-eval, an independent evaluator. They are other people's
//! files, so they are found through `AGENT_TEST_DATA`; without it the test is reported as ignored.

#[path = "../../guest-tests/src/support/sigma_events.rs"]
mod sigma_events;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use libtest_mimic::{Arguments, Trial};
use rsigma_eval::{Engine, JsonEvent};
use serde_json::{Value, json};
use sigma_events::{Dice, SigmaFields, as_event, made_for, rules_in};

const RULES: usize = 135;
const EVENTS_FOR_EACH: usize = 60;

fn agent(args: &[&str], paths: &[&Path]) -> String {
    let output = Command::new(env!("CARGO_BIN_EXE_agent")).args(args).args(paths).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Changes the case of a text, or drops one of its characters, or leaves it.
fn disturb(fields: &mut SigmaFields, dice: &mut Dice) {
    let name = ["Image", "CommandLine", "ParentImage", "TargetFilename"][dice.below(4)];
    let text = fields.get_mut(name).unwrap();
    match dice.below(4) {
        0 => *text = text.to_uppercase(),
        1 if text.is_ascii() => drop(text.remove(dice.below(text.len()))),
        _ => {}
    }
}

fn all_load_and_agree_with_another_evaluator(folder: &Path) {
    let summary = agent(&["rules", "check"], &[folder]);
    assert!(
        summary.starts_with(&format!("Valid: {RULES} rules, 0 filters, 0 skipped")),
        "{summary}"
    );

    let (rules, mut engine) = (rules_in(folder), Engine::new());
    rules.iter().for_each(|rule| engine.add_rule(rule).unwrap());
    let (mut dice, mut events, mut expected) = (Dice(1), Vec::new(), BTreeSet::new());
    for rule in rules.iter().flat_map(|rule| [rule; EVENTS_FOR_EACH]) {
        let mut fields = made_for(rule, &mut dice);
        disturb(&mut fields, &mut dice);
        let results =
            engine.evaluate_with_logsource(&JsonEvent::borrow(&json!(fields)), &rule.logsource);
        expected.extend(results.into_iter().map(|it| (events.len(), it.header.rule_id.unwrap())));
        events.push(as_event(rule, &fields, events.len()));
    }
    let recording = tempfile::NamedTempFile::new().unwrap();
    fs::write(&recording, events.iter().map(|event| format!("{event}\n")).collect::<String>())
        .unwrap();
    let replay = ["replay", "--no-builtin-rules", "--fold", "off", "--rules"];
    let (mut found, mut fired) = (BTreeSet::new(), BTreeSet::new());
    for line in agent(&replay, &[folder, recording.path()]).lines() {
        let alert: Value = serde_json::from_str(line).unwrap();
        let rule = rules.iter().find(|rule| alert["rule"]["id"] == json!(rule.id)).unwrap();
        let credited = json!([alert["rule"]["author"], alert["rule"]["level"], alert["tags"]]);
        assert_eq!(credited, json!([rule.author, rule.level, rule.tags]));
        found
            .insert((alert["process"]["pid"].as_u64().unwrap() as usize, rule.id.clone().unwrap()));
        fired.insert(&rule.id);
    }
    if let Some(differing @ (event, rule)) = found.symmetric_difference(&expected).next() {
        panic!("ours fires: {}, for {rule} on {}", found.contains(differing), events[*event]);
    }
    let silent: Vec<_> =
        rules.iter().filter(|rule| !fired.contains(&rule.id)).map(|it| &it.title).collect();
    assert!(silent.is_empty(), "{silent:?}");
    let matched = found.iter().map(|(event, _)| event).collect::<BTreeSet<_>>().len();
    assert!(
        (events.len() / 4..events.len() * 3 / 4).contains(&matched),
        "{matched} events matched"
    );
}

fn main() {
    let folder = env::var_os("AGENT_TEST_DATA").map(|data| PathBuf::from(data).join("sigma"));
    let is_skipped = folder.is_none();
    let run = move || {
        all_load_and_agree_with_another_evaluator(&folder.ok_or("AGENT_TEST_DATA is not set")?);
        Ok(())
    };
    let trial =
        Trial::test("all_load_and_agree_with_another_evaluator", run).with_ignored_flag(is_skipped);
    libtest_mimic::run(&Arguments::from_args(), vec![trial]).exit();
}
