//! Writes events as JSON Lines. What many events have in common is written once, and then copied.

mod members;

use std::rc::Rc;

use agent_base::escape::append;
use agent_common::kind::Kind;
use serde_json::Value;

use self::members::{Members, close, word};
use crate::alert::Alert;
use crate::event::{Event, FORMAT_VERSION, LossSummary, Outcome};
use crate::fields::{ACTOR_FIELDS, ALERT_FIELDS, HOST_OBJECTS, event_fields};
use crate::id::Id;
use crate::process::Actor;
use crate::render::field::Field;

pub use self::members::address;
pub(crate) use self::members::{Content, Node, nest};

/// The one object that both an actor's fields and an event's fields go into.
const SHARED_OBJECT: &str = "process";
/// Most execs and creates have none of these.
const CONNECTION_OBJECTS: [&str; 3] = ["source", "destination", "network"];
/// Every event starts with its time, so the first of these in a line is ours.
const KIND_MEMBER: &[u8] = br#""kind":"event""#;
/// The end of the `event` object, and where the id goes in it.
const ID_ENDING: &[u8; 42] = br#","id":"0123456789abcdef0123456789abcdef"},"#;
const ID_START: usize = br#","id":""#.len();
const CACHED_ACTORS: usize = 128;
/// A longer rendering isn't kept, which caps the cache.
const MAX_CACHED_BYTES: usize = 8 * 1024;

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

struct OfKind {
    time: Vec<Node<Event>>,
    /// The `event` object, which depends only on the kind and the outcome.
    summary: Vec<Node<Event>>,
    /// By outcome. Empty until it is first written.
    summaries: [Vec<u8>; 3],
    plan: Plan<Event>,
    /// The plan's rest, less the objects about a connection.
    unconnected: Vec<Node<Event>>,
}

impl OfKind {
    fn new(kind: Kind) -> Self {
        let fields = || event_fields().filter(|field| field.kinds.contains(kind));
        let mut plan = Plan::new(fields());
        let mut take = |name| plan.rest.extract_if(.., |node| node.name == name).collect();
        let (time, summary) = (take("@timestamp"), take("event"));
        let mut unconnected = nest(fields());
        unconnected.retain(|node| {
            !CONNECTION_OBJECTS.contains(&node.name)
                && plan.rest.iter().any(|it| it.name == node.name)
        });
        Self { time, summary, summaries: Default::default(), plan, unconnected }
    }
}

/// Members of an actor that are often the same as for the previous actor, as among a shell's
/// children. Their last rendering is kept.
struct Common {
    nodes: Vec<Node<Actor>>,
    /// Whether two actors agree in all that those members are made from.
    agree: fn(&Actor, &Actor) -> bool,
    last: Option<Rc<Actor>>,
    bytes: Vec<u8>,
}

impl Common {
    fn new(nodes: Vec<Node<Actor>>, agree: fn(&Actor, &Actor) -> bool) -> Self {
        Self { nodes, agree, last: None, bytes: Vec::new() }
    }

    fn write(&mut self, out: &mut Vec<u8>, members: &mut Members, actor: &Rc<Actor>) {
        if !self.last.as_ref().is_some_and(|last| (self.agree)(last, actor)) {
            self.bytes.clear();
            members.write(&mut self.bytes, &self.nodes, actor);
            self.last = Some(actor.clone());
        }
        debug_assert_eq!(self.bytes, members.written(&self.nodes, actor));
        out.extend_from_slice(&self.bytes);
    }
}

fn same_cgroup(first: &Actor, second: &Actor) -> bool {
    first.cgroup.as_ref().map(Rc::as_ptr) == second.cgroup.as_ref().map(Rc::as_ptr)
}

fn same_identity(first: &Actor, second: &Actor) -> bool {
    let ids = |Actor { context: it, .. }: &Actor| {
        [it.uid, it.euid, it.gid, it.egid, it.login_uid, it.session_id]
    };
    let names = |it: &Actor| {
        [&it.user, &it.effective_user, &it.login_user]
            .map(|name| name.as_ref().map(|it| it.as_ptr()))
    };
    let entry =
        |it: &Actor| (it.process.login.as_ref().map(Rc::as_ptr), it.process.is_container_exec);
    ids(first) == ids(second)
        && names(first) == names(second)
        && entry(first) == entry(second)
        && same_cgroup(first, second)
        && (first.container().is_none()
            || (first.is_privileged() == second.is_privileged()
                && same_surroundings(first, second)))
        && Rc::ptr_eq(&first.host, &second.host)
}

fn same_surroundings(first: &Actor, second: &Actor) -> bool {
    let of = |it: &Actor| {
        (
            it.context.terminal,
            it.context.namespaces,
            it.process.pid_namespace,
            it.context.capabilities,
        )
    };
    of(first) == of(second) && same_cgroup(first, second)
}

fn same_ancestors(first: &Actor, second: &Actor) -> bool {
    let user = |it: &Actor| (it.process.parent_uid, it.parent_user.as_ref().map(|it| it.as_ptr()));
    user(first) == user(second)
        && first.ancestors.iter().map(Rc::as_ptr).eq(second.ancestors.iter().map(Rc::as_ptr))
}

#[derive(Clone, Default)]
struct RenderedActor {
    serial: Option<u64>,
    /// Ends inside [`SHARED_OBJECT`], for the event to add its members and close.
    bytes: Vec<u8>,
}

/// Writes JSON lines. It keeps renderings for reuse, so one should serve a whole stream.
pub struct JsonWriter {
    by_kind: Vec<OfKind>,
    /// An actor's members outside [`SHARED_OBJECT`].
    identity: Common,
    /// Those inside it: its own, and then the common ones.
    own: Vec<Node<Actor>>,
    common: [Common; 2],
    /// For an event of no process.
    host: Vec<Node<Actor>>,
    alert: Vec<Node<Alert>>,
    rendered: Vec<RenderedActor>,
    of_events: Members,
    of_actors: Members,
}

impl Default for JsonWriter {
    fn default() -> Self {
        Self::new()
    }
}

impl JsonWriter {
    /// Prepares the layout of each kind of event.
    pub fn new() -> Self {
        let Plan { shared: mut own, rest } = Plan::new(ACTOR_FIELDS);
        let mut take =
            |names: &[&str]| own.extract_if(.., |node| names.contains(&node.name)).collect();
        Self {
            by_kind: Kind::ALL.iter().copied().map(OfKind::new).collect(),
            identity: Common::new(rest, same_identity),
            common: [
                Common::new(
                    take(&["tty", "namespaces", "cap_effective", "uts_name", "cgroup"]),
                    same_surroundings,
                ),
                Common::new(take(&["parent", "ancestors"]), same_ancestors),
            ],
            own,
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

    /// Appends an event's line.
    pub fn event(&mut self, out: &mut Vec<u8>, event: &Event, id: &Id) {
        let kind = event.kind as usize;
        out.push(b'{');
        let OfKind { time, summary, summaries, plan, unconnected } = &mut self.by_kind[kind];
        let written = match event.outcome {
            Outcome::Success => &mut summaries[0],
            Outcome::Failure(_) => &mut summaries[1],
            Outcome::Unknown => &mut summaries[2],
        };
        // The `event` object of a violation or a scan's finding differs from one to the next.
        if written.is_empty() || event.kind.is_only_an_alert() {
            *written = self.of_events.written(summary, event);
        }
        debug_assert_eq!(*written, self.of_events.written(summary, event));
        self.of_events.write(out, time, event);
        out.extend_from_slice(&written[..written.len() - b"},".len()]);
        // In one piece of a fixed size, which is copied without a call.
        let mut ending = *ID_ENDING;
        ending[ID_START..][..id.digits().len()].copy_from_slice(id.digits());
        out.extend_from_slice(&ending);
        let is_unconnected =
            event.ends.is_none() && matches!(event.kind, Kind::Exec | Kind::FileCreate);
        let rest = if is_unconnected { &*unconnected } else { &plan.rest };
        debug_assert_eq!(
            self.of_events.written(rest, event),
            self.of_events.written(&plan.rest, event)
        );
        self.of_events.write(out, rest, event);
        if event.actor.has_no_process() {
            self.of_actors.write(out, &self.host, &event.actor);
            close(out, b'}');
            return out.push(b'\n');
        }
        self.actor(out, &event.actor);
        self.of_events.write(out, &self.by_kind[kind].plan.shared, event);
        close(out, b'}');
        out.extend_from_slice(b"}\n");
    }

    /// The event's line, with another `event.kind`, more about the ancestors, and the alert's own
    /// members.
    pub fn alert(&mut self, out: &mut Vec<u8>, event: &Event, alert: &Alert, id: &Id) {
        let start = out.len();
        self.event(out, event, id);
        if let Some(offset) = memchr::memmem::find(&out[start..], KIND_MEMBER) {
            let members = format!(r#""kind":"alert","severity":{}"#, alert.rule.severity());
            out.splice(start + offset..start + offset + KIND_MEMBER.len(), members.bytes());
        }
        let nodes = &self.common[1].nodes;
        let brief = self.of_actors.written(&nodes[nodes.len() - 1..], &*event.actor);
        if let Some(offset) = memchr::memmem::find(&out[start..], &brief) {
            let in_full = self.of_actors.ancestors_in_full(&event.actor);
            out.splice(start + offset..start + offset + brief.len(), in_full);
        }
        out.truncate(out.len() - b"}\n".len());
        out.push(b',');
        self.of_events.write(out, &self.alert, alert);
        close(out, b'}');
        out.push(b'\n');
    }

    /// As [`Self::alert`], for an event that is JSON already.
    pub fn recorded_alert(&mut self, event: &Value, alert: &Alert, id: &Id) -> Value {
        let mut members = vec![b'{'];
        self.of_events.write(&mut members, &self.alert, alert);
        close(&mut members, b'}');
        let mut line = event.as_object().cloned().unwrap_or_default();
        line.retain(|name, _| name != "event.kind" && name != "event.id");
        let mut about = line.get("event").and_then(Value::as_object).cloned().unwrap_or_default();
        about.extend([
            ("kind".into(), "alert".into()),
            ("severity".into(), alert.rule.severity().into()),
            ("id".into(), String::from_utf8_lossy(id.digits()).into()),
        ]);
        line.insert("event".into(), about.into());
        line.extend(serde_json::from_slice::<serde_json::Map<_, _>>(&members).unwrap_or_default());
        line.into()
    }

    fn actor(&mut self, out: &mut Vec<u8>, actor: &Rc<Actor>) {
        let cached = &mut self.rendered[actor.serial as usize % CACHED_ACTORS];
        if cached.serial == Some(actor.serial) {
            return out.extend_from_slice(&cached.bytes);
        }
        let start = out.len();
        self.identity.write(out, &mut self.of_actors, actor);
        word(out, SHARED_OBJECT.as_bytes());
        out.extend_from_slice(b":{");
        self.of_actors.write(out, &self.own, actor);
        self.common.iter_mut().for_each(|common| common.write(out, &mut self.of_actors, actor));
        if out.len() - start <= MAX_CACHED_BYTES {
            cached.serial = Some(actor.serial);
            out[start..].clone_into(&mut cached.bytes);
        }
    }

    /// Appends an `events_lost` line.
    pub fn losses(&mut self, out: &mut Vec<u8>, summary: &LossSummary, id: &Id) {
        let counts = |all: &[(&str, u64)]| {
            serde_json::Map::from_iter(all.iter().map(|&(name, count)| (name.into(), count.into())))
        };
        let mut line = serde_json::json!({
            "@timestamp": String::from_utf8_lossy(&self.of_events.timestamps.format(summary.wall_ns)),
            "event": { "kind": "event", "action": "events_lost", "id": String::from_utf8_lossy(id.digits()) },
            "lost": counts(&summary.lost),
            "agent": { "format_version": FORMAT_VERSION },
        });
        if !summary.skipped_calls.is_empty() {
            line["skipped_calls"] = counts(&summary.skipped_calls).into();
        }
        append(out, format_args!("{line}\n"));
    }
}
