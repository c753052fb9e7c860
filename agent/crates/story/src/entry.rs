//! One line of a timeline.

use std::collections::{HashMap, HashSet};

use agent_base::escape::terminal_word;
use serde::Serialize;
use serde_json::Value;

use crate::{at, text};

/// What an event is about, besides its program and its connection.
const OBJECTS: [&str; 22] = [
    "policy.name",
    "policy.action",
    "response.action",
    "response.target.type",
    "response.target.id",
    "command.executable",
    "mount.source",
    "file.old_path",
    "file.path",
    "file.target_path",
    "file.mode",
    "file.open.access",
    "sysctl.value",
    "dns.question.name",
    "destination.address",
    "destination.domain",
    "ptrace.method",
    "target.pid",
    "module.name",
    "rootkit.subject",
    "lifecycle.change",
    "lifecycle.reason",
];

#[derive(Serialize)]
pub struct Mark {
    pub id: Option<String>,
    pub rule: Option<String>,
    pub name: String,
    pub level: String,
    pub count: u64,
}

#[derive(Serialize)]
pub struct Entry {
    pub time: String,
    /// Null if the event was recorded only inside its alerts.
    pub id: Option<String>,
    pub action: String,
    pub pid: Option<u64>,
    pub name: Option<String>,
    pub user: Option<String>,
    /// For people: each word that isn't plain is in quotes, with escapes.
    pub summary: String,
    pub error: Option<String>,
    pub alerts: Vec<Mark>,
    pub is_subject: bool,
    /// The event's own fields, without those that every line of its process has.
    pub fields: Value,
}

pub fn word(text: &str) -> String {
    let mut out = Vec::new();
    terminal_word(&mut out, text.as_bytes());
    String::from_utf8_lossy(&out).into()
}

pub fn words(list: &Value) -> Option<Vec<String>> {
    Some(list.as_array()?.iter().filter_map(Value::as_str).map(Into::into).collect())
}

/// The name, or else the id, in an object's `user`.
pub fn user_of(object: &Value) -> Option<String> {
    text(object, "user.name").or(text(object, "user.id")).map(Into::into)
}

/// The executable replaces the first argument, which the caller can choose freely.
pub fn command(executable: Option<&str>, args: Option<&[String]>) -> String {
    let args = args.unwrap_or_default().iter().map(String::as_str);
    let all = executable.into_iter().chain(args.skip(executable.iter().len()));
    Vec::from_iter(all.map(word)).join(" ")
}

/// As in `192.0.2.7:22` and `[::1]:22`.
pub fn address(end: &Value) -> Option<String> {
    let (ip, port) = (end["ip"].as_str()?.parse().ok()?, end["port"].as_u64().unwrap_or(0));
    Some(std::net::SocketAddr::new(ip, port as u16).to_string())
}

fn summary(line: &Value, action: &str) -> String {
    let mut parts = Vec::new();
    if matches!(action, "exec" | "privilege_escalation") && line.get("file").is_none() {
        parts.push(command(
            text(line, "process.executable"),
            words(at(line, "process.args")).as_deref(),
        ));
    }
    parts.extend(OBJECTS.iter().filter_map(|name| match at(line, name) {
        Value::String(text) => Some(word(text)),
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    }));
    let [source, destination] = ["source", "destination"].map(|it| address(&line[it]));
    match action {
        // Theirs is only the connection that an ancestor has open.
        "exec" | "file_create" => {}
        "login" | "logout" => {
            parts.extend(address(at(line, "login.source")).map(|it| format!("from {it}")))
        }
        "accept" | "port_scan" => parts.extend(source.map(|it| format!("from {it}"))),
        _ => parts.extend(destination.or(source)),
    }
    parts.join(" ")
}

fn own_fields(line: &Value) -> Value {
    const SHARED: [&str; 15] = [
        "@timestamp",
        "event",
        "process",
        "user",
        "group",
        "login",
        "container",
        "orchestrator",
        "host",
        "agent",
        "ecs",
        "rule",
        "tags",
        "threat",
        "alert",
    ];
    let members =
        line.as_object().into_iter().flatten().filter(|it| !SHARED.contains(&it.0.as_str()));
    let mut fields = Value::from_iter(members.map(|(name, value)| (name, value.clone())));
    let of_process =
        ["entity_id", "executable", "args"].map(|it| (it, line["process"][it].clone()));
    fields["process"] = Value::from_iter(of_process);
    fields
}

/// Orders the lines by time, leaves out those that several files have, and makes one entry of an
/// event and its alerts.
pub fn timeline(lines: impl Iterator<Item = Value>, subject_id: &str) -> Vec<Entry> {
    let (mut entries, mut by_event, mut seen) =
        (Vec::<Entry>::new(), HashMap::new(), HashSet::new());
    for line in lines {
        let owned = |name| text(&line, name).map(String::from);
        let id = owned("event.id");
        if id.is_some() && !seen.insert(id.clone()) {
            continue;
        }
        let action = owned("event.action").unwrap_or_default();
        let entry = Entry {
            time: owned("@timestamp").unwrap_or_default(),
            id: None,
            pid: at(&line, "process.pid").as_u64(),
            name: owned("process.name"),
            user: user_of(&line),
            summary: summary(&line, &action),
            action,
            error: owned("error.code"),
            alerts: Vec::new(),
            is_subject: false,
            fields: own_fields(&line),
        };
        let is_alert = text(&line, "event.kind") == Some("alert");
        let key = (entry.time.clone(), entry.pid, entry.action.clone(), entry.summary.clone());
        let known = by_event.get(&key).copied().filter(|_| is_alert);
        let index = known.unwrap_or_else(|| {
            by_event.insert(key, entries.len());
            entries.push(entry);
            entries.len() - 1
        });
        let entry = &mut entries[index];
        entry.is_subject |= id.as_deref() == Some(subject_id);
        if is_alert {
            let [name, level] = ["rule.name", "rule.level"].map(|it| owned(it).unwrap_or_default());
            let count = at(&line, "alert.count").as_u64().unwrap_or(1);
            entry.alerts.push(Mark { id, rule: owned("rule.id"), name, level, count });
        } else {
            entry.id = id;
        }
    }
    // A login has the time of its first exec.
    entries.sort_by(|a, b| (&a.time, a.action != "login").cmp(&(&b.time, b.action != "login")));
    entries
}
