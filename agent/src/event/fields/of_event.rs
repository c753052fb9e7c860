//! Fields that say what happened.

use std::net::SocketAddr;

use agent_common::kind::Kind::{self, Bind, Connect, Exit, FileCreate, FileUnlink, ModuleLoad};
use zerocopy::IntoBytes;

use super::Getter::{Bytes, Id, Ip, Made, Number, OptionalPath, Time, Word, Words};
use super::{Field, field, of};
use crate::event::{
    Detail, Event, Outcome, Text, errno_name, exit_code, exit_signal, transport_name, until_nul,
};

/// ECS's `event.category` and `event.type`.
fn classes(kind: Kind) -> (&'static [&'static str], &'static [&'static str]) {
    match kind {
        Kind::Exec => (&["process"], &["start"]),
        Exit => (&["process"], &["end"]),
        Connect => (&["network"], &["connection", "start"]),
        Bind => (&["network"], &["start"]),
        FileCreate => (&["file"], &["creation"]),
        FileUnlink => (&["file"], &["deletion"]),
        ModuleLoad => (&["driver"], &["start"]),
        Kind::Fork
        | Kind::Script
        | Kind::Directory
        | Kind::Cgroup
        | Kind::Result
        | Kind::ModuleName => (&[], &[]),
    }
}

fn outcome(event: &Event) -> &'static str {
    match event.outcome {
        Outcome::Success => "success",
        Outcome::Failure(_) => "failure",
        Outcome::Unknown => "unknown",
    }
}

fn errno(event: &Event) -> Option<i32> {
    if let Outcome::Failure(errno) = event.outcome { Some(errno) } else { None }
}

/// `member!(event, Variant.name)`: a reference to a member of the event's detail, if it has it.
macro_rules! member {
    ($event:expr, $variant:ident.$name:ident) => {
        if let Detail::$variant { $name, .. } = &$event.detail { Some($name) } else { None }
    };
}

fn source(event: &Event) -> Option<SocketAddr> {
    *member!(event, Socket.source)?
}

fn destination(event: &Event) -> Option<SocketAddr> {
    *member!(event, Socket.destination)?
}

fn network_type(event: &Event) -> Option<&str> {
    Some(if destination(event).or(source(event))?.is_ipv4() { "ipv4" } else { "ipv6" })
}

fn file(event: &Event) -> Option<&Text> {
    member!(event, File.path).or_else(|| member!(event, Module.path)?.as_ref())
}

fn file_mode(event: &Event) -> Option<u32> {
    *member!(event, File.mode)?
}

fn file_type(event: &Event) -> Option<&str> {
    Some(match file_mode(event)? & libc::S_IFMT {
        libc::S_IFIFO => "fifo",
        libc::S_IFCHR => "char_device",
        libc::S_IFBLK => "block_device",
        libc::S_IFSOCK => "socket",
        _ => "file",
    })
}

const SOCKETS: &[Kind] = &[Connect, Bind];
const FILES: &[Kind] = &[FileCreate, FileUnlink, ModuleLoad];

#[rustfmt::skip]
pub static EVENT_FIELDS: &[Field<Event>] = &[
    field("@timestamp", Time(|e: &Event| e.wall_ns), "When the hook ran, in UTC."),
    field("event.kind", Word(|_| Some("event")), "Always `event`."),
    field("event.action", Word(|e| Some(e.kind.name())), "The name that `--events` takes."),
    field("event.category", Words(|e| classes(e.kind).0), "As ECS defines it."),
    field("event.type", Words(|e| classes(e.kind).1), "As ECS defines it."),
    field("event.outcome", Word(|e| Some(outcome(e))), "`success`, `failure`, or `unknown`, as for a connect still in progress."),
    field("error.code", Made(|e| errno(e).map(errno_name)), "On failure, the errno's name, as in `ECONNREFUSED`."),
    field("process.thread.id", Number(|e| Some(e.tid.into())), "The thread that acted, in the host's pid namespace."),
    field("process.thread.name", Bytes(|e| Some(until_nul(e.comm.as_bytes()))), "Its `comm`, which a process can set freely."),
    of(&[Exit], "process.exit_code", Number(|e| Some(exit_code(*member!(e, Exit.status)?).into())), "As a shell gives it: 128 plus the signal, if one ended the process."),
    of(&[Exit], "process.exit_signal", Number(|e| Some(exit_signal(*member!(e, Exit.status)?)?.into())), "The signal that ended it."),
    of(SOCKETS, "source.ip", Ip(|e| source(e).map(|end| end.ip()).filter(|ip| e.kind == Bind || !ip.is_unspecified())), "The local address. An IPv4-mapped one is written as IPv4."),
    of(SOCKETS, "source.port", Number(|e| Some(source(e)?.port().into())), "The local port; the one that the kernel chose, if the caller left it open."),
    of(&[Connect], "destination.ip", Ip(|e| Some(destination(e)?.ip())), "The address that was asked for. An IPv4-mapped one is written as IPv4."),
    of(&[Connect], "destination.port", Number(|e| Some(destination(e)?.port().into())), "Its port."),
    of(SOCKETS, "network.type", Word(network_type), "`ipv4` or `ipv6`."),
    of(SOCKETS, "network.transport", Word(|e| transport_name(*member!(e, Socket.protocol)?)), "As in `tcp` and `udp`."),
    of(SOCKETS, "network.iana_number", Id(|e| member!(e, Socket.protocol).map(|protocol| protocol & 0xff)), "The protocol's number."),
    of(FILES, "file.path", OptionalPath(file), "Resolved, from the root of the process's mount namespace."),
    of(FILES, "file.name", Bytes(|e| Some(file(e)?.file_name())), "Its last component."),
    of(&[FileCreate], "file.type", Word(file_type), "`file`, `fifo`, `char_device`, `block_device` or `socket`."),
    of(&[FileCreate], "file.mode", Made(|e| Some(format!("{:04o}", file_mode(e)? & 0o7777))), "Permission bits, in octal."),
    of(&[ModuleLoad], "module.name", Bytes(|e| member!(e, Module.name)?.as_deref()), "Absent if the kernel refused the module before linking it."),
    of(&[ModuleLoad], "module.source", Word(|e| Some(if member!(e, Module.path)?.is_some() { "file" } else { "memory" })), "`file` for `finit_module`, `memory` for `init_module`."),
];
