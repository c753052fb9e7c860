//! This node's `NodePolicyReport`. Only this agent writes it, so no two nodes ever conflict.

use std::convert::Infallible;
use std::time::Duration;

use agent_policy::object::{GROUP, VERSION};
use agent_policy::selector::Selector;
use jiff::Timestamp;
use kube::api::ApiResource;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::{Connection, jittered, resource};
use crate::shared::{Shared, State};
use crate::snapshot::Object;

/// An unchanged report is written again this often, to show that its agent is alive.
pub const RENEWAL: Duration = Duration::from_secs(300);
/// A write waits this long for further changes, or that long for each node of the cluster. All
/// nodes together then write at most about 100 reports a second.
const DELAY: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(10));
const RETRY: Duration = Duration::from_secs(5);

pub fn reports() -> ApiResource {
    resource(&format!("{GROUP}/{VERSION}"), "NodePolicyReport", "nodepolicyreports")
}

/// How surely the policies in force deny.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Enforcement {
    /// They do.
    #[default]
    Certain,
    /// The kernel may skip a check, or a hook is missing.
    BestEffort,
    /// They only audit.
    None,
}

/// What a node does about an object. A worse state compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Phase {
    Enforcing,
    Auditing,
    Pending,
    /// It is in force, but denies less than it says.
    Degraded,
    Refused,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub policy: String,
    pub uid: String,
    pub generation: i64,
    pub state: Phase,
    /// How many of the node's pods it selects.
    pub pods: usize,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// An entry for each object that selects anything on this node.
fn entries(state: &State) -> Vec<Entry> {
    let entry = |(uid, object): (&String, &Object)| {
        let (phase, reason, select) = verdict(state, uid, object)?;
        let pods = state.snapshot.pods.values();
        let pods = match select {
            Selector::Workloads(chosen) => {
                Some(pods.filter(|it| chosen.matches_in(it)).count()).filter(|&it| it > 0)?
            }
            Selector::Host | Selector::Containers => pods.count(),
            _ => 0,
        };
        let (policy, generation) = (object.full_name(), object.current.generation);
        Some(Entry { policy, uid: uid.clone(), generation, state: phase, pods, reason })
    };
    state.snapshot.objects.iter().filter_map(entry).collect()
}

/// `None` if it isn't known what the object selects.
fn verdict<'a>(
    state: &'a State,
    uid: &str,
    object: &Object,
) -> Option<(Phase, String, &'a Selector)> {
    let generation = object.current.generation;
    let held = state.in_force.as_ref().and_then(|plan| plan.admitted.get(uid));
    if let Some(held) = held.filter(|it| it.version.generation == generation) {
        let (phase, reason) = match state.enforcement {
            _ if !held.denies => (Phase::Auditing, ""),
            Enforcement::Certain => (Phase::Enforcing, ""),
            Enforcement::BestEffort => {
                (Phase::Degraded, "the node denies only at best effort; see `agent status` there")
            }
            Enforcement::None => {
                (Phase::Degraded, "the node can only audit; see `agent status` there")
            }
        };
        return Some((phase, reason.into(), &held.select));
    }
    let planned = state.planned.as_ref()?;
    let refusal = planned.refused.get(uid).filter(|it| it.generation == generation);
    let select = refusal.and_then(|it| it.select.as_ref());
    let select = select.or(planned.admitted.get(uid).or(held).map(|it| &it.select))?;
    let (phase, mut reason) = match (refusal, &state.switch_failure) {
        (Some(refusal), _) if refusal.is_waiting => (Phase::Pending, refusal.reason.clone()),
        (Some(refusal), _) => (Phase::Refused, refusal.reason.clone()),
        (None, Some(failure)) => (Phase::Refused, failure.clone()),
        (None, None) => (Phase::Pending, "it is being loaded".into()),
    };
    reason.extend(held.map(|it| format!(". Generation {} stays in force", it.version.generation)));
    Some((phase, reason, select))
}

pub async fn keep_current((connection, shared): (&Connection, &Shared)) -> Infallible {
    let activity = shared.activity("write the node's report".into());
    let (mut written, mut due) = (None, Instant::now() + RENEWAL);
    loop {
        let is_due = timeout_at(due, shared.report_changed.notified()).await.is_err();
        sleep(jittered(shared.pace(DELAY.0, DELAY.1))).await;
        let policies = entries(&shared.state());
        if !is_due && written.as_ref() == Some(&policies) {
            continue;
        }
        let count = |is_counted: fn(Phase) -> bool| {
            policies.iter().filter(|it| is_counted(it.state)).count()
        };
        let status = json!({
            "renewed": format!("{:.0}", Timestamp::now()),
            "inForce": count(|it| it <= Phase::Auditing),
            "notInForce": count(|it| it > Phase::Auditing),
            "policies": policies,
        });
        let outcome = connection
            .apply(&reports(), (None, &shared.options.node), json!({"status": status}))
            .await;
        written = outcome.is_ok().then_some(policies);
        due = Instant::now() + jittered(if outcome.is_ok() { RENEWAL } else { RETRY });
        activity.record(outcome);
    }
}
