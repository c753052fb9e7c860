//! What `agent status` reports. `--json` prints these structs as they are.

use std::collections::BTreeMap;
use std::fmt;

use agent_base::Problem;
use agent_base::table::Table;
use agent_event::enrich::Statistics;
use agent_sinks::SpoolStatus;
use serde::{Deserialize, Serialize};

use crate::enforce::PolicyStatus;
use crate::instance::coverage::Coverage;
use crate::instance::losses::Drops;
use crate::respond::holds::HoldStatus;
use crate::{containers, gate};

pub const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct Status {
    pub format_version: u32,
    /// Every event that was asked for, or that a rule needs, can be seen, and every policy holds.
    pub ready: bool,
    pub version: String,
    pub pid: u32,
    pub uptime_seconds: f64,
    pub kernel: String,
    /// `host` or `command`.
    pub scope: String,
    /// Whether LSM programs were seen to run.
    pub bpf_lsm: bool,
    pub problems: Vec<Problem>,
    pub hooks: Vec<HookStatus>,
    pub events: Vec<EventStatus>,
    pub rules: RulesStatus,
    /// Null without `--policy`.
    pub policies: Option<PoliciesStatus>,
    /// Null without `--trust`, `--on-access` or `--scan`.
    pub gate: Option<gate::Status>,
    pub sinks: Vec<SinkStatus>,
    /// What is frozen or isolated.
    #[serde(default)]
    pub responses: Vec<HoldStatus>,
    /// By kind: lost records that aren't reported as events, but that enrichment or rules need.
    pub lost_state_records: BTreeMap<String, u64>,
    pub enrichment: Statistics,
    /// Events that were written without the result of a look-up that was started for them.
    pub lookups_missed: u64,
    pub containers: containers::Status,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct HookStatus {
    pub hook: String,
    /// As in `lsm:socket_connect`; null if the hook was refused.
    pub attach: Option<String>,
    /// By attach mechanism, such as `lsm`: why the attempt to use it failed.
    pub refused: BTreeMap<String, String>,
    /// Calls that the kernel skipped.
    pub missed: u64,
}

/// `produced = delivered + dropped + in_flight`. With several sinks, the counts are those of the
/// sink that lost most.
#[derive(Debug, Serialize, Deserialize)]
pub struct EventStatus {
    pub event: String,
    pub coverage: Coverage,
    pub produced: u64,
    pub delivered: u64,
    pub dropped: u64,
    pub in_flight: u64,
    pub dropped_by: Drops,
    /// Left out by an allowlist, and not counted as produced.
    pub allowlisted: u64,
    /// Left out as routine or by the sink's `drop`, and not counted as produced.
    #[serde(default)]
    pub filtered: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct SinkStatus {
    pub sink: String,
    /// The file that it writes JSON to, if any.
    pub recording: Option<String>,
    pub failure: Option<String>,
    /// By event.
    pub delivered: BTreeMap<String, u64>,
    pub dropped: BTreeMap<String, u64>,
    /// Left out by its `drop`.
    #[serde(default)]
    pub filtered: BTreeMap<String, u64>,
    pub alerts_delivered: u64,
    pub alerts_dropped: u64,
    /// Events and alerts of this run that wait in its queue or its spool.
    #[serde(default)]
    pub in_flight: u64,
    /// Null unless it is a network sink.
    pub spool: Option<SpoolStatus>,
}

#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct RulesStatus {
    /// SHA-256 over the text of the rules in force, as `agent rules list --json` gives it.
    pub hash: String,
    pub active: usize,
    pub skipped: usize,
    pub reloads: u64,
    /// The events that the rules need.
    pub events: BTreeMap<String, Coverage>,
    /// Events of those kinds that were lost before the rules saw them.
    pub events_lost: u64,
    #[serde(flatten)]
    pub statistics: agent_rules::Statistics,
    /// With several sinks, this and `alerts_dropped` are those of the sink that lost most.
    pub alerts_delivered: u64,
    pub alerts_dropped: u64,
}

/// `produced = delivered + dropped + in_flight`, for violations on their way to becoming alerts.
#[derive(Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct PoliciesStatus {
    /// SHA-256 over the text of the policies in force.
    pub hash: String,
    /// `enforcing` if any policy denies, or `best-effort` if that can't be promised. Else `auditing`.
    pub mode: String,
    /// `lsm`, `fmod_ret` or `kprobe`.
    #[serde(default)]
    pub mechanism: String,
    /// Calls that the kernel allowed without running their `fmod_ret` program.
    #[serde(default)]
    pub skipped: u64,
    /// Whether the policies stay in force after the agent exits.
    pub pinned: bool,
    pub reloads: u64,
    pub list: Vec<PolicyStatus>,
    pub produced: u64,
    pub delivered: u64,
    pub dropped: u64,
    pub in_flight: u64,
    /// Delivered violations whose path couldn't be resolved.
    pub unresolved: u64,
}

impl Status {
    /// Includes the records that couldn't be decoded.
    pub fn total_lost_state_records(&self) -> u64 {
        self.lost_state_records.values().sum::<u64>() + self.enrichment.unreadable_records
    }
}

impl fmt::Display for PoliciesStatus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            hash,
            mode,
            mechanism,
            skipped,
            pinned,
            reloads,
            list,
            produced,
            delivered,
            dropped,
            unresolved,
            ..
        } = self;
        let mut table = Table::new(3, &["Policy", "Mode", "Action", "Rules", "Denied", "Audited"]);
        for PolicyStatus { name, mode, action, rules, denied, audited } in list {
            let numbers = [*rules as u64, *denied, *audited].map(|it| it.to_string());
            table.push([name, mode, action].into_iter().cloned().chain(numbers).collect());
        }
        let pinned = if *pinned { "pinned" } else { "not pinned" };
        writeln!(
            out,
            "{}Policies: {mode}, {pinned}, {reloads} reloads, hash {hash:.12}, by {mechanism}",
            table.plain()
        )?;
        writeln!(
            out,
            "Violations: {produced} produced, {delivered} delivered, {dropped} dropped, {unresolved} unresolved, {skipped} checks skipped"
        )
    }
}

impl fmt::Display for RulesStatus {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self {
            hash,
            active,
            skipped,
            reloads,
            events_lost,
            alerts_delivered,
            alerts_dropped,
            ..
        } = self;
        let agent_rules::Statistics { matches, folded, kills, failed_kills, correlation_evictions } =
            self.statistics;
        writeln!(
            out,
            "Rules: {active} active, {skipped} skipped, {reloads} reloads, hash {hash:.12}"
        )?;
        writeln!(
            out,
            "Alerts: {matches} matches, {folded} folded, {alerts_delivered} delivered, {alerts_dropped} dropped, {kills} kills, {failed_kills} failed kills"
        )?;
        writeln!(
            out,
            "Unseen by rules: {events_lost} events lost, {correlation_evictions} forgotten by correlations"
        )
    }
}

impl fmt::Display for Status {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let state = if self.ready { "ready" } else { "NOT READY" };
        let Self { version, pid, uptime_seconds, kernel, scope, .. } = self;
        writeln!(
            out,
            "agent {version}: {state}, pid {pid}, up {uptime_seconds:.0} s, watching the {scope}"
        )?;
        writeln!(
            out,
            "Linux {kernel}, BPF LSM {}",
            if self.bpf_lsm { "active" } else { "not in use" }
        )?;
        self.problems.iter().try_for_each(|problem| writeln!(out, "Problem: {problem}"))?;

        for HoldStatus { target, frozen, isolated, since, processes, .. } in &self.responses {
            let state = match (frozen, isolated) {
                (true, true) => "frozen and isolated",
                (true, false) => "frozen",
                (false, true) => "isolated",
                (false, false) => "NOT IN FORCE",
            };
            writeln!(out, "Response: {target}, {state}, since {since}, processes: {processes}")?;
        }

        let mut events = Table::new(
            2,
            &[
                "Event",
                "Coverage",
                "Produced",
                "Delivered",
                "Dropped",
                "In flight",
                "Allowlisted",
                "Filtered",
            ],
        );
        for event in &self.events {
            let words = [event.event.clone(), format!("{:?}", event.coverage).to_lowercase()];
            let numbers = [
                event.produced,
                event.delivered,
                event.dropped,
                event.in_flight,
                event.allowlisted,
                event.filtered,
            ]
            .map(|n| n.to_string());
            events.push(words.into_iter().chain(numbers).collect());
        }
        let mut hooks = Table::new(2, &["Hook", "Attached to", "Missed"]);
        for hook in &self.hooks {
            hooks.push(vec![
                hook.hook.clone(),
                hook.attach.clone().unwrap_or("REFUSED".into()),
                hook.missed.to_string(),
            ]);
        }
        let mut sinks = Table::new(
            2,
            &["Sink", "State", "Delivered", "Dropped", "In flight", "Spooled bytes", "Filtered"],
        );
        for sink in &self.sinks {
            let [delivered, dropped] =
                [(&sink.delivered, sink.alerts_delivered), (&sink.dropped, sink.alerts_dropped)]
                    .map(|(events, alerts)| (events.values().sum::<u64>() + alerts).to_string());
            sinks.push(vec![
                sink.sink.clone(),
                sink.failure.clone().unwrap_or("writing".into()),
                delivered,
                dropped,
                sink.in_flight.to_string(),
                sink.spool.as_ref().map_or("-".into(), |spool| spool.bytes.to_string()),
                sink.filtered.values().sum::<u64>().to_string(),
            ]);
        }
        write!(out, "\n{}\n{}\n{}", events.plain(), hooks.plain(), sinks.plain())?;
        for SinkStatus { sink, spool, .. } in &self.sinks {
            if let Some(SpoolStatus { set_aside, set_aside_file: Some(file), .. }) = spool {
                writeln!(out, "Refused by {sink}: {set_aside} set aside in {file}")?;
            }
        }
        self.policies.iter().try_for_each(|policies| write!(out, "\n{policies}"))?;
        self.gate.iter().try_for_each(|gate| write!(out, "\n{gate}"))?;
        write!(out, "\n{}\n{}", self.containers, self.rules)?;

        let cache = &self.enrichment;
        let lost_records = self.total_lost_state_records();
        writeln!(out, "Processes: {} known, {} evicted", cache.processes, cache.process_evictions)?;
        writeln!(
            out,
            "Gaps: {} cache misses, {} results missing, {} look-ups missed, {lost_records} state records lost",
            cache.process_misses + cache.path_misses,
            cache.results_missing,
            self.lookups_missed,
        )
    }
}
