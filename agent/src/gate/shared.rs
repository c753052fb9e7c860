//! The state of a gate that watches opens.

use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agent_base::shares::Pool;
use agent_common::account::Account;
use agent_sensor::Verdicts;

use super::canary::Canary;
use super::context::Context;
use super::error::Error;
use super::group::Group;
use super::mounts::Mounts;
use super::queue::Queue;
use super::scanning::Notes;
use super::tasks::Task;
use super::watchdog::{Reply, Watchdog};

/// The readers, the workers, the deadline thread and the maintenance thread each hold a reference.
pub struct Shared {
    pub context: Arc<Context>,
    pub verdicts: Verdicts,
    pub groups: Vec<Arc<Group>>,
    pub max_readers: usize,
    pub queue: Queue,
    pub notes: Notes,
    pub mounts: Mounts,
    pub marking_pool: Pool,
    pub watchdog: Watchdog,
    pub may_block: bool,
    pub canary: Canary,
    pub own_pid: u32,
    pub is_stopping: AtomicBool,
}

impl Shared {
    pub fn add_task(&self, task: Task) {
        self.context.tasks.add(task);
    }

    pub fn account_of(&self, pid: u32) -> Account {
        self.verdicts.process_info(pid).map_or(Account::UNKNOWN, |it| it.account)
    }

    pub fn groups_numbered(&self, number: usize) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().filter(move |group| group.number == number)
    }

    pub fn groups_in_use(&self) -> impl Iterator<Item = &Arc<Group>> {
        self.groups.iter().filter(|group| group.readers.have_started())
    }

    pub fn heartbeat(&self) -> Reply {
        self.watchdog
            .heartbeat(self.groups_in_use().filter(|it| it.fanotify.blocks()).map(|it| it.number))
    }

    pub fn flush_ignore_marks(&self) {
        self.groups_in_use().for_each(|group| group.fanotify.flush_ignore_marks());
    }

    /// Stops blocking the group's opens, until the deadline thread sees that descriptors are free.
    pub fn fail_open(&self, group: &Group) {
        if !group.has_failed_open.swap(true, Ordering::SeqCst) {
            self.context.counts.rescues.add(1);
        }
        group.fanotify.flush_filesystem_marks();
        self.watchdog.ask_to_rescue(group.number);
    }

    pub fn start_watchdog(&self) -> Result<(), Error> {
        start_watchdog(&self.watchdog, &self.groups)
    }

    pub fn is_stopping(&self) -> bool {
        self.is_stopping.load(Ordering::SeqCst)
    }
}

pub fn start_watchdog(watchdog: &Watchdog, groups: &[Arc<Group>]) -> Result<(), Error> {
    let blocking = groups.iter().filter(|it| it.fanotify.blocks()).map(|it| it.fanotify.as_fd());
    watchdog.start(&Vec::from_iter(blocking)).map_err(Error::Watchdog)
}
