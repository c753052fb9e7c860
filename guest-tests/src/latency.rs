//! `agent latency` against a running agent. These check counts and consistency, never speed.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};
use std::os::unix::net::UnixDatagram;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        calls_that_report_and_calls_that_leave_early_are_counted_apart in NO_LSM,
        early_exits_are_all_counted_though_few_are_timed,
        an_interval_covers_only_its_own_calls in NO_LSM,
        counts_and_averages_agree_with_the_kernels_statistics,
        an_escalation_has_its_own_row_inside_the_exec_hook in NO_LSM,
        the_table_has_the_published_columns in NO_LSM,
    ]
}

fn bind(times: usize) {
    (0..times).for_each(|_| drop(UdpSocket::bind("127.0.0.1:0").unwrap()));
}

fn hook<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows.row("", "hook", name)
}

fn figure(row: &Value, name: &str) -> f64 {
    row.at(name).as_f64().unwrap()
}

fn calls_that_report_and_calls_that_leave_early_are_counted_apart() {
    let (agent, folder) = (Agent::start(&["--events", "bind"]), scratch());
    let before = agent.latency(&[]);
    bind(300);
    (0..70).for_each(|number| drop(UnixDatagram::bind(folder.join(number.to_string())).unwrap()));
    agent.settled();
    let after = agent.latency(&[]);
    for name in ["bind", "bind_result"] {
        let added = |count| hook(&after, name).number(count) - hook(&before, name).number(count);
        assert_eq!((added("count"), added("early.count")), (300, 70), "{name}");
    }
    hook(&after, "hook_to_sink").has(json!({ "count": 300 }));
    for row in [hook(&after, "bind"), &hook(&after, "bind")["early"], hook(&after, "hook_to_sink")]
    {
        let rising = ["median_us", "tp70_us", "tp80_us", "tp90_us", "tp95_us", "tp99_us", "max_us"]
            .map(|name| figure(row, name));
        assert!(
            rising[0] > 0.0 && rising.is_sorted() && figure(row, "average_us") <= rising[6],
            "{row}"
        );
        assert!(figure(row, "qps") > 0.0);
    }
    assert!(figure(hook(&after, "bind"), "timing_cost_us") > 0.0);
}

fn early_exits_are_all_counted_though_few_are_timed() {
    let agent = Agent::start(&["--events", "dns"]);
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut sender = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let mut receiver = listener.accept().unwrap().0;
    let before = agent.latency(&[]);
    sender.write_all(&[0; 10_007]).unwrap();
    (0..10_007).for_each(|_| receiver.read_exact(&mut [0]).unwrap());
    let after = agent.latency(&[]);
    let [before, row] = [&before, &after].map(|rows| hook(rows, "dns"));
    assert_eq!(row.number("early.count") - before.number("early.count"), 10_007);
    assert!(figure(row, "early.median_us") > 0.0 && figure(row, "early.average_us") > 0.0);
    let has_entry_hook = after.as_array().unwrap().iter().any(|it| it["hook"] == "dns_receive");
    assert_eq!(has_entry_hook, row["attach"] == "kretprobe:inet_recvmsg");
}

fn an_interval_covers_only_its_own_calls() {
    let agent = Agent::start(&["--events", "bind"]);
    bind(500);
    let mut command = agent_command(&[
        "latency",
        "--format",
        "json",
        "--interval",
        "5s",
        "--state-dir",
        text(&agent.state_dir),
    ]);
    let asking = command.stdout(Stdio::piped()).spawn().unwrap();
    let call = format!("/proc/{}/syscall", asking.id());
    let sleeping = format!("{} ", libc::SYS_clock_nanosleep);
    wait_for("the interval to begin", || {
        std::fs::read_to_string(&call).unwrap().starts_with(&sleeping).then_some(())
    });
    bind(20);
    let rows: Value = serde_json::from_slice(&asking.wait_with_output().unwrap().stdout).unwrap();
    hook(&rows, "bind").has(json!({ "count": 20, "early.count": 0 }));
    assert!(figure(hook(&rows, "bind"), "qps") <= 4.0);
}

fn counts_and_averages_agree_with_the_kernels_statistics() {
    let _statistics = Switch::set("/proc/sys/kernel/bpf_stats_enabled", "1", "0");
    let agent = Agent::start(&["--events", "bind"]);
    bind(2000);
    let rows = agent.latency(&[]);
    for row in ["bind", "bind_result"].map(|name| hook(&rows, name)) {
        let calls = row.number("count") + row.number("early.count");
        assert_eq!(row.number("kernel.count"), calls);
        let time = figure(row, "count") * figure(row, "average_us")
            + figure(row, "early.count") * figure(row, "early.average_us");
        // The kernel's clock runs around ours. The benchmark shows how close they are.
        let share = time / calls as f64 / figure(row, "kernel.average_us");
        assert!((0.1..=1.01).contains(&share), "{share} of the kernel's average: {row}");
    }
}

fn an_escalation_has_its_own_row_inside_the_exec_hook() {
    let program = copy_of_true(&scratch(), "setuid");
    rustix::fs::chmod(&program, 0o4755.into()).unwrap();
    let agent = Agent::start(&["--events", "privilege_escalation"]);
    in_child(|| {
        become_alice();
        run(&program, &["setuid"]);
    });
    let rows = agent.latency(&[]);
    let row = hook(&rows, "privilege_escalation");
    let point = if skips_tracepoints() { "kprobe:finalize_exec" } else { "tp:sched_process_exec" };
    row.has(json!({ "count": 1, "attach": point }));
    assert!(figure(row, "max_us") > 0.0 && hook(&rows, "exec").number("count") > 1);
}

fn the_table_has_the_published_columns() {
    let agent = Agent::start(&["--events", "bind"]);
    let heading = |args: &[&str]| {
        let output = String::from_utf8(agent.command(args).stdout).unwrap();
        assert!(output.contains("\nbind ") || output.contains("\n| bind "), "{output}");
        output.lines().next().unwrap().split_whitespace().collect::<Vec<_>>().join(" ")
    };
    assert_eq!(heading(&["latency"]), "Hook Count Average Delay(us) TP99(us) TP95(us) TP90(us)");
    assert_eq!(
        heading(&["latency", "--wide", "--format", "markdown"]),
        "| Hook | Count | Average Delay(us) | TP99(us) | TP95(us) | TP90(us) | QPS | Median(us) | TP70(us) | TP80(us) | Max(us) |",
    );
}
