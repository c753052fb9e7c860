//! What a process has open: the evidence of a reverse shell.

use agent_common::kind::Priority;
use agent_common::payloads::{Exec, HeldSocket, Stream};

use crate::kernel::{Typed, Untyped, as_number, can_cast, cast, opaque};
use crate::settings::fact;
use crate::task::Task;
use crate::walk::Location;
use crate::{announce, inode, socket};

/// A table always has room for at least 64.
const DESCRIPTORS_SEARCHED: usize = 12;
const ANCESTORS_SEARCHED: usize = 4;

/// The task's `struct fdtable`.
#[inline(always)]
fn table(task: Task) -> Option<Typed> {
    task.follow(fact!(TaskFiles))?.follow(fact!(FilesTable))
}

/// A table's array of `struct file` pointers.
#[inline(always)]
fn files_of(table: Typed) -> Option<Untyped> {
    Untyped::new(table.get(fact!(TableFiles)))
}

#[inline(always)]
pub fn file(task: Task, descriptor: u32) -> Option<Untyped> {
    let table = table(task).filter(|table| descriptor < table.get(fact!(TableSize)))?;
    files_of(table)?.follow(descriptor as usize * 8)
}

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
    write_nearest_socket(task, &mut exec.socket);
}

#[inline(never)]
fn write_stream(file: u64, now: u64, stream: &mut Stream) {
    let Some(file) = Untyped::new(file) else { return };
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
        stream.place = announce::place(location, now, Priority::Critical);
    }
}

/// Finds the first connected IP socket among the first descriptors of the task, then of its nearest
/// ancestors.
#[inline(never)]
fn write_nearest_socket(mut task: Task, held: &mut HeldSocket) {
    let mut seen: Files = [0; DESCRIPTORS_SEARCHED];
    for _ in 0..opaque(1 + ANCESTORS_SEARCHED) {
        let Some(table) = table(task) else { return };
        let found = if can_cast() {
            search_typed(table, held)
        } else {
            search_untyped(table, &mut seen, held)
        };
        if found {
            held.pid = task.pid();
            return;
        }
        // Init holds sockets for everyone.
        let Some(parent) = task.parent().filter(|parent| parent.pid() > 1) else { return };
        task = parent;
    }
}

/// It keeps no list of the files that it has seen, which the verifier of Linux 6.12 can't follow.
#[inline(never)]
fn search_typed(table: Typed, held: &mut HeldSocket) -> bool {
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
        if core::mem::replace(&mut last, file.address()) == file.address() {
            continue;
        }
        let mode: u16 = file.follow_untrusted(fact!(FileInode)).get(fact!(InodeMode));
        if mode & inode::TYPE_BITS == inode::SOCKET
            && write_if_connected(as_number(file.address()), held)
        {
            held.descriptor = descriptor as u32;
            return true;
        }
    }
    false
}

/// Each file costs helper calls here. Most are inherited, so those in `seen` are passed over.
#[inline(always)]
fn search_untyped(table: Typed, seen: &mut Files, held: &mut HeldSocket) -> bool {
    let Some(files) = files_of(table) else { return false };
    let files: Files = files.get(0);
    let mut last = 0;
    for (descriptor, (&file, seen)) in
        files.iter().zip(seen).enumerate().take(opaque(DESCRIPTORS_SEARCHED))
    {
        let is_new = file != *seen && file != last;
        // Stored on every path, or the verifier would follow each combination of them.
        (*seen, last) = (file, file);
        if is_new && write_if_connected(file, held) {
            held.descriptor = descriptor as u32;
            return true;
        }
    }
    false
}

#[inline(never)]
fn write_if_connected(file: u64, held: &mut HeldSocket) -> bool {
    let sock = Untyped::new(file).and_then(socket::ip_sock_of);
    let connected = sock.filter(|sock| sock.get::<u16>(fact!(SockRemotePort)) != 0);
    connected.map(|sock| socket::write_ends(sock, &mut held.ends)).is_some()
}
