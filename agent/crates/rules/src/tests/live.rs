//! A live event and its recording must look the same to rules, and give the same alert.

use agent_common::kind::Kind;
use agent_event::enrich::Enricher;
use agent_event::json::JsonWriter;
use agent_event::{Detail, Event, Finding, Host, Id};
use agent_testing::records::{self, CGROUP_ID, DIRECTORY_ID, key};
use serde_json::json;

use super::*;
use crate::field::FieldId;

fn events() -> Vec<Event> {
    let (mut enricher, mut events) = (Enricher::new(Host::default()), Vec::new());
    let records = [
        records::announcement(Kind::Place, DIRECTORY_ID, "/srv"),
        records::announcement(
            Kind::Cgroup,
            CGROUP_ID,
            &format!("/docker-{}.scope", "a".repeat(64)),
        ),
        records::exec(key(7, 1), key(0, 0), "/usr/bin/sh", &["sh", "", "a b"]),
        records::fork(key(8, 1), key(7, 1)),
        records::exec(key(8, 2), key(7, 1), "/usr/bin/nc", &[&b"nc"[..], b"\xff\"", b""]),
        records::create(key(8, 2), b"/tmp/\xfe"),
        records::connect(key(8, 2), "[::ffff:10.0.0.1]:80".parse().unwrap()),
        records::result(8, Kind::Connect, -libc::ECONNREFUSED),
        // Of a process whose exec was lost.
        records::exit(key(9, 1), 9),
    ];
    records
        .iter()
        .for_each(|record| _ = enricher.accept(record, &mut |event| events.push(event.clone())));
    let finding = Finding { check: "hidden_module", subject: "x".into(), address: None };
    events.push(enricher.own_event(Kind::Rootkit, 0, Detail::Rootkit(finding)));
    assert_eq!(events.len(), 6);
    events
}

fn line(write: impl FnOnce(&mut JsonWriter, &mut Vec<u8>)) -> Value {
    let mut line = Vec::new();
    write(&mut JsonWriter::new(), &mut line);
    serde_json::from_slice(&line).unwrap()
}

#[test]
fn every_field_has_the_same_values() {
    let (mut of_live, mut of_recorded) = (FieldCache::default(), FieldCache::default());
    for event in events() {
        let recorded = event_at(0, line(|writer, out| writer.event(out, &event, &Id::ZERO)));
        let (mut live, mut recorded) = (of_live.begin(&event), of_recorded.begin(&recorded));
        for field in FieldId::all() {
            let [live, recorded] =
                [live.values(field, false), recorded.values(field, false)].map(|values| {
                    (
                        values.has_null,
                        values.iter().map(|it| it.escape_ascii().to_string()).collect::<Vec<_>>(),
                    )
                });
            assert_eq!(live, recorded, "{} of {:?}", field.spec().name, event.kind);
        }
    }
}

#[test]
fn an_alert_is_its_event_with_the_rule() {
    let about = "author: A \"B\"\nlevel: high\ntags: [attack.credential_access, attack.t1059.004, attack.g0001]\n";
    let set = valid(&(rule("r", "process_creation", "{Image|endswith: /nc}") + about));
    let (mut detector, mut alerts) = (Detector::new(set.into(), Duration::ZERO), Vec::new());
    let events = events();
    events.iter().for_each(|event| detector.detect(event, &mut alerts));
    let [alert] = &alerts[..] else { panic!("{alerts:?}") };

    let mut expected = line(|writer, out| writer.event(out, &events[1], &Id::ZERO));
    let replayed = JsonWriter::new().recorded_alert(&expected, alert, &Id::ZERO);
    expected["event"]["kind"] = "alert".into();
    expected["event"]["severity"] = 73.into();
    expected["rule"] =
        json!({ "id": "r", "name": "r", "author": "A \"B\"", "level": "high", "ruleset": "r.yml" });
    expected["tags"] = json!(["attack.credential_access", "attack.t1059.004", "attack.g0001"]);
    expected["threat"] = json!({
        "framework": "MITRE ATT&CK",
        "tactic": { "id": ["TA0006"], "name": ["Credential Access"] },
        "technique": { "id": ["T1059"], "subtechnique": { "id": ["T1059.004"] } },
    });
    expected["alert"] = json!({ "count": 1 });
    assert_eq!(replayed, expected);
    let parent = expected["process"]["parent"].clone();
    expected["process"]["ancestors"][0]["args"] = parent["args"].clone();
    expected["process"]["ancestors"][0]["user"] = parent["user"].clone();
    assert_eq!(line(|writer, out| writer.alert(out, &events[1], alert, &Id::ZERO)), expected);
}
