//! Lists one type of object, and then follows its changes for ever.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::pin::pin;
use std::time::Duration;

use futures_util::StreamExt;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Config, Event};
use tokio::time::{Instant, sleep, timeout};

use crate::client::{Connection, Error, jittered};
use crate::shared::Shared;

const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// For each page of a list. The watcher has a limit of its own for a silent watch.
const LIST_TIMEOUT: Duration = Duration::from_secs(90);
/// Small, since each object of a page is in memory in full.
const PAGE_SIZE: u32 = 50;

pub struct Query {
    /// As messages name it.
    pub noun: String,
    pub resource: ApiResource,
    pub namespace: Option<String>,
    pub config: Config,
}

impl Query {
    pub fn all(resource: ApiResource) -> Self {
        let config = Config::default().page_size(PAGE_SIZE);
        Self { noun: resource.plural.clone(), resource, namespace: None, config }
    }
}

/// What has become of the objects. The keys are `NAMESPACE/NAME`, or `NAME`.
pub enum Change<T> {
    All(BTreeMap<String, T>),
    /// `None` if it is gone.
    One(String, Option<T>),
}

impl<T> Change<T> {
    pub fn apply_to(self, objects: &mut BTreeMap<String, T>) {
        match self {
            Self::All(all) => *objects = all,
            Self::One(key, Some(object)) => drop(objects.insert(key, object)),
            Self::One(key, None) => drop(objects.remove(&key)),
        }
    }
}

/// `reduce` keeps what matters of an object, if anything does. Nothing changes while the server is
/// away, and a new list counts only once it is whole.
pub async fn follow<T>(
    (connection, shared): (&Connection, &Shared),
    query: Query,
    mut reduce: impl FnMut(DynamicObject) -> Option<T>,
    mut take: impl FnMut(Change<T>),
) -> Infallible {
    let activity = shared.activity(format!("list {}", query.noun));
    let mut retry = FIRST_RETRY;
    loop {
        let api = connection.api(&query.resource, query.namespace.as_deref());
        let (mut events, started) =
            (pin!(watcher::watcher(api, query.config.clone())), Instant::now());
        let mut listed = Some(BTreeMap::new());
        let error = loop {
            let next = match listed {
                Some(_) => timeout(LIST_TIMEOUT, events.next()).await.ok().flatten(),
                None => events.next().await,
            };
            match next.ok_or_else(Error::timeout).and_then(|it| it.map_err(cause)) {
                Ok(Event::Init) => listed = Some(BTreeMap::new()),
                Ok(Event::InitApply(object)) => {
                    let key = key(&object);
                    listed.get_or_insert_default().extend(reduce(object).map(|it| (key, it)));
                }
                Ok(Event::InitDone) => {
                    take(Change::All(listed.take().unwrap_or_default()));
                    activity.record(Ok(()));
                }
                Ok(Event::Apply(object)) => take(Change::One(key(&object), reduce(object))),
                Ok(Event::Delete(object)) => take(Change::One(key(&object), None)),
                Err(error) => break error,
            }
        };
        connection.note_failure(&error);
        match error.code() {
            // Its definition isn't installed, so there are none.
            Some(404) if listed.is_some() => {
                take(Change::All(BTreeMap::new()));
                activity.record(Ok(()));
            }
            // The server has forgotten where the watch was, or sheds load. A new list mends both.
            Some(404 | 410) => {}
            Some(429) if retry < LAST_RETRY => {}
            _ => activity.record(Err(error)),
        }
        if started.elapsed() > LAST_RETRY && listed.is_none() {
            retry = FIRST_RETRY;
        }
        sleep(jittered(retry)).await;
        retry = LAST_RETRY.min(retry * 2);
    }
}

fn key(object: &DynamicObject) -> String {
    let name = object.name_any();
    object.namespace().map_or(name.clone(), |namespace| format!("{namespace}/{name}"))
}

fn cause(error: watcher::Error) -> Error {
    use watcher::Error::*;
    match error {
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => error.into(),
        WatchError(status) => Error::Refused(status.code, status.message),
        NoResourceVersion => Error::Unreachable(error.to_string()),
    }
}
