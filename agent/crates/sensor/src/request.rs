//! What the sensor is asked to watch.

use agent_common::hooks::Hook;
use agent_common::kind::Kinds;
use agent_common::path_filter::PathFilter;
use agent_common::scope::Reach;
use zerocopy::FromZeros;

/// What to attach, and how to size and filter it.
#[derive(Clone)]
pub struct Request {
    /// The kinds of event whose hooks are attached.
    pub events: Kinds,
    /// Which processes are watched. Unless that is the host, nothing is seen until
    /// [`Sensor::follow`] or [`Sensor::set_scope`].
    pub reach: Reach,
    /// The ring's size, a power of two.
    pub ring_bytes: u32,
    /// The most events of low priority that a process may send in a second.
    pub rate_limit: Option<u32>,
    /// The paths whose opens and writes are reported.
    pub filter: Box<PathFilter>,
    /// Whether to attach the file gate's hooks.
    pub gates_files: bool,
    /// Whether policies will be loaded beside its hooks.
    pub has_policies: bool,
    /// Whether [`Sensor::attach_for`] may be called.
    pub may_grow: bool,
}

impl Request {
    /// For a short self-test, which watches only the agent's own children.
    pub fn brief(events: Kinds) -> Self {
        Self {
            events,
            reach: Reach::Command,
            ring_bytes: 1 << 20,
            rate_limit: None,
            filter: Box::new(PathFilter::new_zeroed()),
            gates_files: false,
            has_policies: false,
            may_grow: false,
        }
    }
}

pub(crate) fn hooks_for(events: Kinds) -> impl Iterator<Item = Hook> {
    Hook::ALL.iter().copied().filter(move |hook| hook.spec().serves.intersects(events))
}
