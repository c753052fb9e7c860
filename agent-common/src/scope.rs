//! What the hooks look at: everything, one command, or one cgroup and all below it.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::selection::mix;

/// The values of [`Settings::reach`](crate::settings::Settings::reach).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Reach {
    Host = 0,
    /// The processes in the `FOLLOWED` map, and their descendants.
    Command,
    /// The [`Subtree`] in the `SCOPE` map.
    Cgroup,
}

/// A cgroup is known by its path and not by its id, so that the scope outlasts a service's restart.
#[derive(Clone, Copy, Debug, Default, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Subtree {
    /// Of its names, from the last to the first, each with its terminator.
    pub hash: u64,
    /// How many names its path has. While it is zero, no cgroup is in scope.
    pub level: u32,
    /// An agent outside lets itself and its children in, for its self-tests. Zero if it is inside.
    pub agent_pid: u32,
    /// Pinned programs outlast the agent, and its pid is used again.
    pub agent_start_ns: u64,
}

impl Subtree {
    pub const FIRST_HASH: u64 = 1;

    #[inline(always)]
    pub const fn next_hash(hash: u64, byte: u8) -> u64 {
        mix(hash, byte as u64)
    }

    pub fn of(path: &[u8]) -> Self {
        let names = || path.rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let bytes = names().flat_map(|name| name.iter().copied().chain([0]));
        Self {
            hash: bytes.fold(Self::FIRST_HASH, Self::next_hash),
            level: names().count() as u32,
            ..Self::default()
        }
    }
}
