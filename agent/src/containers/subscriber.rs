//! How policy enforcement learns of containers.

use std::sync::Arc;

use agent_event::workload::{Key, ScheduledPod, Workload};

/// Is notified of every container, on the worker thread. It must not wait for the event loop.
pub trait Subscriber: Send + Sync {
    /// Called when a container is new or its metadata has changed. After a failure, which is
    /// logged, the call is repeated later.
    fn set(&self, workload: &Arc<Workload>) -> Result<(), String>;
    /// Called when a container is gone, even one that only an earlier run of the agent knew.
    fn remove(&self, key: &Key);
    /// Called with all of the node's pods whenever one changes, after their containers' calls.
    fn set_pods(&self, _pods: &[ScheduledPod]) {}
    /// Whether the subscriber reads a pod's `app_containers`.
    fn needs_app_containers(&self) -> bool {
        false
    }
}

/// The subscriber while no policy selects containers.
pub struct Nobody;

impl Subscriber for Nobody {
    fn set(&self, _: &Arc<Workload>) -> Result<(), String> {
        Ok(())
    }

    fn remove(&self, _: &Key) {}
}
