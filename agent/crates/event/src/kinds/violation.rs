//! Violations of policies, and checks that the kernel skipped. Their paths and addresses are among the fields of other events.

use agent_common::access::AccessKind;
use agent_common::hooks::Hook;
use agent_common::kind::Kind;
use agent_common::{payloads, typed};

use crate::detail::Detail;
use crate::event::{Event, Outcome};
use crate::render::field::Getter::{self, Bytes, Flag, Made, Number, Word};
use crate::render::field::{Field, of};
use crate::render::line::Line;
use crate::render::reader::{Decoded, Reader};
use crate::render::renderer::{plain, renderers};
use crate::violation::Violation;

renderers! {
    Violation: [] [], decode, describe;
    SkippedCheck: ["host"] ["info"], plain, describe_skipped;
}

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    field("policy.name", Bytes(|e| Some(e.violation()?.policy.as_bytes())), "The policy that objected. `rule.name` is its rule."),
    field("policy.mode", Bytes(|e| Some(e.violation()?.mode.as_bytes())), "As in `enhance-protect`."),
    field("policy.action", Word(|e| Some(if e.violation()?.is_denied { "deny" } else { "audit" })), "`deny` if the kernel refused it, else `audit`."),
    field("violation.access", Word(|e| Some(e.violation()?.access.spec().name)), "`read`, `write`, `append`, `create`, `move`, `exec`, `socket`, `connect`, `send-raw`, `bind`, `unix`, `capability`, `trace`, `read-process`, `traced-by`, `read-by`, `mount` or `feature`."),
    field("violation.unresolved", Flag(|e| e.violation().is_some_and(|it| it.is_unresolved)), "The path was unknown or couldn't be resolved, and a rule might have matched it."),
    field("signature.problem", Word(|e| Some(e.violation()?.signature()?.spec())), "Why [`require-signed`](signing.md#requiring-signatures) objected, as in `unsigned` or `altered`."),
    of(OF_SOCKETS, "socket.family", Number(|e| socket(e, 0).or(raw(e).map(|it| it.family.into()))), "The `AF_*` number of a new socket."),
    of(OF_SOCKETS, "socket.type", Number(|e| socket(e, 1).or(raw(e).map(|it| it.kind.into()))), "Its `SOCK_*` number."),
    of(OF_SOCKETS, "socket.protocol", Number(|e| socket(e, 2).or(raw(e).map(|it| it.protocol.into()))), "Its protocol, with the default one filled in for TCP and UDP."),
    field("capability.name", Made(|e| e.violation()?.capability()), "As in `CAP_NET_RAW`."),
    field("feature.name", Word(|e| e.violation()?.feature()), "As a policy names it."),
    of(&[Kind::SkippedCheck], "skipped.hook", Bytes(|e| Some(&e.plain::<typed::SkippedCheck>()?.1.bytes)), "The hook of a policy or of the file gate that the kernel [didn't run](enforcement.md#without-the-bpf-lsm)."),
    of(&[Kind::SkippedCheck], "skipped.count", Number(|e| Some(e.payload::<typed::SkippedCheck>()?.count as i64)), "How many calls went unchecked since the last look, whichever process made them."),
];

fn decode(record: payloads::Violation, texts: &mut Reader) -> Option<Decoded> {
    let has = |flag| record.flags & flag != 0;
    let (label, rule, mut text) = (texts.text()?.bytes, texts.text()?.bytes, texts.text()?);
    let mut label = str::from_utf8(&label).ok()?.splitn(3, '\n').map(String::from);
    let mut path_if = |flag| if has(flag) { texts.path().map(Some) } else { Some(None) };
    let access = *AccessKind::ALL.get(usize::from(record.access))?;
    if access == AccessKind::UnixName {
        text.bytes.insert(0, b'@');
    }
    let violation = Violation {
        mode: label.next()?,
        policy: label.next()?,
        origin: label.next().unwrap_or_default(),
        rule: String::from_utf8(rule).ok()?,
        hook: *Hook::ALL.get(usize::from(record.hook))?,
        access,
        unlisted: record.unlisted.into(),
        is_denied: has(payloads::violation::IS_DENIED),
        is_unresolved: has(payloads::violation::IS_UNRESOLVED),
        is_exec: has(payloads::violation::IS_EXEC),
        key: record.key,
        text,
        path: path_if(payloads::violation::HAS_PATH)?,
        old_path: path_if(payloads::violation::HAS_OLD_PATH)?,
    };
    let outcome =
        if violation.is_denied { Outcome::Failure(libc::EPERM) } else { Outcome::Unknown };
    Some(Decoded {
        outcome,
        ends: violation.ends(),
        detail: Detail::Violation(Box::new(violation)),
    })
}

fn describe(event: &Event, line: &mut Line) -> Option<()> {
    let violation = event.violation()?;
    line.say(if violation.is_denied { "denied by" } else { "audited by" });
    line.quote(violation.policy.as_bytes()).say(violation.access.spec().name);
    violation.signature().map(|problem| line.say(problem.spec()));
    violation.feature().map(|name| line.say(name));
    violation.capability().map(|name| line.say(name));
    violation.mount().map(|(operation, _)| line.say(operation.spec()));
    violation.socket().map(|[family, kind, protocol]| {
        line.say(format_args!("family {family} type {kind} protocol {protocol}"))
    });
    violation.target_pid().map(|pid| line.say("pid").say(pid));
    violation
        .text_of(AccessKind::UnixName)
        .or(violation.text_of(AccessKind::Mount))
        .map(|text| line.path(text));
    violation.old_path.as_ref().map(|old| line.path(old).say("->"));
    violation.path.iter().fold(line, Line::path);
    Some(())
}

fn describe_skipped(event: &Event, line: &mut Line) -> Option<()> {
    let (skipped, hook) = event.plain::<typed::SkippedCheck>()?;
    line.say(skipped.count).say("unchecked by").path(hook);
    Some(())
}

const fn field(name: &'static str, get: Getter<Event>, doc: &'static str) -> Field<Event> {
    of(&[Kind::Violation], name, get, doc)
}

fn socket(event: &Event, part: usize) -> Option<i64> {
    Some(event.violation()?.socket()?[part].into())
}

const OF_SOCKETS: &[Kind] = &[Kind::Violation, Kind::RawSocket];

fn raw(event: &Event) -> Option<&payloads::RawSocket> {
    event.payload::<typed::RawSocket>()
}
