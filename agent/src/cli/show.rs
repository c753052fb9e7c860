//! `agent show`.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use agent_base::diagnostics::{Diagnostic, Diagnostics};
use agent_event::redact::{Redaction, Redactor};
use agent_story::Story;
use tempfile::NamedTempFile;

use super::exit::{Error, Exit, SUCCESS};
use super::flags::ReportFlags;
use super::output::print_report;
use crate::monitor::control::{Request, client};
use crate::monitor::status::Status;

/// Where the packaged service records.
const PACKAGED_RECORDING: &str = "/var/log/agent/events.jsonl";

#[derive(clap::Args)]
pub struct Show {
    /// The `event.id` of an alert or an event
    #[arg(value_parser = event_id)]
    id: String,
    /// What `agent run` wrote as JSON Lines, or - for standard input. Its rotated files are read too [default: the running agent's]
    #[arg(value_name = "EVENTS.jsonl")]
    recordings: Vec<PathBuf>,
    /// Write one self-contained web page to this file
    #[arg(long, value_name = "FILE", conflicts_with = "json")]
    html: Option<PathBuf>,
    /// Keep this many of the nearest lines in the timeline
    #[arg(long, value_name = "LINES", default_value_t = 1000, value_parser = clap::value_parser!(u16).range(1..=20_000))]
    limit: u16,
    /// What to hide: `secrets`, `none`, or also a regular expression [default: secrets]
    #[arg(long, value_name = "WHAT", allow_hyphen_values = true)]
    redact: Vec<Redaction>,
    #[command(flatten)]
    report: ReportFlags,
}

fn event_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().trim_matches('"').to_ascii_lowercase();
    let is_id = id.len() == 32 && id.bytes().all(|it| it.is_ascii_hexdigit());
    is_id.then_some(id).ok_or("expected the 32 hexadecimal digits of an `event.id`")
}

impl Show {
    pub fn run(mut self) -> Exit {
        if self.recordings.is_empty() {
            self.recordings = of_agent(&self.report.agent.state_dir()?)?;
        }
        let mut copies = Vec::new();
        for path in &mut self.recordings {
            let is_stdin = path.as_os_str() == "-";
            if is_stdin || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir()) {
                let copy = copy_of(if is_stdin { Path::new("/dev/stdin") } else { path })
                    .map_err(Error::Input)?;
                *path = copies.push_mut(copy).path().into();
            }
        }
        let files = agent_story::with_rotated(&self.recordings);
        let (redactor, mut diagnostics) =
            (Redactor::new(&Redaction::resolve(self.redact, Vec::new())), Diagnostics::default());
        let story =
            Story::read(&self.id, &files, self.limit.into(), redactor.as_ref(), &mut diagnostics);
        let errors = diagnostics.errors;
        diagnostics.sorted().iter().for_each(Diagnostic::log);
        match (story, self.html) {
            (None, _) if errors == 0 => return Err(Error::NoSuchLine(self.id)),
            (None, _) => {}
            (Some(story), None) => drop(print_report(&story, self.report.json, true)?),
            (Some(story), Some(path)) => {
                // As private as the recording.
                let file =
                    File::options().write(true).create(true).truncate(true).mode(0o600).open(&path);
                let written = file.and_then(|mut it| it.write_all(story.html().as_bytes()));
                written.map_err(|error| Error::Write(path, error))?;
            }
        }
        if errors == 0 { Ok(SUCCESS) } else { Err(Error::Invalid(errors, "recording")) }
    }
}

/// A story takes two readings, and a pipe allows one.
fn copy_of(pipe: &Path) -> io::Result<NamedTempFile> {
    let mut copy = NamedTempFile::new()?;
    io::copy(&mut File::open(pipe)?, &mut copy).map(|_| copy)
}

fn of_agent(state_dir: &Path) -> Result<Vec<PathBuf>, Error> {
    let files = match client::ask::<Status>(state_dir, Request::Status) {
        Ok(status) => {
            status.sinks.into_iter().filter_map(|it| it.recording.map(PathBuf::from)).collect()
        }
        Err(_) => Vec::from_iter(Some(PathBuf::from(PACKAGED_RECORDING)).filter(|it| it.exists())),
    };
    if files.is_empty() { Err(Error::NoRecording) } else { Ok(files) }
}
