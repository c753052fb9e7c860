//! Keeps the agent's resident memory close to what it uses.

/// Parsing the kernel's BTF or many rules takes tens of megabytes, which glibc would keep.
pub fn return_freed() {
    #[cfg(target_env = "gnu")]
    // SAFETY: the call has no preconditions.
    unsafe {
        libc::malloc_trim(0)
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
