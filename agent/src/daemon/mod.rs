//! `agent run`: starts an instance, and turns its event loop until it is told to stop.

pub mod canary;
mod command;
pub mod coverage;
pub mod dry_run;
mod event_loop;
mod instance;
mod memory;
mod outputs;
pub mod passwd;
mod reload;
mod reports;
mod review;
mod router;
pub mod state_dir;
mod stream;
mod watch;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use agent_common::kind::Kinds;
use tokio::sync::Notify;

use self::command::Watched;
pub use self::event_loop::watch as watch_readable;
use self::event_loop::{EventLoop, StopSignals, forward_debug_log};
pub use self::instance::Instance;
use self::memory::HugePages;
use self::outputs::Outputs;
use self::router::Router;
use crate::allowlist;
use crate::config::Config;
use crate::containers::Catalog;
use crate::control::server::{self, Server};
use crate::diagnostics::{counted, reason};
use crate::lookup::Lookups;
use crate::pattern::{self, Watches};
use crate::redact::Redactor;
use crate::rules::{Detector, Loaded};
use crate::sensor::{self, Request};
use crate::sink::{self, Sink};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}; {}", .0, .0.fix())]
    Sensor(#[from] sensor::Error),
    #[error(transparent)]
    Patterns(#[from] pattern::TooVaried),
    /// Each has been reported with its place.
    #[error("{} in the rules", counted(*.0, "error"))]
    Rules(usize),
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
            Self::Patterns(_) | Self::Rules(_) | Self::Allowlist(_) => 2,
            _ => 1,
        }
    }
}

/// Returns the exit code. With a command, watches only that and returns its code.
pub fn run(config: &Config, command: &[OsString]) -> Result<u8, Error> {
    let huge_pages = HugePages::disable();
    let watches = Watches::new(config.events, &config.watch_open, &config.watch_write)?;
    config.allowlist.check_size()?;
    let (loaded, watch) = reload::load_watched(&config.rules);
    check_rules(&loaded)?;
    if !loaded.remarks.is_empty() {
        log::warn!(
            "the rules have {}; `agent rules check` shows them",
            counted(loaded.remarks.len(), "warning")
        );
    }
    let rules = Arc::new(loaded.set);
    sensor::check_privileges()?;
    let _lock = state_dir::lock(&config.state_dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let stop = StopSignals::listen()?;
        let reloads = reload::start(config.rules.clone(), (rules.digest.clone(), watch))?;
        let sink_closed = Arc::new(Notify::new());
        let sinks = config
            .outputs
            .iter()
            .map(|output| Sink::open(output, config.format, sink_closed.clone()));
        let request = Request {
            events: config.events.union(rules.needs.kinds),
            follow: !command.is_empty(),
            ring_bytes: config.ring_bytes,
            rate_limit: config.rate_limit,
            filter: watches.filter(&rules.needs.paths),
            may_kill: !config.rules.kill.is_empty(),
            may_grow: !config.rules.paths.is_empty(),
        };
        // A reload may come to need any event.
        let foreseen = if request.may_grow { Kinds::ALL } else { request.events };
        let containers = Catalog::start(&config.containers, &config.state_dir)?;
        let lookups = Lookups::start(config.digests, foreseen, containers)?;
        let (sinks, redactor) =
            (sinks.collect::<Result<_, _>>()?, Redactor::new(&config.redactions));
        let outputs = Outputs { sinks, redactor, killer: None };
        let router = Router::new(
            config.events,
            watches,
            lookups,
            Detector::new(rules, config.fold_window),
            outputs,
        );
        let mut instance = Instance::start(&request, router, &config.state_dir)?;
        instance.set_allowlist(config.allowlist.clone())?;
        if config.verbose {
            forward_debug_log(&mut instance)?;
        }
        let server = Server::listen(&config.state_dir)?;
        announce(&instance);
        let command = command
            .split_first()
            .map(|(program, args)| huge_pages.restored_during(|| Watched::spawn(program, args)))
            .transpose()?;

        let (patrol, rootkit_interval) = (None, config.rootkit_interval);
        Ok(EventLoop {
            instance,
            server,
            stop,
            sink_closed,
            command,
            patrol,
            rootkit_interval,
            reloads,
        }
        .run()
        .await?)
    })
}

fn check_rules(loaded: &Loaded) -> Result<(), Error> {
    if loaded.report(false) { Ok(()) } else { Err(Error::Rules(loaded.errors().count())) }
}

fn announce(instance: &Instance) {
    let state = if instance.is_ready() { "ready" } else { "running, but not ready" };
    for problem in coverage::problems(&instance.verdicts) {
        log::warn!("{problem}");
    }
    let attached = instance.sensor.hooks.iter().filter(|state| state.attached.is_some()).count();
    let rules = instance.stream.router.detector.rules();
    match &instance.sensor.lsm {
        Ok(()) => log::info!("{state}: {rules}, {attached} hooks, through the BPF LSM"),
        Err(refusal) => {
            log::info!("{state}: {rules}, {attached} hooks, through kprobes, because {refusal}")
        }
    }
}
