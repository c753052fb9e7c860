//! `agent run`: starts an instance, and turns its event loop until it is told to stop.

mod command;
mod event_loop;
mod housekeeping;
mod skip_watch;
mod systemd;

use std::ffi::OsString;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use agent_base::Problem;
use agent_base::diagnostics::{Diagnostic, Diagnostics};
use agent_base::memory::{self, HugePages};
use agent_base::messages::{counted, reason};
use agent_cluster::Cluster;
use agent_common::kind::{Kind, Kinds};
use agent_common::scope::Reach;
use agent_event::watch::{self, Watches};
use agent_policy::compile;
use agent_rules::{Detector, Loaded};
use agent_sensor::Request;
use tokio::signal::unix::SignalKind;
use tokio::sync::{Notify, mpsc};

use self::command::Watched;
use self::event_loop::{EventLoop, StopSignals, forward_debug_log};
use crate::config::Config;
use crate::containers::Catalog;
use crate::enforce::{self, Prepared};
use crate::gate::{self, Groups};
use crate::instance::{self, Instance, cluster, coverage, limitations, policies};
use crate::monitor::control::server::{self, Server};
use crate::monitor::metrics::{self, Endpoint};
use crate::os::{host, signals, state_dir};
use crate::pipeline::Pipeline;
use crate::pipeline::lookup::Lookups;
use crate::pipeline::outputs::{self, Outputs};
use crate::pipeline::selection::Selection;
use crate::reload::watch::Watch;
use crate::scope::Scope;
use crate::{allowlist, reload};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}; {}", .0, .0.fix())]
    Sensor(#[from] agent_sensor::Error),
    #[error(transparent)]
    Patterns(#[from] watch::TooVaried),
    /// Each has been reported with its place.
    #[error("{} in the rules", counted(*.0, "error"))]
    Rules(usize),
    #[error("{} in an output's `drop`", counted(*.0, "error"))]
    Drops(usize),
    #[error("{} in the policies", counted(*.0, "error"))]
    Policies(usize),
    #[error(
        "--trust and --on-access hold the opens of the whole host; leave out either those or --scope {0}"
    )]
    GateScope(Scope),
    #[error(transparent)]
    Instance(#[from] instance::Error),
    #[error(transparent)]
    Compile(#[from] compile::Error),
    #[error("{}", Problem::from(.0))]
    Enforcer(#[from] enforce::Error),
    #[error(transparent)]
    Allowlist(#[from] allowlist::Error),
    #[error(transparent)]
    StateDir(#[from] state_dir::Error),
    #[error(transparent)]
    Sink(#[from] agent_sinks::OpenError),
    #[error(transparent)]
    Control(#[from] server::Error),
    #[error(transparent)]
    Command(#[from] command::Error),
    #[error(transparent)]
    Cluster(#[from] agent_cluster::Error),
    #[error(
        "--kubernetes reports on a whole node; leave out either that, or --scope and `-- COMMAND`"
    )]
    ClusterScope,
    #[error(transparent)]
    Metrics(#[from] metrics::Error),
    #[error("`-- COMMAND` is a scope of its own; leave out either that or --scope {0}")]
    TwoScopes(Scope),
    #[error("cannot run the event loop: {}; check the limits on open files and threads", reason(.0))]
    Runtime(#[from] io::Error),
}

impl Error {
    pub fn exit_code(&self) -> u8 {
        match self {
            Self::Command(error) => error.exit_code(),
            Self::Patterns(_)
            | Self::Rules(_)
            | Self::Drops(_)
            | Self::Policies(_)
            | Self::Instance(instance::Error::Database(_) | instance::Error::GateOptions(_))
            | Self::GateScope(_)
            | Self::Compile(_)
            | Self::TwoScopes(_)
            | Self::ClusterScope
            | Self::Cluster(agent_cluster::Error::Kubeconfig(..))
            | Self::Allowlist(_) => 2,
            _ => 1,
        }
    }
}

/// Returns the exit code. With a command, watches only that and returns its code.
pub fn run(config: &Config, command: &[OsString]) -> Result<u8, Error> {
    signals::ignore_stray();
    let huge_pages = HugePages::disable();
    memory::keep_one_heap();
    let watches = Watches::new(config.events, &config.watch_open, &config.watch_write)?;
    config.allowlist.check_size()?;
    let (mut watch, mut policy_watch) = (Watch::default(), Watch::default());
    let follows_command = !command.is_empty();
    let reach = match (&config.scope, follows_command) {
        (Scope::Host, false) => Reach::Host,
        (Scope::Host, true) => Reach::Command,
        (_, false) => Reach::Cgroup,
        (scope, true) => return Err(Error::TwoScopes(scope.clone())),
    };
    if config.gate.watches() && reach == Reach::Cgroup {
        return Err(Error::GateScope(config.scope.clone()));
    }
    if config.cluster.is_some() && reach != Reach::Host {
        return Err(Error::ClusterScope);
    }
    let gate = instance::gate::Prepared::new(&config.gate)?;
    let policies = policies::load(&config.policies, &config.gate, follows_command, &mut |it| {
        policy_watch.add(it)
    });
    if !policies.report(true) {
        return Err(Error::Policies(policies.errors().count()));
    }
    let loaded = agent_rules::load_visiting(&config.rules, &mut |path| watch.add(path));
    check_rules(&loaded)?;
    if !loaded.diagnostics.is_empty() {
        log::warn!(
            "the rules have {}; `agent rules check` shows them",
            counted(loaded.diagnostics.len(), "warning")
        );
    }
    let rules = Arc::new(loaded.content);
    let mut diagnostics = Diagnostics::default();
    let (drops, errors) = (outputs::drops(&config.outputs, &mut diagnostics), diagnostics.errors);
    diagnostics.sorted().iter().for_each(Diagnostic::log);
    if errors > 0 {
        return Err(Error::Drops(errors));
    }
    agent_sensor::check_privileges()?;
    let _lock = state_dir::lock(&config.state_dir)?;
    let start_cluster =
        |options| Cluster::start(options, &config.state_dir, agent_sinks::resolve_host);
    let cluster = config.cluster.as_ref().map(start_cluster).transpose()?;
    // Before the hooks are attached, since nothing reads their events meanwhile.
    cluster.iter().for_each(|it| it.wait_for_lists(cluster::START_TIMEOUT));
    let metrics = config.metrics.map(Endpoint::listen).transpose()?;
    let groups = config
        .gate
        .watches()
        .then(|| Groups::new(&config.gate))
        .transpose()
        .map_err(instance::Error::Gate)?;
    // A reload's thread ends with its work, and so gives up the memory that it has cached.
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_all().thread_keep_alive(Duration::ZERO).build()?;
    runtime.block_on(async {
        let (stop, hangups) =
            (StopSignals::listen()?, signals::Listener::new(SignalKind::hangup())?);
        let reloads = reload::start(config.rules.clone(), (rules.digest.clone(), watch))?;
        let sink_closed = Arc::new(Notify::new());
        let request = Request {
            events: config.events.union(rules.needs.kinds).union(config.alert_kinds()),
            reach,
            ring_bytes: config.ring_bytes,
            rate_limit: config.rate_limit,
            filter: watches.filter(&rules.needs.paths),
            gates_files: groups.is_some(),
            has_policies: config.has_policies(),
            may_grow: !config.rules.paths.is_empty(),
        };
        // A reload may come to need any event.
        let foreseen = if request.may_grow { Kinds::ALL } else { request.events };
        let containers = Catalog::start(&config.containers, &config.state_dir)?;
        cluster.iter().for_each(|it| containers.follow_pods(it.pods()));
        let lookups = Lookups::start(config.digests, foreseen, containers);
        let outputs = Outputs { drops, ..Outputs::open(config, sink_closed.clone())? };
        let mut selection = Selection::new(config.events, watches);
        selection.thinned = config.thinned;
        let mut pipeline = Pipeline::new(
            host::describe(),
            selection,
            lookups,
            Detector::new(rules, config.fold_window),
            outputs,
        );
        pipeline.violations.cluster = cluster;
        let mut instance = Instance::start(&request, pipeline, &config.state_dir, &config.scope)?;
        instance.limitations = limitations::find(config, &instance);
        instance.limitations.iter().for_each(|problem| log::warn!("{problem}"));
        instance.set_allowlist(config.allowlist.clone())?;
        if config.verbose {
            forward_debug_log(&mut instance)?;
        }
        gate.map(|gate| instance.start_gate(gate, groups)).transpose()?;
        let policy_reloads = start_policies(&mut instance, config, policies, policy_watch)?;
        let server = Server::listen(&config.state_dir)?;
        metrics.iter().for_each(Endpoint::set_started);
        instance.report_start();
        announce(&instance);
        systemd::note_started(instance.is_ready());
        let command = command
            .split_first()
            .map(|(program, args)| huge_pages.restored_during(|| Watched::spawn(program, args)))
            .transpose()?;

        let (rootkit_checks, rootkit_interval) = (None, config.rootkit_interval);
        let has_listener =
            instance.stream.pipeline.outputs.sinks.iter().any(|it| it.takes(Kind::AgentHeartbeat));
        let heartbeat = Some(config.heartbeat).filter(|it| has_listener && !it.is_zero());
        Ok(EventLoop {
            instance,
            server,
            metrics,
            stop,
            hangups,
            heartbeat,
            sink_closed,
            command,
            rootkit_checks,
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
    loaded: agent_policy::Loaded,
    watch: Watch,
) -> Result<Option<mpsc::Receiver<reload::Outcome<Prepared>>>, Error> {
    let follows_command = instance.follows_command;
    if !config.has_policies() {
        instance.policy_problem = enforce::left_pinned(&config.state_dir);
        instance.policy_problem.iter().for_each(|problem| log::warn!("{problem}"));
        return Ok(None);
    }
    let preparer = instance
        .new_enforcer(config.degrade)
        .map(|it| instance.enforcer.insert(it))?
        .preparer
        .clone();
    if follows_command {
        preparer.warn_of_unselected_command(&loaded);
    }
    let files = policies::Files {
        options: config.policies.clone(),
        gate: config.gate.clone(),
        follows_command,
        preparer,
    };
    if let Some(cluster) = instance.cluster.clone() {
        let planner = cluster::Planner { cluster, files, degrade: config.degrade };
        return planner.start(instance, (loaded, watch)).map(Some);
    }
    let digest = loaded.digest.clone();
    instance.switch_policies(files.preparer.prepare(loaded)?)?;
    Ok(Some(reload::start(files, (digest, watch))?))
}

fn check_rules(loaded: &Loaded) -> Result<(), Error> {
    if loaded.report(false) { Ok(()) } else { Err(Error::Rules(loaded.errors().count())) }
}

fn announce(instance: &Instance) {
    let state = if instance.is_ready() { "ready" } else { "running, but not ready" };
    let of_enforcer = instance.enforcement_problems().unwrap_or_default();
    for problem in coverage::problems(&instance.verdicts)
        .into_iter()
        .chain(of_enforcer)
        .chain(instance.gate().map(gate::Gate::problems).unwrap_or_default())
    {
        log::warn!("{problem}");
    }
    let attached = instance.hooks().filter(|state| state.attached.is_some()).count();
    let policies = instance.describe_policies().map(|it| format!(", {it}")).unwrap_or_default();
    let scanning = instance.gate().and_then(|gate| gate.options().on_access_action());
    let scanning =
        scanning.map(|it| format!(", scanning on access ({})", it.name())).unwrap_or_default();
    let rules = format!("{}{policies}{scanning}", instance.stream.pipeline.detector.rules());
    match &instance.sensor.lsm {
        Ok(()) => log::info!("{state}: {rules}, {attached} hooks, through the BPF LSM"),
        Err(refusal) => {
            let way = if instance.sensor.by_fmod_ret { "fmod_ret" } else { "kprobes" };
            log::info!("{state}: {rules}, {attached} hooks, through {way}, because {refusal}")
        }
    }
}
