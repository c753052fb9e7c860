//! The state of linking, and the steps that concern one rule alone.

use std::collections::HashMap;

use agent_base::diagnostics::{Diagnostics, Place, suggest};
use agent_common::kind::{Kind, Kinds};
use agent_event::Digests;
use agent_event::workload::split_image;

use crate::matching::{Expression, Test, add_paths, program_named};
use crate::parse::{Body, ParsedRule};
use crate::set::{Rule, RuleSet};

/// The fields that are worked out from other events, by the start of their names.
const DERIVED: [(&str, &[Kind]); 8] = {
    use Kind::{Connect, Dns, FileCreate, FileRename, Listen};
    [
        ("destination.domain", &[Dns]),
        ("process.writer.", &[FileCreate, Connect, Listen]),
        ("process.names_download", &[FileCreate, FileRename, Connect, Listen]),
        ("process.stdin.via", &[Connect, Listen]),
        ("process.stdin.holder.", &[Connect, Listen]),
        ("process.stdout.via", &[Connect, Listen]),
        ("process.stdout.holder.", &[Connect, Listen]),
        ("file.is_own", &[FileCreate]),
    ]
};

fn names_a_tag(test: &Test) -> bool {
    let Test::Text(pattern) = test else { return false };
    let whole = String::from_utf8_lossy(&pattern.texts.join(&b'*')).into_owned();
    split_image(&whole).0 != whole
}

pub struct Linker<'a> {
    pub set: RuleSet,
    /// Indexed by rule. A correlation's body is taken out once it is linked.
    pub bodies: Vec<Body>,
    /// Rules by their id or name in lower case. The rules of a collection may share one.
    pub by_identifier: HashMap<String, (Place, Vec<usize>)>,
    /// Indexed by rule: each kind of event that a detection can match, with the detection and its
    /// filters simplified for that kind.
    pub by_kind: Vec<Vec<(Kind, Vec<Expression>)>>,
    pub filter_uses: usize,
    /// Indexed by rule: the length of the chain of correlations that ends in it.
    pub depths: Vec<usize>,
    pub diagnostics: &'a mut Diagnostics,
}

impl Linker<'_> {
    pub fn add_rule(
        &mut self,
        ParsedRule { info, identifiers, place, label, fingerprint, body }: ParsedRule,
    ) {
        let rule = self.bodies.len();
        for (line, identifier) in &identifiers {
            let place = Place { line: *line, ..place.clone() };
            let (first, rules) = self
                .by_identifier
                .entry(identifier.to_lowercase())
                .or_insert((place.clone(), Vec::new()));
            if *first == place {
                rules.push(rule);
            } else if rules.last() != Some(&rule) {
                self.diagnostics.add(
                    place,
                    true,
                    format_args!("`{identifier}` is already used at {first}"),
                    "change one of them",
                );
            }
        }
        self.set.rules.push(Rule {
            identifiers: identifiers.into_iter().map(|(_, identifier)| identifier).collect(),
            kinds: Kinds::default(),
            is_filter: matches!(body, Body::Filter(_)),
            skipped: if let Body::Skipped(reason) = &body { Some(reason.clone()) } else { None },
            alerts: true,
            kills: false,
            responses: Vec::new(),
            input_of: Vec::new(),
            distinct_by: Vec::new(),
            info,
            place,
            label,
            fingerprint,
        });
        self.bodies.push(body);
    }

    fn unknown_rule(&mut self, place: Place, name: &str) {
        let identifiers =
            self.set.rules.iter().flat_map(|rule| &rule.identifiers).map(String::as_str);
        let fix = suggest(name, identifiers, || {
            "load that rule too, or use an id from `agent rules list`".into()
        });
        self.diagnostics.add(place, true, format_args!("no rule has the id or name `{name}`"), fix);
    }

    /// The rules that the command-line `flag` names. Unknown names are reported.
    pub fn named_by_flag(&mut self, flag: &str, names: &[String]) -> Vec<usize> {
        let mut named_by_flag = Vec::new();
        for name in names {
            let known = named_by_flag.len();
            named_by_flag.extend(
                (0..self.bodies.len()).filter(|&rule| self.set.rules[rule].is_called(name)),
            );
            if named_by_flag.len() == known {
                self.unknown_rule(Place { file: flag.into(), line: 0 }, name);
            }
        }
        named_by_flag
    }

    /// The rules that `name`, at that line of the current file, refers to.
    pub fn resolve_name(&mut self, line: usize, name: &str) -> Vec<usize> {
        let rules = self.by_identifier.get(&name.to_lowercase()).map(|(_, rules)| rules.clone());
        rules.unwrap_or_else(|| {
            if !self.diagnostics.is_full() {
                self.unknown_rule(self.diagnostics.place(line), name);
            }
            Vec::new()
        })
    }

    /// Simplifies a detection for each kind of event, and drops the kinds that can't match.
    pub fn specialise(&mut self, rule: usize) {
        let Body::Detection { kinds, expression } = &self.bodies[rule] else { return };
        let expression = expression.with_trusted_exceptions(false);
        let simplified =
            kinds.iter().map(|kind| (kind, expression.given(&|field| field.fixed_by(kind))));
        self.by_kind[rule] =
            simplified.filter(|(_, it)| !it.is(false)).map(|(kind, it)| (kind, vec![it])).collect();
        self.set.rules[rule].kinds = self.by_kind[rule].iter().map(|&(kind, _)| kind).collect();
        if self.by_kind[rule].is_empty() {
            let fix = "check its `event.*` values, and that one kind of event has all its fields";
            let place = self.set.rules[rule].place.clone();
            self.diagnostics.add(place, true, "no event can match this rule", fix);
        }
    }

    /// Calls `arm` on each rule that the command-line `flag` names. Such a rule always alerts, so
    /// that every response is explained.
    pub fn arm(&mut self, flag: &str, names: &[String], arm: impl Fn(&mut Rule)) {
        for rule in self.named_by_flag(flag, names) {
            let rule = &mut self.set.rules[rule];
            if rule.is_filter || rule.skipped.is_some() {
                let cause = format!("{flag} names this rule, but it is skipped or a filter");
                self.diagnostics.add(
                    rule.place.clone(),
                    true,
                    cause,
                    format!("take it out of {flag}"),
                );
            }
            rule.alerts = true;
            arm(rule);
        }
    }

    /// Adds a rule to the list of each kind of event that it can match, and records what it needs
    /// from the kernel.
    pub fn activate(&mut self, index: usize, digests: Digests) {
        let rule = &mut self.set.rules[index];
        if rule.skipped.is_none() && !rule.alerts && rule.input_of.is_empty() {
            rule.skipped = Some("the correlations that use it are skipped".into());
        }
        if rule.skipped.is_some() {
            return;
        }
        let (needs, mut warn) = (&mut self.set.needs, |cause: &str, fix: &str| {
            self.diagnostics.add(rule.place.clone(), false, cause, fix);
        });
        for (kind, parts) in std::mem::take(&mut self.by_kind[index]) {
            let expression = Expression::all(parts);
            needs.add(kind);
            if !add_paths(kind, &expression, &mut needs.paths) {
                let cause = format!(
                    "this rule makes the kernel report {} events of every path, which is costly",
                    kind.name()
                );
                warn(&cause, "have it name a whole file or folder in file.path");
            }
            expression.for_each_test(&mut |field, test| {
                let name = &field.spec().parts[0].name;
                let sources = DERIVED.iter().filter(|(start, _)| name.starts_with(start));
                sources.flat_map(|it| it.1).for_each(|&kind| needs.add(kind));
                needs.programs.extend(program_named(field, test));
                if field.is("container.image.name") && names_a_tag(test) {
                    let fix = "match the tag in container.image.tag";
                    warn("container.image.name has no tag or digest", fix);
                }
                let is_md5 =
                    ["process.hash.md5", "file.hash.md5"].iter().any(|name| field.is(name));
                let is_digest = name.contains(".hash.") && !name.starts_with("container.");
                if (is_md5 && digests != Digests::Md5) || (is_digest && digests == Digests::None) {
                    warn("this rule reads a digest that events lack", "run with --hash md5");
                }
            });
            self.set.by_kind[kind as usize].rules.push((index, expression));
        }
    }
}
