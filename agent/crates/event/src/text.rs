//! Writes events as one line each, for people.

use std::rc::Rc;

use agent_base::escape::{append, terminal_word};
use agent_base::style::Style;
use agent_common::kind::Kind;
use zerocopy::IntoBytes;

use crate::alert::{Alert, Level};
use crate::bytes::until_nul;
use crate::event::{Event, LossSummary, Outcome};
use crate::id::Id;
use crate::login::Login;
use crate::process::Actor;
use crate::render::line::Line;
use crate::timestamp::Timestamps;
use crate::{kinds, names};

const SHORT_CONTAINER_ID: usize = 12;

/// Writes lines for a terminal.
pub struct TextWriter {
    colour: bool,
    timestamps: Timestamps,
}

impl TextWriter {
    /// With `colour`, lines have ANSI styles.
    pub fn new(colour: bool) -> Self {
        Self { colour, timestamps: Timestamps::default() }
    }

    fn styled(&self, out: &mut Vec<u8>, style: Style, content: impl FnOnce(&mut Vec<u8>)) {
        if self.colour {
            append(out, format_args!("{style}"));
        }
        content(out);
        if self.colour {
            append(out, format_args!("{}", Style::Plain));
        }
    }

    fn start_line(&mut self, out: &mut Vec<u8>, wall_ns: i64, style: Style, action: &str) {
        let timestamp = self.timestamps.format(wall_ns);
        // The time of day, to the millisecond.
        self.styled(out, Style::Dim, |out| out.extend_from_slice(&timestamp[11..23]));
        self.styled(out, style, |out| append(out, format_args!(" {action:<11} ")));
    }

    /// Appends an event's line.
    pub fn event(&mut self, out: &mut Vec<u8>, event: &Event) {
        let style = match kinds::classes(event.kind).0 {
            _ if event.kind == Kind::Exec => Style::Green,
            ["process"] => Style::Blue,
            ["network"] => Style::Cyan,
            ["file"] => Style::Yellow,
            ["intrusion_detection"] => Style::Red,
            _ => Style::Magenta,
        };
        self.start_line(out, event.wall_ns, style, event.kind.name());
        self.end_line(out, event, None);
    }

    /// Appends an alert's line, which ends like its event's, and then with the id to show it by.
    pub fn alert(&mut self, out: &mut Vec<u8>, event: &Event, alert: &Alert, id: Option<&Id>) {
        let is_severe = matches!(alert.rule.level, Level::High | Level::Critical);
        self.start_line(
            out,
            event.wall_ns,
            if is_severe { Style::Red } else { Style::Yellow },
            "ALERT",
        );
        self.styled(out, Style::Bold, |out| append(out, format_args!("{alert}")));
        append(out, format_args!(": {} ", event.action()));
        self.end_line(out, event, id);
    }

    fn end_line(&self, out: &mut Vec<u8>, event: &Event, id: Option<&Id>) {
        if !event.actor.has_no_process() {
            self.actor(out, event);
        }
        describe(out, event);
        match event.outcome {
            Outcome::Success => {}
            Outcome::Failure(errno) => {
                self.styled(out, Style::Red, |out| {
                    append(out, format_args!(" failed: {}", names::errno_name(errno)))
                });
            }
            Outcome::Unknown => {
                self.styled(out, Style::Dim, |out| out.extend_from_slice(b" (result unknown)"))
            }
        }
        self.styled(out, Style::Dim, |out| {
            parent_and_container(out, event);
            if let Some(id) = id {
                out.extend_from_slice(b"  id ");
                out.extend_from_slice(id.digits());
            }
        });
        out.push(b'\n');
    }

    fn actor(&self, out: &mut Vec<u8>, event: &Event) {
        let actor = &event.actor;
        column(out, 8, |out| person(out, actor));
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
    }

    /// Appends an `events_lost` line.
    pub fn losses(&mut self, out: &mut Vec<u8>, summary: &LossSummary) {
        self.start_line(out, summary.wall_ns, Style::Red, "events_lost");
        append(out, format_args!("{summary}\n"));
    }
}

/// As in `root`, `alice@tty1` and `alice@192.0.2.7 as root`.
fn person(out: &mut Vec<u8>, actor: &Actor) {
    let user = |out: &mut Vec<u8>, name: &Option<Rc<str>>, uid| match name {
        Some(name) => terminal_word(out, name.as_bytes()),
        None => append(out, format_args!("{uid}")),
    };
    if let Some(login @ &Login { uid: Some(uid), .. }) = actor.process.login.as_deref() {
        user(out, &login.user, uid);
        out.push(b'@');
        match login.source {
            Some(source) => append(out, format_args!("{}", source.ip())),
            None => terminal_word(out, if login.tty.is_empty() { b"console" } else { &login.tty }),
        }
        if uid == actor.context.uid {
            return;
        }
        out.extend_from_slice(b" as ");
    }
    user(out, &actor.user, actor.context.uid);
}

/// What the event did, and over which connection.
fn describe(out: &mut Vec<u8>, event: &Event) {
    let line = &mut Line::new(out);
    kinds::describe(event, line);
    if let Some(ends) = &event.ends {
        if matches!(event.kind, Kind::Exec | Kind::FileCreate | Kind::Dns) {
            line.say(" over");
        }
        line.ends(ends, event.domain.as_deref());
    }
}

/// Pads `content` to `width`, and adds a space.
fn column(out: &mut Vec<u8>, width: usize, content: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    content(out);
    out.resize(out.len().max(start + width) + 1, b' ');
}

fn parent_and_container(out: &mut Vec<u8>, event: &Event) {
    if let Some(parent) = event.actor.parent().filter(|_| event.kind == Kind::Exec) {
        out.extend_from_slice(b"  parent ");
        terminal_word(out, parent.program.as_ref().map_or(b"?", |program| &program.name));
        append(out, format_args!("[{}]", parent.key.pid));
    }
    if let Some(container) = event.actor.container() {
        out.extend_from_slice(b"  container ");
        let short = container.id.get(..SHORT_CONTAINER_ID).filter(|_| !container.is_named);
        terminal_word(out, short.unwrap_or(&container.id).as_bytes());
        if event.actor.process.is_container_exec {
            out.extend_from_slice(b" by exec");
        }
    }
}
