//! Starts an instance's file gate, and turns its reports into events.

use std::time::{Duration, Instant};

use agent_base::memory;
use agent_common::kind::Kind;
use agent_event::{Detail, ScanTrigger};
use agent_scan::Quarantine;

use super::gate_handle::{GateHandle, Message};
use super::{Error, Instance};
use crate::gate::{self, Gate, Groups, Report};
use crate::reload::databases::{Database, First};

/// How long a stop waits for the opens that the gate has already read.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
/// The least time between two flushes of the ignore marks on account of unverified code.
const FLUSH_INTERVAL: Duration = Duration::from_secs(5);

/// What is checked and read before anything is attached.
pub struct Prepared {
    options: gate::Options,
    trust: Option<First<agent_trust::Options>>,
    signatures: Option<First<agent_scan::Options>>,
}

impl Prepared {
    /// `None` if nothing asks for a gate.
    pub fn new(options: &gate::Options) -> Result<Option<Self>, Error> {
        let options = options.clone().checked()?;
        if !options.trusts() && !options.scans() {
            return Ok(None);
        }
        let trust = options.trusts().then(|| First::load(options.trust.clone())).transpose()?;
        let signatures =
            options.scans().then(|| First::load(options.signatures.clone())).transpose()?;
        Ok(Some(Self { options, trust, signatures }))
    }
}

impl Instance {
    pub fn start_gate(&mut self, prepared: Prepared, groups: Option<Groups>) -> Result<(), Error> {
        let (trust, trust_reloads) = prepared.trust.map(First::follow).transpose()?.unzip();
        let (signatures, signature_reloads) =
            prepared.signatures.map(First::follow).transpose()?.unzip();
        if signatures.as_ref().is_some_and(|(_, counts)| counts.is_empty()) {
            log::warn!("{}", agent_scan::ONLY_EICAR);
        }
        if !prepared.options.on_access.is_empty() {
            self.stream.pipeline.enricher.keep_ended_processes();
            self.stream.pipeline.memfd_runs = Some(Vec::new());
        }
        let kernel = groups.zip(self.sensor.verdicts.take());
        if prepared.options.quarantines {
            Quarantine::at(&prepared.options.quarantine_dir).create()?;
        }
        let (gate, reports) =
            Gate::start(prepared.options, (trust, signatures), kernel, &self.state_dir)?;
        let (reload_problems, last_flush) = Default::default();
        self.gate_handle = Some(GateHandle {
            gate,
            reports,
            trust_reloads,
            signature_reloads,
            reload_problems,
            last_flush,
        });
        memory::return_freed();
        Ok(())
    }

    pub fn gate(&self) -> Option<&Gate> {
        self.gate_handle.as_ref().map(|it| &it.gate)
    }

    pub fn handle_gate_message(&mut self, message: Message) {
        let Some(GateHandle { gate, reload_problems: [of_trust, of_signatures], .. }) =
            &mut self.gate_handle
        else {
            return;
        };
        let (noun, problem, outcome) = match message {
            Message::Report(report) => return self.handle_reports(Some(report)),
            Message::Trust(it) => {
                (agent_trust::Options::NOUN, of_trust, it.map(|it| gate.switch_trust(it)))
            }
            Message::Signatures(it) => {
                (agent_scan::Options::NOUN, of_signatures, it.map(|it| gate.switch_signatures(it)))
            }
        };
        match &outcome {
            Ok(()) => log::info!("reloaded: the {noun}"),
            Err(problem) => log::warn!("{problem}"),
        }
        *problem = outcome.err();
        memory::return_freed();
    }

    fn handle_reports(&mut self, first: Option<Report>) {
        let Some(gate_handle) = &mut self.gate_handle else { return };
        let waiting = gate_handle.reports.len();
        let others =
            std::iter::from_fn(|| gate_handle.reports.try_recv().ok()).take(waiting).map(|it| it.0);
        let reports = Vec::from_iter(first.into_iter().chain(others));
        let (stream, mut has_caught_up) = (&mut self.stream, false);
        for report in reports {
            let (what, pid, head, time_ns) = match report {
                Report::Malware { what, pid, head, time_ns } => (what, pid, head, time_ns),
                Report::SignatureChecked { inode, signature, time_ns } => {
                    stream.pipeline.violations.note_check(inode, signature, time_ns);
                    continue;
                }
            };
            // The process's exec may still be in the ring buffer, and must be decoded before its
            // alert.
            if !std::mem::replace(&mut has_caught_up, true) {
                stream.catch_up();
            }
            let last_seen =
                || stream.pipeline.enricher.last_head(pid).filter(|_| self.sees_all_processes);
            let head = head.map(|it| *it).or_else(last_seen);
            // The agent reports only on the command's descendants, and this process isn't known as
            // one.
            if head.is_none() && self.follows_command && what.trigger != ScanTrigger::Schedule {
                continue;
            }
            let outcome = match what.is_denied {
                true => agent_event::Outcome::Failure(libc::EPERM),
                false => agent_event::Outcome::Success,
            };
            let (mut head, detail) = (head.unwrap_or_default(), Detail::Malware(what));
            (head.header.time_ns, head.header.flags) = (time_ns, 0);
            let event = agent_event::Event {
                outcome,
                ..stream.pipeline.enricher.event_of(Kind::Malware, &head, detail)
            };
            stream.pipeline.accept_own(&event);
        }
    }

    /// Has the programs scanned that were seen to start from a memfd.
    pub fn scan_memfds(&mut self) {
        let runs = self.stream.pipeline.memfd_runs.iter_mut().flat_map(std::mem::take);
        for (pid, account) in runs {
            self.gate_handle.iter().for_each(|it| it.gate.scan_memfd(pid, account));
        }
    }

    /// Lets the enricher forget processes that have exited, once no alert about them can still
    /// come.
    pub fn forget_exited_processes(&mut self) {
        if self.gate_handle.as_ref().is_some_and(|it| it.gate.is_idle() && it.reports.is_empty()) {
            self.stream.pipeline.enricher.age_ended_processes();
        }
    }

    /// Emits or drops the audit events that were waiting for a signature check.
    pub fn settle_unchecked(&mut self) {
        let violations = &mut self.stream.pipeline.violations;
        let saw_unverified = std::mem::take(&mut violations.saw_unverified);
        let Some(gate_handle) = &mut self.gate_handle else {
            return self.stream.pipeline.settle_unchecked(true);
        };
        // An ignore mark that has outlived its verdict would keep good code from ever being
        // checked.
        if saw_unverified && gate_handle.last_flush.is_none_or(|at| at.elapsed() > FLUSH_INTERVAL) {
            gate_handle.last_flush = Some(Instant::now());
            gate_handle.gate.flush_ignore_marks();
        }
        if violations.awaits_checks() {
            let is_idle = gate_handle.gate.is_idle();
            self.handle_reports(None);
            self.stream.pipeline.settle_unchecked(is_idle);
        }
    }

    pub fn stop_gate(&mut self) {
        let Some(gate) = self.gate() else { return };
        gate.stop(STOP_TIMEOUT);
        self.stream.catch_up();
        self.handle_reports(None);
    }
}
