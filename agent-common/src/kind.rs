//! The kinds of record that travel through the ring.

use crate::table;

/// How much of the ring a record may fill. The rest is headroom for those that matter more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// Three quarters.
    Bulk,
    /// Seven eighths.
    Lifecycle,
    /// All of it.
    Critical,
}

#[derive(Clone, Copy, Debug)]
pub struct KindSpec {
    pub name: &'static str,
    pub priority: Priority,
    /// Whether users see it as an event. Other records only update the agent's state.
    pub is_event: bool,
}

const fn event(name: &'static str, priority: Priority) -> KindSpec {
    KindSpec { name, priority, is_event: true }
}

const fn state(name: &'static str, priority: Priority) -> KindSpec {
    KindSpec { name, priority, is_event: false }
}

table! {
    Kind: KindSpec {
        Exec => event("exec", Priority::Critical),
        Exit => event("exit", Priority::Lifecycle),
        Connect => event("connect", Priority::Bulk),
        Bind => event("bind", Priority::Bulk),
        FileCreate => event("file_create", Priority::Bulk),
        FileUnlink => event("file_unlink", Priority::Bulk),
        ModuleLoad => event("module_load", Priority::Critical),
        Fork => state("fork", Priority::Lifecycle),
        Script => state("script", Priority::Critical),
        Directory => state("directory", Priority::Critical),
        Cgroup => state("cgroup", Priority::Critical),
        Result => state("result", Priority::Lifecycle),
        ModuleName => state("module_name", Priority::Critical),
    }
}

impl Kind {
    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    pub fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    pub fn events() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kind| kind.spec().is_event)
    }
}

/// A set of kinds, as a bit mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(u64);

const _: () = assert!(Kind::COUNT <= 64);

impl Kinds {
    pub const ALL: Self = Self::of(Kind::ALL);

    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u16 | Self::of(rest).0),
        }
    }

    pub const fn contains(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u16 != 0
    }

    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    pub const fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Kind> {
        Kind::ALL.iter().copied().filter(move |&kind| self.contains(kind))
    }
}

impl FromIterator<Kind> for Kinds {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |mask, kind| mask | 1 << kind as u16))
    }
}
