//! Parses one entry of a selection: a field, its modifiers and its values.

use std::net::IpAddr;

use agent_base::Problem;
use agent_base::diagnostics::{Diagnostics, suggest};
use agent_base::yaml::{Node, Value};
use agent_common::kind::{Kind, Kinds};
use ipnet::{IpNet, Ipv4Net};
use rsigma_parser::Modifier;

use super::modifiers::{MODIFIERS, Modifiers, ValueKind};
use super::{Compiler, encoding};
use crate::auditd;
use crate::field::{EVERY_TEXT, FieldId, Type, is_never_set};
use crate::matching::{Anchors, Comparison, Expression, Piece, Test, Wildcard, number};

/// Looks a field up by name, and reports an error unless events of these kinds have it.
pub fn field_named(
    name: &str,
    kinds: Kinds,
    line: usize,
    diagnostics: &mut Diagnostics,
) -> Option<FieldId> {
    match FieldId::in_any_case(name).filter(|_| !name.starts_with('|')) {
        Some(field) if field.kinds().intersects(kinds) => Some(field),
        _ if diagnostics.is_full() => diagnostics.refuse(line, "", ""),
        Some(field) => {
            let names = |kinds: Kinds| kinds.iter().map(Kind::name).collect::<Vec<_>>().join(", ");
            let cause = format!("`{name}` is not a field of {} events", names(kinds));
            diagnostics.refuse(line, cause, format_args!("use it with {}", names(field.kinds())))
        }
        None => {
            let fix = suggest(name, FieldId::names_for(kinds), || {
                "`agent rules fields` lists them".into()
            });
            diagnostics.refuse(line, format_args!("unknown field `{name}`"), fix)
        }
    }
}

impl Compiler {
    /// Compiles one entry. A key without a field name is a keyword search.
    pub fn item(&mut self, key: &str, line: usize, node: &Node, kinds: Kinds) -> Expression {
        self.try_item(key, line, node, kinds).unwrap_or(Expression::Constant(false))
    }

    fn try_item(
        &mut self,
        key: &str,
        line: usize,
        node: &Node,
        kinds: Kinds,
    ) -> Option<Expression> {
        let diagnostics = &mut self.diagnostics;
        let mut words = key.split('|');
        let name = words.next().unwrap_or_default();
        let is_absent = is_never_set(name, kinds);
        let of_auditd = auditd::field(name, kinds).filter(|_| self.is_auditd);
        let field = match name {
            _ if of_auditd.is_some() => of_auditd,
            // A field that is never set still has its values checked, against the keyword field.
            _ if is_absent || name.is_empty() => FieldId::named(EVERY_TEXT),
            _ => field_named(name, kinds, line, diagnostics),
        };
        let known = |word: &str| {
            let modifier = word.to_ascii_lowercase().parse().ok();
            modifier.or_else(|| diagnostics.unknown(line, "modifier", word, &MODIFIERS))
        };
        let list: Vec<Option<Modifier>> = words.map(known).collect();
        let mut modifiers = Modifiers::new(&list.into_iter().collect::<Option<Vec<_>>>()?)
            .or_else(|| {
                let cause = format!("the modifiers of `{key}` don't go together");
                diagnostics.refuse(
                    line,
                    cause,
                    "keep one way to compare, and give i, m and s only to re",
                )
            })?;
        if name.is_empty() && modifiers.value_kind == ValueKind::Text {
            modifiers.anchors.get_or_insert(Anchors::NONE);
        }
        if node.items().is_empty() {
            return diagnostics.refuse(
                line,
                format_args!("`{key}` has an empty list"),
                "give it a value",
            );
        }
        let (field, mut parts) = (field?, Vec::new());
        for item in node.items() {
            let line = if item.is_null() { item.line.min(line.max(node.line)) } else { item.line };
            match self.value(field, &modifiers, item, kinds) {
                Ok(part) => parts.push(part),
                Err(Problem { cause, fix }) => self.diagnostics.error(line, cause, fix),
            }
            self.count_tests(1, line).then_some(())?;
        }
        if field.spec().kind == Type::Path
            && modifiers.value_kind == ValueKind::Text
            && modifiers.anchors.is_none_or(|anchors| anchors.start)
        {
            let paths = node.items().iter().filter_map(Node::text).map(str::to_owned);
            let paths = paths.filter(|it| !(self.is_auditd && it.starts_with("/var/run/")));
            self.paths.push((self.diagnostics.place(line), paths.collect()));
        }
        if is_absent {
            let cause = format_args!("these events have no `{name}`, so it matches only null");
            self.diagnostics.warn(line, cause, "test another field");
            self.absent_field = Some(name.into());
            let is_met = |item: &Node| {
                item.is_null()
                    || (modifiers.value_kind == ValueKind::Exists && item.boolean() == Some(false))
            };
            parts = node.items().iter().map(|item| Expression::Constant(is_met(item))).collect();
        }
        let joined = if modifiers.all { Expression::all(parts) } else { Expression::any(parts) };
        Some(if modifiers.is_negated { joined.negated() } else { joined })
    }

    fn value(
        &mut self,
        field: FieldId,
        modifiers: &Modifiers,
        node: &Node,
        kinds: Kinds,
    ) -> Result<Expression, Problem> {
        let Modifiers { value_kind, anchors, comparison, part, is_cased, .. } = *modifiers;
        let name = &field.spec().name;
        let text = match &node.value {
            Value::Text(text) => text,
            Value::Null
                if value_kind == ValueKind::Text
                    && anchors.is_none()
                    && modifiers.encodings.is_empty() =>
            {
                return Ok(Expression::test(field.single(), Test::Null));
            }
            Value::Null => {
                return Err(Problem::new(
                    "a value is missing",
                    "give one, or test for null without a modifier",
                ));
            }
            _ => {
                return Err(Problem::new(
                    "a value must be text or a number",
                    "check the indentation, or put it in quotes",
                ));
            }
        };
        let test = match value_kind {
            ValueKind::Text => return self.text(field, modifiers, text),
            ValueKind::Regex => Test::Regex(
                self.regexes.compile_pcre(text, &modifiers.regex_flags).map_err(|cause| {
                    Problem::new(
                        format!("bad regular expression: {cause}"),
                        "correct or simplify it",
                    )
                })?,
            ),
            ValueKind::Network => Test::Network(network(text).ok_or_else(|| {
                Problem::new(
                    format!("`{text}` is not a network"),
                    "write one such as 10.0.0.0/8 or fd00::/8",
                )
            })?),
            ValueKind::Exists => {
                let is_wanted = node.boolean().ok_or(Problem::new(
                    format!("`exists` can't be `{text}`"),
                    "write true or false",
                ))?;
                let exists = Expression::test(field.single(), Test::Exists);
                return Ok(if is_wanted { exists } else { exists.negated() });
            }
            ValueKind::Field => {
                let Some(other) =
                    field_named(text, kinds, node.line, &mut self.diagnostics).map(FieldId::single)
                else {
                    return Ok(Expression::Constant(false));
                };
                let like =
                    Test::LikeField { other, anchors: anchors.unwrap_or(Anchors::BOTH), is_cased };
                let test =
                    comparison.map_or(like, |comparison| Test::NumberField { other, comparison });
                return Ok(Expression::test(field.single(), test));
            }
            ValueKind::Number if part.is_some() && field.spec().kind != Type::Time => {
                return Err(Problem::new(
                    format!("`{name}` is not a time"),
                    "use this modifier with @timestamp",
                ));
            }
            ValueKind::Number => Test::Number {
                to: number(text.as_bytes()).ok_or_else(|| {
                    Problem::new(format!("`{text}` is not a number"), "write one")
                })?,
                comparison: comparison.unwrap_or(Comparison::Equal),
                part,
            },
        };
        Ok(Expression::test(field, test))
    }

    fn text(
        &mut self,
        field: FieldId,
        modifiers: &Modifiers,
        text: &str,
    ) -> Result<Expression, Problem> {
        // auditd has a path as it was given, and `/var/run` is a symlink everywhere.
        let is_in_run = self.is_auditd && field.is("file.path") && text.starts_with("/var/run/");
        let text = if is_in_run { &text["/var".len()..] } else { text };
        let mut tests = Vec::new();
        for mut pieces in encoding::variants(text, &modifiers.encodings, &self.placeholders)? {
            if let ([Piece::Text(whole)], None) = (&mut pieces[..], modifiers.anchors) {
                *whole = canonical_value(field, &String::from_utf8_lossy(whole))?.into_bytes();
            }
            let anchors = modifiers.anchors.unwrap_or(Anchors::BOTH);
            let pattern = Wildcard::new(&pieces, anchors, modifiers.is_cased, &mut self.regexes)
                .map_err(|cause| {
                    Problem::new(format!("bad pattern with `?`: {cause}"), "shorten it")
                })?;
            tests.push(Expression::test(field, Test::Text(pattern)));
        }
        self.tests += tests.len().saturating_sub(1);
        Ok(Expression::any(tests))
    }
}

/// Rewrites a number, an address or a flag in the one form that events have, so that it can be
/// compared as text.
fn canonical_value(field: FieldId, text: &str) -> Result<String, Problem> {
    let (canonical, fix) = match field.spec().kind {
        Type::Number => (number(text.as_bytes()).map(|it| it.to_string()), "write a number"),
        Type::Address => {
            let address = text.parse::<IpAddr>().ok().map(|it| it.to_canonical().to_string());
            (address, "write an address, or add |cidr for a network")
        }
        Type::Flag => (
            text.to_lowercase().parse::<bool>().ok().map(|it| it.to_string()),
            "write true or false",
        ),
        Type::Text | Type::Path | Type::Time => return Ok(text.into()),
    };
    // Beyond 2^53 a number is exact only as it was written.
    let is_exact = field.spec().kind == Type::Number
        && text.parse::<i64>().is_ok_and(|it| it.to_string() == text);
    let canonical = if is_exact { Some(text.into()) } else { canonical };
    canonical
        .ok_or_else(|| Problem::new(format!("`{}` can never be `{text}`", field.spec().name), fix))
}

/// Parses a network. An IPv4-mapped one becomes IPv4, as addresses do in events.
fn network(text: &str) -> Option<IpNet> {
    const MAPPED_PREFIX: u8 = 96;
    let network = text.parse().ok().or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from))?;
    match (network.addr().to_canonical(), network) {
        (IpAddr::V4(address), IpNet::V6(written)) if written.prefix_len() >= MAPPED_PREFIX => {
            Ipv4Net::new(address, written.prefix_len() - MAPPED_PREFIX).ok().map(IpNet::V4)
        }
        _ => Some(network),
    }
}
