//! What `cargo xtask dist` makes, in a guest whose process 1 is systemd.

use std::env::consts::ARCH;
use std::fs::{self, File};
use std::net::UdpSocket;
use std::path::Path;
use std::process::Command;
use std::time::Duration;
use std::{io, thread};

use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        the_tarball_holds_a_working_agent_with_its_manual needs CHECKSUMS,
        the_deb_installs_upgrades_without_a_gap_and_leaves_no_pins needs CHECKSUMS,
        the_rpm_installs_upgrades_without_a_gap_and_leaves_no_pins needs CHECKSUMS,
    ]
}

/// Only that guest is given the packages.
const CHECKSUMS: &str = "/opt/bin/SHA256SUMS";
const VERSION: &str = env!("CARGO_PKG_VERSION");
const SECRET: &str = "/srv/secret";
const CONFIG: &str = "/etc/agent/agent.yml";

/// The standard output of a script that must succeed. The loose binary is not on its `PATH`.
#[track_caller]
fn output_of(script: &str) -> String {
    let mut shell = Command::new("/bin/sh");
    let output = shell.args(["-ec", script]).env("PATH", "/usr/bin:/usr/sbin").output().unwrap();
    assert!(output.status.success(), "{script}: {output:?}\n{}", journal());
    String::from_utf8(output.stdout).unwrap().trim().into()
}

fn journal() -> String {
    let output = Command::new("journalctl").args(["--unit=agent", "--output=cat"]).output();
    String::from_utf8(output.unwrap().stdout).unwrap()
}

/// The first line of the agent's journal that has these words, once there is one.
fn journal_line(words: &str) -> String {
    wait_for(words, || {
        thread::sleep(Duration::from_millis(500));
        journal().lines().find(|line| line.contains(words)).map(Into::into)
    })
}

fn status() -> Value {
    serde_json::from_str(&output_of("agent status --json")).unwrap()
}

fn is_denied() -> bool {
    File::open(SECRET).is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

fn alert_of(rule: &str) -> Value {
    serde_json::from_str(&journal_line(&format!(r#""id":"{rule}""#))).unwrap()
}

fn the_tarball_holds_a_working_agent_with_its_manual() {
    let (folder, sums) = (scratch(), output_of("cd /opt/bin; sha256sum --check SHA256SUMS"));
    let for_each_cpu = [
        "_amd64.deb",
        "_arm64.deb",
        ".x86_64.rpm",
        ".aarch64.rpm",
        "-x86_64-linux.tar.gz",
        "-aarch64-linux.tar.gz",
    ];
    assert!(for_each_cpu.iter().all(|end| sums.contains(&format!("{end}: OK"))), "{sums}");
    let inside = |script: &str| output_of(&format!("cd {}; {script}", text(&folder)));
    inside(&format!(
        "tar --extract --strip-components=1 --file /opt/bin/agent-*-{ARCH}-linux.tar.gz"
    ));
    assert_eq!(inside("bin/agent --version"), format!("agent {VERSION}"));
    inside("grep -q '^ExecStart=/usr/local/bin/agent ' lib/systemd/system/agent.service");
    assert!(inside("gzip -dc share/man/man1/agent-run.1.gz").contains(r"\-\-ring\-size"));
    let complete = |words: &str| {
        inside(&format!(
            "bash -c '. share/bash-completion/completions/agent; COMP_WORDS=({words}); \
             COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1)); _agent agent ${{COMP_WORDS[-1]}}; echo ${{COMPREPLY[@]}}'"
        ))
    };
    assert_eq!(["agent d", "agent run --metr"].map(complete), ["doctor", "--metrics"]);
    fs::remove_dir_all(folder).unwrap();
}

fn forbid_secret() {
    let policy = format!(
        "policy: guard\nselect: host\nmode: enhance-protect\nprivileged: true\nfiles: [{{ name: secret, path: {SECRET} }}]"
    );
    fs::write("/etc/agent/policies/guard.yml", policy).unwrap();
}

/// Tries the denied open again and again while `act` runs.
fn assert_denied_throughout(act: impl FnOnce() + Send) {
    let mut got_through = false;
    thread::scope(|scope| {
        let acting = scope.spawn(act);
        while !acting.is_finished() {
            got_through |= !is_denied();
            thread::sleep(Duration::from_millis(10));
        }
    });
    assert!(!got_through && is_denied(), "an open succeeded");
}

/// A rule kills a program that only another user may read, and its alert has that program's digest.
fn assert_it_reaches_other_users() {
    let program = "/home/alice/marked";
    output_of(&format!(
        "install -d -o alice -m 700 /home/alice; install -o alice -m 700 /usr/bin/sleep {program}"
    ));
    let ran = Command::new("setpriv").args(["--reuid=alice", program, "100"]).status().unwrap();
    assert_eq!(ran.code(), None);
    alert_of("Marked").has(json!({ "process.hash.sha256": digest("sha256sum", program.as_ref()) }));
}

/// The unit's capabilities and its filter on system calls allow that.
fn assert_it_isolates() {
    let _socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let target = fork(|| thread::sleep(Duration::from_secs(600)));
    output_of(&format!("agent respond isolate --pid {}", target.pid));
    status().has(json!({ "responses.0.isolated": true }));
    output_of(&format!("agent respond kill --pid {}", target.pid));
    assert_eq!(target.status(), libc::SIGKILL);
}

/// As at a boot, nothing is pinned, and it starts together with a service that knows nothing of it.
fn assert_services_wait_for_it() {
    let service = format!("[Service]\nType=oneshot\nExecStart=/usr/bin/sh -c '! cat {SECRET}'\n");
    fs::write("/etc/systemd/system/ordinary.service", service).unwrap();
    output_of("systemctl daemon-reload; systemctl stop agent basic.target; agent unload");
    assert!(!is_denied());
    output_of("systemctl start agent basic.target ordinary");
}

fn the_deb_installs_upgrades_without_a_gap_and_leaves_no_pins() {
    output_of(&format!(
        "mkdir -p /srv; touch {SECRET}; dpkg --install /opt/bin/agent_{VERSION}_{CPU}.deb"
    ));
    // No waiting: the unit has started only once the self-test has ended.
    let first = status();
    first.has(json!({ "ready": true, "problems": [], "bpf_lsm": true }));
    assert_eq!(output_of("systemctl is-enabled agent"), "enabled");
    let confined = fs::read_to_string(format!("/proc/{}/status", first.number("pid"))).unwrap();
    assert!(confined.contains("NoNewPrivs:\t1\nSeccomp:\t2\n"), "{confined}");

    forbid_secret();
    // Under emulation, a reload can hold the agent for longer than `agent status` waits.
    journal_line("reloaded: 1 policy enforced");
    assert!(is_denied());
    let denial = alert_of("guard/secret");
    denial.has(json!({ "process.pid": std::process::id() }));
    let story = output_of(&format!("agent show {}", denial.text("event.id")));
    assert!(story.contains("/usr/bin/agent status --json"), "{story}");
    assert_it_isolates();

    let rule = "title: Marked\nlogsource: { product: linux, category: process_creation }\n\
                detection: { marked: { Image|endswith: /marked }, condition: marked }";
    fs::write("/etc/agent/rules/marked.yml", rule).unwrap();
    output_of(&format!("echo 'kill: [Marked]' >>{CONFIG}"));
    assert_denied_throughout(|| {
        output_of(&format!("dpkg --install /opt/bin/agent_{VERSION}+1_{CPU}.deb"));
    });
    let second = status();
    second.has(json!({ "ready": true, "problems": [], "policies.pinned": true }));
    assert_ne!(second["pid"], first["pid"]);
    assert_it_reaches_other_users();
    assert_services_wait_for_it();

    output_of("dpkg --remove agent");
    assert!(!is_denied() && !Path::new("/sys/fs/bpf/agent").exists());
    assert_eq!(output_of("systemctl is-active agent || true"), "inactive");
    assert!(Path::new(CONFIG).exists());
    output_of("dpkg --purge agent");
    for path in [
        CONFIG,
        "/run/agent",
        "/var/lib/agent",
        "/etc/systemd/system/multi-user.target.wants/agent.service",
    ] {
        assert!(fs::symlink_metadata(path).is_err(), "{path}");
    }
}

fn the_rpm_installs_upgrades_without_a_gap_and_leaves_no_pins() {
    // No RPM package provides the shell here.
    let rpm = |args: &str| output_of(&format!("rpm --force-debian --nodeps {args}"));
    output_of(&format!("mkdir -p /srv /etc/agent/policies; touch {SECRET}"));
    forbid_secret();
    assert!(!is_denied());
    rpm(&format!("--install /opt/bin/agent-{VERSION}-1.{ARCH}.rpm"));
    let first = status();
    first.has(json!({ "ready": true, "problems": [], "policies.pinned": true }));
    assert_eq!(output_of("systemctl is-enabled agent"), "enabled");
    assert_eq!(output_of("rpm --verify --nodeps agent"), "");

    output_of(&format!("echo '# My own.' >>{CONFIG}"));
    assert_denied_throughout(|| {
        drop(rpm(&format!("--upgrade /opt/bin/agent-{VERSION}+1-1.{ARCH}.rpm")))
    });
    let second = status();
    second.has(json!({ "ready": true, "problems": [], "policies.pinned": true }));
    assert_ne!(second["pid"], first["pid"]);
    assert_eq!(output_of("rpm --query agent"), format!("agent-{VERSION}+1-1.{ARCH}"));
    assert!(fs::read_to_string(CONFIG).unwrap().ends_with("# My own.\n"));

    rpm("--erase agent");
    assert!(!is_denied());
    assert_eq!(output_of("systemctl is-active agent || true"), "inactive");
    let wanted = "/etc/systemd/system/multi-user.target.wants/agent.service";
    for path in ["/sys/fs/bpf/agent", "/usr/bin/agent", wanted] {
        assert!(fs::symlink_metadata(path).is_err(), "{path}");
    }
    assert!(Path::new("/etc/agent/agent.yml.rpmsave").exists());
}
