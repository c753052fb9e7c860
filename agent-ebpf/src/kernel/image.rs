//! Tells the files of a container's image from all others.

use agent_common::facts::Fact;

use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::inode::OVERLAYFS_MAGIC;
use crate::kernel::location::Location;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;

/// Non-zero if that `struct file` is in a lower layer of the overlay that has the task's root.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn has_file(file: u64) -> u32 {
    let check = || {
        let root =
            Task::current()?.follow(field!(TaskFs))?.follow(fact!(FsRoot) + fact!(PathDentry))?;
        let overlay = root.follow(field!(DentrySuperblock))?;
        let inode = visible_dentry(Untyped::new(file)?)?.follow(field!(DentryInode))?;
        // overlayfs keeps the upper dentry right after the inode. Any change copies a file up.
        Some(
            overlay.get::<u64>(field!(SuperblockMagic)) == OVERLAYFS_MAGIC
                && inode.get::<u64>(field!(InodeSuperblock)) == as_number(overlay.address())
                && inode.get::<u64>(field!(InodeStructSize)) == 0,
        )
    };
    check().unwrap_or(false).into()
}

/// A mapping holds the file beneath the overlay's. Since Linux 6.7 that has a path of its own, on a
/// mount of no namespace, and the overlay's path beside it.
#[inline(always)]
fn visible_dentry(file: Untyped) -> Option<Untyped> {
    let location = Location::of_file(file)?;
    // A memfd is on such a mount too, but is its own parent.
    let has_parent = location.dentry.get::<u64>(field!(DentryParent)) != location.dentry.address();
    if settings::has(Fact::BackingUserPath) && has_parent && !location.is_in_a_tree() {
        return file.follow(fact!(BackingUserPath) + fact!(PathDentry));
    }
    Some(location.dentry)
}
