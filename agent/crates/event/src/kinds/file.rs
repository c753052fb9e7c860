//! Events about files and mounts, and the fields of a path that other events have too.

use agent_common::access::{AccessKind, MountOperation};
use agent_common::kind::Kind::{
    self, Chroot, FileAttribute, FileChmod, FileChown, FileCreate, FileLink, FileOpen, FileRename,
    FileRmdir, FileSymlink, FileTimes, FileTruncate, FileUnlink, FileWrite, MemfdCreate,
    ModuleLoad, Mount, Mprotect, Sysctl, Violation,
};
use agent_common::kind::Kinds;
use agent_common::payloads::{self, FileCall, OPEN_CREATED, mount, mount_call};
use agent_common::records::UNSET_ID;
use agent_common::typed;
use zerocopy::IntoBytes;

use crate::bytes::{Text, until_nul};
use crate::detail::Detail;
use crate::event::Event;
use crate::render::field::Getter::{self, Bytes, Flag, Id, Made, Number, OptionalPath, Word};
use crate::render::field::{Field, member, of};
use crate::render::line::Line;
use crate::render::reader::{Decoded, Reader};
use crate::render::renderer::renderers;
use crate::{names, sweep};

renderers! {
    FileCreate: ["file"] ["creation"], one_path, describe_path;
    FileOpen: ["file"] ["access"], one_path, describe_open;
    FileWrite: ["file"] ["change"], decode_write, describe_path;
    FileUnlink | FileRmdir: ["file"] ["deletion"], one_path, describe_path;
    FileRename: ["file"] ["change"], two_paths, describe_new_name;
    FileLink: ["file"] ["creation"], two_paths, describe_new_name;
    FileSymlink: ["file"] ["creation"], path_and_text, describe_symlink;
    FileChmod: ["file"] ["change"], one_path, describe_chmod;
    FileChown: ["file"] ["change"], one_path, describe_chown;
    FileTruncate: ["file"] ["change"], one_path, describe_path;
    Sysctl: ["configuration"] ["change"], path_and_text, describe_sysctl;
    Chroot: ["process"] ["change"], decode_chroot, describe_path;
    Mount: ["host"] ["change"], decode_mount, describe_mount;
}

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    of_path("file.path", OptionalPath(file), "Resolved, from the root of the process's mount namespace. For a rename or a link, the new name; for a mount, the mount point."),
    of_path("file.name", Bytes(|e| Some(file(e)?.file_name())), "Its last component."),
    of(FILES, "file.device", Bytes(|e| Some(until_nul(call(e)?.device.as_bytes()))), "The filesystem's name for itself, as in `sda1` or `tmpfs`."),
    of(&[FileCreate, FileOpen, FileRename, FileLink, FileSymlink, FileChmod, FileTimes, FileAttribute, Mount], "file.type", Word(file_type), "`file`, `dir`, `symlink`, `fifo`, `char_device`, `block_device` or `socket`."),
    of(&[FileCreate, FileOpen, FileChmod], "file.mode", Word(|e| octal(call(e)?.mode)), "Permission bits, in octal. For a chmod, the new ones."),
    of(&[FileChown], "file.uid", Id(|e| Some(call(e)?.uid).filter(|&id| id != UNSET_ID)), "The new owner, if it changes."),
    of(&[FileChown], "file.gid", Id(|e| Some(call(e)?.gid).filter(|&id| id != UNSET_ID)), "The new group, if it changes."),
    of(&[FileRename, FileLink, Violation], "file.old_path", OptionalPath(|e| member!(e, File.second).or_else(|| e.violation()?.old_path.as_ref())), "The name that existed before."),
    of(&[FileRename], "file.is_exchange", Flag(|e| call(e).is_some_and(|call| call.amount != 0)), "Two files swap names, and each has an event."),
    of(&[FileSymlink], "file.target_path", OptionalPath(|e| member!(e, File.second)), "What the symlink holds, unresolved."),
    of(&[FileOpen], "file.open.access", Word(|e| Some(access(call(e)?.amount))), "`read`, `write` or `read_write`."),
    of(&[FileOpen], "file.open.flags", Number(|e| Some((call(e)?.amount & !OPEN_CREATED).into())), "`O_*` flags."),
    of(&[FileOpen], "file.open.truncates", Flag(|e| opens_with(e, libc::O_TRUNC as u32) && file_type(e) == Some("file")), "It empties a regular file."),
    of(&[FileOpen], "file.open.appends", Flag(|e| opens_with(e, libc::O_APPEND as u32)), "Writes will go to the file's end."),
    of(&[FileOpen], "file.open.creates", Flag(|e| opens_with(e, OPEN_CREATED)), "It has made the file."),
    of(&[FileOpen], "file.swept_from", Bytes(swept_from), "The folder above the file that the command line names as a whole, as a backup or a search does. Absent if it names the file."),
    of(&[Chroot], "file.is_mount_point", Flag(|e| e.payload::<typed::Chroot>().is_some_and(|it| it.is_mount_point != 0)), "The new root is that of a mount."),
    of(&[Chroot], "file.is_own_root", Flag(|e| e.payload::<typed::Chroot>().is_some_and(|it| it.is_own_root != 0)), "It is the process's root already. That of another namespace has the path `/` too."),
    of(&[Sysctl], "sysctl.name", Made(sysctl_name), "As in `kernel.kptr_restrict`. Absent where proc's `sys` folder is bound elsewhere."),
    of(&[Sysctl], "sysctl.value", Bytes(sysctl_value), "Its first 256 bytes, without the space around them. Only `write` and `pwrite` show it, and never for a key."),
    of(&[FileWrite], "file.write.bytes", Number(|e| Some(call(e)?.amount.into()).filter(|&bytes| bytes > 0)), "For `write` and `pwrite`, how many."),
    of(&[FileWrite], "file.write.data", OptionalPath(|e| filled(member!(e, File.second)?)), "The first 256 of them."),
    of(&[ModuleLoad], "file.hash.sha256", Word(Event::sha256), "Of the module's file."),
    of(&[ModuleLoad], "file.hash.md5", Word(Event::md5), "With `--hash md5`."),
    of(&[Mount], "mount.source", OptionalPath(|e| filled(member!(e, Mount.source)?)), "The device as given, or the path that is bound or moved: as given to `mount(2)`, and resolved for the new API."),
    of(&[Mount, Violation], "mount.type", Bytes(|e| Some(&filled(member!(e, Mount.filesystem).or_else(|| e.violation()?.text_of(AccessKind::Mount))?)?.bytes)), "The filesystem's type."),
    of(&[Mount, Violation], "mount.flags", Number(|e| mount_flags(e).map(i64::from)), "`MS_*` flags. For the new API, those that tell a bind, a move and recursion, and those that `mount_setattr` sets."),
    of(&[Mount], "mount.call", Word(|e| member!(e, Mount.call).map(mount_call_name)), "`mount`, `move_mount` or `mount_setattr`; `open_tree` or `fsmount` for the root of a new namespace."),
    of(&[Mount, Violation], "mount.operation", Word(|e| Some(operation(e)?.spec())), "`mount`, `bind`, `move`, `remount` or `propagate`; for a policy also `umount` and `pivot-root`."),
    of(&[Mount], "mount.is_setup", Flag(is_setup), "It is in a namespace that the program itself has made or entered, and propagates to no other. Containers and sandboxes are built this way."),
];

#[inline]
fn one_path(call: FileCall, texts: &mut Reader) -> Option<Decoded> {
    Some(Detail::File { call, path: texts.path()?, second: Text::default() }.into())
}

fn two_paths(call: FileCall, texts: &mut Reader) -> Option<Decoded> {
    Some(Detail::File { call, path: texts.path()?, second: texts.path()? }.into())
}

fn path_and_text(call: FileCall, texts: &mut Reader) -> Option<Decoded> {
    Some(Detail::File { call, path: texts.path()?, second: texts.text()? }.into())
}

fn decode_write(call: FileCall, texts: &mut Reader) -> Option<Decoded> {
    Some(Decoded::without_result(path_and_text(call, texts)?.detail))
}

fn describe_path(event: &Event, line: &mut Line) -> Option<()> {
    line.path(file(event)?);
    Some(())
}

fn describe_open(event: &Event, line: &mut Line) -> Option<()> {
    line.path(file(event)?).say(access(call(event)?.amount));
    Some(())
}

fn describe_new_name(event: &Event, line: &mut Line) -> Option<()> {
    line.path(member!(event, File.second)?).say("->").path(file(event)?);
    Some(())
}

fn describe_symlink(event: &Event, line: &mut Line) -> Option<()> {
    line.path(file(event)?).say("->").quote(&member!(event, File.second)?.bytes);
    Some(())
}

fn describe_chmod(event: &Event, line: &mut Line) -> Option<()> {
    line.path(file(event)?).say(octal(call(event)?.mode)?);
    Some(())
}

fn describe_chown(event: &Event, line: &mut Line) -> Option<()> {
    let id = |id: u32| if id == UNSET_ID { String::new() } else { id.to_string() };
    let call = call(event)?;
    line.path(file(event)?).say(format_args!("{}:{}", id(call.uid), id(call.gid)));
    Some(())
}

fn opens_with(event: &Event, flag: u32) -> bool {
    call(event).is_some_and(|call| call.amount & flag != 0)
}

fn swept_from(event: &Event) -> Option<&[u8]> {
    let (program, directory) =
        (event.actor.process.program.as_ref()?, event.actor.directory.as_ref()?);
    sweep::swept_from(&file(event)?.bytes, &program.args, directory)
}

fn decode_chroot(chroot: payloads::Chroot, texts: &mut Reader) -> Option<Decoded> {
    Some(Detail::plain(chroot, texts.path()?).into())
}

fn sysctl_name(event: &Event) -> Option<String> {
    let (_, below) = str::from_utf8(&file(event)?.bytes).ok()?.split_once("/sys/")?;
    // An interface's name is part of some, and may hold anything.
    let is_plain = |it: char| it.is_ascii_alphanumeric() || "._-".contains(it);
    Some(below.replace('/', ".").replace(|it| !is_plain(it), "?"))
}

fn sysctl_value(event: &Event) -> Option<&[u8]> {
    // Some parameters are keys, such as `net.ipv4.tcp_fastopen_key`.
    file(event).filter(|it| !it.bytes.ends_with(b"_key") && !it.bytes.ends_with(b"_secret"))?;
    Some(filled(member!(event, File.second)?)?.bytes.trim_ascii())
}

fn describe_sysctl(event: &Event, line: &mut Line) -> Option<()> {
    line.path(file(event)?).quote(sysctl_value(event)?);
    Some(())
}

fn decode_mount(call: payloads::Mount, texts: &mut Reader) -> Option<Decoded> {
    let mut point = texts.path()?;
    let has_path = call.traits & mount::HAS_SOURCE_PATH != 0;
    let mut source = if has_path { texts.path() } else { texts.text() }?;
    if call.call == mount_call::MOUNT_SETATTR {
        point.join(&std::mem::take(&mut source).bytes);
    }
    let detail = Detail::Mount { call, point, source, filesystem: texts.text()? };
    Some(Decoded::returning(call.value, detail))
}

fn describe_mount(event: &Event, line: &mut Line) -> Option<()> {
    let Detail::Mount { call, point, source, filesystem } = &event.detail else { return None };
    match mount_operation(call) {
        MountOperation::New => {
            line.quote(&source.bytes).say("on").path(point).say("type").quote(&filesystem.bytes)
        }
        operation @ (MountOperation::Bind | MountOperation::Move) => {
            line.say(operation.spec()).quote(&source.bytes).say("on").path(point)
        }
        operation => line.say(operation.spec()).path(point),
    };
    Some(())
}

fn file(event: &Event) -> Option<&Text> {
    match &event.detail {
        Detail::File { path, .. } | Detail::Mount { point: path, .. } => Some(path),
        Detail::Times { path, .. } => Some(path),
        Detail::Attribute(change) => Some(&change.path),
        Detail::Module { file, .. } => file.as_ref().map(|(path, _)| path),
        Detail::Plain { text, .. } if matches!(event.kind, MemfdCreate | Chroot) => Some(text),
        Detail::Plain { text, .. } if event.kind == Mprotect => filled(text),
        Detail::Violation(violation) => violation.path.as_ref(),
        Detail::Malware(malware) => Some(&malware.path),
        _ => None,
    }
}

fn call(event: &Event) -> Option<&FileCall> {
    match &event.detail {
        Detail::File { call, .. } => Some(call),
        Detail::Times { times, .. } => Some(&times.call),
        Detail::Attribute(change) => Some(&change.call.call),
        _ => None,
    }
}

/// A mode's permission bits in octal, from a table: formatting a string would be a tenth of the
/// cost of an event.
fn octal(mode: u32) -> Option<&'static str> {
    const DIGITS: [u8; 4 << 12] = {
        let (mut digits, mut at) = ([0; 4 << 12], 0);
        while at < digits.len() {
            digits[at] = b'0' + ((at / 4) >> (9 - 3 * (at % 4)) & 7) as u8;
            at += 1;
        }
        digits
    };
    static MODES: Result<&str, std::str::Utf8Error> = str::from_utf8(&DIGITS);
    let start = 4 * (mode as usize & 0o7777);
    MODES.ok()?.get(start..start + 4)
}

fn mount_flags(event: &Event) -> Option<u32> {
    let call =
        member!(event, Mount.call).filter(|it| it.call == mount_call::MOUNT || it.flags != 0);
    call.map(|call| call.flags).or_else(|| event.violation()?.mount()?.1)
}

fn operation(event: &Event) -> Option<MountOperation> {
    let of_violation = || Some(event.violation()?.mount()?.0);
    member!(event, Mount.call).map(mount_operation).or_else(of_violation)
}

fn is_setup(event: &Event) -> bool {
    member!(event, Mount.call).is_some_and(|call| {
        matches!(call.call, mount_call::OPEN_TREE | mount_call::FSMOUNT)
            || (call.traits & mount::PROPAGATES == 0 && event.actor.has_new_mount_namespace())
    })
}

fn file_type(event: &Event) -> Option<&str> {
    let of_mount = || Some(member!(event, Mount.call)?.mode).filter(|&mode| mode != 0);
    call(event).map(|call| call.mode).or_else(of_mount).map(names::file_type)
}

fn filled(text: &Text) -> Option<&Text> {
    (!text.bytes.is_empty()).then_some(text)
}

const FILES: &[Kind] = &[
    FileCreate,
    FileOpen,
    FileWrite,
    FileUnlink,
    FileRename,
    FileLink,
    FileSymlink,
    FileRmdir,
    FileChmod,
    FileChown,
    FileTruncate,
    FileTimes,
    FileAttribute,
];
const OTHERS_WITH_PATH: &[Kind] =
    &[MemfdCreate, Mprotect, Mount, Chroot, Sysctl, ModuleLoad, Violation, Kind::Malware];

/// A field of every event that has a path.
const fn of_path(name: &'static str, get: Getter<Event>, doc: &'static str) -> Field<Event> {
    Field { name, kinds: Kinds::of(FILES).union(Kinds::of(OTHERS_WITH_PATH)), get, doc }
}

/// From an open's flags.
fn access(flags: u32) -> &'static str {
    match flags as i32 & libc::O_ACCMODE {
        libc::O_RDONLY => "read",
        libc::O_WRONLY => "write",
        _ => "read_write",
    }
}

fn mount_call_name(mount: &payloads::Mount) -> &'static str {
    match mount.call {
        mount_call::MOVE_MOUNT => "move_mount",
        mount_call::OPEN_TREE => "open_tree",
        mount_call::FSMOUNT => "fsmount",
        mount_call::MOUNT_SETATTR => "mount_setattr",
        _ => "mount",
    }
}

/// From the flags, in the kernel's own order.
fn mount_operation(mount: &payloads::Mount) -> MountOperation {
    use libc::{MS_BIND, MS_MOVE, MS_PRIVATE, MS_REMOUNT, MS_SHARED, MS_SLAVE, MS_UNBINDABLE};
    let has = |flags: u64| u64::from(mount.flags) & flags != 0;
    match () {
        () if has(MS_REMOUNT) => MountOperation::Remount,
        () if has(MS_BIND) => MountOperation::Bind,
        () if has(MS_SHARED | MS_PRIVATE | MS_SLAVE | MS_UNBINDABLE) => MountOperation::Propagate,
        () if has(MS_MOVE) => MountOperation::Move,
        () if mount.call == mount_call::MOUNT_SETATTR => MountOperation::Remount,
        () => MountOperation::New,
    }
}
