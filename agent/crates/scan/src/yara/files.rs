//! Reads YARA files, with those that they include.

use std::collections::HashSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use agent_base::diagnostics::{Diagnostics, Place};
use agent_base::permissions;
use agent_base::text_file::{self, NotText};
use serde::{Deserialize, Serialize};

use super::lexer::{self, Item, Kind, Lines};

const MAX_FILE_BYTES: u64 = 64 << 20;
const MAX_INCLUDE_DEPTH: usize = 16;

/// A stretch of a file without an `include`.
#[derive(Serialize, Deserialize)]
pub struct Part {
    pub file: String,
    pub line: usize,
    pub text: String,
}

/// Each file is a namespace, so that one's global rules and names don't affect another's. But an
/// index, which only includes others, is how its set is meant to be loaded, so what one includes
/// isn't loaded again.
pub fn read(
    paths: Vec<PathBuf>,
    diagnostics: &mut Diagnostics,
    before_reading: &mut dyn FnMut(&Path),
) -> Vec<Vec<Part>> {
    let read = |path: PathBuf| {
        let text = text_of(&path, diagnostics)?;
        let items = if text.contains("include") { lexer::items(&text) } else { Vec::new() };
        let indexed = items.iter().all(|it| included(it).is_some()).then_some(items.len());
        Some((indexed.unwrap_or(0), path, text))
    };
    let mut files = Vec::from_iter(paths.into_iter().filter_map(read));
    files.sort_by_key(|(indexed, ..)| std::cmp::Reverse(*indexed));
    let (chain, parts, mut of_indexes) = (Vec::new(), Vec::new(), HashSet::new());
    let mut reader = Reader { diagnostics, before_reading, chain, parts, seen: HashSet::new() };
    let mut namespaces = Vec::new();
    for (indexed, path, text) in files {
        let real = path.canonicalize().unwrap_or_else(|_| path.clone());
        if !of_indexes.contains(&real) {
            reader.seen = if indexed > 0 { of_indexes.clone() } else { HashSet::new() };
            reader.add(&path, real, &text);
            of_indexes.extend(reader.seen.drain().filter(|_| indexed > 0));
            namespaces.push(std::mem::take(&mut reader.parts));
        }
    }
    namespaces
}

struct Reader<'a> {
    diagnostics: &'a mut Diagnostics,
    before_reading: &'a mut dyn FnMut(&Path),
    /// The files that are being included, outermost first.
    chain: Vec<PathBuf>,
    /// The files that aren't to be included again.
    seen: HashSet<PathBuf>,
    parts: Vec<Part>,
}

impl Reader<'_> {
    fn add(&mut self, path: &Path, real: PathBuf, text: &str) {
        self.seen.insert(real.clone());
        self.chain.push(real);
        let (mut lines, mut done, file) = (Lines::new(text, 1), 0, path.display().to_string());
        let items = if text.contains("include") { lexer::items(text) } else { Vec::new() };
        for (item, name) in items.iter().filter_map(|item| Some((item, included(item)?))) {
            let before = text[done..item.range.start].into();
            self.parts.push(Part { file: file.clone(), line: lines.at(done), text: before });
            let place = Place { line: lines.at(item.range.start), ..Place::of_file(path) };
            if let Err((cause, fix)) = self.include(&path.with_file_name(name)) {
                self.diagnostics.add(place, true, format_args!("`{name}` {cause}"), fix);
            }
            done = item.tokens[1].range().end;
        }
        self.parts.push(Part { file, line: lines.at(done), text: text[done..].into() });
        self.chain.pop();
    }

    /// The error is a cause and a fix.
    fn include(&mut self, written: &Path) -> Result<(), (&'static str, &'static str)> {
        (self.before_reading)(written);
        match written.canonicalize().ok().filter(|it| it.is_file()) {
            None => Err(("is not a file", "check its path, which starts at this file's folder")),
            Some(it) if self.chain.contains(&it) => {
                Err(("includes this file in turn", "break the circle"))
            }
            Some(it) if self.seen.contains(&it) => Ok(()),
            Some(_) if self.chain.len() > MAX_INCLUDE_DEPTH => {
                Err(("is nested too deeply", "include it from higher up"))
            }
            Some(real) => {
                if let Some(text) = text_of(&real, self.diagnostics) {
                    self.add(&real.clone(), real, &text);
                }
                Ok(())
            }
        }
    }
}

fn included<'a>(item: &Item<'a>) -> Option<&'a str> {
    let [keyword, name, ..] = &item.tokens[..] else { return None };
    (keyword.is("include") && name.kind == Kind::Text).then(|| name.text.trim_matches('"'))
}

fn text_of(path: &Path, diagnostics: &mut Diagnostics) -> Option<String> {
    let mut bytes = Vec::new();
    let read = permissions::open(path)
        .and_then(|it| Ok(it.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?));
    let (cause, fix) = match (read, decode(&bytes)) {
        (Err(error), _) => (error.to_string(), error.fix()),
        _ if bytes.len() as u64 > MAX_FILE_BYTES => {
            ("larger than the limit of 64 MiB".into(), "check that it is the right file".into())
        }
        (_, Err(error)) => (error.to_string(), NotText::FIX.into()),
        // With only carriage returns for line ends, the first comment would swallow the file.
        (_, Ok(text)) if !text.contains('\n') => return Some(text.replace('\r', "\n")),
        (_, Ok(text)) => return Some(text),
    };
    diagnostics.add(Place::of_file(path), true, cause, fix);
    None
}

/// To YARA a rule is bytes in no encoding. One that isn't UTF-8 is written as the escape for it.
pub fn decode(bytes: &[u8]) -> Result<String, NotText> {
    text_file::decode(bytes).or_else(|error| {
        let escaped =
            bytes.utf8_chunks().map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii()));
        text_file::decode(String::from_iter(escaped).as_bytes()).map_err(|_| error)
    })
}
