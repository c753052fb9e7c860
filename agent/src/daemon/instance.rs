//! A started agent: hooks attached, older processes read, self-test done.

use std::fs::{self, File};
use std::io::Read;
use std::path::Path;

use aya::maps::{MapData, RingBuf};

use super::canary;
use super::coverage::{self, Verdict};
use super::router::Router;
use super::stream::Stream;
use crate::allowlist::Allowlist;
use crate::clock::{self, Offsets};
use crate::control::status::Coverage;
use crate::control::status::Problem;
use crate::diagnostics::reason;
use crate::enrich::Enricher;
use crate::event::Host;
use crate::event::decode::{self, Running};
use crate::lookup::Lookups;
use crate::sensor::{self, Refusal, Request, Sensor};
use crate::sink::Sink;

/// The inode number of the initial pid namespace, the same on every kernel.
const HOST_PID_NAMESPACE: u32 = 0xefff_fffc;
/// A flood can push a canary's event out of the ring.
const SELF_TEST_ATTEMPTS: usize = 3;

pub struct Instance {
    pub sensor: Sensor,
    pub stream: Stream,
    pub verdicts: Vec<Verdict>,
    pub follows_command: bool,
    /// Whether a snapshot lists every process of the host.
    pub sees_all_processes: bool,
    pub allowlist: Allowlist,
    /// The rootkit checks that couldn't run the last time.
    pub rootkit_problems: Vec<Problem>,
    pub started_ns: u64,
}

impl Instance {
    pub fn start(
        request: &Request,
        sinks: Vec<Sink>,
        lookups: Lookups,
        state_dir: &Path,
    ) -> Result<Self, sensor::Error> {
        let started_ns = clock::monotonic_ns();
        let (mut sensor, ring) = Sensor::start(request)?;
        // After attaching, so that no process falls between the snapshot and the hooks.
        let running = read_snapshot(sensor.snapshot()?)?;
        let own = running.iter().find(|process| process.is_reader);
        let own = own.ok_or_else(|| {
            sensor::Error::Snapshot(Refusal::Other("the agent isn't in the list".into()))
        })?;
        let (own_pid, sees_all_processes) =
            (own.key.pid, own.origin.pid_namespace == HOST_PID_NAMESPACE);
        if request.follow {
            sensor.follow(own_pid)?;
        }
        let router = Router::new(request, sinks, lookups, own_pid);
        let mut instance = Self {
            sensor,
            stream: new_stream(ring, running, router),
            verdicts: Vec::new(),
            follows_command: request.follow,
            sees_all_processes,
            allowlist: Allowlist::default(),
            rootkit_problems: Vec::new(),
            started_ns,
        };
        instance.test_self(state_dir);
        instance.sensor.detach_stand_ins();
        return_freed_memory();
        Ok(instance)
    }

    fn test_self(&mut self, state_dir: &Path) {
        let mut seen = Vec::new();
        for _ in 0..SELF_TEST_ATTEMPTS {
            self.stream.catch_up();
            self.stream.router.canary_events = Some(seen);
            if let Err(error) = canary::run(state_dir) {
                log::warn!("the self-test cannot run the agent's own binary: {}", reason(&error));
            }
            self.stream.catch_up();
            seen = self.stream.router.canary_events.take().unwrap_or_default();
            self.verdicts = coverage::assess(self.stream.router.wanted, &self.sensor.hooks, &seen);
            if self.verdicts.iter().all(|verdict| verdict.problem.is_none()) {
                break;
            }
        }
    }

    /// It also covers, or stops covering, the processes that are running.
    pub fn set_allowlist(&mut self, allowlist: Allowlist) -> Result<(), sensor::Error> {
        self.sensor.set_allowed(&allowlist.keys())?;
        self.stream.catch_up();
        let covered = self.stream.enricher.processes().filter(|process| allowlist.covers(process));
        self.sensor.set_muted(covered.map(|process| process.key).collect())?;
        self.allowlist = allowlist;
        Ok(())
    }

    pub fn is_ready(&self) -> bool {
        self.verdicts.iter().all(|verdict| verdict.coverage != Coverage::Unavailable)
    }
}

fn new_stream(ring: RingBuf<MapData>, running: Vec<Running>, router: Router) -> Stream {
    let mut enricher = Enricher::new(describe_host());
    enricher.set_clocks(Offsets::now());
    enricher.merge(running, None);
    Stream::new(ring, enricher, router)
}

pub fn read_snapshot(mut file: File) -> Result<Vec<Running>, sensor::Error> {
    let mut bytes = Vec::new();
    let read = file
        .read_to_end(&mut bytes)
        .map_err(|error| Refusal::from_call("reading the list", &error));
    read.and_then(|_| {
        decode::snapshot(&bytes).ok_or_else(|| Refusal::Other("the list is malformed".into()))
    })
    .map_err(sensor::Error::Snapshot)
}

fn describe_host() -> Host {
    // Without /proc, the moment of the boot tells boots apart as well.
    let boot_second = || format!("{:08x}", Offsets::now().boot / clock::SECOND_NS as i64);
    Host {
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id").map_or_else(
            |_| boot_second(),
            |id| id.chars().filter(char::is_ascii_hexdigit).collect(),
        ),
    }
}

/// Parsing the kernel's BTF took tens of megabytes, which glibc would keep.
fn return_freed_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}
