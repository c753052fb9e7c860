//! From an alert to an answer: logins, `agent show` and `agent respond`.

use std::fs;
use std::io::{PipeWriter, Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::fd::AsFd;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use crate::rules::rule;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_target_is_killed_frozen_or_isolated_and_nothing_else,
    ]
}

const CONTAINER: &str = "abcdef0123456789abcdef0123456789abcdef0123456789abcdef0123456789";

fn a_target_is_killed_frozen_or_isolated_and_nothing_else() {
    let folder = scratch();
    let (rules, record) = (folder.join("rules.yml"), folder.join("events.jsonl"));
    fs::write(&rules, rule("offence", "exec", "{process.args: offence}")).unwrap();
    let older = Session::start(&folder, "sshd");
    let recorded = format!("--output=drop={{process.args: noise}} file:{}", text(&record));
    let flags =
        ["--rules", text(&rules), "--respond=offence=kill:session", "--output=stdout", &recorded];
    let mut agent = Agent::start(&[&flags[..], &["--events=exec,login,logout"]].concat());
    let bystander = fork(idle);

    a_login_that_is_older_than_the_agent_is_known(&mut agent, older);
    a_rule_kills_a_session_whose_story_can_be_shown(&mut agent, &folder);
    what_must_be_spared_is_refused(&mut agent);
    // A fork that preemption hides is a matter of chance.
    (0..5).for_each(|_| a_kill_is_not_outrun(&mut agent));
    no_parent_outlives_its_child(&mut agent);
    a_freeze_halts_a_family_until_the_thaw(&agent);
    an_isolation_stops_open_connections_and_outlasts_the_agent(&mut agent);
    assert!(is_running(bystander.pid));
    bystander.kill();
}

fn idle() {
    sleep(Duration::from_secs(3600));
}

fn is_running(pid: u32) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| !it.contains(") Z "))
}

#[track_caller]
fn respond(agent: &Agent, args: &[&str]) -> Value {
    let output = agent.command(&[&["respond", "--json"], args].concat());
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice::<Value>(&output.stdout).unwrap()["responses"][0].take()
}

/// A shell in the part of an SSH server, and below it one that runs what the client sends.
struct Session {
    server: Forked,
    client: TcpStream,
}

impl Session {
    fn start(folder: &Path, service: &str) -> Self {
        let (listener, program) = (TcpListener::bind("127.0.0.1:0").unwrap(), folder.join(service));
        fs::copy(BUSYBOX, &program).unwrap();
        let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let port = client.local_addr().unwrap().port();
        let script = format!(
            "SSH_CONNECTION='127.0.0.1 {port} 127.0.0.1 22' setpriv --reuid={ALICE} /bin/sh; exit"
        );
        let server = fork(|| {
            let accepted = listener.accept().unwrap().0;
            rustix::stdio::dup2_stdin(accepted.as_fd()).unwrap();
            rustix::stdio::dup2_stdout(accepted.as_fd()).unwrap();
            // SAFETY: the child uses none of the other descriptors again.
            unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
            exec(&program, &["sh", "-c", &script.replace("setpriv", "/usr/bin/setpriv")]);
        });
        let mut session = Self { server, client };
        session.run("true");
        session
    }

    fn run(&mut self, command: &str) {
        writeln!(self.client, "{command}\necho").unwrap();
        let _ = self.client.read(&mut [0]);
    }
}

fn a_login_that_is_older_than_the_agent_is_known(agent: &mut Agent, mut session: Session) {
    session.run("/usr/bin/true");
    let events = agent.events();
    let login = &events.with("process.name", "true")[0]["login"];
    let port = session.client.local_addr().unwrap().port();
    login.has(json!({ "user.name": "alice", "source": { "ip": "127.0.0.1", "port": port } }));
    assert!(events.action("login").is_empty());
    session.run("exit");
    session.server.succeeds();
    wait_for("the logout", || agent.events().action("logout").first().cloned())
        .has(json!({ "login": login }));
}

fn a_rule_kills_a_session_whose_story_can_be_shown(agent: &mut Agent, folder: &Path) {
    let mut session = Session::start(folder, "dropbear");
    session.run("/usr/bin/true noise; /usr/bin/setsid -f /usr/bin/sleep 3600");
    let is_daemon = |it: &&Value| it.at("process.name") == "sleep";
    let daemon = wait_for("the daemon", || agent.events().iter().find(is_daemon).cloned());
    session.run("/usr/bin/true offence --password=hunter2");
    assert_eq!(session.server.status(), libc::SIGKILL);
    let events = agent.events();
    events.action("response")[0].has(json!({
        "response.action": "kill", "response.rule": "offence", "event.outcome": "success",
        "response.target": { "type": "session", "id": daemon.at("login.id") },
    }));
    assert!(!is_running(daemon.number("process.pid") as u32));
    let status = agent.status();
    assert_eq!([0, 1].map(|sink| status["sinks"][sink].number("filtered.exec")), [0, 1]);

    let alert = &events.with("rule.id", "offence")[0];
    let shown = String::from_utf8(agent.command(&["show", alert.text("event.id")]).stdout).unwrap();
    let parts = [
        "from 127.0.0.1:",
        "/dropbear",
        "/usr/bin/sleep 3600",
        "ALERT MEDIUM Rule offence",
        "kill session",
    ];
    assert!(parts.iter().all(|it| shown.contains(it)), "{shown}");
    assert!(!shown.contains("noise") && !shown.contains("hunter2"), "{shown}");
}

fn what_must_be_spared_is_refused(agent: &mut Agent) {
    let [own, of_agent] = [std::process::id(), agent.pid()].map(|it| it.to_string());
    let caller = fork(|| {
        let parent = std::process::id().to_string();
        one_line_error(
            &agent.command(&["respond", "freeze", "--pid", &parent]),
            1,
            &["your own session"],
        );
    });
    caller.succeeds();
    for (args, words) in [
        (["kill", "--pid", "1"], "process 1"),
        (["kill", "--pid", "2"], "kernel"),
        (["isolate", "--cgroup", "/"], "process 1"),
        (["kill", "--pid", &of_agent], "the agent"),
        (["kill", "--pid", &own], "the agent"),
        (["kill", "--session", "0000"], "no running process"),
        (["thaw", "--pid", "1"], "not frozen"),
    ] {
        one_line_error(&agent.command(&[&["respond"], &args[..]].concat()), 1, &[words]);
    }
    let refusals = agent.events().action("response");
    assert_eq!(refusals.column("event.outcome"), ["failure"; 8]);
    refusals[0].has(json!({ "error.code": "EPERM", "process.args.1": "respond" }));
}

/// Each walker forks and exits without end, and in a session of its own.
fn a_kill_is_not_outrun(agent: &mut Agent) {
    let ((mut alive, holder), started) = (std::io::pipe().unwrap(), Gate::new());
    let root = fork(|| {
        // It reaps the orphans, which would otherwise use up the pids.
        rustix::process::set_child_subreaper(Some(rustix::process::getpid())).unwrap();
        for _ in 0..2 {
            fork(|| {
                for generation in 0.. {
                    // SAFETY: the process has one thread, and the parent only exits.
                    unsafe {
                        if libc::fork() > 0 {
                            libc::_exit(0);
                        }
                        libc::setsid();
                    }
                    if generation == 100 {
                        started.open(0);
                    }
                }
            });
        }
        while rustix::process::wait(rustix::process::WaitOptions::empty()).is_ok() {}
    });
    drop(holder);
    started.wait();
    let pid = root.pid.to_string();
    let planned = respond(agent, &["kill", "--pid", &pid, "--dry-run"]);
    planned.has(json!({ "dry_run": true, "processes.0.pid": root.pid }));
    assert!(is_running(root.pid));

    assert!(respond(agent, &["kill", "--pid", &pid]).number("count") >= 3);
    assert_eq!(root.status(), libc::SIGKILL);
    rustix::fs::fcntl_setfl(&alive, rustix::fs::OFlags::NONBLOCK).unwrap();
    wait_for("every walker to end", || alive.read(&mut [0]).ok());
    assert_eq!(agent.events().action("response").column("response.target.id"), [pid]);
}

fn no_parent_outlives_its_child(agent: &mut Agent) {
    fn watch_over(children: u32, started: &Gate, mut alarm: &PipeWriter) {
        if children == 0 {
            started.open(0);
            return idle();
        }
        fork(|| watch_over(children - 1, started, alarm)).status();
        alarm.write_all(b"!").unwrap();
    }
    let ((alarms, alarm), started) = (std::io::pipe().unwrap(), Gate::new());
    let root = fork(|| watch_over(30, &started, &alarm));
    drop(alarm);
    started.wait();
    respond(agent, &["kill", "--pid", &root.pid.to_string()]).has(json!({ "count": 31 }));
    assert_eq!(root.status(), libc::SIGKILL);
    assert_eq!(std::io::read_to_string(alarms).unwrap(), "");
    assert_eq!(agent.events().action("response").len(), 1);
}

fn cgroup_of(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/cgroup")).unwrap()
}

/// Has a child send each datagram back.
fn echo(socket: &UdpSocket) -> Forked {
    fork(|| {
        while let Ok((_, peer)) = socket.recv_from(&mut [0]) {
            let _ = socket.send_to(b"x", peer);
        }
    })
}

/// An answer that doesn't come in this time counts as withheld.
const SILENCE: Duration = Duration::from_secs(1);

fn answers(server: &UdpSocket) -> bool {
    let client = UdpSocket::bind("127.0.0.1:0").unwrap();
    client.set_read_timeout(Some(SILENCE)).unwrap();
    client.send_to(b"x", server.local_addr().unwrap()).unwrap();
    client.recv(&mut [0]).is_ok()
}

fn a_freeze_halts_a_family_until_the_thaw(agent: &Agent) {
    let (socket, started) = (UdpSocket::bind("127.0.0.1:0").unwrap(), Gate::new());
    let root = fork(|| {
        started.open(echo(&socket).pid);
        idle();
    });
    let (child, pid) = (started.wait(), root.pid.to_string());
    let before = cgroup_of(child);
    respond(agent, &["freeze", "--pid", &pid]).has(json!({ "count": 2 }));
    assert!(!answers(&socket));
    agent.status().has(json!({
        "responses.0.target": { "type": "process", "id": pid }, "responses.0.frozen": true, "responses.0.isolated": false,
    }));
    respond(agent, &["thaw", "--pid", &pid]);
    wait_for("an answer", || answers(&socket).then_some(()));
    assert_eq!((cgroup_of(child), &agent.status()["responses"]), (before, &json!([])));
    shell("! ls -d /sys/fs/cgroup/agent-held-* 2>/dev/null");

    respond(agent, &["freeze", "--pid", &pid]);
    respond(agent, &["kill", "--pid", &pid]).has(json!({ "count": 2 }));
    assert_eq!((root.status(), is_running(child)), (libc::SIGKILL, false));
}

fn an_isolation_stops_open_connections_and_outlasts_the_agent(agent: &mut Agent) {
    let cgroup = format!("/sys/fs/cgroup/responses/docker-{CONTAINER}.scope");
    fs::create_dir_all(&cgroup).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    // It echoes on a connection that was made outside its cgroup.
    let start = |is_contained| {
        let mut inner = TcpStream::connect(address).unwrap();
        let (outer, mut byte) = (listener.accept().unwrap().0, [0]);
        outer.set_read_timeout(Some(SILENCE)).unwrap();
        let process = fork(|| {
            if is_contained {
                fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
            }
            while inner.read_exact(&mut byte).and_then(|()| inner.write_all(&byte)).is_ok() {}
        });
        (process, outer)
    };
    let echoes =
        |mut outer: &TcpStream| outer.write_all(b"x").and_then(|()| outer.read(&mut [0])).is_ok();
    // Each inherits the connections to those before it, which its isolation stops too.
    let [(contained, to_contained), (lone, to_lone), (other, to_other)] =
        [true, false, false].map(start);
    wait_for("the echoes", || {
        [&to_lone, &to_contained, &to_other].map(echoes).iter().all(|&it| it).then_some(())
    });

    let pid = lone.pid.to_string();
    respond(agent, &["isolate", "--pid", &pid]).has(json!({ "count": 1 }));
    respond(agent, &["isolate", "--container", &CONTAINER[..12]])
        .has(json!({ "target.id": CONTAINER }));
    assert_eq!(
        agent.status()["responses"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["isolated"] == true)
            .count(),
        2
    );
    agent.kill();
    assert!(!echoes(&to_lone) && !echoes(&to_contained) && is_running(lone.pid));
    wait_for("a bystander's echo", || echoes(&to_other).then_some(()));
    in_child(|| {
        fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
        assert!(TcpStream::connect_timeout(&address, SILENCE).is_err());
    });

    respond(agent, &["release", "--pid", &pid]);
    wait_for("the connection to go on", || echoes(&to_lone).then_some(()));
    agent.restart(Path::new(AGENT));
    agent.wait_until_listening();
    agent.status().has(json!({ "responses.0.target.id": CONTAINER, "responses.0.isolated": true, "responses.1": null }));
    respond(agent, &["release", "--all"]);
    wait_for("the container's connection", || echoes(&to_contained).then_some(()));
    respond(agent, &["kill", "--cgroup", "/responses"]).has(json!({ "count": 1 }));
    assert_eq!(contained.status(), libc::SIGKILL);
    [lone, other].iter().for_each(Forked::kill);
    remove_cgroup("responses");
}
