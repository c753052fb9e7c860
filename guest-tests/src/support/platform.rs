//! What the guest's CPU and kernel offer, found out without the agent, to hold its findings against.

use std::fs;

use super::Switch;

pub const IS_ARM64: bool = cfg!(target_arch = "aarch64");

const fn by_cpu(x86_64: &'static str, arm64: &'static str) -> &'static str {
    if IS_ARM64 { arm64 } else { x86_64 }
}

pub const LOADER: &str = by_cpu("/lib64/ld-linux-x86-64.so.2", "/lib/ld-linux-aarch64.so.1");
pub const LIBC: &str =
    by_cpu("/usr/lib/x86_64-linux-gnu/libc.so.6", "/usr/lib/aarch64-linux-gnu/libc.so.6");
/// As Debian and container images name it.
pub const CPU: &str = by_cpu("amd64", "arm64");
/// How the names of the kernel's system call functions start.
pub const CALL_PREFIX: &str = by_cpu("__x64_", "__arm64_");

const PREEMPTION_MODES: &str = "/sys/kernel/debug/sched/preempt";

pub fn is_linux(series: &str) -> bool {
    fs::read_to_string("/proc/version").unwrap().starts_with(&format!("Linux version {series}."))
}

/// Since Linux 7.0 the kernel may skip a tracepoint's program, so most hooks take a kprobe instead.
pub fn skips_tracepoints() -> bool {
    !is_linux("6")
}

/// Without them, only tracepoints and kprobes attach.
pub fn has_trampolines() -> bool {
    !(IS_ARM64 && is_linux("6.1"))
}

/// Whether `/proc/kallsyms` has more than functions. Debian's Linux 6.1 for arm64 doesn't.
pub fn lists_variables() -> bool {
    has_trampolines() || fs::read_to_string("/proc/kallsyms").unwrap().contains(" sys_call_table\n")
}

pub fn has_bpf_lsm() -> bool {
    let active = fs::read_to_string("/sys/kernel/security/lsm").unwrap();
    active.split(',').any(|name| name == "bpf") && has_trampolines()
}

pub fn has_only_fmod_ret() -> bool {
    has_trampolines() && !has_bpf_lsm()
}

pub fn can_deny() -> bool {
    has_bpf_lsm() || (has_trampolines() && !preempts(&preemption_mode()))
}

/// The name of the mechanism by which policies hold here.
pub fn denying_mechanism() -> &'static str {
    if has_bpf_lsm() { "lsm" } else { "fmod_ret" }
}

/// Whether a task can lose its CPU inside a BPF program in that mode.
pub fn preempts(mode: &str) -> bool {
    !["none", "voluntary"].contains(&mode)
}

/// As in `none (voluntary) full`. Debian's kernels that have no choice are voluntary.
fn listed_modes() -> String {
    fs::read_to_string(PREEMPTION_MODES).unwrap_or("(voluntary)".into())
}

pub fn preemption_modes() -> Vec<String> {
    listed_modes().split_whitespace().map(|mode| mode.trim_matches(['(', ')']).into()).collect()
}

pub fn preemption_mode() -> String {
    listed_modes().split(['(', ')']).nth(1).unwrap().into()
}

/// `None` if the kernel is in that mode already, or doesn't have it.
pub fn preempt(mode: &str) -> Option<Switch> {
    let before = preemption_mode();
    let changes = mode != before && preemption_modes().iter().any(|it| it == mode);
    changes.then(|| Switch::set(PREEMPTION_MODES, mode, before.leak()))
}
