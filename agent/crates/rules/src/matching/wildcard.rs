//! Text patterns: Sigma's wildcards, and regular expressions of bounded size.

use agent_base::bounded_regex;
use memchr::memmem;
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
    pub is_cased: bool,
    /// A second check for a pattern with `?`, because `texts` treats that as `*`.
    exact: Option<Box<Regex>>,
}

impl Wildcard {
    /// A pattern that matches only `text`.
    pub fn exact(text: &str) -> Self {
        Self { texts: [text.as_bytes().into()].into(), is_cased: true, exact: None }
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
        Ok(Self { texts: texts.into(), is_cased, exact: exact.map(Box::new) })
    }

    /// `value` must already be in lower case, unless the pattern `is_cased`.
    pub fn matches(&self, value: &[u8]) -> bool {
        let (first, middle, last) = match &self.texts[..] {
            [first, middle @ .., last] => (first, middle, last),
            only => return only.iter().any(|only| **only == *value),
        };
        // On some CPUs `memcmp` is slowest for an empty text, whose address isn't mapped.
        let rest = if first.is_empty() { Some(value) } else { value.strip_prefix(&**first) };
        let between =
            if last.is_empty() { rest } else { rest.and_then(|it| it.strip_suffix(&**last)) };
        let after = |rest: &'_ [u8], text: &[u8]| Some(memmem::find(rest, text)? + text.len());
        between
            .and_then(|rest| {
                middle.iter().try_fold(rest, |rest, text| rest.get(after(rest, text)?..))
            })
            .is_some_and(|_| self.exact.as_ref().is_none_or(|exact| exact.is_match(value)))
    }
}
