//! The rules that a policy can name. They are data, in `agent/policies/builtin.yml`.

use std::sync::LazyLock;

use agent_base::diagnostics::suggest;
use agent_base::table::Table;
use agent_base::yaml::{self, Node};
use agent_event::names::CAPABILITIES;

use crate::keywords::normalized;
use crate::model::{Action, Mode, Rule, Target};
use crate::peers::Peers;
use crate::reader::{Reader, Scope};
use crate::sections::{self, SECTIONS};

pub(crate) const RUNTIME_DEFAULT: &str = "runtime-default";

pub(crate) struct Builtin {
    pub name: String,
    pub aliases: Vec<String>,
    pub forbids: String,
    pub targets: Vec<Target>,
}

impl Builtin {
    fn names_peers(&self) -> bool {
        self.targets.iter().any(|it| matches!(it, Target::Peers { .. }))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        [&self.name].into_iter().chain(&self.aliases).map(String::as_str)
    }
}

pub(crate) fn all() -> &'static [Builtin] {
    static ALL: LazyLock<Vec<Builtin>> = LazyLock::new(|| read(&mut Reader::default()));
    &ALL
}

pub(crate) fn find(name: &str) -> Option<&'static Builtin> {
    let name = normalized(name);
    all().iter().find(|rule| rule.names().any(|known| known == name))
}

/// Adds the built-in rule of that name to `rules`, or reports why it can't.
pub(crate) fn add_named(
    reader: &mut Reader,
    (line, name): (usize, &str),
    scope: &Scope,
    rules: &mut Vec<Rule>,
) {
    match find(name) {
        Some(rule) if rule.names_peers() && !reader.knows_peers(line, &rule.name) => {}
        Some(rule) => rule.targets.iter().for_each(|it| scope.add(rules, &rule.name, it.clone())),
        None if reader.diagnostics.is_full() => reader.diagnostics.errors += 1,
        None => {
            let known = all().iter().flat_map(Builtin::names);
            let fix = suggest(&normalized(name), known, || "see `agent policy builtin`".into());
            reader.diagnostics.error(line, format_args!("unknown built-in rule `{name}`"), fix);
        }
    }
}

/// A table of the built-in rules for the operator. `shown` formats each name.
pub fn table(shown: fn(&str) -> String) -> Table {
    let mut table = Table::new(2, &["Rule", "Forbids"]);
    for rule @ Builtin { name, aliases, forbids, .. } in all() {
        let mut text = forbids.clone();
        aliases.iter().for_each(|alias| text += &format!(". Also named {}", shown(alias)));
        if rule.names_peers() {
            text += &format!(". It needs {}", shown("--kubernetes"));
        }
        table.push(vec![shown(name), text]);
    }
    table
}

/// Adds the rules that a mode implies. They come last, so that an alert names the policy's own rule
/// where both match.
pub(crate) fn add_mode_rules(
    mode: Mode,
    is_privileged: bool,
    action: Action,
    rules: &mut Vec<Rule>,
) {
    if mode == Mode::RuntimeDefault || (mode == Mode::EnhanceProtect && !is_privileged) {
        for target in find(RUNTIME_DEFAULT).iter().flat_map(|rule| &rule.targets) {
            Scope::all(action).add(rules, RUNTIME_DEFAULT, target.clone());
        }
    }
}

/// Parses the built-in rules. A test checks that this reports nothing.
pub(crate) fn read(reader: &mut Reader) -> Vec<Builtin> {
    let documents =
        yaml::documents(include_str!("../../../policies/builtin.yml")).unwrap_or_default();
    let entries = documents.iter().filter_map(Node::entries).flatten();
    let mut all: Vec<_> = entries.map(|entry| read_one(reader, &entry.key, &entry.node)).collect();
    let mut add = |name: &str, forbids: &str, numbers| {
        all.push(Builtin {
            name: format!("disable-cap-{name}"),
            aliases: Vec::new(),
            forbids: forbids.into(),
            targets: vec![Target::Capabilities(numbers)],
        });
    };
    let numbered = || CAPABILITIES.into_iter().zip(0..);
    let all_but = |spared| numbered().filter(|it| it.0 != spared).map(|it| it.1).collect();
    add("all", "Every capability", all_but(""));
    let forbids = "Every capability but CAP_NET_BIND_SERVICE";
    add("all-except-net-bind-service", forbids, all_but("net-bind-service"));
    for (name, number) in numbered() {
        add(name, &format!("CAP_{}", name.to_uppercase().replace('-', "_")), vec![number]);
    }
    all
}

fn read_one(reader: &mut Reader, name: &str, node: &Node) -> Builtin {
    reader.map(node, name, &[&["forbids", "aliases", "services"][..], &SECTIONS].concat());
    reader.require(node, "forbids", "Running a shell");
    let mut rules = Vec::new();
    sections::read(reader, node, None, &mut rules);
    let services = reader.texts(node, "services").into_iter().filter_map(|(_, it)| {
        let (namespace, name) = it.split_once('/')?;
        let peers = Peers::service(namespace, name);
        Some(Target::Peers { peers, ports: Vec::new(), endpoints: Vec::new() })
    });
    Builtin {
        name: name.into(),
        aliases: reader.texts(node, "aliases").into_iter().map(|(_, it)| it.into()).collect(),
        forbids: reader.text(node, "forbids").unwrap_or_default().1.into(),
        targets: rules.into_iter().map(|rule| rule.target).chain(services).collect(),
    }
}
