//! Events about processes: their start and end, what they do to themselves, and to one another.

use std::time::Duration;

use agent_common::kind::Kind::{
    self, CredentialChange, Exec, ExecFailure, Exit, FileCreate, Kill, MemfdCreate, Mprotect,
    NamespaceChange, Nanosleep, PrivilegeEscalation, ProcessRename, Ptrace, UsermodeHelper,
};
use agent_common::payloads::{self, Ids, ProcessAccess, Returned, Target, executable, method};
use agent_common::typed;
use zerocopy::IntoBytes;

use crate::bytes::{Text, until_nul};
use crate::detail::{Detail, Stream};
use crate::event::Event;
use crate::render::field::Getter::{Args, Bytes, Flag, Made, MadeList, Number, OptionalPath, Word};
use crate::render::field::{Field, member, of};
use crate::render::line::Line;
use crate::render::reader::{Decoded, Reader};
use crate::render::renderer::{no_words, not_decoded, plain, renderers};
use crate::{names, process};

renderers! {
    Exec: ["process"] ["start"], not_decoded, describe_exec;
    ExecFailure: ["process"] ["start"], decode_exec_failure, describe_command;
    UsermodeHelper: ["process"] ["start"], decode_helper, describe_command;
    Exit: ["process"] ["end"], plain, describe_exit;
    Ptrace: ["process"] ["access"], plain, describe_ptrace;
    Kill: ["process"] ["access"], plain, describe_kill;
    CredentialChange: ["process"] ["change"], plain, describe_credentials;
    PrivilegeEscalation: ["intrusion_detection"] ["info"], plain, describe_credentials;
    Setsid: ["process"] ["change"], decode_setsid, no_words;
    ProcessRename: ["process"] ["change"], plain, describe_rename;
    NamespaceChange: ["process"] ["change"], decode_namespaces, describe_namespaces;
    Mprotect: ["process"] ["change"], decode_mprotect, describe_mprotect;
    MemfdCreate: ["process"] ["info"], decode_memfd, describe_memfd;
    Nanosleep: ["process"] ["info"], plain, describe_sleep;
    Login: ["authentication", "session"] ["start"], not_decoded, describe_login;
    Logout: ["authentication", "session"] ["end"], not_decoded, describe_login;
    Fork | Script | Place | Cgroup | Result: [] [], not_decoded, no_words;
}

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    of(&[Exec], "process.hash.sha256", Word(Event::sha256), "Of the file that ran. Absent if it was gone or changed before it could be read."),
    of(&[Exec], "process.hash.md5", Word(Event::md5), "With `--hash md5`."),
    of(&[Exec], "process.is_memfd", Flag(|e| has_trait(e, executable::MEMFD)), "The executable exists only in memory. This flag and the next two are also set for a script, or a script that interprets it."),
    of(&[Exec], "process.is_deleted", Flag(|e| has_trait(e, executable::DELETED)), "It had been unlinked."),
    of(&[Exec], "process.is_upper_layer", Flag(|e| has_trait(e, executable::UPPER_LAYER)), "It is in an overlay's upper layer, so not from a container's image."),
    of(&[Exec], "process.env_vars", Args(|e| Some(&member!(e, Exec)?.variables).filter(|chosen| chosen.count > 0 || chosen.text.truncated)), "`SSH_CONNECTION` and `LD_PRELOAD`, as `NAME=value`. Truncated if the environment exceeded the 16 KiB that are searched."),
    of(&[Exec], "process.stdin.type", Word(|e| stream(e, 0).map(stream_type)), "`socket`, `fifo`, `char_device`, `file` and so on. Absent if it is closed."),
    of(&[Exec], "process.stdin.path", OptionalPath(|e| stream(e, 0)?.path.as_deref()), "For anything with a path."),
    of(&[Exec], "process.stdin.inode", Number(|e| stream_inode(stream(e, 0)?)), "For a socket or an unnamed pipe."),
    of(&[Exec], "process.stdout.type", Word(|e| stream(e, 1).map(stream_type)), "As for stdin."),
    of(&[Exec], "process.stdout.path", OptionalPath(|e| stream(e, 1)?.path.as_deref()), "Likewise."),
    of(&[Exec], "process.stdout.inode", Number(|e| stream_inode(stream(e, 1)?)), "Likewise."),
    of(&[Exec, FileCreate], "process.socket.pid", Number(|e| Some(e.actor.process.program.as_ref()?.socket_holder?.0.into())), "Who has the connection in `source` and `destination` open: the process, or one of its four nearest ancestors."),
    of(&[Exec, FileCreate], "process.socket.descriptor", Number(|e| Some(e.actor.process.program.as_ref()?.socket_holder?.1.into())), "At which of its first 12 descriptors."),
    of(&[Exit], "process.exit_code", Number(|e| Some(exit_code(exit_status(e)?).into())), "As a shell gives it: 128 plus the signal, if one ended the process."),
    of(&[Exit], "process.exit_signal", Number(|e| Some(exit_signal(exit_status(e)?)?.into())), "The signal that ended it."),
    of(COMMANDS, "command.executable", OptionalPath(|e| member!(e, Command.program)), "The name that was to be run, unresolved."),
    of(COMMANDS, "command.args", Args(|e| member!(e, Command.args)), "Up to 16, and up to the first of 255 bytes or more."),
    of(&[UsermodeHelper], "command.wait", Number(|e| member!(e, Command.wait)?.map(i64::from)), "The kernel's `UMH_*` flags: 0 doesn't wait, 1 waits for the exec, 2 for the exit."),
    of(&[Ptrace, Kill, ProcessRename, Kind::Violation], "target.pid", Number(|e| target(e).map(|it| it.pid).or_else(|| e.violation()?.target_pid()).map(i64::from)), "The process that is acted on."),
    of(TARGETED, "target.thread.id", Number(|e| Some(target(e)?.tid.into())), "Its thread."),
    of(TARGETED, "target.thread.name", Bytes(|e| Some(until_nul(target(e)?.comm.as_bytes()))), "That thread's `comm`, before any rename."),
    of(&[ProcessRename], "target.thread.new_name", Bytes(|e| Some(until_nul(e.payload::<typed::ProcessRename>()?.name.as_bytes()))), "What it becomes."),
    of(&[Kill], "signal.number", Number(|e| Some(e.payload::<typed::Kill>()?.signal as i64)), "The signal."),
    of(&[Ptrace], "ptrace.method", Word(|e| Some(access_method(e.payload::<typed::Ptrace>()?.method))), "`ptrace_attach`, `ptrace_write`, `process_vm_read`, `process_vm_write`, `proc_mem`, `pidfd_getfd` or `other`."),
    of(&[Ptrace], "ptrace.request", Number(|e| Some(access_by(e, &[method::PTRACE, method::PTRACE_WRITE])?.request.into())), "The request of `ptrace(2)`."),
    of(&[Ptrace], "ptrace.address", Made(|e| Some(hexadecimal(access_by(e, &[method::PTRACE_WRITE])?.address))), "Where it writes, in hexadecimal."),
    of(&[Ptrace], "ptrace.data", Made(|e| Some(hexadecimal(access_by(e, &[method::PTRACE_WRITE])?.data))), "The word that it writes."),
    of(CREDENTIALS, "credentials.before.uids", MadeList(|e| ids(e, |before, _| before.users)), "Real, effective, saved and filesystem. For an escalation, the ancestor's."),
    of(CREDENTIALS, "credentials.before.gids", MadeList(|e| ids(e, |before, _| before.groups)), "Likewise."),
    of(CREDENTIALS, "credentials.after.uids", MadeList(|e| ids(e, |_, after| after.users)), "The process's, from now on."),
    of(CREDENTIALS, "credentials.after.gids", MadeList(|e| ids(e, |_, after| after.groups)), "Likewise."),
    of(&[PrivilegeEscalation], "credentials.ancestor_pid", Number(|e| Some(credentials(e)?.ancestor_pid as i64)), "The parent or grandparent that isn't root."),
    of(&[MemfdCreate], "memfd.name", Bytes(|e| e.plain::<typed::MemfdCreate>()?.1.bytes.strip_prefix(b"/memfd:")), "The name that it was given."),
    of(&[MemfdCreate], "memfd.flags", Number(|e| Some(e.payload::<typed::MemfdCreate>()?.flags.into())), "`MFD_*` flags."),
    of(&[Mprotect], "memory.protection", Made(|e| Some(protection(e.payload::<typed::Mprotect>()?.protection))), "As in `r-x`."),
    of(&[Mprotect], "memory.start", Made(|e| Some(hexadecimal(e.payload::<typed::Mprotect>()?.start))), "Of the mapping that holds the range, in hexadecimal."),
    of(&[Mprotect], "memory.end", Made(|e| Some(hexadecimal(e.payload::<typed::Mprotect>()?.end))), "Likewise."),
    of(&[Nanosleep], "sleep.nanoseconds", Number(|e| Some(e.payload::<typed::Nanosleep>()?.nanoseconds as i64)), "How long."),
    of(&[Nanosleep], "sleep.is_absolute", Flag(|e| e.payload::<typed::Nanosleep>().is_some_and(|sleep| sleep.is_absolute != 0)), "That figure is a time to wake at."),
    of(&[NamespaceChange], "namespace.call", Word(|e| Some(if e.payload::<typed::NamespaceChange>()?.is_setns != 0 { "setns" } else { "unshare" })), "`unshare` or `setns`. `process.namespaces` has the new ones."),
    of(&[NamespaceChange], "namespace.types", MadeList(|e| namespaces(e.payload::<typed::NamespaceChange>().map_or(0, |change| change.returned.flags))), "Those that the call named."),
];

fn describe_exec(event: &Event, line: &mut Line) -> Option<()> {
    let program = event.actor.process.program.as_ref()?;
    if let Some(path) = &program.executable {
        line.command(path, &program.args);
    }
    has_trait(event, executable::DELETED).then(|| _ = line.say("(deleted)"))
}

fn describe_login(event: &Event, line: &mut Line) -> Option<()> {
    let login = event.actor.process.login.as_ref()?;
    line.say("session").say(&login.id);
    login.source.map(|source| line.say("from").say(source));
    (!login.tty.is_empty()).then(|| _ = line.say("on").quote(&login.tty))
}

fn command(texts: &mut Reader, wait: Option<u32>) -> Option<Detail> {
    Some(Detail::Command { program: texts.text()?, args: process::Args::of(texts.text()?), wait })
}

fn decode_exec_failure(returned: Returned, texts: &mut Reader) -> Option<Decoded> {
    Some(Decoded::returning(returned.value, command(texts, None)?))
}

fn decode_helper(helper: payloads::Helper, texts: &mut Reader) -> Option<Decoded> {
    command(texts, Some(helper.wait as u32)).map(Decoded::without_result)
}

fn describe_command(event: &Event, line: &mut Line) -> Option<()> {
    line.command(member!(event, Command.program)?, member!(event, Command.args)?);
    Some(())
}

fn exit_status(event: &Event) -> Option<u32> {
    Some(event.payload::<typed::Exit>()?.status as u32)
}

fn describe_exit(event: &Event, line: &mut Line) -> Option<()> {
    let status = exit_status(event)?;
    match exit_signal(status) {
        Some(signal) => line.say("signal").say(signal),
        None => line.say("code").say(exit_code(status)),
    };
    Some(())
}

fn describe_ptrace(event: &Event, line: &mut Line) -> Option<()> {
    let access = event.payload::<typed::Ptrace>()?;
    line.say(access_method(access.method)).target(&access.target);
    Some(())
}

fn describe_kill(event: &Event, line: &mut Line) -> Option<()> {
    let kill = event.payload::<typed::Kill>()?;
    line.say("signal").say(kill.signal).say("to").target(&kill.target);
    Some(())
}

fn credentials(event: &Event) -> Option<&payloads::Credentials> {
    event.payload::<typed::CredentialChange>().or(event.payload::<typed::PrivilegeEscalation>())
}

fn describe_credentials(event: &Event, line: &mut Line) -> Option<()> {
    let change = credentials(event)?;
    let [before, after] = [change.before, change.after].map(|Ids { users, groups }| {
        format!("uid {} euid {} gid {} egid {}", users[0], users[1], groups[0], groups[1])
    });
    line.say(before).say("->").say(after);
    Some(())
}

fn decode_setsid(returned: Returned, _: &mut Reader) -> Option<Decoded> {
    Some(Decoded::returning(returned.value, Detail::None))
}

fn describe_rename(event: &Event, line: &mut Line) -> Option<()> {
    let rename = event.payload::<typed::ProcessRename>()?;
    line.target(&rename.target).say("->").quote(until_nul(rename.name.as_bytes()));
    Some(())
}

fn decode_namespaces(change: payloads::NamespaceChange, _: &mut Reader) -> Option<Decoded> {
    Some(Decoded::returning(change.returned.value, Detail::plain(change, Text::default())))
}

fn describe_namespaces(event: &Event, line: &mut Line) -> Option<()> {
    let change = event.payload::<typed::NamespaceChange>()?;
    line.say(if change.is_setns != 0 { "setns" } else { "unshare" });
    namespaces(change.returned.flags).iter().fold(line, Line::say);
    Some(())
}

/// The text is empty for memory that maps no file.
fn decode_mprotect(change: payloads::Protection, texts: &mut Reader) -> Option<Decoded> {
    Some(Detail::plain(change, texts.path()?.if_named().unwrap_or_default()).into())
}

fn describe_mprotect(event: &Event, line: &mut Line) -> Option<()> {
    let (change, file) = event.plain::<typed::Mprotect>()?;
    line.say(format_args!("{:#x}-{:#x}", change.start, change.end));
    line.say(protection(change.protection));
    (!file.bytes.is_empty()).then(|| _ = line.path(file))
}

fn decode_memfd(returned: Returned, texts: &mut Reader) -> Option<Decoded> {
    let path = if returned.value < 0 {
        let (name, truncated) = texts.borrowed_text()?;
        Text { bytes: [b"/memfd:", name].concat(), truncated }
    } else {
        texts.path()?
    };
    Some(Decoded::returning(returned.value, Detail::plain(returned, path)))
}

fn describe_memfd(event: &Event, line: &mut Line) -> Option<()> {
    line.path(event.plain::<typed::MemfdCreate>()?.1);
    Some(())
}

fn describe_sleep(event: &Event, line: &mut Line) -> Option<()> {
    let sleep = event.payload::<typed::Nanosleep>()?;
    line.say(if sleep.is_absolute != 0 { "until" } else { "for" });
    line.say(format_args!("{:?}", Duration::from_nanos(sleep.nanoseconds)));
    Some(())
}

fn has_trait(event: &Event, bit: u64) -> bool {
    member!(event, Exec).is_some_and(|context| context.traits & bit != 0)
}

fn stream(event: &Event, descriptor: usize) -> Option<&Stream> {
    member!(event, Exec)?.streams.get(descriptor).filter(|stream| stream.open.mode != 0)
}

fn stream_type(stream: &Stream) -> &'static str {
    names::file_type(stream.open.mode as u32)
}

fn stream_inode(stream: &Stream) -> Option<i64> {
    let has_no_path = stream.open.place == 0 && matches!(stream_type(stream), "socket" | "fifo");
    has_no_path.then_some(stream.open.inode as i64)
}

fn target(event: &Event) -> Option<&Target> {
    match event.kind {
        Ptrace => Some(&event.payload::<typed::Ptrace>()?.target),
        Kill => Some(&event.payload::<typed::Kill>()?.target),
        _ => Some(&event.payload::<typed::ProcessRename>()?.target),
    }
}

fn access_by<'a>(event: &'a Event, methods: &[u32]) -> Option<&'a ProcessAccess> {
    event.payload::<typed::Ptrace>().filter(|access| methods.contains(&access.method))
}

fn ids(event: &Event, part: fn(&Ids, &Ids) -> [u32; 4]) -> Vec<String> {
    credentials(event)
        .iter()
        .flat_map(|change| part(&change.before, &change.after))
        .map(|id| id.to_string())
        .collect()
}

fn hexadecimal(number: u64) -> String {
    format!("{number:#x}")
}

const COMMANDS: &[Kind] = &[ExecFailure, UsermodeHelper];
const TARGETED: &[Kind] = &[Ptrace, Kill, ProcessRename];
const CREDENTIALS: &[Kind] = &[CredentialChange, PrivilegeEscalation];

/// The signal that ended a process, from its `wait(2)` status.
fn exit_signal(status: u32) -> Option<u32> {
    Some(status & 0x7f).filter(|&signal| signal != 0)
}

/// As a shell gives it: 128 plus the signal, if one ended the process.
fn exit_code(status: u32) -> u32 {
    exit_signal(status).map_or(status >> 8 & 0xff, |signal| 128 + signal)
}

fn access_method(method: u32) -> &'static str {
    match method {
        method::PTRACE => "ptrace_attach",
        method::PTRACE_WRITE => "ptrace_write",
        method::PROCESS_VM_READ => "process_vm_read",
        method::PROCESS_VM_WRITE => "process_vm_write",
        method::PROC_MEM => "proc_mem",
        method::PIDFD_GETFD => "pidfd_getfd",
        _ => "other",
    }
}

/// As in `r-x`.
fn protection(bits: u64) -> String {
    let letters = [(libc::PROT_READ, 'r'), (libc::PROT_WRITE, 'w'), (libc::PROT_EXEC, 'x')];
    letters.iter().map(|&(bit, letter)| if bits & bit as u64 != 0 { letter } else { '-' }).collect()
}

/// From `CLONE_NEW*` flags.
fn namespaces(flags: u32) -> Vec<String> {
    let all = [
        (libc::CLONE_NEWNS, "mnt"),
        (libc::CLONE_NEWPID, "pid"),
        (libc::CLONE_NEWNET, "net"),
        (libc::CLONE_NEWUTS, "uts"),
        (libc::CLONE_NEWIPC, "ipc"),
        (libc::CLONE_NEWCGROUP, "cgroup"),
        (libc::CLONE_NEWUSER, "user"),
        (libc::CLONE_NEWTIME, "time"),
    ];
    all.iter().filter(|&&(bit, _)| flags & bit as u32 != 0).map(|&(_, name)| name.into()).collect()
}
