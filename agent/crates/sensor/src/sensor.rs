//! The sensor: its start, and what it holds while it runs.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;

use agent_common::hooks::{Hook, Mechanism, Role};
use aya::Ebpf;
use aya::maps::{Map, MapData, MapError, RingBuf};
use aya::programs::ProgramFd;

use crate::attach::{self, HookState, Loader};
use crate::error::Error;
use crate::identify::Identifier;
use crate::layout::Dead;
use crate::maps::set_path_filter;
use crate::object::create_maps;
use crate::peek::Peeker;
use crate::preemption::Preemption;
use crate::prerequisites::read_btf;
use crate::refusal::Refusal;
use crate::request::{Request, hooks_for};
use crate::verdicts::{NotificationRing, Verdicts};
use crate::{fmod_ret, syscall};

/// The attached hooks and their maps. Dropping it detaches every hook.
pub struct Sensor {
    pub(crate) maps: HashMap<String, Map>,
    pub(crate) ring: OwnedFd,
    pub(crate) request: Request,
    pub(crate) snapshot: ProgramFd,
    /// Tells which process has a pid, before that is killed or held.
    pub identifier: Arc<Identifier>,
    /// Hooks that this kernel has no place or no need for.
    pub(crate) skipped: Vec<Hook>,
    /// Functions that a hook was attached to, and that the self-test's trigger didn't call.
    pub(crate) dead: Vec<Dead>,
    /// Whether LSM programs were seen to run.
    pub lsm: Result<(), Refusal>,
    /// The mechanism by which this kernel can deny: the LSM, or else `fmod_ret`.
    pub denies_by: Result<Mechanism, Refusal>,
    /// Whether its own security hooks are `fmod_ret` programs too, and not kprobes. Like policies,
    /// they then rely on the preemption mode.
    pub by_fmod_ret: bool,
    /// Tells whether `fmod_ret` programs can be skipped right now.
    pub preemption: Arc<Preemption>,
    /// The observing hooks that were wanted, attached or not.
    pub hooks: Vec<HookState>,
    /// The hooks that keep the file gate's cached verdicts true. They stay for as long as the agent
    /// runs.
    pub gate_hooks: Vec<HookState>,
    /// For the gate, if the request was for one.
    pub verdicts: Option<(Verdicts, NotificationRing)>,
    /// Reads kernel memory for the rootkit checks, if the kernel allows it.
    pub peeker: Result<Arc<Peeker>, Refusal>,
    /// The reader of the programs' debug messages.
    pub debug_log: Option<aya_log::EbpfLogger<&'static dyn log::Log>>,
    /// The nanoseconds that timing adds to each call of a hook, if that could be measured.
    pub timing_cost_ns: Option<u32>,
}

impl Sensor {
    /// Loads and attaches the programs, and returns the ring too. It fails if processes can't be
    /// tracked. Any other hook that fails is left in [`Self::hooks`], with its refusals.
    pub fn start(request: &Request) -> Result<(Self, RingBuf<MapData>), Error> {
        let (mut layout, mut btf) = read_btf(&[], false)?;
        // A hook that lives in a tracking program can't be added later.
        let fixed = Hook::ALL.iter().filter(|hook| request.may_grow && !hook.has_program());
        let events = fixed.fold(request.events, |events, hook| events.union(hook.spec().serves));
        let wanted: Vec<Hook> = hooks_for(events).collect();
        let is_of_gate = |hook: &Hook| request.gates_files && hook.spec().role == Role::Gate;
        let of_gate = Vec::from_iter(Hook::ALL.iter().copied().filter(is_of_gate));
        let all = [&wanted[..], &of_gate].concat();
        let open = |layout: &_| {
            create_maps(layout, request, &all, request.ring_bytes, None).map_err(Error::Maps)
        };
        let mut ebpf = open(&layout)?;
        let lsm = attach::probe_lsm(&mut ebpf, &btf);
        let denies_by = match lsm {
            Ok(()) => Ok(Mechanism::Lsm),
            Err(_) => fmod_ret::probe(&btf).map(|()| Mechanism::FmodRet),
        };
        let peeker = Peeker::load(&mut ebpf).map(Arc::new);
        let preemption = Arc::new(Preemption::new(peeker.clone().ok()));
        // A kprobe and an `fmod_ret` program on one function cost several times as much as two of
        // either, since ftrace then has to dispatch between them.
        let by_fmod_ret = request.has_policies
            && denies_by == Ok(Mechanism::FmodRet)
            && preemption.check().is_ok();
        if by_fmod_ret {
            // The positions of arguments are fixed when the maps are made.
            (layout, btf) = read_btf(&[], true)?;
            ebpf = open(&layout)?;
        }
        set_path_filter(ebpf.map_mut(".bss.PATH_FILTER"), &request.filter)?;
        let mut programs = fmod_ret::Programs::link_if(by_fmod_ret, &ebpf, &layout, &all)?;
        let preemptible = preemption.preemptible();
        let mut loader =
            Loader::new(&mut ebpf, &btf, &layout, &lsm, preemptible, programs.as_mut());
        let hooks = loader.attach_all(&wanted, &mut || {})?;
        let gate_hooks = loader.attach_all(&of_gate, &mut || {})?;
        if let Some(refusal) = gate_hooks.iter().find_map(HookState::failure) {
            return Err(Error::Gate(refusal.clone()));
        }
        let verdicts = request.gates_files.then(|| Verdicts::load(&mut ebpf, &btf)).transpose()?;
        let mut load_iterator = |name| attach::load_task_iterator(&mut ebpf, &btf, name);
        let snapshot = load_iterator("snapshot").map_err(Error::Snapshot)?;
        let identify = load_iterator("identify").map_err(Error::Snapshot)?;
        let ring = ebpf.take_map("EVENTS").ok_or(MapError::KeyNotFound).and_then(RingBuf::try_from);
        let ring = ring.map_err(|source| Error::Map { name: "EVENTS", source })?;
        let timing_cost_ns = measure_timing_cost(&mut ebpf);
        let debug_log = aya_log::EbpfLogger::init(&mut ebpf).ok();
        // The rest of `ebpf` is dropped: it holds megabytes of code, most of it for other kernels.
        let names: Vec<String> = ebpf.maps().map(|(name, _)| name.to_owned()).collect();
        let maps = names
            .into_iter()
            .filter_map(|name| ebpf.take_map(&name).map(|map| (name, map)))
            .collect();
        let shared_ring = ring.as_fd().try_clone_to_owned();
        let sensor = Self {
            ring: shared_ring.map_err(|error| Error::Maps(Refusal::from_call("dup", &error)))?,
            request: request.clone(),
            skipped: wanted
                .into_iter()
                .filter(|&hook| hooks.iter().all(|it| it.hook != hook))
                .collect(),
            dead: Vec::new(),
            maps,
            snapshot,
            identifier: Identifier(identify).into(),
            lsm,
            denies_by,
            by_fmod_ret,
            preemption,
            hooks,
            gate_hooks,
            verdicts,
            peeker,
            debug_log,
            timing_cost_ns,
        };
        Ok((sensor, ring))
    }

    /// A file that lists the running processes as snapshot records. Reading it can block.
    pub fn snapshot(&self) -> Result<File, Error> {
        syscall::open_iterator(&self.snapshot, None)
            .map_err(|error| Error::Snapshot(Refusal::from_call("bpf(2)", &error)))
    }
}

/// The nanoseconds that timing itself adds to one call of a hook.
fn measure_timing_cost(ebpf: &mut Ebpf) -> Option<u32> {
    let calibration = attach::load_for_test_runs(ebpf, "timing_cost").ok()?;
    (0..5).filter_map(|_| syscall::test_run(&calibration, [0; 2]).ok()).min()
}
