//! Opens and writes. These hooks run all the time, so they leave as early as they can.

use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use agent_common::path_filter::PathFilter;
use agent_common::payloads::{FileCall, OPEN_CREATED};

use super::file::send;
use crate::bpf::settings::{self, fact};
use crate::entry::call::{Call, plain_result, programs};
use crate::entry::event::Event;
use crate::filters::path_filter::may_match;
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::constants::MAY_WRITE;
use crate::kernel::inode::{self, FMODE_CREATED, FMODE_WRITE, mode_of};
use crate::kernel::location::Location;
use crate::records::awaited::NOTHING;

programs! {
    security FileCreate "file_create" => create;
    security FileOpen "file_open" => open;
    security FileWrite "file_write" => write;
    entering Sysctl "sysctl" => sysctl;
    returning SysctlResult "sysctl_result" => |call| plain_result(call, Kind::Sysctl);
}

const WRITTEN_BYTES_KEPT: usize = 256;

/// `file_open(struct file *file)`
///
/// `inode_create` would also fire for an existing file that isn't in the dentry cache, and has no
/// mount. This hook sees only files that really came into being, so it needs no return probe.
#[inline(always)]
fn create<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let file = call.pointer(0)?;
    if file.get::<u32>(fact!(FileMode)) & FMODE_CREATED == 0 {
        return None;
    }
    let (node, location) = (file.follow(fact!(FileInode))?, Location::of_file(file)?);
    let values = FileCall {
        mode: node.get::<u16>(fact!(InodeMode)).into(),
        identity: inode::identity(node),
        ..FileCall::default()
    };
    send(call.event(Kind::FileCreate)?, location, values, |_| {})
}

/// `file_open(struct file *file)`
#[inline(always)]
fn open<const TYPED: bool>(call: Call<TYPED>) -> Option<Hook> {
    let created = if settings::opens_report_creates() { create(call) } else { None };
    let opened = report_open(call);
    opened.map(|()| Hook::FileOpen).or(created.map(|()| Hook::FileCreate))
}

#[inline(always)]
fn report_open<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let file = call.pointer(0)?;
    let is_for_writing = file.get::<u32>(fact!(FileMode)) & FMODE_WRITE != 0;
    let start =
        |filter: &PathFilter| if is_for_writing { filter.write_opens } else { filter.opens };
    if !may_match(file.at(fact!(FilePath)), start)? {
        return None;
    }
    let location = Location::of_visible_file(file)?;
    let is_created = file.get::<u32>(fact!(FileMode)) & FMODE_CREATED != 0;
    let values = FileCall {
        mode: mode_of(file)?.into(),
        amount: file.get::<u32>(fact!(FileFlags)) | if is_created { OPEN_CREATED } else { 0 },
        ..FileCall::default()
    };
    send(call.event(Kind::FileOpen)?, location, values, |_| {})
}

/// `file_permission(struct file *file, int mask)`
#[inline(always)]
fn write<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    if call.arg(1) & MAY_WRITE == 0 {
        return None;
    }
    let file = call.pointer(0)?;
    // Writes to terminals and pipes are left out, or printing an event would cause another.
    let is_stored =
        matches!(mode_of(file)? & inode::TYPE_BITS, inode::REGULAR | inode::BLOCK_DEVICE);
    if !is_stored || !may_match(file.at(fact!(FilePath)), |filter| filter.writes)? {
        return None;
    }
    let location = Location::of_visible_file(file)?;
    send_write(call.event(Kind::FileWrite)?, location)
}

/// `proc_sys_write(struct kiocb *iocb, struct iov_iter *iter)`
#[inline(always)]
fn sysctl<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let location = Location::of_file(call.pointer(0)?.follow(fact!(KiocbFile))?)?;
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
