//! New sockets that see or forge whole packets.

use agent_common::kind::Kind;
use agent_common::payloads::RawSocket;

use crate::bpf::settings::field;
use crate::entry::call::{Call, programs};
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::task::Task;

programs! {
    entering PacketSocket "packet_socket" => packet;
    entering RawSocket "raw_socket" => raw;
    entering Raw6Socket "raw6_socket" => raw;
}

const AF_PACKET: u16 = 17;
const SOCK_RAW: u16 = 3;

/// `packet_create(struct net *net, struct socket *sock, int protocol, int kern)`
#[inline(always)]
fn packet<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let kind = call.pointer(0)?.get(field!(SocketType));
    let protocol = u16::from_be(call.arg(1) as u16).into();
    call.event(Kind::RawSocket)?
        .send(|payload| *payload = RawSocket { family: AF_PACKET, kind, protocol })
}

/// `raw_sk_init(struct sock *sk)`, and `rawv6_init_sk`
#[inline(always)]
fn raw<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    // The kernel makes some for its own use in each new network namespace.
    if SystemCall::of(Task::current()?)?.is(CallName::NewNamespace) {
        return None;
    }
    let sock = call.pointer(0)?;
    let (family, protocol): (u16, u16) =
        (sock.get(field!(SockFamily)), sock.get(field!(SockProtocol)));
    call.event(Kind::RawSocket)?
        .send(|payload| *payload = RawSocket { family, kind: SOCK_RAW, protocol: protocol.into() })
}
