//! Containers that come and go: each has a runtime's file, a cgroup, a policy and a process.

use std::fs;
use std::ops::Range;
use std::path::Path;

use serde_json::json;

use super::accounts::{Account, Counts, DENIAL, Log, assert_none};
use super::chart::{Chart, MEMORY_BUDGET_KIB};
use super::{levels, share};
use crate::containers::runtimes::write;
use crate::policies::acts::raw_socket;
use crate::policies::enforcer::{CGROUPS, Pins, enter, entrance, policy_file, speed_up_moves};
use crate::support::*;

const STEPS: u64 = 10;
const AT_ONCE: u64 = 50;
const POLICY: &str = "policy: soak\nselect: {image: soak}\nprivileged: true\nsockets: [{families: [inet], types: [raw]}]";

pub fn soak(count: u64) {
    speed_up_moves();
    let (mut log, root, _pins) = (Log::new(), scratch(), Pins);
    fs::create_dir(root.join("containers")).unwrap();
    let (file, runtime) = (policy_file(&[POLICY.into()]), format!("docker={}", text(&root)));
    let flags = ["--events", "default,exit", "--policy", text(&file), "--runtime-root", &runtime];
    let agent = Agent::with_builtin_rules(&[&flags[..], &levels::METRICS, &[&log.flag()]].concat());
    let mut chart = Chart::new("Cgroups", MEMORY_BUDGET_KIB);
    let (entries_at_rest, mut so_far, mut named) = (levels::map_entries(), 0, 0);
    let before = Counts::so_far(&agent);
    for step in 1..=STEPS {
        let end = so_far + share(count, step, STEPS);
        for first in (so_far..end).step_by(AT_ONCE as usize) {
            run_containers(&root, first..end.min(first + AT_ONCE), entries_at_rest);
        }
        so_far = end;
        log.read(&agent, |line| {
            named += u64::from(
                line.contains(r#""action":"exec""#) && line.contains(r#""name":"soak","tag":["#),
            );
        });
        let has_evicted = agent.status().number("containers.evictions") > 0;
        chart.add(so_far, levels::of_agent(&agent), has_evicted);
    }
    chart.assert_level(|| levels::of_agent(&agent));

    let status = agent.settled();
    let faults = |kind| {
        Account::new(&status, "log", kind).faults(kind, before.of(kind) + count, log.lines.of(kind))
    };
    assert_none(&["exec", "exit"].map(faults).concat());
    let counts = [named, status.number("policies.list.0.denied"), log.lines.of(DENIAL)];
    assert_eq!(counts, [count; 3], "FAILED: execs with their image, denials, and their alerts");
    println!("{count} containers were each denied a socket, and named in their events.");
}

fn run_containers(root: &Path, numbers: Range<u64>, entries_at_rest: u64) {
    let id = |number: u64| format!("{number:064x}");
    let folder = |number| root.join("containers").join(id(number));
    let wait_for_entries = |what, more: usize| {
        wait_for(what, || (levels::map_entries() == entries_at_rest + more as u64).then_some(()))
    };
    for number in numbers.clone() {
        let image = format!("soak:{number}");
        let config = json!({"Name": format!("/job-{number}"), "Config": {"Image": image}});
        write(&folder(number).join("config.v2.json"), config);
    }
    wait_for_entries("each container to get its map entry", numbers.clone().count());
    for number in numbers.clone() {
        let cgroup = format!("system.slice/docker-{}.scope", id(number));
        in_child(|| {
            enter(&entrance(&cgroup));
            assert_eq!(raw_socket().unwrap_err().raw_os_error(), Some(libc::EPERM));
            exec(BUSYBOX, &["true"]);
        });
        fs::remove_dir(Path::new(CGROUPS).join(cgroup)).unwrap();
    }
    numbers.for_each(|number| fs::remove_dir_all(folder(number)).unwrap());
    wait_for_entries("the containers' map entries to go", 0);
}
