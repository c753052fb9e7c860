//! The condition of a logical signature, such as `(0|1)>2,2&3=0`.

use std::cmp::Ordering;

use super::syntax::LineError::{self, Malformed};
use super::syntax::number;

/// The most parts that a logical signature has.
pub const MAX_PARTS: usize = 64;
/// Parsing and evaluating recurse once for each operator.
const MAX_DEPTH: usize = 256;
const BAD: LineError = Malformed(
    "bad logical expression",
    "join the numbers of subsignatures with & and |, as in 0&(1|2)>1",
);

pub enum Expression {
    Part(u8),
    /// Whether both sides must hold, and those.
    Pair(bool, Box<[Self; 2]>),
    /// How the number of matches must compare with `count`, and from how many parts they must come.
    Counted {
        inner: Box<Self>,
        order: Ordering,
        count: u32,
        distinct: u32,
    },
}

/// What an expression that holds adds to the one around it.
#[derive(Clone, Copy, Default)]
struct Matches {
    count: u32,
    parts: u64,
}

impl Expression {
    /// It may name only the first `parts`.
    pub fn parse(text: &str, parts: usize) -> Result<Self, LineError> {
        let text = text.replace(' ', "");
        let mut rest = text.as_str();
        Self::chain(&mut rest, parts, 0).filter(|_| rest.is_empty()).ok_or(BAD)
    }

    /// As in ClamAV, `&` and `|` bind alike, and to the right.
    fn chain(rest: &mut &str, parts: usize, depth: usize) -> Option<Self> {
        let left = Self::operand(rest, parts, Some(depth + 1).filter(|&it| it < MAX_DEPTH)?)?;
        let Some(operator) = take(rest, "&|") else { return Some(left) };
        Some(Self::Pair(operator == '&', [left, Self::chain(rest, parts, depth + 1)?].into()))
    }

    fn operand(rest: &mut &str, parts: usize, depth: usize) -> Option<Self> {
        let inner = match take(rest, "(") {
            Some(_) => Self::chain(rest, parts, depth).filter(|_| take(rest, ")").is_some())?,
            None => Self::Part(
                take_number(rest).filter(|&it| (it as usize) < parts.min(MAX_PARTS))? as u8,
            ),
        };
        let order = match take(rest, "<=>") {
            None => return Some(inner),
            Some('<') => Ordering::Less,
            Some('=') => Ordering::Equal,
            Some(_) => Ordering::Greater,
        };
        let count = take_number(rest)?;
        let distinct = if take(rest, ",").is_some() { take_number(rest)? } else { 0 };
        // ClamAV reads the second number only after several parts.
        let distinct = if matches!(inner, Self::Part(_)) { 0 } else { distinct };
        Some(Self::Counted { inner: inner.into(), order, count, distinct })
    }

    /// How far matches must be counted.
    pub fn most(&self) -> u32 {
        match self {
            Self::Part(_) => 1,
            Self::Pair(_, sides) => sides[0].most().max(sides[1].most()),
            Self::Counted { inner, count, .. } => inner.most().max(count.saturating_add(1)),
        }
    }

    pub fn holds(&self, counts: &[u32; MAX_PARTS]) -> bool {
        self.matches(counts).is_some()
    }

    fn matches(&self, counts: &[u32; MAX_PARTS]) -> Option<Matches> {
        match self {
            &Self::Part(index) => {
                Some(Matches { count: counts[usize::from(index)], parts: 1 << index })
                    .filter(|it| it.count > 0)
            }
            Self::Pair(needs_both, sides) => {
                match (sides[0].matches(counts), sides[1].matches(counts)) {
                    (Some(left), Some(right)) => Some(Matches {
                        count: left.count.saturating_add(right.count),
                        parts: left.parts | right.parts,
                    }),
                    (left, right) => left.or(right).filter(|_| !needs_both),
                }
            }
            Self::Counted { inner, order, count, distinct } => {
                let all = inner.matches(counts).unwrap_or_default();
                let parts = if let Self::Part(index) = **inner { 1 << index } else { 0 };
                (all.count.cmp(count) == *order && all.parts.count_ones() >= *distinct)
                    .then_some(Matches { parts, ..all })
            }
        }
    }
}

fn take(rest: &mut &str, choices: &str) -> Option<char> {
    let first = rest.chars().next().filter(|&it| choices.contains(it))?;
    *rest = &rest[1..];
    Some(first)
}

fn take_number(rest: &mut &str) -> Option<u32> {
    let digits;
    (digits, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    number(digits).map(|it| it as u32)
}
