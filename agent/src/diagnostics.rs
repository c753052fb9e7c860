//! Messages for the operator: one line each, on standard error.

use std::io::{self, Write};

use log::{Level, LevelFilter, Log, Metadata, Record};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// A reader that stays away for this long misses the line, rather than stalling the agent.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 200_000_000 };

struct StandardError;

impl Log for StandardError {
    fn enabled(&self, metadata: &Metadata) -> bool {
        // Libraries report to us through their errors; their own warnings are for debugging.
        let is_debugging = log::max_level() >= LevelFilter::Debug;
        metadata.target().starts_with("agent") || (is_debugging && metadata.level() <= Level::Warn)
    }

    fn log(&self, record: &Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let label = match record.level() {
            Level::Error => "error: ",
            Level::Warn => "warning: ",
            Level::Info => "",
            Level::Debug | Level::Trace => "debug: ",
        };
        let mut line = format!("agent: {label}{}", record.args());
        if record.level() < Level::Debug {
            line = printable(&line);
        }
        line.push('\n');
        let stderr = io::stderr();
        if poll(&mut [PollFd::new(&stderr, PollFlags::OUT)], Some(&PATIENCE)) != Ok(0) {
            // There is nowhere left to report a failure.
            let _ = stderr.lock().write_all(line.as_bytes());
        }
    }

    fn flush(&self) {}
}

pub fn install() {
    // Fails only if a program that embeds us has its own logger, which then gets our lines.
    if log::set_logger(&StandardError).is_ok() {
        log::set_max_level(LevelFilter::Info);
    }
}

pub fn be_verbose() {
    log::set_max_level(LevelFilter::Debug);
}

/// An I/O error's text without Rust's "(os error 2)".
pub fn reason(error: &io::Error) -> String {
    match error.raw_os_error().map(nix::errno::Errno::from_raw) {
        Some(errno) if errno != nix::errno::Errno::UnknownErrno => errno.desc().to_lowercase(),
        _ => error.to_string(),
    }
}

/// As in `1 rule` and `2 rules`.
pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Text from a file or a process must not drive a terminal.
pub fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
