//! What grows with the machine. `--boot 16-cpus` gives these more to show.

use std::collections::BTreeMap;
use std::fs::File;
use std::net::UdpSocket;
use std::thread;

use rustix::thread::{CpuSet, sched_setaffinity};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        the_maps_take_little_for_each_cpu,
        what_all_cpus_do_at_once_is_reported_and_counted,
    ]
}

fn cpus() -> u64 {
    thread::available_parallelism().unwrap().get() as u64
}

fn the_maps_take_little_for_each_cpu() {
    let descriptors = Agent::with_builtin_rules(&[]).descriptors();
    let bytes =
        descriptors.iter().filter_map(|it| number_in(it, "map_id:").zip(number_in(it, "memlock:")));
    let kibibytes = BTreeMap::from_iter(bytes).values().sum::<u64>() / 1024;
    eprintln!("{kibibytes} KiB of maps for {} CPUs", cpus());
    let limit = 12 * 1024 + 100 * (cpus() - 2);
    // With pages of 16 KiB, the kernel's rounding takes them to the limit itself.
    let is_rounded_up = kibibytes == limit && rustix::param::page_size() == 16 << 10;
    assert!((1024..limit).contains(&kibibytes) || is_rounded_up);
}

fn what_all_cpus_do_at_once_is_reported_and_counted() {
    const BINDS: u64 = 200;
    const OPENS: u64 = 3000;
    const EXECS: u64 = 5;
    let mut agent = Agent::start(&["--events", "exec,bind", "--watch-open", "/nowhere"]);
    let (program, start) = (copy_of_true(&scratch(), "everywhere"), Gate::new());
    let before = agent.latency(&[]);
    let worker = |cpu| {
        fork(|| {
            let mut one_cpu = CpuSet::new();
            one_cpu.set(cpu as usize);
            sched_setaffinity(None, &one_cpu).unwrap();
            start.wait();
            (0..EXECS).for_each(|_| _ = run(&program, &["everywhere"]));
            (0..BINDS).for_each(|_| drop(UdpSocket::bind("127.0.0.1:0").unwrap()));
            (0..OPENS).for_each(|_| drop(File::open(&program).unwrap()));
        })
    };
    let workers = Vec::from_iter((0..cpus()).map(worker));
    workers.iter().for_each(|_| start.open(0));
    let pids = Vec::from_iter(workers.into_iter().map(|it| it.succeeds()));
    let after = agent.latency(&[]);
    let added = |hook, count| {
        after.row("", "hook", hook).number(count) - before.row("", "hook", hook).number(count)
    };
    assert_eq!([added("bind", "count"), added("bind_result", "count")], [BINDS * cpus(); 2]);
    // The programs that were run have opened some more.
    assert!((OPENS..OPENS + 100).contains(&(added("file_open", "early.count") / cpus())));
    let events = agent.events();
    for pid in pids {
        assert_eq!(events.of(pid, "bind").with("event.outcome", "success").len() as u64, BINDS);
        assert_eq!(events.action("exec").with("process.parent.pid", pid).len() as u64, EXECS);
    }
}
