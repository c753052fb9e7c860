//! Makes up events from a Sigma rule's own values: some that fire it, and some that nearly do.

use std::collections::BTreeMap;
use std::path::Path;

use regex_syntax::hir::{Class, Hir, HirKind};
use rsigma_parser::{Detection, DetectionItem, Modifier, SigmaRule, SigmaValue, StringPart};
use serde_json::{Value, json};

/// By Sigma's name.
pub type SigmaFields = BTreeMap<String, String>;

/// The same numbers on every run.
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, limit: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % limit
    }

    fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len())]
    }
}

pub fn rules_in(folder: &Path) -> Vec<SigmaRule> {
    let mut rules =
        rsigma_parser::parse_sigma_directory(folder).unwrap().into_result().unwrap().rules;
    rules.sort_by(|first, second| first.id.cmp(&second.id));
    rules
}

/// What a field must start with, hold and end with, or be.
#[derive(Default)]
struct Parts {
    start: String,
    inside: Vec<String>,
    end: String,
    whole: Option<String>,
}

fn sample(expression: &Hir) -> String {
    match expression.kind() {
        HirKind::Literal(literal) => String::from_utf8_lossy(&literal.0).into(),
        HirKind::Class(Class::Unicode(class)) => {
            let holds =
                |it: &char| class.iter().any(|range| (range.start()..=range.end()).contains(it));
            "a1 ".chars().chain('!'..='~').find(holds).unwrap().into()
        }
        HirKind::Repetition(repeated) => sample(&repeated.sub).repeat(repeated.min as usize),
        HirKind::Capture(group) => sample(&group.sub),
        HirKind::Concat(parts) => parts.iter().map(sample).collect(),
        HirKind::Alternation(choices) => sample(&choices[0]),
        _ => String::new(),
    }
}

fn add_item(item: &DetectionItem, dice: &mut Dice, fields: &mut BTreeMap<String, Parts>) {
    let has = |modifier| item.field.has_modifier(modifier);
    let parts = fields.entry(item.field.name.clone().unwrap()).or_default();
    let values = if has(Modifier::All) {
        &item.values[..]
    } else {
        std::slice::from_ref(dice.pick(&item.values))
    };
    for value in values {
        let plain = |part: &StringPart| {
            if let StringPart::Plain(text) = part { text.clone() } else { "x".into() }
        };
        let text = match value {
            SigmaValue::String(text) => text.parts.iter().map(plain).collect(),
            other => other.to_string(),
        };
        if has(Modifier::Re) {
            let place = if text.ends_with('$') {
                &mut parts.end
            } else {
                parts.inside.push_mut(String::new())
            };
            *place = sample(&regex_syntax::parse(&text).unwrap());
        } else if has(Modifier::Contains) {
            parts.inside.push(text);
        } else if has(Modifier::StartsWith) {
            parts.start = text;
        } else if has(Modifier::EndsWith) {
            parts.end = text;
        } else {
            parts.whole =
                Some(if has(Modifier::Cidr) { text.split('/').take(1).collect() } else { text });
        }
    }
}

fn add(detection: &Detection, dice: &mut Dice, fields: &mut BTreeMap<String, Parts>) {
    match detection {
        Detection::AllOf(items) => items.iter().for_each(|item| add_item(item, dice, fields)),
        Detection::AnyOf(choices) => add(dice.pick(choices), dice, fields),
        other => panic!("no events can be made for {other:?}"),
    }
}

fn join(name: &str, Parts { start, inside, end, whole }: Parts) -> String {
    let inside = inside.join(if name.ends_with("CommandLine") { " " } else { "" });
    match name {
        _ if whole.is_some() => whole.unwrap_or_default(),
        "CommandLine" | "ParentCommandLine" => {
            [if start.is_empty() { "x " } else { &start }, &inside, &end].concat()
        }
        "DestinationHostname" => format!("x{start}{inside}{end}"),
        _ => {
            let path = [if start.is_empty() { "/x/" } else { &start }, &inside, &end]
                .concat()
                .replace("//", "/");
            if path.ends_with('/') { path + "x" } else { path }
        }
    }
}

/// It meets some of the rule's selections.
pub fn made_for(rule: &SigmaRule, dice: &mut Dice) -> SigmaFields {
    let mut parts = BTreeMap::new();
    for (name, detection) in BTreeMap::from_iter(&rule.detection.named) {
        if dice.below(10) < if name.starts_with("filter") { 2 } else { 7 } {
            add(detection, dice, &mut parts);
        }
    }
    let usual = [
        ("Image", "/x/program"),
        ("CommandLine", "program"),
        ("ParentImage", "/x/parent"),
        ("ParentCommandLine", "parent"),
        ("CurrentDirectory", "/"),
        ("User", "root"),
        ("LogonId", "0"),
        ("TargetFilename", "/x/file"),
        ("DestinationIp", "192.0.2.1"),
        ("DestinationPort", "9"),
        ("Initiated", "true"),
    ];
    let chosen = parts.into_iter().map(|(name, parts)| (name.clone(), join(&name, parts)));
    usual.into_iter().map(|(name, value)| (name.into(), value.into())).chain(chosen).collect()
}

/// As the agent would write it. `number` goes in `process.pid`.
pub fn as_event(rule: &SigmaRule, fields: &SigmaFields, number: usize) -> Value {
    let args = |name: &str| fields[name].split(' ').collect::<Vec<_>>();
    let action = match rule.logsource.category.as_deref() {
        Some("file_event") => "file_create",
        Some("network_connection") => "connect",
        _ => "exec",
    };
    json!({
        "event": { "action": action },
        "process": {
            "pid": number,
            "executable": fields["Image"],
            "args": args("CommandLine"),
            "working_directory": fields["CurrentDirectory"],
            "parent": { "executable": fields["ParentImage"], "args": args("ParentCommandLine") },
        },
        "user": { "name": fields["User"], "audit": { "id": fields["LogonId"] } },
        "file": { "path": fields["TargetFilename"] },
        "destination": {
            "ip": fields["DestinationIp"],
            "port": fields["DestinationPort"].parse::<u16>().unwrap(),
            "domain": fields.get("DestinationHostname"),
        },
    })
}
