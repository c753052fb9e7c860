//! The catalog of containers: each one's name, image and pod, from its runtime and from Kubernetes.
//!
//! One thread, the [`worker`], does all the reading. It finds the runtimes' files under their
//! [`roots`] and parses their [`formats`], asks [`remote`] sources for what those don't say, and
//! puts the results in the [`cache`] that events are enriched from. At first it reads only what an
//! event asks for. Once a policy subscribes or pods come from an API server, its [`tracker`] follows the runtimes' folders with
//! inotify and keeps an [`inventory`] of every container, which the [`state_file`] preserves across
//! restarts.
//!
//! [`hook`] and [`wrapper`] run inside a runtime, and announce a container before it starts.

mod cache;
mod formats;
#[cfg(test)]
pub mod fuzz;
pub mod hook;
mod inventory;
mod options;
mod remote;
mod roots;
mod shared;
mod state_file;
mod status;
mod subscriber;
#[cfg(test)]
mod tests;
mod tracker;
mod watcher;
mod worker;
pub mod wrapper;

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use agent_cluster::Pods;
use agent_event::workload::Key;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio::sync::{Notify, oneshot, watch};

pub use self::cache::Peek;
use self::hook::{Announcement, HookReply};
pub use self::options::{KubeletUrl, Options};
pub use self::roots::Root;
use self::shared::Shared;
pub use self::status::Status;
pub use self::subscriber::Subscriber;
use self::worker::Command;

/// Far longer than it takes to read every container's file, unless a filesystem hangs.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
#[error("the containers weren't listed within {} s", SUBSCRIBE_TIMEOUT.as_secs())]
pub struct SubscribeTimeout;

/// A handle on the worker thread, which ends when the last handle is dropped.
#[derive(Clone)]
pub struct Catalog {
    commands: UnboundedSender<Command>,
    shared: Arc<Shared>,
}

impl Catalog {
    pub fn start(options: &Options, state_dir: &Path) -> io::Result<Self> {
        let (commands, received) = unbounded_channel();
        let shared = Arc::new(Shared::default());
        worker::spawn(options.clone(), state_dir, shared.clone(), received)?;
        Ok(Self { commands, shared })
    }

    /// A catalog without a worker, which knows no container.
    pub fn none() -> Self {
        Self { commands: unbounded_channel().0, shared: Arc::default() }
    }

    /// Replaces any earlier subscriber. Returns once the new one has been notified of every
    /// container, and each source has been tried once.
    pub fn subscribe(
        &self,
        subscriber: Arc<dyn Subscriber>,
        needs_labels: bool,
    ) -> Result<(), SubscribeTimeout> {
        let (done, finished) = mpsc::channel();
        let command = Command::Subscribe { subscriber, needs_labels, done };
        self.commands.send(command).map_err(|_| SubscribeTimeout)?;
        finished.recv_timeout(SUBSCRIBE_TIMEOUT).map_err(|_| SubscribeTimeout)
    }

    /// Completes each container from its pod, as the API server has it.
    pub fn follow_pods(&self, pods: watch::Receiver<Pods>) {
        // Without a worker there is nothing to complete.
        let _ = self.commands.send(Command::FollowPods(pods));
    }

    /// Passes on a container from `agent hook`. The reply comes once the subscriber has its
    /// complete metadata, or that has failed.
    pub fn announce(&self, announcement: Announcement, reply: oneshot::Sender<HookReply>) {
        // Without a worker the reply is dropped, and the hook reports that.
        let _ = self.commands.send(Command::Announce(announcement.into(), reply));
    }

    /// Returns what is known of a container. It starts a look-up if one is due, but never waits.
    pub fn peek(&self, key: &Key, now_ns: u64) -> Peek {
        self.shared
            .cache
            .peek(key, now_ns, || self.commands.send(Command::LookUp(key.clone())).is_ok())
    }

    /// Whether the container is in the cache. This starts no look-up.
    pub fn knows(&self, key: &Key) -> bool {
        self.shared.cache.knows(key)
    }

    /// A number that changes whenever a result of [`Self::peek`] may have.
    pub fn generation(&self) -> u64 {
        self.shared.cache.generation.load(Ordering::Acquire)
    }

    /// Notified when a [`Peek::Pending`] has its answer.
    pub fn answered(&self) -> Arc<Notify> {
        self.shared.cache.answered.clone()
    }

    pub fn status(&self) -> Status {
        self.shared.sources.status(self.shared.cache.statistics())
    }
}
