//! Loads rules, policies, keys or signatures again when their files change or SIGHUP asks for it, off the event loop.

pub mod databases;
pub mod watch;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use agent_base::Problem;
use agent_base::diagnostics::Diagnostic;
use agent_base::memory;
use agent_base::messages::counted;
use agent_base::yaml_files::Loaded;
use agent_rules::RuleSet;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use self::watch::Watch;

/// The wait for further changes, since saving a file takes more than one step.
const SETTLE: Duration = Duration::from_millis(200);
/// A folder that never comes to rest is read anyway.
const MAX_SETTLING: Duration = Duration::from_secs(2);
/// How often to read the files again while a path is missing or can't be watched.
const POLL: Duration = Duration::from_secs(2);

pub trait Source: Send + Sync + 'static {
    /// As in `rules`.
    const NOUN: &str;
    type Read;
    type Ready: Send;

    fn new_watch() -> Watch {
        Watch::default()
    }

    /// Each file and folder is watched before it is read, so no change falls in between.
    fn read(&self, before_reading: &mut dyn FnMut(&Path)) -> Loaded<Self::Read>;
    /// The expensive step, which runs only if the files have changed and have no errors.
    fn finish(&self, loaded: Loaded<Self::Read>) -> Result<Self::Ready, Diagnostic>;
}

impl Source for agent_rules::Options {
    const NOUN: &str = "rules";
    type Read = RuleSet;
    type Ready = RuleSet;

    fn read(&self, before_reading: &mut dyn FnMut(&Path)) -> Loaded<RuleSet> {
        agent_rules::load_visiting(self, before_reading)
    }

    fn finish(&self, rules: Loaded<RuleSet>) -> Result<RuleSet, Diagnostic> {
        Ok(rules.content)
    }
}

/// What was loaded, or why the earlier files stay in force.
pub type Outcome<T> = Result<T, Problem>;

/// Returns the outcomes. One that is the same as the last is left out, unless SIGHUP asked.
pub fn start<S: Source>(
    source: S,
    first: (String, Watch),
) -> io::Result<mpsc::Receiver<Outcome<S::Ready>>> {
    let mut hangups = signal(SignalKind::hangup())?;
    let (sender, outcomes) = mpsc::channel(1);
    let (source, (digest, mut watch)) = (Arc::new(source), first);
    let mut last = Ok(digest);
    tokio::spawn(async move {
        loop {
            let polls = !watch.is_complete();
            let is_sighup = tokio::select! {
                _ = hangups.recv() => true,
                () = watch.changed() => {
                    let settled = async { while timeout(SETTLE, watch.changed()).await.is_ok() {} };
                    drop(timeout(MAX_SETTLING, settled).await);
                    false
                }
                () = sleep(POLL), if polls => false,
            };
            let (source, known) = (source.clone(), Some(last).filter(|_| !is_sighup));
            let reread = move || {
                let mut watch = S::new_watch();
                let reading = source.read(&mut |path| watch.add(path));
                let has_errors = reading.diagnostics.iter().any(|it| it.is_error);
                let state = if has_errors {
                    Err(reading.diagnostics.clone())
                } else {
                    Ok(reading.digest.clone())
                };
                let outcome_if_new =
                    (known.as_ref() != Some(&state)).then(|| outcome(&*source, reading));
                (watch, state, outcome_if_new)
            };
            let Ok((next, state, outcome_if_new)) = tokio::task::spawn_blocking(reread).await
            else {
                return log::error!("reloading the {} has stopped; restart the agent", S::NOUN);
            };
            (watch, last) = (next, state);
            if let Some(outcome_if_new) = outcome_if_new {
                // The event loop has ended if this fails.
                let _ = sender.send(outcome_if_new).await;
            }
            memory::return_freed();
        }
    });
    Ok(outcomes)
}

fn outcome<S: Source>(source: &S, loaded: Loaded<S::Read>) -> Outcome<S::Ready> {
    loaded.report(true);
    let first = loaded.errors().next().cloned();
    let (first, errors) = match first {
        Some(first) => (first, loaded.errors().count()),
        None => match source.finish(loaded) {
            Ok(ready) => return Ok(ready),
            Err(diagnostic) => {
                diagnostic.log();
                (diagnostic, 1)
            }
        },
    };
    let errors = counted(errors, "error");
    let cause = format!("the {} on disk have {errors}, so the earlier ones stay in force", S::NOUN);
    Err(Problem { cause, fix: format!("start with {}", first.place) })
}
