//! Debian's Apache, Redis and sysbench, with the loads of vArmor's benchmark.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::apache::Apache;
use crate::daemon::Daemon;
use crate::run::Run;
use crate::workload::{SERVER, free_address};
use crate::{child, meter};

const APACHE_CLIENTS: [u32; 6] = [4, 20, 100, 200, 500, 1000];
const REDIS_CLIENTS: [u32; 2] = [50, 500];
/// vArmor doesn't give its own.
const FULL_SECONDS: u32 = 60;
/// So that a real run isn't mostly the start of its client.
const REAL_TIME_FACTOR: u32 = 16;

/// What all CPUs spend on one request of each load, with the load's name.
pub type Costs = Vec<(String, f64)>;

pub struct Applications<'a> {
    pub run: &'a Run,
    /// For a server, but not its clients.
    pub confine: &'a dyn Fn(&mut Command) -> Result<()>,
    pub costs: Costs,
}

/// `success` is what it prints if every request succeeded.
fn serve(command: &mut Command, success: &str) -> Result<()> {
    let said = child::read(command)?;
    ensure!(said.contains(success), "{} failed: {said}", command.get_program().display());
    Ok(())
}

impl Applications<'_> {
    pub fn measure(
        &mut self,
        name: String,
        requests: u32,
        mut act: impl FnMut() -> Result<()>,
    ) -> Result<()> {
        let batch = meter::repeat_for(self.run.span(0.0, FULL_SECONDS), || meter::busy(&mut act))?;
        self.costs.push((name, batch / f64::from(requests)));
        Ok(())
    }

    fn scaled(&self, requests: u32) -> u32 {
        requests * if self.run.counts_instructions() { 1 } else { REAL_TIME_FACTOR }
    }

    pub fn apache(&mut self) -> Result<()> {
        let (run, apache) = (self.run, Apache::start(self.run, self.confine)?);
        let load = |requests: u32, clients: u32| {
            let mut ab = run.tool("usr/bin/ab")?;
            ab.args(["-q", &format!("-n{requests}"), &format!("-c{clients}"), &apache.url()]);
            serve(&mut ab, "Failed requests:        0\nTotal transferred")
        };
        load(100, 50)?;
        APACHE_CLIENTS.into_iter().try_for_each(|clients| {
            let requests = self.scaled(200).max(clients);
            self.measure(format!("Apache, {clients} clients"), requests, || load(requests, clients))
        })
    }

    pub fn redis(&mut self) -> Result<()> {
        let (run, address) = (self.run, free_address(SERVER)?);
        let (mut command, port) = (run.tool("usr/bin/redis-server")?, address.port().to_string());
        command.args(["--bind", SERVER, "--port", &port, "--save", "", "--dir"]).arg(&run.folder);
        (self.confine)(&mut command)?;
        let redis = Daemon::start(run, "redis", &mut command, None)?;
        redis.wait_until_listening(address)?;
        let load = |test: &str, requests: u32, clients: u32| {
            let mut client = run.tool("usr/bin/redis-benchmark")?;
            client.args(["-q", "-h", SERVER, "-p", &port, "-t", test]);
            client.args(["-n", &requests.to_string(), "-c", &clients.to_string()]);
            serve(&mut client, "requests per second")
        };
        load("SET", 200, 50)?;
        for (clients, test) in
            REDIS_CLIENTS.iter().flat_map(|&it| ["SET", "GET", "LPOP"].map(|test| (it, test)))
        {
            let (name, requests) = (format!("Redis {test}, {clients} clients"), self.scaled(1000));
            self.measure(name, requests, || load(test, requests, clients))?;
        }
        Ok(())
    }

    pub fn sysbench(&mut self) -> Result<()> {
        let (run, confine) = (self.run, self.confine);
        let load = |test: &str, events: u32| {
            let mut sysbench = run.tool("usr/bin/sysbench")?;
            // The memory test ignores `--events`, and moves 1 KiB in each.
            let limit = match test {
                "memory" => format!("--memory-total-size={events}K"),
                _ => format!("--events={events}"),
            };
            confine(sysbench.args([test, "--time=0", &limit, "run"]))?;
            serve(&mut sysbench, "total number of events")
        };
        load("cpu", 1)?;
        [("CPU", "cpu", 30), ("memory", "memory", 40_000)].into_iter().try_for_each(
            |(name, test, events)| {
                let events = self.scaled(events);
                self.measure(format!("sysbench {name}"), events, || load(test, events))
            },
        )
    }
}
