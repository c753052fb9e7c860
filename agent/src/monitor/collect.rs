//! Collects the running agent's counters for `status`, `latency`, `top` and the metrics page.

use std::sync::Arc;

use agent_base::clock::{self, SECOND_NS};
use agent_base::distribution::Distribution;
use agent_cluster::Cluster;
use agent_common::kind::Kind;
use agent_policy::model::Action;
use agent_sensor::{Error, HookState, host};
use agent_sinks::{ALERTS, Sink, Tally};

use super::latency::{HookTimes, KernelRuns, Report};
use super::metrics::{self, Health};
use super::status::{
    self, EventStatus, HookStatus, PoliciesStatus, RulesStatus, SinkStatus, Status,
};
use super::top;
use crate::enforce::{Mode, PolicyStatus};
use crate::gate::Gate;
use crate::instance::Instance;
use crate::instance::coverage::{self, Verdict};
use crate::instance::losses::{Account, Drops};
use crate::respond::holds::Holds;

impl Instance {
    pub fn status(&self) -> Result<Status, Error> {
        let accounts = self.accounts()?;
        let pipeline = &self.stream.pipeline;
        let event = |&Verdict { kind, coverage, .. }: &Verdict| {
            let Account { produced, delivered, allowlisted, filtered, drops } =
                accounts[kind as usize];
            let dropped = drops.total();
            let in_flight = produced.saturating_sub(delivered + dropped);
            EventStatus {
                event: kind.name().into(),
                coverage,
                produced,
                delivered,
                dropped,
                in_flight,
                dropped_by: drops,
                allowlisted,
                filtered,
            }
        };
        let unreported = Kind::ALL.iter().filter(|&&kind| {
            !pipeline.selection.reported.contains(kind)
                && !kind.is_only_an_alert()
                && !kind.is_of_agent()
        });
        let lost =
            unreported.map(|&kind| (kind.name().into(), accounts[kind as usize].drops.total()));
        let holds = Holds::load(&self.state_dir).inspect_err(|error| log::warn!("{error}"));
        Ok(Status {
            responses: holds.map(|it| it.status()).unwrap_or_default(),
            format_version: status::FORMAT_VERSION,
            ready: self.is_ready(),
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            uptime_seconds: self.uptime_ns() as f64 / SECOND_NS as f64,
            kernel: host::kernel_release(),
            scope: if self.follows_command { "command".into() } else { self.scope.to_string() },
            bpf_lsm: self.sensor.lsm.is_ok(),
            problems: [
                coverage::problems(&self.verdicts),
                self.limitations.clone(),
                self.rootkit_problems.clone(),
                self.reload_problem.iter().chain(&self.policy_problem).cloned().collect(),
                self.enforcer.iter().flat_map(|it| it.degradations()).collect(),
                self.enforcement_problems()?,
                self.cluster.iter().flat_map(Cluster::problems).collect(),
                self.gate_handle
                    .iter()
                    .flat_map(|it| it.reload_problems.clone())
                    .flatten()
                    .collect(),
                self.gate().map(Gate::problems).unwrap_or_default(),
            ]
            .concat(),
            rules: self.rules_status(&accounts),
            policies: self.policies_status(&accounts),
            gate: self.gate().map(Gate::status),
            containers: self.containers.status(),
            lookups_missed: pipeline.lookups.missed,
            hooks: self.hooks().map(hook_status).collect(),
            events: self
                .verdicts
                .iter()
                .filter(|it| pipeline.selection.reported.contains(it.kind))
                .map(event)
                .collect(),
            sinks: pipeline.outputs.sinks.iter().map(|sink| self.sink_status(sink)).collect(),
            lost_state_records: lost.filter(|&(_, count)| count > 0).collect(),
            enrichment: self.stream.pipeline.enricher.statistics(),
        })
    }

    fn rules_status(&self, accounts: &[Account; Kind::COUNT]) -> RulesStatus {
        let detector = &self.stream.pipeline.detector;
        let (rules, alerts) = (detector.rules(), self.alerts());
        let (active, skipped) = rules.counts();
        let needed =
            self.verdicts.iter().filter(|verdict| rules.needs.kinds.contains(verdict.kind));
        // Rules run before the sinks, so they have seen an event that a sink drops.
        let unseen = |kind: Kind| Drops { sink: 0, ..accounts[kind as usize].drops }.total();
        RulesStatus {
            hash: rules.digest.clone(),
            active,
            skipped,
            reloads: self.reloads,
            events: needed.map(|verdict| (verdict.kind.name().into(), verdict.coverage)).collect(),
            events_lost: rules.needs.kinds.iter().map(unseen).sum(),
            statistics: detector.statistics(),
            alerts_delivered: alerts.delivered,
            alerts_dropped: alerts.dropped,
        }
    }

    fn policies_status(&self, accounts: &[Account; Kind::COUNT]) -> Option<PoliciesStatus> {
        let (enforcer, seen) = (self.enforcer.as_ref()?, &self.stream.pipeline.violations);
        let (account, mode) = (accounts[Kind::Violation as usize], enforcer.mode());
        let with_counts = |policy: &PolicyStatus| {
            let [denied, audited] = seen.by_policy.get(&policy.name).copied().unwrap_or_default();
            let is_unsure = mode == Mode::BestEffort && policy.action == Action::Deny.name();
            let action = if is_unsure { mode.name().into() } else { policy.action.clone() };
            PolicyStatus { action, denied, audited, ..policy.clone() }
        };
        Some(PoliciesStatus {
            hash: enforcer.summary.digest.clone(),
            mode: mode.name().into(),
            mechanism: enforcer.summary.mechanism.name().into(),
            skipped: enforcer.skipped_checks(),
            pinned: enforcer.pinned.as_ref().is_some_and(|folder| folder.exists()),
            reloads: enforcer.reloads,
            list: enforcer.summary.policies.iter().map(with_counts).collect(),
            produced: account.produced,
            delivered: seen.delivered,
            dropped: account.drops.total(),
            in_flight: account.produced.saturating_sub(seen.delivered + account.drops.total()),
            unresolved: seen.unresolved,
        })
    }

    fn uptime_ns(&self) -> u64 {
        clock::monotonic_ns() - self.started_ns
    }

    fn sink_status(&self, sink: &Sink) -> SinkStatus {
        let reading = sink.stats();
        let by_event = |count: fn(Tally) -> u64| {
            self.stream
                .pipeline
                .selection
                .reported
                .iter()
                .map(|kind| (kind.name().into(), count(reading.tallies[kind as usize])))
                .collect()
        };
        SinkStatus {
            sink: sink.name.clone(),
            recording: sink.recording.as_ref().map(|it| it.display().to_string()),
            filtered: by_event(|tally| tally.filtered),
            delivered: by_event(|tally| tally.delivered),
            dropped: by_event(|tally| tally.dropped),
            alerts_delivered: reading.tallies[ALERTS].delivered,
            alerts_dropped: reading.tallies[ALERTS].dropped,
            in_flight: reading.tallies.iter().map(|tally| tally.queued).sum(),
            spool: reading.spool,
            failure: reading.failure,
        }
    }

    pub fn answer_metrics(&self, request: metrics::Request) {
        let (status, alerts) = (self.status().ok(), self.stream.pipeline.outputs.alert_counts);
        let snapshot = |status| {
            Some(Arc::new(metrics::Snapshot { status, latency: self.latency().ok()?, alerts }))
        };
        match request {
            metrics::Request::Health(reply) => {
                drop(reply.send(status.as_ref().map_or(Health::MapsUnreadable, Health::of)));
            }
            metrics::Request::Snapshot(reply) => drop(reply.send(status.and_then(snapshot))),
        }
    }

    pub fn top(&mut self) -> Result<top::Snapshot, Error> {
        let outputs = &mut self.stream.pipeline.outputs;
        let activity = outputs.activity.summarize(clock::monotonic_ns(), outputs.redactor.as_mut());
        Ok(top::Snapshot { status: self.status()?, latency: self.latency()?, activity })
    }

    pub fn latency(&self) -> Result<Report, Error> {
        let times = |state: &HookState| {
            let kernel = state.kernel_statistics();
            Ok(HookTimes {
                hook: state.hook.name().into(),
                attach: state.attach_point(),
                reported: self.sensor.run_times(state.hook, true)?,
                early: self.sensor.run_times(state.hook, false)?,
                kernel: KernelRuns { count: kernel.runs, total_ns: kernel.run_time_ns },
            })
        };
        let mut hook_to_sink = Distribution::default();
        self.stream
            .pipeline
            .outputs
            .sinks
            .iter()
            .for_each(|sink| hook_to_sink.add(&sink.stats().delay));
        Ok(Report {
            started_ns: self.started_ns,
            span_ns: self.uptime_ns(),
            timing_cost_ns: self.sensor.timing_cost_ns,
            hooks: self
                .hooks()
                .filter(|state| state.attached.is_some())
                .map(times)
                .collect::<Result<_, _>>()?,
            hook_to_sink: Some(hook_to_sink),
        })
    }
}

fn hook_status(state: &HookState) -> HookStatus {
    HookStatus {
        hook: state.hook.name().into(),
        attach: state.attach_point(),
        refused: state
            .refusals
            .iter()
            .map(|(mechanism, why)| (mechanism.name().into(), why.to_string()))
            .collect(),
        missed: state.kernel_statistics().missed,
    }
}
