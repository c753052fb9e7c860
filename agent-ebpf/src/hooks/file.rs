//! Changes to a file's names, mode, owner and size.

use agent_common::kind::Kind;
use agent_common::payloads::FileCall;
use agent_common::records::MAX_PATH;

use crate::bpf::settings::{fact, field};
use crate::entry::call::{Call, plain_result, programs};
use crate::entry::event::Event;
use crate::filters::path_filter::{may_match, may_match_on, watches_all_removals};
use crate::kernel::arch::{CallName, SystemCall};
use crate::kernel::constants::RENAME_EXCHANGE;
use crate::kernel::inode::{SYMLINK, TYPE_BITS, mode_at};
use crate::kernel::location::Location;
use crate::kernel::ptr::Ptr;
use crate::kernel::task::Task;
use crate::records::awaited::{NOTHING, may_await};
use crate::records::draft::{Draft, Memory, SMALL};

programs! {
    security Mknod "mknod" => mknod, only_if: is_mknod;
    returning MknodResult "mknod_result" => |call| plain_result(call, Kind::FileCreate);
    security FileUnlink "file_unlink" => |call| removal(call, Kind::FileUnlink), only_if: is_watched_name;
    returning UnlinkResult "unlink_result" => |call| plain_result(call, Kind::FileUnlink), only_if: |_| may_await(Kind::FileUnlink);
    security FileRmdir "file_rmdir" => |call| removal(call, Kind::FileRmdir);
    returning RmdirResult "rmdir_result" => |call| plain_result(call, Kind::FileRmdir);
    security FileRename "file_rename" => rename;
    returning RenameResult "rename_result" => |call| plain_result(call, Kind::FileRename);
    security FileLink "file_link" => link;
    returning LinkResult "link_result" => |call| plain_result(call, Kind::FileLink);
    security FileSymlink "file_symlink" => symlink;
    returning SymlinkResult "symlink_result" => |call| plain_result(call, Kind::FileSymlink);
    security FileChmod "file_chmod" => chmod;
    returning ChmodResult "chmod_result" => |call| plain_result(call, Kind::FileChmod);
    security FileChown "file_chown" => chown;
    returning ChownResult "chown_result" => |call| plain_result(call, Kind::FileChown);
    security FileTruncate "file_truncate" => path_truncate;
    security Ftruncate "ftruncate" => file_truncate;
    returning TruncateResult "truncate_result" => |call| plain_result(call, Kind::FileTruncate), only_if: |_| may_await(Kind::FileTruncate);
}

/// The filesystem's name for its device.
#[inline(always)]
pub fn device_of<const TYPED: bool>(location: Location<TYPED>) -> [u64; 2] {
    let block = location.dentry.follow(field!(DentrySuperblock));
    block.map_or([0; 2], |block| block.short_text(fact!(SuperblockId)))
}

/// Sends an event about the file at `location`. `more` may add a second text.
#[inline(always)]
pub fn send<const TYPED: bool>(
    event: Event,
    location: Location<TYPED>,
    values: FileCall,
    more: impl FnOnce(&mut Draft<SMALL>),
) -> Option<()> {
    event.send_with(
        #[inline(always)]
        |payload: &mut FileCall| *payload = FileCall { device: device_of(location), ..values },
        #[inline(always)]
        |draft| {
            draft.path(location);
            more(draft);
        },
    )
}

/// Sends an event with one path, whose result follows.
#[inline(always)]
fn attempt<const TYPED: bool>(
    call: Call<TYPED>,
    kind: Kind,
    location: Location<TYPED>,
    values: FileCall,
) -> Option<()> {
    send(call.event(kind)?.awaiting(NOTHING), location, values, |_| {})
}

#[inline(always)]
fn with_mode(mode: u64) -> FileCall {
    FileCall { mode: (mode as u16).into(), ..FileCall::default() }
}

/// The location given by a directory's path at argument `index`, and the dentry in the next
/// argument.
#[inline(always)]
fn named<const TYPED: bool>(call: Call<TYPED>, index: usize) -> Option<Location<TYPED>> {
    Some(Location::in_directory(call.pointer(index)?, call.pointer(index + 1)?))
}

/// Opens pass through `path_mknod` too, and `file_create` reports those.
#[inline(always)]
fn is_mknod<const TYPED: bool>(_: Call<TYPED>) -> bool {
    Task::current().and_then(SystemCall::of).is_some_and(|it| it.is(CallName::Mknod))
}

/// `path_mknod(const struct path *dir, struct dentry *dentry, umode_t mode, unsigned int dev)`
#[inline(always)]
fn mknod<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    attempt(call, Kind::FileCreate, named(call, 0)?, with_mode(call.arg(2)))
}

/// Whether the name that is to be unlinked may be a watched one.
#[inline(always)]
fn is_watched_name<const TYPED: bool>(call: Call<TYPED>) -> bool {
    watches_all_removals()
        || call.pointer(0).zip(call.pointer(1)).is_some_and(
            #[inline(always)]
            |(directory, dentry)| {
                let location = Location::in_directory(directory, dentry);
                may_match_on(directory, location, |filter| filter.removals) == Some(true)
            },
        )
}

/// `path_unlink(const struct path *dir, struct dentry *dentry)`, and `path_rmdir`
#[inline(always)]
fn removal<const TYPED: bool>(call: Call<TYPED>, kind: Kind) -> Option<()> {
    attempt(call, kind, named(call, 0)?, FileCall::default())
}

/// `path_rename(const struct path *old_dir, struct dentry *old_dentry, const struct path *new_dir, struct dentry *new_dentry, unsigned int flags)`
#[inline(always)]
fn rename<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let (old, new) = (named(call, 0)?, named(call, 2)?);
    let swapped = if call.arg(4) & RENAME_EXCHANGE != 0 { mode_at(new.dentry) } else { 0 };
    let values = FileCall { mode: mode_at(old.dentry), amount: swapped, ..FileCall::default() };
    send(call.event(Kind::FileRename)?.awaiting(NOTHING), new, values, |draft| draft.path(old))
}

/// `path_link(struct dentry *old_dentry, const struct path *new_dir, struct dentry *new_dentry)`
#[inline(always)]
fn link<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let new = named(call, 1)?;
    let old = new.beside(call.pointer(0)?);
    let values = with_mode(mode_at(old.dentry).into());
    send(call.event(Kind::FileLink)?.awaiting(NOTHING), new, values, |draft| draft.path(old))
}

/// `path_symlink(const struct path *dir, struct dentry *dentry, const char *old_name)`
#[inline(always)]
fn symlink<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let (location, content) = (named(call, 0)?, call.arg(2));
    let event = call.event(Kind::FileSymlink)?.awaiting(NOTHING);
    send(event, location, with_mode(SYMLINK.into()), |draft| {
        draft.string::<MAX_PATH>(Memory::Kernel, content)
    })
}

/// `path_chmod(const struct path *path, umode_t mode)`
#[inline(always)]
fn chmod<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let location = Location::of_path(call.pointer(0)?)?;
    let kind = u64::from(mode_at(location.dentry)) & u64::from(TYPE_BITS);
    attempt(call, Kind::FileChmod, location, with_mode(kind | call.arg(1) & 0o7777))
}

/// `path_chown(const struct path *path, kuid_t uid, kgid_t gid)`
#[inline(always)]
fn chown<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    let owner =
        FileCall { uid: call.arg(1) as u32, gid: call.arg(2) as u32, ..FileCall::default() };
    attempt(call, Kind::FileChown, Location::of_path(call.pointer(0)?)?, owner)
}

/// `path_truncate(const struct path *path)`
#[inline(always)]
fn path_truncate<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    truncation(call, call.pointer(0)?)
}

/// `file_truncate(struct file *file)`, which took over `ftruncate` and `O_TRUNC` in Linux 6.2
#[inline(always)]
fn file_truncate<const TYPED: bool>(call: Call<TYPED>) -> Option<()> {
    truncation(call, call.pointer(0)?.at(fact!(FilePath)))
}

#[inline(always)]
fn truncation<const TYPED: bool>(call: Call<TYPED>, path: Ptr<TYPED>) -> Option<()> {
    if !may_match(path, |filter| filter.removals)? {
        return None;
    }
    attempt(call, Kind::FileTruncate, Location::of_path(path)?, FileCall::default())
}
