//! Adds what takes file I/O to an event: digests, USB strings and container metadata.
//! Threads do the reading.
//!
//! An event waits for its own look-up for a bounded time. Later events of the same process wait
//! behind it, so that an exit never comes before its exec. No other event does.

mod digest;
mod installed;
mod packages;
mod usb;
mod workers;
mod workloads;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;
use std::{iter, thread};

use agent_base::clock::{self, SECOND_NS};
use agent_base::recent::Recent;
use agent_base::shares::Share;
use agent_common::account::Account;
use agent_common::kind::{Kind, Kinds};
use agent_common::payloads::FileId;
use agent_event::enrich::Originals;
use agent_event::{Detail, Digests, Event, Found, Process, Source, Text};
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

use self::installed::Inventory;
use self::workers::{Answer, Query, Workers};
use self::workloads::{Described, Workloads};
use crate::containers::Catalog;

const MAX_WAIT_NS: u64 = 2 * SECOND_NS;
const MAX_HELD_EVENTS: usize = 4096;
/// If a process is gone, its program is sought under the roots of this many ancestors.
const ANCESTORS_TRIED: usize = 4;

struct Held {
    event: Event,
    /// Whose share of the queue it takes. All held events of one process have the same.
    account: Account,
    awaits: Option<Query>,
    awaits_container: bool,
    deadline_ns: u64,
}

pub struct Lookups {
    workers: Workers,
    pub inventory: Inventory,
    digests: Digests,
    describes_usb: bool,
    workloads: Workloads,
    /// The container catalog's generation when the held events were last examined.
    generation: u64,
    answers: Receiver<Answer>,
    /// Notified when a thread has an answer.
    pub answered: Arc<Notify>,
    known: Recent<(FileId, Arc<Found>)>,
    hasher: RandomState,
    in_progress: HashSet<Query>,
    held: VecDeque<Held>,
    held_pids: HashMap<u32, Account>,
    /// Events that went out without the result of their look-up.
    pub missed: u64,
}

/// Only an exec's record has the account. The uid stands in for the rare other event that waits.
fn account_of(event: &Event) -> Account {
    match &event.detail {
        Detail::Exec(context) => context.account,
        _ => Account::user(event.actor.context.uid),
    }
}

/// The processes under whose roots an event's program is sought.
fn holders(event: &Event) -> impl Iterator<Item = &Process> {
    let ancestors = event.actor.ancestors.iter().take(ANCESTORS_TRIED);
    iter::once(&event.actor.process).chain(ancestors).map(Rc::as_ref)
}

fn root_of(process: &Process) -> String {
    format!("/proc/{}/root", process.key.pid)
}

impl Lookups {
    /// Looks nothing up.
    pub fn none() -> Self {
        Self::start(Digests::None, Kinds::default(), Catalog::none())
    }

    pub fn start(digests: Digests, events: Kinds, catalog: Catalog) -> Self {
        let (sender, answers) = channel();
        let workers = Workers::new(sender, catalog.answered());
        let describes_usb = events.contains(Kind::Usb);
        if describes_usb {
            workers.note_usb_devices();
        }
        Self {
            workers,
            inventory: Inventory::new(digests != Digests::None),
            digests,
            describes_usb,
            answers,
            answered: catalog.answered(),
            workloads: Workloads::new(catalog),
            generation: 0,
            known: Recent::default(),
            hasher: RandomState::default(),
            in_progress: HashSet::default(),
            held: VecDeque::new(),
            held_pids: HashMap::default(),
            missed: 0,
        }
    }

    pub fn catalog(&self) -> &Catalog {
        &self.workloads.catalog
    }

    pub fn holds_events(&self) -> bool {
        !self.held.is_empty()
    }

    /// Writes the event now, or holds it for [`Self::release`].
    pub fn submit(&mut self, event: &Event, write: &mut impl FnMut(&Event)) {
        let pid = event.actor.process.key.pid;
        let (found, awaits) = self.find_or_start(event);
        let (actor, awaits_container) = match self.workloads.describe(&event.actor, event.time_ns) {
            Described::As(actor) => (Some(actor), false),
            other => (None, matches!(other, Described::Pending)),
        };
        let must_wait = awaits.is_some()
            || awaits_container
            || (self.holds_events() && self.held_pids.contains_key(&pid));
        if !must_wait && found.is_none() && actor.is_none() {
            return write(event);
        }
        let mut event = Event { found, ..event.clone() };
        if let Some(actor) = actor {
            event.actor = actor;
        }
        if !must_wait {
            return write(&event);
        }
        let account = *self.held_pids.entry(pid).or_insert_with(|| account_of(&event));
        self.held.push_back(Held {
            event,
            account,
            awaits,
            awaits_container,
            deadline_ns: clock::monotonic_ns() + MAX_WAIT_NS,
        });
        // One more event would make the `VecDeque` double its memory.
        if self.held.len() >= MAX_HELD_EVENTS {
            self.make_room(write);
        }
    }

    /// Writes the events of the account that holds the most, as they are.
    fn make_room(&mut self, write: &mut impl FnMut(&Event)) {
        let mut counts = HashMap::<Account, usize>::default();
        self.held.iter().for_each(|held| *counts.entry(held.account).or_default() += 1);
        let Some((heaviest, _)) = counts.into_iter().max_by_key(|it| it.1) else { return };
        self.held_pids.retain(|_, account| *account != heaviest);
        self.held.retain(|held| {
            if held.account == heaviest {
                self.missed += u64::from(held.awaits.is_some() || held.awaits_container);
                write(&held.event);
            }
            held.account != heaviest
        });
    }

    /// Returns the cached result, or else starts the look-up that the event must wait for.
    fn find_or_start(&mut self, event: &Event) -> (Option<Arc<Found>>, Option<Query>) {
        let file = match &event.detail {
            Detail::Exec(context) => {
                if context.source == Source::Image && event.actor.is_contained() {
                    self.note_container(
                        event,
                        Share { account: context.account, filesystem: context.file.device },
                    );
                }
                event.actor.process.executable().map(|path| (path, context.file))
            }
            Detail::Module { file, .. } => file.as_ref().map(|(path, id)| (path, *id)),
            _ => None,
        };
        let (query, is_started) = match (file, &event.detail) {
            (Some((path, id)), _) if self.digests != Digests::None => {
                if let Some((_, found)) =
                    self.known.get(self.hasher.hash_one(id)).filter(|(known, _)| *known == id)
                {
                    return (Some(found.clone()), None);
                }
                let account = account_of(event);
                let start = || {
                    id.size <= digest::MAX_FILE_BYTES
                        && self.workers.hash(account, self.job(event, path, id))
                };
                let query = Query::File(id, account);
                (query, self.in_progress.contains(&query) || start())
            }
            (_, Detail::Usb { is_added, device }) if self.describes_usb => {
                let (query, name) = (Query::Usb(event.time_ns), String::from_utf8_lossy(device));
                (query, self.workers.describe_usb(query, name.into_owned(), *is_added))
            }
            _ => return (None, None),
        };
        self.in_progress.extend(is_started.then_some(query));
        self.missed += u64::from(!is_started);
        (None, is_started.then_some(query))
    }

    fn note_container(&mut self, event: &Event, share: Share) {
        let Some(cgroup) = &event.actor.cgroup else { return };
        let namespace = event.actor.context.namespaces.mount;
        let inside = holders(event)
            .filter(|it| it.program.as_ref().is_some_and(|it| it.mount_namespace == namespace));
        let roots = || inside.map(|process| root_of(process).into()).collect();
        self.inventory.note_container(Originals::key_of(cgroup), share, roots);
    }

    fn job(&self, event: &Event, path: &Text, id: FileId) -> digest::Job {
        let actor = &event.actor;
        let roots = holders(event).map(root_of).chain([String::new()]);
        digest::Job {
            id,
            path: OsStr::from_bytes(&path.bytes).into(),
            running: (event.kind == Kind::Exec)
                .then(|| format!("/proc/{}/exe", actor.process.key.pid).into()),
            paths: roots
                .map(|root| {
                    PathBuf::from(OsStr::from_bytes(&[root.as_bytes(), &path.bytes].concat()))
                })
                .collect(),
            with_md5: self.digests == Digests::Md5,
            packages: self.inventory.packages.clone(),
        }
    }

    /// Writes the events whose look-ups are done, or overdue at `now_ns`.
    pub fn release(&mut self, now_ns: u64, write: &mut impl FnMut(&Event)) {
        let answers: HashMap<Query, Option<Arc<Found>>> = self.answers.try_iter().collect();
        for (query, found) in &answers {
            self.in_progress.remove(query);
            if let (&Query::File(id, _), Some(found)) = (query, found) {
                self.known.insert(self.hasher.hash_one(id), (id, found.clone()), 0);
            }
        }
        let generation = self.workloads.catalog.generation();
        if std::mem::replace(&mut self.generation, generation) == generation
            && answers.is_empty()
            && self.held.front().is_none_or(|oldest| now_ns < oldest.deadline_ns)
        {
            return;
        }
        self.held_pids.clear();
        self.held.retain_mut(|held| {
            let answer = held.awaits.and_then(|query| answers.get(&query));
            if answer.is_some() || (held.awaits.is_some() && now_ns >= held.deadline_ns) {
                (held.event.found, held.awaits) = (answer.cloned().flatten(), None);
                self.missed += u64::from(held.event.found.is_none());
            }
            if held.awaits_container {
                match self.workloads.describe(&held.event.actor, now_ns) {
                    Described::Pending if now_ns < held.deadline_ns => {}
                    Described::As(actor) => {
                        (held.event.actor, held.awaits_container) = (actor, false)
                    }
                    other => {
                        held.awaits_container = false;
                        self.missed += u64::from(matches!(other, Described::Pending));
                    }
                }
            }
            let pid = held.event.actor.process.key.pid;
            let stays =
                held.awaits.is_some() || held.awaits_container || self.held_pids.contains_key(&pid);
            if stays {
                self.held_pids.insert(pid, held.account);
            } else {
                write(&held.event);
            }
            stays
        });
    }

    /// Waits until every held event is written, which their deadlines bound.
    pub fn finish(&mut self, write: &mut impl FnMut(&Event)) {
        while self.holds_events() {
            thread::sleep(Duration::from_millis(5));
            self.release(clock::monotonic_ns(), write);
        }
    }
}
