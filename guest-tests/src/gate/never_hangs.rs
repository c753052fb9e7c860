//! Whatever happens to the agent, its log or a filesystem, no process waits for long.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::fs::{CWD, FileType, mknodat};
use rustix::process::Signal;
use serde_json::json;

use super::attempt::*;
use super::fairness;
use super::files::*;
use super::fuse::{Fuse, Node};
use super::gated::Gated;
use super::users::Lease;
use crate::policies::acts::{done, read, write};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        no_process_waits_for_long in ON_REQUEST,
        the_deadline_and_its_default_can_be_set in LINUX_6_1,
    ]
}

fn no_process_waits_for_long() {
    let watched = scratch();
    let (messages, log) = io::pipe().unwrap();
    let mut gated =
        Gated::spawn(&["--on-access", text(&watched), "--gate-timeout", "5s"], |agent| {
            agent.stderr(log.try_clone().unwrap());
        });
    let copy = gated.agent.state_dir.with_file_name("messages");
    let logger = Pending::start(|| keep_log(messages, &copy, &watched));
    gated.wait_until_ready();

    gated.case("a blocked log", |gated| blocked_log(gated, &watched, &log, logger.pid()));
    signals(&mut gated, &watched);
    awkward_files(&mut gated, &watched);
    stalled_mounts(&mut gated, &watched);
    gated.case("no descriptors", |gated| no_descriptors(gated, &watched));
    second_instances(&mut gated, &watched);
    gated.case("SIGKILL while a thread is stuck in a stalled mount", |gated| {
        let (fuse, _waiter) = stall(gated, &watched, Node::StallsInOpen);
        fuse.wait_for_a_stall();
        let storm = Storm::start(&watched);
        // It can't be waited for until the server has gone.
        gated.agent.signal(Signal::KILL);
        soon(DONE, || attempt(|| read(put(&watched, &eicar()))));
        storm.never_failed();
    });
    gated.finish();
}

fn the_deadline_and_its_default_can_be_set() {
    let watched = scratch();
    let flags = ["--on-access", text(&watched), "--gate-timeout", "9s", "--gate-default", "deny"];
    let mut gated = Gated::with_few_descriptors(&flags);
    gated.case("a mount that stalls in read", |gated| {
        let began = Instant::now();
        let (fuse, waiter) = stall(gated, &watched, Node::StallsInRead);
        fuse.wait_for_a_stall();
        let pid = waiter.finish().is(DENIED);
        assert!(began.elapsed() >= Duration::from_secs(9), "it didn't wait for its deadline");
        gated.alerted(pid, json!({ "malware.skipped": "timed_out", "event.type": "denied" }));
        assert_eq!(gated.count("undecided.timed_out"), 1);
        still_scans(&watched);
    });
    gated.case("a flood", |gated| drop(fairness::flood(gated, &watched)));
    gated.case("no descriptors", |gated| {
        let (infected, exhausted) = (put(&watched, &eicar()), gated.exhaust_descriptors());
        (0..10).for_each(|_| _ = opening(&infected).is(DENIED));
        drop(exhausted);
        still_scans(&watched);
        assert_eq!(gated.count("rescues"), 0);
    });
    gated.finish();
}

/// Imitates a journald that has to open a watched file for each message that it reads.
fn keep_log(mut messages: io::PipeReader, copy: &Path, watched: &Path) -> io::Result<()> {
    let (mut copy, mut buffer) = (File::options().append(true).open(copy)?, [0; 4096]);
    loop {
        let length = messages.read(&mut buffer)?;
        // One case has the kernel deny an open.
        let _ = open_new_file(watched);
        let message: Vec<u8> =
            buffer[..length].iter().copied().filter(|&byte| byte != FILLER).collect();
        copy.write_all(&message)?;
    }
}

const FILLER: u8 = 0;

fn open_new_file(folder: &Path) -> io::Result<()> {
    let file = new_name(folder);
    fs::write(&file, CLEAN).and_then(|()| read(&file)).and_then(|()| fs::remove_file(&file))
}

/// Processes that keep opening files without a verdict.
struct Storm([Repeating; 3]);

impl Storm {
    fn start(watched: &Path) -> Self {
        Self([(); 3].map(|()| Repeating::start(|| open_new_file(watched))))
    }

    #[track_caller]
    fn never_failed(self) {
        for opener in self.0 {
            opener.never_failed();
        }
    }
}

/// A denial shows that the answer came from a scan, and not from a deadline or the watchdog.
#[track_caller]
fn still_scans(watched: &Path) {
    attempt(|| open_new_file(watched)).is(DONE);
    attempt(|| read(put(watched, &eicar()))).is(DENIED);
}

#[track_caller]
fn scans_again(gated: &mut Gated, watched: &Path) {
    soon(DENIED, || attempt(|| read(put(watched, &eicar()))));
    gated.wait_until_ready();
    still_scans(watched);
}

/// For longer than the watchdog would wait.
#[track_caller]
fn keeps_scanning(watched: &Path) {
    for _ in 0..10 {
        still_scans(watched);
        sleep(Duration::from_millis(500));
    }
}

fn blocked_log(gated: &mut Gated, watched: &Path, log: &io::PipeWriter, logger: u32) {
    let storm = Storm::start(watched);
    let stopped = Stopped::new(logger);
    // Opened anew, so that the agent's end goes on blocking.
    let path = format!("/proc/self/fd/{}", log.as_raw_fd());
    let mut filler = File::options().write(true).custom_flags(libc::O_NONBLOCK).open(path).unwrap();
    for size in [4096, 1] {
        while filler.write(&vec![FILLER; size]).is_ok() {}
    }
    // A reload gives it something to say.
    gated.agent.signal(Signal::HUP);
    keeps_scanning(watched);
    drop(stopped);
    storm.never_failed();
    still_scans(watched);
}

/// Stops these processes under a storm, and has the watchdog free the waiters.
fn is_rescued(gated: &mut Gated, watched: &Path, pids: &[u32]) {
    let (clean, infected) = (put(watched, CLEAN), put(watched, &eicar()));
    let storm = Storm::start(watched);
    let warnings = |gated: &Gated| gated.agent.messages().matches("let opens by unchecked").count();
    let warnings_before = warnings(gated);
    gated.counting("rescues", |gated| {
        gated.counting("rescued", |_| {
            let _stopped: Vec<_> = pids.iter().map(|&pid| Stopped::new(pid)).collect();
            opening(&clean).is(DONE);
            opening(&infected).is(DONE);
            storm.never_failed();
        });
    });
    wait_for("the warning", || (warnings(gated) > warnings_before).then_some(()));
    scans_again(gated, watched);
    // An open that the watchdog allowed must not have left a verdict in the cache.
    opening(&infected).is(DENIED);
}

fn signals(gated: &mut Gated, watched: &Path) {
    let agent = gated.agent.pid();
    let watchdog = |gated: &Gated| {
        let pid = gated.count("watchdog_pid") as u32;
        let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
        if name == "gate-watchdog\n" {
            Ok(pid)
        } else {
            Err(format!("process {pid} is named {name:?}"))
        }
    };
    gated.case("SIGSTOP", |gated| is_rescued(gated, watched, &[agent]));
    gated.case("SIGSTOP of the watchdog too", |gated| {
        is_rescued(gated, watched, &[watchdog(gated).unwrap(), agent]);
    });
    gated.case("a killed watchdog is replaced by one that works", |gated| {
        let first = watchdog(gated).unwrap();
        send(first, Signal::KILL);
        eventually("another watchdog", || {
            let pid = gated.status()["watchdog_pid"].take();
            if pid.is_null() || pid == first {
                Err(format!("its pid is {pid}"))
            } else {
                watchdog(gated)
            }
        });
        scans_again(gated, watched);
        is_rescued(gated, watched, &[agent]);
    });
}

fn awkward_files(gated: &mut Gated, watched: &Path) {
    gated.case("a FIFO", |_| {
        let fifo = new_name(watched);
        mknodat(CWD, &fifo, FileType::Fifo, 0o644.into(), 0).unwrap();
        attempt(|| done(File::options().read(true).custom_flags(libc::O_NONBLOCK).open(&fifo)))
            .is(DONE);
        let reader = Pending::start(|| read(&fifo));
        assert!(!reader.ends_within(Duration::from_secs(1)), "the reader didn't wait for a writer");
        still_scans(watched);
        attempt(|| write(&fifo)).is(DONE);
        reader.finish().is(DONE);
    });
    gated.case("a write lease that is never given up", |gated| {
        let file = put(watched, CLEAN);
        let lease = Lease::on(&file);
        let opener = Pending::start(|| read(&file));
        opener.ends_within(Duration::from_secs(1));
        gated.case("other files are judged during the lease", |gated| scans_again(gated, watched));
        drop(lease);
        opener.finish().is(DONE);
    });
}

/// Mounts FUSE, and starts to open one of its files once the gate covers it.
fn stall(gated: &mut Gated, watched: &Path, node: Node) -> (Fuse, Pending) {
    scans_again(gated, watched);
    let fuse = Fuse::serving(&eicar(), watched);
    soon(DENIED, || opening(&fuse.file(Node::Working)));
    let waiter = Pending::start(|| read(fuse.file(node)));
    (fuse, waiter)
}

fn stalled_mounts(gated: &mut Gated, watched: &Path) {
    gated.case("a mount that stalls in read", |gated| {
        let (_fuse, pid) = gated.counting("undecided.timed_out", |gated| {
            let (fuse, waiter) = stall(gated, watched, Node::StallsInRead);
            fuse.wait_for_a_stall();
            still_scans(watched);
            let pid = waiter.finish().is(DONE);
            (fuse, pid)
        });
        gated.alerted(pid, json!({ "rule.name": "not-scanned", "malware.skipped": "timed_out" }));
        still_scans(watched);
    });
    gated.case("a mount that stalls in open", |gated| {
        let (fuse, waiter) = stall(gated, watched, Node::StallsInOpen);
        fuse.wait_for_a_stall();
        let storm = Storm::start(watched);
        keeps_scanning(watched);
        storm.never_failed();
        drop(fuse);
        assert_ne!(waiter.finish().outcome, DONE, "an open that the server never answered");
        scans_again(gated, watched);
    });
}

fn no_descriptors(gated: &mut Gated, watched: &Path) {
    scans_again(gated, watched);
    let clean = put(watched, CLEAN);
    gated.counting("kernel_denied", |gated| {
        let _exhausted = gated.exhaust_descriptors();
        // The kernel denies those that come before the agent has noticed.
        soon(DONE, || opening(&clean));
        (0..10).for_each(|_| _ = opening(&clean).is(DONE));
    });
    scans_again(gated, watched);
}

fn second_instances(gated: &mut Gated, watched: &Path) {
    let flags = ["--on-access", text(watched)];
    gated.case("a second instance with the same state folder", |gated| {
        let output = gated.agent.command(&[&["run"], &flags[..]].concat());
        one_line_error(&output, 1, &["another agent"]);
        still_scans(watched);
    });
    gated.case("a second instance with its own, whether or not it may start", |gated| {
        let storm = Storm::start(watched);
        let mut second = Gated::spawn(&flags, |_| {});
        let stat = format!("/proc/{}/stat", second.agent.pid());
        let has_ended = || fs::read_to_string(&stat).unwrap().contains(") Z ");
        wait_for("it to start or to refuse", || {
            (has_ended() || second.agent.messages().contains("hooks, through")).then_some(())
        });
        keeps_scanning(watched);
        if has_ended() {
            let (code, messages) = (second.agent.ended().code(), second.agent.messages());
            assert!(code == Some(1) && !messages.is_empty(), "it ended with {code:?}: {messages}");
        }
        drop(second);
        storm.never_failed();
        scans_again(gated, watched);
    });
}
