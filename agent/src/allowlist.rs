//! Processes that aren't reported: by their executable, or by their exact command line.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use agent_common::settings::{
    ALLOW_COMMAND, ALLOW_EXECUTABLE, AllowKey, MAX_ALLOWED, MAX_ALLOWED_BYTES,
};
use serde::{Deserialize, Serialize};

use crate::event::Process;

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

    /// Events have resolved paths, so such an entry can never match.
    pub fn warn_of_symlinks(&self) {
        for Executable(path) in &self.executables {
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
        let Some(program) = &process.program else { return false };
        let runs = |listed: &Executable| {
            process.executable().is_some_and(|path| path.bytes == listed.0.as_bytes())
        };
        let has_args =
            |listed: &CommandLine| program.args.iter().eq(listed.0.iter().map(String::as_bytes));
        self.executables.iter().any(runs) || self.commands.iter().any(has_args)
    }

    pub fn keys(&self) -> Vec<AllowKey> {
        let executables = self.executables.iter().map(|path| (ALLOW_EXECUTABLE, path.encoded()));
        let commands = self.commands.iter().map(|line| (ALLOW_COMMAND, line.encoded()));
        let key = |(list, text): (u32, Vec<u8>)| {
            let mut bytes = [0; MAX_ALLOWED_BYTES];
            bytes.get_mut(..text.len())?.copy_from_slice(&text);
            Some(AllowKey { list, length: text.len() as u32, bytes })
        };
        executables.chain(commands).filter_map(key).collect()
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
