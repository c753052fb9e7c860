//! What runtimes and Kubernetes know of a container: its name, its image and its pod.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

/// A pod's labels, by key.
pub type Labels = BTreeMap<String, String>;

/// How a container's cgroup is recognised.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Key {
    /// The 64 hexadecimal digits in its name.
    Id(String),
    /// Its path from the host's root, for a container whose id isn't of that form.
    Cgroup(String),
}

impl fmt::Display for Key {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Id(id) => write!(out, "{id:.12}"),
            Self::Cgroup(path) => out.write_str(path),
        }
    }
}

/// What a runtime has reported of one container.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    /// How its cgroup is recognised.
    pub key: Key,
    /// In a pod, the name that the pod's spec gives it.
    pub name: Option<String>,
    /// Its image, with any tag or digest.
    pub image: Option<String>,
    /// That image's digest, as in `sha256:...`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_digest: Option<String>,
    /// The pod that it is in.
    pub pod: Option<Pod>,
    /// The pause container, which only holds a pod's namespaces.
    pub is_sandbox: bool,
}

impl Workload {
    /// One of which nothing else is known.
    pub fn new(key: Key) -> Self {
        Self { key, name: None, image: None, image_digest: None, pod: None, is_sandbox: false }
    }
}

/// A Kubernetes pod.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pod {
    /// Its Kubernetes namespace.
    pub namespace: String,
    /// Its name in that namespace.
    pub name: String,
    /// Empty if the runtime doesn't record it.
    pub uid: String,
    /// `None` until some source has reported them.
    pub labels: Option<Labels>,
    /// The names of the containers that are neither init nor ephemeral ones. Only the kubelet and the
    /// API server report them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub app_containers: Option<Vec<String>>,
    /// What manages it. Only the API server reports that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<Owner>,
}

/// A pod's controller, or for a Deployment's ReplicaSet, that Deployment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    /// In lower case, as in `deployment`.
    pub kind: String,
    /// Its name in the pod's namespace.
    pub name: String,
}

/// A pod that the API server has given to this node. Its containers may not exist yet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduledPod {
    /// The pod, with its labels.
    pub pod: Pod,
    /// Its containers, init and ephemeral ones too.
    pub containers: Vec<ScheduledContainer>,
}

/// A container in a pod's spec.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ScheduledContainer {
    /// Its name in the pod.
    pub name: String,
    /// Its image, as the spec has it.
    pub image: String,
    /// Once it has started, the runtime's id of it, and the reference that its image was pulled by.
    pub started: Option<(String, String)>,
}

impl ScheduledPod {
    /// Its containers as a selector will see them. They have no key yet.
    pub fn workloads(&self) -> impl Iterator<Item = Workload> {
        self.containers.iter().map(|container| Workload {
            name: Some(container.name.clone()),
            image: Some(container.image.clone()),
            pod: Some(self.pod.clone()),
            ..Workload::new(Key::Id(String::new()))
        })
    }
}

impl Pod {
    /// Whether both are the same pod. A pod that is recreated keeps its name, but not its uid.
    pub fn is(&self, other: &Self) -> bool {
        if self.uid.is_empty() || other.uid.is_empty() {
            (&self.namespace, &self.name) == (&other.namespace, &other.name)
        } else {
            self.uid == other.uid
        }
    }
}

/// An image's name and its tag. An image that is known only by its digest has that for a name.
pub fn split_image(reference: &str) -> (&str, Option<&str>) {
    let name = reference.split('@').next().unwrap_or(reference);
    // A colon before the last slash is that of a registry's port.
    let tagged =
        name.rsplit_once(':').filter(|(name, tag)| !tag.contains('/') && *name != "sha256");
    tagged.map_or((name, None), |(name, tag)| (name, Some(tag)))
}

#[cfg(test)]
#[test]
fn a_port_and_a_digest_are_no_tags() {
    for (reference, name, tag) in [
        ("nginx", "nginx", None),
        ("nginx:1.27@sha256:00", "nginx", Some("1.27")),
        ("a.test:5000/web", "a.test:5000/web", None),
        ("a.test:5000/web:2", "a.test:5000/web", Some("2")),
        ("web@sha256:00", "web", None),
        ("sha256:00", "sha256:00", None),
    ] {
        assert_eq!(split_image(reference), (name, tag));
    }
}
