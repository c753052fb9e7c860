//! Everything that depends on an event's kind, in one file for each family: how it is decoded, its
//! ECS classes, its words and its fields.
//!
//! The dispatch here is generated from the table of kinds, so a kind without a renderer doesn't
//! compile.

mod attribute;
mod file;
mod kernel;
mod lifecycle;
mod malware;
mod network;
mod origin;
mod process;
mod response;
mod violation;

use agent_common::kind::Kind;
use agent_common::typed;

use crate::detail::Detail;
use crate::event::Event;
use crate::malware::ScanTrigger;
use crate::render::field::Field;
use crate::render::line::Line;
use crate::render::reader::{Decoded, Reader};
use crate::render::renderer::{Classes, Renderer};

/// The families' fields, in the order in which they are written.
pub static FIELDS: [&[Field<Event>]; 10] = [
    process::FIELDS,
    origin::FIELDS,
    network::FIELDS,
    file::FIELDS,
    attribute::FIELDS,
    kernel::FIELDS,
    violation::FIELDS,
    malware::FIELDS,
    lifecycle::FIELDS,
    response::FIELDS,
];

macro_rules! dispatch {
    ($($(#[$doc:meta])* $kind:ident = $number:literal $row:tt)*) => {
        /// Decodes what follows an event's head. `None` if that is malformed.
        #[inline(always)]
        pub fn decode(kind: Kind, reader: &mut Reader) -> Option<Decoded> {
            match kind {
                $(Kind::$kind => <typed::$kind as Renderer>::decode(reader.fixed()?, reader),)*
            }
        }

        /// Says what the event did.
        pub fn describe(event: &Event, line: &mut Line) {
            match event.kind {
                $(Kind::$kind => <typed::$kind as Renderer>::describe(event, line),)*
            };
        }

        /// ECS's `event.category` and `event.type` for a kind.
        pub fn classes(kind: Kind) -> Classes {
            match kind { $(Kind::$kind => <typed::$kind as Renderer>::CLASSES,)* }
        }
    };
}
agent_common::with_kinds!(dispatch);

impl Event {
    /// Its `event.category` and `event.type`. Those of an alert's own kinds depend on what was done.
    pub(crate) fn classes(&self) -> Classes {
        let verdict = |is_denied| -> &[_] { if is_denied { &["denied"] } else { &["allowed"] } };
        // ECS expects a verdict only under `intrusion_detection` and `network`.
        const DETECTION: &str = "intrusion_detection";
        match &self.detail {
            Detail::Violation(it) => {
                let categories: &[_] = match classes(it.similar_kind()).0 {
                    ["file"] => &["file", DETECTION],
                    ["process"] => &["process", DETECTION],
                    ["network"] => &["network", DETECTION],
                    ["host"] => &["host", DETECTION],
                    ["driver"] => &["driver", DETECTION],
                    _ => &[DETECTION],
                };
                (categories, verdict(it.is_denied))
            }
            Detail::Malware(it) if it.trigger == ScanTrigger::Schedule => (&["malware"], &["info"]),
            Detail::Malware(it) => (&["malware", DETECTION], verdict(it.is_denied)),
            _ => classes(self.kind),
        }
    }
}
