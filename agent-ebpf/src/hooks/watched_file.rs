//! Opens and writes. These hooks run all the time, so they leave as early as they can.

use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use agent_common::path_filter::PathFilter;
use agent_common::payloads::{FileCall, OPEN_CREATED};

use super::file::send;
use crate::bpf::settings::{self, fact, field};
use crate::entry::call::{Call, plain_result, programs};
use crate::entry::event::Event;
use crate::filters::path_filter::{may_match, may_match_inline};
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::constants::MAY_WRITE;
use crate::kernel::inode::{self, FMODE_CREATED, FMODE_WRITE, mode_of};
use crate::kernel::location::Location;
use crate::records::awaited::NOTHING;

programs! {
    security FileCreate "file_create" => create, only_if: is_created;
    security FileOpen "file_open" => open, only_if: may_concern;
    security FileWrite "file_write" => write, only_if: is_watched_write;
    entering Sysctl "sysctl" => sysctl;
    returning SysctlResult "sysctl_result" => |call| plain_result(call, Kind::Sysctl);
}

const WRITTEN_BYTES_KEPT: usize = 256;

#[inline(always)]
fn is_created<const TYPED: bool>(call: Call<TYPED>) -> bool {
    call.pointer(0).is_some_and(|file| file.get::<u32>(field!(FileMode)) & FMODE_CREATED != 0)
}

/// `file_open(struct file *file)`
///
/// `inode_create` would also fire for an existing file that isn't in the dentry cache, and has no
/// mount. This hook sees only files that really came into being, so it needs no return probe.
#[inline(always)]
fn create<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let file = call.pointer(0)?;
    let (node, location) = (file.follow(field!(FileInode))?, Location::of_file(file)?);
    let values = FileCall {
        mode: node.get::<u16>(field!(InodeMode)).into(),
        identity: inode::identity(node),
        ..FileCall::default()
    };
    send(call.event(Kind::FileCreate)?, location, values, |_| {})
}

/// The filter's state to start in, for a file that was opened in that mode.
#[inline(always)]
fn patterns_of(mode: u32) -> impl FnOnce(&PathFilter) -> u64 {
    move |filter| if mode & FMODE_WRITE != 0 { filter.write_opens } else { filter.opens }
}

#[inline(always)]
fn is_watched_open<const TYPED: bool>(call: Call<TYPED>) -> bool {
    let Some(file) = call.pointer(0) else { return false };
    may_match(file.at(fact!(FilePath)), patterns_of(file.get(field!(FileMode)))) == Some(true)
}

#[inline(always)]
fn may_concern<const TYPED: bool>(call: Call<TYPED>) -> bool {
    let Some(file) = call.pointer(0) else { return false };
    let mode: u32 = file.get(field!(FileMode));
    (mode & FMODE_CREATED != 0 && settings::opens_report_creates())
        || may_match_inline(file.at(fact!(FilePath)), patterns_of(mode)) == Some(true)
}

/// `file_open(struct file *file)`
#[inline(always)]
fn open<const TYPED: bool>(call: Call<TYPED>) -> Option<Hook> {
    let mut created = None;
    if settings::opens_report_creates() && is_created(call) {
        created = create(call).map(|()| Hook::FileCreate);
        if !is_watched_open(call) {
            return created;
        }
    }
    report_open(call).map(|()| Hook::FileOpen).or(created)
}

#[inline(always)]
fn report_open<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let file = call.pointer(0)?;
    let location = Location::of_visible_file(file)?;
    let created = if is_created(call) { OPEN_CREATED } else { 0 };
    let values = FileCall {
        mode: mode_of(file)?.into(),
        amount: file.get::<u32>(field!(FileFlags)) | created,
        ..FileCall::default()
    };
    send(call.event(Kind::FileOpen)?, location, values, |_| {})
}

#[inline(always)]
fn is_watched_write<const TYPED: bool>(call: Call<TYPED>) -> bool {
    let Some(file) = call.pointer(0).filter(|_| call.arg(1) & MAY_WRITE != 0) else { return false };
    // Writes to terminals and pipes are left out, or printing an event would cause another.
    let kind = mode_of(file).unwrap_or(0) & inode::TYPE_BITS;
    matches!(kind, inode::REGULAR | inode::BLOCK_DEVICE)
        && may_match(file.at(fact!(FilePath)), |filter| filter.writes) == Some(true)
}

/// `file_permission(struct file *file, int mask)`
#[inline(always)]
fn write<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let location = Location::of_visible_file(call.pointer(0)?)?;
    send_write(call.event(Kind::FileWrite)?, location)
}

/// `proc_sys_write(struct kiocb *iocb, struct iov_iter *iter)`
#[inline(always)]
fn sysctl<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let location = Location::of_file(call.pointer(0)?.follow(field!(KiocbFile))?)?;
    send_write(call.event(Kind::Sysctl)?.awaiting(NOTHING), location)
}

#[inline(always)]
fn send_write<const TYPED: bool>(event: Event, location: Location<TYPED>) -> Option<()> {
    // The hook isn't given the data. A plain write has it in the saved registers.
    let system_call = SystemCall::of(event.task)?;
    let is_plain = system_call.is(CallName::Write) && !event.task.is_kernels_own();
    let (data, bytes) = if is_plain { (system_call.arg(1), system_call.arg(2)) } else { (0, 0) };
    let values = FileCall { amount: bytes as u32, ..FileCall::default() };
    send(event, location, values, |draft| {
        draft.user_bytes::<WRITTEN_BYTES_KEPT>(data, bytes as usize)
    })
}
