//! The interface through which rules read an event, whether it is live or recorded.

use agent_common::kind::Kind;

use crate::field::{FieldId, Part, Relation};
use crate::values::Values;

/// A live event or a recorded one.
pub trait Subject: Clone {
    fn kind(&self) -> Kind;

    /// The event's time, on any clock that the whole stream shares.
    fn time_ns(&self) -> u64;

    /// Appends the values of one event field. Of the views, it must apply only [`View::Joined`] and
    /// [`View::Truncated`].
    fn read(&self, part: &Part, values: &mut Values);

    /// True only if the event has no value for that field, or false for a flag. It is quicker than
    /// reading it.
    fn lacks(&self, _: &Part) -> bool {
        false
    }

    /// The bits of `agent_common::provenance` for the process, its parent, or each ancestor whose
    /// executable is known. They are zero if the event doesn't record them.
    fn provenance(&self, relation: Relation) -> Vec<u16>;

    /// Appends the values of one process's field, such as the parent's `executable`.
    fn read_member(&self, relation: Relation, member: &str, values: &mut Values) {
        let field = FieldId::named(&relation.name(member));
        field.iter().flat_map(|it| &it.spec().parts).for_each(|part| self.read(part, values));
    }
}
