//! What the tests share.

mod agent;
mod child;
mod contention;
mod events;
pub mod imitate;
mod platform;
pub mod refusing;
pub mod sigma_events;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

pub use self::agent::{AGENT, Agent, agent_command, events_of, one_line_error, stop_shared_agent};
pub use self::child::{
    BUSYBOX, Forked, Gate, exec, fork, in_child, ok, run, shell, unmount, unshare, with_only,
    without_mount,
};
pub use self::contention::{CONTENDERS, contend};
pub use self::events::{Events, Fields};
pub use self::platform::*;

/// Generous, since an emulated CPU may be shared. It only ends a test that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(120);

pub const TESTS_BINARY: &str = "/opt/bin/guest-tests";
/// The archive of a small platform's packages.
pub const PLATFORM: &str = "/opt/bin/platform.tar";
pub const ALICE: u32 = 1000;

pub fn boot_parameters() -> String {
    fs::read_to_string("/proc/cmdline").unwrap_or_default()
}

/// A new folder that everyone may write to. It is sticky, or the agent would read no file from it.
pub fn scratch() -> PathBuf {
    static MADE: AtomicU32 = AtomicU32::new(0);
    let path = PathBuf::from(format!(
        "/tmp/t{}-{}",
        std::process::id(),
        MADE.fetch_add(1, Ordering::Relaxed)
    ));
    fs::create_dir(&path).unwrap();
    rustix::fs::chmod(&path, 0o1777.into()).unwrap();
    path
}

/// A new folder whose opens and writes the shared agent watches.
pub fn watched_folder() -> PathBuf {
    let path = scratch().join("watched");
    fs::create_dir(&path).unwrap();
    path
}

pub fn copy_of_true(folder: &Path, name: impl AsRef<Path>) -> PathBuf {
    let path = folder.join(name);
    fs::copy("/usr/bin/true", &path).unwrap();
    path
}

pub fn become_alice() {
    rustix::thread::set_thread_uid(rustix::process::Uid::from_raw(ALICE)).unwrap();
}

/// From an independent program, such as `sha256sum`.
pub fn digest(program: &str, file: &Path) -> String {
    let output = std::process::Command::new(program).arg(file).output().unwrap();
    String::from_utf8(output.stdout).unwrap().split(' ').next().unwrap().into()
}

/// The number after `key` in a file of `/proc`.
pub fn number_in(text: &str, key: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

#[track_caller]
pub fn wait_for<T>(what: &str, attempt: impl FnMut() -> Option<T>) -> T {
    wait_up_to(PATIENCE, what, attempt)
}

#[track_caller]
pub fn wait_up_to<T>(patience: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < patience, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(25));
    }
}

/// Removes a cgroup and all below it, so that later tests find the hierarchy as it was.
pub fn remove_cgroup(name: &str) {
    shell(&format!("find /sys/fs/cgroup/{name} -depth -type d -delete 2>/dev/null || true"));
}

/// For an agent that may not mount it itself.
pub fn mount_bpffs() {
    shell("mountpoint -q /sys/fs/bpf || mount -t bpf bpf /sys/fs/bpf");
}

/// Makes a v1 hierarchy of the `pids` controller. That stays busy until the kernel has freed its state
/// in every v2 cgroup, which takes a moment, and which a zombie can hold up.
pub fn mount_cgroup_v1(mount: &str) {
    fs::write("/sys/fs/cgroup/cgroup.subtree_control", "-pids").unwrap();
    wait_for("the pids controller to be free", || {
        while let Ok(Some(_)) = rustix::process::wait(rustix::process::WaitOptions::NOHANG) {}
        rustix::mount::mount("none", mount, "cgroup", rustix::mount::MountFlags::empty(), c"pids")
            .ok()
    });
}

/// The hierarchy outlives its mount unless its last cgroup is already gone, so this mounts until it isn't.
pub fn release_cgroup_v1(mount: &str) {
    wait_for("the v1 hierarchy to go", || {
        shell(&format!(
            "mountpoint -q {mount} || mount -t cgroup -o pids none {mount}; umount {mount}; sleep 0.5"
        ));
        (!fs::read_to_string("/proc/self/cgroup").unwrap().contains("pids")).then_some(())
    });
}

/// Sets a kernel switch, and puts `after` there when dropped.
pub struct Switch {
    path: &'static str,
    after: &'static str,
}

impl Switch {
    pub fn set(path: &'static str, value: &str, after: &'static str) -> Self {
        fs::write(path, value).unwrap();
        Self { path, after }
    }
}

/// Debian's default keeps kprobes for CAP_SYS_ADMIN.
pub fn allow_kprobes_with_perfmon() -> Switch {
    Switch::set("/proc/sys/kernel/perf_event_paranoid", "2", "3")
}

impl Drop for Switch {
    fn drop(&mut self) {
        fs::write(self.path, self.after).unwrap();
    }
}
