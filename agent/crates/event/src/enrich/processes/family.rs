//! Finds the processes that a response is about, and follows their forks while it is under way.

use std::rc::Rc;

use agent_common::records::ProcessKey;
use foldhash::HashSet;

use super::{Entry, MAX_ANCESTORS, Processes};
use crate::process::Process;

/// Each of these has a list of its own, so a longer line of living processes is still found.
const MAX_ELDERS: usize = 64;

/// What ties a process to its line, beyond its list of ancestors.
#[derive(Clone, Default)]
pub struct Descent {
    /// The living ancestors that are too far for that list, nearest first. They keep the link when
    /// a line of processes each forks and exits.
    elders: Option<Rc<[ProcessKey]>>,
    /// The number of the last pursuit that it or an ancestor was a target of.
    pursuit: u64,
}

/// An exec changes the rest of a key, but doesn't make it another process.
fn identity(key: ProcessKey) -> (u32, u64) {
    (key.pid, key.start_ns)
}

impl Entry {
    #[inline]
    pub(super) fn descent_of_child(&self) -> Descent {
        let Some(farthest) = self.ancestors.get(MAX_ANCESTORS - 1) else {
            return self.descent.clone();
        };
        let elders = [farthest.key].into_iter().chain(self.elders()).take(MAX_ELDERS);
        Descent { elders: Some(elders.collect()), ..self.descent }
    }

    fn elders(&self) -> impl Iterator<Item = ProcessKey> {
        self.descent.elders.iter().flat_map(|it| it.iter().copied())
    }
}

impl Processes {
    #[inline]
    pub(super) fn follow(&mut self, child: &Rc<Process>, descent: &mut Descent) {
        if let Some(elders) = &mut descent.elders {
            *elders = elders.iter().copied().filter(|&key| self.has(key)).collect();
        }
        if let Some(pursued) = self.pursued.as_mut().filter(|_| descent.pursuit == self.pursuit) {
            pursued.push(child.clone());
        }
    }

    /// Whether the process is running, whichever program.
    pub fn has(&self, key: ProcessKey) -> bool {
        self.same_process(key).is_some()
    }

    /// The running process with that pid, and its ancestors.
    pub fn line_of(&self, pid: u32) -> Vec<Rc<Process>> {
        let entry = self.by_pid.get(&pid).into_iter();
        entry.flat_map(|it| [&it.process].into_iter().chain(it.ancestors.iter())).cloned().collect()
    }

    /// A process and its descendants, of those that are running. Parents come before their children.
    pub fn family(&self, root: ProcessKey) -> Vec<Rc<Process>> {
        let mut oldest_first = Vec::from_iter(self.by_pid.values());
        oldest_first.sort_by_key(|entry| (entry.process.key.start_ns, entry.process.key.pid));
        let mut members = HashSet::from_iter([identity(root)]);
        oldest_first.retain(|entry| {
            let line = [&entry.process].into_iter().chain(entry.ancestors.iter());
            let mut line = line.map(|it| it.key).chain(entry.elders());
            let is_member = line.any(|key| members.contains(&identity(key)));
            members.extend(is_member.then_some(identity(entry.process.key)));
            is_member
        });
        oldest_first.into_iter().map(|entry| entry.process.clone()).collect()
    }

    /// The running processes of a login, with those of the service that hold its connection.
    pub fn session(&self, id: &str) -> Vec<Rc<Process>> {
        let login_of = |entry: &Entry| entry.process.login.clone().filter(|it| it.id == id);
        let Some(login) = self.by_pid.values().find_map(login_of) else { return Vec::new() };
        let serves = |entry: &Entry| {
            let line = [&entry.process].into_iter().chain(entry.ancestors.iter());
            let mut serving = line.take_while(|it| it.service().is_some());
            serving.any(|it| identity(it.key) == identity(login.leader))
        };
        let members = self.by_pid.values().filter(|it| login_of(it).is_some() || serves(it));
        members.map(|entry| entry.process.clone()).collect()
    }

    /// From now on, [`Self::take_pursued`] has each new descendant of these processes.
    pub fn pursue(&mut self, targets: &[Rc<Process>]) {
        (self.pursuit, self.pursued) = (self.pursuit + 1, Some(Vec::new()));
        for target in targets {
            if let Some(entry) = self.by_pid.get_mut(&target.key.pid) {
                entry.descent.pursuit = self.pursuit;
            }
        }
    }

    /// The descendants that were born since the last call and are still running, newest first.
    pub fn take_pursued(&mut self) -> Vec<Rc<Process>> {
        let born = self.pursued.as_mut().map(std::mem::take).unwrap_or_default();
        born.into_iter().rev().filter(|it| self.has(it.key)).collect()
    }

    /// Stops collecting them.
    pub fn end_pursuit(&mut self) {
        self.pursued = None;
    }
}
