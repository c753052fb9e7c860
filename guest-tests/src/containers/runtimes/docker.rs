//! Docker, through its HTTP API, which spares the guest the client.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;

use serde_json::{Value, json};

use super::containerd::SOCKET;
use super::{Containerd, Daemon, Hook, IMAGE_ARCHIVE, busybox, remove_cgroup, runtime, tool};
use crate::support::Fields;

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
        let docker = Self { _daemon: daemon, _containerd: containerd };
        docker.import(IMAGE_ARCHIVE);
        docker
    }

    pub fn import(&self, archive: &str) {
        let answer = call("POST /images/load", &fs::read(archive).unwrap());
        assert!(answer.contains("Loaded image: "), "{answer}");
    }

    /// Both streams so far, from the file that Docker keeps them in.
    pub fn logs(&self, name: &str) -> String {
        let parse = |text: &str| serde_json::from_str::<Value>(text).ok();
        let container = parse(&call(&format!("GET /containers/{name}/json"), &[])).unwrap();
        let lines = fs::read_to_string(container.text("LogPath")).unwrap();
        lines.lines().filter_map(parse).map(|line| line.text("log").to_owned()).collect()
    }

    fn remove(&self, name: &str) {
        call(&format!("DELETE /containers/{name}?force=1"), &[]);
    }

    pub fn run(&self, image: &str, name: &str, args: &[&str]) -> String {
        // Compiling a seccomp filter takes an emulated CPU seconds.
        let host = json!({"NetworkMode": "host", "SecurityOpt": ["seccomp=unconfined", "apparmor=unconfined"]});
        let config = json!({"Image": image, "Cmd": busybox(args), "Tty": true, "HostConfig": host});
        call(&format!("POST /containers/create?name={name}"), config.to_string().as_bytes());
        call(&format!("POST /containers/{name}/start"), &[]);
        call(&format!("POST /containers/{name}/wait"), &[]);
        let printed = call(&format!("GET /containers/{name}/logs?stdout=1"), &[]);
        self.remove(name);
        printed.replace('\r', "")
    }
}

impl Drop for Docker<'_> {
    fn drop(&mut self) {
        remove_cgroup("docker");
    }
}
