//! The kernel's filter for opens, writes and removals. It rules paths out one name at a time, from
//! the leaf up, without ever building the path.
//!
//! It is a bit-parallel automaton: each bit of the state is a place in some pattern. Names are told
//! apart by a hash of their length and first eight bytes, without regard to case. So it can
//! over-match, and the agent checks the whole path of what gets through, but it never misses.
//!
//! Setting more bits, in any field, only lets more paths through.

use zerocopy::{FromBytes, Immutable, IntoBytes};

const TABLE_BITS: u32 = 12;
/// A dentry holds names up to this long in itself. Longer ones are told apart by length alone.
pub const SHORT_NAME: u32 = 31;

/// The watched patterns, compiled. The programs have it as `PATH_FILTER`.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct PathFilter {
    /// The state to start in for an open.
    pub opens: u64,
    /// The state to start in for an open for writing. It includes `opens`.
    pub write_opens: u64,
    /// The state to start in for a write.
    pub writes: u64,
    /// The state to start in for an unlink or a truncation.
    pub removals: u64,
    /// Places of a `**`.
    pub loops: u64,
    /// Places past the end of a pattern.
    pub ends: u64,
    /// Places from which any rest of the path matches.
    pub certain: u64,
    /// By [`length_slot_of`]: the places that a name of that length might move on from.
    pub lengths: [u64; SHORT_NAME as usize + 1],
    /// By [`slot_of`]: the places that such a name moves on from.
    pub names: [u64; 1 << TABLE_BITS],
}

/// A name's index in [`PathFilter::lengths`]. Long names share slots with short ones, which can
/// only over-match.
#[inline(always)]
pub fn length_slot_of(length: u32) -> usize {
    (length & SHORT_NAME) as usize
}

/// A name's index in [`PathFilter::names`]. `first_bytes` may hold anything after the name's end.
#[inline(always)]
pub fn slot_of(length: u32, first_bytes: u64) -> usize {
    const LOWER_CASE: u64 = 0x2020_2020_2020_2020;
    let first_bytes = first_bytes | LOWER_CASE;
    let known = if length < 8 {
        first_bytes.wrapping_shl(length.wrapping_neg().wrapping_mul(8))
    } else if length <= SHORT_NAME {
        first_bytes
    } else {
        0
    };
    ((known ^ u64::from(length)).wrapping_mul(0xff51_afd7_ed55_8ccd) >> (u64::BITS - TABLE_BITS))
        as usize
}

impl PathFilter {
    /// Adds the places after each `**`, which may match no name at all.
    #[inline(always)]
    pub fn skip_loops(&self, state: u64) -> u64 {
        state | (state & self.loops) << 1
    }

    /// The places of `state` that a name moves on from. Its first bytes are asked for only if its
    /// length could match.
    #[inline(always)]
    pub fn matched(&self, state: u64, length: u32, first_bytes: impl FnOnce() -> u64) -> u64 {
        let possible = state & self.lengths[length_slot_of(length)];
        if possible == 0 { 0 } else { possible & self.names[slot_of(length, first_bytes())] }
    }

    /// The state after a name that has [matched](Self::matched) those places.
    #[inline(always)]
    pub fn advance(&self, state: u64, matched: u64) -> u64 {
        self.skip_loops(matched << 1 | state & self.loops)
    }

    /// The state after the next name up the path.
    #[inline(always)]
    pub fn step(&self, state: u64, length: u32, first_bytes: impl FnOnce() -> u64) -> u64 {
        self.advance(state, self.matched(state, length, first_bytes))
    }

    /// The verdict, if the rest of the path can't change it.
    #[inline(always)]
    pub fn decided(&self, state: u64) -> Option<bool> {
        if state == 0 { Some(false) } else { (state & self.certain != 0).then_some(true) }
    }

    /// The verdict at the root.
    #[inline(always)]
    pub fn accepts(&self, state: u64) -> bool {
        state & self.ends != 0
    }
}
