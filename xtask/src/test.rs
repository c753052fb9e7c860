//! Every check of the project, quickest first.

use std::panic::resume_unwind;
use std::process::Command;
use std::{env, fs, thread};

use anyhow::Result;

use crate::arch::Arch;
use crate::boot::Boot;
use crate::headers::headers;
use crate::kernel::{Kernel, Series};
use crate::shell::{Run, cargo, command, step, workspace};
use crate::{guest, guest_tests, kubernetes, receivers, setup};

include!("../../agent-ebpf/cargo_command.rs");

#[derive(Default, clap::Args)]
pub struct Plan {
    /// Run only the guest tests whose names contain this, or one of several between commas
    pub filter: Option<String>,
    /// Run only the guest tests, and all of them in this guest. Repeat it for several
    #[arg(long, value_name = "GUEST")]
    pub boot: Vec<Boot>,
    /// In the guests of --boot, run only their share of a whole run, or a short suite
    #[arg(long, requires = "boot")]
    pub short: bool,
    /// Only check the formatting, and run clippy and the unit tests. It boots no guest
    #[arg(long, conflicts_with_all = ["filter", "boot", "slow", "repeat", "busy"])]
    pub quick: bool,
    /// Also the tests that take minutes, and download large programs
    #[arg(long)]
    pub slow: bool,
    /// Only test the sinks against Kafka and OpenSearch, and a story's page in Chromium
    #[arg(long, conflicts_with_all = ["filter", "boot", "quick", "slow", "repeat", "busy"])]
    pub receivers: bool,
    /// Boot each guest this many times
    #[arg(long, value_name = "TIMES", default_value_t = 1)]
    pub repeat: usize,
    /// Keep every core busy meanwhile, to find the tests that lean on timing
    #[arg(long)]
    pub busy: bool,
}

impl Plan {
    /// The guest tests with `filter` in their names, in one guest.
    pub fn only(filter: &str, boot: Boot) -> Self {
        let (filter, boot) = (Some(filter.into()), vec![boot]);
        Self { filter, boot, repeat: 1, ..Self::default() }
    }
}

pub fn run(plan: &Plan) -> Result<()> {
    setup::build_tools()?;
    Arch::HOST.install_gcc()?;
    if plan.quick {
        lint()?;
        step("Running the unit tests");
        cargo_test().args(["--lib", "--bin=benches", "--bin=xtask"]).run()?;
        step("All passed");
        return Ok(());
    }
    if plan.receivers {
        receivers::all()?;
        return cargo_test()
            .args(["--test=sinks", "--test=show"])
            .env("AGENT_TEST_SLOW", "1")
            .run();
    }
    guest::prepare(Boot::DEFAULT)?;
    let is_whole = plan.filter.is_none() && plan.boot.is_empty();
    if is_whole {
        install_peers(plan.slow)?;
    }
    // Side by side, since much of either keeps only one CPU busy.
    let (checked, built) = thread::scope(|scope| {
        let checks = is_whole.then(|| scope.spawn(|| lint().and_then(|()| host_tests(plan.slow))));
        let built = guest_tests::prepare(plan);
        (checks.map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic))), built)
    });
    checked.transpose()?;
    guest_tests::run(plan, &built?)?;
    step("All passed");
    Ok(())
}

/// What the integration tests hold the agent against.
fn install_peers(slow: bool) -> Result<()> {
    setup::scanners()?;
    setup::promtool()?;
    // For `sign-file`.
    headers(&Kernel::get(Series { version: "6.1", ..Boot::DEFAULT.series() })?)?;
    receivers::debian()?;
    if slow {
        receivers::kafka()?;
        kubernetes::control_plane()?;
    }
    Ok(())
}

/// The unit tests, and the integration tests that run the binary's offline commands.
fn host_tests(slow: bool) -> Result<()> {
    step("Running the unit and integration tests");
    cargo_test().envs(slow.then_some(("AGENT_TEST_SLOW", "1"))).run()
}

fn cargo_test() -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--locked", "--workspace", "--exclude", "guest-tests"]);
    cargo
}

fn lint() -> Result<()> {
    step("Checking the formatting");
    cargo().args(["fmt", "--all", "--check"]).run()?;
    // It is only ever included, so `cargo fmt` doesn't find it.
    command("rustfmt")
        .args(["--check", "--edition=2024", "agent-ebpf/cargo_command.rs"])
        .current_dir(workspace())
        .run()?;
    for folder in ["xtask/guest", "guest-tests/fixtures/platform", "guest-tests/fixtures/servers"] {
        for script in fs::read_dir(workspace().join(folder))? {
            command("sh").arg("-n").arg(script?.path()).run()?;
        }
    }
    let mut gcc = command("gcc-12");
    gcc.args(["-fsyntax-only", "-Wall", "-Wextra", "-Werror", "benches/connect_timer.c"]);
    gcc.current_dir(workspace()).run()?;
    step("Running clippy");
    cargo()
        .args(["clippy", "--locked", "--workspace", "--all-targets", "--", "--deny", "warnings"])
        .run()?;
    step("Running clippy on the eBPF programs");
    ebpf_cargo("clippy", Arch::HOST.name())
        .args([
            "--target-dir",
            &format!("target/ebpf/{}", Arch::HOST.name()),
            "--",
            "--deny",
            "warnings",
        ])
        .current_dir(workspace())
        .run()
}
