//! Events about the agent itself.

use agent_common::kind::Kind::{self, AgentChange, AgentHeartbeat, AgentStart, AgentStop};

use crate::event::Event;
use crate::render::field::Getter::{Flag, MadeList, Number, Word};
use crate::render::field::{Field, member, of};
use crate::render::line::Line;
use crate::render::renderer::{not_decoded, renderers};

renderers! {
    AgentStart: ["process"] ["start"], not_decoded, describe;
    AgentStop: ["process"] ["end"], not_decoded, describe;
    AgentHeartbeat: ["process"] ["info"], not_decoded, describe;
    AgentChange: ["configuration"] ["change"], not_decoded, describe;
}

const ALL: &[Kind] = &[AgentStart, AgentStop, AgentHeartbeat, AgentChange];

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    of(ALL, "lifecycle.is_ready", Flag(|e| member!(e, Lifecycle).is_some_and(|it| it.is_ready)), "The agent gives all the protection that it was asked for."),
    of(ALL, "lifecycle.uptime", Number(|e| Some(member!(e, Lifecycle)?.uptime_seconds as i64)), "In seconds."),
    of(ALL, "lifecycle.rules_hash", Word(|e| Some(&member!(e, Lifecycle)?.rules_hash)), "The digest of the rules in force, as in `agent rules list --json`."),
    of(ALL, "lifecycle.policies_hash", Word(|e| member!(e, Lifecycle)?.policies_hash.as_deref()), "That of the policies, with `--policy`."),
    of(&[AgentStart], "lifecycle.was_unclean", Flag(|e| member!(e, Lifecycle).is_some_and(|it| it.was_unclean)), "The last run with this state folder was killed, or crashed."),
    of(&[AgentStop], "lifecycle.reason", Word(|e| member!(e, Lifecycle)?.reason), "`signal`, `command_ended`, `output_closed` or `error`."),
    of(&[AgentChange], "lifecycle.change", Word(|e| Some(member!(e, Lifecycle)?.change?.name())), "`rules`, `policies`, `allowlist` or `unload`."),
    of(&[AgentChange], "lifecycle.weakened", MadeList(|e| member!(e, Lifecycle).map(|it| it.weakened.clone()).unwrap_or_default()), "Each part of the change that may weaken protection, as in `rule reverse-shell removed`."),
];

fn describe(event: &Event, line: &mut Line) -> Option<()> {
    let lifecycle = member!(event, Lifecycle)?;
    if event.kind == AgentStart {
        line.say("version").say(event.actor.host.agent_version?);
    }
    lifecycle.was_unclean.then(|| _ = line.say("after an unclean stop"));
    lifecycle.reason.map(|reason| line.say(reason));
    lifecycle.change.map(|change| line.say(change.name()));
    lifecycle.weakened.iter().fold(line, |line, part| line.quote(part.as_bytes()));
    Some(())
}
