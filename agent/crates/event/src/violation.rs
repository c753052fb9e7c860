//! A violation of a policy.

use agent_common::access::{AccessKind, Feature, Key, MountOperation, Transport};
use agent_common::gate::Signature;
use agent_common::hooks::Hook;
use agent_common::kind::Kind;

use crate::alert::{Level, RuleInfo};
use crate::bytes::Text;
use crate::ends::Ends;
use crate::names;

/// The name of the rule that stands for whatever is missing from an allow-list.
pub const UNLISTED: &str = "unlisted";
/// The name of the mode in which a policy records what a workload does.
pub const MODELING: &str = "behavior-modeling";

/// A call that a policy has denied or audited.
#[derive(Clone, Debug, Hash)]
pub struct Violation {
    /// The policy's name.
    pub policy: String,
    /// Its mode, as in `enhance-protect`.
    pub mode: String,
    /// The policy's file.
    pub origin: String,
    /// The name of the violated rule, or [`UNLISTED`].
    pub rule: String,
    /// The hook that checked the call.
    pub hook: Hook,
    /// The access that violated the rule.
    pub access: AccessKind,
    /// The set of accesses that are missing from the policy's allow-list.
    pub unlisted: u64,
    /// Whether the kernel refused the call.
    pub is_denied: bool,
    /// Whether a path couldn't be resolved, while a rule might have matched it.
    pub is_unresolved: bool,
    /// Whether the file was a program that was about to run.
    pub is_exec: bool,
    /// The access's numbers.
    pub key: Key,
    /// The access's text, or an empty one.
    pub text: Text,
    /// The file that it concerns.
    pub path: Option<Text>,
    /// For a rename or a link, the name that existed before.
    pub old_path: Option<Text>,
}

impl Violation {
    /// Its `event.action`, and a kind of event with the same ECS category.
    fn operation(&self) -> (&'static str, Kind) {
        use Hook::*;
        let like = |kind: Kind| (kind.name(), kind);
        match self.hook {
            _ if self.mount().is_some() => like(Kind::Mount),
            _ if self.access == AccessKind::LeaveCgroup => ("feature", Kind::Ptrace),
            EnforceOpen => like(Kind::FileOpen),
            EnforceMknod | EnforceMkdir => like(Kind::FileCreate),
            EnforceSymlink => like(Kind::FileSymlink),
            EnforceUnlink => like(Kind::FileUnlink),
            EnforceRmdir => like(Kind::FileRmdir),
            EnforceLink => like(Kind::FileLink),
            EnforceRename => like(Kind::FileRename),
            EnforceTruncate | EnforceFtruncate => like(Kind::FileTruncate),
            EnforceChmod => like(Kind::FileChmod),
            EnforceChown => like(Kind::FileChown),
            EnforceMap | EnforceProtect => ("file_map", Kind::FileOpen),
            EnforceFcntl | EnforceIoctl | EnforceIoctl32 => ("file_control", Kind::FileOpen),
            EnforceTimes | EnforceSetXattr | EnforceRemoveXattr | EnforceSetAcl
            | EnforceRemoveAcl | EnforceFileSetattr => ("file_attribute", Kind::FileChmod),
            EnforceOverwrite => like(Kind::FileWrite),
            EnforceReceive => ("file_receive", Kind::FileOpen),
            EnforceExec => like(Kind::Exec),
            EnforceSocket => ("socket", Kind::Bind),
            EnforceConnect | EnforceUnixConnect => like(Kind::Connect),
            EnforceSend | EnforceUnixSend => ("send", Kind::Connect),
            EnforceSocketOption if self.access == AccessKind::SendAnywhere => {
                ("send", Kind::Connect)
            }
            EnforceSctp if self.access != AccessKind::Bind => like(Kind::Connect),
            EnforceBind | EnforceSctp => like(Kind::Bind),
            EnforceListen => ("listen", Kind::Bind),
            EnforceCapability => ("capability", Kind::Ptrace),
            EnforcePtrace | EnforceTraceMe | EnforceAttach => like(Kind::Ptrace),
            EnforceSignal => like(Kind::Kill),
            EnforceSuperblock => like(Kind::Mount),
            _ => ("feature", Kind::Ptrace),
        }
    }

    /// Its `event.action`.
    pub fn action(&self) -> &'static str {
        self.operation().0
    }

    /// A kind of event with the same ECS category.
    pub(crate) fn similar_kind(&self) -> Kind {
        self.operation().1
    }

    /// Whether it is an action that behavior-modeling has recorded, and no breach of a rule.
    pub fn is_modelled(&self) -> bool {
        self.rule == UNLISTED && self.mode == MODELING
    }

    /// The rule that its alert names.
    pub fn rule_info(&self) -> RuleInfo {
        // An allow-list lacks a harmless file far more often than a program or an address.
        let only_reads = self.unlisted == AccessKind::Read.bit() && !self.is_exec;
        let level = match self.rule == UNLISTED {
            true if self.is_modelled() => Level::Informational,
            true if only_reads => Level::Medium,
            _ => Level::High,
        };
        RuleInfo::own(format!("{}/{}", self.policy, self.rule), &self.rule, level, &self.origin)
    }

    fn key_of(&self, access: AccessKind) -> Option<Key> {
        (self.access == access).then_some(self.key)
    }

    /// Its text, if it has one and is of that access.
    pub fn text_of(&self, access: AccessKind) -> Option<&Text> {
        Some(&self.text).filter(|text| self.access == access && !text.bytes.is_empty())
    }

    /// The address of a connect, a send or a bind.
    pub fn ends(&self) -> Option<Ends> {
        use AccessKind::{Connect, ConnectToSelf, SendToAnyPort};
        let is_outbound = matches!(self.access, Connect | ConnectToSelf | SendToAnyPort);
        let key = Some(self.key).filter(|_| is_outbound || self.access == AccessKind::Bind);
        let (transport, address) = key?.as_address()?;
        let protocol = match transport {
            Transport::Tcp => libc::IPPROTO_TCP,
            Transport::Udp => libc::IPPROTO_UDP,
            Transport::Other => libc::IPPROTO_RAW,
        };
        Some(Ends {
            protocol: protocol as u32,
            source: (!is_outbound).then_some(address),
            destination: is_outbound.then_some(address),
        })
    }

    /// The address of a Unix socket, as its server bound it. An abstract name starts with `@`.
    pub fn unix_address(&self) -> Option<&[u8]> {
        let path = self.path.as_ref().filter(|_| self.access == AccessKind::UnixPath);
        Some(&path.or(self.text_of(AccessKind::UnixName))?.bytes)
    }

    /// The family, type and protocol of a new or raw socket.
    pub fn socket(&self) -> Option<[u8; 3]> {
        let raw = self
            .key_of(AccessKind::SendAnywhere)
            .map(|it| [family_of(it) as u8, libc::SOCK_RAW as u8, 0]);
        self.key_of(AccessKind::Socket).map(Key::as_socket).or(raw)
    }

    /// The other process of a ptrace.
    pub fn target_pid(&self) -> Option<u32> {
        matches!(self.hook, Hook::EnforcePtrace | Hook::EnforceTraceMe)
            .then_some(self.key.0[1] as u32)
    }

    /// The capability that was used, as in `CAP_NET_RAW`.
    pub fn capability(&self) -> Option<String> {
        Some(names::capability(self.key_of(AccessKind::Capability)?.0[0] as usize))
    }

    /// A mount's operation, and its flags if they are known.
    pub fn mount(&self) -> Option<(MountOperation, Option<u32>)> {
        self.key_of(AccessKind::Mount).or(self.key_of(AccessKind::RootlessMount))?.as_mount()
    }

    /// Why the code's signature isn't trusted.
    pub fn signature(&self) -> Option<Signature> {
        self.key_of(AccessKind::Unsigned).map(|key| Signature::from_code(key.0[0]))
    }

    /// The feature that was used, as a policy names it.
    pub fn feature(&self) -> Option<&'static str> {
        Feature::ALL.iter().find(|it| it.access() == self.access).map(|it| it.spec())
    }
}

/// Of the address that a raw socket sends to.
fn family_of(key: Key) -> i32 {
    match (key.is_frames(), key.is_ipv6()) {
        (true, _) => libc::AF_PACKET,
        (false, true) => libc::AF_INET6,
        (false, false) => libc::AF_INET,
    }
}
