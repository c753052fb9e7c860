//! Keeps signals that mean nothing to the agent from ending it, and tells who sent the others.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use libc::{
    SIGALRM, SIGHUP, SIGIO, SIGPROF, SIGPWR, SIGSTKFLT, SIGUSR1, SIGUSR2, SIGVTALRM, SIGXCPU,
    SIGXFSZ,
};

use tokio::signal::unix::{self, SignalKind};

use super::caller::Caller;

/// Each would end the process. The first two get their meaning only once the event loop runs.
const STRAY: [libc::c_int; 11] = [
    SIGHUP, SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR, SIGSTKFLT, SIGXCPU,
    SIGXFSZ,
];

/// With a handler, since a watched command would inherit `SIG_IGN`. Call it before tokio's own.
pub fn ignore_stray() {
    extern "C" fn ignore(_: libc::c_int) {}
    for signal in STRAY.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX()) {
        // SAFETY: the handler does nothing, so it is safe at any moment.
        unsafe { libc::signal(signal, ignore as *const () as libc::sighandler_t) };
    }
}

/// Receives one signal, with its sender.
pub struct Listener {
    signals: unix::Signal,
    /// The pid and the uid of the last sender.
    sender: Arc<AtomicU64>,
}

impl Listener {
    pub fn new(kind: SignalKind) -> io::Result<Self> {
        let sender = Arc::new(AtomicU64::new(0));
        let stored = sender.clone();
        let note = move |info: &libc::siginfo_t| {
            // With any other code, the sender may have made these up, or the kernel sent it.
            let is_told = matches!(info.si_code, libc::SI_USER | libc::SI_TKILL);
            // SAFETY: they are plain integers.
            let (pid, uid) = unsafe { (info.si_pid(), info.si_uid()) };
            stored.store(
                if is_told { (pid as u64) << 32 | u64::from(uid) } else { 0 },
                Ordering::SeqCst,
            );
        };
        // SAFETY: the action only stores a number, which is safe in a signal handler.
        unsafe { signal_hook_registry::register_sigaction(kind.as_raw_value(), note) }?;
        Ok(Self { signals: unix::signal(kind)?, sender })
    }

    pub async fn next(&mut self) -> Option<Caller> {
        self.signals.recv().await;
        let sender = self.sender.load(Ordering::SeqCst);
        Caller::new((sender >> 32) as u32, sender as u32)
    }
}
