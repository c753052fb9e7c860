//! Finds and opens the signature files at some paths, for the sandbox to compile.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use agent_base::diagnostics::{Diagnostics, Place};
use agent_base::permissions;

use crate::clamav;
use crate::signatures::Source;
use crate::yara::{Definition, files};

const NAMES: &str = "names must end in .yar, .yara, .hdb, .hsb, .mdb, .msb, .ndb, .ldb, .fp, .sfp, .ign2, .cvd, .cld or .cud";

/// The warning for when no signatures were loaded.
pub const ONLY_EICAR: &str =
    "only the EICAR test file can be found; add supported signatures with --signatures";

/// What to build a scanner from.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Signature files, and folders of them.
    pub paths: Vec<PathBuf>,
    /// Variables for YARA rules.
    pub definitions: Vec<Definition>,
    /// A larger file is skipped.
    pub max_size: Option<u64>,
}

/// Gives `take` every source. `before_reading` gets each folder and file first.
pub fn read(
    options: &Options,
    before_reading: &mut dyn FnMut(&Path),
    take: &mut dyn FnMut(Source, Option<File>),
) -> Diagnostics {
    take(Source::Definitions(options.definitions.clone()), None);
    let (diagnostics, seen, yara) = Default::default();
    let mut loader = Loader { before_reading, take, diagnostics, seen, yara };
    for path in &options.paths {
        if !loader.visit(path, 0) {
            loader.diagnostics.add(Place::of_file(path), true, "no signature files here", NAMES);
        }
        let Loader { before_reading, take, diagnostics, yara, .. } = &mut loader;
        let namespaces = files::read(std::mem::take(yara), diagnostics, before_reading);
        namespaces.into_iter().for_each(|parts| take(Source::Yara(parts), None));
        take(Source::EndOf(path.display().to_string()), None);
    }
    loader.diagnostics
}

enum Format {
    Yara,
    Clamav,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        match &*path.extension()?.to_str()?.to_ascii_lowercase() {
            "yar" | "yara" => Some(Self::Yara),
            "cvd" | "cld" | "cud" => Some(Self::Clamav),
            other => clamav::Kind::of(other).map(|_| Self::Clamav),
        }
    }
}

struct Loader<'a> {
    before_reading: &'a mut dyn FnMut(&Path),
    take: &'a mut dyn FnMut(Source, Option<File>),
    diagnostics: Diagnostics,
    seen: HashSet<(u64, u64)>,
    /// The YARA files at the current path. They are read together, since some include others.
    yara: Vec<PathBuf>,
}

impl Loader<'_> {
    /// Returns whether it came upon a signature file.
    fn visit(&mut self, path: &Path, depth: usize) -> bool {
        let (format, is_folder) = (Format::of(path), path.is_dir());
        if depth > 0 && !is_folder && format.is_none() {
            return false;
        }
        (self.before_reading)(path);
        let visited = match format {
            _ if is_folder => self.list(path, depth),
            Some(format) => self.open(path, format).map(|()| true),
            None => fs::metadata(path).map(|_| false).map_err(Into::into),
        };
        visited.unwrap_or_else(|error| {
            self.diagnostics.add(Place::of_file(path), true, &error, error.fix());
            true
        })
    }

    fn list(&mut self, folder: &Path, depth: usize) -> Result<bool, permissions::Error> {
        permissions::check(folder)?;
        // Symlinks may lead to one folder twice, or in a circle.
        if !self.is_new(&fs::metadata(folder)?) {
            return Ok(depth == 0);
        }
        let mut names: Vec<_> =
            fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<_>>()?;
        names.sort();
        let mut has_files = false;
        // Hidden names are an editor's, git's, or the inner folders of a ConfigMap.
        for name in names.iter().filter(|name| !name.as_bytes().starts_with(b".")) {
            has_files |= self.visit(&folder.join(name), depth + 1);
        }
        Ok(has_files)
    }

    fn is_new(&mut self, metadata: &fs::Metadata) -> bool {
        self.seen.insert((metadata.dev(), metadata.ino()))
    }

    fn open(&mut self, path: &Path, format: Format) -> Result<(), permissions::Error> {
        let metadata = fs::metadata(path)?;
        if !metadata.is_file() {
            return Err(io::Error::other("not a regular file").into());
        }
        match format {
            _ if !self.is_new(&metadata) => {}
            Format::Yara => self.yara.push(path.into()),
            Format::Clamav => {
                let file = permissions::open(path)?;
                (self.take)(Source::Clamav(path.display().to_string()), Some(file));
            }
        }
        Ok(())
    }
}
