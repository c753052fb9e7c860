//! The event loop's side of a sink: it filters, renders, and queues what it has rendered.

use std::path::PathBuf;
use std::sync::Arc;

use agent_base::clock::Offsets;
use agent_base::messages::counted;
use agent_common::kind::{Kind, Kinds};
use agent_event::json::JsonWriter;
use agent_event::text::TextWriter;
use agent_event::{Alert, Event, Id, Level, LossSummary};

use crate::batch::{Batch, Line};
use crate::network::Progress;
use crate::queue::Queue;
use crate::severity;
use crate::share::Owner;
use crate::spec::Format;
use crate::stats::{ALERTS, Counts, ROWS, SinkStats, Tally};

pub enum Renderer {
    Json(Box<JsonWriter>),
    Text(TextWriter),
}

/// One output. Its methods render and queue lines, and its threads deliver them.
pub struct Sink {
    /// Its name in the status and in messages.
    pub name: String,
    /// The absolute path of its file, if it writes JSON to one.
    pub recording: Option<PathBuf>,
    pub(crate) events: Kinds,
    pub(crate) filtered: Counts,
    pub(crate) lowest_alert: Option<Level>,
    pub(crate) renderer: Renderer,
    pub(crate) batch: Batch,
    pub(crate) queue: Arc<Queue>,
    /// Only a network sink has one.
    pub(crate) progress: Option<Arc<Progress>>,
}

impl Sink {
    /// Whether it takes the events of that kind. Those about the agent go with the alerts, and the
    /// heartbeat only over the network, where its absence can be noticed.
    #[inline]
    pub fn takes(&self, kind: Kind) -> bool {
        match kind {
            Kind::AgentHeartbeat => self.lowest_alert.is_some() && self.progress.is_some(),
            _ if kind.is_of_agent() => self.lowest_alert.is_some(),
            _ => self.events.contains(kind),
        }
    }

    /// Adds the event, if the sink takes its kind.
    pub fn event(&mut self, event: &Event, id: &Id) {
        if !self.takes(event.kind) {
            return;
        }
        match &mut self.renderer {
            Renderer::Json(writer) => writer.event(&mut self.batch.bytes, event, id),
            Renderer::Text(writer) => writer.event(&mut self.batch.bytes, event),
        }
        self.add_line(event.kind as usize, severity::INFO, Owner::default(), event.time_ns);
    }

    /// Counts an event that it would have taken but for its `drop`.
    pub fn count_filtered(&mut self, kind: Kind) {
        self.filtered[kind as usize] += 1;
    }

    /// Adds the alert, if the sink takes its level.
    pub fn alert(&mut self, event: &Event, alert: &Alert, id: &Id) {
        let Some(severity) = self.severity_if_taken(alert) else { return };
        match &mut self.renderer {
            Renderer::Json(writer) => writer.alert(&mut self.batch.bytes, event, alert, id),
            Renderer::Text(writer) => writer.alert(&mut self.batch.bytes, event, alert, Some(id)),
        }
        self.add_alert(severity, Owner::of(&event.actor), event.time_ns);
    }

    /// Adds an alert about a recorded event, if the sink takes its level. `line` renders it.
    pub fn recorded_alert(
        &mut self,
        alert: &Alert,
        owner: Owner,
        wall_ns: u64,
        line: impl FnOnce(Format) -> Vec<u8>,
    ) {
        let Some(severity) = self.severity_if_taken(alert) else { return };
        let is_json = matches!(self.renderer, Renderer::Json(_));
        self.batch.bytes.extend(line(if is_json { Format::Json } else { Format::Text }));
        self.batch.bytes.push(b'\n');
        self.add_alert(severity, owner, wall_ns.wrapping_sub_signed(Offsets::now().monotonic));
    }

    fn severity_if_taken(&self, alert: &Alert) -> Option<u8> {
        let level = alert.rule.level;
        (level as u8 >= self.lowest_alert? as u8).then(|| severity::of(level))
    }

    fn add_alert(&mut self, severity: u8, owner: Owner, time_ns: u64) {
        self.batch.shares.add(self.batch.claim(owner, severity));
        self.add_line(ALERTS, severity, owner, time_ns);
    }

    /// Records the line that has just been rendered.
    #[inline]
    fn add_line(&mut self, row: usize, severity: u8, owner: Owner, time_ns: u64) {
        self.batch.lines.push(Line { row, severity, owner, time_ns, end: self.batch.bytes.len() });
        if self.batch.is_full() {
            self.queue.push(&mut self.batch);
        }
    }

    /// Adds a summary of lost events, and flushes.
    pub fn losses(&mut self, summary: &LossSummary, id: &Id) {
        match &mut self.renderer {
            Renderer::Json(writer) => writer.losses(&mut self.batch.bytes, summary, id),
            Renderer::Text(writer) => writer.losses(&mut self.batch.bytes, summary),
        }
        self.batch.shares.add(self.batch.claim_of_summary());
        self.flush();
    }

    /// Passes the rendered lines to the sink's thread without waiting for a full batch.
    pub fn flush(&mut self) {
        if !self.batch.bytes.is_empty() {
            self.queue.push(&mut self.batch);
        }
        self.queue.wake();
    }

    /// Waits until the sinks have delivered what they hold. If a reader stalls, the rest counts as
    /// dropped unless a spool keeps it. The sinks work in parallel meanwhile.
    pub fn finish(sinks: &mut [Self]) {
        for sink in sinks.iter_mut() {
            sink.flush();
            sink.progress.iter().for_each(|progress| progress.stop_lingering());
        }
        sinks.iter().for_each(|sink| sink.queue.wait_until_written());
        let began = std::time::Instant::now();
        for Self { queue, progress, .. } in sinks.iter() {
            progress.iter().for_each(|progress| progress.finish(queue, began));
        }
    }

    /// Logs how many lines stay in the spool for the next run. Call it after [`Self::finish`].
    pub fn log_unsent(&self) {
        let waiting = self.tallies().iter().map(|tally| tally.queued).sum::<u64>();
        if waiting > 0 && self.progress.is_some() {
            let lines = counted(waiting as usize, "line");
            log::info!("the spool of {} keeps {lines} of this run for the next", self.name);
        }
    }

    /// Returns a function that makes a file sink reopen its path if the file was moved or deleted.
    pub fn reopener(&self) -> impl Fn() + Send + use<> {
        let queue = self.queue.clone();
        move || queue.interrupt()
    }

    /// Whether the sink's reader has closed the pipe, so that nothing more can be delivered.
    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    /// What became of the lines, by kind of event and then [`ALERTS`].
    pub fn tallies(&self) -> [Tally; ROWS] {
        self.with_filtered(self.queue.tallies())
    }

    fn with_filtered(&self, tallies: [Tally; ROWS]) -> [Tally; ROWS] {
        std::array::from_fn(|row| Tally { filtered: self.filtered[row], ..tallies[row] })
    }

    /// The sink's current figures.
    pub fn stats(&self) -> SinkStats {
        let mut stats = self.queue.stats();
        stats.tallies = self.with_filtered(stats.tallies);
        if let Some((spool, failure)) = self.progress.as_deref().map(Progress::stats) {
            let stall = stats.failure.map(|_| "its spool's disk has stalled".into());
            (stats.spool, stats.failure) = (Some(spool), failure.or(stall));
        }
        stats
    }
}
