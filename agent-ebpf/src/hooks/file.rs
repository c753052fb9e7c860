//! Files that are created or unlinked.

use agent_common::kind::Kind;
use agent_common::records::FileCreate;

use super::plain_result;
use crate::arch::in_mknod_call;
use crate::call::{Call, programs};
use crate::event::Event;
use crate::settings::fact;
use crate::task::Task;
use crate::walk::Location;

programs! {
    security FileCreate "file_create" => file_create;
    security Mknod "mknod" => mknod;
    returning MknodResult "mknod_result" => |call| plain_result(call, Kind::FileCreate);
    security FileUnlink "file_unlink" => file_unlink;
    returning UnlinkResult "unlink_result" => |call| plain_result(call, Kind::FileUnlink);
}

const FMODE_CREATED: u32 = 1 << 20;

/// `file_open(struct file *file)`
///
/// `inode_create` would also fire for an existing file that isn't in the dentry cache, and has no
/// mount. This hook sees only files that really came into being, so it needs no return probe.
#[inline(always)]
fn file_create<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let file = call.pointer(0)?;
    if file.get::<u32>(fact!(FileMode)) & FMODE_CREATED == 0 {
        return None;
    }
    let mode = file.follow(fact!(FileInode))?.get::<u16>(fact!(InodeMode)).into();
    let location = Location::of_file(file)?;
    Event::new(Kind::FileCreate, Task::current()?, call.now)
        .send_with_path(FileCreate { mode }, location);
    Some(())
}

/// `path_mknod(const struct path *dir, struct dentry *dentry, umode_t mode, unsigned int dev)`
#[inline(always)]
fn mknod<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let task = Task::current()?;
    // Opens pass through here too, and `file_create` reports those.
    if !in_mknod_call(task) {
        return None;
    }
    let location = Location::in_directory(call.pointer(0)?, call.pointer(1)?);
    let mode = (call.arg(2) as u16).into();
    Event::new(Kind::FileCreate, task, call.now).await_result(
        0,
        0,
        #[inline(always)]
        |event| event.send_with_path(FileCreate { mode }, location),
    );
    Some(())
}

/// `path_unlink(const struct path *dir, struct dentry *dentry)`
#[inline(always)]
fn file_unlink<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let location = Location::in_directory(call.pointer(0)?, call.pointer(1)?);
    Event::new(Kind::FileUnlink, Task::current()?, call.now).await_result(
        0,
        0,
        #[inline(always)]
        |event| event.send_with_path((), location),
    );
    Some(())
}
