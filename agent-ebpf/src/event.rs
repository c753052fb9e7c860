//! Sends events: the head that they all share, then a payload.

use agent_common::kind::Kind;
use agent_common::records::{Head, flag};

use crate::announce::Places;
use crate::draft::{Draft, LARGE, SMALL};
use crate::task::Task;
use crate::walk::Location;
use crate::{awaited, ring};

#[repr(C)]
struct Record<P> {
    head: Head,
    payload: P,
}

/// An event of the current task that is about to be sent.
#[derive(Clone, Copy)]
pub struct Event {
    kind: Kind,
    flags: u16,
    task: Task,
    now: u64,
    places: Places,
}

impl Event {
    #[inline(always)]
    pub fn new(kind: Kind, task: Task, now: u64) -> Self {
        Self { kind, flags: 0, task, now, places: Places::announce(task, now, kind) }
    }

    #[inline(always)]
    pub fn with_flags(self, flags: u16) -> Self {
        Self { flags: self.flags | flags, ..self }
    }

    /// Sends the event through `send`, and arranges for a return probe to report its result.
    /// `object` and `detail` are kept for that probe.
    #[inline(always)]
    pub fn await_result(self, object: u64, detail: u64, send: impl FnOnce(Self) -> bool) {
        if send(self.with_flags(flag::RESULT_FOLLOWS)) {
            awaited::arm(self.kind, object, detail);
        } else {
            awaited::disarm();
        }
    }

    #[inline(always)]
    fn write<P>(self, record: &mut Record<P>) -> &mut P {
        const { assert!(size_of::<Record<P>>() == size_of::<Head>() + size_of::<P>()) };
        let head = &mut record.head;
        head.header = ring::header(self.kind, self.task.tid(), self.now);
        head.header.flags = self.flags;
        head.process = self.task.key();
        head.comm = self.task.comm();
        head.context.directory = self.places.directory;
        head.context.cgroup = self.places.cgroup;
        self.task.write_context(&mut head.context);
        &mut record.payload
    }

    /// Sends an event without texts. `fill` writes every field of the payload.
    #[inline(always)]
    pub fn send<P: 'static>(self, fill: impl FnOnce(&mut P)) -> bool {
        ring::send_fixed(
            self.kind,
            #[inline(always)]
            |record| fill(self.write(record)),
        )
    }

    /// Sends an event that has one path.
    #[inline(always)]
    pub fn send_with_path<P, const TYPED: bool>(
        self,
        payload: P,
        location: Location<TYPED>,
    ) -> bool {
        let Some(mut draft) = Draft::<SMALL>::small(self.kind) else { return false };
        *self.write(draft.begin()) = payload;
        draft.path(location);
        draft.send(self.kind)
    }

    /// Starts an event with several texts. `fill` writes every field of the payload.
    #[inline(always)]
    pub fn draft<P>(self, fill: impl FnOnce(&mut P)) -> Option<Draft<LARGE>> {
        let mut draft = Draft::large(self.kind)?;
        fill(self.write(draft.begin()));
        Some(draft)
    }
}
