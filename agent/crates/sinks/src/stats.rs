//! What a sink counts and reports.

use agent_base::distribution::Distribution;
use agent_common::kind::Kind;
use serde::{Deserialize, Serialize};

use crate::loss::Loss;

/// The row of alerts. Each row before it counts one kind of event.
pub const ALERTS: usize = Kind::COUNT;
/// How many rows a sink counts in.
pub const ROWS: usize = ALERTS + 1;

/// Numbers of lines, by row.
pub type Counts = [u64; ROWS];
pub const NO_COUNTS: Counts = [0; ROWS];

pub fn add_counts(total: &mut Counts, more: &Counts) {
    total.iter_mut().zip(more).for_each(|(total, more)| *total += more);
}

/// What became of one row's lines.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Written, or confirmed by the receiver.
    pub delivered: u64,
    /// Lost, or set aside because the receiver refused them.
    pub dropped: u64,
    /// Still in the queue or the spool.
    pub queued: u64,
    /// Left out on purpose, by the sink's `drop`.
    pub filtered: u64,
}

impl Tally {
    /// Counts queued lines as delivered or dropped. Lines that were already counted as dropped at
    /// shutdown are not counted twice.
    pub(crate) fn settle(&mut self, count: u64, is_delivered: bool) {
        let count = count.min(self.queued);
        self.queued -= count;
        *(if is_delivered { &mut self.delivered } else { &mut self.dropped }) += count;
    }
}

/// A sink's figures at one moment.
pub struct SinkStats {
    /// By kind of event, and then [`ALERTS`].
    pub tallies: [Tally; ROWS],
    /// The time from an event to its line being written or spooled.
    pub delay: Distribution,
    /// Why the sink can't write or send, while that lasts.
    pub failure: Option<String>,
    /// Why it last dropped a line.
    pub last_loss: Option<Loss>,
    /// Only a network sink has one.
    pub spool: Option<SpoolStatus>,
}

/// The state of a network sink's spool, as `agent status` shows it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SpoolStatus {
    /// Unsent bytes, from earlier runs too.
    pub bytes: u64,
    /// The cap.
    pub max_bytes: u64,
    /// Attempts to send that failed.
    pub retries: u64,
    /// Lines of earlier runs that this one has delivered.
    pub recovered: u64,
    /// Lines of earlier runs that were damaged or refused, or dropped for alerts.
    pub discarded: u64,
    /// Refused lines that this run has kept in a file. They count as dropped or discarded too.
    #[serde(default)]
    pub set_aside: u64,
    /// That file, once this run has written to it.
    pub set_aside_file: Option<String>,
}
