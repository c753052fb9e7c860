//! Kretprobes with room for many calls, for kernels without fexit.
//!
//! A call holds one of a kretprobe's slots until it returns, and the kernel skips a call that finds
//! none. A probe from `perf_event_open` has about ten, which as many idle receivers fill, and it shows
//! its misses nowhere. One that is defined in tracefs can have thousands, and a count.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::sync::LazyLock;

use agent_base::messages::reason;
use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags};

use crate::syscall;

const MOUNT: &str = "/sys/kernel/tracing";
const DEFINITIONS: &str = "kprobe_events";

/// For calls that wait for a peer. It is the kernel's limit. A slot takes 64 bytes.
const SLOTS_OF_NETWORK: u32 = 4096;
const SLOTS: u32 = 512;

/// The host's mount. A container has none, and gets one that is attached nowhere.
static TRACEFS: LazyLock<rustix::io::Result<OwnedFd>> = LazyLock::new(|| {
    if rustix::fs::access(format!("{MOUNT}/{DEFINITIONS}"), rustix::fs::Access::WRITE_OK).is_ok() {
        return rustix::fs::open(MOUNT, OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
    }
    let context = mount::fsopen("tracefs", FsOpenFlags::FSOPEN_CLOEXEC)?;
    mount::fsconfig_create(&context)?;
    mount::fsmount(context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::empty())
});

fn open(file: &str, flags: OFlags) -> io::Result<File> {
    let tracefs = TRACEFS.as_ref().map_err(|&errno| errno)?;
    Ok(rustix::fs::openat(tracefs, file, flags | OFlags::CLOEXEC, Mode::empty())?.into())
}

fn read(file: &str) -> io::Result<String> {
    io::read_to_string(open(file, OFlags::RDONLY)?)
}

fn command(line: &str) -> io::Result<()> {
    open(DEFINITIONS, OFlags::WRONLY | OFlags::APPEND)?.write_all(line.as_bytes())
}

/// Why a kretprobe has only the few slots that `perf_event_open` gives.
#[derive(Debug, thiserror::Error)]
#[error("can't be defined in tracefs: {}", reason(.0))]
pub struct Undefined(#[from] io::Error);

/// A probe's name in tracefs. All agents on a host share it, so one that was killed leaves nothing
/// that the next doesn't reuse and remove.
struct Definition(String);

impl Definition {
    fn new(function: &str, slots: u32) -> io::Result<Self> {
        let name = format!("agent_{function}");
        match command(&format!("r{slots}:agent/{name} {function}")) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(Self(name)),
        }
    }

    fn misses(&self) -> io::Result<u64> {
        misses_in(&read("kprobe_profile")?, &self.0).ok_or(io::ErrorKind::NotFound.into())
    }
}

impl Drop for Definition {
    fn drop(&mut self) {
        // The kernel refuses while another hook or agent uses it.
        let _ = command(&format!("-:agent/{}", self.0));
    }
}

/// Each line of the profile has a probe's name, its hits and its misses.
fn misses_in(profile: &str, name: &str) -> Option<u64> {
    let mut rows = profile.lines().map(str::split_whitespace);
    rows.find_map(|mut row| (row.next()? == name).then(|| row.nth(1))?)?.parse().ok()
}

/// An attached program. Dropping it detaches the program, and then removes the definition.
pub(crate) struct Kretprobe {
    _link: OwnedFd,
    definition: Definition,
    missed_before: u64,
}

impl Kretprobe {
    pub fn attach(hook: Hook, function: &str, program: &OwnedFd) -> Result<Self, Undefined> {
        let serves = |kind| hook.spec().serves.contains(kind);
        let waits_for_peer = [Kind::Dns, Kind::Accept, Kind::Connect].into_iter().any(serves);
        let definition =
            Definition::new(function, if waits_for_peer { SLOTS_OF_NETWORK } else { SLOTS })?;
        let id = read(&format!("events/agent/{}/id", definition.0))?;
        let id = id.trim().parse().map_err(io::Error::other)?;
        let missed_before = definition.misses()?;
        Ok(Self { _link: syscall::link_to_trace_event(program, id)?, definition, missed_before })
    }

    /// The calls that have found no slot since it was attached.
    pub fn missed(&self) -> u64 {
        self.definition.misses().map_or(0, |total| total.saturating_sub(self.missed_before))
    }
}

#[cfg(test)]
#[test]
fn misses_are_those_of_the_probe_with_the_whole_name() {
    let profile = "  agent_do_accept4       9      1\n\n  agent_do_accept     120     37\n";
    assert_eq!(misses_in(profile, "agent_do_accept"), Some(37));
    assert_eq!(misses_in(profile, "agent_do"), None);
}
