//! Connects, binds, listens and accepts of IPv4 and IPv6 sockets of any protocol, and Unix-socket connects.

use agent_common::facts::Fact;
use agent_common::kind::Kind;
use agent_common::payloads::{AF_INET, AF_INET6, AF_UNIX, Accepted, SocketCall};
use agent_common::records::LocalEnd;
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::entry::call::{Call, programs};
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::ptr::{FIRST_ERROR, Untyped, read_user};
use crate::kernel::task::Task;
use crate::kernel::{descriptors, socket};
use crate::records::awaited::{self, NOTHING};

programs! {
    security Connect "connect" => |call| socket_call(call, Kind::Connect);
    returning ConnectResult "connect_result" => connect_result;
    returning ConnectSyscall "connect_syscall" => connect_result;
    security Bind "bind" => |call| socket_call(call, Kind::Bind);
    returning BindResult "bind_result" => |call| port_result(call, Kind::Bind);
    returning BindUring "bind_uring" => |call| port_result(call, Kind::Bind);
    security Listen "listen" => listen;
    returning ListenResult "listen_result" => |call| port_result(call, Kind::Listen);
    returning ListenUring "listen_uring" => |call| port_result(call, Kind::Listen);
    returning Accept "accept" => accept;
    returning AcceptFailure "accept_failure" => accept_failure;
}

const SS_CONNECTING: u32 = 2;
const SOCKADDR_IN_BYTES: i32 = 16;
/// Without the scope id, which is optional.
const SOCKADDR_IN6_BYTES: i32 = 24;
const UNIX_PATH_OFFSET: usize = 2;
const UNIX_PATH_BYTES: usize = 108;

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
    let socket = call.pointer(0)?;
    // io_uring and some programs call connect again, only to learn how the first call has fared.
    if kind == Kind::Connect && socket.get::<u32>(field!(SocketState)) == SS_CONNECTING {
        return None;
    }
    let sock = socket.follow(field!(SocketSock))?;
    let socket_family: u16 = sock.get(field!(SockFamily));
    if socket_family != AF_INET && socket_family != AF_INET6 {
        return if kind == Kind::Connect && socket_family == AF_UNIX {
            unix_connect(call)
        } else {
            None
        };
    }
    // The kernel's copy is a `sockaddr_storage`, so this much is there whatever `addrlen` says.
    let given = call.pointer(1)?;
    let address: [u64; 3] = if TYPED && socket_family == AF_INET {
        let (family, port, ip): (u16, u16, u32) = (given.get(0), given.get(2), given.get(4));
        [u64::from(family) | u64::from(port) << 16 | u64::from(ip) << 32, 0, 0]
    } else {
        given.untyped().get(0)
    };
    // An IPv4 bind goes ahead with other families too. In a connect, `AF_UNSPEC` disconnects.
    let family =
        if kind == Kind::Bind && socket_family == AF_INET { AF_INET } else { address[0] as u16 };
    let length = call.arg(2) as i32;
    if !matches!(
        (family, length),
        (AF_INET, SOCKADDR_IN_BYTES..) | (AF_INET6, SOCKADDR_IN6_BYTES..)
    ) {
        return None;
    }
    let protocol = sock.get::<u16>(field!(SockProtocol)).into();
    // The return probe reads the local end, unless the caller gave all of it.
    let is_given = kind == Kind::Bind && (address[0] >> 16) as u16 != 0;
    let kept = [if is_given { 0 } else { as_number(sock.address()) }, family.into(), 0];
    call.event(kind)?.awaiting(kept).send(
        #[inline(always)]
        |payload| *payload = SocketCall { address, family: family.into(), protocol },
    )
}

#[inline(always)]
fn unix_connect<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let address = call.pointer(1)?.untyped();
    let length = (call.arg(2) as u32 as usize).checked_sub(UNIX_PATH_OFFSET)?;
    if address.get::<u16>(0) != AF_UNIX {
        return None;
    }
    let fill =
        |payload: &mut _| *payload = SocketCall { family: AF_UNIX.into(), ..SocketCall::default() };
    call.event(Kind::Connect)?.awaiting(NOTHING).send_with(
        fill,
        #[inline(always)]
        |draft| {
            draft.text::<UNIX_PATH_BYTES>(|place| {
                let length = opaque(length).min(UNIX_PATH_BYTES);
                // SAFETY: `text` checked that this much fits.
                unsafe {
                    bpf_probe_read_kernel(
                        place.cast(),
                        length as u32,
                        address.at(UNIX_PATH_OFFSET).address() as _,
                    )
                };
                (length, false)
            });
        },
    )
}

/// `socket_listen(struct socket *sock, int backlog)`
#[inline(always)]
fn listen<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    awaited::disarm();
    let sock = call.pointer(0)?.follow(field!(SocketSock))?;
    socket::ip_family(sock)?;
    let sock = Untyped::new(as_number(sock.address()))?;
    // A socket that isn't bound gets its port after this hook.
    call.event(Kind::Listen)?.awaiting([sock.address(), 0, 0]).send(
        #[inline(always)]
        |ends| socket::write_ends(sock, ends),
    )
}

#[inline(always)]
fn send_accept<const TYPED: bool>(call: Call<TYPED>, file: Untyped, value: i32) -> Option<()> {
    let sock = socket::ip_sock_of(file)?;
    call.event(Kind::Accept)?.send(
        #[inline(always)]
        |accepted: &mut Accepted| {
            accepted.value = value.into();
            socket::write_ends(sock, &mut accepted.ends);
        },
    )
}

/// `struct file *do_accept(...)`, which io_uring calls too
#[inline(always)]
fn accept<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let file = Some(call.result_word()).filter(|&file| file < FIRST_ERROR)?;
    send_accept(call, Untyped::new(file)?, 0)
}

const EINTR: i32 = 4;
const EAGAIN: i32 = 11;
const ERESTARTSYS: i32 = 512;

/// `int __sys_accept4(int fd, ...)`, since a call that is out of descriptors fails before
/// `do_accept`
#[inline(always)]
fn accept_failure<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let value = call.result();
    // These only say that nobody has connected yet.
    if value >= 0 || value == -EAGAIN || value == -EINTR || value == -ERESTARTSYS {
        return None;
    }
    let task = Task::current()?;
    let system_call = SystemCall::of(task)?;
    let descriptor = if system_call.is(CallName::SocketCall) {
        read_user(system_call.arg(1))
    } else {
        system_call.arg(0) as u32
    };
    send_accept(call, descriptors::file(task, descriptor)?, value)
}

/// `int __sys_connect_file(...)`, and `__sys_connect`, for kernels that inline the first into it
#[inline(always)]
fn connect_result<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    awaited::send_result(
        Kind::Connect,
        call.result(),
        call.now,
        #[inline(always)]
        |[sock, family, _], local| {
            // Had another thread closed the socket by now, these reads would be wrong but harmless.
            let Some(sock) = Untyped::new(sock) else { return };
            read_port(sock, local);
            local.ip4 = sock.get(field!(SockLocalIp4));
            if local.ip4 == 0 && settings::has(Fact::SockRouteIp4) {
                // A refused connect has given its address back, but the route still has it.
                local.ip4 = sock.get(field!(SockRouteIp4));
            }
            if family == AF_INET6.into() && settings::has(Fact::SockLocalIp6) {
                sock.at(fact!(SockLocalIp6)).copy_to(&raw mut local.ip6);
            }
        },
    )
}

/// `int __sys_bind(...)`, and `__sys_bind_socket`, which io_uring calls; and the same two of `listen`
#[inline(always)]
fn port_result<const TYPED: bool>(call: Call<TYPED>, kind: Kind) -> Option<()> {
    awaited::send_result(
        kind,
        call.result(),
        call.now,
        #[inline(always)]
        |[sock, ..], local| {
            if let Some(sock) = Untyped::new(sock) {
                read_port(sock, local);
            }
        },
    )
}

#[inline(always)]
fn read_port(sock: Untyped, local: &mut LocalEnd) {
    local.port = sock.get::<u16>(field!(SockLocalPort)).into();
}
