//! Decides where a whole event goes.

use agent_common::kind::{Kind, Kinds};
use agent_common::records::flag;

use crate::event::{Event, Outcome};
use crate::lookup::Lookups;
use crate::pattern::Watches;
use crate::sensor::Request;
use crate::sink::Sink;

/// What corrects the kernel's count of the events of one kind.
#[derive(Clone, Copy, Default)]
pub struct Counts {
    /// Never asked for: the agent's own, its canary's, kernel threads' exits, and paths that only
    /// the kernel's rough filter took for a match.
    pub withheld: u64,
    /// Execs and exits, which reach the agent even for an allowlisted process.
    pub allowlisted: u64,
    /// Found by the agent, not by a hook.
    pub made: u64,
}

pub struct Router {
    pub wanted: Kinds,
    watches: Watches,
    pub lookups: Lookups,
    pub sinks: Vec<Sink>,
    /// The agent's pid as the hooks see it.
    own_pid: u32,
    /// While the self-test runs: the kind and outcome of each event of the agent's children.
    pub canary_events: Option<Vec<(Kind, Outcome)>>,
    /// By kind.
    pub counts: [Counts; Kind::COUNT],
    pub saw_module_load: bool,
}

fn write(sinks: &mut [Sink]) -> impl FnMut(&Event) {
    |event| sinks.iter_mut().for_each(|sink| sink.event(event))
}

impl Router {
    pub fn new(request: &Request, sinks: Vec<Sink>, lookups: Lookups, own_pid: u32) -> Self {
        Self {
            wanted: request.events,
            watches: request.watches.clone(),
            lookups,
            sinks,
            own_pid,
            canary_events: None,
            counts: [Counts::default(); Kind::COUNT],
            saw_module_load: false,
        }
    }

    pub fn route(&mut self, event: &Event) {
        let is_own_child =
            || event.actor.parent().is_some_and(|parent| parent.key.pid == self.own_pid);
        let canary = self.canary_events.as_mut().filter(|_| is_own_child());
        let is_canary = canary.map(|events| events.push((event.kind, event.outcome))).is_some();
        let is_own = is_canary || event.actor.process.key.pid == self.own_pid;
        self.saw_module_load |= event.kind == Kind::ModuleLoad;
        let counts = &mut self.counts[event.kind as usize];
        if is_own || event.flags & flag::KERNEL_THREAD != 0 || !self.watches.admit(event) {
            counts.withheld += 1;
        } else if event.flags & flag::ALLOWLISTED != 0 {
            counts.allowlisted += 1;
        } else if self.wanted.contains(event.kind) {
            self.lookups.pass(event, &mut write(&mut self.sinks));
        }
    }

    pub fn route_own(&mut self, event: &Event) {
        self.counts[event.kind as usize].made += 1;
        self.route(event);
    }

    /// Writes the events whose look-ups are done or overdue.
    pub fn release(&mut self, now_ns: u64) {
        self.lookups.release(now_ns, &mut write(&mut self.sinks));
    }

    pub fn finish_lookups(&mut self) {
        self.lookups.finish(&mut write(&mut self.sinks));
    }
}
