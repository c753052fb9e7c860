//! A program that runs in the background until it is dropped, with all that it started.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::iter::Sum;
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::run::{Run, check_interruption};

const START_LIMIT: Duration = Duration::from_secs(180);
const STOP_LIMIT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);
const MIB: f64 = (1 << 20) as f64;

pub struct Daemon {
    name: String,
    child: Child,
    log: PathBuf,
}

/// In MiB, over all its processes.
#[derive(Clone, Copy, Default)]
pub struct Memory {
    pub resident: f64,
    pub anonymous: f64,
    pub address_space: f64,
    /// BPF maps, with the rings.
    pub maps: f64,
    pub rings: f64,
}

impl Sum for Memory {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, it| Self {
            resident: sum.resident + it.resident,
            anonymous: sum.anonymous + it.anonymous,
            address_space: sum.address_space + it.address_space,
            maps: sum.maps + it.maps,
            rings: sum.rings + it.rings,
        })
    }
}

fn number_after(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// A process may end at any time, and then has nothing to count.
fn text_of(file: impl AsRef<Path>) -> String {
    fs::read_to_string(file).unwrap_or_default()
}

fn entries(pid: Pid, folder: &str) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(format!("/proc/{pid}/{folder}")).into_iter().flatten();
    entries.flatten().map(|entry| entry.path())
}

fn is_running(pid: Pid) -> bool {
    let stat = text_of(format!("/proc/{pid}/stat"));
    stat.rsplit_once(") ").is_some_and(|(_, rest)| !rest.starts_with('Z'))
}

impl Daemon {
    /// Its messages go to a log, and so does its standard output unless `output` takes that.
    pub fn start(
        run: &Run,
        name: &str,
        command: &mut Command,
        output: Option<File>,
    ) -> Result<Self> {
        let log = run.folder.join(format!("{name}.log"));
        let messages = File::create(&log)?;
        let output = output.map_or_else(|| messages.try_clone(), Ok)?;
        let child = command.stdin(Stdio::null()).stdout(output).stderr(messages).spawn();
        Ok(Self {
            child: child.with_context(|| format!("cannot start {name}"))?,
            name: name.into(),
            log,
        })
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    fn last_words(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(5)..].join(" / ")
    }

    pub fn expect_running(&self) -> Result<()> {
        check_interruption()?;
        let is_running = is_running(Pid::from_child(&self.child));
        ensure!(is_running, "{} ended, and said: {}", self.name, self.last_words());
        Ok(())
    }

    /// `what` completes "It didn't ...".
    pub fn wait_until(&self, what: &str, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
        let start = Instant::now();
        while !is_done()? {
            self.expect_running()?;
            if start.elapsed() > START_LIMIT {
                bail!("{} didn't {what}, and said: {}", self.name, self.last_words());
            }
            thread::sleep(POLL);
        }
        Ok(())
    }

    pub fn wait_until_listening(&self, address: SocketAddr) -> Result<()> {
        self.wait_until("listen", || Ok(TcpStream::connect(address).is_ok()))
    }

    /// It, and then its descendants.
    fn processes(&self) -> Vec<Pid> {
        let (mut found, mut next) = (vec![Pid::from_child(&self.child)], 0);
        while let Some(&parent) = found.get(next) {
            for thread in entries(parent, "task") {
                let children = text_of(thread.join("children"));
                found.extend(children.split(' ').filter_map(|it| Pid::from_raw(it.parse().ok()?)));
            }
            next += 1;
        }
        found
    }

    /// Of the threads that it has now, by the clock.
    pub fn cpu_time(&self) -> f64 {
        let threads = self.processes().into_iter().flat_map(|pid| entries(pid, "task"));
        threads.filter_map(|it| number_after(&text_of(it.join("schedstat")), "")).sum::<u64>()
            as f64
    }

    pub fn memory(&self) -> Memory {
        const RING: u64 = 27;
        let (mut memory, mut maps) = (Memory::default(), BTreeMap::new());
        for pid in self.processes() {
            let status = text_of(format!("/proc/{pid}/status"));
            let mebibytes = |key| number_after(&status, key).unwrap_or(0) as f64 / 1024.0;
            memory.resident += mebibytes("VmRSS:");
            memory.anonymous += mebibytes("RssAnon:");
            memory.address_space += mebibytes("VmSize:");
            for info in entries(pid, "fdinfo").map(text_of) {
                let value = |key| number_after(&info, key);
                let ring = value("max_entries:").filter(|_| value("map_type:") == Some(RING));
                // Before Linux 6.4 a ring's size is left out of its `memlock`.
                maps.extend(value("map_id:").map(|id| (id, [value("memlock:").max(ring), ring])));
            }
        }
        let sum = |at: usize| maps.values().filter_map(|it| it[at]).sum::<u64>() as f64 / MIB;
        Memory { maps: sum(0), rings: sum(1), ..memory }
    }

    /// The most MiB of its first process that were resident since the last call.
    pub fn take_peak_resident(&self) -> Result<f64> {
        const RESET_PEAK: &str = "5";
        let proc = PathBuf::from(format!("/proc/{}", self.child.id()));
        let peak = number_after(&text_of(proc.join("status")), "VmHWM:").context("no VmHWM")?;
        fs::write(proc.join("clear_refs"), RESET_PEAK)?;
        Ok(peak as f64 / 1024.0)
    }

    /// Where its binary is mapped.
    pub fn load_address(&self) -> Result<u64> {
        let proc = PathBuf::from(format!("/proc/{}", self.child.id()));
        let (binary, maps) = (fs::read_link(proc.join("exe"))?, text_of(proc.join("maps")));
        let first = maps.lines().find(|line| line.ends_with(&*binary.to_string_lossy()));
        let (address, _) = first.and_then(|it| it.split_once('-')).context("it isn't mapped")?;
        Ok(u64::from_str_radix(address, 16)?)
    }

    pub fn interrupt(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.child), Signal::INT)?)
    }

    pub fn wait(&mut self) -> Result<()> {
        Ok(self.child.wait().map(drop)?)
    }

    pub fn stop(&mut self) {
        if !matches!(self.child.try_wait(), Ok(None)) {
            return;
        }
        let processes = self.processes();
        let end = |processes: &[Pid], signal| {
            let (start, running) =
                (Instant::now(), || processes.iter().filter(|&&it| is_running(it)));
            // It may have ended since.
            running().for_each(|&pid| _ = kill_process(pid, signal));
            while running().count() > 0 && start.elapsed() < STOP_LIMIT {
                thread::sleep(POLL / 5);
            }
        };
        // The first gets the chance to end the others in its own way.
        end(&processes[..1], Signal::TERM);
        end(&processes, Signal::TERM);
        end(&processes, Signal::KILL);
        let _ = self.child.wait();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}
