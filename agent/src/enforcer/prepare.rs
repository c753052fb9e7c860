//! Compiles policies for this agent, on any thread.

use super::self_test;
use crate::clock::{self, SECOND_NS};
use crate::control::status::PolicyStatus;
use crate::policy::Loaded;
use crate::policy::compile::{self, Circumstances, Compiled};
use crate::policy::model::{Action, Mode, Policy};
use crate::policy::selector::Selector;
use crate::remarks::Remark;

#[derive(Clone)]
pub struct Preparer {
    pub(super) own_cgroup: Vec<u8>,
    pub(super) only_audits: bool,
}

/// Policies that are ready to be put in force.
pub struct Prepared {
    pub(super) compiled: Compiled,
    pub(super) summary: Summary,
}

#[derive(Default)]
pub struct Summary {
    pub digest: String,
    pub policies: Vec<PolicyStatus>,
    /// The first policy that denies anything.
    pub(super) denier: Option<String>,
}

fn denies(policy: &Policy) -> bool {
    policy.rules.iter().any(|rule| rule.action == Action::Deny)
        || (policy.mode == Mode::DefenseInDepth && policy.action == Action::Deny)
}

/// `select: command` means nothing without one.
pub fn check_selectors(loaded: &mut Loaded, follows_command: bool) {
    for policy in
        loaded.policies.iter().filter(|it| !follows_command && it.select == Selector::Command)
    {
        let text = format!(
            "policy {} selects the command, and there is none; add `-- COMMAND`, or select a workload",
            policy.name
        );
        loaded.remarks.push(Remark { place: policy.place.clone(), is_error: true, text });
    }
}

impl Preparer {
    pub fn prepare(&self, loaded: Loaded) -> Result<Prepared, compile::Error> {
        let circumstances = Circumstances {
            own_cgroup: self.own_cgroup.clone(),
            now: clock::monotonic_ns() / SECOND_NS,
            only_audits: self.only_audits,
            self_test: Some(self_test::policy()),
        };
        let status = |policy: &Policy| PolicyStatus {
            name: policy.name.clone(),
            mode: policy.mode.name().into(),
            action: if denies(policy) && !self.only_audits { Action::Deny } else { Action::Audit }
                .name()
                .into(),
            rules: policy.rules.len() + policy.allowed.len(),
            denied: 0,
            audited: 0,
        };
        let summary = Summary {
            policies: loaded.policies.iter().map(status).collect(),
            denier: loaded.policies.iter().find(|it| denies(it)).map(|it| it.name.clone()),
            digest: loaded.digest,
        };
        Ok(Prepared { compiled: compile::compile(&loaded.policies, &circumstances)?, summary })
    }

    /// Warns of the policies that don't reach a command which stays in the agent's cgroup.
    pub fn warn_of_strangers(&self, loaded: &Loaded) {
        for policy in
            loaded.policies.iter().filter(|it| !compile::selects(&it.select, &self.own_cgroup))
        {
            log::warn!(
                "policy {} doesn't select the command where it starts; use `select: command` to hold all of it",
                policy.name
            );
        }
    }
}
