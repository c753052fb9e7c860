//! Turns ring records into whole events. It does no I/O, so it runs from recorded input.

mod container;
mod pending;
mod processes;
mod recent;
#[cfg(test)]
mod tests;
mod users;

use std::rc::Rc;

use agent_common::kind::Kind;
use agent_common::records::{Head, ProcessKey, flag};

use self::pending::Pending;
use self::processes::Processes;
use self::recent::Recent;
pub use self::users::Users;
use crate::clock::Offsets;
use crate::event::decode::{self, Record, Running};
use crate::event::{Actor, Cgroup, Detail, Event, Host, Outcome, Text};

/// What has gone wrong, or cost something, in this stage.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Statistics {
    pub processes: u64,
    pub process_evictions: u64,
    /// Records that named a process whose program is unknown.
    pub process_misses: u64,
    /// Times that a working directory or a cgroup was unknown.
    pub path_misses: u64,
    /// Events that went out without their result.
    pub results_missing: u64,
    /// Records too damaged to tell their kind.
    pub unreadable_records: u64,
}

pub struct Enricher {
    host: Rc<Host>,
    pub users: Users,
    offsets: Offsets,
    processes: Processes,
    directories: Recent<Rc<Text>>,
    cgroups: Recent<Rc<Cgroup>>,
    /// By pid: the script that the process is about to exec.
    scripts: Recent<(ProcessKey, Text)>,
    pending: Pending,
    actors_made: u64,
    path_misses: u64,
    unreadable_records: u64,
    /// By kind.
    pub malformed: [u64; Kind::COUNT],
}

impl Enricher {
    pub fn new(host: Host) -> Self {
        Self {
            processes: Processes::new(&host.boot_id),
            host: Rc::new(host),
            users: Users::default(),
            offsets: Offsets::default(),
            directories: Recent::default(),
            cgroups: Recent::default(),
            scripts: Recent::default(),
            pending: Pending::default(),
            actors_made: 0,
            path_misses: 0,
            unreadable_records: 0,
            malformed: [0; Kind::COUNT],
        }
    }

    pub fn set_clocks(&mut self, offsets: Offsets) {
        // Each reading differs a little. A process's start shouldn't, unless the clock was set.
        const JITTER_NS: u64 = 1_000_000;
        if offsets.monotonic.abs_diff(self.offsets.monotonic) > JITTER_NS
            || offsets.boot.abs_diff(self.offsets.boot) > JITTER_NS
        {
            self.offsets = offsets;
            self.processes.boot_offset_ns = offsets.boot;
        }
    }

    /// Takes one ring record, and calls `emit` for each event that is now whole. Returns the
    /// record's time, or zero.
    pub fn accept(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Event)) -> u64 {
        let Some((header, kind)) = decode::peek(bytes) else {
            self.unreadable_records += 1;
            return 0;
        };
        match decode::decode(kind, bytes) {
            None => self.malformed[kind as usize] += 1,
            Some(Record::Event(head, detail)) => self.event(kind, &head, detail, emit),
            Some(Record::Exec(head, origin, mut program)) => {
                if head.header.flags & flag::HAS_SCRIPT != 0 {
                    let script = self.scripts.get(head.process.pid.into());
                    program.script = script
                        .filter(|(by, _)| by.start_ns == head.process.start_ns)
                        .map(|(_, path)| path.clone());
                }
                self.processes.exec(head.process, &origin, program);
                self.event(kind, &head, Detail::None, emit);
            }
            Some(Record::Fork(fork)) => self.processes.fork(fork.child, &fork.origin),
            Some(Record::Script(key, path)) => {
                let bytes = path.bytes.len();
                self.scripts.insert(key.pid.into(), (key, path), bytes);
            }
            Some(Record::Directory(id, path)) => {
                let bytes = path.bytes.len();
                self.directories.insert(id, Rc::new(path), bytes);
            }
            Some(Record::Cgroup(id, path)) => {
                let (bytes, container) = (path.bytes.len(), container::in_cgroup(&path.bytes));
                self.cgroups.insert(id, Rc::new(Cgroup { path, container }), bytes);
            }
            Some(Record::Result(result)) => self.pending.complete(&result, emit),
            Some(Record::ModuleName { tid, name }) => self.pending.name_module(tid, name),
        }
        header.time_ns
    }

    fn event(&mut self, kind: Kind, head: &Head, detail: Detail, emit: &mut impl FnMut(&Event)) {
        let event = Event {
            kind,
            time_ns: head.header.time_ns,
            wall_ns: self.offsets.monotonic.wrapping_add_unsigned(head.header.time_ns),
            tid: head.header.tid,
            comm: head.comm,
            kernel_thread: head.header.flags & flag::KERNEL_THREAD != 0,
            actor: self.actor(head),
            outcome: Outcome::Success,
            detail,
        };
        if kind == Kind::Exit {
            self.processes.exit(head.process);
        }
        self.pending.release(event.tid, emit);
        if head.header.flags & flag::RESULT_FOLLOWS != 0 {
            self.pending.hold(event, emit);
        } else {
            emit(&event);
        }
    }

    fn actor(&mut self, head: &Head) -> Rc<Actor> {
        let context = &head.context;
        self.processes.with_entry(head.process, |entry| {
            if let Some(actor) = entry
                .actor
                .as_ref()
                .filter(|actor| actor.context == *context && !actor.has_cache_miss())
            {
                return actor.clone();
            }
            self.actors_made += 1;
            let actor = Rc::new(Actor {
                serial: self.actors_made,
                host: self.host.clone(),
                process: entry.process.clone(),
                ancestors: entry.ancestors.clone(),
                context: *context,
                directory: self.directories.get(context.directory).cloned(),
                cgroup: self.cgroups.get(context.cgroup).cloned(),
                user: self.users.name(context.uid),
                effective_user: self.users.name(context.euid),
                login_user: self.users.name(context.login_uid),
            });
            self.path_misses += u64::from(actor.has_path_miss());
            entry.actor.insert(actor).clone()
        })
    }

    pub fn awaits_results(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Emits the events whose results are overdue. Every record up to `now_ns` must have been
    /// accepted, or a result that is only waiting in the ring would be missed.
    pub fn expire(&mut self, now_ns: u64, emit: &mut impl FnMut(&Event)) {
        self.pending.expire(now_ns, emit);
    }

    /// See [`Processes::mark`].
    pub fn mark(&self) -> u64 {
        self.processes.mark()
    }

    /// See [`Processes::merge`].
    pub fn merge(&mut self, snapshot: Vec<Running>, complete_since: Option<u64>) {
        self.processes.merge(snapshot, complete_since);
    }

    pub fn statistics(&self) -> Statistics {
        Statistics {
            processes: self.processes.len() as u64,
            process_evictions: self.processes.evictions,
            process_misses: self.processes.misses,
            path_misses: self.path_misses,
            results_missing: self.pending.unanswered,
            unreadable_records: self.unreadable_records,
        }
    }
}
