//! Remembers which process made each of the latest files, to tell where a program came from.

use std::hash::BuildHasher;
use std::rc::Rc;

use agent_base::recent::Recent;
use agent_common::payloads::executable::{LOWER_LAYER, MEMFD, UPPER_LAYER};
use agent_common::records::ProcessKey;
use foldhash::fast::RandomState;

use crate::detail::{ExecContext, Source};
use crate::process::{Actor, Process};

#[derive(Default)]
pub struct Writers {
    /// Each file is here twice: by its identity, and by a hash of its path.
    files: Recent<Rc<Process>>,
    hasher: RandomState,
    /// The last writer. Its memory is charged once for a run of files.
    last: ProcessKey,
}

impl Writers {
    fn key_of(&self, actor: &Actor, path: &[u8]) -> u64 {
        self.hasher.hash_one((actor.context.namespaces.mount, path))
    }

    pub fn note(&mut self, identity: u64, path: &[u8], actor: &Actor) {
        let process = &actor.process;
        let is_new = std::mem::replace(&mut self.last, process.key) != process.key;
        let bytes = if is_new { process.bytes() } else { 0 };
        self.files.insert(identity, process.clone(), bytes);
        self.files.insert(self.key_of(actor, path), process.clone(), 0);
    }

    pub fn rename(&mut self, old: &[u8], new: &[u8], actor: &Actor) {
        if let Some(writer) = self.files.get(self.key_of(actor, old)).cloned() {
            self.files.insert(self.key_of(actor, new), writer, 0);
        }
    }

    pub fn is_made_by(&self, identity: u64, process: &Process) -> bool {
        let of = |it: &Process| (it.key.pid, it.key.start_ns);
        self.files.get(identity).is_some_and(|writer| of(writer) == of(process))
    }

    /// Fills in where an exec's program came from. `script` is the identity of its script, and
    /// `since_ns` the time of day from which files count as new.
    pub fn describe(
        &mut self,
        exec: &mut ExecContext,
        actor: &Actor,
        script: Option<u64>,
        since_ns: u64,
    ) {
        let of_script = script.and_then(|it| self.files.get(it));
        exec.writer = of_script.or_else(|| self.files.get(exec.identity)).cloned();
        // A runtime may unpack an image at any time, so there a file's age tells nothing.
        let is_new = exec.file.changed_ns >= since_ns && !actor.is_contained();
        exec.source = match () {
            () if of_script.is_some() => Source::WrittenScript,
            () if exec.writer.is_some() || exec.traits & (UPPER_LAYER | MEMFD) != 0 => {
                Source::Changed
            }
            () if exec.traits & LOWER_LAYER != 0 => Source::Image,
            () if is_new => Source::Changed,
            () => Source::Unknown,
        };
        exec.names_download = self.writer_of_operand(actor).is_some_and(|it| it.is_networked());
        self.note_redirection(exec, actor);
    }

    fn writer_of_operand(&self, actor: &Actor) -> Option<&Rc<Process>> {
        let mut args = actor.process.program.as_ref()?.args.iter().skip(1);
        let path = actor.directory.as_ref()?.resolve(args.find(|it| !it.starts_with(b"-"))?);
        self.files.get(self.key_of(actor, &path))
    }

    /// In `curl URL > FILE` the shell makes the file, but the program writes it.
    fn note_redirection(&mut self, exec: &ExecContext, actor: &Actor) {
        let output = &exec.streams[1];
        if output.open.mode as u32 & libc::S_IFMT == libc::S_IFREG
            && let Some(path) = &output.path
            && self.files.get(output.open.inode).is_none_or(|it| !it.is_networked())
        {
            self.note(output.open.inode, &path.bytes, actor);
        }
    }
}
