//! Keeps enforcing programs attached while no agent runs, by pinning their links in bpffs.
//!
//! `/sys/fs/bpf/agent/INSTANCE/v1-GENERATION/` holds a link for each hook, and three maps. A folder
//! of any version can be removed, since that only takes unlinking what is in it.

use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use agent_base::messages::reason;
use agent_base::permissions::create_private_folder;
use agent_common::hooks::{Hook, Mechanism};
use agent_sensor::{Backlog, HookState, pinned, syscall};
use rustix::mount::{MountFlags, mount};
use sha2::{Digest, Sha256};

const BPFFS: &str = "/sys/fs/bpf";
const BPFFS_MAGIC: u32 = 0xcafe_4a11;
const VERSION_PREFIX: &str = "v1-";
const LINK_PREFIX: &str = "enforce_";
const MAPS: [&str; 3] = ["events", "tally", "passes"];
/// How long to wait for the kernel, which detaches a program a little after its link's last pin is
/// gone.
const DETACH_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{BPFFS} is not a bpffs, and {0}, so policies would end with the agent")]
    NoBpffs(String),
    #[error("cannot change {}: {}", path.display(), reason(source))]
    Io { path: PathBuf, source: io::Error },
    #[error("another process still holds the programs that were pinned in {}", .0.display())]
    Held(PathBuf),
}

impl Error {
    pub fn fix(&self) -> String {
        match self {
            Self::NoBpffs(_) => format!(
                "run `mount -t bpf bpf {BPFFS}` on the host, and mount that folder into the agent's container if it has one"
            ),
            Self::Io { .. } => format!("run as root, with {BPFFS} writable"),
            Self::Held(_) => "stop it; `bpftool link` names it".into(),
        }
    }
}

fn at(path: &Path) -> impl FnOnce(io::Error) -> Error {
    move |source| Error::Io { path: path.into(), source }
}

fn entries(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        listing => {
            listing.and_then(|it| it.map(|entry| Ok(entry?.path())).collect()).map_err(at(folder))
        }
    }
}

fn name_starts_with(path: &Path, prefix: &str) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(prefix.as_bytes()))
}

/// The folder in bpffs of one instance of the agent. Its name is derived from the state folder.
#[derive(Clone, PartialEq)]
pub struct Pins(pub PathBuf);

impl Pins {
    pub fn of(state_dir: &Path) -> Self {
        // Canonicalize as much of the path as exists, because an unload may find the state folder
        // deleted.
        let path = std::path::absolute(state_dir).unwrap_or_else(|_| state_dir.into());
        let resolve =
            |start: &Path| Some(start.canonicalize().ok()?.join(path.strip_prefix(start).ok()?));
        let path: PathBuf = path
            .ancestors()
            .find_map(resolve)
            .unwrap_or_else(|| path.clone())
            .components()
            .collect();
        // bpffs allows no dots in a name.
        let bytes = path.as_os_str().as_bytes();
        let readable = bytes
            .iter()
            .skip(1)
            .take(64)
            .map(|&it| if it.is_ascii_alphanumeric() { it.into() } else { '-' });
        let name = format!(
            "{}-{:.8}",
            String::from_iter(readable),
            const_hex::encode(Sha256::digest(bytes))
        );
        Self(Path::new(BPFFS).join("agent").join(name))
    }

    pub fn of_every_instance() -> Result<Vec<Self>, Error> {
        Ok(entries(&Path::new(BPFFS).join("agent"))?.into_iter().map(Self).collect())
    }

    /// Creates the folder. If bpffs is missing it is mounted first, unless the mount would end with
    /// the agent's namespace.
    pub fn create_folder(&self, sees_host_processes: bool) -> Result<(), Error> {
        if !rustix::fs::statfs(BPFFS).is_ok_and(|it| it.f_type as u32 == BPFFS_MAGIC) {
            let namespace = |process: &str| fs::read_link(format!("/proc/{process}/ns/mnt")).ok();
            if !sees_host_processes
                || namespace("self").is_none()
                || namespace("self") != namespace("1")
            {
                return Err(Error::NoBpffs(
                    "the agent is outside the host's mount namespace".into(),
                ));
            }
            mount(
                "bpf",
                BPFFS,
                "bpf",
                MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
                c"mode=700",
            )
            .map_err(|error| {
                Error::NoBpffs(format!("mounting one failed: {}", reason(&error.into())))
            })?;
        }
        create_private_folder(&self.0).map_err(at(&self.0))
    }

    /// The folders of its generations, of whatever version.
    pub fn generations(&self) -> Result<Vec<PathBuf>, Error> {
        entries(&self.0)
    }

    /// The generations whose format this version can read.
    fn readable(&self) -> impl Iterator<Item = PathBuf> + use<> {
        self.generations().into_iter().flatten().filter(|it| name_starts_with(it, VERSION_PREFIX))
    }

    pub fn exemptions(&self) -> Option<OwnedFd> {
        self.readable().find_map(|folder| pinned::map(&folder.join(MAPS[2])))
    }

    pub fn backlogs_except(&self, own: Option<&Path>) -> Vec<Backlog> {
        let open =
            |folder: PathBuf| Backlog::open(&folder.join(MAPS[0]), &folder.join(MAPS[1])).ok();
        let mut backlogs: Vec<Backlog> =
            self.readable().filter(|it| Some(&**it) != own).filter_map(open).collect();
        backlogs.sort_by_key(|it| it.id);
        backlogs.dedup_by_key(|it| it.id);
        backlogs
    }

    /// By hook: how often the kernel has skipped the programs of the other generations.
    pub fn skipped_checks_except(&self, own: Option<&Path>) -> Vec<(String, u64)> {
        let others = self.readable().filter(|it| Some(&**it) != own);
        let count = |link: PathBuf| {
            let hook = link.file_name()?.to_str()?;
            // That hook checks nothing.
            let checks = hook.starts_with(LINK_PREFIX) && hook != Hook::EnforceFork.name();
            Some((checks.then(|| hook.to_owned())?, pinned::missed_by_link(&link)?))
        };
        others.filter_map(|folder| entries(&folder).ok()).flatten().filter_map(count).collect()
    }

    /// Pins a generation, and returns its folder. On failure, none of it stays pinned.
    pub fn pin(
        &self,
        generation: u64,
        hooks: &[HookState],
        shared: &[&HookState],
        maps: [BorrowedFd; 3],
    ) -> Result<PathBuf, Error> {
        let folder = self.0.join(format!("{VERSION_PREFIX}{generation}"));
        let pin_all = || {
            create_private_folder(&folder)?;
            MAPS.iter()
                .zip(maps)
                .try_for_each(|(name, map)| syscall::pin(map, &folder.join(name)))?;
            // An enforcing hook that fell back to a kprobe can't deny, so it needn't stay.
            let denies = |it: &&HookState| it.mechanism().is_some_and(|it| it != Mechanism::Kprobe);
            let mut links = shared.iter().copied().chain(hooks.iter().filter(denies));
            links.try_for_each(|state| state.pin(&folder.join(state.hook.name())))
        };
        if let Err(source) = pin_all() {
            // The failure to pin is the one to report, so a failure to clean up is ignored.
            let _ = fs::remove_dir_all(&folder);
            return Err(Error::Io { path: folder, source });
        }
        Ok(folder)
    }

    /// Removes the chosen generations, and waits until their programs have stopped. Returns how many
    /// hooks they had.
    pub fn remove(
        &self,
        is_chosen: &dyn Fn(&Path) -> bool,
        meanwhile: &mut dyn FnMut(),
    ) -> Result<usize, Error> {
        let mut programs = Vec::new();
        for folder in self.generations()?.iter().filter(|folder| is_chosen(folder)) {
            let links = entries(folder)?.into_iter().filter(|it| name_starts_with(it, LINK_PREFIX));
            programs.extend(links.filter_map(|it| pinned::program_of_link(&it)));
            fs::remove_dir_all(folder).map_err(at(folder))?;
        }
        let (hooks, started) = (programs.len(), Instant::now());
        while programs.iter().any(|&id| syscall::is_loaded(id)) {
            if started.elapsed() > DETACH_TIMEOUT {
                return Err(Error::Held(self.0.clone()));
            }
            meanwhile();
            thread::sleep(Duration::from_millis(10));
        }
        // The instance's folder and its parent go too, unless something is left in them.
        self.0.ancestors().take(2).for_each(|folder| drop(fs::remove_dir(folder)));
        Ok(hooks)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_instance_has_one_folder_however_its_state_folder_is_named() {
        let folder = tempfile::tempdir().unwrap();
        std::os::unix::fs::symlink(folder.path(), folder.path().join("link")).unwrap();
        let of = |name: &str| Pins::of(&folder.path().join(name)).0;
        let before = of("a.b");
        fs::create_dir(folder.path().join("a.b")).unwrap();
        assert_eq!([of("a.b"), of("link/a.b/")], [before.clone(), before.clone()]);
        assert_ne!(before, of("a-b"));
        assert!(!before.to_string_lossy().contains('.'));
        assert_eq!(
            Pins::of(Path::new("/no/such")).0.parent(),
            Some(Path::new("/sys/fs/bpf/agent"))
        );
    }
}
