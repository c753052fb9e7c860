//! What the kernel caches about a file for the file gate, and the commands with which the agent
//! reads and changes that.

use crate::account::Account;
use crate::records::{Head, layouts};

/// The uid and the gid of the scanner's sandbox. It is above those that systemd and `useradd` give.
pub const SCANNER_ID: u32 = 65533;
/// The most files in the cache.
pub const MAX_FILES: u32 = 128 * 1024;
/// The size of the ring that carries [`Notification`]s.
pub const NOTIFICATION_RING_BYTES: u32 = 4096;

/// What a hook tells the file gate.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Notification {
    /// A file that has a fanotify ignore mark may have changed.
    StaleIgnoreMark,
    /// The mounts of the namespace with this inode number have changed.
    Mounted(u32),
    /// The filesystem with this device number was unmounted.
    FilesystemGone(u32),
}

impl Notification {
    /// As it travels through the ring.
    #[inline(always)]
    pub const fn word(self) -> u64 {
        match self {
            Self::StaleIgnoreMark => 0,
            Self::Mounted(namespace) => 1 << 32 | namespace as u64,
            Self::FilesystemGone(device) => 2 << 32 | device as u64,
        }
    }

    /// The reverse of [`Self::word`].
    pub const fn from_word(word: u64) -> Self {
        match word >> 32 {
            1 => Self::Mounted(word as u32),
            2 => Self::FilesystemGone(word as u32),
            _ => Self::StaleIgnoreMark,
        }
    }
}

/// Indices in the array `GATE_NUMBERS`.
pub mod number {
    /// Signatures that were checked in an earlier epoch no longer count.
    pub const OLDEST_TRUST: u32 = 0;
    /// How many files the cache holds.
    pub const FILES: u32 = 1;
    /// The array's length.
    pub const COUNT: u32 = 2;
}

table! {
    /// What came of checking a file's signature.
    Signature: &'static str {
        Unverified => "unverified",
        Trusted => "trusted",
        Unsigned => "unsigned",
        Malformed => "malformed",
        UnknownSigner => "unknown_signer",
        Altered => "altered",
        Revoked => "revoked",
        BeingWritten => "being_written",
        UntrustedFilesystem => "untrusted_filesystem",
    }
}

impl Signature {
    /// From its number. An unknown one counts as unverified.
    pub fn from_code(code: u64) -> Self {
        Self::ALL.get(code as usize).copied().unwrap_or(Self::Unverified)
    }
}

/// Commands: the first argument of the program `gate_ask`.
pub mod command {
    /// Takes a descriptor, and writes its [`FileInfo`](super::FileInfo) to the map `GATE_LOOK`.
    pub const DESCRIBE: u64 = 0;
    /// Takes a descriptor, and the state for a new entry. Sets `CLAIMED`, and then does as
    /// [`DESCRIBE`].
    pub const CLAIM: u64 = 1;
    /// Like [`CLAIM`], for the inode that was opened and not the one beneath an overlay. It sets
    /// `IGNORED` too.
    pub const CLAIM_VISIBLE: u64 = 2;
    /// Takes an inode, its expected state and a new one. Returns 1 if it has replaced the state.
    pub const SWAP: u64 = 3;
    /// Takes an inode, and removes its entry.
    pub const REMOVE: u64 = 4;
    /// A flag for any command that takes a descriptor: first clear the verdicts of a file whose
    /// size or time of modification has changed.
    pub const RECHECK_STAMP: u64 = 8;
}

layouts! {
    /// The cached state of one inode. It is one word, so that it changes atomically. From the low
    /// bits: a [`Signature`], four flags, the epochs of the scan and of the signature's check, and
    /// a version.
    pub struct FileState(pub u64);

    /// A value of `GATE_FILES`, whose key is the address of an inode.
    pub struct Entry {
        pub state: FileState,
        /// A hash of the file's size and its time of modification.
        pub stamp: u64,
    }

    /// An open file as the kernel has it in memory. Finding this out makes no call to its
    /// filesystem.
    pub struct FileInfo {
        /// The address of the inode that holds the content, or zero if that is unknown.
        pub inode: u64,
        /// That inode's state, or zero without an entry.
        pub state: FileState,
        /// The address of the inode that was opened, which on an overlay is another one.
        pub visible: u64,
        pub visible_state: FileState,
        pub size: u64,
        /// Its ctime, in seconds since 1970.
        pub changed: u64,
        /// How many files the cache holds.
        pub files: u64,
        /// The device number of the filesystem that it was opened on.
        pub device: u64,
        /// Who is known to open it only for writing: zero for all its writers, or a [`writer_tag`]
        /// for one process.
        pub writer: u64,
        pub mount_id: u32,
        /// Bits of [`file_flag`].
        pub flags: u32,
    }

    /// A process whose open is waiting for the file gate.
    pub struct ProcessInfo {
        pub head: Head,
        pub account: Account,
        /// Non-zero if it is root's, and runs the agent's binary.
        pub is_agent: u32,
        pub is_in_scope: u32,
    }
}

/// Bits of [`FileInfo::flags`].
pub mod file_flag {
    /// Someone has it open for writing.
    pub const HAS_WRITERS: u32 = 1;
    /// It has writers, and nobody but the agent has it open only for reading.
    pub const HAS_ONLY_WRITERS: u32 = 1 << 1;
    /// Its content is on a FUSE filesystem.
    pub const IS_ON_FUSE: u32 = 1 << 2;
}

/// Stands for a process in [`FileInfo::writer`].
#[inline(always)]
pub const fn writer_tag(pid: u32) -> u64 {
    (pid as u64) << 42
}

impl FileInfo {
    /// Whether the open that this process is waiting in is write-only.
    pub const fn is_write_only(&self, pid: u32) -> bool {
        self.flags & file_flag::HAS_ONLY_WRITERS != 0
            && (self.writer == 0 || self.writer == writer_tag(pid))
    }
}

impl FileState {
    const SIGNATURE: u64 = 0xf;
    /// The agent has begun to read the file since the last write. Every other bit but the version
    /// and `WAS_IGNORED` implies it.
    pub const CLAIMED: u64 = 1 << 4;
    const CLEAN: u64 = 1 << 5;
    /// The file may have a fanotify ignore mark.
    pub const IGNORED: u64 = 1 << 6;
    /// The file was written while it had an ignore mark.
    pub const WAS_IGNORED: u64 = 1 << 7;
    const SCAN_EPOCH: u64 = 0xfff << 8;
    const TRUST_EPOCH: u64 = 0xf_ffff << 20;
    const VERSION_SHIFT: u32 = 40;

    /// The state of a new entry. Each gets another version, so that a late verdict on an earlier
    /// entry for the same address is rejected.
    pub const fn of_version(version: u64) -> Self {
        Self(version << Self::VERSION_SHIFT)
    }

    /// Whether any of these flags is set.
    #[inline(always)]
    pub const fn has(self, flag: u64) -> bool {
        self.0 & flag != 0
    }

    /// Whether the file is still as it was when it was `claimed`.
    pub const fn continues(self, claimed: Self) -> bool {
        self.has(Self::CLAIMED) && (self.0 ^ claimed.0) >> Self::VERSION_SHIFT == 0
    }

    /// The state after a write: no verdicts, and the next version.
    #[inline(always)]
    pub const fn after_write(self) -> Self {
        let version = (self.0 >> Self::VERSION_SHIFT).wrapping_add(1);
        let was_ignored =
            if self.has(Self::IGNORED | Self::WAS_IGNORED) { Self::WAS_IGNORED } else { 0 };
        Self(version << Self::VERSION_SHIFT | was_ignored)
    }

    /// The code of its [`Signature`], if that was checked in this epoch or later.
    #[inline(always)]
    pub const fn signature_since(self, epoch: u64) -> u64 {
        if (self.0 & Self::TRUST_EPOCH) >> 20 >= epoch { self.0 & Self::SIGNATURE } else { 0 }
    }

    /// With the result of checking its signature in that epoch.
    pub const fn with_signature(self, signature: Signature, epoch: u64) -> Self {
        let rest = self.0 & !(Self::SIGNATURE | Self::TRUST_EPOCH);
        Self(rest | signature as u64 | epoch << 20 & Self::TRUST_EPOCH)
    }

    /// Whether a scan in this epoch found nothing.
    pub const fn is_clean(self, epoch: u64) -> bool {
        self.has(Self::CLEAN) && (self.0 ^ epoch << 8) & Self::SCAN_EPOCH == 0
    }

    /// With the note that a scan in this epoch found nothing.
    pub const fn as_clean(self, epoch: u64) -> Self {
        Self(self.0 & !Self::SCAN_EPOCH | Self::CLEAN | epoch << 8 & Self::SCAN_EPOCH)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_clears_every_verdict_and_outdates_the_claim() {
        for version in [0, 7, (1 << 24) - 1] {
            let claimed = FileState(FileState::of_version(version).0 | FileState::CLAIMED);
            let state = claimed.with_signature(Signature::Trusted, 3).as_clean(5);
            assert!(state.continues(claimed) && state.is_clean(5));
            let written = FileState(state.0 | FileState::IGNORED).after_write();
            assert!(!written.is_clean(5) && written.signature_since(0) == 0);
            assert!(written.has(FileState::WAS_IGNORED) && !written.has(FileState::IGNORED));
            assert!(!FileState(written.0 | FileState::CLAIMED).continues(claimed));
        }
    }

    #[test]
    fn a_verdict_counts_only_in_its_epoch() {
        let state =
            FileState(FileState::CLAIMED).as_clean(4095).with_signature(Signature::Altered, 9);
        assert_eq!([8, 9, 10].map(|epoch| state.signature_since(epoch)), [5, 5, 0]);
        assert_eq!([4094, 4095, 4096].map(|epoch| state.is_clean(epoch)), [false, true, false]);
    }
}
