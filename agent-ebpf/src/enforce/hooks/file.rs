//! Opens, mappings, and changes to names and attributes.

use agent_common::access::AccessKind::{
    self, Append, AppendToNew, ChmodExecutable, ChmodSetId, Create, MapExecutable, MoveFile,
    MoveFolder, MoveFolderIn, OpenBlockDevice, Read, Write,
};

use super::cgroup;
use crate::bpf::settings::{fact, field};
use crate::bpf::verifier::as_number;
use crate::enforce::check::Decision;
use crate::enforce::entry::{enforcing_programs, runs_at_function};
use crate::enforce::fast_path;
use crate::enforce::path_cursor::RawLocation;
use crate::enforce::request::{AccessRequest, Accesses, flag};
use crate::enforce::selection::{NO_POLICY, SEVERAL_POLICIES, only_policy};
use crate::entry::call::Call;
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::constants::RENAME_EXCHANGE;
use crate::kernel::inode::{self, FMODE_CREATED, FMODE_READ, FMODE_WRITE};
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, Untyped};
use crate::kernel::task::Task;

enforcing_programs! {
    EnforceOpen "enforce_open" => open, skip_if: is_plain_open;
    EnforceMknod "enforce_mknod" => |call| change_name(call, Create);
    EnforceMkdir "enforce_mkdir" => |call| change_name(call, Write);
    EnforceSymlink "enforce_symlink" => |call| change_name(call, Write);
    EnforceUnlink "enforce_unlink" => |call| change_name(call, Write);
    EnforceRmdir "enforce_rmdir" => |call| change_name(call, Write);
    EnforceLink "enforce_link" => |call| rename(call, false);
    EnforceRename "enforce_rename" => |call: Call<_>| rename(call, call.arg(3) & RENAME_EXCHANGE != 0);
    EnforceTruncate "enforce_truncate" => |call: Call<_>| truncate(call, call.pointer(0)?);
    EnforceFtruncate "enforce_ftruncate" => |call: Call<_>| truncate(call, call.pointer(0)?.at(fact!(FilePath)));
    EnforceChmod "enforce_chmod" => chmod;
    EnforceChown "enforce_chown" => |call: Call<_>| change(call, call.pointer(0)?, Accesses::one(Write));
    EnforceMap "enforce_map" => map, skip_if: is_plain_map;
    EnforceProtect "enforce_protect" => protect, skip_if: is_plain_protection;
    EnforceReceive "enforce_receive" => receive;
}

const O_TRUNC: u32 = 0o1000;
pub const O_APPEND: u32 = 0o2000;
/// In `f_flags`: the file is opened to be run.
const FOR_EXEC: u32 = 0x20;
const PROT_READ: u64 = 1;
const PROT_EXEC: u64 = 4;
const MAP_SHARED: u64 = 1;

/// `file_open(struct file *file)`
#[inline(always)]
fn open<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let decision = AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let file = call.pointer(0)?;
            request.path = RawLocation::of(Location::of_visible_file(file)?);
            let (mode, flags): (u32, u32) =
                (file.get(field!(FileMode)), file.get(field!(FileFlags)));
            if flags & FOR_EXEC != 0 {
                request.flags |= flag::IS_EXEC;
            }
            let mut accesses = device_access(file)?;
            if mode & FMODE_WRITE != 0 || flags & O_TRUNC != 0 {
                let (is_new, appends) = (mode & FMODE_CREATED != 0, flags & O_APPEND != 0);
                let overwrites = !appends || flags & O_TRUNC != 0;
                accesses = accesses.and(if is_new { AppendToNew } else { Append }, appends);
                accesses = accesses.and(Write, overwrites && !is_new);
            }
            Some(accesses.and(Read, mode & FMODE_READ != 0))
        },
    );
    if decision == Some(true) { decision } else { cgroup::open(call).or(decision) }
}

/// `file_receive(struct file *file)`, for `SCM_RIGHTS` and `pidfd_getfd`. It counts as an open.
#[inline(always)]
fn receive<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let file = call.pointer(0)?;
            request.path = RawLocation::of(Location::of_visible_file(file)?);
            let (mode, flags): (u32, u32) =
                (file.get(field!(FileMode)), file.get(field!(FileFlags)));
            let mut accesses = device_access(file)?;
            if mode & FMODE_WRITE != 0 {
                accesses = accesses.and(if flags & O_APPEND != 0 { Append } else { Write }, true);
            }
            Some(accesses.and(Read, mode & FMODE_READ != 0))
        },
    )
}

/// Whether no policy selects the task, or only one, which surely allows the open.
#[inline(always)]
fn is_plain_open(call: Call<true>) -> bool {
    let Some(task) = Task::current() else { return true };
    match only_policy(task) {
        NO_POLICY => true,
        SEVERAL_POLICIES => false,
        policy => is_plainly_allowed(call, task, policy) == Some(true) && !cgroup::may_move(call),
    }
}

/// The fast path, for an open that only reads or only overwrites.
#[inline(always)]
fn is_plainly_allowed(call: Call<true>, task: Task, policy: u16) -> Option<bool> {
    let file = call.pointer(0)?;
    let (mode, flags): (u32, u32) = (file.get(field!(FileMode)), file.get(field!(FileFlags)));
    let access = match mode & (FMODE_READ | FMODE_WRITE) {
        FMODE_READ if flags & O_TRUNC == 0 => Read,
        FMODE_WRITE if flags & O_APPEND == 0 => Write,
        _ => return None,
    };
    if device_access(file)?.0 != 0 {
        return None;
    }
    let path = file.at(fact!(FilePath));
    Some(fast_path::surely_allows(policy, access as u64, path, task))
}

#[inline(always)]
fn device_access<const TYPED: bool>(file: Ptr<TYPED>) -> Option<Accesses> {
    let accesses = Accesses::one(OpenBlockDevice);
    let is_irrelevant =
        accesses.0 == 0 || inode::mode_of(file)? & inode::TYPE_BITS != inode::BLOCK_DEVICE;
    Some(if is_irrelevant { Accesses::NONE } else { accesses })
}

/// `path_unlink(const struct path *dir, struct dentry *dentry)`, and its like
#[inline(always)]
fn change_name<const TYPED: bool>(call: Call<TYPED>, access: AccessKind) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            request.path =
                RawLocation::of(Location::in_directory(call.pointer(0)?, call.pointer(1)?));
            Some(Accesses::one(access))
        },
    )
}

/// `path_rename` and `path_link`. Both names are on one mount.
#[inline(always)]
fn rename<const TYPED: bool>(call: Call<TYPED>, is_exchange: bool) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let new = Location::in_directory(call.pointer(0)?, call.pointer(1)?);
            let old = new.beside(call.pointer(2)?);
            (request.path, request.old_path) = (RawLocation::of(new), RawLocation::of(old));
            let is_directory = |location: Location<TYPED>| {
                let inode = location.dentry.follow(field!(DentryInode));
                inode.is_some_and(|it| {
                    it.get::<u16>(field!(InodeMode)) & inode::TYPE_BITS == inode::DIRECTORY
                })
            };
            let mut accesses = if is_directory(old) {
                Accesses::one(MoveFolderIn).and_of_old(MoveFolder, true)
            } else {
                Accesses::NONE.and_of_old(MoveFile, true)
            };
            if is_exchange {
                accesses = if is_directory(new) {
                    accesses.and_of_old(MoveFolderIn, true).and(MoveFolder, true)
                } else {
                    accesses.and(MoveFile, true)
                };
            }
            Some(accesses.and_of_old(Write, true).and(Write, true))
        },
    )
}

/// Checks those accesses to the file at a `struct path`, unless it has no name, like a pipe or a
/// memfd.
#[inline(always)]
pub fn change<const TYPED: bool>(
    call: Call<TYPED>,
    path: Ptr<TYPED>,
    accesses: Accesses,
) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            request.path = RawLocation::of(Location::of_path(path).filter(|it| it.is_in_a_tree())?);
            Some(accesses)
        },
    )
}

/// `path_truncate(const struct path *path)`, and `file_truncate(struct file *file)`
#[inline(always)]
fn truncate<const TYPED: bool>(call: Call<TYPED>, path: Ptr<TYPED>) -> Decision {
    // An open with `O_TRUNC` has just been checked as a write.
    let task = Task::current()?;
    if !task.is_kernels_own() && SystemCall::of(task)?.is(CallName::Open) {
        return None;
    }
    change(call, path, Accesses::one(Write))
}

/// `path_chmod(const struct path *path, umode_t mode)`
#[inline(always)]
fn chmod<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let (location, mode) = (Location::of_path(call.pointer(0)?)?, call.arg(1));
            request.path = RawLocation::of(location);
            let accesses = Accesses::NONE.and(ChmodExecutable, mode & 0o111 != 0);
            Some(accesses.and(ChmodSetId, mode & 0o6000 != 0).and(Write, location.is_in_a_tree()))
        },
    )
}

/// Whether a mapping is for neither code nor sharing.
#[inline(always)]
fn is_plain_map(call: Call<true>) -> bool {
    !is_executable_map(call) && call.arg(2) & MAP_SHARED == 0
}

#[inline(always)]
fn is_executable_map<const TYPED: bool>(call: Call<TYPED>) -> bool {
    call.arg(1) & PROT_EXEC != 0
        || (runs_at_function::<TYPED>()
            && call.arg(1) & PROT_READ != 0
            && reading_implies_exec(as_number(call.arg(0))) != 0)
}

/// Non-zero if the task's personality makes a readable mapping of that `struct file` executable.
/// The LSM hook is given a protection that includes this already.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn reading_implies_exec(file: u64) -> u32 {
    const READ_IMPLIES_EXEC: u32 = 0x40_0000;
    const MNT_NOEXEC: u32 = 4;
    const SB_I_NOEXEC: u32 = 2;
    let may_run = || {
        Task::current()
            .filter(|it| it.0.get::<u32>(field!(TaskPersonality)) & READ_IMPLIES_EXEC != 0)?;
        let mount = Untyped::new(file)?.follow(fact!(FilePath) + fact!(PathMount))?;
        let flags: u32 = mount.follow(field!(VfsSuperblock))?.get(field!(SuperblockInternalFlags));
        Some(mount.get::<u32>(field!(VfsFlags)) & MNT_NOEXEC == 0 && flags & SB_I_NOEXEC == 0)
    };
    may_run().unwrap_or(false).into()
}

#[inline(always)]
fn is_plain_protection(call: Call<true>) -> bool {
    call.arg(1) & PROT_EXEC == 0
}

/// `mmap_file(struct file *file, unsigned long prot, unsigned long flags)`
#[inline(always)]
fn map<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let (runs, is_shared) = (is_executable_map(call), call.arg(2) & MAP_SHARED != 0);
    let file = call.pointer(0).filter(|_| runs || is_shared)?;
    // The task's own executable was checked at its exec.
    let program = Task::current()?.executable().map_or(0, |it| as_number(it.address()));
    let is_code = runs && program != as_number(file.address());
    if !is_code && !is_shared {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let location = Location::of_file(file)?;
            request.path = RawLocation::of(location);
            // A shared mapping can be made writable later.
            let writes = is_shared && file.get::<u32>(field!(FileMode)) & FMODE_WRITE != 0;
            let accesses = if is_code { request.accesses_of_code(file) } else { Accesses::NONE };
            Some(accesses.and(Write, writes && location.is_in_a_tree()).and(MapExecutable, is_code))
        },
    )
}

/// `file_mprotect(struct vm_area_struct *vma, unsigned long prot)`
#[inline(always)]
fn protect<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let file =
        call.pointer(0).filter(|_| call.arg(1) & PROT_EXEC != 0)?.follow(field!(AreaFile))?;
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            request.path = RawLocation::of(Location::of_file(file)?);
            Some(request.accesses_of_code(file))
        },
    )
}
