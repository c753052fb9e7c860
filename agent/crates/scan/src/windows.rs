//! Reads content that is too large to hold, as a series of overlapping windows.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use rustix::io::Errno;

use crate::job::{Skip, WHOLE_BYTES};
use crate::search::{CHUNK_BYTES, Deadline};

const WINDOW_BYTES: u64 = 8 << 20;
/// A match up to this long is whole in some window.
const OVERLAP_BYTES: u64 = 64 << 10;
/// How much of a hole is read at each of its ends, for the patterns that end in zeros.
const MARGIN_BYTES: u64 = 4 << 10;

/// Part of a file, or of a process's memory. It can't be mapped, since truncating a mapped file
/// would crash its reader.
#[derive(Clone, Copy)]
pub struct Stored<'a> {
    file: &'a File,
    start: u64,
    pub size: u64,
    position: u64,
    deadline: Deadline,
    /// Memory has no holes that `lseek` could find.
    has_holes: bool,
}

impl<'a> Stored<'a> {
    pub fn file(file: &'a File, size: u64, deadline: Deadline) -> Self {
        Self { file, start: 0, size, position: 0, deadline, has_holes: true }
    }

    pub fn memory(file: &'a File, start: u64, size: u64, deadline: Deadline) -> Self {
        Self { start, has_holes: false, ..Self::file(file, size, deadline) }
    }

    /// Replaces `buffer` with that range, or with as much of it as there is.
    pub fn read_range(mut self, range: Range<u64>, buffer: &mut Vec<u8>) -> Result<(), Skip> {
        (self.position, self.size) = (range.start, range.end);
        let length = (range.end - range.start) as usize;
        buffer.clear();
        buffer.try_reserve_exact(length).map_err(io::Error::from)?;
        let read = self.read_to_end(buffer);
        self.deadline.check()?;
        Ok(read.map(drop)?)
    }

    /// The first offset from `at` on that isn't in a hole.
    fn data_from(self, at: u64) -> Option<u64> {
        match self.has_holes.then(|| rustix::fs::seek(self.file, rustix::fs::SeekFrom::Data(at))) {
            Some(Err(Errno::NXIO)) => None,
            Some(Ok(data)) => Some(data.max(at)),
            _ => Some(at),
        }
        .filter(|&data| data < self.size)
    }

    /// Where the data at `at` ends.
    fn hole_from(self, at: u64) -> u64 {
        let seek = || rustix::fs::seek(self.file, rustix::fs::SeekFrom::Hole(at)).ok();
        self.has_holes.then(seek).flatten().map_or(self.size, |hole| hole.clamp(at + 1, self.size))
    }

    /// The first [`WHOLE_BYTES`], without a hole at their end.
    pub fn head(self) -> Result<Vec<u8>, Skip> {
        let (mut end, mut head) = (0, Vec::new());
        while let Some(data) = self.data_from(end).filter(|&data| data < WHOLE_BYTES) {
            end = self.hole_from(data);
        }
        self.read_range(0..(end + MARGIN_BYTES).min(WHOLE_BYTES).min(self.size), &mut head)?;
        Ok(head)
    }

    /// The window that follows one that ended at `done`.
    fn range_after(self, done: u64) -> Option<Range<u64>> {
        let data =
            self.data_from(done.saturating_sub(MARGIN_BYTES)).filter(|_| done < self.size)?;
        let start = match data <= done + MARGIN_BYTES {
            true => done.saturating_sub(OVERLAP_BYTES),
            false => data - MARGIN_BYTES,
        };
        let length = (self.hole_from(data.max(done)) + MARGIN_BYTES - start).min(WINDOW_BYTES);
        // Many small holes mustn't make windows that are mostly overlap.
        let least = if start < done { 4 * OVERLAP_BYTES } else { 0 };
        Some(start..self.size.min(start + length.max(least)))
    }
}

impl Read for Stored<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.deadline.check().map_err(|_| io::ErrorKind::TimedOut)?;
        let left = self.size.saturating_sub(self.position).min(4 * CHUNK_BYTES as u64);
        let length = out.len().min(left as usize);
        let count = self.file.read_at(&mut out[..length], self.start + self.position)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for Stored<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        let position = match to {
            SeekFrom::Start(position) => Some(position),
            SeekFrom::End(by) => self.size.checked_add_signed(by),
            SeekFrom::Current(by) => self.position.checked_add_signed(by),
        };
        self.position = position.filter(|&it| it < 1 << 62).ok_or(io::ErrorKind::InvalidInput)?;
        Ok(self.position)
    }
}

/// Where the content goes on after its head.
pub enum Rest<'a> {
    Stored(Stored<'a>),
    /// What is being unpacked, and so can be read only once.
    Stream(&'a mut dyn Read),
}

impl<'a> Rest<'a> {
    /// The same, for a shorter time.
    pub fn shortened<'b>(self) -> Rest<'b>
    where
        'a: 'b,
    {
        match self {
            Self::Stored(stored) => Rest::Stored(stored),
            Self::Stream(input) => Rest::Stream(input),
        }
    }
}

/// Gets each window's offset and bytes, and the last time an empty one at the end. An error ends
/// the pass.
pub type Observer<'a> = &'a mut dyn FnMut(u64, &[u8]) -> Result<(), Skip>;
/// Asked before each window but the head. An error ends the pass.
pub type Brake<'a> = &'a dyn Fn() -> Result<(), Skip>;

pub struct Windows<'a> {
    pub head: &'a [u8],
    rest: Rest<'a>,
    observer: Option<Observer<'a>>,
    brake: Brake<'a>,
    /// The current window, unless that is the head.
    buffer: Vec<u8>,
    /// `None` before the first window.
    current: Option<Range<u64>>,
    is_at_head: bool,
    /// How the first pass has ended.
    end: Option<Result<(), Skip>>,
    has_ended: bool,
}

impl<'a> Windows<'a> {
    pub fn new(head: &'a [u8], rest: Rest<'a>, observer: Observer<'a>, brake: Brake<'a>) -> Self {
        let (observer, buffer) = (Some(observer), Vec::new());
        let (current, is_at_head, end, has_ended) = (None, true, None, false);
        Self { head, rest, observer, brake, buffer, current, is_at_head, end, has_ended }
    }

    /// The content, if any part of it can be read again.
    pub fn stored(&self) -> Option<Stored<'a>> {
        if let Rest::Stored(stored) = self.rest { Some(stored) } else { None }
    }

    /// The current window's offset and bytes.
    pub fn current(&self) -> (u64, &[u8]) {
        let start = self.current.as_ref().map_or(0, |it| it.start);
        (start, if self.is_at_head { self.head } else { &self.buffer })
    }

    /// Moves to the next window. Returns false at the end of the pass.
    pub fn advance(&mut self) -> bool {
        if self.has_ended {
            return false;
        }
        let mut observer = self.observer.take();
        let moved = self.read_next().inspect(|&has_more| {
            let (start, bytes) = match has_more {
                true => self.current(),
                false => (self.stored().map_or(self.done(), |it| it.size), &[][..]),
            };
            // The window that ends the pass is still searched.
            let seen = observer.as_mut().map_or(Ok(()), |observe| observe(start, bytes));
            if seen.is_err() || !has_more {
                self.finish_with(seen);
            }
        });
        self.observer = observer;
        moved.unwrap_or_else(|skip| {
            self.finish_with(Err(skip));
            false
        })
    }

    fn finish_with(&mut self, end: Result<(), Skip>) {
        self.has_ended = true;
        self.end = Some(self.end.take().unwrap_or(Ok(())).and(end));
    }

    fn done(&self) -> u64 {
        self.current.as_ref().map_or(0, |it| it.end)
    }

    /// Passes over windows of zeros, as over holes.
    fn read_next(&mut self) -> Result<bool, Skip> {
        if self.current.is_none() {
            (self.current, self.is_at_head) = (Some(0..self.head.len() as u64), true);
            return Ok(true);
        }
        loop {
            let done = self.done();
            let start = match &mut self.rest {
                Rest::Stored(stored) => {
                    let Some(range) = stored.range_after(done) else { return Ok(false) };
                    (self.brake)()?;
                    stored.read_range(range.clone(), &mut self.buffer)?;
                    if (self.buffer.len() as u64) < range.end - range.start {
                        return Err(Skip::Changed);
                    }
                    range.start
                }
                Rest::Stream(_) if self.end.is_some() => return Ok(false),
                Rest::Stream(input) => {
                    let last = if self.is_at_head { self.head } else { &self.buffer };
                    let overlap =
                        last[last.len().saturating_sub(OVERLAP_BYTES as usize)..].to_vec();
                    self.buffer.clone_from(&overlap);
                    // What came before an error is searched, and the next read fails again.
                    match input.take(WINDOW_BYTES).read_to_end(&mut self.buffer) {
                        Ok(0) => return Ok(false),
                        Err(error) if self.buffer.len() == overlap.len() => {
                            return Err(error.into());
                        }
                        _ => done - overlap.len() as u64,
                    }
                }
            };
            (self.current, self.is_at_head) =
                (Some(start..start + self.buffer.len() as u64), false);
            if self.buffer.chunks(4096).any(|page| page != &[0; 4096][..page.len()]) {
                return Ok(true);
            }
        }
    }

    /// Starts another pass, which the observer doesn't see. Of a stream it has only the head.
    pub fn restart(&mut self) {
        while self.advance() {}
        (self.current, self.observer, self.has_ended) = (None, None, false);
    }

    /// Goes through what is left of the first pass, and says whether all was read.
    pub fn finish(mut self) -> Result<(), Skip> {
        while self.end.is_none() && self.advance() {}
        self.end.unwrap_or(Ok(()))
    }
}
