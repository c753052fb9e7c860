//! A pipeline that holds every event against the rules, and writes it as JSON to `/dev/null`.

use std::sync::Arc;

use agent::offline::{Lookups, Outputs, Pipeline, Selection};
use agent_common::kind::Kind;
use agent_event::Host;
use agent_event::redact::{Redaction, Redactor};
use agent_event::watch::Watches;
use agent_rules::{DEFAULT_FOLD_WINDOW, Detector};
use agent_sinks::{Backpressure, Destination, Format, Sink, SinkOptions};
use anyhow::{Result, ensure};

pub fn open(
    rules: &agent_rules::Options,
    lookups: Lookups,
    backpressure: Backpressure,
) -> Result<Pipeline> {
    let loaded = agent_rules::load(rules);
    ensure!(loaded.report(false), "the rules have errors");
    let (format, spool_dir) = (Some(Format::Json), "".as_ref());
    let sink_options = SinkOptions { format, spool_dir, backpressure, on_closed: Arc::default() };
    let sinks = Sink::open_all(&[Destination::File("/dev/null".into()).into()], &sink_options)?;
    Ok(Pipeline::new(
        Host { name: "bench".into(), boot_id: "0".repeat(32), agent_version: None },
        Selection::new(Kind::events().collect(), Watches::default()),
        lookups,
        Detector::new(Arc::new(loaded.content), DEFAULT_FOLD_WINDOW),
        Outputs { sinks, redactor: Redactor::new(&[Redaction::Secrets]), ..Outputs::default() },
    ))
}
