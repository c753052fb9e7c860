//! The two loads of AgentSmith-HIDS's report: 30 loops of `uname`, and wrk against a web server.

use std::fs::{self, File};
use std::io::{BufReader, Read};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bench_plan::CONNECT_TIMER;
use hdrhistogram::Histogram;

use crate::apache::Apache;
use crate::daemon::Daemon;
use crate::run::Run;
use crate::stage::Stage;

pub const UNAME: &str = "bin/uname";
const LOOPS: usize = 30;
const STOP_FILE: &str = "stop";
const OUTPUT_FILE: &str = "output";
/// More than ten seconds of them.
const MOST_CONNECTS: u64 = 4 << 20;
const SUMMARY_SCRIPT: &str = "function done(s) \
    print(('totals %d %d %d %d'):format(s.requests, s.bytes, s.duration, s.errors.connect + s.errors.status)) end";

pub struct Loops<'a> {
    stage: &'a Stage,
    shells: Vec<Child>,
}

impl<'a> Loops<'a> {
    pub fn start(stage: &'a Stage) -> Result<Self> {
        // It isn't there the first time.
        let _ = fs::remove_file(stage.0.join(STOP_FILE));
        File::create(stage.0.join(OUTPUT_FILE))?;
        let mut loops = Self { stage, shells: Vec::new() };
        for _ in 0..LOOPS {
            let output = File::options().append(true).open(stage.0.join(OUTPUT_FILE))?;
            let script = format!("until [ -e {STOP_FILE} ]; do uname || exit; done");
            let mut shell = stage.prepare("sh");
            loops.shells.push(shell.args(["-c", &script]).stdout(output).spawn()?);
        }
        Ok(loops)
    }

    /// Returns how often `uname` ran.
    pub fn stop(&mut self) -> Result<u64> {
        File::create(self.stage.0.join(STOP_FILE))?;
        for mut shell in self.shells.drain(..) {
            ensure!(shell.wait()?.success(), "a loop of uname failed");
        }
        Ok(fs::metadata(self.stage.0.join(OUTPUT_FILE))?.len() / "Linux\n".len() as u64)
    }
}

impl Drop for Loops<'_> {
    fn drop(&mut self) {
        // Only another error gets here with shells left, and that one is reported.
        let _ = self.stop();
    }
}

#[derive(Clone, Copy, Default)]
pub struct Served {
    pub requests: f64,
    pub bytes: f64,
    pub connects: f64,
    /// By the clock.
    pub elapsed: f64,
}

impl Served {
    pub fn add(&mut self, more: Self) {
        self.requests += more.requests;
        self.bytes += more.bytes;
        self.connects += more.connects;
        self.elapsed += more.elapsed;
    }
}

/// wrk, which will end its output with what [`totals`] reads.
pub fn wrk(run: &Run) -> Result<Command> {
    let (script, mut wrk) = (run.folder.join("summary.lua"), run.tool("usr/bin/wrk")?);
    fs::write(&script, SUMMARY_SCRIPT)?;
    wrk.arg("-s").arg(script);
    Ok(wrk)
}

/// All but the connects.
pub fn totals(said: &str) -> Result<Served> {
    let totals = said.lines().find_map(|line| line.strip_prefix("totals "));
    let totals = totals.with_context(|| format!("wrk failed: {said}"))?.split(' ');
    let totals = totals.map(str::parse).collect::<Result<Vec<f64>, _>>()?;
    let [requests @ (1.0..), bytes, microseconds, 0.0] = totals[..] else {
        bail!("wrk's requests failed, so the run doesn't count: {said}");
    };
    Ok(Served { requests, bytes, connects: 0.0, elapsed: microseconds * 1e3 })
}

pub struct Wrk {
    daemon: Daemon,
    /// Where the preloaded library records the connects.
    times: PathBuf,
}

impl Wrk {
    /// Each request has a connection of its own.
    pub fn start(run: &Run, apache: &Apache) -> Result<Self> {
        let times = run.folder.join("connects");
        File::create(&times)?.set_len(MOST_CONNECTS * 4)?;
        let mut wrk = wrk(run)?;
        wrk.args(["-c20", "-t8", "-H", "Connection: close", "-d1h"]);
        wrk.env("LD_PRELOAD", run.prepared.join(CONNECT_TIMER)).env("CONNECT_TIMES", &times);
        let daemon = Daemon::start(run, "wrk", wrk.arg(apache.url()), None)?;
        Ok(Self { daemon, times })
    }

    pub fn await_first_connect(&self) -> Result<()> {
        loop {
            let mut count = [0; 4];
            File::open(&self.times)?.read_exact(&mut count)?;
            if count != [0; 4] {
                return Ok(());
            }
            self.daemon.expect_running()?;
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// Its own durations are whole seconds, which take long to emulate.
    pub fn stop(&self) -> Result<()> {
        self.daemon.interrupt()
    }

    /// Waits for its end, and adds the time of each connect to `times`.
    pub fn finish(mut self, times: &mut Histogram<u64>) -> Result<Served> {
        self.daemon.wait()?;
        let served = totals(&self.daemon.log())?;
        let mut slots = BufReader::new(File::open(&self.times)?);
        let mut next = || {
            let mut slot = [0; 4];
            slots.read_exact(&mut slot).map(|()| u32::from_ne_bytes(slot))
        };
        let connects = u64::from(next()?);
        ensure!(connects as f64 >= served.requests, "only {connects} of wrk's connects were timed");
        for _ in 0..connects.min(MOST_CONNECTS - 1) {
            times.record(next()?.into())?;
        }
        Ok(Served { connects: connects as f64, ..served })
    }
}
