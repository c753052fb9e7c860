//! A worker's scan of one file: its content, and then each member in it, to any depth.

use std::fs::File;
use std::io::{self, BufReader, Cursor, Read, Seek};

use crate::job::{Job, Outcome, Scan, Skip, WHOLE_BYTES};
use crate::search::Finding;
use crate::signatures::{Found, Signatures, Subject};
use crate::unpack::format::{self, Format, HEAD_BYTES, TAIL_BYTES};
use crate::unpack::meter::{MAX_DEPTH, Meter, Metered};
use crate::unpack::{self, Member};
use crate::windows::{Rest, Stored};

/// A zip inside another archive is read from memory, since its directory is at its end.
const MAX_INNER_ZIP_BYTES: u64 = 256 << 20;
/// The most that the members at all levels may take together.
const MAX_HELD_BYTES: u64 = 512 << 20;
/// More findings tell nothing new.
const MAX_FINDINGS: usize = 1000;
const MAX_LABEL_CHARACTERS: usize = 1024;

/// Where in the file some content is.
struct Place<'a> {
    subject: Subject<'a>,
    /// The names of the members that lead to it. Empty for the file, and for its own compression.
    members: String,
    depth: usize,
    /// The bytes that the levels above it hold.
    held: u64,
}

impl Place<'_> {
    fn label(&self) -> Option<String> {
        let name = || self.subject.path.rsplit('/').next().unwrap_or_default();
        let label = if self.members.is_empty() && self.depth > 0 { name() } else { &self.members };
        (!label.is_empty()).then(|| format!("{label:.MAX_LABEL_CHARACTERS$}"))
    }
}

struct Inspection<'a> {
    signatures: &'a Signatures,
    job: &'a Job,
    meter: &'a Meter,
    findings: Vec<Finding>,
    /// The first reason why some part wasn't searched.
    gap: Option<Skip>,
    is_name_bound: bool,
}

pub fn inspect(signatures: &Signatures, file: &File, job: &Job) -> Scan {
    let (meter, findings) = (&Meter::new(job), Vec::new());
    let mut it = Inspection { signatures, job, meter, findings, gap: None, is_name_bound: false };
    let place = |size, members: &str| {
        let (path, owner, is_cached) = (&job.path, &job.owner, job.is_cached);
        let subject = Subject { path, owner, size, container: None, is_cached };
        Place { subject, members: members.into(), depth: 0, held: 0 }
    };
    if job.regions.is_empty() {
        let stored = Stored::file(file, job.size, meter.deadline);
        it.stored(stored, true, &place(job.size, "")).unwrap_or_else(|why| meter.stop(why));
    }
    for region in &job.regions {
        let stored = Stored::memory(file, region.start, region.size, meter.deadline);
        it.stored(stored, false, &place(region.size, &region.label)).unwrap_or_else(|why| {
            // The process has unmapped it meanwhile.
            it.note(if matches!(why, Skip::Unreadable(_)) { Skip::Changed } else { why });
        });
    }
    it.findings.sort();
    it.findings.dedup();
    let outcome = match meter.stopped().or(it.gap) {
        _ if !it.findings.is_empty() => Outcome::Found(it.findings),
        Some(why) => Outcome::Skipped(why),
        None => Outcome::Clean,
    };
    Scan { outcome, is_name_bound: it.is_name_bound }
}

impl Inspection<'_> {
    fn note(&mut self, why: Skip) {
        // A scan that was paused is resumed, so that outranks what can never be searched.
        if self.gap.is_none() || why == Skip::Paused {
            self.gap = Some(why);
        }
    }

    fn note_partial(&mut self, place: &Place, why: &str) {
        self.note(Skip::Partial(format!("{} {why}", place.label().as_deref().unwrap_or("it"))));
    }

    fn stored(&mut self, stored: Stored, is_file: bool, place: &Place) -> Result<(), Skip> {
        let (size, mut content) = (stored.size, Vec::new());
        let is_searched = self.signatures.may_match(size);
        if is_searched && size <= WHOLE_BYTES {
            // Read a page past the size, to notice a file that has grown. It is searched even so,
            // or constant writes could hide malware.
            stored.read_range(0..size + if is_file { 4096 } else { 0 }, &mut content)?;
            if content.len() as u64 != size {
                self.note(Skip::Changed);
            }
            self.whole(&content, place);
            return Ok(());
        }
        let mut found = Found::default();
        if is_searched {
            let brake = || self.meter.check_time();
            let (head, rest) = (stored.head()?, Rest::Stored(stored));
            found = self.signatures.search_windows(&head, rest, &place.subject, self.meter, &brake);
        }
        stored.read_range(0..HEAD_BYTES as u64, &mut content)?;
        let format = Format::of(&content);
        stored.read_range(size.saturating_sub(TAIL_BYTES as u64)..size, &mut content)?;
        self.conclude(found, place, None, |it| {
            it.unpack(format, format::may_end_in_zip(&content), BufReader::new(stored), place);
        });
        Ok(())
    }

    fn whole(&mut self, content: &[u8], place: &Place) {
        let found = self.signatures.search(content, &place.subject, self.meter.deadline);
        self.conclude(found, place, Some(content), |it| {
            let may_end_in_zip = format::may_end_in_zip(content);
            it.unpack(Format::of(content), may_end_in_zip, Cursor::new(content), place);
        });
    }

    /// Records what was found in some content, and what `unpack` finds in its members.
    fn conclude(
        &mut self,
        found: Found,
        place: &Place,
        whole: Option<&[u8]>,
        unpack: impl FnOnce(&mut Self),
    ) {
        if found.is_allowed {
            return;
        }
        let (before, gap) = (self.findings.len(), self.gap.clone());
        self.is_name_bound |= found.is_name_bound;
        found.gap.into_iter().for_each(|why| self.note(why));
        unpack(self);
        // What a tar holds matches the tar too, and only the member is named then.
        let in_members = self.findings.len();
        for (name, engine) in found.matches {
            if self.findings[before..in_members].iter().all(|it| it.name != name) {
                self.findings.push(Finding { name, engine, member: place.label() });
            }
        }
        // The allowlist is checked even past the deadline. Otherwise we would have to either drop
        // a finding or report an allowed file.
        let is_suspect = self.findings.len() > before || self.gap != gap;
        if is_suspect && whole.is_some_and(|content| self.signatures.allows(content)) {
            self.findings.truncate(before);
            self.gap = gap;
        }
    }

    fn unpack(
        &mut self,
        format: Option<Format>,
        may_end_in_zip: bool,
        mut input: impl Read + Seek,
        place: &Place,
    ) {
        let is_zip = format == Some(Format::Zip);
        if let Some(format) = format.filter(|_| !is_zip) {
            self.visit(format, place, |visit| unpack::stream(format, &mut input, true, visit));
        }
        // A zip at the end of another archive is a member of that, or follows its end.
        if is_zip || (may_end_in_zip && format.is_none()) {
            self.visit(Format::Zip, place, |visit| unpack::zip(input, is_zip, visit));
        }
    }

    fn visit(
        &mut self,
        format: Format,
        outer: &Place,
        members: impl FnOnce(unpack::Visitor) -> io::Result<()>,
    ) {
        let most = if self.job.patience.is_some() { 1 } else { MAX_FINDINGS };
        let visited = members(&mut |member| {
            self.meter.count_member()?;
            let is_too_deep = outer.depth >= MAX_DEPTH;
            if is_too_deep {
                self.note(Skip::Partial(format!("it has over {MAX_DEPTH} levels of archives")));
            }
            if is_too_deep || self.findings.len() >= most {
                return Err(io::ErrorKind::Other.into());
            }
            self.member(member, format, outer);
            Ok(())
        });
        if self.meter.deadline.check().is_err() {
            self.meter.stop(Skip::TimedOut);
        } else if visited.is_err() {
            self.note_partial(outer, "is a damaged archive");
        }
    }

    fn member(&mut self, Member { name, size, content }: Member, format: Format, outer: &Place) {
        let members = match (&name, &*outer.members) {
            (None, _) => outer.members.clone(),
            (Some(name), "") => name.clone(),
            (Some(name), outer) => format!("{outer} > {name}"),
        };
        // Only the content of a compressed file has a name that depends on the file's own.
        let above = if name.is_none() && format.is_compression() {
            outer.subject
        } else {
            Subject::default()
        };
        let path = &name.unwrap_or_else(|| format::unpacked_name(above.path));
        let subject = Subject { path, container: Some(format), ..above };
        let mut place = Place { subject, members, depth: outer.depth + 1, held: outer.held };
        match content {
            Err(why) => self.note_partial(&place, why),
            Ok(content) => {
                let mut input = Metered::new(content, self.meter);
                self.stream(&mut input, size, &mut place);
                if input.has_failed {
                    self.note_partial(&place, "is damaged");
                }
            }
        }
    }

    /// What could be read before an error is searched. The caller notes the error.
    fn stream(&mut self, input: &mut Metered, size: Option<u64>, place: &mut Place) {
        let (mut head, room) = (Vec::new(), MAX_HELD_BYTES.saturating_sub(place.held));
        let mut is_all = read_up_to(WHOLE_BYTES.min(room), input, &mut head);
        let format = Format::of(&head);
        if !is_all && format == Some(Format::Zip) {
            is_all = read_up_to(MAX_INNER_ZIP_BYTES.min(room), input, &mut head);
        }
        place.held += head.len() as u64;
        place.subject.size = size.filter(|_| !is_all).unwrap_or(0).max(head.len() as u64);
        if is_all {
            return self.whole(&head, place);
        }
        if format == Some(Format::Zip) || room < WHOLE_BYTES {
            self.note_partial(place, "is too large to unpack inside another archive");
        }
        // The rest can be read only once: as an archive if it is one, or else as plain content.
        let (format, mut nothing) = (format.filter(|&it| it != Format::Zip), io::empty());
        let rest = Rest::Stream(if format.is_some() { &mut nothing } else { &mut *input });
        let mut found =
            self.signatures.search_windows(&head, rest, &place.subject, self.meter, &|| Ok(()));
        found.gap.take_if(|why| matches!(why, Skip::Unreadable(_)));
        self.conclude(found, place, None, |it| {
            if let Some(format) = format {
                let all = &mut head.as_slice().chain(input);
                it.visit(format, place, |visit| unpack::stream(format, all, false, visit));
            }
        });
    }
}

/// Adds to `buffer` until it has `limit` bytes. Returns whether the input has ended, or failed.
fn read_up_to(limit: u64, input: &mut Metered, buffer: &mut Vec<u8>) -> bool {
    let wanted = limit.saturating_sub(buffer.len() as u64);
    let read = input.by_ref().take(wanted).read_to_end(buffer);
    // It may be memory that has run out.
    input.has_failed |= read.is_err();
    !read.is_ok_and(|count| count as u64 == wanted)
}
