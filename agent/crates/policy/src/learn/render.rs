//! Writes a learnt policy with one entry on a line, sorted, so that learning again gives a small diff.

use std::collections::BTreeSet;

use agent_base::yaml::{Entry, Node, Value};

use super::behavior::{Behavior, EPHEMERAL};
use super::{generalise, roles};
use crate::glob::{escaped, pattern_text};
use crate::keywords::{self, Keywords, keyword_for};
use crate::native::select::SPARE_INIT;
use crate::native::{NO_DRIFT, REQUIRE_SIGNED, ROOTLESS_MOUNTS};
use crate::object::Kind;
use crate::reader::items;
use crate::sections::{SECTIONS, SYNTAX};
use crate::selector::{Match, Requirement, Selector};

/// The keys whose lists are split, so that each value has a line of its own.
const SPLIT_KEYS: [&str; 5] = ["path", "abstract", "cidr", "ports", "names"];

/// Writes the policy of that name as YAML, in a file's form or an object's. It keeps the rules of
/// `model`, the policy that was in force during the recording.
pub fn policy(
    (name, as_object): (&str, bool),
    select: &Selector,
    model: Option<&Node>,
    behavior: &Behavior,
) -> String {
    let mut text =
        format!("select: {}\nmode: defense-in-depth\naction: deny\n", selector(select, as_object));
    for key in [NO_DRIFT, REQUIRE_SIGNED, ROOTLESS_MOUNTS] {
        if let Some(value) = model.and_then(|model| model.get(key)) {
            text += &format!("{key}: {}\n", flow(value));
        }
    }
    // The order of forbidding rules decides which one an alert names.
    for key in ["builtin"].into_iter().chain(SECTIONS) {
        text += &section(key, model.iter().flat_map(|model| items(model, key)).map(flow));
    }
    let (allowed, mut sections) = (model.and_then(|model| model.get("allow")), String::new());
    for ((key, (keys, ..)), new) in SECTIONS.into_iter().zip(SYNTAX).zip(rules(behavior)) {
        let kept = allowed.iter().flat_map(|allowed| items(allowed, key));
        let all = kept.flat_map(|rule| lines(rule, keys[0])).chain(new);
        sections += &section(key, BTreeSet::from_iter(all));
    }
    text += &if sections.is_empty() { "allow: {}\n".into() } else { nested("allow", &sections) };
    let note =
        "# Learnt from a run. It refuses all else, so read it, and try it with `action: audit`.";
    if !as_object {
        return format!("{note}\npolicy: {}\n{text}", scalar(name));
    }
    let (kind, namespace, name) = match name.split_once('/') {
        Some((namespace, name)) => (Kind::RuntimePolicy, Some(namespace), name),
        None => (Kind::ClusterRuntimePolicy, None, name),
    };
    let quoted = |text: &str| format!("'{text}'");
    let metadata = map([("name", Some(quoted(name))), ("namespace", namespace.map(quoted))]);
    let (version, kind) = (kind.api_version(), kind.name());
    format!(
        "{note}\napiVersion: {version}\nkind: {kind}\nmetadata: {metadata}\n{}",
        nested("spec", &text)
    )
}

fn nested(key: &str, lines: &str) -> String {
    lines.lines().fold(format!("{key}:\n"), |text, line| text + "  " + line + "\n")
}

fn section(key: &str, rules: impl IntoIterator<Item = String>) -> String {
    let lines: String = rules.into_iter().map(|rule| format!("- {rule}\n")).collect();
    if lines.is_empty() { lines } else { nested(key, &lines) }
}

/// An earlier rule, written as a learnt one would be. A bare value is that of `first_key`.
fn lines(rule: &Node, first_key: &str) -> Vec<String> {
    let Some(entries) = rule.entries() else { return vec![map([(first_key, Some(flow(rule)))])] };
    let mut entries = Vec::from_iter(entries);
    entries.sort_by_key(|entry| entry.key == "access");
    let mut rules = vec![Vec::new()];
    for Entry { key, node, .. } in entries {
        let values = match &**key {
            key if SPLIT_KEYS.contains(&key) => node.items().iter().map(flow).collect(),
            "access" => vec![list(node.items().iter().filter_map(Node::text))],
            _ => vec![flow(node)],
        };
        let extended = |rule: &Vec<_>| {
            let with = |value: &String| [&rule[..], &[(&**key, Some(value.clone()))]].concat();
            Vec::from_iter(values.iter().map(with))
        };
        rules = rules.iter().flat_map(extended).collect();
    }
    rules.into_iter().map(map).collect()
}

/// The learnt rules of each section, in the order of [`SECTIONS`].
fn rules(behavior: &Behavior) -> [Vec<String>; SECTIONS.len()] {
    let path = |path: &Vec<u8>| generalise::path(path, behavior);
    let files = generalise::files(behavior).into_iter().flat_map(|(accesses, paths)| {
        let accesses =
            list(accesses.into_iter().filter_map(|it| keyword_for(keywords::ACCESSES, it)));
        paths
            .into_iter()
            .map(move |path| format!("{{path: {}, access: {accesses}}}", scalar(&path)))
    });
    let keyword = |keywords: Keywords<u8>, it: u8| {
        keyword_for(keywords, it).map_or(it.to_string(), String::from)
    };
    let sockets = behavior.sockets.iter().map(|&(family, kind, protocol)| {
        map([
            ("families", Some(keyword(keywords::FAMILIES, family))),
            ("types", Some(keyword(keywords::SOCKET_TYPES, kind))),
            ("protocols", protocol.map(|it| keyword(keywords::PROTOCOLS, it))),
        ])
    });
    let network = behavior.addresses.iter().flat_map(|(&(is_bind, ip, transport), ports)| {
        let ephemeral = || format!("{}-{}", EPHEMERAL.start(), EPHEMERAL.end());
        ports.iter().map(move |port| {
            map([
                ("operations", Some(if is_bind { "bind" } else { "connect" }.into())),
                ("cidr", Some(scalar(&ip.to_string()))),
                ("protocols", transport.map(|it| it.spec().into())),
                ("ports", Some(port.map_or_else(ephemeral, |it| it.to_string()))),
            ])
        })
    });
    let one = |key, value: &str| map([(key, Some(scalar(value)))]);
    let unix = behavior.unix.iter().map(|address| match address.strip_prefix(b"@") {
        Some(name) => one("abstract", &format!("@{}", generalise::abstract_name(name, behavior))),
        None => one("path", &path(address)),
    });
    let ptrace =
        behavior.ptrace.iter().filter_map(|&it| keyword_for(keywords::PTRACE_ACCESSES, it));
    let mounts = behavior.mounts.iter().map(|(operation, filesystem, target)| {
        map([
            ("operations", Some(operation.spec().into())),
            ("type", filesystem.as_ref().map(|it| scalar(&escaped(it)))),
            ("target", target.as_ref().map(|it| scalar(&path(it)))),
        ])
    });
    [
        files.collect(),
        behavior.programs.iter().map(|it| one("path", &path(it))).collect(),
        sockets.collect(),
        network.collect(),
        unix.collect(),
        roles::capabilities(behavior).into_iter().map(|it| one("names", it)).collect(),
        ptrace.map(|access| format!("{{access: [{access}]}}")).collect(),
        mounts.collect(),
        behavior.features.iter().map(|it| one("names", it)).collect(),
    ]
}

fn selector(select: &Selector, as_object: bool) -> String {
    let patterns =
        |all: &[Vec<_>]| (!all.is_empty()).then(|| list(all.iter().map(|it| pattern_text(it))));
    match select {
        Selector::Host if as_object => "{host: true}".into(),
        Selector::Containers if as_object => "{containers: true}".into(),
        Selector::Host => "host".into(),
        Selector::Containers => "containers".into(),
        Selector::Command => "command".into(),
        Selector::Cgroups(paths) => map([("cgroup", Some(list(paths)))]),
        Selector::Units(names) => map([("unit", Some(list(names)))]),
        Selector::Workloads(
            chosen @ Match { containers, images, namespaces, pods, labels, .. },
        ) => {
            let expressions = Vec::from_iter(labels.iter().map(expression)).join(", ");
            let pod = map([
                ("namespace", patterns(namespaces)),
                ("name", patterns(pods)),
                ("expressions", (!labels.is_empty()).then(|| format!("[{expressions}]"))),
                (SPARE_INIT, chosen.spares_init_containers.then(|| "true".into())),
            ]);
            map([
                ("container", patterns(containers)),
                ("image", patterns(images)),
                ("pod", Some(pod).filter(|pod| pod != "{}")),
            ])
        }
    }
}

fn expression(Requirement { key, values, is_negated }: &Requirement) -> String {
    let operator = match (values.is_empty(), is_negated) {
        (false, false) => "In",
        (false, true) => "NotIn",
        (true, false) => "Exists",
        (true, true) => "DoesNotExist",
    };
    let values = (!values.is_empty()).then(|| list(values));
    map([("key", Some(scalar(key))), ("operator", Some(operator.into())), ("values", values)])
}

fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|it: char| it.is_ascii_alphanumeric() || it == '/')
        && text.chars().all(|it| it.is_ascii_alphanumeric() || "/._-+*".contains(it))
        && !text.eq_ignore_ascii_case("null");
    match text {
        _ if is_plain => text.into(),
        _ if text.contains(char::is_control) => serde_json::Value::from(text).to_string(),
        _ => format!("'{}'", text.replace('\'', "''")),
    }
}

fn list(texts: impl IntoIterator<Item: AsRef<str>>) -> String {
    format!("[{}]", Vec::from_iter(texts.into_iter().map(|it| scalar(it.as_ref()))).join(", "))
}

/// A flow-style map of values that are YAML already. It omits those that are `None`.
fn map<'a>(entries: impl IntoIterator<Item = (&'a str, Option<String>)>) -> String {
    let entries = entries.into_iter().filter_map(|(key, value)| Some(format!("{key}: {}", value?)));
    format!("{{{}}}", Vec::from_iter(entries).join(", "))
}

fn flow(node: &Node) -> String {
    match &node.value {
        Value::Null => "null".into(),
        Value::Text(text) => scalar(text),
        Value::List(items) => format!("[{}]", Vec::from_iter(items.iter().map(flow)).join(", ")),
        Value::Map(entries) => map(entries.iter().map(|it| (&*it.key, Some(flow(&it.node))))),
    }
}
