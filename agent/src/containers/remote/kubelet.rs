//! Pods as the kubelet's read-only port lists them.

use agent_event::workload::{Labels, Pod};
use serde::Deserialize;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::error::{Error, MAX_ANSWER_BYTES};
use crate::containers::KubeletUrl;

#[derive(Deserialize)]
struct List {
    items: Option<Vec<Item>>,
}

#[derive(Deserialize)]
struct Item {
    metadata: Metadata,
    spec: Option<Spec>,
}

#[derive(Deserialize)]
struct Spec {
    containers: Option<Vec<Container>>,
}

#[derive(Deserialize)]
struct Container {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    labels: Option<Labels>,
}

pub async fn pods(KubeletUrl(address): KubeletUrl) -> Result<Vec<Pod>, Error> {
    let (mut stream, mut answer) = (TcpStream::connect(address).await?, Vec::new());
    // In HTTP/1.0 the body comes in one piece, and ends with the connection.
    stream.write_all(format!("GET /pods HTTP/1.0\r\nHost: {address}\r\n\r\n").as_bytes()).await?;
    if stream.take(MAX_ANSWER_BYTES as u64 + 1).read_to_end(&mut answer).await? > MAX_ANSWER_BYTES {
        return Err(Error::TooLarge);
    }
    pods_in(&answer)
}

/// From a whole HTTP response.
pub fn pods_in(answer: &[u8]) -> Result<Vec<Pod>, Error> {
    let (head, body) =
        answer.split_at(memchr::memmem::find(answer, b"\r\n\r\n").ok_or(Error::Malformed)?);
    let head = String::from_utf8_lossy(head);
    let status = head.lines().next().and_then(|line| line.split_once(' ')).unwrap_or_default().1;
    if !status.starts_with("200") {
        return Err(Error::Refused(status.into()));
    }
    let List { items } = serde_json::from_slice(body).map_err(|_| Error::Malformed)?;
    let pod = |Item { metadata: Metadata { namespace, name, uid, labels }, spec }| Pod {
        namespace,
        name,
        uid,
        labels: Some(labels.unwrap_or_default()),
        app_containers: spec
            .and_then(|spec| spec.containers)
            .map(|all| all.into_iter().map(|it| it.name).collect()),
        owner: None,
    };
    Ok(items.into_iter().flatten().map(pod).collect())
}
