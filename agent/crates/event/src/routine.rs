//! The events of ordinary work that tell nothing. Rules see them, but `default` doesn't write them.

use agent_common::kind::{Kind, Kinds};
use agent_common::payloads::Ids;
use agent_common::typed;

use crate::detail::Detail;
use crate::event::{Event, Outcome};

/// The kinds that have such events.
pub const ROUTINE_KINDS: Kinds = Kinds::of(&[Kind::Connect, Kind::CredentialChange]);

impl Event {
    /// Whether it is a connect to a Unix socket that doesn't exist, as glibc makes to nscd's for each
    /// look-up; or a change of ids by a thread that could be root before and still can, as sudo makes
    /// by the dozen.
    pub fn is_routine(&self) -> bool {
        let can_be_root = |ids: &Ids| ids.users[..3].contains(&0);
        match self.payload::<typed::CredentialChange>() {
            Some(change) => can_be_root(&change.before) && can_be_root(&change.after),
            None => {
                matches!(self.detail, Detail::Unix { .. })
                    && self.outcome == Outcome::Failure(libc::ENOENT)
            }
        }
    }
}
