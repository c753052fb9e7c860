//! Policies as Kubernetes objects: the agent's own kinds, and vArmor's.

use agent_base::diagnostics::misspelt;
use agent_base::yaml::{Entry, Node, Value};
use serde::{Deserialize, Serialize};

use crate::model::Policy;
use crate::reader::{Reader, items};
use crate::{native, varmor};

/// The API group of the agent's own resources.
pub const GROUP: &str = "agent.internal";
/// Their version.
pub const VERSION: &str = "v1";

/// A kind of object that holds a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[expect(missing_docs, reason = "they are named as in `kind`")]
pub enum Kind {
    ClusterRuntimePolicy,
    VarmorClusterPolicy,
    RuntimePolicy,
    VarmorPolicy,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 4] = [
        Self::RuntimePolicy,
        Self::ClusterRuntimePolicy,
        Self::VarmorPolicy,
        Self::VarmorClusterPolicy,
    ];

    /// As in `kind`.
    pub fn name(self) -> &'static str {
        match self {
            Self::RuntimePolicy => "RuntimePolicy",
            Self::ClusterRuntimePolicy => "ClusterRuntimePolicy",
            Self::VarmorPolicy => "VarmorPolicy",
            Self::VarmorClusterPolicy => "VarmorClusterPolicy",
        }
    }

    /// As in a request's path.
    pub fn plural(self) -> String {
        self.name().to_lowercase().replace("policy", "policies")
    }

    /// Whether its objects are in a namespace, and cover only the pods there.
    pub fn is_namespaced(self) -> bool {
        matches!(self, Self::RuntimePolicy | Self::VarmorPolicy)
    }

    /// Whether it is vArmor's.
    pub fn is_varmors(self) -> bool {
        matches!(self, Self::VarmorPolicy | Self::VarmorClusterPolicy)
    }

    /// Its API group and version.
    pub fn group_version(self) -> (&'static str, &'static str) {
        if self.is_varmors() { ("crd.varmor.org", "v1beta1") } else { (GROUP, VERSION) }
    }

    /// As in `apiVersion`.
    pub fn api_version(self) -> String {
        let (group, version) = self.group_version();
        format!("{group}/{version}")
    }
}

/// What an object's metadata says of its policy.
pub(crate) struct Identity<'a> {
    /// `NAMESPACE/NAME`, or a cluster-wide object's `NAME`.
    pub name: String,
    pub line: usize,
    pub namespace: Option<&'a str>,
}

/// The keys of `metadata`. They are checked because a misspelt `namespace` would select the default
/// one.
#[rustfmt::skip]
const METADATA: [&str; 15] = [
    "name", "namespace", "labels", "annotations", "uid", "resourceVersion", "generation",
    "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds", "finalizers",
    "managedFields", "ownerReferences", "generateName", "selfLink",
];

pub(crate) fn is_object(document: &Node) -> bool {
    document.get("apiVersion").or(document.get("kind")).is_some()
        && document.get("policy").is_none()
}

/// `kubectl get -o yaml` wraps its objects in a list.
pub(crate) fn unlisted(document: &Node) -> &[Node] {
    match document.get("kind").and_then(Node::text) {
        Some("List") => items(document, "items"),
        _ => std::slice::from_ref(document),
    }
}

pub(crate) fn read(reader: &mut Reader, document: &Node) -> Option<Policy> {
    let text = |key| document.get(key).and_then(Node::text);
    if let (Some(version), Some(kind)) = (text("apiVersion"), text("kind"))
        && !(version.contains("varmor") || version.starts_with(GROUP))
        && misspelt(kind, Kind::ALL.map(Kind::name)).is_none()
    {
        let cause = format_args!("left out, since a {kind:.64} is no policy");
        reader.diagnostics.warn(document.line, cause, "move it elsewhere");
        return None;
    }
    reader.map(document, "an object", &["apiVersion", "kind", "metadata", "spec", "status"])?;
    reader.require(document, "kind", Kind::RuntimePolicy.name());
    let kind = reader.keyword(document, "kind", &Kind::ALL.map(|it| (it.name(), it)))?;
    reader.require(document, "apiVersion", &kind.api_version());
    reader.keyword(document, "apiVersion", &[(&*kind.api_version(), ())]);
    let metadata = reader.section(document, "metadata", &METADATA)?;
    reader.require(metadata, "name", "web");
    let (line, name) = reader.text(metadata, "name")?;
    let is_given = metadata.get("namespace").is_some_and(|it| !it.is_null());
    let namespace = is_given.then(|| reader.text(metadata, "namespace")).flatten();
    let namespace = kind.is_namespaced().then_some(namespace.map_or("default", |it| it.1));
    let name = namespace.map_or(name.into(), |namespace| format!("{namespace}/{name}"));
    let identity = Identity { name, line, namespace };
    match kind.is_varmors() {
        true => varmor::read(reader, document, identity),
        false => native::read_object(reader, document, identity),
    }
}

/// The tree of an object that an API server has sent. It has no lines.
pub(crate) fn from_json(json: &serde_json::Value) -> Node {
    use serde_json::Value as Json;
    let entry =
        |(key, json): (&String, _)| Entry { line: 0, key: key.clone(), node: from_json(json) };
    let value = match json {
        Json::Null => Value::Null,
        Json::String(text) => Value::Text(text.clone()),
        Json::Array(items) => Value::List(items.iter().map(from_json).collect()),
        Json::Object(members) => Value::Map(members.iter().map(entry).collect()),
        other => Value::Text(other.to_string()),
    };
    Node { line: 0, value }
}
