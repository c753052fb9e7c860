//! The compiled signatures of every engine, and their search of one piece of content.

use std::fs::File;
use std::io::BufReader;
use std::path::Path;

use agent_base::diagnostics::{Diagnostics, Place};
use agent_base::messages::reason;
use serde::{Deserialize, Serialize};

use crate::counts::SignatureCounts;
use crate::job::Skip;
use crate::search::{Deadline, Engine};
use crate::unpack::format::Format;
use crate::unpack::meter::Meter;
use crate::windows::{Brake, Rest, Windows};
use crate::yara::Definition;
use crate::{clamav, eicar, yara};

/// What the loader hands over, in order. Files are named as messages name them.
#[derive(Serialize, Deserialize)]
pub enum Source {
    /// The operator's variables. They come first.
    Definitions(Vec<Definition>),
    /// The parts of one YARA namespace.
    Yara(Vec<yara::Part>),
    /// A ClamAV file, which comes as a descriptor.
    Clamav(String),
    /// The end of what is at one of the operator's paths.
    EndOf(String),
}

#[derive(Default)]
pub struct Builder {
    clamav: clamav::Builder,
    yara: yara::Builder,
    diagnostics: Diagnostics,
    /// How many signatures had loaded, and how many had failed to, before the current path.
    before: (usize, usize),
}

impl Builder {
    pub fn add(&mut self, source: Source, file: Option<File>) {
        let Self { clamav, yara, diagnostics, before } = self;
        match (source, file) {
            (Source::Definitions(definitions), _) => yara.define(definitions),
            (Source::Yara(parts), _) => yara.add(&parts, diagnostics),
            (Source::Clamav(name), file) => {
                let path = Path::new(&name);
                diagnostics.enter(&Place::of_file(path).file);
                match (clamav::Kind::of_path(path), file) {
                    (_, None) => diagnostics.error(0, "no descriptor is free", "raise the limit"),
                    (None, Some(file)) => clamav::read_archive(path, file, clamav, diagnostics),
                    (Some(kind), Some(file)) => {
                        if let Err(error) =
                            clamav.read(kind, &mut BufReader::new(file), diagnostics)
                        {
                            diagnostics.error(0, reason(&error), "check the file");
                        }
                    }
                }
            }
            (Source::EndOf(path), _) => {
                let now = (clamav.loaded + yara.loaded, clamav.malformed + yara.failed);
                // It is the wrong file, and a scan without it would be trusted all the same.
                if now.0 == before.0 && now.1 > before.1 {
                    let cause = "none of its signatures can be loaded";
                    diagnostics.add(Place::of_file(path.as_ref()), true, cause, "see the warnings");
                }
                *before = now;
            }
        }
    }

    /// There are no signatures if a diagnostic is an error.
    pub fn finish(self) -> (Option<Signatures>, SignatureCounts, Diagnostics) {
        let Self { clamav, yara, mut diagnostics, .. } = self;
        let mut counts = SignatureCounts::default();
        let too_many =
            |error| diagnostics.add(Place::of_file("patterns".as_ref()), true, error, "load fewer");
        let clamav = clamav.finish(&mut counts).map_err(too_many).ok();
        let yara = yara.finish(&mut counts);
        let clamav = clamav.filter(|_| diagnostics.errors == 0);
        (clamav.map(|clamav| Signatures { clamav, yara }), counts, diagnostics)
    }
}

/// What signatures may know of some content, besides its bytes.
#[derive(Clone, Copy, Default)]
pub struct Subject<'a> {
    pub path: &'a str,
    pub owner: &'a str,
    /// Of a large member, this may be only a lower bound.
    pub size: u64,
    /// What it was unpacked from.
    pub container: Option<Format>,
    /// Whether the verdict will be kept, though the path and the owner can change.
    pub is_cached: bool,
}

/// The result of searching some content.
#[derive(Default)]
pub struct Found {
    pub matches: Vec<(String, Engine)>,
    /// Why the search isn't complete.
    pub gap: Option<Skip>,
    pub is_name_bound: bool,
    /// Whether a `.fp` file is known to list the content.
    pub is_allowed: bool,
}

pub struct Signatures {
    clamav: clamav::Database,
    yara: Option<yara::Rules>,
}

impl Signatures {
    /// False if the size alone rules out every signature.
    pub fn may_match(&self, size: u64) -> bool {
        size <= eicar::MAX_BYTES || self.yara.is_some() || self.clamav.may_match(size)
    }

    pub fn allows(&self, content: &[u8]) -> bool {
        self.clamav.allows(content)
    }

    pub fn search(&self, content: &[u8], subject: &Subject, deadline: Deadline) -> Found {
        let mut found = Found::default();
        if eicar::matches(content) {
            found.matches.push((eicar::NAME.into(), Engine::Builtin));
        }
        let searched = self.clamav.search(content, subject.container, deadline, &mut found.matches);
        found.gap = searched.err().map(Skip::from);
        self.yara.iter().for_each(|rules| rules.search(content, subject, deadline, &mut found));
        self.without_ignored(found)
    }

    /// Makes one pass for both engines: ClamAV's sees each window as YARA's asks for it.
    pub fn search_windows(
        &self,
        head: &[u8],
        rest: Rest,
        subject: &Subject,
        meter: &Meter,
        brake: Brake,
    ) -> Found {
        let (mut found, is_sized) = (Found::default(), matches!(rest, Rest::Stored(_)));
        let mut pass = self.clamav.begin(head, (subject.size, is_sized), subject.container);
        let mut observer = |start, bytes: &[u8]| Ok(pass.window(start, bytes, meter.deadline)?);
        let mut windows = Windows::new(head, rest.shortened(), &mut observer, brake);
        if let Some(rules) = &self.yara {
            rules.search_windows(&mut windows, subject, meter.deadline, &mut found);
        }
        found.gap = windows.finish().err().or(found.gap);
        found.is_allowed = pass.finish(&mut found.matches);
        self.without_ignored(found)
    }

    fn without_ignored(&self, mut found: Found) -> Found {
        let is_ignored = |(name, engine): &(String, Engine)| {
            self.clamav.ignores(name)
                || (*engine == Engine::Yara && self.clamav.ignores(&format!("YARA.{name}")))
        };
        found.matches.retain(|it| !is_ignored(it));
        found
    }
}
