use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;

use agent_base::distribution::Distribution;
use regex_automata::meta::Regex;

use super::families::MaxProduced;
use super::*;
use crate::enforce::PolicyStatus;
use crate::gate;
use crate::instance::coverage::Coverage;
use crate::instance::losses::Drops;
use crate::monitor::latency::{HookTimes, Report};
use crate::monitor::status::{EventStatus, PoliciesStatus, SinkStatus, Status};
use crate::pipeline::activity::AlertCounts;

fn event(name: &str, coverage: Coverage, produced: u64) -> EventStatus {
    EventStatus {
        event: name.into(),
        coverage,
        produced,
        delivered: 0,
        dropped: 3,
        in_flight: 0,
        dropped_by: Drops { ring_full: 3, ..Drops::default() },
        allowlisted: 0,
        filtered: 0,
    }
}

fn status_with(coverages: &[Coverage]) -> Status {
    Status {
        ready: !coverages.contains(&Coverage::Unavailable),
        events: coverages.iter().map(|&coverage| event("exec", coverage, 10)).collect(),
        ..Status::default()
    }
}

/// A snapshot that gives every metric.
fn snapshot() -> Snapshot {
    let list = vec![PolicyStatus { name: "a\"b\\c\nd".into(), denied: 2, ..Default::default() }];
    let reported = Distribution::exact(vec![100, 200, 255, 256, 50_000_000]);
    Snapshot {
        status: Status {
            policies: Some(PoliciesStatus { list, ..Default::default() }),
            gate: Some(gate::Status { scheduled: Some(Default::default()), ..Default::default() }),
            sinks: vec![SinkStatus { sink: "\x1b[2J,le=\"1e-7\"} 1".into(), ..Default::default() }],
            ..status_with(&[Coverage::Verified])
        },
        latency: Report {
            hooks: vec![HookTimes { hook: "bind".into(), reported, ..Default::default() }],
            hook_to_sink: Some(Distribution::default()),
            ..Report::default()
        },
        alerts: AlertCounts::default(),
    }
}

#[test]
fn buckets_add_up_and_labels_are_escaped() {
    let page = families::render(snapshot().into(), &mut MaxProduced::new()).unwrap();
    let bind = r#"{hook="bind",call="reported""#;
    for line in [
        format!(r#"agent_hook_duration_seconds_bucket{bind},le="0.000000128"}} 1"#),
        format!(r#"agent_hook_duration_seconds_bucket{bind},le="0.000000256"}} 3"#),
        format!(r#"agent_hook_duration_seconds_bucket{bind},le="0.016777216"}} 4"#),
        format!(r#"agent_hook_duration_seconds_bucket{bind},le="+Inf"}} 5"#),
        format!("agent_hook_duration_seconds_sum{bind}}} 0.050000811"),
        r#"agent_events_dropped_total{event="exec",cause="ring_full"} 3"#.into(),
        r#"agent_policy_violations_total{policy="a\"b\\c\nd",action="denied"} 2"#.into(),
        "agent_sink_up{sink=\"\u{fffd}[2J,le=\\\"1e-7\\\"} 1\"} 1".into(),
        "# TYPE agent_events_total counter".into(),
        "agent_ready 1".into(),
    ] {
        assert!(page.lines().any(|it| it == line), "{line} in {page}");
    }
}

#[test]
fn a_counter_does_not_fall_when_an_event_is_filtered_out_late() {
    let mut max_produced = MaxProduced::new();
    for (produced, shown) in [(10, 10), (8, 10), (11, 11)] {
        let mut snapshot = snapshot();
        snapshot.status.events[0].produced = produced;
        let line = format!("agent_events_total{{event=\"exec\"}} {shown}\n");
        assert!(
            families::render(snapshot.into(), &mut max_produced).unwrap().contains(&line),
            "{line}"
        );
    }
}

fn metrics_named_in(text: &str) -> BTreeSet<&str> {
    let name = Regex::new(r"(?-u)\b(agent|process)_[a-z_]+").unwrap();
    let family = |name| {
        let suffixes = ["_bucket", "_sum", "_count"];
        suffixes.iter().find_map(|suffix| str::strip_suffix(name, suffix)).unwrap_or(name)
    };
    name.find_iter(text).map(|found| family(&text[found.range()])).collect()
}

#[test]
fn the_dashboard_and_the_alerts_name_real_metrics_and_the_manual_all_of_them() {
    let page = families::render(snapshot().into(), &mut MaxProduced::new()).unwrap();
    let exported = metrics_named_in(&page);
    for text in [
        include_str!("../../../../deploy/monitoring/dashboard.json"),
        include_str!("../../../../deploy/monitoring/alerts.yml"),
        include_str!("../../../../deploy/monitoring/alerts.test.yml"),
    ] {
        let named = metrics_named_in(text);
        assert!(named.len() > 5 && named.is_subset(&exported), "{:?}", &named - &exported);
    }
    assert_eq!(metrics_named_in(include_str!("../../../../docs/monitoring.md")), exported);
}

/// An endpoint on loopback. The test plays its event loop.
fn endpoint(stall_limit: Duration) -> Endpoint {
    Endpoint::with_stall_limit("0".parse().unwrap(), stall_limit).unwrap()
}

fn exchange(address: SocketAddr, request: &[u8]) -> (u16, String) {
    let mut server = TcpStream::connect(address).unwrap();
    let mut response = String::new();
    server.write_all(request).and_then(|()| server.read_to_string(&mut response)).unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
}

fn get(address: SocketAddr, path: &str) -> (u16, String) {
    exchange(address, format!("GET {path} HTTP/1.1\r\nHost: a\r\n\r\n").as_bytes())
}

/// The status codes of `/healthz` and `/readyz`, once the body starts with `word`.
fn codes_once_it_says(address: SocketAddr, word: &str) -> [u16; 2] {
    assert!((0..50).any(|_| get(address, "/healthz").1.starts_with(word)), "it never said {word}");
    ["/healthz", "/readyz"].map(|path| get(address, path).0)
}

/// Answers every request while `act` runs. Returns how many there were.
fn answering(endpoint: &mut Endpoint, coverages: &[Coverage], act: impl FnOnce() + Send) -> usize {
    endpoint.set_started();
    thread::scope(|scope| {
        let (client, mut answered) = (scope.spawn(act), 0);
        while !client.is_finished() {
            let request = endpoint.requests.try_recv();
            answered += usize::from(request.is_ok());
            match request {
                Ok(Request::Health(reply)) => drop(reply.send(Health::of(&status_with(coverages)))),
                Ok(Request::Snapshot(reply)) => drop(reply.send(Some(snapshot().into()))),
                Err(_) => thread::sleep(Duration::from_millis(5)),
            }
        }
        answered
    })
}

#[test]
fn probes_tell_starting_from_ready_from_degraded_from_blind() {
    use Coverage::{Attached, Unavailable, Verified};
    let mut endpoint = endpoint(STALL_LIMIT);
    let address = endpoint.address;
    assert_eq!(codes_once_it_says(address, "starting"), [200, 503]);
    assert_eq!(get(address, "/metrics").0, 503);
    for (coverages, word, codes) in [
        ([Verified, Attached], "ready", [200, 200]),
        ([Verified, Unavailable], "running, but", [200, 503]),
        ([Attached, Unavailable], "blind", [503, 503]),
    ] {
        answering(&mut endpoint, &coverages, || {
            assert_eq!(codes_once_it_says(address, word), codes);
        });
    }
    drop(endpoint);
    assert_eq!(codes_once_it_says(address, "stopping"), [503, 503]);
}

#[test]
fn a_busy_loop_passes_and_a_stalled_one_fails() {
    for (limit, word, code) in
        [(STALL_LIMIT, "ready", 200), (Duration::from_secs(2), "stalled", 503)]
    {
        let mut endpoint = endpoint(limit);
        let address = endpoint.address;
        let is_ready = || assert_eq!(codes_once_it_says(address, "ready"), [200, 200]);
        answering(&mut endpoint, &[Coverage::Verified], is_ready);
        assert_eq!(codes_once_it_says(address, word), [code, code]);
        assert_eq!(endpoint.requests.len(), 1);
        answering(&mut endpoint, &[Coverage::Verified], is_ready);
    }
}

#[test]
fn idle_clients_keep_no_one_out_and_concurrent_scrapes_share_requests() {
    const CLIENTS: usize = 24;
    let mut endpoint = endpoint(STALL_LIMIT);
    let address = endpoint.address;
    let mut idle: Vec<_> =
        (0..http::MAX_CLIENTS + 8).map(|_| TcpStream::connect(address).unwrap()).collect();
    idle.iter_mut().skip(8).for_each(|client| client.write_all(b"GET /met").unwrap());
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    let scrape = || {
        let (code, page) = get(address, "/metrics?any=query");
        assert!(code == 200 && page.contains("\nagent_ready 1\n"), "{code} {page}");
    };
    let requests = answering(&mut endpoint, &[], || {
        thread::scope(|scope| (0..CLIENTS).for_each(|_| drop(scope.spawn(scrape))));
    });
    assert!(requests < CLIENTS, "{requests}");
}

#[test]
fn bad_requests_get_their_codes() {
    let endpoint = endpoint(STALL_LIMIT);
    let endless = format!("GET /{}", "a".repeat(8187));
    for (request, code) in [
        ("GET / HTTP/1.1\r\n\r\n", 404),
        ("POST /metrics HTTP/1.1\r\n\r\n", 405),
        ("\x16\x03\x01", 400),
        (&endless, 400),
    ] {
        assert_eq!(exchange(endpoint.address, request.as_bytes()).0, code, "{request:.20}");
    }
    assert_eq!(exchange(endpoint.address, b"HEAD /healthz HTTP/1.0\r\n\r\n"), (200, String::new()));
    let taken = Endpoint::listen(ListenAddress(endpoint.address)).err().unwrap().to_string();
    assert!(taken.contains("already in use") && taken.contains("--metrics"), "{taken}");
}
