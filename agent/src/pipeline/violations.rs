//! Turns what the kernel reports of policies into alerts, and counts them.

use agent_base::clock::{self, SECOND_NS};
use agent_base::messages::printable;
use agent_base::recent::Recent;
use agent_cluster::{Cluster, Denial};
use agent_common::access::AccessKind;
use agent_common::gate::Signature;
use agent_event::{Alert, Detail, Event, UNLISTED, Violation};
use agent_rules::Detector;
use foldhash::HashMap;

use super::outputs::Outputs;

const MAX_UNCHECKED: usize = 4096;
/// The longest wait for a signature check, in case the file gate is never idle.
const CHECK_TIMEOUT_NS: u64 = 30 * SECOND_NS;

#[derive(Default)]
pub struct Violations {
    /// By policy: denied, and audited.
    pub by_policy: HashMap<String, [u64; 2]>,
    /// It is told of each denial in a pod.
    pub cluster: Option<Cluster>,
    pub delivered: u64,
    pub unresolved: u64,
    /// How many violations an earlier run's pinned programs reported while no agent ran, and how
    /// many of those were lost.
    pub inherited: (u64, u64),
    /// Audits of code that was then found to be trusted.
    pub withdrawn: u64,
    /// Whether some code has had no verdict, since this was last cleared.
    pub saw_unverified: bool,
    /// Audits that wait for a signature check. Auditing blocks nothing, so the code has already run.
    unchecked: Vec<Event>,
    /// By inode: what came of a check, and when.
    checks: Recent<(Signature, u64)>,
}

fn with(event: &Event, violation: Violation) -> Event {
    Event { detail: Detail::Violation(Box::new(violation)), ..event.clone() }
}

/// It has no arguments, since all who can see the pod can read it.
fn denial(event: &Event, violation: &Violation) -> Option<Denial> {
    let workload = event.actor.workload()?;
    let pod = workload.pod.clone()?;
    let text = |bytes: &[u8]| printable(&String::from_utf8_lossy(bytes));
    let object = (violation.path.as_ref().map(|it| text(&it.bytes)))
        .or(violation.ends().and_then(|it| it.destination.or(it.source)).map(|it| it.to_string()))
        .or(violation.capability())
        .or(violation.feature().map(String::from));
    let attempt = format!(
        "{} {} by {} in container {}",
        if violation.is_exec { "exec" } else { violation.access.spec().name },
        object.unwrap_or_default(),
        event.actor.process.executable_path().map_or("a process".into(), |it| text(&it.bytes)),
        workload.name.as_deref().unwrap_or("pause"),
    );
    Some(Denial { pod, policy: violation.policy.clone(), rule: violation.rule.clone(), attempt })
}

impl Violations {
    pub fn take(&mut self, event: &Event, detector: &mut Detector<Event>, outputs: &mut Outputs) {
        let Some(violation) = event.violation() else { return };
        let is_unverified = violation.signature() == Some(Signature::Unverified);
        if is_unverified && !violation.is_denied && self.unchecked.len() < MAX_UNCHECKED {
            self.unchecked.push(event.clone());
        } else {
            self.raise(event, detector, outputs);
        }
    }

    pub fn awaits_checks(&self) -> bool {
        !self.unchecked.is_empty()
    }

    pub fn note_check(&mut self, inode: u64, signature: Signature, time_ns: u64) {
        self.checks.insert(inode, (signature, time_ns), 0);
    }

    /// `is_final` if no check is under way.
    pub fn settle(
        &mut self,
        is_final: bool,
        detector: &mut Detector<Event>,
        outputs: &mut Outputs,
    ) {
        let now_ns = clock::monotonic_ns();
        for event in std::mem::take(&mut self.unchecked) {
            let Some(mut violation) = event.violation().cloned() else { continue };
            // The hook would have used a check from before the event, so such a check was of other content.
            let check = self.checks.get(violation.key.0[1]).filter(|it| it.1 >= event.time_ns);
            match check.map(|it| it.0) {
                None if !is_final && now_ns < event.time_ns + CHECK_TIMEOUT_NS => {
                    self.unchecked.push(event);
                    continue;
                }
                None => {}
                Some(Signature::Trusted) if violation.unlisted == 0 => {
                    self.withdrawn += 1;
                    continue;
                }
                // The code is signed, but the policy's allow-list doesn't have it.
                Some(Signature::Trusted) => {
                    violation.rule = UNLISTED.into();
                    violation.access = AccessKind::Exec;
                }
                Some(signature) => violation.key.0[0] = signature as u64,
            }
            self.raise(&with(&event, violation), detector, outputs);
        }
    }

    fn raise(&mut self, event: &Event, detector: &mut Detector<Event>, outputs: &mut Outputs) {
        let Some(violation) = event.violation() else { return };
        self.delivered += 1;
        self.unresolved += u64::from(violation.is_unresolved);
        self.saw_unverified |= violation.signature() == Some(Signature::Unverified);
        self.by_policy.entry(violation.policy.clone()).or_default()
            [usize::from(!violation.is_denied)] += 1;
        if let Some(cluster) = self.cluster.as_ref().filter(|_| violation.is_denied) {
            denial(event, violation).into_iter().for_each(|it| cluster.note_denial(it));
        }
        let alert = Alert::once(violation.rule_info());
        if !violation.is_modelled() {
            detector.raise_external(alert, violation, event, outputs);
            return detector.detect(event, outputs);
        }
        // Learning needs every access that one call asked for, such as both reading and writing.
        for &access in AccessKind::ALL.iter().filter(|it| violation.unlisted & it.bit() != 0) {
            let part = Violation { access, ..violation.clone() };
            detector.raise_external(alert.clone(), &part, &with(event, part.clone()), outputs);
        }
    }
}
