//! A started agent: its hooks are attached, the processes that were already running are known, and
//! the self-test is done. `agent run` and `agent doctor` each start one.

pub mod cluster;
pub mod coverage;
mod error;
pub mod gate;
mod gate_handle;
pub mod lifecycle;
pub mod limitations;
pub mod losses;
mod lost_forks;
pub mod policies;
mod responses;
mod scope;
pub mod self_test;
mod skips;
mod targets;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use agent_base::Problem;
use agent_base::clock::{self, Offsets};
use agent_base::memory;
use agent_base::messages::reason;
use agent_cluster::Cluster;
use agent_common::records::ProcessKey;
use agent_common::scope::Reach;
use agent_event::watch::Watches;
use agent_rules::{Detector, RuleSet};
use agent_sensor::{HookState, Refusal, Request, Sensor};

use self::coverage::{Coverage, Verdict};
pub use self::error::Error;
use self::gate_handle::GateHandle;
use self::lost_forks::LostForks;
use crate::allowlist::Allowlist;
use crate::containers::Catalog;
use crate::enforce::{Enforcer, Skips};
use crate::os::host;
use crate::pipeline::Pipeline;
use crate::pipeline::lookup::Lookups;
use crate::pipeline::outputs::Outputs;
use crate::pipeline::selection::Selection;
use crate::pipeline::stream::{Stream, read_snapshot};
use crate::respond::killer::Killer;
use crate::scope::Scope;

/// The inode number of the initial pid namespace, the same on every kernel.
const HOST_PID_NAMESPACE: u32 = 0xefff_fffc;
/// A flood can push a canary's event out of the ring, and a hook's next alternative needs a test too.
const SELF_TEST_ATTEMPTS: usize = 4;

pub struct Instance {
    /// It is dropped first, so that fanotify holds no open during the slow detaching of the hooks.
    pub gate_handle: Option<GateHandle>,
    pub sensor: Sensor,
    pub stream: Stream,
    pub containers: Catalog,
    pub cluster: Option<Cluster>,
    /// For each kind of event that is needed, whether it can be seen.
    pub verdicts: Vec<Verdict>,
    /// Whether it watches only the command of `agent run -- COMMAND`.
    pub follows_command: bool,
    pub scope: Scope,
    /// What doesn't work because a capability, a namespace or a mount is missing.
    pub limitations: Vec<Problem>,
    /// Whether a snapshot lists every process of the host.
    pub sees_all_processes: bool,
    /// The agent's pid namespace, unless that is the host's.
    pid_namespace: Option<u32>,
    killer: Killer,
    lost_forks: LostForks,
    pub allowlist: Allowlist,
    /// The rootkit checks that couldn't run the last time.
    pub rootkit_problems: Vec<Problem>,
    /// Why the rules on disk aren't the ones in force.
    pub reload_problem: Option<Problem>,
    pub reloads: u64,
    pub enforcer: Option<Enforcer>,
    /// Why the policies in force aren't the ones on disk.
    pub policy_problem: Option<Problem>,
    /// Of the file gate's hooks. The enforcer counts its own.
    gate_skips: Skips,
    pub started_ns: u64,
    pub state_dir: PathBuf,
}

impl Instance {
    /// Starts an instance with no rules and no sinks, only to see what its self-test finds.
    pub fn trial(request: &Request, state_dir: &Path) -> Result<Self, agent_sensor::Error> {
        let detector = Detector::new(Arc::default(), Duration::ZERO);
        let pipeline = Pipeline::new(
            host::describe(),
            Selection::new(request.events, Watches::default()),
            Lookups::none(),
            detector,
            Outputs::default(),
        );
        Self::attach(request, pipeline, state_dir).map(|(instance, _)| instance.tested())
    }

    pub fn start(
        request: &Request,
        pipeline: Pipeline,
        state_dir: &Path,
        scope: &Scope,
    ) -> Result<Self, Error> {
        let (mut instance, own) = Self::attach(request, pipeline, state_dir)?;
        if request.reach == Reach::Cgroup {
            instance.narrow_to(scope.clone(), own)?;
        }
        Ok(instance.tested())
    }

    /// Also returns the key of the agent's own process.
    fn attach(
        request: &Request,
        mut pipeline: Pipeline,
        state_dir: &Path,
    ) -> Result<(Self, ProcessKey), agent_sensor::Error> {
        let started_ns = clock::monotonic_ns();
        let (mut sensor, ring) = Sensor::start(request)?;
        sensor.set_ruled(pipeline.detector.rules().needs.kinds)?;
        // After attaching, so that no process falls between the snapshot and the hooks.
        let running = read_snapshot(sensor.snapshot()?)?;
        let own = running.iter().find(|process| process.is_reader);
        let own = own.ok_or_else(|| {
            agent_sensor::Error::Snapshot(Refusal::Other("the agent isn't in the list".into()))
        })?;
        let (own_key, sees_all_processes) =
            (own.key, own.origin.pid_namespace == HOST_PID_NAMESPACE);
        let follows_command = request.reach == Reach::Command;
        if follows_command {
            sensor.follow(own_key.pid)?;
        }
        let own_namespace = (!sees_all_processes).then_some(own.origin.pid_namespace);
        pipeline.selection.own_pid = own_key.pid;
        let killer = Killer::new(sensor.identifier.clone(), own_namespace);
        pipeline.outputs.killer = Some(killer.clone());
        pipeline.enricher.set_clocks(Offsets::now());
        pipeline.enricher.watching_since_ns = clock::wall_ns() as u64;
        let mut stream = Stream::new(ring, pipeline);
        stream.pipeline.enricher.merge(running, None);
        let instance = Self {
            gate_handle: None,
            sensor,
            containers: stream.pipeline.lookups.catalog().clone(),
            cluster: stream.pipeline.violations.cluster.clone(),
            stream,
            verdicts: Vec::new(),
            follows_command,
            scope: Scope::Host,
            limitations: Vec::new(),
            sees_all_processes,
            pid_namespace: own_namespace,
            killer,
            lost_forks: LostForks::default(),
            allowlist: Allowlist::default(),
            rootkit_problems: Vec::new(),
            reload_problem: None,
            reloads: 0,
            enforcer: None,
            policy_problem: None,
            gate_skips: Skips::default(),
            started_ns,
            state_dir: state_dir.into(),
        };
        Ok((instance, own_key))
    }

    fn tested(mut self) -> Self {
        self.test_self();
        memory::return_freed();
        self
    }

    pub fn watches_host(&self) -> bool {
        !self.follows_command && self.scope == Scope::Host
    }

    /// Every event is judged by the old rules or by the new ones. The kernel reports what either
    /// needs until the switch, and on failure the old ones stay.
    pub fn switch_rules(&mut self, rules: RuleSet) -> Result<(), agent_sensor::Error> {
        let Self { sensor, stream, .. } = self;
        let (before, after) =
            (stream.pipeline.needed(), stream.pipeline.selection.reported.union(rules.needs.kinds));
        let filter = stream.pipeline.selection.watches.filter(&rules.needs.paths);
        sensor.attach_for(after, &mut || stream.catch_up())?;
        sensor.widen_path_filter(&filter)?;
        sensor.set_ruled(rules.needs.kinds)?;
        stream.catch_up();
        stream.pipeline.switch_rules(Arc::new(rules));
        if let Err(error) = sensor.narrow_path_filter(filter) {
            log::warn!("{error}; the kernel goes on reporting the paths of the earlier rules too");
        }
        sensor.keep_only(after, &mut || stream.catch_up());
        self.verdicts.retain(|verdict| after.contains(verdict.kind));
        if before.union(after) != before {
            self.test_self();
        }
        memory::return_freed();
        Ok(())
    }

    fn test_self(&mut self) {
        let mut seen = Vec::new();
        for _ in 0..SELF_TEST_ATTEMPTS {
            let Self { sensor, stream, .. } = self;
            stream.catch_up();
            stream.pipeline.selection.canary_events = Some(seen);
            let hooks = Vec::from_iter(sensor.hooks.iter().map(|state| state.hook));
            let triggered = self_test::run(&self.state_dir, &hooks).unwrap_or_else(|error| {
                log::warn!("the self-test cannot run the agent's own binary: {}", reason(&error));
                self_test::Triggered::default()
            });
            stream.catch_up();
            seen = stream.pipeline.selection.canary_events.take().unwrap_or_default();
            let replaced = sensor.replace_dead(&triggered.hooks, &mut || stream.catch_up());
            let has_replaced = replaced.inspect_err(|error| log::warn!("{error}")).unwrap_or(false);
            self.verdicts =
                coverage::assess(stream.pipeline.needed(), &sensor.hooks, triggered.events, &seen);
            let is_whole = self.verdicts.iter().all(|verdict| verdict.problem.is_none());
            if !has_replaced && is_whole {
                break;
            }
        }
        self.sensor.detach_fallbacks();
    }

    /// The new list also applies to the processes that are already running.
    pub fn set_allowlist(&mut self, allowlist: Allowlist) -> Result<(), agent_sensor::Error> {
        self.sensor.set_allowed(&allowlist.keys())?;
        self.stream.catch_up();
        let covered =
            self.stream.pipeline.enricher.processes().filter(|process| allowlist.covers(process));
        self.sensor.set_muted(covered.map(|process| process.key).collect())?;
        self.allowlist = allowlist;
        Ok(())
    }

    /// The hooks that observe, those of the file gate, and those that enforce policies.
    pub fn hooks(&self) -> impl Iterator<Item = &HookState> {
        self.sensor
            .hooks
            .iter()
            .chain(&self.sensor.gate_hooks)
            .chain(self.enforcer.iter().flat_map(|it| &it.hooks))
    }

    pub fn is_ready(&self) -> bool {
        self.enforcer.iter().flat_map(|it| &it.hooks).all(|state| state.attached.is_some())
            && self.gate().is_none_or(|gate| gate.problems().is_empty())
            && self.enforcement_problems().is_ok_and(|problems| problems.is_empty())
            && self.verdicts.iter().all(|verdict| verdict.coverage != Coverage::Unavailable)
    }
}
