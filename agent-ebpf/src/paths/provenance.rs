//! Finds a program's [`provenance`](agent_common::provenance) bits, which say whether anyone but
//! root could have changed what its path leads to.

use agent_common::facts::Fact;
use agent_common::provenance::{
    DETACHED, TRACED, UNPRIVILEGED, USER_NAMESPACE, WRITABLE, directs_loader,
};
use agent_common::records::{MAX_ENVIRONMENT_BYTES, TRUNCATED};

use crate::bpf::repeat::{CONTINUE, STOP, repeat};
use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::{as_number, opaque};
use crate::kernel::inode::{DIRECTORY, TYPE_BITS};
use crate::kernel::location::Location;
use crate::kernel::mount::top_mount;
use crate::kernel::ptr::{FIRST_ERROR, Members, Ptr, Typed, Untyped, Window, can_cast, cast};
use crate::kernel::task::Task;
use crate::records::draft::{LARGE, PREFIX, Slot};

/// The most names and mounts that the fast check takes.
const MAX_PLAIN_STEPS: usize = 10;
/// The most that the full check takes. A longer path counts as writable.
const MAX_STEPS: u32 = 256;

const GROUP_WRITES: u16 = 0o020;
const OTHERS_WRITE: u16 = 0o002;
const STICKY: u16 = 0o1000;

/// The bits for the file that `task` runs, or is about to run.
#[inline(always)]
pub fn of<const TYPED: bool>(task: Task, location: Location<TYPED>) -> u16 {
    find(task, location.whole_mount(), location.dentry)
}

#[inline(never)]
fn find<const TYPED: bool>(task: Task, mount: u64, dentry: Ptr<TYPED>) -> u16 {
    try_find(task, mount, dentry).unwrap_or(DETACHED | UNPRIVILEGED)
}

#[inline(always)]
fn try_find<const TYPED: bool>(task: Task, mount: u64, dentry: Ptr<TYPED>) -> Option<u16> {
    let cred = task.credentials()?;
    let users = cred.follow(field!(CredUserNamespace))?;
    // In a user's own namespace, even a genuine file runs with whatever libraries that user has
    // mounted.
    if users.get::<u32>(field!(UserNamespaceOwner)) != 0 {
        return Some(USER_NAMESPACE | UNPRIVILEGED);
    }
    let root = root_of(users);
    let euid: u32 = cred.get(field!(CredEuid));
    let is_root = euid == 0 || euid == root;
    let privilege_bits = match () {
        () if is_root => 0,
        () if task.0.get::<u32>(field!(TaskTraced)) != 0 => UNPRIVILEGED | TRACED,
        () => UNPRIVILEGED,
    };
    let namespace: u64 = Untyped::new(mount)?.get(field!(MountOwner));
    let path_bits = if namespace == 0 || namespace >= FIRST_ERROR {
        // Root's own detached files are trusted, since container runtimes run from a memfd copy of
        // themselves.
        let owner: u32 = dentry.follow(field!(DentryInode))?.get(field!(InodeUid));
        if is_root && (owner == 0 || owner == root) { 0 } else { DETACHED }
    } else if creator_of(namespace, task)? != 0 || is_bound_in_sandbox(users, root, mount, dentry) {
        USER_NAMESPACE
    } else if only_root_may_change(mount, dentry, root) {
        0
    } else {
        WRITABLE
    };
    Some(privilege_bits | path_bits)
}

/// The host's uid of a `user_namespace`'s root, or zero.
#[inline(always)]
fn root_of(users: Typed) -> u32 {
    if users.get::<u32>(field!(UserNamespaceLevel)) == 0 {
        return 0;
    }
    // The first `uid_gid_extent`.
    let [inside, outside]: [u32; 2] = users.untyped().at(fact!(UserNamespaceUids)).copied();
    if inside == 0 { outside } else { 0 }
}

/// Whether the file is itself a bind mount, in a user namespace that maps root to root. Root in a
/// container may not mount, but can make such a namespace and mount there.
#[inline(always)]
fn is_bound_in_sandbox<const TYPED: bool>(
    users: Typed,
    root: u32,
    mount: u64,
    file: Ptr<TYPED>,
) -> bool {
    users.get::<u32>(field!(UserNamespaceLevel)) != 0
        && root == 0
        && Untyped::new(mount)
            .is_some_and(|it| it.get::<u64>(field!(MountRoot)) == as_number(file.address()))
}

/// The uid of the creator of the user namespace that owns a `mnt_namespace`.
#[inline(always)]
fn creator_of(namespace: u64, task: Task) -> Option<u32> {
    let own = task.follow(field!(TaskNamespaces))?.follow(field!(MountNamespace))?;
    Some(if as_number(own.address()) == namespace {
        own.follow(field!(MountNamespaceUsers))?.get(field!(UserNamespaceOwner))
    } else {
        Untyped::new(namespace)?
            .follow(field!(MountNamespaceUsers))?
            .get(field!(UserNamespaceOwner))
    })
}

/// The fast check, by plain loads: `Some` if every step of the path is root's and nobody else may
/// write to it. `None` leaves it to [`climb_to_top`].
#[inline(always)]
fn check_fast<const TYPED: bool>(mut mount: u64, leaf: Ptr<TYPED>, top: u64) -> Option<()> {
    if !TYPED || !(can_cast() || mount == top) {
        return None;
    }
    let root_of_mount = |mount| as_number(cast(mount, fact!(MountStruct)).get(field!(MountRoot)));
    let mut mount_root = if can_cast() { root_of_mount(mount) } else { 0 };
    let mut dentry = leaf.untrusted(fact!(DentryStruct));
    let links: u32 = dentry.follow(field!(DentryInode))?.get(field!(InodeLinks));
    for _ in 0..opaque(MAX_PLAIN_STEPS) {
        let inode = dentry.follow(field!(DentryInode))?;
        let mode: u16 = inode.get(field!(InodeMode));
        let is_open = mode & (GROUP_WRITES | OTHERS_WRITE) != 0;
        if inode.get::<u32>(field!(InodeUid)) != 0 || (is_open && !keeps_entry(mode, links)) {
            return None;
        }
        let address = as_number(dentry.address());
        if can_cast() && address == mount_root {
            if mount == top {
                return Some(());
            }
            let whole = cast(mount, fact!(MountStruct));
            dentry = Ptr::new(whole.get(field!(MountPoint)))?;
            mount = as_number(whole.get(field!(MountParent)));
            mount_root = root_of_mount(mount);
            continue;
        }
        dentry = dentry.follow(field!(DentryParent))?;
        // The filesystem's root is at or above the mount's.
        if as_number(dentry.address()) == address {
            return (mount == top).then_some(());
        }
    }
    None
}

/// Whether a directory that others may write to still protects root's entry. In a sticky one a user
/// can't replace the entry, but may have linked another of root's files there.
#[inline(always)]
fn keeps_entry(mode: u16, links_of_entry: u32) -> bool {
    mode & (TYPE_BITS | STICKY) == DIRECTORY | STICKY && links_of_entry <= 1
}

#[inline(always)]
fn only_root_may_change<const TYPED: bool>(mount: u64, leaf: Ptr<TYPED>, root: u32) -> bool {
    let top = top_mount();
    check_fast(mount, leaf, top).is_some()
        || climb_to_top(mount, as_number(leaf.address()), top, root) != 0
}

struct Climb {
    mount: u64,
    mount_root: u64,
    dentry: u64,
    top: u64,
    root: u32,
    /// The link count of the last step's inode, or zero for a directory.
    links: u32,
}

/// Non-zero if nobody but root may change the file, or what its path leads to.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn climb_to_top(mount: u64, dentry: u64, top: u64, root: u32) -> u32 {
    let Some(first) = Untyped::new(mount) else { return 0 };
    let mount_root = first.get(field!(MountRoot));
    // The first step ignores `links`. Were it a constant, the verifier of Linux 6.1 would assume
    // that value in every step.
    let mut climb = Climb { mount, mount_root, dentry, top, root, links: root };
    repeat(MAX_STEPS, step, &mut climb);
    (climb.mount == 0).into()
}

/// One step up the path. It clears `mount` on reaching the top. Mount points are checked too, since
/// a user can mount FUSE on a directory of their own.
extern "C" fn step(_: u64, climb: &mut Climb) -> i64 {
    let (Some(mount), Some(dentry)) = (Untyped::new(climb.mount), Untyped::new(climb.dentry))
    else {
        return STOP;
    };
    if !dentry.follow(field!(DentryInode)).is_some_and(|inode| is_protected(inode, climb)) {
        return STOP;
    }
    if climb.dentry != climb.mount_root {
        climb.dentry = dentry.get(field!(DentryParent));
        return CONTINUE;
    }
    let parent = if climb.mount == climb.top { None } else { mount.follow(field!(MountParent)) };
    let Some(parent) = parent.filter(|parent| parent.address() != climb.mount) else {
        climb.mount = 0;
        return STOP;
    };
    climb.dentry = mount.get(field!(MountPoint));
    (climb.mount, climb.mount_root) = (parent.address(), parent.get(field!(MountRoot)));
    CONTINUE
}

#[inline(always)]
fn is_protected(inode: Untyped, climb: &mut Climb) -> bool {
    let (mode, uid): (u16, u32) = if can_cast() {
        (inode.get(field!(InodeMode)), inode.get(field!(InodeUid)))
    } else {
        let mut window = Window::<1>::starting_at(fact!(InodeMode));
        window.fill(inode.address());
        (window.member(field!(InodeMode)), window.member(field!(InodeUid)))
    };
    let is_directory = mode & TYPE_BITS == DIRECTORY;
    let own_links = if is_directory { 0 } else { inode.get(field!(InodeLinks)) };
    let links_below = core::mem::replace(&mut climb.links, own_links);
    if uid != 0 && uid != climb.root {
        return false;
    }
    if mode & (GROUP_WRITES | OTHERS_WRITE) == 0 || keeps_entry(mode, links_below) {
        return true;
    }
    // An ACL that lets a user write shows as the group's bit.
    let has_acl = settings::has(Fact::InodeAcl)
        && (1..FIRST_ERROR).contains(&inode.get::<u64>(field!(InodeAcl)));
    let gid: u32 = inode.get(field!(InodeGid));
    mode & OTHERS_WRITE == 0 && (gid == 0 || gid == climb.root) && !has_acl
}

struct Search<'a> {
    slot: &'a mut Slot<LARGE>,
    /// The offset of the byte to test for the zero that precedes a variable.
    offset: u64,
    end: u64,
}

/// Whether the environment, which is the text at `start`, may tell the loader what to load.
#[inline(never)]
pub fn directs_loader_at(slot: &mut Slot<LARGE>, start: u64) -> bool {
    let Some(prefix) = slot.place(start, PREFIX) else { return true };
    // SAFETY: `place` checked the bounds.
    let length = unsafe { prefix.cast::<u32>().read_volatile() };
    if length & TRUNCATED != 0 {
        return true;
    }
    // The length's last byte is the zero before the first variable.
    let offset = start + PREFIX as u64 - 1;
    let mut search = Search { slot, offset, end: offset + u64::from(length) };
    repeat(MAX_ENVIRONMENT_BYTES as u32, next_byte, &mut search);
    search.offset + 8 < search.end
}

/// Tests one byte, and stops early only at a variable that directs the loader.
extern "C" fn next_byte(_: u64, search: &mut Search) -> i64 {
    let place = search.slot.place(search.offset, 1 + 8).filter(|_| search.offset + 8 < search.end);
    let Some(place) = place else { return STOP };
    // SAFETY: `place` checked the bounds, and neither CPU needs alignment.
    let (before, start) =
        unsafe { (place.read_volatile(), place.add(1).cast::<u64>().read_volatile()) };
    if before == 0 && directs_loader(start.to_ne_bytes()) {
        return STOP;
    }
    search.offset += 1;
    CONTINUE
}
