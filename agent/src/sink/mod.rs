//! Where events go. Each sink renders into batches, which a thread of its own writes out.

mod queue;
mod writer;

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::{env, fmt, thread};

use tokio::sync::Notify;

pub use self::queue::{ALERTS, ROWS, Tally};
use self::queue::{Batch, Mark, Queue};
use crate::diagnostics::reason;
use crate::event::json::JsonWriter;
use crate::event::text::TextWriter;
use crate::event::{Alert, Event, LossSummary};
use crate::latency::Distribution;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Stdout,
    File(PathBuf),
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.strip_prefix("file:") {
            Some(path) if !path.is_empty() => Ok(Self::File(path.into())),
            None if text == "stdout" => Ok(Self::Stdout),
            _ => Err(format!("unknown output `{text}`, expected stdout or file:PATH")),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Stdout => formatter.write_str("stdout"),
            Self::File(path) => write!(formatter, "file:{}", path.display()),
        }
    }
}

impl Destination {
    fn open(&self) -> io::Result<File> {
        match self {
            Self::Stdout => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
            // Events hold everyone's arguments, so only the owner may read them. Without
            // O_NONBLOCK, a FIFO that has no reader would hang the start.
            Self::File(path) => File::options()
                .append(true)
                .create(true)
                .mode(0o600)
                .custom_flags(libc::O_NONBLOCK)
                .open(path),
        }
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "cannot open the output {destination}: {}; check that its folder exists and is writable",
    reason(source)
)]
pub struct OpenError {
    destination: Destination,
    source: io::Error,
}

enum Renderer {
    Json(Box<JsonWriter>),
    Text(TextWriter),
}

pub struct Sink {
    pub destination: Destination,
    renderer: Renderer,
    batch: Batch,
    queue: Arc<Queue>,
}

/// A sink's figures at one moment.
pub struct Reading {
    /// By kind, and then [`ALERTS`].
    pub tallies: [Tally; ROWS],
    pub delay: Distribution,
    /// Why it can't write, while that lasts.
    pub failure: Option<String>,
}

impl Sink {
    /// `on_closed` is notified if the reader goes away for good.
    pub fn open(
        destination: &Destination,
        format: Option<Format>,
        on_closed: Arc<Notify>,
    ) -> Result<Self, OpenError> {
        let failed = |source| OpenError { destination: destination.clone(), source };
        let file = destination.open().map_err(failed)?;
        let on_terminal = file.is_terminal();
        let renderer = match format.unwrap_or(if on_terminal { Format::Text } else { Format::Json })
        {
            Format::Json => Renderer::Json(Box::new(JsonWriter::new())),
            Format::Text => Renderer::Text(TextWriter::new(on_terminal && wants_colour())),
        };
        let queue = Arc::new(Queue::default());
        let writer =
            writer::Writer { name: destination.to_string(), queue: queue.clone(), on_closed };
        thread::Builder::new()
            .name("sink".into())
            .spawn(move || writer.run(file))
            .map_err(failed)?;
        Ok(Self { destination: destination.clone(), renderer, batch: Batch::default(), queue })
    }

    pub fn event(&mut self, event: &Event) {
        match &mut self.renderer {
            Renderer::Json(writer) => writer.event(&mut self.batch.bytes, event),
            Renderer::Text(writer) => writer.event(&mut self.batch.bytes, event),
        }
        self.mark(event.kind as usize, event);
    }

    pub fn alert(&mut self, event: &Event, alert: &Alert) {
        match &mut self.renderer {
            Renderer::Json(writer) => writer.alert(&mut self.batch.bytes, event, alert),
            Renderer::Text(writer) => writer.alert(&mut self.batch.bytes, event, alert),
        }
        self.mark(ALERTS, event);
    }

    #[inline]
    fn mark(&mut self, row: usize, event: &Event) {
        self.batch.marks.push(Mark { row, time_ns: event.time_ns, end: self.batch.bytes.len() });
        if self.batch.is_full() {
            self.flush();
        }
    }

    pub fn losses(&mut self, summary: &LossSummary) {
        match &mut self.renderer {
            Renderer::Json(writer) => writer.losses(&mut self.batch.bytes, summary),
            Renderer::Text(writer) => writer.losses(&mut self.batch.bytes, summary),
        }
        self.flush();
    }

    pub fn flush(&mut self) {
        if !self.batch.bytes.is_empty() {
            self.queue.hand_over(&mut self.batch);
        }
    }

    /// Waits for what is queued to be written. If the reader stalls, the rest is counted as dropped.
    pub fn finish(&mut self) {
        self.flush();
        self.queue.wait_until_written();
    }

    pub fn is_closed(&self) -> bool {
        self.queue.is_closed()
    }

    /// By kind, and then [`ALERTS`].
    pub fn tallies(&self) -> [Tally; ROWS] {
        self.queue.tallies()
    }

    pub fn reading(&self) -> Reading {
        self.queue.reading()
    }
}

fn wants_colour() -> bool {
    env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && env::var_os("TERM").is_none_or(|term| term != "dumb")
}
