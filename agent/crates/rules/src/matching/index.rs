//! Finds the rules that an event might match, at a cost that hardly grows with their number.
//!
//! Each rule is indexed by some literals, of which any matching event must contain one. The index
//! may return too many rules, because they are then evaluated in full, but it never misses one.

use std::collections::BTreeMap;

use aho_corasick::Anchored;
use aho_corasick::automaton::Automaton;
use aho_corasick::dfa::DFA;
use aho_corasick::nfa::contiguous::NFA;
use foldhash::HashMap;

use super::expression::Expression;
use super::test::Test;
use crate::field::{FieldId, Part, Type};
use crate::values::{Fields, push_lowercase};

/// Prefixes and suffixes are shortened to one of these lengths, because each length in use costs a
/// look-up.
const AFFIX_LENGTHS: [usize; 8] = [1, 2, 3, 4, 6, 9, 14, 20];
const MAX_INNER_LENGTH: usize = 16;
/// Up to this many bytes of literals, Aho-Corasick uses a DFA, which is three times as fast and ten
/// times as large.
const MAX_DFA_BYTES: usize = 1024;

/// Prefixes of the fields that have few distinct values, and so make poor index keys.
const FEW_VALUES: [&str; 11] = [
    "event.",
    "user.",
    "group.",
    "network.",
    "host.",
    "file.open.",
    "file.type",
    "process.stdin.type",
    "process.stdout.type",
    "process.origin",
    "process.cap_effective",
];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Position {
    Whole,
    Start,
    End,
    Inside,
}

/// A text that a field must contain, at a given position, for a test to pass.
struct Literal {
    field: FieldId,
    position: Position,
    /// In lower case.
    text: Vec<u8>,
}

/// The most selective literal of a test, and a guess at how many events in a thousand contain it.
fn literal_of(field: FieldId, test: &Test) -> Option<(Literal, u32)> {
    let Test::Text(pattern) = test else { return None };
    let last = pattern.texts.len() - 1;
    let rated = pattern.texts.iter().enumerate().map(|(index, text)| {
        let (position, commonness) = match (index == 0, index == last, text.len()) {
            (true, true, _) => (Position::Whole, 1),
            (.., 0) => (Position::Inside, 1000),
            (_, true, 3..) => (Position::End, 2),
            (_, true, _) => (Position::End, 50),
            (true, _, 10..) => (Position::Start, 5),
            (true, ..) => (Position::Start, 40),
            (.., 6..) => (Position::Inside, 10),
            (.., 4..) => (Position::Inside, 30),
            _ => (Position::Inside, 300),
        };
        (commonness, position, text)
    });
    let (commonness, position, written) = rated.min_by_key(|&(commonness, ..)| commonness)?;
    let mut text = Vec::new();
    push_lowercase(written, &mut text);
    let has_few_values = FEW_VALUES.iter().any(|it| field.spec().parts[0].name.starts_with(it))
        || (field.spec().kind == Type::Flag && text == b"false");
    (commonness < 1000).then_some((
        Literal { field, position, text },
        if has_few_values { 500 } else { commonness },
    ))
}

/// Maps each literal to the positions of the rules that are indexed by it.
#[derive(Default)]
struct LiteralMap {
    rules: HashMap<Vec<u8>, Vec<usize>>,
    /// A Bloom filter on each literal's length, first byte and last byte. It avoids most hash
    /// look-ups.
    bloom: [u64; 16],
}

impl LiteralMap {
    #[inline(always)]
    fn bloom_bit(text: &[u8]) -> (usize, u64) {
        let [first, last] =
            [text.first(), text.last()].map(|it| it.map_or(0, |&it| usize::from(it)));
        let mixed = (first * 9 + text.len()) * 9 + last;
        (mixed / 64 % 16, 1 << (mixed % 64))
    }

    fn add(&mut self, text: Vec<u8>, rule: usize) {
        let (word, bit) = Self::bloom_bit(&text);
        self.bloom[word] |= bit;
        self.rules.entry(text).or_default().push(rule);
    }

    #[inline(always)]
    fn find(&self, text: &[u8], found: &mut Candidates) {
        let (word, bit) = Self::bloom_bit(text);
        if self.bloom[word] & bit != 0
            && let Some(rules) = self.rules.get(text)
        {
            found.add(rules);
        }
    }
}

/// The prefixes, or with `AT_END` the suffixes, of one field.
#[derive(Default)]
struct Affixes<const AT_END: bool> {
    literals: LiteralMap,
    /// By the [`Self::edge`] of a value: a bit for each of [`AFFIX_LENGTHS`] that may match. Empty if
    /// there is no literal.
    lengths: Vec<u8>,
}

impl<const AT_END: bool> Affixes<AT_END> {
    #[inline(always)]
    fn cut(text: &[u8], length: usize) -> Option<&[u8]> {
        if AT_END { text.get(text.len().checked_sub(length)?..) } else { text.get(..length) }
    }

    /// A hash of the outermost byte and its neighbour.
    #[inline(always)]
    fn edge(outer: u8, inner: u8) -> usize {
        usize::from(outer.wrapping_mul(29).wrapping_add(inner))
    }

    #[inline(always)]
    fn outermost(text: &[u8]) -> (u8, u8) {
        match (text, AT_END) {
            ([outer, inner, ..], false) | ([.., inner, outer], true) => (*outer, *inner),
            _ => (text.first().copied().unwrap_or(0), 0),
        }
    }

    fn add(&mut self, text: &[u8], rule: usize) {
        let bit = AFFIX_LENGTHS.iter().rposition(|&length| length <= text.len()).unwrap_or(0);
        let (outer, inner) = Self::outermost(text);
        self.lengths.resize(256, 0);
        for inner in if text.len() > 1 { inner..=inner } else { 0..=u8::MAX } {
            self.lengths[Self::edge(outer, inner)] |= 1 << bit;
        }
        self.literals.add(Self::cut(text, AFFIX_LENGTHS[bit]).unwrap_or(text).to_vec(), rule);
    }

    #[inline(always)]
    fn find(&self, value: &[u8], found: &mut Candidates) {
        if self.lengths.is_empty() {
            return;
        }
        let (outer, inner) = Self::outermost(value);
        let mut bits = self.lengths[Self::edge(outer, inner)];
        while let Some(&length) = AFFIX_LENGTHS.get(bits.trailing_zeros() as usize)
            && let Some(affix) = Self::cut(value, length)
        {
            self.literals.find(affix, found);
            bits &= bits - 1;
        }
    }
}

#[derive(Default)]
struct FieldIndex {
    whole: LiteralMap,
    starts: Affixes<false>,
    ends: Affixes<true>,
    /// The field's one source, if an event that lacks it can match no literal. Most events lack most
    /// of such fields.
    optional: Option<&'static Part>,
    /// The matcher for literals inside a value, and the rules of each of its patterns.
    inside: Option<(Matcher, Vec<Vec<usize>>)>,
}

#[derive(Default)]
pub struct Index {
    fields: Vec<(FieldId, FieldIndex)>,
    /// Rules without a selective literal, which are candidates for every event.
    always: Vec<usize>,
    rules: usize,
}

impl Index {
    pub fn new<'a>(rules: impl Iterator<Item = &'a Expression>) -> Self {
        let mut index = Self::default();
        let mut fields = BTreeMap::<FieldId, (FieldIndex, LiteralMap)>::new();
        for (rule, expression) in rules.enumerate() {
            index.rules += 1;
            let Some(requirements) = expression.requirements(&literal_of) else {
                index.always.push(rule);
                continue;
            };
            for Literal { field, position, mut text } in requirements.one_of {
                let (field_index, inside) = fields.entry(field).or_insert_with(|| {
                    let optional =
                        if let [only] = &field.spec().parts[..] { Some(only) } else { None };
                    (FieldIndex { optional, ..FieldIndex::default() }, LiteralMap::default())
                });
                // An absent flag is `false`.
                field_index.optional.take_if(|part| part.is_flag && text != b"true");
                match position {
                    Position::Whole => field_index.whole.add(text, rule),
                    Position::Start => field_index.starts.add(&text, rule),
                    Position::End => field_index.ends.add(&text, rule),
                    Position::Inside => {
                        text.truncate(MAX_INNER_LENGTH);
                        inside.add(text, rule);
                    }
                }
            }
        }
        for (field, (mut field_index, inside)) in fields {
            let (texts, rules): (Vec<_>, Vec<_>) = inside.rules.into_iter().unzip();
            match automaton(&texts) {
                Some(automaton) => field_index.inside = Some((automaton, rules)),
                None => index.always.extend(rules.concat()),
            }
            index.fields.push((field, field_index));
        }
        index
    }

    pub fn find(&self, fields: &mut impl Fields, found: &mut Candidates) {
        found.reset(self.rules);
        found.add(&self.always);
        for (field, FieldIndex { whole, starts, ends, inside, optional }) in &self.fields {
            if optional.is_some_and(|part| fields.lacks(part)) {
                continue;
            }
            for value in fields.values(*field, true).iter() {
                whole.find(value, found);
                starts.find(value, found);
                ends.find(value, found);
                match inside {
                    Some((Matcher::Small(dfa), rules)) => find_inside(dfa, value, rules, found),
                    Some((Matcher::Large(nfa), rules)) => find_inside(nfa, value, rules, found),
                    None => {}
                }
            }
        }
    }
}

enum Matcher {
    Small(DFA),
    Large(NFA),
}

fn automaton(texts: &[Vec<u8>]) -> Option<Matcher> {
    match texts.iter().map(Vec::len).sum() {
        0 => None,
        1..=MAX_DFA_BYTES => DFA::builder().prefilter(false).build(texts).ok().map(Matcher::Small),
        _ => NFA::builder().prefilter(false).build(texts).ok().map(Matcher::Large),
    }
}

/// Values are so short that the library's own search would spend a third of its time on starting.
#[inline(never)]
fn find_inside(
    automaton: &impl Automaton,
    value: &[u8],
    rules: &[Vec<usize>],
    found: &mut Candidates,
) {
    let Ok(mut state) = automaton.start_state(Anchored::No) else {
        return rules.iter().for_each(|it| found.add(it));
    };
    for &byte in value {
        state = automaton.next_state(Anchored::No, state, byte);
        if automaton.is_special(state) && automaton.is_match(state) {
            let hits = (0..automaton.match_len(state)).map(|it| automaton.match_pattern(state, it));
            hits.for_each(|pattern| found.add(&rules[pattern]));
        }
    }
}

/// A bit set of rules, by their positions in the index.
#[derive(Default)]
pub struct Candidates {
    words: Vec<u64>,
}

impl Candidates {
    fn reset(&mut self, rules: usize) {
        self.words.clear();
        self.words.resize(rules.div_ceil(64), 0);
    }

    fn add(&mut self, rules: &[usize]) {
        rules.iter().for_each(|rule| self.words[rule / 64] |= 1 << (rule % 64));
    }

    pub fn iter(&self) -> impl Iterator<Item = usize> {
        self.words.iter().enumerate().flat_map(|(index, &word)| {
            let remaining =
                std::iter::successors(Some(word), |word| Some(word & word.wrapping_sub(1)));
            remaining
                .take_while(|&word| word != 0)
                .map(move |word| index * 64 + word.trailing_zeros() as usize)
        })
    }
}
