//! The file gate's cache of verdicts on files. The agent fills it, hooks clear what has changed,
//! and policies read it.

use agent_common::access::Key;
use agent_common::gate::{
    Entry, FileState, NOTIFICATION_RING_BYTES, Notification, Signature, number, writer_tag,
};
use agent_common::hash::mix;
use aya_ebpf::bindings::BPF_F_NO_PREALLOC;
use aya_ebpf::macros::map;
use aya_ebpf::maps::{Array, HashMap, RingBuf};

use crate::bpf::atomic::{self, load, store, swap};
use crate::bpf::settings::field;
use crate::kernel::inode::OVERLAYFS_MAGIC;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;
use crate::maps::global::{SET_BY_AGENT, element};

/// The kernel stacks no more filesystems than this on one another.
const MAX_OVERLAYS: usize = 2;
const WRITER_BITS: u32 = 9;

/// The cache, by the address of an inode. BPF inode storage can't be used, because a hook has no
/// typed pointer to the inode beneath an overlay.
#[map]
pub static GATE_FILES: HashMap<u64, Entry> =
    HashMap::with_max_entries(SET_BY_AGENT, BPF_F_NO_PREALLOC);

#[map]
static GATE_NUMBERS: Array<u64> = Array::with_max_entries(number::COUNT, 0);

/// Tells the agent of stale ignore marks and of changed mounts.
#[map(name = "GATE_BELL")]
static NOTIFICATIONS: RingBuf = RingBuf::with_byte_size(NOTIFICATION_RING_BYTES, 0);

/// Inodes whose last open was write-only, each XORed with a [`writer_tag`], or with zero if that
/// holds for all of its writers. An evicted entry only causes a needless scan.
#[map]
static GATE_WRITERS: Array<[u64; 1 << WRITER_BITS]> = Array::with_max_entries(1, 0);

#[inline(always)]
pub fn entry_of(inode: u64) -> Option<&'static mut Entry> {
    // SAFETY: the entry is all integers, and its word changes only atomically.
    GATE_FILES.get_ptr_mut(inode).map(|entry| unsafe { &mut *entry })
}

#[inline(always)]
pub fn state_of(inode: u64) -> FileState {
    FileState(entry_of(inode).map_or(0, |entry| load(&entry.state.0)))
}

#[inline(always)]
pub fn read_number(index: u32) -> u64 {
    element(&GATE_NUMBERS, index).map_or(0, |number| load(number))
}

#[inline(always)]
pub fn count_files(change: i64) {
    if let Some(files) = element(&GATE_NUMBERS, number::FILES) {
        atomic::add(files, change as u64);
    }
}

#[inline(always)]
pub fn last_writer(inode: u64) -> Option<&'static mut u64> {
    let index = mix(0, inode) >> (u64::BITS - WRITER_BITS);
    element(&GATE_WRITERS, 0)?.get_mut(index as usize)
}

/// Notes whether an open for writing is write-only, since the agent needn't scan for such an open.
///
/// An earlier open that can read may still be waiting for the agent, and must not be mistaken for
/// this one. There is none if this is the only writer, and none in a process with one thread.
#[inline(always)]
pub fn note_writer(inode: u64, can_read: bool) -> Option<()> {
    let (slot, node) = (last_writer(inode)?, Untyped::new(inode)?);
    if can_read {
        store(slot, 0);
        return Some(());
    }
    let is_alone = || node.get::<u32>(field!(InodeWriters)) <= 1;
    if is_alone() {
        swap(slot, inode);
        // Another writer may have come in between.
        if is_alone() {
            return Some(());
        }
    }
    let task = Task::current()?;
    let threads = task.group().map_or(0, |group| group.get::<u32>(field!(SignalLive)));
    store(slot, if threads == 1 { inode ^ writer_tag(task.pid()) } else { 0 });
    Some(())
}

/// If the ring is full, the agent assumes that everything has changed.
#[inline(always)]
pub fn notify(notification: Notification) {
    let _ = NOTIFICATIONS.output::<u64>(notification.word(), 0);
}

/// Clears the verdicts on an inode that is about to be written. The kernel has counted the writer
/// by now, so if the agent claims the entry after this, it sees the writer.
#[inline(never)]
pub fn invalidate(inode: u64) -> Option<()> {
    let word = &mut entry_of(inode)?.state.0;
    let state = Some(FileState(load(word))).filter(|state| state.has(FileState::CLAIMED))?;
    if FileState(swap(word, state.after_write().0)).has(FileState::IGNORED) {
        notify(Notification::StaleIgnoreMark);
    }
    Some(())
}

#[inline(never)]
pub fn remove(inode: u64) -> Option<()> {
    // Clear the entry first, since deleting it can fail, and the address will be reused for another
    // inode.
    store(&mut entry_of(inode)?.state.0, 0);
    GATE_FILES.remove(inode).ok().map(|()| count_files(-1))
}

#[inline(always)]
pub fn magic_of(inode: Untyped) -> u64 {
    inode.follow(field!(InodeSuperblock)).map_or(0, |block| block.get(field!(SuperblockMagic)))
}

#[inline(always)]
pub fn has_writers(inode: Untyped) -> bool {
    inode.get::<u32>(field!(InodeWriters)) as i32 > 0
}

/// The inode that a mapping of this file shows, or zero.
///
/// overlayfs is usually a module, whose types are unknown. A file's private data is the file
/// beneath it, or since Linux 6.13 starts with a pointer to that.
#[inline(never)]
pub fn content_of(file: u64) -> u64 {
    let is_file = |file: &Untyped| {
        let host = file.follow(field!(FileMapping)).and_then(|it| it.follow(field!(MappingHost)));
        host.is_some_and(|host| host.address() == file.get(field!(FileInode)))
    };
    let search = || {
        let mut file = Untyped::new(file)?;
        for _ in 0..=MAX_OVERLAYS {
            let inode = file.follow(field!(FileInode))?;
            if magic_of(inode) != OVERLAYFS_MAGIC {
                return Some(inode.address());
            }
            let private = file.follow(field!(FilePrivate))?;
            file = Some(private).filter(is_file).or_else(|| private.follow(0).filter(is_file))?;
        }
        None
    };
    search().unwrap_or(0)
}

/// Non-zero if the `struct file` at that address has a trusted signature. Writes what a violation's
/// record needs to `key`.
#[unsafe(no_mangle)]
#[inline(never)]
pub extern "C" fn is_trusted(key: *mut Key, file: u64) -> u32 {
    let inode = content_of(file);
    let signature = if Untyped::new(inode).is_some_and(has_writers) {
        Signature::BeingWritten as u64
    } else {
        // A writer that has just closed the file has cleared its state before.
        atomic::fence();
        state_of(inode).signature_since(read_number(number::OLDEST_TRUST))
    };
    // SAFETY: the verifier checks that each caller passes that much memory.
    if let Some(key) = unsafe { key.as_mut() } {
        *key = Key::code(signature, inode);
    }
    (signature == Signature::Trusted as u64).into()
}
