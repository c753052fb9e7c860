//! Reads a policy's `select`.

use agent_base::Problem;
use agent_base::yaml::Node;

use crate::glob::exactly;
use crate::keywords::normalized;
use crate::reader::Reader;
use crate::selector::{Match, Selector, cgroup_path, holds};

pub const KEYS: [&str; 8] =
    ["host", "containers", "command", "cgroup", "unit", "container", "image", "pod"];
pub const SPARE_INIT: &str = "spare-init-containers";
pub const COMBINABLE: [&str; 3] = ["container", "image", "pod"];
pub const POD_KEYS: [&str; 5] = ["namespace", "name", "labels", "expressions", SPARE_INIT];
const UNIT_SUFFIXES: [&str; 6] = [".service", ".scope", ".slice", ".socket", ".mount", ".swap"];

pub fn read(reader: &mut Reader, node: &Node) -> Option<Selector> {
    let whole = |keyword| match &*normalized(keyword) {
        "host" => Some(Selector::Host),
        "containers" => Some(Selector::Containers),
        "command" => Some(Selector::Command),
        _ => None,
    };
    if let Some(keyword) = node.text() {
        return whole(keyword)
            .or_else(|| reader.diagnostics.unknown(node.line, "selector", keyword, &KEYS[..3]));
    }
    let Some(entries @ [first, ..]) = node.entries() else {
        let fix = format_args!("give it one of {}", KEYS.join(", "));
        return reader.diagnostics.refuse(node.line, "`select` is empty, or not a map", fix);
    };
    reader.diagnostics.only_keys(node, &KEYS);
    let known: Vec<_> = entries.iter().filter(|entry| KEYS.contains(&&*entry.key)).collect();
    if let Some(lone) = known.iter().find(|entry| !COMBINABLE.contains(&&*entry.key))
        && known.len() > 1
    {
        let cause = format_args!("`{}` can't be combined with another selector", lone.key);
        return reader.diagnostics.refuse(lone.line, cause, "write a policy for each");
    }
    if let Some(selector) = whole(&first.key) {
        if first.node.boolean() == Some(true) {
            return Some(selector);
        }
        let cause = format_args!("`{}` takes only `true`", first.key);
        let fix = "to choose some workloads, use container, image, pod, unit or cgroup";
        return reader.diagnostics.refuse(first.line, cause, fix);
    }
    Some(match &*first.key {
        "cgroup" => Selector::Cgroups(reader.parsed(node, "cgroup", cgroup_path)),
        "unit" => Selector::Units(reader.parsed(node, "unit", unit)),
        _ => Selector::Workloads(Match {
            containers: reader.patterns(node, "container"),
            images: reader.patterns(node, "image"),
            ..node.get("pod").and_then(|it| pod(reader, it)).unwrap_or_default()
        }),
    })
}

/// Reads the `select` of a namespaced object. Whatever that says, it covers only its own
/// namespace's pods, and without one, all of them.
pub fn read_within(reader: &mut Reader, node: Option<&Node>, namespace: &str) -> Option<Selector> {
    let chosen = match node.map_or(Some(Selector::Containers), |node| read(reader, node))? {
        Selector::Containers => Match::default(),
        Selector::Workloads(chosen) if holds(&chosen.namespaces, [namespace]) => chosen,
        _ => {
            let cause =
                format_args!("a RuntimePolicy can select only pods of its namespace, {namespace}");
            let fix = "select by container, image or pod, or write a ClusterRuntimePolicy";
            return reader.diagnostics.refuse(node?.line, cause, fix);
        }
    };
    Some(Selector::Workloads(Match { namespaces: vec![exactly(namespace)], ..chosen }))
}

fn pod(reader: &mut Reader, node: &Node) -> Option<Match> {
    reader.map(node, "`pod`", &POD_KEYS)?;
    if node.entries()?.is_empty() {
        reader.diagnostics.error(node.line, "`pod` is empty", "write `name: '*'` for every pod");
    }
    Some(Match {
        namespaces: reader.patterns(node, "namespace"),
        pods: reader.patterns(node, "name"),
        labels: reader.labels(node, "labels", "expressions"),
        spares_init_containers: reader.flag(node, SPARE_INIT),
        ..Match::default()
    })
}

fn unit(text: &str) -> Result<String, Problem> {
    let is_fit = |it: char| it.is_ascii_alphanumeric() || ":-_.\\@".contains(it);
    if !text.chars().all(is_fit) || text.len() > 247 {
        Err(Problem::new("no unit has such a name", "give the whole name, without wildcards"))
    } else if [".timer", ".target", ".path"].iter().any(|suffix| text.ends_with(suffix)) {
        Err(Problem::new("such a unit has no processes", "name the service that it starts"))
    } else if UNIT_SUFFIXES.iter().any(|suffix| text.ends_with(suffix)) {
        Ok(text.into())
    } else {
        Ok(format!("{text}.service"))
    }
}
