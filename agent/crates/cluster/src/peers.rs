//! Follows the addresses of the Services and pods that rules name, for as long as they do.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use agent_policy::peers::{Endpoint, Peers};
use futures_util::future::join_all;
use kube::api::{ApiResource, DynamicObject};
use serde_json::Value;

use crate::client::{Connection, resource};
use crate::follow::{self, Change, Query};
use crate::pods::{self, has_ended, list};
use crate::shared::Shared;

/// A rule whose peers have more is refused, so one more is enough to keep.
pub const MAX_ENDPOINTS: usize = 4096;

type Reduce = fn(DynamicObject) -> Option<Vec<Endpoint>>;

pub async fn follow(both @ (_, shared): (&Connection, &Shared)) -> Infallible {
    let mut running = BTreeMap::<Peers, Pin<Box<dyn Future<Output = _>>>>::new();
    loop {
        let drive = poll_fn(|context| {
            running.values_mut().for_each(|task| drop(task.as_mut().poll(context)));
            Poll::<()>::Pending
        });
        tokio::select! {
            () = shared.peers_wanted.notified() => {}
            () = drive => {}
        }
        let wanted = shared.state().planned.as_ref().map(|it| it.peers.clone()).unwrap_or_default();
        running.retain(|peers, _| wanted.contains(peers));
        shared.state().snapshot.peers.retain(|(peers, _)| wanted.contains(peers));
        for peers in wanted {
            running.entry(peers.clone()).or_insert_with(|| Box::pin(follow_one(both, peers)));
        }
    }
}

async fn follow_one(both @ (_, shared): (&Connection, &Shared), peers: Peers) -> Vec<Infallible> {
    let sources = sources(&peers);
    // For each source, the endpoints of each object, once it has been listed.
    let known = RefCell::new(vec![None::<BTreeMap<_, _>>; sources.len()]);
    let take = |index: usize, change: Change<Vec<Endpoint>>| {
        let mut known = known.borrow_mut();
        change.apply_to(known[index].get_or_insert_default());
        let Some(lists) = known.iter().map(Option::as_ref).collect::<Option<Vec<_>>>() else {
            return;
        };
        let sorted = BTreeSet::from_iter(lists.into_iter().flat_map(BTreeMap::values).flatten());
        let endpoints =
            Arc::new(Vec::from_iter(sorted.into_iter().take(MAX_ENDPOINTS + 1).cloned()));
        let snapshot = &mut shared.state().snapshot;
        if snapshot.endpoints(&peers) != Some(&endpoints) {
            snapshot.peers.retain(|(other, _)| *other != peers);
            snapshot.peers.push((peers.clone(), endpoints));
            shared.note_policy_change();
        }
    };
    let follow = |(index, (query, reduce))| {
        let take = &take;
        follow::follow(both, query, reduce, move |change| take(index, change))
    };
    join_all(sources.into_iter().enumerate().map(follow)).await
}

fn sources(peers: &Peers) -> Vec<(Query, Reduce)> {
    let query = |resource: ApiResource, labels: &str, fields: &str| {
        let mut query = Query::all(resource);
        query.noun = format!("{} for {peers}", query.noun);
        query.namespace.clone_from(&peers.namespace);
        query.config = query.config.labels(labels).fields(fields).any_semantic();
        query
    };
    if peers.are_pods {
        return vec![(query(pods::pods(), &peers.labels, ""), of_pod)];
    }
    let services = resource("v1", "Service", "services");
    let slices = resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices");
    // A Service's slices have its labels too.
    let (of_service, of_slices) = match &peers.name {
        Some(name) => {
            (format!("metadata.name={name}"), format!("kubernetes.io/service-name={name}"))
        }
        None => (String::new(), peers.labels.clone()),
    };
    vec![
        (query(services, &peers.labels, &of_service), of_cluster_ips),
        (query(slices, &of_slices, ""), of_slice),
    ]
}

fn endpoints<'a>(addresses: impl IntoIterator<Item = &'a Value>, ports: &[u16]) -> Vec<Endpoint> {
    let ips = addresses.into_iter().filter_map(|it| it.as_str()?.parse().ok());
    ips.map(|ip| Endpoint { ip, ports: ports.into() }).collect()
}

/// A pod that has ended still shows its address, which another may have by now.
fn of_pod(pod: DynamicObject) -> Option<Vec<Endpoint>> {
    let addresses = list(&pod.data["status"]["podIPs"]).iter().map(|it| &it["ip"]);
    (!has_ended(&pod)).then(|| endpoints(addresses, &[]))
}

fn of_cluster_ips(service: DynamicObject) -> Option<Vec<Endpoint>> {
    Some(endpoints(list(&service.data["spec"]["clusterIPs"]), &[]))
}

fn of_slice(slice: DynamicObject) -> Option<Vec<Endpoint>> {
    let ports =
        list(&slice.data["ports"]).iter().filter_map(|it| it["port"].as_u64()?.try_into().ok());
    let addresses = list(&slice.data["endpoints"]).iter().flat_map(|it| list(&it["addresses"]));
    Some(endpoints(addresses, &Vec::from_iter(ports)))
}
