//! Turns ring buffer records into complete events, by adding the process, its ancestors, paths,
//! user names and the call's result. It does no I/O, so it also runs on recorded input.

pub mod container;
mod dns_cache;
mod logins;
mod originals;
mod own_events;
mod pending;
mod processes;
mod streams;
#[cfg(test)]
mod tests;
mod users;
mod writers;

use std::rc::Rc;

use agent_base::clock::{Offsets, SECOND_NS};
use agent_base::recent::Recent;
use agent_common::account::Account;
use agent_common::kind::Kind;
use agent_common::records::{Head, Header, Origin, Script, flag};
use agent_common::typed;

use self::dns_cache::DnsCache;
use self::logins::{Logins, Newcomer};
use self::pending::Pending;
use self::streams::Streams;
use self::writers::Writers;
use crate::bytes::Text;
use crate::decode::{self, Record, Running};
use crate::detail::{Detail, ExecContext};
use crate::event::{Event, Outcome};
use crate::login::Login;
use crate::process::{Actor, Cgroup, Host, Process, Program};
use crate::render::reader::Decoded;

pub use self::originals::{Installed, Originals, PROGRAM_FOLDERS};
pub use self::processes::Processes;
pub use self::users::Users;

/// How long a cached path is kept at least. The kernel sends a path or a cgroup again, with a new
/// id, each second that it is used.
const PATH_CACHE_AGE_NS: u64 = 10 * SECOND_NS;

/// Counters of the enrichment stage.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Statistics {
    /// Entries in the process table.
    pub processes: u64,
    /// Entries that were dropped because the table was full.
    pub process_evictions: u64,
    /// Records that named a process whose program is unknown.
    pub process_misses: u64,
    /// Times that a working directory or a cgroup was unknown.
    pub path_misses: u64,
    /// Events that were emitted without their call's result.
    pub results_missing: u64,
    /// Records too damaged to tell their kind.
    pub unreadable_records: u64,
}

/// The state that enrichment keeps between records: the process table, caches and waiting events.
pub struct Enricher {
    host: Rc<Host>,
    /// The host's user names. The caller replaces them when `/etc/passwd` changes.
    pub users: Users,
    offsets: Offsets,
    /// The running processes.
    pub table: Processes,
    logins: Logins,
    /// Paths by the id that later records refer to them with.
    paths: Recent<Rc<Text>>,
    cgroups: Recent<Rc<Cgroup>>,
    /// When the path and cgroup caches next drop their older half, in record time.
    ageing_due_ns: u64,
    /// The script that a process is about to exec, by pid.
    scripts: Recent<(Script, Text)>,
    /// The installed programs whose copies are recognised. The caller keeps them up to date.
    pub originals: Originals,
    /// The time of day since which the agent has watched. A program that is newer was written since.
    pub watching_since_ns: u64,
    writers: Writers,
    streams: Streams,
    dns_cache: DnsCache,
    pending: Pending,
    actors_made: u64,
    path_misses: u64,
    unreadable_records: u64,
    /// How many records of each kind could not be decoded.
    pub malformed: [u64; Kind::COUNT],
}

impl Enricher {
    /// Starts with an empty process table. [`Self::merge`] adds the processes that already run.
    pub fn new(host: Host) -> Self {
        Self {
            table: Processes::new(&host.boot_id),
            logins: Logins::new(&host.boot_id),
            host: Rc::new(host),
            users: Users::default(),
            offsets: Offsets::default(),
            paths: Recent::default(),
            cgroups: Recent::default(),
            ageing_due_ns: 0,
            scripts: Recent::default(),
            originals: Originals::default(),
            watching_since_ns: u64::MAX,
            writers: Writers::default(),
            streams: Streams::default(),
            dns_cache: DnsCache::default(),
            pending: Pending::default(),
            actors_made: 0,
            path_misses: 0,
            unreadable_records: 0,
            malformed: [0; Kind::COUNT],
        }
    }

    /// Sets the offsets that convert kernel timestamps to wall-clock time.
    pub fn set_clocks(&mut self, offsets: Offsets) {
        // Ignore jitter between readings, so that start times change only when the clock is set.
        const JITTER_NS: u64 = 1_000_000;
        if offsets.monotonic.abs_diff(self.offsets.monotonic) > JITTER_NS
            || offsets.boot.abs_diff(self.offsets.boot) > JITTER_NS
        {
            self.offsets = offsets;
            self.table.boot_offset_ns = offsets.boot;
        }
    }

    /// Takes one ring buffer record, and calls `emit` for each event that it completes. Returns the
    /// record's time, or zero if it is unreadable.
    pub fn accept(&mut self, bytes: &[u8], emit: &mut impl FnMut(&Event)) -> u64 {
        let Some((header, kind)) = decode::peek(bytes) else {
            self.unreadable_records += 1;
            return 0;
        };
        if header.time_ns > self.ageing_due_ns {
            self.age_path_caches(header.time_ns);
        }
        match decode::decode(kind, bytes) {
            None => self.malformed[kind as usize] += 1,
            Some(Record::Event(ref mut head, payload)) => self.event(kind, head, payload, emit),
            Some(Record::Exec(ref head, origin, program, context, directory)) => {
                let id = head.context.directory;
                let has_directory = id != 0 && !directory.bytes.is_empty();
                if has_directory && self.paths.get(id).is_none_or(|known| **known != directory) {
                    self.cache_path(id, directory);
                }
                self.exec(head, &origin, program, context, emit);
            }
            Some(Record::Fork(fork)) => self.table.fork(fork.child, &fork.origin),
            Some(Record::Script(script, path)) => {
                let bytes = path.bytes.len();
                self.scripts.insert(script.process.pid.into(), (script, path), bytes);
            }
            Some(Record::Place(id, path)) => self.cache_path(id, path),
            Some(Record::Cgroup { id, path, uts_name }) => {
                let (bytes, container) = (path.bytes.len(), container::in_cgroup(&path.bytes));
                self.cgroups.insert(
                    id,
                    Rc::new(Cgroup { path, container, uts_name: uts_name.bytes, workload: None }),
                    bytes,
                );
            }
            Some(Record::Result(result)) => self.pending.complete(&result, emit),
            Some(Record::ModuleName { tid, name }) => self.pending.name_module(tid, name),
        }
        if !self.streams.joined.is_empty() {
            self.emit_joined(header.time_ns, emit);
        }
        header.time_ns
    }

    #[inline(never)]
    fn exec(
        &mut self,
        head: &Head,
        origin: &Origin,
        mut shared: Rc<Program>,
        mut context: Box<ExecContext>,
        emit: &mut impl FnMut(&Event),
    ) {
        let program = Rc::make_mut(&mut shared);
        let has_script = head.header.flags & flag::HAS_SCRIPT != 0;
        let script = has_script.then(|| self.scripts.get(head.process.pid.into())).flatten();
        let script = script.filter(|(it, _)| it.process.start_ns == head.process.start_ns);
        program.script = script.map(|(_, path)| path.clone());
        let script = script.map(|(it, _)| it.identity);
        for stream in &mut context.streams {
            stream.path = self.paths.get(stream.open.place).cloned();
        }
        program.channels = streams::channels(&context.streams);
        let cgroup = self.cgroups.get(head.context.cgroup).map(Rc::as_ref);
        let path = program.executable.as_ref().map_or(&[][..], |it| &it.bytes);
        program.copy_of = self.originals.of(context.fingerprint, path, cgroup);
        let mut logs_in = false;
        self.table.exec(head.process, origin, shared, |process, before, ancestors| {
            let before = before.and_then(Process::service);
            if before.or(process.service()).is_some() {
                let new =
                    Newcomer { process, ancestors, context: &head.context, users: &self.users };
                logs_in = self.logins.exec(new, before, &context.variables);
            }
        });
        let mut event = self.assemble(Kind::Exec, head, Detail::Exec(context).into());
        if let Detail::Exec(context) = &mut event.detail {
            context.leads = self.streams.exec(&event.actor, &context.streams, event.time_ns);
            self.writers.describe(context, &event.actor, script, self.watching_since_ns);
        }
        self.pending.release(event.tid, emit);
        if logs_in {
            emit(&Event { kind: Kind::Login, ends: None, detail: Detail::None, ..event.clone() });
        }
        emit(&event);
    }

    /// The `logout`, or the failed `login`, that an exit stands for.
    #[cold]
    fn end_of_login(&mut self, exit: &Event, login: Rc<Login>) -> Event {
        let (kind, outcome) = match login.uid {
            Some(_) => (Kind::Logout, Outcome::Success),
            None => (Kind::Login, Outcome::Failure(libc::EACCES)),
        };
        let process = Process { login: Some(login), ..(*exit.actor.process).clone() }.into();
        self.actors_made += 1;
        let actor = Actor { serial: self.actors_made, process, ..(*exit.actor).clone() }.into();
        Event { kind, outcome, actor, detail: Detail::None, ..exit.clone() }
    }

    /// Keeps what an event tells of later ones: who wrote a file, and who is on the network.
    #[inline(always)]
    fn learn(&mut self, event: &mut Event) {
        const DNS_PORTS: [u16; 3] = [0, 53, 5353];
        let actor = &event.actor;
        match (event.kind, &mut event.detail, event.ends) {
            (Kind::FileCreate, Detail::File { call, path, .. }, _) => {
                self.writers.note(call.identity, &path.bytes, actor);
            }
            (Kind::FileRename, Detail::File { path, second, .. }, _) => {
                self.writers.rename(&second.bytes, &path.bytes, actor);
            }
            (_, Detail::Times { times, is_own, .. }, _) => {
                *is_own = self.writers.is_made_by(times.call.identity, &actor.process);
            }
            // Looking a name up says nothing of what a process does.
            (Kind::Connect | Kind::Listen, _, Some(ends))
                if ends.destination.is_none_or(|it| !DNS_PORTS.contains(&it.port())) =>
            {
                self.streams.contact(&actor.process, ends.destination, event.time_ns);
            }
            _ => {}
        }
    }

    /// Emits a `stream_connect` for each program whose streams the last record has connected.
    #[cold]
    fn emit_joined(&mut self, time_ns: u64, emit: &mut impl FnMut(&Event)) {
        for (process, leads) in std::mem::take(&mut self.streams.joined) {
            // In `cat FILE | nc HOST`, the first is often done before the second connects.
            let counts_if_ended = leads[0].is_none();
            if let Some(actor) = self.table.actor_of(process.key, counts_if_ended) {
                let detail = Detail::Streams(leads.into());
                let event = self.own_event(Kind::StreamConnect, time_ns, detail);
                emit(&Event { tid: process.key.pid, actor, ..event });
            }
        }
    }

    #[cold]
    fn age_path_caches(&mut self, now_ns: u64) {
        self.ageing_due_ns = now_ns.saturating_add(PATH_CACHE_AGE_NS);
        self.paths.age();
        self.cgroups.age();
    }

    fn cache_path(&mut self, id: u64, path: Text) {
        let bytes = path.bytes.len();
        self.paths.insert(id, Rc::new(path), bytes);
    }

    #[inline(always)]
    fn assemble(
        &mut self,
        kind: Kind,
        head: &Head,
        Decoded { outcome, mut ends, detail }: Decoded,
    ) -> Event {
        let actor = self.actor(head);
        let mut remote = ends.and_then(|ends| ends.destination);
        if let (Kind::Exec | Kind::FileCreate, Some(program)) = (kind, &actor.process.program) {
            ends = program.socket;
            remote = ends.and_then(|ends| ends.destination).filter(|_| !program.is_inbound);
        }
        let network = head.context.namespaces.net;
        let account = actor.process.program.as_ref().map_or(Account::UNKNOWN, |it| it.account);
        let domain = if let Detail::Dns(answer) = &detail {
            self.dns_cache.learn(network, account, answer);
            None
        } else {
            remote.and_then(|remote| self.dns_cache.name_of(network, account, remote.ip()))
        };
        Event {
            kind,
            time_ns: head.header.time_ns,
            wall_ns: self.offsets.monotonic.wrapping_add_unsigned(head.header.time_ns),
            tid: head.header.tid,
            comm: head.comm,
            flags: head.header.flags,
            actor,
            outcome,
            ends,
            domain,
            detail,
            found: None,
        }
    }

    /// From now on, keeps a process's entry for a while after it exits or execs, for events that
    /// come late.
    pub fn keep_ended_processes(&mut self) {
        self.table.ended = Some(Recent::default());
    }

    /// Drops the kept entries of processes that had ended before the previous call.
    pub fn age_ended_processes(&mut self) {
        self.table.ended.iter_mut().for_each(Recent::age);
    }

    /// Rebuilds a record head from the process's last event, for when `/proc` no longer has the
    /// process.
    pub fn last_head(&self, pid: u32) -> Option<Head> {
        let entry = self.table.last_with(pid)?;
        let header = Header { tid: pid, ..Header::default() };
        let context = entry.actor.as_ref()?.context;
        Some(Head { header, process: entry.process.key, comm: [0; 2], context })
    }

    #[inline(always)]
    fn event(
        &mut self,
        kind: Kind,
        head: &mut Head,
        payload: Decoded,
        emit: &mut impl FnMut(&Event),
    ) {
        if head.header.flags & flag::DURING_EXEC != 0 {
            head.process.exec_count = head.process.exec_count.wrapping_sub(1);
        }
        let mut event = self.assemble(kind, head, payload);
        self.learn(&mut event);
        if kind == Kind::Exit {
            self.table.exit(head.process);
        }
        // Only these events show that the thread's earlier call has ended. Others can occur during
        // a call, as when a mount starts a helper.
        let result_follows = head.header.flags & flag::RESULT_FOLLOWS != 0;
        if result_follows || kind == Kind::Exit {
            self.pending.release(event.tid, emit);
        }
        if result_follows {
            self.pending.hold(event, emit);
        } else {
            emit(&event);
            if let Some(exit) = event.payload::<typed::Exit>()
                && let Some(login) = self.logins.exit(&event.actor, exit.status)
            {
                emit(&self.end_of_login(&event, login));
            }
        }
    }

    fn actor(&mut self, head: &Head) -> Rc<Actor> {
        let context = &head.context;
        self.table.with_entry(head.process, |entry| {
            if let Some(actor) = entry
                .actor
                .as_ref()
                .filter(|actor| actor.context == *context && !actor.has_cache_miss())
            {
                return actor.clone();
            }
            self.actors_made += 1;
            let actor = Actor {
                serial: self.actors_made,
                host: self.host.clone(),
                process: entry.process.clone(),
                ancestors: entry.ancestors.clone(),
                context: *context,
                parent_user: entry.process.parent_uid.and_then(|uid| self.users.name(uid)),
                directory: self.paths.get(context.directory).cloned(),
                cgroup: self.cgroups.get(context.cgroup).cloned(),
                user: self.users.name(context.uid),
                effective_user: self.users.name(context.euid),
                login_user: self.users.name(context.login_uid),
                users: self.users.clone(),
            };
            let actor = Rc::new(actor.without_foreign_names());
            self.path_misses += u64::from(actor.has_path_miss());
            entry.actor.insert(actor).clone()
        })
    }

    /// Whether any event is waiting for its call's result.
    pub fn awaits_results(&self) -> bool {
        !self.pending.is_empty()
    }

    /// Emits the events whose results are overdue. Every record up to `now_ns` must have been
    /// accepted, or a result that is only waiting in the ring would be missed.
    pub fn expire(&mut self, now_ns: u64, emit: &mut impl FnMut(&Event)) {
        self.pending.expire(now_ns, emit);
    }

    /// The process table's logical time. Read it before taking a snapshot, and pass it to
    /// [`Self::merge`].
    pub fn mark(&self) -> u64 {
        self.table.mark()
    }

    /// Adds the processes of a snapshot that the table is missing. If the snapshot lists every
    /// process, pass `complete_since`: entries that are not in it and were unused since then are
    /// dropped.
    pub fn merge(&mut self, snapshot: Vec<Running>, complete_since: Option<u64>) {
        let mut by_audit_session = Default::default();
        self.table.merge(snapshot, complete_since, |process, context, ancestors| {
            let new = Newcomer { process, ancestors, context, users: &self.users };
            self.logins.adopt(new, &mut by_audit_session);
        });
        self.logins.keep(|leader| self.table.has(leader));
    }

    /// The processes in the table, in no particular order.
    pub fn processes(&self) -> impl Iterator<Item = &Process> {
        self.table.iter()
    }

    /// The current counters.
    pub fn statistics(&self) -> Statistics {
        Statistics {
            processes: self.table.len() as u64,
            process_evictions: self.table.evictions,
            process_misses: self.table.misses,
            path_misses: self.path_misses,
            results_missing: self.pending.unanswered,
            unreadable_records: self.unreadable_records,
        }
    }
}
