//! The event itself, and the summary of events that were lost.

use std::rc::Rc;
use std::sync::Arc;

use agent_common::kind::Kind;
use agent_common::payloads::FileCall;
use agent_common::typed::TypedKind;
use zerocopy::{FromBytes, IntoBytes};

use crate::bytes::Text;
use crate::detail::{Detail, Found};
use crate::ends::Ends;
use crate::malware::Malware;
use crate::process::Actor;
use crate::violation::Violation;

/// The version of the JSON that events are written in.
pub const FORMAT_VERSION: i64 = 1;

/// How the operation of an event ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It succeeded.
    Success,
    /// With its errno.
    Failure(i32),
    /// It is still in progress, or its result wasn't reported.
    Unknown,
}

impl Outcome {
    /// From what a kernel function returned.
    pub fn of(value: i32) -> Self {
        if value < 0 { Self::Failure(value.saturating_neg()) } else { Self::Success }
    }
}

/// Something that happened, with all that is known of who did it.
#[derive(Clone, Debug)]
pub struct Event {
    /// What happened.
    pub kind: Kind,
    /// `CLOCK_MONOTONIC` at the hook's entry.
    pub time_ns: u64,
    /// The same moment, since 1970.
    pub wall_ns: i64,
    /// The thread that acted, in the host's pid namespace.
    pub tid: u32,
    /// That thread's name, padded with zeros.
    pub comm: [u64; 2],
    /// Bits of `records::flag`.
    pub flags: u16,
    /// The process that acted.
    pub actor: Rc<Actor>,
    /// How it ended.
    pub outcome: Outcome,
    /// The connection that it concerns, if any.
    pub ends: Option<Ends>,
    /// The name that was lately resolved to the destination.
    pub domain: Option<Rc<[u8]>>,
    /// What depends on its kind.
    pub detail: Detail,
    /// What was looked up off the event loop.
    pub found: Option<Arc<Found>>,
}

impl Event {
    /// The payload and the text of an event of the kind `K`, if it keeps them as [`Detail::Plain`].
    #[inline]
    pub(crate) fn plain<K: TypedKind>(&self) -> Option<(&K::Payload, &Text)> {
        match &self.detail {
            Detail::Plain { payload, text } if self.kind == K::KIND => {
                Some((K::Payload::ref_from_prefix(payload.as_bytes()).ok()?.0, text))
            }
            _ => None,
        }
    }

    /// Likewise, the payload alone.
    #[inline]
    pub(crate) fn payload<K: TypedKind>(&self) -> Option<&K::Payload> {
        Some(self.plain::<K>()?.0)
    }

    pub(crate) fn sha256(&self) -> Option<&str> {
        if let Found::Digests { sha256, .. } = self.found.as_deref()? { Some(sha256) } else { None }
    }

    pub(crate) fn md5(&self) -> Option<&str> {
        if let Found::Digests { md5, .. } = self.found.as_deref()? { md5.as_deref() } else { None }
    }

    pub(crate) fn is_packaged(&self) -> bool {
        matches!(self.found.as_deref(), Some(Found::Digests { is_packaged: true, .. }))
    }

    /// Its detail, if it is a violation of a policy.
    pub fn violation(&self) -> Option<&Violation> {
        if let Detail::Violation(violation) = &self.detail { Some(violation) } else { None }
    }

    /// Its detail, if it is the result of a scan.
    pub fn malware(&self) -> Option<&Malware> {
        if let Detail::Malware(malware) = &self.detail { Some(malware) } else { None }
    }

    /// For a rename that swaps two files, the event of the file that goes the other way.
    #[inline]
    pub fn other_half(&self) -> Option<Self> {
        match &self.detail {
            Detail::File { call, path, second }
                if self.kind == Kind::FileRename && call.amount != 0 =>
            {
                let call = FileCall { mode: call.amount, amount: call.mode, ..*call };
                let detail = Detail::File { call, path: second.clone(), second: path.clone() };
                Some(Self { detail, ..self.clone() })
            }
            _ => None,
        }
    }

    /// Its `event.action`.
    pub fn action(&self) -> &'static str {
        match &self.detail {
            Detail::Violation(violation) => violation.action(),
            Detail::Malware(malware) => malware.action(),
            _ => self.kind.name(),
        }
    }
}

/// Tells readers of the stream what they have missed since the last such summary.
pub struct LossSummary {
    /// When it was made, in nanoseconds since 1970.
    pub wall_ns: i64,
    /// By the name of the kind of record, or `alert`.
    pub lost: Vec<(&'static str, u64)>,
    /// By the name of the hook: the calls that the kernel didn't run it for. Each may have been an event.
    pub skipped_calls: Vec<(&'static str, u64)>,
}

/// As in `exec 2, connect 17, 3 calls of hook dns`.
impl std::fmt::Display for LossSummary {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let lost = self.lost.iter().map(|(kind, count)| format!("{kind} {count}"));
        let skipped = self.skipped_calls.iter().map(|(hook, count)| {
            format!("{} of hook {hook}", agent_base::messages::counted(*count as usize, "call"))
        });
        out.write_str(&Vec::from_iter(lost.chain(skipped)).join(", "))
    }
}
