//! `cargo xtask`: sets up, builds, runs, tests and measures the agent.

mod build;
mod fixtures;
mod guest;
mod kernel;
mod run;
mod setup;
mod shell;
mod test;

use std::process::ExitCode;

use clap::Parser;

use crate::guest::Boot;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about = "Sets up, builds, runs, tests and measures the agent")]
enum Task {
    /// Install what building needs. The other tasks do this by themselves
    Setup {
        /// Also QEMU and the guests' kernels
        #[arg(long)]
        guests: bool,
    },
    /// Build the static binary, target/dist/agent
    Build,
    /// Build, and run `sudo agent run`
    Run {
        /// Run in a guest with some sample activity, print the latency table, and end
        #[arg(long)]
        vm: bool,
        /// Arguments for `agent run`
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        args: Vec<String>,
    },
    /// Check formatting, run clippy, the unit tests, and the tests in guests
    Test {
        /// Run only the guest tests whose names contain this
        filter: Option<String>,
        /// Run only the guest tests, in this guest. Repeat it for several
        #[arg(long, value_name = "GUEST")]
        boot: Vec<Boot>,
    },
    /// Open a root shell in a guest that has the agent, or run a command there
    Vm {
        #[arg(long, value_name = "GUEST", default_value = "6.12")]
        boot: Boot,
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Measure what each hook and each operation costs
    Bench {
        /// Measure on this machine, with sudo, instead of in a guest
        #[arg(long, conflicts_with = "boot")]
        native: bool,
        /// Repeat it for several
        #[arg(long, value_name = "GUEST", default_value = "6.12")]
        boot: Vec<Boot>,
        #[command(flatten)]
        plan: run::BenchPlan,
    },
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Setup { guests } => setup::everything(guests),
        Task::Build => build::agent().map(|path| shell::step(&format!("Built {}", path.display()))),
        Task::Run { vm: false, args } => run::on_this_machine(&args),
        Task::Run { vm: true, args } => run::demo(&args),
        Task::Test { filter, boot } => test::run(filter.as_deref(), &boot),
        Task::Vm { boot, command } => run::shell(boot, &command),
        Task::Bench { native: true, plan, .. } => run::bench_natively(&plan),
        Task::Bench { boot, plan, .. } => boot
            .iter()
            .try_for_each(|&boot| run::bench(boot, &plan))
            .and_then(|()| run::bench_pipeline_natively(&plan)),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
