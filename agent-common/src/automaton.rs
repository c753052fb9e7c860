//! The table that policies are compiled to, and the steps that both sides take through it.
//!
//! An automaton reads names byte by byte, each up to its terminator, and a path from the leaf up.
//! So it needs no copy of the path, and no length is too long. It is exact.
//!
//! The table is 32-bit words. A state is an index; the word that many places on from it as a byte's
//! value is that byte's transition, if it is labelled with that byte. So states can overlap.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::questions::Question;

/// No pattern names this byte, since patterns are UTF-8. Its transition is for every byte that has
/// none of its own, and it labels every word that is no transition.
pub const OTHER: u8 = 0xff;
/// After a state's transitions, if it lies between names: where the end of a path leads,
pub const AT_END: usize = 256;
/// what is found on reaching it,
pub const FINDING: usize = 257;
/// and the automaton to run after this one.
pub const THEN: usize = 258;
pub const STATE_WORDS: usize = 259;
pub const MAX_WORDS: usize = 1 << 22;

/// A transition: a state's index, two flags, and a label.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, Immutable)]
#[repr(transparent)]
pub struct Step(pub u32);

impl Step {
    const ENDS_NAME: u32 = 1 << 8;
    const FINDS: u32 = 1 << 9;

    pub const fn new(state: usize, ends_name: bool, finds: bool) -> Self {
        let flags =
            if ends_name { Self::ENDS_NAME } else { 0 } | if finds { Self::FINDS } else { 0 };
        Self((state as u32) << 10 | flags | OTHER as u32)
    }

    pub const fn labelled(self, byte: u8) -> Self {
        Self(self.0 & !0xff | byte as u32)
    }

    #[inline(always)]
    pub const fn is_nowhere(self) -> bool {
        self.0 >> 10 == 0
    }

    /// The state's place, in bytes, with two stray low bits.
    #[inline(always)]
    pub const fn offset(self) -> usize {
        self.0 as usize >> 8
    }

    /// The rest of the name doesn't matter.
    #[inline(always)]
    pub const fn ends_name(self) -> bool {
        self.0 & Self::ENDS_NAME != 0
    }

    /// The state's [`FINDING`] and [`THEN`] are worth a look.
    #[inline(always)]
    pub const fn finds(self) -> bool {
        self.0 & Self::FINDS != 0
    }

    #[inline(always)]
    pub fn next(state: &[u32; STATE_WORDS], byte: u8) -> Self {
        let word = state[byte as usize];
        Self(if word as u8 == byte { word } else { state[OTHER as usize] })
    }
}

/// How a question came out. The greater one wins, and zero is no objection.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    FromBytes,
    IntoBytes,
    Immutable,
)]
#[repr(transparent)]
pub struct Verdict(pub u32);

impl Verdict {
    const DENIES: u32 = 1 << 16;
    /// The rule that stands for whatever an allow-list lacks.
    pub const UNLISTED: u16 = u16::MAX - 1;

    /// An earlier rule wins over a later one.
    pub const fn new(rule: u16, denies: bool) -> Self {
        Self(!rule as u32 | if denies { Self::DENIES } else { 0 })
    }

    #[inline(always)]
    pub const fn rule(self) -> u16 {
        !(self.0 as u16)
    }

    #[inline(always)]
    pub const fn denies(self) -> bool {
        self.0 & Self::DENIES != 0
    }
}

/// A verdict, two flags, and the label [`OTHER`].
#[derive(Clone, Copy)]
pub struct Finding(pub u32);

impl Finding {
    const IS_LISTED: u32 = 1 << 8;
    const IS_LAST: u32 = 1 << 9;

    pub const fn new(verdict: Verdict, is_listed: bool, is_last: bool) -> Self {
        let flags =
            if is_listed { Self::IS_LISTED } else { 0 } | if is_last { Self::IS_LAST } else { 0 };
        Self(verdict.0 << 10 | flags | OTHER as u32)
    }

    #[inline(always)]
    pub const fn verdict(self) -> Verdict {
        Verdict(self.0 >> 10)
    }

    #[inline(always)]
    pub const fn is_listed(self) -> bool {
        self.0 & Self::IS_LISTED != 0
    }

    /// Nothing more can be found.
    #[inline(always)]
    pub const fn is_last(self) -> bool {
        self.0 & Self::IS_LAST != 0
    }
}

/// What a question's automata have found so far.
#[derive(Clone, Copy, Default)]
#[repr(C)]
pub struct Found {
    pub verdict: Verdict,
    /// Non-zero if an allow-list has it.
    pub is_listed: u32,
    pub then: Step,
}

impl Found {
    /// Takes in a state that a step [finds](Step::finds). True if the automaton is done.
    #[inline(always)]
    pub fn note(&mut self, state: &[u32; STATE_WORDS]) -> bool {
        let (finding, then) = (Finding(state[FINDING]), Step(state[THEN]));
        self.verdict = Verdict(self.verdict.0.max(finding.verdict().0));
        self.is_listed |= u32::from(finding.is_listed());
        if !then.is_nowhere() {
            self.then = then;
        }
        finding.is_last()
    }

    #[inline(always)]
    pub fn conclude(&self, entry: &Entry, is_unresolved: bool) -> Verdict {
        let unlisted = if self.is_listed == 0 { entry.unlisted.0 } else { 0 };
        let feared = if is_unresolved { entry.worst.0 } else { 0 };
        Verdict(self.verdict.0.max(unlisted).max(feared))
    }
}

/// How a policy answers one question.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Entry {
    pub start: Step,
    /// For what no allow-list entry matches.
    pub unlisted: Verdict,
    /// For a path that can't be resolved, while a rule might still match it.
    pub worst: Verdict,
}

/// The table starts with one for each policy, by number. There is no policy zero.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Header {
    pub flags: u32,
    /// When behavior-modeling stops recording, in seconds of `CLOCK_MONOTONIC`.
    pub records_until: u32,
    /// The word at which its label starts: its mode, its name and its file, a line each.
    pub label: u32,
    /// The word at which a list starts, of the words at which each rule's name starts.
    pub rule_names: u32,
    pub entries: [Entry; Question::COUNT],
}

pub const HEADER_WORDS: usize = size_of::<Header>() / 4;
/// The longest label or name, with its terminator.
pub const MAX_LABEL_BYTES: usize = 256;

/// Bits of [`Header::flags`].
pub mod policy_flag {
    /// It selects the agent, which must be able to restart and to unload.
    pub const SPARES_AGENT: u32 = 1;
    pub const IS_HOST_WIDE: u32 = 1 << 1;
    pub const IS_MODELING: u32 = 1 << 2;
}
