//! The protocols of log stores, against mocks that follow their documentation, and against OpenSearch.

use crate::http::Server;
use crate::*;

macro_rules! ok {
    ($body:literal) => {
        concat!("HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n", $body)
    };
}

/// Of `2026-01-31T12:00:00Z`, the time of every exec here.
const SECONDS: u64 = 1_769_860_800;

fn values(body: &str) -> Vec<Value> {
    serde_json::Deserializer::from_str(body).into_iter().map(Result::unwrap).collect()
}

pub fn elasticsearch_gets_ids_and_its_item_errors_count(folder: &Path) {
    let [port] = free_ports();
    let server = Server::start(port, None, |earlier, body| match earlier {
        0 => {
            ok!(r#"{"errors":true,"items":[{"create":{"status":400}},{"create":{"status":429}}]}"#)
        }
        1 => ok!("<html>Sign in</html>"),
        _ if body.contains("black") => {
            ok!(
                r#"{"errors":true,"items":[{"create":{"status":400,"error":{"type":"document_parsing_exception"}}}]}"#
            )
        }
        _ => {
            ok!(r#"{"errors":true,"items":[{"create":{"status":409}},{"create":{"status":201}}]}"#)
        }
    });
    let sink = format!("api=elasticsearch token-file=secret http://127.0.0.1:{port}");
    let recording = execs(0..3) + &exec(3, "black") + &execs(4..8);
    let messages = ends(
        &mut replay_command(folder, PATIENTLY, &sink, &recording),
        1,
        "7 alerts delivered, 1 dropped",
    );
    assert!(
        messages.contains("429 Too Many") && messages.contains("document_parsing_exception"),
        "{messages}"
    );
    let requests = server.requests();
    assert!(
        requests[0].head.starts_with("POST /_bulk ")
            && requests[2].body.starts_with(&requests[0].body)
    );
    requests[0].has("authorization: ApiKey hunter2-file");
    let sent = values(&requests[0].body);
    assert_eq!(
        sent[0],
        json!({ "create": { "_index": "logs-agent-default", "_id": sent[1]["event"]["id"] } })
    );
}

pub fn splunk_gets_each_line_in_an_envelope(folder: &Path) {
    let [port] = free_ports();
    let server = Server::start(port, None, |earlier, _| match earlier {
        0 => {
            "HTTP/1.1 503 Busy\r\nConnection: close\r\n\r\n{\"text\":\"Server is busy\",\"code\":9}"
        }
        _ => ok!(r#"{"text":"Success","code":0}"#),
    });
    delivers(
        folder,
        &format!("api=splunk index=linux token-file=secret http://127.0.0.1:{port}"),
        &execs(0..2),
    );
    let request = server.requests().remove(1);
    assert!(request.head.starts_with("POST /services/collector/event "));
    request.has("authorization: Splunk hunter2-file");
    let sent = values(&request.body).remove(0);
    assert_eq!(
        json!([sent["time"], sent["index"], sent["event"]["rule"]["id"]]),
        json!([SECONDS as f64, "linux", "tea"])
    );
}

pub fn loki_gets_streams_of_lines_within_its_limit(folder: &Path) {
    let [port] = free_ports();
    let server = Server::start(port, None, |earlier, _| match earlier {
        0 => "HTTP/1.1 260 Blocked\r\nContent-Length: 0\r\n\r\n",
        _ => "HTTP/1.1 204 No Content\r\n\r\n",
    });
    delivers(folder, &format!("api=loki http://127.0.0.1:{port}"), &exec(7, &"x".repeat(300_000)));
    let request = server.requests().remove(1);
    assert!(request.head.starts_with("POST /loki/api/v1/push "));
    request.has("content-type: application/json");
    let stream = values(&request.body)[0]["streams"][0].take();
    let (time, line) = (&stream["values"][0][0], stream["values"][0][1].as_str().unwrap());
    assert_eq!(
        json!([stream["stream"]["kind"], time]),
        json!(["alert", format!("{SECONDS}000000000")])
    );
    assert!(numbers([line]) == [7] && line.len() <= 256_000);
}

pub fn otlp_gets_log_records_and_a_partial_success_is_counted_once(folder: &Path) {
    let [port] = free_ports();
    let server = Server::start(port, None, |earlier, _| match earlier {
        0 => ok!(r#"{"partialSuccess":{"rejectedLogRecords":"1","errorMessage":"too old"}}"#),
        _ => ok!("{}"),
    });
    let sink = format!("api=otlp http://127.0.0.1:{port}");
    let messages = ends(
        &mut replay_command(folder, PATIENTLY, &sink, &execs(0..3)),
        1,
        "2 alerts delivered, 1 dropped",
    );
    assert!(
        messages.contains("too old") && server.requests()[0].head.starts_with("POST /v1/logs ")
    );
    let records =
        |body: &str| values(body)[0]["resourceLogs"][0]["scopeLogs"][0]["logRecords"].take();
    let records = Vec::from_iter(
        server.requests().iter().flat_map(|it| records(&it.body).as_array().unwrap().clone()),
    );
    assert_eq!(
        numbers(records.iter().map(|it| it["body"]["stringValue"].as_str().unwrap())),
        [0, 1, 2]
    );
    assert_eq!(
        json!([records[0]["timeUnixNano"], records[0]["severityNumber"]]),
        json!([format!("{SECONDS}000000000"), 17])
    );
}

pub const OPENSEARCH: &str = "opensearch-3.5";

pub fn opensearch_takes_the_template_and_a_repeat_adds_nothing(folder: &Path) {
    let ([port, transport], home) = (free_ports(), unpacked(OPENSEARCH).join("libexec/opensearch"));
    let mut command = Command::new(home.join("bin/opensearch"));
    let settings = format!(
        "http.port={port} transport.port={transport} network.host=127.0.0.1 discovery.type=single-node \
         path.data={0}/data path.logs={0}/logs cluster.routing.allocation.disk.threshold_enabled=false",
        folder.display()
    );
    command.args(settings.split(' ').map(|it| format!("-E{it}")));
    command.env("OPENSEARCH_JAVA_HOME", unpacked("openjdk-21").join("lib/jvm"));
    command.env("OPENSEARCH_JAVA_OPTS", "-Xms512m -Xmx512m -XX:TieredStopAtLevel=1");
    // It refuses to run as root.
    if rustix::process::geteuid().is_root() {
        succeeds(Command::new("chown").args(["-R", "65534"]).arg(folder).arg(&home));
        command.uid(65534);
    }
    let _server = Running::listening(&mut command, &folder.join("opensearch.log"), &[port]);
    let url = format!("http://127.0.0.1:{port}");
    let ask = |path: &str, more: &[&str]| -> Value {
        let mut curl = Command::new("curl");
        curl.args(["--silent", "--noproxy", "*"]);
        serde_json::from_str(&succeeds(curl.args(more).arg(format!("{url}/{path}")))).unwrap()
    };
    let template =
        concat!("@", env!("CARGO_MANIFEST_DIR"), "/../deploy/elasticsearch/index-template.json");
    wait_for("the template", || {
        ask("_index_template/agent", &["-XPUT", "--json", template]).get("acknowledged").cloned()
    });

    let sink = format!("api=elasticsearch compress=gzip {url}");
    let unmappable = exec(500, "green").replace(r#""pid":500"#, r#""pid":"none""#);
    delivers(folder, &sink, &execs(0..500));
    let again = execs(0..500) + &unmappable + &execs(501..510);
    ends(
        &mut replay_command(folder, PATIENTLY, &sink, &again),
        1,
        "509 alerts delivered, 1 dropped",
    );
    ask("logs-agent-default/_refresh", &[]);
    assert_eq!(ask("logs-agent-default/_count?q=rule.level:high", &[])["count"], 509);
}
