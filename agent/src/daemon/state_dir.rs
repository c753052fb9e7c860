//! The folder that makes an instance: its lock, its socket and its canary files.

use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use crate::diagnostics::reason;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the state folder {}: {}; choose a writable one with --state-dir", path.display(), reason(source))]
    Unusable { path: PathBuf, source: io::Error },
    #[error("another agent (pid {pid}) is using the state folder {}; stop it, or give this one its own --state-dir", path.display())]
    Taken { path: PathBuf, pid: String },
}

pub fn create(path: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)
}

/// The lock lasts while the file is open, so it ends with the process however that ends.
pub fn lock(path: &Path) -> Result<File, Error> {
    let unusable = |source| Error::Unusable { path: path.into(), source };
    create(path).map_err(unusable)?;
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
