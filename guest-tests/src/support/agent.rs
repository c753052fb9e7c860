//! Starts the agent, asks it questions, and collects its events.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read, Seek, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output};
use std::sync::{Mutex, PoisonError};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{
    Events, Fields, IS_ARM64, has_only_fmod_ret, in_child, is_linux, scratch, text, wait_for,
};

pub const AGENT: &str = "/opt/bin/agent";

/// All but `nanosleep`, which waiting for the agent would cause without end.
const SHARED_EVENTS: &str = "default,connect,credential_change,exit,accept,port_scan,file_unlink,file_rmdir,file_chmod,file_chown,file_truncate,mprotect,kill,file_times,file_attribute,chroot,raw_socket,sysctl,stream_connect";
/// For a test that names none. Each hook adds to the time of a start.
const BASIC_EVENTS: &str = "exec,exit,connect,bind,file_create,file_unlink";
const NO_POLICIES: &str = "/tmp/no-policies";
/// A soak's agent writes thousands.
const MESSAGES_SHOWN: usize = 100;

/// Tests that need nothing else share it, since a start takes seconds.
static SHARED: Mutex<Option<Agent>> = Mutex::new(None);

/// The events that arrive while `act` runs, and what it returned.
pub fn events_of<T>(act: impl FnOnce() -> T) -> (Events, T) {
    // Taken out, so that a failing test takes its agent with it.
    let running = SHARED.lock().unwrap_or_else(PoisonError::into_inner).take();
    let mut agent = running.unwrap_or_else(|| {
        let watched = "**/watched/**";
        fs::create_dir_all(NO_POLICIES).unwrap();
        let policies = if reports_by_fmod_ret() { &["--policy", NO_POLICIES][..] } else { &[] };
        let flags = [
            "--events",
            SHARED_EVENTS,
            "--hash",
            "md5",
            "--watch-open",
            watched,
            "--watch-write",
            watched,
        ];
        Agent::start(&[policies, &flags].concat())
    });
    agent.events();
    let returned = act();
    let events = agent.events();
    *SHARED.lock().unwrap_or_else(PoisonError::into_inner) = Some(agent);
    (events, returned)
}

/// Without the BPF LSM, an agent reports through `fmod_ret` if it has a policy folder, and through
/// kprobes if not. The guest `no-lsm` checks the events of kprobes, and the others those of `fmod_ret`.
fn reports_by_fmod_ret() -> bool {
    has_only_fmod_ret() && (IS_ARM64 || !is_linux("6.12"))
}

pub fn stop_shared_agent() {
    SHARED.lock().unwrap_or_else(PoisonError::into_inner).take();
}

pub fn agent_command(args: &[&str]) -> Command {
    let mut command = Command::new(AGENT);
    command.args(args);
    command
}

/// Asserts a failure with this code and one line of explanation, which mentions each of `words`.
#[track_caller]
pub fn one_line_error(output: &Output, code: i32, words: &[&str]) {
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!((output.status.code(), message.lines().count()), (Some(code), 1), "{message}");
    assert!(words.iter().all(|word| message.contains(word)), "{words:?} in {message}");
}

pub struct Agent {
    child: Child,
    args: Vec<OsString>,
    pub state_dir: PathBuf,
    output: File,
    messages: PathBuf,
    /// The lines about the agent itself, which the other methods leave out.
    own_lines: Vec<Value>,
}

impl Agent {
    pub fn start(args: &[&str]) -> Self {
        Self::spawn(args, |command| command.spawn().unwrap()).listening()
    }

    /// The others start without them, since their hooks add to the time of a start.
    pub fn with_builtin_rules(args: &[&str]) -> Self {
        Self::spawn_as_told(args, |command| command.spawn().unwrap()).listening()
    }

    /// `spawn` may change the command before it starts it.
    pub fn spawn(args: &[&str], spawn: impl FnOnce(&mut Command) -> Child) -> Self {
        Self::spawn_as_told(&[&["--no-builtin-rules"], args].concat(), spawn)
    }

    fn spawn_as_told(args: &[&str], spawn: impl FnOnce(&mut Command) -> Child) -> Self {
        let folder = scratch();
        let (state_dir, output, messages) =
            (folder.join("state"), folder.join("events"), folder.join("messages"));
        let mut command = agent_command(&["run", "--state-dir", text(&state_dir)]);
        let mut flags = args.iter().flat_map(|arg| arg.split('=').next());
        if !flags.any(|flag| ["--events", "--config"].contains(&flag)) {
            command.args(["--events", BASIC_EVENTS]);
        }
        command
            .args(args)
            .stdout(File::create(&output).unwrap())
            .stderr(File::create(&messages).unwrap());
        Self {
            args: command.get_args().map(Into::into).collect(),
            child: spawn(&mut command),
            state_dir,
            output: File::open(output).unwrap(),
            messages,
            own_lines: Vec::new(),
        }
    }

    /// Waits until it answers questions.
    pub fn listening(mut self) -> Self {
        self.wait_until_listening();
        self
    }

    pub fn wait_until_listening(&mut self) {
        wait_for("the agent to start", || {
            assert!(
                self.child.try_wait().unwrap().is_none(),
                "the agent ended: {}",
                self.messages()
            );
            self.messages().contains("hooks, through").then_some(())
        });
    }

    pub fn kill(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Kills it, and starts `program` with the same arguments. Its output and messages start afresh.
    pub fn restart(&mut self, program: &Path) {
        self.kill();
        let output = File::create(self.messages.with_file_name("events")).unwrap();
        let messages = File::create(&self.messages).unwrap();
        self.output.rewind().unwrap();
        self.child =
            Command::new(program).args(&self.args).stdout(output).stderr(messages).spawn().unwrap();
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Its standard error so far.
    pub fn messages(&self) -> String {
        fs::read_to_string(&self.messages).unwrap()
    }

    /// Runs another `agent` command against this instance.
    pub fn command(&self, args: &[&str]) -> Output {
        agent_command(args).arg("--state-dir").arg(&self.state_dir).output().unwrap()
    }

    pub fn latency(&self, args: &[&str]) -> Value {
        serde_json::from_slice(
            &self.command(&[&["latency", "--format", "json"], args].concat()).stdout,
        )
        .unwrap()
    }

    /// Straight from the socket, since running `agent status` would cause more events.
    fn statuses(&self) -> impl FnMut() -> Value {
        let mut socket =
            BufReader::new(UnixStream::connect(self.state_dir.join("control.sock")).unwrap());
        move || {
            socket.get_mut().write_all(b"{\"version\":1,\"question\":\"status\"}\n").unwrap();
            let mut line = String::new();
            socket.read_line(&mut line).unwrap();
            serde_json::from_str::<Value>(&line).unwrap()["Ok"].take()
        }
    }

    pub fn status(&self) -> Value {
        self.statuses()()
    }

    /// The status, once every event that was produced is delivered or counted as dropped.
    pub fn settled(&self) -> Value {
        let mut next = self.statuses();
        let is_settled = |status: &Value| {
            status["events"].as_array().unwrap().iter().all(|event| event.number("in_flight") == 0)
        };
        wait_for("the agent to settle", || Some(next()).filter(is_settled))
    }

    /// What it has written since the last call.
    pub fn written(&mut self) -> Events {
        let mut lines = String::new();
        self.output.read_to_string(&mut lines).unwrap();
        let socket = self.state_dir.join("control.sock");
        let is_of_test =
            |it: &Value| it.at("destination.address") == text(&socket) && it["policy"].is_null();
        self.of_others(&lines).split(is_of_test).1
    }

    /// The same while it is still writing: half a line is left for the next call.
    pub fn whole_lines(&mut self) -> Events {
        let mut bytes = Vec::new();
        self.output.read_to_end(&mut bytes).unwrap();
        let whole = bytes.iter().rposition(|&byte| byte == b'\n').map_or(0, |last| last + 1);
        self.output.seek_relative(whole as i64 - bytes.len() as i64).unwrap();
        self.of_others(&String::from_utf8_lossy(&bytes[..whole]))
    }

    fn of_others(&mut self, lines: &str) -> Events {
        let (own, others) = Events::parse(lines).split(|line| line.get("lifecycle").is_some());
        self.own_lines.extend_from_slice(&own);
        others
    }

    /// Waits for the next `count` lines about the agent itself.
    pub fn own_lines(&mut self, count: usize) -> Vec<Value> {
        wait_for("lines about the agent", || {
            self.whole_lines();
            (self.own_lines.len() >= count).then(|| std::mem::take(&mut self.own_lines))
        })
    }

    /// The events of everything that has happened since the last call.
    pub fn events(&mut self) -> Events {
        self.settled();
        self.written()
    }

    /// The alerts of everything that has happened since the last call. It must report `exit`, since
    /// only that event's arrival tells that those before it have been judged.
    pub fn alerts(&mut self) -> Events {
        in_child(|| {});
        self.events().with("event.kind", "alert")
    }

    /// Waits until its summaries of losses have told of exactly that many skipped calls of a hook.
    pub fn wait_until_told_of_skips(&mut self, hook: &str, count: u64) {
        let (field, mut told) = (format!("skipped_calls.{hook}"), 0);
        wait_for("the summary", || {
            let summaries = self.whole_lines().action("events_lost");
            told += summaries.column(&field).iter().filter_map(Value::as_u64).sum::<u64>();
            (told == count).then_some(())
        });
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Keeps it stopped while `act` runs.
    pub fn stopped_during<T>(&self, act: impl FnOnce() -> T) -> T {
        self.signal(Signal::STOP);
        let stat = format!("/proc/{}/stat", self.pid());
        wait_for("the agent to stop", || {
            fs::read_to_string(&stat).unwrap().contains(") T ").then_some(())
        });
        let returned = act();
        self.signal(Signal::CONT);
        returned
    }

    pub fn ended(&mut self) -> ExitStatus {
        wait_for("the agent to end", || self.child.try_wait().unwrap())
    }

    /// The `/proc` descriptions of its open descriptors.
    pub fn descriptors(&self) -> Vec<String> {
        let entries = fs::read_dir(format!("/proc/{}/fdinfo", self.pid())).unwrap();
        entries.filter_map(|entry| fs::read_to_string(entry.unwrap().path()).ok()).collect()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.kill();
        if std::thread::panicking() {
            let messages = self.messages();
            let lines: Vec<_> = messages.lines().collect();
            let last = &lines[lines.len().saturating_sub(MESSAGES_SHOWN)..];
            eprintln!("The agent's last messages:\n{}", last.join("\n"));
        }
        if let Some(folder) = self.state_dir.parent() {
            let _ = fs::remove_dir_all(folder);
        }
    }
}
