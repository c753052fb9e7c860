//! Writes events as one line each, for people.

use std::net::SocketAddr;

use agent_common::kind::Kind;
use zerocopy::IntoBytes;

use super::escape::{append, terminal_word};
use super::timestamp::Timestamps;
use super::{
    Detail, Event, LossSummary, Outcome, Text, errno_name, exit_code, exit_signal, transport_name,
    until_nul,
};

const SHORT_CONTAINER_ID: usize = 12;

/// ANSI graphic renditions.
#[derive(Clone, Copy)]
enum Style {
    Bold = 1,
    Dim = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Blue = 34,
    Magenta = 35,
    Cyan = 36,
}

pub struct TextWriter {
    colour: bool,
    timestamps: Timestamps,
}

impl TextWriter {
    pub fn new(colour: bool) -> Self {
        Self { colour, timestamps: Timestamps::default() }
    }

    fn styled(&self, out: &mut Vec<u8>, style: Style, content: impl FnOnce(&mut Vec<u8>)) {
        if self.colour {
            append(out, format_args!("\x1b[{}m", style as u8));
        }
        content(out);
        if self.colour {
            out.extend_from_slice(b"\x1b[0m");
        }
    }

    fn start_line(&mut self, out: &mut Vec<u8>, wall_ns: i64, style: Style, action: &str) {
        let timestamp = self.timestamps.format(wall_ns);
        // The time of day, to the millisecond.
        self.styled(out, Style::Dim, |out| out.extend_from_slice(&timestamp[11..23]));
        self.styled(out, style, |out| append(out, format_args!(" {action:<11} ")));
    }

    pub fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let style = match event.detail {
            Detail::None => Style::Green,
            Detail::Exit { .. } => Style::Blue,
            Detail::Socket { .. } => Style::Cyan,
            Detail::File { .. } => Style::Yellow,
            Detail::Module { .. } => Style::Magenta,
        };
        self.start_line(out, event.wall_ns, style, event.kind.name());

        let actor = &event.actor;
        column(out, 8, |out| match &actor.user {
            Some(name) => terminal_word(out, name.as_bytes()),
            None => append(out, format_args!("{}", actor.context.uid)),
        });
        self.styled(out, Style::Bold, |out| {
            column(out, 18, |out| {
                let program = actor.process.program.as_ref();
                terminal_word(
                    out,
                    program.map_or(until_nul(event.comm.as_bytes()), |program| &program.name),
                );
                append(out, format_args!("[{}]", actor.process.key.pid));
            });
        });
        describe(out, event);
        match event.outcome {
            Outcome::Success => {}
            Outcome::Failure(errno) => {
                self.styled(out, Style::Red, |out| {
                    append(out, format_args!(" failed: {}", errno_name(errno)))
                });
            }
            Outcome::Unknown => {
                self.styled(out, Style::Dim, |out| out.extend_from_slice(b" (result unknown)"))
            }
        }
        self.styled(out, Style::Dim, |out| circumstances(out, event));
        out.push(b'\n');
    }

    pub fn losses(&mut self, out: &mut Vec<u8>, summary: &LossSummary) {
        self.start_line(out, summary.wall_ns, Style::Red, "events_lost");
        append(out, format_args!("{}\n", summary.by_kind()));
    }
}

/// Pads `content` to `width`, and adds a space.
fn column(out: &mut Vec<u8>, width: usize, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    content(out);
    out.resize(out.len().max(start + width) + 1, b' ');
}

fn path(out: &mut Vec<u8>, path: &Text) {
    if path.truncated {
        out.extend_from_slice(b".../");
    }
    terminal_word(out, &path.bytes);
}

fn describe(out: &mut Vec<u8>, event: &Event) {
    match &event.detail {
        Detail::None => command_line(out, event),
        &Detail::Exit { status } => match exit_signal(status) {
            Some(signal) => append(out, format_args!("signal {signal}")),
            None => append(out, format_args!("code {}", exit_code(status))),
        },
        &Detail::Socket { protocol, source, destination } => {
            out.extend_from_slice(transport_name(protocol).unwrap_or("ip").as_bytes());
            let mut end = |prefix: &str, end: Option<SocketAddr>| {
                end.inspect(|end| append(out, format_args!(" {prefix}{end}")));
            };
            end("", source);
            end("-> ", destination);
        }
        Detail::File { path: file, .. } => path(out, file),
        Detail::Module { path: file, name } => {
            terminal_word(out, name.as_deref().unwrap_or(b"?"));
            out.extend_from_slice(b" from ");
            match file {
                Some(file) => path(out, file),
                None => out.extend_from_slice(b"memory"),
            }
        }
    }
}

/// The resolved executable stands in for argv[0], which the caller chooses freely.
fn command_line(out: &mut Vec<u8>, event: &Event) {
    let Some(program) = &event.actor.process.program else { return };
    program.executable.iter().for_each(|executable| path(out, executable));
    for argument in program.args.iter().skip(1) {
        out.push(b' ');
        terminal_word(out, argument);
    }
    if program.args.text.truncated {
        append(out, format_args!(" ... (cut, of {} bytes)", program.args.bytes));
    }
}

fn circumstances(out: &mut Vec<u8>, event: &Event) {
    if let Some(parent) = event.actor.parent().filter(|_| event.kind == Kind::Exec) {
        out.extend_from_slice(b"  parent ");
        terminal_word(out, parent.program.as_ref().map_or(b"?", |program| &program.name));
        append(out, format_args!("[{}]", parent.key.pid));
    }
    if let Some(container) = event.actor.container() {
        append(out, format_args!("  container {:.SHORT_CONTAINER_ID$}", container.id));
    }
}
