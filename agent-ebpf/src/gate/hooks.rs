//! Clears a cached verdict when its file may change, and tells the agent of mounts. These hooks see
//! every process, whatever the agent's scope.

use agent_common::gate::Notification;

use super::cache::{invalidate, note_writer, notify, remove};
use crate::bpf::settings::field;
use crate::bpf::verifier::as_number;
use crate::entry::call::{Call, programs};
use crate::entry::timing::timed_anywhere;
use crate::kernel::inode::{self, FMODE_READ, FMODE_WRITE};
use crate::kernel::ptr::Ptr;
use crate::kernel::task::Task;

programs! {
    unscoped_security GateOpen "gate_open" => open;
    unscoped_security GateTruncate "gate_truncate" => truncate;
    unscoped_security GateCopyUp "gate_copy_up" => |call: Call<_>| change(call, call.pointer(0)?);
    unscoped_security GateFree "gate_free" => free;
    unscoped_security GateUnmounted "gate_unmounted" => unmounted;
    unscoped_returning GateMount "gate_mount" => mount;
    unscoped_returning GateMoveMount "gate_move_mount" => mount;
    unscoped_returning GateUmount "gate_umount" => mount;
}

const ATTR_SIZE: u32 = 1 << 3;

/// `file_open(struct file *file)`. An open for reading leaves before the clock is read.
#[inline(always)]
fn open<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let file = call.pointer(0)?;
    let mode = Some(file.get::<u32>(field!(FileMode))).filter(|mode| mode & FMODE_WRITE != 0)?;
    let inode = as_number(file.get(field!(FileInode)));
    timed_anywhere(call.hook, || {
        note_writer(inode, mode & FMODE_READ != 0);
        invalidate(inode)
    })
}

/// `inode_setattr(struct dentry *dentry, struct iattr *attr)`, which an overlay calls for its layer too
#[inline(always)]
fn truncate<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let changes: u32 = call.pointer(1)?.get(field!(AttributesValid));
    change(call, call.pointer(0).filter(|_| changes & ATTR_SIZE != 0)?)
}

/// Clears the verdict of a dentry's file. After `inode_copy_up(struct dentry *src, ...)`, for one,
/// the overlay's inode stands for another file.
#[inline(always)]
fn change<const TYPED: bool>(call: Call<TYPED>, dentry: Ptr<TYPED>) -> Option<()> {
    timed_anywhere(call.hook, || invalidate(as_number(dentry.get(field!(DentryInode)))))
}

/// `inode_free_security(struct inode *inode)`
#[inline(always)]
fn free<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let is_regular =
        |it: &Ptr<TYPED>| it.get::<u16>(field!(InodeMode)) & inode::TYPE_BITS == inode::REGULAR;
    let inode = as_number(call.pointer(0).filter(is_regular)?.address());
    timed_anywhere(call.hook, || remove(inode))
}

/// `sb_delete(struct super_block *sb)`
#[inline(always)]
fn unmounted<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    timed_anywhere(call.hook, || {
        notify(Notification::FilesystemGone(call.pointer(0)?.get(field!(SuperblockDevice))));
        Some(())
    })
}

/// The return of a function that changes the caller's mounts.
#[inline(always)]
fn mount<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    timed_anywhere(call.hook, || {
        let task = Task::current().filter(|_| call.result() == 0)?;
        notify(Notification::Mounted(task.mount_namespace()));
        Some(())
    })
}
