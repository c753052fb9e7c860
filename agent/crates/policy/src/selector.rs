//! Which workloads a policy is for.

use agent_base::Problem;
use agent_event::workload::{ScheduledPod, Workload};

use crate::glob::{Piece, pieces_match};

/// A policy's `select`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selector {
    /// Every process.
    Host,
    /// Every process in a container.
    Containers,
    /// The command that the agent starts, and its descendants.
    Command,
    /// These cgroups and those below them. Each path is absolute, has no trailing slash, and is not
    /// the root.
    Cgroups(Vec<String>),
    /// These systemd units, each named with its suffix.
    Units(Vec<String>),
    /// The containers that match by name, image or pod.
    Workloads(Match),
}

/// Conditions on a container, all of which must hold. A list of patterns holds if it is empty, or
/// if one of them matches.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Match {
    /// Patterns for the container's name.
    pub containers: Vec<Vec<Piece>>,
    pub(crate) images: Vec<Vec<Piece>>,
    pub(crate) namespaces: Vec<Vec<Piece>>,
    pub(crate) pods: Vec<Vec<Piece>>,
    pub(crate) labels: Vec<Requirement>,
    /// Whether to leave out init and ephemeral containers. One whose role is unknown is selected.
    pub spares_init_containers: bool,
}

/// A Kubernetes label requirement.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Requirement {
    pub key: String,
    /// Empty for any value.
    pub values: Vec<String>,
    pub is_negated: bool,
}

impl Match {
    /// Whether matching needs the pod's labels.
    pub fn needs_labels(&self) -> bool {
        !self.labels.is_empty()
    }

    /// Whether any container of the pod will be selected.
    pub fn matches_in(&self, pod: &ScheduledPod) -> bool {
        holds(&self.namespaces, [&pod.pod.namespace]) && pod.workloads().any(|it| self.matches(&it))
    }

    /// Whether the container is selected. An unknown name or label matches nothing, not even a
    /// negated requirement.
    pub fn matches(&self, workload: &Workload) -> bool {
        let pod = workload.pod.as_ref();
        let labels = pod.and_then(|pod| pod.labels.as_ref());
        let is_met = |it: &Requirement| {
            labels.is_some_and(|labels| it.holds(labels.get(&it.key).map(String::as_str)))
        };
        let app_containers = pod.and_then(|pod| pod.app_containers.as_ref());
        let is_auxiliary =
            app_containers.zip(workload.name.as_ref()).is_some_and(|(all, it)| !all.contains(it));
        let is_spared = workload.is_sandbox || (self.spares_init_containers && is_auxiliary);
        !is_spared
            && holds(&self.containers, &workload.name)
            && holds(&self.images, workload.image.iter().flat_map(|image| image_aliases(image)))
            && holds(&self.namespaces, pod.map(|pod| &pod.namespace))
            && holds(&self.pods, pod.map(|pod| &pod.name))
            && self.labels.iter().all(is_met)
    }
}

/// Checks a cgroup's path, and removes any trailing slash.
pub fn cgroup_path(text: &str) -> Result<String, Problem> {
    let path = text.trim_end_matches('/');
    let is_odd = |name: &str| ["", ".", ".."].contains(&name) || name.len() > 255;
    Err(if !text.starts_with('/') || text.starts_with("/sys/fs/cgroup") {
        Problem::new("it must start at the hierarchy's root", "write it as /proc/PID/cgroup does")
    } else if path.is_empty() {
        Problem::new("that is every process", "write `select: host` if you mean it")
    } else if path.contains(['*', '?', '[']) {
        Problem::new("it takes no wildcards", "name a cgroup above, which covers all below it")
    } else if path.split('/').skip(1).any(is_odd) || path.contains(char::is_control) {
        Problem::new("no cgroup has such a path", "write it as /proc/PID/cgroup does")
    } else {
        return Ok(path.into());
    })
}

pub(crate) fn holds<T: AsRef<str>>(
    patterns: &[Vec<Piece>],
    names: impl IntoIterator<Item = T>,
) -> bool {
    let fits = |name: T| patterns.iter().any(|it| pieces_match(it, name.as_ref().as_bytes()));
    patterns.is_empty() || names.into_iter().any(fits)
}

impl Requirement {
    fn holds(&self, value: Option<&str>) -> bool {
        let is_listed = |value| self.values.is_empty() || self.values.iter().any(|it| it == value);
        value.is_some_and(is_listed) != self.is_negated
    }
}

/// Every name for the same image, with and without its registry, tag and digest. Runtimes and
/// people shorten these differently.
fn image_aliases(image: &str) -> Vec<String> {
    let (tagged, digest) = image.split_at(image.find('@').unwrap_or(image.len()));
    let colon = tagged.rfind(':').filter(|&colon| !tagged[colon..].contains('/'));
    let (name, tag) = tagged.split_at(colon.unwrap_or(tagged.len()));
    let tag = if tag.is_empty() && digest.is_empty() { ":latest" } else { tag };
    let short = name.strip_prefix("docker.io/").unwrap_or(name);
    let short = short.strip_prefix("library/").unwrap_or(short);
    let registries: &[&str] = match short.split_once('/') {
        None => &["", "library/", "docker.io/", "docker.io/library/"],
        Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => &[""],
        Some(_) => &["", "docker.io/"],
    };
    let ends = ["", tag, digest, &format!("{tag}{digest}")].map(String::from);
    let with_ends = |registry| ends.iter().map(move |end| format!("{registry}{short}{end}"));
    registries.iter().flat_map(with_ends).collect()
}
