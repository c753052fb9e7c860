//! Describes what a process has open at its exec: its standard streams, and a connected socket that
//! it or an ancestor holds. Together they are the evidence of a reverse shell.

use agent_common::kind::Kind;
use agent_common::payloads::{Exec, Stream};

use crate::bpf::settings::{fact, field};
use crate::kernel::descriptors::{files_of, table};
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, Untyped, can_cast, cast};
use crate::kernel::task::Task;
use crate::kernel::{connection, inode};
use crate::maps::ring_share::Class;
use crate::paths::announce;

/// Writes every field of the standard streams and of the socket.
#[inline(always)]
pub fn write_open_files(task: Task, now: u64, exec: &mut Exec) {
    exec.stdin = Stream::default();
    let files: [u64; 2] =
        table(task).and_then(files_of).map_or([0; 2], |files| [files.get(0), files.get(8)]);
    write_stream(files[0], now, &mut exec.stdin);
    if files[1] == files[0] {
        exec.stdout = exec.stdin;
    } else {
        exec.stdout = Stream::default();
        write_stream(files[1], now, &mut exec.stdout);
    }
    connection::write_nearest(task, &mut exec.socket);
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
    let Some(node) = file.follow(field!(FileInode)) else { return };
    let mode: u16 = node.get(field!(InodeMode));
    stream.mode = mode.into();
    let Some(location) = Location::of_file(file) else { return };
    let has_no_path = match mode & inode::TYPE_BITS {
        inode::SOCKET => true,
        inode::FIFO => location.dentry.get::<u32>(field!(DentryNameLength)) == 0,
        _ => false,
    };
    if has_no_path {
        stream.inode = node.get(field!(InodeNumber));
    } else {
        stream.inode = inode::identity(node);
        stream.place = announce::place(location, now, Class::of(Kind::Exec));
    }
}
