//! What follows an event's [`Head`](crate::records::Head): a fixed payload, then texts. A payload
//! that only one kind has is declared in that kind's row, in `events.rs`. The shared ones, and the
//! parts of payloads, are here.

use crate::access::Key;
use crate::account::Account;
use crate::records::{Origin, layouts};

/// Bits of [`Exec::traits`].
pub mod executable {
    /// The file had been unlinked.
    pub const DELETED: u64 = 1;
    /// The file exists only in memory.
    pub const MEMFD: u64 = 1 << 1;
    /// The file is in an overlay's upper layer.
    pub const UPPER_LAYER: u64 = 1 << 2;
    /// The file is in one of an overlay's lower layers.
    pub const LOWER_LAYER: u64 = 1 << 3;
}

/// Values of [`Attribute::operation`].
pub mod attribute {
    /// An extended attribute or an ACL is set.
    pub const SET: u64 = 0;
    /// An extended attribute is removed.
    pub const REMOVE: u64 = 1;
    /// The flags are set, as by `chattr`.
    pub const FLAGS: u64 = 2;
}

/// A bit of an open's [`FileCall::amount`] that is no `O_*` flag: the open has made the file.
pub const OPEN_CREATED: u32 = 1 << 31;

/// Bits of [`Violation::flags`].
pub mod violation {
    /// The call was denied, and not only audited.
    pub const IS_DENIED: u8 = 1;
    /// A path couldn't be resolved, and a rule might have matched it.
    pub const IS_UNRESOLVED: u8 = 1 << 1;
    /// The record has a path.
    pub const HAS_PATH: u8 = 1 << 2;
    /// The record has an old path too.
    pub const HAS_OLD_PATH: u8 = 1 << 3;
    /// The path is of a program that was about to run.
    pub const IS_EXEC: u8 = 1 << 4;
}

/// Values of [`ProcessAccess::method`].
pub mod method {
    /// None of the others, or from a kernel thread.
    pub const OTHER: u32 = 0;
    /// An attach by `ptrace(2)`.
    pub const PTRACE: u32 = 1;
    /// `PTRACE_POKETEXT` or `PTRACE_POKEDATA`.
    pub const PTRACE_WRITE: u32 = 2;
    /// `process_vm_readv(2)`.
    pub const PROCESS_VM_READ: u32 = 3;
    /// `process_vm_writev(2)`.
    pub const PROCESS_VM_WRITE: u32 = 4;
    /// An open of `/proc/PID/mem`.
    pub const PROC_MEM: u32 = 5;
    /// `pidfd_getfd(2)`.
    pub const PIDFD_GETFD: u32 = 6;
}

/// Values of [`Mount::call`].
pub mod mount_call {
    /// `mount(2)`.
    pub const MOUNT: u16 = 0;
    /// `move_mount(2)`, which attaches a mount of the new API.
    pub const MOVE_MOUNT: u16 = 1;
    /// `open_tree(2)`, making the root of a new namespace.
    pub const OPEN_TREE: u16 = 2;
    /// `fsmount(2)`, making the root of a new namespace.
    pub const FSMOUNT: u16 = 3;
    /// `mount_setattr(2)`.
    pub const MOUNT_SETATTR: u16 = 4;
}

/// Bits of [`Mount::traits`].
pub mod mount {
    /// The mount point is on a shared mount, so other namespaces may get the new one too.
    pub const PROPAGATES: u16 = 1;
    /// The source is a resolved path, and not a string.
    pub const HAS_SOURCE_PATH: u16 = 1 << 1;
}

/// The family of Unix sockets.
pub const AF_UNIX: u16 = 1;
/// The family of IPv4 sockets.
pub const AF_INET: u16 = 2;
/// The family of IPv6 sockets.
pub const AF_INET6: u16 = 10;

/// How many ports of a host a source must try, in [`SCAN_SECONDS`], to count as a scan.
pub const SCAN_PORTS: u32 = 16;
/// The period in which the ports of one source are counted.
pub const SCAN_SECONDS: u64 = 10;

layouts! {
    /// For a kind whose record doesn't start like an event, or that the kernel never sends.
    pub struct NoPayload {}

    /// Identifies one version of one file, so that its digest can be cached.
    pub struct FileId {
        pub device: u64,
        pub inode: u64,
        /// Tells apart files with the same numbers: in two btrfs subvolumes, in two layers of an
        /// overlay, or on two images that one loop device has shown in turn.
        pub instance: u64,
        pub size: u64,
        pub modified_ns: u64,
        pub changed_ns: u64,
    }

    /// The two ends of an IP socket. Addresses and ports are in network byte order, and an IPv4
    /// address is the first four bytes.
    pub struct SocketEnds {
        pub local: [u64; 2],
        pub remote: [u64; 2],
        pub local_port: u16,
        pub remote_port: u16,
        /// Zero if there is no socket.
        pub family: u16,
        pub protocol: u16,
    }

    /// What a standard descriptor is open on.
    pub struct Stream {
        /// Zero if it is closed.
        pub mode: u64,
        /// The inode of a socket or an unnamed pipe. For anything else, its
        /// [`identity`](FileCall::identity).
        pub inode: u64,
        /// For anything else, the id of a path from an earlier place record.
        pub place: u64,
    }

    /// A connected socket, and who has it open.
    pub struct HeldSocket {
        pub ends: SocketEnds,
        pub pid: u32,
        pub descriptor: u16,
        /// Whether it came from `accept`.
        pub is_inbound: u16,
    }

    /// The result of a call that has returned, and the flags that it was given.
    pub struct Returned {
        /// Zero or more on success, else a negated errno.
        pub value: i32,
        pub flags: u32,
    }

    /// A connect or a bind. For a Unix socket, a text follows: its address.
    pub struct SocketCall {
        /// The start of the caller's `sockaddr_in` or `sockaddr_in6`.
        pub address: [u64; 3],
        /// How to read the address.
        pub family: u32,
        pub protocol: u32,
    }

    /// A call on a file. Its path follows, and for some kinds a second text.
    pub struct FileCall {
        /// The filesystem's name for its device, as in `sda1`.
        pub device: [u64; 2],
        /// For a create and for times: a hash that stays with the file through writes and renames.
        pub identity: u64,
        /// Type and permission bits.
        pub mode: u32,
        /// An open's flags, the bytes of a write, or the mode of the file that a rename swaps with.
        pub amount: u32,
        pub uid: u32,
        pub gid: u32,
    }

    /// Another process that is acted on.
    pub struct Target {
        pub comm: [u64; 2],
        pub pid: u32,
        pub tid: u32,
    }

    /// Real, effective, saved and filesystem ids.
    pub struct Ids {
        pub users: [u32; 4],
        pub groups: [u32; 4],
    }

    /// A change of ids.
    pub struct Credentials {
        /// The process's own former ids, or those of the ancestor.
        pub before: Ids,
        pub after: Ids,
        /// Zero if `before` is the process's own.
        pub ancestor_pid: u64,
    }
}

macro_rules! declare_payloads {
    ($($(#[$doc:meta])* $kind:ident = $number:literal {
        spec: $spec:expr,
        payload: $payload:ident $({ $($fields:tt)* })?,
        hooks: $hooks:tt,
    })*) => {
        $(declare_payloads!(@one $kind $payload $({ $($fields)* })?);)*
    };
    (@one $kind:ident $payload:ident) => {};
    (@one $kind:ident $payload:ident { $($(#[$doc:meta])* $field:ident: $type:ty,)* }) => {
        layouts! {
            #[doc = concat!("The payload of [`", stringify!($kind), "`](crate::kind::Kind::", stringify!($kind), ").")]
            pub struct $payload { $($(#[$doc])* pub $field: $type,)* }
        }
    };
}
with_kinds!(declare_payloads);
