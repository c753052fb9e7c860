//! The kernel's filter for opens, writes and removals. It rules paths out one name at a time, from
//! the leaf up, without ever building the path.
//!
//! It is a bit-parallel automaton: each bit of the state is a place in some pattern. Names are told
//! apart by a hash of their length and first eight bytes, without regard to case. So it can
//! over-match, and the agent checks the whole path of what gets through, but it never misses.
//!
//! The bitwise union of two filters lets through all that either does, even while it is half written.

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
    /// By a name's length. Only some filesystems have names of over 255 bytes, whose lengths wrap.
    lengths: [OfLength; 256],
    /// By a name's hash: the places that it moves on from.
    names: [u64; 1 << TABLE_BITS],
}

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct OfLength {
    /// The places that a name of this length might move on from.
    places: u64,
    /// Of the hash. Its low zeros push out the bytes after a name's end. It depends on the length
    /// alone, but is zero while no pattern has such a name.
    multiplier: u64,
}

impl OfLength {
    /// A name's index in [`PathFilter::names`]. `first_bytes` may hold anything after its end.
    #[inline(always)]
    fn slot_of(&self, first_bytes: u64) -> usize {
        const LOWER_CASE: u64 = 0x2020_2020_2020_2020;
        let hash = (first_bytes | LOWER_CASE).wrapping_mul(self.multiplier);
        (hash >> (u64::BITS - TABLE_BITS)) as usize
    }
}

/// A name's first eight bytes, as a program loads them.
pub fn first_bytes_of(name: &[u8]) -> u64 {
    name.iter().take(8).rfold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl PathFilter {
    /// Lets this name move on from those places.
    pub fn add_name(&mut self, name: &[u8], places: u64) {
        let Some(entry) = self.lengths.get_mut(name.len()) else {
            return self.add_any_name(places);
        };
        let length = name.len() as u32;
        if (1..=SHORT_NAME).contains(&length) {
            let odd = 0xbf58_476d_1ce4_e5b9_u64.wrapping_mul((2 * length + 1).into());
            entry.multiplier = odd << (8 * 8_u32.saturating_sub(length));
        }
        entry.places |= places;
        self.names[entry.slot_of(first_bytes_of(name))] |= places;
    }

    /// Lets any name move on from those places.
    pub fn add_any_name(&mut self, places: u64) {
        let of_lengths = self.lengths.iter_mut().map(|entry| &mut entry.places);
        of_lengths.chain(&mut self.names).for_each(|own| *own |= places);
    }

    /// Lets every path through.
    pub fn add_everything(&mut self) {
        let all = u64::MAX;
        (self.opens, self.write_opens, self.writes, self.removals) = (all, all, all, all);
        (self.loops, self.ends, self.certain) = (all, all, all);
        self.add_any_name(all);
    }

    /// Adds the places after each `**`, which may match no name at all.
    #[inline(always)]
    pub fn skip_loops(&self, state: u64) -> u64 {
        state | (state & self.loops) << 1
    }

    /// The places of `state` that a name moves on from. Its first bytes are asked for only if its
    /// length could match.
    #[inline(always)]
    pub fn matched(&self, state: u64, length: u8, first_bytes: impl FnOnce() -> u64) -> u64 {
        let entry = &self.lengths[usize::from(length)];
        if state & entry.places == 0 { 0 } else { state & self.names[entry.slot_of(first_bytes())] }
    }

    /// The state after a name that has [matched](Self::matched) those places.
    #[inline(always)]
    pub fn advance(&self, state: u64, matched: u64) -> u64 {
        self.skip_loops(matched << 1 | state & self.loops)
    }

    /// The state after the next name up the path.
    #[inline(always)]
    pub fn step(&self, state: u64, length: u8, first_bytes: impl FnOnce() -> u64) -> u64 {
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
