//! Text patterns: Sigma's wildcards, and regular expressions of bounded size.

use agent_base::bounded_regex;
use memchr::arch::all::packedpair::Pair;
use memchr::{memchr_iter, memmem};
use regex_automata::meta::{self, Regex};
use regex_automata::nfa::thompson::WhichCaptures;

use crate::values::push_lowercase;
use agent_base::pcre;

const MAX_REGEX_TEXT: usize = 8 * 1024;
const MAX_TOTAL_MEMORY: usize = 32 << 20;
/// The size of each regular expression's lazy DFA cache.
const CACHE_BYTES: usize = 128 * 1024;

/// Compiles the regular expressions of one rule set, and limits their total memory.
#[derive(Default)]
pub struct Regexes {
    memory: usize,
}

impl Regexes {
    /// Compiles a PCRE pattern with `flags` as in `(?ims)`. The error says what is wrong with it.
    pub fn compile_pcre(&mut self, pattern: &str, flags: &str) -> Result<Regex, String> {
        let translated = pcre::translate(within_limit(pattern)?, flags.contains('m'));
        self.compile(&translated.map_err(|error| error.to_string())?, flags)
    }

    fn compile(&mut self, pattern: &str, flags: &str) -> Result<Regex, String> {
        if self.memory > MAX_TOTAL_MEMORY {
            let limit = MAX_TOTAL_MEMORY >> 20;
            return Err(format!("all of them together take more than the limit of {limit} MiB"));
        }
        let config = meta::Config::new()
            .which_captures(WhichCaptures::Implicit)
            .hybrid_cache_capacity(CACHE_BYTES);
        let built = bounded_regex::compile(pattern, flags, config);
        self.memory += match &built {
            Ok(regex) => regex.memory_usage(),
            Err(bounded_regex::Error::TooLarge) => bounded_regex::MAX_MEMORY,
            Err(bounded_regex::Error::Syntax(_)) => 0,
        };
        built.map_err(|error| error.to_string())
    }
}

fn within_limit(pattern: &str) -> Result<&str, String> {
    match pattern.len() {
        ..=MAX_REGEX_TEXT => Ok(pattern),
        _ => Err(format!("it is longer than the limit of {} KiB", MAX_REGEX_TEXT >> 10)),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(Vec<u8>),
    AnyCharacter,
    AnyText,
}

/// Whether a pattern must reach the start and the end of the value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Anchors {
    pub start: bool,
    pub end: bool,
}

impl Anchors {
    pub const BOTH: Self = Self { start: true, end: true };
    pub const NONE: Self = Self { start: false, end: false };

    pub fn matches(self, value: &[u8], text: &[u8]) -> bool {
        match (self.start, self.end) {
            (true, true) => value == text,
            (true, false) => value.starts_with(text),
            (false, true) => value.ends_with(text),
            (false, false) => memmem::find(value, text).is_some(),
        }
    }
}

pub struct Wildcard {
    /// The literals between the wildcards, in lower case unless `is_cased`. The first is a prefix
    /// of the value and the last a suffix, so either may be empty.
    pub texts: Box<[Box<[u8]>]>,
    /// For each of those in between, the position of a byte that is likely to be rare.
    rarest: Box<[u8]>,
    pub is_cased: bool,
    /// A second check for a pattern with `?`, because `texts` treats that as `*`.
    exact: Option<Box<Regex>>,
}

impl Wildcard {
    /// A pattern that matches only `text`.
    pub fn exact(text: &str) -> Self {
        let texts = [text.as_bytes().into()].into();
        Self { texts, rarest: Box::default(), is_cased: true, exact: None }
    }

    pub fn new(
        pieces: &[Piece],
        anchors: Anchors,
        is_cased: bool,
        regexes: &mut Regexes,
    ) -> Result<Self, String> {
        let open = |is_anchored: bool| (!is_anchored).then_some(&Piece::AnyText);
        let (mut texts, mut last, mut exact) = (Vec::new(), Vec::new(), String::from("^"));
        let needs_regex = pieces.contains(&Piece::AnyCharacter);
        for piece in open(anchors.start).into_iter().chain(pieces).chain(open(anchors.end)) {
            let start = last.len();
            match piece {
                Piece::Text(text) if is_cased => last.extend_from_slice(text),
                Piece::Text(text) => push_lowercase(text, &mut last),
                _ if last.is_empty() && !texts.is_empty() => {}
                _ => texts.push(std::mem::take(&mut last).into()),
            }
            match piece {
                _ if !needs_regex => {}
                Piece::Text(_) => {
                    exact.extend(last[start..].iter().map(|byte| format!(r"\x{byte:02x}")))
                }
                Piece::AnyText => exact += ".*",
                // A character of UTF-8, or a byte that can't start one.
                Piece::AnyCharacter => exact += r"(?:(?u:.)|[\x80-\xc1\xf5-\xff])",
            }
        }
        texts.push(last.into());
        let exact =
            needs_regex.then(|| regexes.compile(within_limit(&(exact + "$"))?, "s")).transpose()?;
        let middle: &[Box<[u8]>] = texts.get(1..texts.len() - 1).unwrap_or_default();
        let rarest = middle.iter().map(|it| Pair::new(it).map_or(0, |it| it.index1())).collect();
        Ok(Self { texts: texts.into(), rarest, is_cased, exact: exact.map(Box::new) })
    }

    /// `value` must already be in lower case, unless the pattern `is_cased`.
    #[inline(always)]
    pub fn matches(&self, value: &[u8]) -> bool {
        let (first, last) = match &self.texts[..] {
            [first, .., last] => (first, last),
            only => return only.iter().any(|only| **only == *value),
        };
        // Most values differ in an outermost byte, which saves the calls.
        (first.is_empty() || first.first() == value.first())
            && (last.is_empty() || last.last() == value.last())
            && self.matches_between(value, first, last)
    }

    fn matches_between(&self, value: &[u8], first: &[u8], last: &[u8]) -> bool {
        // On some CPUs `memcmp` is slowest for an empty text, whose address isn't mapped.
        let rest = if first.is_empty() { Some(value) } else { value.strip_prefix(first) };
        let between =
            if last.is_empty() { rest } else { rest.and_then(|it| it.strip_suffix(last)) };
        let mut middle = self.texts[1..].iter().zip(&self.rarest);
        between
            .and_then(|rest| {
                middle.try_fold(rest, |rest, (text, &at)| after(rest, text, at.into()))
            })
            .is_some_and(|_| self.exact.as_ref().is_none_or(|exact| exact.is_match(value)))
    }
}

/// What follows the first `text` in `value`. Preparing `memmem` costs more than a short search, so it
/// takes over only if the text's `rarest` byte turns out to be common.
#[inline]
fn after<'a>(value: &'a [u8], text: &[u8], rarest: usize) -> Option<&'a [u8]> {
    const TRIES: usize = 4;
    let starts = value.get(rarest..=value.len().checked_sub(text.len())? + rarest)?;
    for (tried, start) in memchr_iter(*text.get(rarest)?, starts).enumerate() {
        let rest = &value[start..];
        if tried == TRIES {
            return rest.get(memmem::find(rest, text)? + text.len()..);
        }
        if let Some(rest) = rest.strip_prefix(text) {
            return Some(rest);
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(agent_testing::seeded!())]

        #[test]
        fn a_search_agrees_with_the_librarys(value in "[ab]{0,24}", text in "[ab]{1,5}", at in 0..5usize) {
            let found = after(value.as_bytes(), text.as_bytes(), at % text.len());
            prop_assert_eq!(found, value.split_once(&text).map(|it| it.1.as_bytes()));
        }
    }
}
