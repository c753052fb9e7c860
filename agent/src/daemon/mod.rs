//! `agent run`: starts an instance, and turns its event loop until it is told to stop.

pub mod canary;
mod command;
pub mod coverage;
mod instance;
pub mod passwd;
mod reports;
mod review;
pub mod state_dir;
mod stream;

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::process::Signal;
use tokio::io::Interest;
use tokio::io::unix::AsyncFd;
use tokio::signal::unix::{self, SignalKind};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use self::command::Watched;
pub use self::instance::Instance;
use self::review::Review;
use crate::config::Config;
use crate::control::server::{self, Server};
use crate::control::{Answer, Question};
use crate::diagnostics::reason;
use crate::sensor::{self, Request};
use crate::sink::{self, Sink};

/// How long records gather before they are read, so that a burst costs one wake-up.
const BATCH_DELAY: Duration = Duration::from_millis(20);
/// How often to look for overdue results while events wait for theirs.
const RESULT_CHECK: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}; {}", .0, .0.fix())]
    Sensor(#[from] sensor::Error),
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
        if let Self::Command(error) = self { error.exit_code() } else { 1 }
    }
}

/// Returns the exit code. With a command, watches only that and returns its code.
pub fn run(config: &Config, command: &[OsString]) -> Result<u8, Error> {
    sensor::check_privileges()?;
    let _lock = state_dir::lock(&config.state_dir)?;
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    runtime.block_on(async {
        let mut stop = StopSignals::listen()?;
        let sink_closed = Arc::new(Notify::new());
        let sinks = config
            .outputs
            .iter()
            .map(|output| Sink::open(output, config.format, sink_closed.clone()));
        let request = Request {
            events: config.events,
            follow: !command.is_empty(),
            ring_bytes: config.ring_bytes,
        };
        let mut instance =
            Instance::start(&request, sinks.collect::<Result<_, _>>()?, &config.state_dir)?;
        if config.verbose {
            forward_debug_log(&mut instance)?;
        }
        let mut server = Server::listen(&config.state_dir)?;
        announce(&instance);
        let command = command
            .split_first()
            .map(|(program, args)| Watched::spawn(program, args))
            .transpose()?;

        let mut review = Review::new();
        let code =
            turn(&mut instance, &mut review, &mut server, &mut stop, &sink_closed, command).await;
        instance.stream.drain();
        // A closed pipe has had its one line.
        if !all_sinks_closed(&instance) && review.tell_losses(&mut instance) {
            instance.stream.router.sinks.iter_mut().for_each(Sink::finish);
        }
        code
    })
}

async fn turn(
    instance: &mut Instance,
    review: &mut Review,
    server: &mut Server,
    stop: &mut StopSignals,
    sink_closed: &Notify,
    mut command: Option<Watched>,
) -> Result<u8, Error> {
    let ring = watch(&instance.stream.ring)?;
    let mut read_at = Some(Instant::now());
    loop {
        tokio::select! {
            ready = ring.readable() => {
                ready?.clear_ready();
                let soon = Instant::now() + BATCH_DELAY;
                read_at = Some(read_at.map_or(soon, |planned| planned.min(soon)));
            }
            () = at(read_at) => {
                read_at = if instance.stream.pump(u64::MAX) {
                    instance.stream.enricher.awaits_results().then(|| Instant::now() + RESULT_CHECK)
                } else {
                    tokio::task::yield_now().await;
                    read_at
                };
                review.note_activity();
            }
            () = at(review.due) => review.run(instance),
            Some(repair) = review.repairs.recv() => {
                Review::apply(instance, repair);
                read_at = Some(Instant::now());
            }
            Some((question, reply)) = server.questions.recv() => drop(reply.send(answer(instance, question))),
            signal = stop.next() => match &command {
                Some(command) => command.forward(signal),
                None => return Ok(0),
            },
            // A command runs to its end, whatever became of our output.
            () = sink_closed.notified() => if command.is_none() && all_sinks_closed(instance) {
                return Ok(1);
            },
            Some(code) = async { Some(command.as_mut()?.wait().await) } => return Ok(code),
        }
    }
}

/// Tells when a BPF ring has records.
fn watch(ring: &impl AsFd) -> io::Result<AsyncFd<OwnedFd>> {
    let descriptor = ring.as_fd().try_clone_to_owned()?;
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing replaces it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

async fn at(moment: Option<Instant>) {
    match moment {
        Some(moment) => sleep_until(moment).await,
        None => std::future::pending().await,
    }
}

fn all_sinks_closed(instance: &Instance) -> bool {
    instance.stream.router.sinks.iter().all(Sink::is_closed)
}

fn answer(instance: &Instance, question: Question) -> Answer {
    let answer = match question {
        Question::Status => instance.status().map(|status| serde_json::json!(status)),
        Question::Latency => instance.latency().map(|report| serde_json::json!(report)),
    };
    answer.map_err(|error| Error::Sensor(error).to_string())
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

fn forward_debug_log(instance: &mut Instance) -> io::Result<()> {
    let Some(mut logger) = instance.sensor.debug_log() else { return Ok(()) };
    let messages = watch(&logger)?;
    tokio::spawn(async move {
        while let Ok(mut ready) = messages.readable().await {
            ready.clear_ready();
            logger.flush();
        }
    });
    Ok(())
}

struct StopSignals {
    interrupt: unix::Signal,
    terminate: unix::Signal,
}

impl StopSignals {
    fn listen() -> io::Result<Self> {
        Ok(Self {
            interrupt: unix::signal(SignalKind::interrupt())?,
            terminate: unix::signal(SignalKind::terminate())?,
        })
    }

    async fn next(&mut self) -> Signal {
        tokio::select! {
            _ = self.interrupt.recv() => Signal::INT,
            _ = self.terminate.recv() => Signal::TERM,
        }
    }
}
