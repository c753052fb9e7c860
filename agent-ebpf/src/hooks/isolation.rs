//! Mounts and namespaces: what a container is made of, and escaped through.

use agent_common::kind::Kind;
use agent_common::payloads::{Mount, NamespaceChange, Returned};

use super::plain_result;
use crate::arch::SystemCall;
use crate::awaited::NOTHING;
use crate::call::{Call, programs};
use crate::draft::Memory;
use crate::kernel::Untyped;
use crate::settings::fact;
use crate::task::Task;
use crate::walk::Location;

programs! {
    security Mount "mount" => mount;
    returning MountResult "mount_result" => |call| plain_result(call, Kind::Mount);
    security MoveMount "move_mount" => move_mount;
    returning MoveMountResult "move_mount_result" => |call| plain_result(call, Kind::Mount);
    returning Unshare "unshare" => |call| namespace_change(call, false);
    returning Setns "setns" => |call| namespace_change(call, true);
    returning Setns32 "setns32" => |call| namespace_change(call, true);
}

const MAX_SOURCE: usize = 4096 - MAX_TYPE;
const MAX_TYPE: usize = 64;
/// Every `CLONE_NEW*`.
const NAMESPACE_FLAGS: u32 = 0x7e02_0080;

#[inline(always)]
fn send_mount<const TYPED: bool>(
    call: Call<TYPED>,
    values: Mount,
    source: u64,
    filesystem: u64,
) -> Option<()> {
    let point = Location::of_path(call.pointer(1)?)?;
    call.event(Kind::Mount)?.awaiting(NOTHING).send_with(
        |payload| *payload = values,
        #[inline(always)]
        |draft| {
            draft.path(point);
            draft.string::<MAX_SOURCE>(Memory::Kernel, source);
            draft.string::<MAX_TYPE>(Memory::Kernel, filesystem);
        },
    )
}

/// `sb_mount(const char *dev_name, const struct path *path, const char *type, unsigned long flags, void *data)`
#[inline(always)]
fn mount<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    send_mount(call, Mount { flags: call.arg(3) as u32, is_new_api: 0 }, call.arg(0), call.arg(2))
}

/// `move_mount(const struct path *from_path, const struct path *to_path)`, with which the new API
/// attaches what it has made
#[inline(always)]
fn move_mount<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let from = call.pointer(0)?;
    let source = Untyped::new(Location::of_path(from)?.whole_mount())?.get(fact!(MountSource));
    let filesystem = from
        .follow(fact!(PathMount))?
        .follow(fact!(VfsSuperblock))?
        .follow(fact!(SuperblockType))?;
    send_mount(
        call,
        Mount { flags: 0, is_new_api: 1 },
        source,
        filesystem.get(fact!(FilesystemName)),
    )
}

/// `int ksys_unshare(unsigned long flags)`, and `long sys_setns(int fd, int flags)`
#[inline(always)]
fn namespace_change<const TYPED: bool>(call: Call<TYPED>, is_setns: bool) -> Option<()> {
    let flags = SystemCall::of(Task::current()?)?.arg(is_setns.into()) as u32 & NAMESPACE_FLAGS;
    if flags == 0 && !is_setns {
        return None;
    }
    let change = NamespaceChange {
        returned: Returned { value: call.result(), flags },
        is_setns: is_setns.into(),
    };
    call.event(Kind::NamespaceChange)?.send(|payload| *payload = change)
}
