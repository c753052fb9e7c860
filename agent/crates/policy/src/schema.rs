//! The OpenAPI schema of a policy object's `spec`, made from the tables that the reader goes by.
//!
//! Kubernetes checks a map's keys only where the schema allows nothing but a map. So a rule can't be
//! a bare value here, as it can in a file.

use agent_common::access::{Feature, MountOperation, Transport};
use agent_event::names::CAPABILITIES;
use serde_json::{Value, json};

use crate::builtin::{self, Builtin};
use crate::keywords::{self, Keywords};
use crate::native::{self, BUILTIN_KEYS, select};
use crate::sections::{SECTIONS, SYNTAX, common_keys};

/// The schema for a `RuntimePolicy`, or for a `ClusterRuntimePolicy`.
pub fn spec(is_namespaced: bool) -> Value {
    let mut schema = object(&[&native::KEYS[..], &SECTIONS].concat(), |key| match key {
        "select" => selector(is_namespaced),
        "mode" => word(names(keywords::MODES)),
        "action" => word(names(keywords::ACTIONS)),
        "duration" => json!({"type": "string"}),
        "builtin" => list(builtin_rule()),
        "allow" => object(&SECTIONS, |section| rules(section, false)),
        section if SECTIONS.contains(&section) => rules(section, true),
        _ => flag(),
    });
    if !is_namespaced {
        schema["required"] = json!(["select"]);
    }
    schema
}

fn object(keys: &[&str], schema_of: impl Fn(&str) -> Value) -> Value {
    let properties = Value::from_iter(keys.iter().map(|&key| (key, schema_of(key))));
    json!({"type": "object", "properties": properties})
}

fn list(items: Value) -> Value {
    json!({"type": "array", "items": items})
}

fn flag() -> Value {
    json!({"type": "boolean"})
}

fn word(words: Vec<&str>) -> Value {
    json!({"type": "string", "enum": words})
}

fn names<T>(keywords: Keywords<T>) -> Vec<&'static str> {
    keywords.iter().map(|it| it.0).collect()
}

/// One text or number, or a list of them. A schema can say that only by leaving out the type.
fn values() -> Value {
    json!({"x-kubernetes-preserve-unknown-fields": true})
}

/// Like [`values`], where each text must match one of these expressions, in any letter case.
fn one_of(expressions: &[&str]) -> Value {
    let pattern = format!("^(?i)({})$", expressions.join("|").replace('-', "[-_]"));
    let mut schema = values();
    schema["items"] = json!({"x-kubernetes-int-or-string": true, "pattern": pattern});
    schema["pattern"] = pattern.into();
    schema
}

fn selector(is_namespaced: bool) -> Value {
    let of_pods = [&["containers"][..], &select::COMBINABLE].concat();
    let of_nodes = Vec::from_iter(select::KEYS.into_iter().filter(|&key| key != "command"));
    let expression = object(&["key", "operator", "values"], |key| match key {
        "operator" => word(names(keywords::OPERATORS)),
        _ => values(),
    });
    object(if is_namespaced { &of_pods } else { &of_nodes }, |key| match key {
        "host" | "containers" => flag(),
        "pod" => object(&select::POD_KEYS, |key| match key {
            "labels" => json!({"type": "object", "additionalProperties": {"type": "string"}}),
            "expressions" => list(expression.clone()),
            select::SPARE_INIT => flag(),
            _ => values(),
        }),
        _ => values(),
    })
}

/// A name, or a map. With no type, only the count of a map's keys shows a misspelt one.
fn builtin_rule() -> Value {
    let names = one_of(&Vec::from_iter(builtin::all().iter().flat_map(Builtin::names)));
    let [rule, action, executable] = BUILTIN_KEYS;
    let key_sets = [&[rule][..], &[rule, action], &[rule, executable], &BUILTIN_KEYS];
    json!({
        "x-kubernetes-preserve-unknown-fields": true,
        "pattern": names["pattern"],
        "properties": {rule: names, action: word(self::names(keywords::ACTIONS)), executable: values()},
        "anyOf": key_sets.map(|keys| json!({"required": keys, "maxProperties": keys.len()})),
    })
}

fn rules(section: &str, forbids: bool) -> Value {
    let own = SECTIONS.iter().zip(SYNTAX).find(|it| *it.0 == section).map(|(_, it)| it.0);
    let or_number = |keywords: Keywords<u8>| one_of(&[&names(keywords)[..], &[r"\d+"]].concat());
    let keys = [own.unwrap_or_default(), common_keys(forbids)].concat();
    list(object(&keys, |key| match (section, key) {
        (_, "action") => word(names(keywords::ACTIONS)),
        (_, "name") => json!({"type": "string"}),
        (_, "strict") => flag(),
        (_, "ports") => one_of(&[r"\d+( *- *\d+)?"]),
        ("files", "access") => one_of(&names(keywords::ACCESSES)),
        ("sockets", "families") => or_number(keywords::FAMILIES),
        ("sockets", "types") => or_number(keywords::SOCKET_TYPES),
        ("sockets", "protocols") => or_number(keywords::PROTOCOLS),
        ("network", "protocols") => {
            one_of(&Vec::from_iter(Transport::ALL.iter().map(|it| it.spec())))
        }
        ("network", "operations") => one_of(&names(keywords::ADDRESS_OPERATIONS)),
        ("capabilities", "names") => one_of(&[&format!("(cap-)?({})", CAPABILITIES.join("|"))]),
        ("ptrace", "access") => one_of(&names(keywords::PTRACE_ACCESSES)),
        ("mounts", "operations") => {
            one_of(&Vec::from_iter(MountOperation::ALL.iter().map(|it| it.spec())))
        }
        ("mounts", "flags") => one_of(&names(keywords::MOUNT_FLAGS)),
        ("features", "names") => one_of(&Vec::from_iter(Feature::ALL.iter().map(|it| it.spec()))),
        _ => values(),
    }))
}
