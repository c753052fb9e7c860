//! An instance's policies: loading them, putting them in force, and their status.

use std::path::Path;

use agent_base::Problem;
use agent_base::diagnostics::Diagnostic;
use agent_common::hooks::Mechanism;
use agent_common::selection::MAX_PER_WORKLOAD;
use agent_policy::Loaded;
use agent_policy::compile::TOO_MANY;
use agent_policy::model::Policy;
use agent_sensor::{Backlog, Error};

use super::Instance;
use crate::enforce::{self, Enforcer, Environment, Mode, Prepared, Preparer, RingReader};
use crate::gate;
use crate::pipeline::stream::Stream;
use crate::reload::Source;

pub fn load(
    options: &agent_policy::Options,
    gate: &gate::Options,
    follows_command: bool,
    before_reading: &mut dyn FnMut(&Path),
) -> Loaded {
    let mut loaded = agent_policy::load_visiting(options, before_reading);
    enforce::check_selectors(&mut loaded, follows_command);
    enforce::check_signing(&mut loaded, gate, follows_command, options.has_cluster);
    loaded
}

pub struct Files {
    pub options: agent_policy::Options,
    pub gate: gate::Options,
    pub follows_command: bool,
    pub preparer: Preparer,
}

impl Source for Files {
    const NOUN: &str = "policies";
    type Read = Vec<Policy>;
    type Ready = Prepared;

    fn read(&self, before_reading: &mut dyn FnMut(&Path)) -> Loaded {
        load(&self.options, &self.gate, self.follows_command, before_reading)
    }

    fn finish(&self, loaded: Loaded) -> Result<Prepared, Diagnostic> {
        Ok(self.preparer.load_ahead(self.preparer.prepare(loaded)?))
    }
}

impl RingReader for Stream {
    fn catch_up(&mut self) {
        Stream::catch_up(self);
    }

    fn own_violations(&mut self) -> u64 {
        Stream::catch_up(self);
        self.pipeline.selection.own_violations
    }

    fn take_over(&mut self, backlog: Backlog) {
        let (produced, lost) = backlog.drain(|record| {
            self.pipeline.accept(record);
        });
        let inherited = &mut self.pipeline.violations.inherited;
        *inherited = (inherited.0 + produced, inherited.1 + lost);
    }
}

impl Instance {
    pub fn new_enforcer(&mut self, degrade: bool) -> Result<Enforcer, enforce::Error> {
        let environment = Environment {
            state_dir: &self.state_dir,
            degrade,
            follows_command: self.follows_command,
            scope: &self.scope,
            sees_host_processes: self.sees_all_processes,
            own_exec: self.stream.pipeline.selection.own_exec.as_ref(),
        };
        Enforcer::new(&mut self.sensor, &environment)
    }

    /// On failure, the earlier policies stay in force.
    pub fn switch_policies(&mut self, prepared: Prepared) -> Result<(), enforce::Error> {
        let Some(enforcer) = &mut self.enforcer else { return Ok(()) };
        let plan = prepared.plan.clone();
        // During the switch both generations of policies apply, so the gate serves the stricter.
        let gate = self.gate_handle.as_ref().map(|it| &it.gate);
        gate.iter().for_each(|gate| gate.require_signatures(gate.signed().max(prepared.signed())));
        let switched =
            enforcer.switch_to(prepared, &self.sensor, &self.containers, &mut self.stream);
        gate.iter().for_each(|gate| gate.require_signatures(enforcer.summary.signed));
        super::memory::return_freed();
        enforcer
            .degradations()
            .iter()
            .filter(|_| switched.is_ok())
            .for_each(|it| log::warn!("{it}"));
        let is_loaded = |name: &String| enforcer.summary.policies.iter().any(|it| it.name == *name);
        self.stream.pipeline.violations.by_policy.retain(|name, _| is_loaded(name));
        self.report_skipped_checks();
        self.tell_cluster_of_enforcement();
        if let Some((cluster, plan)) = self.cluster.as_ref().zip(plan) {
            let outcome = switched.as_ref().map_err(|error| Problem::from(error).to_string());
            cluster.note_switch(&plan, outcome.copied());
        }
        switched
    }

    /// As in `2 policies enforced`.
    pub fn describe_policies(&self) -> Option<String> {
        let enforcer = self.enforcer.as_ref()?;
        let count = enforcer.summary.policies.len();
        let how = match (enforcer.mode(), enforcer.summary.mechanism) {
            (Mode::Enforcing, Mechanism::FmodRet) => "enforced by fmod_ret",
            (Mode::Enforcing, _) => "enforced",
            (Mode::BestEffort, _) => "at best effort by fmod_ret",
            (Mode::Auditing, _) => "audited",
        };
        Some(format!("{count} {} {how}", if count == 1 { "policy" } else { "policies" }))
    }

    /// Whatever keeps a policy from holding, though the operator hasn't accepted it.
    pub fn enforcement_problems(&self) -> Result<Vec<Problem>, Error> {
        let Some(enforcer) = &self.enforcer else { return Ok(Vec::new()) };
        let crowded = (self.sensor.policy_counters()?.overflows > 0).then(|| Problem {
            cause: format!(
                "more than {MAX_PER_WORKLOAD} policies have selected one workload, so {TOO_MANY} has objected to all that it did"
            ),
            fix: "merge some of them, and restart".into(),
        });
        let unknown = self.cluster.as_ref().filter(|it| !it.knows_policies()).map(|_| Problem {
            cause: "the cluster's policies aren't known yet".into(),
            fix: "check that the agent can list them".into(),
        });
        Ok(enforcer
            .problems()
            .into_iter()
            .chain(unknown)
            .chain(crowded)
            .chain(self.preemption_problems())
            .collect())
    }
}
