//! Mounts, through `mount(2)` and through the new API.

use agent_common::access::{AccessKind, Key, MountOperation};

use crate::bpf::settings::field;
use crate::bpf::verifier::as_number;
use crate::enforce::check::Decision;
use crate::enforce::entry::enforcing_programs;
use crate::enforce::path_cursor::RawLocation;
use crate::enforce::request::{AccessRequest, Accesses, is_restricted};
use crate::entry::call::Call;
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::constants::{FUSE_MAGIC, MS_BIND, MS_MOVE, MS_REMOUNT};
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, Untyped};
use crate::kernel::task::Task;

enforcing_programs! {
    EnforceMount "enforce_mount" => mount;
    EnforceMoveMount "enforce_move_mount" => move_mount;
    EnforceSuperblock "enforce_superblock" => superblock;
    EnforceUmount "enforce_umount" => umount;
    EnforcePivot "enforce_pivot_root" => pivot_root;
}

/// Unbindable, private, slave and shared.
const MS_PROPAGATION: u32 = 0xf << 17;
const FS_REQUIRES_DEV: u32 = 1;
const MAX_TYPE_BYTES: u32 = 64;
/// The magic numbers of filesystems whose new mounts show no file that exists elsewhere.
const TMPFS: u64 = 0x0102_1994;
const RAMFS: u64 = 0x8584_58f6;
const DEVPTS: u64 = 0x1cd1;

impl AccessRequest {
    #[inline(always)]
    fn set_filesystem(&mut self, superblock: u64) -> Option<Untyped> {
        let kind = Untyped::new(as_number(superblock))?.follow(field!(SuperblockType))?;
        self.set_text(kind.get(field!(FilesystemName)), MAX_TYPE_BYTES);
        Some(kind)
    }

    #[inline(always)]
    fn describe_mount(
        &mut self,
        operation: MountOperation,
        flags: Option<u32>,
    ) -> Option<Accesses> {
        use MountOperation::{Bind, Move, Pivot};
        self.key = Key::mount(operation, flags);
        Some(
            self.access_if_rootless(matches!(operation, Bind | Move | Pivot))
                .and(AccessKind::Mount, true),
        )
    }

    /// The access of mounting in a user namespace, where anyone may mount, and so give a file a
    /// path that no rule names.
    #[inline(always)]
    fn access_if_rootless(&mut self, gives_new_paths: bool) -> Accesses {
        let creator = || {
            let namespace = Task::current()?.credentials()?.follow(field!(CredUserNamespace))?;
            (namespace.get::<u32>(field!(UserNamespaceLevel)) != 0)
                .then(|| namespace.get::<u32>(field!(UserNamespaceOwner)))
        };
        if is_restricted(AccessKind::RootlessMount)
            && gives_new_paths
            && let Some(creator) = creator()
        {
            self.key.0[0] |= if creator == 0 { 0 } else { Key::BY_USER };
            return Accesses::one(AccessKind::RootlessMount);
        }
        Accesses::NONE
    }

    /// Describes the mount calls that have no LSM hook but their check of `CAP_SYS_ADMIN`.
    #[inline(always)]
    pub fn describe_mount_call(&mut self, task: Task) -> Option<Accesses> {
        let call = SystemCall::of(task).filter(|_| !task.is_kernels_own())?;
        if call.is(CallName::OpenTree) {
            self.describe_mount(MountOperation::Bind, None)
        } else if call.is(CallName::ChangeMount) {
            self.describe_mount(MountOperation::Remount, None)
        } else {
            None
        }
    }
}

#[inline(always)]
fn superblock_of<const TYPED: bool>(location: Location<TYPED>) -> u64 {
    location.dentry.get(field!(DentrySuperblock))
}

/// `sb_mount(const char *dev_name, const struct path *path, const char *type, unsigned long flags, ...)`
#[inline(always)]
fn mount<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let (location, flags) = (Location::of_path(call.pointer(0)?)?, call.arg(2) as u32);
            request.path = RawLocation::of(location);
            // In the kernel's own order.
            let operation = match () {
                () if flags & MS_REMOUNT != 0 => MountOperation::Remount,
                () if flags & MS_BIND != 0 => MountOperation::Bind,
                () if flags & MS_PROPAGATION != 0 => MountOperation::Propagate,
                () if flags & MS_MOVE != 0 => MountOperation::Move,
                () => MountOperation::New,
            };
            match operation {
                MountOperation::New => request.set_text(call.arg(1), MAX_TYPE_BYTES),
                // The source is only a name as yet, so its type is unknown.
                MountOperation::Bind | MountOperation::Move => {}
                _ => drop(request.set_filesystem(superblock_of(location))),
            }
            request.describe_mount(operation, Some(flags))
        },
    )
}

/// `move_mount(const struct path *from_path, const struct path *to_path)`
#[inline(always)]
fn move_mount<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let from = Location::of_path(call.pointer(0)?)?;
            request.path = RawLocation::of(Location::of_path(call.pointer(1)?)?);
            request.set_filesystem(superblock_of(from));
            let parent: u64 = Untyped::new(from.whole_mount())?.get(field!(MountParent));
            let is_attached = parent != from.whole_mount();
            request.describe_mount(
                if is_attached { MountOperation::Move } else { MountOperation::New },
                None,
            )
        },
    )
}

/// `sb_kern_mount(struct super_block *sb)`, which every new mount passes once it has a superblock
#[inline(always)]
fn superblock<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let kind = request.set_filesystem(call.arg(0))?;
            // `mount(2)` has been checked with its target. A mount of the new API can be used
            // without ever getting one.
            let is_new_api = SystemCall::of(Task::current()?)?.is(CallName::ConfigureMount);
            request.key = Key::mount(MountOperation::New, None);
            let magic: u64 = call.pointer(0)?.get(field!(SuperblockMagic));
            let accesses =
                request.access_if_rootless(!matches!(magic, TMPFS | RAMFS | DEVPTS | FUSE_MAGIC));
            let needs_device = kind.get::<u32>(field!(FilesystemFlags)) & FS_REQUIRES_DEV != 0;
            Some(
                accesses
                    .and(AccessKind::Mount, is_new_api)
                    .and(AccessKind::MountBlockDevice, needs_device),
            )
        },
    )
}

#[inline(always)]
fn of_existing<const TYPED: bool>(
    call: Call<TYPED>,
    location: Location<TYPED>,
    operation: MountOperation,
) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            request.path = RawLocation::of(location);
            request.set_filesystem(superblock_of(location));
            request.describe_mount(operation, Some(0))
        },
    )
}

/// `sb_umount(struct vfsmount *mnt, int flags)`
#[inline(always)]
fn umount<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let mount: Ptr<TYPED> = call.pointer(0)?;
    let root =
        Location { mount: as_number(mount.address()), dentry: mount.follow(field!(VfsRoot))? };
    of_existing(call, root, MountOperation::Unmount)
}

/// `sb_pivotroot(const struct path *old_path, const struct path *new_path)`
#[inline(always)]
fn pivot_root<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    of_existing(call, Location::of_path(call.pointer(0)?)?, MountOperation::Pivot)
}
