//! The maps that several modules use, and access to an array's elements. Any other map is declared
//! beside the code that uses it.

use core::cell::UnsafeCell;

use agent_common::histogram::{Histogram, TALLY_COUNT, Tally};
use agent_common::kind::Kind;
use agent_common::settings::Counters;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, PerCpuArray, RingBuf};

/// The size of a map that the agent sizes before loading.
pub const SET_BY_AGENT: u32 = 1;

/// The one ring that carries every record to the agent.
#[map]
pub static EVENTS: RingBuf = RingBuf::with_byte_size(SET_BY_AGENT, 0);

/// What became of the records of each kind.
#[map]
pub static COUNTERS: PerCpuArray<[Counters; Kind::COUNT]> = PerCpuArray::with_max_entries(1, 0);

/// The run times of the hooks, two rows for each.
#[map]
pub static HISTOGRAMS: Array<Histogram> = Array::with_max_entries(2 * TALLY_COUNT, 0);

/// By hook.
#[map]
pub static TALLIES: PerCpuArray<Tally> = PerCpuArray::with_max_entries(TALLY_COUNT, 0);

/// The pids of the processes that `agent run -- COMMAND` watches.
#[map]
pub static FOLLOWED: HashMap<u32, u8> = HashMap::with_max_entries(SET_BY_AGENT, 0);

/// A variable that starts as zeros. Its address is a constant, so it is cheaper to reach than a map's
/// element, on whose terms it is used. Each `.bss` section is one map to the agent.
#[repr(transparent)]
pub struct Global<T>(UnsafeCell<T>);

// SAFETY: see [`element`].
unsafe impl<T> Sync for Global<T> {}

impl<T> Global<T> {
    /// `T` must be all integers.
    pub const fn zeroed() -> Self {
        // SAFETY: any bytes are valid integers.
        Self(UnsafeCell::new(unsafe { core::mem::zeroed() }))
    }

    #[inline(always)]
    #[expect(clippy::mut_from_ref, reason = "it is the kernel's memory")]
    pub fn get(&'static self) -> &'static mut T {
        // SAFETY: see [`element`].
        unsafe { &mut *self.0.get() }
    }
}

impl<T, const ENTRIES: usize> Global<[T; ENTRIES]> {
    /// The entry of a thread or a process. Neighbouring ids tend to run at the same time, so their
    /// entries are put on different cache lines.
    #[inline(always)]
    pub fn of(&'static self, id: u32) -> &'static mut T {
        &mut self.get()[id.wrapping_mul(17) as usize % ENTRIES]
    }
}

/// An array's element. Other programs may use it at the same time, so every field is a plain
/// integer, and those that are contended go through [`crate::atomic`].
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the map is only a handle to the kernel's memory")]
pub fn element<T>(array: &'static Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: array elements live as long as the map, and the pointer is valid when not null.
    array.get_ptr_mut(index).map(|pointer| unsafe { &mut *pointer })
}

/// This CPU's element, on the terms of [`element`].
#[inline(always)]
#[expect(clippy::mut_from_ref, reason = "the map is only a handle to the kernel's memory")]
pub fn local_element<T>(array: &'static PerCpuArray<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: as in `element`.
    array.get_ptr_mut(index).map(|pointer| unsafe { &mut *pointer })
}
