//! Where in a file a pattern may start.

use std::ops::Range;

use super::executable::{FileType, Layout};
use super::syntax::LineError::{self, Malformed, Unsupported};
use super::syntax::number;

/// A file's content, or one window of it.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub bytes: &'a [u8],
    /// Where in the file those start.
    pub start: usize,
    /// The whole file's.
    pub size: usize,
    pub layout: &'a Layout,
    pub file_type: FileType,
}

#[derive(Clone, Copy, Debug)]
enum Origin {
    Anywhere,
    Start,
    End,
    Entry,
    Section(usize),
    WithinSection(usize),
    LastSection,
}

/// A pattern starts at `distance` from `origin`, or up to `shift` bytes later.
#[derive(Debug)]
pub struct Offset {
    origin: Origin,
    distance: isize,
    shift: usize,
}

impl Offset {
    pub fn parse(text: &str, target: FileType) -> Result<Self, LineError> {
        if text == "VI" || text.starts_with('$') {
            return Err(Unsupported("with a VI or macro offset"));
        }
        let offset = Self::read(text)
            .ok_or(Malformed("bad offset", "write *, N, EOF-N, EP+N, EP-N, Sx+N, SEx or SL+N"))?;
        match (target, offset.origin) {
            (FileType::Pe | FileType::Elf, _)
            | (_, Origin::Anywhere | Origin::Start | Origin::End) => Ok(offset),
            (FileType::MachO, _) => Err(Unsupported("with an offset in a Mach-O file")),
            _ => Err(Malformed("the offset needs an executable", "make the target 1 or 6")),
        }
    }

    fn read(text: &str) -> Option<Self> {
        let (text, shift) = text.split_once(',').unwrap_or((text, "0"));
        let (origin, distance) = text.split_at(text.find(['+', '-']).unwrap_or(text.len()));
        let (origin, distance) = match (origin, distance.get(..1)) {
            ("*", None) => (Origin::Anywhere, "0"),
            ("EOF", Some("-")) => (Origin::End, distance),
            ("EP", Some(_)) => (Origin::Entry, distance),
            ("SL", Some("+")) => (Origin::LastSection, distance),
            (_, Some("+")) => (Origin::Section(number(origin.strip_prefix('S')?)?), distance),
            (_, Some(_)) => return None,
            (_, None) => match origin.strip_prefix("SE") {
                Some(section) => (Origin::WithinSection(number(section)?), "0"),
                None => (Origin::Start, origin),
            },
        };
        Some(Self { origin, distance: distance.parse().ok()?, shift: number(shift)? })
    }

    /// Where in the view's bytes a match may start.
    pub fn starts(&self, &View { start, size, layout, .. }: &View) -> Option<Range<usize>> {
        let (origin, extent) = match self.origin {
            Origin::Anywhere => (0, usize::MAX),
            Origin::Start => (0, 0),
            Origin::End => (size, 0),
            Origin::Entry => (layout.entry?, 0),
            Origin::Section(index) => (layout.sections.get(index)?.0, 0),
            Origin::WithinSection(index) => *layout.sections.get(index)?,
            Origin::LastSection => (layout.sections.last()?.0, 0),
        };
        let first = origin.checked_add_signed(self.distance)?;
        let end = first.saturating_add(extent).saturating_add(self.shift + 1);
        Some(first.saturating_sub(start)..end.checked_sub(start)?)
    }
}
