//! Reads what the programs and the kernel have counted.

use std::os::fd::{AsFd, AsRawFd};

use agent_common::histogram::{Histogram, row_of};
use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use agent_common::settings::Counters;
use aya::maps::{MapError, PerCpuArray};
use aya_obj::generated::{bpf_attr, bpf_cmd, bpf_prog_info};

use super::attach::HookState;
use super::{Error, Sensor};
use crate::latency::Distribution;

/// Tells aya that a type of ours is plain data.
#[derive(Clone, Copy)]
#[repr(transparent)]
struct Plain<T>(T);

// SAFETY: `FromBytes` means that any bytes are a valid value.
unsafe impl<T: zerocopy::FromBytes + Copy + 'static> aya::Pod for Plain<T> {}

/// The kernel's own figures for one program.
#[derive(Clone, Copy, Default)]
pub struct KernelStatistics {
    /// Runs and their total time. They advance only while `kernel.bpf_stats_enabled` is on.
    pub runs: u64,
    pub run_time_ns: u64,
    /// Calls that the kernel skipped because the program was already running on that CPU.
    pub missed: u64,
}

impl Sensor {
    fn per_cpu<T: zerocopy::FromBytes + Copy + 'static>(
        &self,
        name: &'static str,
        index: u32,
    ) -> Result<Vec<T>, Error> {
        let read = || -> Result<Vec<T>, MapError> {
            let map = self.ebpf.map(name).ok_or(MapError::KeyNotFound)?;
            let values = PerCpuArray::<_, Plain<T>>::try_from(map)?.get(&index, 0)?;
            Ok(values.iter().map(|value| value.0).collect())
        };
        read().map_err(|source| Error::Map { name, source })
    }

    /// By kind, over all CPUs.
    pub fn counters(&self) -> Result<[Counters; Kind::COUNT], Error> {
        let mut totals = [Counters::default(); Kind::COUNT];
        for cpu in self.per_cpu::<[Counters; Kind::COUNT]>("COUNTERS", 0)? {
            for (total, counted) in totals.iter_mut().zip(cpu) {
                total.produced += counted.produced;
                total.ring_full += counted.ring_full;
                total.no_space += counted.no_space;
            }
        }
        Ok(totals)
    }

    /// The run times of a hook's calls that reported, or of those that left early.
    pub fn run_times(&self, hook: Hook, reported: bool) -> Result<Distribution, Error> {
        let mut merged = Distribution::default();
        for cpu in self.per_cpu::<Histogram>("HISTOGRAMS", row_of(hook, reported))? {
            merged.add_buckets(&cpu.buckets, cpu.total_ns, cpu.max_ns);
        }
        Ok(merged)
    }

    /// aya's `ProgramInfo` leaves out the missed calls, so this asks the kernel itself.
    pub fn kernel_statistics(&self, state: &HookState) -> Option<KernelStatistics> {
        let program = self.ebpf.program(&state.program_name()?)?.fd().ok()?.as_fd();
        // SAFETY: both are C structs of integers, for which zero is valid.
        let (mut info, mut attributes): (bpf_prog_info, bpf_attr) = unsafe { std::mem::zeroed() };
        attributes.info.bpf_fd = program.as_raw_fd() as u32;
        attributes.info.info_len = size_of_val(&info) as u32;
        attributes.info.info = &raw mut info as u64;
        let command = bpf_cmd::BPF_OBJ_GET_INFO_BY_FD as libc::c_long;
        // SAFETY: the kernel writes at most `info_len` bytes to `info`, which outlives the call.
        let result = unsafe {
            libc::syscall(libc::SYS_bpf, command, &raw mut attributes, size_of::<bpf_attr>())
        };
        (result == 0).then_some(KernelStatistics {
            runs: info.run_cnt,
            run_time_ns: info.run_time_ns,
            missed: info.recursion_misses,
        })
    }
}
