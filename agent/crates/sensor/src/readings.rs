//! Reads what the programs and the kernel have counted.

use agent_base::distribution::Distribution;
use agent_common::histogram::{Histogram, KERNEL_BUCKETS, Tally, Times, bucket_of, row_of};
use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use agent_common::settings::Counters;
use aya::maps::{Array, MapError, PerCpuArray};

use crate::attach::HookState;
use crate::error::Error;
use crate::kretprobe::Kretprobe;
use crate::maps::Plain;
use crate::sensor::Sensor;
use crate::syscall;

/// The kernel's own figures for one program.
#[derive(Clone, Copy, Default)]
pub struct KernelStatistics {
    /// Runs and their total time. They advance only while `kernel.bpf_stats_enabled` is on.
    pub runs: u64,
    /// The total time of those runs.
    pub run_time_ns: u64,
    /// Calls that the kernel skipped because the program was already running on that CPU, or because
    /// its kretprobe had no slot left.
    pub missed: u64,
}

impl Sensor {
    fn per_cpu<T: zerocopy::FromBytes + Copy + 'static>(
        &self,
        name: &'static str,
        index: u32,
    ) -> Result<Vec<T>, Error> {
        let read = || -> Result<Vec<T>, MapError> {
            let map = self.maps.get(name).ok_or(MapError::KeyNotFound)?;
            let values = PerCpuArray::<_, Plain<T>>::try_from(map)?.get(&index, 0)?;
            Ok(values.iter().map(|value| value.0).collect())
        };
        read().map_err(|source| Error::Map { name, source })
    }

    /// What became of the records of each kind, summed over all CPUs.
    pub fn counters(&self) -> Result<[Counters; Kind::COUNT], Error> {
        let mut totals = [Counters::default(); Kind::COUNT];
        for cpu in self.per_cpu::<[Counters; Kind::COUNT]>("COUNTERS", 0)? {
            for (total, counted) in totals.iter_mut().zip(cpu) {
                total.produced += counted.produced;
                total.ring_full += counted.ring_full;
                total.no_space += counted.no_space;
                total.rate_limited += counted.rate_limited;
                total.allowlisted += counted.allowlisted;
            }
        }
        Ok(totals)
    }

    /// The run times of a hook's calls that reported, or of those that left early.
    pub fn run_times(&self, hook: Hook, reported: bool) -> Result<Distribution, Error> {
        let (name, row) = ("HISTOGRAMS", row_of(hook as u32, reported));
        let read = || {
            let map = self.maps.get(name).ok_or(MapError::KeyNotFound)?;
            Array::<_, Plain<Histogram>>::try_from(map)?.get(&row, 0)
        };
        // In this order, a sample that is taken meanwhile can't be counted twice.
        let histogram = read().map_err(|source| Error::Map { name, source })?.0;
        Ok(merge(histogram, &self.per_cpu("TALLIES", hook as u32)?, reported))
    }
}

fn merge(mut histogram: Histogram, tallies: &[Tally], reported: bool) -> Distribution {
    let (mut sum, mut exits, mut last_bucket) = (Times::default(), 0, 0);
    for tally in tallies {
        let Times { mut total_ns, mut max_ns } = tally.times[usize::from(reported)];
        if !reported && tally.exits > 0 {
            // As the next sample will enter them.
            let waiting = tally.exits.saturating_sub(tally.flushed);
            last_bucket = bucket_of(tally.sample_ns).min(KERNEL_BUCKETS - 1);
            histogram[last_bucket] += waiting;
            total_ns = total_ns.wrapping_add(waiting.wrapping_mul(tally.sample_ns));
            (max_ns, exits) = (max_ns.max(tally.sample_ns), exits + tally.exits);
        }
        sum =
            Times { total_ns: sum.total_ns.wrapping_add(total_ns), max_ns: sum.max_ns.max(max_ns) };
    }
    // Those that a sample has entered between the two reads.
    histogram[last_bucket] += exits.saturating_sub(histogram.iter().sum());
    let mut merged = Distribution::default();
    merged.add_buckets(&histogram, sum.total_ns, sum.max_ns);
    merged
}

impl HookState {
    /// The kernel's figures for its programs. All zero for a hook that isn't attached.
    pub fn kernel_statistics(&self) -> KernelStatistics {
        let programs = self.attached.iter().flat_map(|attachment| {
            [&attachment.program].into_iter().chain(attachment.others.iter().map(|it| &it.0))
        });
        let mut infos = Vec::from_iter(programs.filter_map(|it| syscall::program_info(it).ok()));
        // One kprobe program serves all its functions.
        infos.dedup_by_key(|info| info.id);
        let probes = self.attached.iter().flat_map(|it| it.links::<Kretprobe>());
        KernelStatistics {
            runs: infos.iter().map(|it| it.run_cnt).sum(),
            run_time_ns: infos.iter().map(|it| it.run_time_ns).sum(),
            missed: infos
                .iter()
                .map(|it| it.recursion_misses)
                .chain(probes.map(Kretprobe::missed))
                .sum(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_early_exit_counts_with_the_time_of_its_sample() {
        let mut histogram = [0; KERNEL_BUCKETS];
        histogram[bucket_of(10)] = 100;
        let times = [Times { total_ns: 1000, max_ns: 10 }, Times { total_ns: 5, max_ns: 5 }];
        let tally = Tally { exits: 130, due: 150, flushed: 100, sample_ns: 20, times };
        let early = merge(histogram, &[tally, Tally::default()], false);
        assert_eq!((early.count(), early.total_ns(), early.max_ns()), (130, 1600, 20));
        assert_eq!([early.percentile_ns(50), early.percentile_ns(90)], [10.0, 20.0]);
        let overtaken = Tally { exits: 151, flushed: 150, ..tally };
        assert_eq!(merge(histogram, &[overtaken], false).count(), 151);
        assert_eq!(merge(histogram, &[tally], true).count(), 100);
    }
}
