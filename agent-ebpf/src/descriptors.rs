//! What a process has open: the evidence of a reverse shell.

use agent_common::kind::Priority;
use agent_common::payloads::{Exec, HeldSocket, Stream};

use crate::kernel::{Untyped, opaque};
use crate::settings::fact;
use crate::task::Task;
use crate::walk::Location;
use crate::{announce, inode, socket};

/// A table always has room for at least 64.
const DESCRIPTORS_SEARCHED: usize = 12;
const ANCESTORS_SEARCHED: usize = 4;

/// The task's array of `struct file` pointers.
#[inline(always)]
fn table(task: Task) -> Option<Untyped> {
    Untyped::new(task.follow(fact!(TaskFiles))?.follow(fact!(FilesTable))?.get(fact!(TableFiles)))
}

/// `descriptor` must be one that the task has had open.
#[inline(always)]
pub fn file(task: Task, descriptor: u32) -> Option<Untyped> {
    table(task)?.follow(descriptor as usize * 8)
}

type Files = [u64; DESCRIPTORS_SEARCHED];

/// Writes every field of the standard streams and of the socket.
#[inline(always)]
pub fn write_open_files(task: Task, now: u64, exec: &mut Exec) {
    (exec.stdin, exec.socket) = Default::default();
    let files: [u64; 2] = table(task).map_or([0; 2], |table| table.get(0));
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
    // Most descriptors are inherited, and need looking at only once.
    let mut seen: Files = [0; DESCRIPTORS_SEARCHED];
    for _ in 0..opaque(1 + ANCESTORS_SEARCHED) {
        let Some(files) = table(task) else { return };
        let files: Files = files.get(0);
        let mut last = 0;
        for (descriptor, (&file, seen)) in
            files.iter().zip(&mut seen).enumerate().take(opaque(DESCRIPTORS_SEARCHED))
        {
            let is_new = file != *seen && file != last;
            // Stored on every path, or the verifier would follow each combination of them.
            (*seen, last) = (file, file);
            if is_new && write_if_connected(file, held) {
                (held.pid, held.descriptor) = (task.pid(), descriptor as u32);
                return;
            }
        }
        // Init holds sockets for everyone.
        let Some(parent) = task.parent().filter(|parent| parent.pid() > 1) else { return };
        task = parent;
    }
}

#[inline(never)]
fn write_if_connected(file: u64, held: &mut HeldSocket) -> bool {
    let sock = Untyped::new(file).and_then(socket::ip_sock_of);
    let connected = sock.filter(|sock| sock.get::<u16>(fact!(SockRemotePort)) != 0);
    connected.map(|sock| socket::write_ends(sock, &mut held.ends)).is_some()
}
