//! Reaches the process that an event was about, and never one that has its pid since.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use agent_base::messages::reason;
use agent_common::records::ProcessKey;
use agent_event::{Kill, Process};
use agent_sensor::Identifier;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

#[derive(Clone)]
pub struct Killer {
    identifier: Arc<Identifier>,
    /// The agent's pid namespace, unless that is the host's.
    pid_namespace: Option<u32>,
    has_warned: bool,
}

/// A process that was running when this was made.
pub struct Handle {
    /// In the agent's pid namespace.
    pub pid: u32,
    pub descriptor: OwnedFd,
}

impl Handle {
    /// `None` if no process has that pid.
    pub fn open(pid: u32) -> io::Result<Option<Self>> {
        let Some(number) = Pid::from_raw(pid as i32) else { return Ok(None) };
        match pidfd_open(number, PidfdFlags::empty()) {
            // The last two say that the pid is now a thread's.
            Err(Errno::SRCH | Errno::INVAL | Errno::NOENT) => Ok(None),
            other => Ok(Some(Self { pid, descriptor: other? })),
        }
    }

    pub fn has_ended(&self) -> bool {
        poll(&mut [PollFd::new(&self.descriptor, PollFlags::IN)], Some(&Timespec::default()))
            == Ok(1)
    }

    /// False if it has gone.
    pub fn kill(&self) -> io::Result<bool> {
        match pidfd_send_signal(&self.descriptor, Signal::KILL) {
            Err(Errno::SRCH) => Ok(false),
            sent => Ok(sent.map(|()| true)?),
        }
    }
}

pub fn is_kernel_thread(process: &Process) -> bool {
    process.program.as_ref().is_some_and(|it| it.executable.is_none())
}

impl Killer {
    pub fn new(identifier: Arc<Identifier>, pid_namespace: Option<u32>) -> Self {
        Self { identifier, pid_namespace, has_warned: false }
    }

    /// For `--kill`.
    pub fn kill(&mut self, process: &Process) -> Kill {
        match self.open(process).and_then(|it| it.map_or(Ok(false), |it| it.kill())) {
            Ok(true) => Kill::Killed,
            Ok(false) => Kill::Gone,
            Err(error) => {
                if !std::mem::replace(&mut self.has_warned, true) {
                    let (pid, cause) = (process.key.pid, reason(&error));
                    log::warn!(
                        "cannot kill process {pid}: {cause}; `agent status` counts such failures"
                    );
                }
                Kill::Failed
            }
        }
    }

    /// Its pid in the agent's pid namespace, if it has one there.
    pub fn pid_of(&self, process: &Process) -> Option<u32> {
        match self.pid_namespace {
            None => Some(process.key.pid),
            Some(own) => (own == process.pid_namespace).then_some(process.vpid),
        }
    }

    /// The key of the process that has that pid now, in the agent's pid namespace.
    pub fn key_of(&self, pid: u32) -> io::Result<Option<ProcessKey>> {
        // To the kernel, zero stands for every process.
        if pid == 0 { Ok(None) } else { self.identifier.key_of(pid) }
    }

    /// `None` if it has ended.
    pub fn open(&self, process: &Process) -> io::Result<Option<Handle>> {
        let pid = self.pid_of(process);
        let pid = pid.ok_or_else(|| io::Error::other("it is outside the agent's pid namespace"))?;
        if pid <= 1 || is_kernel_thread(process) {
            return Err(io::Error::other("it is init or part of the kernel"));
        }
        // The descriptor first. If the pid still has the event's process after that, so has the descriptor.
        let Some(handle) = Handle::open(pid)? else { return Ok(None) };
        // An exec changes the rest of the key, but doesn't make it another process.
        let is_same =
            |now: ProcessKey| (now.pid, now.start_ns) == (process.key.pid, process.key.start_ns);
        Ok((self.key_of(pid)?.is_some_and(is_same) && !handle.has_ended()).then_some(handle))
    }
}
