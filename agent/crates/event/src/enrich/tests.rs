//! From ring records to JSON and text, without a kernel.

use agent_base::clock::SECOND_NS;
use agent_common::records::Header;
use agent_common::records::ProcessKey;
use agent_testing::records::{self as record, CGROUP_ID, DIRECTORY_ID, key};
use proptest::prelude::*;
use serde_json::{Value, json};
use zerocopy::IntoBytes;

use super::*;
use crate::Id;
use crate::json::JsonWriter;
use crate::text::TextWriter;

const NOBODY: ProcessKey = ProcessKey { start_ns: 0, pid: 0, exec_count: 0 };

/// Init (1) and a shell (10) are running.
struct Pipeline {
    enricher: Enricher,
    writer: JsonWriter,
}

impl Pipeline {
    fn new() -> Self {
        let mut enricher = Enricher::new(Host {
            name: "box".into(),
            boot_id: "0a1b2c3d-rest".into(),
            agent_version: None,
        });
        enricher.users = Users::parse("root:x:0:0\nweb:x:1000:1000\n");
        let mut pipeline = Self { enricher, writer: JsonWriter::new() };
        pipeline.merge(
            &[
                record::running(key(10, 2), key(1, 1), "/bin/sh"),
                record::running(key(1, 1), NOBODY, "/sbin/init"),
            ],
            None,
        );
        pipeline.accept(&[
            record::announcement(Kind::Place, DIRECTORY_ID, record::DIRECTORY),
            record::announcement(Kind::Cgroup, CGROUP_ID, &format!("/docker/{}", "a".repeat(64))),
        ]);
        pipeline
    }

    fn merge(&mut self, running: &[Vec<u8>], complete_since: Option<u64>) {
        self.enricher.merge(decode::snapshot(&running.concat()).unwrap(), complete_since);
    }

    fn collect(&mut self, run: impl FnOnce(&mut Enricher, &mut dyn FnMut(&Event))) -> Vec<Value> {
        let mut out = Vec::new();
        run(&mut self.enricher, &mut |event| self.writer.event(&mut out, event, &Id::ZERO));
        String::from_utf8(out)
            .unwrap()
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    fn accept(&mut self, records: &[Vec<u8>]) -> Vec<Value> {
        self.collect(|enricher, mut emit| {
            for bytes in records {
                enricher.accept(bytes, &mut emit);
            }
        })
    }
}

fn spawn(pid: u32, parent: ProcessKey, executable: &str) -> [Vec<u8>; 2] {
    let exec =
        record::exec(key(pid, parent.exec_count + 1), parent, executable, &["name", "", "b c"]);
    [record::fork(key(pid, parent.exec_count), parent), exec]
}

#[test]
fn an_exec_becomes_this_json() {
    let events = Pipeline::new().accept(&spawn(20, key(10, 2), "/bin/ls"));
    let expected = json!({
        "@timestamp": "1970-01-01T00:00:00.005000Z",
        "event": { "kind": "event", "action": "exec", "category": ["process"], "type": ["start"], "outcome": "success", "id": "0".repeat(32) },
        "user": { "id": "1000", "effective": { "id": "1000", "group": { "id": "0" } } },
        "group": { "id": "0" },
        "container": { "id": "a".repeat(64), "runtime": "docker", "metadata_unknown": true },
        "host": { "name": "box" },
        "agent": { "format_version": 1 },
        "ecs": { "version": "8.17.0" },
        "process": {
            "entity_id": "0a1b2c3d-20-20000-3", "pid": 20, "vpid": 20, "start": "1970-01-01T00:00:00.000020Z",
            "name": "ls", "executable": "/bin/ls", "invoked_as": "/bin/ls",
            "args": ["name", "", "b c"], "command_line": "name  b c", "args_count": 3, "working_directory": "/srv",
            "namespaces": { "pid": 7 }, "uts_name": "pod", "env_vars": ["LD_PRELOAD=/x.so"],
            "cgroup": { "path": format!("/docker/{}", "a".repeat(64)) },
            "parent": { "entity_id": "0a1b2c3d-10-10000-2", "pid": 10, "name": "sh", "executable": "/bin/sh", "args": ["/bin/sh"], "command_line": "/bin/sh", "user": { "id": "0", "name": "root" } },
            "ancestors": [
                { "entity_id": "0a1b2c3d-10-10000-2", "pid": 10, "executable": "/bin/sh" },
                { "entity_id": "0a1b2c3d-1-1000-1", "pid": 1, "executable": "/sbin/init" },
            ],
            "thread": { "id": 20, "name": "comm" },
        },
    });
    assert_eq!(events, [expected]);
}

#[test]
fn events_become_these_lines_of_text() {
    let (mut pipeline, mut writer, mut out) = (Pipeline::new(), TextWriter::new(false), Vec::new());
    let [fork, exec] = spawn(20, key(10, 2), "/bin/nc");
    let refused = record::result(20, Kind::Connect, -libc::ECONNREFUSED);
    for bytes in [
        fork,
        exec,
        record::connect(key(20, 3), "10.0.0.1:25".parse().unwrap()),
        refused,
        record::exit(key(20, 3), 9),
    ] {
        pipeline.enricher.accept(&bytes, &mut |event| writer.event(&mut out, event));
    }
    let expected = "\
00:00:00.005 exec        1000     nc[20]             /bin/nc \"\" \"b c\"  parent sh[10]  container aaaaaaaaaaaa
00:00:00.005 connect     1000     nc[20]             tcp 127.0.0.1:40000 -> 10.0.0.1:25 failed: ECONNREFUSED  container aaaaaaaaaaaa
00:00:00.005 exit        1000     nc[20]             signal 9  container aaaaaaaaaaaa
";
    assert_eq!(String::from_utf8(out).unwrap(), expected);
}

#[test]
fn the_forker_stays_the_parent_after_it_exits() {
    let mut pipeline = Pipeline::new();
    pipeline.accept(&spawn(20, key(10, 2), "/bin/middle"));
    pipeline.accept(&[record::fork(key(21, 3), key(20, 3)), record::exit(key(20, 3), 0)]);
    let events =
        pipeline.accept(&[record::exec(key(21, 4), key(1, 1), "/bin/orphan", &["orphan"])]);
    assert_eq!(events[0]["process"]["parent"]["executable"], "/bin/middle");
    let events = pipeline.accept(&[record::create(key(1, 1), "/x")]);
    assert_eq!(events[0]["process"].get("parent"), Some(&Value::Null));
}

#[test]
fn a_reused_pid_inherits_nothing_and_a_late_exit_removes_nothing() {
    let mut pipeline = Pipeline::new();
    pipeline.accept(&spawn(20, key(10, 2), "/bin/old"));
    let reborn = ProcessKey { start_ns: 999_999, ..key(20, 3) };
    let events = pipeline.accept(&[record::create(reborn, "/x")]);
    let process = &events[0]["process"];
    assert_eq!((&process["executable"], &process["cache_miss"]), (&Value::Null, &json!(true)));
    assert_eq!(process["parent"], Value::Null);

    pipeline.accept(&[
        record::exec(reborn, key(1, 1), "/bin/new", &["new"]),
        record::exit(key(20, 3), 0),
    ]);
    assert_eq!(
        pipeline.accept(&[record::create(reborn, "/x")])[0]["process"]["executable"],
        "/bin/new"
    );
}

#[test]
fn a_lost_exec_is_flagged_and_counted_until_a_snapshot_repairs_it() {
    let mut pipeline = Pipeline::new();
    let events =
        pipeline.accept(&[record::fork(key(20, 2), key(10, 2)), record::create(key(20, 3), "/x")]);
    assert_eq!(events[0]["process"]["executable"], Value::Null, "it no longer runs the shell");
    assert_eq!(pipeline.enricher.statistics().process_misses, 1);

    pipeline.merge(&[record::running(key(20, 3), key(1, 1), "/bin/found")], None);
    let process = &pipeline.accept(&[record::create(key(20, 3), "/x")])[0]["process"];
    assert_eq!(
        (&process["executable"], &process["parent"]["pid"]),
        (&json!("/bin/found"), &json!(10))
    );
    assert_eq!(process.get("cache_miss"), None);
}

#[test]
fn a_complete_snapshot_drops_processes_whose_exit_was_lost() {
    let mut pipeline = Pipeline::new();
    pipeline.accept(&spawn(20, key(10, 2), "/bin/gone"));
    let mark = pipeline.enricher.mark();
    pipeline.accept(&spawn(21, key(10, 2), "/bin/newer"));
    pipeline.merge(&[record::running(key(1, 1), NOBODY, "/sbin/init")], Some(mark));
    assert_eq!(
        pipeline.enricher.statistics().processes,
        3,
        "init, the shell that just forked, and its child"
    );
}

#[test]
fn lost_exits_and_endless_chains_stay_within_the_caps() {
    let mut pipeline = Pipeline::new();
    for pid in 11..100_000 {
        pipeline.enricher.accept(&record::fork(key(pid, 2), key(pid - 1, 2)), &mut |_| {});
    }
    let statistics = pipeline.enricher.statistics();
    assert!(statistics.processes <= 32_768, "{statistics:?}");
    assert_eq!(statistics.processes + statistics.process_evictions, 99_991);
    let events = pipeline.accept(&[record::exit(key(99_999, 2), 0)]);
    assert_eq!(events[0]["process"]["ancestors"].as_array().unwrap().len(), 16);
}

#[test]
fn bytes_that_are_not_utf8_come_with_their_exact_form() {
    let events = Pipeline::new().accept(&[
        record::exec(key(10, 3), key(1, 1), "/bin/x", &[b"ok".as_slice(), b"\xff\n"]),
        record::create(key(10, 3), b"/a\xff\""),
    ]);
    assert_eq!(events[0]["process"]["args"], json!(["ok", "\u{fffd}\n"]));
    assert_eq!(events[0]["process"]["args_base64"], json!(["b2s=", "/wo="]));
    assert_eq!(events[1]["file"]["path"], "/a\u{fffd}\"");
    assert_eq!(events[1]["file"]["path_base64"], "L2H/Ig==");
}

#[test]
fn an_event_waits_for_its_result_but_not_for_ever() {
    let mut pipeline = Pipeline::new();
    let connect = || record::connect(key(10, 2), "10.0.0.1:25".parse().unwrap());
    let outcomes = |events: Vec<Value>| {
        events.iter().map(|event| event["event"]["outcome"].clone()).collect::<Vec<_>>()
    };
    let result = |value| record::result(10, Kind::Connect, value);

    assert_eq!(
        outcomes(pipeline.accept(&[connect(), result(0), connect(), result(-libc::EINPROGRESS)])),
        ["success", "unknown"]
    );
    assert_eq!(
        outcomes(pipeline.accept(&[connect(), connect(), result(-libc::EPERM)])),
        ["unknown", "failure"]
    );

    pipeline.accept(&[connect()]);
    assert!(
        pipeline.collect(|enricher, mut emit| enricher.expire(SECOND_NS, &mut emit)).is_empty()
    );
    assert_eq!(
        outcomes(pipeline.collect(|enricher, mut emit| enricher.expire(4 * SECOND_NS, &mut emit))),
        ["unknown"]
    );
    assert!(pipeline.accept(&[result(0)]).is_empty(), "a late result makes no second event");
    assert_eq!(pipeline.enricher.statistics().results_missing, 2);
}

#[test]
fn a_cached_path_outlasts_its_second_and_is_then_dropped() {
    let mut pipeline = Pipeline::new();
    let mut directory_after = |seconds: u64| {
        let process = key(100 + seconds as u32, 2);
        let mut exit = record::exit(process, 0);
        let time = std::mem::offset_of!(Header, time_ns);
        exit[time..][..8].copy_from_slice((seconds * SECOND_NS).as_bytes());
        pipeline.accept(&[exit])[0]["process"]["working_directory"].clone()
    };
    assert_eq!([1, 11, 20].map(&mut directory_after), [record::DIRECTORY; 3]);
    assert_eq!(directory_after(22), Value::Null);
}

#[test]
fn a_process_that_has_ended_is_remembered_through_one_ageing() {
    let mut pipeline = Pipeline::new();
    pipeline.enricher.keep_ended_processes();
    pipeline.accept(&[record::exit(key(10, 2), 0)]);
    let last_after_ageing = |_| {
        pipeline.enricher.age_ended_processes();
        pipeline.enricher.last_head(10).map(|head| head.process)
    };
    assert_eq!([1, 2].map(last_after_ageing), [Some(key(10, 2)), None]);
}

proptest! {
    #![proptest_config(agent_testing::seeded!())]

    #[test]
    fn damaged_records_are_counted_or_give_valid_json(
        which: prop::sample::Index,
        kind in 0..Kind::COUNT as u16 + 2,
        words in 0..40usize,
        changes: Vec<(prop::sample::Index, u8)>,
    ) {
        let samples = [
            record::exec(key(10, 3), key(1, 1), "/bin/x", &["x", "y"]),
            record::connect(key(10, 2), "[::1]:80".parse().unwrap()),
            record::create(key(10, 2), "/a/b"),
            record::exit(key(10, 2), 0),
            [Header { kind, ..Header::default() }.as_bytes(), &vec![0; 128 + 4 * words]].concat(),
        ];
        let mut bytes = which.get(&samples).clone();
        for (place, value) in changes.iter().take(3) {
            *place.get_mut(&mut bytes) = *value;
        }
        let is_event = decode::peek(&bytes).is_none_or(|(_, kind)| Kind::events().any(|event| event == kind));
        let mut pipeline = Pipeline::new();
        let mut events = pipeline.accept(&[bytes]);
        events.extend(pipeline.collect(|enricher, mut emit| enricher.expire(u64::MAX, &mut emit)));
        let counted = pipeline.enricher.malformed.iter().sum::<u64>() + pipeline.enricher.statistics().unreadable_records;
        prop_assert!(!is_event || events.len() as u64 + counted == 1);
    }
}

#[test]
fn one_accounts_forks_evict_only_its_own_processes() {
    let mut pipeline = Pipeline::new();
    let mut exec = record::exec(key(20, 3), key(10, 2), "/bin/forker", &["forker"]);
    let account = size_of::<Head>() + std::mem::offset_of!(agent_common::payloads::Exec, account);
    exec[account] = 100;
    pipeline.accept(&[exec]);
    for pid in 21..100_000 {
        pipeline.enricher.accept(&record::fork(key(pid, 3), key(20, 3)), &mut |_| {});
    }
    assert!(pipeline.enricher.statistics().process_evictions > 0);
    let events = pipeline.accept(&[record::create(key(10, 2), "/a")]);
    assert!(events[0]["process"]["executable"].is_string(), "{}", events[0]);
}

#[test]
fn blocked_calls_cost_a_later_one_no_result() {
    let (mut pipeline, to) = (Pipeline::new(), "10.0.0.1:80".parse().unwrap());
    for pid in 100..5000 {
        pipeline.enricher.accept(&record::connect(key(pid, 2), to), &mut |_| {});
    }
    let events =
        pipeline.accept(&[record::connect(key(10, 2), to), record::result(10, Kind::Connect, 0)]);
    assert_eq!(events.last().unwrap()["event"]["outcome"], "success");
}
