//! Lets the agent read and change the cached state of a file. The program is never attached, only
//! test-run.

use core::ffi::c_void;

use agent_common::facts::Fact;
use agent_common::gate::{Entry, FileInfo, FileState, command, file_flag, number};
use agent_common::hash::mix;
use aya_ebpf::bindings::BPF_NOEXIST;
use aya_ebpf::macros::map;
use aya_ebpf::maps::Array;

use super::cache::{
    GATE_FILES, content_of, count_files, entry_of, has_writers, invalidate, last_writer, magic_of,
    read_number, remove, state_of,
};
use crate::bpf::atomic::{self, load};
use crate::bpf::settings::{self, fact, field};
use crate::bpf::verifier::as_number;
use crate::kernel::constants::FUSE_MAGIC;
use crate::kernel::context::context_word;
use crate::kernel::descriptors;
use crate::kernel::ptr::Untyped;
use crate::kernel::task::Task;
use crate::maps::global::element;

/// The answer to the last command. A test run returns only 32 bits, so the rest goes here, and the
/// agent runs one command at a time.
#[map]
static GATE_LOOK: Array<FileInfo> = Array::with_max_entries(1, 0);

/// Carries out the command in its first argument, and returns 1 if it succeeded.
#[unsafe(no_mangle)]
#[unsafe(link_section = "raw_tp/gate_ask")]
extern "C" fn gate_ask(context: *mut c_void) -> u32 {
    let (what, subject) = (context_word::<0>(context), context_word::<8>(context));
    let word = context_word::<16>(context);
    let is_done = match what {
        command::SWAP => entry_of(subject).is_some_and(|entry| {
            atomic::compare_swap(&mut entry.state.0, word, context_word::<24>(context))
        }),
        command::REMOVE => remove(subject).is_some(),
        _ => describe_file(what, subject as u32, word).is_some(),
    };
    is_done.into()
}

/// A hash of a file's size and time of modification.
#[inline(always)]
fn stamp_of(inode: Untyped) -> u64 {
    let seconds = mix(inode.get(field!(InodeSize)), inode.get(field!(InodeModifiedSeconds)));
    mix(seconds, inode.get::<u32>(field!(InodeModifiedNanoseconds)).into())
}

/// Sets `flags` in the inode's entry, which is first created with the state `new` if there is none.
/// If the cache is full, none is created.
#[inline(never)]
fn claim(inode: u64, new: u64, flags: u64) -> Option<()> {
    let entry = Entry { state: FileState(new), stamp: stamp_of(Untyped::new(inode)?) };
    if entry_of(inode).is_none() && GATE_FILES.insert(inode, entry, BPF_NOEXIST.into()).is_ok() {
        count_files(1);
    }
    atomic::or(&mut entry_of(inode)?.state.0, flags);
    Some(())
}

#[inline(always)]
fn describe_file(what: u64, descriptor: u32, new: u64) -> Option<()> {
    let file = descriptors::file(Task::current()?, descriptor)?;
    let visible = file.follow(field!(FileInode))?;
    let inode = content_of(file.address());
    let content = Untyped::new(inode).unwrap_or(visible);
    if what & command::RECHECK_STAMP != 0
        && let Some(entry) = entry_of(inode).filter(|it| it.stamp != stamp_of(content))
    {
        invalidate(inode);
        entry.stamp = stamp_of(content);
    }
    let _ = match what & !command::RECHECK_STAMP {
        command::CLAIM => claim(inode, new, FileState::CLAIMED),
        command::CLAIM_VISIBLE => {
            claim(visible.address(), new, FileState::CLAIMED | FileState::IGNORED)
        }
        _ => None,
    };

    // Read the states before the writer counts: a writer that closes in between has already changed
    // a claimed state.
    let info = element(&GATE_LOOK, 0)?;
    atomic::fence();
    (info.inode, info.visible) = (inode, visible.address());
    (info.state, info.visible_state) = (state_of(inode), state_of(info.visible));
    atomic::fence();
    let is_written = has_writers(content) || has_writers(visible);
    atomic::fence();
    info.writer = last_writer(info.visible).map_or(0, |slot| load(slot)) ^ info.visible;
    let has_only_writers = is_written
        && settings::has(Fact::InodeReaders)
        && visible.get::<u32>(field!(InodeReaders)) == 1;
    let flag_if = |flag, is_set| if is_set { flag } else { 0 };
    info.flags = flag_if(file_flag::HAS_WRITERS, is_written)
        | flag_if(file_flag::HAS_ONLY_WRITERS, has_only_writers)
        | flag_if(file_flag::IS_ON_FUSE, magic_of(content) == FUSE_MAGIC);
    info.size = content.get(field!(InodeSize));
    info.changed = content.get(field!(InodeChangedSeconds));
    info.device =
        visible.follow(field!(InodeSuperblock))?.get::<u32>(field!(SuperblockDevice)).into();
    info.files = read_number(number::FILES);
    let mount = as_number(file.get(fact!(FilePath) + fact!(PathMount)));
    info.mount_id = Untyped::new(mount.wrapping_sub(fact!(MountVfs) as u64))?.get(field!(MountId));
    Some(())
}
