//! Where a program came from, and where its standard streams lead.

use agent_common::kind::Kind::{self, Exec, StreamConnect};
use agent_common::provenance::UNTRUSTED;

use crate::detail::{Detail, Source};
use crate::event::Event;
use crate::lead::Lead;
use crate::process::Process;
use crate::render::field::Getter::{Flag, Ip, Number, OptionalPath, Word};
use crate::render::field::{Field, member, of};
use crate::render::line::Line;
use crate::render::renderer::{not_decoded, renderers};

renderers! {
    StreamConnect: ["process"] ["change"], not_decoded, describe;
}

const LED: &[Kind] = &[Exec, StreamConnect];

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    of(&[Exec], "process.origin", Word(origin), "[Where the program came from](events.md#origins): `package`, `image` or `written`. Absent if that is unknown."),
    of(&[Exec], "process.writer.entity_id", Word(|e| Some(&writer(e)?.entity_id)), "The process that wrote the script, or else the executable."),
    of(&[Exec], "process.writer.executable", OptionalPath(|e| writer(e)?.executable_path()), "Its program."),
    of(&[Exec], "process.writer.is_networked", Flag(|e| writer(e).is_some_and(Process::is_networked)), "It has connected or listened, or a pipeline has fed it from the network."),
    of(&[Exec], "process.names_download", Flag(|e| member!(e, Exec).is_some_and(|it| it.names_download)), "Its first argument that is no option names a file that such a process wrote."),
    of(LED, "process.stdin.via", Word(|e| Some(lead(e, 0)?.via.name())), "How it [leads to a connection](events.md#streams): `socket`, `pipeline`, `pipe`, `socket_pair` or `pty`."),
    of(LED, "process.stdin.holder.pid", Number(|e| Some(lead(e, 0)?.holder.key.pid.into())), "The process that has the connection."),
    of(LED, "process.stdin.holder.executable", OptionalPath(|e| lead(e, 0)?.holder.executable_path()), "Its program."),
    of(LED, "process.stdin.holder.untrusted", Flag(|e| lead(e, 0).is_some_and(|it| it.holder.provenance() & UNTRUSTED != 0)), "Someone other than root could have put that program there."),
    of(LED, "process.stdin.holder.remote_ip", Ip(|e| Some(lead(e, 0)?.remote?.ip())), "The connection's other end. Absent if the holder only listens."),
    of(LED, "process.stdin.holder.remote_port", Number(|e| Some(lead(e, 0)?.remote?.port().into())), "Its port."),
    of(LED, "process.stdout.via", Word(|e| Some(lead(e, 1)?.via.name())), "As for stdin."),
    of(LED, "process.stdout.holder.pid", Number(|e| Some(lead(e, 1)?.holder.key.pid.into())), "Likewise."),
    of(LED, "process.stdout.holder.executable", OptionalPath(|e| lead(e, 1)?.holder.executable_path()), "Likewise."),
    of(LED, "process.stdout.holder.remote_ip", Ip(|e| Some(lead(e, 1)?.remote?.ip())), "Likewise."),
    of(LED, "process.stdout.holder.remote_port", Number(|e| Some(lead(e, 1)?.remote?.port().into())), "Likewise."),
];

fn origin(event: &Event) -> Option<&str> {
    match member!(event, Exec)?.source {
        Source::Image => Some("image"),
        Source::WrittenScript => Some("written"),
        _ if event.is_packaged() => Some("package"),
        Source::Changed => Some("written"),
        Source::Unknown => None,
    }
}

fn writer(event: &Event) -> Option<&Process> {
    member!(event, Exec)?.writer.as_deref()
}

#[inline]
fn lead(event: &Event, side: usize) -> Option<&Lead> {
    match &event.detail {
        Detail::Exec(context) => context.leads[side].as_ref(),
        Detail::Streams(leads) => leads[side].as_ref(),
        _ => None,
    }
}

fn describe(event: &Event, line: &mut Line) -> Option<()> {
    for (side, name) in ["stdin", "stdout"].into_iter().enumerate() {
        let Some(Lead { via, holder, remote }) = lead(event, side) else { continue };
        line.say(name).say("by").say(via.name()).say("of");
        holder.executable().map(|path| line.path(path));
        remote.map(|remote| line.say("to").say(remote));
    }
    Some(())
}
