//! Keeps the agent's resident memory close to what it uses.

use std::hint::black_box;
use std::iter::repeat_n;
use std::thread::{self, JoinHandle};

/// Parsing the kernel's BTF or many rules takes tens of megabytes, which glibc would keep.
pub fn return_freed() {
    empty_thread_cache();
    trim();
}

/// The same for a process that may start no thread, at the price of a few pages.
pub fn trim() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0)
    };
}

/// glibc keeps seven freed blocks of each small size for the thread that freed them. After a parse
/// they lie all over the heap, and each holds a page, as would whatever reused it. So this takes
/// them, and has a thread free them whose own cache ends with it.
fn empty_thread_cache() {
    const BLOCKS_OF_A_SIZE: usize = 7;
    let sizes = (24..=1032).step_by(16).flat_map(|size| repeat_n(size, BLOCKS_OF_A_SIZE));
    let blocks: Vec<Vec<u8>> = black_box(sizes.map(Vec::with_capacity).collect());
    // If no thread can start, only memory is at stake.
    let _ = thread::Builder::new().spawn(move || drop(blocks)).map(JoinHandle::join);
}

/// glibc would give each thread a heap, and [`return_freed`] can shrink only the first. So every
/// thread that has once read rules or BTF would keep megabytes. It must come before any thread.
pub fn keep_one_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1)
    };
}

/// Whether this process, and those that it starts, may get transparent huge pages.
#[derive(Clone, Copy)]
pub struct HugePages {
    are_disabled: bool,
}

impl HugePages {
    /// The kernel would fill the holes that [`return_freed`] leaves, 2 MiB at a time. Returns the
    /// setting as it was.
    pub fn disable() -> Self {
        let are_disabled = rustix::thread::transparent_huge_pages_are_disabled().unwrap_or(false);
        Self { are_disabled: true }.apply();
        Self { are_disabled }
    }

    /// For starting a process that should have the setting as it was.
    pub fn restored_during<T>(self, start: impl FnOnce() -> T) -> T {
        self.apply();
        let started = start();
        Self::disable();
        started
    }

    fn apply(self) {
        // If it is refused, only memory is at stake.
        let _ = rustix::thread::disable_transparent_huge_pages(self.are_disabled);
    }
}
