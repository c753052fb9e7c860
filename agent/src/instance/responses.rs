//! Carries responses out, and puts each in the stream. It goes on reading the ring meanwhile, which is
//! how it learns of the target's forks.

use std::rc::Rc;
use std::thread;
use std::time::{Duration, Instant};

use agent_base::clock;
use agent_common::kind::Kind;
use agent_common::records::ProcessKey;
use agent_event::response::{Action, Extent, Response, Target};
use agent_event::{Actor, Detail, Event, Outcome, Process};

use super::Instance;
use super::targets::{Members, target_of};
use crate::pipeline::outputs::Triggered;
use crate::respond::cgroup::Cgroup;
use crate::respond::holds::{Hold, Holds};
use crate::respond::killer::Handle;
use crate::respond::{Error, Report, Request};

/// For a target that keeps forking. It is under the time that a client waits.
const MAX_PURSUIT: Duration = Duration::from_secs(6);
/// For a process to end or halt. One that takes longer is asleep in the kernel, and does so on waking.
const MAX_SETTLING: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_millis(1);

impl Instance {
    /// For `agent respond`.
    pub fn respond(
        &mut self,
        request: Request,
        caller: Option<&Actor>,
    ) -> Result<Vec<Report>, Error> {
        let Request { action, target, is_dry_run } = request;
        self.stream.catch_up();
        let target = target.map(|it| self.normalise(it)).transpose()?;
        let outcome = self.carry_out(action, target.as_ref(), None, caller, is_dry_run);
        if !is_dry_run {
            self.report_responses(action, target, &outcome, caller, None);
        }
        outcome
    }

    /// Carries out what rules have triggered since the last call. Returns whether there was any.
    pub fn respond_to_rules(&mut self) -> bool {
        let triggered = std::mem::take(&mut self.stream.pipeline.outputs.triggered);
        for Triggered { rule, action, extent, actor } in &triggered {
            let (target, outcome) = match target_of(actor, *extent) {
                Ok(it) => (
                    it.clone(),
                    self.carry_out(*action, Some(&it), Some(actor.process.key), None, false),
                ),
                Err(error) => (Target { extent: *extent, id: String::new() }, Err(error)),
            };
            self.report_responses(*action, Some(target), &outcome, Some(actor), Some(rule));
        }
        !triggered.is_empty()
    }

    fn report_responses(
        &mut self,
        action: Action,
        target: Option<Target>,
        outcome: &Result<Vec<Report>, Error>,
        by: Option<&Actor>,
        rule: Option<&String>,
    ) {
        let response = |target, processes, is_incomplete, error| Response {
            action,
            target,
            processes,
            is_incomplete,
            rule: rule.cloned(),
            error,
        };
        let (responses, outcome) = match outcome {
            Ok(reports) => (
                Vec::from_iter(
                    reports
                        .iter()
                        .map(|it| response(it.target.clone(), it.count, it.incomplete, None)),
                ),
                Outcome::Success,
            ),
            Err(error) => (
                Vec::from_iter(target.map(|it| response(it, 0, false, Some(error.to_string())))),
                Outcome::Failure(error.errno()),
            ),
        };
        for response in responses {
            let what = (Kind::Response, Detail::Response(response.into()));
            let event =
                self.stream.pipeline.enricher.lifecycle_event(what, clock::monotonic_ns(), by);
            self.stream.pipeline.report_lifecycle(&Event { outcome, ..event }, None);
        }
    }

    fn carry_out(
        &mut self,
        action: Action,
        target: Option<&Target>,
        process: Option<ProcessKey>,
        caller: Option<&Actor>,
        is_dry_run: bool,
    ) -> Result<Vec<Report>, Error> {
        let Some(target) = target.filter(|_| !matches!(action, Action::Thaw | Action::Release))
        else {
            return Holds::load(&self.state_dir)?.lift(action, target, is_dry_run);
        };
        if matches!(target.extent, Extent::Process | Extent::Session) {
            self.mend_table();
        }
        let members = self.members_of(target, process)?;
        self.spare(target, &members, caller)?;
        let pids: Vec<u32> = match &members {
            Members::Processes(all) => all.iter().filter_map(|it| self.killer.pid_of(it)).collect(),
            Members::Cgroups(all) => all.iter().flat_map(Cgroup::pids).collect(),
        };
        let oldest = match &members {
            Members::Processes(all) => {
                all.iter().map(|it| it.key).chain(process).map(|it| it.start_ns).min()
            }
            Members::Cgroups(_) => None,
        };
        let mut report = Report::of_pids(action, target, is_dry_run, &pids);
        report.count = match (action, members) {
            _ if is_dry_run => report.count,
            (Action::Kill, members) => self.kill(target, members)?.unwrap_or(report.count),
            (_, members) => self.hold(action, target, members)?,
        };
        report.incomplete = oldest.is_some_and(|it| self.may_have_lost_forks_since(it));
        Ok(vec![report])
    }

    /// Returns how many processes it has killed one by one.
    fn kill(&mut self, target: &Target, members: Members) -> Result<Option<usize>, Error> {
        let count = match members {
            Members::Cgroups(all) => {
                all.iter().try_for_each(Cgroup::kill)?;
                self.wait_until(|| all.iter().all(|it| !it.says("populated 1")));
                None
            }
            Members::Processes(all) => {
                let kill = |it: &Handle| it.kill().map_err(|error| Error::Process(it.pid, error));
                // A fork that the signal comes too late for is recorded before its caller's exit.
                let has_ended =
                    |this: &Self, it: &Process| !this.stream.pipeline.enricher.table.has(it.key);
                Some(self.pursue(target, all, kill, has_ended)?)
            }
        };
        // A hold on what has just ended has no use. If this fails, the next response ends it.
        let _ = Holds::load(&self.state_dir).and_then(|mut holds| holds.settle());
        Ok(count)
    }

    /// Freezes or isolates. Returns how many processes are held.
    fn hold(&mut self, action: Action, target: &Target, members: Members) -> Result<usize, Error> {
        let mut holds = Holds::load(&self.state_dir)?;
        let (hold, mut paused) = (holds.entry(target), Vec::new());
        let mut outcome = self.seize(target, members, hold, &mut paused);
        match action {
            Action::Freeze if outcome.is_ok() => hold.freeze(),
            Action::Freeze => {}
            _ => outcome = outcome.and_then(|()| hold.isolate()),
        }
        if !hold.is_frozen() {
            outcome = paused.iter().try_for_each(|it| it.set_frozen(false)).and(outcome);
        }
        let count = hold.pids().len();
        outcome.and(holds.settle()).map(|()| count)
    }

    /// Gets the members into frozen cgroups of the hold. `paused` gets those that were running.
    fn seize(
        &mut self,
        target: &Target,
        members: Members,
        hold: &mut Hold,
        paused: &mut Vec<Cgroup>,
    ) -> Result<(), Error> {
        let mut seize = |hold: &mut Hold, cgroup: &Cgroup, origin| {
            paused.extend(hold.seize(cgroup.clone(), origin)?.then(|| cgroup.clone()));
            Ok::<_, Error>(())
        };
        Vec::from_iter(hold.cgroups().cloned()).iter().try_for_each(|it| seize(hold, it, None))?;
        match members {
            Members::Cgroups(all) => all.iter().try_for_each(|it| seize(hold, it, None))?,
            Members::Processes(all) => {
                let name = format!("agent-held-{}-{}", target.extent.name(), target.id);
                let pen = |process: &Handle| {
                    let Some(own) = Cgroup::of(process.pid)? else { return Ok(false) };
                    if hold.cgroups().all(|it| !it.contains(&own)) && !process.has_ended() {
                        let pen = own.make_pen(&name)?;
                        seize(hold, &pen, Some(own))?;
                        pen.take(process.pid)?;
                    }
                    Ok(true)
                };
                // A move waits for forks that are under way, but their records come a little later.
                self.pursue(target, all, pen, |_, _| true)?;
            }
        }
        self.wait_until(|| hold.cgroups().all(|it| it.says("frozen 1")));
        Ok(())
    }

    /// Calls `stop` on each process, and on each descendant that is born before they all have stopped.
    /// Returns for how many it said true.
    fn pursue(
        &mut self,
        target: &Target,
        mut next: Vec<Rc<Process>>,
        mut stop: impl FnMut(&Handle) -> Result<bool, Error>,
        has_stopped: impl Fn(&Self, &Process) -> bool,
    ) -> Result<usize, Error> {
        self.stream.pipeline.enricher.table.pursue(&next);
        let (started, mut last_news) = (Instant::now(), Instant::now());
        let (mut stopping, mut count, mut failure) = (Vec::new(), 0, None);
        let mut is_quiet = false;
        while !is_quiet || !next.is_empty() {
            if started.elapsed() > MAX_PURSUIT {
                failure = Some(Error::Outrun(target.clone(), MAX_PURSUIT.as_secs()));
                break;
            }
            if next.is_empty() {
                stopping.retain(|it: &Rc<Process>| !has_stopped(self, it));
                is_quiet = stopping.is_empty() || last_news.elapsed() > MAX_SETTLING;
                thread::sleep(PAUSE);
            }
            // Parents first, or one that waits for its child could still act on that child's death.
            next.sort_by_key(|it| it.key.start_ns);
            for process in next {
                (is_quiet, last_news) = (false, Instant::now());
                let handle = self
                    .killer
                    .open(&process)
                    .map_err(|error| Error::Process(process.key.pid, error));
                // One that can't be reached doesn't spare the others.
                match handle.and_then(|it| it.as_ref().map_or(Ok(false), &mut stop)) {
                    Ok(is_reached) => count += usize::from(is_reached),
                    Err(error) => failure = Some(error),
                }
                stopping.push(process);
            }
            self.stream.catch_up();
            next = self.stream.pipeline.enricher.table.take_pursued();
        }
        self.stream.pipeline.enricher.table.end_pursuit();
        failure.map_or(Ok(count), Err)
    }

    fn wait_until(&mut self, is_done: impl Fn() -> bool) {
        let started = Instant::now();
        while !is_done() && started.elapsed() < MAX_SETTLING {
            thread::sleep(PAUSE);
            self.stream.catch_up();
        }
    }
}
