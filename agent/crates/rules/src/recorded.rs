//! An event that was recorded as JSON, or written by hand, as a subject for rules.

use std::collections::HashMap;
use std::hash::Hash;
use std::rc::Rc;

use agent_common::kind::{Kind, Kinds};
use agent_common::provenance::{REASONS, UNPRIVILEGED, UNTRUSTED};
use agent_event::fields::{ALERT_FIELDS, event_fields};
use agent_event::names;
use agent_event::redact::Redactor;
use agent_event::workload::split_image;
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use crate::field::{FieldId, Part, Relation, View};
use crate::subject::Subject;
use crate::values::Values;

/// A field's values. `None` is a JSON null, and an object has one empty value.
type Items = Vec<Option<Vec<u8>>>;
/// An event's fields by their dotted names.
type Flat = HashMap<String, Items>;

/// An event from a recording or a test case. Clones share its data.
#[derive(Clone)]
pub struct Recorded {
    /// The event's JSON, without an alert's own members.
    pub json: Rc<Value>,
    pub(crate) kind: Kind,
    /// The event's `@timestamp`, in nanoseconds since the Unix epoch.
    pub time_ns: u64,
    /// Whether the event was taken from an alert's line.
    pub is_from_alert: bool,
    fields: Rc<Flat>,
}

/// Why a line isn't an event for rules.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum NotAnEvent {
    /// The line is a summary of losses, or tells of the agent itself.
    #[error("it reports on the agent")]
    Derived,
    /// Nothing says what kind of event it is.
    #[error("it has no `event.action`")]
    NoAction,
    /// Its `event.action` is not one of the agent's.
    #[error("unknown `event.action` `{0}`")]
    UnknownAction(String),
    /// Its `@timestamp` can't be read.
    #[error("`@timestamp` is not a time such as 2026-01-31T12:00:00Z")]
    BadTime,
}

impl Recorded {
    /// Reads an event or an alert. `kind` and `time_ns` are defaults for an event without
    /// `event.action` or `@timestamp`.
    pub fn new(mut json: Value, kind: Option<Kind>, time_ns: u64) -> Result<Self, NotAnEvent> {
        let is_from_alert = json["event"]["kind"] == "alert" || json["event.kind"] == "alert";
        if is_from_alert {
            remove_alert(&mut json);
        }
        let fields = fields_of(&json);
        let text = |name| Some(String::from_utf8_lossy(fields.get(name)?.first()?.as_ref()?));
        let has_fields_of = |kind| {
            let mut own = event_fields().filter(|it| it.kinds == Kinds::of(&[kind]));
            own.any(|field| fields.contains_key(field.name))
        };
        let is_of_agent =
            |action| Kind::ALL.iter().any(|it| it.is_of_agent() && it.name() == action);
        let kind = match text("event.action").as_deref() {
            _ if has_fields_of(Kind::Violation) => Ok(Kind::Violation),
            _ if has_fields_of(Kind::Malware) => Ok(Kind::Malware),
            Some(action)
                if action == "events_lost"
                    || is_of_agent(action)
                    || has_fields_of(Kind::SkippedCheck) =>
            {
                Err(NotAnEvent::Derived)
            }
            Some(action) => Kind::events()
                .find(|kind| kind.name().eq_ignore_ascii_case(action))
                .ok_or_else(|| NotAnEvent::UnknownAction(action.into())),
            None => kind.ok_or(NotAnEvent::NoAction),
        }?;
        let time_ns = match text("@timestamp") {
            Some(time) => {
                let time: jiff::Timestamp = time.parse().map_err(|_| NotAnEvent::BadTime)?;
                time.as_nanosecond().try_into().map_err(|_| NotAnEvent::BadTime)?
            }
            None => time_ns,
        };
        Ok(Self { json: Rc::new(json), kind, time_ns, is_from_alert, fields: Rc::new(fields) })
    }

    /// A copy with its secrets hidden.
    pub fn redacted(&self, redactor: &Redactor) -> Self {
        let mut json = (*self.json).clone();
        redactor.redact_json(&mut json);
        Self { fields: fields_of(&json).into(), json: json.into(), ..*self }
    }

    /// A key that an event shares with its alerts, even if a sink has shortened one of them.
    pub(crate) fn identity(&self) -> impl Hash {
        let names = [
            "host.name",
            "process.pid",
            "process.thread.id",
            "process.executable",
            "file.path",
            "rootkit.subject",
        ];
        (self.time_ns, self.kind as usize, names.map(|name| self.fields.get(name)))
    }

    /// The dotted names of the fields that the event has, without those of objects.
    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        let is_object = |values: &Items| values.first() == Some(&Some(Vec::new()));
        self.fields.iter().filter(move |(_, values)| !is_object(values)).map(|(name, _)| &**name)
    }

    fn push_all(&self, name: &str, values: &mut Values) {
        for value in self.fields.get(name).into_iter().flatten() {
            match value {
                Some(bytes) => values.push(bytes),
                None => values.has_null = true,
            }
        }
    }
}

fn fields_of(json: &Value) -> Flat {
    let mut fields = Flat::new();
    flatten(json, "", &mut fields);
    split_image_name(&mut fields);
    let stated: Vec<_> =
        fields.iter().flat_map(|(name, values)| as_in_events(name, values)).collect();
    stated.into_iter().for_each(|(name, values)| _ = fields.entry(name).or_insert(values));
    fields
}

/// Release 0.1.0 wrote an image's tag as part of its name.
fn split_image_name(fields: &mut Flat) -> Option<()> {
    let whole = String::from_utf8(fields.get("container.image.name")?.first()?.clone()?).ok()?;
    let (name, tag) = split_image(&whole);
    fields.insert("container.image.name".into(), vec![Some(name.into())]);
    fields.insert("container.image.tag".into(), vec![Some(tag?.into())]).map(drop)
}

fn remove_alert(line: &mut Value) {
    let Value::Object(members) = line else { return };
    let object_of = |name: &str| name.split('.').next().map(str::to_owned);
    members.retain(|name, _| {
        name != "event.severity"
            && ALERT_FIELDS.iter().all(|it| object_of(it.name) != object_of(name))
    });
    if let Some(Value::Object(about)) = members.get_mut("event") {
        about.shift_remove("severity");
        about.insert("kind".into(), "event".into());
    }
    members.get_mut("event.kind").into_iter().for_each(|kind| *kind = "event".into());
}

fn flatten(value: &Value, name: &str, fields: &mut Flat) {
    let mut add = |value| fields.entry(name.into()).or_default().push(value);
    match value {
        Value::Null => add(None),
        Value::String(text) => add(Some(text.clone().into())),
        Value::Bool(_) | Value::Number(_) => add(Some(value.to_string().into())),
        Value::Array(items) => items.iter().for_each(|item| flatten(item, name, fields)),
        Value::Object(members) => {
            add(Some(Vec::new()));
            for (key, member) in members.iter().filter(|(key, _)| !key.ends_with("_base64")) {
                let name = if name.is_empty() { key.clone() } else { format!("{name}.{key}") };
                match members.get(&format!("{key}_base64")).and_then(exact_bytes) {
                    Some(exact) => {
                        fields.entry(name).or_default().extend(exact.into_iter().map(Some))
                    }
                    None => flatten(member, &name, fields),
                }
            }
        }
    }
}

/// Translates a field that only rules use, such as `Image`, to the event's own, because a
/// hand-written event may use either.
fn as_in_events(name: &str, values: &Items) -> Option<(String, Items)> {
    // Try the exact name first, because the search in any case is slow.
    let field = FieldId::named(name).or_else(|| {
        let may_be_sigma_name = !name.contains('.') && values.first() != Some(&Some(Vec::new()));
        may_be_sigma_name.then(|| FieldId::in_any_case(name))?
    });
    let (parts, first) = (&field?.spec().parts, values.first()?.as_deref());
    parts.first().filter(|part| part.name != name)?;
    parts.iter().find_map(|part| {
        let values = match part.view {
            View::Plain | View::FileName => values.clone(),
            View::Joined => {
                first?.split(|&byte| byte == b' ').map(|word| Some(word.into())).collect()
            }
            View::Labelled(label) => vec![Some(first?.strip_prefix(label.as_bytes())?.into())],
            View::IsIpv6 if first? == b"true" => vec![Some(b"ipv6".into())],
            View::IsIpv6 => vec![Some(b"ipv4".into())],
            View::Outbound if first? == b"false" => vec![Some(Kind::Accept.name().into())],
            View::Capabilities => {
                let is_named = |&bit: &usize| {
                    values
                        .iter()
                        .flatten()
                        .any(|it| it.eq_ignore_ascii_case(names::capability(bit).as_bytes()))
                };
                let set: u64 = (0..u64::BITS as usize).filter(is_named).map(|bit| 1 << bit).sum();
                vec![Some(format!("{set:x}").into())]
            }
            View::Outbound | View::Truncated | View::Argument(_) | View::Audit(_) => return None,
        };
        Some((part.name.clone(), values))
    })
}

fn exact_bytes(encoded: &Value) -> Option<Vec<Vec<u8>>> {
    let items = encoded.as_array().map_or(std::slice::from_ref(encoded), Vec::as_slice);
    items.iter().map(|item| BASE64.decode(item.as_str()?).ok()).collect()
}

fn provenance_bits<'a>(reasons: impl Iterator<Item = &'a [u8]>, is_unprivileged: bool) -> u16 {
    // A later version may record a reason that this one doesn't know, which still means untrusted.
    let bit = |reason: &[u8]| {
        REASONS.iter().find(|it| it.1.as_bytes() == reason).map_or(UNTRUSTED, |it| it.0)
    };
    reasons.map(bit).fold(if is_unprivileged { UNPRIVILEGED } else { 0 }, |all, bit| all | bit)
}

impl Subject for Recorded {
    fn kind(&self) -> Kind {
        self.kind
    }

    fn time_ns(&self) -> u64 {
        self.time_ns
    }

    fn provenance(&self, relation: Relation) -> Vec<u16> {
        let lists = [&self.json["process"]["ancestors"], &self.json["process.ancestors"]];
        if relation == Relation::Ancestors
            && let Some(ancestors) = lists.into_iter().find_map(Value::as_array)
        {
            let of = |ancestor: &Value| {
                let reasons = ancestor["untrusted"].as_array().into_iter().flatten();
                let reasons = reasons.filter_map(Value::as_str).map(str::as_bytes);
                provenance_bits(reasons, ancestor["unprivileged"] == true)
            };
            return ancestors.iter().filter(|it| !it["executable"].is_null()).map(of).collect();
        }
        let (mut reasons, mut flag) = (Values::default(), Values::default());
        self.read_member(relation, "untrusted", &mut reasons);
        self.read_member(relation, "unprivileged", &mut flag);
        vec![provenance_bits(reasons.iter(), flag.iter().any(|it| it == b"true"))]
    }

    fn read(&self, part: &Part, values: &mut Values) {
        match part.view {
            View::Truncated => self.push_all(&format!("{}_truncated", part.name), values),
            View::Joined => {
                let Some(args) = self.fields.get(&part.name) else { return };
                let args: Vec<&[u8]> = args.iter().flatten().map(Vec::as_slice).collect();
                values.push(&args.join(&b' '));
            }
            _ => {
                let had_null = values.has_null;
                self.push_all(&part.name, values);
                values.has_null = had_null || (values.has_null && part.view == View::Plain);
            }
        }
    }
}
