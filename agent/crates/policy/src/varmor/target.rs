//! Reads a vArmor policy's `target`. A node may have no API server to ask, so an owner such as a
//! Deployment is recognised by the names of its pods.

use agent_base::yaml::Node;

use crate::glob::{self, Piece, exactly};
use crate::reader::Reader;
use crate::selector::{Match, Selector};

#[derive(Clone, Copy)]
enum Kind {
    Pod,
    Deployment,
    StatefulSet,
    DaemonSet,
}

const KINDS: [(&str, Kind); 4] = [
    ("Pod", Kind::Pod),
    ("Deployment", Kind::Deployment),
    ("StatefulSet", Kind::StatefulSet),
    ("DaemonSet", Kind::DaemonSet),
];

/// Kubernetes truncates a generated name's prefix to this length, and then adds five characters.
const MAX_START: usize = 58;

pub fn read(reader: &mut Reader, spec: &Node, namespace: Option<&str>) -> Option<Selector> {
    let target = reader.section(spec, "target", &["kind", "name", "selector", "containers"])?;
    reader.require(target, "kind", "Deployment");
    let (kind, name) = (reader.keyword(target, "kind", &KINDS), reader.text(target, "name"));
    let selector =
        reader.optional_section(target, "selector", &["matchLabels", "matchExpressions"]);
    let labels = selector.map(|it| reader.labels(it, "matchLabels", "matchExpressions"));
    let containers = reader.texts(target, "containers").iter().map(|(_, it)| exactly(it)).collect();
    let is_empty = selector.and_then(Node::entries).is_some_and(<[_]>::is_empty);
    if is_empty || target.get("name").is_some() == target.get("selector").is_some() {
        let cause = "`target` needs either a `name` or a `selector` that isn't empty";
        return reader.diagnostics.refuse(target.line, cause, "give it one of them");
    }
    let kind = kind?;
    Some(Selector::Workloads(Match {
        containers,
        images: Vec::new(),
        namespaces: vec![namespace.map_or(vec![Piece::Star], exactly)],
        pods: name.map(|(_, name)| pod_names(kind, name)).unwrap_or_default(),
        labels: labels.unwrap_or_default(),
        spares_init_containers: true,
    }))
}

/// Patterns for the names of an owner's pods. They have no `*`, so that `web` doesn't match the
/// pods of `web-api`.
fn pod_names(kind: Kind, name: &str) -> Vec<Vec<Piece>> {
    let run = |class: &str, length| glob::pieces(&class.repeat(length)).unwrap_or_default();
    let generated = |mut start: Vec<Piece>| {
        start.truncate(MAX_START);
        [start, run("[a-z0-9]", 5)].concat()
    };
    let start = || exactly(&format!("{name}-"));
    match kind {
        Kind::Pod => vec![exactly(name)],
        Kind::DaemonSet => vec![generated(start())],
        Kind::StatefulSet => {
            (1..=5).map(|digits| [start(), run("[0-9]", digits)].concat()).collect()
        }
        Kind::Deployment => (5..=10)
            .map(|hash| generated([start(), run("[a-z0-9]", hash), exactly("-")].concat()))
            .collect(),
    }
}
