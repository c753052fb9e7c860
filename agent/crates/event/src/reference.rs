//! Generates the event reference and the JSON Schema from the table of fields, and fails when the
//! committed ones are stale. `AGENT_UPDATE_DOCS=1 cargo test -p agent-event reference` rewrites them.

use agent_common::kind::{Kind, Kinds};
use agent_testing::assert_current;
use serde_json::{Map, Value, json};

use crate::event::FORMAT_VERSION;
use crate::fields::{ACTOR_FIELDS, ALERT_FIELDS, ANCESTOR_FIELDS, event_fields};
use crate::json::{Content, Node, nest};
use crate::render::field::{Field, Getter};

const SEVERITY: &str = "The level as a number: 0, 21, 47, 73 or 99.";
const ID: &str = "32 hexadecimal digits to [de-duplicate](outputs.md#duplicates) by. An alert has its own. Rules can't read it.";
const SHORTENED: &str = "A network sink has [shortened](outputs.md#long-lines) this line.";

fn type_name<S>(getter: &Getter<S>) -> &'static str {
    match getter {
        Getter::Flag(_) => "flag",
        Getter::Number(_) => "number",
        Getter::Id(_) | Getter::Word(_) | Getter::Made(_) => "string",
        Getter::Words(_) | Getter::MadeList(_) => "strings",
        Getter::Bytes(_) => "bytes",
        Getter::Path(_) => "path or null",
        Getter::OptionalPath(_) => "path",
        Getter::Args(_) => "arguments",
        Getter::Ip(_) => "address",
        Getter::Time(_) => "time",
        Getter::Ancestors(_) => "objects",
        Getter::NullObject(_) => "object or null",
    }
}

fn rows<'a, S: 'a>(prefix: &str, fields: impl IntoIterator<Item = &'a Field<S>>) -> String {
    let row = |field: &Field<S>| {
        format!("| `{prefix}{}` | {} | {} |\n", field.name, type_name(&field.get), field.doc)
    };
    fields.into_iter().map(row).collect()
}

fn markdown() -> String {
    const COLUMNS: &str = "| Field | Type | Meaning |\n|---|---|---|\n";
    let common = |field: &&Field<_>| field.kinds == Kinds::ALL;
    let mut text = format!(
        "# Event fields\n\n\
         Generated from `agent/crates/event`, as is the [JSON Schema](event.schema.json). \
         [Events](events.md) explains the types and the limits.\n\n\
         ## Every event\n\n\
         `port_scan`, `rootkit` and most events about the agent have no process, so they lack `process`, `user`, `group` and `container`.\n\n{COLUMNS}\
         | `event.id` | string | {ID} |\n{}{}{}| `agent.shortened` | flag | {SHORTENED} |\n",
        rows("", event_fields().filter(common)),
        rows("", ACTOR_FIELDS),
        rows("process.ancestors[].", ANCESTOR_FIELDS),
    );
    text += "\n## Some events\n\n| Field | Type | Events | Meaning |\n|---|---|---|---|\n";
    for field in event_fields().filter(|field| !common(field)) {
        let kinds = field.kinds.iter().map(Kind::name).collect::<Vec<_>>().join(", ");
        text += &format!(
            "| `{}` | {} | {kinds} | {} |\n",
            field.name,
            type_name(&field.get),
            field.doc
        );
    }
    text + &format!(
        "\n## Alerts\n\nAn [alert](rules.md#alerts) has its event's fields, and these.\n\n{COLUMNS}\
         | `event.severity` | number | {SEVERITY} |\n{}",
        rows("", ALERT_FIELDS)
    )
}

fn closed_object() -> Value {
    json!({ "type": "object", "additionalProperties": false, "properties": {} })
}

fn add_members<S>(object: &mut Value, nodes: &[Node<S>]) {
    for node in nodes {
        let properties = &mut object["properties"];
        match &node.content {
            Content::Value(field) => add_field(properties, node.name, field),
            Content::Object(members) => {
                if properties[node.name].is_null() {
                    properties[node.name] = closed_object();
                }
                add_members(&mut properties[node.name], members);
            }
        }
    }
}

fn add_field<S>(properties: &mut Value, name: &str, field: &Field<S>) {
    let strings = json!({ "type": "array", "items": { "type": "string" } });
    let mut schema = match field.get {
        Getter::Flag(_) => json!({ "const": true }),
        Getter::Number(_) => json!({ "type": "integer" }),
        Getter::Words(_) | Getter::MadeList(_) | Getter::Args(_) => strings.clone(),
        Getter::Path(_) => json!({ "type": ["string", "null"] }),
        Getter::Time(_) => json!({ "type": "string", "format": "date-time" }),
        Getter::NullObject(_) => {
            json!({ "type": ["object", "null"], "additionalProperties": false })
        }
        Getter::Ancestors(_) => {
            let mut ancestor = closed_object();
            add_members(&mut ancestor, &nest(ANCESTOR_FIELDS));
            json!({ "type": "array", "items": ancestor })
        }
        _ => json!({ "type": "string" }),
    };
    schema["description"] = field.doc.into();
    properties[name] = schema;
    let (exact_bytes, can_be_cut) = match field.get {
        Getter::Bytes(_) => (json!({ "type": "string" }), false),
        Getter::Path(_) | Getter::OptionalPath(_) => (json!({ "type": "string" }), true),
        Getter::Args(_) => (strings, true),
        _ => return,
    };
    properties[format!("{name}_base64")] = exact_bytes;
    if can_be_cut {
        properties[format!("{name}_truncated")] = json!({ "const": true });
    }
}

fn schema() -> String {
    let mut root = Value::Object(Map::from_iter([
        ("$schema".into(), "https://json-schema.org/draft/2020-12/schema".into()),
        ("title".into(), format!("agent event, format version {FORMAT_VERSION}").into()),
        ("type".into(), "object".into()),
        ("required".into(), json!(["@timestamp", "event", "agent"])),
        ("additionalProperties".into(), false.into()),
    ]));
    add_members(&mut root, &nest(event_fields()));
    add_members(&mut root, &nest(ACTOR_FIELDS));
    add_members(&mut root, &nest(ALERT_FIELDS));
    root["properties"]["event"]["properties"]["severity"] =
        json!({ "type": "integer", "description": SEVERITY });
    root["properties"]["event"]["properties"]["id"] =
        json!({ "type": "string", "description": ID });
    root["properties"]["agent"]["properties"]["shortened"] =
        json!({ "const": true, "description": SHORTENED });
    root["properties"]["lost"] = json!({
        "type": "object",
        "additionalProperties": { "type": "integer" },
        "description": "In `events_lost`: how many records of each kind, and alerts, were lost since the last one.",
    });
    format!("{root:#}\n")
}

#[test]
fn the_committed_reference_and_schema_are_current() {
    assert_current("fields.md", &markdown());
    assert_current("event.schema.json", &schema());
}
