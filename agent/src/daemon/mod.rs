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
mod policies;
mod reload;
mod reports;
mod review;
mod router;
pub mod state_dir;
mod stream;
mod violations;
mod watch;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;

use agent_common::kind::Kinds;
use tokio::sync::{Notify, mpsc};

use self::command::Watched;
pub use self::event_loop::watch as watch_readable;
use self::event_loop::{EventLoop, StopSignals, forward_debug_log};
pub use self::instance::Instance;
use self::memory::HugePages;
use self::outputs::Outputs;
use self::router::Router;
use self::watch::Watch;
use crate::allowlist;
use crate::config::Config;
use crate::containers::Catalog;
use crate::control::server::{self, Server};
use crate::control::status::Problem;
use crate::diagnostics::{counted, reason};
use crate::enforcer::{self, Prepared};
use crate::lookup::Lookups;
use crate::pattern::{self, Watches};
use crate::policy::{self, compile};
use crate::redact::Redactor;
use crate::rules::{self, Detector, Loaded};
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
    #[error("{} in the policies", counted(*.0, "error"))]
    Policies(usize),
    #[error(transparent)]
    Compile(#[from] compile::Error),
    #[error("{}", Problem::from(.0))]
    Enforcer(#[from] enforcer::Error),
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
            Self::Patterns(_)
            | Self::Rules(_)
            | Self::Policies(_)
            | Self::Compile(_)
            | Self::Allowlist(_) => 2,
            _ => 1,
        }
    }
}

/// Returns the exit code. With a command, watches only that and returns its code.
pub fn run(config: &Config, command: &[OsString]) -> Result<u8, Error> {
    let huge_pages = HugePages::disable();
    let watches = Watches::new(config.events, &config.watch_open, &config.watch_write)?;
    config.allowlist.check_size()?;
    let (mut watch, mut policy_watch) = (Watch::default(), Watch::default());
    let follows_command = !command.is_empty();
    let policies =
        policies::load(&config.policies, follows_command, &mut |it| policy_watch.add(it));
    if !policies.report() {
        return Err(Error::Policies(policies.errors().count()));
    }
    let loaded = rules::load_visiting(&config.rules, &mut |path| watch.add(path));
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
            follow: follows_command,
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
        let policy_reloads = start_policies(&mut instance, config, policies, policy_watch)?;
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
            policy_reloads,
        }
        .run()
        .await?)
    })
}

/// Returns the outcomes of their reloads.
fn start_policies(
    instance: &mut Instance,
    config: &Config,
    loaded: policy::Loaded,
    watch: Watch,
) -> Result<Option<mpsc::Receiver<reload::Outcome<Prepared>>>, Error> {
    let follows_command = instance.follows_command;
    if config.policies.paths.is_empty() {
        instance.policy_problem = enforcer::leftovers(&config.state_dir);
        instance.policy_problem.iter().for_each(|problem| log::warn!("{problem}"));
        return Ok(None);
    }
    let preparer = instance
        .new_enforcer(config.degrade)
        .map(|it| instance.enforcer.insert(it))?
        .preparer
        .clone();
    if follows_command {
        preparer.warn_of_strangers(&loaded);
    }
    let digest = loaded.digest.clone();
    instance.switch_policies(preparer.prepare(loaded)?)?;
    let files = policies::Files { options: config.policies.clone(), follows_command, preparer };
    Ok(Some(reload::start(files, (digest, watch))?))
}

fn check_rules(loaded: &Loaded) -> Result<(), Error> {
    if loaded.report(false) { Ok(()) } else { Err(Error::Rules(loaded.errors().count())) }
}

fn announce(instance: &Instance) {
    let state = if instance.is_ready() { "ready" } else { "running, but not ready" };
    let doubts = instance.policy_doubts().unwrap_or_default();
    for problem in coverage::problems(&instance.verdicts).into_iter().chain(doubts) {
        log::warn!("{problem}");
    }
    let attached = instance.hooks().filter(|state| state.attached.is_some()).count();
    let policies = instance.describe_policies().map(|it| format!(", {it}")).unwrap_or_default();
    let rules = format!("{}{policies}", instance.stream.router.detector.rules());
    match &instance.sensor.lsm {
        Ok(()) => log::info!("{state}: {rules}, {attached} hooks, through the BPF LSM"),
        Err(refusal) => {
            log::info!("{state}: {rules}, {attached} hooks, through kprobes, because {refusal}")
        }
    }
}
