//! Follows the policy objects of one kind.

use std::collections::BTreeMap;
use std::convert::Infallible;

use agent_policy::object::Kind;
use jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{ApiResource, DynamicObject};

use crate::client::{Connection, resource};
use crate::follow::{self, Change, Query};
use crate::shared::Shared;
use crate::snapshot::{Object, Version};

/// The most JSON that is kept of one namespace's objects of one kind. Whoever may create objects
/// could otherwise fill every node's memory.
pub const MAX_NAMESPACE_BYTES: usize = 2 << 20;

pub fn policies(kind: Kind) -> ApiResource {
    resource(&kind.api_version(), kind.name(), &kind.plural())
}

pub async fn follow(both @ (_, shared): (&Connection, &Shared), kind: Kind) -> Infallible {
    // The size of each object that is kept, by namespace and name.
    let sizes = std::cell::RefCell::new(BTreeMap::<String, BTreeMap<String, usize>>::new());
    let reduce = |object: DynamicObject| {
        let (spec, name) = (object.data["spec"].to_string(), object.name_any());
        let has_room = object.namespace().is_none_or(|namespace| {
            let mut sizes = sizes.borrow_mut();
            let own = sizes.entry(namespace).or_default();
            own.remove(&name);
            let has_room = own.values().sum::<usize>() + spec.len() <= MAX_NAMESPACE_BYTES;
            own.extend(has_room.then(|| (name.clone(), spec.len())));
            has_room
        });
        let current = Version {
            generation: object.metadata.generation.unwrap_or(0),
            seen: Timestamp::now().as_second(),
            spec: has_room.then(|| spec.into()),
        };
        let (namespace, created) = (object.namespace(), object.creation_timestamp()?.0.as_second());
        Some((object.uid()?, Object { kind, namespace, name, created, current, earlier: None }))
    };
    let take = |change: Change<(String, Object)>| {
        let (only, found) = match change {
            Change::All(all) => (None, BTreeMap::from_iter(all.into_values())),
            Change::One(key, object) => (Some(key), BTreeMap::from_iter(object)),
        };
        let mut state = shared.state();
        let (objects, mut has_changed) = (&mut state.snapshot.objects, false);
        objects.retain(|uid, old| {
            let is_told_of =
                old.kind == kind && only.as_ref().is_none_or(|key| *key == old.full_name());
            let is_gone = is_told_of && !found.contains_key(uid);
            let is_replaced = || found.values().any(|new| new.full_name() == old.full_name());
            if let Some(namespace) = old.namespace.as_ref().filter(|_| is_gone && !is_replaced()) {
                let mut sizes = sizes.borrow_mut();
                sizes.entry(namespace.clone()).or_default().remove(&old.name);
                sizes.retain(|_, own| !own.is_empty());
            }
            has_changed |= is_gone;
            !is_gone
        });
        for (uid, mut new) in found {
            let old = objects.get(&uid);
            // A change of its status or its labels leaves the generation as it is.
            let is_same = |old: &Object| {
                old.current.generation == new.current.generation
                    && (old.current.spec.is_some() || new.current.spec.is_none())
            };
            if !old.is_some_and(is_same) {
                new.earlier = old.and_then(|old| old.earlier.clone());
                objects.insert(uid, new);
                has_changed = true;
            }
        }
        state.listed.insert(kind);
        let is_whole = state.snapshot.is_whole || state.listed.len() == Kind::ALL.len();
        if has_changed | (std::mem::replace(&mut state.snapshot.is_whole, is_whole) != is_whole) {
            shared.note_policy_change();
        }
    };
    follow::follow(both, Query::all(policies(kind)), reduce, take).await
}
