//! What the host tells about itself, mostly for errors and advice.

use std::fs;

use rustix::thread::{CapabilitySet, capabilities};

/// As `uname -r` prints it.
pub fn kernel_release() -> String {
    rustix::system::uname().release().to_string_lossy().into_owned()
}

/// Whether this process has any of these capabilities in effect.
pub fn has_any(wanted: CapabilitySet) -> bool {
    capabilities(None).is_ok_and(|sets| sets.effective.intersects(wanted))
}

/// The capabilities that loading our programs needs and this process lacks.
pub(crate) fn missing_capabilities() -> Vec<&'static str> {
    [(CapabilitySet::BPF, "CAP_BPF"), (CapabilitySet::PERFMON, "CAP_PERFMON")]
        .into_iter()
        .filter(|&(needed, _)| !has_any(needed | CapabilitySet::SYS_ADMIN))
        .map(|(_, name)| name)
        .collect()
}

/// Whether the kernel's command line has that word.
pub fn has_boot_parameter(parameter: &str) -> bool {
    fs::read_to_string("/proc/cmdline")
        .is_ok_and(|line| line.split_whitespace().any(|it| it == parameter))
}

/// Whether the kernel's lockdown forbids reading its memory, and so tracing.
pub fn is_locked_down() -> bool {
    fs::read_to_string("/sys/kernel/security/lockdown")
        .is_ok_and(|modes| modes.contains("[confidentiality]"))
}

/// The active security modules: from securityfs, else the boot parameter, else the build's default.
fn active_lsms() -> Option<String> {
    let after = |path: &str, key: &str| {
        let text = fs::read_to_string(path).ok()?;
        text.split_whitespace()
            .rev()
            .find_map(|word| Some(word.strip_prefix(key)?.trim_matches('"').to_owned()))
    };
    after("/sys/kernel/security/lsm", "")
        .or_else(|| after("/proc/cmdline", "lsm="))
        .or_else(|| after(&format!("/boot/config-{}", kernel_release()), "CONFIG_LSM="))
}

/// How to activate the BPF LSM. The advice extends the current list, since a fixed one could switch
/// off SELinux or AppArmor.
pub(crate) fn lsm_advice() -> String {
    match active_lsms() {
        Some(list) if list.split(',').any(|name| name == "bpf") => {
            format!("the kernel lists bpf in `{list}` but didn't run our program; check what denies socket(2) here")
        }
        Some(list) => format!("add lsm={list},bpf to the kernel command line and reboot"),
        None => "mount securityfs, append `,bpf` to the list in /sys/kernel/security/lsm, and boot with it as lsm="
            .into(),
    }
}
