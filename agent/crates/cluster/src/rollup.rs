//! Sums up the nodes' reports as one policy's status. Its size doesn't grow with the cluster.

use std::collections::BTreeMap;

use agent_base::messages::counted;
use serde_json::{Value, json};

use crate::report::{Entry, Phase};
use crate::snapshot::Object;

const MAX_REASONS: usize = 5;
const MAX_EXAMPLES: usize = 3;

#[derive(Clone, Default, PartialEq)]
pub struct Rollup {
    generation: i64,
    /// `None` if it selects nothing anywhere.
    worst: Option<Phase>,
    nodes: usize,
    nodes_in_force: usize,
    pods_in_force: usize,
    /// By state and reason: how many nodes give that, and the first few.
    failures: BTreeMap<(Phase, String), (usize, Vec<String>)>,
}

impl Rollup {
    pub fn new(object: &Object) -> Self {
        Self { generation: object.current.generation, ..Self::default() }
    }

    pub fn add(&mut self, node: &str, entry: &Entry, is_silent: bool) {
        let (phase, reason) = match entry.state {
            _ if is_silent => (Phase::Degraded, "the agent has stopped reporting; check its pod"),
            _ if entry.generation != self.generation => (Phase::Pending, "it is being loaded"),
            phase => (phase, &*entry.reason),
        };
        (self.nodes, self.worst) = (self.nodes + 1, self.worst.max(Some(phase)));
        if phase <= Phase::Auditing {
            self.nodes_in_force += 1;
            self.pods_in_force += entry.pods;
            return;
        }
        let (count, examples) = self.failures.entry((phase, reason.into())).or_default();
        *count += 1;
        examples.extend((examples.len() < MAX_EXAMPLES).then(|| node.into()));
    }

    /// Gives the leader's own reason, unless some node has given one. No node reports an object
    /// that selects nothing there.
    pub fn refuse(&mut self, reason: &str) {
        if self.worst.is_none() {
            self.worst = Some(Phase::Refused);
            self.failures.insert((Phase::Refused, reason.into()), (0, Vec::new()));
        }
    }

    /// Whether it tells the same, but for its counts.
    pub fn is_like(&self, other: &Self) -> bool {
        (self.generation, self.worst) == (other.generation, other.worst)
            && self.failures.keys().eq(other.failures.keys())
    }

    fn state(&self) -> String {
        match self.worst {
            None => "NoPods".into(),
            Some(Phase::Refused) if self.nodes_in_force > 0 => "Degraded".into(),
            Some(phase) => format!("{phase:?}"),
        }
    }

    fn message(&self) -> String {
        match (self.failures.last_key_value(), self.worst) {
            (Some(((_, reason), (0, _))), _) => reason.clone(),
            (Some(((_, reason), (1, nodes))), _) => format!("on {}: {reason}", nodes.concat()),
            (Some(((_, reason), (count, _))), _) => {
                format!("on {}: {reason}", counted(*count, "node"))
            }
            (None, None) => "it selects no pod on a node that has an agent".into(),
            (None, Some(_)) => String::new(),
        }
    }

    /// It holds no time, so writing the same one again changes nothing, and wakes no watcher.
    pub fn status(&self, is_varmors: bool) -> Value {
        let (state, message, is_ready) = (self.state(), self.message(), self.failures.is_empty());
        let (nodes, ready) = (
            format!("{}/{}", self.nodes_in_force, self.nodes),
            if is_ready { "True" } else { "False" },
        );
        let condition = |message| json!([{"type": "Ready", "status": ready, "reason": state, "message": message}]);
        if is_varmors {
            // Only the fields of vArmor's own definition, which may be the one that is installed.
            let phase = match self.worst {
                Some(Phase::Pending) => "Pending",
                _ if is_ready => "Protecting",
                _ => "Error",
            };
            let message = format!("In force on {nodes} nodes. {message}");
            return json!({"profileName": "", "ready": is_ready, "phase": phase, "conditions": condition(message.trim_end())});
        }
        let failures = self.failures.iter().rev().take(MAX_REASONS).map(|((phase, reason), (count, examples))| {
            json!({"state": phase, "reason": reason, "nodes": count, "examples": examples})
        });
        json!({
            "observedGeneration": self.generation, "state": state, "nodes": nodes,
            "pods": self.pods_in_force, "message": message, "failures": Value::from_iter(failures),
            "conditions": condition(&message),
        })
    }
}
