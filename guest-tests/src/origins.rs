//! Where a program came from, where its streams lead, and what its container may do.

use std::fs::{self, File};
use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::{Command, Stdio};

use rustix::thread::{CapabilitySet, UnshareFlags};
use serde_json::json;

use crate::rules::rule;
use crate::support::*;

crate::tests! {
    sharing an agent: [
        a_written_program_names_its_writer_and_whether_that_was_on_the_network,
        a_stream_leads_to_the_connection_of_whoever_has_its_other_end,
        a_container_shows_its_privileges_and_the_hosts_namespaces,
    ]
    alone: [
        a_program_is_a_packages_an_images_or_a_copy in LINUX_6_1,
    ]
}

/// Both ends, on loopback.
fn connection() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    [TcpStream::connect(listener.local_addr().unwrap()).unwrap(), listener.accept().unwrap().0]
}

/// It ends with its input.
fn start_cat(input: impl Into<Stdio>) -> std::process::Child {
    Command::new(BUSYBOX).arg("cat").stdin(input).stdout(Stdio::null()).spawn().unwrap()
}

fn a_written_program_names_its_writer_and_whether_that_was_on_the_network() {
    let folder = scratch();
    let [local, fetched, moved] = ["local", "fetched", "moved"].map(|it| folder.join(it));
    let (events, (writers, runs)) = events_of(|| {
        let write = |path| {
            fs::write(path, "#!/bin/sh\n").unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
        };
        let fetch = || {
            connection();
            write(&fetched);
        };
        let writers = [in_child(|| write(&local)), in_child(fetch)];
        fs::rename(&fetched, &moved).unwrap();
        (
            writers,
            [run(&local, &["a"]), run(&moved, &["a"]), run("/bin/sh", &["sh", "-e", text(&moved)])],
        )
    });
    for (which, is_networked) in [(0, json!(null)), (1, json!(true))] {
        let writer = events.one(writers[which], "file_create");
        events.one(runs[which], "exec").has(json!({
            "process.origin": "written", "process.writer.entity_id": writer.at("process.entity_id"),
            "process.writer.executable": TESTS_BINARY, "process.writer.is_networked": is_networked,
        }));
    }
    events.one(runs[2], "exec").has(
        json!({"process.origin": null, "process.writer": null, "process.names_download": true}),
    );
}

fn a_stream_leads_to_the_connection_of_whoever_has_its_other_end() {
    let (events, [relay, late, pipeline]) = events_of(|| {
        let relay = in_child(|| {
            let [ours, theirs] = connection();
            let (pair, pipe) = (UnixStream::pair().unwrap().0, std::io::pipe().unwrap().0);
            ours.shutdown(std::net::Shutdown::Write).unwrap();
            for input in [
                OwnedFd::from(theirs),
                pair.into(),
                pipe.into(),
                File::open("/dev/null").unwrap().into(),
            ] {
                start_cat(input).wait().unwrap();
            }
        });
        let late = in_child(|| {
            let mut cat = start_cat(Stdio::piped());
            // Only a program that runs has read this.
            std::io::Write::write_all(cat.stdin.as_mut().unwrap(), &[0; 1 << 17]).unwrap();
            connection();
            cat.wait().unwrap();
        });
        let pipeline = format!(
            "{{ sleep 1; {BUSYBOX} nc 127.0.0.1 9; }} </dev/null 2>/dev/null | {BUSYBOX} cat | {BUSYBOX} wc >/dev/null"
        );
        [relay, late, run(BUSYBOX, &["sh", "-c", &pipeline])]
    });
    let below = |pid, action| events.with("process.parent.pid", pid).action(action);
    let fed = below(relay, "exec");
    assert_eq!(
        json!(fed.column("process.stdin.via")),
        json!(["socket", "socket_pair", "pipe", null])
    );
    fed[2].has(json!({
        "process.stdin.holder.pid": relay, "process.stdin.holder.executable": TESTS_BINARY,
        "process.stdin.holder.remote_ip": "127.0.0.1", "process.stdout.via": null,
    }));
    assert_eq!(below(late, "stream_connect").column("process.stdin.holder.pid"), [late]);
    let joined = below(pipeline, "stream_connect");
    assert_eq!(joined.column("process.args.1"), ["cat", "wc"]);
    joined[1].has(json!({"process.stdin.via": "pipeline", "process.stdin.holder.remote_port": 9}));
}

fn a_container_shows_its_privileges_and_the_hosts_namespaces() {
    let name = format!("docker-{}.scope", "e".repeat(64));
    let folder = format!("/sys/fs/cgroup/{name}");
    fs::create_dir(&folder).unwrap();
    let enter = || fs::write(format!("{folder}/cgroup.procs"), "0").unwrap();
    let (events, [privileged, confined, outside]) = events_of(|| {
        let privileged = in_child(|| {
            enter();
            exec(BUSYBOX, &["true"]);
        });
        let confined = in_child(|| {
            enter();
            unshare(UnshareFlags::NEWNET | UnshareFlags::NEWNS | UnshareFlags::NEWIPC);
            with_only(Command::new(BUSYBOX).arg("true"), CapabilitySet::KILL).status().unwrap();
        });
        [privileged, confined, run(BUSYBOX, &["true"])]
    });
    events.one(privileged, "exec").has(json!({
        "container.security_context.privileged": true, "container.host_namespaces": ["pid", "net", "ipc", "uts", "mnt"],
    }));
    events.with("process.parent.pid", confined).action("exec")[0].has(json!({
        "container.security_context": null, "container.host_namespaces": ["pid", "uts"], "process.cap_effective": "20",
    }));
    events
        .one(outside, "exec")
        .has(json!({"container": null, "process.cap_effective": "1ffffffffff"}));
    remove_cgroup(&name);
}

fn a_program_is_a_packages_an_images_or_a_copy() {
    let (folder, id) = (scratch(), "f".repeat(64));
    // The image's `tool` is a program that the host has under another name, which no rule has.
    shell(&format!(
        "mkdir -p /var/lib/dpkg/info; cd /; md5sum usr/bin/true >/var/lib/dpkg/info/a.md5sums
        md5sum usr/bin/true | sed s/true/uname/ >/var/lib/dpkg/info/b.md5sums
        modprobe -d /kernel overlay; cd {}; mkdir -p lower/bin lower/old upper work root /sys/fs/cgroup/docker-{id}.scope
        cp {BUSYBOX} lower/bin/tool; cp /usr/bin/dash older",
        text(&folder)
    ));
    fs::write(folder.join("rules.yml"), rule("a", "exec", "{Image|endswith: [/dash, /tool]}"))
        .unwrap();
    let mut agent =
        Agent::start(&["--events", "exec,file_create", "--rules", text(&folder.join("rules.yml"))]);
    fs::remove_dir_all("/var/lib/dpkg").unwrap();
    let runs = [
        run("/usr/bin/true", &["a"]),
        run("/usr/bin/uname", &["a"]),
        run(folder.join("older"), &["a", "-c", ":"]),
    ];
    let events = agent.events().with("event.kind", "event");
    let facts = runs.map(|pid| {
        ["process.origin", "process.copy_of"].map(|it| events.one(pid, "exec").at(it).clone())
    });
    assert_eq!(json!(facts), json!([["package", null], [null, null], [null, "/usr/bin/dash"]]));

    let container = fork(|| {
        unshare(UnshareFlags::NEWNS);
        std::env::set_current_dir(&folder).unwrap();
        shell(
            "mount --make-rprivate /; mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay root",
        );
        fs::write(format!("/sys/fs/cgroup/docker-{id}.scope/cgroup.procs"), "0").unwrap();
        rustix::process::pivot_root("root", "root/old").unwrap();
        fs::copy("/bin/tool", "/busybox").unwrap();
        exec("/bin/tool", &["sh", "-c", "while :; do /busybox sleep 0.2; done"]);
    });
    let mut seen = Vec::new();
    let (original, copy) = wait_for("the image's programs to be read", || {
        seen.extend_from_slice(&agent.whole_lines().with("container.id", &*id).action("exec"));
        // Each waits for its own digest, so either can come first.
        let first = |field, value| seen.iter().find(|it| it.at(field) == value).cloned();
        first("process.executable", "/bin/tool").zip(first("process.copy_of", "/bin/tool"))
    });
    container.kill();
    original.has(json!({"process.origin": "image", "process.copy_of": null}));
    copy.has(json!({"process.executable": "/busybox", "process.origin": "written"}));
    wait_for("the container to end", || {
        fs::remove_dir(format!("/sys/fs/cgroup/docker-{id}.scope")).ok()
    });
}
