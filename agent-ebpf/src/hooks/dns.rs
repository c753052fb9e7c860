//! DNS answers, as the process that asked receives them. An answer repeats its question, so queries
//! need no hook.
//!
//! They are read from the process's buffer once it is filled, since a packet's data may be in pages
//! that a program can't read. For TCP, the agent finds the messages in the bytes read.

use agent_common::kind::Kind;
use agent_common::payloads::{AF_INET6, SocketEnds};
use agent_common::records::flag;

use super::recvmsg;
use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::as_number;
use crate::entry::call::{Call, programs};
use crate::kernel::ptr::Untyped;
use crate::kernel::socket::{self, UDP};
use crate::kernel::task::current_tid;
use crate::records::awaited::{self, Kept};
use crate::ring::{self, Loss};

programs! {
    returning Dns "dns" => received, only_if: may_have_answer;
    entering DnsReceive "dns_receive" => keep_arguments, only_if: is_dns_socket;
    returning Dns6 "dns6" => received, only_if: may_have_answer;
    entering Dns6Receive "dns6_receive" => keep_arguments, only_if: is_dns_socket;
}

const MSG_PEEK: u64 = 2;
const MSG_ERRQUEUE: u64 = 0x2000;
const HEADER_BYTES: u64 = 12;
/// Set in the saved size of the buffers if the call has `MSG_PEEK`.
const IS_PEEK: u64 = 1 << 63;

#[inline(always)]
fn is_dns_port(port: u16) -> bool {
    port == 53u16.to_be() || port == 5353u16.to_be()
}

/// `inet_recvmsg(struct socket *sock, struct msghdr *msg, size_t size, int flags)`
#[inline(always)]
fn is_dns_socket<const TYPED: bool>(call: Call<TYPED>) -> bool {
    let Some(sock) = call.pointer(0).and_then(|it| it.follow(field!(SocketSock))) else {
        return false;
    };
    match sock.get(field!(SockRemotePort)) {
        0 => sock.get::<u16>(field!(SockProtocol)) == UDP,
        port => is_dns_port(port),
    }
}

#[inline(always)]
fn may_have_answer<const TYPED: bool>(call: Call<TYPED>) -> bool {
    if TYPED { is_dns_socket(call) } else { awaited::may_await(Kind::Dns) }
}

/// The sock, the message and its room, if the call reads into a process's buffers.
#[inline(always)]
fn arguments<const TYPED: bool>(call: Call<TYPED>) -> Option<Kept> {
    let sock = call.pointer(0)?.follow(field!(SocketSock))?;
    let message = call.pointer(1).filter(|_| call.arg(2) & MSG_ERRQUEUE == 0)?.untyped();
    let kind = message.get::<u8>(field!(MessageKind)) as usize;
    // Any other buffer is the kernel's own.
    if kind != fact!(KindBuffer) && kind != fact!(KindVector) && kind != fact!(KindPages) {
        return None;
    }
    let peek = if call.arg(2) & MSG_PEEK != 0 { IS_PEEK } else { 0 };
    Some([as_number(sock.address()), as_number(message.address()), call.arg(3) | peek])
}

/// For a kretprobe, which has none.
#[inline(always)]
fn keep_arguments<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    if !awaited::arm(Kind::Dns, arguments(call)?) {
        ring::count_produced(Kind::Dns);
        ring::count_lost(Kind::Dns, Loss::NoSpace);
    }
    Some(())
}

/// `int inet_recvmsg(...)`
#[inline(always)]
fn received<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let [sock, message, room] =
        if TYPED { arguments(call) } else { awaited::take(current_tid(), Kind::Dns) }?;
    let message = Untyped::new(message).filter(|_| call.result() > 0)?;
    let sock = Untyped::new(sock)?;
    let is_connected = sock.get::<u16>(field!(SockRemotePort)) != 0;
    let sender = if is_connected { None } else { message.follow(field!(MessageName)) };
    if sender.is_some_and(|sender| !is_dns_port(sender.get(2))) {
        return None;
    }
    // The call's result can't be used, since with `MSG_TRUNC` it exceeds what was copied.
    let copied = (room & !IS_PEEK).saturating_sub(message.get(field!(MessageCount)));
    let is_datagram = sock.get::<u16>(field!(SockProtocol)) == UDP;
    if copied < if is_datagram { HEADER_BYTES } else { 1 } {
        return None;
    }
    if is_datagram {
        let start = recvmsg::first_word(message, copied);
        let [_, _, flags, _, questions_high, questions_low, ..] = start.to_le_bytes();
        // A message that couldn't be read is sent too, so that the agent counts it.
        let is_question = flags & 0x80 == 0 && start != 0;
        // If the caller didn't ask for the sender's address, only the header shows that this is
        // DNS.
        let is_plain_answer = flags & 0xf8 == 0x80 && (questions_high, questions_low) == (0, 1);
        if is_question || (!is_connected && sender.is_none() && !is_plain_answer) {
            return None;
        }
    }
    call.event(Kind::Dns)?.with_flag(flag::PEEKED, room & IS_PEEK != 0).send_with(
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
        |draft| recvmsg::append(draft.0, message, copied),
    )
}
