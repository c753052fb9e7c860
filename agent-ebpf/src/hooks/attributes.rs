//! Changes to a file's times, extended attributes, ACLs and flags.

use agent_common::kind::Kind;
use agent_common::payloads::{Attribute, FileCall, Times, attribute};
use aya_ebpf::helpers::generated::bpf_probe_read_kernel;

use super::file::device_of;
use crate::bpf::settings::field;
use crate::bpf::verifier::{as_number, opaque};
use crate::entry::call::{Call, plain_result, programs};
use crate::kernel::inode;
use crate::kernel::location::Location;
use crate::kernel::mount::{attached_mount, own_namespace};
use crate::kernel::ptr::Untyped;
use crate::kernel::stacked::{is_stacked_call, mount_of_descriptor};
use crate::kernel::task::Task;
use crate::records::awaited::NOTHING;
use crate::records::draft::{Draft, Memory, SMALL};

programs! {
    entering FileTimes "file_times" => times;
    returning TimesResult "times_result" => |call| plain_result(call, Kind::FileTimes);
    security SetXattr "setxattr" => set;
    security RemoveXattr "removexattr" => |call| by_name(call, attribute::REMOVE);
    security SetAcl "set_acl" => |call| by_name(call, attribute::SET);
    entering SetFlags "set_flags" => flags;
    returning AttributeResult "attribute_result" => result;
    returning AclResult "acl_result" => result;
}

const UTIME_NOW: i64 = (1 << 30) - 1;
const MAX_NAME: usize = 256;
const VALUE_BYTES_KEPT: usize = 256;

/// `vfs_utimes(const struct path *path, struct timespec64 *times)`
#[inline(always)]
fn times<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let location = Location::of_path(call.pointer(0)?)?;
    let (node, given) = (location.dentry.follow(field!(DentryInode))?, as_number(call.arg(1)));
    call.event(Kind::FileTimes)?.awaiting(NOTHING).send_with(
        #[inline(always)]
        |payload: &mut Times| {
            payload.call = FileCall {
                device: device_of(location),
                identity: inode::identity(node),
                mode: node.get::<u16>(field!(InodeMode)).into(),
                ..FileCall::default()
            };
            match Untyped::new(given) {
                Some(given) => given.copy_to(&raw mut payload.given),
                None => payload.given = [0, UTIME_NOW, 0, UTIME_NOW],
            }
        },
        #[inline(always)]
        |draft| draft.path(location),
    )
}

/// Sends a change to the dentry that is the first argument. `more` adds the name and the value.
#[inline(always)]
fn send<const TYPED: bool>(
    call: Call<TYPED>,
    (operation, flags): (u64, u32),
    more: impl FnOnce(&mut Draft<SMALL>),
) -> Option<()> {
    if is_stacked_call(Task::current()?) {
        return None;
    }
    let dentry = Untyped::new(as_number(call.arg(0)))?;
    let node = dentry.follow(field!(DentryInode))?;
    // These hooks are given no mount.
    let mount = match mount_of_descriptor(dentry.address()) {
        0 => attached_mount(dentry.address(), own_namespace()),
        named => named,
    };
    let location = Location::on(mount, dentry);
    call.event(Kind::FileAttribute)?.awaiting(NOTHING).send_with(
        #[inline(always)]
        |payload: &mut Attribute| {
            let mode = node.get::<u16>(field!(InodeMode)).into();
            payload.call = FileCall { device: device_of(location), mode, ..FileCall::default() };
            (payload.operation, payload.flags) = (operation, flags);
            payload.inode_flags = node.get(field!(InodeFlags));
        },
        #[inline(always)]
        |draft| {
            if mount == 0 {
                draft.text::<0>(|_| (0, true));
            } else {
                draft.path(location);
            }
            more(draft);
        },
    )
}

/// `inode_setxattr(struct dentry *dentry, const char *name, const void *value, size_t size)`
#[inline(always)]
fn set<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    send(
        call,
        (attribute::SET, 0),
        #[inline(always)]
        |draft| {
            draft.string::<MAX_NAME>(Memory::Kernel, call.arg(1));
            let (value, size) = (call.void_arg(2), call.arg(3) as usize);
            draft.text::<VALUE_BYTES_KEPT>(|place| {
                let kept = opaque(size).min(VALUE_BYTES_KEPT);
                // SAFETY: `text` checked that this much fits.
                unsafe { bpf_probe_read_kernel(place.cast(), kept as u32, value as _) };
                (kept, kept < size)
            });
        },
    )
}

/// `inode_removexattr(struct dentry *dentry, const char *name)`, and `inode_set_acl`
#[inline(always)]
fn by_name<const TYPED: bool>(call: Call<TYPED>, operation: u64) -> Option<()> {
    send(
        call,
        (operation, 0),
        #[inline(always)]
        |draft| {
            draft.string::<MAX_NAME>(Memory::Kernel, call.arg(1));
            draft.empty_text();
        },
    )
}

/// `vfs_fileattr_set(struct dentry *dentry, struct fileattr *fa)`
#[inline(always)]
fn flags<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    send(
        call,
        (attribute::FLAGS, call.pointer(1)?.get(field!(AttributeFlags))),
        #[inline(always)]
        |draft| {
            draft.empty_text();
            draft.empty_text();
        },
    )
}

/// An overlay's copy-up makes the same calls inside the process's own.
#[inline(always)]
fn result<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    if is_stacked_call(Task::current()?) { None } else { plain_result(call, Kind::FileAttribute) }
}
