//! Docker, through its HTTP API, which spares the guest the client.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::json;

use super::containerd::SOCKET;
use super::{Containerd, Daemon, Hook, IMAGE_ARCHIVE, busybox, remove_cgroup, runtime, tool};

pub struct Docker<'a> {
    _daemon: Daemon,
    _containerd: &'a Containerd,
}

#[track_caller]
fn call(request: &str, body: &[u8]) -> String {
    let mut stream = UnixStream::connect("/run/docker.sock").unwrap();
    let head = format!(
        "{request} HTTP/1.0\r\nContent-Type: application/json\r\nContent-Length: {}",
        body.len()
    );
    stream.write_all(&[head.as_bytes(), b"\r\n\r\n", body].concat()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.0 20"), "{request}: {answer}");
    answer.split_once("\r\n\r\n").unwrap().1.into()
}

impl<'a> Docker<'a> {
    pub fn start(containerd: &'a Containerd, hook: Option<&Hook>) -> Self {
        let mut command = tool("dockerd");
        command.args([
            "--iptables=false",
            "--bridge=none",
            "--ip-forward=false",
            "--storage-driver=vfs",
        ]);
        command.args(["--containerd", SOCKET, "--default-runtime=ours", "--add-runtime"]);
        command.arg(format!("ours={}", runtime(hook)));
        let daemon = Daemon::start(command, "API listen on");
        call("POST /images/load", &fs::read(IMAGE_ARCHIVE).unwrap());
        Self { _daemon: daemon, _containerd: containerd }
    }

    pub fn run(&self, image: &str, name: &str, args: &[&str]) -> String {
        // Compiling a seccomp filter takes an emulated CPU seconds.
        let host = json!({"NetworkMode": "host", "SecurityOpt": ["seccomp=unconfined", "apparmor=unconfined"]});
        let config = json!({"Image": image, "Cmd": busybox(args), "Tty": true, "HostConfig": host});
        call(&format!("POST /containers/create?name={name}"), config.to_string().as_bytes());
        call(&format!("POST /containers/{name}/start"), &[]);
        call(&format!("POST /containers/{name}/wait"), &[]);
        let printed = call(&format!("GET /containers/{name}/logs?stdout=1"), &[]);
        call(&format!("DELETE /containers/{name}"), &[]);
        printed.replace('\r', "")
    }
}

impl Drop for Docker<'_> {
    fn drop(&mut self) {
        remove_cgroup("docker");
    }
}
