//! `cargo xtask bench`: has each part measured, in a guest or on this machine, and then published.

mod prepare;
pub mod profile;
mod symbols;

use std::panic::resume_unwind;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use bench_plan::{Clock, Part, Place, Plan, Request};

use crate::arch::Arch;
use crate::boot::Boot;
use crate::guest::{self, Job, Mode, Surroundings};
use crate::shell::{Run, as_root, quoted, step, workspace};
use crate::{build, fixtures, setup};

/// The `--full` load suite takes about seven hours, and more with each peer.
const TIME_LIMIT: Duration = Duration::from_secs(3 * 24 * 60 * 60);

const GUEST_AGENT: &str = "/opt/bin/agent";

#[derive(clap::Args)]
pub struct Options {
    /// Measure on this machine, with sudo, instead of in a guest
    #[arg(long, conflicts_with_all = ["boot", "share"])]
    native: bool,
    /// Repeat it for several
    #[arg(long, value_name = "GUEST", value_enum, default_values_t = [Boot::DEFAULT])]
    boot: Vec<Boot>,
    /// Let the guest read this folder, at the same path, for --peer or --load. Repeat it for several
    #[arg(long, value_name = "FOLDER")]
    share: Vec<PathBuf>,
    /// Where to write results.json, results.md and results.html [default: target/bench]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
    /// Fail if a figure is worse than in this earlier results.json
    #[arg(long, value_name = "FILE")]
    compare: Option<PathBuf>,
    /// Measure nothing, and take the figures from this results.json
    #[arg(long, value_name = "FILE", conflicts_with_all = ["native", "boot", "share", "Plan"])]
    from: Option<PathBuf>,
    #[command(flatten)]
    plan: Plan,
}

/// One part, in that guest or else on this machine.
#[derive(Clone, Copy)]
struct Task {
    part: Part,
    boot: Option<Boot>,
}

/// What measuring on one CPU needs.
struct Kit {
    arch: Arch,
    /// The agent, the benchmark, and its workloads.
    programs: Vec<PathBuf>,
    packages: Vec<PathBuf>,
}

impl Kit {
    fn build(plan: &Plan, arch: Arch) -> Result<Self> {
        let (agent, benches) = (build::agent_for_guest(arch)?, build::package("benches", arch)?);
        let [spawner, item] = ["spawner", "item"].map(|name| benches.with_file_name(name));
        let mut programs = vec![agent, benches, spawner, item];
        if arch == Arch::HOST && plan.parts().any(|it| matches!(it, Part::Rules | Part::Pipeline)) {
            programs.push(build::package("synthetic-load", arch)?);
        }
        Ok(Self { arch, programs, packages: prepare::packages(plan, arch)? })
    }
}

struct Bench<'a> {
    options: &'a Options,
    /// This machine's comes first.
    kits: Vec<Kit>,
    prepared: PathBuf,
    shares: Vec<PathBuf>,
    /// For each task's request and result.
    folder: PathBuf,
    task_count: usize,
    finished: AtomicUsize,
    start: Instant,
}

impl Task {
    fn clock(self) -> Clock {
        if self.boot.is_some_and(|boot| !boot.has_kvm()) {
            Clock::Instructions
        } else {
            Clock::Time
        }
    }

    fn arch(self) -> Arch {
        self.boot.map_or(Arch::HOST, Boot::arch)
    }

    fn name(self) -> String {
        format!("{:?}-{}", self.part, self.boot.map_or("native".into(), Boot::name))
    }
}

/// The agent won't mount bpffs from within the benchmark's own mount namespace. The benchmark
/// replaces the shell, so that its workloads have the ancestry of a program run from one.
fn script(task: &str, request_file: &Path) -> String {
    let request = quoted(&[request_file.display().to_string()]);
    format!("mount -t bpf bpf /sys/fs/bpf && exec benches {task} {request} /job/result")
}

fn tasks(options: &Options) -> Vec<Task> {
    let places = |part: Part| match options.native || part.is_user_space() {
        true => vec![Task { part, boot: None }],
        false => options.boot.iter().map(|&boot| Task { part, boot: Some(boot) }).collect(),
    };
    let tasks = options.plan.parts().flat_map(places);
    // The other parts run this machine's own programs.
    let can_run = |task: &Task| {
        task.arch() == Arch::HOST
            || matches!(task.part, Part::Latency | Part::Operations | Part::PolicyOperations)
    };
    tasks
        .filter(can_run)
        .filter(|task| task.part != Part::Rules || task.clock() == Clock::Instructions)
        .collect()
}

impl Bench<'_> {
    /// Returns the file of its result.
    fn measure(&self, task: Task) -> Result<PathBuf> {
        let [request_file, result] =
            ["request", "json"].map(|ending| self.folder.join(format!("{}.{ending}", task.name())));
        let kit =
            self.kits.iter().find(|kit| kit.arch == task.arch()).context("a CPU has no kit")?;
        let request = Request {
            plan: self.options.plan.clone(),
            part: task.part,
            clock: task.clock(),
            place: if task.boot.is_some() { Place::Guest } else { Place::Host },
            agent: task.boot.map_or(kit.programs[0].clone(), |_| GUEST_AGENT.into()),
            prepared: self.prepared.clone(),
            packages: kit.packages.clone(),
            sigma: fixtures::sigma_folder().map(fs::canonicalize).transpose()?,
        };
        fs::write(&request_file, serde_json::to_vec(&request)?)?;
        match task.boot {
            Some(boot) => self.in_guest(boot, kit, &request, &request_file, &result)?,
            None => {
                let benches = &kit.programs[1];
                let mut command = if task.part.is_user_space() {
                    Command::new(benches)
                } else {
                    as_root(benches)
                };
                // Made here, so that it isn't root's.
                fs::write(&result, "")?;
                command.arg("measure").args([&request_file, &result]).run()?;
            }
        }
        let (finished, seconds) =
            (self.finished.fetch_add(1, Ordering::Relaxed) + 1, self.start.elapsed().as_secs());
        step(&format!(
            "{finished} of {} parts are done, after {}:{:02}",
            self.task_count,
            seconds / 60,
            seconds % 60
        ));
        Ok(result)
    }

    fn in_guest(
        &self,
        boot: Boot,
        kit: &Kit,
        request: &Request,
        request_file: &Path,
        result: &Path,
    ) -> Result<()> {
        let own = [&request.prepared, &self.folder]
            .into_iter()
            .chain(&request.packages)
            .chain(&request.sigma);
        let shares: Vec<PathBuf> = own.chain(&self.shares).cloned().collect();
        let script = script("measure", request_file);
        let mode = if request.clock == Clock::Time { Mode::Batch } else { Mode::CountInstructions };
        let surroundings = Surroundings {
            shares: &shares,
            result: Some(result),
            time_limit: TIME_LIMIT,
            ..Surroundings::default()
        };
        Job { boot, mode, programs: &kit.programs, script: &script }.run_in(&surroundings)
    }

    /// Counts don't depend on what else the machine does, so their guests run side by side.
    fn measure_all(&self, tasks: Vec<Task>) -> Result<Vec<PathBuf>> {
        let (counted, timed): (Vec<_>, Vec<_>) =
            tasks.into_iter().partition(|it| it.clock() == Clock::Instructions);
        let queue = Mutex::new(counted.into_iter());
        let work = || {
            let tasks = std::iter::from_fn(|| queue.lock().ok()?.next());
            tasks.map(|task| self.measure(task)).collect::<Vec<_>>()
        };
        let mut results: Vec<Result<PathBuf>> = thread::scope(|scope| {
            let cpus = thread::available_parallelism().map_or(1, usize::from);
            let workers: Vec<_> = (0..cpus.min(4)).map(|_| scope.spawn(work)).collect();
            workers
                .into_iter()
                .flat_map(|it| it.join().unwrap_or_else(|panic| resume_unwind(panic)))
                .collect()
        });
        for task in timed {
            // On this machine, an error is the user's Ctrl-C or a refusal by sudo.
            results.push(Ok(self.measure(task)?));
        }
        results.into_iter().collect()
    }
}

fn folder_to_share(folder: &Path) -> Result<PathBuf> {
    let fix = || format!("cannot share {}; --share takes a folder", folder.display());
    ensure!(fs::metadata(folder).with_context(fix)?.is_dir(), fix());
    let folder = std::path::absolute(folder)?;
    ensure!(
        !["/", "/tmp", "/opt", "/root", "/etc", "/run", "/var"]
            .iter()
            .any(|own| folder == Path::new(own)),
        "{} would hide the guest's own; share a folder inside it",
        folder.display()
    );
    Ok(folder)
}

fn measure(options: &Options) -> Result<Vec<PathBuf>> {
    let shares = options.share.iter().map(|it| folder_to_share(it)).collect::<Result<_>>()?;
    let tasks = tasks(options);
    ensure!(
        !tasks.is_empty(),
        "a guest with another CPU measures only latency, operations and policy-operations"
    );
    let mut kits = vec![Kit::build(&options.plan, Arch::HOST)?];
    if let Some(arch) = tasks.iter().map(|task| task.arch()).find(|&arch| arch != Arch::HOST) {
        kits.push(Kit::build(&options.plan, arch)?);
    }
    let prepared = prepare::files(&options.plan, &kits[0].programs[0], &kits[0].programs[2])?;
    tasks
        .iter()
        .filter_map(|task| task.boot)
        .try_for_each(|boot| guest::prepare(boot).map(drop))?;
    let folder = setup::empty_folder(prepared.with_file_name("bench-parts"))?;
    let bench = Bench {
        options,
        kits,
        prepared,
        shares,
        folder,
        task_count: tasks.len(),
        finished: AtomicUsize::new(0),
        start: Instant::now(),
    };
    bench.measure_all(tasks)
}

pub fn run(options: &Options) -> Result<()> {
    let benches = build::package("benches", Arch::HOST)?;
    let out = options.out.clone().unwrap_or(workspace().join("target/bench"));
    fs::create_dir_all(&out).with_context(|| format!("cannot create {}", out.display()))?;
    // Now, and not after a quarter of an hour.
    options
        .compare
        .iter()
        .try_for_each(|file| Command::new(&benches).arg("check").arg(file).run())?;
    let results = options.from.clone().map_or_else(|| measure(options), |file| Ok(vec![file]))?;
    let mut publish = Command::new(&benches);
    publish.arg("publish").arg(out).args(results);
    publish.args(options.compare.iter().flat_map(|file| [Path::new("--compare"), file]));
    // It has said why.
    ensure!(publish.status()?.success(), "the benchmark failed");
    Ok(())
}
