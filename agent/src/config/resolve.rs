//! The settings in force: from the flags, then the config file, then the defaults.

use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_common::kind::{Kind, Kinds};
use agent_event::redact::Redaction;
use agent_event::watch::Pattern;
use agent_event::{Digests, EventName, ROUTINE_KINDS, default_events};
use agent_sinks::{Destination, Format, OutputArg, Spec};

use super::values::{RingSize, first_filled};
use super::{DEFAULT_STATE_DIR, Error, ListenAddress, Options, file, of_gate};
use crate::allowlist::Allowlist;
use crate::scope::Scope;
use crate::{containers, gate};

const DEFAULT_HEARTBEAT: Duration = Duration::from_secs(60);
const DEFAULT_ROOTKIT_INTERVAL: Duration = Duration::from_secs(15 * 60);

#[derive(Debug, PartialEq)]
pub struct Config {
    pub events: Kinds,
    /// The kinds whose routine events aren't written.
    pub thinned: Kinds,
    pub scope: Scope,
    pub rules: agent_rules::Options,
    pub policies: agent_policy::Options,
    pub degrade: bool,
    pub gate: gate::Options,
    pub fold_window: Duration,
    pub redactions: Vec<Redaction>,
    pub outputs: Vec<Spec>,
    pub spool_dir: PathBuf,
    pub format: Option<Format>,
    pub state_dir: PathBuf,
    pub ring_bytes: u32,
    pub metrics: Option<ListenAddress>,
    pub watch_open: Vec<Pattern>,
    pub watch_write: Vec<Pattern>,
    pub allowlist: Allowlist,
    pub rate_limit: Option<u32>,
    pub digests: Digests,
    /// Zero for none.
    pub heartbeat: Duration,
    pub rootkit_interval: Duration,
    pub containers: containers::Options,
    pub cluster: Option<agent_cluster::Options>,
    pub verbose: bool,
}

impl Config {
    /// Those of policies and of scans on access. No event need be on for them to name their process.
    pub fn alert_kinds(&self) -> Kinds {
        let kinds = [
            (Kind::Violation, self.has_policies()),
            (Kind::Malware, !self.gate.on_access.is_empty()),
        ];
        kinds.into_iter().filter(|&(_, is_on)| is_on).map(|(kind, _)| kind).collect()
    }

    pub fn has_policies(&self) -> bool {
        !self.policies.paths.is_empty() || self.cluster.is_some()
    }
}

impl Options {
    /// Fills in what these flags leave open from the config file, then from the defaults.
    pub fn resolve(self, file: Option<&Path>) -> Result<Config, Error> {
        let mut file: Self = file.map(file::read).transpose()?.unwrap_or_default();
        file.node = file.node.or_else(|| std::env::var("NODE_NAME").ok()?.parse().ok());
        let config = self.over(file)?;
        config.allowlist.warn_of_dead_entries();
        Ok(config)
    }

    pub(super) fn has_cluster(&self) -> bool {
        self.kubernetes || self.kubeconfig.is_some()
    }

    /// It does no I/O.
    pub(super) fn over(self, file: Self) -> Result<Config, Error> {
        let gate = of_gate::resolve(&self, &file);
        let has_cluster = self.has_cluster() || file.has_cluster();
        let events = first_filled([self.events, file.events]);
        let outputs = first_filled([self.output, file.output])
            .map_or(Ok(vec![Destination::Stdout.into()]), OutputArg::resolve)
            .map_err(Error::Output)?;
        let is_taken = |&kind: &Kind| outputs.iter().any(|output| output.takes().contains(kind));
        let state_dir = self.state_dir.or(file.state_dir).unwrap_or(DEFAULT_STATE_DIR.into());
        let watch_open = first_filled([self.watch_open, file.watch_open]).unwrap_or_default();
        let watch_write = first_filled([self.watch_write, file.watch_write]).unwrap_or_default();
        let watched = [(Kind::FileOpen, &watch_open), (Kind::FileWrite, &watch_write)];
        let implied = watched
            .iter()
            .filter(|(_, patterns)| !patterns.is_empty())
            .map(|&(kind, _)| kind)
            .collect();
        let named = events.unwrap_or(vec![EventName(default_events())]);
        let events = named.iter().fold(implied, |events: Kinds, name| events.union(name.0));
        let digests = self.hash.or(file.hash).unwrap_or_default();
        let scope = self.scope.or(file.scope).unwrap_or_default();
        let accept_partial = self.accept_partial || file.accept_partial;
        let kubeconfig = self.kubeconfig.or(file.kubeconfig);
        let node = has_cluster.then(|| self.node.or(file.node).ok_or(Error::NoNode)).transpose()?;
        Ok(Config {
            cluster: node.map(|node| agent_cluster::Options {
                kubeconfig,
                node: node.0,
                accept_partial,
            }),
            gate,
            rules: agent_rules::Options {
                paths: first_filled([self.rules, file.rules]).unwrap_or_default(),
                without_builtin: self.no_builtin_rules || file.no_builtin_rules,
                disabled: first_filled([self.disable_rule, file.disable_rule]).unwrap_or_default(),
                kill: first_filled([self.kill, file.kill]).unwrap_or_default(),
                respond: first_filled([self.respond, file.respond]).unwrap_or_default(),
                digests,
            },
            policies: agent_policy::Options {
                paths: first_filled([self.policy, file.policy]).unwrap_or_default(),
                accept_partial,
                has_cluster,
            },
            degrade: self.degrade || file.degrade,
            fold_window: self
                .fold
                .or(file.fold)
                .map_or(agent_rules::DEFAULT_FOLD_WINDOW, |window| window.0),
            redactions: Redaction::resolve(self.redact, file.redact),
            events: events.iter().filter(is_taken).collect(),
            thinned: ROUTINE_KINDS
                .iter()
                .filter(|&kind| named.iter().all(|it| !it.in_full().contains(kind)))
                .collect(),
            watch_open,
            watch_write,
            allowlist: Allowlist::new(
                first_filled([self.allow_exe, file.allow_exe]).unwrap_or_default(),
                first_filled([self.allow_command, file.allow_command]).unwrap_or_default(),
            ),
            metrics: self.metrics.or(file.metrics),
            rate_limit: self.rate_limit.or(file.rate_limit).map(|limit| limit.0),
            digests,
            heartbeat: self.heartbeat.or(file.heartbeat).map_or(DEFAULT_HEARTBEAT, |it| it.0),
            rootkit_interval: self
                .rootkit_interval
                .or(file.rootkit_interval)
                .map_or(DEFAULT_ROOTKIT_INTERVAL, |interval| interval.0),
            outputs,
            format: self.format.or(file.format),
            spool_dir: self
                .spool_dir
                .or(file.spool_dir)
                .unwrap_or(agent_sinks::default_spool_dir(&state_dir, DEFAULT_STATE_DIR.as_ref())),
            state_dir,
            ring_bytes: self.ring_size.or(file.ring_size).unwrap_or_else(|| usual_ring(&scope)).0,
            containers: containers::Options {
                roots: first_filled([self.runtime_root, file.runtime_root]).unwrap_or_default(),
                cri_sockets: first_filled([self.cri_socket, file.cri_socket]).unwrap_or_default(),
                kubelet: self.kubelet_url.or(file.kubelet_url),
                pod_info: self.pod_info.or(file.pod_info),
                is_sidecar: scope == Scope::Pod,
            }
            .with_defaults(),
            scope,
            verbose: self.verbose || file.verbose,
        })
    }
}

/// A narrower scope has the events of one workload, however large the machine.
fn usual_ring(scope: &Scope) -> RingSize {
    // The online ones, since a small virtual machine may have room for hundreds more.
    // SAFETY: it takes no pointer. Unlike `available_parallelism`, it ignores the agent's own limits.
    let cpus = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
    RingSize::for_cpus(if *scope == Scope::Host { cpus.try_into().unwrap_or(1) } else { 1 })
}
