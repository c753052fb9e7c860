//! Reads the files that have one signature on each line.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, BufRead, Read};
use std::path::Path;

use agent_base::diagnostics::Diagnostics;

use super::database::Database;
use super::executable::FileType;
use super::hashes::Hashes;
use super::logical::Logicals;
use super::names::{NameId, Names};
use super::patterns::{Owner, Pattern, Patterns};
use super::syntax::{LEVEL, LineError, OTHER_VERSIONS, number};
use crate::counts::SignatureCounts;

const MAX_LINE_BYTES: usize = 1 << 20;
const UNSUPPORTED: [&str; 19] = [
    ".cat", ".cbc", ".cdb", ".crb", ".db", ".gdb", ".hdu", ".hsu", ".idb", ".ign", ".imp", ".ldu",
    ".mdu", ".msu", ".ndu", ".pdb", ".pwdb", ".sdb", ".wdb",
];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Hashes,
    Sections,
    Allowed,
    Patterns,
    Logical,
    Ignored,
    Unsupported(&'static str),
}

impl Kind {
    pub fn of_path(path: &Path) -> Option<Self> {
        Self::of(&path.extension()?.to_str()?.to_ascii_lowercase())
    }

    pub fn of(extension: &str) -> Option<Self> {
        match extension {
            "hdb" | "hsb" => Some(Self::Hashes),
            "mdb" | "msb" => Some(Self::Sections),
            "ldb" => Some(Self::Logical),
            "fp" | "sfp" => Some(Self::Allowed),
            "ndb" => Some(Self::Patterns),
            "ign2" => Some(Self::Ignored),
            _ => UNSUPPORTED.into_iter().find(|it| it[1..] == *extension).map(Self::Unsupported),
        }
    }
}

#[derive(Default)]
pub struct Builder {
    names: Names,
    hashes: Hashes,
    sections: Hashes,
    allowed: Hashes,
    patterns: Vec<Pattern>,
    /// How many of those are signatures by themselves.
    plain_patterns: usize,
    logicals: Logicals,
    ignored: HashSet<String>,
    unsupported: BTreeMap<String, usize>,
    pub loaded: usize,
    pub malformed: usize,
}

impl Builder {
    /// Adds the signatures of one file. A bad line is left out, with a warning for the current file
    /// of `diagnostics`.
    pub fn read(
        &mut self,
        kind: Kind,
        input: &mut dyn BufRead,
        diagnostics: &mut Diagnostics,
    ) -> io::Result<()> {
        // A bytecode program or a catalog counts as one signature, however many lines it has.
        if let Kind::Unsupported(kind @ (".cbc" | ".cat")) = kind {
            self.leave_out(kind.into());
            return Ok(());
        }
        let mut bytes = Vec::new();
        for line in 1.. {
            bytes.clear();
            let length = input.take(MAX_LINE_BYTES as u64).read_until(b'\n', &mut bytes)?;
            let text = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
            let added = match length {
                0 => break,
                MAX_LINE_BYTES if !bytes.ends_with(b"\n") => {
                    input.skip_until(b'\n')?;
                    Err(LineError::Malformed(
                        "the line is over 1 MiB long",
                        "check that it is the right file",
                    ))
                }
                _ if text.contains(&b'\r') => Err(LineError::Malformed(
                    "it has a carriage return inside",
                    "end lines with LF or CRLF",
                )),
                _ if text.is_empty() || text.starts_with(b"#") => continue,
                _ => self.add(kind, text),
            };
            match (added, kind) {
                (Ok(()), _) => self.loaded += 1,
                (Err(LineError::Malformed(cause, fix)), _) => {
                    diagnostics.warn(line, format_args!("{cause}, so the line is left out"), fix);
                    self.malformed += 1;
                    self.leave_out("malformed".into());
                }
                (Err(LineError::Unsupported(why)), Kind::Patterns) if why != OTHER_VERSIONS => {
                    self.leave_out(format!(".ndb {why}"));
                }
                (Err(LineError::Unsupported(why)), Kind::Logical) if why != OTHER_VERSIONS => {
                    self.leave_out(format!(".ldb {why}"));
                }
                (Err(LineError::Unsupported(why)), _) => self.leave_out(why.into()),
            }
        }
        Ok(())
    }

    pub(super) fn leave_out(&mut self, kind: String) {
        *self.unsupported.entry(kind).or_default() += 1;
    }

    fn add(&mut self, kind: Kind, line: &[u8]) -> Result<(), LineError> {
        let text = || match str::from_utf8(line) {
            _ if line.contains(&0) => Err(LineError::Malformed(
                "it has a NUL byte, so it is binary or UTF-16",
                "save it as UTF-8",
            )),
            text => text.map_err(|_| {
                LineError::Malformed("not UTF-8 text", "check that it is the right file")
            }),
        };
        match kind {
            Kind::Hashes | Kind::Allowed => {
                let [digest, size, name] = fields(text()?, "write DIGEST:SIZE:NAME")?;
                let name = self.name(name)?;
                let table = if kind == Kind::Hashes { &mut self.hashes } else { &mut self.allowed };
                table.add(digest, size, name)?;
            }
            Kind::Patterns => {
                let [name, target, offset, hex] = fields(text()?, "write NAME:TARGET:OFFSET:HEX")?;
                let (owner, target) =
                    (Owner::Signature(self.name(name)?), FileType::parse(target)?);
                self.patterns.push(Pattern::parse(owner, target, offset, hex, false)?);
                self.plain_patterns += 1;
            }
            Kind::Sections => {
                let [size, digest, name] = fields(text()?, "write SIZE:DIGEST:NAME")?;
                let name = self.name(name)?;
                self.sections.add(digest, size, name)?;
            }
            Kind::Logical => {
                let (name, rest) = text().map(|it| it.split_once(';').unwrap_or((it, "")))?;
                let name = self.name(name)?;
                self.patterns.extend(self.logicals.add(name, rest)?);
            }
            Kind::Ignored if line.contains(&b':') => {
                return Err(LineError::Unsupported(".ign2 with a digest"));
            }
            Kind::Ignored => drop(self.ignored.insert(text()?.into())),
            Kind::Unsupported(kind) => return Err(LineError::Unsupported(kind)),
        }
        Ok(())
    }

    fn name(&mut self, name: &str) -> Result<NameId, LineError> {
        self.names.add(name).ok_or(LineError::Malformed("bad name", "give it 1 to 255 bytes"))
    }

    pub fn finish(
        self,
        counts: &mut SignatureCounts,
    ) -> Result<Database, aho_corasick::BuildError> {
        let Self { mut names, mut hashes, mut sections, mut allowed, logicals, ignored, .. } = self;
        names.shrink();
        [&mut hashes, &mut sections, &mut allowed].into_iter().for_each(Hashes::sort);
        (counts.hashes, counts.allowed) = (hashes.count() + sections.count(), allowed.count());
        (counts.patterns, counts.unsupported) =
            (self.plain_patterns + logicals.count(), self.unsupported);
        let patterns = Patterns::index(self.patterns)?;
        Ok(Database { names, hashes, sections, allowed, patterns, logicals, ignored })
    }
}

/// The first fields of a line. The lowest and the highest level may follow them.
fn fields<'a, const N: usize>(
    line: &'a str,
    layout: &'static str,
) -> Result<[&'a str; N], LineError> {
    let (mut parts, mut fields) = (line.split(':'), [""; N]);
    for field in &mut fields {
        *field = parts.next().ok_or(LineError::Malformed("too few fields", layout))?;
    }
    let mut level = |default| match parts.next() {
        None | Some("") => Ok(default),
        Some(text) => number(text)
            .ok_or(LineError::Malformed("the functionality level is not a number", layout)),
    };
    let levels = level(0)?..=level(usize::MAX)?;
    if !levels.contains(&LEVEL) {
        return Err(LineError::Unsupported(OTHER_VERSIONS));
    }
    if parts.next().is_some() {
        Err(LineError::Malformed("too many fields", layout))
    } else {
        Ok(fields)
    }
}
