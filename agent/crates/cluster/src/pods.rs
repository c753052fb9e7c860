//! Follows the pods of this node.

use std::convert::Infallible;
use std::sync::Arc;

use agent_event::workload::{Owner, Pod, ScheduledContainer, ScheduledPod};
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use crate::client::{Connection, resource};
use crate::follow::{self, Change, Query};
use crate::shared::Shared;

/// On a static pod's mirror, the uid that the kubelet and the runtime know it by.
const MIRROR_OF: &str = "kubernetes.io/config.mirror";

pub fn pods() -> ApiResource {
    resource("v1", "Pod", "pods")
}

pub async fn follow(both @ (_, shared): (&Connection, &Shared)) -> Infallible {
    let mut query = Query::all(pods());
    // From the API server's cache, which has an index by node. etcd has none.
    query.config =
        query.config.fields(&format!("spec.nodeName={}", shared.options.node)).any_semantic();
    let take = |change: Change<ScheduledPod>| {
        let mut state = shared.state();
        change.apply_to(&mut state.snapshot.pods);
        if !state.snapshot.pods.values().eq(shared.pods.borrow().iter()) {
            shared.pods.send_replace(Arc::new(state.snapshot.pods.values().cloned().collect()));
            shared.snapshot_changed.notify_one();
            shared.report_changed.notify_one();
            // Where not all policies fit, those with pods here go first.
            if state.planned.as_ref().is_some_and(|plan| plan.is_crowded) {
                shared.policies_changed.notify_one();
            }
        }
    };
    follow::follow(both, query, scheduled, take).await
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn has_ended(pod: &DynamicObject) -> bool {
    matches!(pod.data["status"]["phase"].as_str(), Some("Succeeded" | "Failed"))
}

fn scheduled(object: DynamicObject) -> Option<ScheduledPod> {
    if has_ended(&object) {
        return None;
    }
    let (spec, status) = (&object.data["spec"], &object.data["status"]);
    let text = |value: &Value| value.as_str().map(String::from);
    let statuses = ["containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"];
    let container = |of_spec: &Value| {
        let mut all = statuses.iter().flat_map(|key| list(&status[key]));
        let started = all.find(|it| it["name"] == of_spec["name"]).and_then(|it| {
            let id = it["containerID"].as_str()?.split_once("://")?.1;
            Some((id.into(), text(&it["imageID"])?))
        });
        let image = text(&of_spec["image"]).unwrap_or_default();
        Some(ScheduledContainer { name: text(&of_spec["name"])?, image, started })
    };
    let all = ["containers", "initContainers", "ephemeralContainers"];
    let pod = Pod {
        namespace: object.namespace()?,
        name: object.name_any(),
        uid: object
            .annotations()
            .get(MIRROR_OF)
            .cloned()
            .filter(|_| is_mirror(&object))
            .or(object.uid())?,
        labels: Some(object.labels().clone()),
        app_containers: list(&spec["containers"]).iter().map(|it| text(&it["name"])).collect(),
        owner: owner(&object),
    };
    let containers = all.iter().flat_map(|key| list(&spec[key])).filter_map(container).collect();
    Some(ScheduledPod { pod, containers })
}

/// Anyone can annotate a pod, so the annotation must not pass for an ordinary pod's uid, which has
/// dashes, and the pod must be where only a mirror is: owned by its node.
fn is_mirror(pod: &DynamicObject) -> bool {
    pod.annotations().get(MIRROR_OF).is_some_and(|uid| !uid.contains('-'))
        && pod.owner_references().iter().any(|it| it.kind == "Node")
}

fn owner(pod: &DynamicObject) -> Option<Owner> {
    let controller = pod.owner_references().iter().find(|it| it.controller == Some(true))?;
    // A Deployment names each ReplicaSet after itself and the template's hash.
    let hash = pod.labels().get("pod-template-hash").filter(|_| controller.kind == "ReplicaSet");
    Some(match hash.and_then(|hash| controller.name.strip_suffix(hash)?.strip_suffix('-')) {
        Some(name) => Owner { kind: "deployment".into(), name: name.into() },
        None => Owner { kind: controller.kind.to_lowercase(), name: controller.name.clone() },
    })
}
