//! Responses.

use agent_common::kind::Kind::Response;

use crate::event::Event;
use crate::render::field::Getter::{Bytes, Flag, Number, Word};
use crate::render::field::{Field, member, of};
use crate::render::line::Line;
use crate::render::renderer::{not_decoded, renderers};

renderers! {
    Response: ["intrusion_detection"] ["info"], not_decoded, describe;
}

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    of(&[Response], "response.action", Word(|e| Some(member!(e, Response)?.action.name())), "`kill`, `freeze`, `thaw`, `isolate` or `release`. The event's process is the one that asked, or that fired the rule."),
    of(&[Response], "response.target.type", Word(|e| Some(member!(e, Response)?.target.extent.name())), "`process`, `session`, `container` or `cgroup`."),
    of(&[Response], "response.target.id", Bytes(|e| Some(member!(e, Response)?.target.id.as_bytes())), "Its pid, `login.id`, `container.id` or path."),
    of(&[Response], "response.processes", Number(|e| Some(member!(e, Response)?.processes as i64)), "How many it reached."),
    of(&[Response], "response.incomplete", Flag(|e| member!(e, Response).is_some_and(|it| it.is_incomplete)), "Forks were [lost](responding.md#lost-forks) since the target started, so a descendant may have escaped."),
    of(&[Response], "response.rule", Bytes(|e| Some(member!(e, Response)?.rule.as_ref()?.as_bytes())), "The id of the rule that triggered it."),
    of(&[Response], "response.error", Bytes(|e| Some(member!(e, Response)?.error.as_ref()?.as_bytes())), "Why it was refused, or failed."),
];

fn describe(event: &Event, line: &mut Line) -> Option<()> {
    let response = member!(event, Response)?;
    line.say(response.action.name()).say(response.target.extent.name());
    line.quote(response.target.id.as_bytes());
    response.rule.as_ref().map(|rule| line.say("for").quote(rule.as_bytes()));
    response.is_incomplete.then(|| line.say("(may be incomplete)"));
    response.error.as_ref().map(|error| line.quote(error.as_bytes()));
    Some(())
}
