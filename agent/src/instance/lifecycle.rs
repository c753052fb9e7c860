//! Puts the agent's own life in the stream: its start, its stop, its heartbeat and its changes.

use std::rc::Rc;

use agent_base::clock::{self, Offsets, SECOND_NS};
use agent_common::kind::Kind;
use agent_event::{Actor, Change, Detail, Level, Lifecycle, RuleInfo};

use super::Instance;
use crate::os::caller::Caller;
use crate::os::run_marks;

/// An alert's id, its title and its level.
type Alarm = (&'static str, &'static str, Level);

const STOPPED: Alarm = ("agent/stopped", "Agent stopped", Level::Medium);
const UNCLEAN: Alarm = ("agent/unclean-stop", "Agent was killed, or crashed", Level::High);
const WEAKENED: Alarm = ("agent/weakened", "Agent's protection weakened", Level::Medium);

/// Why the agent stops.
pub enum Stop {
    /// With its sender, unless that was a terminal.
    Signal(Option<Rc<Actor>>),
    CommandEnded,
    OutputClosed,
    Error,
}

impl Instance {
    /// All that is known of a process that has just signalled the agent, or asks it something.
    pub fn identify(&mut self, caller: &Caller) -> Rc<Actor> {
        // Its exec may still be in the ring.
        self.stream.catch_up();
        let (enricher, context) = (&self.stream.pipeline.enricher, caller.context());
        let known = enricher.actor_with_pid(caller.pid, self.pid_namespace, &context);
        known.unwrap_or_else(|| enricher.unseen_actor(caller.pid, caller.program(), &context))
    }

    /// Also tells of an unload since the last run.
    pub fn report_start(&mut self) {
        if let Some(unload) = run_marks::take_unload(&self.state_dir) {
            let (by, enricher) = (&unload.by, &self.stream.pipeline.enricher);
            let by = enricher.unseen_actor(by.pid, by.program(), &by.context());
            let weakened = vec!["pinned policies unloaded".into()];
            let lifecycle =
                Lifecycle { change: Some(Change::Unload), weakened, ..self.lifecycle() };
            let time_ns = unload.wall_ns.wrapping_sub(Offsets::now().monotonic) as u64;
            self.report_at(time_ns, (Kind::AgentChange, lifecycle), Some(&by), Some(WEAKENED));
        }
        let was_unclean = run_marks::note_start(&self.state_dir);
        let lifecycle = Lifecycle { was_unclean, ..self.lifecycle() };
        self.report((Kind::AgentStart, lifecycle), None, was_unclean.then_some(UNCLEAN));
    }

    pub fn report_heartbeat(&mut self) {
        self.report((Kind::AgentHeartbeat, self.lifecycle()), None, None);
    }

    /// `weakened` names each part of the change that may weaken protection.
    pub fn report_change(&mut self, change: Change, weakened: Vec<String>, by: Option<&Actor>) {
        let alarm = (!weakened.is_empty()).then_some(WEAKENED);
        let lifecycle = Lifecycle { change: Some(change), weakened, ..self.lifecycle() };
        self.report((Kind::AgentChange, lifecycle), by, alarm);
    }

    pub fn report_stop(&mut self, stop: &Stop) {
        let (reason, by, alarm) = match stop {
            Stop::Signal(by) => ("signal", by.as_deref(), Some(STOPPED)),
            Stop::CommandEnded => ("command_ended", None, None),
            Stop::OutputClosed => ("output_closed", None, None),
            Stop::Error => ("error", None, Some(STOPPED)),
        };
        let lifecycle = Lifecycle { reason: Some(reason), ..self.lifecycle() };
        self.report((Kind::AgentStop, lifecycle), by, alarm);
        run_marks::note_stop(&self.state_dir);
    }

    fn lifecycle(&self) -> Lifecycle {
        Lifecycle {
            is_ready: self.is_ready(),
            uptime_seconds: clock::monotonic_ns().saturating_sub(self.started_ns) / SECOND_NS,
            rules_hash: self.stream.pipeline.detector.rules().digest.clone(),
            policies_hash: self.enforcer.as_ref().map(|it| it.summary.digest.clone()),
            ..Lifecycle::default()
        }
    }

    fn report(&mut self, what: (Kind, Lifecycle), by: Option<&Actor>, alarm: Option<Alarm>) {
        self.report_at(clock::monotonic_ns(), what, by, alarm);
    }

    fn report_at(
        &mut self,
        time_ns: u64,
        what: (Kind, Lifecycle),
        by: Option<&Actor>,
        alarm: Option<Alarm>,
    ) {
        let rule = alarm.map(|(id, title, level)| RuleInfo {
            tags: vec!["attack.defense-evasion".into(), "attack.t1562.001".into()],
            ..RuleInfo::own(id.into(), title, level, RuleInfo::BUILTIN)
        });
        let what = (what.0, Detail::Lifecycle(what.1.into()));
        let event = self.stream.pipeline.enricher.lifecycle_event(what, time_ns, by);
        self.stream.pipeline.report_lifecycle(&event, rule);
    }
}
