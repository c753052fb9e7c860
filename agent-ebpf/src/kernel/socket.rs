//! Reads a `struct sock`.

use agent_common::facts::Fact;
use agent_common::payloads::{AF_INET, AF_INET6, SocketEnds};

use crate::bpf::settings::{self, fact, field};
use crate::kernel::ptr::{Ptr, Untyped};

pub const TCP: u16 = 6;
pub const UDP: u16 = 17;

/// The socket's family, if that is IPv4 or IPv6.
#[inline(always)]
pub fn ip_family<const TYPED: bool>(sock: Ptr<TYPED>) -> Option<u16> {
    Some(sock.get(field!(SockFamily))).filter(|&family| family == AF_INET || family == AF_INET6)
}

/// The IPv4 or IPv6 sock behind a `struct file`.
#[inline(always)]
pub fn ip_sock_of(file: Untyped) -> Option<Untyped> {
    let socket = file.follow(field!(FilePrivate))?;
    // Other kinds of file keep other things in `private_data`, which don't point back at the file.
    if socket.get::<u64>(field!(SocketFile)) != file.address() {
        return None;
    }
    socket.follow(field!(SocketSock)).filter(|&sock| ip_family(sock).is_some())
}

/// Writes every field of `ends`.
#[inline(never)]
pub fn write_ends(sock: Untyped, ends: &mut SocketEnds) {
    ends.family = sock.get(field!(SockFamily));
    ends.protocol = sock.get(field!(SockProtocol));
    ends.local_port = sock.get(field!(SockLocalPort));
    ends.remote_port = sock.get(field!(SockRemotePort));
    if ends.family == AF_INET6 && settings::has(Fact::SockLocalIp6) {
        sock.at(fact!(SockLocalIp6)).copy_to(&raw mut ends.local);
        sock.at(fact!(SockRemoteIp6)).copy_to(&raw mut ends.remote);
    } else {
        ends.local = [sock.get::<u32>(field!(SockLocalIp4)).into(), 0];
        ends.remote = [sock.get::<u32>(field!(SockRemoteIp4)).into(), 0];
    }
}
