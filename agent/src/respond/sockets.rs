//! Lists the IP sockets that a process has open.

use std::{fs, io};

use rustix::io::Errno;
use rustix::net::{AddressFamily, sockopt};
use rustix::process::{PidfdGetfdFlags, pidfd_getfd};

use super::killer::Handle;

/// Their cookies. The process should be frozen, or it could move a socket past the search.
pub fn cookies_of(pid: u32) -> io::Result<Vec<u64>> {
    let Some(process) = Handle::open(pid)? else { return Ok(Vec::new()) };
    let entries = match fs::read_dir(format!("/proc/{pid}/fd")) {
        Err(_) if process.has_ended() => return Ok(Vec::new()),
        entries => entries?,
    };
    let mut cookies = Vec::new();
    for entry in entries.flatten() {
        // Closing a copy of any other file could wait for its filesystem.
        let is_socket = fs::read_link(entry.path())
            .is_ok_and(|it| it.to_string_lossy().starts_with("socket:["));
        let number = entry.file_name().to_str().and_then(|it| it.parse().ok());
        let Some(number) = number.filter(|_| is_socket) else { continue };
        let socket = match pidfd_getfd(&process.descriptor, number, PidfdGetfdFlags::empty()) {
            Err(Errno::BADF | Errno::SRCH) => continue,
            socket => socket?,
        };
        if let Ok(AddressFamily::INET | AddressFamily::INET6) = sockopt::socket_domain(&socket) {
            cookies.push(sockopt::socket_cookie(&socket)?);
        }
    }
    Ok(cookies)
}
