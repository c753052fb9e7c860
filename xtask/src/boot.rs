//! The guests that can be booted: a kernel, a CPU, and whether the BPF LSM is active.

use std::fs;

use clap::ValueEnum;

use crate::apt::{DEBIAN_11, DEBIAN_12, DEBIAN_13_BACKPORTS};
use crate::arch::Arch;
use crate::kernel::Series;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Boot {
    #[value(name = "6.1")]
    Linux6_1,
    #[value(name = "6.12")]
    Linux6_12,
    #[value(name = "6.18")]
    Linux6_18,
    #[value(name = "7.3")]
    Linux7_3,
    /// Too old for the agent, which has to say so
    #[value(name = "5.10")]
    Linux5_10,
    /// Linux 6.12 with the BPF LSM inactive, as on stock Ubuntu
    NoLsm,
    #[value(name = "no-lsm-6.1")]
    NoLsm6_1,
    /// It has no voluntary preemption, so it denies only at best effort
    #[value(name = "no-lsm-7.3")]
    NoLsm7_3,
    /// Linux 6.12 with 16 CPUs
    #[value(name = "16-cpus")]
    ManyCpus,
    /// Linux 6.12 on arm64
    Arm64,
    #[value(name = "arm64-no-lsm")]
    Arm64NoLsm,
    /// It can watch, but not deny
    #[value(name = "arm64-6.1")]
    Arm64Linux6_1,
    /// With pages of 16 KiB
    #[value(name = "arm64-16k")]
    Arm64With16K,
}

impl Boot {
    /// Those of a whole run of the tests, longest first.
    pub const USUAL: [Self; 5] =
        [Self::Linux6_12, Self::NoLsm, Self::Linux6_1, Self::Arm64, Self::Linux7_3];
    /// Linux 6.12 for this machine's CPU.
    pub const DEFAULT: Self = match Arch::HOST {
        Arch::X86_64 => Self::Linux6_12,
        Arch::Aarch64 => Self::Arm64,
    };

    pub fn series(self) -> Series {
        use Arch::{Aarch64, X86_64};
        let (version, suites, arch, flavour) = match self {
            Self::Linux5_10 => ("5.10", DEBIAN_11, X86_64, "amd64"),
            Self::Linux6_1 | Self::NoLsm6_1 => ("6.1", DEBIAN_12, X86_64, "amd64"),
            Self::Linux6_12 | Self::NoLsm | Self::ManyCpus => ("6.12", DEBIAN_12, X86_64, "amd64"),
            Self::Linux6_18 => ("6.18", DEBIAN_13_BACKPORTS, X86_64, "amd64"),
            Self::Linux7_3 | Self::NoLsm7_3 => ("7.3", DEBIAN_13_BACKPORTS, X86_64, "amd64"),
            Self::Arm64 | Self::Arm64NoLsm => ("6.12", DEBIAN_12, Aarch64, "arm64"),
            Self::Arm64Linux6_1 => ("6.1", DEBIAN_12, Aarch64, "arm64"),
            Self::Arm64With16K => ("6.12", DEBIAN_13_BACKPORTS, Aarch64, "arm64-16k"),
        };
        Series { version, suites, arch, flavour }
    }

    pub fn arch(self) -> Arch {
        self.series().arch
    }

    /// Where instructions are counted, it has one.
    pub fn cpus(self) -> &'static str {
        if self == Self::ManyCpus { "16" } else { "2" }
    }

    pub fn has_bpf_lsm(self) -> bool {
        !matches!(self, Self::NoLsm | Self::NoLsm6_1 | Self::NoLsm7_3 | Self::Arm64NoLsm)
    }

    /// Whether it runs under KVM. On x86-64, `/dev/kvm` can exist though the CPU can't use it.
    pub fn has_kvm(self) -> bool {
        let cpu = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let can_virtualize = cpu.split_whitespace().any(|flag| flag == "vmx" || flag == "svm");
        self.arch() == Arch::HOST
            && (can_virtualize || Arch::HOST == Arch::Aarch64)
            && fs::File::options().write(true).open("/dev/kvm").is_ok()
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    pub fn describe(self) -> String {
        let Series { version, flavour, .. } = self.series();
        let lsm = if self.has_bpf_lsm() { "" } else { " with the BPF LSM inactive" };
        let cpus = if self == Self::ManyCpus { " with 16 CPUs" } else { "" };
        format!("Linux {version} for {flavour}{lsm}{cpus}")
    }
}
