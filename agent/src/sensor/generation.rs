//! Loads one generation of enforcing programs, with maps of its own beside the sensor's.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use agent_common::automaton::STATE_WORDS;
use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use agent_common::selection::{Bound, Enforcement, Tally};
use aya::maps::{Array, HashMap, Map, MapData, MapError, RingBuf};
use aya::{Btf, Ebpf};
use sha2::{Digest, Sha256};
use zerocopy::IntoBytes;

use super::change::{STAND_IN_RING_BYTES, descriptor, redirect};
use super::layout::Layout;
use super::readings::Plain;
use super::{Error, HookState, Refusal, Sensor, attach, create_maps, read_btf, syscall};

const TALLY: &str = "POLICY_TALLY";

/// Whether each generation has its own.
pub fn is_of_generation(map: &str) -> bool {
    map.starts_with("POLICY_") && map != TALLY
}

/// A generation whose programs aren't loaded yet.
pub struct Unattached {
    ebpf: Ebpf,
    layout: Layout,
    btf: Btf,
    /// The runtimes' passes, which the next generation takes over.
    pub passes: OwnedFd,
}

/// Tells one generation which policies select what.
pub struct BindingMaps {
    bindings: HashMap<MapData, u64, Bound>,
    epoch: Array<MapData, u64>,
}

impl BindingMaps {
    /// It counts for tasks that have been judged before only after [`Self::publish`].
    pub fn bind(&mut self, key: u64, policies: Bound) -> Result<(), Error> {
        let before = self.bindings.get(&key, 0).unwrap_or_default();
        let written = match policies {
            _ if policies == before => Ok(()),
            [0, ..] => self.bindings.remove(&key),
            _ => self.bindings.insert(key, policies, 0),
        };
        written.map_err(|source| Error::Map { name: "POLICY_BINDINGS", source })
    }

    pub fn publish(&mut self) -> Result<(), Error> {
        let next = self.epoch.get(&0, 0).and_then(|epoch| self.epoch.set(0, epoch + 1, 0));
        next.map_err(|source| Error::Map { name: "POLICY_EPOCH", source })
    }
}

fn take<M: TryFrom<Map, Error = MapError>>(ebpf: &Ebpf, name: &'static str) -> Result<M, Error> {
    let copy = || {
        let (map, missing) = (ebpf.map(name), || MapError::KeyNotFound);
        let copy = map.and_then(descriptor).ok_or_else(missing)?.try_clone_to_owned()?;
        M::try_from(Map::from_map_data(MapData::from_fd(copy)?)?)
    };
    copy().map_err(|source| Error::Map { name, source })
}

/// Tells this build's records from those of any other.
fn layout_of_records() -> u64 {
    Sha256::digest(super::object()).first_chunk().copied().map_or(0, u64::from_ne_bytes)
}

impl Sensor {
    /// `settings` gets its mask from the table. `passes` are those of the generation before.
    pub fn new_generation(
        &self,
        mut settings: Enforcement,
        table: &[u32],
        passes: Option<BorrowedFd>,
    ) -> Result<(Unattached, BindingMaps), Error> {
        let mut words = table.to_vec();
        let size = words.len().next_power_of_two();
        words.resize(size + STATE_WORDS, 0);
        settings.offset_mask = (size as u64 - 1) * 4;
        let (layout, btf) = read_btf()?;
        let prepare = || {
            let ebpf =
                create_maps(&layout, &self.request, &[], STAND_IN_RING_BYTES, Some(&settings))?;
            self.lend_maps(&ebpf)?;
            let failed = |error| Refusal::from_call("bpf(2)", &error);
            let table = syscall::constant_map("POLICY_TABLE", words.as_bytes()).map_err(failed)?;
            redirect(&ebpf, "POLICY_TABLE", Some(table.as_fd()))?;
            let own_passes = ebpf.map("POLICY_PASSES").and_then(descriptor);
            let passes = passes.or(own_passes).map(|it| it.try_clone_to_owned()).transpose();
            let passes = passes.map_err(failed)?;
            redirect(&ebpf, "POLICY_PASSES", passes.as_ref().map(AsFd::as_fd))?;
            passes
                .map(|passes| (ebpf, passes))
                .ok_or_else(|| Refusal::Other("no map of passes".into()))
        };
        let (ebpf, passes) = prepare().map_err(Error::Maps)?;
        let maps = BindingMaps {
            bindings: take(&ebpf, "POLICY_BINDINGS")?,
            epoch: take(&ebpf, "POLICY_EPOCH")?,
        };
        Ok((Unattached { ebpf, layout, btf, passes }, maps))
    }

    /// The ring and the tally, which a later agent reads if this one dies.
    pub fn legacy(&self) -> Option<[BorrowedFd<'_>; 2]> {
        Some([self.ring.as_fd(), self.maps.get(TALLY).and_then(descriptor)?])
    }

    pub fn tally(&self) -> Result<Tally, Error> {
        let read = || {
            Array::<_, Plain<Tally>>::try_from(self.maps.get(TALLY).ok_or(MapError::KeyNotFound)?)?
                .get(&0, 0)
        };
        read().map(|it| it.0).map_err(|source| Error::Map { name: TALLY, source })
    }

    /// Says how the ring's records are laid out, and that every loss so far has been told.
    pub fn reset_tally(&mut self) -> Result<(), Error> {
        let tally = Tally {
            layout: layout_of_records(),
            violation_kind: Kind::Violation as u64,
            ..Tally::default()
        };
        self.change(TALLY, |map| Array::<_, Plain<Tally>>::try_from(map)?.set(0, Plain(tally), 0))
    }
}

impl Unattached {
    /// Attaches the hooks that this set of questions needs. `lsm` is whether LSM programs run.
    pub fn attach(
        &mut self,
        questions: u64,
        lsm: &Result<(), Refusal>,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<Vec<HookState>, Error> {
        let wanted: Vec<Hook> =
            Hook::ALL.iter().copied().filter(|it| it.enforces(questions)).collect();
        attach::all(&mut self.ebpf, &self.btf, &self.layout, &wanted, lsm, meanwhile)
    }
}

/// What the programs of an earlier run reported after its end.
pub struct Backlog {
    /// Of the tally, since several generations may share one.
    pub id: u32,
    ring: RingBuf<MapData>,
    tally: Array<MapData, Plain<Tally>>,
}

impl Backlog {
    pub fn open(ring: &std::path::Path, tally: &std::path::Path) -> Result<Self, MapError> {
        let tally = MapData::from_pin(tally)?;
        let ring = Map::RingBuf(MapData::from_pin(ring)?).try_into()?;
        Ok(Self { id: tally.info()?.id(), ring, tally: Map::Array(tally).try_into()? })
    }

    /// Hands over the violations and the paths that they name. Returns how many there were, and
    /// how many of them are lost, as are all that another build wrote.
    pub fn drain(mut self, mut take: impl FnMut(&[u8])) -> (u64, u64) {
        let tally = self.tally.get(&0, 0).map_or_else(|_| Tally::default(), |it| it.0);
        let (is_readable, mut found) = (tally.layout == layout_of_records(), 0);
        while let Some(record) = self.ring.next() {
            let kind = record.first_chunk().copied().map(u16::from_ne_bytes);
            found += u64::from(kind.map(u64::from) == Some(tally.violation_kind));
            if is_readable
                && matches!(
                    kind.and_then(Kind::from_id),
                    Some(Kind::Violation | Kind::Place | Kind::Cgroup)
                )
            {
                take(&record);
            }
        }
        (tally.lost + found, tally.lost + if is_readable { 0 } else { found })
    }
}
