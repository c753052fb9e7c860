//! The folder that makes an instance: its lock, its socket and its canary files.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use agent_base::messages::reason;
use agent_base::permissions;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the state folder {}: {}; choose a writable one with --state-dir", path.display(), reason(source))]
    Unusable { path: PathBuf, source: io::Error },
    #[error("cannot use the state folder {}: {source}; {}", path.display(), source.fix())]
    Exposed { path: PathBuf, source: permissions::Error },
    #[error("another agent (pid {pid}) is using the state folder {}; stop it, or give this one its own --state-dir", path.display())]
    Taken { path: PathBuf, pid: String },
}

/// Creates it, unless another user could put a socket or a list of containers there.
pub fn prepare(path: &Path) -> Result<(), Error> {
    let unusable = |source| Error::Unusable { path: path.into(), source };
    permissions::create_private_folder(path).map_err(unusable)?;
    // Kubernetes gives an `emptyDir` mode 0777, and has no setting for that.
    let about = rustix::fs::statx(CWD, path, AtFlags::SYMLINK_NOFOLLOW, StatxFlags::MODE);
    if about.is_ok_and(|it| {
        it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT) && it.stx_mode & 0o1002 == 0o002
    }) {
        // If this fails, the check says what to do.
        let sticky =
            |it: fs::Metadata| Permissions::from_mode(it.permissions().mode() | libc::S_ISVTX);
        let _ = fs::metadata(path).and_then(|it| fs::set_permissions(path, sticky(it)));
    }
    permissions::check_with_entries(path).map_err(|error| match error {
        permissions::Error::Unreadable(source) => unusable(source),
        source => Error::Exposed { path: path.into(), source },
    })
}

pub fn socket_path(state_dir: &Path) -> PathBuf {
    state_dir.join("control.sock")
}

/// The lock lasts while the file is open, so it ends with the process however that ends.
pub fn lock(path: &Path) -> Result<File, Error> {
    let unusable = |source| Error::Unusable { path: path.into(), source };
    prepare(path)?;
    let mut options = File::options();
    options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
    let mut file = options.open(path.join("lock")).map_err(unusable)?;
    match file.try_lock() {
        Ok(()) => file
            .set_len(0)
            .and_then(|()| write!(file, "{}", std::process::id()))
            .map_err(unusable)?,
        Err(TryLockError::Error(source)) => return Err(unusable(source)),
        Err(TryLockError::WouldBlock) => {
            let mut pid = String::new();
            file.take(16).read_to_string(&mut pid).map_err(unusable)?;
            return Err(Error::Taken { path: path.into(), pid });
        }
    }
    Ok(file)
}
