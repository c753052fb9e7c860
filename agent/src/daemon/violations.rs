//! Turns what the kernel reports of policies into alerts, and counts them.

use std::sync::Arc;

use agent_common::questions::Question;
use foldhash::HashMap;

use super::outputs::Outputs;
use crate::event::{Alert, Detail, Event, Violation};
use crate::rules::Detector;

#[derive(Default)]
pub struct Violations {
    /// By policy: denied, and audited.
    pub by_policy: HashMap<String, [u64; 2]>,
    pub delivered: u64,
    pub unresolved: u64,
    /// Of an earlier run's programs: all that they reported while no agent ran, and the lost ones.
    pub inherited: (u64, u64),
    /// The agent's own, from its self-test.
    pub own: u64,
}

impl Violations {
    pub fn raise(&mut self, event: &Event, detector: &mut Detector<Event>, outputs: &mut Outputs) {
        let Some(violation) = event.violation() else { return };
        self.delivered += 1;
        self.unresolved += u64::from(violation.is_unresolved);
        self.by_policy.entry(violation.policy.clone()).or_default()
            [usize::from(!violation.is_denied)] += 1;
        let rule = Arc::new(violation.rule_info());
        let alert = Alert { rule, count: 1, is_repeat: false, measured: None, response: None };
        if !violation.is_modelled() {
            return detector.raise_own(alert, violation, event, outputs);
        }
        // A model needs all that one call asked for, such as both reading and writing.
        for &question in Question::ALL.iter().filter(|it| violation.unlisted & it.bit() != 0) {
            let part = Violation { question, ..violation.clone() };
            let event =
                Event { detail: Detail::Violation(Box::new(part.clone())), ..event.clone() };
            detector.raise_own(alert.clone(), part, &event, outputs);
        }
    }
}
