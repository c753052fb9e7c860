//! An event's whole way, from a ring record to the sinks. The steps stand in their order: decode,
//! enrich, look up, detect, redact, route.

pub mod activity;
mod dns_reads;
pub mod event_rates;
pub mod lookup;
pub mod outputs;
pub mod passwd;
pub mod selection;
pub mod stream;
mod violations;

use std::sync::Arc;

use agent_base::clock;
use agent_common::account::Account;
use agent_common::kind::{Kind, Kinds};
use agent_common::payloads::executable;
use agent_event::enrich::Enricher;
use agent_event::response::Trigger;
use agent_event::{Alert, Detail, Event, Host, Kill, Level, RuleInfo};
use agent_rules::{AlertHandler, Detector, RuleSet};
use agent_sinks::Sink;

use self::lookup::Lookups;
use self::outputs::Outputs;
use self::selection::Selection;
use self::violations::Violations;

pub struct Pipeline {
    pub enricher: Enricher,
    pub selection: Selection,
    pub lookups: Lookups,
    pub detector: Detector<Event>,
    pub violations: Violations,
    pub outputs: Outputs,
    /// The processes that have started to run a memfd, if the file gate is to scan those.
    pub memfd_runs: Option<Vec<(u32, Account)>>,
}

/// The parts that an enriched event goes through, borrowed apart from those that call back.
struct Steps<'a> {
    selection: &'a mut Selection,
    detector: &'a mut Detector<Event>,
    violations: &'a mut Violations,
    outputs: &'a mut Outputs,
    memfd_runs: &'a mut Option<Vec<(u32, Account)>>,
}

impl Pipeline {
    /// Decode and enrich: a record updates the process table, and becomes an event once its result
    /// is known. Returns the record's time.
    pub fn accept(&mut self, record: &[u8]) -> u64 {
        let (enricher, lookups, mut steps) = self.split();
        enricher.accept(record, &mut |event| steps.look_up(event, lookups))
    }
}

impl Steps<'_> {
    /// Look up: an event that a sink or a rule wants gets its digests and its container's name. If
    /// that takes I/O, the event waits, and goes on in [`Pipeline::release`].
    fn look_up(&mut self, event: &Event, lookups: &mut Lookups) {
        if let (Some(runs), Detail::Exec(exec)) = (&mut self.memfd_runs, &event.detail)
            && exec.traits & executable::MEMFD != 0
        {
            runs.push((event.actor.process.key.pid, exec.account));
        }
        let is_made = matches!(event.kind, Kind::StreamConnect | Kind::Login | Kind::Logout);
        self.submit(event, is_made, lookups);
        if let Some(other_half) = &event.other_half() {
            self.submit(other_half, true, lookups);
        }
    }

    /// `is_made` if no hook has counted the event.
    #[inline(always)]
    fn submit(&mut self, event: &Event, is_made: bool, lookups: &mut Lookups) {
        self.selection.counts[event.kind as usize].made += u64::from(is_made);
        if self.selection.admits(event, self.detector.rules().needs.kinds) {
            lookups.submit(event, &mut |event| self.detect(event));
        }
    }

    /// Detect: the rules see the event with its secrets. Its own line goes out before its alerts.
    fn detect(&mut self, event: &Event) {
        let Self { selection, detector, violations, outputs, .. } = self;
        outputs.activity.record_event(event);
        if event.kind == Kind::Violation {
            violations.take(event, detector, outputs);
        } else if let Some(malware) = event.malware() {
            // A file that was moved to the quarantine is never a mere repeat.
            let object = (malware.trigger, &malware.path, malware.is_denied, &malware.quarantined);
            detector.raise_external(Alert::once(malware.rule_info()), object, event, *outputs);
            detector.detect(event, *outputs);
        } else {
            if selection.reports(event) {
                redact_and_route(outputs, event);
            }
            detector.detect(event, *outputs);
        }
    }
}

impl AlertHandler<Event> for Outputs {
    fn alert(&mut self, event: &Event, alert: &Alert) {
        self.alert_counts.add(alert);
        self.activity.record_alert(event, alert);
        let redacted = self.redactor.as_mut().map(|redactor| redactor.redacted_alert(event));
        self.id.advance();
        let event = redacted.as_ref().unwrap_or(event);
        self.sinks.iter_mut().for_each(|sink| sink.alert(event, alert, &self.id));
    }

    fn kill(&mut self, event: &Event) -> Option<Kill> {
        Some(self.killer.as_mut()?.kill(&event.actor.process))
    }

    fn respond(&mut self, event: &Event, rule: &str, trigger: &Trigger) {
        self.trigger(&event.actor, rule, trigger);
    }
}

/// Redact and route: secrets are taken out, and every sink is offered the line under one id.
#[inline]
fn redact_and_route(outputs: &mut Outputs, event: &Event) {
    let redacted = outputs.redactor.as_mut().and_then(|redactor| redactor.redacted(event));
    outputs.id.advance();
    for (index, sink) in outputs.sinks.iter_mut().enumerate() {
        if let Some(Some(drop)) = outputs.drops.get_mut(index)
            && sink.takes(event.kind)
            && !event.kind.is_of_agent()
            && drop.matches(event)
        {
            sink.count_filtered(event.kind);
        } else {
            sink.event(redacted.as_deref().unwrap_or(event), &outputs.id);
        }
    }
}

impl Pipeline {
    pub fn new(
        host: Host,
        selection: Selection,
        lookups: Lookups,
        detector: Detector<Event>,
        outputs: Outputs,
    ) -> Self {
        let (enricher, violations) = (Enricher::new(host), Violations::default());
        let mut pipeline =
            Self { enricher, selection, lookups, detector, violations, outputs, memfd_runs: None };
        pipeline.name_programs();
        pipeline
    }

    /// The next event is the first that the new rules see.
    pub fn switch_rules(&mut self, rules: Arc<RuleSet>) {
        self.detector.switch_to(rules);
        self.name_programs();
    }

    fn name_programs(&mut self) {
        let names = &self.detector.rules().needs.programs;
        self.lookups.inventory.name_programs(names, &mut self.enricher.originals);
    }

    fn split(&mut self) -> (&mut Enricher, &mut Lookups, Steps<'_>) {
        let Self { enricher, selection, lookups, detector, violations, outputs, memfd_runs } = self;
        (enricher, lookups, Steps { selection, detector, violations, outputs, memfd_runs })
    }

    /// The events that are written, and those that rules need.
    pub fn needed(&self) -> Kinds {
        self.selection.reported.union(self.detector.rules().needs.kinds)
    }

    /// Takes an event that the agent has found itself, without a hook.
    pub fn accept_own(&mut self, event: &Event) {
        self.selection.counts[event.kind as usize].made += 1;
        let (_, lookups, mut steps) = self.split();
        steps.look_up(event, lookups);
    }

    /// Raises the alert that the kernel has made that many calls without running an enforcing hook.
    pub fn report_skipped_checks(&mut self, hook: &str, count: u64) {
        let detail = Detail::skipped_checks(hook, count);
        let event = self.enricher.own_event(Kind::SkippedCheck, clock::monotonic_ns(), detail);
        let (id, title) = ("agent/skipped-check".into(), "Policy check skipped");
        let rule = RuleInfo::own(id, title, Level::High, RuleInfo::BUILTIN);
        self.detector.raise_external(Alert::once(rule), hook, &event, &mut self.outputs);
    }

    /// Writes an event about the agent itself, and then its alert. No rule or allowlist can hide them.
    pub fn report_lifecycle(&mut self, event: &Event, rule: Option<RuleInfo>) {
        self.selection.counts[event.kind as usize].made += 1;
        redact_and_route(&mut self.outputs, event);
        if let Some(rule) = rule {
            self.detector.raise_external(
                Alert::once(rule),
                event.actor.serial,
                event,
                &mut self.outputs,
            );
        }
        self.outputs.sinks.iter_mut().for_each(Sink::flush);
    }

    /// Sends on the events whose results are overdue at that time, without them.
    pub fn expire(&mut self, now_ns: u64) {
        let (enricher, lookups, mut steps) = self.split();
        enricher.expire(now_ns, &mut |event| steps.look_up(event, lookups));
    }

    /// Sends on the events whose look-ups are done or overdue.
    pub fn release(&mut self, now_ns: u64) {
        self.lookups.inventory.update(now_ns, &mut self.enricher.originals);
        let (_, lookups, mut steps) = self.split();
        lookups.release(now_ns, &mut |event| steps.detect(event));
    }

    /// Raises or drops the audits that wait for a signature check. `is_final` if none is under way.
    pub fn settle_unchecked(&mut self, is_final: bool) {
        self.violations.settle(is_final, &mut self.detector, &mut self.outputs);
    }

    /// Writes out whatever is held: events, and the counts of repeated alerts.
    pub fn finish(&mut self) {
        self.expire(u64::MAX);
        let (_, lookups, mut steps) = self.split();
        lookups.finish(&mut |event| steps.detect(event));
        self.settle_unchecked(true);
        self.detector.end_repeats(u64::MAX, &mut self.outputs);
        self.outputs.finish();
    }
}
