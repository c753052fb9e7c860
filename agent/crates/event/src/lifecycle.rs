//! What the agent tells of itself: its start, its stop, its heartbeat and its changes.

/// What has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// The rules were reloaded.
    Rules,
    /// The policies were reloaded.
    Policies,
    /// An allowlist entry was added or removed.
    Allowlist,
    /// Pinned policies were ended.
    Unload,
}

impl Change {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Rules => "rules",
            Self::Policies => "policies",
            Self::Allowlist => "allowlist",
            Self::Unload => "unload",
        }
    }
}

/// The agent's state at one of those moments.
#[derive(Clone, Debug, Default)]
pub struct Lifecycle {
    /// Whether it gives all the protection that it was asked for.
    pub is_ready: bool,
    /// Since its start.
    pub uptime_seconds: u64,
    /// The digest of the rules in force.
    pub rules_hash: String,
    /// That of the policies, if it has any.
    pub policies_hash: Option<String>,
    /// For a start: the last run didn't stop by itself.
    pub was_unclean: bool,
    /// For a stop: why.
    pub reason: Option<&'static str>,
    /// For a change: of what.
    pub change: Option<Change>,
    /// For a change: each part of it that may weaken protection.
    pub weakened: Vec<String>,
}
