//! The load suite, after AgentSmith-HIDS's report: each load alone, and then both as a soak.

mod project;
pub mod real;
mod tables;
mod traffic;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::Result;
use hdrhistogram::Histogram;

use self::traffic::{Loops, Served, UNAME, Wrk};
use crate::apache::Apache;
use crate::daemon::{Daemon, Memory};
use crate::monitor::{self, Expected, HookTimes, Watching};
use crate::report::Table;
use crate::run::Run;
use crate::stage::Stage;
use crate::workload::SERVER;
use crate::{child, meter};

const UNAME_SECONDS: u32 = 330;
const HOUR: u32 = 3600;
const SAMPLES_IN_A_SLICE: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Uname,
    Wrk,
    Soak,
}

/// Of one phase.
struct Outcome {
    uname_runs: f64,
    served: Served,
    /// By the clock.
    elapsed: f64,
    /// On all CPUs, until the monitor has caught up.
    busy: f64,
    /// As wrk saw them.
    connect_times: Histogram<u64>,
    /// The monitor's, in percent of one CPU.
    cpu_samples: Vec<f64>,
    memory: Memory,
    /// The agent's, since its start.
    hooks: Vec<HookTimes>,
    /// Why a peer's figures don't count.
    shortfall: Option<String>,
}

/// By phase.
type Pass = [Outcome; 3];

/// No monitor first, and then each monitor.
type Round = Vec<Pass>;

struct Bench<'a> {
    run: &'a Run,
    stage: &'a Stage,
    apache: Apache,
    monitor: Option<&'a Watching<'a>>,
}

/// Waits for that long, and notes the daemon's share of a CPU now and then.
fn sample(daemon: Option<&Daemon>, duration: Duration, samples: &mut Vec<f64>) {
    let Some(daemon) = daemon else { return thread::sleep(duration) };
    let start = Instant::now();
    let mut before = (daemon.cpu_time(), start.elapsed());
    while start.elapsed() < duration {
        thread::sleep(duration / SAMPLES_IN_A_SLICE);
        let now = (daemon.cpu_time(), start.elapsed());
        samples.push((now.0 - before.0).max(0.0) / (now.1 - before.1).as_nanos() as f64 * 100.0);
        before = now;
    }
}

impl Bench<'_> {
    /// A long phase goes in slices, between which the monitor's output is checked and freed.
    fn slice(&self, phase: Phase, outcome: &mut Outcome) -> Result<f64> {
        let (run, daemon) = (self.run, self.monitor.map(Watching::daemon));
        let duration = match (run.counts_instructions(), run.plan.full) {
            (true, _) => Duration::from_millis(250),
            (false, false) => Duration::from_secs(1),
            (false, true) => Duration::from_secs(10),
        };
        self.monitor.map(Watching::forget_output).transpose()?;
        let (busy, start) = (meter::busy_time()?, Instant::now());
        let wrk = (phase != Phase::Uname).then(|| Wrk::start(run, &self.apache));
        let wrk = wrk.transpose()?;
        // Beside the loops, wrk would take most of a short slice to start.
        wrk.as_ref().map(Wrk::await_first_connect).transpose()?;
        let mut loops = (phase != Phase::Wrk).then(|| Loops::start(self.stage)).transpose()?;
        sample(daemon.filter(|_| phase == Phase::Soak), duration, &mut outcome.cpu_samples);
        wrk.as_ref().map(Wrk::stop).transpose()?;
        let runs = loops.as_mut().map_or(Ok(0), Loops::stop)?;
        let served = wrk.map(|it| it.finish(&mut outcome.connect_times)).transpose()?;
        let (served, elapsed) = (served.unwrap_or_default(), start.elapsed().as_nanos() as f64);
        meter::settle(run);
        outcome.busy += meter::busy_time()? - busy;
        outcome.elapsed += elapsed;
        outcome.uname_runs += runs as f64;
        outcome.served.add(served);
        for (event, marker, count) in
            [("exec", UNAME, runs), ("connect", SERVER, served.connects as u64)]
        {
            let expected = Expected { events: &[event], marker, count };
            let shortfall = self.monitor.map(|it| it.shortfall(run, &expected)).transpose()?;
            outcome.shortfall = outcome.shortfall.take().or(shortfall.flatten());
        }
        Ok(elapsed)
    }

    fn phase(&self, phase: Phase) -> Result<Outcome> {
        let mut outcome = Outcome {
            uname_runs: 0.0,
            served: Served::default(),
            elapsed: 0.0,
            busy: 0.0,
            connect_times: Histogram::new(3)?,
            cpu_samples: Vec::new(),
            memory: Memory::default(),
            hooks: Vec::new(),
            shortfall: None,
        };
        let span = self.run.span(2.0, if phase == Phase::Uname { UNAME_SECONDS } else { HOUR });
        meter::repeat_for(span, || self.slice(phase, &mut outcome))?;
        outcome.memory = self.monitor.map(|it| it.daemon().memory()).unwrap_or_default();
        if let Some(Watching::Agent(agent)) = self.monitor {
            outcome.hooks = agent.latency()?;
        }
        Ok(outcome)
    }
}

fn pass(run: &Run, stage: &Stage, monitor: Option<&Watching>) -> Result<Pass> {
    let bench = Bench { run, stage, apache: Apache::start(run, |_| Ok(()))?, monitor };
    // The agent hashes a program the first time that it runs.
    child::read(stage.prepare("sh").args(["-c", "uname"]))?;
    run.tool("usr/bin/wrk")?.arg("--version").output()?;
    meter::await_aftermath(run);
    Ok([bench.phase(Phase::Uname)?, bench.phase(Phase::Wrk)?, bench.phase(Phase::Soak)?])
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let (stage, monitors) =
        (Stage::new(run.folder.join("loops"), &["sh", "uname"])?, monitor::all(run)?);
    let rounds: Vec<Round> = run.rounds(|| {
        let watched = monitors.iter().map(|it| pass(run, &stage, Some(&it.start(run)?)));
        [pass(run, &stage, None)].into_iter().chain(watched).collect()
    })?;
    let names: Vec<&str> =
        ["No monitor"].into_iter().chain(monitors.iter().map(|it| it.name())).collect();
    Ok(tables::all(run, &names, &rounds))
}
