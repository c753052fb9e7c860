//! Joins a cluster's policies to those of the files, and prepares both whenever either changes.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agent_base::Problem;
use agent_base::diagnostics::Diagnostic;
use agent_base::memory;
use agent_cluster::{Cluster, Enforcement};
use agent_policy::model::Policy;
use agent_policy::{Loaded, compile};
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::Instance;
use super::policies::Files;
use crate::enforce::{self, Mode, Prepared};
use crate::reload::watch::Watch;
use crate::reload::{self, Outcome, Source};

/// How long a start waits for the API server, before it goes by what an earlier run has saved.
pub const START_TIMEOUT: Duration = Duration::from_secs(10);
/// The wait for further changes, since `kubectl apply` sends one object after another.
const SETTLE: Duration = Duration::from_millis(200);
/// Preparing rests this many times as long as it has worked, so that objects or endpoints that
/// keep changing cost a node at most a fifth of a CPU.
const REST: u32 = 4;
const RETRY: Duration = Duration::from_secs(60);

pub struct Planner {
    pub cluster: Cluster,
    pub files: Files,
    pub degrade: bool,
}

/// The files alone. They are only checked here, since each plan compiles them again.
impl Source for Arc<Planner> {
    const NOUN: &str = Files::NOUN;
    type Read = Vec<Policy>;
    type Ready = Loaded;

    fn read(&self, before_reading: &mut dyn FnMut(&Path)) -> Loaded {
        self.files.read(before_reading)
    }

    fn finish(&self, loaded: Loaded) -> Result<Loaded, Diagnostic> {
        self.files.preparer.prepare(with_content(&loaded, loaded.content.clone()))?;
        Ok(loaded)
    }
}

fn with_content(files: &Loaded, content: Vec<Policy>) -> Loaded {
    Loaded { content, digest: files.digest.clone(), diagnostics: Vec::new() }
}

/// What tells whether a switch would change anything.
fn identity(prepared: &Prepared) -> (String, Option<(u64, bool)>) {
    (prepared.digest().into(), prepared.plan.as_ref().map(|it| (it.addresses, it.is_whole)))
}

impl Planner {
    fn check(&self, policy: &Policy) -> Result<(), Problem> {
        let Files { gate, preparer, .. } = &self.files;
        let hazard = (policy.denies() && !self.degrade).then(|| preparer.hazard_to(&policy.name));
        let problem = hazard.flatten().as_ref().map(Problem::from);
        problem.or(enforce::signing_problem(policy, gate, false)).map_or(Ok(()), Err)
    }

    fn plan(&self, files: &Loaded) -> Result<Prepared, compile::Error> {
        let compile = |content| self.files.preparer.prepare(with_content(files, content));
        let (plan, prepared) = self.cluster.plan(&files.content, &|it| self.check(it), compile)?;
        Ok(prepared.of_plan(plan))
    }

    /// Puts the first policies in force, and returns the outcomes of later changes. Only the files
    /// can prevent the start: whoever may create an object mustn't be able to.
    pub fn start<E: From<compile::Error> + From<enforce::Error> + From<io::Error>>(
        self,
        instance: &mut Instance,
        (files, watch): (Loaded, Watch),
    ) -> Result<mpsc::Receiver<Outcome<Prepared>>, E> {
        let mut prepared = self.plan(&files)?;
        if prepared.plan.as_ref().is_some_and(|plan| plan.is_waiting()) {
            self.cluster.wait_for_lists(START_TIMEOUT);
            prepared = self.plan(&files)?;
        }
        let last = identity(&prepared);
        if let Err(error) = instance.switch_policies(prepared) {
            let mut alone =
                self.files.preparer.prepare(with_content(&files, files.content.clone()))?;
            alone.keeps_inherited = true;
            instance.switch_policies(alone)?;
            let Problem { cause, fix } = Problem::from(&error);
            let cause = format!("the cluster's policies aren't loaded, since {cause}");
            log::warn!("{}", instance.policy_problem.insert(Problem { cause, fix }));
        }
        let (planner, (sender, outcomes)) = (Arc::new(self), mpsc::channel(1));
        let reloads = reload::start(planner.clone(), (files.digest.clone(), watch))?;
        tokio::spawn(planner.follow(Arc::new(files), last, reloads, sender));
        Ok(outcomes)
    }

    /// It ends with the event loop.
    async fn follow(
        self: Arc<Self>,
        mut files: Arc<Loaded>,
        mut last: (String, Option<(u64, bool)>),
        mut reloads: mpsc::Receiver<Outcome<Loaded>>,
        outcomes: mpsc::Sender<Outcome<Prepared>>,
    ) -> Option<()> {
        let (mut file_problem, mut rested) = (None, Instant::now());
        loop {
            let is_forced = tokio::select! {
                reload = reloads.recv() => {
                    file_problem = reload?.map(|loaded| files = Arc::new(loaded)).err();
                    file_problem.is_none()
                }
                () = self.cluster.policies_changed() => {
                    sleep_until(rested.max(Instant::now() + SETTLE)).await;
                    false
                }
                () = sleep(RETRY) => match self.cluster.has_failed_switch() {
                    true => true,
                    false => continue,
                },
            };
            let (planner, own, known, started) =
                (self.clone(), files.clone(), last.clone(), Instant::now());
            let prepare = move || {
                let prepared = Some(planner.plan(&own))
                    .filter(|it| is_forced || !it.as_ref().is_ok_and(|it| identity(it) == known));
                prepared.map(|it| it.map(|it| planner.files.preparer.load_ahead(it)))
            };
            let prepared = tokio::task::spawn_blocking(prepare).await.ok()?;
            rested = Instant::now() + started.elapsed() * REST;
            if let Some(prepared) = prepared {
                prepared.iter().for_each(|it| last = identity(it));
                let problem = |error: compile::Error| Problem {
                    cause: "the earlier policies stay in force".into(),
                    fix: error.to_string(),
                };
                outcomes.send(prepared.map_err(problem)).await.ok()?;
            }
            // A switch clears the problem, though the files still have it.
            if let Some(problem) = file_problem.clone() {
                outcomes.send(Err(problem)).await.ok()?;
            }
            memory::return_freed();
        }
    }
}

impl Instance {
    /// Makes the node's report say how surely its policies deny right now.
    pub fn tell_cluster_of_enforcement(&self) {
        let Some((cluster, enforcer)) = self.cluster.as_ref().zip(self.enforcer.as_ref()) else {
            return;
        };
        let has_every_hook = enforcer.hooks.iter().all(|it| it.obstacle_to_denying().is_none());
        cluster.note_enforcement(match enforcer.mode() {
            Mode::Enforcing if has_every_hook => Enforcement::Certain,
            Mode::Enforcing | Mode::BestEffort => Enforcement::BestEffort,
            Mode::Auditing => Enforcement::None,
        });
    }
}
