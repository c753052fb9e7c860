//! Puts compiled policies in force, without a gap.
//!
//! The BPF programs for one set of policies are a generation. [`prepare`] compiles and loads it on
//! any thread, and the rest runs on the event loop. A start and a reload do the same: the new
//! generation gets its [`bindings`] to containers, is attached, passes its [`self_test`] and gets
//! its [`pins`]. Only then are the earlier generations removed, so they stay in force if a step
//! fails. [`unload`] removes pinned generations while no agent runs.

mod bindings;
mod checks;
mod error;
mod pins;
mod prepare;
mod self_test;
mod skips;
pub mod unload;

use std::mem::take;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{env, fs};

use agent_base::Problem;
use agent_common::hooks::{Hook, Mechanism};
use agent_common::selection::{
    ANY_CONTAINER, Enforcement, OUT_OF_SCOPE, PathKey, SELF_TEST_POLICY,
};
use agent_event::{Detail, Event};
use agent_policy::model::Action;
use agent_sensor::{Backlog, HookState, Sensor, Unattached, host};

use self::bindings::{BindingTable, Selectors};
pub use self::checks::{check_selectors, check_signing, signing_problem};
pub use self::error::Error;
use self::pins::Pins;
use self::prepare::Summary;
pub use self::prepare::{PolicyStatus, Prepared, Preparer};
pub use self::skips::Skips;
use crate::containers::Catalog;
use crate::os::state_dir;
use crate::scope::Scope;

/// A kernel parameter that makes policies only audit, for a host that a policy keeps from booting.
const BOOT_SWITCH: &str = "agent.enforce=0";

/// What the policies in force do about a violation.
#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Enforcing,
    /// They deny, but the kernel may skip a check.
    BestEffort,
    Auditing,
}

impl Mode {
    pub fn name(self) -> &'static str {
        match self {
            Self::Enforcing => "enforcing",
            Self::BestEffort => "best-effort",
            Self::Auditing => "auditing",
        }
    }
}

/// Lets a switch of policies keep the event loop's ring buffer drained while it waits.
pub trait RingReader {
    /// Handles the records that are in the ring buffer.
    fn catch_up(&mut self);
    /// Catches up, and returns how many violations by the agent itself have arrived so far.
    fn own_violations(&mut self) -> u64;
    /// Handles the violations that an earlier run's pinned programs have reported.
    fn take_over(&mut self, backlog: Backlog);
}

pub struct Environment<'a> {
    pub state_dir: &'a Path,
    pub degrade: bool,
    pub follows_command: bool,
    pub scope: &'a Scope,
    pub sees_host_processes: bool,
    /// The exec event of the agent's self-test, which shows the agent's cgroup and binary as the
    /// kernel sees them.
    pub own_exec: Option<&'a Event>,
}

pub struct Enforcer {
    pub preparer: Preparer,
    pub summary: Summary,
    pub hooks: Vec<HookState>,
    /// The folder of the generation in force, if it is pinned.
    pub pinned: Option<PathBuf>,
    pub reloads: u64,
    /// What didn't work when the generation in force was attached.
    degradations: Vec<Problem>,
    skips: Skips,
    /// Whether an earlier run's pins are still to be taken over.
    has_inherited: bool,
    /// `None` when the agent runs a command or is scoped to a pod. Its policies then end with it.
    pins: Option<Pins>,
    generation: Option<u64>,
    binding_table: Arc<BindingTable>,
    state_dir: PathBuf,
    degrade: bool,
    sees_host_processes: bool,
}

/// Returns a warning if an earlier run of this instance has left policies pinned.
pub fn left_pinned(state_dir: &Path) -> Option<Problem> {
    Pins::of(state_dir).generations().ok()?.first().map(|folder| Problem {
        cause: format!("the policies of an earlier run are still in force, in {}, and their denials aren't reported", folder.display()),
        fix: "start with --policy, or stop and run `agent unload`".into(),
    })
}

/// What the BPF programs recognise the agent's own binary by.
fn own_identity(own_exec: Option<&Event>) -> Option<Enforcement> {
    let (Detail::Exec(exec), binary) = (&own_exec?.detail, env::current_exe().ok()?) else {
        return None;
    };
    let (mut name, given) = ([0; 16], binary.file_name()?.as_encoded_bytes());
    name.iter_mut().zip(given).for_each(|(own, given)| *own = *given);
    Some(Enforcement {
        own_device: exec.file.device,
        own_folder: fs::metadata(binary.parent()?).ok()?.ino(),
        own_name: zerocopy::transmute!(name),
        ..Enforcement::default()
    })
}

impl Enforcer {
    pub fn new(sensor: &mut Sensor, environment: &Environment) -> Result<Self, Error> {
        sensor.reset_policy_counters()?;
        let own_cgroup = environment.own_exec.and_then(|it| it.actor.cgroup.as_ref());
        let outlasts_agent = !environment.follows_command && *environment.scope != Scope::Pod;
        let pins = outlasts_agent.then(|| Pins::of(environment.state_dir));
        Ok(Self {
            preparer: Preparer {
                own_cgroup: own_cgroup.map(|it| it.path.bytes.clone()).unwrap_or_default(),
                is_switched_off: host::has_boot_parameter(BOOT_SWITCH),
                denies_by: sensor.denies_by.clone(),
                lsm_refusal: sensor.lsm.clone().err(),
                preemption: sensor.preemption.clone(),
                scope: environment.scope.clone(),
                socket: state_dir::socket_path(
                    &environment.state_dir.canonicalize().unwrap_or_default(),
                ),
                identity: own_identity(environment.own_exec).unwrap_or_default(),
                generator: sensor.generator(pins.as_ref().and_then(Pins::exemptions))?.into(),
            },
            summary: Summary::default(),
            hooks: Vec::new(),
            pinned: None,
            degradations: Vec::new(),
            reloads: 0,
            skips: Skips::default(),
            has_inherited: true,
            pins,
            generation: None,
            binding_table: Arc::default(),
            state_dir: environment.state_dir.into(),
            degrade: environment.degrade,
            sees_host_processes: environment.sees_host_processes,
        })
    }

    pub fn mode(&self) -> Mode {
        match self.best_effort(&self.summary) {
            Some(_) => Mode::BestEffort,
            None if self.summary.denies() => Mode::Enforcing,
            None => Mode::Auditing,
        }
    }

    /// Why the denials of these policies can't be promised right now.
    fn best_effort(&self, summary: &Summary) -> Option<Error> {
        let may_be_skipped = summary.denies() && summary.mechanism == Mechanism::FmodRet;
        self.preparer.hazard_to(summary.first_denying.as_ref().filter(|_| may_be_skipped)?)
    }

    /// What doesn't work in the generation in force, such as what `--degrade` has tolerated.
    pub fn degradations(&self) -> Vec<Problem> {
        let best_effort = self.best_effort(&self.summary).filter(|_| self.degrade);
        self.degradations.iter().cloned().chain(best_effort.map(|it| it.tolerated())).collect()
    }

    /// The calls that no policy was asked about, because the kernel skipped a hook.
    pub fn skipped_checks(&self) -> u64 {
        self.skips.total(&self.hooks)
    }

    /// The hooks that the kernel has skipped since the last call, and how often.
    pub fn take_skipped_checks(&mut self) -> Vec<(String, u64)> {
        self.skips.take_new(&self.hooks)
    }

    /// What may keep a policy from being enforced right now, apart from the degradations.
    pub fn problems(&self) -> Vec<Problem> {
        let unpinned =
            self.pinned.as_ref().filter(|folder| !folder.exists()).map(|folder| Problem {
                cause: format!(
                    "{} is gone, so the policies would end with the agent",
                    folder.display()
                ),
                fix: "send SIGHUP to pin them again".into(),
            });
        let unlabelled = Some(self.binding_table.unlabelled()).filter(|&count| count > 0).map(|count| Problem {
            cause: format!("the pod labels of {count} of the containers are unknown, so no label selects them"),
            fix: "name a source with --kubernetes, --cri-socket, --kubelet-url or --pod-info".into(),
        });
        // In a pod, the agent's own container at least must be known.
        let unnamed = (self.preparer.scope == Scope::Pod && self.binding_table.knows_none()).then(|| Problem {
            cause: "no runtime has reported this pod's containers, so no name, image or pod selects them".into(),
            fix: "mount the runtime's folder, or write `select: containers`".into(),
        });
        let best_effort = self.best_effort(&self.summary).filter(|_| !self.degrade);
        let skipped = Some(Skips::count(&self.hooks)).filter(|&count| count > 0);
        let skipped = skipped.zip(self.preparer.lsm_refusal.as_ref()).map(|(count, lsm)| Problem {
            cause: format!(
                "the kernel has skipped {count} of the policies' checks, and allowed those calls"
            ),
            fix: format!("use voluntary preemption and send SIGHUP, or {}", lsm.fix()),
        });
        let problems =
            [unpinned, unlabelled, unnamed, best_effort.as_ref().map(Into::into), skipped];
        problems.into_iter().flatten().collect()
    }

    /// Replaces the policies in force. On failure, the old ones stay.
    pub fn switch_to(
        &mut self,
        prepared: Prepared,
        sensor: &Sensor,
        containers: &Catalog,
        ring_reader: &mut dyn RingReader,
    ) -> Result<(), Error> {
        let switched = self.try_switch(prepared, sensor, containers, ring_reader);
        self.binding_table.keep_only(self.generation);
        switched
    }

    /// Returns the error, or with `--degrade` only records it.
    fn tolerate(&self, error: Error, degradations: &mut Vec<Problem>) -> Result<(), Error> {
        if !self.degrade {
            return Err(error);
        }
        degradations.push(error.tolerated());
        Ok(())
    }

    fn try_switch(
        &mut self,
        mut prepared: Prepared,
        sensor: &Sensor,
        containers: &Catalog,
        ring_reader: &mut dyn RingReader,
    ) -> Result<(), Error> {
        let mut degradations = Vec::new();
        let (summary, generation) = (&prepared.summary, prepared.generation);
        match (summary.first_denying.clone(), sensor.denies_by.clone()) {
            (Some(_), _) if self.preparer.is_switched_off => degradations.push(Problem {
                cause: format!(
                    "policies only audit, since the kernel was booted with {BOOT_SWITCH}"
                ),
                fix: "boot without it".into(),
            }),
            (Some(policy), Err(refusal)) => {
                self.tolerate(Error::CannotDeny { policy, refusal }, &mut degradations)?
            }
            _ => {}
        }
        if let Some(error) = self.best_effort(summary).filter(|_| !self.degrade) {
            return Err(error);
        }
        let denies = summary.denies();
        let mut pins = self.pins.clone().filter(|_| denies);
        if let Some(Err(error)) = pins.as_ref().map(|it| it.create_folder(self.sees_host_processes))
        {
            self.tolerate(error.into(), &mut degradations)?;
            pins = None;
        }

        let mut hooks = Vec::new();
        if prepared.compiled.asked != 0 {
            let programs = match prepared.programs.take() {
                Some(programs) => *programs,
                None => self.preparer.generate(&prepared)?,
            };
            hooks = self.attach(&mut prepared, programs, sensor, containers, ring_reader)?;
        }
        let summary = prepared.summary;
        for state in &hooks {
            // An audit can fall back to a kprobe, so it fails only if the last alternative was
            // refused.
            let refusal = if denies { state.obstacle_to_denying() } else { state.failure() };
            if let Some(refusal) = refusal {
                self.tolerate(
                    Error::Hook { hook: state.hook.name(), refusal: refusal.clone() },
                    &mut degradations,
                )?;
            }
        }
        let mut pinned = None;
        if let Some(((pins, [ring, counters]), exemptions)) =
            pins.zip(sensor.maps_to_pin()).zip(self.preparer.generator.exemptions())
        {
            // Pin the gate's hooks too, so that a write still clears a cached verdict while the
            // agent is down.
            let is_needed = |state: &&HookState| {
                summary.signed == Some(Action::Deny) && state.hook.clears_verdicts()
            };
            let shared = Vec::from_iter(sensor.gate_hooks.iter().filter(is_needed));
            match pins.pin(generation, &hooks, &shared, [ring, counters, exemptions]) {
                Ok(folder) => pinned = Some(folder),
                Err(error) => self.tolerate(error.into(), &mut degradations)?,
            }
        }

        let earlier = std::mem::replace(&mut self.pinned, pinned);
        (self.generation, self.summary, self.degradations) =
            (Some(generation), summary, degradations);
        self.skips.retire(&self.hooks);
        for old in std::mem::replace(&mut self.hooks, hooks) {
            drop(old);
            ring_reader.catch_up();
        }
        let is_retired =
            |folder: &Path| !prepared.keeps_inherited || Some(folder) == earlier.as_deref();
        let takes_over = !prepared.keeps_inherited && take(&mut self.has_inherited);
        self.retire_pinned(&is_retired, takes_over, ring_reader);
        Ok(())
    }

    /// Attaches a generation and runs its self-test.
    fn attach(
        &mut self,
        prepared: &mut Prepared,
        programs: Unattached,
        sensor: &Sensor,
        containers: &Catalog,
        ring_reader: &mut dyn RingReader,
    ) -> Result<Vec<HookState>, Error> {
        let (generation, summary, compiled) =
            (prepared.generation, &prepared.summary, &mut prepared.compiled);
        let (asked, bindings, matches) =
            (compiled.asked, take(&mut compiled.bindings), take(&mut compiled.matches));
        let maps = programs.binding_maps()?;
        let needs_labels = matches.iter().any(|(_, it)| it.needs_labels());
        let follows_runtimes = !matches.is_empty() || bindings.contains_key(&ANY_CONTAINER);
        self.binding_table.add(generation, Selectors { maps, fixed: bindings, matches })?;
        if follows_runtimes {
            containers.subscribe(self.binding_table.clone(), needs_labels)?;
        }
        let mut hooks = programs.attach(&mut || ring_reader.catch_up())?;

        // Skip the self-test if a hook that it needs was refused. The caller reports that hook by
        // name.
        let is_tested = |state: &&HookState| {
            matches!(state.hook, Hook::EnforceSocket | Hook::EnforceOpen | Hook::EnforceMap)
        };
        let works = |it: &HookState| it.mechanism() == Some(summary.mechanism);
        if hooks.iter().filter(is_tested).all(works) {
            let own_cgroup = PathKey::of(&self.preparer.own_cgroup).exactly();
            let bind = |policies| {
                let keys = [own_cgroup, OUT_OF_SCOPE];
                keys.into_iter()
                    .try_for_each(|key| self.binding_table.bind(generation, key, policies))
            };
            bind(&[SELF_TEST_POLICY])?;
            let before = ring_reader.own_violations();
            let denials = self_test::violate(&self.state_dir, asked);
            bind(&[])?;
            // At best effort, the kernel may skip the self-test's checks like any others.
            let was_skipped = Skips::count(&hooks) > 0;
            if !summary.only_audits && denials.contains(&false) && !was_skipped {
                return Err(Error::SelfTest("deny"));
            }
            // A flood may have pushed the reports out of the ring buffer, which is no failure if
            // the loss was counted.
            if ring_reader.own_violations() < before + denials.len() as u64
                && sensor.policy_counters()?.lost == 0
                && !was_skipped
            {
                return Err(Error::SelfTest("report"));
            }
        }
        hooks.retain(|state| state.hook.enforces(asked));
        Ok(hooks)
    }

    /// Unpins those earlier generations. If it `takes_over`, it also reads the violations that an
    /// earlier run has left in its ring buffer.
    fn retire_pinned(
        &mut self,
        is_retired: &dyn Fn(&Path) -> bool,
        takes_over: bool,
        ring_reader: &mut dyn RingReader,
    ) {
        let (Some(pins), own) = (&self.pins, self.pinned.as_deref()) else { return };
        let backlogs = if takes_over { pins.backlogs_except(own) } else { Vec::new() };
        if takes_over {
            let skipped = pins.skipped_checks_except(own);
            skipped.into_iter().for_each(|(hook, count)| self.skips.inherit(hook, count));
        }
        let is_removed = |folder: &Path| Some(folder) != own && is_retired(folder);
        if let Err(error) = pins.remove(&is_removed, &mut || ring_reader.catch_up()) {
            let cause = format!("earlier policies may still be in force: {error}");
            self.degradations.push(Problem { cause, fix: error.fix() + ", and send SIGHUP" });
        }
        backlogs.into_iter().for_each(|backlog| ring_reader.take_over(backlog));
    }
}
