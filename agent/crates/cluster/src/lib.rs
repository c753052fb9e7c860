//! The agent's view of a Kubernetes cluster. It uses no kernel hooks, and may depend on
//! `agent-policy`, `agent-event` and `agent-base`.
//!
//! One thread `follow`s the node's pods, the policy objects and the peers that those name. What it
//! knows is a `snapshot`, which is saved so that policies hold without the API server. `admission`
//! turns that into a [`Plan`] in which one bad object stops no other. The agent says what came of a
//! plan, and the thread writes that into the node's `report`. One agent, the `leader`, makes a
//! `rollup` of all reports for each policy's status. `denials` become Events of their pods.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod admission;
mod client;
pub mod definitions;
mod denials;
mod follow;
mod leader;
mod objects;
mod peers;
mod pods;
mod report;
mod rollup;
mod shared;
mod snapshot;
pub mod uninstall;
mod worker;

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use agent_base::Problem;
use agent_base::locks::lock;
use agent_event::workload::ScheduledPod;
use agent_policy::compile;
use agent_policy::model::Policy;
use tokio::sync::{oneshot, watch};

use self::admission::Admission;
pub use self::admission::{Check, Plan};
pub use self::client::{Error, Resolve};
pub use self::denials::Denial;
pub use self::report::Enforcement;
use self::shared::Shared;
pub use self::snapshot::forget;

/// How to reach the API server, and as which node.
#[derive(Clone, Debug, PartialEq)]
pub struct Options {
    /// `None` for the service account of the agent's pod.
    pub kubeconfig: Option<PathBuf>,
    /// The name of this node.
    pub node: String,
    /// Whether a part that the agent can't enforce is left out, rather than its whole object.
    pub accept_partial: bool,
}

/// The pods of this node.
pub type Pods = Arc<Vec<ScheduledPod>>;

/// A handle on the thread, which ends when the last handle is dropped.
#[derive(Clone)]
pub struct Cluster {
    shared: Arc<Shared>,
    admission: Arc<Mutex<Admission>>,
    _alive: Arc<oneshot::Sender<()>>,
}

impl Cluster {
    /// Loads what an earlier run has saved, and starts to follow the cluster. It fails for bad
    /// credentials' files, but not for a server that is away.
    pub fn start(options: &Options, state_dir: &Path, resolve: Resolve) -> Result<Self, Error> {
        let shared = Arc::new(Shared::new(options.clone(), state_dir));
        let (alive, dropped) = oneshot::channel();
        worker::spawn(shared.clone(), resolve, dropped)?;
        Ok(Self { shared, admission: Arc::default(), _alive: alive.into() })
    }

    /// Waits until everything has been listed or has failed to be, the last plan's peers too, but no
    /// longer than `limit`.
    pub fn wait_for_lists(&self, limit: Duration) {
        self.shared.wait_for_lists(limit);
    }

    /// Whether the policies are known, from this run or an earlier one.
    pub fn knows_policies(&self) -> bool {
        self.shared.state().snapshot.is_whole
    }

    /// The pods of this node, now and at each change.
    pub fn pods(&self) -> watch::Receiver<Pods> {
        self.shared.pods.subscribe()
    }

    /// Waits until [`Self::plan`] may give something new.
    pub async fn policies_changed(&self) {
        self.shared.policies_changed.notified().await;
    }

    /// Chooses the policies for this node: those of `files`, and each object's that passes `check`
    /// and fits. `compile` gets them. It fails only if those of `files` don't compile by themselves.
    pub fn plan<T>(
        &self,
        files: &[Policy],
        check: Check,
        compile: impl Fn(Vec<Policy>) -> Result<T, compile::Error>,
    ) -> Result<(Arc<Plan>, T), compile::Error> {
        let snapshot = self.shared.state().snapshot.clone();
        let accept_partial = self.shared.options.accept_partial;
        let (plan, compiled) =
            lock(&self.admission).plan(&snapshot, (files, accept_partial), check, compile)?;
        let plan = Arc::new(plan);
        self.shared.note_plan(plan.clone());
        Ok((plan, compiled))
    }

    /// Records that a plan is now in force, or why it couldn't be put in force.
    pub fn note_switch(&self, plan: &Arc<Plan>, outcome: Result<(), String>) {
        self.shared.note_switch(plan, outcome);
    }

    /// Whether the last plan couldn't be put in force.
    pub fn has_failed_switch(&self) -> bool {
        self.shared.state().switch_failure.is_some()
    }

    /// Records how surely the policies in force deny.
    pub fn note_enforcement(&self, enforcement: Enforcement) {
        if std::mem::replace(&mut self.shared.state().enforcement, enforcement) != enforcement {
            self.shared.report_changed.notify_one();
        }
    }

    /// Queues an Event for the pod. It never waits for the API server.
    pub fn note_denial(&self, denial: Denial) {
        self.shared.denials.add(denial);
    }

    /// What doesn't work, and which objects are refused.
    pub fn problems(&self) -> Vec<Problem> {
        self.shared.problems()
    }
}
