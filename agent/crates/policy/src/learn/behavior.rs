//! What a workload did, gathered from its alerts.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::ops::RangeInclusive;

use agent_common::access::{Feature, MountOperation, Transport};
use agent_event::names::CAPABILITIES;
use agent_event::{UNLISTED, until_nul};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use serde_json::Value;

use crate::glob;
use crate::keywords::normalized;
use crate::model::{Access, Action, Mode, PtraceAccess};
use crate::sections::MAX_NAME_BYTES;

/// The kernel's default range of ephemeral ports.
pub const EPHEMERAL: RangeInclusive<u16> = 32768..=60999;

pub type Bytes = Vec<u8>;

#[derive(Default)]
pub struct Behavior {
    /// If set, alerts of other policies are ignored.
    wanted: Option<String>,
    pub policies: BTreeSet<String>,
    pub alerts: usize,
    /// How many of `alerts` were denials.
    pub denials: usize,
    /// Allow-list policies whose alerts were ignored, because the operator didn't name one.
    pub ignored_policies: BTreeSet<String>,
    /// Alerts of rules that forbid, which are not learnt from.
    pub forbidden: usize,
    /// Accesses that no rule can express, such as one with a truncated path.
    pub unusable: usize,
    pub loss_summaries: usize,
    pub pids: BTreeSet<u64>,
    pub files: BTreeMap<Bytes, BTreeSet<Access>>,
    /// The paths that the workload created.
    pub created: BTreeSet<Bytes>,
    /// The paths that the workload removed or renamed.
    pub removed: BTreeSet<Bytes>,
    pub programs: BTreeSet<Bytes>,
    /// Family, type and, where it tells sockets apart, protocol.
    pub sockets: BTreeSet<(u8, u8, Option<u8>)>,
    /// The ports used, by whether it was a bind, the address and the transport. `None` is any
    /// ephemeral port.
    pub addresses: BTreeMap<(bool, IpAddr, Option<Transport>), BTreeSet<Option<u16>>>,
    /// Unix socket addresses. An abstract name starts with `@`.
    pub unix: BTreeSet<Bytes>,
    pub capabilities: BTreeSet<&'static str>,
    pub ptrace: BTreeSet<PtraceAccess>,
    /// Mount operations, with the filesystem's type and the mount point where those are known.
    pub mounts: BTreeSet<(MountOperation, Option<Bytes>, Option<Bytes>)>,
    pub features: BTreeSet<&'static str>,
}

/// A field's exact bytes, or `None` if it is missing or truncated.
fn bytes(object: &Value, key: &str) -> Option<Bytes> {
    if object[format!("{key}_truncated")] == true {
        return None;
    }
    match object[format!("{key}_base64")].as_str() {
        Some(encoded) => BASE64.decode(encoded).ok(),
        None => object[key].as_str().filter(|it| !it.is_empty()).map(Bytes::from),
    }
}

fn is_resolved(path: &[u8]) -> bool {
    let is_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..");
    let has_names = |rest: &[u8]| rest.is_empty() || rest.split(|&it| it == b'/').all(is_name);
    path.strip_prefix(b"/").is_some_and(has_names) && fits(path, glob::MAX_BYTES)
}

/// Whether a policy can express `text`. One name that it can't must not make the whole learnt
/// policy invalid.
fn fits(text: &[u8], most_bytes: usize) -> bool {
    !text.contains(&0) && glob::escaped(text).len() <= most_bytes
}

fn path(event: &Value, key: &str) -> Option<Bytes> {
    bytes(&event["file"], key)
        .filter(|it| is_resolved(it) && event["violation"]["unresolved"] != true)
}

impl Behavior {
    pub fn new(wanted: Option<String>) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub fn add(&mut self, event: &Value) {
        // One that has only skipped calls is about other hooks than the policies'.
        let has_losses = event["lost"].as_object().is_some_and(|it| !it.is_empty());
        self.loss_summaries += usize::from(event["event"]["action"] == "events_lost" && has_losses);
        let policy = &event["policy"];
        let Some(name) = policy["name"].as_str() else { return };
        if self.wanted.as_ref().is_some_and(|wanted| wanted != name) {
            return;
        }
        if event["rule"]["name"] != UNLISTED {
            self.forbidden += 1;
            return;
        }
        // An allow-list's alerts show only what is missing from it, so they are useless without
        // that list.
        if self.wanted.is_none() && policy["mode"] != Mode::BehaviorModeling.name() {
            self.ignored_policies.insert(name.into());
            return;
        }
        self.denials += usize::from(policy["action"] == Action::Deny.name());
        self.policies.insert(name.into());
        self.pids.extend(event["process"]["pid"].as_u64());
        self.alerts += 1;
        let asked = &event["violation"]["access"];
        for access in asked.as_array().map_or(std::slice::from_ref(asked), Vec::as_slice) {
            let taken = access.as_str().and_then(|access| self.add_access(access, event));
            self.unusable += usize::from(taken.is_none());
        }
    }

    fn add_access(&mut self, access: &str, event: &Value) -> Option<()> {
        match access {
            "read" => self.add_file(Access::Read, false, event)?,
            "write" | "move" => self.add_file(Access::Write, false, event)?,
            "append" => self.add_file(Access::Append, false, event)?,
            // Learn `write`, not `append`: the next run may find the file there and replace it.
            "create" => self.add_file(Access::Write, true, event)?,
            "exec" => _ = self.programs.insert(path(event, "path")?),
            "socket" | "send-raw" => self.add_socket(&event["socket"])?,
            "connect" | "bind" => self.add_address(access == "bind", event)?,
            "unix" => {
                let address = bytes(&event["destination"], "address")?;
                // The kernel matches the address only up to its first zero byte.
                let address = until_nul(&address);
                let is_abstract = address.starts_with(b"@") && fits(address, MAX_NAME_BYTES);
                self.unix.insert((is_abstract || is_resolved(address)).then(|| address.into())?);
            }
            "capability" => {
                let name = normalized(event["capability"]["name"].as_str()?);
                let name = name.strip_prefix("cap-")?;
                self.capabilities.insert(CAPABILITIES.into_iter().find(|&it| it == name)?);
            }
            "trace" => _ = self.ptrace.insert(PtraceAccess::Trace),
            "read-process" => _ = self.ptrace.insert(PtraceAccess::Read),
            "traced-by" => _ = self.ptrace.insert(PtraceAccess::TracedBy),
            "read-by" => _ = self.ptrace.insert(PtraceAccess::ReadBy),
            "mount" => {
                let mount = &event["mount"];
                let operation =
                    MountOperation::ALL.iter().find(|it| mount["operation"] == it.spec())?;
                let filesystem = bytes(mount, "type").filter(|_| *operation == MountOperation::New);
                filesystem.as_ref().is_none_or(|it| fits(it, MAX_NAME_BYTES)).then_some(())?;
                self.mounts.insert((*operation, filesystem, path(event, "path")));
            }
            "feature" => {
                let mut names = Feature::ALL.iter().map(|it| it.spec());
                self.features.insert(names.find(|&it| event["feature"]["name"] == it)?);
            }
            _ => return None,
        }
        Some(())
    }

    fn add_file(&mut self, access: Access, is_new: bool, event: &Value) -> Option<()> {
        let (action, file) = (event["event"]["action"].as_str()?, path(event, "path")?);
        if is_new || ["file_create", "file_symlink", "file_link", "file_rename"].contains(&action) {
            self.created.insert(file.clone());
        }
        if ["file_unlink", "file_rmdir"].contains(&action) {
            self.removed.insert(file.clone());
        }
        self.files.entry(file).or_default().insert(access);
        if ["file_link", "file_rename"].contains(&action) {
            let old = path(event, "old_path")?;
            self.removed.extend((action == "file_rename").then(|| old.clone()));
            self.files.entry(old).or_default().insert(Access::Write);
        }
        Some(())
    }

    fn add_socket(&mut self, socket: &Value) -> Option<()> {
        let number = |key| socket[key].as_i64().and_then(|it| i32::try_from(it).ok());
        let (family, kind) = (number("family")?, number("type")? & 0xf);
        let protocol = match (kind, number("protocol").unwrap_or(0)) {
            _ if family != libc::AF_INET && family != libc::AF_INET6 => None,
            (libc::SOCK_STREAM, 0 | libc::IPPROTO_MPTCP) => Some(libc::IPPROTO_TCP),
            (libc::SOCK_DGRAM, 0) => Some(libc::IPPROTO_UDP),
            (_, protocol) => Some(protocol).filter(|&it| it != 0),
        };
        let family = u8::try_from(family).ok().filter(|&it| it < 64)?;
        self.sockets.insert((family, kind as u8, protocol.and_then(|it| it.try_into().ok())));
        Some(())
    }

    fn add_address(&mut self, is_bind: bool, event: &Value) -> Option<()> {
        let end = &event[if is_bind { "source" } else { "destination" }];
        let ip = end["ip"].as_str()?.parse::<IpAddr>().ok()?.to_canonical();
        if !is_bind && ip.is_unspecified() {
            // Alerts give loopback for such a connection, so this one can't be from the kernel.
            return None;
        }
        let port = u16::try_from(end["port"].as_u64().unwrap_or(0)).ok()?;
        let transport = event["network"]["transport"].as_str().map(|name| {
            Transport::ALL.iter().copied().find(|it| it.spec() == name).unwrap_or(Transport::Other)
        });
        // A remote service has a fixed port. A local one, or a client that is sent a reply, may
        // have an ephemeral one.
        let varies = is_bind || ip.is_loopback() || event["event"]["action"] == "send";
        let port = Some(port).filter(|port| !(varies && EPHEMERAL.contains(port)));
        self.addresses.entry((is_bind, ip, transport)).or_default().insert(port);
        Some(())
    }
}
