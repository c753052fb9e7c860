//! Loads a generation of enforcing programs: one set of compiled policies, with maps of its own
//! beside the sensor's.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::OnceLock;

use agent_common::automaton::STATE_WORDS;
use agent_common::hooks::{Hook, Mechanism};
use agent_common::kind::Kind;
use agent_common::selection::{Bound, Enforcement, PolicyCounters};
use aya::maps::{Array, HashMap, Map, MapData, MapError, RingBuf};
use aya::{Btf, Ebpf};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use crate::attach::{HookState, Loader};
use crate::error::Error;
use crate::layout::Layout;
use crate::maps::{
    PLACEHOLDER_RING_BYTES, POLICY_COUNTERS, Plain, descriptor, redirect, share_maps, take,
};
use crate::object::{COMPRESSED_OBJECT, create_maps};
use crate::preemption::Preemptible;
use crate::prerequisites::read_btf;
use crate::refusal::Refusal;
use crate::request::Request;
use crate::sensor::Sensor;
use crate::{fmod_ret, syscall};

/// Makes generations for one sensor, on any thread.
pub struct Generator {
    request: Request,
    lsm: Result<(), Refusal>,
    preemptible: Preemptible,
    maps: Vec<(String, OwnedFd)>,
    /// The map of the exemptions of container runtimes, which all generations share.
    exemptions: OnceLock<OwnedFd>,
}

/// A generation whose programs aren't attached yet.
pub struct Unattached {
    ebpf: Ebpf,
    layout: Layout,
    btf: Btf,
    /// The hooks that its policies need.
    wanted: Vec<Hook>,
    fmod_ret: Option<fmod_ret::Programs>,
    lsm: Result<(), Refusal>,
    preemptible: Preemptible,
}

/// The maps that tell one generation which policies select which cgroups.
pub struct BindingMaps {
    bindings: HashMap<MapData, u64, Bound>,
    epoch: Array<MapData, u64>,
}

impl BindingMaps {
    /// Binds policies to a cgroup's key, or unbinds it. For cgroups whose selection the kernel has
    /// cached, it counts only after [`Self::publish`].
    pub fn bind(&mut self, key: u64, policies: Option<Bound>) -> Result<(), Error> {
        let written = match policies {
            _ if policies == self.bindings.get(&key, 0).ok() => Ok(()),
            None => self.bindings.remove(&key),
            Some(policies) => self.bindings.insert(key, policies, 0),
        };
        written.map_err(|source| Error::Map { name: "POLICY_BINDINGS", source })
    }

    /// Makes the kernel drop its cached selections, so that the bindings count for every task.
    pub fn publish(&mut self) -> Result<(), Error> {
        // On arm64, another CPU could otherwise see the new epoch before the bindings.
        std::sync::atomic::fence(std::sync::atomic::Ordering::SeqCst);
        let next = self.epoch.get(&0, 0).and_then(|epoch| self.epoch.set(0, epoch + 1, 0));
        next.map_err(|source| Error::Map { name: ".bss.POLICY_EPOCH", source })
    }
}

/// Identifies this build's record layouts, by a digest of its object.
fn layout_of_records() -> u64 {
    Sha256::digest(COMPRESSED_OBJECT).first_chunk().copied().map_or(0, u64::from_ne_bytes)
}

impl Generator {
    /// The map of exemptions, to pin it. `None` before the first generation.
    pub fn exemptions(&self) -> Option<BorrowedFd<'_>> {
        self.exemptions.get().map(AsFd::as_fd)
    }

    /// Makes a generation with this table of automata, for that mechanism. Its hooks fall back to
    /// kprobes. The settings that follow from the other arguments are filled in.
    pub fn generate(
        &self,
        mut settings: Enforcement,
        table: &[u32],
        mechanism: Mechanism,
    ) -> Result<Unattached, Error> {
        let by_fmod_ret = mechanism == Mechanism::FmodRet;
        settings.is_fmod_ret = by_fmod_ret.into();
        let mut words = table.to_vec();
        let size = words.len().next_power_of_two();
        words.resize(size + STATE_WORDS, 0);
        settings.offset_mask = (size as u64 - 1) * 4;
        let (layout, btf) = read_btf(&[], by_fmod_ret)?;
        let prepare = || {
            let ebpf =
                create_maps(&layout, &self.request, &[], PLACEHOLDER_RING_BYTES, Some(&settings))?;
            share_maps(&ebpf, &self.maps)?;
            let failed = |error| Refusal::from_call("bpf(2)", &error);
            let table = syscall::constant_map("POLICY_TABLE", words.as_bytes()).map_err(failed)?;
            redirect(&ebpf, "POLICY_TABLE", Some(table.as_fd()))?;
            if let Some(own) = ebpf.map("POLICY_PASSES").and_then(descriptor) {
                let own = own.try_clone_to_owned().map_err(failed)?;
                self.exemptions.get_or_init(|| own);
            }
            redirect(&ebpf, "POLICY_PASSES", self.exemptions()).map(|()| ebpf)
        };
        let wanted: Vec<Hook> =
            Hook::ALL.iter().copied().filter(|it| it.enforces(settings.restricted)).collect();
        let ebpf = prepare().map_err(Error::Maps)?;
        let fmod_ret = fmod_ret::Programs::link_if(by_fmod_ret, &ebpf, &layout, &wanted)?;
        Ok(Unattached {
            ebpf,
            layout,
            btf,
            wanted,
            fmod_ret,
            lsm: self.lsm.clone(),
            preemptible: self.preemptible,
        })
    }
}

impl Sensor {
    /// Makes a generator. `exemptions` is the map that an earlier run has pinned, if there is one.
    pub fn generator(&self, exemptions: Option<OwnedFd>) -> Result<Generator, Error> {
        let copy = |(name, map): (&str, BorrowedFd)| Ok((name.into(), map.try_clone_to_owned()?));
        let maps = self.shared_maps().map(copy).collect::<std::io::Result<_>>();
        Ok(Generator {
            request: self.request.clone(),
            lsm: self.lsm.clone(),
            preemptible: self.preemption.preemptible(),
            maps: maps.map_err(|error| Error::Maps(Refusal::from_call("dup", &error)))?,
            exemptions: exemptions.map(OnceLock::from).unwrap_or_default(),
        })
    }

    /// The ring and the policy counters, which are pinned so that a later agent can read them if
    /// this one dies.
    pub fn maps_to_pin(&self) -> Option<[BorrowedFd<'_>; 2]> {
        Some([self.ring.as_fd(), self.maps.get(POLICY_COUNTERS).and_then(descriptor)?])
    }

    /// What the enforcing programs have counted.
    pub fn policy_counters(&self) -> Result<PolicyCounters, Error> {
        let read = || {
            Array::<_, Plain<PolicyCounters>>::try_from(
                self.maps.get(POLICY_COUNTERS).ok_or(MapError::KeyNotFound)?,
            )?
            .get(&0, 0)
        };
        read().map(|it| it.0).map_err(|source| Error::Map { name: POLICY_COUNTERS, source })
    }

    /// Marks the ring as this build's, and clears the losses, which have all been reported.
    pub fn reset_policy_counters(&mut self) -> Result<(), Error> {
        let counters = PolicyCounters {
            layout: layout_of_records(),
            violation_kind: Kind::Violation as u64,
            ..PolicyCounters::default()
        };
        self.change(POLICY_COUNTERS, |map| {
            Array::<_, Plain<PolicyCounters>>::try_from(map)?.set(0, Plain(counters), 0)
        })
    }
}

impl Unattached {
    /// Handles on its maps, which stay valid after it is attached.
    pub fn binding_maps(&self) -> Result<BindingMaps, Error> {
        let bindings = take(&self.ebpf, "POLICY_BINDINGS")?;
        Ok(BindingMaps { bindings, epoch: take(&self.ebpf, ".bss.POLICY_EPOCH")? })
    }

    /// Has the verifier check the programs, so that [`Self::attach`] is quick.
    pub fn load_ahead(&mut self) {
        let (mut loader, wanted) = self.loader();
        loader.load_ahead(wanted);
    }

    /// Attaches its hooks. It takes a while, and calls `meanwhile` between them.
    pub fn attach(mut self, meanwhile: &mut dyn FnMut()) -> Result<Vec<HookState>, Error> {
        let (mut loader, wanted) = self.loader();
        loader.attach_all(wanted, meanwhile)
    }

    fn loader(&mut self) -> (Loader<'_>, &[Hook]) {
        let Self { ebpf, layout, btf, wanted, fmod_ret, lsm, preemptible } = self;
        (Loader::new(ebpf, btf, layout, lsm, *preemptible, fmod_ret.as_mut()), wanted)
    }
}

/// What the pinned programs of an earlier run have reported since that agent ended.
pub struct Backlog {
    /// The id of the counters' map. Several generations may share one, which must be drained only
    /// once.
    pub id: u32,
    ring: RingBuf<MapData>,
    counters: Array<MapData, Plain<PolicyCounters>>,
}

impl Backlog {
    /// Opens the two pinned maps.
    pub fn open(ring: &std::path::Path, counters: &std::path::Path) -> Result<Self, MapError> {
        let counters = MapData::from_pin(counters)?;
        let ring = Map::RingBuf(MapData::from_pin(ring)?).try_into()?;
        Ok(Self { id: counters.info()?.id(), ring, counters: Map::Array(counters).try_into()? })
    }

    /// Hands the violations, and the paths that they name, to `take`. Returns how many violations
    /// there were, and how many of those are lost. All that another build wrote count as lost.
    pub fn drain(mut self, mut take: impl FnMut(&[u8])) -> (u64, u64) {
        let counters =
            self.counters.get(&0, 0).map_or_else(|_| PolicyCounters::default(), |it| it.0);
        let (is_readable, mut found) = (counters.layout == layout_of_records(), 0);
        while let Some(record) = self.ring.next() {
            let kind = record.first_chunk().copied().map(u16::from_ne_bytes);
            found += u64::from(kind.map(u64::from) == Some(counters.violation_kind));
            if is_readable
                && matches!(
                    kind.and_then(Kind::from_id),
                    Some(Kind::Violation | Kind::Place | Kind::Cgroup)
                )
            {
                take(&record);
            }
        }
        (counters.lost + found, counters.lost + if is_readable { 0 } else { found })
    }
}
