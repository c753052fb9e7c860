//! Denials as Events of their pods. Repeats raise one Event's count, and the node writes at a
//! limited rate, taking the pods in turn.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Mutex;
use std::time::Duration;

use agent_base::Problem;
use agent_base::locks::lock;
use agent_event::workload::Pod;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use crate::client::{Connection, resource};
use crate::shared::Shared;

const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// The least time between two writes of one Event.
const REPEAT_INTERVAL: Duration = Duration::from_secs(60);
/// The API server's default lifetime of an Event.
const LIFETIME: Duration = Duration::from_secs(3600);
const MAX_PER_POD: usize = 16;
const MAX_PODS: usize = 1024;

/// A call that a policy has refused in a pod.
pub struct Denial {
    /// The pod.
    pub pod: Pod,
    /// The policy's name.
    pub policy: String,
    /// The rule's name.
    pub rule: String,
    /// Who tried what, as in `sh in container app: exec /usr/bin/curl`.
    pub attempt: String,
}

/// The denials by one rule in one pod.
struct Series {
    last: Denial,
    times: (Timestamp, Timestamp),
    count: u32,
    written: Option<(u32, Instant)>,
}

#[derive(Default)]
struct Queue {
    /// By the pod's uid.
    pods: BTreeMap<String, Vec<Series>>,
    last_pod: String,
    left_out: u64,
}

#[derive(Default)]
pub struct Denials {
    queue: Mutex<Queue>,
    added: Notify,
}

impl Series {
    /// When it may be written, if it has changed.
    fn due(&self) -> Option<Instant> {
        match self.written {
            None => Some(Instant::now() - WRITE_INTERVAL),
            Some((count, at)) => (count != self.count).then_some(at + REPEAT_INTERVAL),
        }
    }

    /// Its namespace, its name and its content.
    fn event(&self, node: &str) -> (String, String, Value) {
        let Denial { pod, policy, rule, attempt } = &self.last;
        let event = json!({
            "type": "Warning", "reason": "PolicyDenied", "count": self.count,
            "message": format!("Denied by {policy} ({rule:.200}): {attempt:.400}"),
            "involvedObject": {
                "apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid,
            },
            "source": {"component": "agent", "host": node},
            "firstTimestamp": format!("{:.0}", self.times.0), "lastTimestamp": format!("{:.0}", self.times.1),
        });
        let start = format!("{:.200}", pod.name);
        let name =
            format!("{}.{:x}", start.trim_end_matches(['-', '.']), self.times.0.as_nanosecond());
        (pod.namespace.clone(), name, event)
    }
}

impl Denials {
    pub fn add(&self, denial: Denial) {
        let (queue, now) = (&mut *lock(&self.queue), Timestamp::now());
        let is_alike =
            |it: &&mut Series| (&it.last.policy, &it.last.rule) == (&denial.policy, &denial.rule);
        let mut known = queue.pods.get_mut(&denial.pod.uid).into_iter().flatten();
        if let Some(series) = known.find(is_alike) {
            let was_written = series.due().is_none();
            (series.last, series.times.1, series.count) =
                (denial, now, series.count.saturating_add(1).min(i32::MAX as u32));
            return if was_written {
                self.added.notify_one()
            };
        }
        queue.pods.retain(|_, all| {
            all.retain(|it| {
                it.due().is_some() || it.written.is_some_and(|(_, at)| at.elapsed() < LIFETIME)
            });
            !all.is_empty()
        });
        let own = queue.pods.get(&denial.pod.uid).map(Vec::len);
        if own.map_or(queue.pods.len() >= MAX_PODS, |count| count >= MAX_PER_POD) {
            queue.left_out += 1;
            return;
        }
        let all = queue.pods.entry(denial.pod.uid.clone()).or_default();
        all.push(Series { last: denial, times: (now, now), count: 1, written: None });
        self.added.notify_one();
    }

    pub fn problem(&self) -> Option<Problem> {
        Some(lock(&self.queue).left_out).filter(|&count| count > 0).map(|count| Problem {
            cause: format!(
                "{count} denials have no Event, since a pod gets those of only {MAX_PER_POD} rules"
            ),
            fix: "see the alerts, which have them all".into(),
        })
    }

    /// The next Event that is due, or else when one will be.
    fn take(&self, node: &str) -> Result<(String, String, Value), Option<Instant>> {
        let (queue, now) = (&mut *lock(&self.queue), Instant::now());
        let mut pods = Vec::from_iter(&mut queue.pods);
        pods.sort_by_key(|(uid, _)| **uid <= queue.last_pod);
        let mut soonest = None::<Instant>;
        for (uid, series) in
            pods.into_iter().flat_map(|(uid, all)| all.iter_mut().map(move |it| (uid, it)))
        {
            let Some(due) = series.due() else { continue };
            if due <= now {
                series.written = Some((series.count, now));
                queue.last_pod.clone_from(uid);
                return Ok(series.event(node));
            }
            soonest = Some(soonest.map_or(due, |it| it.min(due)));
        }
        Err(soonest)
    }

    /// Makes the last one taken due again.
    fn retry(&self) {
        let queue = &mut *lock(&self.queue);
        let written = queue
            .pods
            .get_mut(&queue.last_pod)
            .into_iter()
            .flatten()
            .flat_map(|it| &mut it.written);
        written.max_by_key(|it| it.1).into_iter().for_each(|it| it.0 = 0);
    }
}

pub async fn write((connection, shared): (&Connection, &Shared)) -> Infallible {
    let (activity, denials) = (shared.activity("write a denial's Event".into()), &shared.denials);
    loop {
        match denials.take(&shared.options.node) {
            Ok((namespace, name, event)) => {
                let events = resource("v1", "Event", "events");
                let outcome = connection.apply(&events, (Some(&namespace), &name), event).await;
                // Otherwise its namespace is gone, or will never take it.
                if outcome.as_ref().is_err_and(|it| !matches!(it.code(), Some(403 | 404 | 422))) {
                    denials.retry();
                }
                activity.record(outcome);
                sleep(WRITE_INTERVAL).await;
            }
            Err(Some(due)) => drop(timeout_at(due, denials.added.notified()).await),
            Err(None) => denials.added.notified().await,
        }
    }
}
