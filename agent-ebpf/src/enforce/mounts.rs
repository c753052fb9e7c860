//! Finds the mounts that show a dentry, for the hooks that are given no path.

use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::{as_number, global_argument};
use crate::kernel::ptr::word_at;
use crate::kernel::task::Task;

/// Down to each mount and up again, for as many as a namespace may have by default.
const MAX_STEPS: u32 = 2 * 100_000;
const MAX_DEPTH: u32 = 1 << 16;

#[derive(Default)]
#[repr(C)]
struct Walk {
    /// The address of a `struct mount`.
    mount: u64,
    dentry: u64,
    superblock: u64,
    /// While a mount is tried: its root, the ancestor of the dentry that has been reached, and how
    /// many names up that is.
    root: u64,
    directory: u64,
    distance: u64,
    /// Non-zero once all the mounts below this one have been tried.
    is_returning: u64,
    is_found: u64,
}

/// The next `struct mount` of the current namespace whose root is the dentry, or a directory above
/// it. Pass zero as `mount` to get the first. Returns zero after the last.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn next_mount_showing(dentry: u64, mount: u64) -> u64 {
    walk_on(&mut Walk::at(mount, dentry))
}

/// How many names lie between the dentry and the root of a mount that shows it.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn names_below_mount(dentry: u64, mount: u64) -> u64 {
    let mut walk = Walk::at(mount, dentry);
    try_mount(&raw mut walk);
    walk.distance
}

impl Walk {
    #[inline(always)]
    fn at(mount: u64, dentry: u64) -> Self {
        Self {
            mount,
            dentry,
            superblock: word_at(dentry, fact!(DentrySuperblock)),
            ..Self::default()
        }
    }
}

/// Goes on through the namespace's mounts, until one shows the dentry.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn walk_on(walk: *mut Walk) -> u64 {
    let Some(mut walk) = global_argument(walk) else { return 0 };
    if walk.mount == 0 {
        let root = || {
            let namespace = Task::current()?.follow(field!(TaskNamespaces))?;
            Some(as_number(
                namespace.follow(field!(MountNamespace))?.get(field!(NamespaceRootMount)),
            ))
        };
        walk.mount = root().unwrap_or(0);
        try_mount(walk);
    }
    if walk.is_found == 0 {
        repeat(MAX_STEPS, next_mount, &mut walk);
    }
    if walk.is_found == 0 { 0 } else { walk.mount }
}

/// Moves to the next mount of the namespace's tree, depth first, and tries it.
extern "C" fn next_mount(_: u64, walk: &mut &mut Walk) -> i64 {
    let (mount, walk) = (walk.mount, &mut **walk);
    let (parent, next) = if walk.is_returning == 0 {
        (mount, word_at(mount, fact!(MountFirstChild)))
    } else {
        (word_at(mount, fact!(MountParent)), word_at(mount, fact!(MountSibling)))
    };
    if next == 0 || (walk.is_returning != 0 && parent == mount) {
        return STOP;
    }
    // A list ends where it starts, in the parent.
    if next == parent.wrapping_add(fact!(MountFirstChild) as u64) {
        (walk.mount, walk.is_returning) = (parent, 1);
        return CONTINUE;
    }
    (walk.mount, walk.is_returning) = (next.wrapping_sub(fact!(MountSibling) as u64), 0);
    try_mount(walk);
    if walk.is_found == 0 { CONTINUE } else { STOP }
}

/// Sets `is_found` if the current mount shows the dentry.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn try_mount(walk: *mut Walk) -> u32 {
    let Some(mut walk) = global_argument(walk) else { return 0 };
    if word_at(walk.mount, fact!(MountVfs) + fact!(VfsSuperblock)) == walk.superblock {
        walk.root = word_at(walk.mount, fact!(MountRoot));
        (walk.directory, walk.distance) = (walk.dentry, 0);
        repeat(MAX_DEPTH, next_directory, &mut walk);
    }
    0
}

extern "C" fn next_directory(_: u64, walk: &mut &mut Walk) -> i64 {
    if walk.directory == walk.root {
        walk.is_found = 1;
        return STOP;
    }
    let parent = word_at(walk.directory, fact!(DentryParent));
    walk.distance += 1;
    if core::mem::replace(&mut walk.directory, parent) == parent { STOP } else { CONTINUE }
}
