//! Which lines belong to a story.

use serde::Serialize;
use serde_json::Value;

use crate::{at, text};

/// They start work that has nothing else in common.
const LAUNCHERS: [&str; 9] =
    ["systemd", "init", "sshd", "sshd-session", "cron", "crond", "atd", "containerd", "dockerd"];

#[derive(Serialize)]
#[serde(tag = "type", content = "id", rename_all = "lowercase")]
pub enum Scope {
    Session(String),
    Container(String),
    /// A process and its descendants, by its `entity_id` without the count of execs.
    Process(String),
    /// The subject has no process.
    Host,
}

/// The part of an `entity_id` that an exec leaves as it is.
pub fn process_of(entity_id: &str) -> &str {
    entity_id.trim_end_matches(|it: char| it.is_ascii_digit())
}

/// The line's process, and then its ancestors.
pub fn lineage(line: &Value) -> impl Iterator<Item = &Value> {
    let ancestors = at(line, "process.ancestors").as_array().into_iter().flatten();
    line.get("process").into_iter().chain(ancestors)
}

impl Scope {
    pub fn of(subject: &Value) -> Self {
        let is_launcher = |it: &Value| {
            let name = text(it, "executable").and_then(|path| path.rsplit('/').next());
            it["pid"] == 1 || name.is_some_and(|name| LAUNCHERS.contains(&name))
        };
        let top =
            lineage(subject).take_while(|it| !is_launcher(it)).last().or(subject.get("process"));
        let process = || Some(Self::Process(process_of(text(top?, "entity_id")?).into()));
        let session = text(subject, "login.id").map(|id| Self::Session(id.into()));
        let container = || text(subject, "container.id").map(|id| Self::Container(id.into()));
        session.or_else(container).or_else(process).unwrap_or(Self::Host)
    }

    /// What each of its lines has in it, as others may too.
    pub fn mark(&self) -> String {
        match self {
            Self::Session(id) | Self::Container(id) => Value::from(&**id).to_string(),
            Self::Process(start) => format!("\"{start}"),
            Self::Host => "\"alert\"".into(),
        }
    }

    pub fn holds(&self, line: &Value) -> bool {
        let names = |field, id: &String| {
            [field, "response.target.id"].iter().any(|it| text(line, it) == Some(id))
        };
        match self {
            Self::Session(id) => names("login.id", id),
            Self::Container(id) => names("container.id", id),
            Self::Process(start) => lineage(line)
                .filter_map(|it| text(it, "entity_id"))
                .any(|it| process_of(it) == start),
            Self::Host => text(line, "event.kind") == Some("alert"),
        }
    }

    pub fn title(&self) -> String {
        match self {
            Self::Session(id) => format!("session {id}"),
            Self::Container(id) => format!("container {id:.12}"),
            Self::Process(start) => {
                format!("process {} and its descendants", start.split('-').nth(1).unwrap_or(start))
            }
            Self::Host => "the host's alerts".into(),
        }
    }
}
