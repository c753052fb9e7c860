//! Mounts, and changes of namespace or root, with which containers are built and escaped from.

use agent_common::hash::mix;
use agent_common::kind::Kind;
use agent_common::payloads::mount::{HAS_SOURCE_PATH, PROPAGATES};
use agent_common::payloads::{Chroot, Mount, NamespaceChange, Returned, mount_call};
use aya_ebpf::macros::map;
use aya_ebpf::maps::LruHashMap;

use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::as_number;
use crate::entry::call::{Call, plain_result, programs};
use crate::entry::event::Record;
use crate::kernel::arch::SystemCall;
use crate::kernel::constants::{MS_BIND, MS_MOVE, MS_REMOUNT};
use crate::kernel::location::Location;
use crate::kernel::mount::{attached_mount, namespace_of, own_namespace};
use crate::kernel::ptr::{Untyped, read_user};
use crate::kernel::task::Task;
use crate::kernel::{descriptors, inode};
use crate::records::awaited::NOTHING;
use crate::records::draft::{Draft, Memory, SMALL};

programs! {
    security Mount "mount" => mount;
    returning MountResult "mount_result" => |call| plain_result(call, Kind::Mount);
    security MoveMount "move_mount" => move_mount;
    returning MoveMountResult "move_mount_result" => |call| plain_result(call, Kind::Mount);
    returning OpenTree "open_tree" => open_tree;
    returning Fsmount "fsmount" => fsmount;
    returning MountSetattr "mount_setattr" => mount_setattr;
    returning Unshare "unshare" => |call| namespace_change(call, false);
    returning Setns "setns" => |call| namespace_change(call, true);
    returning Setns32 "setns32" => |call| namespace_change(call, true);
    security Chroot "chroot" => chroot;
}

const MAX_SOURCE: usize = 4096 - MAX_TYPE;
const MAX_TYPE: usize = 64;
/// Every `CLONE_NEW*`.
const NAMESPACE_FLAGS: u32 = 0x7e02_0080;

const MS_REC: u32 = 1 << 14;
const OPEN_TREE_CLONE: u32 = 1;
/// `OPEN_TREE_NAMESPACE` and `FSMOUNT_NAMESPACE`, of Linux 7.
const NEW_NAMESPACE: u32 = 2;
const AT_RECURSIVE: u32 = 0x8000;

/// How the latest mounts of the new mount API were made. By the time that it is attached, a bind
/// looks no different from a new mount of the same disk.
#[map]
static DETACHED_MOUNTS: LruHashMap<u64, Origin> = LruHashMap::with_max_entries(1024, 0);

#[derive(Clone, Copy)]
#[repr(C)]
struct Origin {
    /// The `MS_*` flags that would make `mount(2)` do the same.
    flags: u64,
    /// The address of the namespace in which a copy's source was named.
    namespace: u64,
}

/// A mount of the new API: its `struct mount`, and the dentry at its root.
#[derive(Clone, Copy)]
struct Tree {
    mount: Untyped,
    root: Untyped,
}

impl Tree {
    #[inline(always)]
    fn at(mount: u64) -> Option<Self> {
        let mount = Untyped::new(mount)?;
        Some(Self { mount, root: mount.follow(field!(MountRoot))? })
    }

    /// The mount that was made together with the namespace behind a `struct file`. It is the only
    /// child of that namespace's empty root.
    #[inline(always)]
    fn of_namespace(file: Untyped) -> Option<Self> {
        let common: u64 = file.follow(field!(FileInode))?.get(field!(InodePrivate));
        let namespace = Untyped::new(common.wrapping_sub(fact!(MountNamespaceCommon) as u64))?;
        let child: u64 = namespace.follow(field!(NamespaceRootMount))?.get(field!(MountFirstChild));
        Self::at(child.wrapping_sub(fact!(MountSibling) as u64))
    }

    #[inline(always)]
    fn key(self) -> u64 {
        mix(self.mount.address(), self.root.address())
    }

    /// How it was made. If no hook saw that, it counts as a bind only if it shows a mere part of
    /// its filesystem.
    #[inline(always)]
    fn origin(self) -> Origin {
        // SAFETY: the entry is all integers, and is only read.
        unsafe { DETACHED_MOUNTS.get(self.key()) }.copied().unwrap_or_else(|| {
            let is_part = self.root.get::<u64>(field!(DentryParent)) != self.root.address();
            Origin { flags: if is_part { MS_BIND.into() } else { 0 }, namespace: own_namespace() }
        })
    }

    /// The `struct mount` on which a copy's source is, or zero.
    #[inline(always)]
    fn source(self, origin: Origin) -> u64 {
        if origin.flags == 0 {
            return 0;
        }
        match attached_mount(self.root.address(), origin.namespace) {
            // That namespace may have ended since.
            0 => attached_mount(self.root.address(), own_namespace()),
            found => found,
        }
    }

    /// Appends two texts: the source, and the filesystem's type. The source is a path on the mount
    /// `source`, or the device if that is zero.
    #[inline(always)]
    fn describe(self, source: u64, draft: &mut Draft<SMALL>) {
        if source == 0 {
            draft.string::<MAX_SOURCE>(Memory::Kernel, self.mount.get(field!(MountSource)));
        } else {
            draft.fixed::<Record<Mount>>().payload.traits |= HAS_SOURCE_PATH;
            draft.path(Location::on(source, self.root));
        }
        let block = self.root.follow(field!(DentrySuperblock));
        let kind = block.and_then(|block| block.follow(field!(SuperblockType)));
        let name = kind.map_or(0, |kind| kind.get(field!(FilesystemName)));
        draft.string::<MAX_TYPE>(Memory::Kernel, name);
    }
}

/// Sends an attempt to mount on the path that is the second argument. `more` adds the last two texts.
#[inline(always)]
fn send_attempt<const TYPED: bool>(
    call: Call<TYPED>,
    (by, flags): (u16, u32),
    more: impl FnOnce(&mut Draft<SMALL>),
) -> Option<()> {
    let point = Location::of_path(call.pointer(1)?)?;
    call.event(Kind::Mount)?.awaiting(NOTHING).send_with(
        #[inline(always)]
        |payload| {
            let parent = Untyped::new(point.whole_mount());
            let is_shared = parent.is_some_and(|it| it.get::<u32>(field!(MountPeerGroup)) != 0);
            let traits = if is_shared { PROPAGATES } else { 0 };
            *payload =
                Mount { flags, value: 0, mode: inode::mode_at(point.dentry), call: by, traits }
        },
        #[inline(always)]
        |draft| {
            draft.path(point);
            more(draft);
        },
    )
}

/// `sb_mount(const char *dev_name, const struct path *path, const char *type, unsigned long flags, void *data)`
#[inline(always)]
fn mount<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    send_attempt(
        call,
        (mount_call::MOUNT, call.arg(3) as u32),
        #[inline(always)]
        |draft| {
            draft.string::<MAX_SOURCE>(Memory::Kernel, call.arg(0));
            draft.string::<MAX_TYPE>(Memory::Kernel, call.arg(2));
        },
    )
}

/// `move_mount(const struct path *from_path, const struct path *to_path)`, with which the new API
/// attaches what it has made
#[inline(always)]
fn move_mount<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let from = Location::of_path(call.pointer(0)?)?;
    let mount = from.whole_mount();
    let tree =
        Tree { mount: Untyped::new(mount)?, root: Untyped::new(as_number(from.dentry.address()))? };
    let (flags, source) = if namespace_of(mount) == own_namespace() {
        (MS_MOVE, mount)
    } else {
        let origin = tree.origin();
        (origin.flags as u32, tree.source(origin))
    };
    send_attempt(
        call,
        (mount_call::MOVE_MOUNT, flags),
        #[inline(always)]
        |draft| tree.describe(source, draft),
    )
}

#[inline(always)]
fn recursion(flags: u32) -> u32 {
    if flags & AT_RECURSIVE != 0 { MS_REC } else { 0 }
}

/// `long sys_open_tree(int dfd, const char *path, unsigned int flags)`, and `sys_open_tree_attr`
#[inline(always)]
fn open_tree<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let given = SystemCall::of(Task::current()?)?.arg(2) as u32;
    if given & (OPEN_TREE_CLONE | NEW_NAMESPACE) == 0 {
        return None;
    }
    made(call, mount_call::OPEN_TREE, MS_BIND | recursion(given), given & NEW_NAMESPACE != 0)
}

/// `long sys_fsmount(int fs_fd, unsigned int flags, unsigned int attr_flags)`
#[inline(always)]
fn fsmount<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let given = SystemCall::of(Task::current()?)?.arg(1) as u32;
    made(call, mount_call::FSMOUNT, 0, given & NEW_NAMESPACE != 0)
}

/// Notes the mount that a call has returned. One that is the root of a new namespace passes no
/// security hook, so it is reported from here.
#[inline(always)]
fn made<const TYPED: bool>(call: Call<TYPED>, by: u16, flags: u32, is_root: bool) -> Option<()> {
    let file = descriptors::file(Task::current()?, call.result().try_into().ok()?)?;
    let origin = Origin { flags: flags.into(), namespace: own_namespace() };
    if !is_root {
        let tree = Tree::at(Location::of_file(file)?.whole_mount())?;
        return DETACHED_MOUNTS.insert(tree.key(), origin, 0).ok();
    }
    let tree = Tree::of_namespace(file)?;
    let source = tree.source(origin);
    call.event(Kind::Mount)?.send_with(
        |payload| {
            *payload = Mount { flags, mode: inode::DIRECTORY.into(), call: by, ..Mount::default() }
        },
        #[inline(always)]
        |draft| {
            // An empty text reads as the path `/`.
            draft.empty_text();
            tree.describe(source, draft);
        },
    )
}

/// `long sys_mount_setattr(int dfd, const char *path, unsigned int flags, struct mount_attr *attr, size_t size)`
///
/// It has no security hook, so the name and the attributes are the caller's copies.
#[inline(always)]
fn mount_setattr<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    const AT_FDCWD: i32 = -100;
    /// Read-only, nosuid, nodev and noexec have the same bits in both interfaces.
    const SAME_BITS: u32 = 0xf;
    const PROPAGATION_OFFSET: u64 = 16;
    let task = Task::current()?;
    let system_call = SystemCall::of(task)?;
    let (directory, name, attributes) =
        (system_call.arg(0), system_call.arg(1), system_call.arg(3));
    let own = Untyped::new(as_number(task.follow(field!(TaskFs))?.address()))?;
    let start = Location::of_path(match directory as i32 {
        _ if read_user::<u8>(name) == b'/' => own.at(fact!(FsRoot)),
        AT_FDCWD => own.at(fact!(FsWorkingDirectory)),
        _ => descriptors::file(task, directory as u32)?.at(fact!(FilePath)),
    })?;
    // A mount that is still being prepared is reported when it is attached.
    if namespace_of(start.whole_mount()) != own_namespace() {
        return None;
    }
    let [set, cleared]: [u64; 2] = read_user(attributes);
    let changes =
        if set | cleared != 0 { MS_REMOUNT | MS_BIND | set as u32 & SAME_BITS } else { 0 };
    let propagation: u32 = read_user(attributes + PROPAGATION_OFFSET);
    let flags = changes | propagation | recursion(system_call.arg(2) as u32);
    let values =
        Mount { flags, value: call.result(), call: mount_call::MOUNT_SETATTR, ..Mount::default() };
    call.event(Kind::Mount)?.send_with(
        |payload| *payload = values,
        #[inline(always)]
        |draft| {
            draft.path(start);
            draft.string::<MAX_SOURCE>(Memory::User, name);
            draft.empty_text();
        },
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

/// `path_chroot(const struct path *path)`, which is called after every other check has passed
#[inline(always)]
fn chroot<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let root = Location::of_path(call.pointer(0)?)?;
    let of_mount: u64 = Untyped::new(root.whole_mount())?.get(field!(MountRoot));
    let is_mount_point = (of_mount == as_number(root.dentry.address())).into();
    let own = Location::of_path(Task::current()?.follow(field!(TaskFs))?.at(fact!(FsRoot)))?;
    let is_own_root = (own.mount == root.mount
        && as_number(own.dentry.address()) == as_number(root.dentry.address()))
    .into();
    call.event(Kind::Chroot)?.send_with(
        |payload| *payload = Chroot { is_mount_point, is_own_root },
        |draft| draft.path(root),
    )
}
