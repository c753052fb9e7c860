//! The zygote, and the workers that it forks.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::{FromRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::{Duration, Instant};

use agent_base::memory;
use agent_base::messages::reason;
use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, wait};

use super::channel::{receive, send};
use super::{Compiled, Order, jail};
use crate::inspection::inspect;
use crate::job::{Job, Scan, Skip};
use crate::signatures::{Builder, Signatures};

/// How long the zygote waits for workers that it has killed.
const LAST_WAIT: Duration = Duration::from_secs(1);
/// After a scan that took longer, a worker gives its free memory back.
const LONG_SCAN: Duration = Duration::from_millis(100);

/// The zygote's life. Its standard input is a socket to the agent, and it ends when that does.
pub fn run() -> io::Result<()> {
    // SAFETY: nothing else in this process uses standard input.
    let socket = unsafe { UnixStream::from_raw_fd(libc::STDIN_FILENO) };
    let confined = jail::enter_as_zygote();
    send(&socket, &confined.as_ref().map_err(reason), None)?;
    confined?;
    let mut builder = Builder::default();
    while let (Order::Load(source), file) = receive(&socket, u32::MAX)? {
        builder.add(source, file.map(File::from));
    }
    let (signatures, counts, diagnostics) = builder.finish();
    let list = diagnostics.sorted().into_iter();
    let list = list.map(|it| (it.place.file.to_string(), it.place.line, it.is_error, it.text));
    let compiled: Compiled = (counts, list.collect());
    send(&socket, &compiled, None)?;
    let signatures = signatures.ok_or(ErrorKind::InvalidData)?;
    memory::trim();

    let mut workers = Workers::default();
    while let Ok((order, its_end)) = receive(&socket, u32::MAX) {
        workers.reap();
        match (order, its_end) {
            (Order::Fork { is_idle }, its_end) => {
                let its_end = its_end.ok_or(io::Error::from_raw_os_error(libc::EMFILE));
                let pid = its_end.and_then(|it| fork(&signatures, it, is_idle));
                workers.0.extend(pid.as_ref().ok());
                send(&socket, &pid.map_err(|it| it.raw_os_error().unwrap_or_default()), None)?;
            }
            (Order::Kill(pid), _) => workers.kill(pid),
            _ => break,
        }
    }
    workers.end();
    // Freeing a large database piece by piece would only delay the agent.
    std::mem::forget(signatures);
    Ok(())
}

/// The pids of the children that weren't reaped yet, which no other process can have.
#[derive(Default)]
struct Workers(HashSet<i32>);

impl Workers {
    fn reap(&mut self) {
        while let Ok(Some((pid, _))) = wait(WaitOptions::NOHANG) {
            self.0.remove(&pid.as_raw_nonzero().get());
        }
    }

    fn kill(&self, pid: i32) {
        if let Some(pid) = Pid::from_raw(pid).filter(|_| self.0.contains(&pid)) {
            // It can't fail for a child of the same user.
            let _ = kill_process(pid, Signal::KILL);
        }
    }

    fn end(mut self) {
        self.0.iter().for_each(|&pid| self.kill(pid));
        let started = Instant::now();
        while !self.0.is_empty() && started.elapsed() < LAST_WAIT {
            thread::sleep(Duration::from_micros(500));
            self.reap();
        }
    }
}

fn fork(signatures: &Signatures, socket: OwnedFd, is_idle: bool) -> io::Result<i32> {
    let zygote = getpid();
    // SAFETY: the zygote has one thread, so no lock is held in the child.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        0 => {
            // SAFETY: the child never returns to the frame that owns the zygote's socket.
            unsafe { libc::close(libc::STDIN_FILENO) };
            let serve = || {
                jail::enter_as_worker(zygote, is_idle)
                    .and_then(|()| work(signatures, &socket.into()))
            };
            drop(std::panic::catch_unwind(std::panic::AssertUnwindSafe(serve)));
            // SAFETY: it only ends the process.
            unsafe { libc::_exit(0) }
        }
        pid => Ok(pid),
    }
}

fn work(signatures: &Signatures, socket: &UnixStream) -> io::Result<()> {
    loop {
        let ((job, file), started) = (receive::<Job>(socket, u32::MAX)?, Instant::now());
        let refused = || Scan::from(Skip::Unreadable("its descriptor can't be passed on".into()));
        // The file is closed before the answer, or it would count as being read.
        let scan = file.map_or_else(refused, |file| inspect(signatures, &file.into(), &job));
        send(socket, &scan, None)?;
        if started.elapsed() > LONG_SCAN {
            memory::trim();
        }
    }
}
