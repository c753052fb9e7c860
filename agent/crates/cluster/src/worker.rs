//! The thread, and all that it does at once.

use std::convert::Infallible;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use agent_base::messages::reason;
use agent_policy::object::Kind;
use futures_util::future::join_all;
use tokio::sync::oneshot;

use crate::client::{Connection, Error, Resolve};
use crate::shared::Shared;
use crate::{denials, leader, objects, peers, pods, report};

const SAVE_INTERVAL: Duration = Duration::from_millis(250);

/// Returns once the credentials have been read. The thread ends when `dropped` does.
pub fn spawn(
    shared: Arc<Shared>,
    resolve: Resolve,
    dropped: oneshot::Receiver<()>,
) -> Result<(), Error> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (report_start, started) = mpsc::channel();
    let run = async move || {
        let connection = match Connection::new(shared.options.kubeconfig.clone(), resolve) {
            Ok(connection) => connection,
            Err(error) => return drop(report_start.send(error)),
        };
        drop(report_start);
        let both = (&connection, &*shared);
        let all = async {
            tokio::join!(
                pods::follow(both),
                join_all(Kind::ALL.map(|kind| objects::follow(both, kind))),
                peers::follow(both),
                report::keep_current(both),
                leader::campaign(both),
                denials::write(both),
                keep_saved(&shared),
            )
        };
        tokio::select! {
            _ = dropped => {}
            _ = Box::pin(all) => {}
        }
    };
    thread::Builder::new().name("kubernetes".into()).spawn(move || runtime.block_on(run()))?;
    started.recv().map_or(Ok(()), Err)
}

async fn keep_saved(shared: &Shared) -> Infallible {
    let (path, mut has_failed) = (&shared.snapshot_path, false);
    loop {
        shared.snapshot_changed.notified().await;
        let snapshot = shared.state().snapshot.clone();
        let saved = snapshot.save(path);
        if let Some(error) = saved.as_ref().err().filter(|_| !has_failed) {
            let (path, cause) = (path.display(), reason(error));
            log::warn!(
                "cannot write {path}: {cause}; make room in --state-dir, or a restart needs the API server"
            );
        }
        has_failed = saved.is_err();
        tokio::time::sleep(SAVE_INTERVAL).await;
    }
}
