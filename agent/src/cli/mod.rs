//! The command line: the list of subcommands, their dispatch, and the exit code for each error.
//! A subcommand's flags and printing are in its own file.

mod allow;
mod exit;
mod flags;
mod health;
mod hook;
mod latency;
mod learn;
mod manual;
mod output;
mod policy;
mod quarantine;
mod replay;
mod respond;
mod rootkit;
mod rules;
mod run;
mod scan;
mod show;
mod signing;
mod uninstall;
mod unload;

use std::path::PathBuf;
use std::process::ExitCode;

use agent_base::{logger, permissions};
use agent_scan::sandbox;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use self::exit::{BAD_INPUT, Error, Exit, FAILURE, SUCCESS};
use self::flags::{AgentFlags, ReportFlags};
use crate::containers::wrapper;
use crate::gate::watchdog;
use crate::instance::self_test;

/// A Linux runtime security agent that shows what each of its hooks costs
#[derive(Parser)]
#[command(name = "agent", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Watch this host, or one command, and write its events
    Run(run::Run),
    /// Check, list and test Sigma rules. It needs no root
    #[command(subcommand)]
    Rules(rules::Command),
    /// Run rules over recorded events, and print their alerts. It needs no root
    Replay(replay::Replay),
    /// Tell the story around an alert or an event: who, through which processes, and what else they did
    Show(show::Show),
    /// Kill, freeze or isolate a process, a login session, a container or a cgroup
    Respond(respond::Respond),
    /// Check policies, list their built-in rules, or learn one
    #[command(subcommand)]
    Policy(policy::Command),
    /// End the policies that a stopped agent has left in force
    Unload(unload::Unload),
    /// Scan files and programs for malware. Exits 0 if clean, 1 on a find, 2 on an error
    Scan(scan::Scan),
    /// List and restore the files that a scan moved away
    #[command(subcommand)]
    Quarantine(quarantine::Command),
    /// Show the running agent's hooks, counters and losses. Exits 0 only when it is ready
    Status(ReportFlags),
    /// Show what each hook costs
    Latency(latency::Latency),
    /// Watch each hook's rate and cost, the losses, the noisiest processes and recent alerts
    Top(AgentFlags),
    /// Try every feature on this host, and say how to fix those that don't work
    Doctor(ReportFlags),
    /// Look for signs of a kernel rootkit. Exits 0 if clean, 1 on a find, 2 if a check couldn't run
    Rootkit(rootkit::Rootkit),
    /// Show or change the running agent's allowlists. A change lasts until it stops
    Allow(allow::Allow),
    #[command(flatten)]
    Signing(signing::Command),
    /// As an OCI createRuntime hook, hold a container until its policy is in place
    Hook(hook::Hook),
    /// Print completions for a shell
    Completions { shell: manual::Shell },
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    #[command(subcommand, hide = true)]
    Uninstall(uninstall::Step),
    #[command(name = self_test::SUBCOMMAND, hide = true)]
    Canary { folder: PathBuf },
    #[command(name = watchdog::SUBCOMMAND, hide = true)]
    Watchdog,
    #[command(name = sandbox::SUBCOMMAND, hide = true)]
    ScanWorker,
}

/// So `--format JSON` is `--format json`.
fn ignoring_case(command: clap::Command) -> clap::Command {
    let has_value = |arg: &clap::Arg| arg.get_action().takes_values();
    command
        .mut_args(|arg| if has_value(&arg) { arg.ignore_case(true) } else { arg })
        .mut_subcommands(ignoring_case)
}

/// Runs the `agent` command with this process's arguments.
pub fn main() -> ExitCode {
    logger::install();
    let args: Vec<_> = std::env::args_os().collect();
    if let Some((program, args)) = args.split_first()
        && let Some(runtime) = wrapper::runtime_for(program.as_ref())
    {
        log::error!("{}", wrapper::run(runtime, args));
        return FAILURE.into();
    }
    let matches = ignoring_case(Cli::command()).get_matches_from(args);
    let command = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command;
    use Command::*;
    // These protect nothing, so a file that anyone may write is no danger to them.
    if matches!(
        command,
        Rules(_) | Replay(_) | Show(_) | Policy(_) | Status(_) | Latency(_) | Top(_)
    ) {
        permissions::only_warn();
    }
    // For these, 1 means malware or an untrusted file, so no error may exit with it.
    let failure =
        if matches!(command, Scan(_) | Quarantine(_) | Signing(_)) { BAD_INPUT } else { FAILURE };
    let code = dispatch(command).unwrap_or_else(|error| {
        log::error!("{error}");
        exit_code(&error).unwrap_or(failure)
    });
    code.into()
}

fn dispatch(command: Command) -> Exit {
    match command {
        Command::Run(command) => command.run(),
        Command::Rules(command) => command.run(),
        Command::Replay(command) => command.run(),
        Command::Show(command) => command.run(),
        Command::Respond(command) => command.run(),
        Command::Policy(command) => command.run(),
        Command::Unload(command) => command.run(),
        Command::Uninstall(step) => step.run(),
        Command::Scan(command) => command.run(),
        Command::Quarantine(command) => command.run(),
        Command::Latency(command) => command.run(),
        Command::Rootkit(command) => command.run(),
        Command::Allow(command) => command.run(),
        Command::Signing(command) => command.run(),
        Command::Hook(command) => command.run(),
        Command::Status(flags) => health::status(flags),
        Command::Top(flags) => health::top(flags),
        Command::Doctor(flags) => health::doctor(flags),
        Command::Completions { shell } => manual::completions(&Cli::command(), shell),
        Command::ManPages { folder } => manual::write_pages(&Cli::command(), &folder),
        Command::Watchdog => Ok(watchdog::run().map_or(FAILURE, |()| SUCCESS)),
        Command::ScanWorker => Ok(sandbox::run().map_or(FAILURE, |()| SUCCESS)),
        Command::Canary { folder } => {
            self_test::act(&folder);
            Ok(SUCCESS)
        }
    }
}

/// `None` for an error that has no code of its own.
fn exit_code(error: &Error) -> Option<u8> {
    match error {
        Error::Run(error) => Some(error.exit_code()),
        Error::NothingRecorded(code) => Some(*code),
        Error::Learn(agent_policy::learn::Error::Unloadable(_)) => None,
        Error::Config(_)
        | Error::Trace(_)
        | Error::Invalid(..)
        | Error::Learn(_)
        | Error::NoRecording
        | Error::NeedsTarget => Some(BAD_INPUT),
        _ => None,
    }
}
