//! What the agent keeps for `agent top`: the last alerts, and each program's event rate while
//! `top` runs.

use std::collections::VecDeque;

use agent_base::escape::terminal_word;
use agent_event::redact::Redactor;
use agent_event::text::TextWriter;
use agent_event::{Actor, Alert, Event, LEVELS, Level};
use serde::{Deserialize, Serialize};

use super::event_rates::{EventRates, Tracked};

pub const MAX_ALERTS: usize = 32;
const MAX_PROGRAMS: usize = 32;
const MAX_TEXT_CHARACTERS: usize = 400;

/// Rule and policy matches, in the order of `LEVELS`.
#[derive(Clone, Copy, Debug, Default)]
pub struct AlertCounts(pub [u64; LEVELS.len()]);

impl AlertCounts {
    pub fn add(&mut self, alert: &Alert) {
        let place = LEVELS.iter().position(|&level| level == alert.rule.level);
        place.into_iter().for_each(|place| self.0[place] += alert.count);
    }
}

#[derive(Default)]
pub struct Activity {
    /// The newest first. They are redacted and formatted only when `top` polls.
    alerts: VecDeque<(Event, Alert)>,
    rates: Option<Box<EventRates>>,
}

/// Its texts are redacted, and safe for a terminal.
#[derive(Default, Serialize, Deserialize)]
pub struct Summary {
    pub programs: Vec<Program>,
    pub alerts: Vec<RecentAlert>,
}

/// The processes that run one executable in one container.
#[derive(Serialize, Deserialize)]
pub struct Program {
    pub events_per_second: f64,
    /// The most frequent kind of event.
    pub usual_event: String,
    pub container: String,
    /// The pid and the command are those of the process with the latest event.
    pub pid: u32,
    pub command: String,
}

#[derive(Serialize, Deserialize)]
pub struct RecentAlert {
    /// High or critical.
    #[serde(rename = "is_grave")]
    pub is_severe: bool,
    pub line: String,
}

impl Activity {
    #[inline]
    pub fn record_event(&mut self, event: &Event) {
        if self.rates.as_mut().is_some_and(|rates| !rates.count(event)) {
            self.rates = None;
        }
    }

    pub fn record_alert(&mut self, event: &Event, alert: &Alert) {
        self.alerts.truncate(MAX_ALERTS - 1);
        self.alerts.push_front((event.clone(), alert.clone()));
    }

    /// Events are counted from the first call until shortly after the last call.
    pub fn summarize(&mut self, now_ns: u64, mut redactor: Option<&mut Redactor>) -> Summary {
        let rates = self.rates.take().filter(|rates| rates.is_polled(now_ns));
        let rates = self.rates.insert(rates.unwrap_or_else(|| EventRates::new(now_ns).into()));
        let program = |(events_per_second, tracked): (f64, &Tracked)| {
            let clean = redactor.as_mut().map(|redactor| redactor.actor(&tracked.last));
            let actor = clean.as_ref().unwrap_or(&tracked.last);
            Program {
                events_per_second,
                usual_event: tracked.usual_event().into(),
                container: container_of(actor),
                pid: actor.process.key.pid,
                command: command_of(actor),
            }
        };
        let programs = rates.ranking(now_ns).into_iter().take(MAX_PROGRAMS).map(program).collect();

        let mut writer = TextWriter::new(false);
        let recent = |(event, alert): &(Event, Alert)| {
            let clean = redactor.as_mut().and_then(|redactor| redactor.redacted(event));
            let mut line = Vec::new();
            writer.alert(&mut line, clean.as_deref().unwrap_or(event), alert, None);
            RecentAlert {
                is_severe: matches!(alert.rule.level, Level::High | Level::Critical),
                line: shortened(&line).replacen("ALERT       ", "", 1),
            }
        };
        Summary { programs, alerts: self.alerts.iter().map(recent).collect() }
    }
}

fn shortened(text: &[u8]) -> String {
    String::from_utf8_lossy(text).trim_end().chars().take(MAX_TEXT_CHARACTERS).collect()
}

/// Shows the executable in place of `argv[0]`, which a process can set to anything.
fn command_of(actor: &Actor) -> String {
    let Some(program) = &actor.process.program else { return "?".into() };
    let mut line = Vec::new();
    terminal_word(&mut line, program.executable.as_ref().map_or(&program.name, |it| &it.bytes));
    for argument in program.args.iter().skip(1) {
        line.push(b' ');
        terminal_word(&mut line, argument);
    }
    shortened(&line)
}

fn container_of(actor: &Actor) -> String {
    let Some(container) = actor.container() else { return "-".into() };
    let name = actor.pod().map(|pod| &pod.name).or_else(|| actor.workload()?.name.as_ref());
    let mut word = Vec::new();
    terminal_word(&mut word, name.unwrap_or(&format!("{:.12}", container.id)).as_bytes());
    shortened(&word)
}
