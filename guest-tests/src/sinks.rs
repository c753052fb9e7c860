//! Network sinks under `agent run`. The host's tests have the real receivers.

use std::fs::File;
use std::io::Read;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::json;

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        fault_17_a_dead_sink_on_a_full_disk_spares_a_live_one_and_catches_up in NO_LSM,
    ]
}

fn fault_17_a_dead_sink_on_a_full_disk_spares_a_live_one_and_catches_up() {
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
        let counted = sink.number("in_flight") + sink.number("dropped.file_create");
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
    shell(&format!("umount {}", text(&disk)));
}
