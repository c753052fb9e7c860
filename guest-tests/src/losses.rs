//! What happens when events can't be delivered.

use std::fs::{self, File};
use std::io::Read;
use std::net::UdpSocket;
use std::path::Path;
use std::time::Duration;
use std::{process, thread};

use aya::maps::{Map, MapData, MapType, RingBuf, loaded_maps};
use rustix::process::{Signal, Uid};
use rustix::thread::{UnshareFlags, set_thread_uid};
use serde_json::{Value, json};

use crate::identity::reuse;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        every_loss_is_counted_and_a_flood_spares_execs in LINUX_6_1,
        a_flood_costs_nobody_else_an_event_and_its_sender_no_alert in NO_LSM,
        a_lost_exit_passes_nothing_on in NO_LSM,
        a_lost_exec_is_flagged_and_then_repaired in NO_LSM,
        a_kill_after_a_lost_fork_may_be_incomplete_and_says_so in NO_LSM,
        one_event_after_a_long_idle_arrives_by_itself in NO_LSM,
        a_reopened_ring_replays_nothing in NO_LSM,
        a_reader_that_never_reads_stalls_nothing in NO_LSM,
        a_full_disk_is_counted_and_spares_other_sinks in NO_LSM,
    ]
}

const TINY_RING: [&str; 2] = ["--ring-size", "64K"];

fn create_files(folder: &Path, numbers: std::ops::Range<u32>) {
    numbers.for_each(|number| drop(File::create(folder.join(number.to_string())).unwrap()));
}

fn account<'a>(status: &'a Value, event: &str) -> &'a Value {
    status.row("events", "event", event)
}

/// Uses up this cgroup's shares of a tiny ring for execs, forks and exits.
fn fill_ring() {
    for size in [30_000, 3000, 3000, 3000, 3000] {
        run(BUSYBOX, &["true", &"x".repeat(size)]);
    }
    (0..200).for_each(|_| _ = in_child(|| {}));
}

/// More of each kind than a share holds. It ends with a read of the secret.
fn flood(folder: &Path) {
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    (0..300).for_each(|_| socket.connect("127.0.0.1:9").unwrap());
    (0..12).for_each(|_| _ = run(BUSYBOX, &["true", &"x".repeat(30_000)]));
    let own = folder.join(format!("{:?}", std::time::Instant::now()));
    fs::create_dir(&own).unwrap();
    create_files(&own, 0..200);
    fs::read(folder.join("secret")).unwrap();
}

fn a_flood_costs_nobody_else_an_event_and_its_sender_no_alert() {
    const FLOODERS: u32 = 8;
    let folder = scratch();
    let (rule, secret) = (folder.join("rule.yml"), folder.join("secret"));
    let detection =
        format!("{{selection: {{file.path: {}}}, condition: selection}}", text(&secret));
    fs::write(&secret, "").unwrap();
    fs::write(
        &rule,
        format!("title: Read\nlogsource: {{category: file_open}}\ndetection: {detection}"),
    )
    .unwrap();
    let events = "exec,exit,connect,file_create";
    let mut agent = Agent::start(&[
        "--events",
        events,
        "--rules",
        text(&rule),
        "--ring-size",
        "2M",
        "--fold",
        "off",
        "--hash",
        "none",
    ]);
    let bystander = agent.stopped_during(|| {
        for number in 0..FLOODERS {
            // Alice has a range of subordinate uids, and each of her processes takes one.
            let (unshared, mapped) = (Gate::new(), Gate::new());
            let flooder = fork(|| {
                become_alice();
                unshare(UnshareFlags::NEWUSER);
                unshared.open(0);
                mapped.wait();
                set_thread_uid(Uid::from_raw(number)).unwrap();
                flood(&folder);
            });
            unshared.wait();
            fs::write(format!("/proc/{}/uid_map", flooder.pid), "0 100000 65536").unwrap();
            fs::write(format!("/proc/{}/gid_map", flooder.pid), "0 0 1").unwrap();
            mapped.open(0);
            flooder.succeeds();
        }
        // Then root in a container.
        in_child(|| {
            unshare(UnshareFlags::NEWPID);
            in_child(|| (0..FLOODERS).for_each(|_| _ = in_child(|| flood(&folder))));
        });
        (0..20).for_each(|_| _ = run(BUSYBOX, &["cat", text(&secret)]));
        in_child(|| {
            set_thread_uid(Uid::from_raw(ALICE + 1)).unwrap();
            UdpSocket::bind("0.0.0.0:0").and_then(|it| it.connect("127.0.0.1:9")).unwrap();
        })
    });
    let (status, events) = (agent.settled(), agent.events());
    let alerts = events.with("event.kind", "alert");
    assert_eq!(alerts.with("process.args.0", "cat").len(), 20);
    assert_eq!(alerts.len() as u32, 20 + 2 * FLOODERS, "the flooders' own are there too");
    events.one(bystander, "connect").has(json!({ "event.outcome": "success" }));
    assert!(account(&status, "connect").number("dropped_by.ring_full") > 0);
    for kind in ["exec", "file_create"] {
        let written = events.action(kind).len() as u64;
        let account = account(&status, kind);
        assert!(account.number("dropped_by.ring_full") > 0, "{account}");
        assert_eq!(account.number("produced"), written + account.number("dropped"), "{account}");
    }
}

fn every_loss_is_counted_and_a_flood_spares_execs() {
    let folder = scratch();
    let mut agent =
        Agent::start(&[&TINY_RING[..], &["--events", "exec,file_create", "--verbose"]].concat());
    agent.stopped_during(|| {
        for round in 0..10 {
            create_files(&folder, round * 300..(round + 1) * 300);
            run(BUSYBOX, &["true", &round.to_string()]);
        }
    });
    wait_for("the loss summary", || agent.messages().contains("warning: lost").then_some(()));
    let status = agent.settled();
    assert!(agent.messages().contains("debug: dropped a record"), "the kernel side logs its drops");
    agent.signal(Signal::TERM);
    assert!(agent.ended().success());

    let events = agent.written();
    let written = events.action("file_create").len() as u64;
    assert!((1..3000).contains(&written));
    account(&status, "file_create").has(json!({
        "produced": 3000, "delivered": written, "dropped": 3000 - written, "dropped_by.ring_full": 3000 - written,
    }));
    account(&status, "exec").has(json!({ "produced": 10, "delivered": 10, "dropped": 0 }));
    assert_eq!(events.action("exec").with("process.cache_miss", Value::Null).len(), 10);
    assert_eq!(events.action("events_lost").column("lost.file_create"), [3000 - written]);
    assert_eq!(agent.messages().matches("warning: lost").count(), 1);
}

fn a_lost_exit_passes_nothing_on() {
    const PID: u32 = 30_100;
    let (mut agent, folder) = (Agent::start(&TINY_RING), scratch());
    reuse(PID);
    let first = fork(|| exec("/bin/sleep", &["first", "600"]));
    wait_for("its exec", || (!agent.events().of(PID, "exec").is_empty()).then_some(()));
    let go = Gate::new();
    let second = agent.stopped_during(|| {
        fill_ring();
        first.kill();
        reuse(PID);
        fork(|| {
            go.wait();
            create_files(&folder, 0..1);
        })
    });
    assert!(agent.events().of(PID, "exit").is_empty(), "the exit should have been lost");
    go.open(0);
    assert_eq!(second.succeeds(), PID);
    let event = agent.events().one(PID, "file_create");
    // Its fork was lost too, so it is unknown unless a snapshot has found it since.
    assert!([json!(null), json!("guest-tests")].contains(event.at("process.name")), "{event}");
    assert_eq!(event.at("process.name").is_null(), event.at("process.cache_miss") == true);
}

fn a_lost_exec_is_flagged_and_then_repaired() {
    let (mut agent, folder) = (Agent::start(&TINY_RING), scratch());
    let script = format!(
        "cd {}; : >started; while :; do n=$((n + 1)); : >$n; read -t 0.2 nothing; done",
        text(&folder)
    );
    let (input, _kept_open) = std::io::pipe().unwrap();
    let unseen = agent.stopped_during(|| {
        // Leaves room for small events, but not for the shell's long arguments.
        (0..2).for_each(|_| _ = run(BUSYBOX, &["true", &"x".repeat(20_000)]));
        let unseen = fork(|| {
            rustix::stdio::dup2_stdin(&input).unwrap();
            exec(BUSYBOX, &["sh", "-c", &script, &"x".repeat(30_000)]);
        });
        wait_for("the shell", || folder.join("started").exists().then_some(()));
        unseen
    });
    let mut seen = Vec::new();
    let repaired = wait_for("the repair", || {
        seen.extend(agent.events().of(unseen.pid, "file_create").iter().cloned());
        seen.last().filter(|event| event.at("process.cache_miss").is_null()).cloned()
    });
    unseen.kill();
    assert_eq!(seen[0]["process"].get("executable"), Some(&Value::Null));
    seen[0].has(json!({ "process.cache_miss": true, "process.working_directory": folder }));
    repaired.has(json!({ "process.executable": BUSYBOX, "process.args.2": script, "process.parent.pid": process::id() }));
    assert!(agent.status().number("enrichment.process_misses") > 0);
}

fn a_kill_after_a_lost_fork_may_be_incomplete_and_says_so() {
    let (mut agent, go, born) = (Agent::start(&TINY_RING), Gate::new(), Gate::new());
    let idle = || thread::sleep(Duration::from_secs(600));
    let older = fork(|| {
        go.wait();
        born.open(fork(idle).pid);
        idle();
    });
    agent.stopped_during(|| {
        fill_ring();
        go.open(0);
        born.wait()
    });
    let mut kill = |target: Forked| {
        let output = agent.command(&["respond", "kill", "--pid", &target.pid.to_string()]);
        assert_eq!(target.status(), libc::SIGKILL, "{output:?}");
        let response = agent.events().action("response")[0].clone();
        let says_so = String::from_utf8_lossy(&output.stdout).contains("may be incomplete");
        (response.number("response.processes"), response.at("response.incomplete") == true, says_so)
    };
    // A child whose parent lives is found all the same.
    assert_eq!(kill(older), (2, true, true));
    assert_eq!(kill(fork(idle)), (1, false, false));
}

fn one_event_after_a_long_idle_arrives_by_itself() {
    let mut agent = Agent::start(&["--events", "bind"]);
    for port in [5400, 5401] {
        thread::sleep(Duration::from_secs(3));
        UdpSocket::bind(("127.0.0.1", port)).unwrap();
        // Asking for the status could wake the agent, so only its output is watched.
        let events =
            wait_for("the event", || Some(agent.written()).filter(|events| !events.is_empty()));
        assert_eq!(events.column("source.port"), [port]);
    }
}

fn a_reopened_ring_replays_nothing() {
    let (mut agent, folder) = (Agent::start(&["--events", "file_create"]), scratch());
    File::create(folder.join("consumed")).unwrap();
    assert_eq!(agent.events().len(), 1);
    let is_ring = |map: &aya::maps::MapInfo| {
        map.name() == b"EVENTS" && map.map_type().ok() == Some(MapType::RingBuf)
    };
    let id = loaded_maps().flatten().filter(is_ring).map(|map| map.id()).max().unwrap();
    let bpffs = scratch();
    shell(&format!("mount -t bpf bpf {}", text(&bpffs)));
    MapData::from_id(id).unwrap().pin(bpffs.join("ring")).unwrap();
    agent.stopped_during(|| {
        File::create(folder.join("unread")).unwrap();
        agent.signal(Signal::KILL);
    });
    agent.ended();

    let mut ring =
        RingBuf::try_from(Map::RingBuf(MapData::from_pin(bpffs.join("ring")).unwrap())).unwrap();
    let mut left = String::new();
    while let Some(record) = ring.next() {
        left += &String::from_utf8_lossy(&record);
    }
    shell(&format!("umount {}", text(&bpffs)));
    assert_eq!((left.matches("unread").count(), left.matches("consumed").count()), (1, 0));
    assert!(
        Agent::start(&["--events", "file_create"]).events().is_empty(),
        "a new agent starts afresh"
    );
}

fn a_reader_that_never_reads_stalls_nothing() {
    let ((mut reader, writer), folder) = (std::io::pipe().unwrap(), scratch());
    let mut agent = Agent::spawn(&["--events", "file_create"], |command| {
        command.stdout(writer).spawn().unwrap()
    })
    .listening();
    create_files(&folder, 0..4000);
    wait_for("drops", || {
        (account(&agent.status(), "file_create").number("dropped_by.sink") > 0).then_some(())
    });
    assert!(agent.status().text("sinks.0.failure").contains("reader"));
    agent.signal(Signal::TERM);
    assert!(agent.ended().success());

    let mut piped = String::new();
    reader.read_to_string(&mut piped).unwrap();
    let count_in = |line: &str| {
        line.split_once("lost file_create ")?.1.split([';', ',']).next()?.parse::<usize>().ok()
    };
    let lost: usize = agent.messages().lines().filter_map(count_in).sum();
    // The batch that was cut short counts as lost, though some of its lines are in the pipe.
    assert!((4000 - piped.lines().count()..=4000).contains(&lost), "{lost} lost");
}

fn a_full_disk_is_counted_and_spares_other_sinks() {
    let (disk, folder) = (scratch(), scratch());
    shell(&format!(
        "mount -t tmpfs -o size=1m disk {0}; head -c 983040 /dev/zero >{0}/filler",
        text(&disk)
    ));
    let sink = format!("file:{}/events", text(&disk));
    let mut agent =
        Agent::start(&["--events", "file_create", "--output", "stdout", "--output", &sink]);
    create_files(&folder, 0..200);
    wait_for("one sink to have all, and the other to fail", || {
        let status = agent.status();
        let failure = status.row("sinks", "sink", &sink)["failure"].as_str()?;
        let spared = status.row("sinks", "sink", "stdout").number("delivered.file_create");
        (failure.contains("no space left") && spared == 200).then_some(())
    });

    fs::remove_file(disk.join("filler")).unwrap();
    let status = agent.settled();
    let ids = |events: Events| events.action("file_create").column("event.id");
    let content = fs::read_to_string(disk.join("events")).unwrap();
    assert_eq!(ids(Events::parse(&content)), ids(agent.events()));
    status.row("sinks", "sink", &sink).has(json!({
        "failure": null, "delivered.file_create": 200, "dropped.file_create": 0,
    }));
    assert_eq!(agent.messages().matches("cannot write").count(), 1);
}
