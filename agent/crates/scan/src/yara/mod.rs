//! YARA rules, through boreal. `files` reads them, the `lexer` splits them, and the `builder`
//! compiles each after a `rewrite`. This file searches with them.

mod builder;
pub mod files;
mod fragments;
#[cfg(test)]
pub mod fuzz;
mod lexer;
mod rewrite;
mod variables;

use std::collections::{BTreeSet, HashSet};
use std::time::Instant;

use boreal::Scanner;
use boreal::compiler::ExternalValue;
use boreal::scanner::{FragmentedScanMode, ScanError, ScanParams, ScanResult};

pub use self::builder::Builder;
pub use self::files::Part;
use self::fragments::Fragments;
use self::variables::ANY_NAME;
pub use self::variables::Definition;
use crate::job::Skip;
use crate::search::{Deadline, Engine};
use crate::signatures::{Found, Subject};
use crate::windows::Windows;

/// YARA's own limit. With boreal's 1,000, conditions on counts and positions would differ.
const MAX_MATCHES: u32 = 1_000_000;
/// The namespace of the rules that tell whether a long string may be in the content.
const CLUES: &str = "clues";

/// A namespace, and a name in it.
type RuleId = (String, String);
type Searched<'a> = Result<ScanResult<'a>, (ScanError, ScanResult<'a>)>;
/// Runs a scanner over the content.
type Pass<'a> = &'a mut dyn for<'s> FnMut(&'s Scanner) -> Searched<'s>;

/// A rule that depends on a hex string whose match can be long. Searching for one takes a pass of
/// its own, so that is done only if the content has its clues.
struct LongRule {
    id: RuleId,
    clues: BTreeSet<usize>,
    scanner: Scanner,
}

pub struct Rules {
    scanner: Scanner,
    definitions: Vec<Definition>,
    /// The rules that depend on a file's name or owner.
    name_bound: HashSet<RuleId>,
    long_rules: Vec<LongRule>,
}

impl Rules {
    pub fn search(&self, content: &[u8], subject: &Subject, deadline: Deadline, found: &mut Found) {
        self.report(
            subject,
            content,
            true,
            deadline,
            &mut |scanner| scanner.scan_mem(content),
            found,
        );
    }

    pub fn search_windows(
        &self,
        windows: &mut Windows,
        subject: &Subject,
        deadline: Deadline,
        found: &mut Found,
    ) {
        let (head, can_repeat, mut is_first) = (windows.head, windows.stored().is_some(), true);
        let pass: Pass = &mut |scanner| {
            if !std::mem::take(&mut is_first) {
                windows.restart();
            }
            scanner.scan_fragmented(Fragments::new(windows))
        };
        self.report(subject, head, can_repeat, deadline, pass, found);
    }

    fn report(
        &self,
        subject: &Subject,
        head: &[u8],
        can_repeat: bool,
        deadline: Deadline,
        pass: Pass,
        found: &mut Found,
    ) {
        let mut search = |is_any_name: bool, found: &mut Found| {
            let mut values = variables::of(subject, head);
            values
                .iter_mut()
                .filter(|it| it.0 == ANY_NAME)
                .for_each(|it| it.1 = is_any_name.into());
            self.matches(&values, deadline, pass, found)
        };
        let tests_name = |id: &RuleId| self.name_bound.contains(id);
        let may_be_bound = subject.is_cached && !self.name_bound.is_empty();
        // Most files match no such rule under any name, and then one search tells all.
        let mut matches = search(may_be_bound && can_repeat, found);
        found.is_name_bound = may_be_bound && (!can_repeat || matches.iter().any(tests_name));
        if found.is_name_bound && can_repeat {
            matches.retain(|id| !tests_name(id));
            matches.extend(search(false, found).into_iter().filter(tests_name));
        }
        found.matches.extend(matches.into_iter().map(|id| (id.1, Engine::Yara)));
    }

    fn matches(
        &self,
        values: &[(&str, ExternalValue)],
        deadline: Deadline,
        pass: Pass,
        found: &mut Found,
    ) -> Vec<RuleId> {
        let mut run = |scanner: &Scanner| {
            // A clone shares the compiled rules.
            let mut scanner = scanner.clone();
            scanner.set_scan_params(
                ScanParams::default()
                    .string_max_nb_matches(MAX_MATCHES)
                    .match_max_length(0)
                    .fragmented_scan_mode(FragmentedScanMode::legacy())
                    .timeout_duration(Some(deadline.0.saturating_duration_since(Instant::now()))),
            );
            for (name, value) in
                values.iter().filter(|it| self.definitions.iter().all(|own| own.name != it.0))
            {
                // Every compiler was given these names, with these types.
                let _ = scanner.define_symbol(name, value.clone());
            }
            // Only the timeout can fail a scan.
            let result = pass(&scanner).unwrap_or_else(|(_, partial)| partial);
            Vec::from_iter(
                result.rules.iter().map(|it| (it.namespace.to_owned(), it.name.to_owned())),
            )
        };
        let mut matches = run(&self.scanner);
        let clues =
            matches.extract_if(.., |id| id.0 == CLUES).filter_map(|id| id.1[1..].parse().ok());
        let clues = BTreeSet::from_iter(clues);
        for rule in self.long_rules.iter().filter(|rule| !rule.clues.is_disjoint(&clues)) {
            if deadline.check().is_ok() {
                matches.retain(|id| *id != rule.id);
                matches.extend(run(&rule.scanner).into_iter().filter(|id| *id == rule.id));
            }
        }
        if deadline.check().is_err() {
            found.gap = Some(Skip::TimedOut);
        }
        matches
    }
}
