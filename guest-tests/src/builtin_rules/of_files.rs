//! Scenarios with files. All of them are the stage's own, under the names of real ones.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::{Scenario, pick};
use crate::support::imitate::{Succeeds, enter_container, program, with_folder};

const FILE: &str = "FILE";

fn write(path: &str) {
    fs::write(with_folder(path), "").unwrap();
}

fn write_as(tool: &str, path: &str) {
    program(tool, || write(&std::env::var(FILE).unwrap())).env(FILE, path).succeeds();
}

fn read_as(tool: &str, path: &str) {
    // Made under another name, so that only the reader opens it.
    write("/blank");
    fs::rename("/blank", with_folder(path)).unwrap();
    program(tool, || drop(fs::read(std::env::var(FILE).unwrap()).unwrap()))
        .env(FILE, path)
        .succeeds();
}

/// As dpkg's maintainer scripts do.
fn write_below(ancestor: &str, path: &str) {
    program(ancestor, || write_as("/usr/bin/tee", &std::env::var(FILE).unwrap()))
        .env(FILE, path)
        .succeeds();
}

#[rustfmt::skip]
pub const SCENARIOS: &[Scenario] = &[
    ("setuid-bit-set", || {
        write("/tool");
        fs::set_permissions("/tool", fs::Permissions::from_mode(pick(0o4755, 0o2755))).unwrap();
    }),
    ("sudo-rules-changed", || write_as(pick("/tmp/visudo", "/usr/sbin/visudo"), "/etc/sudoers.d/a")),
    ("account-files-changed", || write_as(pick("/usr/bin/tee", "/usr/sbin/useradd"), "/etc/passwd")),
    ("release-agent-set", || write(pick("/tmp/cg/release_agent", "/tmp/cg/notify_on_release"))),
    ("kernel-helper-changed", || write_as(pick("/usr/bin/tee", "/usr/lib/systemd/systemd-sysctl"), "/host/proc/sys/kernel/core_pattern")),
    ("container-runtime-replaced", || {
        enter_container();
        write_below(pick("/tmp/dpkg", "/usr/bin/dpkg"), "/host/usr/sbin/runc");
    }),
    ("password-hashes-read", || read_as(pick("/usr/bin/cat", "/usr/sbin/sshd"), "/etc/shadow")),
    ("password-hashes-read", || read_as(pick("/tmp/sshd", "/usr/bin/sudo"), "/etc/shadow")),
    ("password-hashes-linked", || {
        write("/etc/shadow");
        program(pick("/usr/bin/ln", "/usr/bin/passwd"), || fs::hard_link("/etc/shadow", "/etc/copy").unwrap()).succeeds();
    }),
    ("ssh-key-copied", || read_as("/usr/bin/cat", pick("/home/a/.ssh/id_ed25519", "/home/a/.ssh/id_ed25519.pub"))),
    ("cloud-credentials-copied", || read_as(pick("/usr/bin/tar", "/usr/bin/kubectl"), "/root/.kube/config")),
    ("service-account-token-copied", || read_as(pick("/usr/bin/cat", "/app/server"), "/run/secrets/kubernetes.io/serviceaccount/..2026_01/token")),
    ("environment-of-process-read", || read_as(pick("/usr/bin/strings", "/usr/bin/ps"), "/proc/7/environ")),
    ("cron-job-written", || write_below(pick("/usr/bin/sh", "/usr/bin/dpkg"), "/etc/cron.d/job")),
    ("cron-job-written", || {
        write(pick("/job", "/etc/cron.d.old/job"));
        fs::rename(pick("/job", "/etc/cron.d.old/job"), with_folder(pick("/var/spool/cron/crontabs/root", "/job"))).unwrap();
    }),
    ("systemd-unit-written", || write_as(pick("/usr/bin/tee", "/usr/bin/systemctl"), "/etc/systemd/system/a.service")),
    ("authorized-keys-changed", || write(pick("/root/.ssh/authorized_keys", "/root/.ssh/known_hosts"))),
    ("shell-startup-changed", || write_as(pick("/usr/bin/tee", "/usr/sbin/useradd"), "/home/a/.bashrc")),
    ("preload-list-changed", || write(pick("/etc/ld.so.preload", "/etc/ld.so.cache"))),
    ("pam-changed", || write_below(pick("/usr/bin/sh", "/usr/bin/rpm"), "/usr/lib64/security/pam_unix.so")),
    ("boot-script-written", || write_below(pick("/usr/bin/sh", "/usr/bin/apt-get"), "/etc/udev/rules.d/a.rules")),
    ("kernel-memory-opened", || read_as(pick("/usr/bin/dd", "/usr/sbin/dmidecode"), "/dev/mem")),
    ("kernel-protection-changed", || write(pick("/proc/sys/kernel/randomize_va_space", "/proc/sys/kernel/hostname"))),
    ("processor-registers-written", || write_as(pick("/opt/tool", "/usr/sbin/thermald"), "/dev/cpu/0/msr")),
];
