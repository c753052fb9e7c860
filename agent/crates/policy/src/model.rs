//! A policy after parsing, whichever format it was written in.

use std::ops::RangeInclusive;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Duration;

use agent_base::diagnostics::Place;
use agent_common::access::{Feature, MountOperation, Transport};
use ipnet::IpNet;

use crate::builtin::RUNTIME_DEFAULT;
use crate::glob::{self, Glob};
use crate::peers::{Endpoint, Peers};
use crate::selector::Selector;

/// The rules for one set of workloads.
#[derive(Clone, Debug)]
pub struct Policy {
    /// The name in alerts. No two policies share one.
    pub name: String,
    /// The file and the line that define it.
    pub place: Place,
    /// The workloads that it applies to.
    pub select: Selector,
    /// Whether it lists what is forbidden or what is allowed.
    pub mode: Mode,
    /// The action on anything that is not in `allowed`. Each of `rules` has its own.
    pub action: Action,
    /// What is forbidden, with the built-in rules and those of the mode expanded.
    pub rules: Vec<Rule>,
    /// The allow-list, in the modes defense-in-depth and behavior-modeling.
    pub allowed: Vec<Rule>,
    /// Whether mounts in a user namespace are allowed, although they can give a protected file a
    /// new path.
    pub allows_rootless_mounts: bool,
    /// How long behavior-modeling records.
    pub duration: Option<Duration>,
}

impl Policy {
    /// Whether the rule keeps all that the policy selects from tampering with the agent. On a whole
    /// host, `runtime-default` keeps only containers from it, so that an operator can stop the agent.
    pub(crate) fn shields_agent_by(&self, rule: &Rule) -> bool {
        rule.target == Target::Feature(Feature::TamperWithAgent)
            && !(self.select == Selector::Host && rule.name == RUNTIME_DEFAULT)
    }

    /// Extends each rule against tampering with the agent to the control socket at this resolved
    /// path, which no policy's file can know.
    pub fn shield_socket(&mut self, socket: &Path) {
        let Ok(path) = glob::escaped(socket.as_os_str().as_bytes()).parse::<Glob>() else { return };
        let targets = [
            Target::UnixPath { path: path.clone() },
            Target::File { path, access: vec![Access::Write] },
        ];
        let rules = self.rules.iter().filter(|rule| self.shields_agent_by(rule));
        let added =
            rules.flat_map(|rule| targets.clone().map(|target| Rule { target, ..rule.clone() }));
        self.rules.extend(Vec::from_iter(added));
    }

    /// Whether it may allow something that an `earlier` version of it denied or audited.
    pub fn is_weaker_than(&self, earlier: &Self) -> bool {
        let keeps = |old: &Rule| {
            let is_same = |it: &&Rule| {
                it.target.is_written_like(&old.target) && it.executables == old.executables
            };
            self.rules.iter().filter(is_same).any(|it| it.action >= old.action)
        };
        let has_allow_list = earlier.mode == Mode::DefenseInDepth;
        let widens = self.mode != earlier.mode
            || self.action < earlier.action
            || !self.allowed.iter().all(|it| earlier.allowed.contains(it));
        self.select != earlier.select
            || (self.allows_rootless_mounts && !earlier.allows_rootless_mounts)
            || !earlier.rules.iter().all(keeps)
            || (has_allow_list && widens)
    }

    /// The Services and pods that its rules name, each with the list for their addresses.
    pub fn peers_mut(&mut self) -> impl Iterator<Item = (&Peers, &mut Vec<Endpoint>)> {
        self.rules.iter_mut().filter_map(|rule| match &mut rule.target {
            Target::Peers { peers, endpoints, .. } => Some((&*peers, endpoints)),
            _ => None,
        })
    }

    /// Whether the policy can refuse anything, rather than only audit.
    pub fn denies(&self) -> bool {
        self.rules.iter().any(|rule| rule.action == Action::Deny)
            || (self.mode == Mode::DefenseInDepth && self.action == Action::Deny)
    }

    /// The action on unsigned code, or `None` if the policy doesn't require signatures.
    pub fn on_unsigned_code(&self) -> Option<Action> {
        self.rules
            .iter()
            .find(|it| matches!(it.target, Target::Unsigned { .. }))
            .map(|it| it.action)
    }
}

/// A policy's mode. The names are vArmor's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// Has no rules of its own.
    AlwaysAllow,
    /// Forbids what container runtimes forbid by default.
    RuntimeDefault,
    /// Forbids what its rules name, and also the runtimes' defaults unless it is `privileged`.
    EnhanceProtect,
    /// Audits everything that is not on its allow-list, so that a policy can be learnt.
    BehaviorModeling,
    /// Forbids everything that is not on its allow-list.
    DefenseInDepth,
}

/// What happens on a violation. The stricter action compares greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    /// Allow the operation, and raise an alert.
    Audit,
    /// Refuse the operation, and raise an alert.
    Deny,
}

/// One thing that a policy forbids or allows.
#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The name in alerts: a built-in rule's, the rule's own `name`, or a summary such as `files:
    /// /srv/**`.
    pub name: String,
    /// What happens on a match, if the rule forbids.
    pub action: Action,
    /// The rule applies only to processes that run one of these. If this is empty, it applies to
    /// all.
    pub executables: Vec<Glob>,
    /// The operation that the rule is about.
    pub target: Target,
}

/// An operation, and the objects of it that a rule covers. An empty list means any, unless its
/// field says otherwise.
#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    /// Access to files.
    File {
        /// The files' resolved paths.
        path: Glob,
        /// Never empty.
        access: Vec<Access>,
    },
    /// Running a program.
    Exec {
        /// The program's resolved path.
        path: Glob,
    },
    /// Creating a socket.
    Socket {
        /// `AF_*` numbers.
        families: Vec<u8>,
        /// `SOCK_*` numbers.
        types: Vec<u8>,
        /// `IPPROTO_*` numbers, which apply only to IPv4 and IPv6.
        protocols: Vec<u8>,
    },
    /// Using an IP address.
    Address {
        /// Whether this is about binding a local address, rather than reaching a remote one.
        is_bind: bool,
        /// The networks. An IPv6 one covers IPv4 only if it lies within `::ffff:0:0/96`.
        blocks: Vec<IpNet>,
        /// The ranges of ports.
        ports: Vec<RangeInclusive<u16>>,
        /// The transport protocols, such as TCP.
        transports: Vec<Transport>,
    },
    /// Reaching Services or pods of the cluster.
    Peers {
        /// Which ones.
        peers: Peers,
        /// The ranges of ports, for an endpoint that has none of its own.
        ports: Vec<RangeInclusive<u16>>,
        /// Where they are now. The rule covers nothing until the agent has filled this in.
        endpoints: Vec<Endpoint>,
    },
    /// Reaching an address of the workload's own network namespace, other than loopback.
    OwnAddress {
        /// The ranges of ports.
        ports: Vec<RangeInclusive<u16>>,
    },
    /// Connecting or sending to a Unix socket with a path.
    UnixPath {
        /// The path that the server bound.
        path: Glob,
    },
    /// Connecting or sending to an abstract Unix socket.
    UnixName {
        /// A pattern for the name, without its `@`. `*` and `?` also match a slash.
        name: String,
    },
    /// Using one of these capabilities, given by number. Never empty.
    Capabilities(Vec<u8>),
    /// Tracing or inspecting a process.
    Ptrace {
        /// Never empty.
        access: Vec<PtraceAccess>,
        /// Whether the rule also applies between two processes of the workload.
        is_strict: bool,
    },
    /// Changing mounts.
    Mount {
        /// Never empty.
        operations: Vec<MountOperation>,
        /// Patterns for the filesystem's type, with `*` and `?`.
        filesystems: Vec<String>,
        /// The mount point.
        target: Option<Glob>,
        /// `MS_*` bits. The rule matches if one of these is set, or one of `clear_flags` is clear.
        set_flags: u32,
        /// `MS_*` bits. If both masks are zero, the flags don't matter.
        clear_flags: u32,
    },
    /// Using a kernel feature, such as user namespaces.
    Feature(Feature),
    /// Running or mapping code that no trusted key has signed.
    Unsigned {
        /// The code's path, or `None` for any.
        path: Option<Glob>,
    },
    /// Running or mapping code that isn't in the container's image.
    Drift,
}

impl Target {
    /// Whether they are equal, but for the addresses that peers have at the moment.
    fn is_written_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Peers { peers, ports, .. }, Self::Peers { peers: others, ports: same, .. }) => {
                peers == others && ports == same
            }
            _ => self == other,
        }
    }
}

/// A way of using a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Access {
    /// Opening it for reading.
    Read,
    /// Writing or appending to it, or changing its name, size, attributes or permissions.
    Write,
    /// Only adding to its end.
    Append,
}

/// A side and a mode of the kernel's ptrace access check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PtraceAccess {
    /// Attaching to another process.
    Trace,
    /// Reading another process's state, as through `/proc`.
    Read,
    /// Being attached to by another process.
    TracedBy,
    /// Having its state read by another process.
    ReadBy,
}
