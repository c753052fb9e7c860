//! The sinks of a running agent, and what else the end of the pipeline needs.

use std::io;
use std::rc::Rc;
use std::sync::Arc;

use agent_base::diagnostics::Diagnostics;
use agent_base::yaml_files::{self, File};
use agent_event::redact::Redactor;
use agent_event::response::{Action, Extent, Trigger};
use agent_event::{Actor, Id, LossSummary};
use agent_rules::Selection;
use agent_sinks::{Backpressure, OpenError, Sink, SinkOptions, Spec};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::Notify;

use super::activity::{Activity, AlertCounts};
use crate::config::Config;
use crate::respond::killer::Killer;

/// A response that a rule has triggered. It is carried out between two reads of the ring.
pub struct Triggered {
    pub rule: String,
    pub action: Action,
    pub extent: Extent,
    pub actor: Rc<Actor>,
}

#[derive(Default)]
pub struct Outputs {
    pub sinks: Vec<Sink>,
    /// By sink, the events that it leaves out. It may be shorter.
    pub drops: Vec<Option<Selection>>,
    pub triggered: Vec<Triggered>,
    pub redactor: Option<Redactor>,
    pub killer: Option<Killer>,
    pub alert_counts: AlertCounts,
    pub activity: Activity,
    /// The id of the last line that was written. Every sink gives that line the same id.
    pub id: Id,
}

impl Outputs {
    /// `on_closed` is notified if a reader goes away for good.
    pub fn open(config: &Config, on_closed: Arc<Notify>) -> Result<Self, OpenError> {
        for Spec { name, events, .. } in &config.outputs {
            let mut named = events.iter().flat_map(|kinds| kinds.iter());
            if let Some(kind) = named.find(|&kind| !config.events.contains(kind)) {
                log::warn!("{name} gets no {} events; add them to --events", kind.name());
            }
        }
        let (backpressure, spool_dir) =
            (Backpressure::live(config.outputs.len()), &config.spool_dir);
        let sink_options =
            SinkOptions { format: config.format, spool_dir, backpressure, on_closed };
        let sinks = Sink::open_all(&config.outputs, &sink_options)?;
        reopen_on_signals(&sinks).map_err(OpenError::Signals)?;
        Ok(Self { sinks, redactor: Redactor::new(&config.redactions), ..Self::default() })
    }

    /// A burst of alerts about one target is one response.
    pub fn trigger(
        &mut self,
        actor: &Rc<Actor>,
        rule: &str,
        &Trigger { action, extent, .. }: &Trigger,
    ) {
        let login = |it: &Actor| it.process.login.as_ref().map(|it| it.leader);
        let has_same_target = |other: &Actor| match extent {
            Extent::Process => other.process.key == actor.process.key,
            Extent::Session => login(other) == login(actor),
            Extent::Container => other.container() == actor.container(),
            Extent::Cgroup => other.context.cgroup == actor.context.cgroup,
        };
        let is_same = |it: &Triggered| {
            (it.action, it.extent) == (action, extent) && has_same_target(&it.actor)
        };
        if !self.triggered.iter().any(is_same) {
            self.triggered.push(Triggered {
                rule: rule.into(),
                action,
                extent,
                actor: actor.clone(),
            });
        }
    }

    pub fn losses(&mut self, summary: &LossSummary) {
        self.id.advance();
        self.sinks.iter_mut().for_each(|sink| sink.losses(summary, &self.id));
    }

    pub fn finish(&mut self) {
        Sink::finish(&mut self.sinks);
    }
}

/// Compiles each sink's `drop`.
pub fn drops(specs: &[Spec], diagnostics: &mut Diagnostics) -> Vec<Option<Selection>> {
    let compile = |Spec { name, drop, .. }: &Spec| {
        let file = match drop.as_ref()? {
            inline if inline.starts_with(['{', '[']) => {
                File::new(format!("the `drop` of {name}").as_ref(), inline.clone().into(), true)
            }
            path => {
                File::new(path.as_ref(), yaml_files::read(path.as_ref(), diagnostics)?.into(), true)
            }
        };
        Some(Selection::compile(&file, diagnostics))
    };
    specs.iter().map(compile).collect()
}

/// logrotate's scripts send SIGHUP or SIGUSR1 after they have moved a file.
fn reopen_on_signals(sinks: &[Sink]) -> io::Result<()> {
    for kind in [SignalKind::hangup(), SignalKind::user_defined1()] {
        let (mut signals, reopeners) =
            (signal(kind)?, Vec::from_iter(sinks.iter().map(Sink::reopener)));
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                reopeners.iter().for_each(|reopen| reopen());
            }
        });
    }
    Ok(())
}
