//! The last stage: secrets are taken out, and events and alerts go to every sink.

use std::borrow::Cow;

use crate::event::{Alert, Event, Response};
use crate::redact::Redactor;
use crate::rules::Outlet;
use crate::sensor::Killer;
use crate::sink::Sink;

#[derive(Default)]
pub struct Outputs {
    pub sinks: Vec<Sink>,
    pub redactor: Option<Redactor>,
    pub killer: Option<Killer>,
}

impl Outputs {
    #[inline]
    fn write(&mut self, event: &Event, to: impl Fn(&mut Sink, &Event)) {
        let clean = self
            .redactor
            .as_mut()
            .map_or(Cow::Borrowed(event), |it| Cow::Owned(it.redacted(event)));
        self.sinks.iter_mut().for_each(|sink| to(sink, &clean));
    }

    pub fn event(&mut self, event: &Event) {
        self.write(event, Sink::event);
    }
}

impl Outlet<Event> for Outputs {
    fn alert(&mut self, event: &Event, alert: &Alert) {
        self.write(event, |sink, event| sink.alert(event, alert));
    }

    fn kill(&mut self, event: &Event) -> Option<Response> {
        Some(self.killer.as_mut()?.kill(&event.actor.process))
    }
}
