//! The catalog's thread. It reads files itself and leaves sockets to async tasks, so that a runtime
//! that doesn't answer delays nothing else.

use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use agent_cluster::Pods;
use agent_event::workload::{Key, Workload};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::{oneshot, watch};
use tokio::task::JoinSet;

use super::formats::Description;
use super::hook::{Announcement, HookReply};
use super::inventory::Inventory;
use super::options::Options;
use super::shared::Shared;
use super::status::State;
use super::subscriber::{Nobody, Subscriber};
use super::tracker::Tracker;
use super::{remote, state_file};

pub enum Command {
    /// Look up a container that an event has named.
    LookUp(Key),
    Subscribe {
        subscriber: Arc<dyn Subscriber>,
        needs_labels: bool,
        done: mpsc::Sender<()>,
    },
    FollowPods(watch::Receiver<Pods>),
    Announce(Box<Announcement>, oneshot::Sender<HookReply>),
}

struct Worker {
    options: Arc<Options>,
    state_path: PathBuf,
    shared: Arc<Shared>,
    /// `None` until the first subscription, or the first pods.
    tracker: Option<Tracker>,
    pods: Option<watch::Receiver<Pods>>,
    /// Look-ups that wait for containerd to give an image's name.
    image_queries: JoinSet<()>,
}

pub fn spawn(
    options: Options,
    state_dir: &Path,
    shared: Arc<Shared>,
    commands: UnboundedReceiver<Command>,
) -> io::Result<()> {
    for root in &options.roots {
        shared.report(root.runtime.name(), &root.path.display(), Ok(State::Untried));
    }
    if let Some(folder) = options.pod_info.as_ref().filter(|_| options.is_sidecar) {
        remote::learn_own_pod(folder, &shared);
    }
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (options, state_path) = (Arc::new(options), state_dir.join(state_file::FILE_NAME));
    let worker = Worker {
        options,
        state_path,
        shared,
        tracker: None,
        pods: None,
        image_queries: JoinSet::new(),
    };
    let run = move || runtime.block_on(worker.run(commands));
    thread::Builder::new().name("containers".into()).spawn(run).map(drop)
}

impl Worker {
    async fn run(mut self, mut commands: UnboundedReceiver<Command>) {
        loop {
            tokio::select! {
                command = commands.recv() => match command {
                    Some(command) => self.handle(command),
                    None => return,
                },
                Some(()) = async { self.tracker.as_mut()?.wait_and_handle().await; Some(()) } => {}
                Some(()) = async { self.pods.as_mut()?.changed().await.ok() } => self.take_pods(),
                Some(_) = self.image_queries.join_next() => {}
            }
            if let Some(tracker) = &mut self.tracker {
                tracker.run_due_work();
            }
        }
    }

    fn handle(&mut self, command: Command) {
        match command {
            Command::LookUp(key) => self.look_up(key),
            Command::Subscribe { subscriber, needs_labels, done } => {
                self.take_pods();
                self.tracker().subscribe(subscriber, needs_labels, done);
            }
            Command::FollowPods(pods) => {
                self.pods = Some(pods);
                self.take_pods();
            }
            Command::Announce(announcement, reply) => match &mut self.tracker {
                Some(tracker) => tracker.announce(*announcement, reply),
                None => {
                    let Announcement { workload, .. } = *announcement;
                    if self.find(&workload.key).is_none() && workload.name.is_some() {
                        self.shared.cache.publish(&workload.key.clone(), Some(workload.into()));
                    }
                    drop(reply.send(Ok(().into())));
                }
            },
        }
    }

    fn tracker(&mut self) -> &mut Tracker {
        self.tracker.get_or_insert_with(|| {
            let saved = state_file::load(&self.state_path);
            let inventory = Inventory::new(saved, Arc::new(Nobody), self.shared.clone());
            Tracker::new(
                inventory,
                self.options.clone(),
                self.state_path.clone(),
                self.shared.clone(),
            )
        })
    }

    fn take_pods(&mut self) {
        if let Some(pods) = self.pods.as_mut().map(|it| it.borrow_and_update().clone()) {
            self.tracker().inventory.set_pods(pods);
        }
    }

    fn look_up(&mut self, key: Key) {
        let found = match &mut self.tracker {
            Some(tracker) => tracker.find(&key),
            None => self.find(&key),
        };
        let shared = self.shared.clone();
        match found {
            Some(Description { workload, image_query: Some(query) })
                if (workload.image.is_none() || query.socket.exists())
                    && self.image_queries.len() < remote::MAX_IMAGE_QUERIES =>
            {
                self.image_queries.spawn(async move {
                    let found = remote::image(&query, &shared).await.map(|it| (it.name, it.digest));
                    let (image, digest) = found.unzip();
                    let workload = Workload { image, image_digest: digest.flatten(), ..workload };
                    shared.cache.publish(&key, Some(workload.into()));
                });
            }
            found => {
                let workload = found.map(|it| it.workload).or_else(|| self.in_own_pod(&key));
                shared.cache.publish(&key, workload.map(Arc::new));
            }
        }
    }

    /// A sidecar assumes that a container which no runtime has described is in its own pod.
    fn in_own_pod(&self, key: &Key) -> Option<Workload> {
        let is_new = matches!(key, Key::Id(_)) && !self.shared.cache.knows(key);
        let pod = Some(self.shared.own_pod.get().filter(|_| is_new)?.clone());
        Some(Workload { pod, ..Workload::new(key.clone()) })
    }

    /// Reads one container's files directly, for as long as there is no tracker.
    fn find(&self, key: &Key) -> Option<Description> {
        let (Key::Id(name) | Key::Cgroup(name)) = key;
        let id = name.rsplit('/').next();
        self.options.roots.iter().find_map(|root| {
            self.shared.report_presence(root);
            let files = root.files(&root.path, id, &mut |_| {});
            let mut all = files.iter().filter_map(|file| self.shared.read(root, file)).flatten();
            all.find(|description| description.workload.key == *key)
        })
    }
}
