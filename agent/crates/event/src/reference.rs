//! Generates the event reference and the JSON Schema from the table of fields, and fails when the
//! committed ones are stale. `AGENT_UPDATE_DOCS=1 cargo test -p agent-event reference` rewrites them.

use agent_common::kind::{Kind, Kinds};
use agent_testing::assert_current;
use serde_json::{Map, Value, json};

use crate::event::FORMAT_VERSION;
use crate::fields::{
    ACTOR_FIELDS, ALERT_ANCESTOR_FIELDS, ALERT_FIELDS, ANCESTOR_FIELDS, event_fields,
};
use crate::json::{Content, Node, nest};
use crate::render::field::{Field, Getter};

const SEVERITY: &str = "The level as a number: 0, 21, 47, 73 or 99.";
const ID: &str = "32 hexadecimal digits to [de-duplicate](outputs.md#duplicates) by. An alert has its own. Rules can't read it.";
const SHORTENED: &str = "A network sink has [shortened](outputs.md#long-lines) this line.";

/// Those of our fields that the Elastic Common Schema defines.
const IN_ECS: &str =
    "@timestamp agent.version container.id container.image.hash.all container.image.name
    container.image.tag container.name container.runtime container.security_context.privileged
    destination.address destination.domain destination.ip destination.port dns.id dns.op_code
    dns.question.name dns.question.type dns.resolved_ip dns.response_code dns.type ecs.version
    error.code event.action event.category event.kind event.outcome event.type file.accessed
    file.device file.gid file.hash.md5 file.hash.sha256 file.mode file.mtime file.name file.path
    file.target_path file.type file.uid group.id host.name network.direction network.iana_number
    network.transport network.type orchestrator.namespace orchestrator.resource.id
    orchestrator.resource.label orchestrator.resource.name orchestrator.resource.parent.type
    orchestrator.resource.type
    orchestrator.type process.args process.args_count process.command_line process.entity_id
    process.env_vars process.executable process.exit_code process.group_leader.pid
    process.hash.md5 process.hash.sha256 process.name process.parent process.parent.args
    process.parent.command_line process.parent.entity_id process.parent.executable
    process.parent.name process.parent.pid process.parent.user.id process.parent.user.name
    process.pid process.session_leader.pid process.start process.thread.id process.thread.name
    process.tty.char_device.major process.tty.char_device.minor process.vpid
    process.working_directory rule.author rule.description rule.id rule.license rule.name
    rule.reference rule.ruleset source.ip source.port tags threat.framework threat.tactic.id
    threat.tactic.name threat.technique.id threat.technique.subtechnique.id
    user.effective.group.id user.effective.id user.effective.name user.id user.name";

fn marked(name: &str) -> String {
    let is_ours = !IN_ECS.split_whitespace().any(|it| it == name);
    format!("`{name}`{}", if is_ours { " †" } else { "" })
}

fn type_name<S>(getter: &Getter<S>) -> &'static str {
    match getter {
        Getter::Flag(_) => "flag",
        Getter::Number(_) => "number",
        Getter::Id(_) | Getter::Word(_) | Getter::Made(_) | Getter::CommandLine(_) => "string",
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
        let name = marked(&format!("{prefix}{}", field.name));
        format!("| {name} | {} | {} |\n", type_name(&field.get), field.doc)
    };
    fields.into_iter().map(row).collect()
}

fn markdown() -> String {
    const COLUMNS: &str = "| Field | Type | Meaning |\n|---|---|---|\n";
    let common = |field: &&Field<_>| field.kinds == Kinds::ALL;
    let mut text = format!(
        "# Event fields\n\n\
         Generated from `agent/crates/event`, as is the [JSON Schema](event.schema.json). \
         [Events](events.md) explains the types and the limits. A field with a † is the agent's own, and the rest are those \
         of the Elastic Common Schema. `NAME_base64` and `NAME_truncated` are ours too.\n\n\
         ## Every event\n\n\
         `port_scan`, `rootkit` and most events about the agent have no process, so they lack `process`, `user`, `group` and `container`.\n\n{COLUMNS}\
         | `event.id` | string | {ID} |\n{}{}{}| `agent.shortened` † | flag | {SHORTENED} |\n",
        rows("", event_fields().filter(common)),
        rows("", ACTOR_FIELDS),
        rows("process.ancestors[].", ANCESTOR_FIELDS),
    );
    text += "\n## Some events\n\n| Field | Type | Events | Meaning |\n|---|---|---|---|\n";
    for field in event_fields().filter(|field| !common(field)) {
        let kinds = field.kinds.iter().map(Kind::name).collect::<Vec<_>>().join(", ");
        text += &format!(
            "| {} | {} | {kinds} | {} |\n",
            marked(field.name),
            type_name(&field.get),
            field.doc
        );
    }
    text + &format!(
        "\n## Alerts\n\nAn [alert](rules.md#alerts) has its event's fields, and these.\n\n{COLUMNS}\
         | `event.severity` | number | {SEVERITY} |\n{}{}",
        rows("", ALERT_FIELDS),
        rows("process.ancestors[].", ALERT_ANCESTOR_FIELDS)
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
            add_members(&mut ancestor, &nest(ALERT_ANCESTOR_FIELDS));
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
    root["properties"]["skipped_calls"] = json!({
        "type": "object",
        "additionalProperties": { "type": "integer" },
        "description": "In `events_lost`: for how many calls the kernel skipped each hook since the last one.",
    });
    format!("{root:#}\n")
}

fn add_mappings<'a, S: 'a>(
    root: &mut Value,
    prefix: &str,
    fields: impl IntoIterator<Item = &'a Field<S>>,
) {
    for field in fields {
        let mapping = match field.get {
            Getter::Ancestors(_) | Getter::NullObject(_) => continue,
            Getter::Flag(_) => json!({ "type": "boolean" }),
            Getter::Number(_) => json!({ "type": "long" }),
            Getter::Time(_) => json!({ "type": "date" }),
            Getter::CommandLine(_) => json!({ "type": "wildcard" }),
            _ if matches!(field.get, Getter::Ip(_)) || field.name.ends_with("_ip") => {
                json!({ "type": "ip" })
            }
            _ if ["file.accessed", "file.mtime"].contains(&field.name) => {
                json!({ "type": "date", "ignore_malformed": true })
            }
            // Lucene refuses a document that has a term of over 32,766 bytes.
            _ => json!({ "type": "keyword", "ignore_above": 8191 }),
        };
        *mapping_of(root, &format!("{prefix}{}", field.name)) = mapping;
    }
}

fn mapping_of<'a>(root: &'a mut Value, name: &str) -> &'a mut Value {
    name.split('.').fold(root, |object, name| &mut object["properties"][name])
}

fn index_template() -> String {
    let mut mappings = json!({ "dynamic": false });
    add_mappings(&mut mappings, "", event_fields());
    add_mappings(&mut mappings, "", ACTOR_FIELDS);
    add_mappings(&mut mappings, "", ALERT_FIELDS);
    add_mappings(&mut mappings, "process.ancestors.", ANCESTOR_FIELDS);
    add_mappings(&mut mappings, "process.ancestors.", ALERT_ANCESTOR_FIELDS);
    *mapping_of(&mut mappings, "event.id") = json!({ "type": "keyword" });
    *mapping_of(&mut mappings, "event.severity") = json!({ "type": "long" });
    *mapping_of(&mut mappings, "agent.shortened") = json!({ "type": "boolean" });
    *mapping_of(&mut mappings, "lost") = json!({ "type": "object", "dynamic": true });
    // Above the 100 of Elasticsearch's own template for `logs-*-*`.
    let template = json!({
        "index_patterns": ["logs-agent-*"], "priority": 200, "data_stream": {},
        "template": { "mappings": mappings },
    });
    format!("{template:#}\n")
}

#[test]
fn every_type_is_one_that_ecs_expects_in_the_events_category() {
    let expected = |category| match category {
        "authentication" | "session" => "start end info",
        "configuration" | "file" => "access change creation deletion info",
        "driver" => "change end info start",
        "host" | "process" => "access change end info start",
        "intrusion_detection" => "allowed denied info",
        "malware" => "info",
        "network" => "access allowed connection denied end info protocol start",
        other => panic!("{other}"),
    };
    for &kind in Kind::ALL {
        let (categories, types) = crate::classes(kind);
        let is_expected = |name| categories.iter().any(|&it| expected(it).contains(name));
        assert!(types.iter().copied().all(is_expected), "{kind:?}");
    }
}

#[test]
fn the_committed_reference_and_schema_are_current() {
    assert_current("fields.md", &markdown());
    assert_current("event.schema.json", &schema());
    assert_current("../deploy/elasticsearch/index-template.json", &index_template());
}
