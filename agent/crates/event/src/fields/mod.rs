//! The one table of event fields. The JSON writer, the rules, the schema and the reference all read it.

mod of_actor;
mod of_alert;
mod of_event;

use crate::event::Event;
use crate::kinds;

pub use self::of_actor::{ACTOR_FIELDS, ANCESTOR_FIELDS};
pub(crate) use self::of_alert::ALERT_ANCESTOR_FIELDS;
pub use self::of_alert::ALERT_FIELDS;
pub use crate::render::field::{Field, Getter};

/// The objects of [`ACTOR_FIELDS`] that an event of no process has too.
pub const HOST_OBJECTS: [&str; 3] = ["host", "agent", "ecs"];

/// The fields that say what happened: those of every event, then those of each family of kinds.
pub fn event_fields() -> impl Iterator<Item = &'static Field<Event>> {
    [of_event::FIELDS].into_iter().chain(kinds::FIELDS).flatten()
}
