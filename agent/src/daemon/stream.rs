//! Moves records from the ring, through the enricher, to the sinks.

use agent_common::kind::{Kind, Kinds};
use aya::maps::{MapData, RingBuf};

use super::passwd::Passwd;
use crate::clock::{self, Offsets};
use crate::enrich::Enricher;
use crate::event::{Event, Outcome};
use crate::sink::Sink;

/// The most records to take before signals and questions get their turn.
const RECORDS_PER_ROUND: usize = 4096;

/// Decides where a whole event goes.
pub struct Router {
    pub wanted: Kinds,
    pub sinks: Vec<Sink>,
    /// The agent's pid as the hooks see it.
    pub own_pid: u32,
    /// While the self-test runs: the kind and outcome of each event of the agent's children.
    pub canary_events: Option<Vec<(Kind, Outcome)>>,
    /// By kind: events of the agent itself, its canary and kernel threads, which aren't reported.
    pub withheld: [u64; Kind::COUNT],
}

impl Router {
    fn route(&mut self, event: &Event) {
        let is_own_child =
            || event.actor.parent().is_some_and(|parent| parent.key.pid == self.own_pid);
        let canary = self.canary_events.as_mut().filter(|_| is_own_child());
        let is_canary = canary.map(|events| events.push((event.kind, event.outcome))).is_some();
        if is_canary || event.kernel_thread || event.actor.process.key.pid == self.own_pid {
            self.withheld[event.kind as usize] += 1;
        } else if self.wanted.contains(event.kind) {
            self.sinks.iter_mut().for_each(|sink| sink.event(event));
        }
    }
}

pub struct Stream {
    pub ring: RingBuf<MapData>,
    pub enricher: Enricher,
    pub router: Router,
    passwd: Passwd,
}

impl Stream {
    pub fn new(ring: RingBuf<MapData>, enricher: Enricher, router: Router) -> Self {
        Self { ring, enricher, router, passwd: Passwd::default() }
    }

    /// Takes one round of records. True if that has caught up with the time `until_ns`.
    pub fn pump(&mut self, until_ns: u64) -> bool {
        let now_ns = clock::monotonic_ns();
        self.enricher.set_clocks(Offsets::now());
        if let Some(users) = self.passwd.if_changed() {
            self.enricher.users = users;
        }
        let emit = &mut |event: &Event| self.router.route(event);
        let mut read_up_to_ns = 0;
        let emptied = (0..RECORDS_PER_ROUND).any(|_| {
            let Some(record) = self.ring.next() else { return true };
            read_up_to_ns = read_up_to_ns.max(self.enricher.accept(&record, emit));
            false
        });
        if self.enricher.awaits_results() {
            self.enricher.expire(if emptied { now_ns } else { read_up_to_ns }, emit);
        }
        self.router.sinks.iter_mut().for_each(Sink::flush);
        emptied || read_up_to_ns > until_ns
    }

    /// Takes every record that is in the ring now, however fast more arrive.
    pub fn catch_up(&mut self) {
        let now_ns = clock::monotonic_ns();
        while !self.pump(now_ns) {}
    }

    /// Catches up, and gives up on results that haven't come.
    pub fn drain(&mut self) {
        self.catch_up();
        self.enricher.expire(u64::MAX, &mut |event| self.router.route(event));
        self.router.sinks.iter_mut().for_each(Sink::finish);
    }
}
