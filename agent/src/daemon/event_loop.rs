//! Waits for whatever comes next: records, answers, requests, timers and signals.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use agent_base::{Problem, clock};
use agent_common::kind::Kind;
use agent_event::{Actor, Change, Detail};
use agent_rules::RuleSet;
use agent_sinks::Sink;
use rustix::process::Signal;
use tokio::signal::unix::SignalKind;
use tokio::sync::{Notify, mpsc};
use tokio::time::{Instant, sleep_until};

use super::command::Watched;
use super::housekeeping::Housekeeping;
use super::skip_watch::SkipWatch;
use crate::allowlist::Allowlist;
use crate::enforce::Prepared;
use crate::instance::lifecycle::Stop;
use crate::instance::{Instance, coverage};
use crate::monitor::control::Request;
use crate::monitor::control::server::{Pending, Server};
use crate::monitor::metrics::Endpoint;
use crate::os::caller::Caller;
use crate::os::readiness::watch_readable;
use crate::os::signals::Listener;
use crate::reload;
use crate::rootkit::periodic::{PeriodicChecks, Round};

/// How long records gather before they are read, so that a burst costs one wake-up.
const BATCH_DELAY: Duration = Duration::from_millis(20);
/// How often to look for overdue results while events wait for theirs.
const RESULT_CHECK: Duration = Duration::from_millis(500);

/// A reload that ends this soon after a SIGHUP is its sender's.
const HANGUP_TO_RELOAD: Duration = Duration::from_secs(60);

pub struct EventLoop {
    /// It is dropped first, so that the socket is gone before the slow detaching of hooks.
    pub server: Server,
    pub metrics: Option<Endpoint>,
    pub instance: Instance,
    pub stop: StopSignals,
    pub hangups: Listener,
    /// The time between heartbeats, if a sink takes them.
    pub heartbeat: Option<Duration>,
    pub sink_closed: Arc<Notify>,
    pub command: Option<Watched>,
    pub rootkit_checks: Option<PeriodicChecks>,
    pub rootkit_interval: Duration,
    pub reloads: mpsc::Receiver<reload::Outcome<RuleSet>>,
    pub policy_reloads: Option<mpsc::Receiver<reload::Outcome<Prepared>>>,
}

impl EventLoop {
    /// Runs until it is time to stop, writes out what is held, and returns the exit code.
    pub async fn run(mut self) -> io::Result<u8> {
        let mut housekeeping = Housekeeping::new();
        let ended = self.turn(&mut housekeeping).await;
        let instance = &mut self.instance;
        // Before the gate stops, which ends the agent's readiness.
        instance.stream.catch_up();
        instance.report_stop(ended.as_ref().map_or(&Stop::Error, |it| &it.0));
        instance.stop_gate();
        instance.report_skipped_checks();
        instance.stream.drain();
        // If every reader has gone, that was logged already, and a summary has nowhere to go.
        if !all_sinks_closed(instance) && housekeeping.report_losses(instance) {
            instance.stream.pipeline.outputs.finish();
        }
        instance.stream.pipeline.outputs.sinks.iter().for_each(Sink::log_unsent);
        if instance.enforcer.as_ref().is_some_and(|enforcer| enforcer.pinned.is_some()) {
            log::info!("the policies stay in force until `agent unload`");
            // If this fails, the next start tells of the same losses again.
            let _ = instance.sensor.reset_policy_counters();
        }
        ended.map(|it| it.1)
    }

    async fn turn(&mut self, housekeeping: &mut Housekeeping) -> io::Result<(Stop, u8)> {
        let Self {
            server,
            metrics,
            instance,
            stop,
            hangups,
            heartbeat,
            sink_closed,
            command,
            rootkit_checks,
            rootkit_interval,
            reloads,
            policy_reloads,
        } = self;
        start_or_stop_rootkit_checks(rootkit_checks, instance, *rootkit_interval)?;
        let ring = watch_readable(&instance.stream.ring)?;
        let looked_up = instance.stream.pipeline.lookups.answered.clone();
        let mut read_at = Some(Instant::now());
        let mut skip_watch = SkipWatch::new(instance);
        let mut next_heartbeat = heartbeat.map(|interval| Instant::now() + interval);
        // Who sent the last SIGHUP, and when: for the rules' reload, and for the policies'.
        let mut reloaders: [Option<(Rc<Actor>, Instant)>; 2] = [None, None];
        loop {
            // It reads the ring, which may trigger more.
            if instance.respond_to_rules() {
                read_at = Some(Instant::now());
            }
            instance.scan_memfds();
            let window_end = instance.stream.pipeline.detector.due_ns().and_then(instant_of);
            let skip_check = skip_watch.due(instance);
            tokio::select! {
                ready = ring.readable() => {
                    ready?.clear_ready();
                    let soon = Instant::now() + BATCH_DELAY;
                    read_at = Some(read_at.map_or(soon, |planned| planned.min(soon)));
                }
                () = at(read_at) => {
                    instance.settle_unchecked();
                    read_at = if instance.stream.pump(u64::MAX) {
                        instance.stream.holds_events().then(|| Instant::now() + RESULT_CHECK)
                    } else {
                        tokio::task::yield_now().await;
                        read_at
                    };
                    housekeeping.note_activity();
                    if std::mem::take(&mut instance.stream.pipeline.selection.saw_module_load) {
                        rootkit_checks.iter().for_each(PeriodicChecks::check_now);
                    }
                }
                () = looked_up.notified() => read_at = Some(Instant::now()),
                Some(round) = async { rootkit_checks.as_mut()?.rounds.recv().await } => {
                    report_round(instance, round);
                    read_at = Some(Instant::now());
                }
                () = at(window_end) => {
                    instance.stream.end_windows();
                    housekeeping.note_activity();
                    read_at = Some(Instant::now());
                }
                Some(outcome) = reloads.recv() => {
                    apply_reload(instance, outcome, reloader(&mut reloaders[0]));
                    start_or_stop_rootkit_checks(rootkit_checks, instance, *rootkit_interval)?;
                    read_at = Some(Instant::now());
                }
                Some(outcome) = async { policy_reloads.as_mut()?.recv().await } => {
                    apply_policies(instance, outcome, reloader(&mut reloaders[1]));
                    read_at = Some(Instant::now());
                }
                Some(message) = async { instance.gate_handle.as_mut()?.next().await } => {
                    instance.handle_gate_message(message);
                    read_at = Some(Instant::now());
                }
                () = at(skip_check) => if skip_watch.look(instance) {
                    read_at = Some(Instant::now());
                },
                () = at(housekeeping.due) => housekeeping.run(instance),
                Some(repair) = housekeeping.repairs.recv() => {
                    Housekeeping::apply(instance, repair);
                    read_at = Some(Instant::now());
                }
                Some(pending) = server.requests.recv() => {
                    if answer(instance, pending) {
                        read_at = Some(Instant::now());
                    }
                }
                () = at(next_heartbeat) => {
                    instance.report_heartbeat();
                    next_heartbeat = heartbeat.map(|interval| Instant::now() + interval);
                }
                sender = hangups.next() => {
                    reloaders.fill(sender.map(|it| (instance.identify(&it), Instant::now())));
                    read_at = Some(Instant::now());
                }
                Some(request) = async { metrics.as_mut()?.requests.recv().await } => instance.answer_metrics(request),
                (signal, sender) = stop.next() => match &command {
                    Some(command) => command.forward(signal),
                    None => return Ok((Stop::Signal(sender.map(|it| instance.identify(&it))), 0)),
                },
                // A command runs to its end, whatever became of our output.
                () = sink_closed.notified() => if command.is_none() && all_sinks_closed(instance) {
                    return Ok((Stop::OutputClosed, 1));
                },
                Some(code) = async { Some(command.as_mut()?.wait().await) } => return Ok((Stop::CommandEnded, code)),
            }
        }
    }
}

fn instant_of(monotonic_ns: u64) -> Option<Instant> {
    Instant::now()
        .checked_add(Duration::from_nanos(monotonic_ns.saturating_sub(clock::monotonic_ns())))
}

/// Starts or stops the periodic rootkit checks. They run only if the whole host is watched.
fn start_or_stop_rootkit_checks(
    rootkit_checks: &mut Option<PeriodicChecks>,
    instance: &mut Instance,
    interval: Duration,
) -> io::Result<()> {
    if !instance.watches_host() || !instance.stream.pipeline.needed().contains(Kind::Rootkit) {
        (*rootkit_checks, instance.rootkit_problems) = (None, Vec::new());
    } else if rootkit_checks.is_none() {
        *rootkit_checks = Some(PeriodicChecks::start(instance.sensor.peeker.clone(), interval)?);
    }
    Ok(())
}

fn reloader(hangup: &mut Option<(Rc<Actor>, Instant)>) -> Option<Rc<Actor>> {
    hangup.take().filter(|(_, time)| time.elapsed() < HANGUP_TO_RELOAD).map(|it| it.0)
}

fn apply_reload(instance: &mut Instance, outcome: reload::Outcome<RuleSet>, by: Option<Rc<Actor>>) {
    let weakened =
        outcome.as_ref().map(|it| it.weaker_than(instance.stream.pipeline.detector.rules()));
    let weakened = weakened.unwrap_or_default();
    let switched = outcome.and_then(|rules| {
        instance.switch_rules(rules).map_err(|error| Problem {
            cause: format!(
                "the new rules can't get their events, so the earlier ones stay in force: {error}"
            ),
            fix: format!("{}, then send SIGHUP", error.fix()),
        })
    });
    match &switched {
        Ok(()) => {
            instance.reloads += 1;
            instance.report_change(Change::Rules, weakened, by.as_deref());
            coverage::problems(&instance.verdicts)
                .iter()
                .for_each(|problem| log::warn!("{problem}"));
            log::info!("reloaded: {}", instance.stream.pipeline.detector.rules());
        }
        Err(problem) => log::warn!("{problem}"),
    }
    instance.reload_problem = switched.err();
}

fn apply_policies(
    instance: &mut Instance,
    outcome: reload::Outcome<Prepared>,
    by: Option<Rc<Actor>>,
) {
    let both = outcome.as_ref().ok().zip(instance.enforcer.as_ref());
    let weakened = both.map(|(new, old)| new.weaker_than(&old.summary)).unwrap_or_default();
    // Only the addresses of some peers have changed, which may happen every few seconds.
    let is_routine = by.is_none()
        && both.is_some_and(|(new, old)| new.plan.is_some() && new.digest() == old.summary.digest);
    let switched = outcome.and_then(|prepared| {
        instance.switch_policies(prepared).map_err(|error| Problem {
            cause: format!("the earlier policies stay in force, since {error}"),
            fix: format!("{}, then send SIGHUP", Problem::from(&error).fix),
        })
    });
    match &switched {
        Ok(()) if is_routine => {}
        Ok(()) => {
            instance.enforcer.iter_mut().for_each(|enforcer| enforcer.reloads += 1);
            instance.report_change(Change::Policies, weakened, by.as_deref());
            log::info!("reloaded: {}", instance.describe_policies().unwrap_or_default());
        }
        Err(problem) => log::warn!("{problem}"),
    }
    instance.policy_problem = switched.err();
}

async fn at(moment: Option<Instant>) {
    match moment {
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

fn all_sinks_closed(instance: &Instance) -> bool {
    instance.stream.pipeline.outputs.sinks.iter().all(Sink::is_closed)
}

fn report_round(instance: &mut Instance, round: Round) {
    if round.problems.len() != instance.rootkit_problems.len() {
        round.problems.iter().for_each(|problem| log::warn!("{problem}"));
    }
    instance.rootkit_problems = round.problems;
    for finding in round.new_findings {
        let event = instance.stream.pipeline.enricher.own_event(
            Kind::Rootkit,
            clock::monotonic_ns(),
            Detail::Rootkit(finding),
        );
        instance.stream.pipeline.accept_own(&event);
    }
}

/// Returns whether it has read from the ring.
fn answer(instance: &mut Instance, (request, peer, reply): Pending) -> bool {
    let is_change = matches!(request, Request::Allow { .. } | Request::Respond(_));
    let caller = || Caller::new(peer.pid().unwrap_or(0) as u32, peer.uid());
    let answer = match request {
        Request::Container(announcement) => {
            instance.containers.announce(*announcement, reply);
            return false;
        }
        Request::Status => instance.status().map(|status| serde_json::json!(status)),
        Request::Allow { entries, remove } => match instance.allowlist.changed(entries, remove) {
            Ok(changed) => change_allowlist(instance, changed, caller())
                .map(|()| serde_json::json!(instance.allowlist)),
            Err(error) => {
                drop(reply.send(Err(error.to_string())));
                return false;
            }
        },
        Request::Respond(request) => {
            let by = caller().map(|it| instance.identify(&it));
            let reports = instance.respond(request, by.as_deref());
            drop(reply.send(reports.map(|it| serde_json::json!(it)).map_err(|it| it.to_string())));
            return is_change;
        }
        Request::Top => instance.top().map(|reading| serde_json::json!(reading)),
        Request::Latency => instance.latency().map(|report| serde_json::json!(report)),
    };
    drop(reply.send(answer.map_err(|error| Problem::from(error).to_string())));
    is_change
}

fn change_allowlist(
    instance: &mut Instance,
    changed: Allowlist,
    caller: Option<Caller>,
) -> Result<(), agent_sensor::Error> {
    let (added, removed) =
        (changed.added_to(&instance.allowlist), instance.allowlist.added_to(&changed));
    instance.set_allowlist(changed)?;
    if !added.is_empty() || !removed.is_empty() {
        let by = caller.map(|it| instance.identify(&it));
        instance.report_change(Change::Allowlist, added, by.as_deref());
    }
    Ok(())
}

pub fn forward_debug_log(instance: &mut Instance) -> io::Result<()> {
    let Some(mut logger) = instance.sensor.debug_log.take() else { return Ok(()) };
    let messages = watch_readable(&logger)?;
    tokio::spawn(async move {
        while let Ok(mut ready) = messages.readable().await {
            ready.clear_ready();
            logger.flush();
        }
    });
    Ok(())
}

pub struct StopSignals {
    interrupt: Listener,
    terminate: Listener,
}

impl StopSignals {
    pub fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: Listener::new(SignalKind::interrupt())?,
            terminate: Listener::new(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) -> (Signal, Option<Caller>) {
        tokio::select! {
            sender = self.interrupt.next() => (Signal::INT, sender),
            sender = self.terminate.next() => (Signal::TERM, sender),
        }
    }
}
