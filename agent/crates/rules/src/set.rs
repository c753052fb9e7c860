//! Rules that are ready to run, and what they need from the kernel.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use agent_base::diagnostics::Place;
use agent_base::messages::counted;
use agent_common::kind::{Kind, Kinds};
use agent_event::RuleInfo;
use agent_event::response::Trigger;
use agent_event::watch::Paths;

use crate::correlate::Condition;
use crate::field::FieldId;
use crate::matching::{Expression, Index};
use crate::provenance::RootOnly;

/// A detection, a correlation or a filter.
pub struct Rule {
    pub info: Arc<RuleInfo>,
    /// Its `id` and its `name`.
    pub identifiers: Vec<String>,
    pub place: Place,
    /// For listings: its log source, its type of correlation, or `filter`.
    pub label: String,
    /// A hash of the parts that decide what it finds, and at which level.
    pub fingerprint: u64,
    /// The events that can make it fire.
    pub kinds: Kinds,
    pub is_filter: bool,
    /// The reason why the rule doesn't run, if it is skipped.
    pub skipped: Option<String>,
    /// Whether the rule raises alerts. One that is only an input of correlations doesn't.
    pub alerts: bool,
    pub kills: bool,
    pub responses: Vec<Trigger>,
    /// The correlations that count this rule's matches.
    pub input_of: Vec<CorrelationInput>,
    /// A correlation's `group-by` fields. Alerts that differ in them are not repeats.
    pub distinct_by: Vec<FieldId>,
}

/// How a correlation counts one of its rules.
pub struct CorrelationInput {
    pub correlation: usize,
    /// The rule's position in the correlation's list.
    pub step: usize,
    pub group_by: Vec<FieldId>,
    /// The fields whose values are counted or added up.
    pub fields: Vec<FieldId>,
}

pub struct Correlation {
    pub rule: usize,
    pub condition: Condition,
    /// A hash of the definition, which tells after a reload whether the counts still apply.
    pub fingerprint: u64,
}

/// The rules for one kind of event.
#[derive(Default)]
pub struct RulesOfKind {
    /// Each rule's index, and its detection simplified for this kind of event.
    pub rules: Vec<(usize, Expression)>,
    pub index: Index,
}

/// The events that the kernel must report for the rules to work.
#[derive(Clone, Default)]
pub struct Needs {
    /// The kinds of event that some rule reads.
    pub kinds: Kinds,
    /// The paths whose opens, writes and removals some rule can match.
    pub paths: Paths,
    /// The file names of the programs that rules name, as globs.
    pub programs: BTreeSet<String>,
}

impl Needs {
    /// Violations and findings come whether or not a rule reads them.
    pub(crate) fn add(&mut self, kind: Kind) {
        if !kind.is_only_an_alert() {
            self.kinds = self.kinds.union(Kinds::of(&[kind]));
        }
    }
}

/// Compiled rules. It displays as a count, such as `52 rules`.
#[derive(Default)]
pub struct RuleSet {
    pub(crate) rules: Vec<Rule>,
    /// Indexed by kind of event. Empty if there are no rules.
    pub(crate) by_kind: Vec<RulesOfKind>,
    /// Sorted so that each comes after the correlations that are its inputs.
    pub(crate) correlations: Vec<Correlation>,
    /// What the kernel must report.
    pub needs: Needs,
    pub(crate) root_only: Arc<RootOnly>,
    /// The values of the placeholders.
    pub(crate) lists: HashMap<String, Vec<String>>,
    /// SHA-256 over the files' text.
    pub digest: String,
}

impl Rule {
    pub fn is_called(&self, name: &str) -> bool {
        self.identifiers
            .iter()
            .chain([&self.info.title])
            .any(|identifier| identifier.eq_ignore_ascii_case(name))
    }
}

impl RuleSet {
    /// How many rules run, and how many are skipped. Filters don't count.
    pub fn counts(&self) -> (usize, usize) {
        let rules = || self.rules.iter().filter(|rule| !rule.is_filter);
        let skipped = rules().filter(|rule| rule.skipped.is_some()).count();
        (rules().count() - skipped, skipped)
    }

    /// Each difference from the `earlier` rules by which these may find less. Only a new rule
    /// surely doesn't.
    pub fn weaker_than(&self, earlier: &Self) -> Vec<String> {
        let (mut parts, now) = (Vec::new(), self.active());
        let before = earlier.active();
        for (id, rule) in before.iter().filter(|(_, it)| !it.is_filter) {
            match now.get(id) {
                None => parts.push(format!("rule {id} removed")),
                Some(it) if (it.fingerprint, it.alerts) != (rule.fingerprint, rule.alerts) => {
                    parts.push(format!("rule {id} changed"));
                }
                Some(_) => {}
            }
        }
        for (id, filter) in now.iter().filter(|(_, it)| it.is_filter) {
            if before.get(id).is_none_or(|it| it.fingerprint != filter.fingerprint) {
                parts.push(format!("filter {id} added or changed"));
            }
        }
        let lists = earlier.lists.iter().filter(|(name, it)| self.lists.get(*name) != Some(it));
        parts.extend(lists.map(|(name, _)| format!("list {name} changed")));
        parts.sort();
        parts
    }

    fn active(&self) -> HashMap<&str, &Rule> {
        self.rules.iter().filter(|it| it.skipped.is_none()).map(|it| (&*it.info.id, it)).collect()
    }
}

impl fmt::Display for RuleSet {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let (active, skipped) = self.counts();
        out.write_str(&counted(active, "rule"))?;
        if skipped > 0 {
            write!(out, " and {skipped} skipped (see `agent rules list`)")?;
        }
        Ok(())
    }
}
