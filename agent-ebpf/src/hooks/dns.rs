//! DNS answers, as the process that asked receives them. An answer repeats its question.
//!
//! They are read from the process's buffer once it is filled, since a packet's data may be in
//! pages that a program can't read.

use agent_common::kind::Kind;
use agent_common::payloads::{AF_INET6, SocketEnds};

use crate::awaited;
use crate::call::{Call, programs};
use crate::kernel::{Untyped, as_number, read_user};
use crate::settings::fact;
use crate::socket::{self, TCP, UDP};

programs! {
    entering DnsReceive "dns_receive" => receive;
    returning Dns "dns" => received;
    entering Dns6Receive "dns6_receive" => receive;
    returning Dns6 "dns6" => received;
}

const MSG_PEEK: u64 = 2;
const MSG_ERRQUEUE: u64 = 0x2000;
const HEADER_BYTES: usize = 12;
/// Over TCP, a message starts with its length.
const LENGTH_BYTES: u64 = 2;
const MAX_MESSAGE_BYTES: usize = 4096;

#[inline(always)]
fn is_dns_port(port: u16) -> bool {
    port == 53u16.to_be() || port == 5353u16.to_be()
}

/// `inet_recvmsg(struct socket *sock, struct msghdr *msg, size_t size, int flags)`
#[inline(always)]
fn receive<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let sock = call.pointer(0)?.follow(fact!(SocketSock))?;
    let (port, protocol): (u16, u16) =
        (sock.get(fact!(SockRemotePort)), sock.get(fact!(SockProtocol)));
    let may_be_dns = if port == 0 { protocol == UDP } else { is_dns_port(port) };
    if !may_be_dns || call.arg(2) & (MSG_PEEK | MSG_ERRQUEUE) != 0 {
        return None;
    }
    let message = call.pointer(1)?.untyped();
    let kind = message.get::<u8>(fact!(MessageKind)) as usize;
    let buffer = if kind == fact!(KindBuffer) {
        message.get::<u64>(fact!(MessageBuffer))
    } else if kind == fact!(KindVector) {
        let [base, length, next_base]: [u64; 3] = message.follow(fact!(MessageVector))?.get(0);
        // musl gives the length a buffer of its own, so whatever precedes the next one stands in.
        if protocol == TCP && length == LENGTH_BYTES {
            next_base.wrapping_sub(LENGTH_BYTES)
        } else {
            base
        }
    } else {
        return None;
    };
    let start = buffer.wrapping_add(message.get(fact!(MessageOffset)));
    awaited::arm(Kind::Dns, [as_number(sock.address()), start, message.get(fact!(MessageName))]);
    Some(())
}

/// `int inet_recvmsg(...)`
#[inline(always)]
fn received<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let [sock, buffer, sender] = awaited::take(awaited::current_tid(), Kind::Dns)?;
    let length = usize::try_from(call.result()).ok().filter(|&length| length >= HEADER_BYTES)?;
    let sock = Untyped::new(sock)?;
    let is_connected = sock.get::<u16>(fact!(SockRemotePort)) != 0;
    let sender = Untyped::new(sender).filter(|_| !is_connected);
    if sender.is_some_and(|sender| !is_dns_port(sender.get(2))) {
        return None;
    }
    if sock.get::<u16>(fact!(SockProtocol)) == UDP {
        let [_, _, flags, _, questions_high, questions_low]: [u8; 6] = read_user(buffer);
        // A caller that didn't ask who sent it leaves only the header to go by.
        let is_plain_answer = flags & 0xf8 == 0x80 && (questions_high, questions_low) == (0, 1);
        if flags & 0x80 == 0 || (!is_connected && sender.is_none() && !is_plain_answer) {
            return None;
        }
    }
    call.event(Kind::Dns)?.send_with(
        #[inline(always)]
        |ends: &mut SocketEnds| {
            socket::write_ends(sock, ends);
            if let Some(sender) = sender {
                ends.remote_port = sender.get(2);
                ends.remote = if ends.family == AF_INET6 {
                    sender.get(8)
                } else {
                    [sender.get::<u32>(4).into(), 0]
                };
            }
        },
        |draft| draft.user_bytes::<MAX_MESSAGE_BYTES>(buffer, length),
    )
}
