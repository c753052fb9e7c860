//! The containers that exist. Every change is passed on to the subscriber and to the cache.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_cluster::Pods;
use agent_event::workload::{Key, ScheduledPod, Workload};
use serde::{Deserialize, Serialize};

use super::formats::{Description, digest_in};
use super::remote::{Image, PodLabels};
use super::shared::Shared;
use super::subscriber::Subscriber;

/// Stopped containers count too, until their runtime removes them.
const MAX_CONTAINERS: usize = 16_384;

/// What shows that a container still exists.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    File(PathBuf),
    /// Only `agent hook` has announced it. This is its cgroup's folder, if the agent can see that.
    Hook(Option<PathBuf>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub description: Description,
    pub origin: Origin,
    /// The error, if the subscriber has refused the container.
    #[serde(skip)]
    pub refusal: Option<String>,
    #[serde(skip)]
    is_notified: bool,
    /// Whether containerd has answered, if perhaps without a digest.
    #[serde(skip)]
    has_answer: bool,
}

impl Record {
    pub fn is_missing_image(&self) -> bool {
        self.description.image_query.is_some() && self.description.workload.image.is_none()
    }

    /// Nothing waits for a digest, so it is asked for only in a round that is due anyway, or in the
    /// container's first.
    pub fn is_missing_digest(&self) -> bool {
        let Description { workload, image_query } = &self.description;
        !self.has_answer
            && workload.image_digest.is_none()
            && image_query.as_ref().is_some_and(|it| it.socket.exists())
    }
}

pub struct Inventory {
    pub records: BTreeMap<Key, Record>,
    subscriber: Arc<dyn Subscriber>,
    pub needs_labels: bool,
    /// What the API server says of this node's pods, if the agent follows one.
    pub scheduled: Option<Pods>,
    shared: Arc<Shared>,
    /// The tracker resets these two when it schedules a save, or a round of queries.
    pub is_unsaved: bool,
    pub needs_round: bool,
}

impl Inventory {
    /// The subscriber is notified of a `saved` container only once a file or
    /// [`Self::notify_pending`] confirms it.
    pub fn new(saved: Vec<Record>, subscriber: Arc<dyn Subscriber>, shared: Arc<Shared>) -> Self {
        let records = saved.into_iter().map(|it| (it.description.workload.key.clone(), it));
        let records = records.collect();
        Self {
            records,
            subscriber,
            needs_labels: false,
            scheduled: None,
            shared,
            is_unsaved: false,
            needs_round: false,
        }
    }

    pub fn replace_subscriber(&mut self, subscriber: Arc<dyn Subscriber>) {
        self.subscriber = subscriber;
        self.records.values_mut().for_each(|record| record.is_notified = false);
    }

    /// A sandbox never waits for labels: its runtime lists it only once it runs, and no policy is
    /// meant for it.
    pub fn is_missing_labels(&self, record: &Record) -> bool {
        let Workload { pod, is_sandbox, .. } = &record.description.workload;
        self.needs_labels && !is_sandbox && pod.as_ref().is_some_and(|pod| pod.labels.is_none())
    }

    pub fn is_incomplete(&self, record: &Record) -> bool {
        record.is_missing_image() || self.is_missing_labels(record)
    }

    /// Adds or updates a container. It keeps the image and the labels that remote sources gave
    /// earlier.
    pub fn put(&mut self, mut description: Description, origin: Origin) {
        let Description { workload, image_query } = &mut description;
        let key = workload.key.clone();
        let earlier = self.records.get(&key);
        if let Some(earlier) =
            earlier.filter(|it| image_query.is_some() && it.description.image_query == *image_query)
        {
            workload.image.clone_from(&earlier.description.workload.image);
            workload.image_digest.clone_from(&earlier.description.workload.image_digest);
        }
        if let Some(pod) = &mut workload.pod {
            let mut pods =
                self.records.values().filter_map(|it| it.description.workload.pod.as_ref());
            let known = pods.find(|other| other.labels.is_some() && other.is(pod));
            pod.labels = known.and_then(|it| it.labels.clone());
            pod.app_containers = known.and_then(|it| it.app_containers.clone());
            pod.owner = known.and_then(|it| it.owner.clone());
        }
        complete(workload, self.scheduled.as_deref().map_or(&[], Vec::as_slice));
        if earlier.is_some_and(|it| {
            it.is_notified && it.description == description && it.origin == origin
        }) {
            return;
        }
        if earlier.is_none() && !self.make_room() {
            let failure = format!(
                "there are more than {MAX_CONTAINERS} containers, so some get no policy; remove the stopped ones"
            );
            return self.shared.report("catalog", &"memory", Err(failure));
        }
        let record =
            Record { description, origin, refusal: None, is_notified: false, has_answer: false };
        self.needs_round |= self.is_incomplete(&record) || record.is_missing_digest();
        self.records.insert(key.clone(), record);
        self.notify(&key);
    }

    /// If the inventory is full, evicts a container whose cgroup the agent can't see, since nothing
    /// else ever removes those. Returns whether there is room.
    fn make_room(&mut self) -> bool {
        if self.records.len() >= MAX_CONTAINERS {
            let unseen = self.keys(|record| record.origin == Origin::Hook(None));
            unseen.iter().take(1).for_each(|key| self.remove(key));
        }
        self.records.len() < MAX_CONTAINERS
    }

    pub fn keys(&self, is_wanted: impl Fn(&Record) -> bool) -> Vec<Key> {
        self.records.iter().filter(|(_, it)| is_wanted(it)).map(|(key, _)| key.clone()).collect()
    }

    /// The containers that were found in files at or below `path`.
    pub fn keys_below(&self, path: &Path) -> Vec<Key> {
        self.keys(|record| matches!(&record.origin, Origin::File(file) if file.starts_with(path)))
    }

    pub fn remove(&mut self, key: &Key) {
        if self.records.remove(key).is_some() {
            self.subscriber.remove(key);
            self.is_unsaved = true;
        }
    }

    pub fn set_image(&mut self, key: &Key, Image { name, digest }: Image) {
        if let Some(record) =
            self.records.get_mut(key).filter(|it| it.description.image_query.is_some())
        {
            record.has_answer = true;
            record.description.workload.image.get_or_insert(name);
            record.description.workload.image_digest = digest;
            self.notify(key);
        }
    }

    /// If several entries are for the same pod, the labels come from the first.
    pub fn set_labels(&mut self, listed: &[PodLabels]) {
        for record in self.records.values_mut() {
            if let Some(pod) = &mut record.description.workload.pod
                && let Some(found) = listed.iter().find(|it| it.pod.is(pod))
                && (found.is_current || pod.labels.is_none())
            {
                let before = pod.clone();
                pod.labels.clone_from(&found.pod.labels);
                let mut of_pod = listed.iter().filter(|it| it.pod.is(&before));
                let names = of_pod.find_map(|it| it.pod.app_containers.clone());
                pod.app_containers = names.or(pod.app_containers.take());
                record.is_notified &= *pod == before;
            }
        }
        self.keys(|record| !record.is_notified).iter().for_each(|key| self.notify(key));
    }

    pub fn set_pods(&mut self, pods: Pods) {
        let mut changed = Vec::new();
        for (key, record) in &mut self.records {
            let before = record.description.workload.clone();
            complete(&mut record.description.workload, &pods);
            changed.extend((record.description.workload != before).then(|| key.clone()));
        }
        changed.iter().for_each(|key| self.notify(key));
        self.subscriber.set_pods(&pods);
        self.scheduled = Some(pods);
    }

    /// Notifies the subscriber of every container that it hasn't accepted yet, and of the pods.
    pub fn notify_pending(&mut self) {
        self.keys(|it| !it.is_notified || it.refusal.is_some())
            .iter()
            .for_each(|key| self.notify(key));
        self.scheduled.iter().for_each(|pods| self.subscriber.set_pods(pods));
    }

    fn notify(&mut self, key: &Key) {
        let Some(record) = self.records.get_mut(key) else { return };
        let workload = Arc::new(record.description.workload.clone());
        let refusal = self.subscriber.set(&workload).err();
        if let Some(refusal) = refusal.as_ref().filter(|_| refusal != record.refusal) {
            log::warn!("container {key} didn't get its policy: {refusal}");
        }
        self.is_unsaved |= record.refusal.is_none();
        (record.refusal, record.is_notified) = (refusal, true);
        // Publishing now would release the events that wait for the image's name.
        if !record.is_missing_image() {
            self.shared.cache.publish(key, Some(workload));
        }
    }
}

/// Adds what the API server says of a container. A pod that it no longer lists stays as it was.
fn complete(workload: &mut Workload, pods: &[ScheduledPod]) {
    let Some(own) = &mut workload.pod else { return };
    let Some(found) = pods.iter().find(|it| it.pod.is(own)) else { return };
    own.clone_from(&found.pod);
    let mut started = found.containers.iter().filter_map(|it| it.started.as_ref());
    let image = started.find(|(id, _)| matches!(&workload.key, Key::Id(own) if own == id));
    if workload.image_digest.is_none() {
        workload.image_digest = image.and_then(|(_, reference)| digest_in(reference));
    }
}
