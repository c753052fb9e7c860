//! Opens a sink's file, and keeps it and its predecessors within a size.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use crate::diagnostics::reason;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rotation {
    pub bytes: u64,
    /// Besides the current file.
    pub keep: u32,
}

/// Events hold everyone's arguments, so only the owner may read them. Without O_NONBLOCK, a FIFO
/// that has no reader would hang the start.
pub fn open(path: &Path) -> io::Result<File> {
    File::options().append(true).create(true).mode(0o600).custom_flags(libc::O_NONBLOCK).open(path)
}

fn numbered(path: &Path, number: u32) -> PathBuf {
    if number == 0 { path.into() } else { path.with_added_extension(number.to_string()) }
}

impl Rotation {
    /// Starts a new file, if `more` bytes wouldn't fit in this one. True if it did.
    pub fn make_room(self, path: &Path, file: &mut File, more: usize) -> io::Result<bool> {
        let length = file.metadata()?.len();
        if length == 0 || length + more as u64 <= self.bytes {
            return Ok(false);
        }
        *file = self
            .shift(path)
            .and_then(|()| open(path))
            .map_err(|error| io::Error::other(format!("cannot rotate it: {}", reason(&error))))?;
        Ok(true)
    }

    /// Only up to the first gap, so that attempts that keep failing push no more files out.
    fn shift(self, path: &Path) -> io::Result<()> {
        let gap = (0..self.keep).find(|&number| !numbered(path, number).exists());
        (0..gap.unwrap_or(self.keep))
            .rev()
            .try_for_each(|number| fs::rename(numbered(path, number), numbered(path, number + 1)))
    }
}
