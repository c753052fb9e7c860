//! The cgroup v2 hierarchy, as far as responses use it.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Component, Path, PathBuf};

use agent_event::Container;
use agent_event::enrich::container;
use serde::{Deserialize, Serialize};
use walkdir::WalkDir;

use super::Error;

/// The second is where a host that also has cgroup v1 mounts it.
const ROOTS: [&str; 2] = ["/sys/fs/cgroup", "/sys/fs/cgroup/unified"];

/// A cgroup, by its folder.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cgroup(PathBuf);

impl Cgroup {
    pub fn root() -> Result<Self, Error> {
        let is_v2 = |path: &&str| {
            rustix::fs::statfs(*path)
                .is_ok_and(|it| it.f_type as u32 == libc::CGROUP2_SUPER_MAGIC as u32)
        };
        ROOTS.into_iter().find(is_v2).map(|it| Self(it.into())).ok_or(Error::NoCgroups)
    }

    /// From a path as events have it, or from a folder's. `None` if there is no such cgroup.
    pub fn at(path: &str) -> Result<Option<Self>, Error> {
        let (Self(root), path) = (Self::root()?, Path::new(path));
        let parts = path.strip_prefix(&root).unwrap_or(path).components();
        let parts = parts.filter(|it| *it != Component::RootDir);
        // As in a cgroup namespace, for a process outside it.
        let is_plain = parts.clone().all(|it| matches!(it, Component::Normal(_)));
        let folder = parts.fold(root, |folder, name| folder.join(name));
        Ok((is_plain && folder.is_dir()).then_some(Self(folder)))
    }

    /// `None` if the process has gone.
    pub fn of(pid: u32) -> Result<Option<Self>, Error> {
        let Ok(lines) = fs::read(format!("/proc/{pid}/cgroup")) else { return Ok(None) };
        let lines = String::from_utf8_lossy(&lines);
        let path =
            lines.lines().find_map(|line| line.strip_prefix("0::")).ok_or(Error::NoCgroups)?;
        match Self::at(path)? {
            None if !path.ends_with(" (deleted)") => Err(Error::NoCgroups),
            found => Ok(found),
        }
    }

    /// As events have it.
    pub fn path(&self) -> String {
        let below = ROOTS.iter().rev().find_map(|root| self.0.strip_prefix(root).ok());
        format!("/{}", below.unwrap_or(&self.0).display())
    }

    pub fn contains(&self, other: &Self) -> bool {
        other.0.starts_with(&self.0)
    }

    /// The kernel never gives it to another cgroup. `None` if this one has been removed.
    pub fn id(&self) -> Option<u64> {
        self.0.metadata().ok().map(|it| it.ino())
    }

    /// Itself, and all below it.
    fn tree(&self) -> impl Iterator<Item = Self> {
        let entries = WalkDir::new(&self.0).into_iter().filter_entry(|it| it.file_type().is_dir());
        entries.flatten().map(|it| Self(it.into_path()))
    }

    /// Each container below it, with its topmost cgroup.
    pub fn containers(&self) -> Vec<(Container, Self)> {
        let of = |it: &Self| container::in_cgroup(it.path().as_bytes());
        let is_top = |(container, it): &(Container, Self)| {
            it.parent().and_then(|it| of(&it)).as_ref() != Some(container)
        };
        self.tree().filter_map(|it| Some((of(&it)?, it))).filter(is_top).collect()
    }

    fn parent(&self) -> Option<Self> {
        self.0.parent().map(|it| Self(it.into()))
    }

    /// The processes in it and below it, by their pids in the agent's namespace.
    pub fn pids(&self) -> Vec<u32> {
        self.tree().flat_map(|it| it.own_pids()).collect()
    }

    fn own_pids(&self) -> Vec<u32> {
        let listed = fs::read_to_string(self.0.join("cgroup.procs")).unwrap_or_default();
        listed.lines().filter_map(|it| it.parse().ok()).collect()
    }

    /// Whether `cgroup.events` has that line, as in `frozen 1`.
    pub fn says(&self, state: &str) -> bool {
        fs::read_to_string(self.0.join("cgroup.events"))
            .is_ok_and(|it| it.lines().any(|it| it == state))
    }

    fn failed(&self, doing: &'static str) -> impl FnOnce(io::Error) -> Error {
        move |source| Error::File { doing, path: self.0.clone(), source }
    }

    pub fn open(&self) -> Result<File, Error> {
        File::open(&self.0).map_err(self.failed("open"))
    }

    /// The kernel kills the children of forks that are under way too.
    pub fn kill(&self) -> Result<(), Error> {
        fs::write(self.0.join("cgroup.kill"), "1").map_err(self.failed("kill"))
    }

    pub fn set_frozen(&self, is_frozen: bool) -> Result<(), Error> {
        let value = if is_frozen { "1" } else { "0" };
        fs::write(self.0.join("cgroup.freeze"), value).map_err(self.failed("freeze or thaw"))
    }

    /// Whether it was told to freeze, by anyone.
    pub fn is_told_to_freeze(&self) -> bool {
        fs::read(self.0.join("cgroup.freeze")).is_ok_and(|it| it.starts_with(b"1"))
    }

    /// Moves a process in, unless that has gone.
    pub fn take(&self, pid: u32) -> Result<(), Error> {
        match fs::write(self.0.join("cgroup.procs"), pid.to_string()) {
            Err(error) if error.raw_os_error() == Some(libc::ESRCH) => Ok(()),
            moved => moved.map_err(self.failed("move a process to")),
        }
    }

    /// Makes a cgroup for some of this one's processes. It lies below this one, so that its limits,
    /// policies and container still apply; but above any that is delegated to a user, who could move
    /// a process out again.
    pub fn make_pen(&self, name: &str) -> Result<Self, Error> {
        let is_roots =
            |it: &&Path| it.join("cgroup.procs").metadata().is_ok_and(|it| it.uid() == 0);
        let top = self.0.ancestors().take_while(|it| it.join("cgroup.procs").exists());
        let delegated = top.filter(|it| !is_roots(it)).last();
        let base = delegated.and_then(Path::parent).unwrap_or(&self.0);
        let pen = Self(base.join(format!("{name}-{}", self.id().unwrap_or(0))));
        match fs::create_dir(&pen.0) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                Err(pen.failed("make")(error))
            }
            _ => Ok(pen),
        }
    }

    /// Moves its processes to `origin`, and removes it. If that fails, they run on where they are.
    pub fn dissolve(&self, origin: &Self) {
        let _ = self.own_pids().into_iter().try_for_each(|pid| origin.take(pid));
        let _ = fs::remove_dir(&self.0);
    }
}
