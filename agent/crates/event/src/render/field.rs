//! A row of the table of fields.

use std::net::IpAddr;
use std::rc::Rc;

use agent_common::kind::{Kind, Kinds};

use crate::bytes::Text;
use crate::event::Event;
use crate::process::{Args, Process};

/// A field's getter. Its variant is the field's type; `None` leaves the field out.
pub enum Getter<S> {
    /// Written only when true.
    Flag(fn(&S) -> bool),
    /// An integer.
    Number(fn(&S) -> Option<i64>),
    /// A number that ECS wants as a string.
    Id(fn(&S) -> Option<u32>),
    /// Text of our own, which needs no escaping.
    Word(fn(&S) -> Option<&str>),
    /// A list of such words.
    Words(fn(&S) -> &[&str]),
    /// Text of our own that is made on demand, for rare fields.
    Made(fn(&S) -> Option<String>),
    /// A list of any text, made on demand. An empty one is left out.
    MadeList(fn(&S) -> Vec<String>),
    /// Bytes from outside. If they aren't UTF-8, `NAME_base64` has them exactly.
    Bytes(fn(&S) -> Option<&[u8]>),
    /// As `Bytes`, but `None` is an explicit null, and a cut one sets `NAME_truncated`.
    Path(fn(&S) -> Option<&Text>),
    /// As `Path`, but `None` leaves the field out.
    OptionalPath(fn(&S) -> Option<&Text>),
    /// As `Path`, for a list.
    Args(fn(&S) -> Option<&Args>),
    /// Arguments as one text. Their own field has the exact bytes, and says whether they were cut.
    CommandLine(fn(&S) -> Option<&Args>),
    /// An IP address.
    Ip(fn(&S) -> Option<IpAddr>),
    /// Nanoseconds since 1970.
    Time(fn(&S) -> i64),
    /// A list of objects with [`ANCESTOR_FIELDS`].
    Ancestors(fn(&S) -> &[Rc<Process>]),
    /// An explicit null in place of an object, when true.
    NullObject(fn(&S) -> bool),
}

/// One field of an event, an actor or an alert.
pub struct Field<S> {
    /// Dotted, as in `process.parent.pid`.
    pub name: &'static str,
    /// The kinds of event that have it.
    pub kinds: Kinds,
    /// Reads its value.
    pub get: Getter<S>,
    /// Its meaning, for the generated reference and schema.
    pub doc: &'static str,
}

/// A field that every kind of event has.
pub const fn field<S>(name: &'static str, get: Getter<S>, doc: &'static str) -> Field<S> {
    Field { name, kinds: Kinds::ALL, get, doc }
}

/// A field that only some kinds of event have.
pub const fn of(
    kinds: &[Kind],
    name: &'static str,
    get: Getter<Event>,
    doc: &'static str,
) -> Field<Event> {
    Field { name, kinds: Kinds::of(kinds), get, doc }
}

/// `member!(event, Variant.name)` or `member!(event, Variant)`: a reference into the event's
/// detail, if it is of that variant.
macro_rules! member {
    ($event:expr, $variant:ident.$name:ident) => {
        if let $crate::detail::Detail::$variant { $name, .. } = &$event.detail {
            Some($name)
        } else {
            None
        }
    };
    ($event:expr, $variant:ident) => {
        if let $crate::detail::Detail::$variant(content) = &$event.detail {
            Some(content)
        } else {
            None
        }
    };
}
pub(crate) use member;
