//! The kernel's clocks, and how they relate to the time of day.

use rustix::time::{ClockId, clock_gettime};

/// One second, in nanoseconds.
pub const SECOND_NS: u64 = 1_000_000_000;

fn read(clock: ClockId) -> i64 {
    let time = clock_gettime(clock);
    time.tv_sec * SECOND_NS as i64 + time.tv_nsec
}

/// `CLOCK_MONOTONIC`, which is also the clock of the BPF programs' timestamps.
pub fn monotonic_ns() -> u64 {
    read(ClockId::Monotonic) as u64
}

/// `CLOCK_BOOTTIME`, which is also the clock of processes' start times.
pub fn boot_ns() -> u64 {
    read(ClockId::Boottime) as u64
}

/// The CPU time that all threads of this process have used.
pub fn cpu_ns() -> u64 {
    read(ClockId::ProcessCPUTime) as u64
}

/// Nanoseconds since 1970.
pub fn wall_ns() -> i64 {
    read(ClockId::Realtime)
}

/// What to add to a reading of a kernel clock to get the time of day.
#[derive(Clone, Copy, Debug, Default)]
pub struct Offsets {
    /// For `CLOCK_MONOTONIC`, in nanoseconds.
    pub monotonic: i64,
    /// For `CLOCK_BOOTTIME`, in nanoseconds.
    pub boot: i64,
}

impl Offsets {
    /// Measures the offsets. They change when the time is set, or the host is suspended.
    pub fn now() -> Self {
        // Being preempted between two readings would skew every timestamp of a batch.
        const CLOSE_ENOUGH_NS: i64 = 50_000;
        let mut offsets = Self::default();
        for _ in 0..4 {
            let (monotonic, boot) = (read(ClockId::Monotonic), read(ClockId::Boottime));
            let wall = wall_ns();
            offsets = Self { monotonic: wall - monotonic, boot: wall - boot };
            if read(ClockId::Monotonic) - monotonic < CLOSE_ENOUGH_NS {
                break;
            }
        }
        offsets
    }
}
