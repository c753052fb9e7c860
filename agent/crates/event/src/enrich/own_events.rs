//! Builds the events that no ring record stands behind.

use std::rc::Rc;

use agent_common::kind::Kind;
use agent_common::records::{Context, Head, Header, Origin, ProcessKey};

use super::Enricher;
use crate::detail::Detail;
use crate::event::Event;
use crate::process::{Actor, Ancestors, Host, Process, Program};

impl Enricher {
    /// Builds an event that the agent itself raises, and that no process caused.
    pub fn own_event(&mut self, kind: Kind, time_ns: u64, detail: Detail) -> Event {
        let head = Head { header: Header { time_ns, ..Header::default() }, ..Head::default() };
        self.event_of(kind, &head, detail)
    }

    /// Builds an event that the agent itself raises about the process in `head`.
    pub fn event_of(&mut self, kind: Kind, head: &Head, detail: Detail) -> Event {
        self.assemble(kind, head, detail.into())
    }

    /// Builds an event about the agent itself, which `by` has caused.
    pub fn lifecycle_event(
        &mut self,
        (kind, detail): (Kind, Detail),
        time_ns: u64,
        by: Option<&Actor>,
    ) -> Event {
        let event = self.own_event(kind, time_ns, detail);
        let host = Host { agent_version: Some(env!("CARGO_PKG_VERSION")), ..(*self.host).clone() };
        self.actors_made += 1;
        let actor = by.unwrap_or(&event.actor).clone();
        let actor = Rc::new(Actor { serial: self.actors_made, host: host.into(), ..actor });
        Event { tid: actor.process.key.pid, actor, ..event }
    }

    /// The process that has, or has just had, this pid in that pid namespace or else in the host's.
    /// `context` stands in if it has caused no event.
    pub fn actor_with_pid(
        &self,
        pid: u32,
        namespace: Option<u32>,
        context: &Context,
    ) -> Option<Rc<Actor>> {
        let entry = self.table.latest(|process| match namespace {
            Some(namespace) => (process.vpid, process.pid_namespace) == (pid, namespace),
            None => process.key.pid == pid,
        })?;
        let described = || self.bare_actor(entry.process.clone(), entry.ancestors.clone(), context);
        Some(entry.actor.clone().unwrap_or_else(described))
    }

    /// A process that no hook has seen.
    pub fn unseen_actor(&self, pid: u32, program: Option<Program>, context: &Context) -> Rc<Actor> {
        let key = ProcessKey { pid, ..ProcessKey::default() };
        let process = self.table.describe(key, &Origin::default(), program.map(Rc::new));
        self.bare_actor(process.into(), Ancestors::default(), context)
    }

    /// Its serial is not its own, so only [`Self::lifecycle_event`] may take it.
    fn bare_actor(
        &self,
        process: Rc<Process>,
        ancestors: Ancestors,
        context: &Context,
    ) -> Rc<Actor> {
        Rc::new(Actor {
            serial: 0,
            host: self.host.clone(),
            process,
            ancestors,
            context: *context,
            directory: None,
            cgroup: None,
            parent_user: None,
            user: self.users.name(context.uid),
            effective_user: self.users.name(context.euid),
            login_user: self.users.name(context.login_uid),
            users: self.users.clone(),
        })
    }
}
