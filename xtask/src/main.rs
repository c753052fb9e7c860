//! `cargo xtask`: sets up, builds, runs, tests and measures the agent.

mod apt;
mod arch;
mod bench;
mod boot;
mod build;
mod dist;
mod fixtures;
mod fuzz;
mod guest;
mod guest_tests;
mod headers;
mod kernel;
mod kubernetes;
mod receivers;
mod released;
mod run;
mod setup;
mod shell;
mod soak;
mod test;
mod userland;

use std::process::ExitCode;

use clap::Parser;

use crate::arch::Arch;
use crate::boot::Boot;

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
    Build {
        /// For another CPU than this machine's, it is target/dist/agent-CPU
        #[arg(long, value_name = "CPU", value_enum, default_value_t = Arch::HOST)]
        arch: Arch,
    },
    /// Build the packages, in target/dist
    Dist {
        /// Only for this CPU, and not for both
        #[arg(long, value_name = "CPU")]
        arch: Option<Arch>,
    },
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
    Test(test::Plan),
    /// Try the built-in rules on imitated techniques and on ordinary work, in a guest
    Scorecard {
        #[arg(long, value_name = "GUEST", value_enum, default_value_t = Boot::DEFAULT)]
        boot: Boot,
    },
    /// Fuzz the parsers, on one core
    Fuzz(fuzz::Plan),
    /// Check that memory stays level, and that every loss is counted, under a long and heavy load
    Soak(soak::Plan),
    /// Open a root shell in a guest that has the agent, or run a command there
    Vm {
        #[arg(long, value_name = "GUEST", value_enum, default_value_t = Boot::DEFAULT)]
        boot: Boot,
        #[arg(last = true)]
        command: Vec<String>,
    },
    /// Measure the agent beside its peers, in five suites: hooks, load, policy, signed and scan
    Bench(bench::Options),
    /// Count the instructions that the agent adds to an operation, by function, in a guest
    Profile(bench::profile::Options),
}

fn main() -> ExitCode {
    let result = match Task::parse() {
        Task::Setup { guests } => setup::everything(guests),
        Task::Build { arch } => {
            build::agent(arch).map(|path| shell::step(&format!("Built {}", path.display())))
        }
        Task::Dist { arch } => dist::run(if arch.is_some() { arch.as_slice() } else { &Arch::ALL }),
        Task::Run { vm: false, args } => run::on_this_machine(&args),
        Task::Run { vm: true, args } => run::demo(&args),
        Task::Test(plan) => test::run(&plan),
        Task::Scorecard { boot } => test::run(&test::Plan::only("builtin_rules::", boot)),
        Task::Fuzz(plan) => fuzz::run(&plan),
        Task::Soak(plan) => plan.run(),
        Task::Vm { boot, command } => run::shell(boot, &command),
        Task::Bench(options) => bench::run(&options),
        Task::Profile(options) => bench::profile::run(&options),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("xtask: error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
