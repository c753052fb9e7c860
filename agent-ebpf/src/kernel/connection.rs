//! Finds a connected socket that a process or a near ancestor holds.

use agent_common::payloads::HeldSocket;

use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::kernel::descriptors::{files_of, table};
use crate::kernel::ptr::{Typed, Untyped, can_cast, cast};
use crate::kernel::task::Task;
use crate::kernel::{inode, socket};

/// A descriptor table always has room for at least 64, so this many can be read unchecked.
const DESCRIPTORS_SEARCHED: usize = 12;
const ANCESTORS_SEARCHED: usize = 4;

type Files = [u64; DESCRIPTORS_SEARCHED];

/// Writes every field of `held`.
#[inline(always)]
pub fn write_nearest(task: Task, held: &mut HeldSocket) {
    *held = HeldSocket::default();
    if can_cast() { write_socket_typed(task, held) } else { write_socket_untyped(task, held) }
}

/// A descriptor, and the connected IP sock behind it.
type Found = (usize, Untyped);

/// Finds the first connected IP socket among the first descriptors of the task, then of its nearest
/// ancestors. `search` looks through one table.
#[inline(always)]
fn write_nearest_socket(
    mut task: Task,
    held: &mut HeldSocket,
    mut search: impl FnMut(Typed) -> Option<Found>,
) {
    for _ in 0..opaque(1 + ANCESTORS_SEARCHED) {
        let Some(table) = table(task) else { return };
        if let Some((descriptor, sock)) = search(table) {
            (held.pid, held.descriptor) = (task.pid(), descriptor as u16);
            // An accepted socket is a copy of its listener, and keeps that one's backlog.
            held.is_inbound = sock.get::<u32>(field!(SockMaxBacklog)).min(1) as u16;
            return socket::write_ends(sock, &mut held.ends);
        }
        // Stop below init, which holds the sockets of every socket-activated service.
        let Some(parent) = task.parent().filter(|parent| parent.pid() > 1) else { return };
        task = parent;
    }
}

#[inline(never)]
fn write_socket_typed(task: Task, held: &mut HeldSocket) {
    write_nearest_socket(task, held, search_typed);
}

#[inline(never)]
fn write_socket_untyped(task: Task, held: &mut HeldSocket) {
    let mut seen: Files = [0; DESCRIPTORS_SEARCHED];
    write_nearest_socket(
        task,
        held,
        #[inline(always)]
        |table| search_untyped(table, &mut seen),
    );
}

/// Searches a table by plain loads. Unlike [`search_untyped`] it keeps no list of the files that it
/// has seen, because the verifier of Linux 6.12 can't follow one here.
#[inline(always)]
fn search_typed(table: Typed) -> Option<Found> {
    // Only a struct can be cast to, so the array is taken for the one that ends a `files_struct`.
    let around = table.get::<u64>(field!(TableFiles)).wrapping_sub(fact!(FilesArray) as u64);
    let open: u64 = cast(table.get(field!(TableOpen)), fact!(WordStruct)).get(0);
    let files = cast(around, fact!(FilesStruct)).at(fact!(FilesArray));
    let (mut open, mut last) = (open & ((1 << DESCRIPTORS_SEARCHED) - 1), 0);
    for descriptor in 0..opaque(DESCRIPTORS_SEARCHED) {
        if open == 0 {
            break;
        }
        open >>= 1;
        let file = files.follow_untrusted(descriptor * 8);
        if core::mem::replace(&mut last, file.address()) != file.address()
            && may_be_connected(file)
            && let Some(sock) = Untyped::new(connected_sock(as_number(file.address())))
        {
            return Some((descriptor, sock));
        }
    }
    None
}

#[inline(always)]
fn may_be_connected(file: Typed) -> bool {
    let mode: u16 = file.follow_untrusted(field!(FileInode)).get(field!(InodeMode));
    mode & inode::TYPE_BITS == inode::SOCKET && {
        let socket = cast(file.get(field!(FilePrivate)), fact!(SocketStruct));
        socket.follow_untrusted(field!(SocketSock)).get::<u16>(field!(SockRemotePort)) != 0
    }
}

/// Searches a table by helper calls, which are slow. Most files are inherited, so it skips those
/// that it has `seen` in the descendant's table.
#[inline(always)]
fn search_untyped(table: Typed, seen: &mut Files) -> Option<Found> {
    let files: Files = files_of(table)?.get(0);
    let mut last = 0;
    for (descriptor, (&file, seen)) in
        files.iter().zip(seen).enumerate().take(opaque(DESCRIPTORS_SEARCHED))
    {
        let is_new = file != *seen && file != last;
        // Stored on every path, or the verifier would follow each combination of them.
        (*seen, last) = (file, file);
        if is_new && let Some(sock) = Untyped::new(connected_sock(file)) {
            return Some((descriptor, sock));
        }
    }
    None
}

/// The address of the connected IP sock behind a file, or zero.
#[inline(never)]
fn connected_sock(file: u64) -> u64 {
    let sock = Untyped::new(file).and_then(socket::ip_sock_of);
    sock.filter(|sock| sock.get::<u16>(field!(SockRemotePort)) != 0).map_or(0, Untyped::address)
}
