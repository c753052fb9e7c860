//! Accounts for every record and alert: delivered, or lost at a place that can be named.

use agent_common::kind::Kind;
use agent_common::settings::Counters;
use agent_sensor::Error;
use agent_sinks::{ALERTS, Sink, SinkStats, Tally};
use serde::{Deserialize, Serialize};

use super::Instance;
use crate::gate::Gate;

/// Lost records, by where they were lost.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Drops {
    pub ring_full: u64,
    pub no_space: u64,
    pub rate_limit: u64,
    pub malformed: u64,
    pub sink: u64,
}

impl Drops {
    pub fn total(&self) -> u64 {
        self.ring_full + self.no_space + self.rate_limit + self.malformed + self.sink
    }
}

/// What became of the records of one kind.
#[derive(Clone, Copy)]
pub struct Account {
    pub produced: u64,
    pub delivered: u64,
    pub allowlisted: u64,
    pub filtered: u64,
    pub drops: Drops,
}

impl Instance {
    /// Indexed by kind.
    pub fn accounts(&self) -> Result<[Account; Kind::COUNT], Error> {
        // Read the sinks first, so that they can't be ahead of the kernel's count.
        let sinks: Vec<_> = self.stream.pipeline.outputs.sinks.iter().map(Sink::tallies).collect();
        let counters = self.sensor.counters()?;
        Ok(std::array::from_fn(|kind| {
            let Counters { produced, ring_full, no_space, rate_limited, allowlisted } =
                counters[kind];
            let counts = self.stream.pipeline.selection.counts[kind];
            let (inherited, inherited_lost) = if kind == Kind::Violation as usize {
                self.stream.pipeline.violations.inherited
            } else {
                (0, 0)
            };
            let withdrawn = if kind == Kind::Violation as usize {
                self.stream.pipeline.violations.withdrawn
            } else {
                0
            };
            let worst = worst(sinks.iter().map(|tallies| tallies[kind]));
            let filtered = counts.routine + worst.filtered;
            Account {
                filtered,
                produced: (produced + counts.made + inherited)
                    .saturating_sub(counts.withheld + counts.allowlisted + withdrawn + filtered),
                allowlisted: allowlisted + counts.allowlisted,
                delivered: worst.delivered,
                drops: Drops {
                    ring_full: ring_full + inherited_lost,
                    no_space,
                    rate_limit: rate_limited,
                    malformed: self.stream.pipeline.enricher.malformed[kind],
                    sink: worst.dropped,
                },
            }
        }))
    }

    /// What became of the alerts, in the sink that lost most.
    pub fn alerts(&self) -> Tally {
        worst(self.stream.pipeline.outputs.sinks.iter().map(|sink| sink.tallies()[ALERTS]))
    }

    /// Each place where lines can be lost, always in the same order: its count, and what to do.
    pub fn causes_of_loss(&self, accounts: &[Account]) -> Vec<(u64, String)> {
        let sum = |count: fn(Drops) -> u64| accounts.iter().map(|it| count(it.drops)).sum();
        let before_sinks = [
            (
                sum(|it| it.ring_full),
                "the ring was full, so raise --ring-size or report fewer --events",
            ),
            (
                sum(|it| it.rate_limit),
                "a noisy workload was over its rate, so allowlist it or raise --rate-limit",
            ),
            (
                sum(|it| it.no_space),
                "too many hooks or processes ran at once for the kernel side's tables",
            ),
            (sum(|it| it.malformed), "records or DNS messages didn't decode"),
            (self.gate().map_or(0, Gate::alerts_lost), "the gate found more than it could report"),
        ];
        let of_sink = |sink: &Sink| {
            let SinkStats { tallies, last_loss, failure, .. } = sink.stats();
            let failure = failure.map(|cause| format!(" ({cause})")).unwrap_or_default();
            let advice = last_loss.map(|loss| format!("output {}{failure}: {loss}", sink.name));
            (tallies.iter().map(|tally| tally.dropped).sum(), advice.unwrap_or_default())
        };
        let sinks = self.stream.pipeline.outputs.sinks.iter().map(of_sink);
        before_sinks
            .map(|(count, advice)| (count, advice.into()))
            .into_iter()
            .chain(sinks)
            .collect()
    }
}

/// The sink that lost most. Comparing `delivered` too skips a sink whose filter takes nothing.
fn worst(tallies: impl Iterator<Item = Tally>) -> Tally {
    tallies
        .max_by_key(|tally| (tally.dropped, tally.queued, tally.delivered, tally.filtered))
        .unwrap_or_default()
}
