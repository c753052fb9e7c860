//! The keywords of policy files, and the value that each stands for.

use agent_common::access::MountOperation;

use crate::model::{Access, Action, Mode, PtraceAccess};

pub type Keywords<T> = &'static [(&'static str, T)];

/// A keyword in its canonical form: lower case, with `-` for `_`.
pub fn normalized(keyword: &str) -> String {
    keyword.trim().to_lowercase().replace('_', "-")
}

pub fn keyword_for<T: PartialEq>(keywords: &[(&'static str, T)], value: T) -> Option<&'static str> {
    keywords.iter().find(|(_, it)| *it == value).map(|&(keyword, _)| keyword)
}

/// Builds a keyword table from an enum of `agent_common`.
pub fn keywords_of<T: Copy>(all: &[T], keyword: fn(T) -> &'static str) -> Vec<(&'static str, T)> {
    all.iter().map(|&it| (keyword(it), it)).collect()
}

pub const MODES: Keywords<Mode> = &[
    ("always-allow", Mode::AlwaysAllow),
    ("runtime-default", Mode::RuntimeDefault),
    ("enhance-protect", Mode::EnhanceProtect),
    (agent_event::MODELING, Mode::BehaviorModeling),
    ("defense-in-depth", Mode::DefenseInDepth),
];

pub const ACTIONS: Keywords<Action> = &[("deny", Action::Deny), ("audit", Action::Audit)];

impl Mode {
    /// The mode's keyword in policy files and alerts.
    pub fn name(self) -> &'static str {
        keyword_for(MODES, self).unwrap_or_default()
    }
}

impl Action {
    /// The action's keyword in policy files and alerts.
    pub fn name(self) -> &'static str {
        keyword_for(ACTIONS, self).unwrap_or_default()
    }
}

/// Each operator of a label selector, with whether it takes values and whether it negates.
pub const OPERATORS: Keywords<(bool, bool)> = &[
    ("In", (true, false)),
    ("NotIn", (true, true)),
    ("Exists", (false, false)),
    ("DoesNotExist", (false, true)),
];

pub const ADDRESS_OPERATIONS: Keywords<bool> = &[("connect", false), ("bind", true)];

pub const ACCESSES: Keywords<Access> =
    &[("read", Access::Read), ("write", Access::Write), ("append", Access::Append)];

pub const PTRACE_ACCESSES: Keywords<PtraceAccess> = &[
    ("trace", PtraceAccess::Trace),
    ("read", PtraceAccess::Read),
    ("traced-by", PtraceAccess::TracedBy),
    ("read-by", PtraceAccess::ReadBy),
];

#[rustfmt::skip]
pub const FAMILIES: Keywords<u8> = &[
    ("unix", 1), ("inet", 2), ("ax25", 3), ("ipx", 4), ("appletalk", 5), ("netrom", 6),
    ("bridge", 7), ("atmpvc", 8), ("x25", 9), ("inet6", 10), ("rose", 11), ("decnet", 12),
    ("netbeui", 13), ("security", 14), ("key", 15), ("netlink", 16), ("packet", 17), ("ash", 18),
    ("econet", 19), ("atmsvc", 20), ("rds", 21), ("sna", 22), ("irda", 23), ("pppox", 24),
    ("wanpipe", 25), ("llc", 26), ("ib", 27), ("mpls", 28), ("can", 29), ("tipc", 30),
    ("bluetooth", 31), ("iucv", 32), ("rxrpc", 33), ("isdn", 34), ("phonet", 35),
    ("ieee802154", 36), ("caif", 37), ("alg", 38), ("nfc", 39), ("vsock", 40), ("kcm", 41),
    ("qipcrtr", 42), ("smc", 43), ("xdp", 44), ("mctp", 45),
];

#[rustfmt::skip]
pub const SOCKET_TYPES: Keywords<u8> = &[
    ("stream", 1), ("dgram", 2), ("raw", 3), ("rdm", 4), ("seqpacket", 5), ("dccp", 6),
    ("packet", 10),
];

pub const PROTOCOLS: Keywords<u8> =
    &[("icmp", 1), ("tcp", 6), ("udp", 17), ("icmpv6", 58), ("sctp", 132), ("udplite", 136)];

/// Each option's `MS_*` bit, and whether the option sets it rather than clears it.
#[rustfmt::skip]
pub const MOUNT_FLAGS: Keywords<(u32, bool)> = &[
    ("ro", (1, true)), ("rw", (1, false)),
    ("nosuid", (1 << 1, true)), ("suid", (1 << 1, false)),
    ("nodev", (1 << 2, true)), ("dev", (1 << 2, false)),
    ("noexec", (1 << 3, true)), ("exec", (1 << 3, false)),
    ("sync", (1 << 4, true)), ("async", (1 << 4, false)),
    ("mand", (1 << 6, true)), ("nomand", (1 << 6, false)),
    ("dirsync", (1 << 7, true)),
    ("noatime", (1 << 10, true)), ("atime", (1 << 10, false)),
    ("nodiratime", (1 << 11, true)), ("diratime", (1 << 11, false)),
    ("silent", (1 << 15, true)), ("loud", (1 << 15, false)),
    ("relatime", (1 << 21, true)), ("norelatime", (1 << 21, false)),
    ("iversion", (1 << 23, true)), ("noiversion", (1 << 23, false)),
    ("strictatime", (1 << 24, true)), ("nostrictatime", (1 << 24, false)),
];

/// The bits that are named as set, and those named as clear.
pub fn mount_masks(flags: &[(u32, bool)]) -> (u32, u32) {
    let mask = |is_set| flags.iter().filter(|it| it.1 == is_set).fold(0, |mask, it| mask | it.0);
    (mask(true), mask(false))
}

pub fn all_but_umount() -> Vec<MountOperation> {
    MountOperation::ALL.iter().copied().filter(|&it| it != MountOperation::Unmount).collect()
}
