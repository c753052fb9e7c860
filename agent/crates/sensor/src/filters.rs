//! Writes the maps that decide, in the kernel, what is reported.

use agent_common::kind::Kinds;
use agent_common::path_filter::PathFilter;
use agent_common::records::ProcessKey;
use agent_common::scope::Subtree;
use agent_common::settings::{AllowKey, MAX_ALLOWED_BYTES};
use aya::maps::lpm_trie::Key;
use aya::maps::{Array, HashMap, LpmTrie, Map, MapError};
use zerocopy::IntoBytes;

use crate::error::Error;
use crate::maps::{Plain, change, set_path_filter};
use crate::sensor::Sensor;

/// A key of the kernel's trie, with its value.
pub struct TrieEntry {
    /// The list, and the text.
    pub key: AllowKey,
    /// How much of the key's text counts.
    pub text_bytes: usize,
    /// For a command, the number of the list of its programs. It is never zero.
    pub value: u32,
}

impl Sensor {
    pub(super) fn change(
        &mut self,
        name: &'static str,
        write: impl FnOnce(&mut Map) -> Result<(), MapError>,
    ) -> Result<(), Error> {
        change(self.maps.get_mut(name), name, write)
    }

    /// Lets these paths through as well. The kernel may read the filter while it is written, but
    /// this only sets bits, so at no moment does it let fewer through.
    pub fn widen_path_filter(&mut self, more: &PathFilter) -> Result<(), Error> {
        let bytes = self.request.filter.as_mut_bytes().iter_mut();
        bytes.zip(more.as_bytes()).for_each(|(own, more)| *own |= more);
        set_path_filter(self.maps.get_mut(".bss.PATH_FILTER"), &self.request.filter)
    }

    /// Narrows the filter to one that it was widened by. That only clears bits, so the kernel never
    /// lets fewer paths through than the new filter does.
    pub fn narrow_path_filter(&mut self, filter: Box<PathFilter>) -> Result<(), Error> {
        self.request.filter = filter;
        set_path_filter(self.maps.get_mut(".bss.PATH_FILTER"), &self.request.filter)
    }

    /// Gives the kinds that rules watch a larger share of a ring that is filling up.
    pub fn set_ruled(&mut self, kinds: Kinds) -> Result<(), Error> {
        let bits = kinds.iter().fold(0, |bits, kind| bits | 1 << kind as u64);
        self.change("RULED_KINDS", |map| Array::<_, u64>::try_from(map)?.set(0, bits, 0))
    }

    /// Adds a process, and so its descendants, to those that `agent run -- COMMAND` watches.
    pub fn follow(&mut self, pid: u32) -> Result<(), Error> {
        self.change("FOLLOWED", |map| HashMap::<_, u32, u8>::try_from(map)?.insert(pid, 1, 0))
    }

    /// Sets the cgroup to watch. It can be set only once, since the kernel caches which cgroups are
    /// below it.
    pub fn set_scope(&mut self, subtree: Subtree) -> Result<(), Error> {
        self.change("SCOPE", |map| {
            Array::<_, Plain<Subtree>>::try_from(map)?.set(0, Plain(subtree), 0)
        })
    }

    /// Replaces the allowlists that execs are checked against. An entry that stays is never absent
    /// in between.
    pub fn set_allowed(&mut self, entries: &[TrieEntry]) -> Result<(), Error> {
        let bits = |entry: &TrieEntry| {
            ((size_of::<AllowKey>() - MAX_ALLOWED_BYTES + entry.text_bytes) * 8) as u32
        };
        self.change("ALLOWED", |map| {
            let mut trie = LpmTrie::<_, Plain<AllowKey>, u32>::try_from(map)?;
            for old in trie.keys().collect::<Result<Vec<_>, _>>()? {
                if !entries
                    .iter()
                    .any(|new| new.key == old.data().0 && bits(new) == old.prefix_len())
                {
                    trie.remove(&old)?;
                }
            }
            entries
                .iter()
                .try_for_each(|new| trie.insert(&Key::new(bits(new), Plain(new.key)), new.value, 0))
        })?;
        self.change(".bss.ALLOWED_COUNT", |map| {
            Array::<_, u64>::try_from(map)?.set(0, entries.len() as u64, 0)
        })
    }

    /// Replaces the set of running processes that the allowlists cover.
    pub fn set_muted(&mut self, processes: Vec<ProcessKey>) -> Result<(), Error> {
        self.change("MUTED", |map| {
            let mut muted = HashMap::<_, u32, Plain<ProcessKey>>::try_from(map)?;
            let stale: Vec<u32> = muted
                .keys()
                .flatten()
                .filter(|&pid| processes.iter().all(|key| key.pid != pid))
                .collect();
            for pid in stale {
                // The kernel may have evicted it since.
                let _ = muted.remove(&pid);
            }
            processes.iter().try_for_each(|&key| muted.insert(key.pid, Plain(key), 0))
        })
    }
}
