//! Read-only globals and map values that the agent and the programs share.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::facts::Fact;

/// Set before loading. The verifier treats every field as a constant, and removes the code
/// that the values rule out.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Settings {
    /// The value of each [`Fact`].
    pub facts: [u32; Fact::COUNT],
    /// The size of the ring.
    pub ring_bytes: u32,
    /// The most events of low priority that a process may send in a second.
    pub rate_limit: u32,
    /// Non-zero if the `file_open` hook reports creates too.
    pub opens_report_creates: u32,
    /// Non-zero if the `exec` hook reports escalations too.
    pub execs_report_escalations: u32,
    /// A [`Reach`](crate::scope::Reach).
    pub reach: u32,
}

/// What became of the records of one kind, on one CPU.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Counters {
    /// Records that a hook tried to send, those that were then lost included.
    pub produced: u64,
    /// Lost because the ring, or the sender's share of it, was full.
    pub ring_full: u64,
    /// Lost because no scratch slot was free, or a table of waiting threads or followed processes
    /// was full.
    pub no_space: u64,
    /// Lost because the process was over its rate limit.
    pub rate_limited: u64,
    /// Left out by an allowlist. These don't count as produced.
    pub allowlisted: u64,
}

/// The most entries in the allowlists.
pub const MAX_ALLOWED: u32 = 1024;
/// The size of the `ALLOWED` trie. A command takes one key, and one for each name that its program
/// may have.
pub const MAX_ALLOW_KEYS: u32 = 8 * MAX_ALLOWED;
/// The longest executable path, or command line with its terminators, in an allowlist.
pub const MAX_ALLOWED_BYTES: usize = 248;

/// The data of a key in the `ALLOWED` trie. Since it starts with the length, a prefix that covers
/// the whole text matches only that text.
#[derive(Clone, Copy, PartialEq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct AllowKey {
    /// [`ALLOW_EXECUTABLE`], [`ALLOW_COMMAND`], or the number that is a command's value in the
    /// trie. Such a list holds the prefixes of the paths of that command's programs, with a
    /// `length` of zero.
    pub list: u32,
    /// The length of the text, as in a record.
    pub length: u32,
    /// The text.
    pub bytes: [u8; MAX_ALLOWED_BYTES],
}

/// The list of executables' paths.
pub const ALLOW_EXECUTABLE: u32 = 1;
/// The list of command lines.
pub const ALLOW_COMMAND: u32 = 2;

/// The most processes that `agent run -- COMMAND` follows at once.
pub const MAX_FOLLOWED: u32 = 32 * 1024;

/// Scratch slots that belong to each CPU. Further ones are shared.
pub const SMALL_SLOTS_PER_CPU: u32 = 2;
/// One is enough, since the kernel runs the exec hook once at a time on a CPU.
pub const LARGE_SLOTS_PER_CPU: u32 = 1;
/// Spare slots, for programs that find their CPU's slots held by preempted ones. One account gets
/// at most two thirds of them.
pub const SPARE_SMALL_SLOTS: u32 = 96;
/// Large slots need few spares: besides the exec hook, only a snapshot holds one.
pub const SPARE_LARGE_SLOTS: u32 = 2;

/// The self-test asks for a socket of this protocol, which no kernel has, and the LSM probe
/// answers with [`PROBE_ERRNO`]. The call fails either way, so no workload can be affected.
pub const PROBE_PROTOCOL: i32 = 0x5e1f_7e57;
/// `EKEYREJECTED`, which nothing else on that path returns.
pub const PROBE_ERRNO: i32 = 129;
