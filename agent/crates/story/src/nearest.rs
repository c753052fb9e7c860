//! Keeps the lines that are nearest in time to the subject, within limits.

use std::collections::BinaryHeap;

const MAX_BYTES: usize = 24 << 20;

pub struct Nearest {
    /// By distance, and then by the order of reading. The farthest is on top.
    lines: BinaryHeap<(u128, u64, Vec<u8>)>,
    limit: usize,
    bytes: usize,
    offered: u64,
}

impl Nearest {
    pub fn new(limit: usize) -> Self {
        Self { lines: BinaryHeap::new(), limit, bytes: 0, offered: 0 }
    }

    pub fn offer(&mut self, distance: u128, line: &[u8]) {
        self.offered += 1;
        if self.lines.len() >= self.limit && self.lines.peek().is_some_and(|it| it.0 <= distance) {
            return;
        }
        self.bytes += line.len();
        self.lines.push((distance, self.offered, line.into()));
        while self.lines.len() > self.limit || self.bytes > MAX_BYTES {
            self.bytes -= self.lines.pop().map_or(0, |it| it.2.len());
        }
    }

    pub fn omitted(&self) -> u64 {
        self.offered - self.lines.len() as u64
    }

    /// In the order of reading.
    pub fn into_lines(self) -> impl Iterator<Item = Vec<u8>> {
        let mut lines = self.lines.into_vec();
        lines.sort_by_key(|it| it.1);
        lines.into_iter().map(|it| it.2)
    }
}
