//! The 18 commands of NUAA-WatchDog's benchmark, and its largest file, with and without
//! `require-signed`.

mod launch;
mod tables;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fs, io, thread};

use anyhow::{Result, ensure};
use bench_plan::{LARGE_CERTIFICATE, LARGE_PROGRAM};

use self::launch::{Launcher, Span};
use crate::cgroup::{Cgroup, write_policy};
use crate::child;
use crate::meter::{self, mean};
use crate::monitor::{Agent, QUIET_FLAGS};
use crate::report::Table;
use crate::run::Run;
use crate::stage::{LIBRARIES, Stage};

const COMMANDS: [&str; 18] = [
    "cp", "df", "echo", "false", "grep", "kill", "less", "ls", "mkdir", "mount", "mv", "rm",
    "rmdir", "tar", "touch", "true", "umount", "uname",
];
/// Each with its name, and its budget as a multiple of bare.
const SPANS: [(Span, &str, f64); 2] =
    [(Span::WholeRun, "The whole run", 1.02), (Span::Execve, "execve alone", 1.04)];
/// More than the opens after which the gate passes a file.
const WARM_UP_RUNS: usize = 8;
const UNSIGNED: &str = "unsigned";

#[derive(Clone, Copy)]
struct Cost {
    warm: f64,
    /// The first run of a fresh copy, whose libraries are warm.
    cold: f64,
}

struct Pass {
    /// By command, and then by span.
    commands: Vec<[Cost; 2]>,
    /// Its whole run.
    large: Option<Cost>,
}

struct Round {
    bare: Pass,
    /// Under the same policy, less `require-signed`.
    unchecked: Pass,
    checked: Pass,
    /// The agent's resident MiB before the large file, and at most while it was verified.
    memory: [f64; 2],
}

struct Bench<'a> {
    run: &'a Run,
    stage: Stage,
    launcher: Launcher,
    warm_runs: usize,
    has_large: bool,
}

impl<'a> Bench<'a> {
    /// Signs the commands, and lists their libraries in a manifest. Returns the folder to trust.
    fn new(run: &'a Run) -> Result<(Self, PathBuf)> {
        let stage = Stage::new(run.folder.join("signed"), &COMMANDS)?;
        fs::copy(stage.command("true"), stage.command(UNSIGNED))?;
        let trust = stage.0.join("trust");
        fs::create_dir(&trust)?;
        fs::copy(run.prepared.join(LARGE_CERTIFICATE), trust.join(LARGE_CERTIFICATE))?;
        fs::copy(run.prepared.join(LARGE_PROGRAM), stage.command(LARGE_PROGRAM))?;
        let agent = |words: &[&str], files: &[PathBuf]| {
            let mut command = Command::new(&run.agent);
            command.args(words).args(["--key", "key", "--cert", "trust/own.crt"]).args(files);
            child::read(command.current_dir(&stage.0))
        };
        agent(&["keygen", "--algorithm", "ecdsa-p256"], &[])?;
        agent(&["sign"], &COMMANDS.map(|name| stage.command(name)))?;
        agent(&["manifest", "--output", "trust/libraries"], &[LIBRARIES.into()])?;
        let warm_runs = match (run.plan.full, run.counts_instructions()) {
            (true, _) => 1000,
            (false, false) => 100,
            (false, true) => 10,
        };
        Ok((
            Self { run, launcher: Launcher::new(&stage)?, stage, warm_runs, has_large: true },
            trust,
        ))
    }

    fn fresh_copy(&self, name: &str, span: usize) -> PathBuf {
        self.stage.command(&format!("{name}.{span}"))
    }

    /// Before an agent starts, so that it meets each copy at its exec.
    fn renew_copies(&self) -> Result<()> {
        for (name, span) in COMMANDS.iter().flat_map(|name| [(name, 0), (name, 1)]) {
            let partial = self.stage.command("partial");
            fs::copy(self.stage.command(name), &partial)?;
            fs::rename(partial, self.fresh_copy(name, span))?;
        }
        Ok(())
    }

    fn mean_of(&self, runs: usize, program: &Path, span: Span) -> Result<f64> {
        // `df` and `less` wait for a guest's `/usr`, and its clock skips ahead meanwhile.
        let counts_cpu = self.run.counts_instructions() && span == Span::WholeRun;
        let before = counts_cpu.then(meter::busy_time).transpose()?;
        let costs = (0..runs).map(|_| self.launcher.time(program, span));
        let by_the_clock = mean(costs.collect::<Result<Vec<_>>>()?);
        before.map_or(Ok(by_the_clock), |it| Ok((meter::busy_time()? - it) / runs as f64))
    }

    fn warm_up(&self, program: &Path) -> Result<()> {
        self.mean_of(WARM_UP_RUNS, program, Span::WholeRun)?;
        // For the agent to finish what those runs gave it to do.
        thread::sleep(Duration::from_millis(100));
        Ok(())
    }

    fn command(&self, name: &str) -> Result<[Cost; 2]> {
        let program = self.stage.command(name);
        self.warm_up(&program)?;
        let warm = |span: usize| self.mean_of(self.warm_runs, &program, SPANS[span].0);
        let cold = |span: usize| self.mean_of(1, &self.fresh_copy(name, span), SPANS[span].0);
        let warm = [warm(0)?, warm(1)?];
        Ok([Cost { warm: warm[0], cold: cold(0)? }, Cost { warm: warm[1], cold: cold(1)? }])
    }

    fn large(&self) -> Result<Cost> {
        let program = self.stage.command(LARGE_PROGRAM);
        let cold = self.mean_of(1, &program, Span::WholeRun)?;
        self.warm_up(&program)?;
        Ok(Cost { warm: self.mean_of(self.warm_runs, &program, Span::WholeRun)?, cold })
    }

    fn pass(&self, is_checked: bool, before_large: impl FnOnce() -> Result<()>) -> Result<Pass> {
        meter::await_aftermath(self.run);
        let commands = COMMANDS.iter().map(|name| self.command(name)).collect::<Result<_>>()?;
        before_large()?;
        let large = self.has_large.then(|| self.large()).transpose()?;

        let canary = self.launcher.time(&self.stage.command(UNSIGNED), Span::WholeRun).err();
        let error = canary.map(|it| it.downcast_ref().and_then(io::Error::raw_os_error));
        ensure!(
            error == is_checked.then_some(Some(libc::EPERM)),
            "an unsigned program got the wrong verdict, so the run doesn't count"
        );
        Ok(Pass { commands, large })
    }
}

fn round(bench: &Bench, cgroup: &Cgroup, trust: &Path) -> Result<Round> {
    let start = |requirement: &str, flags: &[&str]| {
        let policy = write_policy(bench.run, &format!("mode: always-allow\n{requirement}"))?;
        bench.renew_copies()?;
        Agent::start(bench.run, &[&QUIET_FLAGS, flags].concat(), Some(&policy))
    };
    let unchecked_pass = || cgroup.within(|| bench.pass(false, || Ok(())));
    bench.renew_copies()?;
    let bare = unchecked_pass()?;
    let agent = start("", &[])?;
    let unchecked = unchecked_pass()?;
    drop(agent);
    let agent = start("require-signed: true\n", &["--trust", &trust.to_string_lossy()])?;
    let (peak, mut before) = (|| agent.daemon.take_peak_resident(), 0.0);
    // The first reading is the peak of its start-up.
    let note_memory = || peak().and_then(|_| peak()).map(|it| before = it);
    let checked = cgroup.within(|| bench.pass(true, note_memory))?;
    agent.expect_no_rescue()?;
    Ok(Round { bare, unchecked, checked, memory: [before, peak()?] })
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let ((mut bench, trust), cgroup) = (Bench::new(run)?, Cgroup::new()?);
    let rounds = run.rounds(|| {
        let round = round(&bench, &cgroup, &trust);
        // Hashing it takes half a minute to emulate, and the count doesn't vary.
        bench.has_large = run.plan.full || !run.counts_instructions();
        round
    })?;
    run.note(format!(
        "Agent is `{}` with an always-allow policy, and Verified adds `require-signed`. \
         Warm is the mean of {} runs, and cold the first run of a fresh copy, signed with ECDSA P-256.",
        QUIET_FLAGS.join(" "),
        bench.warm_runs,
    ));
    let bytes = fs::metadata(bench.stage.command(LARGE_PROGRAM))?.len();
    Ok(tables::all(run, &rounds, bytes))
}
