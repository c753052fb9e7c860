//! Words for the kernel's numbers, for both JSON and text.

/// The ECS name of an IP protocol.
pub(crate) fn transport_name(protocol: u32) -> Option<&'static str> {
    Some(match protocol as i32 {
        libc::IPPROTO_TCP | libc::IPPROTO_MPTCP => "tcp",
        libc::IPPROTO_UDP => "udp",
        libc::IPPROTO_ICMP => "icmp",
        libc::IPPROTO_ICMPV6 => "ipv6-icmp",
        libc::IPPROTO_SCTP => "sctp",
        libc::IPPROTO_UDPLITE => "udplite",
        _ => return None,
    })
}

/// As in `ECONNREFUSED`.
pub(crate) fn errno_name(errno: i32) -> String {
    match nix::errno::Errno::from_raw(errno) {
        nix::errno::Errno::UnknownErrno => errno.to_string(),
        known => format!("{known:?}"),
    }
}

/// From a file's mode.
pub(crate) fn file_type(mode: u32) -> &'static str {
    match mode & libc::S_IFMT {
        libc::S_IFIFO => "fifo",
        libc::S_IFCHR => "char_device",
        libc::S_IFBLK => "block_device",
        libc::S_IFSOCK => "socket",
        libc::S_IFDIR => "dir",
        libc::S_IFLNK => "symlink",
        _ => "file",
    }
}

/// The kernel's capabilities by number, as policies name them.
#[rustfmt::skip]
pub const CAPABILITIES: [&str; 41] = [
    "chown", "dac-override", "dac-read-search", "fowner", "fsetid", "kill", "setgid", "setuid",
    "setpcap", "linux-immutable", "net-bind-service", "net-broadcast", "net-admin", "net-raw",
    "ipc-lock", "ipc-owner", "sys-module", "sys-rawio", "sys-chroot", "sys-ptrace", "sys-pacct",
    "sys-admin", "sys-boot", "sys-nice", "sys-resource", "sys-time", "sys-tty-config", "mknod",
    "lease", "audit-write", "audit-control", "setfcap", "mac-override", "mac-admin", "syslog",
    "wake-alarm", "block-suspend", "audit-read", "perfmon", "bpf", "checkpoint-restore",
];

/// As in `CAP_NET_RAW`.
pub fn capability(number: usize) -> String {
    let name = CAPABILITIES.get(number).map_or(number.to_string(), |it| it.replace('-', "_"));
    format!("CAP_{}", name.to_uppercase())
}

/// The names of those in a set.
pub fn capabilities(set: u64) -> impl Iterator<Item = String> {
    (0..u64::BITS as usize).filter(move |number| set >> number & 1 != 0).map(capability)
}
