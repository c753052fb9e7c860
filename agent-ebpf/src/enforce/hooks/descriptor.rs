//! What is done with an open file: overwriting one that is open for appending, and splicing.
//!
//! `file_permission` runs for every read and write, and is told neither the system call nor its
//! flags. So it is attached only for the rules that need it, and looks at the system call itself.

use agent_common::access::AccessKind::{Splice, StopAppending};
use agent_common::facts::Fact;

use super::file::{O_APPEND, change};
use crate::bpf::settings::{self, fact, field};
use crate::enforce::check::Decision;
use crate::enforce::entry::enforcing_programs;
use crate::enforce::path_cursor::RawLocation;
use crate::enforce::request::{AccessRequest, Accesses, flag};
use crate::entry::call::Call;
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::constants::MAY_WRITE;
use crate::kernel::location::Location;
use crate::kernel::task::Task;
use crate::kernel::uring::UringRequest;
use crate::kernel::{descriptors, inode};

enforcing_programs! {
    EnforceFcntl "enforce_fcntl" => fcntl;
    EnforceOverwrite "enforce_overwrite" => overwrite, skip_if: is_plain_write;
    EnforceSplice "enforce_splice" => splice, skip_if: is_plain_read, invalid_if: should_copy_instead;
}

const F_SETFL: u32 = 4;
const MAY_READ: u64 = 4;
const FALLOC_FL_KEEP_SIZE: u32 = 1;
const RWF_NOAPPEND: u64 = 0x20;

/// `file_fcntl(struct file *file, unsigned int cmd, unsigned long arg)`
#[inline(always)]
fn fcntl<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    let is_setting = call.arg(1) as u32 == F_SETFL && call.arg(2) as u32 & O_APPEND == 0;
    let file = call.pointer(0).filter(|_| is_setting)?;
    if file.get::<u32>(field!(FileFlags)) & O_APPEND == 0 {
        return None;
    }
    change(call, file.at(fact!(FilePath)), Accesses::one(StopAppending))
}

/// Whether it is anything but a write that might get round `O_APPEND`.
#[inline(always)]
fn is_plain_write<const TYPED: bool>(call: Call<TYPED>) -> bool {
    call.arg(1) & MAY_WRITE == 0
        || call.pointer(0).is_none_or(|file| file.get::<u32>(field!(FileFlags)) & O_APPEND == 0)
        || !Task::current().is_some_and(may_overwrite)
}

/// Whether the current call may write elsewhere than at the file's end. It may if its flags can't
/// be seen.
#[inline(never)]
fn may_overwrite(task: Task) -> bool {
    let changes_content = |mode: u32| mode & !FALLOC_FL_KEEP_SIZE != 0;
    if task.is_kernels_own() {
        return UringRequest::of(task).is_none_or(|request| {
            request.fallocate_mode().map_or_else(|| !request.appends(), changes_content)
        });
    }
    let Some(call) = SystemCall::of(task) else { return false };
    if call.is(CallName::Write) || call.is(CallName::WriteVector) {
        false
    } else if call.is(CallName::WriteWithFlags) {
        call.write_flags() & RWF_NOAPPEND != 0
    } else if call.is(CallName::Fallocate) {
        changes_content(call.arg(1) as u32)
    } else {
        // io_uring also issues requests on the way out of other calls.
        call.is(CallName::SubmitAio)
            || (settings::has(Fact::TaskUring) && task.follow(field!(TaskUring)).is_some())
    }
}

/// `file_permission(struct file *file, int mask)`
#[inline(always)]
fn overwrite<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    if !TYPED && is_plain_write(call) {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            let file = call.pointer(0)?;
            request.path = RawLocation::of(Location::of_visible_file(file)?);
            let is_regular = inode::mode_of(file)? & inode::TYPE_BITS == inode::REGULAR;
            Some(Accesses::NONE.and(StopAppending, is_regular))
        },
    )
}

#[derive(Clone, Copy, PartialEq)]
enum Splicing {
    No,
    Yes,
    /// A `sendfile` to what is no pipe yet. The kernel looks that up after the hook, and another
    /// thread could put a pipe there.
    Perhaps,
}

#[inline(never)]
fn splicing(task: Task) -> Splicing {
    let find = || {
        if task.is_kernels_own() {
            return UringRequest::of(task)?.is_splice().then_some(Splicing::Yes);
        }
        let call = SystemCall::of(task)?;
        if !call.is(CallName::SendFile) {
            return call.is(CallName::Splice).then_some(Splicing::Yes);
        }
        // Read this first: a table that isn't shared by now can't change during the call.
        let is_shared = task.follow(field!(TaskFiles))?.get::<u32>(field!(FilesUsers)) > 1;
        let mode = descriptors::file(task, call.arg(0) as u32).and_then(inode::mode_of);
        if mode.is_some_and(|mode| mode & inode::TYPE_BITS == inode::FIFO) {
            return Some(Splicing::Yes);
        }
        is_shared.then_some(Splicing::Perhaps)
    };
    find().unwrap_or(Splicing::No)
}

/// Whether it is anything but the reading side of a splice.
#[inline(always)]
fn is_plain_read<const TYPED: bool>(call: Call<TYPED>) -> bool {
    call.arg(0) & MAY_READ == 0 || Task::current().is_none_or(|task| splicing(task) == Splicing::No)
}

/// Whether the call is probably an ordinary `sendfile`. It is then denied with `EINVAL`, at which
/// programs fall back to reading and writing.
#[inline(always)]
fn should_copy_instead() -> bool {
    Task::current().is_some_and(|task| splicing(task) == Splicing::Perhaps)
}

/// `file_permission(struct file *file, int mask)`
#[inline(always)]
fn splice<const TYPED: bool>(call: Call<TYPED>) -> Decision {
    if !TYPED && is_plain_read(call) {
        return None;
    }
    AccessRequest::check(
        call,
        #[inline(always)]
        |request| {
            request.flags |= if should_copy_instead() { flag::IS_QUIET } else { 0 };
            Some(Accesses::one(Splice))
        },
    )
}
