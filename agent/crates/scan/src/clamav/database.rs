//! All loaded ClamAV signatures, and their search of one file.

use std::collections::HashSet;

use super::executable::{self, FileType, Layout};
use super::hashes::{Digests, Hashes};
use super::logical::{Logicals, Tally};
use super::names::{NameId, Names};
use super::offset::View;
use super::patterns::{Owner, Patterns};
use super::text;
use crate::search::{Deadline, Engine, TimedOut};
use crate::unpack::format::Format;

/// ClamAV scans nothing shorter, so its databases were never tried on such files.
pub const MIN_BYTES: usize = 6;

pub struct Database {
    pub(super) names: Names,
    pub(super) hashes: Hashes,
    pub(super) sections: Hashes,
    pub(super) allowed: Hashes,
    pub(super) patterns: Patterns,
    pub(super) logicals: Logicals,
    pub(super) ignored: HashSet<String>,
}

impl Database {
    /// False if the size alone rules out every signature.
    pub fn may_match(&self, size: u64) -> bool {
        !self.patterns.is_empty()
            || self.sections.count() > 0
            || self.hashes.has_size(size)
            || self.allowed.has_size(size)
    }

    /// Adds what matches to `matches`, even if the time runs out.
    pub fn search(
        &self,
        content: &[u8],
        container: Option<Format>,
        deadline: Deadline,
        matches: &mut Vec<(String, Engine)>,
    ) -> Result<(), TimedOut> {
        if content.len() < MIN_BYTES || !self.may_match(content.len() as u64) {
            return Ok(());
        }
        // Whether it is allowed matters only after a match, which is rare.
        let mut pass =
            Pass { allowed: None, ..self.begin(content, (content.len() as u64, true), container) };
        let searched = pass.window(0, content, deadline);
        pass.finish(matches);
        searched
    }

    /// Starts on content that begins with `head`. Its size may be exact, or a lower bound.
    pub fn begin(
        &self,
        head: &[u8],
        (size, is_exact): (u64, bool),
        container: Option<Format>,
    ) -> Pass<'_> {
        let (file_type, layout) =
            executable::examine(head).unwrap_or((FileType::Any, Layout::default()));
        let is_text = self.patterns.has_any_for(FileType::Text) && text::is_text(head);
        Pass {
            database: self,
            size: size as usize,
            container,
            file_type,
            layout,
            digests: self.hashes.start(size, is_exact),
            allowed: Some(self.allowed.start(size, is_exact)),
            raw: Tally::default(),
            text: is_text.then(Tally::default),
            found: Vec::new(),
        }
    }

    pub fn allows(&self, content: &[u8]) -> bool {
        let mut is_listed = false;
        self.allowed.search(content, None, &mut |_| is_listed = true).is_ok() && is_listed
    }

    pub fn ignores(&self, name: &str) -> bool {
        self.ignored.contains(name)
    }
}

/// The search of one file, window by window.
pub struct Pass<'a> {
    database: &'a Database,
    size: usize,
    container: Option<Format>,
    file_type: FileType,
    layout: Layout,
    digests: Digests<'a>,
    allowed: Option<Digests<'a>>,
    /// The matches of logical signatures' parts in the content, and in a text's normalised copy.
    raw: Tally,
    text: Option<Tally>,
    found: Vec<(NameId, Engine)>,
}

impl Pass<'_> {
    pub fn window(&mut self, start: u64, bytes: &[u8], deadline: Deadline) -> Result<(), TimedOut> {
        let Self { database, size, file_type, ref layout, ref mut found, .. } = *self;
        self.digests.add(start, bytes, Some(deadline))?;
        self.allowed.iter_mut().try_for_each(|it| it.add(start, bytes, Some(deadline)))?;
        for range in layout.digested.iter().filter(|_| start == 0) {
            let section = bytes.get(range.clone()).unwrap_or_default();
            database
                .sections
                .search(section, Some(deadline), &mut |name| found.push((name, Engine::Hash)))?;
        }
        let mut search = |view: View, tally: &mut Tally| {
            database.patterns.search(&view, deadline, &mut |owner, count| match owner {
                Owner::Signature(name) => found.push((name, Engine::Pattern)),
                Owner::Logical { signature, index, .. } => tally.add(signature, index, count),
            })?;
            database.logicals.search_expressions(&view, tally, deadline)
        };
        let view = View { bytes, start: start as usize, size, layout, file_type };
        search(view, &mut self.raw)?;
        let Some(tally) = &mut self.text else { return Ok(()) };
        let normalised = text::normalised(bytes);
        let size = size - (bytes.len() - normalised.len()).min(size);
        search(View { bytes: &normalised, size, file_type: FileType::Text, ..view }, tally)
    }

    /// Adds what matched to `matches`. Returns whether a `.fp` file allows the content.
    pub fn finish(self, matches: &mut Vec<(String, Engine)>) -> bool {
        let Self { database, size, container, file_type, ref layout, mut found, .. } = self;
        self.digests.finish(&mut |name| found.push((name, Engine::Hash)));
        let view = View { bytes: &[], start: 0, size, layout, file_type };
        let text = self.text.map(|tally| (View { file_type: FileType::Text, ..view }, tally));
        for (view, tally) in [(view, self.raw)].into_iter().chain(text) {
            found.extend(
                database.logicals.holding(&view, container, &tally).map(|it| (it, Engine::Pattern)),
            );
        }
        matches.extend(found.into_iter().map(|(name, engine)| (database.names.get(name), engine)));
        let mut is_allowed = false;
        self.allowed.into_iter().for_each(|digests| digests.finish(&mut |_| is_allowed = true));
        is_allowed
    }
}
