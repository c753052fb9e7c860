//! Starting, asking and stopping the agent, and what it says when it can't start.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Write};
use std::net::UdpSocket;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{self, Output};

use rustix::process::Signal;
use rustix::pty::{OpenptFlags, openpt, ptsname, unlockpt};
use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        status_tells_whether_an_agent_is_ready in ON_REQUEST,
        only_root_may_ask in NO_LSM,
        a_config_file_sets_what_flags_do in NO_LSM,
        a_terminal_gets_coloured_text_with_escapes in NO_LSM,
        a_command_is_watched_alone_and_gives_its_status in NO_LSM,
        a_command_gets_the_stop_signal in NO_LSM,
        a_stop_signal_flushes_every_event in NO_LSM,
        it_runs_in_an_empty_root in ON_REQUEST,
        it_runs_in_a_pid_namespace_of_its_own in ON_REQUEST,
        a_second_instance_needs_its_own_state_folder in NO_LSM,
        a_closed_pipe_gets_one_line in NO_LSM,
        each_reason_not_to_start_gets_one_line in NO_LSM,
    ]
}

fn output_of(args: &[&str]) -> Output {
    agent_command(args).output().unwrap()
}

fn status_tells_whether_an_agent_is_ready() {
    let mut agent = Agent::start(&["--events", "bind"]);
    UdpSocket::bind("127.0.0.1:0").unwrap();
    agent.settled();
    // Neither a silent client nor a babbling one gets in the way.
    let socket = agent.state_dir.join("control.sock");
    let _silent = UnixStream::connect(&socket).unwrap();
    UnixStream::connect(&socket).unwrap().write_all(b"\xff junk\n").unwrap();

    let asked = agent.command(&["status", "--json"]);
    assert!(asked.status.success());
    serde_json::from_slice::<Value>(&asked.stdout).unwrap().has(json!({
        "ready": true, "pid": agent.pid(), "scope": "host", "events.0.event": "bind", "events.0.produced": 1, "events.0.delivered": 1,
    }));
    let text = String::from_utf8(agent.command(&["status"]).stdout).unwrap();
    let words = |line: &str| line.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(
        text.contains(": ready,")
            && text.lines().any(|line| words(line) == "bind verified 1 1 0 0 0 0"),
        "{text}"
    );

    agent.signal(Signal::KILL);
    agent.ended();
    one_line_error(&agent.command(&["status"]), 1, &["no agent is ready", "sudo agent run"]);
    let successor = agent_command(&["run", "--state-dir", text_of(&agent), "--events", "bind"])
        .stderr(process::Stdio::null())
        .spawn();
    let mut successor = successor.unwrap();
    wait_for("a successor on the stale socket", || {
        agent.command(&["status"]).status.success().then_some(())
    });
    successor.kill().and_then(|()| successor.wait()).unwrap();
}

fn text_of(agent: &Agent) -> &str {
    text(&agent.state_dir)
}

fn only_root_may_ask() {
    let agent = Agent::start(&["--events", "exec"]);
    let socket = agent.state_dir.join("control.sock");
    let modes = [&agent.state_dir, &socket].map(|path| fs::metadata(path).unwrap().mode() & 0o777);
    assert_eq!(modes, [0o700, 0o600]);
    let as_alice =
        || agent_command(&["status", "--state-dir", text_of(&agent)]).uid(ALICE).output().unwrap();
    one_line_error(&as_alice(), 1, &["root only", "sudo"]);
    shell(&format!("chmod 777 {0} {0}/control.sock", text_of(&agent)));
    one_line_error(&as_alice(), 1, &["only root", "sudo"]);
}

fn a_config_file_sets_what_flags_do() {
    let folder = scratch();
    let (config, log) = (folder.join("agent.yaml"), folder.join("log"));
    fs::write(
        &config,
        format!("\u{feff}events: [bind]\r\noutput: file:{}\r\nformat: text\r\n", text(&log)),
    )
    .unwrap();
    let mut agent = Agent::start(&["--config", text(&config)]);
    UdpSocket::bind("127.0.0.1:5500").unwrap();
    run(BUSYBOX, &["true"]);
    assert!(agent.events().is_empty());
    let written = fs::read_to_string(&log).unwrap();
    let words: Vec<_> = written.lines().skip(1).flat_map(str::split_whitespace).skip(1).collect();
    assert_eq!(
        words,
        ["bind", "root", &format!("guest-tests[{}]", process::id()), "udp", "127.0.0.1:5500"]
    );
    assert_eq!(fs::metadata(&log).unwrap().mode() & 0o777, 0o600);
}

fn a_terminal_gets_coloured_text_with_escapes() {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    unlockpt(&screen).unwrap();
    let device = File::options()
        .write(true)
        .open(ptsname(&screen, Vec::new()).unwrap().to_str().unwrap())
        .unwrap();
    let _agent = Agent::spawn(&["--events", "exec"], |command| {
        command.stdout(device).env_remove("NO_COLOR").spawn().unwrap()
    })
    .listening();
    run(BUSYBOX, &[b"true".as_slice(), b"\x1b[2J\n\xff"]);
    let line = BufReader::new(File::from(screen)).lines().nth(1).unwrap().unwrap();
    assert!(
        line.contains("\x1b[32m exec ") && line.contains(r#"/opt/bin/busybox "\u{1b}[2J\n\xff""#),
        "{line:?}"
    );
}

fn a_command_is_watched_alone_and_gives_its_status() {
    let folder = scratch();
    let script = format!(
        "cd {}; : >started; until [ -e go ]; do :; done; (/bin/true grandchild); exit 5",
        text(&folder)
    );
    let mut agent = Agent::start(&["--", "sh", "-c", &script]);
    wait_for("the command", || folder.join("started").exists().then_some(()));
    (0..5).for_each(|_| _ = run(BUSYBOX, &["true", "outsider"]));
    agent.settled().row("events", "event", "exec").has(json!({ "produced": 1 }));
    let exec = agent.latency(&[]).row("", "hook", "exec").clone();
    assert!(exec.number("early.count") >= 5, "outsiders are filtered in the kernel: {exec}");
    File::create(folder.join("go")).unwrap();
    assert_eq!(agent.ended().code(), Some(5));
    let events = agent.written();
    assert_eq!(events.len(), 5);
    assert_eq!(
        events.with("process.name", "dash").column("event.action"),
        ["exec", "file_create", "exit"]
    );
    assert_eq!(events.with("process.name", "true").column("event.action"), ["exec", "exit"]);

    let mut missing = Agent::spawn(&["--events", "exec", "--", "no-such-program"], |command| {
        command.spawn().unwrap()
    });
    assert_eq!(missing.ended().code(), Some(127));
    assert!(missing.messages().contains("cannot run `no-such-program`: no such file"));
}

fn a_command_gets_the_stop_signal() {
    let mut agent = Agent::start(&["--events", "exit", "--", "sleep", "600"]);
    agent.settled();
    let of_agent =
        |file: String| fs::read_to_string(format!("/proc/{}/{file}", agent.pid())).unwrap();
    let child = wait_for("the command", || {
        Some(of_agent(format!("task/{}/children", agent.pid()))).filter(|it| !it.is_empty())
    });
    let of_child = fs::read_to_string(format!("/proc/{}/status", child.trim())).unwrap();
    assert!(of_child.contains("THP_enabled:\t1"), "it mustn't inherit the agent's memory settings");
    agent.signal(Signal::TERM);
    assert_eq!(agent.ended().code(), Some(143));
    assert_eq!(agent.written().column("process.exit_signal"), [15]);
}

fn a_stop_signal_flushes_every_event() {
    for signal in [Signal::INT, Signal::TERM] {
        let mut agent = Agent::start(&["--events", "bind"]);
        agent.stopped_during(|| {
            (0..5000).for_each(|_| drop(UdpSocket::bind("127.0.0.1:5501").unwrap()));
            agent.signal(signal);
        });
        assert_eq!(agent.ended().code(), Some(0));
        assert_eq!(agent.written().with("event.outcome", "success").len(), 5000);
        assert!(!agent.state_dir.join("control.sock").exists());
    }
}

fn it_runs_in_an_empty_root() {
    let root = scratch();
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        shell(&format!(
            "cd {}; cp {AGENT} {BUSYBOX} .; mkdir sys; mount -t sysfs sysfs sys",
            text(&root)
        ));
        let mut chroot = process::Command::new("chroot");
        let output = chroot
            .arg(&root)
            .args(["/agent", "run", "--events", "exec,bind,file_create", "--", "/busybox", "true"])
            .output()
            .unwrap();
        assert!(
            output.status.success() && output.stderr.starts_with(b"agent: ready"),
            "{output:?}"
        );
        Events::parse(&String::from_utf8_lossy(&output.stdout)).with("event.action", "exec")[0]
            .has(json!({
                "process.executable": root.join("busybox"), "user.id": "0", "user.name": null,
                "process.parent.executable": root.join("agent"),
            }));
    });
}

fn it_runs_in_a_pid_namespace_of_its_own() {
    let mut unshare = process::Command::new("unshare");
    unshare.args([
        "--pid",
        "--fork",
        "--mount-proc",
        AGENT,
        "run",
        "--events",
        "exec",
        "--",
        "/bin/true",
    ]);
    let output = unshare.output().unwrap();
    let events =
        Events::parse(&String::from_utf8_lossy(&output.stdout)).with("event.action", "exec");
    assert_eq!(events.column("process.parent.executable"), [AGENT], "{output:?}");
    assert!(events[0].number("process.vpid") < 10 && events[0].number("process.pid") > 10);
}

fn a_second_instance_needs_its_own_state_folder() {
    let mut first = Agent::start(&["--events", "bind"]);
    one_line_error(
        &first.command(&["run"]),
        1,
        &[&format!("pid {}", first.pid()), text_of(&first), "--state-dir"],
    );
    let mut second = Agent::start(&["--events", "bind"]);
    UdpSocket::bind("127.0.0.1:5502").unwrap();
    for agent in [&mut first, &mut second] {
        agent
            .events()
            .one(process::id(), "bind")
            .has(json!({ "source.port": 5502, "event.outcome": "success" }));
    }
}

fn a_closed_pipe_gets_one_line() {
    let (reader, writer) = std::io::pipe().unwrap();
    let mut agent =
        Agent::spawn(&["--events", "exec"], |command| command.stdout(writer).spawn().unwrap())
            .listening();
    drop(reader);
    run(BUSYBOX, &["true"]);
    assert_eq!(agent.ended().code(), Some(1));
    let messages = agent.messages();
    let after_start: Vec<_> = messages.lines().skip(1).collect();
    assert!(
        matches!(after_start[..], [line] if line.contains("closed the pipe") && line.contains("--output")),
        "{messages}"
    );
}

fn each_reason_not_to_start_gets_one_line() {
    one_line_error(
        &agent_command(&["run"]).uid(ALICE).output().unwrap(),
        1,
        &["needs root", "CAP_BPF", "sudo"],
    );
    let doctor = agent_command(&["doctor"]).uid(ALICE).output().unwrap();
    assert!(
        doctor.status.code() == Some(1)
            && String::from_utf8_lossy(&doctor.stdout).contains("fix: run it with sudo")
    );

    let config = scratch().join("agent.yaml");
    fs::write(&config, "format: json\nevnts: [exec]\n").unwrap();
    one_line_error(
        &output_of(&["run", "--config", text(&config)]),
        2,
        &[&format!("{}:2", text(&config)), "`evnts`", "events"],
    );
    one_line_error(
        &output_of(&["run", "--config", "/absent.yaml"]),
        2,
        &["/absent.yaml", "no such file"],
    );
    one_line_error(
        &output_of(&["run", "--output", "file:/absent/log"]),
        1,
        &["/absent/log", "folder exists"],
    );
    one_line_error(
        &output_of(&["run", "--state-dir", "/usr/state"]),
        1,
        &["/usr/state", "read-only", "--state-dir"],
    );
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        shell("mount -t tmpfs empty /sys/kernel/btf");
        one_line_error(
            &output_of(&["run"]),
            1,
            &["/sys/kernel/btf/vmlinux", "CONFIG_DEBUG_INFO_BTF"],
        );
    });
}
