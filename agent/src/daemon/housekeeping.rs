//! Runs a moment after events have flowed: reports losses, and repairs the process table. An idle
//! agent has nothing of that to do, so it sets no timer.

use std::collections::BTreeMap;
use std::time::Duration;
use std::{iter, thread};

use agent_base::clock;
use agent_common::hooks::{Hook, Mechanism};
use agent_common::kind::Kind;
use agent_event::LossSummary;
use agent_event::decode::Running;
use agent_sinks::ROWS;
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::gate::Gate;
use crate::instance::Instance;
use crate::pipeline::stream::read_snapshot;

/// From the first activity to the housekeeping.
const DELAY: Duration = Duration::from_secs(1);
/// At most one loss summary and one repair in this time.
const INTERVAL: Duration = Duration::from_secs(10);

const SKIPPED: &str = "each skipped call may have been an event; the kernel skips a hook while a task \
    is preempted in it, so ease the load on that CPU, or use voluntary preemption";
const NO_SLOT: &str = "it also skips a kretprobe while hundreds of calls wait in its function, so look \
    for the program with that many threads, or use a kernel with BPF trampolines";

/// A snapshot, and the process table's mark from before it was taken.
type Repair = (Vec<Running>, u64);

pub struct Housekeeping {
    pub due: Option<Instant>,
    quiet_until: Instant,
    /// By kind, and then for alerts.
    losses_reported: [u64; ROWS],
    /// By cause.
    causes_reported: Vec<u64>,
    /// By hook.
    skips_reported: BTreeMap<&'static str, u64>,
    /// Misses and lost exits at the last repair.
    damage_repaired: u64,
    repairer: Option<thread::JoinHandle<()>>,
    sender: mpsc::Sender<Repair>,
    pub repairs: mpsc::Receiver<Repair>,
}

impl Housekeeping {
    pub fn new() -> Self {
        let (sender, repairs) = mpsc::channel(1);
        Self {
            due: None,
            quiet_until: Instant::now(),
            losses_reported: [0; ROWS],
            causes_reported: Vec::new(),
            skips_reported: BTreeMap::new(),
            damage_repaired: 0,
            repairer: None,
            sender,
            repairs,
        }
    }

    pub fn note_activity(&mut self) {
        self.due.get_or_insert_with(|| (Instant::now() + DELAY).max(self.quiet_until));
    }

    pub fn run(&mut self, instance: &mut Instance) {
        self.due = None;
        instance.forget_exited_processes();
        instance.note_lost_forks();
        let told = self.report_losses(instance);
        if self.start_repair(instance) || told {
            self.quiet_until = Instant::now() + INTERVAL;
        }
    }

    /// One line in each sink and one on standard error, for all that was lost since the last.
    pub fn report_losses(&mut self, instance: &mut Instance) -> bool {
        let Ok(accounts) =
            instance.accounts().inspect_err(|error| log::warn!("{error}; {}", error.fix()))
        else {
            return false;
        };
        let skipped_calls = self.take_new_skips(instance);
        let mut summary =
            LossSummary { wall_ns: clock::wall_ns(), lost: Vec::new(), skipped_calls };
        let of_events =
            Kind::ALL.iter().zip(accounts).map(|(kind, it)| (kind.name(), it.drops.total()));
        let alerts = instance.alerts().dropped + instance.gate().map_or(0, Gate::alerts_lost);
        let lost = of_events.chain([("alert", alerts)]);
        for ((kind, total), told) in lost.zip(&mut self.losses_reported) {
            let new = total.saturating_sub(*told);
            *told += new;
            summary.lost.extend((new > 0).then_some((kind, new)));
        }
        let of_lost =
            (!summary.lost.is_empty()).then(|| self.advise(instance.causes_of_loss(&accounts)));
        let mut advice = Vec::from_iter(of_lost);
        if !summary.skipped_calls.is_empty() {
            let has_slots = instance.hooks().any(|it| it.mechanism() == Some(Mechanism::Kretprobe));
            advice.push(SKIPPED.into());
            advice.extend(has_slots.then(|| NO_SLOT.into()));
        }
        if advice.is_empty() {
            return false;
        }
        log::warn!("lost {summary}; {}", advice.join("; "));
        instance.stream.pipeline.outputs.losses(&summary);
        true
    }

    fn take_new_skips(&mut self, instance: &Instance) -> Vec<(&'static str, u64)> {
        let told = std::mem::replace(&mut self.skips_reported, instance.skipped_calls().collect());
        let new = self.skips_reported.iter().map(|(&hook, &total)| {
            // A hook that a reload has attached anew counts from zero.
            (hook, total - told.get(hook).filter(|&&it| it <= total).unwrap_or(&0))
        });
        new.filter(|&(_, count)| count > 0).collect()
    }

    /// Names the causes that have grown since the last summary.
    fn advise(&mut self, causes: Vec<(u64, String)>) -> String {
        let told =
            std::mem::replace(&mut self.causes_reported, causes.iter().map(|it| it.0).collect());
        let above = |told: &[u64]| {
            let grown = causes.iter().zip(told.iter().chain(iter::repeat(&0)));
            let grown = grown.filter(|((count, _), told)| count > told);
            grown.map(|((_, advice), _)| &**advice).collect::<Vec<_>>().join("; ")
        };
        // A sink's thread may have counted these just before the last summary's advice.
        Some(above(&told)).filter(|it| !it.is_empty()).unwrap_or_else(|| above(&[]))
    }

    /// On a thread, since reading a process's arguments waits for its memory lock.
    fn start_repair(&mut self, instance: &mut Instance) -> bool {
        let damage = instance.stream.pipeline.enricher.statistics().process_misses
            + self.losses_reported[Kind::Exit as usize]
            + self.skips_reported.get(Hook::Exit.name()).unwrap_or(&0);
        if damage == self.damage_repaired
            || self.repairer.as_ref().is_some_and(|thread| !thread.is_finished())
        {
            return false;
        }
        self.damage_repaired = damage;
        // An entry that is made after the mark outlasts the repair, though its exit is lost already.
        instance.stream.catch_up();
        let (file, mark, sender) = (
            instance.sensor.snapshot(),
            instance.stream.pipeline.enricher.mark(),
            self.sender.clone(),
        );
        let repair = move || match file.and_then(read_snapshot) {
            Ok(running) => drop(sender.blocking_send((running, mark))),
            Err(error) => log::warn!("{error}; {}", error.fix()),
        };
        self.repairer = thread::Builder::new().name("snapshot".into()).spawn(repair).ok();
        true
    }

    pub fn apply(instance: &mut Instance, (running, mark): Repair) {
        // A process that the snapshot lacks may still have records in the ring.
        instance.stream.catch_up();
        instance
            .stream
            .pipeline
            .enricher
            .merge(running, instance.sees_all_processes.then_some(mark));
    }
}
