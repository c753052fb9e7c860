//! A pattern as a list of steps, and the search for it in a file.

use std::ops::Range;

use memchr::memmem;

use crate::search::{Deadline, TimedOut};

/// Bytes, some of whose bits may be anything.
#[derive(Debug, Default)]
pub struct Masked {
    pub values: Vec<u8>,
    pub masks: Vec<u8>,
}

impl Masked {
    pub fn width(&self) -> usize {
        self.values.len()
    }

    pub fn is_at(&self, content: &[u8], at: usize) -> bool {
        content.get(at..at + self.width()).is_some_and(|bytes| {
            bytes
                .iter()
                .zip(&self.masks)
                .zip(&self.values)
                .all(|((byte, mask), value)| byte & mask == *value)
        })
    }

    /// The stretches that have no wildcard.
    pub fn fixed_runs(&self) -> impl Iterator<Item = Range<usize>> {
        self.masks.split(|&mask| mask != 0xff).scan(0, |start, run| {
            let range = *start..*start + run.len();
            *start = range.end + 1;
            Some(range)
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Edge {
    /// `(B)`
    Boundary,
    /// `(L)`
    Line,
    /// `(W)`
    Word,
}

impl Edge {
    /// The ends of the file are edges of every kind.
    pub fn is_at(self, content: &[u8], at: usize, is_leading: bool) -> bool {
        let (before, after) = content.split_at(at);
        let Some(byte) = (if is_leading { before.last() } else { after.first() }) else {
            return true;
        };
        match self {
            Self::Boundary if is_leading => b" -./<@_".contains(byte),
            Self::Boundary => b"\n\r \"'-/=>_".contains(byte),
            Self::Line => *byte == b'\n' || (!is_leading && after.starts_with(b"\r\n")),
            Self::Word => !byte.is_ascii_alphanumeric(),
        }
    }
}

#[derive(Debug)]
pub enum Piece {
    Bytes(Masked),
    OneOf(Vec<Masked>),
    /// They are all of one width.
    NoneOf(Vec<Masked>),
    Edge {
        edge: Edge,
        is_leading: bool,
        is_negated: bool,
    },
}

impl Piece {
    /// The two cases of a letter differ in one bit.
    pub fn ignore_case(&mut self) {
        let all = match self {
            Self::Bytes(bytes) => std::slice::from_mut(bytes),
            Self::OneOf(options) | Self::NoneOf(options) => options,
            Self::Edge { .. } => return,
        };
        for (value, mask) in all.iter_mut().flat_map(|it| it.values.iter_mut().zip(&mut it.masks)) {
            if *mask == 0xff && value.is_ascii_alphabetic() {
                (*value, *mask) = (*value & !0x20, !0x20);
            }
        }
    }

    pub fn max_width(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.width(),
            Self::OneOf(options) | Self::NoneOf(options) => {
                options.iter().map(Masked::width).max().unwrap_or(0)
            }
            Self::Edge { .. } => 0,
        }
    }
}

#[derive(Debug)]
pub struct Step {
    /// The least and the most bytes between the step before and this one.
    pub gap: (usize, usize),
    pub piece: Piece,
}

/// One search for one pattern.
pub struct Search<'a> {
    steps: &'a [Step],
    content: &'a [u8],
    /// The index of the step that the pattern's offset applies to, and where that step may start.
    anchor: (usize, Range<usize>),
    /// For each step, the latest range of start offsets that gave no match. Without it, each gap
    /// would multiply the work by its width.
    failed: Vec<Range<usize>>,
    deadline: Deadline,
    tries: u32,
    /// Where the last match starts. Its first step sets this last.
    last_start: usize,
}

impl<'a> Search<'a> {
    pub fn new(
        steps: &'a [Step],
        content: &'a [u8],
        anchor: (usize, Range<usize>),
        deadline: Deadline,
    ) -> Self {
        Self {
            steps,
            content,
            anchor,
            failed: vec![0..0; steps.len()],
            deadline,
            tries: 0,
            last_start: 0,
        }
    }

    /// At how many of `starts` a match starts, up to `most`.
    pub fn count(&mut self, mut starts: Range<usize>, most: u32) -> Result<u32, TimedOut> {
        let mut count = 0;
        while count < most && self.match_from(0, starts.clone())? {
            (count, starts.start) = (count + 1, self.last_start + 1);
        }
        Ok(count)
    }

    /// Whether the steps from this one on match, with this one starting somewhere in `starts`.
    fn match_from(&mut self, step: usize, mut starts: Range<usize>) -> Result<bool, TimedOut> {
        starts.end = starts.end.min(self.content.len() + 1);
        if step == self.anchor.0 {
            starts = starts.start.max(self.anchor.1.start)..starts.end.min(self.anchor.1.end);
        }
        if starts.is_empty() {
            return Ok(false);
        }
        let Some(failed) = self.failed.get(step).cloned() else { return Ok(true) };
        for untried in
            [starts.start..starts.end.min(failed.start), starts.start.max(failed.end)..starts.end]
        {
            if !untried.is_empty() && self.try_each(step, untried)? {
                return Ok(true);
            }
        }
        let touches = starts.start <= failed.end && failed.start <= starts.end;
        self.failed[step] = if touches {
            starts.start.min(failed.start)..starts.end.max(failed.end)
        } else {
            starts
        };
        Ok(false)
    }

    fn try_each(&mut self, step: usize, mut starts: Range<usize>) -> Result<bool, TimedOut> {
        let (content, piece) = (self.content, &self.steps[step].piece);
        // In a wide window, jump to where the piece's longest fixed run is.
        let shortcut = match piece {
            Piece::Bytes(bytes) if starts.len() > 64 => bytes
                .fixed_runs()
                .max_by_key(Range::len)
                .filter(|run| !run.is_empty())
                .map(|run| (memmem::Finder::new(&bytes.values[run.clone()]), run)),
            _ => None,
        };
        while let Some(mut at) = starts.next() {
            if let Some((finder, run)) = &shortcut {
                let window =
                    content.get(at + run.start..content.len().min(starts.end - 1 + run.end));
                let Some(distance) = window.and_then(|window| finder.find(window)) else { break };
                at += distance;
                starts.start = at + 1;
            }
            self.tries = self.tries.wrapping_add(1);
            if self.tries.is_multiple_of(1024) {
                self.deadline.check()?;
            }
            if self.try_at(step, at)? {
                self.last_start = at;
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn try_at(&mut self, step: usize, at: usize) -> Result<bool, TimedOut> {
        let (content, piece) = (self.content, &self.steps[step].piece);
        let is_here = match piece {
            Piece::Bytes(bytes) => bytes.is_at(content, at),
            Piece::NoneOf(options) => !options.iter().any(|option| option.is_at(content, at)),
            Piece::Edge { edge, is_leading, is_negated } => {
                edge.is_at(content, at, *is_leading) != *is_negated
            }
            Piece::OneOf(options) => {
                for option in options {
                    if option.is_at(content, at)
                        && self.match_next(step + 1, at + option.width())?
                    {
                        return Ok(true);
                    }
                }
                false
            }
        };
        Ok(is_here && self.match_next(step + 1, at + piece.max_width())?)
    }

    fn match_next(&mut self, step: usize, end: usize) -> Result<bool, TimedOut> {
        let (least, most) = self.steps.get(step).map_or((0, 0), |next| next.gap);
        self.match_from(step, end.saturating_add(least)..end.saturating_add(most).saturating_add(1))
    }
}
