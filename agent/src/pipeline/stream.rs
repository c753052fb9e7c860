//! Feeds the pipeline from the ring.

use std::fs::File;
use std::io::Read;

use agent_base::clock::{self, Offsets};
use agent_common::kind::Kind;
use agent_event::decode::{self, Running};
use agent_sensor::{Refusal, Ring};
use agent_sinks::Sink;

use super::Pipeline;
use super::dns_reads::DnsReads;
use super::passwd::Passwd;

/// The most records to take before signals and control requests get their turn.
const RECORDS_PER_ROUND: usize = 4096;

pub struct Stream {
    pub ring: Ring,
    pub pipeline: Pipeline,
    passwd: Passwd,
    dns_reads: DnsReads,
}

impl Stream {
    pub fn new(ring: Ring, pipeline: Pipeline) -> Self {
        let mut stream =
            Self { ring, pipeline, passwd: Passwd::default(), dns_reads: DnsReads::default() };
        stream.read_users();
        stream
    }

    fn read_users(&mut self) {
        if let Some(users) = self.passwd.if_changed() {
            self.pipeline.enricher.users = users;
        }
    }

    /// Takes one round of records. True if that has caught up with the time `until_ns`.
    pub fn pump(&mut self, until_ns: u64) -> bool {
        let now_ns = clock::monotonic_ns();
        self.pipeline.enricher.set_clocks(Offsets::now());
        self.read_users();
        let (mut read_up_to_ns, mut dns_reads, mut dns_messages) = (0, 0, 0);
        let emptied = (0..RECORDS_PER_ROUND).any(|_| {
            let Some(record) = self.ring.next() else { return true };
            let mut accept = |record: &[u8]| {
                read_up_to_ns = read_up_to_ns.max(self.pipeline.accept(record));
            };
            if record.starts_with(&(Kind::Dns as u16).to_ne_bytes()) {
                dns_reads += 1;
                self.dns_reads.split(&record, &mut |message| {
                    dns_messages += 1;
                    accept(message);
                });
            } else {
                accept(&record);
            }
            false
        });
        if self.pipeline.enricher.awaits_results() {
            self.pipeline.expire(if emptied { now_ns } else { read_up_to_ns });
        }
        // The kernel counts reads from DNS sockets, but an event is one DNS message.
        let counts = &mut self.pipeline.selection.counts[Kind::Dns as usize];
        counts.withheld += dns_reads;
        counts.made += dns_messages;
        self.pipeline.release(clock::monotonic_ns());
        self.pipeline.outputs.sinks.iter_mut().for_each(Sink::flush);
        emptied || read_up_to_ns > until_ns
    }

    /// Whether events are waiting for something that may never come.
    pub fn holds_events(&self) -> bool {
        self.pipeline.enricher.awaits_results()
            || self.pipeline.lookups.holds_events()
            || self.pipeline.violations.awaits_checks()
            || self.pipeline.violations.saw_unverified
    }

    /// Takes every record that is in the ring now, however fast more arrive.
    pub fn catch_up(&mut self) {
        let now_ns = clock::monotonic_ns();
        while !self.pump(now_ns) {}
    }

    /// Ends the windows of correlations and of repeats that are over.
    pub fn end_windows(&mut self) {
        let now_ns = clock::monotonic_ns();
        self.catch_up();
        self.pipeline.detector.advance(now_ns, &mut self.pipeline.outputs);
    }

    /// Catches up, and gives up on results that haven't come.
    pub fn drain(&mut self) {
        self.catch_up();
        self.pipeline.finish();
    }
}

/// Reads the list of running processes that [`agent_sensor::Sensor::snapshot`] has opened.
pub fn read_snapshot(mut file: File) -> Result<Vec<Running>, agent_sensor::Error> {
    let mut bytes = Vec::new();
    let read = file
        .read_to_end(&mut bytes)
        .map_err(|error| Refusal::from_call("reading the list", &error));
    read.and_then(|_| {
        decode::snapshot(&bytes).ok_or_else(|| Refusal::Other("the list is malformed".into()))
    })
    .map_err(agent_sensor::Error::Snapshot)
}
