//! Compiles policies for this agent, and loads their programs, on any thread.

use std::path::PathBuf;
use std::sync::Arc;

use agent_base::clock::{self, SECOND_NS};
use agent_cluster::Plan;
use agent_common::access::AccessKind;
use agent_common::hooks::Mechanism;
use agent_common::selection::Enforcement;
use agent_policy::Loaded;
use agent_policy::compile::{self, CompileOptions, Compiled};
use agent_policy::model::{Action, Policy};
use agent_sensor::{Generator, Preemption, Refusal, Unattached};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Error, self_test};
use crate::scope::Scope;

/// A policy as `agent status` lists it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[cfg_attr(test, derive(Default))]
pub struct PolicyStatus {
    pub name: String,
    pub mode: String,
    /// `deny` if any of its rules does, or `best-effort` if that can't be promised. Else `audit`.
    pub action: String,
    pub rules: usize,
    pub denied: u64,
    pub audited: u64,
}

#[derive(Clone)]
pub struct Preparer {
    pub(super) own_cgroup: Vec<u8>,
    pub(super) is_switched_off: bool,
    /// The mechanism by which this kernel can deny, or why it has none.
    pub(super) denies_by: Result<Mechanism, Refusal>,
    /// Why the BPF LSM isn't in use.
    pub(super) lsm_refusal: Option<Refusal>,
    pub(super) preemption: Arc<Preemption>,
    pub(super) scope: Scope,
    /// The resolved path of the control socket.
    pub(super) socket: PathBuf,
    /// What the BPF programs recognise the agent's own binary by.
    pub(super) identity: Enforcement,
    pub(super) generator: Arc<Generator>,
}

/// Policies that are ready to be put in force.
pub struct Prepared {
    pub(super) compiled: Compiled,
    pub(super) summary: Summary,
    pub(super) generation: u64,
    /// `Some` if the programs were loaded ahead of the switch.
    pub(super) programs: Option<Box<Unattached>>,
    /// How a cluster's policies were chosen, if these include them.
    pub plan: Option<Arc<Plan>>,
    /// Whether an earlier run's pinned policies must stay, because these lack a cluster's.
    pub keeps_inherited: bool,
}

#[derive(Default)]
pub struct Summary {
    pub digest: String,
    pub policies: Vec<PolicyStatus>,
    /// The policies themselves, to tell whether the next ones are weaker.
    content: Vec<Policy>,
    /// The first policy that denies anything.
    pub(super) first_denying: Option<String>,
    /// The strictest action that any policy takes on unsigned code.
    pub signed: Option<Action>,
    pub mechanism: Mechanism,
    /// Whether every denial was turned into an audit.
    pub(super) only_audits: bool,
}

impl Summary {
    pub(super) fn denies(&self) -> bool {
        self.first_denying.is_some() && !self.only_audits
    }
}

impl Prepared {
    /// Each policy of the `earlier` ones that is gone, or may now allow more.
    pub fn weaker_than(&self, earlier: &Summary) -> Vec<String> {
        let describe =
            |old: &Policy| match self.summary.content.iter().find(|it| it.name == old.name) {
                None => Some(format!("policy {} removed", old.name)),
                Some(new) => {
                    new.is_weaker_than(old).then(|| format!("policy {} loosened", old.name))
                }
            };
        earlier.content.iter().filter_map(describe).collect()
    }

    /// Records that the policies are those of files and of that plan.
    pub fn of_plan(mut self, plan: Arc<Plan>) -> Self {
        if !plan.digest.is_empty() {
            self.summary.digest =
                const_hex::encode(Sha256::digest(self.summary.digest + &plan.digest));
        }
        Self { keeps_inherited: !plan.is_whole, plan: Some(plan), ..self }
    }

    /// Of the policies as they are written, without their peers' addresses.
    pub fn digest(&self) -> &str {
        &self.summary.digest
    }

    pub fn signed(&self) -> Option<Action> {
        self.summary.signed
    }
}

impl Preparer {
    pub fn prepare(&self, mut loaded: Loaded) -> Result<Prepared, compile::Error> {
        let first_denying = loaded.content.iter().find(|it| it.denies()).map(|it| it.name.clone());
        let mechanism = self.mechanism(first_denying.is_some() && !self.is_switched_off);
        let only_audits = self.is_switched_off || mechanism == Mechanism::Kprobe;
        let options = CompileOptions {
            own_cgroup: self.own_cgroup.clone(),
            now: clock::monotonic_ns() / SECOND_NS,
            only_audits,
            is_scoped: self.scope != Scope::Host,
            self_test: Some(self_test::policy()),
        };
        let status = |policy: &Policy| PolicyStatus {
            name: policy.name.clone(),
            mode: policy.mode.name().into(),
            action: if policy.denies() && !only_audits { Action::Deny } else { Action::Audit }
                .name()
                .into(),
            rules: policy.rules.len() + policy.allowed.len(),
            denied: 0,
            audited: 0,
        };
        let summary = Summary {
            policies: loaded.content.iter().map(status).collect(),
            first_denying,
            mechanism,
            only_audits,
            signed: loaded.content.iter().filter_map(Policy::on_unsigned_code).max().map(
                |action| {
                    if only_audits { Action::Audit } else { action }
                },
            ),
            digest: loaded.digest,
            content: Vec::new(),
        };
        loaded.content.iter_mut().for_each(|policy| policy.shield_socket(&self.socket));
        let compiled = compile::compile(&loaded.content, &options)?;
        let summary = Summary { content: loaded.content, ..summary };
        Ok(Prepared {
            compiled,
            summary,
            generation: clock::monotonic_ns(),
            programs: None,
            plan: None,
            keeps_inherited: false,
        })
    }

    /// Why the denials of a policy with that name can't be promised right now.
    pub fn hazard_to(&self, policy: &str) -> Option<Error> {
        let policy = policy.into();
        match self.denies_by.clone() {
            _ if self.is_switched_off => None,
            Err(refusal) => Some(Error::CannotDeny { policy, refusal }),
            Ok(Mechanism::FmodRet) => {
                let hazard = self.preemption.check().err()?;
                Some(Error::BestEffort { policy, hazard, lsm: self.lsm_refusal.clone()? })
            }
            Ok(_) => None,
        }
    }

    fn mechanism(&self, denies: bool) -> Mechanism {
        match self.denies_by.clone() {
            // Preemption skips no kprobe, so a mere audit is more complete with those.
            Ok(Mechanism::FmodRet) if !denies && self.preemption.check().is_err() => {
                Mechanism::Kprobe
            }
            other => other.unwrap_or(Mechanism::Kprobe),
        }
    }

    pub(super) fn generate(&self, prepared: &Prepared) -> Result<Unattached, agent_sensor::Error> {
        let Prepared { compiled, summary, generation, .. } = prepared;
        // The self-test always needs the socket hook.
        let restricted = compiled.asked | AccessKind::Socket.bit();
        let settings = Enforcement { generation: *generation, restricted, ..self.identity };
        self.generator.generate(settings, &compiled.table, summary.mechanism)
    }

    /// Loads the programs, which is slow and would stall the event loop. A failure is ignored here,
    /// because the switch tries again and reports it.
    pub fn load_ahead(&self, mut prepared: Prepared) -> Prepared {
        if prepared.compiled.asked != 0
            && let Ok(mut programs) = self.generate(&prepared)
        {
            programs.load_ahead();
            prepared.programs = Some(programs.into());
        }
        prepared
    }

    /// Warns of each policy that doesn't select the agent's cgroup, where its command starts.
    pub fn warn_of_unselected_command(&self, loaded: &Loaded) {
        for policy in
            loaded.content.iter().filter(|it| !compile::selects(&it.select, &self.own_cgroup))
        {
            log::warn!(
                "policy {} doesn't select the command where it starts; use `select: command` to hold all of it",
                policy.name
            );
        }
    }
}
