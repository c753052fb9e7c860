//! `agent replay`: runs rules over recorded events, on the events' own clock.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::sync::Arc;

use agent_base::diagnostics::Diagnostics;
use agent_base::escape::json_line;
use agent_base::messages::{counted, printable};
use agent_base::values::Interval;
use agent_event::json::JsonWriter;
use agent_event::redact::{Redaction, Redactor};
use agent_event::{Alert, Id, recording};
use agent_rules::{
    AlertHandler, Detector, FieldCache, FieldId, Fields, NotAnEvent, Recorded, SeenEvents, load,
};
use agent_sinks::{
    ALERTS, Backpressure, Format, OutputArg, Owner, Sink, SinkOptions, SinkStats, Tally,
};
use tempfile::TempDir;

use super::exit::{Error, Exit, SUCCESS};
use super::output::ignore_broken_pipe;
use super::rules::{RuleFlags, report, valid};
use crate::config::{self, TimeOrOff};

#[derive(clap::Args)]
pub struct Replay {
    /// A Sigma rule file, or a folder of them. Repeat it for several
    #[arg(long, value_name = "PATH")]
    rules: Vec<PathBuf>,
    #[command(flatten)]
    flags: RuleFlags,
    /// Fold repeats of an alert within this time into a count, or `off` [default: 60s]
    #[arg(long, value_name = "TIME")]
    fold: Option<TimeOrOff>,
    /// What to hide in alerts: `secrets`, `none`, or also a regular expression [default: secrets]
    #[arg(long, value_name = "WHAT", allow_hyphen_values = true)]
    redact: Vec<Redaction>,
    /// How alerts are written [default: text on a terminal, else json]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    forward: Forward,
    /// What `agent run` wrote as JSON Lines, or - for standard input
    #[arg(value_name = "EVENTS.jsonl", required = true)]
    recordings: Vec<PathBuf>,
}

struct Printer<'a, W> {
    out: &'a mut W,
    format: Format,
    /// If there are any, they take the place of `out`.
    sinks: &'a mut [Sink],
    redactor: Option<Redactor>,
    renderer: Renderer,
    result: io::Result<()>,
}

struct Renderer {
    json: JsonWriter,
    fields: FieldCache,
    alerts: u64,
}

impl<W: Write> AlertHandler<Recorded> for Printer<'_, W> {
    fn alert(&mut self, event: &Recorded, alert: &Alert) {
        self.renderer.alerts += 1;
        let clean = self.redactor.as_ref().map(|redactor| event.redacted(redactor));
        let event = clean.as_ref().unwrap_or(event);
        let mut line = |format| self.renderer.line(format, event, alert);
        for sink in self.sinks.iter_mut() {
            sink.recorded_alert(alert, Owner::of_recorded(&event.json), event.time_ns, &mut line);
        }
        if self.result.is_ok() && self.sinks.is_empty() {
            self.result = self.out.write_all(&[line(self.format), vec![b'\n']].concat());
        }
    }
}

impl Renderer {
    fn line(&mut self, format: Format, event: &Recorded, alert: &Alert) -> Vec<u8> {
        if format == Format::Text {
            return printable(&self.as_text(event, alert)).into();
        }
        // The id is derived from the content, so that a receiver can deduplicate a repeated replay.
        let id = Id::of(&format!("{} {} {}", self.alerts, alert.rule.id, event.json));
        json_line(&self.json.recorded_alert(&event.json, alert, &id))
    }

    fn as_text(&mut self, event: &Recorded, alert: &Alert) -> String {
        let mut reading = self.fields.begin(event);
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
    pub fn run(self) -> Exit {
        match self.replay(&mut io::stdout().lock()) {
            Err(Error::Output(error)) => ignore_broken_pipe(Err(error)),
            other => other.map(|()| SUCCESS),
        }
    }

    fn replay(self, out: &mut impl Write) -> Result<(), Error> {
        let config = self.flags.resolve_redacting(self.rules, self.redact)?;
        let set = valid(load(&config.rules), false)?;
        let mut detector =
            Detector::new(set, self.fold.map_or(config.fold_window, |window| window.0));
        let by_default = if io::stdout().is_terminal() { Format::Text } else { Format::Json };
        let format = self.format.unwrap_or(by_default);
        let mut outputs = self.forward.open(self.format)?;
        let renderer =
            Renderer { json: JsonWriter::new(), fields: FieldCache::default(), alerts: 0 };
        let (sinks, redactor) = (&mut outputs.sinks, Redactor::new(&config.redactions));
        let mut printer = Printer { out, format, sinks, redactor, renderer, result: Ok(()) };
        let (mut diagnostics, mut events, mut time_ns) = (Diagnostics::default(), 0, 0);
        let (mut replayed, mut from_alerts) = (SeenEvents::default(), 0);
        for path in &self.recordings {
            recording::read(path, &mut diagnostics, &mut |json| {
                match Recorded::new(json, None, time_ns) {
                    Ok(event) => {
                        events += usize::from(!event.is_from_alert);
                        if replayed.is_new(&event) {
                            from_alerts += usize::from(event.is_from_alert);
                            time_ns = event.time_ns;
                            detector.detect(&event, &mut printer);
                        }
                    }
                    Err(NotAnEvent::Derived) => {}
                    Err(error) => return Err(format!("not an event: {error}")),
                }
                // A pipe's next line may be long in coming.
                if path.as_os_str() == "-" {
                    printer.sinks.iter_mut().for_each(Sink::flush);
                }
                Ok(printer.result.is_ok())
            });
        }
        detector.advance(u64::MAX, &mut printer);
        printer.result?;
        let statistics = detector.statistics();
        let from_alerts = (from_alerts > 0).then(|| format!(", and {from_alerts} from alerts"));
        log::info!(
            "{}{}: {} matched, {} of them folded",
            counted(events, "event"),
            from_alerts.unwrap_or_default(),
            statistics.matches,
            statistics.folded
        );
        if statistics.correlation_evictions > 0 {
            log::warn!(
                "correlations forgot {} events for lack of room",
                statistics.correlation_evictions
            );
        }
        let delivery = outputs.finish();
        report(diagnostics, "recording").and(delivery)
    }
}

/// The flags that send the alerts to sinks, which is also a way to test a sink.
#[derive(clap::Args)]
struct Forward {
    /// Send the alerts to this sink, as `agent run` would. Repeat it for several
    #[arg(long, value_name = "SINK")]
    output: Vec<OutputArg>,
    /// Keep what network sinks couldn't send here, for the next replay [default: keep nothing]
    #[arg(long, value_name = "DIR", requires = "output")]
    spool_dir: Option<PathBuf>,
    /// Give up on a sink that stands still for this long
    #[arg(long, value_name = "TIME", default_value = "10s")]
    wait: Interval,
}

struct Outputs {
    sinks: Vec<Sink>,
    temporary_spool: Option<TempDir>,
}

impl Forward {
    fn open(self, format: Option<Format>) -> Result<Outputs, Error> {
        let specs = OutputArg::resolve(self.output).map_err(config::Error::Output)?;
        let needs_temporary = self.spool_dir.is_none() && specs.iter().any(|it| it.has_spool());
        let temporary = needs_temporary.then(TempDir::new).transpose().map_err(Error::Spool)?;
        let spool_dir = temporary.as_ref().map(|it| it.path().to_owned()).or(self.spool_dir);
        let sink_options = SinkOptions {
            format,
            spool_dir: &spool_dir.unwrap_or_default(),
            backpressure: Backpressure::Offline(self.wait.0),
            on_closed: Arc::default(),
        };
        Ok(Outputs { sinks: Sink::open_all(&specs, &sink_options)?, temporary_spool: temporary })
    }
}

impl Outputs {
    /// Says what became of each sink's alerts, and fails unless all arrived.
    fn finish(mut self) -> Result<(), Error> {
        Sink::finish(&mut self.sinks);
        let mut incomplete = 0;
        for sink in &self.sinks {
            let SinkStats { tallies, spool, failure, .. } = sink.stats();
            let (Tally { delivered, dropped, queued, .. }, spool) =
                (tallies[ALERTS], spool.unwrap_or_default());
            let earlier = (spool.recovered + spool.discarded > 0).then(|| {
                format!(
                    "; of earlier runs, {} delivered, {} discarded",
                    spool.recovered, spool.discarded
                )
            });
            let set_aside = spool.set_aside_file.map(|file| match self.temporary_spool {
                Some(_) => "; give --spool-dir to keep the refused ones".into(),
                None => format!("; {} set aside in {file}", spool.set_aside),
            });
            let is_incomplete = dropped + queued + spool.bytes + spool.set_aside > 0;
            let cause = failure.filter(|_| is_incomplete).map(|cause| format!(": {cause}"));
            log::info!(
                "{}: {} delivered, {dropped} dropped, {queued} unsent{}{}{}",
                sink.name,
                counted(delivered as usize, "alert"),
                earlier.unwrap_or_default(),
                set_aside.unwrap_or_default(),
                cause.unwrap_or_default(),
            );
            incomplete += usize::from(is_incomplete);
        }
        if incomplete == 0 { Ok(()) } else { Err(Error::Undelivered(incomplete)) }
    }
}
