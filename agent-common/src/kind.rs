//! The kinds of record that travel through the ring. Their rows are in the table in `events.rs`.

/// How much of the free room an account's records of one kind may hold, once the ring is half full.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Priority {
    /// A quarter of it, or half if a rule watches the kind. Only these records are rate-limited.
    Bulk,
    /// Half of it.
    Lifecycle,
    /// All of it. For violations of policies.
    Denial,
    /// All of it. For records that are rare, or that other events depend on.
    Critical,
}

/// What the table says of one kind.
#[derive(Clone, Copy, Debug)]
pub struct KindSpec {
    /// As in `--events`, `event.action` and the loss counters.
    pub name: &'static str,
    /// Its share of a ring that is filling up.
    pub priority: Priority,
    /// When users see it.
    pub shown: Shown,
}

/// When users see a kind of record as an event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shown {
    /// Unless `--events` leaves it out.
    ByDefault,
    /// If `--events` names it.
    OnRequest,
    /// It only updates the agent's state, becomes an alert, or tells of the agent itself.
    Never,
}

const fn kind(name: &'static str, priority: Priority, shown: Shown) -> KindSpec {
    KindSpec { name, priority, shown }
}

use Priority::{Bulk, Critical, Denial, Lifecycle};
use Shown::{ByDefault, Never, OnRequest};

macro_rules! declare_kinds {
    ($($(#[$doc:meta])* $kind:ident = $number:literal { spec: $spec:expr, $($rest:tt)* })*) => {
        /// A kind of record. Most are events.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[repr(u16)]
        pub enum Kind { $($(#[$doc])* $kind = $number,)* }

        impl Kind {
            /// How many kinds there are.
            pub const COUNT: usize = [$($number,)*].len();
            /// Every kind, by number.
            pub const ALL: &[Self] = &{
                let mut all = [Self::Exec; Self::COUNT];
                $(all[$number] = Self::$kind;)*
                all
            };

            /// What the table says of it.
            #[inline(always)]
            pub const fn spec(self) -> KindSpec {
                match self { $(Self::$kind => const { $spec },)* }
            }
        }
    };
}
with_kinds!(declare_kinds);

impl Kind {
    /// As in `--events`, `event.action` and the loss counters.
    pub const fn name(self) -> &'static str {
        self.spec().name
    }

    /// Whether it is written only as an alert, never as a plain event.
    pub const fn is_only_an_alert(self) -> bool {
        matches!(self, Self::Violation | Self::Malware | Self::SkippedCheck)
    }

    /// Whether it tells of the agent itself. Such a line goes to the sinks that take alerts.
    pub const fn is_of_agent(self) -> bool {
        matches!(
            self,
            Self::AgentStart
                | Self::AgentStop
                | Self::AgentHeartbeat
                | Self::AgentChange
                | Self::Response
        )
    }

    /// From the number in a record's header.
    pub fn from_id(id: u16) -> Option<Self> {
        Self::ALL.get(usize::from(id)).copied()
    }

    /// The kinds that `--events` can select.
    pub fn events() -> impl Iterator<Item = Self> {
        Self::ALL.iter().copied().filter(|kind| kind.spec().shown != Never)
    }
}

/// A set of kinds, as a bit mask.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Kinds(u64);

const _: () = assert!(Kind::COUNT <= 64);

impl Kinds {
    /// Every kind.
    pub const ALL: Self = Self::of(Kind::ALL);

    /// The set of these.
    pub const fn of(kinds: &[Kind]) -> Self {
        match kinds {
            [] => Self(0),
            [first, rest @ ..] => Self(1 << *first as u16 | Self::of(rest).0),
        }
    }

    /// Whether the kind is in the set.
    pub const fn contains(self, kind: Kind) -> bool {
        self.0 & 1 << kind as u16 != 0
    }

    /// Whether the two have a kind in common.
    pub const fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The kinds that are in either.
    pub const fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    /// Its kinds, by number.
    pub fn iter(self) -> impl Iterator<Item = Kind> {
        Kind::ALL.iter().copied().filter(move |&kind| self.contains(kind))
    }
}

impl FromIterator<Kind> for Kinds {
    fn from_iter<I: IntoIterator<Item = Kind>>(kinds: I) -> Self {
        Self(kinds.into_iter().fold(0, |mask, kind| mask | 1 << kind as u16))
    }
}
