//! The kernel side, as the agent sees it: loads the programs, attaches those that are needed, and
//! hands over the ring.

mod attach;
mod btf;
pub mod host;
mod layout;
mod readings;
mod refusal;

use std::fs::File;
use std::{fs, io};

use agent_common::hooks::{Hook, Role};
use agent_common::kind::Kinds;
use agent_common::settings::{MAX_FOLLOWED, SLOT_ATTEMPTS, SLOTS_PER_CPU};
use aya::maps::{HashMap, MapData, MapError, RingBuf};
use aya::programs::{Iter, RawTracePoint, RawTracePointRunOptions, TestRun};
use aya::{Btf, Ebpf, EbpfError, EbpfLoader};
use zerocopy::IntoBytes;

pub use self::attach::HookState;
use self::attach::program;
use self::layout::Layout;
pub use self::refusal::Refusal;
use crate::diagnostics::reason;

const BTF_PATH: &str = "/sys/kernel/btf/vmlinux";

/// Large slots are held only by tracepoints, which aren't preempted, and by one snapshot.
const SPARE_LARGE_SLOTS: u32 = 2;

fn object() -> &'static [u8] {
    aya::include_bytes_aligned!(concat!(env!("OUT_DIR"), "/agent.bpf.o"))
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("loading BPF programs needs root, and this process lacks {}", .0.join(" and "))]
    Unprivileged(Vec<&'static str>),
    #[error("cannot read the kernel's BTF at {BTF_PATH}: {}", reason(.0))]
    NoBtf(io::Error),
    #[error("{BTF_PATH} is not BTF that this agent can read")]
    BadBtf,
    #[error("cannot create the BPF maps: {0}")]
    Maps(Refusal),
    #[error("cannot track processes: hook {hook} was refused: {refusal}")]
    Tracking { hook: &'static str, refusal: Refusal },
    #[error("cannot list the running processes: {0}")]
    Snapshot(Refusal),
    #[error("cannot use the BPF map {name}: {source}")]
    Map { name: &'static str, source: MapError },
}

impl Error {
    pub fn fix(&self) -> String {
        match self {
            Self::Unprivileged(_) => "run it with sudo".into(),
            Self::NoBtf(_) | Self::BadBtf => {
                "mount sysfs at /sys, and use Linux 6.1 or later built with CONFIG_DEBUG_INFO_BTF=y"
                    .into()
            }
            Self::Maps(refusal) | Self::Tracking { refusal, .. } | Self::Snapshot(refusal) => {
                refusal.fix()
            }
            Self::Map { .. } => {
                "check that the host has memory to spare, or lower --ring-size".into()
            }
        }
    }
}

pub struct Request {
    pub events: Kinds,
    /// Watch only the processes given to [`Sensor::follow`], and their descendants.
    pub follow: bool,
    pub ring_bytes: u32,
}

/// Dropping it detaches every hook.
pub struct Sensor {
    ebpf: Ebpf,
    /// Whether LSM programs were seen to run.
    pub lsm: Result<(), Refusal>,
    pub hooks: Vec<HookState>,
}

pub fn check_privileges() -> Result<(), Error> {
    let missing = host::missing_capabilities();
    if missing.is_empty() { Ok(()) } else { Err(Error::Unprivileged(missing)) }
}

pub fn check_btf() -> Result<(), Error> {
    btf::Types::parse(&fs::read(BTF_PATH).map_err(Error::NoBtf)?).map(drop).ok_or(Error::BadBtf)
}

fn read_btf() -> Result<(Layout, Btf), Error> {
    let bytes = fs::read(BTF_PATH).map_err(Error::NoBtf)?;
    let layout = Layout::of(&btf::Types::parse(&bytes).ok_or(Error::BadBtf)?);
    Ok((layout, Btf::parse(&bytes, Default::default()).map_err(|_| Error::BadBtf)?))
}

fn create_maps(layout: &Layout, request: &Request) -> Result<Ebpf, Refusal> {
    let cpus = aya::util::nr_cpus()
        .map_err(|(path, error)| Refusal::Other(format!("{path}: {}", reason(&error))))?;
    let own_slots = cpus as u32 * SLOTS_PER_CPU;
    let mut settings = layout.settings;
    settings.ring_bytes = request.ring_bytes;
    settings.follow = request.follow.into();
    let log_level = if log::max_level() >= log::Level::Debug { u8::MAX } else { 0 };
    let loaded = EbpfLoader::new()
        .btf(None)
        .override_global("SETTINGS", settings.as_bytes(), true)
        .override_global(aya_log::LEVEL, &log_level, true)
        .map_max_entries("EVENTS", request.ring_bytes)
        .map_max_entries("FOLLOWED", if request.follow { MAX_FOLLOWED } else { 1 })
        .map_max_entries("SMALL_SLOTS", own_slots + SLOT_ATTEMPTS)
        .map_max_entries("LARGE_SLOTS", own_slots + SPARE_LARGE_SLOTS)
        .load(object());
    loaded.map_err(|error| match error {
        EbpfError::MapError(MapError::CreateError { io_error, .. }) => {
            Refusal::from_call("bpf(2)", &io_error)
        }
        other => Refusal::Other(other.to_string()),
    })
}

impl Sensor {
    /// Fails if processes can't be tracked. Any other hook that fails is left in [`Self::hooks`].
    pub fn start(request: &Request) -> Result<(Self, RingBuf<MapData>), Error> {
        let (layout, btf) = read_btf()?;
        let mut ebpf = create_maps(&layout, request).map_err(Error::Maps)?;
        let lsm = attach::probe_lsm(&mut ebpf, &btf);

        let mut hooks = Vec::new();
        for &hook in Hook::ALL.iter().filter(|hook| hook.spec().serves.intersects(request.events)) {
            let state =
                attach::attach(&mut ebpf, &btf, hook, &layout.candidates[hook as usize], &lsm);
            match (hook.spec().role, state.failure()) {
                (Role::Tracking, Some(refusal)) => {
                    return Err(Error::Tracking { hook: hook.name(), refusal: refusal.clone() });
                }
                (Role::DetailIfPresent, Some(Refusal::NoSuchPlace(_))) => {}
                _ => hooks.push(state),
            }
        }
        let snapshot: &mut Iter = program(&mut ebpf, "snapshot").map_err(Error::Snapshot)?;
        snapshot.load("task", &btf).map_err(|error| Error::Snapshot(error.into()))?;

        let ring = ebpf.take_map("EVENTS").ok_or(MapError::KeyNotFound).and_then(RingBuf::try_from);
        let ring = ring.map_err(|source| Error::Map { name: "EVENTS", source })?;
        Ok((Self { ebpf, lsm, hooks }, ring))
    }

    /// A file that lists the running processes as snapshot records. Reading it can block.
    pub fn snapshot(&mut self) -> Result<File, Error> {
        let mut open = || -> Result<File, Refusal> {
            let iterator: &mut Iter = program(&mut self.ebpf, "snapshot")?;
            let link = iterator.attach()?;
            iterator.take_link(link)?.into_file().map_err(|error| Refusal::Other(error.to_string()))
        };
        open().map_err(Error::Snapshot)
    }

    pub fn follow(&mut self, pid: u32) -> Result<(), Error> {
        let map = self.ebpf.map_mut("FOLLOWED").ok_or(MapError::KeyNotFound);
        map.and_then(|map| HashMap::<_, u32, u8>::try_from(map)?.insert(pid, 1, 0))
            .map_err(|source| Error::Map { name: "FOLLOWED", source })
    }

    /// The reader of the programs' debug messages.
    pub fn debug_log(&mut self) -> Option<aya_log::EbpfLogger<&'static dyn log::Log>> {
        aya_log::EbpfLogger::init(&mut self.ebpf).ok()
    }

    /// The nanoseconds that timing itself adds to one call of a hook.
    pub fn measure_timing_cost(&mut self) -> Option<u32> {
        let calibration: &mut RawTracePoint = program(&mut self.ebpf, "timing_cost").ok()?;
        calibration.load().ok()?;
        let runs = (0..5).filter_map(|_| calibration.test_run(RawTracePointRunOptions::new()).ok());
        let least = runs.map(|run| run.return_value).min();
        calibration.unload().ok()?;
        least
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_object_has_exactly_the_programs_that_the_hook_table_names() {
        let programs: BTreeSet<String> =
            aya_obj::Object::parse(object()).unwrap().programs.into_keys().collect();
        let of_hook = |&hook: &Hook| {
            hook.spec()
                .site
                .alternatives()
                .map(move |(mechanism, _)| attach::program_name(hook, mechanism))
        };
        let others = ["lsm_probe", "snapshot", "timing_cost"].map(String::from);
        assert_eq!(programs, Hook::ALL.iter().flat_map(of_hook).chain(others).collect());
    }
}
