//! Access to maps by name, and sharing them between copies of the object.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use agent_common::path_filter::PathFilter;
use aya::Ebpf;
use aya::maps::{Array, Map, MapData, MapError, RingBuf};

use crate::error::Error;
use crate::refusal::Refusal;

/// The buffer that every hook writes its records to.
pub type Ring = RingBuf<MapData>;

pub const POLICY_COUNTERS: &str = "POLICY_TALLY";

/// The smallest ring that the kernel allows. A second copy of the object gets it, since its ring is
/// replaced at once.
pub const PLACEHOLDER_RING_BYTES: u32 = 4096;

/// Tells aya that a type of ours is plain data.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Plain<T>(pub T);

// SAFETY: `FromBytes` means that any bytes are a valid value.
unsafe impl<T: zerocopy::FromBytes + Copy + 'static> aya::Pod for Plain<T> {}

pub fn descriptor(map: &Map) -> Option<BorrowedFd<'_>> {
    use Map::*;
    match map {
        Array(data) | PerCpuArray(data) | HashMap(data) | PerCpuHashMap(data)
        | LruHashMap(data) | LpmTrie(data) | RingBuf(data) => Some(data.fd().as_fd()),
        _ => None,
    }
}

/// A second handle on one of the object's maps, which outlives the object.
pub fn take<M: TryFrom<Map, Error = MapError>>(
    ebpf: &Ebpf,
    name: &'static str,
) -> Result<M, Error> {
    let copy = || {
        let (map, missing) = (ebpf.map(name), || MapError::KeyNotFound);
        let copy = map.and_then(descriptor).ok_or_else(missing)?.try_clone_to_owned()?;
        M::try_from(Map::from_map_data(MapData::from_fd(copy)?)?)
    };
    copy().map_err(|source| Error::Map { name, source })
}

/// Writes to a map, and names it in any error.
pub fn change(
    map: Option<&mut Map>,
    name: &'static str,
    write: impl FnOnce(&mut Map) -> Result<(), MapError>,
) -> Result<(), Error> {
    map.ok_or(MapError::KeyNotFound).and_then(write).map_err(|source| Error::Map { name, source })
}

pub fn set_path_filter(map: Option<&mut Map>, filter: &PathFilter) -> Result<(), Error> {
    change(map, ".bss.PATH_FILTER", |map| {
        Array::<_, Plain<PathFilter>>::try_from(map)?.set(0, Plain(*filter), 0)
    })
}

/// Makes the programs that are yet to be loaded use another map in place of this one.
pub fn redirect(ebpf: &Ebpf, name: &str, other: Option<BorrowedFd>) -> Result<(), Refusal> {
    let (other, own) = other
        .zip(ebpf.map(name).and_then(descriptor))
        .ok_or_else(|| Refusal::Other(format!("the map {name} can't be shared")))?;
    // SAFETY: both are open. The second stays open and owned by `ebpf`, now for another map.
    if unsafe { libc::dup3(other.as_raw_fd(), own.as_raw_fd(), libc::O_CLOEXEC) } < 0 {
        return Err(Refusal::from_call("dup3", &io::Error::last_os_error()));
    }
    Ok(())
}

/// Whether each generation has its own copy of this map.
fn is_of_generation(map: &str) -> bool {
    map.trim_start_matches(".bss.").starts_with("POLICY_") && map != POLICY_COUNTERS
}

/// Whether all copies of the object use the same map. Each has its own settings and debug log, and
/// each generation its own policy maps.
pub fn is_shared(map: &str) -> bool {
    !(map.starts_with(".rodata") || map == "AYA_LOGS" || is_of_generation(map))
}

/// Makes a second copy of the object use the running maps. Its programs name maps by descriptor,
/// and aya shares maps only through bpffs, which may not be mounted.
pub fn share_maps(ebpf: &Ebpf, running: &[(impl AsRef<str>, impl AsFd)]) -> Result<(), Refusal> {
    for (name, _) in ebpf.maps().filter(|(name, _)| is_shared(name)) {
        let found = running.iter().find(|(other, _)| other.as_ref() == name);
        redirect(ebpf, name, found.map(|(_, map)| map.as_fd()))?;
    }
    Ok(())
}
