//! Tells a file's role from where it is, and so what an upgrade, an edit or a rotation will put
//! beside it. Programs never get here: an allow-list names each of those.

use std::collections::BTreeSet;

use super::behavior::Behavior;
use super::generalise;
use crate::model::Access::{self, Append, Read, Write};

/// Below these top-level folders a wildcard would cover secrets, devices or other programs' files.
const SENSITIVE: [&str; 7] = ["etc", "proc", "sys", "dev", "run", "root", "boot"];
const LIBRARY_ROOTS: [&str; 5] = ["/usr/lib", "/usr/local/lib", "/lib/", "/lib32/", "/lib64/"];
/// Each folder in these has one site's or one package's files, which hold no secrets.
const CONTENT_ROOTS: [&str; 4] =
    ["/var/www/", "/usr/share/", "/usr/local/share/", "/usr/lib/locale/"];
/// A folder with such a file is a site's, wherever it is.
const WEB_EXTENSIONS: [&str; 4] = [".html", ".htm", ".css", ".php"];
/// Each folder in these belongs to the one service that writes there.
const STATE_ROOTS: [&str; 3] = ["/var/lib/", "/var/cache/", "/var/log/"];
/// What a server needs to give a new log to the user that it has changed to.
const REOPENING_CAPABILITIES: [&str; 2] = ["chown", "dac-override"];

/// Whether other programs' or people's files are in the folder too.
pub fn is_shared(folder: &str) -> bool {
    let names: Vec<_> = folder.split('/').skip(1).collect();
    matches!(names[..], [] | [_] | ["home", _] | ["var", "tmp" | "log" | "lib"])
        || names.first().is_some_and(|top| SENSITIVE.contains(top))
}

pub fn is_private(path: &str) -> bool {
    path.contains("/.") || path.contains("secret")
}

/// The folder directly in one of the roots that `path` is below.
fn folder_in<'a>(roots: &[&str], path: &'a str) -> Option<&'a str> {
    let root = roots.iter().find(|&root| path.starts_with(root))?;
    Some(&path[..root.len() + path[root.len()..].find('/')?])
}

fn is_library(name: &str) -> bool {
    let is_version = |rest: &str| rest.chars().all(|it| it == '.' || it.is_ascii_digit());
    name.rsplit_once(".so").is_some_and(|(_, rest)| is_version(rest))
}

fn is_log(path: &str) -> bool {
    path.starts_with("/var/log/") || path.ends_with(".log")
}

/// Whether it is a folder such as `conf.d` or `sites-enabled`, all of whose files are read.
fn is_drop_in(folder: &str) -> bool {
    folder.contains("/etc/")
        && [".d", "-enabled", "-available"].iter().any(|it| folder.ends_with(it))
}

pub struct Roles {
    /// The folders whose files are served or shared.
    content: BTreeSet<String>,
    /// The folders that hold the workload's own data or logs.
    state: BTreeSet<String>,
}

impl Roles {
    pub fn of(behavior: &Behavior) -> Self {
        let (mut content, mut state) = (BTreeSet::new(), BTreeSet::new());
        for (file, accesses) in &behavior.files {
            let path = generalise::path(file, behavior);
            let is_page = WEB_EXTENSIONS.iter().any(|it| path.ends_with(it));
            let site = path.rsplit_once('/').map(|it| it.0).filter(|it| is_page && !is_shared(it));
            if accesses.iter().any(|&it| it != Read) {
                state.extend(folder_in(&STATE_ROOTS, &path).map(String::from));
            } else if !is_private(&path) && !behavior.programs.contains(file) {
                content.extend(folder_in(&CONTENT_ROOTS, &path).or(site).map(String::from));
            }
        }
        Self { content, state }
    }

    /// The patterns to allow, and how, for those accesses to one file.
    pub fn widen(&self, path: String, accesses: Vec<Access>) -> Vec<(String, Vec<Access>)> {
        let (folder, name) = path.rsplit_once('/').unwrap_or_default();
        let is_below =
            |root: &&String| path.strip_prefix(*root).is_some_and(|it| it.starts_with('/'));
        let reading = |pattern| (pattern, vec![Read]);
        if let Some(own) = self.state.iter().find(is_below) {
            // Reopening a rotated log takes more than appending: a server sets its owner and mode.
            let accesses = if is_log(own) && !accesses.contains(&Read) {
                vec![Write]
            } else {
                vec![Read, Write]
            };
            return vec![(format!("{own}/**"), accesses)];
        }
        if accesses.contains(&Append) && is_log(&path) {
            return vec![(path, [accesses, vec![Write]].concat())];
        }
        if accesses != [Read] || is_private(&path) {
            return vec![(path, accesses)];
        }
        if is_library(name) {
            // An upgrade may also bring a library that wasn't needed before.
            let is_systems = LIBRARY_ROOTS.iter().any(|root| path.starts_with(root));
            let stem = name.rsplit_once(".so").filter(|_| !is_systems).map_or("*", |it| it.0);
            return vec![reading(format!("{folder}/{stem}.so*"))];
        }
        if let Some(root) = self.content.iter().find(is_below) {
            return vec![reading(format!("{root}/**/[!.]*"))];
        }
        let Some(drop_in) = [&*path, folder].into_iter().find(|it| is_drop_in(it)) else {
            return vec![(path, accesses)];
        };
        // What is enabled is a symlink, and rules see where that leads.
        let available =
            drop_in.strip_suffix("-enabled").map(|start| format!("{start}-available/*"));
        let listing = (drop_in == path).then(|| path.clone());
        [format!("{drop_in}/*")].into_iter().chain(available).chain(listing).map(reading).collect()
    }
}

/// The capabilities that were used, and those that a rotation of the workload's logs will take.
pub fn capabilities(behavior: &Behavior) -> BTreeSet<&'static str> {
    let appends_to_log = |(path, accesses): (&Vec<u8>, &BTreeSet<Access>)| {
        accesses.contains(&Append) && is_log(&String::from_utf8_lossy(path))
    };
    let reopens =
        behavior.capabilities.contains("setuid") && behavior.files.iter().any(appends_to_log);
    let added = REOPENING_CAPABILITIES.into_iter().filter(|_| reopens);
    behavior.capabilities.iter().copied().chain(added).collect()
}
