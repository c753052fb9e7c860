//! Presents windows to boreal as fragmented memory.

use std::fmt;

use boreal::memory::{FragmentedMemory, MemoryParams, Region, RegionDescription};

use crate::windows::Windows;

/// How much is read again for a condition such as `uint32(filesize - 4)`.
const PIECE_BYTES: u64 = 1 << 20;

/// boreal first goes through all windows for the strings. It then resets this for each read of a
/// condition, and gets pieces that don't overlap, as `hash` and `math` need them.
pub struct Fragments<'a, 'b> {
    windows: &'a mut Windows<'b>,
    is_evaluating: bool,
    /// The current piece.
    piece: Option<RegionDescription>,
    /// The last piece that was read, and where it starts.
    read: (usize, Vec<u8>),
}

impl<'a, 'b> Fragments<'a, 'b> {
    pub fn new(windows: &'a mut Windows<'b>) -> Self {
        Self { windows, is_evaluating: false, piece: None, read: (0, Vec::new()) }
    }
}

// SAFETY: boreal asks for these, but uses the value only on the thread that calls its scan.
unsafe impl Send for Fragments<'_, '_> {}
// SAFETY: as above.
unsafe impl Sync for Fragments<'_, '_> {}

impl fmt::Debug for Fragments<'_, '_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("Fragments")
    }
}

impl FragmentedMemory for Fragments<'_, '_> {
    fn next(&mut self, _: &MemoryParams) -> Option<RegionDescription> {
        if !self.is_evaluating {
            let (start, bytes) = self.windows.advance().then(|| self.windows.current())?;
            return Some(RegionDescription { start: start as usize, length: bytes.len() });
        }
        let (start, length) = match self.piece {
            None => (0, self.windows.head.len()),
            Some(RegionDescription { start, length }) => {
                let left = self.windows.stored()?.size.checked_sub((start + length) as u64);
                (start + length, left.filter(|&left| left > 0)?.min(PIECE_BYTES) as usize)
            }
        };
        Some(*self.piece.insert(RegionDescription { start, length }))
    }

    fn fetch(&mut self, _: &MemoryParams) -> Option<Region<'_>> {
        if !self.is_evaluating {
            let (start, mem) = self.windows.current();
            return Some(Region { start: start as usize, mem });
        }
        let RegionDescription { start, length } = self.piece?;
        if start == 0 {
            return Some(Region { start, mem: self.windows.head });
        }
        if std::mem::replace(&mut self.read.0, start) != start {
            let range = start as u64..(start + length) as u64;
            self.windows.stored()?.read_range(range, &mut self.read.1).ok()?;
        }
        (self.read.1.len() == length).then_some(Region { start, mem: &self.read.1 })
    }

    fn reset(&mut self) {
        (self.is_evaluating, self.piece) = (true, None);
    }
}
