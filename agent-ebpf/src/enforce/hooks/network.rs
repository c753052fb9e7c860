//! New sockets, and the addresses that they connect, send or bind to.

use agent_common::facts::Fact;
use agent_common::payloads::{AF_INET, AF_INET6};
use agent_common::questions::{Key, Question, Transport};

use crate::call::{Call, programs};
use crate::enforce::{Asks, Inquiry, Objection, Place};
use crate::kernel::{Ptr, Untyped, as_number};
use crate::settings::{self, fact};
use crate::socket::{self, TCP, UDP};
use crate::walk::Location;

programs! {
    enforcing EnforceSocket "enforce_socket" => create;
    enforcing EnforceConnect "enforce_connect" => |call| given_address(call, Use::Connect);
    enforcing EnforceBind "enforce_bind" => |call| given_address(call, Use::Bind);
    enforcing EnforceSend "enforce_send" => send;
    enforcing EnforceUnixConnect "enforce_unix_connect" => |call: Call<_>| unix_peer(call, call.pointer(0)?);
    enforcing EnforceUnixSend "enforce_unix_send" => |call: Call<_>| unix_peer(call, call.pointer(0)?.follow(fact!(SocketSock))?);
    enforcing EnforceSocketOption "enforce_socket_option" => set_option;
}

const AF_UNSPEC: u16 = 0;
const AF_PACKET: u8 = 17;
const SOCK_STREAM: u8 = 1;
const SOCK_DGRAM: u8 = 2;
const SOCK_RAW: u16 = 3;
const SOCK_PACKET: u8 = 10;
/// Both fall back to plain TCP.
const SMC: u16 = 256;
const MPTCP: u16 = 262;
const MSG_FASTOPEN: u32 = 0x2000_0000;
const SOL_SOCKET: u32 = 1;
const SO_ATTACH_FILTER: u32 = 26;
const SO_ATTACH_REUSEPORT_CBPF: u32 = 51;

/// `socket_create(int family, int type, int protocol, int kern)`
#[inline(always)]
fn create<const TYPED: bool>(call: Call<TYPED>) -> Objection {
    if call.arg(3) as u32 != 0 {
        return None;
    }
    Inquiry::open(
        call,
        #[inline(always)]
        |inquiry| {
            let (family, kind) = (call.arg(0) as u8, call.arg(1) as u8);
            let is_ip = matches!(family.into(), AF_INET | AF_INET6);
            let protocol = match (call.arg(2) as u16, kind) {
                (0 | SMC | MPTCP, SOCK_STREAM) if is_ip => TCP,
                (0, SOCK_DGRAM) if is_ip => UDP,
                (given, _) => given,
            };
            // An old way to ask for a packet socket.
            let family = if is_ip && kind == SOCK_PACKET { AF_PACKET } else { family };
            inquiry.key = Key::socket(family, kind, protocol as u8);
            Some(Asks::one(Question::Socket))
        },
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Use {
    Connect,
    Send,
    Bind,
}

/// `socket_connect(struct socket *sock, struct sockaddr *address, int addrlen)`, and `socket_bind`
#[inline(always)]
fn given_address<const TYPED: bool>(call: Call<TYPED>, usage: Use) -> Objection {
    address(call, call.pointer(0)?.follow(fact!(SocketSock))?, call.arg(1), usage)
}

/// Whether a send names no address, and so goes where a connect was allowed to.
#[inline(always)]
pub fn is_plain_send(call: Call<true>) -> bool {
    call.pointer(1).is_none_or(|message| message.get::<u64>(fact!(MessageName)) == 0)
}

/// `socket_sendmsg(struct socket *sock, struct msghdr *msg, int size)`
#[inline(always)]
fn send<const TYPED: bool>(call: Call<TYPED>) -> Objection {
    let message = call.pointer(1)?;
    let name = Some(message.get::<u64>(fact!(MessageName))).filter(|&name| name != 0)?;
    let sock = call.pointer(0)?.follow(fact!(SocketSock))?;
    // TCP ignores the address, unless it is to connect.
    let is_ignored = transport(sock) == Transport::Tcp
        && sock.get::<u16>(fact!(SockType)) == SOCK_STREAM.into()
        && message.get::<u32>(fact!(MessageFlags)) & MSG_FASTOPEN == 0;
    if is_ignored { None } else { address(call, sock, name, Use::Send) }
}

#[inline(always)]
fn transport<const TYPED: bool>(sock: Ptr<TYPED>) -> Transport {
    match sock.get(fact!(SockProtocol)) {
        TCP | SMC | MPTCP => Transport::Tcp,
        UDP => Transport::Udp,
        _ => Transport::Other,
    }
}

/// The kernel's copy of an address is a `sockaddr_storage`, so three words are always there.
#[inline(always)]
fn address<const TYPED: bool>(
    call: Call<TYPED>,
    sock: Ptr<TYPED>,
    given: u64,
    usage: Use,
) -> Objection {
    let family = socket::ip_family(sock)?;
    Inquiry::open(
        call,
        #[inline(always)]
        |inquiry| {
            let [start, first, last]: [u64; 3] = Untyped::new(as_number(given))?.copied();
            let is_raw = sock.get::<u16>(fact!(SockType)) == SOCK_RAW;
            let ipv4 = match (family, start as u16) {
                // It disconnects, or sends to the peer. Other calls take it for the socket's own family.
                (_, AF_UNSPEC) if usage == Use::Connect => return None,
                (AF_INET6, AF_UNSPEC) if usage == Use::Send && !is_raw => return None,
                (AF_INET, _) | (_, AF_INET) => Some((start >> 32) as u32),
                _ => (first == 0 && last as u32 == 0xffff_0000).then_some((last >> 32) as u32),
            };
            let (transport, port) = (transport(sock), (start >> 16) as u16);
            let is_outbound = usage != Use::Bind;
            inquiry.key = match ipv4 {
                Some(0) if is_outbound => Key::ipv4(transport, own_ipv4(sock), port),
                Some(address) => Key::ipv4(transport, address, port),
                None if is_outbound && first | last == 0 => {
                    if is_bound_to_ipv4(sock) {
                        Key::ipv4(transport, LOOPBACK, port)
                    } else {
                        Key::ipv6(transport, [0, 1 << 56], port)
                    }
                }
                None => Key::ipv6(transport, [first, last], port),
            };
            Some(Asks::one(if is_outbound { Question::Connect } else { Question::Bind }))
        },
    )
}

const LOOPBACK: u32 = u32::from_ne_bytes([127, 0, 0, 1]);

/// Where the kernel sends what is addressed to 0.0.0.0.
#[inline(always)]
fn own_ipv4<const TYPED: bool>(sock: Ptr<TYPED>) -> u32 {
    Some(sock.get(fact!(SockLocalIp4))).filter(|&bound| bound != 0).unwrap_or(LOOPBACK)
}

/// Then `::` stands for the IPv4 loopback address.
#[inline(always)]
fn is_bound_to_ipv4<const TYPED: bool>(sock: Ptr<TYPED>) -> bool {
    settings::has(Fact::SockLocalIp6) && sock.get::<u32>(fact!(SockLocalIp6) + 8) == 0xffff_0000
}

/// `unix_stream_connect` and `unix_may_send`. The peer is known, however it was reached.
#[inline(always)]
fn unix_peer<const TYPED: bool>(call: Call<TYPED>, peer: Ptr<TYPED>) -> Objection {
    /// The family, and the zero that starts an abstract name.
    const BEFORE_NAME: u32 = 3;
    Inquiry::open(
        call,
        #[inline(always)]
        |inquiry| {
            let peer = Untyped::new(as_number(peer.address()))?;
            let address = peer.follow(fact!(UnixAddress))?;
            if let Some(location) = Location::of_path(peer.at(fact!(UnixPath))) {
                inquiry.path = Place::of(location);
                return Some(Asks::one(Question::UnixPath));
            }
            let length = address.get::<u32>(fact!(UnixAddressLength)).checked_sub(BEFORE_NAME)?;
            inquiry.set_text(
                address.at(fact!(UnixAddressName) + BEFORE_NAME as usize).address(),
                length,
            );
            Some(Asks::one(Question::UnixName))
        },
    )
}

/// `socket_setsockopt(struct socket *sock, int level, int optname)`
#[inline(always)]
fn set_option<const TYPED: bool>(call: Call<TYPED>) -> Objection {
    let (SOL_SOCKET, SO_ATTACH_FILTER | SO_ATTACH_REUSEPORT_CBPF) =
        (call.arg(0) as u32, call.arg(1) as u32)
    else {
        return None;
    };
    Inquiry::open(
        call,
        #[inline(always)]
        |_| Some(Asks::one(Question::SocketFilter)),
    )
}
