//! Finds and opens what is to be scanned, without ever opening a FIFO or a device.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use agent_base::descriptor;
use libc::{O_NOATIME, O_NOCTTY, O_NOFOLLOW, O_NONBLOCK, O_PATH};
use rustix::fs::StatFs;
use walkdir::WalkDir;

use crate::memory::{Region, unbacked_code};

/// Their files have no stored content, and reading some, such as `trace_pipe`, consumes the data.
const KERNEL_FILESYSTEMS: [i64; 8] = [
    libc::PROC_SUPER_MAGIC,
    libc::SYSFS_MAGIC,
    libc::DEBUGFS_MAGIC,
    libc::TRACEFS_MAGIC,
    libc::SECURITYFS_MAGIC,
    libc::BPF_FS_MAGIC,
    libc::CGROUP_SUPER_MAGIC,
    libc::CGROUP2_SUPER_MAGIC,
];

/// Why a target was not opened.
#[derive(Debug)]
pub enum OpenError {
    /// It is a symlink inside a folder.
    Symlink,
    /// It is a FIFO, a socket or a device.
    Special,
    /// It is on a filesystem such as procfs or sysfs.
    KernelFilesystem,
    /// It is the quarantine's folder.
    Quarantine,
    /// A system call failed.
    Failed(io::Error),
}

impl From<io::Error> for OpenError {
    fn from(error: io::Error) -> Self {
        Self::Failed(error)
    }
}

/// A file, or a process's program or memory, that is to be scanned.
pub struct Target {
    /// The path to report.
    pub path: PathBuf,
    /// The process whose program or memory it is.
    pub pid: Option<u32>,
    /// Whether the operator named it, rather than its folder or all processes.
    pub is_named: bool,
    /// An error from listing it, which `open` returns.
    known_error: Option<OpenError>,
    /// The parts to scan, if it is memory.
    pub(crate) regions: Vec<Region>,
}

impl Target {
    /// The file at `path`, or that it links to.
    pub fn named(path: PathBuf) -> Self {
        Self { path, pid: None, is_named: true, known_error: None, regions: Vec::new() }
    }

    /// Opens it for reading, if it is a regular file. Call it only once.
    pub fn open(&mut self) -> Result<(File, Metadata), OpenError> {
        if let Some(known_error) = self.known_error.take() {
            return Err(known_error);
        }
        if !self.regions.is_empty() {
            let memory = File::open(&self.path)?;
            return Ok(memory.metadata().map(|metadata| (memory, metadata))?);
        }
        // The link leads to the program even if it is deleted, or in another mount namespace.
        let path = self.pid.map_or_else(|| self.path.clone(), program_link);
        let follow = if self.is_named || self.pid.is_some() { 0 } else { O_NOFOLLOW };
        let open = |path: &Path, flags| File::options().read(true).custom_flags(flags).open(path);
        // Merely opening a device can have effects, so look first, and then open that very inode.
        let handle = open(&path, O_PATH | follow)?;
        match handle.metadata()?.file_type() {
            kind if kind.is_symlink() => return Err(OpenError::Symlink),
            kind if !kind.is_file() => return Err(OpenError::Special),
            _ if is_kernel_filesystem(rustix::fs::fstatfs(&handle)) => {
                return Err(OpenError::KernelFilesystem);
            }
            _ => {}
        }
        // Only the owner and root may leave the access time alone.
        let read =
            |path: &Path, flags| open(path, flags | O_NOATIME).or_else(|_| open(path, flags));
        let file = match read(descriptor::path(&handle).as_ref(), O_NONBLOCK) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                read(&path, O_NONBLOCK | O_NOCTTY | follow)?
            }
            other => other?,
        };
        let metadata = file.metadata()?;
        Ok((file, metadata))
    }
}

fn is_kernel_filesystem(filesystem: rustix::io::Result<StatFs>) -> bool {
    filesystem.is_ok_and(|it| KERNEL_FILESYSTEMS.contains(&it.f_type))
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    fs::metadata(path).ok().map(|it| (it.dev(), it.ino()))
}

/// The file `root`, or all that is under that folder but for the quarantine. A symlink is followed
/// only if it is `root` itself.
pub fn files_under(root: &Path, quarantine: &Path) -> impl Iterator<Item = Target> {
    let (mut walk, quarantine) =
        (WalkDir::new(root).sort_by_file_name().into_iter(), identity(quarantine));
    std::iter::from_fn(move || {
        loop {
            let (depth, path, known_error) = match walk.next()? {
                Err(error) => {
                    let (depth, path) = (error.depth(), error.path().unwrap_or(root).to_owned());
                    (
                        depth,
                        path,
                        Some(error.into_io_error().unwrap_or(ErrorKind::Other.into()).into()),
                    )
                }
                Ok(entry)
                    if entry.file_type().is_dir() || (entry.depth() == 0 && root.is_dir()) =>
                {
                    let known_error = if is_kernel_filesystem(rustix::fs::statfs(entry.path())) {
                        OpenError::KernelFilesystem
                    } else if quarantine.is_some() && identity(entry.path()) == quarantine {
                        OpenError::Quarantine
                    } else {
                        continue;
                    };
                    walk.skip_current_dir();
                    (entry.depth(), entry.into_path(), Some(known_error))
                }
                Ok(entry) => (entry.depth(), entry.into_path(), None),
            };
            let (is_named, regions) = (depth == 0, Vec::new());
            return Some(Target { path, pid: None, is_named, known_error, regions });
        }
    })
}

fn program_link(pid: u32) -> PathBuf {
    format!("/proc/{pid}/exe").into()
}

/// The program that a process runs. `is_named` says whether the operator gave this pid.
pub fn program_of(pid: u32, is_named: bool) -> Target {
    let path = fs::read_link(program_link(pid)).unwrap_or_else(|_| program_link(pid));
    Target { pid: Some(pid), is_named, ..Target::named(path) }
}

/// The code in a process's memory that no file backs. `None` if there is none, or if the process
/// can't be read, which the scan of its program tells.
pub fn memory_of(pid: u32, is_named: bool) -> Option<Target> {
    let (maps, program) =
        (fs::read(format!("/proc/{pid}/maps")).ok()?, identity(&program_link(pid))?);
    let regions = unbacked_code(&String::from_utf8_lossy(&maps), program.1);
    let path = format!("/proc/{pid}/mem").into();
    (!regions.is_empty()).then_some(Target {
        path,
        pid: Some(pid),
        is_named,
        known_error: None,
        regions,
    })
}

/// The pids in the procfs at `proc`, sorted. It fails if none is mounted there.
pub fn all_pids(proc: &Path) -> io::Result<Vec<u32>> {
    // An empty folder would pass for a host with nothing to find.
    fs::symlink_metadata(proc.join("self"))?;
    let names =
        fs::read_dir(proc)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    let mut pids: Vec<u32> = names.iter().filter_map(|name| name.to_str()?.parse().ok()).collect();
    pids.sort_unstable();
    Ok(pids)
}
