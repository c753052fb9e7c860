//! Parses Sigma documents, one at a time. The grammar of conditions, field names, values and times
//! is rsigma-parser's, but the documents are walked here, so that each error has its line.

mod collection;
pub mod correlation;
mod detection;
mod encoding;
mod item;
mod keywords;
mod modifiers;
pub mod source;

use std::collections::HashMap;
use std::hash::BuildHasher;
use std::sync::Arc;

use agent_base::diagnostics::{Diagnostics, Place, misspelt};
use agent_base::yaml::{self, Node};
use agent_common::kind::Kinds;
use agent_event::{Level, RuleInfo};
use foldhash::quality::FixedState;

pub use self::collection::{expand, is_sigma};
pub use self::item::field_named;
pub use self::keywords::lower_keys;
use self::keywords::{KEYS, PLACEHOLDERS_KEY};
use self::source::Lookup;
use crate::matching::{Anchors, Expression, Regexes, Wildcard, needs_every_path};

/// A typo of one of these keys changes what a rule does, so it is an error. Others get a warning.
const ESSENTIAL_KEYS: [&str; 5] = ["level", "logsource", "detection", "correlation", "filter"];
const LEVELS: [&str; 5] = ["informational", "low", "medium", "high", "critical"];
const RETIRED: [&str; 2] = ["deprecated", "unsupported"];

/// A document that has been read, but not yet linked to those that it names.
pub struct ParsedRule {
    pub info: Arc<RuleInfo>,
    /// Its `id` and its `name`, with their lines.
    pub identifiers: Vec<(usize, String)>,
    pub place: Place,
    /// Its log source or its type, for lists.
    pub label: String,
    /// A hash of the parts that decide what it finds, and at which level.
    pub fingerprint: u64,
    pub body: Body,
}

pub enum Body {
    Detection {
        kinds: Kinds,
        expression: Expression,
    },
    Correlation(correlation::ParsedCorrelation),
    Filter(Filter),
    /// The rule can't run here, for this reason.
    Skipped(String),
    /// The rule has errors, which have been reported.
    Broken,
}

pub struct Filter {
    /// The names of the rules to filter, with their lines. `None` stands for every rule.
    pub rules: Option<Vec<(usize, String)>>,
    pub kinds: Kinds,
    /// What an event must meet to still match.
    pub keeps: Expression,
}

/// The state that all the documents of one rule set share while they are parsed.
#[derive(Default)]
pub struct Compiler {
    pub diagnostics: Diagnostics,
    /// Each list of paths that a rule names, to be checked for symlinks.
    pub paths: Vec<(Place, Vec<String>)>,
    pub placeholders: HashMap<String, Vec<String>>,
    regexes: Regexes,
    tests: usize,
    /// A field that the current document names, and that its events never have.
    absent_field: Option<String>,
    /// Whether the current document names auditd's fields.
    is_auditd: bool,
}

/// Whether the document is a pySigma pipeline, which gives the values of placeholders.
pub fn is_pipeline(document: &Node) -> bool {
    document.get(PLACEHOLDERS_KEY).is_some() && !is_sigma(document)
}

/// The pipelines in a file's text.
pub fn pipelines(text: &str) -> Vec<Node> {
    // Most files have none, so search for the key before parsing.
    let lower = text.to_ascii_lowercase();
    if lower.match_indices(PLACEHOLDERS_KEY).all(|(index, _)| lower[..index].ends_with('_')) {
        return Vec::new();
    }
    let mut documents = yaml::documents(text).unwrap_or_default();
    documents.iter_mut().for_each(lower_keys);
    documents.retain(is_pipeline);
    documents
}

impl Compiler {
    pub fn read_pipeline(&mut self, document: &Node) {
        let steps = document.get("transformations").map_or(&[][..], Node::items);
        let is_known =
            |step: &Node| step.get("type").is_some_and(|it| it.is_word("value_placeholders"));
        for step in steps.iter().filter(|step| !is_known(step)) {
            let cause = "of a pipeline's transformations, only `value_placeholders` is applied";
            self.diagnostics.error(step.line, cause, "remove this one");
        }
        let Some(variables) = document.get(PLACEHOLDERS_KEY) else { return };
        for entry in variables.entries().unwrap_or_default() {
            let values = self.diagnostics.texts(variables, &entry.key);
            let known = self.placeholders.entry(entry.key.clone()).or_default();
            known.extend(values.into_iter().map(|(_, value)| value.to_owned()));
        }
    }

    /// The values of these placeholders as patterns. An invalid one is reported where a rule uses
    /// it, not here.
    pub fn patterns_of(&mut self, names: &[&str]) -> Vec<Wildcard> {
        let values = names.iter().filter_map(|&name| self.placeholders.get(name)).flatten();
        let pieces = values.map(|value| encoding::pieces(value));
        pieces.flat_map(|it| Wildcard::new(&it, Anchors::BOTH, true, &mut self.regexes)).collect()
    }

    pub fn parse_document(&mut self, document: &Node, origin: &Arc<str>) -> Option<ParsedRule> {
        let Some(entries) = document.entries() else {
            let fix = "write a map with title, logsource and detection, and --- between rules";
            return self.diagnostics.refuse(document.line, "this is not a Sigma rule", fix);
        };
        let errors = self.diagnostics.errors;
        for entry in entries.iter().filter(|entry| !KEYS.contains(&&*entry.key)) {
            if let Some(meant) = misspelt(&entry.key, KEYS) {
                let (place, is_error) =
                    (self.diagnostics.place(entry.line), ESSENTIAL_KEYS.contains(&meant));
                let cause = format!("unknown key `{}`", entry.key);
                self.diagnostics.add(
                    place,
                    is_error,
                    cause,
                    format_args!("did you mean `{meant}`?"),
                );
            }
        }
        let identifier =
            |key| Some((document.entry(key)?.line, document.get(key)?.text()?.to_owned()));
        let identifiers: Vec<_> = ["id", "name"].into_iter().filter_map(identifier).collect();
        let info = Arc::new(self.info(document, identifiers.first().map(|(_, id)| &**id), origin));
        let status = document.get("status");
        let (label, body) =
            match RETIRED.iter().find(|word| status.is_some_and(|it| it.is_word(word))) {
                Some(status) => (String::new(), Body::Skipped(format!("its status is {status}"))),
                None => self.body(document).unwrap_or((String::new(), Body::Broken)),
            };
        let body = match (body, self.absent_field.take()) {
            (Body::Detection { expression, .. }, Some(field)) if expression.is(false) => {
                Body::Skipped(format!("it needs {field}, which its events don't have"))
            }
            (body, _) => body,
        };
        let body = if self.diagnostics.errors > errors { Body::Broken } else { body };
        Some(ParsedRule {
            info,
            identifiers,
            place: self.diagnostics.place(document.line),
            label,
            fingerprint: FixedState::default()
                .hash_one(ESSENTIAL_KEYS.map(|key| document.get(key))),
            body,
        })
    }

    fn info(&mut self, document: &Node, id: Option<&str>, origin: &Arc<str>) -> RuleInfo {
        let diagnostics = &mut self.diagnostics;
        let title = diagnostics.required(document, "title", "one that says what the rule finds");
        let title =
            title.and_then(|title| diagnostics.text(title, "title")).unwrap_or_default().trim();
        let mut list = |key| -> Vec<String> {
            diagnostics
                .texts(document, key)
                .into_iter()
                .map(|(_, text)| text.trim().into())
                .collect()
        };
        let (references, tags) = (list("references"), list("tags"));
        let mut joined = |key| Some(list(key).join(", ")).filter(|text| !text.is_empty());
        let (author, description, license) =
            (joined("author"), joined("description"), joined("license"));
        let level = document.entry("level").and_then(|entry| {
            let word = entry.node.text().unwrap_or_default();
            let level = word.to_lowercase().parse().ok();
            level.or_else(|| diagnostics.unknown(entry.line, "level", word, &LEVELS))
        });
        RuleInfo {
            id: id.unwrap_or(title).into(),
            title: title.into(),
            level: level.unwrap_or(Level::Medium),
            origin: origin.clone(),
            author,
            description,
            license,
            references,
            tags,
        }
    }

    fn body(&mut self, document: &Node) -> Option<(String, Body)> {
        let sections = ["detection", "correlation", "filter"].map(|key| document.entry(key));
        if let Some(second) = sections.iter().flatten().nth(1) {
            let cause = format!("`{}` can't stand beside another section", second.key);
            let fix = "indent it if it is a selection, or give it a document of its own";
            return self.diagnostics.refuse(second.line, cause, fix);
        }
        let [_, correlation, filter] = sections;
        if let Some(section) = correlation {
            let parsed = correlation::read(document, &section.node, &mut self.diagnostics)?;
            return Some((parsed.method.as_str().into(), Body::Correlation(parsed)));
        }
        let source = match filter {
            Some(_) => source::of_filter(document, &mut self.diagnostics),
            None => source::of_rule(document, &mut self.diagnostics),
        };
        let (label, source) = match source {
            Some(Lookup::Supported(label, source)) => (label, Some(source)),
            Some(Lookup::Unsupported(label, reason)) => {
                return Some((label, Body::Skipped(reason)));
            }
            // Keep parsing, to report the errors in the rest of the rule too.
            None => (String::new(), None),
        };
        let kinds = source.as_ref().map_or(Kinds::ALL, |source| source.kinds);
        self.is_auditd = source.as_ref().is_some_and(|source| source.is_auditd);
        if let Some(section) = filter {
            return Some(("filter".into(), Body::Filter(self.filter(&section.node, kinds)?)));
        }
        let example = "a `detection` with a selection and a condition";
        let section = self.diagnostics.required(document, "detection", example)?;
        let detection = self.detection(section, &[], kinds)?;
        let kinds = source.as_ref()?.kinds_for(&detection.expression);
        let expression = source?.condition(detection.expression);
        if self.is_auditd && needs_every_path(kinds, &expression) {
            return Some((label, Body::Skipped("it names no file or folder to watch".into())));
        }
        Some((label, Body::Detection { kinds, expression }))
    }

    fn filter(&mut self, section: &Node, kinds: Kinds) -> Option<Filter> {
        let example = "`rules`, with the ids or names of the rules to filter, or `any`";
        let named = self
            .diagnostics
            .required(section, "rules", example)
            .map(|node| (node.is_word("any"), node.line, self.diagnostics.texts(section, "rules")));
        let detection = self.detection(section, &["rules"], kinds);
        let rules = match named? {
            (true, ..) => None,
            (_, line, names) if names.is_empty() => {
                return self.diagnostics.refuse(
                    line,
                    "`rules` is empty",
                    "name a rule, or write `any`",
                );
            }
            (.., names) => {
                Some(names.into_iter().map(|(line, name)| (line, name.into())).collect())
            }
        };
        let detection = detection?;
        // Sigma's specification has a filter name what to leave out, and pySigma what to keep.
        // Accept both.
        let keeps = if detection.holds_by_default {
            detection.expression
        } else {
            let cause = "this filter leaves out what its condition matches, but pySigma would keep only that";
            let fix = "write `not selection`, which leaves it out everywhere";
            self.diagnostics.warn(detection.condition_line, cause, fix);
            detection.expression.negated()
        };
        Some(Filter { rules, kinds, keeps })
    }
}
