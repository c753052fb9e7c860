//! The protocols of log stores: where each takes lines, how it wants them, and what its replies mean.

use std::borrow::Cow;
use std::collections::BTreeMap;

use agent_base::escape::append;
use serde::Deserialize;
use serde_json::{Value, json};
use ureq::http::StatusCode;

use crate::network::transport::host_name;
use crate::severity;
use crate::spool::Record;

/// A data stream that the shipped index template covers.
const DEFAULT_INDEX: &str = "logs-agent-default";
/// Loki's status for a tenant whose lines it discards.
const LOKI_BLOCKED: u16 = 260;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Api {
    #[default]
    Jsonl,
    Elasticsearch,
    Splunk,
    Loki,
    Otlp,
}

/// What a 2xx response comes to.
#[derive(Debug, PartialEq)]
pub enum Reply {
    Accepted,
    /// As if the whole request had got this status. The text says why.
    Refused(StatusCode, String),
    /// The receiver has dropped this many lines, without telling which.
    Dropped(u64, String),
    /// It is not from such a receiver.
    Foreign,
}

/// What the envelopes need of a line.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Line<'a> {
    #[serde(rename = "@timestamp")]
    time: Option<&'a str>,
    #[serde(borrow)]
    event: About<'a>,
    host: Host,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct About<'a> {
    #[serde(borrow)]
    id: Option<Cow<'a, str>>,
    kind: Option<Cow<'a, str>>,
    action: Option<Cow<'a, str>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Host {
    name: Option<String>,
}

/// A line, parsed.
struct Entry<'a> {
    record: &'a Record<'a>,
    /// The line's own, so that a line that is sent again has the same.
    wall_ns: i128,
    about: About<'a>,
    host: String,
    /// Always a JSON object, since one line that isn't would spoil the whole request.
    json: Cow<'a, str>,
}

impl<'a> Entry<'a> {
    fn of(record: &'a Record<'a>) -> Self {
        let (line, json) =
            (serde_json::from_slice(&record.text), String::from_utf8_lossy(&record.text));
        let json = if line.is_ok() { json } else { json!({ "message": json }).to_string().into() };
        let Line { time, event, host } = line.unwrap_or_default();
        let time = time.and_then(|it| it.parse::<jiff::Timestamp>().ok());
        let wall_ns = time.map_or(record.wall_ns.into(), |it| it.as_nanosecond());
        Self { record, wall_ns, about: event, host: host.name.unwrap_or_else(host_name), json }
    }

    fn kind(&self) -> &str {
        self.about.kind.as_deref().unwrap_or("event")
    }
}

impl Api {
    pub const ALL: [Self; 5] =
        [Self::Jsonl, Self::Elasticsearch, Self::Splunk, Self::Loki, Self::Otlp];

    pub fn name(self) -> &'static str {
        ["jsonl", "elasticsearch", "splunk", "loki", "otlp"][self as usize]
    }

    /// Completes a URL's path. One that ends as the API's does is left alone, and any other is a base.
    pub fn target(self, given: &str) -> String {
        let (path, query) = given.split_at(given.find('?').unwrap_or(given.len()));
        let base = path.trim_end_matches('/');
        let (own, is_whole) = match self {
            Self::Jsonl => return given.into(),
            Self::Elasticsearch => ("/_bulk", base.ends_with("/_bulk")),
            Self::Splunk => ("/services/collector/event", base.contains("/services/collector")),
            Self::Loki => ("/loki/api/v1/push", base.ends_with("/push")),
            Self::Otlp => ("/v1/logs", base.ends_with("/logs")),
        };
        format!("{base}{}{query}", if is_whole { "" } else { own })
    }

    /// The index that each line names: the given one, or else a default unless the URL has one.
    pub fn index(self, given: Option<&str>, target: &str) -> Option<String> {
        let needs_one = self == Self::Elasticsearch && target.starts_with("/_bulk");
        given.or(needs_one.then_some(DEFAULT_INDEX)).map(Into::into)
    }

    pub fn content_type(self) -> &'static str {
        match self {
            Self::Jsonl | Self::Elasticsearch => "application/x-ndjson",
            Self::Splunk | Self::Loki | Self::Otlp => "application/json",
        }
    }

    /// The scheme that a token has in `Authorization`.
    pub fn scheme(self) -> &'static str {
        match self {
            Self::Elasticsearch => "ApiKey",
            Self::Splunk => "Splunk",
            Self::Jsonl | Self::Loki | Self::Otlp => "Bearer",
        }
    }

    /// Whether the body of a 2xx response has to be read.
    pub fn answers_in_body(self) -> bool {
        !matches!(self, Self::Jsonl | Self::Loki)
    }

    pub fn body(self, records: &[Record], index: Option<&str>) -> Vec<u8> {
        let entries = records.iter().map(Entry::of);
        match self {
            Self::Jsonl => {
                Vec::from_iter(records.iter().flat_map(|it| [&*it.text, b"\n"])).concat()
            }
            Self::Elasticsearch => bulk(entries, index),
            Self::Splunk => collector(entries, index),
            Self::Loki => push(entries).to_string().into(),
            Self::Otlp => export(entries).to_string().into(),
        }
    }

    pub fn reply(self, status: StatusCode, body: &[u8]) -> Reply {
        let json = || serde_json::from_slice::<Value>(body).unwrap_or_default();
        let text = || String::from_utf8_lossy(body).into_owned();
        match self {
            Self::Elasticsearch => bulk_reply(&json()),
            Self::Splunk => match json()["code"].as_u64() {
                Some(0) => Reply::Accepted,
                Some(_) => Reply::Refused(StatusCode::BAD_REQUEST, text()),
                None => Reply::Foreign,
            },
            Self::Loki if status == LOKI_BLOCKED => Reply::Refused(status, text()),
            Self::Otlp => export_reply(&json()["partialSuccess"]),
            Self::Jsonl | Self::Loki => Reply::Accepted,
        }
    }
}

/// Only `create` works on a data stream, and it refuses an id that is there already.
fn bulk<'a>(entries: impl Iterator<Item = Entry<'a>>, index: Option<&str>) -> Vec<u8> {
    let mut out = Vec::new();
    for Entry { about, json, .. } in entries {
        let members = [("_index", index), ("_id", about.id.as_deref())];
        let action = Value::from_iter(members.into_iter().filter(|it| it.1.is_some()));
        append(&mut out, format_args!("{{\"create\":{action}}}\n{json}\n"));
    }
    out
}

fn bulk_reply(reply: &Value) -> Reply {
    let Some(has_errors) = reply["errors"].as_bool() else { return Reply::Foreign };
    let items = reply["items"].as_array().into_iter().flatten().filter(|_| has_errors);
    let failures = items.filter_map(|item| {
        let item = item.as_object()?.values().next()?;
        let status = StatusCode::from_u16(item["status"].as_u64()?.try_into().ok()?).ok()?;
        (!status.is_success() && status != StatusCode::CONFLICT).then_some((status, &item["error"]))
    });
    // A failure that passes comes first, so that no line is blamed while the cluster is busy.
    match failures.min_by_key(|(status, _)| *status == StatusCode::BAD_REQUEST) {
        Some((status, error)) => Reply::Refused(status, error.to_string()),
        None => Reply::Accepted,
    }
}

fn collector<'a>(entries: impl Iterator<Item = Entry<'a>>, index: Option<&str>) -> Vec<u8> {
    let (mut out, index) = (Vec::new(), index.map(|it| format!(r#""index":{},"#, json!(it))));
    for Entry { wall_ns, host, json, .. } in entries {
        let (micros, host, index) = (wall_ns.max(0) / 1000, json!(host), index.as_deref());
        append(
            &mut out,
            format_args!(
                r#"{{"time":{}.{:06},"host":{host},"#,
                micros / 1_000_000,
                micros % 1_000_000
            ),
        );
        append(
            &mut out,
            format_args!(
                r#"{}"source":"agent","sourcetype":"agent:json","#,
                index.unwrap_or_default()
            ),
        );
        append(&mut out, format_args!("\"event\":{json}}}\n"));
    }
    out
}

/// Alerts have a stream of their own. They overtake events after an outage, and Loki refuses a line
/// that is far behind its stream's newest.
fn push<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Value {
    let mut streams = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        let value = json!([entry.wall_ns.to_string(), entry.json]);
        streams.entry((entry.kind().to_owned(), entry.host)).or_default().push(value);
    }
    let stream = |((kind, host), values)| json!({ "stream": { "service_name": "agent", "host": host, "kind": kind }, "values": values });
    json!({ "streams": Vec::from_iter(streams.into_iter().map(stream)) })
}

fn export<'a>(entries: impl Iterator<Item = Entry<'a>>) -> Value {
    let attributes = |pairs: &[(&str, Option<&str>)]| {
        let one = |&(key, text): &(_, Option<_>)| {
            Some(json!({ "key": key, "value": { "stringValue": text? } }))
        };
        Vec::from_iter(pairs.iter().filter_map(one))
    };
    let mut by_host = BTreeMap::<_, Vec<_>>::new();
    for entry in entries {
        let (number, name) = severity::in_opentelemetry(entry.record.severity);
        let about = [
            ("log.record.uid", entry.about.id.as_deref()),
            ("event.kind", Some(entry.kind())),
            ("event.action", entry.about.action.as_deref()),
        ];
        let record = json!({
            "timeUnixNano": entry.wall_ns.to_string(), "severityNumber": number, "severityText": name,
            "body": { "stringValue": entry.json }, "attributes": attributes(&about),
        });
        by_host.entry(entry.host).or_default().push(record);
    }
    let resource = |(host, records): (String, _)| {
        json!({
            "resource": { "attributes": attributes(&[("service.name", Some("agent")), ("host.name", Some(&host))]) },
            "scopeLogs": [{ "scope": { "name": "agent", "version": env!("CARGO_PKG_VERSION") }, "logRecords": records }],
        })
    };
    json!({ "resourceLogs": Vec::from_iter(by_host.into_iter().map(resource)) })
}

fn export_reply(partial: &Value) -> Reply {
    // In JSON, protobuf writes a 64-bit number as a string, and reads either.
    let count = &partial["rejectedLogRecords"];
    match count.as_u64().or_else(|| count.as_str()?.parse().ok()) {
        None | Some(0) => Reply::Accepted,
        Some(count) => {
            Reply::Dropped(count, partial["errorMessage"].as_str().unwrap_or_default().into())
        }
    }
}

#[cfg(test)]
#[test]
fn a_path_is_completed_unless_it_is_whole() {
    for (api, given, target) in [
        (Api::Jsonl, "/", "/"),
        (Api::Elasticsearch, "/", "/_bulk"),
        (Api::Elasticsearch, "/own/?pipeline=p", "/own/_bulk?pipeline=p"),
        (Api::Elasticsearch, "/own/_bulk", "/own/_bulk"),
        (Api::Splunk, "/services/collector", "/services/collector"),
        (Api::Loki, "/", "/loki/api/v1/push"),
        (Api::Otlp, "/otlp", "/otlp/v1/logs"),
        (Api::Otlp, "/v1/logs/", "/v1/logs"),
    ] {
        assert_eq!(api.target(given), target);
    }
}
