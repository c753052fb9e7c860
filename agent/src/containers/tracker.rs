//! Keeps the inventory up to date for a subscriber. It follows the runtimes' files with inotify,
//! and asks remote sources for missing images and labels in rounds, one round at a time.

use std::collections::BTreeMap;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use agent_base::messages::reason;
use agent_event::workload::Key;
use foldhash::HashSet;
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};

use super::formats::Description;
use super::hook::{Announcement, HookReply};
use super::inventory::{Inventory, Origin, Record};
use super::options::Options;
use super::remote::{self, Round};
use super::shared::Shared;
use super::state_file;
use super::status::State;
use super::subscriber::Subscriber;
use super::watcher::Watcher;

/// How often to rescan for what inotify doesn't report: a mount over a runtime's root, and the
/// removal of a cgroup.
const RESCAN: Duration = Duration::from_secs(60);
const RESCAN_WITHOUT_INOTIFY: Duration = Duration::from_secs(2);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// How often to query the kubelet and the downward API, which report changed labels.
const LABEL_REFRESH: Duration = Duration::from_secs(10);
/// How long `agent hook` may wait for missing metadata. It is shorter than the control socket's
/// timeout.
const HOOK_TIMEOUT: Duration = Duration::from_secs(5);
const SAVE_DELAY: Duration = Duration::from_millis(250);

/// A file's inode, size and time of change.
type FileStamp = (u64, u64, i64, i64);

struct WaitingHook {
    key: Key,
    reply: oneshot::Sender<HookReply>,
    deadline: Instant,
}

pub struct Tracker {
    pub inventory: Inventory,
    options: Arc<Options>,
    state_path: PathBuf,
    shared: Arc<Shared>,
    watcher: Option<Watcher>,
    /// The files that were read, and the containers in each.
    files: BTreeMap<PathBuf, (FileStamp, Vec<Key>)>,
    /// The running round of queries to the remote sources. There is at most one.
    round: JoinSet<Round>,
    retry: Duration,
    hooks: Vec<WaitingHook>,
    /// Calls to `subscribe` that wait for a round: those for the next one, and those for the
    /// running one.
    before_round: Vec<mpsc::Sender<()>>,
    in_round: Vec<mpsc::Sender<()>>,
    rescan_at: Instant,
    round_at: Option<Instant>,
    save_at: Option<Instant>,
}

impl Tracker {
    pub fn new(
        inventory: Inventory,
        options: Arc<Options>,
        state_path: PathBuf,
        shared: Arc<Shared>,
    ) -> Self {
        Self {
            inventory,
            options,
            state_path,
            shared,
            watcher: None,
            files: BTreeMap::new(),
            round: JoinSet::new(),
            retry: FIRST_RETRY,
            hooks: Vec::new(),
            before_round: Vec::new(),
            in_round: Vec::new(),
            rescan_at: Instant::now(),
            round_at: None,
            save_at: None,
        }
    }

    pub fn subscribe(
        &mut self,
        subscriber: Arc<dyn Subscriber>,
        needs_labels: bool,
        done: mpsc::Sender<()>,
    ) {
        let needs_kubelet = subscriber.needs_app_containers() && self.inventory.scheduled.is_none();
        let has_kubelet = self.options.kubelet.is_some();
        if needs_kubelet && !has_kubelet {
            log::warn!(
                "no runtime tells which are init or ephemeral containers, so a policy that spares them \
                 holds for them too; pass --kubernetes or --kubelet-url, or name the policy's containers"
            );
        }
        self.inventory.replace_subscriber(subscriber);
        // The kubelet lists a pod's containers in the same response as its labels.
        self.inventory.needs_labels = needs_labels || (needs_kubelet && has_kubelet);
        self.rescan();
        self.inventory.needs_round = true;
        self.before_round.push(done);
    }

    pub fn find(&mut self, key: &Key) -> Option<Description> {
        self.handle_inotify();
        self.inventory.records.get(key).map(|record| record.description.clone())
    }

    /// Handles a container that `agent hook` has announced. The reply waits until its metadata is
    /// complete.
    pub fn announce(&mut self, announcement: Announcement, reply: oneshot::Sender<HookReply>) {
        let Announcement { workload, cgroup_folder } = announcement;
        let key = workload.key.clone();
        let is_from_file = |it: &Record| matches!(it.origin, Origin::File(_));
        self.handle_inotify();
        // inotify may have missed the container, if its root was mounted later or the watches ran
        // out.
        if !self.inventory.records.contains_key(&key) {
            self.scan(Path::new("/"));
        }
        if !self.inventory.records.get(&key).is_some_and(is_from_file) {
            self.inventory
                .put(workload.into(), Origin::Hook(cgroup_folder.filter(|it| it.is_dir())));
        }
        self.inventory.needs_round |=
            self.inventory.records.get(&key).is_some_and(|it| self.inventory.is_incomplete(it));
        self.hooks.push(WaitingHook { key, reply, deadline: Instant::now() + HOOK_TIMEOUT });
    }

    /// Waits for one inotify event, finished round or timer, and handles it. It is cancel-safe.
    pub async fn wait_and_handle(&mut self) {
        let round_at = self.round_at.filter(|_| self.round.is_empty());
        let timers = [round_at, self.save_at, self.hooks.first().map(|hook| hook.deadline)];
        let next = timers.into_iter().flatten().fold(self.rescan_at, Instant::min);
        tokio::select! {
            Some(()) = async { self.watcher.as_ref()?.changed().await; Some(()) } => self.handle_inotify(),
            Some(round) = self.round.join_next() => self.end_round(round.unwrap_or_default()),
            () = sleep_until(next) => if self.rescan_at <= Instant::now() {
                self.rescan();
            },
        }
    }

    /// Starts a round, saves the state file and replies to waiting hooks, each if it is due.
    pub fn run_due_work(&mut self) {
        let now = Instant::now();
        if std::mem::take(&mut self.inventory.needs_round) {
            (self.round_at, self.retry) = (Some(now), FIRST_RETRY);
        }
        if self.round.is_empty() && self.round_at.take_if(|at| *at <= now).is_some() {
            self.start_round();
        }
        let records = || self.inventory.records.values();
        self.shared.sources.count(
            records().filter(|record| self.inventory.is_incomplete(record)).count(),
            records().filter(|record| record.refusal.is_some()).count(),
        );
        if std::mem::take(&mut self.inventory.is_unsaved) {
            self.save_at.get_or_insert(now + SAVE_DELAY);
        }
        if self.save_at.take_if(|at| *at <= now).is_some() {
            let saved =
                state_file::save(&self.state_path, self.inventory.records.values().collect());
            self.shared.report(
                "memory",
                &self.state_path.display(),
                saved.map(|()| State::Working),
            );
        }
        for hook in std::mem::take(&mut self.hooks) {
            match self.reply_for(&hook.key, hook.deadline <= now) {
                Some(reply) => drop(hook.reply.send(reply)),
                None => self.hooks.push(hook),
            }
        }
    }

    /// The reply for a waiting hook, or `None` if it should go on waiting.
    fn reply_for(&self, key: &Key, is_overdue: bool) -> Option<HookReply> {
        let Some(record) = self.inventory.records.get(key) else {
            return Some(Err(format!(
                "container {key} is gone, or one too many; see `agent status`"
            )));
        };
        if self.inventory.is_incomplete(record) {
            let missing = if record.is_missing_image() { "image" } else { "pod's labels" };
            let cause = format!("no source gave container {key} its {missing}; see `agent status`");
            return is_overdue.then_some(Err(cause));
        }
        Some(record.refusal.clone().map_or(Ok(().into()), Err))
    }

    fn has_pods_to_label(&self) -> bool {
        let mut records = self.inventory.records.values();
        self.inventory.needs_labels && records.any(|it| it.description.workload.pod.is_some())
    }

    fn start_round(&mut self) {
        self.in_round.append(&mut self.before_round);
        let records = || self.inventory.records.iter();
        let images = records().filter(|(_, it)| it.is_missing_image() || it.is_missing_digest());
        let images =
            images.filter_map(|(key, it)| Some((key.clone(), it.description.image_query.clone()?)));
        let wanted = remote::Wanted {
            images: images.take(remote::MAX_IMAGE_QUERIES).collect(),
            current_labels: self.has_pods_to_label(),
            first_labels: records().any(|(_, record)| self.inventory.is_missing_labels(record)),
        };
        self.round.spawn(remote::ask(wanted, self.options.clone(), self.shared.clone()));
    }

    fn end_round(&mut self, Round { images, pods }: Round) {
        let may_have_more = images.len() == remote::MAX_IMAGE_QUERIES;
        images.into_iter().for_each(|(key, image)| self.inventory.set_image(&key, image));
        self.inventory.set_labels(&pods);
        if may_have_more {
            return self.start_round();
        }
        // The send fails if the subscriber has stopped waiting, which is harmless.
        self.in_round.drain(..).for_each(|done| done.send(()).unwrap_or_default());
        let has_incomplete =
            self.inventory.records.values().any(|it| self.inventory.is_incomplete(it));
        let can_change = self.options.kubelet.is_some() || self.options.pod_info.is_some();
        let delays = [
            has_incomplete.then_some(self.retry),
            (can_change && self.has_pods_to_label()).then_some(LABEL_REFRESH),
        ];
        let next = delays.into_iter().flatten().min().map(|delay| Instant::now() + delay);
        self.round_at = self.round_at.or(next);
        // Don't back off while a hook waits, or its container could start without labels.
        if self.hooks.is_empty() {
            self.retry = LAST_RETRY.min(self.retry * 2);
        }
    }

    /// Handles the pending inotify events.
    fn handle_inotify(&mut self) {
        let changes = self.watcher.as_mut().map(Watcher::changes).unwrap_or_default();
        changes.iter().for_each(|path| self.scan(path));
    }

    fn rescan(&mut self) {
        self.rescan_at = Instant::now() + RESCAN;
        if self.watcher.is_none() {
            self.watcher = Watcher::new().map_err(|error| self.fall_back_to_polling(&error)).ok();
        }
        self.options.roots.iter().for_each(|root| self.shared.report_presence(root));
        self.scan(Path::new("/"));
        let has_ended =
            |it: &Record| matches!(&it.origin, Origin::Hook(Some(cgroup)) if is_gone(cgroup));
        self.inventory.keys(has_ended).iter().for_each(|key| self.inventory.remove(key));
        self.inventory.notify_pending();
    }

    /// Falls back to frequent rescans, because inotify has failed.
    fn fall_back_to_polling(&mut self, error: &std::io::Error) {
        self.rescan_at = self.rescan_at.min(Instant::now() + RESCAN_WITHOUT_INOTIFY);
        let failure = format!(
            "cannot watch for new containers, so they are found up to {} s late: {}; raise the fs.inotify limits",
            RESCAN_WITHOUT_INOTIFY.as_secs(),
            reason(error)
        );
        self.shared.report("catalog", &"inotify", Err(failure));
    }

    /// Updates the inventory from the runtimes' files at or below `start`.
    fn scan(&mut self, start: &Path) {
        let (mut present, mut failure) = (HashSet::default(), None);
        for root in &self.options.clone().roots {
            let mut watch = |folder: &Path| {
                let added = self.watcher.as_mut().map_or(Ok(()), |watcher| watcher.add(folder));
                failure =
                    added.err().filter(|it| it.kind() == ErrorKind::StorageFull).or(failure.take());
            };
            for file in root.files(start, None, &mut watch) {
                let Ok(now) = fs::metadata(&file) else { continue };
                let stamp = (now.ino(), now.size(), now.ctime(), now.ctime_nsec());
                // An inotify event for the file proves a change, even if its coarse timestamp is
                // the same.
                let is_new = file == start || self.files.get(&file).is_none_or(|it| it.0 != stamp);
                if is_new && let Some(found) = self.shared.read(root, &file) {
                    let keys = found.iter().map(|it| it.workload.key.clone()).collect();
                    self.files.insert(file.clone(), (stamp, keys));
                    found
                        .into_iter()
                        .for_each(|it| self.inventory.put(it, Origin::File(file.clone())));
                }
                present.insert(file);
            }
        }
        failure.iter().for_each(|error| self.fall_back_to_polling(error));
        self.files.retain(|file, _| present.contains(file) || !file.starts_with(start));
        for key in self.inventory.keys_below(start) {
            let Some(Record { origin: Origin::File(file), .. }) = self.inventory.records.get(&key)
            else {
                continue;
            };
            // A container is not removed merely because its file can't be read right now.
            if self.files.get(file).map_or_else(|| is_gone(file), |(_, keys)| !keys.contains(&key))
            {
                self.inventory.remove(&key);
            }
        }
    }
}

fn is_gone(path: &Path) -> bool {
    path.try_exists().is_ok_and(|exists| !exists)
}
