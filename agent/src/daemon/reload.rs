//! Loads the rules again when their files change or SIGHUP asks for it, off the event loop.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::memory;
use super::watch::Watch;
use crate::control::status::Problem;
use crate::diagnostics::counted;
use crate::rules::{self, Loaded, Options, RuleSet};

/// Saving a file, or several, takes more than one step.
const SETTLE: Duration = Duration::from_millis(200);
/// A folder that never comes to rest is read anyway.
const MAX_SETTLING: Duration = Duration::from_secs(2);
/// While a path is missing, or can't be watched.
const POLL: Duration = Duration::from_secs(2);

/// New rules, or why the old ones stay.
pub type Outcome = Result<RuleSet, Problem>;

/// Returns the outcomes. One that is the same as the last is left out, unless SIGHUP asked.
pub fn start(options: Options, first: (String, Watch)) -> io::Result<mpsc::Receiver<Outcome>> {
    let mut hangups = signal(SignalKind::hangup())?;
    let (sender, outcomes) = mpsc::channel(1);
    let (options, (digest, mut watch)) = (Arc::new(options), first);
    let mut last = Ok(digest);
    tokio::spawn(async move {
        loop {
            let polls = !watch.is_complete();
            let was_asked = tokio::select! {
                _ = hangups.recv() => true,
                () = watch.changed() => {
                    let settled = async { while timeout(SETTLE, watch.changed()).await.is_ok() {} };
                    drop(timeout(MAX_SETTLING, settled).await);
                    false
                }
                () = sleep(POLL), if polls => false,
            };
            let options = options.clone();
            let Ok((loaded, next)) =
                tokio::task::spawn_blocking(move || load_watched(&options)).await
            else {
                return log::error!("reloading the rules has stopped; restart the agent");
            };
            watch = next;
            let state = match loaded.errors().next() {
                None => Ok(loaded.set.digest.clone()),
                Some(_) => Err(loaded.remarks.clone()),
            };
            if std::mem::replace(&mut last, state) != last || was_asked {
                // The event loop has ended if this fails.
                let _ = sender.send(outcome(loaded)).await;
            }
            memory::return_freed();
        }
    });
    Ok(outcomes)
}

/// Each file and folder is watched before it is read, so no change falls in between.
pub fn load_watched(options: &Options) -> (Loaded, Watch) {
    let mut watch = Watch::default();
    (rules::load_visiting(options, &mut |path| watch.add(path)), watch)
}

fn outcome(loaded: Loaded) -> Outcome {
    loaded.report(false);
    let Some(first) = loaded.errors().next() else { return Ok(loaded.set) };
    let errors = counted(loaded.errors().count(), "error");
    let cause = format!("the rules on disk have {errors}, so the earlier ones stay in force");
    Err(Problem { cause, fix: format!("start with {}", first.place) })
}
