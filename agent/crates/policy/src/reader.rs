//! Reads the kinds of value that both policy formats have, and reports their errors. An empty value
//! is an error, because it would mean "any".

use std::fmt::Display;
use std::net::IpAddr;

use agent_base::Problem;
use agent_base::diagnostics::{Diagnostics, Place};
use agent_base::yaml::Node;
use ipnet::IpNet;

use crate::glob::{self, Glob, Piece};
use crate::keywords::{OPERATORS, normalized};
use crate::model::{Action, Rule, Target};
use crate::selector::Requirement;

pub const MAX_RULES: usize = 10_000;
const MAX_EXECUTABLES: usize = 64;

#[derive(Default)]
pub struct Reader {
    pub diagnostics: Diagnostics,
    pub accept_partial: bool,
    pub has_cluster: bool,
    /// Each rule's paths, to be checked for symlinks.
    pub paths: Vec<(Place, Vec<String>)>,
}

/// What the rules from one entry of a file have in common.
#[derive(Clone)]
pub struct Scope {
    pub action: Action,
    pub executables: Vec<Glob>,
}

impl Scope {
    pub fn all(action: Action) -> Self {
        Self { action, executables: Vec::new() }
    }

    /// Adds a rule. It stops at one past [`MAX_RULES`], so that the policy is then refused.
    pub fn add(&self, rules: &mut Vec<Rule>, name: &str, target: Target) {
        if rules.len() <= MAX_RULES {
            let Self { action, executables } = self.clone();
            rules.push(Rule { name: name.into(), action, executables, target });
        }
    }
}

impl Reader {
    /// Reports a part that the agent can't enforce. `outcome` says what happens under
    /// `--accept-partial`.
    pub fn partial(&mut self, line: usize, part: impl Display, why: &str, outcome: &str) {
        let cause = format!("cannot honour {part}, since {why}");
        if self.accept_partial {
            self.diagnostics.warn(line, cause, outcome);
        } else {
            let fix = format_args!("remove it, or pass --accept-partial, and {outcome}");
            self.diagnostics.error(line, cause, fix);
        }
    }

    /// Whether a part that names Services or pods can be honoured. If not, it is reported.
    pub fn knows_peers(&mut self, line: usize, part: &str) -> bool {
        if !self.has_cluster {
            let why = "its addresses come from an API server, which takes --kubernetes";
            self.partial(line, format_args!("`{part}`"), why, LEFT_OUT);
        }
        self.has_cluster
    }

    pub fn map<'a>(&mut self, node: &'a Node, what: &str, keys: &[&str]) -> Option<&'a Node> {
        if node.entries().is_none() {
            let fix = format_args!("give it keys from {}", keys.join(", "));
            return self.diagnostics.refuse(node.line, format_args!("{what} must be a map"), fix);
        }
        self.diagnostics.only_keys(node, keys);
        Some(node)
    }

    /// The map under `key`, which must be present and may have only `keys`.
    pub fn section<'a>(&mut self, map: &'a Node, key: &str, keys: &[&str]) -> Option<&'a Node> {
        self.require(map, key, &format!("{{{}: ...}}", keys.first().unwrap_or(&"")));
        self.optional_section(map, key, keys)
    }

    /// The map under `key`, if it is present. It may have only `keys`.
    pub fn optional_section<'a>(
        &mut self,
        map: &'a Node,
        key: &str,
        keys: &[&str],
    ) -> Option<&'a Node> {
        self.map(map.get(key)?, &format!("`{key}`"), keys)
    }

    /// The texts of a list or of a single value, with their lines.
    pub fn texts<'a>(&mut self, map: &'a Node, key: &str) -> Vec<(usize, &'a str)> {
        let Some(entry) = map.entry(key) else { return Vec::new() };
        let items = entry.node.items();
        if items.is_empty() || items.iter().any(|it| it.is_null() || it.text() == Some("")) {
            let cause = format_args!("`{key}` has an empty value");
            self.diagnostics.error(entry.line, cause, "fill it in, or remove it");
            return Vec::new();
        }
        self.diagnostics.texts(map, key)
    }

    pub fn text<'a>(&mut self, map: &'a Node, key: &str) -> Option<(usize, &'a str)> {
        match self.texts(map, key)[..] {
            [] => None,
            [one] => Some(one),
            [_, (line, _), ..] => {
                self.diagnostics.refuse(line, format_args!("`{key}` takes one value"), "keep one")
            }
        }
    }

    pub fn require(&mut self, map: &Node, key: &str, example: &str) {
        if map.get(key).is_none() {
            let fix = format_args!("add it, as in `{key}: {example}`");
            self.diagnostics.error(map.line, format_args!("`{key}` is missing"), fix);
        }
    }

    /// Parses each value under `key`, and reports those that fail.
    pub fn parsed<T>(
        &mut self,
        map: &Node,
        key: &str,
        parse: impl Fn(&str) -> Result<T, Problem>,
    ) -> Vec<T> {
        let texts = self.texts(map, key);
        texts.into_iter().filter_map(|(line, it)| self.checked(line, key, it, parse(it))).collect()
    }

    pub fn checked<T>(
        &mut self,
        line: usize,
        key: &str,
        text: &str,
        result: Result<T, Problem>,
    ) -> Option<T> {
        let report = |Problem { cause, fix }| {
            self.diagnostics.error(line, format_args!("bad {key} `{text:.200}`: {cause}"), fix);
        };
        result.map_err(report).ok()
    }

    pub fn look_up<T: Copy>(
        &mut self,
        (line, keyword): (usize, &str),
        what: &str,
        keywords: &[(&str, T)],
    ) -> Option<T> {
        let wanted = normalized(keyword);
        let found = keywords.iter().find(|(known, _)| known.eq_ignore_ascii_case(&wanted));
        found.map(|&(_, value)| value).or_else(|| {
            let known: Vec<_> = keywords.iter().map(|&(known, _)| known).collect();
            self.diagnostics.unknown(line, what, keyword, &known)
        })
    }

    pub fn keyword<T: Copy>(&mut self, map: &Node, key: &str, keywords: &[(&str, T)]) -> Option<T> {
        let keyword = self.text(map, key)?;
        self.look_up(keyword, key, keywords)
    }

    pub fn keywords<T: Copy>(&mut self, map: &Node, key: &str, keywords: &[(&str, T)]) -> Vec<T> {
        let (texts, what) = (self.texts(map, key), format!("value of `{key}`:"));
        texts.into_iter().filter_map(|keyword| self.look_up(keyword, &what, keywords)).collect()
    }

    pub fn flag(&mut self, map: &Node, key: &str) -> bool {
        self.keyword(map, key, &[("true", true), ("false", false)]).unwrap_or(false)
    }

    pub fn globs(&mut self, map: &Node, key: &str) -> Vec<Glob> {
        let globs: Vec<Glob> = self.parsed(map, key, str::parse);
        if let Some(entry) = map.entry(key) {
            let paths = globs.iter().map(Glob::to_string).collect();
            self.paths.push((self.diagnostics.place(entry.line), paths));
        }
        globs
    }

    pub fn patterns(&mut self, map: &Node, key: &str) -> Vec<Vec<Piece>> {
        self.parsed(map, key, glob::pieces)
    }

    pub fn scope(&mut self, line: usize, action: Action, mut executables: Vec<Glob>) -> Scope {
        if executables.len() > MAX_EXECUTABLES {
            let cause = format_args!("over the limit of {MAX_EXECUTABLES} executables in a rule");
            self.diagnostics.error(line, cause, "use wildcards, or split the rule");
            executables.clear();
        }
        Scope { action, executables }
    }

    /// Kubernetes' label selector, under the two keys given.
    pub fn labels(&mut self, map: &Node, labels: &str, expressions: &str) -> Vec<Requirement> {
        let mut all = Vec::new();
        if let Some(node) = map.get(labels) {
            let entries = node.entries().unwrap_or_default();
            if entries.is_empty() {
                let fix = format_args!("write it as in `{labels}: {{app: web}}`");
                self.diagnostics.error(node.line, format_args!("`{labels}` names no label"), fix);
            }
            for entry in entries {
                let values = self.diagnostics.text(&entry.node, &entry.key).map(String::from);
                let values = values.into_iter().collect();
                all.push(Requirement { key: entry.key.clone(), values, is_negated: false });
            }
        }
        if let Some(node) = map.get(expressions) {
            if node.items().is_empty() {
                let cause = format_args!("`{expressions}` is empty");
                self.diagnostics.error(node.line, cause, "fill it in, or remove it");
            }
            all.extend(node.items().iter().filter_map(|item| self.expression(item)));
        }
        all
    }

    fn expression(&mut self, item: &Node) -> Option<Requirement> {
        self.map(item, "an expression", &["key", "operator", "values"])?;
        self.require(item, "key", "app");
        self.require(item, "operator", "In");
        let (key, operator) = (self.text(item, "key"), self.keyword(item, "operator", OPERATORS));
        let values: Vec<_> =
            self.diagnostics.texts(item, "values").into_iter().map(|(_, it)| it.into()).collect();
        let (takes_values, is_negated) = operator?;
        if takes_values == values.is_empty() {
            let fix = "give `values` to In and NotIn, and none to Exists and DoesNotExist";
            return self.diagnostics.refuse(item.line, "`values` doesn't fit the operator", fix);
        }
        Some(Requirement { key: key?.1.into(), values, is_negated })
    }
}

pub const LEFT_OUT: &str = "it is left out";

/// The items of a list that may be absent or empty.
pub fn items<'a>(map: &'a Node, key: &str) -> &'a [Node] {
    map.get(key).filter(|node| !node.is_null()).map_or(&[], Node::items)
}

pub fn block(text: &str) -> Result<IpNet, Problem> {
    let block = text.parse::<IpNet>().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
    block.map(|block| block.trunc()).map_err(|_| {
        Problem::new("it is no address or block", "write it as in 10.0.0.1, 10.0.0.0/8 or fd00::/8")
    })
}
