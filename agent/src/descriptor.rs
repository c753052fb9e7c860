//! Names an open file, to open it again or for a call that takes only paths.

use std::os::fd::AsRawFd;

pub fn path(file: &impl AsRawFd) -> String {
    format!("/proc/self/fd/{}", file.as_raw_fd())
}
