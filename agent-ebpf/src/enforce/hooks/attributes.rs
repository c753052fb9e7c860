//! Changes to a file's times, extended attributes, ACLs and flags.

use agent_common::access::AccessKind::{Write, WriteByOtherPath};

use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::enforce::check::{Decision, decision};
use crate::enforce::entry::enforcing_programs;
use crate::enforce::mounts::{names_below_mount, next_mount_showing};
use crate::enforce::path_cursor::RawLocation;
use crate::enforce::request::{ALLOWED, AccessRequest, Accesses, DENIED, tag};
use crate::enforce::selection::has_policies;
use crate::entry::call::Call;
use crate::kernel::inode;
use crate::kernel::location::Location;
use crate::kernel::ptr::Untyped;
use crate::kernel::stacked::{is_stacked_call, mount_of_descriptor};
use crate::kernel::task::Task;

enforcing_programs! {
    EnforceTimes "enforce_times" => |call| if keeps_times(call) { None } else { change_inode(call) }, skip_if: keeps_times;
    EnforceSetXattr "enforce_setxattr" => change_inode;
    EnforceRemoveXattr "enforce_removexattr" => change_inode;
    EnforceSetAcl "enforce_set_acl" => change_inode;
    EnforceRemoveAcl "enforce_remove_acl" => change_inode;
    EnforceFileSetattr "enforce_file_setattr" => change_inode;
    EnforceIoctl "enforce_ioctl" => ioctl, skip_if: is_plain_ioctl;
    EnforceIoctl32 "enforce_ioctl32" => ioctl, skip_if: is_plain_ioctl;
}

/// Only `utimes` and the like set one of these. Every other caller of `inode_setattr` has a hook
/// with a path.
const ATTR_TIMES_SET: u32 = 1 << 16;
const ATTR_TOUCH: u32 = 1 << 17;
const SB_KERNMOUNT: u64 = 1 << 22;
/// A file that more mounts show counts as unresolved.
const MAX_MOUNTS: usize = 16;

/// `inode_setattr(struct dentry *dentry, struct iattr *attr)`
#[inline(always)]
fn keeps_times<const TYPED: bool>(call: Call<TYPED>) -> bool {
    let changes = call.pointer(1).map_or(0, |it| it.get::<u32>(field!(AttributesValid)));
    changes & (ATTR_TIMES_SET | ATTR_TOUCH) == 0
}

/// Checks a write to a dentry, which these hooks are given without its mount.
///
/// Unless the call names a descriptor, the mount whose root is closest to the file gives the path.
/// The paths through all other mounts are checked against the rules that forbid.
#[inline(always)]
fn change_inode<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let task = Task::current()?;
    if !has_policies(task) || is_stacked_call(task) {
        return None;
    }
    let (tag, dentry) = (tag::<TYPED>(call.hook), as_number(call.arg(0)));
    let (mut closest, mut answer) = (mount_of_descriptor(dentry), ALLOWED);
    if closest == 0 {
        closest = next_mount_showing(dentry, 0);
        let mut mount = closest;
        for left in (0..opaque(MAX_MOUNTS)).rev() {
            if mount != 0 {
                mount = next_mount_showing(dentry, mount);
            }
            if mount == 0 {
                break;
            }
            let other = farther_mount(dentry, closest, mount);
            // `closest` becomes whichever of the two is not `other`.
            closest ^= mount ^ other;
            answer |= ask_of_path(tag, if left == 0 { 0 } else { other }, dentry, 0);
            if answer & DENIED != 0 {
                return Some(true);
            }
        }
    }
    decision(answer | ask_of_path(tag, closest, dentry, 1))
}

/// The mount whose root is farther from the dentry. In a tie it is the earlier, since the later may
/// cover it.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn farther_mount(dentry: u64, earlier: u64, later: u64) -> u64 {
    if names_below_mount(dentry, later) <= names_below_mount(dentry, earlier) {
        earlier
    } else {
        later
    }
}

/// Checks a write to the dentry through one mount. With zero for the mount, the path is unresolved.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn ask_of_path(tag: u32, mount: u64, dentry: u64, is_closest: u32) -> u32 {
    AccessRequest::check_in_loop(
        tag,
        #[inline(always)]
        |request| {
            let dentry = Untyped::new(dentry)?;
            let location = Location { mount: mount.wrapping_add(fact!(MountVfs) as u64), dentry };
            let has_name = if mount == 0 {
                let superblock = dentry.follow(field!(DentrySuperblock))?;
                superblock.get::<u64>(field!(SuperblockFlags)) & SB_KERNMOUNT == 0
            } else {
                location.is_in_a_tree()
            };
            request.path = RawLocation::of(location);
            Some(
                Accesses::NONE
                    .and(if is_closest != 0 { Write } else { WriteByOtherPath }, has_name),
            )
        },
    )
}

/// Whether the ioctl is none of those that change a file. It goes by type and number, since the
/// size in a command differs for 32-bit programs.
#[inline(always)]
fn is_plain_ioctl<const TYPED: bool>(call: Call<TYPED>) -> bool {
    const BTRFS: u8 = 0x94;
    const F2FS: u8 = 0xf5;
    let command = call.arg(1);
    !matches!(
        ((command >> 8) as u8, command as u8),
        // SETFLAGS, ext4's SETVERSION, MOVE_EXT and SWAP_BOOT, SET_ENCRYPTION_POLICY, ENABLE_VERITY
        (b'f', 2 | 4 | 15 | 17 | 19 | 133)
            // SETVERSION, and FAT's SET_ATTRIBUTES
            | (b'v', 2)
            | (b'r', 0x11)
            // FSSETXATTR, UNRESVSP twice, ZERO_RANGE, and XFS's three ways to exchange content
            | (b'X', 32 | 41 | 43 | 57 | 109 | 129 | 131)
            // FICLONE and FICLONERANGE, and making, changing or removing a subvolume
            | (BTRFS, 9 | 13 | 1 | 14 | 15 | 23 | 24 | 26 | 63)
            // MOVE_RANGE and SEC_TRIM_FILE
            | (F2FS, 9 | 20)
    )
}

/// `file_ioctl(struct file *file, unsigned int cmd)`. Many work on a descriptor for reading.
#[inline(always)]
fn ioctl<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let file = call.pointer(0).filter(|_| TYPED || !is_plain_ioctl(call))?;
    // A device has its own meanings for these numbers.
    if !matches!(inode::mode_of(file)? & inode::TYPE_BITS, inode::REGULAR | inode::DIRECTORY) {
        return None;
    }
    let location = Location::of_file(file)?;
    let (mount, dentry) = (location.whole_mount(), as_number(location.dentry.address()));
    decision(ask_of_path(tag::<TYPED>(call.hook), mount, dentry, 1))
}
