//! Gives each guest its tests and their fixtures, and runs as many guests at once as there is room for.

use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Instant;
use std::{fs, hint, thread};

use anyhow::{Result, ensure};

use crate::arch::Arch;
use crate::boot::Boot;
use crate::dist::{self, Binary, image};
use crate::guest::{self, Job, Mode};
use crate::shell::{quoted, step};
use crate::test::Plan;
use crate::{build, fixtures, kubernetes, released, setup};

const COMPOSE_TEST: &str =
    "containers::shipped_image::the_compose_example_holds_its_application_from_the_start";
const KUBELET_TEST: &str =
    "containers::kubernetes::a_sidecar_holds_its_own_pod_and_the_daemonset_sees_every_one";
const SERVERS_TEST: &str =
    "policies::servers::learnt_policies_outlast_changes_and_stop_an_intruder";
const UPGRADE_TEST: &str =
    "policies::no_gap::the_pins_of_the_last_release_are_taken_over_without_a_gap";

pub struct Suite {
    boot: Boot,
    programs: Vec<PathBuf>,
    script: String,
}

/// Builds and downloads all that the plan's guests need.
pub fn prepare(plan: &Plan) -> Result<Vec<Suite>> {
    if plan.filter.as_deref() == Some("whole_cluster") {
        return Ok(vec![of_cluster(plan.boot.first().copied().unwrap_or(Boot::DEFAULT))?]);
    }
    let only_packages = plan.filter.as_deref() == Some("packages");
    let has_packages = only_packages || (plan.slow && plan.filter.is_none());
    let usual = if only_packages { &[][..] } else { &Boot::USUAL };
    let boots = if plan.boot.is_empty() { usual } else { &plan.boot };
    let mut binaries = Vec::new();
    for arch in Arch::ALL {
        if has_packages || boots.iter().any(|boot| boot.arch() == arch) {
            binaries.push(Binary { arch, path: build::agent(arch)? });
        }
    }
    let mut suites = Vec::new();
    for &boot in boots.iter().filter(|_| !only_packages) {
        suites.push(of_agent(plan, boot, &binaries)?);
    }
    if has_packages {
        let chosen = if plan.boot.is_empty() { &[Boot::DEFAULT][..] } else { &plan.boot };
        for &boot in chosen.iter().filter(|boot| boot.arch() == Arch::HOST) {
            suites.push(of_packages(boot, &binaries)?);
        }
    }
    ensure!(!suites.is_empty(), "the packages are tested only in a guest with this machine's CPU");
    Ok(suites)
}

pub fn run(plan: &Plan, suites: &[Suite]) -> Result<()> {
    setup::remove_folder(&guest::logs())?;
    let queue = Vec::from_iter((0..plan.repeat).flat_map(|_| suites));
    let failures = if plan.busy { with_busy_cores(|| run_all(&queue)) } else { run_all(&queue) };
    ensure!(failures.is_empty(), "{}\n{}", failures.join("; "), failed_tests()?);
    Ok(())
}

fn of_agent(plan: &Plan, boot: Boot, binaries: &[Binary]) -> Result<Suite> {
    let (kernel, arch) = (guest::prepare(boot)?, boot.arch());
    let mut programs = vec![build::built("agent", arch), build::guest_tests(arch)?];
    if boot == Boot::Linux5_10 {
        return Ok(Suite { boot, programs, script: "guest-tests too_old".into() });
    }
    // The usual guests share out the tests that don't depend on the kernel. A chosen one runs all.
    // Their fixtures lean on this machine's `/usr`, which a guest with another CPU doesn't have.
    let is_shared = plan.boot.is_empty() || plan.short;
    let has_share_of = |other| (!is_shared || boot == other) && arch == Arch::HOST;
    programs.extend(fixtures::build(&kernel)?);
    if has_share_of(Boot::Linux6_1) {
        programs.push(setup::promtool()?);
    }
    if has_share_of(Boot::Linux6_12) {
        programs.push(fixtures::platform()?);
    }
    if !is_shared || boot == Boot::Linux6_12 {
        programs.extend(fixtures::sigma_rules()?);
    }
    if has_share_of(Boot::Linux6_12) {
        programs.push(fixtures::runtimes()?);
        programs.extend(plan.slow.then(|| image::write(binaries)).transpose()?);
    }
    // Each of these takes minutes, so they run only on request.
    let is_asked_for = |test: &str| {
        plan.slow
            && !is_shared
            && arch == Arch::HOST
            && plan.filter.as_ref().is_none_or(|all| all.split(',').any(|it| test.contains(it)))
    };
    programs.extend(is_asked_for(KUBELET_TEST).then(kubernetes::kubelet).transpose()?);
    programs.extend(is_asked_for(SERVERS_TEST).then(fixtures::servers).transpose()?);
    programs.extend(is_asked_for(COMPOSE_TEST).then(fixtures::compose).transpose()?);
    programs.extend(is_asked_for(UPGRADE_TEST).then(released::agent).transpose()?.flatten());
    let name = if is_shared { format!("GUEST={} ", boot.name()) } else { String::new() };
    Ok(Suite {
        boot,
        programs,
        script: format!("{name}guest-tests {}", quoted(plan.filter.as_slice())),
    })
}

/// They have a guest of their own, whose process 1 is systemd.
fn of_packages(boot: Boot, binaries: &[Binary]) -> Result<Suite> {
    guest::prepare(boot)?;
    let mut programs = dist::for_tests(binaries)?;
    programs.push(build::guest_tests(boot.arch())?);
    Ok(Suite { boot, programs, script: under_systemd("packages::") })
}

/// So has a whole cluster, since its kubelet makes cgroups through systemd.
fn of_cluster(boot: Boot) -> Result<Suite> {
    let (arch, mut programs) = (Arch::HOST, Vec::from(kubernetes::control_plane()?));
    let (agent, kernel) = (build::agent(arch)?, guest::prepare(boot)?);
    programs.extend([
        image::write(&[Binary { arch, path: agent.clone() }])?,
        agent,
        build::guest_tests(arch)?,
    ]);
    programs.extend([kubernetes::kubelet()?, fixtures::runtimes()?, fixtures::chart()?]);
    programs.extend(fixtures::build(&kernel)?);
    Ok(Suite { boot, programs, script: under_systemd("whole_cluster::") })
}

fn under_systemd(filter: &str) -> String {
    format!("filter={filter}\n{}", include_str!("../guest/systemd.sh"))
}

/// Returns what failed.
fn run_all(queue: &[&Suite]) -> Vec<String> {
    let next = AtomicUsize::new(0);
    let work = || {
        let mut failures = Vec::new();
        while let Some(Suite { boot, programs, script }) =
            queue.get(next.fetch_add(1, Ordering::Relaxed))
        {
            let started = Instant::now();
            let result = Job { boot: *boot, mode: Mode::Labelled, programs, script }.run();
            step(&format!("{} took {} s", boot.describe(), started.elapsed().as_secs()));
            failures.extend(result.err().map(|error| format!("{error:#}")));
        }
        failures
    };
    thread::scope(|scope| {
        let workers = Vec::from_iter((0..guest::room()).map(|_| scope.spawn(work)));
        let ended = workers.into_iter().map(|worker| worker.join());
        ended
            .flat_map(|it| it.unwrap_or_else(|_| vec!["a guest's thread panicked".into()]))
            .collect()
    })
}

fn with_busy_cores<T>(act: impl FnOnce() -> T) -> T {
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    hint::spin_loop();
                }
            });
        }
        let returned = act();
        is_done.store(true, Ordering::Relaxed);
        returned
    })
}

/// A line for each, and one for where the guests' whole output is.
fn failed_tests() -> Result<String> {
    let mut lines = String::new();
    for entry in fs::read_dir(guest::logs())? {
        let (entry, mut name) = (entry?, "");
        let log = fs::read(entry.path())?;
        let log = String::from_utf8_lossy(&log);
        // A test's own output comes between its name and its result.
        for line in log.lines().filter(|line| !line.starts_with("test result")) {
            name = line.strip_prefix("test ").and_then(|it| it.split(' ').next()).unwrap_or(name);
            if line.trim_end().ends_with("FAILED") {
                lines += &format!("{:<6} | {name}\n", entry.file_name().display());
            }
        }
    }
    Ok(format!("{lines}The guests' output is in {}", guest::logs().display()))
}
