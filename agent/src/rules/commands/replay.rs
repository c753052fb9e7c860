//! `agent replay`: runs rules over recorded events, on the events' own clock.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::{Error, Others, report, valid};
use crate::config::FoldWindow;
use crate::diagnostics::{counted, printable, reason};
use crate::event::json::JsonWriter;
use crate::event::{Alert, FORMAT_VERSION};
use crate::remarks::Remarks;
use crate::rules::field::FieldId;
use crate::rules::recorded::{NotAnEvent, Recorded};
use crate::rules::subject::{Buffers, Fields};
use crate::rules::{Detector, Outlet, load};
use crate::sink::Format;
use crate::text_file;
use crate::yaml_files;

/// An event with the longest arguments, all escaped, takes under 1 MiB.
const MAX_LINE_BYTES: u64 = 4 << 20;
/// UTF-16 is decoded as a whole.
const MAX_UTF16_BYTES: u64 = 256 << 20;

#[derive(clap::Args)]
pub struct Replay {
    /// A Sigma rule file, or a folder of them. Repeat it for several
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    others: Others,
    /// Fold repeats of an alert within this time into a count, or `off` [default: 60s]
    #[arg(long, value_name = "TIME")]
    fold: Option<FoldWindow>,
    /// How alerts are written [default: text on a terminal, else json]
    #[arg(long)]
    format: Option<Format>,
    /// What `agent run` wrote as JSON Lines, or - for standard input
    #[arg(value_name = "EVENTS.jsonl", required = true)]
    recordings: Vec<PathBuf>,
}

struct Printer<'a, W> {
    out: &'a mut W,
    format: Format,
    json: JsonWriter,
    buffers: Buffers,
    result: io::Result<()>,
}

impl<W: Write> Outlet<Recorded> for Printer<'_, W> {
    fn alert(&mut self, event: &Recorded, alert: &Alert) {
        let line = match self.format {
            Format::Json => self.json.recorded_alert(&event.json, alert).to_string(),
            Format::Text => printable(&self.as_text(event, alert)),
        };
        if self.result.is_ok() {
            self.result = writeln!(self.out, "{line}");
        }
    }
}

impl<W> Printer<'_, W> {
    fn as_text(&mut self, event: &Recorded, alert: &Alert) -> String {
        let mut reading = self.buffers.begin(event);
        let mut words = |names: &[&str]| {
            let mut words = Vec::new();
            for field in names.iter().filter_map(|name| FieldId::named(name)) {
                words.extend(
                    reading
                        .values(field, false)
                        .iter()
                        .map(|it| String::from_utf8_lossy(it).into_owned()),
                );
            }
            words.join(" ")
        };
        let what = [
            "event.action",
            "file.path",
            "destination.ip",
            "destination.port",
            "dns.question.name",
        ];
        let (time, what, who) =
            (words(&["@timestamp"]), words(&what), words(&["process.command_line"]));
        format!("{time} {alert}  {what}  {who}")
    }
}

fn open(path: &Path) -> io::Result<Box<dyn BufRead>> {
    let mut input: Box<dyn BufRead> = match path.as_os_str() == "-" {
        true => Box::new(io::stdin().lock()),
        false => Box::new(BufReader::new(File::open(path)?)),
    };
    if text_file::is_utf16(input.fill_buf()?) {
        let mut bytes = Vec::new();
        let is_whole =
            input.take(MAX_UTF16_BYTES).read_to_end(&mut bytes)? < MAX_UTF16_BYTES as usize;
        let text = text_file::decode(&bytes).ok().filter(|_| is_whole);
        let text =
            text.ok_or_else(|| io::Error::other("it is UTF-16 that is damaged or over 256 MiB"))?;
        return Ok(Box::new(io::Cursor::new(text)));
    }
    Ok(input)
}

/// `None` for a line that is rightly no event. The error is a cause and a fix.
fn parse(line: &[u8], time_ns: u64) -> Result<Option<Recorded>, (String, &'static str)> {
    let line = line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line).trim_ascii();
    if line.is_empty() {
        return Ok(None);
    }
    let fix = "record events with `agent run --format json`";
    let json: Value = serde_json::from_slice(line)
        .map_err(|error| (format!("not JSON, from column {}", error.column()), fix))?;
    if let Some(version) =
        json["agent"]["format_version"].as_i64().filter(|&it| it > FORMAT_VERSION)
    {
        return Err((
            format!("events of format version {version} are newer than this agent"),
            "upgrade it",
        ));
    }
    match Recorded::new(json, None, time_ns) {
        Err(NotAnEvent::Commentary) => Ok(None),
        other => other.map(Some).map_err(|error| (format!("not an event: {error}"), fix)),
    }
}

impl Replay {
    pub fn run(self, out: &mut impl Write) -> Result<(), Error> {
        let config = self.others.resolve(self.rules)?;
        let set = valid(load(&config.rules), false)?;
        let mut detector =
            Detector::new(set, self.fold.map_or(config.fold_window, |window| window.0));
        let by_default = if io::stdout().is_terminal() { Format::Text } else { Format::Json };
        let (format, json) = (self.format.unwrap_or(by_default), JsonWriter::new());
        let mut printer =
            Printer { out, format, json, buffers: Buffers::default(), result: Ok(()) };
        let (mut remarks, mut events, mut time_ns) = (Remarks::default(), 0, 0);
        for path in &self.recordings {
            remarks.enter(&yaml_files::whole(path).file);
            let read = open(path).and_then(|mut input| {
                let (mut line, mut number) = (Vec::new(), 0);
                while printer.result.is_ok()
                    && (&mut input).take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0
                {
                    number += 1;
                    if line.len() as u64 == MAX_LINE_BYTES {
                        return Err(io::Error::other(format!(
                            "line {number} is over the limit of 4 MiB"
                        )));
                    }
                    match parse(&line, time_ns) {
                        Ok(Some(event)) => {
                            (events, time_ns) = (events + 1, event.time_ns);
                            detector.take(&event, &mut printer);
                        }
                        Ok(None) => {}
                        Err((cause, fix)) => remarks.error(number, cause, fix),
                    }
                    line.clear();
                }
                Ok(())
            });
            if let Err(error) = read {
                remarks.error(
                    0,
                    format_args!("cannot read it: {}", reason(&error)),
                    "check that it is a recording",
                );
            }
        }
        detector.advance(u64::MAX, &mut printer);
        printer.result?;
        let statistics = detector.statistics();
        log::info!(
            "{}: {} matched, {} of them folded",
            counted(events, "event"),
            statistics.matches,
            statistics.folded
        );
        if statistics.correlation_evictions > 0 {
            log::warn!(
                "correlations forgot {} events for lack of room",
                statistics.correlation_evictions
            );
        }
        report(remarks, "recording")
    }
}
