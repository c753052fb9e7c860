//! The path patterns of `--watch`. They are compiled into the kernel's approximate filter, and
//! matched exactly here.

use std::path::Path;
use std::str::FromStr;

use agent_common::kind::{Kind, Kinds};
use agent_common::path_filter::PathFilter;
use zerocopy::FromZeros;

use crate::detail::Detail;
use crate::event::Event;

/// `*`, `?` and `[a-z]` match within a name, and `**` any number of names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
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
    /// Matches every path.
    pub fn everything() -> Self {
        Self("**".into())
    }

    /// Matches [`CANARY_FILE`] in any folder.
    pub fn of_canary() -> Self {
        Self(format!("**/{CANARY_FILE}"))
    }

    /// A pattern that matches at least the paths that consist of these texts with anything between
    /// them, in any letter case.
    pub fn covering(texts: &[&[u8]]) -> Self {
        // No path has a zero byte.
        let joined = texts.join(&0);
        let names = joined.split(|&byte| byte == b'/').filter(|name| !name.is_empty());
        let names = names.map(|name| match str::from_utf8(name) {
            _ if name.contains(&0) => "**",
            Ok(name) if name.is_ascii() && part_of(name) == Part::Name => name,
            _ => "*",
        });
        // A path that was cut has no leading slash.
        let start = if joined.starts_with(b"/") { "" } else { "**" };
        Self([start].into_iter().chain(names).collect::<Vec<_>>().join("/"))
    }

    /// Its components that have no wildcard.
    pub fn fixed_names(&self) -> impl Iterator<Item = &str> {
        self.0.split('/').filter(|name| !name.is_empty() && part_of(name) == Part::Name)
    }

    /// A wider pattern that keeps only the last few fixed names. Such patterns have few shapes, so
    /// many fit the filter.
    fn widened(&self, most_names: usize) -> Self {
        let (names, is_fixed) = (self.names(), |name: &&str| part_of(name) == Part::Name);
        let Some(leaf) = names.iter().position(is_fixed) else { return Self::everything() };
        let mut kept: Vec<&str> =
            names[leaf..].iter().copied().take_while(is_fixed).take(most_names).collect();
        kept.reverse();
        Self(format!("**/{}{}", kept.join("/"), if leaf > 0 { "/**" } else { "" }))
    }

    /// Leaf first, with each run of `**` as one.
    fn names(&self) -> Vec<&str> {
        let mut names: Vec<&str> = self.0.rsplit('/').filter(|name| !name.is_empty()).collect();
        names.dedup_by(|first, second| *first == "**" && *second == "**");
        names
    }

    fn matches(&self, path: &[u8]) -> bool {
        // After a leading `**`, a `*` could take the nothing before the root for a name.
        let names = path.strip_prefix(b"/").filter(|_| !self.0.starts_with('/'));
        fast_glob::glob_match(&self.0, names.unwrap_or(path))
    }

    /// Warns of a pattern that goes through a symlink. It can never match, since paths are resolved
    /// first.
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
/// The patterns don't fit the kernel's filter.
pub struct TooVaried;

/// What the kernel is to report.
#[derive(Clone, Debug, Default)]
pub struct Paths {
    /// When they are opened.
    pub opens: Vec<Pattern>,
    /// Only when they are opened for writing.
    pub write_opens: Vec<Pattern>,
    /// When they are written.
    pub writes: Vec<Pattern>,
    /// When they are unlinked or truncated.
    pub removals: Vec<Pattern>,
}

/// The name of the file that the self-test acts on.
pub const CANARY_FILE: &str = "agent-canary";

/// The paths whose events are written.
#[derive(Clone, Default)]
pub struct Watches(Paths);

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
                Part::Name => filter.add_name(name.as_bytes(), bit),
                Part::AnyName => filter.add_any_name(bit),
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

impl Paths {
    fn lists(&self) -> [&Vec<Pattern>; 4] {
        [&self.opens, &self.write_opens, &self.writes, &self.removals]
    }

    /// The filter for these paths and `more`, which are widened to at most `most_names` fixed
    /// names.
    fn filter_with(&self, more: &Self, most_names: usize) -> Result<Box<PathFilter>, TooVaried> {
        let (mut filter, next_place) = (Box::new(PathFilter::new_zeroed()), &mut 0);
        let mut starts = [0; 4];
        for ((own, more), start) in self.lists().into_iter().zip(more.lists()).zip(&mut starts) {
            let patterns: Vec<_> =
                own.iter().cloned().chain(more.iter().map(|it| it.widened(most_names))).collect();
            *start = compile(&mut filter, next_place, &patterns)?;
        }
        (filter.opens, filter.write_opens, filter.writes, filter.removals) =
            (starts[0], starts[0] | starts[1], starts[2], starts[3]);
        Ok(filter)
    }
}

impl Watches {
    /// If one of `events` has no patterns, every path is watched.
    pub fn new(events: Kinds, opens: &[Pattern], writes: &[Pattern]) -> Result<Self, TooVaried> {
        opens.iter().chain(writes).for_each(Pattern::warn_of_symlink);
        let or_all = |kind, patterns: &[Pattern]| match patterns {
            [] if events.contains(kind) => vec![Pattern::everything()],
            _ => patterns.to_vec(),
        };
        let (opens, writes) = (or_all(Kind::FileOpen, opens), or_all(Kind::FileWrite, writes));
        let reports_removals =
            events.intersects(Kinds::of(&[Kind::FileUnlink, Kind::FileTruncate]));
        let removals = Vec::from_iter(reports_removals.then(Pattern::everything));
        let paths = Paths { opens, writes, removals, write_opens: Vec::new() };
        paths.filter_with(&Paths::default(), 0).map(|_| Self(paths))
    }

    /// The kernel's filter for these paths and those that rules need. Where they don't all fit, it
    /// lets more through.
    pub fn filter(&self, of_rules: &Paths) -> Box<PathFilter> {
        let usual = self.0.filter_with(of_rules, 2);
        let wider = usual.or_else(|_| {
            log::warn!("the watched paths and the rules' have too many shapes for the kernel's filter, so more opens reach the agent");
            self.0.filter_with(of_rules, 1)
        });
        wider.unwrap_or_else(|_| {
            let mut everything = Box::new(PathFilter::new_zeroed());
            everything.add_everything();
            everything
        })
    }

    /// False for an open or a write that got through the kernel's filter but matches no pattern.
    pub fn admit(&self, event: &Event) -> bool {
        let (patterns, path) = match (event.kind, &event.detail) {
            (Kind::FileOpen, Detail::File { path, .. }) => (&self.0.opens, path),
            (Kind::FileWrite, Detail::File { path, .. }) => (&self.0.writes, path),
            _ => return true,
        };
        // A cut path can't be ruled out.
        path.truncated || patterns.iter().any(|pattern| pattern.matches(&path.bytes))
    }
}

#[cfg(test)]
pub(crate) mod tests {
    use agent_testing::fuzz::{Target, text, texts};
    use agent_testing::passes_from;
    use proptest::prelude::*;
    use zerocopy::IntoBytes;

    use super::*;

    fn passes(filter: &PathFilter, path: &str) -> bool {
        passes_from(filter, filter.opens, path)
    }

    /// The input is a path, and then patterns, each on a line.
    pub const FUZZ: Target = Target {
        name: "watch",
        seeds: || texts(["/home/a/.ssh/id\n**/.ssh/**\n/etc/shadow", "/srv/web/k1\n/srv/*/[a-k]?"]),
        run: |input| {
            let mut lines = text(input)?.lines();
            let (path, opens) =
                (lines.next()?, lines.map(str::parse).collect::<Result<_, _>>().ok()?);
            let paths = Paths { opens, ..Paths::default() };
            let is_resolved = path.strip_prefix('/')?.split('/').all(|name| !name.is_empty());
            (is_resolved && paths.opens.iter().any(|it| it.matches(path.as_bytes())))
                .then_some(())?;
            assert!(passes(&Watches::default().filter(&paths), path), "missed when widened");
            assert!(passes(&Watches(paths).filter(&Paths::default()), path), "missed");
            Some(())
        },
    };

    fn watching(patterns: &[impl AsRef<str>]) -> Result<Watches, TooVaried> {
        Watches::new(
            Kinds::default(),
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
            let exact = watches.0.opens.iter().any(|pattern| pattern.matches(path.as_bytes()));
            assert_eq!(
                (passes(&watches.filter(&Paths::default()), path), exact),
                (expected, expected),
                "{path}"
            );
        }
    }

    #[test]
    fn a_name_of_any_length_passes_and_its_neighbours_do_not() {
        let path = |letter: &str, length| format!("/{}", letter.repeat(length));
        for length in 1..=300 {
            let filter = watching(&[path("a", length)]).unwrap().filter(&Paths::default());
            assert!(passes(&filter, &path("a", length)), "{length}");
            assert_eq!(passes(&filter, &path("a", length + 1)), length > 255, "{length}");
            assert_eq!(passes(&filter, &path("b", length)), length > 31, "{length}");
        }
    }

    #[test]
    fn a_filter_misses_nothing_at_any_point_of_being_widened() {
        let of = |patterns: &[&str]| watching(patterns).unwrap().filter(&Paths::default());
        let mut everything = of(&[]);
        everything.add_everything();
        for wider in [of(&["/srv/seven77/other", "**/.ssh/**"]), everything] {
            let mut filter = of(&["/etc/shadow", "/srv/*/key"]);
            for (index, byte) in wider.as_bytes().iter().enumerate() {
                filter.as_mut_bytes()[index] |= byte;
                assert!(passes(&filter, "/etc/shadow") && passes(&filter, "/srv/website/key"));
            }
            assert!(passes(&filter, "/srv/seven77/other") && passes(&filter, "/a/.ssh/id"));
        }
    }

    #[test]
    fn the_root_is_not_a_name() {
        let matches =
            |text: &str, path: &str| text.parse::<Pattern>().unwrap().matches(path.as_bytes());
        assert!(!matches("**/*/id", "/id") && matches("**/*/id", "/a/id"));
        assert!(matches("**/id", "/id") && matches("**", "/"));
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
    fn the_paths_of_rules_are_widened_until_they_fit() {
        let paths: Vec<_> = (1..20).map(|depth| format!("{}/key", "/d".repeat(depth))).collect();
        let opens = paths.iter().map(|path| path.parse().unwrap()).collect();
        let of_rules = Paths { opens, ..Paths::default() };
        let widened = Watches::default().filter(&of_rules);
        let crowded = watching(&["/x".repeat(62)]).unwrap().filter(&of_rules);
        assert!(paths.iter().all(|path| passes(&widened, path) && passes(&crowded, path)));
        assert!(!passes(&widened, "/d/other"));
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
        #![proptest_config(agent_testing::seeded!())]

        #[test]
        fn the_kernels_filter_never_misses(
            patterns in prop::collection::vec(path_of(&["a", "b", "a-name-that-is-longer-than-a-dentry-holds", "*", "**", "?", "[ab]*"]), 1..5),
            paths in prop::collection::vec(path_of(&["a", "b", "bc", "a-name-that-is-longer-than-a-dentry-holds"]), 20),
        ) {
            let watches = watching(&patterns).unwrap();
            for path in paths.iter().filter(|path| watches.0.opens.iter().any(|pattern| pattern.matches(path.as_bytes()))) {
                prop_assert!(passes(&watches.filter(&Paths::default()), path), "{path}");
            }
        }
    }
}
