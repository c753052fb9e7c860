//! All that the agent knows of the cluster. It is saved in `cluster.json`.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use agent_base::messages::reason;
use agent_base::permissions;
use agent_event::workload::ScheduledPod;
use agent_policy::object::Kind;
use agent_policy::peers::{Endpoint, Peers};
use serde::{Deserialize, Serialize};

pub const FILE_NAME: &str = "cluster.json";
const FORMAT_VERSION: u32 = 1;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    version: u32,
    /// Whether every kind of policy has been listed, if perhaps by an earlier run.
    pub is_whole: bool,
    pub pods: BTreeMap<String, ScheduledPod>,
    /// By uid.
    pub objects: BTreeMap<String, Object>,
    pub peers: Vec<(Peers, Arc<Vec<Endpoint>>)>,
}

/// A policy object.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Object {
    pub kind: Kind,
    pub namespace: Option<String>,
    pub name: String,
    /// In seconds since 1970. Where objects compete, the older one wins.
    pub created: i64,
    pub current: Version,
    /// The last version that was in force. It holds while the current one is refused.
    pub earlier: Option<Version>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub generation: i64,
    /// When this agent first saw it, in seconds since 1970. A policy's `duration` runs from then.
    pub seen: i64,
    /// As JSON. `None` if its namespace had no room for it.
    pub spec: Option<Arc<str>>,
}

impl Object {
    /// The name of its policy.
    pub fn full_name(&self) -> String {
        self.namespace.iter().map(|it| format!("{it}/")).collect::<String>() + &self.name
    }
}

impl Snapshot {
    /// An empty one if there is no file to go by.
    pub fn load(path: &Path) -> Self {
        let parse =
            |bytes: Vec<u8>| serde_json::from_slice::<Self>(&bytes).map_err(io::Error::from);
        let cause = match fs::read(path).and_then(parse) {
            Ok(saved) if saved.version == FORMAT_VERSION => return saved,
            Ok(saved) => {
                Some(format!("version {} is not one that this agent reads", saved.version))
            }
            Err(error) => (error.kind() != ErrorKind::NotFound).then(|| reason(&error)),
        };
        if let Some(cause) = cause {
            log::warn!("{}: {cause}; the API server will tell it all again", path.display());
        }
        Self { version: FORMAT_VERSION, ..Self::default() }
    }

    pub fn save(&self, path: &Path) -> io::Result<()> {
        permissions::replace_privately(path, &serde_json::to_vec(self)?)
    }

    pub fn endpoints(&self, wanted: &Peers) -> Option<&Arc<Vec<Endpoint>>> {
        self.peers.iter().find(|(peers, _)| peers == wanted).map(|(_, endpoints)| endpoints)
    }
}

/// Removes what was saved in a state folder, so that no later run starts with those policies.
pub fn forget(state_dir: &Path) -> io::Result<()> {
    match fs::remove_file(state_dir.join(FILE_NAME)) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
