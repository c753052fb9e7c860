//! Measures CPU time, in whatever the clock counts.

use std::time::Duration;
use std::{fs, thread};

use anyhow::{Context, Result};

use crate::workload::{Operation, Workload};

/// Long enough for the agent to write everything out, and to review what it lost.
const SETTLE: Duration = Duration::from_secs(2);
/// The kernel goes on freeing things for several seconds after programs are loaded or unloaded.
const AFTERMATH: Duration = Duration::from_secs(15);
const IDLE_SPAN: Duration = Duration::from_secs(10);

/// For one run of an operation.
#[derive(Clone, Copy)]
pub struct Cost {
    /// In the calling processes.
    pub inline: f64,
    /// On all CPUs, until everything is idle again.
    pub total: f64,
}

/// Of this process and its waited-for children.
fn own_time() -> f64 {
    let of = |who| {
        // SAFETY: the struct is all integers, and `getrusage` only writes to it.
        let usage = unsafe {
            let mut usage: libc::rusage = std::mem::zeroed();
            libc::getrusage(who, &raw mut usage);
            usage
        };
        [usage.ru_utime, usage.ru_stime]
            .iter()
            .map(|time| time.tv_sec as f64 * 1e9 + time.tv_usec as f64 * 1e3)
            .sum::<f64>()
    };
    of(libc::RUSAGE_SELF) + of(libc::RUSAGE_CHILDREN)
}

/// What every task has run for, on all CPUs.
pub fn busy_time() -> Result<f64> {
    // A task's time is added when it leaves the CPU.
    thread::sleep(Duration::from_micros(1));
    let text = fs::read_to_string("/proc/schedstat")
        .context("cannot read /proc/schedstat; the kernel needs CONFIG_SCHEDSTATS")?;
    let run_time = |line: &str| line.split(' ').nth(7)?.parse::<f64>().ok();
    text.lines()
        .filter(|line| line.starts_with("cpu"))
        .map(run_time)
        .sum::<Option<f64>>()
        .context("/proc/schedstat has another format")
}

/// The cost of a second in which nothing happens.
pub fn idle() -> Result<f64> {
    thread::sleep(AFTERMATH);
    let before = busy_time()?;
    thread::sleep(IDLE_SPAN);
    Ok((busy_time()? - before) / IDLE_SPAN.as_secs_f64())
}

pub fn cost(operation: &Operation, workload: &Workload, idle_per_second: f64) -> Result<Cost> {
    let (busy, own) = (busy_time()?, own_time());
    (operation.run)(workload, operation.repeats).context(operation.name)?;
    let inline = own_time() - own;
    thread::sleep(SETTLE);
    let total = busy_time()? - busy - idle_per_second * SETTLE.as_secs_f64();
    Ok(Cost { inline: inline / operation.repeats as f64, total: total / operation.repeats as f64 })
}
