//! The metrics. Users' dashboards depend on their names and labels, so those must not change.
//!
//! A label's values come from the agent's own tables or from its configuration, and never from a
//! process, a container or a pod, so a workload can't add a series.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, fs};

use agent_base::clock;
use agent_event::LEVELS;
use agent_sinks::SpoolStatus;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;

use super::gate;
use super::page::{self, Page, by, one, seconds};
use super::request::Snapshot;
use crate::instance::coverage::Coverage;
use crate::instance::losses::Drops;
use crate::monitor::latency::Report;
use crate::monitor::status::{PoliciesStatus, RulesStatus, SinkStatus, Status};
use crate::pipeline::activity::AlertCounts;

/// Powers of two, from 128 ns to 17 ms.
const HOOK_BUCKETS: [u32; 14] = [7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 18, 20, 22, 24];
/// Powers of two, from 1 ms to 69 s.
const DELIVERY_BUCKETS: [u32; 11] = [20, 22, 24, 25, 26, 27, 28, 30, 32, 34, 36];

/// The highest `produced` count so far, by event. The count in `Status` falls when an event is
/// filtered out late, and Prometheus would take a falling counter for a restart.
pub type MaxProduced = BTreeMap<String, u64>;

/// The body of `/metrics`.
pub fn render(snapshot: Arc<Snapshot>, produced: &mut MaxProduced) -> Result<String, fmt::Error> {
    for event in &snapshot.status.events {
        let max = produced.entry(event.event.clone()).or_default();
        *max = event.produced.max(*max);
    }
    page::encode(Scrape(snapshot, produced.clone()))
}

#[derive(Debug)]
struct Scrape(Arc<Snapshot>, MaxProduced);

impl Collector for Scrape {
    fn encode(&self, encoder: DescriptorEncoder) -> fmt::Result {
        let (Snapshot { status, latency, alerts }, page) = (&*self.0, &mut Page(encoder));
        write_agent(page, status)?;
        write_hooks(page, status, latency)?;
        write_events(page, status, &self.1)?;
        write_rules(page, &status.rules, alerts)?;
        status.policies.iter().try_for_each(|policies| write_policies(page, policies))?;
        status.gate.iter().try_for_each(|status| gate::write(page, status))?;
        write_sinks(page, &status.sinks)?;
        write_enrichment(page, status)?;
        write_process(page, status)
    }
}

#[rustfmt::skip]
fn write_agent(page: &mut Page, status: &Status) -> fmt::Result {
    let Status { version, kernel, scope, .. } = status;
    page.gauge("agent_info", "The agent's version, the kernel's release, and what is watched.",
        [([("version", &**version), ("kernel", kernel), ("scope", scope)], 1)])?;
    page.gauge("agent_ready", "1 if every needed event can be seen and every policy holds.",
        one(u64::from(status.ready)))?;
    page.gauge("agent_problems", "Problems that `agent status` lists, such as a failed reload.",
        one(status.problems.len()))?;
    page.gauge("agent_bpf_lsm_active", "1 if LSM programs were seen to run.",
        one(u64::from(status.bpf_lsm)))
}

#[rustfmt::skip]
fn write_hooks(page: &mut Page, status: &Status, latency: &Report) -> fmt::Result {
    page.gauge("agent_hook_attached", "1 if the hook is attached, and 0 if it was refused.",
        by("hook", status.hooks.iter().map(|it| (&*it.hook, it.attach.is_some().into()))))?;
    page.counter("agent_hook_missed_calls_total", "Calls that the kernel skipped.",
        by("hook", status.hooks.iter().map(|it| (&*it.hook, it.missed))))?;
    let durations = latency.hooks.iter().flat_map(|it| {
        [("reported", &it.reported), ("early", &it.early)]
            .map(|(call, durations)| ([("hook", &*it.hook), ("call", call)], durations))
    });
    page.histogram("agent_hook_duration_seconds",
        "Time in a hook, for the calls that reported and for those that left early.",
        &HOOK_BUCKETS, durations)?;
    let Some(delay) = &latency.hook_to_sink else { return Ok(()) };
    page.histogram("agent_delivery_delay_seconds", "Time from a hook until a sink had written.",
        &DELIVERY_BUCKETS, one(delay))
}

#[rustfmt::skip]
fn write_events(page: &mut Page, status: &Status, produced: &MaxProduced) -> fmt::Result {
    let mut needed = status.rules.events.clone();
    needed.extend(status.events.iter().map(|it| (it.event.clone(), it.coverage)));
    page.gauge("agent_event_visible", "1 if an event that is written, or that rules need, can be seen.",
        by("event", needed.iter().map(|(name, it)| (&**name, (*it != Coverage::Unavailable).into()))))?;
    page.counter("agent_events_total", "Events that were produced, lost ones included.",
        by("event", produced.iter().map(|(event, &count)| (&**event, count))))?;
    let dropped = status.events.iter().flat_map(|it| {
        let Drops { ring_full, no_space, rate_limit, malformed, sink } = it.dropped_by;
        let causes = [
            ("ring_full", ring_full),
            ("no_space", no_space),
            ("rate_limit", rate_limit),
            ("malformed", malformed),
            ("sink", sink),
        ];
        causes.map(|(cause, count)| ([("event", &*it.event), ("cause", cause)], count))
    });
    page.counter("agent_events_dropped_total", "Events that were lost.", dropped)?;
    page.counter("agent_events_allowlisted_total", "Events that an allowlist left out.",
        by("event", status.events.iter().map(|it| (&*it.event, it.allowlisted))))?;
    page.counter("agent_events_filtered_total", "Events that were left out as routine, or by a sink's `drop`.",
        by("event", status.events.iter().map(|it| (&*it.event, it.filtered))))?;
    page.gauge("agent_events_in_flight", "Events that are neither written nor lost yet.",
        one(status.events.iter().map(|it| it.in_flight).sum::<u64>()))?;
    page.counter("agent_state_records_dropped_total",
        "Lost records that aren't written as events, but that rules or enrichment need.",
        one(status.total_lost_state_records()))
}

#[rustfmt::skip]
fn write_rules(page: &mut Page, rules: &RulesStatus, alerts: &AlertCounts) -> fmt::Result {
    let counts = &rules.statistics;
    page.gauge("agent_rules_info", "SHA-256 over the rules in force.",
        by("hash", [(&*rules.hash, 1)]))?;
    page.gauge("agent_rules", "Loaded rules.",
        by("state", [("active", rules.active as u64), ("skipped", rules.skipped as u64)]))?;
    page.counter("agent_rule_reloads_total", "Successful reloads of the rules.",
        one(rules.reloads))?;
    page.counter("agent_alerts_total", "Matches of rules and policies, folded repeats included.",
        by("level", LEVELS.iter().map(|level| level.as_str()).zip(alerts.0)))?;
    page.counter("agent_kills_total", "Processes that a rule was to kill.",
        by("result", [("killed", counts.kills), ("failed", counts.failed_kills)]))?;
    page.counter("agent_correlation_evictions_total", "Events that correlations had no room for.",
        one(counts.correlation_evictions))
}

#[rustfmt::skip]
fn write_policies(page: &mut Page, policies: &PoliciesStatus) -> fmt::Result {
    page.gauge("agent_policies_info", "SHA-256 over the policies in force, and whether any denies.",
        [([("hash", &*policies.hash), ("mode", &policies.mode)], 1)])?;
    page.gauge("agent_policies_pinned", "1 if the policies outlast the agent.",
        one(u64::from(policies.pinned)))?;
    page.counter("agent_policy_reloads_total", "Successful reloads of the policies.",
        one(policies.reloads))?;
    let violations = policies.list.iter().flat_map(|it| {
        [("denied", it.denied), ("audited", it.audited)]
            .map(|(action, count)| ([("policy", &*it.name), ("action", action)], count))
    });
    page.counter("agent_policy_violations_total", "Actions that a policy denied or audited.",
        violations)?;
    page.counter("agent_policy_checks_skipped_total", "Calls that the kernel allowed without a check.",
        one(policies.skipped))?;
    page.counter("agent_policy_violations_dropped_total", "Violations whose report was lost.",
        one(policies.dropped))
}

#[rustfmt::skip]
fn write_sinks(page: &mut Page, sinks: &[SinkStatus]) -> fmt::Result {
    let each = |value: fn(&SinkStatus) -> u64| {
        by("sink", sinks.iter().map(move |it| (&*it.sink, value(it))))
    };
    page.gauge("agent_sink_up", "0 while the sink can't write.",
        each(|it| it.failure.is_none().into()))?;
    page.counter("agent_sink_events_delivered_total", "Events that the sink has written.",
        each(|it| it.delivered.values().sum()))?;
    page.counter("agent_sink_events_dropped_total", "Events that the sink has lost.",
        each(|it| it.dropped.values().sum()))?;
    page.counter("agent_sink_alerts_delivered_total", "Alerts that the sink has written.",
        each(|it| it.alerts_delivered))?;
    page.counter("agent_sink_alerts_dropped_total", "Alerts that the sink has lost.",
        each(|it| it.alerts_dropped))?;
    page.gauge("agent_sink_in_flight", "Events and alerts of this run that wait for the sink.",
        each(|it| it.in_flight))?;

    let each = |value: fn(&SpoolStatus) -> u64| {
        by("sink", sinks.iter().filter_map(move |it| Some((&*it.sink, value(it.spool.as_ref()?)))))
    };
    page.gauge("agent_spool_bytes", "What waits on disk for a network sink.", each(|it| it.bytes))?;
    page.gauge("agent_spool_max_bytes", "The spool's cap.", each(|it| it.max_bytes))?;
    page.counter("agent_spool_retries_total", "Attempts to send that failed.",
        each(|it| it.retries))?;
    page.counter("agent_spool_recovered_total", "Lines of earlier runs that were delivered.",
        each(|it| it.recovered))?;
    page.counter("agent_spool_discarded_total", "Lines of earlier runs, damaged or refused.",
        each(|it| it.discarded))?;
    page.counter("agent_spool_set_aside_total", "Refused lines that were kept in a file.",
        each(|it| it.set_aside))
}

#[rustfmt::skip]
fn write_enrichment(page: &mut Page, status: &Status) -> fmt::Result {
    let (cache, containers) = (&status.enrichment, &status.containers);
    page.gauge("agent_cache_entries", "Processes and containers that the agent remembers.",
        by("cache", [("process", cache.processes), ("container", containers.known as u64)]))?;
    page.counter("agent_cache_evictions_total", "Entries that a full cache has given up.",
        by("cache", [("process", cache.process_evictions), ("container", containers.evictions)]))?;
    let misses = [
        ("process", cache.process_misses),
        ("path", cache.path_misses),
        ("result", cache.results_missing),
        ("lookup", status.lookups_missed),
    ];
    page.counter("agent_enrichment_misses_total", "Times that an event went out without a detail.",
        by("detail", misses))?;
    page.gauge("agent_containers_uncovered", "Containers that may lack their policy.",
        by("cause", [("incomplete", containers.incomplete as u64), ("refused", containers.refused as u64)]))
}

/// The `process_` names are those that Prometheus's client libraries use.
#[rustfmt::skip]
fn write_process(page: &mut Page, status: &Status) -> fmt::Result {
    page.counter("process_cpu_seconds_total", "CPU time of the agent, without that of its hooks.",
        one(seconds(clock::cpu_ns())))?;
    page.gauge("agent_uptime_seconds", "Time since the agent started.", one(status.uptime_seconds))?;
    let sizes = fs::read_to_string("/proc/self/statm").unwrap_or_default();
    let Some(Ok(pages)) = sizes.split(' ').nth(1).map(str::parse::<usize>) else { return Ok(()) };
    page.gauge("process_resident_memory_bytes", "Resident memory, mapped files included.",
        one(pages * rustix::param::page_size()))
}
