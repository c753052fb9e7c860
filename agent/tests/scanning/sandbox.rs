//! The processes that `agent scan` starts.

use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use serde_json::{Value, json};

use crate::{AGENT, write};

fn status_of(pid: u32, key: &str) -> String {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
    status.lines().filter_map(|line| line.strip_prefix(key)).map(str::trim).collect()
}

/// Waits for a child of `parent` that is in the sandbox.
fn child_of(parent: u32, is_wanted: impl Fn(u32) -> bool) -> u32 {
    let started = Instant::now();
    loop {
        let mut pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse().ok());
        if let Some(pid) =
            pids.find(|&pid| status_of(pid, "PPid:") == parent.to_string() && is_wanted(pid))
        {
            return pid;
        }
        assert!(started.elapsed() < Duration::from_secs(60), "{parent} has no such child");
        thread::sleep(Duration::from_millis(10));
    }
}

pub fn a_worker_is_confined_and_costs_only_its_own_file(folder: &Path) {
    let slow =
        "rule slow { condition: filesize == 4 and for all i in (0..40000000000) : (i >= 0) }";
    write(folder, "a.yar", format!("{slow} rule last {{ condition: filesize == 5 }}"));
    for (name, content) in [("1", "slow"), ("2", "slow"), ("3", "slow"), ("4", "found")] {
        write(folder, &format!("files/{name}"), content);
    }
    let mut command = Command::new(AGENT);
    command.args("scan --json --threads 1 --timeout 5s --signatures a.yar files".split(' '));
    let agent = command.current_dir(folder).stdout(Stdio::piped()).spawn().unwrap();
    let zygote = child_of(agent.id(), |_| true);
    let send = |pid, signal| kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
    let mut last = 0;
    // A worker dies, the next hangs, and then the zygote dies with the third.
    for (is_zygote, signal) in [(false, Signal::KILL), (false, Signal::STOP), (true, Signal::KILL)]
    {
        let filters = |pid| status_of(pid, "Seccomp_filters:").parse().unwrap_or(0);
        let is_at_work = |pid| {
            pid != last
                && filters(pid) > filters(zygote)
                && status_of(pid, "State:").starts_with('R')
        };
        last = child_of(zygote, is_at_work);
        assert_eq!(
            ["CapPrm:", "NoNewPrivs:", "Seccomp:"].map(|key| status_of(last, key)),
            ["0000000000000000", "1", "2"]
        );
        assert!(!geteuid().is_root() || status_of(last, "Uid:").starts_with("65533"));
        let limits = fs::read_to_string(format!("/proc/{last}/limits")).unwrap();
        assert!(
            limits.lines().any(|it| it.starts_with("Max data size") && !it.contains("unlimited"))
        );
        thread::sleep(Duration::from_millis(200));
        send(if is_zygote { zygote } else { last }, signal);
    }
    let output = agent.wait_with_output().unwrap();
    let lines = output
        .stdout
        .split(|&byte| byte == b'\n')
        .take(4)
        .map(|it| serde_json::from_slice::<Value>(it).unwrap());
    let results = Value::from_iter(lines.map(|it| json!([it["result"], it["reason"]])));
    assert_eq!(
        results,
        json!([
            ["skipped", "failed"],
            ["skipped", "timed_out"],
            ["skipped", "failed"],
            ["found", null]
        ])
    );
}
