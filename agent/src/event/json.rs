//! Writes events as JSON Lines, from the table of fields.
//!
//! Every member is written with a comma after it, and closing an object overwrites the last one.

use std::net::IpAddr;

use agent_common::kind::Kind;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use super::escape::{append, json_string};
use super::fields::{
    ACTOR_FIELDS, ALERT_FIELDS, ANCESTOR_FIELDS, Field, Getter, HOST_OBJECTS, event_fields,
};
use super::timestamp::Timestamps;
use super::{Actor, Alert, Args, Event, FORMAT_VERSION, LossSummary, Process, Text};

/// The one object that both an actor's fields and an event's fields go into.
const SHARED_OBJECT: &str = "process";
/// Every event starts with its time, so the first of these in a line is ours.
const KIND_MEMBER: &[u8] = br#""kind":"event""#;
const CACHED_ACTORS: usize = 128;
/// A longer rendering isn't kept, which caps the cache.
const MAX_CACHED_BYTES: usize = 8 * 1024;

/// A member of an object.
pub struct Node<S: 'static> {
    pub name: &'static str,
    /// As in `"pid":`.
    key: Vec<u8>,
    pub content: Content<S>,
}

pub enum Content<S: 'static> {
    Value(&'static Field<S>),
    Object(Vec<Node<S>>),
}

/// Nests fields by their dotted names.
pub fn nest<S>(fields: impl IntoIterator<Item = &'static Field<S>>) -> Vec<Node<S>> {
    fn insert<S>(members: &mut Vec<Node<S>>, path: &'static str, field: &'static Field<S>) {
        let node = |name, content| Node { name, key: format!("\"{name}\":").into_bytes(), content };
        let Some((name, rest)) = path.split_once('.') else {
            return members.push(node(path, Content::Value(field)));
        };
        for member in members.iter_mut().filter(|member| member.name == name) {
            if let Content::Object(inner) = &mut member.content {
                return insert(inner, rest, field);
            }
        }
        let mut inner = Vec::new();
        insert(&mut inner, rest, field);
        members.push(node(name, Content::Object(inner)));
    }
    let mut members = Vec::new();
    fields.into_iter().for_each(|field| insert(&mut members, field.name, field));
    members
}

/// Fields, parted into the members of [`SHARED_OBJECT`] and the rest.
struct Plan<S: 'static> {
    shared: Vec<Node<S>>,
    rest: Vec<Node<S>>,
}

impl<S> Plan<S> {
    fn new(fields: impl IntoIterator<Item = &'static Field<S>>) -> Self {
        let mut plan = Self { shared: Vec::new(), rest: Vec::new() };
        for node in nest(fields) {
            match node.content {
                Content::Object(members) if node.name == SHARED_OBJECT => plan.shared = members,
                _ => plan.rest.push(node),
            }
        }
        plan
    }
}

#[derive(Clone, Default)]
struct RenderedActor {
    serial: Option<u64>,
    /// Ends inside [`SHARED_OBJECT`], for the event to add its members and close.
    bytes: Vec<u8>,
}

pub struct JsonWriter {
    by_kind: Vec<Plan<Event>>,
    actor: Plan<Actor>,
    /// For an event of no process.
    host: Vec<Node<Actor>>,
    alert: Vec<Node<Alert>>,
    rendered: Vec<RenderedActor>,
    of_events: Members,
    of_actors: Members,
}

impl JsonWriter {
    pub fn new() -> Self {
        let plan =
            |&kind: &Kind| Plan::new(event_fields().filter(|field| field.kinds.contains(kind)));
        Self {
            by_kind: Kind::ALL.iter().map(plan).collect(),
            actor: Plan::new(ACTOR_FIELDS),
            host: nest(ACTOR_FIELDS)
                .into_iter()
                .filter(|node| HOST_OBJECTS.contains(&node.name))
                .collect(),
            alert: nest(ALERT_FIELDS),
            rendered: vec![RenderedActor::default(); CACHED_ACTORS],
            of_events: Members::default(),
            of_actors: Members::default(),
        }
    }

    pub fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let kind = event.kind as usize;
        out.push(b'{');
        self.of_events.write(out, &self.by_kind[kind].rest, event);
        if event.actor.is_nobody() {
            self.of_actors.write(out, &self.host, &event.actor);
            close(out, b'}');
            return out.push(b'\n');
        }
        self.actor(out, &event.actor);
        self.of_events.write(out, &self.by_kind[kind].shared, event);
        close(out, b'}');
        out.extend_from_slice(b"}\n");
    }

    /// The event's line, with another `event.kind` and the alert's own members.
    pub fn alert(&mut self, out: &mut Vec<u8>, event: &Event, alert: &Alert) {
        let start = out.len();
        self.event(out, event);
        if let Some(offset) = memchr::memmem::find(&out[start..], KIND_MEMBER) {
            let members = format!(r#""kind":"alert","severity":{}"#, alert.rule.severity());
            out.splice(start + offset..start + offset + KIND_MEMBER.len(), members.bytes());
        }
        out.truncate(out.len() - b"}\n".len());
        out.push(b',');
        self.of_events.write(out, &self.alert, alert);
        close(out, b'}');
        out.push(b'\n');
    }

    /// As [`Self::alert`], for an event that is JSON already.
    pub fn recorded_alert(&mut self, event: &Value, alert: &Alert) -> Value {
        let mut members = vec![b'{'];
        self.of_events.write(&mut members, &self.alert, alert);
        close(&mut members, b'}');
        let mut line = event.as_object().cloned().unwrap_or_default();
        line.shift_remove("event.kind");
        let mut about = line.get("event").and_then(Value::as_object).cloned().unwrap_or_default();
        about.extend([
            ("kind".into(), "alert".into()),
            ("severity".into(), alert.rule.severity().into()),
        ]);
        line.insert("event".into(), about.into());
        line.extend(serde_json::from_slice::<serde_json::Map<_, _>>(&members).unwrap_or_default());
        line.into()
    }

    fn actor(&mut self, out: &mut Vec<u8>, actor: &Actor) {
        let cached = &mut self.rendered[actor.serial as usize % CACHED_ACTORS];
        if cached.serial == Some(actor.serial) {
            return out.extend_from_slice(&cached.bytes);
        }
        let start = out.len();
        self.of_actors.write(out, &self.actor.rest, actor);
        append(out, format_args!("\"{SHARED_OBJECT}\":{{"));
        self.of_actors.write(out, &self.actor.shared, actor);
        if out.len() - start <= MAX_CACHED_BYTES {
            cached.serial = Some(actor.serial);
            out[start..].clone_into(&mut cached.bytes);
        }
    }

    pub fn losses(&mut self, out: &mut Vec<u8>, summary: &LossSummary) {
        let lost: serde_json::Map<_, _> =
            summary.lost.iter().map(|&(kind, count)| (kind.into(), count.into())).collect();
        let line = serde_json::json!({
            "@timestamp": String::from_utf8_lossy(&self.of_events.timestamps.format(summary.wall_ns)),
            "event": { "kind": "event", "action": "events_lost" },
            "lost": lost,
            "agent": { "format_version": FORMAT_VERSION },
        });
        append(out, format_args!("{line}\n"));
    }
}

/// Ends an object or a list, in place of its last comma if it has one.
fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

fn number(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn quoted(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    content(out);
    out.push(b'"');
}

fn word(out: &mut Vec<u8>, text: &[u8]) {
    quoted(out, |out| out.extend_from_slice(text));
}

fn list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for item in items {
        write(out, item);
        out.push(b',');
    }
    close(out, b']');
}

/// Starts the member `NAME_suffix`, after the value of `NAME`.
fn companion(out: &mut Vec<u8>, name: &str, suffix: &str) {
    append(out, format_args!(",\"{name}_{suffix}\":"));
}

fn bytes(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    if !json_string(out, value) {
        companion(out, name, "base64");
        word(out, BASE64.encode(value).as_bytes());
    }
}

fn mark_if_truncated(out: &mut Vec<u8>, name: &str, text: &Text) {
    if text.truncated {
        companion(out, name, "truncated");
        out.extend_from_slice(b"true");
    }
}

fn path(out: &mut Vec<u8>, name: &str, text: &Text) {
    bytes(out, name, &text.bytes);
    mark_if_truncated(out, name, text);
}

fn args(out: &mut Vec<u8>, name: &str, args: &Args) {
    let mut exact = true;
    list(out, args.iter(), |out, argument| exact &= json_string(out, argument));
    if !exact {
        companion(out, name, "base64");
        list(out, args.iter(), |out, argument| word(out, BASE64.encode(argument).as_bytes()));
    }
    mark_if_truncated(out, name, &args.text);
}

pub fn address(out: &mut Vec<u8>, address: IpAddr) {
    match address {
        // `Display` would cost more than the rest of the event.
        IpAddr::V4(address) => {
            for octet in address.octets() {
                number(out, octet);
                out.push(b'.');
            }
            out.pop();
        }
        IpAddr::V6(address) => append(out, format_args!("{address}")),
    }
}

/// Writes the members of objects.
struct Members {
    timestamps: Timestamps,
    ancestor: std::rc::Rc<[Node<Process>]>,
}

impl Default for Members {
    fn default() -> Self {
        Self { timestamps: Timestamps::default(), ancestor: nest(ANCESTOR_FIELDS).into() }
    }
}

impl Members {
    fn write<S>(&mut self, out: &mut Vec<u8>, nodes: &[Node<S>], subject: &S) {
        for node in nodes {
            let start = out.len();
            out.extend_from_slice(&node.key);
            match self.value(out, node, subject) {
                Some(()) => out.push(b','),
                None => out.truncate(start),
            }
        }
    }

    /// `None` if there is nothing to write.
    #[inline(always)]
    fn value<S>(&mut self, out: &mut Vec<u8>, node: &Node<S>, subject: &S) -> Option<()> {
        let getter = match &node.content {
            Content::Value(field) => &field.get,
            Content::Object(members) => {
                out.push(b'{');
                let empty = out.len();
                self.write(out, members, subject);
                return (out.len() > empty).then(|| close(out, b'}'));
            }
        };
        match getter {
            Getter::Flag(get) => get(subject).then(|| out.extend_from_slice(b"true"))?,
            Getter::NullObject(get) => get(subject).then(|| out.extend_from_slice(b"null"))?,
            Getter::Number(get) => number(out, get(subject)?),
            Getter::Id(get) => get(subject).map(|id| quoted(out, |out| number(out, id)))?,
            Getter::Word(get) => word(out, get(subject)?.as_bytes()),
            Getter::Words(get) => list(out, get(subject), |out, item| word(out, item.as_bytes())),
            Getter::Made(get) => word(out, get(subject)?.as_bytes()),
            Getter::MadeList(get) => {
                let items = Some(get(subject)).filter(|items| !items.is_empty())?;
                list(out, items, |out, item| _ = json_string(out, item.as_bytes()));
            }
            Getter::Bytes(get) => bytes(out, node.name, get(subject)?),
            Getter::Path(get) => match get(subject) {
                Some(text) => path(out, node.name, text),
                None => out.extend_from_slice(b"null"),
            },
            Getter::OptionalPath(get) => path(out, node.name, get(subject)?),
            Getter::Args(get) => args(out, node.name, get(subject)?),
            Getter::Ip(get) => get(subject).map(|ip| quoted(out, |out| address(out, ip)))?,
            Getter::Time(get) => word(out, &self.timestamps.format(get(subject))),
            Getter::Ancestors(get) => {
                let members = self.ancestor.clone();
                list(out, get(subject), |out, ancestor| {
                    out.push(b'{');
                    self.write(out, &members, ancestor.as_ref());
                    close(out, b'}');
                });
            }
        }
        Some(())
    }
}
