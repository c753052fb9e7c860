//! `agent replay`: runs rules over recorded events, on the events' own clock.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use super::{Error, Others, report, valid};
use crate::config::FoldWindow;
use crate::diagnostics::{counted, printable};
use crate::event::Alert;
use crate::event::json::JsonWriter;
use crate::recording;
use crate::remarks::Remarks;
use crate::rules::field::FieldId;
use crate::rules::recorded::{NotAnEvent, Recorded};
use crate::rules::subject::{Buffers, Fields};
use crate::rules::{Detector, Outlet, load};
use crate::sink::Format;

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
            recording::read(path, &mut remarks, &mut |json| {
                match Recorded::new(json, None, time_ns) {
                    Ok(event) => {
                        (events, time_ns) = (events + 1, event.time_ns);
                        detector.take(&event, &mut printer);
                    }
                    Err(NotAnEvent::Commentary) => {}
                    Err(error) => return Err(format!("not an event: {error}")),
                }
                Ok(printer.result.is_ok())
            });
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
