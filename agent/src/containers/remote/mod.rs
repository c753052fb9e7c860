//! Asks for what the runtimes' files don't say: pod labels from the [`cri`], the [`kubelet`] or the
//! [`downward`] API, and image names from [`containerd`]. The queries are tasks on the catalog's
//! worker thread, each with a timeout.

mod containerd;
mod cri;
mod downward;
mod error;
#[cfg(test)]
pub mod fuzz;
mod grpc;
mod kubelet;

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use agent_event::workload::{Key, Pod};
use tokio::task::JoinSet;
use tokio::time::timeout;

pub use self::containerd::Image;
use self::error::{Error, TIMEOUT};
use super::formats::ImageQuery;
use super::options::Options;
use super::shared::Shared;
use super::status::State;

pub const MAX_IMAGE_QUERIES: usize = 64;

pub struct PodLabels {
    pub pod: Pod,
    /// False for labels from a runtime, which knows only those that the pod started with.
    pub is_current: bool,
}

pub struct Wanted {
    pub images: Vec<(Key, ImageQuery)>,
    pub current_labels: bool,
    /// Whether some pod has no labels yet, so that a runtime's are better than none.
    pub first_labels: bool,
}

#[derive(Default)]
pub struct Round {
    pub images: Vec<(Key, Image)>,
    /// Current labels come before those from a runtime.
    pub pods: Vec<PodLabels>,
}

/// Asks every source at once.
pub async fn ask(wanted: Wanted, options: Arc<Options>, shared: Arc<Shared>) -> Round {
    let (mut images, mut lists) = (JoinSet::new(), JoinSet::new());
    for (key, query) in wanted.images {
        let shared = shared.clone();
        images.spawn(async move { Some((key, image(&query, &shared).await?)) });
    }
    for socket in options.cri_sockets.iter().filter(|_| wanted.first_labels) {
        let (socket, shared) = (socket.clone(), shared.clone());
        lists.spawn(async move {
            if !socket.exists() {
                shared.report("cri", &socket.display(), Ok(State::Absent));
                return None;
            }
            attempt(&shared, "cri", socket.display(), "--cri-socket", cri::pods(&socket)).await
        });
    }
    let mut current = Vec::new();
    if let Some(folder) = options.pod_info.as_ref().filter(|_| wanted.current_labels) {
        let read = async { downward::pod(folder) };
        current
            .extend(attempt(&shared, "downward-api", folder.display(), "--pod-info", read).await);
    }
    if let Some(url) = options.kubelet.filter(|_| wanted.current_labels) {
        let listed = attempt(&shared, "kubelet", url, "--kubelet-url", kubelet::pods(url)).await;
        current.extend(listed.into_iter().flatten());
    }
    let (mut round, mut first) = (Round::default(), Vec::new());
    while let Some(list) = lists.join_next().await {
        first.extend(list.into_iter().flatten().flatten());
    }
    while let Some(image) = images.join_next().await {
        round.images.extend(image.into_iter().flatten());
    }
    for (pods, is_current) in [(current, true), (first, false)] {
        round.pods.extend(pods.into_iter().map(|pod| PodLabels { pod, is_current }));
    }
    round
}

/// Reads a sidecar's own pod from the downward API.
pub fn learn_own_pod(folder: &Path, shared: &Shared) {
    let place = folder.display();
    let learnt = downward::pod(folder).map(|pod| {
        shared.own_pod.get_or_init(|| Pod { labels: None, ..pod });
        State::Working
    });
    let explain = |error| {
        format!(
            "cannot read the agent's own pod from {place}: {error}; mount a downward-API volume there, or correct --pod-info"
        )
    };
    shared.report("downward-api", &place, learnt.map_err(explain));
}

/// Asks containerd for a container's image. The name is empty if it was created from a folder.
pub async fn image(query: &ImageQuery, shared: &Shared) -> Option<Image> {
    let place = query.socket.display();
    attempt(shared, "containerd", place, "--runtime-root", containerd::image(query)).await
}

async fn attempt<T>(
    shared: &Shared,
    source: &str,
    place: impl Display,
    flag: &str,
    asking: impl Future<Output = Result<T, Error>>,
) -> Option<T> {
    let answer = timeout(TIMEOUT, asking).await.unwrap_or(Err(Error::Silent));
    let outcome = answer.as_ref().map(|_| State::Working).map_err(|error| {
        format!("cannot get container metadata from {place}: {error}; check that it is up, or correct {flag}")
    });
    shared.report(source, &place, outcome);
    answer.ok()
}
