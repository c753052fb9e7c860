//! Saves the inventory in `containers.json`, because a source may be down when the agent restarts.

use std::io::{self, ErrorKind};
use std::path::Path;

use agent_base::messages::reason;
use agent_base::permissions;
use serde::{Deserialize, Serialize};

use super::formats::{self, Error};
use super::inventory::Record;

pub const FILE_NAME: &str = "containers.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Contents<T> {
    version: u32,
    containers: T,
}

/// Returns nothing if the file can't be read, since the sources can give it all again.
pub fn load(path: &Path) -> Vec<Record> {
    match formats::read_json::<Contents<Vec<Record>>>(path) {
        Ok(Contents { version: FORMAT_VERSION, containers }) => return containers,
        Err(Error::Unreadable(_, error)) if error.kind() == ErrorKind::NotFound => {}
        Ok(Contents { version, .. }) => log::warn!(
            "{}: version {version} is not one that this agent reads, so it is replaced",
            path.display()
        ),
        Err(error) => log::warn!("{error}"),
    }
    Vec::new()
}

pub fn save(path: &Path, containers: Vec<&Record>) -> Result<(), String> {
    let write = || -> io::Result<()> {
        let bytes = serde_json::to_vec(&Contents { version: FORMAT_VERSION, containers })?;
        permissions::replace_privately(path, &bytes)
    };
    write().map_err(|error| {
        format!("cannot write {}: {}; make room in --state-dir", path.display(), reason(&error))
    })
}
