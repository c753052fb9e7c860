//! Log-linear buckets: 16 to each power of two. A bucket's middle is within 1/32 of every value
//! in it, which is what keeps percentiles within 4% of exact.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::hooks::Hook;

const STEPS: u64 = 16;

/// Buckets in the kernel, which reach 268 ms. Longer calls land in the last one.
pub const KERNEL_BUCKETS: usize = 400;
/// Buckets that cover every `u64`.
pub const ALL_BUCKETS: usize = bucket_of(u64::MAX) + 1;

/// By `value / (2 * STEPS)`: the shift that brings a value below `2 * STEPS`. It is a table because
/// BPF has no instruction that counts leading zeros.
static SHIFTS: [u8; 256] = {
    let (mut shifts, mut index) = ([0; 256], 1usize);
    while index < shifts.len() {
        shifts[index] = index.ilog2() as u8 + 1;
        index += 1;
    }
    shifts
};

/// The index of the bucket that a duration falls into.
#[inline(always)]
pub const fn bucket_of(nanoseconds: u64) -> usize {
    let (mut shift, mut rest) = (0, nanoseconds);
    macro_rules! halve {
        ($($bits:literal)*) => {$(
            if rest >= STEPS << $bits {
                (shift, rest) = (shift + $bits, rest >> $bits);
            }
        )*};
    }
    if rest >= 2 * STEPS * SHIFTS.len() as u64 {
        halve!(32 16 8);
    }
    let last = SHIFTS[(rest / (2 * STEPS)) as u8 as usize] as u64;
    ((shift + last) * STEPS + (rest >> last)) as usize
}

/// The value that stands for a bucket.
pub const fn middle_of(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    if bucket < 2 * STEPS {
        return bucket;
    }
    let shift = bucket / STEPS - 1;
    ((STEPS + bucket % STEPS) << shift) + (1 << (shift - 1))
}

/// Calls, by [`bucket_of`] their run time. All CPUs share one, since one each would take 100 MiB on
/// a large machine. Only calls that take the ring's lock anyway write to it, and a sample of the rest.
pub type Histogram = [u64; KERNEL_BUCKETS];

/// Of some calls.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Times {
    /// Their sum.
    pub total_ns: u64,
    /// The longest.
    pub max_ns: u64,
}

/// What one CPU keeps of one hook. Early exits are all counted, but only a sample is timed, and each
/// of those stands for the exits until the next.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Tally {
    /// The number of early exits.
    pub exits: u64,
    /// That number when the next sample is due.
    pub due: u64,
    /// How many of them are in the histogram, and in the total below.
    pub flushed: u64,
    /// The last sample, which stands for the others.
    pub sample_ns: u64,
    /// Of early exits, and of calls that reported.
    pub times: [Times; 2],
}

/// A hook's row in the map of histograms, from its index among the tallies. Calls that report and
/// calls that leave early have separate rows.
#[inline(always)]
pub const fn row_of(hook: u32, reported: bool) -> u32 {
    hook * 2 + reported as u32
}

/// Stands for a hook in the run that measures the cost of timing itself.
pub const CALIBRATION: u32 = Hook::COUNT as u32;
/// The length of the map of tallies.
pub const TALLY_COUNT: u32 = CALIBRATION + 1;

#[cfg(test)]
mod tests {
    use super::*;

    fn samples() -> impl Iterator<Item = u64> {
        let edges =
            (17..64).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + (1 << (bit - 3))]);
        (0..70_000).chain(edges).chain([u64::MAX])
    }

    #[test]
    fn a_bucket_stands_for_its_values_within_a_thirty_second() {
        for value in samples() {
            let middle = middle_of(bucket_of(value));
            assert!(middle.abs_diff(value) <= value / 32, "{value} became {middle}");
        }
    }

    #[test]
    fn buckets_have_no_gaps_and_keep_order() {
        for bucket in 0..ALL_BUCKETS {
            assert_eq!(bucket_of(middle_of(bucket)), bucket);
        }
        assert!(samples().map(bucket_of).is_sorted());
    }

    #[test]
    fn kernel_buckets_reach_268_milliseconds() {
        assert_eq!(bucket_of((1 << 28) - 1), KERNEL_BUCKETS - 1);
    }
}
