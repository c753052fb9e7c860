//! The layouts of ring records. Deriving `IntoBytes` proves that none has padding.
//!
//! A record is a fixed struct, then any number of *texts*. A text is a `u32` that holds its length
//! and [`TRUNCATED`], then its bytes. A path is a text whose components come leaf first, because
//! that is the order in which the kernel can walk them. Each is followed by a zero byte and not by
//! a `/`, since a memfd's name may hold slashes.

/// Set in a text's length when the real one was longer, or could not be read to its end.
pub const TRUNCATED: u32 = 1 << 31;
/// The most bytes of a path that a record holds.
pub const MAX_PATH: usize = 4096;
/// The most bytes of an exec's arguments that its record holds.
pub const MAX_ARGS_BYTES: usize = 32 * 1024;
/// The most bytes of an exec's environment that its record holds.
pub const MAX_ENVIRONMENT_BYTES: usize = 16 * 1024;
/// The most bytes of arguments in a [`Snapshot`]. It is lower, since an iterator's record must fit
/// 32 KiB.
pub const MAX_SNAPSHOT_ARGS_BYTES: usize = 24 * 1024;

/// The login uid or audit session of a process that has none.
pub const UNSET_ID: u32 = u32::MAX;

/// Gives structs a C layout, and the traits to be read from bytes and written as bytes.
macro_rules! layouts {
    ($($item:item)*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        #[allow(missing_docs, reason = "a field that is named as in the kernel needs none")]
        $item
    )*};
}

pub(crate) use layouts;

/// Bits of [`Header::flags`]. Those from 1 << 9 up are a program's [`provenance`](crate::provenance).
pub mod flag {
    /// A result record follows when the operation returns.
    pub const RESULT_FOLLOWS: u16 = 1;
    /// The exec ran an interpreter, and a script record came before.
    pub const HAS_SCRIPT: u16 = 1 << 1;
    /// The task is a kernel thread.
    pub const KERNEL_THREAD: u16 = 1 << 2;
    /// The process is on an allowlist, so this exec or exit only updates the agent's state.
    pub const ALLOWLISTED: u16 = 1 << 4;
    /// An exec is under way, and the key already has the next program's count.
    pub const DURING_EXEC: u16 = 1 << 5;
    /// In a snapshot: the process that is reading it.
    pub const READER: u16 = 1 << 3;
    /// The DNS bytes were read with `MSG_PEEK`, and may be read again.
    pub const PEEKED: u16 = 1 << 8;
}

layouts! {
    /// Starts every record.
    pub struct Header {
        pub kind: u16,
        pub flags: u16,
        pub tid: u32,
        /// `CLOCK_MONOTONIC` at the hook's entry.
        pub time_ns: u64,
    }

    /// One process running one program. It is never reused within a boot.
    pub struct ProcessKey {
        /// `CLOCK_BOOTTIME` at the fork.
        pub start_ns: u64,
        pub pid: u32,
        /// Goes up with each exec, and is inherited by forks.
        pub exec_count: u32,
    }

    /// Inode numbers of the namespaces that a process can change.
    pub struct Namespaces {
        pub mount: u32,
        pub net: u32,
        pub uts: u32,
        pub ipc: u32,
        pub cgroup: u32,
        pub user: u32,
    }

    /// The controlling terminal; all zero without one.
    pub struct Terminal {
        pub name: [u64; 2],
        pub major: u32,
        pub minor: u32,
    }

    /// What can change between two events of a process.
    pub struct Context {
        /// The id of a path from an earlier place record, or zero if there is none.
        pub directory: u64,
        /// The id of a path and a host name from an earlier cgroup record.
        pub cgroup: u64,
        pub uid: u32,
        pub euid: u32,
        pub gid: u32,
        pub egid: u32,
        pub login_uid: u32,
        pub session_id: u32,
        pub process_group: u32,
        pub session_leader: u32,
        /// The effective capabilities, and the bounding set.
        pub capabilities: u64,
        pub capability_bound: u64,
        pub namespaces: Namespaces,
        pub terminal: Terminal,
    }

    /// Starts every event. Its payload follows.
    pub struct Head {
        pub header: Header,
        pub process: ProcessKey,
        pub comm: [u64; 2],
        pub context: Context,
    }

    /// What is fixed when a process is forked.
    pub struct Origin {
        /// All zero if it isn't known.
        pub parent: ProcessKey,
        /// The pid in the process's own pid namespace.
        pub vpid: u32,
        pub pid_namespace: u32,
        /// The parent's real uid, or `UNSET_ID`.
        pub parent_uid: u32,
        pub padding: u32,
    }

    /// The record of a new process.
    pub struct Fork {
        pub header: Header,
        pub child: ProcessKey,
        pub origin: Origin,
    }

    /// The record of a file that an exec is about to hand to an interpreter. Its path follows.
    pub struct Script {
        pub header: Header,
        pub process: ProcessKey,
        /// The file's [`identity`](crate::payloads::FileCall::identity).
        pub identity: u64,
    }

    /// The name of the module that the thread is loading.
    pub struct ModuleName {
        pub header: Header,
        pub name: [u64; 7],
    }

    /// The record that gives a path an id. For a place, such as a working directory, its path
    /// follows. For a cgroup, its path and the host name in its process's UTS namespace follow.
    pub struct Announcement {
        pub header: Header,
        pub id: u64,
    }

    /// The local end of a socket, in network byte order.
    pub struct LocalEnd {
        pub ip6: [u64; 2],
        pub ip4: u32,
        pub port: u32,
    }

    /// How the thread's last event with [`flag::RESULT_FOLLOWS`] ended.
    pub struct Outcome {
        pub header: Header,
        /// The kind of that event.
        pub of_kind: u32,
        /// Zero or more on success, else a negated errno.
        pub value: i32,
        pub local: LocalEnd,
    }

    /// A running process, from the task iterator. Then the texts: executable path, arguments.
    pub struct Snapshot {
        pub header: Header,
        pub process: ProcessKey,
        pub comm: [u64; 2],
        pub origin: Origin,
        pub args_bytes: u64,
        /// Without a directory and a cgroup.
        pub context: Context,
        pub socket: crate::payloads::HeldSocket,
    }
}
