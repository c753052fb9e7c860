//! Services and pods that a rule names, and whose addresses only an API server knows.

use std::fmt;
use std::net::IpAddr;

use agent_base::Problem;
use serde::{Deserialize, Serialize};

use crate::selector::Requirement;

/// A choice of Services or of pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peers {
    /// Whether they are pods.
    pub are_pods: bool,
    /// `None` for every namespace.
    pub namespace: Option<String>,
    /// A Service's name.
    pub name: Option<String>,
    /// A label selector in the API's own syntax. An empty one matches all.
    pub labels: String,
}

/// An address of a peer.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Endpoint {
    /// The address.
    pub ip: IpAddr,
    /// The ports on which it serves a Service. Empty for a pod's or a Service's own address.
    pub ports: Vec<u16>,
}

impl Peers {
    pub(crate) fn service(namespace: &str, name: &str) -> Self {
        let (namespace, name) = (Some(namespace.into()), Some(name.into()));
        Self { are_pods: false, namespace, name, labels: String::new() }
    }
}

impl fmt::Display for Peers {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match (&self.name, self.are_pods) {
            (Some(name), _) => write!(out, "the Service {name}")?,
            (None, true) => out.write_str("the pods")?,
            (None, false) => out.write_str("the Services")?,
        }
        if !self.labels.is_empty() {
            write!(out, " with {}", self.labels)?;
        }
        self.namespace.iter().try_for_each(|namespace| write!(out, " in {namespace}"))
    }
}

/// Checks a namespace's or a Service's name, which becomes part of a request.
pub(crate) fn dns_label(text: &str) -> Result<String, Problem> {
    let is_fit = |it: char| it.is_ascii_lowercase() || it.is_ascii_digit() || it == '-';
    if text.len() > 63 || !text.chars().all(is_fit) {
        return Err(Problem::new("no object has such a name", "use small letters, digits and -"));
    }
    Ok(text.into())
}

/// Requirements in the API's own syntax. `None` if a key or a value couldn't be a label's.
pub(crate) fn selector_text(requirements: &[Requirement]) -> Option<String> {
    let is_fit =
        |text: &String| text.chars().all(|it| it.is_ascii_alphanumeric() || "-_./".contains(it));
    let text = |Requirement { key, values, is_negated }: &Requirement| {
        (is_fit(key) && values.iter().all(is_fit)).then(|| match (&values[..], is_negated) {
            ([], false) => key.clone(),
            ([], true) => format!("!{key}"),
            ([value], false) => format!("{key}={value}"),
            (_, false) => format!("{key} in ({})", values.join(",")),
            (_, true) => format!("{key} notin ({})", values.join(",")),
        })
    };
    Some(requirements.iter().map(text).collect::<Option<Vec<_>>>()?.join(","))
}
