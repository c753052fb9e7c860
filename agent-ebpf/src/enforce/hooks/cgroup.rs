//! Moves of a process out of the cgroups that its policy selects.

use agent_common::access::AccessKind::LeaveCgroup;

use crate::bpf::settings::field;
use crate::bpf::verifier::as_number;
use crate::enforce::check::Decision;
use crate::enforce::entry::enforcing_programs;
use crate::enforce::path_cursor::RawLocation;
use crate::enforce::request::{AccessRequest, Accesses, is_restricted, tag};
use crate::enforce::runtime::{name_of, named};
use crate::enforce::selection::{Migration, keep_left_behind};
use crate::entry::call::Call;
use crate::kernel::inode::FMODE_WRITE;
use crate::kernel::location::Location;
use crate::kernel::ptr::{Ptr, Untyped};

enforcing_programs! {
    EnforceClone "enforce_clone" => clone, skip_if: is_plain_clone;
}

const CLONE_INTO_CGROUP: u64 = 1 << 33;
const CGROUP_MAGIC: u64 = 0x27_e0eb;
const CGROUP2_MAGIC: u64 = 0x6367_7270;

impl AccessRequest {
    /// Describes a move to `destination`, and keeps only the policies that don't select that
    /// cgroup.
    #[inline(always)]
    fn describe_move(&mut self, tag: u32, destination: u64) -> Accesses {
        const { assert!(size_of::<Migration>() <= size_of::<Self>()) };
        // The migration borrows the request's room, and both start with the selection.
        keep_left_behind(core::ptr::from_mut(self).cast(), destination);
        // SAFETY: the selection is still there.
        unsafe { Self::blank(self, tag) };
        Accesses::one(LeaveCgroup)
    }
}

/// Whether `file_open` opens a file of cgroupfs for writing, and a policy might mind.
#[inline(always)]
pub fn may_move<const TYPED: bool>(call: Call<TYPED>) -> bool {
    let Some(file) = call.pointer(0).filter(|_| is_restricted(LeaveCgroup)) else { return false };
    file.get::<u32>(field!(FileMode)) & FMODE_WRITE != 0 && is_on_cgroupfs(file)
}

/// The last part of `file_open`: checks an open for writing of a cgroup file that moves processes.
#[inline(always)]
pub fn open<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    if !may_move(call) {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let destination = destination_of(as_number(call.arg(0)));
            if destination == 0 {
                return None;
            }
            let accesses = request.describe_move(tag::<TYPED>(call.hook), destination);
            request.path = RawLocation::of(Location::of_file(call.pointer(0)?)?);
            Some(accesses)
        },
    )
}

#[inline(always)]
fn is_on_cgroupfs<const TYPED: bool>(file: Ptr<TYPED>) -> bool {
    let superblock =
        file.follow(field!(FileInode)).and_then(|it| it.follow(field!(InodeSuperblock)));
    superblock
        .is_some_and(|it| matches!(it.get(field!(SuperblockMagic)), CGROUP_MAGIC | CGROUP2_MAGIC))
}

/// Takes a `struct file` of cgroupfs. Returns the cgroup that a write to it moves to, or zero.
#[unsafe(no_mangle)]
#[inline(never)]
extern "C" fn destination_of(file: u64) -> u64 {
    const PROCESSES: u128 = named("cgroup.procs");
    const THREADS: u128 = named("cgroup.threads");
    const TASKS: u128 = named("tasks");
    let find = || {
        let file =
            Untyped::new(file).filter(|&it| matches!(name_of(it), PROCESSES | THREADS | TASKS))?;
        let node = file.follow(field!(FileInode))?.follow(field!(InodePrivate))?;
        Some(node.follow(field!(NodeParent))?.get(field!(NodePrivate)))
    };
    find().unwrap_or(0)
}

#[inline(always)]
fn is_plain_clone<const TYPED: bool>(call: Call<TYPED>) -> bool {
    call.arg(0) & CLONE_INTO_CGROUP == 0
}

/// `task_alloc(struct task_struct *task, u64 clone_flags)`, which isn't told the cgroup
#[inline(always)]
fn clone<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    if is_plain_clone(call) {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| Some(request.describe_move(tag::<TYPED>(call.hook), 0)),
    )
}
