//! What the state folder tells the next run: that this one didn't stop by itself, and who has
//! unloaded its policies since.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use agent_base::clock;
use agent_base::messages::reason;
use serde::{Deserialize, Serialize};

use super::caller::Caller;

const RUNNING: &str = "running";
const UNLOADED: &str = "unloaded.json";

#[derive(Serialize, Deserialize)]
pub struct Unload {
    pub wall_ns: i64,
    pub by: Caller,
}

/// Returns whether the file was there already. It is then left as it is.
fn create(path: &Path, content: &[u8]) -> bool {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path);
    let written: io::Result<()> = file.and_then(|mut file| file.write_all(content));
    written.is_err_and(|error| {
        let existed = error.kind() == ErrorKind::AlreadyExists;
        if !existed {
            log::warn!(
                "cannot write {}: {}; make room in --state-dir",
                path.display(),
                reason(&error)
            );
        }
        existed
    })
}

/// Returns whether the last run ended without [`note_stop`].
pub fn note_start(state_dir: &Path) -> bool {
    create(&state_dir.join(RUNNING), b"")
}

pub fn note_stop(state_dir: &Path) {
    // If this fails, the next start reports an unclean stop.
    let _ = fs::remove_file(state_dir.join(RUNNING));
}

/// Notes that this process has unloaded policies.
pub fn note_unload(state_dir: &Path) {
    let unload = Caller::own().map(|by| Unload { wall_ns: clock::wall_ns(), by });
    create(&state_dir.join(UNLOADED), serde_json::json!(unload).to_string().as_bytes());
}

pub fn take_unload(state_dir: &Path) -> Option<Unload> {
    let path = state_dir.join(UNLOADED);
    let content = fs::read(&path).ok()?;
    // If this fails, the next start reports it again.
    let _ = fs::remove_file(path);
    serde_json::from_slice(&content).ok()
}
