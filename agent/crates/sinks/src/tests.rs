//! Reading a sink's settings, and what sinks do with real events.

use std::fs;
use std::net::TcpListener;
use std::path::Path;
use std::sync::Arc;

use agent_common::kind::Kind;
use agent_event::enrich::Enricher;
use agent_event::{Alert, Event, Host, Id, Level, RuleInfo};
use agent_testing::records::{self, key};
use serde_json::Value;

use super::*;
use crate::destination::{Address, Protocol, SyslogSocket};

fn protocol(text: &str) -> Protocol {
    let Destination::Remote(remote) = text.parse().unwrap() else { panic!("{text} is local") };
    remote.protocol
}

fn at(host: &str, port: u16) -> Address {
    Address { host: host.into(), port }
}

#[derive(serde::Deserialize)]
struct File {
    #[serde(rename = "output", deserialize_with = "OutputArg::list")]
    _outputs: Vec<OutputArg>,
}

#[test]
fn all_that_follows_file_is_still_its_path() {
    for path in ["/a b", "/a?rotate=1M", "a=b,c#d", "///x", "/x rotate=1M", "//u:p@h"] {
        assert_eq!(format!("file:{path}").parse(), Ok(Spec::from(Destination::File(path.into()))));
    }
}

#[test]
fn urls_have_usual_ports() {
    assert_eq!(protocol("syslog://logs"), Protocol::Syslog(SyslogSocket::Tcp(at("logs", 514))));
    assert_eq!(
        protocol("syslog+tls://[::1]"),
        Protocol::Syslog(SyslogSocket::Tcp(at("::1", 6514)))
    );
    assert_eq!(
        protocol("syslog:///dev/log"),
        Protocol::Syslog(SyslogSocket::Local("/dev/log".into()))
    );
    let (server, target) = (at("h", 443), "/?a=b".into());
    assert_eq!(protocol("https://h?a=b"), Protocol::Http { server, target });
    let brokers = vec![at("a", 9092), at("b", 1)];
    assert_eq!(protocol("kafka://a,b:1/t.x"), Protocol::Kafka { brokers, topic: "t.x".into() });
}

#[test]
fn keywords_may_have_any_case() {
    for text in [
        "Format=JSON ALERTS=High Events=ALL STDOUT",
        "Rotate=1M FILE:/x",
        "Spool=OFF Framing=Octets SYSLOG://h",
    ] {
        let lower = text.to_lowercase().replace("1m", "1M").parse::<Spec>().unwrap();
        assert_eq!(text.parse(), Ok(lower));
    }
}

#[test]
fn syslog_has_newlines_without_tls_and_counts_with_it() {
    use network::settings::Framing::{Newline, Octets};
    let sinks = [
        "syslog://h",
        "syslog+tls://h",
        "framing=octets syslog://h",
        "framing=newline syslog+tls://h",
    ];
    let framings = sinks.map(|text| text.parse::<Spec>().unwrap().network.framing);
    assert_eq!(framings, [Newline, Octets, Octets, Newline]);
}

#[test]
fn a_key_in_a_path_is_left_out_of_the_name_and_ordinary_paths_are_not() {
    let name = |path: &str| format!("https://h/{path}").parse::<Spec>().unwrap().name;
    for key in ["Zq3xKp9wLm2vBn7cRt5yHd8s", "0b1e6c2a-77d4-4f0e-9c55-3a8e1d2f6b90", "in;k=v"] {
        assert!(name(&format!("v1/{key}")).starts_with("https://h/v1/redacted-"), "{key}");
    }
    assert_ne!(name("Zq3xKp9wLm2vBn7cRt5yHd8s"), name("Zq3xKp9wLm2vBn7cRt5yHd8t"));
    for path in ["services/collector/raw", "logs-security-events-production-2026/_doc", ""] {
        assert_eq!(name(path), format!("https://h/{path}"));
    }
}

#[test]
fn a_bad_sink_is_explained_and_no_secret_is_repeated() {
    for (text, mention) in [
        ("https://me:hunter2@h/", "no credentials"),
        ("https://me:12/hunter2@h/", "no credentials"),
        ("https://h/?x=1&API_KEY=hunter2", "no credentials"),
        ("amqp://me:hunter2@h", "no credentials"),
        ("me:hunter2@h", "unknown output"),
        ("https://me:hunter2/", "bad host or port"),
        ("https://h/ token=hunter2", "settings go before"),
        ("kafka://h/t?pw=hunter2", "settings go before"),
        ("user=me password=hunter2 https://h/?x=hunter2", "password-file"),
        ("pw=hunter2 https://h", "unknown setting `pw`, expected name, events"),
        ("user=me https://h", "password-file"),
        ("user=me password-env=A kafka://h/t", "sasl"),
        ("kafka://h", "needs a topic"),
        ("syslog://h:0", "bad host or port"),
        ("ca-file=/ca kafka://h/t", "kafka+tls://"),
        ("format=text https://h", "unknown setting `format`"),
        ("rotate=1M stdout", "unknown setting `rotate`"),
        ("rotate=1 file:/x", "at least 64K"),
        ("keep=2 file:/x", "needs `rotate`"),
        ("alerts=grave stdout", "critical"),
        ("events=exec,conect stdout", "unknown event `conect`"),
        ("name=a name=b stdout", "twice"),
        ("alerts=high", "unknown output"),
        ("framing=octets syslog+udp://h", "only for syslog over TCP"),
        ("framing=lines syslog://h", "expected newline, octets"),
        ("x=y https://h/hook/hunter2hunter2hunter2", "https://h/hook/redacted-"),
    ] {
        let error = text.parse::<Spec>().unwrap_err();
        assert!(error.contains(mention) && !error.contains("hunter2"), "{text}: {error}");
        let in_file = serde_saphyr::from_str::<File>(&format!(
            "
output:
  - '{text}'
"
        ))
        .err()
        .unwrap();
        assert_eq!(in_file.location().map(|it| it.line()), Some(3));
        let error = in_file.without_snippet().to_string();
        assert!(error.contains(mention) && !error.contains("hunter2"), "{text}: {error}");
    }
}

#[test]
fn each_instance_has_its_own_spool() {
    let of = |state_dir: &str| default_spool_dir(state_dir.as_ref(), "/run/agent".as_ref());
    assert_eq!(of("/run/agent/"), Path::new("/var/lib/agent/spool"));
    assert!(of("/run/a-b").to_string_lossy().starts_with("/var/lib/agent/spool-run-a-b-"));
    assert_ne!(of("/run/a-b"), of("/run/a/b"));
}

/// An exec, and a create.
fn two_events() -> [Event; 2] {
    let (mut enricher, mut events) = (Enricher::new(Host::default()), Vec::new());
    let exec = records::exec(key(7, 1), key(0, 0), "/usr/bin/sh", &["sh"]);
    for record in [exec, records::create(key(7, 1), "/tmp/x")] {
        enricher.accept(&record, &mut |event| events.push(event.clone()));
    }
    events.try_into().unwrap()
}

fn alert(level: Level) -> Alert {
    let (author, description, license) = (None, None, None);
    let (id, title, references, tags) = ("r".into(), "r".into(), Vec::new(), Vec::new());
    let origin = "r.yml".into();
    let rule =
        RuleInfo { id, title, author, level, description, license, references, tags, origin };
    Alert { rule: rule.into(), count: 1, is_repeat: false, measured: None, kill: None }
}

/// `DIR` stands for the folder.
fn open(folder: &Path, specs: &[&str]) -> Result<Vec<Sink>, OpenError> {
    let parse = |text: &&str| text.replace("DIR", &folder.to_string_lossy()).parse().unwrap();
    let (specs, backpressure) = (Vec::from_iter(specs.iter().map(parse)), Backpressure::Alone);
    Sink::open_all(
        &specs,
        &SinkOptions { format: None, spool_dir: folder, backpressure, on_closed: Arc::default() },
    )
}

fn read(path: impl AsRef<Path>) -> Vec<Value> {
    let text = fs::read_to_string(path).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn each_sink_gets_what_its_filter_takes_under_the_same_ids() {
    let folder = tempfile::tempdir().unwrap();
    let specs = [
        "file:DIR/all",
        "events=exec alerts=none file:DIR/exec",
        "events=none alerts=high file:DIR/high",
    ];
    let (mut sinks, events, mut id) =
        (open(folder.path(), &specs).unwrap(), two_events(), Id::ZERO);
    for event in &events {
        id.advance();
        sinks.iter_mut().for_each(|sink| sink.event(event, &id));
    }
    for level in [Level::Medium, Level::High, Level::Critical] {
        id.advance();
        sinks.iter_mut().for_each(|sink| sink.alert(&events[0], &alert(level), &id));
    }
    Sink::finish(&mut sinks);
    let id_of = |line: &Value| line["event"]["id"].as_str().unwrap().parse::<u64>().unwrap();
    let ids = |name| Vec::from_iter(read(folder.path().join(name)).iter().map(id_of));
    assert_eq!(["all", "exec", "high"].map(ids), [vec![1, 2, 3, 4, 5], vec![1], vec![4, 5]]);
}

#[test]
fn a_rotating_file_keeps_the_newest_whole_lines_within_its_size() {
    let folder = tempfile::tempdir().unwrap();
    let mut sinks = open(folder.path(), &["rotate=64K keep=2 file:DIR/log.jsonl"]).unwrap();
    let ([event, _], mut id) = (two_events(), Id::ZERO);
    for _ in 0..1000 {
        id.advance();
        sinks[0].event(&event, &id);
        sinks[0].flush();
        Sink::finish(&mut sinks);
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);
    let paths = ["log.jsonl.2", "log.jsonl.1", "log.jsonl"].map(|name| folder.path().join(name));
    let sizes = paths.each_ref().map(|path| fs::metadata(path).unwrap().len());
    assert!(sizes.iter().all(|&size| size <= 65536) && sizes[0] > 60_000, "{sizes:?}");
    let lines = paths.iter().flat_map(read);
    let ids = Vec::from_iter(
        lines.map(|it| it["event"]["id"].as_str().unwrap().parse::<usize>().unwrap()),
    );
    assert_eq!(ids, Vec::from_iter(1001 - ids.len()..=1000));
    assert!(matches!(
        open(folder.path(), &["rotate=1M file:/dev/null"]),
        Err(OpenError::NotRegular(_))
    ));
}

#[test]
fn a_receiver_that_never_answers_costs_only_its_own_sink_and_every_line_is_counted() {
    let (folder, deaf) = (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    // Not HTTP, which would go through a proxy if the environment names one.
    let url = format!("kafka://{}/topic", deaf.local_addr().unwrap());
    let specs = [&format!("spool=1M {url}"), &format!("name=b spool=off {url}"), "file:DIR/live"];
    let (mut sinks, [event, _]) = (open(folder.path(), &specs).unwrap(), two_events());
    for _ in 0..50 {
        for sink in &mut sinks {
            (0..100).for_each(|_| sink.event(&event, &Id::ZERO));
            sink.flush();
            sink.queue.wait_until_written();
        }
    }
    sinks.iter_mut().for_each(|sink| sink.alert(&event, &alert(Level::Low), &Id::ZERO));
    Sink::finish(&mut sinks);
    let [spooled, in_memory, live] = [0, 1, 2].map(|index| sinks[index].stats());
    let Tally { delivered, dropped, queued, .. } = spooled.tallies[Kind::Exec as usize];
    assert!(delivered == 0 && dropped > 0 && queued > 0 && dropped + queued == 5000);
    assert_eq!(spooled.tallies[ALERTS], Tally { delivered: 0, dropped: 0, queued: 1, filtered: 0 });
    assert!(spooled.failure.unwrap().contains("its spool is full"));
    assert_eq!(
        in_memory.tallies[Kind::Exec as usize],
        Tally { delivered: 0, dropped: 5000, queued: 0, filtered: 0 }
    );
    assert_eq!((live.failure, read(folder.path().join("live")).len()), (None, 5001));
}
