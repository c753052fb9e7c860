//! Path patterns for opens and writes: compiled for the kernel's rough filter, and matched exactly here.

use std::path::Path;
use std::str::FromStr;

use agent_common::kind::Kind;
use agent_common::path_filter::{PathFilter, length_slot_of, slot_of};
use zerocopy::FromZeros;

use crate::event::{Detail, Event};

/// `*`, `?` and `[a-z]` match within a name, and `**` any number of names.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pattern(String);

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Name,
    AnyName,
    AnyNames,
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let names = || text.strip_prefix('/').unwrap_or(text).split('/');
        let fault = if !text.starts_with('/') && names().next() != Some("**") {
            "it must start with / or **/"
        } else if names().any(|name| ["", ".", ".."].contains(&name)) {
            "paths are resolved, so it can't have an empty name, . or ..; end a folder with /**"
        } else if names().any(|name| name.contains("**") && name != "**") {
            "** must stand alone between slashes"
        } else if text.contains(['{', '}', '\\'])
            || names().any(|name| name.matches('[').count() != name.matches(']').count())
        {
            "it may use *, **, ? and [a-z], but not braces, backslashes or unpaired brackets"
        } else {
            return Ok(Self(text.into()));
        };
        Err(format!("bad pattern `{text}`: {fault}"))
    }
}

fn part_of(name: &str) -> Part {
    match name {
        "**" => Part::AnyNames,
        _ if name.contains(['*', '?', '[']) => Part::AnyName,
        _ => Part::Name,
    }
}

impl Pattern {
    /// Leaf first, with each run of `**` as one.
    fn names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.0.rsplit('/').filter(|name| !name.is_empty()).collect();
        names.dedup_by(|first, second| *first == "**" && *second == "**");
        names
    }

    fn matches(&self, path: &[u8]) -> bool {
        fast_glob::glob_match(&self.0, path)
    }

    /// Paths are resolved before they are matched, so such a pattern can never match.
    fn warn_of_symlink(&self) {
        let fixed = self
            .0
            .split('/')
            .take_while(|name| part_of(name) == Part::Name)
            .collect::<Vec<_>>()
            .join("/");
        if let Ok(real) = Path::new(&fixed).canonicalize()
            && real != Path::new(&fixed)
        {
            log::warn!(
                "the pattern {} goes through a symlink on this host; write {} for {fixed}",
                self.0,
                real.display()
            );
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the watched patterns have too many different shapes for the kernel's filter; replace some with one that ends in /**"
)]
pub struct TooVaried;

#[derive(Clone)]
pub struct Watches {
    opens: Vec<Pattern>,
    writes: Vec<Pattern>,
    pub filter: Box<PathFilter>,
}

/// Adds patterns to the filter from `next_place` on, and returns the state to start in.
///
/// Patterns of the same shape, such as `/a/b` and `/c/d`, share their places. That lets `/a/d`
/// through as well, but puts no limit on their number.
fn compile(
    filter: &mut PathFilter,
    next_place: &mut usize,
    patterns: &[Pattern],
) -> Result<u64, TooVaried> {
    let mut shapes: Vec<(Vec<Part>, usize)> = Vec::new();
    let mut start = 0;
    for names in patterns.iter().map(Pattern::names) {
        let shape: Vec<Part> = names.iter().map(|name| part_of(name)).collect();
        let first = shapes
            .iter()
            .find(|(known, _)| *known == shape)
            .map_or(*next_place, |&(_, first)| first);
        let end = first + shape.len();
        if end >= u64::BITS as usize {
            return Err(TooVaried);
        }
        for (place, name) in (first..).zip(&names) {
            let bit = 1 << place;
            match part_of(name) {
                Part::Name => {
                    filter.lengths[length_slot_of(name.len() as u32)] |= bit;
                    filter.names[slot_of(name.len() as u32, first_bytes(name))] |= bit;
                }
                Part::AnyName => filter
                    .names
                    .iter_mut()
                    .chain(&mut filter.lengths)
                    .for_each(|places| *places |= bit),
                Part::AnyNames => {
                    filter.loops |= bit;
                    filter.certain |= if place + 1 == end { bit } else { 0 };
                }
            }
        }
        start |= 1 << first;
        filter.ends |= 1 << end;
        if first == *next_place {
            shapes.push((shape, first));
            *next_place = end + 1;
        }
    }
    Ok(filter.skip_loops(start))
}

fn first_bytes(name: &str) -> u64 {
    let mut bytes = [0; 8];
    bytes.iter_mut().zip(name.bytes()).for_each(|(byte, of_name)| *byte = of_name);
    u64::from_le_bytes(bytes)
}

impl Watches {
    /// With no patterns for a kind, every path is watched.
    pub fn new(opens: &[Pattern], writes: &[Pattern]) -> Result<Self, TooVaried> {
        opens.iter().chain(writes).for_each(Pattern::warn_of_symlink);
        let or_all = |patterns: &[Pattern]| {
            if patterns.is_empty() { vec![Pattern("**".into())] } else { patterns.to_vec() }
        };
        let (mut watches, next_place) =
            (Self { opens: or_all(opens), writes: or_all(writes), ..Self::default() }, &mut 0);
        watches.filter.opens = compile(&mut watches.filter, next_place, &watches.opens)?;
        watches.filter.write_opens = watches.filter.opens;
        watches.filter.writes = compile(&mut watches.filter, next_place, &watches.writes)?;
        Ok(watches)
    }

    /// False for an open or a write that only the kernel's filter took for a match.
    pub fn admit(&self, event: &Event) -> bool {
        let (patterns, path) = match (event.kind, &event.detail) {
            (Kind::FileOpen, Detail::File { path, .. }) => (&self.opens, path),
            (Kind::FileWrite, Detail::File { path, .. }) => (&self.writes, path),
            _ => return true,
        };
        // A cut path can't be ruled out.
        path.truncated || patterns.iter().any(|pattern| pattern.matches(&path.bytes))
    }
}

/// Watches nothing.
impl Default for Watches {
    fn default() -> Self {
        Self { opens: Vec::new(), writes: Vec::new(), filter: Box::new(PathFilter::new_zeroed()) }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// As the kernel runs it.
    fn passes(filter: &PathFilter, path: &str) -> bool {
        let mut state = filter.opens;
        for name in path.rsplit('/').filter(|name| !name.is_empty()) {
            state = filter.step(state, name.len() as u32, || first_bytes(name));
            if let Some(verdict) = filter.decided(state) {
                return verdict;
            }
        }
        filter.accepts(state)
    }

    fn watching(patterns: &[impl AsRef<str>]) -> Result<Watches, TooVaried> {
        Watches::new(
            &patterns.iter().map(|text| text.as_ref().parse().unwrap()).collect::<Vec<_>>(),
            &[],
        )
    }

    #[test]
    fn both_sides_agree_on_plain_cases() {
        let watches = watching(&["/etc/shadow", "**/.ssh/**", "/srv/*/key"]).unwrap();
        for (path, expected) in [
            ("/etc/shadow", true),
            ("/etc/shadow-", false),
            ("/x/etc/shadow", false),
            ("/.ssh/id", true),
            ("/home/a/.ssh/b/c", true),
            ("/home/a/ssh/b", false),
            ("/srv/web/key", true),
            ("/srv/web/old/key", false),
        ] {
            let exact = watches.opens.iter().any(|pattern| pattern.matches(path.as_bytes()));
            assert_eq!((passes(&watches.filter, path), exact), (expected, expected), "{path}");
        }
    }

    #[test]
    fn many_patterns_fit_but_not_every_shape() {
        assert!(
            watching(&(0..1000).map(|number| format!("/srv/{number}/**")).collect::<Vec<_>>())
                .is_ok()
        );
        assert!(watching(&(1..20).map(|depth| "/d".repeat(depth)).collect::<Vec<_>>()).is_err());
    }

    #[test]
    fn patterns_that_could_never_match_are_refused() {
        for text in ["etc/shadow", "*.pem", "/etc/", "/a/../b", "/a**", "/{a,b}", "/[a/b]", ""] {
            assert!(text.parse::<Pattern>().is_err(), "{text}");
        }
    }

    fn path_of(names: &'static [&'static str]) -> impl Strategy<Value = String> {
        prop::collection::vec(prop::sample::select(names), 1..6)
            .prop_map(|names| format!("/{}", names.join("/")))
    }

    proptest! {
        #![proptest_config(crate::event::fixtures::seeded())]

        #[test]
        fn the_kernels_filter_never_misses(
            patterns in prop::collection::vec(path_of(&["a", "b", "a-name-that-is-longer-than-a-dentry-holds", "*", "**", "?", "[ab]*"]), 1..5),
            paths in prop::collection::vec(path_of(&["a", "b", "bc", "a-name-that-is-longer-than-a-dentry-holds"]), 20),
        ) {
            let watches = watching(&patterns).unwrap();
            for path in paths.iter().filter(|path| watches.opens.iter().any(|pattern| pattern.matches(path.as_bytes()))) {
                prop_assert!(passes(&watches.filter, path), "{path}");
            }
        }
    }
}
