//! A cache of recently inserted values, with a cap on its size.

use foldhash::HashMap;

/// What the table and the allocator add to each entry, roughly.
const ENTRY_OVERHEAD: usize = 128;
const GENERATION_BYTES: usize = 512 * 1024;

/// Two generations: when the young one is full it becomes the old one, and the old one is dropped.
pub struct Recent<T> {
    young: HashMap<u64, T>,
    old: HashMap<u64, T>,
    young_bytes: usize,
}

impl<T> Default for Recent<T> {
    fn default() -> Self {
        Self { young: HashMap::default(), old: HashMap::default(), young_bytes: 0 }
    }
}

impl<T> Recent<T> {
    /// Adds or replaces a value, which takes about `bytes` of memory.
    pub fn insert(&mut self, id: u64, value: T, bytes: usize) {
        if self.young_bytes > GENERATION_BYTES {
            self.age();
        }
        self.young_bytes += bytes + ENTRY_OVERHEAD;
        self.young.insert(id, value);
    }

    /// Starts a new generation, which drops what was inserted before the current one began.
    pub fn age(&mut self) {
        std::mem::swap(&mut self.young, &mut self.old);
        self.young.clear();
        self.young_bytes = 0;
    }

    /// Looks a value up. That doesn't keep it any longer.
    pub fn get(&self, id: u64) -> Option<&T> {
        self.young.get(&id).or_else(|| self.old.get(&id))
    }

    /// Likewise, to change it.
    pub fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        self.young.get_mut(&id).or_else(|| self.old.get_mut(&id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_stay_and_the_size_levels_off() {
        let mut recent = Recent::default();
        (0..100_000).for_each(|id| recent.insert(id, id, 100));
        assert!((98_000..100_000).all(|id| recent.get(id) == Some(&id)));
        assert!(recent.young.len() + recent.old.len() < 5000);
    }
}
