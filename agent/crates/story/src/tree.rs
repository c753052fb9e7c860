//! The processes from the farthest known ancestor down to the subject's.

use serde::Serialize;
use serde_json::Value;

use crate::entry::{command, user_of, words};
use crate::scope::lineage;
use crate::{at, text};

#[derive(Serialize)]
pub struct Node {
    pub entity_id: Option<String>,
    pub pid: Option<u64>,
    pub executable: Option<String>,
    pub args: Option<Vec<String>>,
    pub user: Option<String>,
}

impl Node {
    fn of(process: &Value) -> Self {
        Self {
            entity_id: text(process, "entity_id").map(Into::into),
            pid: process["pid"].as_u64(),
            executable: text(process, "executable").map(Into::into),
            args: words(&process["args"]),
            user: user_of(process),
        }
    }

    /// Safe for a terminal.
    pub fn command(&self) -> String {
        command(self.executable.as_deref(), self.args.as_deref())
    }
}

pub fn of(subject: &Value) -> Vec<Node> {
    let mut tree = Vec::from_iter(lineage(subject).map(Node::of));
    tree.reverse();
    complete(&mut tree, subject);
    tree
}

/// Fills in what a line tells of its process and its parent. Only an alert has the arguments of the
/// other ancestors.
pub fn complete(tree: &mut [Node], line: &Value) {
    let own = Node { user: user_of(line), ..Node::of(&line["process"]) };
    for Node { entity_id, args, user, .. } in [own, Node::of(at(line, "process.parent"))] {
        if let Some(node) = tree.iter_mut().find(|it| it.entity_id == entity_id) {
            (node.args, node.user) = (node.args.take().or(args), node.user.take().or(user));
        }
    }
}
