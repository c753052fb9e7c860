//! The kernel's matcher against a plain one, on generated patterns and paths.

use std::collections::{BTreeSet, HashMap};
use std::fs;

use serde_json::json;

use super::acts::*;
use super::enforcer::{enter, entrance, policy};
use super::with_shared_agent;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        the_kernel_agrees_with_a_plain_matcher,
    ]
}

const SEED: u64 = 0x5eed_0001;
const POLICIES: usize = 40;
const PATHS: usize = 120;
const ROOT: &str = "/srv/m";
/// Few, so that near misses are common. One is a wildcard, and one has two bytes.
const LETTERS: [&str; 8] = ["a", "a", "b", "b", "c", ".", "*", "é"];

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 =
            self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.below(choices.len())]
    }

    fn name(&mut self) -> String {
        let name: String = (0..=self.below(3)).map(|_| self.pick(&LETTERS)).collect();
        if [".", ".."].contains(&name.as_str()) { self.name() } else { name }
    }

    /// A path with some parts made wild, and some made wrong.
    fn pattern_like(&mut self, path: &str) -> String {
        let mut names = vec![self.pick(&[ROOT, ROOT, "/srv/*", "/s?v/**", "**"]).to_owned()];
        for name in path[ROOT.len() + 1..].split('/') {
            let is_after_any = names.last().is_some_and(|last| last.ends_with("**"));
            if !is_after_any && self.below(5) == 0 {
                names.push("**".into());
                if self.below(2) == 0 {
                    continue;
                }
            }
            let mut glob = String::new();
            for letter in name.chars() {
                let is_after_star = glob.ends_with('*');
                match self.below(10) {
                    0..=2 if !is_after_star => glob.push('*'),
                    3 => glob.push('?'),
                    4 => glob += self.pick(&["[a-b]", "[!a]", "[ac]", "[!b-c]"]),
                    _ if letter == '*' => glob += "\\*",
                    _ => glob.push(letter),
                }
            }
            names.push(glob);
        }
        names.join("/")
    }
}

/// Paths of which none is above another, and each policy's patterns.
fn generate() -> (Vec<String>, Vec<Vec<String>>) {
    let (mut random, mut paths) = (Random(SEED), Vec::<String>::new());
    while paths.len() < PATHS {
        let path =
            (0..=random.below(5)).fold(ROOT.to_owned(), |path, _| path + "/" + &random.name());
        let is_within = |inner: &str, outer: &str| std::path::Path::new(inner).starts_with(outer);
        if !paths.iter().any(|other| is_within(other, &path) || is_within(&path, other)) {
            paths.push(path);
        }
    }
    let mut pattern = |_| {
        let like = random.below(PATHS);
        random.pattern_like(&paths[like])
    };
    let patterns =
        (0..POLICIES).map(|number| (0..=number % 8).map(&mut pattern).collect()).collect();
    (paths, patterns)
}

fn name_matches(glob: &[u8], name: &[u8]) -> bool {
    let next = |is_match: &dyn Fn(u8) -> bool, rest| {
        name.split_first().is_some_and(|(&byte, name)| is_match(byte) && name_matches(rest, name))
    };
    match glob {
        [] => name.is_empty(),
        [b'*', rest @ ..] => (0..=name.len()).any(|skipped| name_matches(rest, &name[skipped..])),
        [b'?', rest @ ..] => next(&|_| true, rest),
        [b'[', rest @ ..] => {
            let (class, rest) = rest.split_at(rest.iter().position(|&byte| byte == b']').unwrap());
            let has = |byte| match class.strip_prefix(b"!").unwrap_or(class) {
                &[low, b'-', high] => (low..=high).contains(&byte),
                listed => listed.contains(&byte),
            };
            next(&|byte| has(byte) != class.starts_with(b"!"), &rest[1..])
        }
        [b'\\', literal, rest @ ..] | [literal, rest @ ..] => next(&|byte| byte == *literal, rest),
    }
}

fn names_match(globs: &[&str], names: &[&str]) -> bool {
    match globs {
        [] => names.is_empty(),
        ["**"] => !names.is_empty(),
        ["**", rest @ ..] => (0..=names.len()).any(|skipped| names_match(rest, &names[skipped..])),
        [glob, rest @ ..] => names.split_first().is_some_and(|(name, names)| {
            name_matches(glob.as_bytes(), name.as_bytes()) && names_match(rest, names)
        }),
    }
}

fn matches(pattern: &str, path: &str) -> bool {
    let [globs, names] =
        [pattern, path].map(|text| Vec::from_iter(text.trim_start_matches('/').split('/')));
    names_match(&globs, &names)
}

pub fn policies() -> Vec<String> {
    let of_patterns = |(number, patterns): (usize, &Vec<String>)| {
        let rule = |(index, pattern): (usize, _)| json!({ "name": format!("p{index}"), "path": pattern, "access": ["read"] });
        let rules: Vec<_> = patterns.iter().enumerate().map(rule).collect();
        policy(&format!("matcher-{number}"), &format!("privileged: true\nfiles: {}", json!(rules)))
    };
    generate().1.iter().enumerate().map(of_patterns).collect()
}

fn the_kernel_agrees_with_a_plain_matcher() {
    let (paths, patterns) = generate();
    let mut expected = BTreeSet::new();
    for (number, own) in patterns.iter().enumerate() {
        let matching = paths.iter().filter(|path| own.iter().any(|pattern| matches(pattern, path)));
        expected.extend(matching.map(|path| (number, path.as_str())));
    }
    let share = 100 * expected.len() / (POLICIES * PATHS);
    assert!((5..50).contains(&share), "{share}% match, so the generator tests little");

    let alerts = with_shared_agent(|enforcer| {
        enforcer.alerts();
        in_child(|| {
            let entrances: Vec<_> =
                (0..POLICIES).map(|number| entrance(&format!("matcher-{number}"))).collect();
            set_stage();
            fs::create_dir(ROOT).unwrap();
            paths.iter().for_each(plant);
            for (number, entrance) in entrances.iter().enumerate() {
                enter(entrance);
                for path in &paths {
                    let error = read(path).err().and_then(|error| error.raw_os_error());
                    let right = expected.contains(&(number, path.as_str())).then_some(libc::EPERM);
                    assert_eq!(error, right, "{path} against {:?}", patterns[number]);
                }
            }
        });
        enforcer.alerts()
    });
    let numbers: HashMap<_, _> =
        (0..POLICIES).map(|number| (format!("matcher-{number}"), number)).collect();
    for alert in alerts.iter() {
        let index: usize = alert.text("rule.name")[1..].parse().unwrap();
        let pattern = &patterns[numbers[alert.text("policy.name")]][index];
        assert!(matches(pattern, alert.text("file.path")), "{pattern} is named by {alert}");
    }
    assert_eq!(alerts.len(), expected.len());
}
