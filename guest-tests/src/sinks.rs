//! Sinks under `agent run`. The host's tests have the real receivers.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::TcpListener;
use std::path::Path;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_dead_sink_on_a_full_disk_spares_a_live_one_and_catches_up in NO_LSM,
        a_file_outlasts_rotation_stray_signals_and_a_full_disk in NO_LSM,
    ]
}

fn a_dead_sink_on_a_full_disk_spares_a_live_one_and_catches_up() {
    const FILES: u64 = 2000;
    let (disk, folder) = (scratch(), scratch());
    shell(&format!("mount -t tmpfs -o size=256k disk {}", text(&disk)));
    let dead = "name=dead syslog://localhost:5514";
    let mut agent = Agent::start(&[
        "--events=file_create",
        "--output=stdout",
        &format!("--output={dead}"),
        &format!("--spool-dir={}", text(&disk)),
    ]);
    let mut live = Vec::new();
    for number in 0..FILES {
        File::create(folder.join(number.to_string())).unwrap();
    }
    let status = wait_for("every event to be somewhere", || {
        live.extend(agent.whole_lines().action("file_create").column("event.id"));
        let status = agent.status();
        let sink = status.row("sinks", "sink", "dead");
        // The agent's start is in flight too.
        let counted = sink.number("in_flight") + sink.number("dropped.file_create") - 1;
        let is_steady = status.row("events", "event", "file_create").number("produced") == FILES;
        (live.len() as u64 == FILES
            && counted == FILES
            && is_steady
            && sink.number("dropped.file_create") > 0)
            .then_some(status)
    });
    let failure = status.row("sinks", "sink", "dead").text("failure");
    assert!(
        failure.contains("connection refused") && failure.contains("no space left"),
        "{failure}"
    );

    let (mut receiver, _) = TcpListener::bind("127.0.0.1:5514").unwrap().accept().unwrap();
    let reader = std::thread::spawn(move || {
        let mut received = String::new();
        receiver.read_to_string(&mut received).map(|_| received)
    });
    let status = agent.settled();
    agent.signal(Signal::TERM);
    assert!(agent.ended().success());
    let received = reader.join().unwrap().unwrap();
    let arrived = received.matches(r#""action":"file_create""#).count() as u64;
    assert!(arrived > 500 && received.contains(live[0].as_str().unwrap()));
    status.row("events", "event", "file_create").has(json!({
        "produced": FILES, "delivered": arrived, "dropped_by.sink": FILES - arrived, "in_flight": 0,
    }));
    status
        .row("sinks", "sink", "stdout")
        .has(json!({ "delivered.file_create": FILES, "spool": null }));
    assert!(status.row("sinks", "sink", "dead").number("spool.retries") > 0);
    assert_eq!(agent.messages().matches("cannot send to dead").count(), 1);
    let messages = agent.messages();
    assert!(messages.contains("its spool had no room") && !messages.contains("--ring-size"));
    shell(&format!("umount {}", text(&disk)));
}

/// The numbers of the files that its alerts are about. Each line must be whole.
fn alerted(log: &Path) -> Vec<u64> {
    let content = fs::read_to_string(log).unwrap();
    assert!(content.is_empty() || content.ends_with('\n'));
    let names = Events::parse(&content).action("file_create").column("file.name");
    names.iter().map(|name| name.as_str().unwrap().parse().unwrap()).collect()
}

fn a_file_outlasts_rotation_stray_signals_and_a_full_disk() {
    let (disk, folder, rules) = (scratch(), scratch(), scratch());
    shell(&format!("mount -t tmpfs -o size=1m,mode=755 disk {0}; mkdir {0}/logs", text(&disk)));
    let rule = format!(
        "title: New\nid: new\nlevel: high\nlogsource:\n  category: file_event\ndetection:\n  \
         selection:\n    TargetFilename|startswith: {}/\n  condition: selection\n",
        text(&folder)
    );
    fs::write(rules.join("new.yml"), rule).unwrap();
    let (log, old) = (disk.join("logs/log"), disk.join("old"));
    let mut agent = Agent::start(&[
        "--events=none",
        "--fold=off",
        &format!("--rules={}", text(&rules)),
        &format!("--output=name=log events=none file:{}", text(&log)),
    ]);
    let wait_for_sink = |what, condition: &dyn Fn(&Value) -> bool| {
        wait_for(what, || condition(agent.status().row("sinks", "sink", "log")).then_some(()));
    };
    let create = |number: u64| drop(File::create(folder.join(number.to_string())).unwrap());
    let deliver = |number| {
        create(number);
        wait_for_sink("its delivery", &|sink| sink.number("alerts_delivered") == number + 1);
    };

    for (number, signal) in (0..).zip([Signal::HUP, Signal::USR1]) {
        deliver(number);
        fs::rename(&log, &old).unwrap();
        agent.signal(signal);
        wait_for("the new file", || log.exists().then_some(()));
        assert_eq!((alerted(&old), alerted(&log)), (vec![number], vec![]));
    }
    // SIGHUP also reloads the rules, whose line must not be in flight below.
    wait_for("the reload", || (agent.status().number("rules.reloads") > 0).then_some(()));
    for signal in [Signal::USR2, Signal::ALARM, Signal::XFSZ, Signal::POWER] {
        agent.signal(signal);
    }
    fs::remove_dir_all(disk.join("logs")).unwrap();
    deliver(2);

    let mut filler = File::create(disk.join("filler")).unwrap();
    while filler.write_all(&[0; 4096]).is_ok() {}
    (3..20).for_each(create);
    wait_for_sink("the disk's refusal", &|sink| {
        sink["failure"].as_str().is_some_and(|it| it.contains("no space left"))
            && sink.number("alerts_delivered") + sink.number("in_flight") == 20
    });
    let delivered = agent.status().number("sinks.0.alerts_delivered");
    assert_eq!(alerted(&log), Vec::from_iter(2..delivered));
    filler.set_len(0).unwrap();
    deliver(20);
    assert_eq!(alerted(&log), Vec::from_iter(2..=20));

    let table = String::from_utf8(agent.command(&["status"]).stdout).unwrap();
    let row = table.lines().find(|line| line.starts_with("log ")).unwrap();
    assert_eq!(
        Vec::from_iter(row.split_whitespace()),
        ["log", "writing", "21", "0", "0", "-", "0"]
    );
    agent.signal(Signal::TERM);
    assert!(agent.ended().success());
    drop(filler);
    shell(&format!("umount {}", text(&disk)));
}
