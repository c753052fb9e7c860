//! Chooses which objects' policies a node takes. Each object stands or falls alone, and a namespace
//! that asks for too much loses only its own.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use agent_base::Problem;
use agent_policy::MAX_POLICIES;
use agent_policy::compile::{self, CompileOptions};
use agent_policy::model::Policy;
use agent_policy::peers::Peers;
use agent_policy::selector::Selector;
use jiff::Timestamp;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::objects::MAX_NAMESPACE_BYTES;
use crate::peers::MAX_ENDPOINTS;
use crate::snapshot::{Object, Snapshot, Version};

/// What one namespace may have.
const QUOTA: Usage = Usage { policies: 256, rules: 30_000, peers: 32, compiled_bytes: 4 << 20 };

/// Says why this node can't enforce a policy.
pub type Check<'a> = &'a dyn Fn(&Policy) -> Result<(), Problem>;

/// The outcome of one choice of policies.
#[derive(Default)]
pub struct Plan {
    /// Of the admitted objects' versions. Empty if there are none.
    pub digest: String,
    /// Changes with the addresses of the peers, while the agent runs.
    pub addresses: u64,
    /// False if the cluster's policies weren't known yet, so that earlier ones must stay in force.
    pub is_whole: bool,
    /// By uid. An object is in both if an earlier version holds.
    pub(crate) admitted: BTreeMap<String, Admitted>,
    pub(crate) refused: BTreeMap<String, Refusal>,
    pub(crate) peers: BTreeSet<Peers>,
    /// Each policy of a file that lacks the addresses of some peers.
    pub(crate) unknown_to_files: Vec<(String, Peers)>,
    /// Whether some were refused because all together were too large.
    pub(crate) is_crowded: bool,
}

impl Plan {
    /// Whether some policy lacks the addresses of its peers.
    pub fn is_waiting(&self) -> bool {
        !self.unknown_to_files.is_empty() || self.refused.values().any(|it| it.is_waiting)
    }
}

pub(crate) struct Admitted {
    pub version: Version,
    pub select: Selector,
    pub denies: bool,
}

pub(crate) struct Refusal {
    /// As in `RuntimePolicy shop/web`.
    pub object: String,
    pub generation: i64,
    pub reason: String,
    /// `None` if the object can't be read, which is then so on every node.
    pub select: Option<Selector>,
    /// Whether it only lacks the addresses of its peers.
    pub is_waiting: bool,
    /// Whether the cause is this node's kernel, files or room, so that another node may take it.
    pub is_local: bool,
}

#[derive(Clone, Copy, Default)]
struct Usage {
    policies: usize,
    rules: usize,
    peers: usize,
    compiled_bytes: usize,
}

struct Candidate<'a> {
    uid: &'a str,
    object: &'a Object,
    version: &'a Version,
    policy: Policy,
    /// What its namespace uses up to and including it. Zero for a cluster-wide one.
    share: usize,
}

/// Remembers what is slow to find out: the size of each policy, compiled alone, or why it doesn't
/// compile.
#[derive(Default)]
pub struct Admission {
    hasher: RandomState,
    sizes: BTreeMap<u64, Result<usize, String>>,
}

struct Round<'a> {
    admission: &'a mut Admission,
    earlier_sizes: BTreeMap<u64, Result<usize, String>>,
    snapshot: &'a Snapshot,
    accept_partial: bool,
    check: Check<'a>,
    files: &'a [Policy],
    names: HashSet<String>,
    usages: BTreeMap<&'a str, Usage>,
    plan: Plan,
}

impl Admission {
    pub fn plan<T>(
        &mut self,
        snapshot: &Snapshot,
        (files, accept_partial): (&[Policy], bool),
        check: Check,
        compile: impl Fn(Vec<Policy>) -> Result<T, compile::Error>,
    ) -> Result<(Plan, T), compile::Error> {
        let mut round = Round {
            earlier_sizes: std::mem::take(&mut self.sizes),
            admission: self,
            snapshot,
            accept_partial,
            check,
            files,
            names: HashSet::new(),
            usages: BTreeMap::new(),
            plan: Plan { is_whole: snapshot.is_whole, ..Plan::default() },
        };
        let mut files = files.to_vec();
        for policy in &mut files {
            let unknown = round.fill_in(policy).err().map(|peers| (policy.name.clone(), peers));
            round.plan.unknown_to_files.extend(unknown);
        }
        let mut candidates = round.candidates();
        round.crowd_out(&mut candidates, MAX_POLICIES.saturating_sub(files.len()));
        let compiled = loop {
            let of_objects = candidates.iter().map(|it| it.policy.clone());
            let error = match compile(files.iter().cloned().chain(of_objects).collect()) {
                Ok(compiled) => break compiled,
                Err(error) if candidates.is_empty() => return Err(error),
                Err(error) => error,
            };
            match candidates.iter().position(|it| it.policy.place == error.place) {
                Some(index) if !error.is_full => round.drop(candidates.remove(index), error.text),
                _ => {
                    let kept = candidates.len() * 7 / 8;
                    round.crowd_out(&mut candidates, kept);
                }
            }
        };
        Ok((round.finish(candidates, &mut files), compiled))
    }
}

impl<'a> Round<'a> {
    /// In the order in which they get room: cluster-wide ones, then those of namespaces with pods
    /// here, and among those, the ones that take the least of their namespace's first.
    fn candidates(&mut self) -> Vec<Candidate<'a>> {
        let mut objects = Vec::from_iter(&self.snapshot.objects);
        objects.sort_by_key(|&(uid, object)| (object.created, uid));
        let mut candidates = Vec::new();
        for (uid, object) in objects {
            let mut consider = |version| self.consider(uid, object, version);
            match consider(&object.current) {
                Ok(candidate) => candidates.push(candidate),
                Err(refusal) => {
                    let earlier = object.earlier.iter().filter(|it| **it != object.current);
                    candidates.extend(earlier.filter_map(|it| consider(it).ok()));
                    self.plan.refused.insert(uid.clone(), *refusal);
                }
            }
        }
        let local =
            HashSet::<_>::from_iter(self.snapshot.pods.values().map(|it| &it.pod.namespace));
        let is_remote = |it: &Candidate| it.object.namespace.iter().any(|it| !local.contains(it));
        candidates.sort_by_key(|it| (is_remote(it), it.share));
        candidates
    }

    fn consider(
        &mut self,
        uid: &'a str,
        object: &'a Object,
        version: &'a Version,
    ) -> Result<Candidate<'a>, Box<Refusal>> {
        let unreadable = |reason| Box::new(Refusal::of(object, version, reason, None));
        let namespace = object.namespace.as_deref();
        let mut usage = namespace.and_then(|it| self.usages.get(it)).copied().unwrap_or_default();
        usage.policies += 1;
        // Each limit is checked before the work that it limits.
        let within_quota = |usage: Usage| namespace.map_or(Ok(()), |_| usage.check());
        within_quota(usage).map_err(unreadable)?;
        let mut policy = self.parse(object, version).map_err(unreadable)?;
        let select = policy.select.clone();
        let refusal = |reason| Box::new(Refusal::of(object, version, reason, Some(select.clone())));
        let local = |reason| Box::new(Refusal { is_local: true, ..*refusal(reason) });
        if self.files.iter().any(|it| it.name == policy.name) {
            return Err(local("a file has a policy of this name; rename one".into()));
        }
        if self.names.contains(&policy.name) {
            return Err(refusal("an older object has a policy of this name; rename one".into()));
        }
        (self.check)(&policy).map_err(|problem| local(problem.to_string()))?;
        usage.rules += policy.rules.len() + policy.allowed.len();
        usage.peers += BTreeSet::from_iter(policy.peers_mut().map(|it| it.0)).len();
        within_quota(usage).map_err(refusal)?;
        // From here on it costs work, so it counts even if it is refused.
        self.usages.extend(namespace.map(|it| (it, usage)));
        self.fill_in(&mut policy).map_err(|peers| match self.snapshot.endpoints(&peers) {
            Some(_) => refusal(format!(
                "{peers} have over {MAX_ENDPOINTS} addresses; write a CIDR instead"
            )),
            None => {
                let reason = format!(
                    "the addresses of {peers} aren't known yet; if that lasts, see `agent status`"
                );
                Box::new(Refusal { is_waiting: true, ..*refusal(reason) })
            }
        })?;
        usage.compiled_bytes += self.size(uid, version, &mut policy).map_err(refusal)?;
        within_quota(usage).map_err(refusal)?;
        self.usages.extend(namespace.map(|it| (it, usage)));
        self.names.insert(policy.name.clone());
        let share = namespace.map_or(0, |_| usage.compiled_bytes);
        Ok(Candidate { uid, object, version, policy, share })
    }

    fn parse(&self, object: &Object, version: &Version) -> Result<Policy, String> {
        let spec = version.spec.as_deref().and_then(|it| serde_json::from_str::<Value>(it).ok());
        let spec = spec.ok_or_else(|| {
            let limit = MAX_NAMESPACE_BYTES >> 20;
            format!("its namespace's policies are over the limit of {limit} MiB; delete some, and then edit this one")
        })?;
        let whole = json!({
            "apiVersion": object.kind.api_version(), "kind": object.kind.name(),
            "metadata": {"name": object.name, "namespace": object.namespace},
            // `kubectl` leaves out an empty one.
            "spec": if spec.is_null() { json!({}) } else { spec },
        });
        let mut policy = agent_policy::parse_object(&whole, &label(object), self.accept_partial)
            .map_err(|errors| errors[..errors.len().min(3)].join(". "))?;
        let age = u64::try_from(Timestamp::now().as_second() - version.seen).unwrap_or(0);
        policy.duration = policy.duration.map(|it| it.saturating_sub(Duration::from_secs(age)));
        Ok(policy)
    }

    /// Gives its peers their addresses. The error is one whose addresses are unknown, or too many.
    fn fill_in(&mut self, policy: &mut Policy) -> Result<(), Peers> {
        let mut outcome = Ok(());
        for (peers, endpoints) in policy.peers_mut() {
            self.plan.peers.insert(peers.clone());
            match self.snapshot.endpoints(peers).filter(|it| it.len() <= MAX_ENDPOINTS) {
                Some(known) => endpoints.clone_from(known),
                None => outcome = Err(peers.clone()),
            }
        }
        outcome
    }

    fn size(&mut self, uid: &str, version: &Version, policy: &mut Policy) -> Result<usize, String> {
        let endpoints = Vec::from_iter(policy.peers_mut().map(|it| it.1));
        let key = self.admission.hasher.hash_one((uid, version.generation, endpoints));
        let size = self.earlier_sizes.remove(&key).unwrap_or_else(|| {
            let compiled =
                compile::compile(std::slice::from_ref(policy), &CompileOptions::default());
            compiled.map(|it| size_of_val(&*it.table)).map_err(|error| error.text)
        });
        self.admission.sizes.entry(key).or_insert(size).clone()
    }

    fn drop(&mut self, Candidate { uid, object, version, policy, .. }: Candidate, reason: String) {
        let refusal = Refusal::of(object, version, reason, Some(policy.select));
        let refusal = Refusal { is_local: true, ..refusal };
        self.plan.refused.entry(uid.into()).or_insert(refusal);
    }

    fn crowd_out(&mut self, candidates: &mut Vec<Candidate>, kept: usize) {
        for candidate in candidates.split_off(kept.min(candidates.len())) {
            self.plan.is_crowded = true;
            let reason = "the node is full, and this namespace has more than its share; merge or delete some of its policies";
            self.drop(candidate, reason.into());
        }
    }

    fn finish(mut self, mut candidates: Vec<Candidate>, files: &mut [Policy]) -> Plan {
        candidates.sort_by_key(|it| it.uid);
        let all = files.iter_mut().chain(candidates.iter_mut().map(|it| &mut it.policy));
        let endpoints = Vec::from_iter(all.flat_map(|policy| policy.peers_mut().map(|it| it.1)));
        self.plan.addresses = self.admission.hasher.hash_one(endpoints);
        let mut digest = Sha256::new();
        for Candidate { uid, version, policy, .. } in candidates {
            digest.update(format!("{uid} {}\n", version.generation));
            let (version, denies) = (version.clone(), policy.denies());
            self.plan
                .admitted
                .insert(uid.into(), Admitted { version, denies, select: policy.select });
        }
        if !self.plan.admitted.is_empty() {
            self.plan.digest = const_hex::encode(digest.finalize());
        }
        self.plan
    }
}

fn label(object: &Object) -> String {
    format!("{} {}", object.kind.name(), object.full_name())
}

impl Refusal {
    fn of(object: &Object, version: &Version, reason: String, select: Option<Selector>) -> Self {
        let (object, generation) = (label(object), version.generation);
        let reason = format!("{reason:.600}");
        Self { object, generation, reason, select, is_waiting: false, is_local: false }
    }
}

impl Usage {
    fn check(self) -> Result<(), String> {
        let limit = match self {
            _ if self.policies > QUOTA.policies => format!("{} policies", QUOTA.policies),
            _ if self.rules > QUOTA.rules => format!("{} rules", QUOTA.rules),
            _ if self.peers > QUOTA.peers => format!("{} choices of Services or pods", QUOTA.peers),
            _ if self.compiled_bytes > QUOTA.compiled_bytes => {
                format!("{} MiB, compiled", QUOTA.compiled_bytes >> 20)
            }
            _ => return Ok(()),
        };
        Err(format!(
            "with it, its namespace is over the limit of {limit}; merge or delete some of its policies"
        ))
    }
}

#[cfg(test)]
mod tests;
