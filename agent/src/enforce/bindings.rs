//! Writes which policies apply to each container into the BPF maps, as the catalog reports
//! containers. Two generations are in force during a reload, and both are kept up to date.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use agent_base::locks::lock;
use agent_common::selection::{
    ANY_CONTAINER, Bound, MAX_PER_WORKLOAD, Name, OVERFLOW_POLICY, PathKey,
};
use agent_event::workload::{Key, ScheduledPod, Workload};
use agent_policy::compile::{Bindings, TOO_MANY};
use agent_policy::selector::Match;
use agent_sensor::BindingMaps;

use crate::containers::Subscriber;

/// One generation's selectors, and its maps.
pub struct Selectors {
    pub maps: BindingMaps,
    pub fixed: Bindings,
    pub matches: Vec<(u16, Match)>,
}

#[derive(Default)]
struct State {
    workloads: BTreeMap<Key, Arc<Workload>>,
    /// By the key of their cgroups.
    pods: BTreeMap<u64, ScheduledPod>,
    generations: BTreeMap<u64, Selectors>,
}

#[derive(Default)]
pub struct BindingTable(Mutex<State>);

/// Packs policy numbers into a map value, if there are any. If they don't all fit, the last is the
/// overflow policy.
fn bound(policies: &[u16]) -> Option<Bound> {
    let mut bound: Bound = std::array::from_fn(|at| policies.get(at).copied().unwrap_or(0));
    if policies.len() > MAX_PER_WORKLOAD {
        bound[MAX_PER_WORKLOAD - 1] = OVERFLOW_POLICY;
    }
    (!policies.is_empty()).then_some(bound)
}

impl Selectors {
    /// Writes the policies for one container. `workload` is `None` if the container has gone.
    fn bind(&mut self, key: &Key, workload: Option<&Workload>) -> Result<(), String> {
        let (number, is_named_after_id) = match key {
            Key::Id(id) => (Name::of(id.as_bytes()).container, true),
            Key::Cgroup(path) => (PathKey::of(path.as_bytes()).0, false),
        };
        let fixed = |key| self.fixed.get(&key).into_iter().flatten().copied();
        let mut policies: Vec<u16> = fixed(number).collect();
        if let Some(workload) = workload {
            policies.extend(fixed(ANY_CONTAINER).filter(|_| !is_named_after_id));
            policies
                .extend(self.matches.iter().filter(|(_, it)| it.matches(workload)).map(|it| it.0));
        }
        // Until a container is bound, if only to nothing, it has the policies of its whole pod.
        let is_in_pod = workload.is_some_and(|it| it.pod.is_some());
        let bound = bound(&policies).or(is_in_pod.then(Bound::default));
        let written = self.maps.bind(number, bound).and_then(|()| self.maps.publish());
        written.map_err(|error| error.to_string())?;
        if policies.len() > MAX_PER_WORKLOAD {
            return Err(format!(
                "{} policies select it, and only {MAX_PER_WORKLOAD} fit, so {TOO_MANY} objects to all that it does; merge some of them",
                policies.len()
            ));
        }
        Ok(())
    }

    /// Writes the policies that select any container of a pod. `pod` is `None` if it has gone.
    fn bind_pod(
        &mut self,
        key: u64,
        pod: Option<&ScheduledPod>,
    ) -> Result<(), agent_sensor::Error> {
        let selecting =
            self.matches.iter().filter(|(_, it)| pod.is_some_and(|pod| it.matches_in(pod)));
        self.maps.bind(key, bound(&Vec::from_iter(selecting.map(|it| it.0))))?;
        self.maps.publish()
    }
}

impl BindingTable {
    /// Adds a generation, and binds its fixed selectors and the containers that are known so far.
    pub fn add(
        &self,
        generation: u64,
        mut selectors: Selectors,
    ) -> Result<(), agent_sensor::Error> {
        selectors
            .fixed
            .iter()
            .try_for_each(|(&key, policies)| selectors.maps.bind(key, bound(policies)))?;
        let mut state = lock(&self.0);
        for (key, workload) in &state.workloads {
            // The catalog notifies us of every container again, and reports the failure then.
            let _ = selectors.bind(key, Some(workload));
        }
        state.pods.iter().try_for_each(|(&key, pod)| selectors.bind_pod(key, Some(pod)))?;
        state.generations.insert(generation, selectors);
        Ok(())
    }

    pub fn keep_only(&self, generation: Option<u64>) {
        lock(&self.0).generations.retain(|&number, _| Some(number) == generation);
    }

    pub fn bind(
        &self,
        generation: u64,
        key: u64,
        policies: &[u16],
    ) -> Result<(), agent_sensor::Error> {
        let mut state = lock(&self.0);
        let Some(Selectors { maps, .. }) = state.generations.get_mut(&generation) else {
            return Ok(());
        };
        maps.bind(key, bound(policies)).and_then(|()| maps.publish())
    }

    /// Whether a policy selects by container metadata, while no runtime has reported any container.
    pub fn knows_none(&self) -> bool {
        let state = lock(&self.0);
        state.workloads.is_empty() && state.generations.values().any(|it| !it.matches.is_empty())
    }

    /// How many containers a label selector may be missing, because their pod's labels are unknown.
    pub fn unlabelled(&self) -> usize {
        let state = lock(&self.0);
        let needs_labels =
            state.generations.values().flat_map(|it| &it.matches).any(|it| it.1.needs_labels());
        let pods = state.workloads.values().filter_map(|workload| workload.pod.as_ref());
        pods.filter(|pod| needs_labels && pod.labels.is_none()).count()
    }
}

impl Subscriber for BindingTable {
    fn set(&self, workload: &Arc<Workload>) -> Result<(), String> {
        let mut state = lock(&self.0);
        state.workloads.insert(workload.key.clone(), workload.clone());
        let results =
            state.generations.values_mut().map(|it| it.bind(&workload.key, Some(workload)));
        results.collect::<Vec<_>>().into_iter().collect()
    }

    fn set_pods(&self, pods: &[ScheduledPod]) {
        let key = |it: &ScheduledPod| Name::of(format!("pod{}", it.pod.uid).as_bytes()).pod;
        let pods = pods.iter().map(|it| (key(it), it.clone())).filter(|(key, _)| *key != 0);
        let state = &mut *lock(&self.0);
        let earlier = std::mem::replace(&mut state.pods, pods.collect());
        for key in earlier.keys().chain(state.pods.keys()) {
            let pod = state.pods.get(key);
            for selectors in state.generations.values_mut().filter(|_| pod != earlier.get(key)) {
                if let Err(error) = selectors.bind_pod(*key, pod) {
                    log::warn!(
                        "{error}; a new container may get its policies only after its start"
                    );
                }
            }
        }
    }

    fn needs_app_containers(&self) -> bool {
        let state = lock(&self.0);
        let mut matches = state.generations.values().flat_map(|it| &it.matches);
        matches.any(|(_, it)| it.spares_init_containers && it.containers.is_empty())
    }

    fn remove(&self, key: &Key) {
        let mut state = lock(&self.0);
        state.workloads.remove(key);
        for selectors in state.generations.values_mut() {
            if let Err(cause) = selectors.bind(key, None) {
                log::warn!("cannot forget the container {key}: {cause}; it keeps its policies");
            }
        }
    }
}
