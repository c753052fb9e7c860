//! The settings of `agent run`. One struct holds the flags and the config file's keys, so that
//! each flag has its key.

mod file;
#[cfg(test)]
pub mod fuzz;
mod listen_address;
mod of_gate;
mod resolve;
#[cfg(test)]
mod tests;
mod values;

use std::path::PathBuf;

use agent_base::values::{Count, Interval, Size};
use agent_event::redact::Redaction;
use agent_event::response::Trigger;
use agent_event::watch::Pattern;
use agent_event::{Digests, EventName, events_help};
use agent_sinks::{Format, OutputArg};
use serde::Deserialize;

pub use self::file::Error;
pub use self::listen_address::ListenAddress;
pub use self::resolve::Config;
pub use self::values::TimeOrOff;
use self::values::{NodeName, RingSize, comma_list, keyword, list, parsed};
use crate::allowlist::{CommandLine, Executable};
use crate::containers::{KubeletUrl, Root};
use crate::gate::{Fallback, OnAccessAction};
use crate::scope::Scope;

pub const DEFAULT_STATE_DIR: &str = "/run/agent";

#[derive(Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    #[arg(skip)]
    #[serde(deserialize_with = "parsed")]
    version: Option<Count>,

    #[arg(long, value_name = "KIND,...", value_delimiter = ',', help = events_help())]
    #[serde(deserialize_with = "comma_list")]
    events: Vec<EventName>,

    /// What to watch and hold to policies: `host`, the agent's own `pod`, or `cgroup:PATH` and all below it [default: host]
    #[arg(long)]
    #[serde(deserialize_with = "parsed")]
    scope: Option<Scope>,

    /// A Sigma rule file, or a folder of them. Repeat it for several. Changes apply at once
    #[arg(long, value_name = "PATH")]
    #[serde(deserialize_with = "list")]
    rules: Vec<PathBuf>,

    /// Leave the built-in rules out
    #[arg(long)]
    #[serde(alias = "no_builtin_rules")]
    no_builtin_rules: bool,

    /// Turn off the rule with this id, name or title
    #[arg(long, value_name = "RULE")]
    #[serde(alias = "disable_rule", deserialize_with = "list")]
    disable_rule: Vec<String>,

    /// Kill the process that fires the rule with this id, name or title
    #[arg(long, value_name = "RULE")]
    #[serde(deserialize_with = "list")]
    kill: Vec<String>,

    /// When that rule fires, kill, freeze or isolate its process, or with :session, :container or :cgroup, that
    #[arg(long, value_name = "RULE=ACTION")]
    #[serde(deserialize_with = "list")]
    respond: Vec<Trigger>,

    /// Fold repeats of an alert within this time into a count, or `off` [default: 60s]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "parsed")]
    fold: Option<TimeOrOff>,

    /// A policy file, or a folder of them. Repeat it for several. Changes apply at once, and policies stay in force until `agent unload`
    #[arg(long, value_name = "PATH")]
    #[serde(deserialize_with = "list")]
    policy: Vec<PathBuf>,

    /// Load policies without the parts that can't be honoured, and only warn of those
    #[arg(long)]
    #[serde(alias = "accept_partial")]
    accept_partial: bool,

    /// Start even where policies can't deny for certain or can't be pinned. They then deny at best effort, or only audit
    #[arg(long)]
    degrade: bool,

    /// A certificate, a signed manifest, a revocation list, or a folder of them, for policies with `require-signed`. Changes apply at once
    #[arg(long, value_name = "PATH")]
    #[serde(deserialize_with = "list")]
    trust: Vec<PathBuf>,

    /// Also accept a signature in a .text_sig section, though it covers only .text
    #[arg(long)]
    #[serde(alias = "accept_text_sig")]
    accept_text_sig: bool,

    /// Let a policy refuse unsigned code on the whole host
    #[arg(long)]
    #[serde(alias = "require_signed_host")]
    require_signed_host: bool,

    /// A YARA or ClamAV file, or a folder of them, for --on-access and --scan. Changes apply at once
    #[arg(long, value_name = "PATH")]
    #[serde(deserialize_with = "list")]
    signatures: Vec<PathBuf>,

    /// Scan the files under this path, in every mount namespace, when they are opened or run
    #[arg(long, value_name = "PATH")]
    #[serde(alias = "on_access", deserialize_with = "list")]
    on_access: Vec<PathBuf>,

    /// What to do about a find on access [default: deny]
    #[arg(long, value_name = "ACTION")]
    #[serde(alias = "on_access_action", deserialize_with = "keyword")]
    on_access_action: Option<OnAccessAction>,

    /// After this, a scan is late. With the default `allow`, a user's open then waits on [default: 5s]
    #[arg(long, value_name = "TIME")]
    #[serde(alias = "gate_timeout", deserialize_with = "parsed")]
    gate_timeout: Option<Interval>,

    /// What to do about a watched file that can't be scanned [default: allow]
    #[arg(long, value_name = "VERDICT")]
    #[serde(alias = "gate_default", deserialize_with = "keyword")]
    gate_default: Option<Fallback>,

    /// Scan the files under this path at the start and then at intervals, at idle priority
    #[arg(long, value_name = "PATH")]
    #[serde(deserialize_with = "list")]
    scan: Vec<PathBuf>,

    /// The time between those scans [default: 24h]
    #[arg(long, value_name = "TIME")]
    #[serde(alias = "scan_interval", deserialize_with = "parsed")]
    scan_interval: Option<Interval>,

    /// Give YARA rules this external variable
    #[arg(long, value_name = "NAME=VALUE")]
    #[serde(deserialize_with = "list")]
    define: Vec<agent_scan::Definition>,

    /// Skip larger files [default: no limit]
    #[arg(long, value_name = "SIZE")]
    #[serde(alias = "scan_max_size", deserialize_with = "parsed")]
    scan_max_size: Option<Size>,

    /// Move what --on-access or --scan finds into the quarantine
    #[arg(long)]
    quarantine: bool,

    /// Where quarantined files are kept [default: /var/lib/agent/quarantine]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "quarantine_dir")]
    quarantine_dir: Option<PathBuf>,

    /// What to hide in arguments: `secrets` for the usual ones, `none` to show those, or also a regular expression [default: secrets]
    #[arg(long, value_name = "WHAT", allow_hyphen_values = true)]
    #[serde(deserialize_with = "list")]
    redact: Vec<Redaction>,

    /// Where events go: `stdout`, `file:PATH`, or a syslog://, http://, https:// or kafka:// URL. Settings go before it, as in 'alerts=high rotate=100M file:PATH'. Repeat it for several [default: stdout]
    #[arg(long, value_name = "SINK")]
    #[serde(deserialize_with = "OutputArg::list")]
    output: Vec<OutputArg>,

    /// Where network sinks keep what they have yet to send [default: /var/lib/agent/spool, or one beside it for another --state-dir]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "spool_dir")]
    spool_dir: Option<PathBuf>,

    /// How events are written [default: text on a terminal, else json]
    #[arg(long)]
    #[serde(deserialize_with = "keyword")]
    format: Option<Format>,

    /// The folder for this instance's socket and lock [default: /run/agent]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "state_dir")]
    state_dir: Option<PathBuf>,

    /// Serve /metrics, /healthz and /readyz on this port of loopback, or on IP:PORT
    #[arg(long, value_name = "ADDRESS")]
    #[serde(deserialize_with = "parsed")]
    metrics: Option<ListenAddress>,

    /// The size of the kernel's event buffer, a power of two [default: 8M, and up to 64M on a large host]
    #[arg(long, value_name = "SIZE")]
    #[serde(alias = "ring_size", deserialize_with = "parsed")]
    ring_size: Option<RingSize>,

    /// Report opens only of paths that match, such as '/etc/shadow' or '**/.ssh/**'. Turns file_open on
    #[arg(long, value_name = "PATTERN")]
    #[serde(alias = "watch_open", deserialize_with = "list")]
    watch_open: Vec<Pattern>,

    /// Report writes only to paths that match. Turns file_write on
    #[arg(long, value_name = "PATTERN")]
    #[serde(alias = "watch_write", deserialize_with = "list")]
    watch_write: Vec<Pattern>,

    /// Report nothing of processes that run this executable
    #[arg(long, value_name = "PATH")]
    #[serde(alias = "allow_exe", deserialize_with = "list")]
    allow_exe: Vec<Executable>,

    /// Report nothing of processes with exactly this command line, quoted as in a shell
    #[arg(long, value_name = "LINE")]
    #[serde(alias = "allow_command", deserialize_with = "list")]
    allow_command: Vec<CommandLine>,

    /// The most events a second from one process, apart from execs and their like [default: no limit]
    #[arg(long, value_name = "EVENTS")]
    #[serde(alias = "rate_limit", deserialize_with = "parsed")]
    rate_limit: Option<Count>,

    /// The digests of programs and modules; md5 adds to sha256 [default: sha256]
    #[arg(long)]
    #[serde(deserialize_with = "keyword")]
    hash: Option<Digests>,

    /// The time between the heartbeats that network outputs get, or `off` [default: 60s]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "parsed")]
    heartbeat: Option<TimeOrOff>,

    /// The time between rootkit checks [default: 15m]
    #[arg(long, value_name = "TIME")]
    #[serde(alias = "rootkit_interval", deserialize_with = "parsed")]
    rootkit_interval: Option<Interval>,

    /// Take this node's pods and the cluster's policies from the Kubernetes API server, as the pod's service account
    #[arg(long)]
    kubernetes: bool,

    /// Reach the API server as this file says. Turns --kubernetes on
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// This node's name in Kubernetes [default: $NODE_NAME]
    #[arg(long, value_name = "NAME")]
    #[serde(deserialize_with = "parsed")]
    node: Option<NodeName>,

    /// Where docker, containerd, cri-o or podman keeps its state, in place of its usual folder
    #[arg(long, value_name = "RUNTIME=DIR")]
    #[serde(alias = "runtime_root", deserialize_with = "list")]
    runtime_root: Vec<Root>,

    /// A CRI socket to ask for pod labels, or `none` [default: those of containerd, k3s, CRI-O and cri-dockerd]
    #[arg(long, value_name = "PATH")]
    #[serde(alias = "cri_socket", deserialize_with = "list")]
    cri_socket: Vec<PathBuf>,

    /// The kubelet's read-only port, to ask for pod labels, as in http://127.0.0.1:10255
    #[arg(long, value_name = "URL")]
    #[serde(alias = "kubelet_url", deserialize_with = "parsed")]
    kubelet_url: Option<KubeletUrl>,

    /// A downward-API volume with the `namespace`, `name` and `labels` of the agent's own pod
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "pod_info")]
    pod_info: Option<PathBuf>,

    /// Also print debug messages, from the kernel programs too
    #[arg(long)]
    verbose: bool,
}

impl Options {
    pub fn with_state_dir(state_dir: Option<PathBuf>) -> Self {
        Self { state_dir, ..Self::default() }
    }

    pub fn with_rules(
        rules: Vec<PathBuf>,
        no_builtin_rules: bool,
        disable_rule: Vec<String>,
        redact: Vec<Redaction>,
    ) -> Self {
        Self { rules, no_builtin_rules, disable_rule, redact, ..Self::default() }
    }
}
