//! Finds the files that a recording was rotated to.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

const COMPRESSED: [&str; 4] = [".gz", ".zst", ".xz", ".bz2"];

/// Whether it is what rotation adds to a name, as in `.1`, `.2.gz` and `-20260131.zst`.
fn is_suffix(suffix: &str) -> bool {
    let number = COMPRESSED.iter().find_map(|it| suffix.strip_suffix(it)).unwrap_or(suffix);
    let digits = number.strip_prefix(['.', '-']).filter(|it| !it.is_empty());
    digits.is_some_and(|it| it.bytes().all(|it| it.is_ascii_digit() || it == b'-'))
}

fn rotated(path: &Path) -> Option<Vec<PathBuf>> {
    let (name, folder) = (path.file_name()?.to_str()?, path.parent()?);
    let entries = fs::read_dir(Path::new(".").join(folder)).ok()?.flatten();
    let names = entries.filter_map(|it| it.file_name().into_string().ok());
    let mut names = Vec::from_iter(names.filter(|it| it.strip_prefix(name).is_some_and(is_suffix)));
    names.sort_by_key(|it| (it.len(), it.clone()));
    Some(names.into_iter().map(|it| folder.join(it)).collect())
}

/// Each file with its rotated ones, and none twice.
pub fn with_rotated(paths: &[PathBuf]) -> Vec<PathBuf> {
    let all =
        paths.iter().flat_map(|it| [it.clone()].into_iter().chain(rotated(it).unwrap_or_default()));
    let mut seen = HashSet::new();
    all.filter(|it| seen.insert(it.canonicalize().unwrap_or(it.clone()))).collect()
}
