//! An open file's entry in the kernel's cache of verdicts.

use std::fs::File;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Arc;

use agent_base::descriptor;
use agent_common::gate::{FileInfo, FileState, command, file_flag};

use super::criteria::Criteria;
use super::group::Group;
use super::shared::Shared;

#[derive(Clone, Copy)]
pub struct CacheEntry<'a> {
    pub shared: &'a Shared,
    pub file: &'a File,
    pub group: &'a Group,
}

pub fn is_cacheable(info: &FileInfo) -> bool {
    info.inode != 0
        && info.state.has(FileState::CLAIMED)
        && info.flags & file_flag::HAS_WRITERS == 0
}

impl CacheEntry<'_> {
    pub fn info(&self, code: u64) -> io::Result<FileInfo> {
        self.shared.verdicts.file_info(self.file, self.group.command_for(code))
    }

    /// Returns the file's current state, or `None` if it may have changed since it was `claimed`.
    pub fn info_if_unchanged(&self, claimed: &FileInfo) -> Option<FileInfo> {
        let now = if claimed.inode == claimed.visible {
            self.info(command::DESCRIBE).ok()?
        } else {
            // After a copy-up, reading our descriptor gives another file than it was opened on.
            // Only a new open shows that.
            let path = descriptor::path(self.file);
            let again =
                File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
            self.shared.verdicts.file_info(again, command::DESCRIBE).ok()?
        };
        let is_same = now.inode == claimed.inode && now.state.continues(claimed.state);
        (is_same && is_cacheable(claimed) && is_cacheable(&now)).then_some(now)
    }

    /// Stores a verdict in the kernel's cache, unless the file or the criteria have changed.
    pub fn commit(
        &self,
        claimed: &FileInfo,
        criteria: &Arc<Criteria>,
        change: impl Fn(FileState) -> FileState,
    ) -> bool {
        // The compare-and-swap fails only if another thread has changed the entry, so try again.
        while let Some(now) =
            self.info_if_unchanged(claimed).filter(|_| self.shared.context.is_current(criteria))
        {
            if self.shared.verdicts.swap(now.inode, now.state, change(now.state)) {
                return true;
            }
        }
        false
    }
}
