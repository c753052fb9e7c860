//! `agent run`: starts an instance, and turns its event loop until it is told to stop.

pub mod canary;
mod command;
pub mod coverage;
mod event_loop;
mod instance;
pub mod passwd;
mod reports;
mod review;
mod router;
pub mod state_dir;
mod stream;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use agent_common::kind::Kind;
use tokio::sync::Notify;

use self::command::Watched;
use self::event_loop::{EventLoop, StopSignals, forward_debug_log};
pub use self::instance::Instance;
use crate::allowlist;
use crate::config::Config;
use crate::control::server::{self, Server};
use crate::diagnostics::reason;
use crate::lookup::Lookups;
use crate::pattern::{self, Watches};
use crate::rootkit::patrol::Patrol;
use crate::sensor::{self, Request};
use crate::sink::{self, Sink};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}; {}", .0, .0.fix())]
    Sensor(#[from] sensor::Error),
    #[error(transparent)]
    Patterns(#[from] pattern::TooVaried),
    #[error(transparent)]
    Allowlist(#[from] allowlist::Error),
    #[error(transparent)]
    StateDir(#[from] state_dir::Error),
    #[error(transparent)]
    Sink(#[from] sink::OpenError),
    #[error(transparent)]
    Control(#[from] server::Error),
    #[error(transparent)]
    Command(#[from] command::Error),
    #[error("cannot run the event loop: {}; check the limits on open files and threads", reason(.0))]
    Runtime(#[from] io::Error),
}

impl Error {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Command(error) => error.exit_code(),
            Self::Patterns(_) | Self::Allowlist(_) => 2,
            _ => 1,
        }
    }
}

/// Returns the exit code. With a command, watches only that and returns its code.
pub fn run(config: &Config, command: &[OsString]) -> Result<u8, Error> {
    let watches = Watches::new(&config.watch_open, &config.watch_write)?;
    config.allowlist.check_size()?;
    sensor::check_privileges()?;
    let _lock = state_dir::lock(&config.state_dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let stop = StopSignals::listen()?;
        let sink_closed = Arc::new(Notify::new());
        let sinks = config
            .outputs
            .iter()
            .map(|output| Sink::open(output, config.format, sink_closed.clone()));
        let request = Request {
            events: config.events,
            follow: !command.is_empty(),
            ring_bytes: config.ring_bytes,
            rate_limit: config.rate_limit,
            watches,
        };
        let lookups = Lookups::start(config.digests, config.events)?;
        let mut instance = Instance::start(
            &request,
            sinks.collect::<Result<_, _>>()?,
            lookups,
            &config.state_dir,
        )?;
        instance.set_allowlist(config.allowlist.clone())?;
        // The checks are of the host, not of a command.
        let has_patrol = config.events.contains(Kind::Rootkit) && command.is_empty();
        let patrol = has_patrol
            .then(|| Patrol::start(instance.sensor.peeker.clone(), config.rootkit_interval))
            .transpose()?;
        if config.verbose {
            forward_debug_log(&mut instance)?;
        }
        let server = Server::listen(&config.state_dir)?;
        announce(&instance);
        let command = command
            .split_first()
            .map(|(program, args)| Watched::spawn(program, args))
            .transpose()?;

        Ok(EventLoop { instance, server, stop, sink_closed, command, patrol }.run().await?)
    })
}

fn announce(instance: &Instance) {
    let state = if instance.is_ready() { "ready" } else { "running, but not ready" };
    for problem in coverage::problems(&instance.verdicts) {
        log::warn!("{problem}");
    }
    let attached = instance.sensor.hooks.iter().filter(|state| state.attached.is_some()).count();
    match &instance.sensor.lsm {
        Ok(()) => log::info!("{state}: {attached} hooks, through the BPF LSM"),
        Err(refusal) => log::info!("{state}: {attached} hooks, through kprobes, because {refusal}"),
    }
}
