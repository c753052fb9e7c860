//! The CustomResourceDefinitions that the Helm chart installs.

use agent_policy::object::{GROUP, Kind, VERSION};
use agent_policy::schema;
use serde_json::{Value, json};

use crate::report::reports;

/// A column's name, its type, and its field in the status.
type Column = (&'static str, &'static str, &'static str);

/// Those of the agent's own kinds.
pub fn own() -> Vec<Value> {
    let columns = [
        ("State", "string", "state"),
        ("Nodes", "string", "nodes"),
        ("Pods", "integer", "pods"),
        ("Message", "string", "message"),
    ];
    let kinds = Kind::ALL.into_iter().filter(|kind| !kind.is_varmors());
    let mut all = Vec::from_iter(
        kinds.map(|kind| of_policies(kind, schema::spec(kind.is_namespaced()), &columns)),
    );
    let columns = [
        ("In force", "integer", "inForce"),
        ("Not in force", "integer", "notInForce"),
        ("Renewed", "date", "renewed"),
    ];
    let names = json!({"kind": reports().kind, "plural": reports().plural});
    all.push(definition((GROUP, VERSION), names, false, json!({"status": open()}), &columns));
    all
}

/// Stand-ins for vArmor's, for a cluster that doesn't have those. The agent checks each object.
pub fn of_varmor() -> Vec<Value> {
    let columns = [
        ("Ready", "boolean", "ready"),
        ("Status", "string", "phase"),
        ("Message", "string", "conditions[0].message"),
    ];
    let kinds = Kind::ALL.into_iter().filter(|kind| kind.is_varmors());
    kinds.map(|kind| of_policies(kind, open(), &columns)).collect()
}

fn open() -> Value {
    json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

fn of_policies(kind: Kind, spec: Value, columns: &[Column]) -> Value {
    let mut names = json!({"kind": kind.name(), "plural": kind.plural(), "categories": ["agent"]});
    names["singular"] = kind.name().to_lowercase().into();
    let properties = json!({"spec": spec, "status": open()});
    let mut whole =
        definition(kind.group_version(), names, kind.is_namespaced(), properties, columns);
    let version = &mut whole["spec"]["versions"][0];
    version["subresources"] = json!({"status": {}});
    version["schema"]["openAPIV3Schema"]["required"] = json!(["spec"]);
    whole
}

fn definition(
    (group, version): (&str, &str),
    names: Value,
    is_namespaced: bool,
    properties: Value,
    columns: &[Column],
) -> Value {
    let column = |(name, kind, field): &Column| json!({"name": name, "type": kind, "jsonPath": format!(".status.{field}")});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", names["plural"].as_str().unwrap_or_default())},
        "spec": {
            "group": group, "names": names, "scope": if is_namespaced { "Namespaced" } else { "Cluster" },
            "versions": [{
                "name": version, "served": true, "storage": true,
                "additionalPrinterColumns": Value::from_iter(columns.iter().map(column)),
                "schema": {"openAPIV3Schema": {"type": "object", "properties": properties}},
            }],
        },
    })
}

#[cfg(test)]
#[test]
fn the_charts_definitions_are_current() {
    for (name, definitions) in [("agent", own()), ("varmor", of_varmor())] {
        let documents =
            definitions.iter().map(|it| format!("---\n{}", serde_saphyr::to_string(it).unwrap()));
        let text =
            String::from("# Generated from the policy types.\n") + &documents.collect::<String>();
        agent_testing::assert_current(&format!("../deploy/helm/agent/crds/{name}.yaml"), &text);
    }
}
