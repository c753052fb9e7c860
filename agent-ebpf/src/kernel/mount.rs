//! Reads mounts and mount namespaces.

use agent_common::facts::Fact;
use agent_common::records::MAX_PATH;

use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::ptr::word_at;
use crate::kernel::task::Task;

/// The most mounts of one filesystem that are searched, in all namespaces together.
const MAX_MOUNTS: u32 = 16 * 1024;

const MAX_DEPTH: u32 = MAX_PATH as u32 / 2;

/// The address of the current task's `mnt_namespace`.
#[inline(never)]
pub fn own_namespace() -> u64 {
    let all = Task::current().and_then(|task| task.follow(field!(TaskNamespaces)));
    all.map_or(0, |all| as_number(all.get(field!(MountNamespace))))
}

/// The address of the namespace that a `struct mount` is in.
#[inline(always)]
pub fn namespace_of(mount: u64) -> u64 {
    word_at(mount, fact!(MountOwner))
}

/// The address of the mount that the current namespace shows as `/`, or zero. It is the only child
/// of the initial, empty root. Knowing it saves climbing to that.
#[inline(always)]
pub fn top_mount() -> u64 {
    let find = || {
        if !settings::has(Fact::MountFirstChild) {
            return None;
        }
        let namespace =
            Task::current()?.follow(field!(TaskNamespaces))?.follow(field!(MountNamespace))?;
        let root = namespace.follow(field!(NamespaceRootMount))?;
        let first = as_number(root.get(field!(MountFirstChild)));
        (first == as_number(root.get(field!(MountLastChild))))
            .then(|| first.wrapping_sub(fact!(MountSibling) as u64))
    };
    find().unwrap_or(0)
}

struct Search {
    /// The next entry in the superblock's list of mounts, and the list's head.
    link: u64,
    head: u64,
    namespace: u64,
    /// The dentry, and later the root of the best mount so far.
    below: u64,
    found: u64,
}

/// The `struct mount` through which `namespace` shows the dentry, or zero. Of several, it is the
/// one that shows most of the filesystem, and of those the oldest.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn attached_mount(dentry: u64, namespace: u64) -> u64 {
    let block = word_at(dentry, fact!(DentrySuperblock));
    let mut search = Search {
        link: word_at(block, fact!(SuperblockNewestMount)),
        head: block + fact!(SuperblockMounts) as u64,
        namespace,
        below: dentry,
        found: 0,
    };
    repeat(MAX_MOUNTS, try_mount, &mut search);
    search.found
}

extern "C" fn try_mount(_: u64, search: &mut Search) -> i64 {
    if search.link == 0 || search.link == search.head {
        return STOP;
    }
    // Since Linux 6.18 the list points at the mounts themselves.
    let within = if settings::has(Fact::MountInstance) { fact!(MountInstance) } else { 0 };
    let mount = search.link.wrapping_sub(within as u64);
    search.link = word_at(mount, fact!(MountOlder));
    if namespace_of(mount) == search.namespace {
        let mut climb = [search.below, word_at(mount, fact!(MountRoot))];
        repeat(MAX_DEPTH, climb_to_root, &mut climb);
        if climb[0] == climb[1] {
            (search.found, search.below) = (mount, climb[1]);
        }
    }
    CONTINUE
}

extern "C" fn climb_to_root(_: u64, [dentry, root]: &mut [u64; 2]) -> i64 {
    if dentry == root {
        return STOP;
    }
    let parent = word_at(*dentry, fact!(DentryParent));
    if core::mem::replace(dentry, parent) == parent { STOP } else { CONTINUE }
}
