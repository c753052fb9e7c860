//! Builds records of variable length in a scratch slot.
//!
//! A plain per-CPU buffer would be overwritten when its program is preempted, so a slot is claimed
//! atomically. Each CPU has its own slots. While preempted programs hold those, spare ones are
//! used, and no account can take all of the spares.

use agent_common::kind::Kind;
use agent_common::records::{MAX_ARGS_BYTES, MAX_ENVIRONMENT_BYTES, MAX_PATH, TRUNCATED};
use agent_common::settings::{
    LARGE_SLOTS_PER_CPU, SMALL_SLOTS_PER_CPU, SPARE_LARGE_SLOTS, SPARE_SMALL_SLOTS,
};
use aya_ebpf::helpers::generated::{
    bpf_get_smp_processor_id, bpf_probe_read_kernel_str, bpf_probe_read_user,
    bpf_probe_read_user_str,
};
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use crate::bpf::atomic;
use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::verifier::opaque;
use crate::kernel::account;
use crate::kernel::ptr::untagged;
use crate::kernel::task::Task;
use crate::maps::global::{SET_BY_AGENT, element};
use crate::ring::{self, Loss};

/// Room for a record's fixed part, and for what a path walk writes past its limit.
const SPARE: usize = 1024;
pub const SMALL: usize = 2 * MAX_PATH + SPARE;
pub const LARGE: usize = 3 * MAX_PATH + MAX_ARGS_BYTES + MAX_ENVIRONMENT_BYTES + SPARE;

/// The size of the length that starts each text.
pub const PREFIX: usize = size_of::<u32>();

#[map]
static SMALL_SLOTS: Array<Slot<SMALL>> = Array::with_max_entries(SET_BY_AGENT, 0);

#[map]
pub static LARGE_SLOTS: Array<Slot<LARGE>> = Array::with_max_entries(SET_BY_AGENT, 0);

/// The state of a path walk. It is in the slot because on the stack the verifier finds it too
/// complex.
#[repr(C)]
pub struct Cursor {
    /// Where the path's text starts in the record.
    pub start: u64,
    pub reached_root: u64,
    /// A dentry, or a cgroup's kernfs node.
    pub node: u64,
    pub mount: u64,
    pub mount_root: u64,
    pub mount_parent: u64,
    pub mount_point: u64,
}

/// The memory in which one record is built.
#[repr(C)]
pub struct Slot<const SIZE: usize> {
    /// Zero if the slot is free. In a spare slot, it identifies the holder's account.
    claimed: u64,
    /// The record's length so far. It is kept here and not in a register, so that the verifier
    /// doesn't track each value that it can have.
    pub length: u64,
    pub cursor: Cursor,
    pub bytes: [u8; SIZE],
}

impl<const SIZE: usize> Slot<SIZE> {
    /// How many spare slots there are. They come first in the array, before those of each CPU.
    const SPARES: u32 = if SIZE == SMALL { SPARE_SMALL_SLOTS } else { SPARE_LARGE_SLOTS };
    const PER_CPU: u32 = if SIZE == SMALL { SMALL_SLOTS_PER_CPU } else { LARGE_SLOTS_PER_CPU };

    /// `offset` as a pointer, if `room` bytes fit there.
    #[inline(always)]
    pub fn place(&mut self, offset: u64, room: usize) -> Option<*mut u8> {
        let offset = opaque(offset as usize);
        (offset <= SIZE - room).then(|| self.bytes.as_mut_ptr().wrapping_add(offset))
    }

    /// Ends the text that starts at `start` and reaches to the record's end.
    #[inline(always)]
    pub fn close_text(&mut self, start: u64, truncated: bool) {
        let length = atomic::load(&self.length).wrapping_sub(start + PREFIX as u64) as u32;
        if let Some(prefix) = self.place(start, PREFIX) {
            // SAFETY: `place` checked the bounds, and neither CPU needs alignment.
            unsafe {
                prefix.cast::<u32>().write_volatile(length | if truncated { TRUNCATED } else { 0 })
            };
        }
    }
}

/// Whose memory an address is in.
#[derive(Clone, Copy)]
pub enum Memory {
    Kernel,
    User,
}

impl Memory {
    /// Copies a string of at most `limit` bytes with its terminator. Returns the bytes copied.
    ///
    /// # Safety
    /// `limit` bytes must fit at `place`.
    #[inline(always)]
    unsafe fn copy_string(self, place: *mut u8, limit: usize, address: u64) -> Option<usize> {
        let copy = match self {
            Self::Kernel => bpf_probe_read_kernel_str,
            Self::User => bpf_probe_read_user_str,
        };
        let address = if matches!(self, Self::User) { untagged(address) } else { address };
        // SAFETY: the caller checked the room.
        let copied = unsafe { copy(place.cast(), limit as u32, address as _) };
        (copied > 0).then_some(copied as usize)
    }
}

/// A claimed slot. Dropping it gives the slot back.
pub struct Draft<const SIZE: usize>(pub &'static mut Slot<SIZE>);

impl Draft<SMALL> {
    /// Starts a record that holds two paths at most, and counts it.
    #[inline(always)]
    pub fn small(kind: Kind) -> Option<Self> {
        Self::counted(kind, &SMALL_SLOTS)
    }
}

impl Draft<LARGE> {
    /// Starts a record that holds arguments, and counts it.
    #[inline(always)]
    pub fn large(kind: Kind) -> Option<Self> {
        Self::counted(kind, &LARGE_SLOTS)
    }
}

struct Search<const SIZE: usize> {
    slots: &'static Array<Slot<SIZE>>,
    holder: u64,
    /// How many of the slots tried so far the holder's account has.
    held: u64,
    /// The index of the slot that was claimed, or one past any array.
    claimed: u64,
}

extern "C" fn try_spare<const SIZE: usize>(index: u64, search: &mut Search<SIZE>) -> i64 {
    let Some(slot) = element(search.slots, index as u32) else { return STOP };
    // An account leaves at least a third of the spare slots to others.
    if search.held >= 2 * u64::from(Slot::<SIZE>::SPARES).wrapping_sub(index) {
        return STOP;
    }
    if !atomic::compare_swap(&mut slot.claimed, 0, search.holder) {
        search.held += u64::from(atomic::load(&slot.claimed) == search.holder);
        return CONTINUE;
    }
    search.claimed = index;
    STOP
}

#[inline(always)]
fn try_own<const SIZE: usize>(slots: &'static Array<Slot<SIZE>>, index: u32) -> bool {
    element(slots, index).is_some_and(|slot| atomic::swap(&mut slot.claimed, 1) == 0)
}

/// Claims a slot, and returns its index. It uses `bpf_loop`, because the verifier would follow
/// every round of a plain loop, for each record of every program.
#[inline(never)]
fn claim_index<const SIZE: usize>(slots: &'static Array<Slot<SIZE>>) -> u32 {
    const { assert!(Slot::<SIZE>::PER_CPU <= 2) };
    // SAFETY: the helper takes no arguments.
    let first =
        Slot::<SIZE>::SPARES + unsafe { bpf_get_smp_processor_id() } * Slot::<SIZE>::PER_CPU;
    if try_own(slots, first) {
        return first;
    }
    if Slot::<SIZE>::PER_CPU == 2 && try_own(slots, first + 1) {
        return first + 1;
    }
    let Some(task) = Task::current() else { return u32::MAX };
    let holder = account::of(task).0 | 1 << 63;
    let mut search = Search { slots, holder, held: 0, claimed: u32::MAX.into() };
    repeat(Slot::<SIZE>::SPARES, try_spare, &mut search);
    search.claimed as u32
}

impl<const SIZE: usize> Draft<SIZE> {
    #[inline(always)]
    fn counted(kind: Kind, slots: &'static Array<Slot<SIZE>>) -> Option<Self> {
        ring::count_produced(kind);
        // Checked again when sending. Checking now saves the walk for a record that is doomed.
        if !ring::admits(kind, 0) {
            ring::count_lost(kind, Loss::RingFull);
            return None;
        }
        let draft = Self::claim(slots);
        if draft.is_none() {
            ring::count_lost(kind, Loss::NoSpace);
        }
        draft
    }

    /// Claims a slot without counting a record, for one that doesn't go through the ring.
    #[inline(always)]
    pub fn claim(slots: &'static Array<Slot<SIZE>>) -> Option<Self> {
        element(slots, claim_index(slots)).map(Self)
    }

    /// The record's fixed part, for the caller to fill, every field of it. Texts go after it.
    #[inline(always)]
    pub fn begin<T>(&mut self) -> &mut T {
        const { assert!(size_of::<T>() <= SPARE / 2) };
        atomic::store(&mut self.0.length, size_of::<T>() as u64);
        self.fixed()
    }

    /// Appends a text of at most `MAX` bytes. `write` gets its place, and returns the length
    /// written and whether the text was cut.
    #[inline(always)]
    pub fn text<const MAX: usize>(&mut self, write: impl FnOnce(*mut u8) -> (usize, bool)) {
        let start = atomic::load(&self.0.length);
        let (length, truncated) = match self.0.place(start + PREFIX as u64, MAX) {
            Some(place) => write(place),
            None => (0, true),
        };
        atomic::store(&mut self.0.length, start + (PREFIX + length) as u64);
        self.0.close_text(start, truncated);
    }

    #[inline(always)]
    pub fn empty_text(&mut self) {
        self.text::<0>(|_| (0, false));
    }

    /// Appends the string at `address`, of at most `MAX` bytes with its terminator.
    #[inline(always)]
    pub fn string<const MAX: usize>(&mut self, memory: Memory, address: u64) {
        // SAFETY: `text` checked that `MAX` bytes fit.
        self.text::<MAX>(|place| match unsafe { memory.copy_string(place, MAX, address) } {
            Some(copied) => (copied - 1, false),
            None => (0, address != 0),
        });
    }

    /// Appends a kernel string that ends after `limit` bytes at the latest, with a terminator or
    /// without.
    #[inline(always)]
    pub fn limited_string<const MAX: usize>(&mut self, address: u64, limit: usize) {
        self.text::<MAX>(|place| {
            let room = opaque(limit + 1).min(MAX);
            // SAFETY: `text` checked that this much fits.
            let copied = unsafe { Memory::Kernel.copy_string(place, room, address) };
            (copied.map_or(0, |copied| copied - 1), copied == Some(MAX))
        });
    }

    /// Appends up to `MAX` of the `length` bytes at `address` in the current process.
    #[inline(always)]
    pub fn user_bytes<const MAX: usize>(&mut self, address: u64, length: usize) {
        self.text::<MAX>(|place| {
            let fitting = opaque(length).min(MAX);
            // SAFETY: `text` checked that this much fits.
            let failed = unsafe {
                bpf_probe_read_user(place.cast(), fitting as u32, untagged(address) as _)
            } != 0;
            if failed { (0, true) } else { (fitting, fitting < length) }
        });
    }

    /// Appends the start of an argument list, each with its terminator. `address_of` gives null
    /// at the list's end.
    #[inline(always)]
    pub fn arguments(&mut self, memory: Memory, address_of: impl Fn(usize) -> u64) {
        const MOST: usize = 16;
        const LONGEST: usize = MAX_PATH / MOST;
        let start = atomic::load(&self.0.length);
        atomic::store(&mut self.0.length, start + PREFIX as u64);
        let mut is_cut = true;
        for index in 0..opaque(MOST + 1) {
            let (address, end) = (address_of(index), atomic::load(&self.0.length));
            is_cut = address != 0;
            let Some(place) = self.0.place(end, LONGEST).filter(|_| is_cut && index < MOST) else {
                break;
            };
            // SAFETY: `place` checked the room.
            let Some(copied) = (unsafe { memory.copy_string(place, LONGEST, address) }) else {
                break;
            };
            atomic::store(&mut self.0.length, end + copied as u64);
            if copied == LONGEST {
                break;
            }
        }
        self.0.close_text(start, is_cut);
    }

    /// Where the next text will start.
    #[inline(always)]
    pub fn end(&self) -> u64 {
        atomic::load(&self.0.length)
    }

    /// The fixed part again, after texts were added.
    #[inline(always)]
    pub fn fixed<T>(&mut self) -> &mut T {
        // SAFETY: the bytes are initialised, aligned to 8 and enough; records are all integers.
        unsafe { &mut *self.0.bytes.as_mut_ptr().cast() }
    }

    /// The record so far.
    #[inline(always)]
    pub fn contents(&self) -> (*const u8, usize) {
        (self.0.bytes.as_ptr(), opaque(atomic::load(&self.0.length) as usize).min(SIZE))
    }

    /// Copies the record into the ring. Returns false if it was lost.
    #[inline(always)]
    pub fn send(self, kind: Kind) -> bool {
        let (bytes, length) = self.contents();
        ring::send_copy(kind, bytes, length)
    }
}

impl<const SIZE: usize> Drop for Draft<SIZE> {
    #[inline(always)]
    fn drop(&mut self) {
        atomic::release(&mut self.0.claimed, 0);
    }
}
