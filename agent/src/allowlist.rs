//! Processes that aren't reported: by their executable, or by their exact command line. Either
//! holds only for a program whose path no user can have borrowed.

use std::collections::BTreeSet;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::str::FromStr;

use agent_common::hash::mix;
use agent_common::provenance::{SCRIPT, UNTRUSTED};
use agent_common::settings::{
    ALLOW_COMMAND, ALLOW_EXECUTABLE, AllowKey, MAX_ALLOWED, MAX_ALLOWED_BYTES,
};
use agent_event::{Process, file_name};
use agent_sensor::TrieEntry;
use serde::{Deserialize, Serialize};

/// Where a command that is given without a folder is looked for.
const SYSTEM_FOLDERS: [&str; 6] =
    ["/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "the allowlists would have {0} entries, and the kernel holds {MAX_ALLOWED}; remove some"
    )]
    TooMany(usize),
    #[error("`{0}` is not on the allowlist; `agent allow` shows what is")]
    Absent(String),
}

fn fitting(text: &str, encoded: &[u8]) -> Result<(), String> {
    if encoded.len() <= MAX_ALLOWED_BYTES {
        Ok(())
    } else {
        Err(format!("`{text}` is longer than the {MAX_ALLOWED_BYTES} bytes of an allowlist entry"))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Executable(String);

impl Executable {
    /// As the kernel walks it.
    fn encoded(&self) -> Vec<u8> {
        self.0
            .rsplit('/')
            .filter(|name| !name.is_empty())
            .flat_map(|name| name.bytes().chain([0]))
            .collect()
    }
}

impl FromStr for Executable {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !text
            .strip_prefix('/')
            .is_some_and(|rest| rest.split('/').all(|name| !["", ".", ".."].contains(&name)))
        {
            return Err(format!(
                "bad executable `{text}`, expected the resolved path that events show"
            ));
        }
        let executable = Self(text.into());
        fitting(text, &executable.encoded()).map(|()| executable)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct CommandLine(Vec<String>);

impl CommandLine {
    fn encoded(&self) -> Vec<u8> {
        self.0.iter().flat_map(|argument| argument.bytes().chain([0])).collect()
    }

    /// What the file name of its program may start with, taking that name with its terminator.
    fn program_names(&self) -> Vec<Vec<u8>> {
        // A login shell's name starts with a dash.
        let command = self.0.first().map_or("", |first| first.trim_start_matches('-'));
        let name = file_name(command.as_bytes());
        let is_roots = |path: &_| std::fs::symlink_metadata(path).is_ok_and(|it| it.uid() == 0);
        let on_host = SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(command));
        let resolved = on_host.filter(is_roots).find_map(|path| path.canonicalize().ok());
        let resolved = resolved.as_deref().and_then(Path::file_name).map(OsStrExt::as_bytes);
        // In a container, the link may lead elsewhere than on the host.
        let shells: &[&[u8]] = if name == b"sh" { &[b"dash", b"bash"] } else { &[] };
        let whole = [name, b"busybox"].into_iter().chain(resolved).chain(shells.iter().copied());
        // As python3 leads to python3.13.
        let versioned = [name, b"."].concat();
        whole.map(|name| [name, &[0]].concat()).chain([versioned]).collect()
    }

    /// The list of the trie that holds those names.
    fn list_of_names(&self) -> u32 {
        let command = self.0.iter().take(1).flat_map(|first| first.bytes());
        (command.fold(0, |hash, byte| mix(hash, byte.into())) >> 32) as u32 | 1 << 31
    }
}

impl fmt::Display for CommandLine {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&shlex::try_join(self.0.iter().map(String::as_str)).unwrap_or_default())
    }
}

impl FromStr for CommandLine {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let words = shlex::split(text).filter(|words| !words.is_empty());
        let line = Self(words.ok_or_else(|| {
            format!("bad command line `{text}`, expected words quoted as in a shell")
        })?);
        fitting(text, &line.encoded()).map(|()| line)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Allowlist {
    executables: BTreeSet<Executable>,
    commands: BTreeSet<CommandLine>,
}

impl Allowlist {
    pub fn new(executables: Vec<Executable>, commands: Vec<CommandLine>) -> Self {
        Self {
            executables: BTreeSet::from_iter(executables),
            commands: BTreeSet::from_iter(commands),
        }
    }

    /// Warns of the entries that can't match on this host.
    pub fn warn_of_dead_entries(&self) {
        const OTHERS_WRITE: u32 = 0o002;
        const GROUP_WRITES: u32 = 0o020;
        const STICKY: u32 = 0o1000;
        let is_writable = |it: std::fs::Metadata| {
            let writers = OTHERS_WRITE | if it.gid() == 0 { 0 } else { GROUP_WRITES };
            it.uid() != 0 || (it.mode() & writers != 0 && !(it.is_dir() && it.mode() & STICKY != 0))
        };
        for Executable(path) in &self.executables {
            let mut way = Path::new(path).ancestors();
            if let Some(place) = way.find(|place| place.metadata().is_ok_and(is_writable)) {
                let place = place.display();
                log::warn!(
                    "{place} may be changed by a user other than root, so {path} won't match on this host; run `chown root {place}` and `chmod go-w {place}`"
                );
            }
            // Events have resolved paths.
            if let Ok(real) = std::fs::canonicalize(path)
                && real.as_os_str() != path.as_str()
            {
                log::warn!(
                    "{path} goes through a symlink on this host, so it won't match there; allow {}",
                    real.display()
                );
            }
        }
    }

    /// The entries that `earlier` lacks, in words.
    pub fn added_to(&self, earlier: &Self) -> Vec<String> {
        let executables = self.executables.difference(&earlier.executables).map(|it| it.0.clone());
        let commands = self.commands.difference(&earlier.commands).map(ToString::to_string);
        executables.chain(commands).map(|entry| format!("allowlisted {entry}")).collect()
    }

    pub fn check_size(&self) -> Result<(), Error> {
        let entries = self.executables.len() + self.commands.len();
        if entries <= MAX_ALLOWED as usize { Ok(()) } else { Err(Error::TooMany(entries)) }
    }

    /// With `entries` added, or removed.
    pub fn changed(&self, entries: Self, remove: bool) -> Result<Self, Error> {
        if !remove {
            let both = Self {
                executables: &self.executables | &entries.executables,
                commands: &self.commands | &entries.commands,
            };
            return both.check_size().map(|()| both);
        }
        let absent_executable =
            entries.executables.difference(&self.executables).next().map(|path| path.0.clone());
        match absent_executable.or(entries
            .commands
            .difference(&self.commands)
            .next()
            .map(CommandLine::to_string))
        {
            Some(absent) => Err(Error::Absent(absent)),
            None => Ok(Self {
                executables: &self.executables - &entries.executables,
                commands: &self.commands - &entries.commands,
            }),
        }
    }

    /// What the kernel decides at an exec, for a process that is already running.
    pub fn covers(&self, process: &Process) -> bool {
        let trusted = process.program.as_ref().filter(|it| it.provenance & UNTRUSTED == 0);
        let Some(program) = trusted else { return false };
        let runs = |listed: &Executable| {
            process.executable().is_some_and(|path| path.bytes == listed.0.as_bytes())
        };
        let has_args = |listed: &CommandLine| {
            program.args.iter().eq(listed.0.iter().map(String::as_bytes))
                && program.provenance & SCRIPT == 0
                && listed
                    .program_names()
                    .iter()
                    .any(|it| [&program.name[..], &[0]].concat().starts_with(it))
        };
        self.executables.iter().any(runs) || self.commands.iter().any(has_args)
    }

    pub fn keys(&self) -> Vec<TrieEntry> {
        let mut entries = Vec::new();
        let mut add = |list, text: Vec<u8>, value| {
            let mut bytes = [0; MAX_ALLOWED_BYTES];
            let Some(start) = bytes.get_mut(..text.len()) else { return };
            start.copy_from_slice(&text);
            let length = if list > ALLOW_COMMAND { 0 } else { text.len() as u32 };
            let key = AllowKey { list, length, bytes };
            entries.push(TrieEntry { key, text_bytes: text.len(), value });
        };
        self.executables.iter().for_each(|path| add(ALLOW_EXECUTABLE, path.encoded(), 1));
        for line in &self.commands {
            line.program_names().into_iter().for_each(|name| add(line.list_of_names(), name, 1));
            add(ALLOW_COMMAND, line.encoded(), line.list_of_names());
        }
        entries
    }
}

impl fmt::Display for Allowlist {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        if *self == Self::default() {
            return writeln!(out, "The allowlists are empty.");
        }
        self.executables.iter().try_for_each(|path| writeln!(out, "exe      {}", path.0))?;
        self.commands.iter().try_for_each(|line| writeln!(out, "command  {line}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_that_could_never_match_are_refused() {
        assert!(
            ["ls", "/a//b", "/a/", &"/a".repeat(125)]
                .iter()
                .all(|text| text.parse::<Executable>().is_err())
        );
        assert!(
            ["", "sh -c 'open", &"a".repeat(248)]
                .iter()
                .all(|text| text.parse::<CommandLine>().is_err())
        );
    }

    #[test]
    fn changes_add_and_remove_and_name_what_is_absent() {
        let entries = || {
            Allowlist::new(vec!["/opt/x".parse().unwrap()], vec!["sh -c 'a b'".parse().unwrap()])
        };
        let added = Allowlist::default().changed(entries(), false).unwrap();
        assert_eq!(added.to_string(), "exe      /opt/x\ncommand  sh -c 'a b'\n");
        let emptied = added.changed(entries(), true).unwrap();
        assert!(
            emptied
                .changed(entries(), true)
                .unwrap_err()
                .to_string()
                .starts_with("`/opt/x` is not on")
        );
    }
}
