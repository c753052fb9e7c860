//! The table of living processes, with their programs and ancestry.

mod family;

use std::collections::VecDeque;
use std::rc::Rc;

use agent_base::eviction::{self, Candidate};
use agent_base::recent::Recent;
use agent_common::provenance::UNPRIVILEGED;
use agent_common::records::{Context, Origin, ProcessKey, UNSET_ID};
use foldhash::{HashMap, HashSet};

use self::family::Descent;
use crate::decode::Running;
use crate::process::{Actor, Ancestors, Process, Program};

const MAX_ANCESTORS: usize = 16;
/// Beyond this size a quarter of the table is evicted: the least recently used entries of the
/// accounts that hold the most.
const MAX_BYTES: usize = 32 << 20;
/// How many of the processes that exited last are kept, to name one that has signalled the agent.
const LAST_EXITS: usize = 16;
/// How many characters of the boot id start an entity id.
const BOOT_DIGITS: usize = 8;

#[derive(Clone)]
pub struct Entry {
    pub process: Rc<Process>,
    pub ancestors: Ancestors,
    /// The actor of the process's last event, which is reused while it is unchanged.
    pub actor: Option<Rc<Actor>>,
    last_used: u64,
    descent: Descent,
}

impl Entry {
    fn new(process: Rc<Process>, ancestors: Ancestors, last_used: u64) -> Self {
        Self { process, ancestors, actor: None, last_used, descent: Descent::default() }
    }

    fn bytes(&self) -> usize {
        self.process.bytes()
    }

    /// The ancestors of a child of this process.
    fn lineage(&self) -> Ancestors {
        std::iter::once(&self.process)
            .chain(self.ancestors.iter())
            .take(MAX_ANCESTORS)
            .cloned()
            .collect()
    }
}

/// The process table.
#[derive(Default)]
pub struct Processes {
    by_pid: HashMap<u32, Entry>,
    last_exits: VecDeque<Entry>,
    bytes: usize,
    /// A logical clock that counts uses, for finding the least recently used entries.
    tick: u64,
    boot_prefix: String,
    /// Added to a start time to get the time of day.
    pub(super) boot_offset_ns: i64,
    /// Look-ups of a process that should have been known.
    pub(super) misses: u64,
    pub(super) evictions: u64,
    /// Entries of processes that recently exited or called exec. `None` unless late events need
    /// them.
    pub(super) ended: Option<Recent<Entry>>,
    /// The number of the pursuit that is under way, or else of the last one.
    pursuit: u64,
    /// While one is under way, the pursued processes' new children.
    pursued: Option<Vec<Rc<Process>>>,
}

/// The key in `ended`. An exec count of `None` stands for the process's last program.
fn ended_key(pid: u32, exec_count: Option<u32>) -> u64 {
    u64::from(pid) << 33 | exec_count.map_or(0, |count| 1 << 32 | u64::from(count))
}

impl Processes {
    pub(super) fn new(boot_id: &str) -> Self {
        Self { boot_prefix: boot_id.chars().take(BOOT_DIGITS).collect(), ..Self::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.by_pid.len()
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Process> {
        self.by_pid.values().map(|entry| entry.process.as_ref())
    }

    pub(super) fn describe(
        &self,
        key: ProcessKey,
        origin: &Origin,
        program: Option<Rc<Program>>,
    ) -> Process {
        let mut entity_id = String::with_capacity(48);
        entity_id.push_str(&self.boot_prefix);
        for part in [key.pid.into(), key.start_ns, key.exec_count.into()] {
            entity_id.push('-');
            entity_id.push_str(itoa::Buffer::new().format(part));
        }
        let started_ns = self.boot_offset_ns.wrapping_add_unsigned(key.start_ns);
        // Prefer the parent's uid at fork. By an exec, the parent may have changed user or been
        // replaced by a reaper.
        let at_fork = self.same_process(key).and_then(|entry| entry.process.parent_uid);
        let now = Some(origin.parent_uid).filter(|&uid| origin.parent.pid != 0 && uid != UNSET_ID);
        Process {
            parent_uid: at_fork.or(now),
            key,
            entity_id,
            started_ns,
            vpid: origin.vpid,
            pid_namespace: origin.pid_namespace,
            program,
            contact: Default::default(),
            is_fed: Default::default(),
            login: None,
            is_container_exec: false,
        }
    }

    fn insert(&mut self, process: Rc<Process>, ancestors: Ancestors, descent: Descent) {
        self.tick += 1;
        let entry = Entry { descent, ..Entry::new(process, ancestors, self.tick) };
        self.bytes += entry.bytes();
        if let Some(replaced) = self.by_pid.insert(entry.process.key.pid, entry) {
            self.retire(&replaced, false);
        }
        if self.bytes > MAX_BYTES {
            self.evict();
        }
    }

    #[inline]
    fn retire(&mut self, entry: &Entry, has_exited: bool) {
        let (key, bytes) = (entry.process.key, entry.bytes());
        self.bytes -= bytes;
        let Some(ended) = &mut self.ended else { return };
        if has_exited {
            ended.insert(ended_key(key.pid, None), entry.clone(), 0);
        }
        ended.insert(ended_key(key.pid, Some(key.exec_count)), entry.clone(), bytes);
    }

    /// The process that has this pid, or had it lately.
    pub(super) fn last_with(&self, pid: u32) -> Option<&Entry> {
        self.by_pid.get(&pid).or_else(|| self.ended.as_ref()?.get(ended_key(pid, None)))
    }

    /// Such a process among the living, or else among the last that exited.
    pub(super) fn latest(&self, is_it: impl Fn(&Process) -> bool) -> Option<&Entry> {
        self.by_pid.values().chain(&self.last_exits).find(|entry| is_it(&entry.process))
    }

    /// The actor of a running program's last event, or `or_ended`, of one of the last that exited.
    pub(super) fn actor_of(&self, key: ProcessKey, or_ended: bool) -> Option<Rc<Actor>> {
        let ended = self.last_exits.iter().filter(|_| or_ended);
        let mut entries = self.by_pid.get(&key.pid).into_iter().chain(ended);
        entries.find(|entry| entry.process.key == key)?.actor.clone()
    }

    fn evict(&mut self) {
        let candidates = self.by_pid.iter().map(|(&key, entry)| {
            let account = entry.process.program.as_ref().map_or(u64::MAX, |it| it.account.0);
            // This bit separates root from other users among the processes whose account is
            // unknown.
            let owner = account ^ u64::from(entry.process.provenance() & UNPRIVILEGED) << 48;
            Candidate { key, owner, last_used: entry.last_used, weight: entry.bytes() }
        });
        for pid in eviction::order(candidates) {
            if self.bytes <= MAX_BYTES / 4 * 3 {
                break;
            }
            self.bytes -= self.by_pid.remove(&pid).map_or(0, |entry| entry.bytes());
            self.evictions += 1;
        }
    }

    fn keep(&mut self, wanted: impl Fn(&Entry) -> bool) {
        self.by_pid.retain(|_, entry| wanted(entry));
        self.bytes = self.by_pid.values().map(Entry::bytes).sum();
    }

    /// The entry of the same process, whichever program it runs. The start time tells a reused pid
    /// apart.
    fn same_process(&self, key: ProcessKey) -> Option<&Entry> {
        self.by_pid.get(&key.pid).filter(|entry| entry.process.key.start_ns == key.start_ns)
    }

    /// Calls `visit` with the process's entry. An unknown one gets an entry without a program:
    /// nothing is inherited from another process with its pid, or from an earlier exec.
    pub(super) fn with_entry<R>(
        &mut self,
        key: ProcessKey,
        visit: impl FnOnce(&mut Entry) -> R,
    ) -> R {
        if key.pid == 0 {
            // No process caused this event, so nothing is stored.
            let process = self.describe(key, &Origin::default(), Some(Rc::default()));
            return visit(&mut Entry::new(process.into(), Ancestors::default(), 0));
        }
        self.tick += 1;
        if let Some(entry) = self.by_pid.get_mut(&key.pid).filter(|entry| entry.process.key == key)
        {
            entry.last_used = self.tick;
            self.misses += u64::from(entry.process.program.is_none());
            return visit(entry);
        }
        let ended =
            self.ended.as_ref().and_then(|it| it.get(ended_key(key.pid, Some(key.exec_count))));
        if let Some(entry) = ended.filter(|entry| entry.process.key == key) {
            return visit(&mut entry.clone());
        }
        self.misses += 1;
        let known = self.same_process(key);
        let origin = known.map_or_else(Origin::default, |entry| Origin {
            vpid: entry.process.vpid,
            pid_namespace: entry.process.pid_namespace,
            ..Origin::default()
        });
        let ancestors = known.map(|entry| entry.ancestors.clone()).unwrap_or_default();
        let mut process = self.describe(key, &origin, None);
        known.inspect(|entry| process.inherit(&entry.process));
        let (process, descent) = (Rc::new(process), known.map(|it| it.descent.clone()));
        // A snapshot can be newer than the ring buffer's records, so don't overwrite what it added.
        if !self.knows_later_than(key) {
            self.insert(process.clone(), ancestors.clone(), descent.unwrap_or_default());
        }
        visit(&mut Entry::new(process, ancestors, self.tick))
    }

    fn knows_later_than(&self, key: ProcessKey) -> bool {
        let age = |key: ProcessKey| (key.start_ns, key.exec_count);
        self.by_pid.get(&key.pid).is_some_and(|entry| age(entry.process.key) > age(key))
    }

    pub(super) fn fork(&mut self, child: ProcessKey, origin: &Origin) {
        let (parent, ancestors, mut descent) = self.with_entry(origin.parent, |parent| {
            (parent.process.clone(), parent.lineage(), parent.descent_of_child())
        });
        let mut child = self.describe(child, origin, parent.program.clone());
        child.inherit(&parent);
        child.contact.set(parent.contact.get());
        child.is_fed.set(parent.is_fed.get());
        let child = Rc::new(child);
        self.follow(&child, &mut descent);
        self.insert(child, ancestors, descent);
    }

    /// `amend` gets the new process, what it was until now, and its ancestors.
    pub(super) fn exec(
        &mut self,
        key: ProcessKey,
        origin: &Origin,
        program: Rc<Program>,
        amend: impl FnOnce(&mut Process, Option<&Process>, &Ancestors),
    ) {
        let known = self.same_process(key).filter(|entry| !entry.ancestors.is_empty());
        let (before, ancestors, descent) = match known {
            Some(it) => (Some(it.process.clone()), it.ancestors.clone(), it.descent.clone()),
            None if origin.parent.pid == 0 => Default::default(),
            None => self.with_entry(origin.parent, |parent| {
                (Some(parent.process.clone()), parent.lineage(), parent.descent_of_child())
            }),
        };
        let enters_container = program.enters_container();
        let mut process = self.describe(key, origin, Some(program));
        before.iter().for_each(|before| process.inherit(before));
        process.is_container_exec = enters_container.unwrap_or(process.is_container_exec);
        amend(&mut process, before.as_deref(), &ancestors);
        self.insert(process.into(), ancestors, descent);
    }

    pub(super) fn exit(&mut self, key: ProcessKey) {
        if self.same_process(key).is_some()
            && let Some(entry) = self.by_pid.remove(&key.pid)
        {
            self.last_exits.truncate(LAST_EXITS - 1);
            self.retire(&entry, true);
            self.last_exits.push_front(entry);
        }
    }

    /// The logical time to pass to [`Self::merge`] with a snapshot that is taken afterwards.
    pub(super) fn mark(&self) -> u64 {
        self.tick
    }

    /// Adds the snapshot's processes that the table is missing. With `complete_since`, it also
    /// drops entries that are not in the snapshot and were unused since that time.
    pub(super) fn merge(
        &mut self,
        snapshot: Vec<Running>,
        complete_since: Option<u64>,
        mut amend: impl FnMut(&mut Process, &Context, &Ancestors),
    ) {
        if let Some(mark) = complete_since {
            let living: HashSet<_> =
                snapshot.iter().map(|running| (running.key.pid, running.key.start_ns)).collect();
            self.keep(|entry| {
                entry.last_used > mark
                    || living.contains(&(entry.process.key.pid, entry.process.key.start_ns))
            });
        }
        let mut oldest_first = snapshot;
        oldest_first.sort_by_key(|running| (running.key.start_ns, running.key.pid));
        for Running { key, origin, program, context, .. } in oldest_first {
            let known = self.same_process(key);
            let is_current = known
                .is_some_and(|entry| entry.process.key == key && entry.process.program.is_some());
            if is_current || self.knows_later_than(key) {
                continue;
            }
            let (known, parent) =
                (known.filter(|it| !it.ancestors.is_empty()), self.same_process(origin.parent));
            let (ancestors, descent) = match (known, parent) {
                (Some(it), _) => (it.ancestors.clone(), it.descent.clone()),
                (None, Some(parent)) => (parent.lineage(), parent.descent_of_child()),
                (None, None) => Default::default(),
            };
            let mut process = self.describe(key, &origin, Some(Rc::new(program)));
            known.or(parent).inspect(|it| process.inherit(&it.process));
            // The runtime has gone, but only a container's first process has the pid 1 in it.
            process.is_container_exec |= process.vpid > 1
                && parent.is_some_and(|it| it.process.pid_namespace != process.pid_namespace);
            amend(&mut process, &context, &ancestors);
            self.insert(process.into(), ancestors, descent);
        }
    }
}
