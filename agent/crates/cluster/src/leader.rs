//! One agent holds a Lease, reads every node's report, and alone writes the policies' status. Two
//! leaders at once would write the same, so the election needs no exact clock.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use kube::ResourceExt;
use kube::api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Connection, Error, jittered, resource};
use crate::follow::{Change, Query, follow};
use crate::objects::policies;
use crate::report::{self, Entry, reports};
use crate::rollup::Rollup;
use crate::shared::Shared;

pub const LEASE_NAME: &str = "agent-status";
const LEASE_DURATION: SignedDuration = SignedDuration::from_secs(40);
const LEASE_RENEWAL: Duration = Duration::from_secs(10);
/// On the Lease, how many nodes report.
const NODE_COUNT: &str = "agent.internal/nodes";
/// Each pace is a least time, and a time for each node. All nodes together read the Lease at most
/// 20 times a second.
const LEASE_POLL: (Duration, Duration) = (Duration::from_secs(10), Duration::from_millis(50));
/// Every node is sent each status that is written, so a large cluster gets fewer.
const STATUS_PACE: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(4));
const COUNTS_PACE: (Duration, Duration) = (Duration::from_millis(500), Duration::from_millis(20));
/// A report that is this old counts as a failure, and one that is far older is of a removed node.
const SILENT_AFTER: Duration = report::RENEWAL.saturating_mul(3);
const REMOVED_AFTER: Duration = report::RENEWAL.saturating_mul(12);

pub fn leases() -> ApiResource {
    resource("coordination.k8s.io/v1", "Lease", "leases")
}

struct Report {
    renewed: Timestamp,
    entries: Vec<Entry>,
}

type Both<'a> = (&'a Connection, &'a Shared);

pub async fn campaign(both @ (_, shared): Both<'_>) -> Infallible {
    let activity = shared.activity("take part in the election".into());
    let holds_lease = async || {
        let outcome = claim(both).await;
        let holds = outcome.as_ref().is_ok_and(|&it| it);
        activity.record(outcome.map(drop));
        holds
    };
    loop {
        if holds_lease().await {
            let renew = async {
                while {
                    sleep(LEASE_RENEWAL).await;
                    holds_lease().await
                } {}
            };
            tokio::select! {
                () = renew => {}
                _ = Box::pin(lead(both)) => {}
            }
        }
        sleep(jittered(shared.pace(LEASE_POLL.0, LEASE_POLL.1))).await;
    }
}

/// Takes or renews the Lease, unless another node holds it. Returns whether this one now does.
async fn claim((connection, shared): Both<'_>) -> Result<bool, Error> {
    let (api, node) =
        (connection.api(&leases(), Some(&connection.namespace())), &shared.options.node);
    let found = connection.call(api.get_opt(LEASE_NAME)).await?;
    let is_new = found.is_none();
    let mut lease = found.unwrap_or_else(|| DynamicObject::new(LEASE_NAME, &leases()));
    if lease.data["spec"]["holderIdentity"] != **node {
        let nodes = lease.annotations().get(NODE_COUNT).and_then(|it| it.parse().ok());
        shared.nodes.store(nodes.unwrap_or(1).min(u16::MAX.into()), Ordering::Relaxed);
        let renewed = time(&lease.data["spec"]["renewTime"]);
        if renewed.is_some_and(|it| it.duration_until(Timestamp::now()) < LEASE_DURATION) {
            return Ok(false);
        }
    }
    lease
        .annotations_mut()
        .insert(NODE_COUNT.into(), shared.nodes.load(Ordering::Relaxed).to_string());
    lease.data = json!({"spec": {
        "holderIdentity": node,
        "leaseDurationSeconds": LEASE_DURATION.as_secs(),
        "renewTime": format!("{:.6}", Timestamp::now()),
    }});
    let params = PostParams::default();
    let written = match is_new {
        true => connection.call(api.create(&params, &lease)).await,
        false => connection.call(api.replace(LEASE_NAME, &params, &lease)).await,
    };
    written
        .map(|_| true)
        .or_else(|error| if error.code() == Some(409) { Ok(false) } else { Err(error) })
}

fn time(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

async fn lead(both @ (_, shared): Both<'_>) -> (Infallible, Infallible) {
    // `None` until they have been listed.
    let known = RefCell::new(None::<BTreeMap<String, Report>>);
    let reduce = |mut object: DynamicObject| {
        let status = object.data.get_mut("status")?;
        let entries = serde_json::from_value(status.get_mut("policies")?.take()).ok()?;
        Some(Report { renewed: time(&status["renewed"])?, entries })
    };
    let take = |change: Change<Report>| {
        let mut known = known.borrow_mut();
        let all = known.get_or_insert_default();
        change.apply_to(all);
        shared.nodes.store(all.len() as u32, Ordering::Relaxed);
        shared.status_changed.notify_one();
    };
    tokio::join!(follow(both, Query::all(reports()), reduce, take), write_statuses(both, &known))
}

async fn write_statuses(
    (connection, shared): Both<'_>,
    known: &RefCell<Option<BTreeMap<String, Report>>>,
) -> Infallible {
    let activity = shared.activity("write the policies' status".into());
    let (mut written, mut is_behind) = (BTreeMap::<String, (Rollup, Instant)>::new(), false);
    loop {
        if !std::mem::take(&mut is_behind) {
            // Reports also grow old without a change.
            let _ = timeout(report::RENEWAL, shared.status_changed.notified()).await;
        }
        sleep(shared.pace(STATUS_PACE.0, STATUS_PACE.1)).await;
        let Some((rollups, removed)) = known.borrow().as_ref().map(|it| sum_up(it, shared)) else {
            continue;
        };
        written.retain(|uid, _| rollups.contains_key(uid));
        let mut outcome = Ok(());
        for (uid, rollup) in rollups {
            match written.get(&uid) {
                Some((old, _)) if *old == rollup => continue,
                Some((old, at))
                    if old.is_like(&rollup)
                        && at.elapsed() < shared.pace(COUNTS_PACE.0, COUNTS_PACE.1) =>
                {
                    is_behind = true;
                    continue;
                }
                _ => {}
            }
            let Some(object) = shared.state().snapshot.objects.get(&uid).cloned() else { continue };
            let api = connection.api(&policies(object.kind), object.namespace.as_deref());
            let patch = Patch::Merge(json!({"status": rollup.status(object.kind.is_varmors())}));
            match connection
                .call(api.patch_status(&object.name, &PatchParams::default(), &patch))
                .await
            {
                Err(error) if error.code() != Some(404) => outcome = Err(error),
                _ => drop(written.insert(uid, (rollup, Instant::now()))),
            }
        }
        let api = connection.api(&reports(), None);
        for node in removed {
            // The next round tries again.
            let _ = connection.call(api.delete(&node, &DeleteParams::default())).await;
        }
        if outcome.is_err() {
            is_behind = true;
            sleep(LEASE_RENEWAL).await;
        }
        activity.record(outcome);
    }
}

/// Each object's rollup by its uid, and the nodes that are gone.
fn sum_up(
    reports: &BTreeMap<String, Report>,
    shared: &Shared,
) -> (BTreeMap<String, Rollup>, Vec<String>) {
    let state = shared.state();
    let Some(plan) = &state.planned else { return Default::default() };
    // Only of the versions that this node has judged.
    let mut rollups =
        BTreeMap::from_iter(state.snapshot.objects.iter().filter_map(|(uid, object)| {
            let judged = plan.refused.get(uid).map(|it| it.generation);
            let judged = judged.or(plan.admitted.get(uid).map(|it| it.version.generation))?;
            (judged == object.current.generation).then(|| (uid.clone(), Rollup::new(object)))
        }));
    let (now, mut removed) = (Timestamp::now(), Vec::new());
    for (node, Report { renewed, entries }) in reports {
        let age = Duration::try_from(renewed.duration_until(now)).unwrap_or_default();
        removed.extend((age > REMOVED_AFTER).then(|| node.clone()));
        for entry in entries {
            rollups
                .get_mut(&entry.uid)
                .into_iter()
                .for_each(|it| it.add(node, entry, age > SILENT_AFTER));
        }
    }
    for (uid, refusal) in plan.refused.iter().filter(|(_, it)| !it.is_waiting && !it.is_local) {
        rollups.get_mut(uid).into_iter().for_each(|it| it.refuse(&refusal.reason));
    }
    (rollups, removed)
}
