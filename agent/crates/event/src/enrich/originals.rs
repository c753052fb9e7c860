//! Knows a copy of an installed program by its content's fingerprint.

use std::hash::BuildHasher;
use std::sync::Arc;

use agent_base::recent::Recent;
use foldhash::HashMap;
use foldhash::fast::FixedState;

use crate::bytes::{Text, file_name};
use crate::process::Cgroup;

/// Where programs are installed.
pub const PROGRAM_FOLDERS: [&str; 6] =
    ["/usr/bin", "/usr/sbin", "/bin", "/sbin", "/usr/local/bin", "/usr/local/sbin"];
/// The host's table also keeps the versions that upgrades have replaced.
const MAX_OF_HOST: usize = 8192;

/// The fingerprints and paths of some installed programs.
pub type Installed = Vec<(u64, String)>;
type Table = HashMap<u64, Arc<Text>>;

/// The installed programs that rules name.
#[derive(Default)]
pub struct Originals {
    of_host: Table,
    /// Each has its own, so that no container can misname another's programs.
    of_containers: Recent<Table>,
}

fn add(table: &mut Table, programs: Installed) {
    for (fingerprint, path) in programs {
        let path = || Arc::new(Text { bytes: path.into(), truncated: false });
        table.entry(fingerprint).or_insert_with(path);
    }
}

impl Originals {
    /// The number by which a container's programs are kept.
    pub fn key_of(cgroup: &Cgroup) -> u64 {
        FixedState::default().hash_one(&cgroup.path.bytes)
    }

    /// Adds to the host's programs. One that has been moved away stays known.
    pub fn add_of_host(&mut self, programs: Installed) {
        if self.of_host.len() > MAX_OF_HOST {
            self.of_host.clear();
        }
        add(&mut self.of_host, programs);
    }

    /// Sets a container's programs.
    pub fn set_of_container(&mut self, key: u64, programs: Installed) {
        let (mut table, bytes) = (Table::default(), programs.len() * 100);
        add(&mut table, programs);
        self.of_containers.insert(key, table, bytes);
    }

    /// Drops every container's programs, so that they are read again.
    pub fn forget_containers(&mut self) {
        self.of_containers = Recent::default();
    }

    /// Whether a container's programs have been set, and are still kept.
    pub fn knows_container(&self, key: u64) -> bool {
        self.of_containers.get(key).is_some()
    }

    /// The installed program that the one at `path` is a copy of.
    pub(super) fn of(
        &self,
        fingerprint: u64,
        path: &[u8],
        cgroup: Option<&Cgroup>,
    ) -> Option<Arc<Text>> {
        let of_container = || self.of_containers.get(Self::key_of(cgroup?))?.get(&fingerprint);
        let original = self.of_host.get(&fingerprint).or_else(of_container)?;
        let name = file_name(path);
        // An image may have in `/bin` what the host has in `/usr/bin`.
        let is_installed = |folder: &&str| {
            path[..path.len() - name.len()].strip_suffix(b"/") == Some(folder.as_bytes())
        };
        let is_itself = original.bytes == path
            || (original.file_name() == name && PROGRAM_FOLDERS.iter().any(is_installed));
        (!is_itself).then(|| original.clone())
    }
}
