//! Adds what takes file I/O to an event: digests, USB strings and container metadata.
//! Threads do the reading.
//!
//! An event waits for its own look-up for a bounded time. Later events of the same process wait
//! behind it, so that an exit never comes before its exec. No other event does.

mod digest;
mod usb;
mod workloads;

use std::collections::VecDeque;
use std::ffi::OsStr;
use std::hash::BuildHasher;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::time::Duration;
use std::{io, iter, thread};

use agent_common::kind::{Kind, Kinds};
use agent_common::payloads::FileId;
use foldhash::fast::RandomState;
use foldhash::{HashMap, HashSet};
use tokio::sync::Notify;

pub use self::digest::hexadecimal;
use self::workloads::{Described, Workloads};
use crate::clock::{self, SECOND_NS};
use crate::containers::Catalog;
use crate::enrich::recent::Recent;
use crate::event::{Detail, Event, Found, Text};

const MAX_WAIT_NS: u64 = 2 * SECOND_NS;
const MAX_HELD_EVENTS: usize = 4096;
const MAX_QUEUED_JOBS: usize = 256;
/// Files above this go to a thread of their own, so that they don't delay the many small ones.
const LARGE_FILE_BYTES: u64 = 8 << 20;
/// Whose roots are tried, when the process itself is gone.
const ANCESTORS_TRIED: usize = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Digests {
    None,
    #[default]
    Sha256,
    Md5,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Subject {
    File(FileId),
    /// By the time of its event.
    Usb(u64),
}

type Answer = (Subject, Option<Arc<Found>>);

/// A thread, and its queue.
struct Worker<J>(SyncSender<(Subject, J)>);

impl<J: Send + 'static> Worker<J> {
    /// `prepare` runs on the thread, and makes the function that does each job.
    fn start<W>(
        answers: &Sender<Answer>,
        answered: &Arc<Notify>,
        prepare: impl FnOnce() -> W + Send + 'static,
    ) -> io::Result<Self>
    where
        W: FnMut(J) -> Option<Arc<Found>>,
    {
        let ((queue, jobs), answers, answered) =
            (sync_channel(MAX_QUEUED_JOBS), answers.clone(), answered.clone());
        thread::Builder::new().name("lookup".into()).spawn(move || {
            let mut work = prepare();
            while let Ok((subject, job)) = jobs.recv()
                && answers.send((subject, work(job))).is_ok()
            {
                answered.notify_one();
            }
        })?;
        Ok(Self(queue))
    }

    fn accepts(&self, subject: Subject, job: J) -> bool {
        self.0.try_send((subject, job)).is_ok()
    }
}

struct Held {
    event: Event,
    awaits: Option<Subject>,
    awaits_container: bool,
    deadline_ns: u64,
}

pub struct Lookups {
    /// For small files and for large ones.
    hashers: Option<[Worker<digest::Job>; 2]>,
    with_md5: bool,
    /// Takes a device's name, and whether it was added.
    usb: Option<Worker<(String, bool)>>,
    workloads: Workloads,
    /// The catalog's, when the held events were last looked at.
    generation: u64,
    answers: Receiver<Answer>,
    /// Notified when a thread has an answer.
    pub answered: Arc<Notify>,
    known: Recent<(FileId, Arc<Found>)>,
    hasher: RandomState,
    under_way: HashSet<Subject>,
    held: VecDeque<Held>,
    held_pids: HashSet<u32>,
    /// Events that went out without what was sought.
    pub missed: u64,
}

impl Lookups {
    fn answering_from(answers: Receiver<Answer>, catalog: Catalog) -> Self {
        Self {
            hashers: None,
            with_md5: false,
            usb: None,
            answers,
            answered: catalog.answered(),
            workloads: Workloads::new(catalog),
            generation: 0,
            known: Recent::default(),
            hasher: RandomState::default(),
            under_way: HashSet::default(),
            held: VecDeque::new(),
            held_pids: HashSet::default(),
            missed: 0,
        }
    }

    /// Lets every event pass as it is.
    pub fn none() -> Self {
        Self::answering_from(channel().1, Catalog::none())
    }

    pub fn start(digests: Digests, events: Kinds, catalog: Catalog) -> io::Result<Self> {
        let (answers, receiver) = channel();
        let mut lookups =
            Self { with_md5: digests == Digests::Md5, ..Self::answering_from(receiver, catalog) };
        if digests != Digests::None {
            let hasher = || {
                Worker::start(&answers, &lookups.answered, || {
                    |job: digest::Job| job.run().map(Arc::new)
                })
            };
            lookups.hashers = Some([hasher()?, hasher()?]);
        }
        if events.contains(Kind::Usb) {
            let prepare = || {
                let mut devices = usb::Devices::present();
                move |(name, is_added): (String, bool)| {
                    if is_added { devices.added(name) } else { devices.removed(&name) }
                }
            };
            lookups.usb = Some(Worker::start(&answers, &lookups.answered, prepare)?);
        }
        Ok(lookups)
    }

    pub fn catalog(&self) -> &Catalog {
        &self.workloads.catalog
    }

    pub fn holds_events(&self) -> bool {
        !self.held.is_empty()
    }

    /// Writes the event now, or holds it for [`Self::release`].
    pub fn pass(&mut self, event: &Event, write: &mut impl FnMut(&Event)) {
        let pid = event.actor.process.key.pid;
        let (found, awaits) = self.seek(event);
        let (actor, awaits_container) = match self.workloads.describe(&event.actor, event.time_ns) {
            Described::As(actor) => (Some(actor), false),
            other => (None, matches!(other, Described::Pending)),
        };
        let must_wait = awaits.is_some()
            || awaits_container
            || (self.holds_events() && self.held_pids.contains(&pid));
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
        self.held_pids.insert(pid);
        self.held.push_back(Held {
            event,
            awaits,
            awaits_container,
            deadline_ns: clock::monotonic_ns() + MAX_WAIT_NS,
        });
        // One more would double the queue's memory.
        if self.held.len() >= MAX_HELD_EVENTS
            && let Some(oldest) = self.held.pop_front()
        {
            self.missed += u64::from(oldest.awaits.is_some() || oldest.awaits_container);
            write(&oldest.event);
        }
    }

    /// What is known already, or what the event must wait for.
    fn seek(&mut self, event: &Event) -> (Option<Arc<Found>>, Option<Subject>) {
        let file = match &event.detail {
            Detail::Exec(context) => {
                event.actor.process.executable().map(|path| (path, context.file))
            }
            Detail::Module { file, .. } => file.as_ref().map(|(path, id)| (path, *id)),
            _ => None,
        };
        let (subject, is_sought) = match (file, &self.hashers, &event.detail, &self.usb) {
            (Some((path, id)), Some(hashers), ..) => {
                if let Some((_, found)) =
                    self.known.get(self.hasher.hash_one(id)).filter(|(known, _)| *known == id)
                {
                    return (Some(found.clone()), None);
                }
                let (subject, hasher) =
                    (Subject::File(id), &hashers[usize::from(id.size > LARGE_FILE_BYTES)]);
                let start = || {
                    id.size <= digest::MAX_FILE_BYTES
                        && hasher.accepts(subject, self.job(event, path, id))
                };
                (subject, self.under_way.contains(&subject) || start())
            }
            (_, _, Detail::Usb { is_added, device }, Some(usb)) => {
                let subject = Subject::Usb(event.time_ns);
                (
                    subject,
                    usb.accepts(subject, (String::from_utf8_lossy(device).into_owned(), *is_added)),
                )
            }
            _ => return (None, None),
        };
        self.under_way.extend(is_sought.then_some(subject));
        self.missed += u64::from(!is_sought);
        (None, is_sought.then_some(subject))
    }

    fn job(&self, event: &Event, path: &Text, id: FileId) -> digest::Job {
        let actor = &event.actor;
        let holders =
            iter::once(&actor.process).chain(actor.ancestors.iter().take(ANCESTORS_TRIED));
        let roots =
            holders.map(|process| format!("/proc/{}/root", process.key.pid)).chain([String::new()]);
        digest::Job {
            id,
            running: (event.kind == Kind::Exec)
                .then(|| format!("/proc/{}/exe", actor.process.key.pid).into()),
            paths: roots
                .map(|root| {
                    PathBuf::from(OsStr::from_bytes(&[root.as_bytes(), &path.bytes].concat()))
                })
                .collect(),
            with_md5: self.with_md5,
        }
    }

    /// Writes the events whose look-ups are done, or overdue at `now_ns`.
    pub fn release(&mut self, now_ns: u64, write: &mut impl FnMut(&Event)) {
        let answers: HashMap<Subject, Option<Arc<Found>>> = self.answers.try_iter().collect();
        for (subject, found) in &answers {
            self.under_way.remove(subject);
            if let (&Subject::File(id), Some(found)) = (subject, found) {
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
            let answer = held.awaits.and_then(|subject| answers.get(&subject));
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
                held.awaits.is_some() || held.awaits_container || self.held_pids.contains(&pid);
            if stays {
                self.held_pids.insert(pid);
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
