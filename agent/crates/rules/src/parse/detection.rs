//! Parses a `detection` section: its selections, and the condition that joins them.

use agent_base::diagnostics::Diagnostics;
use agent_base::yaml::{Node, Value};
use agent_common::kind::Kinds;
use rsigma_parser::{ConditionExpr, Quantifier, SelectorPattern, parse_condition};

use super::Compiler;
use super::keywords::lower_operators;
use crate::matching::Expression;

const MAX_CONDITION_BYTES: usize = 4096;
const MAX_BRACKETS: usize = 32;
const MAX_SELECTIONS: usize = 1000;
const MAX_CONDITIONS: usize = 64;
/// The limit for a whole rule set. A selection counts each time that a condition uses it.
const MAX_TESTS: usize = 500_000;

pub struct Detection {
    pub expression: Expression,
    /// Whether the condition holds when no selection matches.
    pub holds_by_default: bool,
    pub condition_line: usize,
}

struct Selection<'a> {
    name: &'a str,
    line: usize,
    expression: Expression,
    tests: usize,
    is_used: bool,
}

impl Compiler {
    /// Compiles a section's selections and condition. `other_keys` are its keys that aren't
    /// selections.
    pub fn detection(
        &mut self,
        section: &Node,
        other_keys: &[&str],
        kinds: Kinds,
    ) -> Option<Detection> {
        let errors = self.diagnostics.errors;
        let conditions = section.get("condition").map_or(1, |node| node.items().len());
        if section.entries().is_some_and(|entries| entries.len() > MAX_SELECTIONS)
            || !(1..=MAX_CONDITIONS).contains(&conditions)
        {
            let cause = format!(
                "a rule takes up to {MAX_SELECTIONS} selections, and 1 to {MAX_CONDITIONS} conditions"
            );
            return self.diagnostics.refuse(section.line, cause, "keep within that");
        }
        let mut selections = Vec::new();
        for entry in section.entries().unwrap_or_default() {
            if entry.key == "timeframe" {
                self.diagnostics.error(
                    entry.line,
                    "`timeframe` is no longer Sigma",
                    "write a correlation rule",
                );
            } else if entry.key != "condition" && !other_keys.contains(&&*entry.key) {
                let (expression, mut tests) = (self.selection(&entry.node, entry.line, kinds), 0);
                expression.for_each_test(&mut |_, _| tests += 1);
                let (name, line) = (&entry.key, entry.line);
                selections.push(Selection { name, line, expression, tests, is_used: false });
            }
        }
        let condition = self.diagnostics.required(
            section,
            "condition",
            "one such as `condition: selection`",
        )?;
        let (mut alternatives, mut holds_by_default) = (Vec::new(), false);
        for (line, text) in self.diagnostics.texts(section, "condition") {
            let text = lower_operators(text, |word| selections.iter().any(|it| it.name == word));
            let Some(parsed) = parse(&text, line, &mut self.diagnostics) else { continue };
            holds_by_default |= holds_without_matches(&parsed);
            alternatives.push(self.join(&parsed, line, &mut selections));
        }
        if self.diagnostics.errors > errors {
            return None;
        }
        for Selection { name, line, .. } in selections.iter().filter(|it| !it.is_used) {
            self.diagnostics.warn(
                *line,
                format_args!("the condition doesn't use `{name}`"),
                "use it or remove it",
            );
        }
        let expression = Expression::any(alternatives);
        Some(Detection { expression, holds_by_default, condition_line: condition.line })
    }

    /// Counts `tests` towards the rule set's limit, and returns whether parsing may go on.
    pub fn count_tests(&mut self, tests: usize, line: usize) -> bool {
        self.tests = self.tests.saturating_add(tests);
        if self.tests > MAX_TESTS {
            let cause = format!("the rules have more than the limit of {MAX_TESTS} values");
            self.diagnostics.error(line, cause, "load fewer");
        }
        self.tests <= MAX_TESTS && !self.diagnostics.is_full()
    }

    pub fn selection(&mut self, node: &Node, line: usize, kinds: Kinds) -> Expression {
        match &node.value {
            Value::Map(entries) if !entries.is_empty() => Expression::all(
                entries.iter().map(|it| self.item(&it.key, it.line, &it.node, kinds)).collect(),
            ),
            Value::List(items) if !items.is_empty() => Expression::any(
                items.iter().map(|item| self.selection(item, item.line, kinds)).collect(),
            ),
            Value::Text(_) => self.item("", node.line, node, kinds),
            _ => {
                let fix = "give it a field and a value, indented below its name";
                self.diagnostics.error(line, "this selection is empty", fix);
                Expression::Constant(false)
            }
        }
    }

    fn join(
        &mut self,
        condition: &ConditionExpr,
        line: usize,
        selections: &mut [Selection],
    ) -> Expression {
        let mut parts = |parts: &[ConditionExpr]| -> Vec<_> {
            parts.iter().map(|part| self.join(part, line, selections)).collect()
        };
        let (quantifier, pattern) = match condition {
            ConditionExpr::And(all) => return Expression::all(parts(all)),
            ConditionExpr::Or(any) => return Expression::any(parts(any)),
            ConditionExpr::Not(inner) => return self.join(inner, line, selections).negated(),
            ConditionExpr::Identifier(name) => (&Quantifier::Any, &**name),
            ConditionExpr::Selector { quantifier, pattern } => match pattern {
                SelectorPattern::Them => (quantifier, "[!_]*"),
                SelectorPattern::Pattern(pattern) => (quantifier, &**pattern),
            },
        };
        let mut chosen = Vec::new();
        // The letter case counts only where it tells selections apart.
        let is_exact = selections.iter().any(|it| fast_glob::glob_match(pattern, it.name));
        let is_named = |name: &str| match is_exact {
            true => fast_glob::glob_match(pattern, name),
            false => fast_glob::glob_match(pattern.to_lowercase(), name.to_lowercase()),
        };
        for selection in selections.iter_mut().filter(|it| is_named(it.name)) {
            selection.is_used = true;
            let has_room = self.count_tests(selection.tests, line);
            chosen.push(if has_room {
                selection.expression.clone()
            } else {
                Expression::Constant(false)
            });
        }
        if chosen.is_empty() {
            let names: Vec<_> = selections.iter().map(|selection| selection.name).collect();
            match names[..] {
                [] => self.diagnostics.error(
                    line,
                    "there is no selection",
                    "add one before the condition",
                ),
                _ => drop(self.diagnostics.unknown::<()>(line, "selection", pattern, &names)),
            }
        }
        match *quantifier {
            Quantifier::Any => Expression::any(chosen),
            Quantifier::All => Expression::all(chosen),
            Quantifier::Count(count) => {
                if !(1..=chosen.len().max(1) as u64).contains(&count) {
                    let cause = format!("`{condition}` has {} to choose from", chosen.len());
                    self.diagnostics.error(
                        line,
                        cause,
                        "ask for at least 1, and no more than that",
                    );
                }
                Expression::at_least(count as usize, chosen)
            }
        }
    }
}

fn parse(text: &str, line: usize, diagnostics: &mut Diagnostics) -> Option<ConditionExpr> {
    let depths = text.chars().scan(0_usize, |depth, character| {
        *depth = depth
            .saturating_add_signed(isize::from(character == '(') - isize::from(character == ')'));
        Some(*depth)
    });
    if text.len() > MAX_CONDITION_BYTES || depths.max() > Some(MAX_BRACKETS) {
        let cause = format!(
            "the condition is over the limit of {MAX_CONDITION_BYTES} bytes or {MAX_BRACKETS} levels of brackets"
        );
        return diagnostics.refuse(line, cause, "shorten it with `1 of NAME*` or `all of NAME*`");
    }
    let fix = match text.contains('|') {
        true => "aggregations are no longer Sigma, so write a correlation rule",
        false => "join selections with and, or, not, brackets, `1 of NAME*` and `all of NAME*`",
    };
    let cause = || format!("cannot read the condition `{}`", text.trim());
    parse_condition(text).ok().or_else(|| diagnostics.refuse(line, cause(), fix))
}

fn holds_without_matches(condition: &ConditionExpr) -> bool {
    match condition {
        ConditionExpr::And(all) => all.iter().all(holds_without_matches),
        ConditionExpr::Or(any) => any.iter().any(holds_without_matches),
        ConditionExpr::Not(inner) => !holds_without_matches(inner),
        ConditionExpr::Identifier(_) | ConditionExpr::Selector { .. } => false,
    }
}
