//! Events: decoded from ring records, and written as JSON or as text. Nothing here does I/O.

pub mod decode;
mod escape;
mod fields;
#[cfg(test)]
pub mod fixtures;
pub mod json;
mod process;
#[cfg(test)]
mod reference;
pub mod text;
mod timestamp;

use std::net::SocketAddr;
use std::rc::Rc;

use agent_common::kind::Kind;

pub use self::process::{Actor, Ancestors, Args, Cgroup, Container, Host, Process, Program};

/// The version of the JSON that events are written in.
pub const FORMAT_VERSION: i64 = 1;

/// Bytes from a process, such as a path. They needn't be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Text {
    pub bytes: Vec<u8>,
    /// A path has lost its start, and anything else its end.
    pub truncated: bool,
}

impl Text {
    /// What follows the last `/`.
    pub fn file_name(&self) -> &[u8] {
        self.bytes.rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }
}

/// A name that the kernel keeps in a fixed array, up to its terminator.
pub fn until_nul(bytes: &[u8]) -> &[u8] {
    bytes.split(|&byte| byte == 0).next().unwrap_or_default()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Success,
    /// With its errno.
    Failure(i32),
    Unknown,
}

/// What only some kinds of event have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Detail {
    None,
    Exit { status: u32 },
    Socket { protocol: u32, source: Option<SocketAddr>, destination: Option<SocketAddr> },
    File { path: Text, mode: Option<u32> },
    Module { path: Option<Text>, name: Option<Vec<u8>> },
}

#[derive(Clone, Debug)]
pub struct Event {
    pub kind: Kind,
    /// `CLOCK_MONOTONIC` at the hook's entry.
    pub time_ns: u64,
    /// The same moment, since 1970.
    pub wall_ns: i64,
    pub tid: u32,
    pub comm: [u64; 2],
    pub kernel_thread: bool,
    pub actor: Rc<Actor>,
    pub outcome: Outcome,
    pub detail: Detail,
}

/// Tells readers of the stream what they have missed since the last such summary.
pub struct LossSummary {
    pub wall_ns: i64,
    pub lost: Vec<(Kind, u64)>,
}

impl LossSummary {
    /// As in `exec 2, connect 17`.
    pub fn by_kind(&self) -> String {
        self.lost
            .iter()
            .map(|(kind, count)| format!("{} {count}", kind.name()))
            .collect::<Vec<_>>()
            .join(", ")
    }
}

/// The ECS name of an IP protocol.
fn transport_name(protocol: u32) -> Option<&'static str> {
    Some(match protocol as i32 {
        libc::IPPROTO_TCP | libc::IPPROTO_MPTCP => "tcp",
        libc::IPPROTO_UDP => "udp",
        libc::IPPROTO_ICMP => "icmp",
        libc::IPPROTO_ICMPV6 => "ipv6-icmp",
        libc::IPPROTO_SCTP => "sctp",
        libc::IPPROTO_UDPLITE => "udplite",
        _ => return None,
    })
}

/// The signal that ended a process, from its `wait(2)` status.
fn exit_signal(status: u32) -> Option<u32> {
    Some(status & 0x7f).filter(|&signal| signal != 0)
}

/// As a shell gives it: 128 plus the signal, if one ended the process.
fn exit_code(status: u32) -> u32 {
    exit_signal(status).map_or(status >> 8 & 0xff, |signal| 128 + signal)
}

/// As in `ECONNREFUSED`.
fn errno_name(errno: i32) -> String {
    match nix::errno::Errno::from_raw(errno) {
        nix::errno::Errno::UnknownErrno => errno.to_string(),
        known => format!("{known:?}"),
    }
}
