//! The last step of `helm uninstall`, after a DaemonSet has been started to remove each node's pins.

use std::path::PathBuf;
use std::time::Duration;

use kube::api::{DeleteParams, ListParams};
use tokio::time::{Instant, sleep};

use crate::client::{Connection, Error, Resolve, resource};
use crate::leader::{LEASE_NAME, leases};
use crate::report::reports;

/// Waits until every pod of the DaemonSet is ready, and then deletes the nodes' reports and the
/// Lease. Returns how many nodes weren't ready within `limit`.
pub fn finish(
    (kubeconfig, resolve): (Option<PathBuf>, Resolve),
    daemon_set: &str,
    limit: Duration,
) -> Result<u64, Error> {
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let (connection, deadline) =
            (Connection::new(kubeconfig, resolve)?, Instant::now() + limit);
        let (namespace, params) = (connection.namespace(), DeleteParams::default());
        let api = connection.api(&resource("apps/v1", "DaemonSet", "daemonsets"), Some(&namespace));
        loop {
            let status = connection.call(api.get(daemon_set)).await?.data["status"].take();
            let count = |key: &str| status[key].as_u64().unwrap_or(0);
            let left = count("desiredNumberScheduled").saturating_sub(count("numberReady"));
            // Until its controller has seen it, all counts are zero.
            if left == 0 && count("observedGeneration") > 0 {
                break;
            }
            if Instant::now() > deadline {
                return Ok(left.max(1));
            }
            sleep(Duration::from_secs(1)).await;
        }
        let (all, api) = (ListParams::default(), connection.api(&reports(), None));
        connection.call(api.delete_collection(&params, &all)).await?;
        let api = connection.api(&leases(), Some(&namespace));
        match connection.call(api.delete(LEASE_NAME, &params)).await {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(0),
        }
    })
}
