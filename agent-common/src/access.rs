//! The kinds of access that the enforcing hooks check against a policy, and how an access is
//! encoded for the policy's automata.

table! {
    /// What a policy can forbid as a whole.
    Feature: &'static str {
        UserNamespace => "create-user-namespace",
        BpfProgram => "load-bpf-program",
        SocketFilter => "attach-socket-filter",
        Userfaultfd => "userfaultfd",
        LeaveCgroup => "leave-cgroup",
        Splice => "splice",
        ChmodExecutable => "chmod-executable",
        ChmodSetId => "chmod-set-id",
        OpenBlockDevice => "open-block-device",
        MountBlockDevice => "mount-block-device",
        TamperWithAgent => "tamper-with-agent",
    }
}

table! {
    /// What a mount call does.
    MountOperation: &'static str {
        New => "mount",
        Bind => "bind",
        Remount => "remount",
        Move => "move",
        Propagate => "propagate",
        Unmount => "umount",
        Pivot => "pivot-root",
    }
}

table! {
    /// The transport protocols that policies tell apart.
    Transport: &'static str {
        Tcp => "tcp",
        Udp => "udp",
        Other => "other",
    }
}

/// The parts of an access that an automaton reads, in this order. After them it reads the path of
/// the task's executable.
#[derive(Clone, Copy, Debug)]
pub struct AccessSpec {
    /// What an alert calls it, in `violation.name`.
    pub name: &'static str,
    /// Whether it has a [`Key`].
    pub has_key: bool,
    /// Whether it has a text, such as a filesystem's type.
    pub has_text: bool,
    /// How many paths it has.
    pub paths: u8,
}

const fn spec(name: &'static str, has_key: bool, has_text: bool, paths: u8) -> AccessSpec {
    AccessSpec { name, has_key, has_text, paths }
}

table! {
    /// Something that a task does and a policy may restrict.
    AccessKind: AccessSpec {
        Read => spec("read", false, false, 1),
        Write => spec("write", false, false, 1),
        Append => spec("append", false, false, 1),
        Create => spec("create", false, false, 1),
        /// An append to a file that `Create` has just allowed.
        AppendToNew => spec("append", false, false, 1),
        /// Reads the old name, then the new one.
        MoveFile => spec("move", false, false, 2),
        MoveFolder => spec("move", false, false, 2),
        /// Reads the new name, then the old one.
        MoveFolderIn => spec("move", false, false, 2),
        Exec => spec("exec", false, false, 1),
        ExecByName => spec("exec", false, true, 0),
        MapExecutable => spec("exec", false, false, 1),
        /// Overwriting a file that is open for appending. Only an allow-list tells the two apart.
        StopAppending => spec("write", false, false, 1),
        Socket => spec("socket", true, false, 0),
        Connect => spec("connect", true, false, 0),
        Bind => spec("bind", true, false, 0),
        /// The sender writes the headers itself, so the address isn't known.
        SendAnywhere => spec("send-raw", true, false, 0),
        UnixPath => spec("unix", false, false, 1),
        UnixName => spec("unix", false, true, 0),
        Capability => spec("capability", true, false, 0),
        Trace => spec("trace", true, false, 0),
        ReadProcess => spec("read-process", true, false, 0),
        TracedBy => spec("traced-by", true, false, 0),
        ReadBy => spec("read-by", true, false, 0),
        /// The text is the filesystem's type.
        Mount => spec("mount", true, true, 1),
        UserNamespace => spec("feature", false, false, 0),
        BpfProgram => spec("feature", false, false, 0),
        SocketFilter => spec("feature", false, false, 0),
        Userfaultfd => spec("feature", false, false, 0),
        LeaveCgroup => spec("feature", false, false, 0),
        Splice => spec("feature", false, false, 0),
        ChmodExecutable => spec("feature", false, false, 0),
        ChmodSetId => spec("feature", false, false, 0),
        OpenBlockDevice => spec("feature", false, false, 0),
        MountBlockDevice => spec("feature", false, false, 0),
        /// The key says whether the task is in a container.
        TamperWithAgent => spec("feature", true, false, 0),
        /// Running code that has no trusted signature.
        Unsigned => spec("exec", false, false, 1),
        /// A write by a path that the task may have used, besides the likeliest one.
        WriteByOtherPath => spec("write", false, false, 1),
        /// A send from a raw socket, whose port isn't known.
        SendToAnyPort => spec("connect", true, false, 0),
        /// A mount in a user namespace, which gives files new paths.
        RootlessMount => spec("mount", true, false, 0),
        /// Running or mapping code that isn't in the container's image.
        Drift => spec("exec", false, false, 0),
        /// Reaching an address of the socket's own network namespace, other than loopback.
        ConnectToSelf => spec("connect", true, false, 0),
    }
}

/// A bit in a set of accesses: some file may only be appended to, which needs a hook on every
/// write.
pub const HAS_APPEND_ONLY: u64 = 1 << 63;

impl Feature {
    /// The access of using this feature.
    pub const fn access(self) -> AccessKind {
        AccessKind::ALL[AccessKind::UserNamespace as usize + self as usize]
    }
}

impl AccessKind {
    /// Its bit in a set of accesses.
    pub const fn bit(self) -> u64 {
        1 << self as u8
    }

    /// The set of these, as a bit mask.
    pub const fn set_of(accesses: &[Self]) -> u64 {
        match accesses {
            [] => 0,
            [first, rest @ ..] => first.bit() | Self::set_of(rest),
        }
    }
}

/// The numbers of an access, such as an address and a port. An automaton reads them half a byte at
/// a time.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    Hash,
    zerocopy::FromBytes,
    zerocopy::IntoBytes,
    zerocopy::Immutable,
    zerocopy::KnownLayout,
)]
#[repr(C)]
pub struct Key(pub [u64; 3]);

impl Key {
    /// How many half bytes a key has.
    pub const DIGITS: u32 = 48;
    const IPV6: u64 = 0x10;
    const FRAMES: u64 = 0x20;
    /// A bit in a mount's key: the user namespace wasn't made by root.
    pub const BY_USER: u64 = 1 << 48;

    /// The symbol that stands for half a byte. It is never zero, which would end the name.
    #[inline(always)]
    pub const fn symbol(digit: u8) -> u8 {
        0x40 | digit & 0xf
    }

    /// The symbol at `position`, from the byte that holds it. The high half comes first.
    #[inline(always)]
    pub const fn symbol_in(byte: u8, position: u64) -> u8 {
        Self::symbol(if position & 1 == 0 { byte >> 4 } else { byte })
    }

    /// For a single number, such as a capability.
    #[inline(always)]
    pub const fn byte(value: u8) -> Self {
        Self([value as u64, 0, 0])
    }

    /// For a ptrace: whether the other process is outside the workload, and its pid.
    #[inline(always)]
    pub const fn ptrace(is_outside: bool, other_pid: u32) -> Self {
        Self([is_outside as u64, other_pid as u64, 0])
    }

    /// For unsigned code: the number of its [`Signature`](crate::gate::Signature), and its inode.
    /// No automaton reads it.
    #[inline(always)]
    pub const fn code(signature: u64, inode: u64) -> Self {
        Self([signature, inode, 0])
    }

    /// For a new socket.
    #[inline(always)]
    pub const fn socket(family: u8, kind: u8, protocol: u8) -> Self {
        Self([family as u64 | (kind as u64) << 8 | (protocol as u64) << 16, 0, 0])
    }

    /// For an IPv4 address. It and the port are in network byte order.
    #[inline(always)]
    pub const fn ipv4(transport: Transport, address: u32, port: u16) -> Self {
        Self([transport as u64 | (address as u64) << 8 | (port as u64) << 40, 0, 0])
    }

    /// For an IPv6 address. It and the port are in network byte order.
    #[inline(always)]
    pub const fn ipv6(transport: Transport, [first, last]: [u64; 2], port: u16) -> Self {
        let start = Self::IPV6 | transport as u64;
        Self([start | first << 8, first >> 56 | last << 8, last >> 56 | (port as u64) << 8])
    }

    /// For sending on a packet socket. As in an address, the first half of the first byte tells the
    /// family.
    #[inline(always)]
    pub const fn frames(is_in_container: bool) -> Self {
        Self([Self::FRAMES | (is_in_container as u64) << 4, 0, 0])
    }

    /// Whether it was made by [`Self::frames`], and not from an address.
    pub const fn is_frames(self) -> bool {
        self.0[0] & Self::FRAMES != 0
    }

    /// For an address, whether it was made by [`Self::ipv6`].
    pub const fn is_ipv6(self) -> bool {
        self.0[0] & Self::IPV6 != 0
    }

    /// For a mount. It has no flags if it comes through the new API, which shows none to a hook.
    #[inline(always)]
    pub const fn mount(operation: MountOperation, flags: Option<u32>) -> Self {
        let flags = if let Some(flags) = flags { 1 << 8 | (flags as u64) << 16 } else { 0 };
        Self([operation as u64 | flags, 0, 0])
    }

    /// The reverse of [`Self::socket`].
    pub const fn as_socket(self) -> [u8; 3] {
        let [family, kind, protocol, ..] = self.0[0].to_le_bytes();
        [family, kind, protocol]
    }

    /// The reverse of [`Self::ipv4`] and [`Self::ipv6`].
    pub fn as_address(self) -> Option<(Transport, core::net::SocketAddr)> {
        let bytes: [u8; 24] = zerocopy::transmute!(self);
        let (address, rest) = if self.is_ipv6() {
            bytes[1..].split_first_chunk::<16>().map(|(ip, rest)| ((*ip).into(), rest))?
        } else {
            bytes[1..].split_first_chunk::<4>().map(|(ip, rest)| ((*ip).into(), rest))?
        };
        let port = u16::from_be_bytes(*rest.first_chunk()?);
        let transport = *Transport::ALL.get(usize::from(bytes[0] & 0xf))?;
        Some((transport, core::net::SocketAddr::new(address, port)))
    }

    /// The reverse of [`Self::mount`].
    pub fn as_mount(self) -> Option<(MountOperation, Option<u32>)> {
        let flags = (self.0[0] & 1 << 8 != 0).then_some((self.0[0] >> 16) as u32);
        Some((*MountOperation::ALL.get(self.0[0] as u8 as usize)?, flags))
    }
}
