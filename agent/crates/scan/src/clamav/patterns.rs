//! The patterns of `.ndb` files and of logical signatures. One pass looks for a few fixed bytes of
//! each, its atom, and only the patterns whose atoms are in the file are searched for.

use std::collections::BTreeMap;

use aho_corasick::{AhoCorasick, BuildError};

use super::executable::FileType;
use super::hex;
use super::names::NameId;
use super::offset::{Offset, View};
use super::steps::{Piece, Search, Step};
use super::syntax::LineError::{self, Malformed};
use crate::search::{CHUNK_BYTES, Deadline, TimedOut};

const MAX_ATOM: usize = 8;

/// What a pattern's match means.
#[derive(Clone, Copy)]
pub enum Owner {
    Signature(NameId),
    /// It is one of a logical signature's, which needs its matches counted up to `most`.
    Logical {
        signature: u32,
        index: u8,
        most: u32,
    },
}

pub struct Pattern {
    owner: Owner,
    target: FileType,
    offset: Offset,
    /// The index of the step that the offset applies to.
    anchor: usize,
    steps: Box<[Step]>,
    atom: Box<[u8]>,
    /// The most bytes that a match can have before its atom.
    lead: usize,
    ignores_case: bool,
}

impl Pattern {
    pub(super) fn parse(
        owner: Owner,
        target: FileType,
        offset: &str,
        body: &str,
        ignores_case: bool,
    ) -> Result<Self, LineError> {
        let (offset, mut steps) = (Offset::parse(offset, target)?, hex::parse(body)?);
        let (atom, lead) = best_atom(&steps)
            .ok_or(Malformed("the pattern is too vague", "give it two fixed bytes in a row"))?;
        let atom = atom.into();
        steps.iter_mut().filter(|_| ignores_case).for_each(|step| step.piece.ignore_case());
        // In `aa[1-4]bbcc`, the offset is that of `bbcc`.
        let anchor = usize::from(body.find('[') == Some(2));
        Ok(Self { owner, target, offset, anchor, atom, lead, steps: steps.into(), ignores_case })
    }
}

/// Chooses the fixed bytes with the most distinct values, since a run of one byte is in most files.
/// Also returns the most bytes that a match can have before them.
fn best_atom(steps: &[Step]) -> Option<(&[u8], usize)> {
    let variety =
        |atom: &[u8]| (0..atom.len()).filter(|&at| !atom[..at].contains(&atom[at])).count();
    let (mut best, mut best_score, mut lead) = (None, (0, 0), 0usize);
    for step in steps {
        lead = lead.saturating_add(step.gap.1);
        if let Piece::Bytes(bytes) = &step.piece {
            for run in bytes.fixed_runs().filter(|run| run.len() >= 2) {
                for (at, atom) in
                    (run.start..).zip(bytes.values[run.clone()].windows(run.len().min(MAX_ATOM)))
                {
                    let score = (variety(atom), atom.len());
                    if score > best_score {
                        (best, best_score) = (Some((atom, lead.saturating_add(at))), score);
                    }
                    if score == (MAX_ATOM, MAX_ATOM) {
                        return best;
                    }
                }
            }
        }
        lead = lead.saturating_add(step.piece.max_width());
    }
    best
}

/// The patterns for one kind of file.
struct Group {
    target: FileType,
    atoms: AhoCorasick,
    /// For each atom, the patterns that have it.
    patterns: Vec<Vec<Pattern>>,
}

impl Group {
    fn search(
        &self,
        view: &View,
        deadline: Deadline,
        report: &mut dyn FnMut(Owner, u32),
    ) -> Result<(), TimedOut> {
        for (atom, (first, last)) in self.find_atoms(view.bytes, deadline)? {
            for pattern in &self.patterns[atom] {
                deadline.check()?;
                let Some(starts) = pattern.offset.starts(view) else { continue };
                let most = if let Owner::Logical { most, .. } = pattern.owner { most } else { 1 };
                let mut search =
                    Search::new(&pattern.steps, view.bytes, (pattern.anchor, starts), deadline);
                if let count @ 1.. =
                    search.count(first.saturating_sub(pattern.lead)..last + 1, most)?
                {
                    report(pattern.owner, count);
                }
            }
        }
        Ok(())
    }

    /// The first and the last offset of each atom that is in the content.
    fn find_atoms(
        &self,
        content: &[u8],
        deadline: Deadline,
    ) -> Result<BTreeMap<usize, (usize, usize)>, TimedOut> {
        let mut hits = BTreeMap::new();
        for start in (0..content.len()).step_by(CHUNK_BYTES) {
            deadline.check()?;
            let chunk = &content[start..content.len().min(start + CHUNK_BYTES + MAX_ATOM - 1)];
            for hit in self.atoms.find_overlapping_iter(chunk) {
                let at = start + hit.start();
                hits.entry(hit.pattern().as_usize()).or_insert((at, at)).1 = at;
            }
        }
        Ok(hits)
    }
}

pub struct Patterns(Vec<Group>);

impl Patterns {
    pub fn index(mut all: Vec<Pattern>) -> Result<Self, BuildError> {
        let mut groups = Vec::new();
        for target in FileType::ALL {
            let (mut by_atom, mut ignores_case) = (BTreeMap::<_, Vec<_>>::new(), false);
            for pattern in all.extract_if(.., |pattern| pattern.target == target) {
                ignores_case |= pattern.ignores_case;
                by_atom
                    .entry(pattern.atom.clone())
                    .or_insert_with(|| Vec::with_capacity(1))
                    .push(pattern);
            }
            if !by_atom.is_empty() {
                let atoms = AhoCorasick::builder()
                    .ascii_case_insensitive(ignores_case)
                    .build(by_atom.keys())?;
                groups.push(Group { target, atoms, patterns: by_atom.into_values().collect() });
            }
        }
        Ok(Self(groups))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has_any_for(&self, file_type: FileType) -> bool {
        self.groups_for(file_type).next().is_some()
    }

    /// Reports each pattern that matches, with how often.
    pub fn search(
        &self,
        view: &View,
        deadline: Deadline,
        report: &mut dyn FnMut(Owner, u32),
    ) -> Result<(), TimedOut> {
        self.groups_for(view.file_type).try_for_each(|group| group.search(view, deadline, report))
    }

    fn groups_for(&self, kind: FileType) -> impl Iterator<Item = &Group> {
        self.0.iter().filter(move |group| [FileType::Any, kind].contains(&group.target))
    }
}
