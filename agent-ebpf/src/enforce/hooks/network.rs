//! New sockets, and the addresses that they connect, send, bind or listen to.

use agent_common::access::{AccessKind, Key, Transport};
use agent_common::facts::Fact;
use agent_common::payloads::{AF_INET, AF_INET6};

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::enforce::check::Decision;
use crate::enforce::entry::enforcing_programs;
use crate::enforce::path_cursor::RawLocation;
use crate::enforce::request::{AccessRequest, Accesses, is_restricted};
use crate::entry::call::Call;
use crate::kernel::interfaces;
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, Untyped};
use crate::kernel::socket::{TCP, UDP};

enforcing_programs! {
    EnforceSocket "enforce_socket" => create;
    EnforceConnect "enforce_connect" => |call| given_address(call, Use::Connect);
    EnforceBind "enforce_bind" => |call| given_address(call, Use::Bind);
    EnforceListen "enforce_listen" => listen;
    EnforceSend "enforce_send" => send, skip_if: is_plain_send;
    EnforceUnixConnect "enforce_unix_connect" => |call: Call<_>| unix_peer(call, call.pointer(0)?);
    EnforceUnixSend "enforce_unix_send" => |call: Call<_>| unix_peer(call, call.pointer(0)?.follow(field!(SocketSock))?);
    EnforceSocketOption "enforce_socket_option" => set_option, skip_if: is_plain_option;
}

const AF_UNSPEC: u16 = 0;
const AF_PACKET: u8 = 17;
const AF_SMC: u16 = 43;
const SOCK_STREAM: u8 = 1;
const SOCK_DGRAM: u8 = 2;
const SOCK_RAW: u16 = 3;
const SOCK_PACKET: u8 = 10;
const ICMP: u16 = 1;
const ICMPV6: u16 = 58;
const SCTP: u16 = 132;
/// `IPPROTO_RAW`, which implies `IP_HDRINCL`.
const RAW: u16 = 255;
/// Both fall back to plain TCP.
const SMC: u16 = 256;
const MPTCP: u16 = 262;
const MSG_FASTOPEN: u32 = 0x2000_0000;
const TCP_CLOSE: u8 = 7;
const TCP_LISTEN: u8 = 10;
const SOL_IP: u32 = 0;
const SOL_SOCKET: u32 = 1;
const SOL_IPV6: u32 = 41;
const SOL_RAW: u32 = 255;
const SOL_XDP: u32 = 283;
const IP_HDRINCL: u32 = 3;
const IPV6_HDRINCL: u32 = 36;
const XDP_TX_RING: u32 = 3;
const SO_ATTACH_FILTER: u32 = 26;
const SO_ATTACH_REUSEPORT_CBPF: u32 = 51;

/// `socket_create(int family, int type, int protocol, int kern)`
#[inline(always)]
fn create<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    if call.arg(3) as u32 != 0 {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let (family, kind) = (call.arg(0) as u8, call.arg(1) as u8);
            let is_ip = matches!(family.into(), AF_INET | AF_INET6);
            let protocol = match (call.arg(2) as u16, kind) {
                (0 | SMC | MPTCP, SOCK_STREAM) if is_ip => TCP,
                (0, SOCK_DGRAM) if is_ip => UDP,
                (given, _) => given,
            };
            // An old way to ask for a packet socket.
            let family = if is_ip && kind == SOCK_PACKET { AF_PACKET } else { family };
            request.key = Key::socket(family, kind, protocol as u8);
            Some(Accesses::one(AccessKind::Socket))
        },
    )
}

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Connect,
    Send,
    Bind,
}

/// An SMC socket takes IP addresses, and falls back to TCP without another hook.
#[inline(always)]
fn uses_ip<const TYPED: bool>(sock: Ptr<TYPED>) -> bool {
    matches!(sock.get(field!(SockFamily)), AF_INET | AF_INET6 | AF_SMC)
}

#[inline(always)]
fn sock_of<const TYPED: bool>(call: Call<TYPED>) -> Option<Ptr<TYPED>> {
    call.pointer(0)?.follow(field!(SocketSock))
}

/// `socket_connect(struct socket *sock, struct sockaddr *address, int addrlen)`, and `socket_bind`
#[inline(always)]
fn given_address<const TYPED: bool>(call: Call<TYPED>, usage: Use) -> Decision {
    let sock = sock_of(call).filter(|&sock| uses_ip(sock))?;
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| Some(describe_address(&mut request.key, sock, as_number(call.arg(1)), usage)),
    )
}

/// `socket_listen(struct socket *sock, int backlog)`. Without a port, it binds to any.
#[inline(always)]
fn listen<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let sock = sock_of(call).filter(|&sock| uses_ip(sock))?;
    // A port that a connect has picked is released if another thread disconnects, so read it again
    // after the state.
    let has_port = || sock.get::<u16>(field!(SockPortNumber)) != 0;
    if has_port() && matches!(sock.get(field!(SockState)), TCP_CLOSE | TCP_LISTEN) && has_port() {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            write_own_address(&mut request.key, sock);
            Some(Accesses::one(AccessKind::Bind))
        },
    )
}

#[inline(never)]
fn write_own_address<const TYPED: bool>(key: &mut Key, sock: Ptr<TYPED>) {
    let is_ipv6 = sock.get::<u16>(field!(SockFamily)) == AF_INET6 && !is_bound_to_ipv4(sock);
    *key = if is_ipv6 && settings::has(Fact::SockLocalIp6) {
        let address = Untyped::new(as_number(sock.address()));
        let address = address.map_or([0; 2], |it| it.at(fact!(SockLocalIp6)).copied());
        Key::ipv6(transport(sock), address, 0)
    } else {
        Key::ipv4(transport(sock), sock.get(field!(SockLocalIp4)), 0)
    };
}

#[inline(always)]
fn sends_frames<const TYPED: bool>(call: Call<TYPED>) -> bool {
    sock_of(call).is_some_and(|sock| sock.get::<u16>(field!(SockFamily)) == AF_PACKET.into())
}

/// Whether a send names no address, and so goes where a connect was allowed to.
#[inline(always)]
fn is_plain_send(call: Call<true>) -> bool {
    call.pointer(1).is_none_or(|message| message.get::<u64>(field!(MessageName)) == 0)
        && !sends_frames(call)
}

/// `socket_sendmsg(struct socket *sock, struct msghdr *msg, int size)`
#[inline(always)]
fn send<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let (sock, message) = (sock_of(call)?, call.pointer(1)?);
    let names_address = || {
        // TCP ignores the address, unless it is to connect.
        let is_ignored = transport(sock) == Transport::Tcp
            && sock.get::<u16>(field!(SockType)) == SOCK_STREAM.into()
            && message.get::<u32>(field!(MessageFlags)) & MSG_FASTOPEN == 0;
        message.get::<u64>(field!(MessageName)) != 0 && uses_ip(sock) && !is_ignored
    };
    if !names_address() && !sends_frames(call) {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            if sends_frames(call) {
                return Some(request.describe_frames());
            }
            let name = as_number(call.pointer(1)?.get(field!(MessageName)));
            let accesses = describe_address(&mut request.key, sock_of(call)?, name, Use::Send);
            let names_peers = sock_of(call)?.get::<u16>(field!(SockProtocol)) == SCTP
                && adds_peers(as_number(call.arg(1))) != 0;
            Some(accesses.and(AccessKind::SendAnywhere, names_peers))
        },
    )
}

impl AccessRequest {
    #[inline(always)]
    fn describe_frames(&mut self) -> Accesses {
        self.key = Key::frames(self.selection.is_in_container());
        Accesses::one(AccessKind::SendAnywhere)
    }
}

#[inline(always)]
fn transport<const TYPED: bool>(sock: Ptr<TYPED>) -> Transport {
    match sock.get(field!(SockProtocol)) {
        TCP | SMC | MPTCP => Transport::Tcp,
        UDP => Transport::Udp,
        _ if sock.get::<u16>(field!(SockFamily)) == AF_SMC => Transport::Tcp,
        _ => Transport::Other,
    }
}

/// Describes the use of the `sockaddr` at the address `given`. It isn't inlined, so that its locals
/// are off the stack while policies are evaluated.
#[inline(never)]
pub fn describe_address<const TYPED: bool>(
    key: &mut Key,
    sock: Ptr<TYPED>,
    given: u64,
    usage: Use,
) -> Accesses {
    let Some(given) = Untyped::new(given) else { return Accesses::NONE };
    let [start, first, last]: [u64; 3] = given.copied();
    let is_raw = sock.get::<u16>(field!(SockType)) == SOCK_RAW;
    // Not an `Option`: the compiler may spill the unset half of a `None`, which the verifier refuses.
    let (is_ipv4, ipv4) = match (sock.get(field!(SockFamily)), start as u16) {
        // It disconnects, or sends to the peer. Other calls take it for the socket's own family.
        (_, AF_UNSPEC) if usage == Use::Connect => return Accesses::NONE,
        (AF_INET6, AF_UNSPEC) if usage == Use::Send && !is_raw => return Accesses::NONE,
        (AF_INET, _) | (_, AF_INET) | (AF_SMC, AF_UNSPEC) => (true, (start >> 32) as u32),
        _ => (first == 0 && last as u32 == 0xffff_0000, (last >> 32) as u32),
    };
    let (transport, is_outbound) = (transport(sock), usage != Use::Bind);
    let (mut port, mut accesses) = ((start >> 16) as u16, Accesses::NONE);
    if is_raw && is_outbound {
        let protocol: u16 = sock.get(field!(SockProtocol));
        if !matches!(protocol, ICMP | ICMPV6) {
            // The port is in the packet that it sends, and the one in the address means nothing.
            port = 0;
            accesses = Accesses::one(AccessKind::SendToAnyPort)
                .and(AccessKind::SendAnywhere, protocol == RAW);
        }
    }
    *key = match (is_ipv4, ipv4) {
        (true, 0) if is_outbound => Key::ipv4(transport, own_ipv4(sock), port),
        (true, address) => Key::ipv4(transport, address, port),
        _ if is_outbound && first | last == 0 => {
            if is_bound_to_ipv4(sock) {
                Key::ipv4(transport, LOOPBACK, port)
            } else {
                Key::ipv6(transport, [0, 1 << 56], port)
            }
        }
        _ => Key::ipv6(transport, [first, last], port),
    };
    if is_outbound {
        let is_own = is_restricted(AccessKind::ConnectToSelf)
            && is_own_address(as_number(sock.address()), key);
        accesses.and(AccessKind::ConnectToSelf, is_own).and(AccessKind::Connect, true)
    } else {
        Accesses::one(AccessKind::Bind)
    }
}

/// Whether the key's address is one of the socket's own network namespace, other than loopback.
#[inline(never)]
fn is_own_address(sock: u64, key: &Key) -> bool {
    let [start, middle, end] = key.0;
    let (first, last) = (start >> 8 | middle << 56, middle >> 8 | end << 56);
    let is_loopback =
        if key.is_ipv6() { first == 0 && last == 1 << 56 } else { first as u8 == 127 };
    !is_loopback && interfaces::has_address(sock, first, last, key.is_ipv6().into()) != 0
}

const LOOPBACK: u32 = u32::from_ne_bytes([127, 0, 0, 1]);

/// Where the kernel sends what is addressed to 0.0.0.0.
#[inline(always)]
fn own_ipv4<const TYPED: bool>(sock: Ptr<TYPED>) -> u32 {
    Some(sock.get(field!(SockLocalIp4))).filter(|&bound| bound != 0).unwrap_or(LOOPBACK)
}

/// Whether an IPv6 socket is bound to an IPv4-mapped address. For such a socket, `::` stands for
/// the IPv4 loopback address.
#[inline(always)]
fn is_bound_to_ipv4<const TYPED: bool>(sock: Ptr<TYPED>) -> bool {
    settings::has(Fact::SockLocalIp6) && sock.get::<u32>(fact!(SockLocalIp6) + 8) == 0xffff_0000
}

/// `unix_stream_connect` and `unix_may_send`. The peer is known, however it was reached.
#[inline(always)]
fn unix_peer<const TYPED: bool>(call: Call<TYPED>, peer: Ptr<TYPED>) -> Decision {
    /// The family, and the zero that starts an abstract name.
    const BEFORE_NAME: u32 = 3;
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let peer = Untyped::new(as_number(peer.address()))?;
            let address = peer.follow(field!(UnixAddress))?;
            if let Some(location) = Location::of_path(peer.at(fact!(UnixPath))) {
                request.path = RawLocation::of(location);
                return Some(Accesses::one(AccessKind::UnixPath));
            }
            let length = address.get::<u32>(field!(UnixAddressLength)).checked_sub(BEFORE_NAME)?;
            request.set_text(
                address.at(fact!(UnixAddressName) + BEFORE_NAME as usize).address(),
                length,
            );
            Some(Accesses::one(AccessKind::UnixName))
        },
    )
}

#[inline(always)]
fn option_of<const TYPED: bool>(call: Call<TYPED>) -> (u32, u32) {
    (call.arg(1) as u32, call.arg(2) as u32)
}

#[inline(always)]
fn is_plain_option<const TYPED: bool>(call: Call<TYPED>) -> bool {
    !matches!(
        option_of(call),
        (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF)
            | (SOL_IP, IP_HDRINCL)
            | (SOL_IPV6 | SOL_RAW, IPV6_HDRINCL)
            | (SOL_XDP, XDP_TX_RING)
    )
}

/// `socket_setsockopt(struct socket *sock, int level, int optname)`. Writing one's own headers is
/// checked here, since another thread could turn that on after a send was checked.
#[inline(always)]
fn set_option<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    if is_plain_option(call) {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            request.key = match option_of(call).0 {
                SOL_SOCKET => return Some(Accesses::one(AccessKind::SocketFilter)),
                SOL_XDP => return Some(request.describe_frames()),
                SOL_IP => Key::ipv4(Transport::Other, 0, 0),
                _ => Key::ipv6(Transport::Other, [0; 2], 0),
            };
            let sock = sock_of(call)?;
            let is_raw = uses_ip(sock) && sock.get::<u16>(field!(SockType)) == SOCK_RAW;
            Some(Accesses::NONE.and(AccessKind::SendAnywhere, is_raw))
        },
    )
}

/// Takes the address of a `struct msghdr`. Non-zero if its control messages may name more addresses
/// of an SCTP peer, which no hook is shown.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn adds_peers(message: u64) -> u32 {
    const MAX_CONTROL_MESSAGES: usize = 8;
    const HEADER_BYTES: u64 = 16;
    /// The level `IPPROTO_SCTP`, with the types `SCTP_DSTADDRV4` and `SCTP_DSTADDRV6`.
    const PEERS: [u64; 2] = [132 | 7 << 32, 132 | 8 << 32];
    let Some(message) = Untyped::new(message) else { return 0 };
    let mut place: u64 = message.get(field!(MessageControl));
    let end = place.wrapping_add(message.get(field!(MessageControlLength)));
    for _ in 0..opaque(MAX_CONTROL_MESSAGES) {
        let Some(header) = Untyped::new(place).filter(|_| place.wrapping_add(HEADER_BYTES) <= end)
        else {
            return 0;
        };
        let [length, kind]: [u64; 2] = header.copied();
        if kind == PEERS[0] || kind == PEERS[1] {
            break;
        }
        place = place.wrapping_add(length.wrapping_add(7) & !7);
    }
    1
}
