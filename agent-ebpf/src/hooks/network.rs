//! Connects and binds of IPv4 and IPv6 sockets, of any protocol.

use agent_common::facts::Fact;
use agent_common::kind::Kind;
use agent_common::records::{LocalEnd, SocketCall};

use crate::awaited;
use crate::call::{Call, programs};
use crate::event::Event;
use crate::kernel::Untyped;
use crate::settings::{self, fact};
use crate::task::Task;

programs! {
    security Connect "connect" => |call| socket_call(call, Kind::Connect);
    returning ConnectResult "connect_result" => connect_result;
    returning ConnectSyscall "connect_syscall" => connect_result;
    security Bind "bind" => |call| socket_call(call, Kind::Bind);
    returning BindResult "bind_result" => bind_result;
    returning BindUring "bind_uring" => bind_result;
}

const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const SOCKADDR_IN_BYTES: i32 = 16;
/// Without the scope id, which is optional.
const SOCKADDR_IN6_BYTES: i32 = 24;

/// `socket_connect(struct socket *sock, struct sockaddr *address, int addrlen)`, and `socket_bind`
#[inline(always)]
fn socket_call<const TYPED: bool>(call: Call<TYPED>, kind: Kind) -> Option<()> {
    let reported = report_socket_call(call, kind);
    if reported.is_none() {
        awaited::disarm();
    }
    reported
}

#[inline(always)]
fn report_socket_call<const TYPED: bool>(call: Call<TYPED>, kind: Kind) -> Option<()> {
    let sock = call.pointer(0)?.follow(fact!(SocketSock))?;
    let socket_family: u16 = sock.get(fact!(SockFamily));
    if socket_family != AF_INET && socket_family != AF_INET6 {
        return None;
    }
    // The kernel's copy is a `sockaddr_storage`, so this much is there whatever `addrlen` says.
    let address: [u64; 3] = call.pointer(1)?.untyped().get(0);
    // An IPv4 bind goes ahead with other families too. In a connect, `AF_UNSPEC` disconnects.
    let family =
        if kind == Kind::Bind && socket_family == AF_INET { AF_INET } else { address[0] as u16 };
    let length = call.arg(2) as i32;
    let ip_version = match family {
        AF_INET if length >= SOCKADDR_IN_BYTES => 4,
        AF_INET6 if length >= SOCKADDR_IN6_BYTES => 6,
        _ => return None,
    };
    let protocol = sock.get::<u16>(fact!(SockProtocol)).into();
    // For the return probe: whether the local end is needed from the socket, and in which form.
    let port_is_chosen = (address[0] >> 16) as u16 != 0;
    let detail = if kind == Kind::Bind && port_is_chosen { 0 } else { ip_version };
    Event::new(kind, Task::current()?, call.now).await_result(
        sock.address(),
        detail.into(),
        #[inline(always)]
        |event| {
            event.send(
                #[inline(always)]
                |payload| *payload = SocketCall { address, ip_version, protocol },
            )
        },
    );
    Some(())
}

/// `int __sys_connect_file(...)`, and `__sys_connect`, for kernels that inline the first into it
#[inline(always)]
fn connect_result<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    awaited::send_result(
        Kind::Connect,
        call.result(),
        call.now,
        #[inline(always)]
        |sock, ip_version, local| {
            // Had another thread closed the socket by now, these reads would be wrong but harmless.
            let Some(sock) = Untyped::new(sock) else { return };
            read_port(sock, local);
            local.ip4 = sock.get(fact!(SockLocalIp4));
            if local.ip4 == 0 && settings::has(Fact::SockRouteIp4) {
                // A refused connect has given its address back, but the route still has it.
                local.ip4 = sock.get(fact!(SockRouteIp4));
            }
            if ip_version == 6 && settings::has(Fact::SockLocalIp6) {
                sock.at(fact!(SockLocalIp6)).copy_to(&raw mut local.ip6);
            }
        },
    )
}

/// `int __sys_bind(...)`, and `__sys_bind_socket`, which io_uring calls
#[inline(always)]
fn bind_result<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    awaited::send_result(
        Kind::Bind,
        call.result(),
        call.now,
        #[inline(always)]
        |sock, needs_port, local| {
            if needs_port != 0
                && let Some(sock) = Untyped::new(sock)
            {
                read_port(sock, local);
            }
        },
    )
}

#[inline(always)]
fn read_port(sock: Untyped, local: &mut LocalEnd) {
    local.port = sock.get::<u16>(fact!(SockLocalPort)).into();
}
