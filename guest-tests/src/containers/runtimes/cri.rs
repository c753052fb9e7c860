//! Pods through containerd's CRI, made as a kubelet would.

use std::fs;
use std::path::PathBuf;

use super::containerd::SOCKET;
use super::{Containerd, IMAGE, busybox, remove_cgroup};
use crate::support::{scratch, text, wait_for};

/// `linux.security_context.namespace_options`: the node's network, so that no CNI is needed, and a
/// pid namespace for each container.
const NAMESPACES: [u8; 4] = [1 << 3, 2, 2 << 3, 1];

/// A protobuf field of fewer than 16 KiB.
fn field(tag: u8, content: impl AsRef<[u8]>) -> Vec<u8> {
    let (content, length) = (content.as_ref(), content.as_ref().len());
    [&[tag << 3 | 2, length as u8 | 0x80, (length >> 7) as u8], content].concat()
}

/// Returns the id that is the answer's only field, if it has one.
fn call(method: &str, message: &[u8]) -> Result<String, String> {
    let exchange = async {
        let stream = tokio::net::UnixStream::connect(SOCKET).await.unwrap();
        let (client, connection) = h2::client::handshake(stream).await.unwrap();
        tokio::spawn(connection);
        let request =
            http::Request::post(format!("http://localhost/runtime.v1.RuntimeService/{method}"));
        let request = request.header("content-type", "application/grpc").body(()).unwrap();
        let (response, mut body) =
            client.ready().await.unwrap().send_request(request, false).unwrap();
        let framed = [&[0][..], &(message.len() as u32).to_be_bytes(), message].concat();
        body.send_data(framed.into(), true).unwrap();
        let (head, mut body) = response.await.unwrap().into_parts();
        let mut answer = Vec::new();
        while let Some(chunk) = body.data().await {
            answer.extend(chunk.unwrap());
        }
        if answer.is_empty() {
            return Err(format!("{method}: {:?}", head.headers));
        }
        Ok(String::from_utf8_lossy(answer.get(7..).unwrap_or_default()).into())
    };
    tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap().block_on(exchange)
}

/// In the namespace `shop`, with the uid `uid-NAME`.
pub struct Pod<'a> {
    id: String,
    config: Vec<u8>,
    logs: PathBuf,
    _runtime: &'a Containerd,
}

impl<'a> Pod<'a> {
    pub fn start(runtime: &'a Containerd, name: &str, labels: &[(&str, &str)]) -> Self {
        let (logs, uid) = (scratch(), format!("uid-{name}"));
        let metadata = [field(1, name), field(2, &uid), field(3, "shop")].concat();
        let labels = labels
            .iter()
            .flat_map(|(key, value)| field(6, [field(1, key), field(2, value)].concat()));
        let linux =
            [field(1, format!("/kubepods/pod{uid}")), field(2, field(1, NAMESPACES))].concat();
        let dns = field(1, "127.0.0.1");
        let config = [
            field(1, metadata),
            field(3, text(&logs)),
            field(4, dns),
            labels.collect(),
            field(8, linux),
        ];
        let config = config.concat();
        fs::write("/etc/hosts", "127.0.0.1 localhost\n").unwrap();
        wait_for("the CRI", || call("Version", &[]).ok());
        let id = call("RunPodSandbox", &field(1, &config)).unwrap();
        Self { id, config, logs, _runtime: runtime }
    }

    /// The command must print a line.
    pub fn run(&self, name: &str, args: &[&str]) -> String {
        let command = busybox(args).into_iter().flat_map(|arg| field(3, arg)).collect();
        let linux = field(15, field(2, field(3, NAMESPACES)));
        let config =
            [field(1, field(1, name)), field(2, field(1, IMAGE)), command, field(11, name), linux];
        let request = [field(1, &self.id), field(2, config.concat()), field(3, &self.config)];
        let id = call("CreateContainer", &request.concat()).unwrap();
        call("StartContainer", &field(1, id)).unwrap();
        wait_for("the container's log", || {
            let log = fs::read_to_string(self.logs.join(name)).ok()?;
            Some(log.split_once(" F ")?.1.to_owned()).filter(|line| line.ends_with('\n'))
        })
    }
}

impl Drop for Pod<'_> {
    fn drop(&mut self) {
        for method in ["StopPodSandbox", "RemovePodSandbox"] {
            call(method, &field(1, &self.id)).unwrap();
        }
        remove_cgroup("kubepods");
    }
}
