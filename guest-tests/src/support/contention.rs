//! Busy tasks on one CPU, which are preempted wherever the kernel allows that.

use std::time::Duration;

use rustix::thread::{CpuSet, sched_setaffinity};

use super::{Forked, Gate, fork, ok};

pub const CONTENDERS: u32 = 4;

/// Each contender prepares itself, and then they all work at once. Returns the sum of their counts.
pub fn contend(prepare: impl Fn(), work: impl Fn() -> u32) -> u64 {
    let (mut one_cpu, start, counts) = (CpuSet::new(), Gate::new(), Gate::new());
    one_cpu.set(0);
    let contender = |_| {
        fork(|| {
            prepare();
            sched_setaffinity(None, &one_cpu).unwrap();
            start.wait();
            counts.open(work());
        })
    };
    let contenders = Vec::from_iter((0..CONTENDERS).map(contender));
    let preempter = fork(|| {
        sched_setaffinity(None, &one_cpu).unwrap();
        // SAFETY: the kernel only reads the priority, which outlives the call.
        ok(unsafe {
            libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_FIFO, [1_i32].as_ptr())
        });
        loop {
            std::thread::sleep(Duration::from_millis(2));
        }
    });
    contenders.iter().for_each(|_| start.open(0));
    let statuses = Vec::from_iter(contenders.iter().map(Forked::status));
    preempter.kill();
    assert_eq!(statuses, [0; CONTENDERS as usize]);
    contenders.iter().map(|_| u64::from(counts.wait())).sum()
}
