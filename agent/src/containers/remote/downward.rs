//! The agent's own pod, from a downward-API volume.

use std::io;
use std::path::Path;

use agent_base::text_file;
use agent_event::workload::{Labels, Pod};

use super::error::Error;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub fn pod(folder: &Path) -> Result<Pod, Error> {
    let read = |name| {
        let text = text_file::read(&folder.join(name), MAX_FILE_BYTES);
        text.map(|text| text.trim().to_owned())
            .map_err(|error| io::Error::other(format!("its file `{name}`: {}", error.cause)))
    };
    let labels = labels_in(&read("labels")?);
    Ok(Pod {
        namespace: read("namespace")?,
        name: read("name")?,
        uid: read("uid").unwrap_or_default(),
        labels: Some(labels.ok_or(Error::Malformed)?),
        ..Pod::default()
    })
}

pub fn labels_in(text: &str) -> Option<Labels> {
    // A label's value has no character that the quotes would escape.
    let label = |line: &str| {
        let (key, value) = line.split_once('=')?;
        Some((key.to_owned(), value.strip_prefix('"')?.strip_suffix('"')?.to_owned()))
    };
    text.lines().map(label).collect()
}
