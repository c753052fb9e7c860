//! Turns selectors into the keys that the kernel makes from a cgroup's names.

use std::collections::BTreeMap;
use std::path::Path;

use agent_common::selection::{ANY_CONTAINER, MAX_DEPTH, MAX_PER_WORKLOAD, Name, PathKey};

use super::Error;
use crate::policy::model::Policy;
use crate::policy::selector::Selector;

/// Policies by number, for each key.
pub type Bindings = BTreeMap<u64, Vec<u16>>;

/// Containers that are chosen by name, image or pod are bound as they appear.
pub fn keys(selector: &Selector) -> Vec<u64> {
    match selector {
        Selector::Host | Selector::Command => vec![PathKey::ROOT.0],
        Selector::Containers => vec![ANY_CONTAINER],
        Selector::Cgroups(paths) => {
            paths.iter().map(|path| PathKey::of(path.as_bytes()).0).collect()
        }
        Selector::Units(names) => {
            names.iter().map(|name| Name::of(name.as_bytes()).key()).collect()
        }
        Selector::Workloads(_) => Vec::new(),
    }
}

/// The keys that the kernel looks up for a task in that cgroup.
pub fn keys_in(cgroup: &[u8]) -> Vec<u64> {
    let (mut path, mut keys) = (PathKey::ROOT, vec![PathKey::ROOT.0]);
    for name in cgroup.split(|&byte| byte == b'/').filter(|name| !name.is_empty()).map(Name::of) {
        path = path.child(&name);
        keys.extend([path.0, name.key()]);
        keys.extend((name.container != 0).then_some(ANY_CONTAINER));
    }
    keys
}

/// Refuses a policy that the kernel would have no room for on some workload that it selects.
pub fn check_room(policy: &Policy, bindings: &Bindings) -> Result<(), Error> {
    let with_host = |key| vec![PathKey::ROOT.0, key];
    let workloads: Vec<Vec<u64>> = match &policy.select {
        Selector::Cgroups(paths) => {
            if paths.iter().any(|path| Path::new(path).iter().count() > MAX_DEPTH as usize + 1) {
                let cause = format!("its cgroup lies more than {MAX_DEPTH} levels deep");
                return Err(Error::of(policy, cause, "select an ancestor"));
            }
            paths.iter().map(|path| keys_in(path.as_bytes())).collect()
        }
        other => keys(other).into_iter().map(with_host).collect(),
    };
    for keys in workloads {
        let mut numbers: Vec<u16> =
            keys.iter().filter_map(|key| bindings.get(key)).flatten().copied().collect();
        numbers.sort_unstable();
        numbers.dedup();
        if numbers.len() > MAX_PER_WORKLOAD {
            let cause = format!(
                "{} policies select one workload, which is over the limit of {MAX_PER_WORKLOAD}",
                numbers.len()
            );
            return Err(Error::of(policy, cause, "merge some of them"));
        }
    }
    Ok(())
}
