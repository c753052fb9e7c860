//! Links parsed rules into a rule set: filters to their rules, rules to their correlations, and
//! each rule to the kinds of event that can match it.

mod correlations;
mod filters;
mod linker;

use std::collections::HashMap;

use agent_base::diagnostics::Diagnostics;
use agent_common::kind::Kind;

use self::filters::MAX_FILTER_USES;
use self::linker::Linker;
use crate::matching::Index;
use crate::options::Options;
use crate::parse::ParsedRule;
use crate::set::{RuleSet, RulesOfKind};

pub fn link(
    parsed_rules: Vec<ParsedRule>,
    options: &Options,
    diagnostics: &mut Diagnostics,
) -> RuleSet {
    let mut linker = Linker {
        set: RuleSet::default(),
        bodies: Vec::new(),
        by_identifier: HashMap::new(),
        by_kind: vec![Vec::new(); parsed_rules.len()],
        filter_uses: 0,
        depths: vec![0; parsed_rules.len()],
        diagnostics,
    };
    parsed_rules.into_iter().for_each(|parsed| linker.add_rule(parsed));
    for rule in linker.named_by_flag("--disable-rule", &options.disabled) {
        linker.set.rules[rule].skipped = Some("--disable-rule names it".into());
    }
    let all_rules = 0..linker.bodies.len();
    all_rules.clone().for_each(|rule| linker.specialise(rule));
    all_rules.clone().for_each(|rule| linker.apply_filter(rule));
    all_rules.clone().for_each(|rule| linker.link_correlation(rule, &mut Vec::new()));
    linker.arm("--kill", &options.kill, |rule| rule.kills = true);
    for trigger in &options.respond {
        let names = std::slice::from_ref(&trigger.rule);
        linker.arm("--respond", names, |rule| rule.responses.push(trigger.clone()));
    }
    if linker.filter_uses > MAX_FILTER_USES {
        return linker.set;
    }
    linker.set.by_kind.resize_with(Kind::COUNT, RulesOfKind::default);
    all_rules.for_each(|rule| linker.activate(rule, options.digests));
    for of_kind in &mut linker.set.by_kind {
        of_kind.index = Index::new(of_kind.rules.iter().map(|(_, expression)| expression));
        of_kind.rules.iter_mut().for_each(|(_, it)| *it = it.with_lists_joined());
    }
    linker.set
}
