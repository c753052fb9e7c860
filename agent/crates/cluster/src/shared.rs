//! The state that the thread shares with the handles.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::time::Duration;

use agent_base::Problem;
use agent_base::locks::lock;
use agent_base::messages::counted;
use agent_policy::object::Kind;
use tokio::sync::{Notify, watch};

use crate::admission::Plan;
use crate::client::Error;
use crate::denials::Denials;
use crate::report::Enforcement;
use crate::snapshot::{self, Snapshot};
use crate::{Options, Pods};

#[derive(Default)]
pub struct State {
    pub snapshot: Snapshot,
    /// The kinds that this run has listed.
    pub listed: BTreeSet<Kind>,
    /// The last plan that was made, and the one in force.
    pub planned: Option<Arc<Plan>>,
    pub in_force: Option<Arc<Plan>>,
    pub switch_failure: Option<String>,
    pub enforcement: Enforcement,
    /// By activity: `None` before its first attempt has ended.
    outcomes: BTreeMap<String, Option<Result<(), Problem>>>,
}

pub struct Shared {
    pub options: Options,
    pub snapshot_path: PathBuf,
    state: Mutex<State>,
    attempted: Condvar,
    pub pods: watch::Sender<Pods>,
    pub denials: Denials,
    /// How many nodes the leader last counted. Every pace follows from it.
    pub nodes: AtomicU32,
    /// Each of these has one waiter.
    pub policies_changed: Notify,
    pub snapshot_changed: Notify,
    pub peers_wanted: Notify,
    pub report_changed: Notify,
    pub status_changed: Notify,
}

/// Something that the thread keeps doing, as in `list pods`. Its failure is a problem until it
/// succeeds or is dropped.
pub struct Activity<'a>(&'a Shared, String);

impl Activity<'_> {
    pub fn record(&self, outcome: Result<(), Error>) {
        let problem = |error: Error| Problem {
            cause: format!("cannot {} in Kubernetes, since {error}", self.1),
            fix: error.fix().into(),
        };
        let (outcome, mut state) = (outcome.map_err(problem), self.0.state());
        // An outage fails every activity, and deserves one line.
        let is_known = |new: &Problem| state.failures().any(|old| old.fix == new.fix);
        if let Some(problem) = outcome.as_ref().err().filter(|it| !is_known(it)) {
            log::warn!("{problem}");
        }
        state.outcomes.insert(self.1.clone(), Some(outcome));
        self.0.attempted.notify_all();
    }
}

impl Drop for Activity<'_> {
    fn drop(&mut self) {
        self.0.state().outcomes.remove(&self.1);
    }
}

impl State {
    fn failures(&self) -> impl Iterator<Item = &Problem> {
        self.outcomes.values().filter_map(|outcome| outcome.as_ref()?.as_ref().err())
    }
}

impl Shared {
    pub fn new(options: Options, state_dir: &Path) -> Self {
        let snapshot_path = state_dir.join(snapshot::FILE_NAME);
        let snapshot = Snapshot::load(&snapshot_path);
        Self {
            options,
            snapshot_path,
            pods: watch::Sender::new(Arc::new(snapshot.pods.values().cloned().collect())),
            state: Mutex::new(State { snapshot, ..State::default() }),
            attempted: Condvar::new(),
            denials: Denials::default(),
            nodes: AtomicU32::new(1),
            policies_changed: Notify::new(),
            snapshot_changed: Notify::new(),
            peers_wanted: Notify::new(),
            report_changed: Notify::new(),
            status_changed: Notify::new(),
        }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub fn activity(&self, name: String) -> Activity<'_> {
        self.state().outcomes.insert(name.clone(), None);
        Activity(self, name)
    }

    /// `each` for every node of the cluster, but no less than `least`.
    pub fn pace(&self, least: Duration, each: Duration) -> Duration {
        least.max(each * self.nodes.load(Ordering::Relaxed))
    }

    pub fn wait_for_lists(&self, limit: Duration) {
        let is_pending = |state: &mut State| {
            let mut lists = state.outcomes.iter().filter(|(name, _)| name.starts_with("list "));
            let mut peers = state.planned.iter().flat_map(|plan| &plan.peers);
            state.outcomes.is_empty()
                || lists.any(|(_, outcome)| outcome.is_none())
                || (state.failures().next().is_none()
                    && peers.any(|it| state.snapshot.endpoints(it).is_none()))
        };
        drop(self.attempted.wait_timeout_while(self.state(), limit, is_pending));
    }

    /// The policy objects, or the addresses of their peers, have changed.
    pub fn note_policy_change(&self) {
        for notify in [&self.policies_changed, &self.snapshot_changed] {
            notify.notify_one();
        }
    }

    pub fn note_plan(&self, plan: Arc<Plan>) {
        let mut state = self.state();
        let known = state.planned.as_ref().map(|it| &it.refused);
        for (uid, refusal) in &plan.refused {
            let old = known.and_then(|known| known.get(uid));
            if !refusal.is_waiting && old.is_none_or(|old| old.reason != refusal.reason) {
                log::warn!("{} is refused: {}", refusal.object, refusal.reason);
            }
        }
        state.planned = Some(plan);
        for notify in [&self.peers_wanted, &self.report_changed, &self.status_changed] {
            notify.notify_one();
        }
    }

    pub fn note_switch(&self, plan: &Arc<Plan>, outcome: Result<(), String>) {
        let mut state = self.state();
        state.switch_failure = outcome.err();
        if state.switch_failure.is_none() {
            for (uid, admitted) in &plan.admitted {
                if let Some(object) = state.snapshot.objects.get_mut(uid) {
                    object.earlier = Some(admitted.version.clone());
                }
            }
            state.in_force = Some(plan.clone());
        }
        self.snapshot_changed.notify_one();
        self.report_changed.notify_one();
    }

    pub fn problems(&self) -> Vec<Problem> {
        let state = self.state();
        let mut problems: Vec<Problem> = Vec::new();
        for failure in state.failures() {
            if problems.iter().all(|known| known.fix != failure.fix) {
                problems.push(failure.clone());
            }
        }
        let refused = Vec::from_iter(state.planned.iter().flat_map(|it| it.refused.values()));
        problems.extend(refused.first().map(|first| Problem {
            cause: format!(
                "{} refused, such as {}",
                counted(refused.len(), "policy object"),
                first.object
            ),
            fix: "`kubectl describe` gives each one's reason".into(),
        }));
        let unknown = state.planned.iter().flat_map(|it| &it.unknown_to_files);
        problems.extend(unknown.map(|(policy, peers)| Problem {
            cause: format!("policy {policy} lacks the addresses of {peers}"),
            fix: "check that the agent can list those".into(),
        }));
        problems.extend(self.denials.problem());
        problems
    }
}
