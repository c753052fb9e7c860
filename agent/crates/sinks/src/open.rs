//! Opens sinks, and starts their threads.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io, thread};

use agent_base::messages::reason;
use agent_base::style::wants_colour;
use agent_event::json::JsonWriter;
use agent_event::text::TextWriter;
use sha2::{Digest, Sha256};
use tokio::sync::Notify;

use crate::backpressure::Backpressure;
use crate::batch::Batch;
use crate::destination::Destination;
use crate::file::OutputFile;
use crate::queue::Queue;
use crate::sink::{Renderer, Sink};
use crate::spec::{Format, Spec};
use crate::stats::NO_COUNTS;
use crate::writer::Writer;
use crate::{network, spool};

/// It is outside the state folder, which is usually on /run and so doesn't survive a reboot.
const SPOOL_DIR: &str = "/var/lib/agent/spool";

/// Why a sink could not be opened.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each variant's message describes it")]
pub enum OpenError {
    #[error(
        "cannot open the output {name}: {}; check that its folder exists and is writable",
        reason(source)
    )]
    File { name: String, source: io::Error },
    #[error("the output {0} is not a regular file, so it can't be rotated; remove `rotate`")]
    NotRegular(String),
    #[error("output {name}: {source}")]
    Network { name: String, source: network::Error },
    #[error("cannot listen for signals: {}; check the limit on open files", reason(.0))]
    Signals(io::Error),
}

/// What all of an agent's sinks are opened with.
pub struct SinkOptions<'a> {
    /// The format of the sinks that set none. Without it, a terminal gets text and the rest JSON.
    pub format: Option<Format>,
    /// Each network sink has a folder in it.
    pub spool_dir: &'a Path,
    /// How long a full queue may block the caller.
    pub backpressure: Backpressure,
    /// It is notified when a sink's reader closes the pipe.
    pub on_closed: Arc<Notify>,
}

/// The spools' folder if `--spool-dir` isn't given. Each state folder has its own, so that two
/// agents don't share one.
pub fn default_spool_dir(state_dir: &Path, default: &Path) -> PathBuf {
    let whole: PathBuf =
        std::path::absolute(state_dir).unwrap_or(state_dir.into()).components().collect();
    match whole == default {
        true => SPOOL_DIR.into(),
        false => format!("{SPOOL_DIR}-{}", folder_name(&whole.to_string_lossy())).into(),
    }
}

/// A file name that is readable, and that differs for different names.
fn folder_name(name: &str) -> String {
    let words = name.split(|it: char| !it.is_ascii_alphanumeric()).filter(|it| !it.is_empty());
    let digest = const_hex::encode(Sha256::digest(name));
    format!("{:.80}-{digest:.8}", words.collect::<Vec<_>>().join("-"))
}

impl Sink {
    /// Opens a sink for each spec. It does not wait for network receivers.
    pub fn open_all(specs: &[Spec], options: &SinkOptions) -> Result<Vec<Self>, OpenError> {
        let sinks = specs.iter().map(|spec| Self::open(spec, options)).collect::<Result<_, _>>()?;
        warn_of_orphans(specs, options.spool_dir);
        Ok(sinks)
    }

    fn open(spec: &Spec, options: &SinkOptions) -> Result<Self, OpenError> {
        let (name, queue) = (spec.name.clone(), Arc::new(Queue::new(options.backpressure)));
        let (mut progress, mut on_terminal) = (None, false);
        let failed = |source| OpenError::File { name: spec.name.clone(), source };
        let mut write_to = |file: OutputFile| {
            on_terminal = file.is_terminal();
            let (name, on_closed) = (name.clone(), options.on_closed.clone());
            let writer = Writer { name, queue: queue.clone(), on_closed };
            thread::Builder::new().name("sink".into()).spawn(move || writer.run(file)).map(drop)
        };
        match &spec.destination {
            Destination::Stdout => OutputFile::stdout().and_then(write_to).map_err(failed)?,
            Destination::File(path) => {
                warn_of_late_settings(path);
                let file = OutputFile::open(path, spec.rotation).map_err(failed)?;
                // Rotating a link such as /dev/stdout would rename the link.
                if spec.rotation.is_some() && !fs::symlink_metadata(path).map_err(failed)?.is_file()
                {
                    return Err(OpenError::NotRegular(name));
                }
                write_to(file).map_err(failed)?;
            }
            Destination::Remote(remote) => {
                let folder = options.spool_dir.join(folder_name(&name));
                if name == spec.destination.to_string() {
                    // Earlier releases named the folder after the whole URL, even if its path held a
                    // key.
                    let _ = fs::rename(options.spool_dir.join(folder_name(&remote.url)), &folder);
                }
                let started = network::start(&name, remote, &spec.network, &folder, queue.clone());
                progress = Some(
                    started.map_err(|source| OpenError::Network { name: name.clone(), source })?,
                );
            }
        }
        let default = if on_terminal { Format::Text } else { Format::Json };
        let renderer = match spec.format.or(options.format).unwrap_or(default) {
            Format::Json => Renderer::Json(Box::new(JsonWriter::new())),
            Format::Text => Renderer::Text(TextWriter::new(on_terminal && wants_colour())),
        };
        let recording = match (&spec.destination, &renderer) {
            (Destination::File(path), Renderer::Json(_)) => std::path::absolute(path).ok(),
            _ => None,
        };
        Ok(Self {
            name,
            recording: recording.filter(|it| it.is_file()),
            events: spec.takes(),
            filtered: NO_COUNTS,
            lowest_alert: spec.lowest_alert,
            renderer,
            batch: Batch::default(),
            queue,
            progress,
        })
    }
}

fn warn_of_late_settings(path: &Path) {
    let path = path.to_string_lossy();
    if ["rotate=", "events=", "alerts=", "format="].iter().any(|key| path.contains(key)) {
        log::warn!("all of `{path}` is the file's name; settings go before `file:`");
    }
}

/// A renamed or removed sink leaves its spool behind, and nothing else would say so.
fn warn_of_orphans(specs: &[Spec], spool_dir: &Path) {
    let spooling = specs.iter().filter(|spec| spec.has_spool());
    let own: Vec<_> = spooling.map(|spec| spool_dir.join(folder_name(&spec.name))).collect();
    if own.is_empty() {
        return;
    }
    let folders = fs::read_dir(spool_dir).into_iter().flatten().flatten().map(|it| it.path());
    for folder in folders.filter(|folder| !own.contains(folder) && spool::has_unsent(folder)) {
        log::warn!(
            "{} holds unsent lines of an output that is gone; give an output its `name`, or delete it",
            folder.display()
        );
    }
}
