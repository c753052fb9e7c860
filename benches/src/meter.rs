//! Measures CPU time, in whatever the clock counts.

use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::run::{Run, check_interruption};

/// Waiting is free where instructions are counted, so each wait has a length for that, and one
/// for real time. This one is for a monitor to write everything out, and to review what it lost.
const SETTLE: [f64; 2] = [2.0, 0.3];
/// The kernel goes on freeing things for a while after programs are loaded or unloaded.
const AFTERMATH: [f64; 2] = [15.0, 1.0];
const IDLE_SPAN: [f64; 2] = [10.0, 1.0];

/// For one run of an operation.
#[derive(Clone, Copy, Serialize, Deserialize)]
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

/// Returns the seconds.
fn wait(run: &Run, [counted, timed]: [f64; 2]) -> f64 {
    let seconds = if run.counts_instructions() { counted } else { timed };
    thread::sleep(Duration::from_secs_f64(seconds));
    seconds
}

pub fn settle(run: &Run) -> f64 {
    wait(run, SETTLE)
}

pub fn await_aftermath(run: &Run) {
    wait(run, AFTERMATH);
}

/// The cost of a second in which nothing happens.
pub fn idle(run: &Run) -> Result<f64> {
    await_aftermath(run);
    let before = busy_time()?;
    let seconds = wait(run, IDLE_SPAN);
    Ok((busy_time()? - before) / seconds)
}

/// `act` does the operation that many times.
pub fn cost(run: &Run, idle: f64, times: u64, act: impl FnOnce() -> Result<()>) -> Result<Cost> {
    check_interruption()?;
    let (busy, own) = (busy_time()?, own_time());
    act()?;
    let inline = own_time() - own;
    let seconds = settle(run);
    let total = busy_time()? - busy - idle * seconds;
    Ok(Cost { inline: inline / times as f64, total: total / times as f64 })
}

/// What all CPUs did meanwhile.
pub fn busy(act: impl FnOnce() -> Result<()>) -> Result<f64> {
    let before = busy_time()?;
    act()?;
    Ok(busy_time()? - before)
}

/// By the clock, waits included.
pub fn elapsed(act: impl FnOnce() -> Result<()>) -> Result<f64> {
    let start = Instant::now();
    act()?;
    Ok(start.elapsed().as_nanos() as f64)
}

/// Real time, or else all instructions: a counting clock skips ahead while the guest waits.
pub fn spent(run: &Run, act: impl FnOnce() -> Result<()>) -> Result<f64> {
    if run.counts_instructions() { busy(act) } else { elapsed(act) }
}

/// Repeats a batch, which returns what it spent, until that adds up to `span`. Returns the mean.
pub fn repeat_for(span: Duration, mut batch: impl FnMut() -> Result<f64>) -> Result<f64> {
    let (mut sum, mut batches) = (0.0, 0.0);
    while batches == 0.0 || sum < span.as_nanos() as f64 {
        check_interruption()?;
        (sum, batches) = (sum + batch()?, batches + 1.0);
    }
    Ok(sum / batches)
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0.0), |(sum, n), it| (sum + it, n + 1.0));
    sum / count
}

/// In percent, of the ratios' geometric mean.
pub fn change(ratios: impl IntoIterator<Item = f64>) -> f64 {
    mean(ratios.into_iter().map(f64::ln)).exp_m1() * 100.0
}
