//! Sends events: the [`Head`] that they all start with, then a payload.

use agent_common::kind::Kind;
use agent_common::records::{Head, flag};

use crate::filters::admit;
use crate::kernel::task::Task;
use crate::maps::ring_share::Class;
use crate::paths::announce;
use crate::records::awaited::{self, Kept};
use crate::records::draft::{Draft, LARGE, SMALL};
use crate::ring;

/// The fixed part of an event's record.
#[repr(C)]
pub struct Record<P> {
    pub head: Head,
    pub payload: P,
}

/// An event of the current task that is about to be sent.
#[derive(Clone, Copy)]
pub struct Event {
    kind: Kind,
    flags: u16,
    /// For the return probe, if one is to report the result.
    awaiting: Option<Kept>,
    pub task: Task,
    now: u64,
    directory: u64,
    cgroup: u64,
}

#[inline(never)]
fn directory_id(task: Task, now: u64, of: Class) -> u64 {
    task.working_directory().map_or(0, |location| announce::place(location, now, of))
}

#[inline(never)]
fn cgroup_id(task: Task, now: u64, of: Class) -> u64 {
    announce::cgroup(task, now, of).unwrap_or(0)
}

#[inline(never)]
fn write_process(task: Task, head: &mut Head) {
    head.header.tid = task.tid();
    head.process = task.key();
    head.comm = task.comm();
    task.write_context(&mut head.context);
}

impl Event {
    /// Starts an event that bypasses allowlists and rate limits, such as an exec or an exit, which
    /// the agent needs in order to track processes.
    #[inline(always)]
    pub fn tracking(kind: Kind, task: Task, now: u64) -> Self {
        let class = Class::of(kind);
        let (directory, cgroup) = (directory_id(task, now, class), cgroup_id(task, now, class));
        Self { kind, flags: 0, awaiting: None, task, now, directory, cgroup }
    }

    /// Starts an event, unless the task is allowlisted or over its rate.
    #[inline(always)]
    pub fn admitted(kind: Kind, task: Task, now: u64) -> Option<Self> {
        // A closure may not be inlined, and then the verifier no longer knows the kind.
        if admit::admit(kind, task, now) { Some(Self::tracking(kind, task, now)) } else { None }
    }

    #[inline(always)]
    pub fn with_flag(self, flag: u16, is_set: bool) -> Self {
        Self { flags: self.flags | if is_set { flag } else { 0 }, ..self }
    }

    /// Arranges for a return probe to report the result.
    #[inline(always)]
    pub fn awaiting(self, kept: Kept) -> Self {
        Self { awaiting: Some(kept), ..self.with_flag(flag::RESULT_FOLLOWS, true) }
    }

    /// Writes the record's head, and returns its payload for the caller to fill.
    #[inline(always)]
    pub fn write<P>(self, record: &mut Record<P>) -> &mut P {
        const { assert!(size_of::<Record<P>>() == size_of::<Head>() + size_of::<P>()) };
        let head = &mut record.head;
        (head.header.kind, head.header.flags, head.header.time_ns) =
            (self.kind as u16, self.flags, self.now);
        (head.context.directory, head.context.cgroup) = (self.directory, self.cgroup);
        write_process(self.task, head);
        &mut record.payload
    }

    /// Arms or disarms the return probe. It always returns `Some`, because an event that was
    /// dropped has still been reported, as a loss.
    #[inline(always)]
    fn finish(self, was_sent: bool) -> Option<()> {
        match self.awaiting {
            // If it can't wait, the agent counts the result as missing.
            Some(kept) if was_sent => _ = awaited::arm(self.kind, kept),
            Some(_) => awaited::disarm(),
            None => {}
        }
        Some(())
    }

    /// Sends an event without texts. `fill` writes every field of the payload.
    #[inline(always)]
    pub fn send<P: 'static>(self, fill: impl FnOnce(&mut P)) -> Option<()> {
        self.finish(ring::send_fixed(
            self.kind,
            #[inline(always)]
            |record| fill(self.write(record)),
        ))
    }

    /// Sends an event with texts, which `append` adds. They may take the room of two paths.
    #[inline(always)]
    pub fn send_with<P>(
        self,
        fill: impl FnOnce(&mut P),
        append: impl FnOnce(&mut Draft<SMALL>),
    ) -> Option<()> {
        let Some(mut draft) = Draft::small(self.kind) else { return self.finish(false) };
        fill(self.write(draft.begin()));
        append(&mut draft);
        self.finish(draft.send(self.kind))
    }

    /// Starts an event that holds arguments. `fill` writes every field of the payload.
    #[inline(always)]
    pub fn draft<P>(self, fill: impl FnOnce(&mut P)) -> Option<Draft<LARGE>> {
        let mut draft = Draft::large(self.kind)?;
        fill(self.write(draft.begin()));
        Some(draft)
    }
}
