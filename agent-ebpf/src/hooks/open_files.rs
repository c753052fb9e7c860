//! Describes what a process has open at its exec: its standard streams, and a connected socket that
//! it or an ancestor holds. Together they are the evidence of a reverse shell.

use agent_common::kind::Kind;
use agent_common::payloads::{Exec, HeldSocket, Stream};

use crate::bpf::settings::fact;
use crate::bpf::verifier::{as_number, opaque};
use crate::kernel::descriptors::{files_of, table};
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, Typed, Untyped, can_cast, cast};
use crate::kernel::task::Task;
use crate::kernel::{inode, socket};
use crate::maps::ring_share::Class;
use crate::paths::announce;

/// A descriptor table always has room for at least 64, so this many can be read unchecked.
const DESCRIPTORS_SEARCHED: usize = 12;
const ANCESTORS_SEARCHED: usize = 4;

type Files = [u64; DESCRIPTORS_SEARCHED];

/// Writes every field of the standard streams and of the socket.
#[inline(always)]
pub fn write_open_files(task: Task, now: u64, exec: &mut Exec) {
    (exec.stdin, exec.socket) = Default::default();
    let files: [u64; 2] =
        table(task).and_then(files_of).map_or([0; 2], |files| [files.get(0), files.get(8)]);
    write_stream(files[0], now, &mut exec.stdin);
    if files[1] == files[0] {
        exec.stdout = exec.stdin;
    } else {
        exec.stdout = Stream::default();
        write_stream(files[1], now, &mut exec.stdout);
    }
    if can_cast() {
        write_socket_typed(task, &mut exec.socket);
    } else {
        write_socket_untyped(task, &mut exec.socket);
    }
}

#[inline(never)]
fn write_stream(file: u64, now: u64, stream: &mut Stream) {
    let Some(file) = Untyped::new(file) else { return };
    if can_cast() {
        describe_stream(cast(file.address(), fact!(FileStruct)), now, stream);
    } else {
        describe_stream(file, now, stream);
    }
}

#[inline(always)]
fn describe_stream<const TYPED: bool>(file: Ptr<TYPED>, now: u64, stream: &mut Stream) {
    let Some(node) = file.follow(fact!(FileInode)) else { return };
    let mode: u16 = node.get(fact!(InodeMode));
    stream.mode = mode.into();
    let Some(location) = Location::of_file(file) else { return };
    let has_no_path = match mode & inode::TYPE_BITS {
        inode::SOCKET => true,
        inode::FIFO => location.dentry.get::<u32>(fact!(DentryNameLength)) == 0,
        _ => false,
    };
    if has_no_path {
        stream.inode = node.get(fact!(InodeNumber));
    } else {
        stream.inode = inode::identity(node);
        stream.place = announce::place(location, now, Class::of(Kind::Exec));
    }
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
            (held.pid, held.descriptor) = (task.pid(), descriptor as u32);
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
    let around = table.get::<u64>(fact!(TableFiles)).wrapping_sub(fact!(FilesArray) as u64);
    let open: u64 = cast(table.get(fact!(TableOpen)), fact!(WordStruct)).get(0);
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
    let mode: u16 = file.follow_untrusted(fact!(FileInode)).get(fact!(InodeMode));
    mode & inode::TYPE_BITS == inode::SOCKET && {
        let socket = cast(file.get(fact!(FilePrivate)), fact!(SocketStruct));
        socket.follow_untrusted(fact!(SocketSock)).get::<u16>(fact!(SockRemotePort)) != 0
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
    sock.filter(|sock| sock.get::<u16>(fact!(SockRemotePort)) != 0).map_or(0, Untyped::address)
}
