//! Pods as the Container Runtime Interface lists them, in version `runtime.v1`.

use std::path::Path;

use agent_event::workload::{Labels, Pod};
use prost::Message;

use super::error::Error;
use super::grpc;

/// The kubelet adds these labels to the pod's own.
const ADDED_LABELS: [&str; 4] = [
    "io.kubernetes.pod.name",
    "io.kubernetes.pod.namespace",
    "io.kubernetes.pod.uid",
    "io.kubernetes.container.name",
];

#[derive(Message)]
struct Sandboxes {
    #[prost(message, repeated, tag = "1")]
    items: Vec<Sandbox>,
}

#[derive(Message)]
struct Sandbox {
    #[prost(message, optional, tag = "2")]
    metadata: Option<Metadata>,
    #[prost(int64, tag = "4")]
    created_at: i64,
    #[prost(btree_map = "string, string", tag = "5")]
    labels: Labels,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    uid: String,
    #[prost(string, tag = "3")]
    namespace: String,
}

/// Lists the pods, newest first.
pub async fn pods(socket: &Path) -> Result<Vec<Pod>, Error> {
    let method = "runtime.v1.RuntimeService/ListPodSandbox";
    let Sandboxes { mut items } = grpc::call(socket, method, &[], &()).await?;
    items.sort_by_key(|sandbox| std::cmp::Reverse(sandbox.created_at));
    let pod = |Sandbox { metadata, mut labels, .. }| {
        let Metadata { name, uid, namespace } = metadata?;
        labels.retain(|key, _| !ADDED_LABELS.contains(&key.as_str()));
        Some(Pod { namespace, name, uid, labels: Some(labels), ..Pod::default() })
    };
    Ok(items.into_iter().filter_map(pod).collect())
}
