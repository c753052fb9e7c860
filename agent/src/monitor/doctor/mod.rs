//! `agent doctor`: tries each feature for real, and says "works" or "doesn't, because", with the fix.

mod diagnosis;
mod protection;

use std::path::Path;

use agent_base::Problem;
use agent_base::messages::reason;
use agent_common::hooks::{Mechanism, Site};
use agent_common::kind::Kind;
use agent_event::watch::{Paths, Pattern, Watches};
use agent_sensor::{Refusal, Request};
use tempfile::TempDir;

pub use self::diagnosis::Diagnosis;
use self::diagnosis::{Category, Check, to_problem};
use self::protection::GateProbe;
use crate::instance::Instance;
use crate::instance::coverage::{Coverage, Verdict};
use crate::os::state_dir;
use crate::pipeline::passwd;
use crate::rootkit;

const GATE: &str = "file gate";

pub fn examine(state_dir: &Path) -> Diagnosis {
    let privileges =
        agent_sensor::check_privileges().map(|()| "this process may load BPF programs".into());
    let kernel = agent_sensor::check_btf().map(|()| "it is readable, and recent enough".into());
    let folder = temporary_folder(state_dir);
    let writable = folder.as_ref().map(|_| format!("{} is writable", state_dir.display()));
    let mut checks = vec![
        Check::new("privileges", Category::Startup, privileges.map_err(Problem::from)),
        Check::new("kernel BTF", Category::Startup, kernel.map_err(Problem::from)),
        Check::new("state folder", Category::Startup, writable.map_err(Problem::clone)),
        Check::new("user names", Category::Optional, user_names()),
    ];
    // If a prerequisite failed, every later check would fail too and bury the cause.
    if let Some(folder) = folder.ok().filter(|_| !checks.iter().any(Check::is_required_failure)) {
        checks.extend(kernel_checks(folder.path()));
    }
    Diagnosis::new(agent_sensor::host::kernel_release(), checks)
}

/// A separate state folder keeps the self-tests from colliding with a running agent's.
fn temporary_folder(state_dir: &Path) -> Result<TempDir, Problem> {
    state_dir::prepare(state_dir).map_err(to_problem)?;
    let made = TempDir::with_prefix_in("doctor-", state_dir);
    made.map_err(|error| Problem {
        cause: format!("{} can't be written: {}", state_dir.display(), reason(&error)),
        fix: "run as root, or choose another with --state-dir".into(),
    })
}

fn kernel_checks(folder: &Path) -> Vec<Check> {
    let of_canary = Paths { removals: vec![Pattern::of_canary()], ..Paths::default() };
    let start = |gates_files| {
        Instance::trial(
            &Request {
                gates_files,
                filter: Watches::default().filter(&of_canary),
                ..Request::brief(Kind::events().collect())
            },
            folder,
        )
    };
    let gate_row = |result| Check::new(GATE, Category::Gate, result);
    let mut gate =
        GateProbe::new(folder).map_err(|problem| gate_row(Err(problem)).required_if(false));
    let started = match start(gate.is_ok()) {
        Err(error @ agent_sensor::Error::Gate(_)) => {
            gate = Err(gate_row(Err(error.into())));
            start(false)
        }
        other => other,
    };
    let mut instance = match started {
        Ok(instance) => instance,
        Err(error) => {
            return vec![Check::new("process tracking", Category::Startup, Err(error.into()))];
        }
    };
    let mut checks = sensor_checks(&instance);
    checks.extend(protection::policies(&mut instance));
    checks.push(gate.map_or_else(|row| row, |probe| gate_row(probe.run(&mut instance))));
    let events = instance.verdicts.iter().filter(|verdict| verdict.kind != Kind::Rootkit);
    checks.extend(events.map(|verdict| event_check(&instance, verdict)));
    checks
}

fn user_names() -> Result<String, Problem> {
    std::fs::File::open(passwd::PATH).map(|_| format!("from {}", passwd::PATH)).map_err(|error| {
        Problem {
            cause: format!("{} can't be read: {}", passwd::PATH, reason(&error)),
            fix: "mount the host's there; until then events have ids without names".into(),
        }
    })
}

fn sensor_checks(instance: &Instance) -> Vec<Check> {
    let older = if instance.sees_all_processes {
        Ok(format!("{} were read", instance.stream.pipeline.enricher.statistics().processes))
    } else {
        Err(Problem {
            cause: "the agent has its own pid namespace, so it can't list the older ones outside it".into(),
            fix: "run it in the host's pid namespace; until then their events are flagged as cache misses".into(),
        })
    };
    let lsm = instance.sensor.lsm.as_ref().map(|()| "a program denied the self-test's call".into());
    let report = rootkit::Checker::new(instance.sensor.peeker.clone()).run();
    let unable = report.problems().into_iter().next();
    vec![
        Check::new("process tracking", Category::Startup, Ok("its hooks are attached".into())),
        Check::new("older processes", Category::Optional, older),
        Check::new("BPF LSM", Category::Optional, lsm.map_err(Problem::from)),
        Check::new("fexit", Category::Optional, fexit(instance)),
        Check::new(
            "rootkit",
            Category::Optional,
            unable.map_or(Ok("every check can run".into()), Err),
        ),
    ]
}

fn fexit(instance: &Instance) -> Result<String, Problem> {
    let mut probes = instance
        .sensor
        .hooks
        .iter()
        .filter(|state| matches!(state.hook.spec().site, Site::Return(_)));
    let refusal = probes.find_map(|state| {
        state.refusals.iter().find(|(mechanism, _)| *mechanism == Mechanism::Fexit)
    });
    // A kernel function that is missing or never runs is reported by its event's check instead.
    let refusal =
        refusal.filter(|(_, it)| !matches!(it, Refusal::NoSuchPlace(_) | Refusal::NeverRan(_)));
    refusal.map_or(Ok("results come without the slower kretprobes".into()), |(_, refusal)| {
        Err(refusal.into())
    })
}

fn event_check(instance: &Instance, verdict: &Verdict) -> Check {
    let is_source = |state: &&agent_sensor::HookState| state.hook.is_source_of(verdict.kind);
    let sources: Vec<String> = instance
        .sensor
        .hooks
        .iter()
        .filter(is_source)
        .filter_map(|state| state.attach_point())
        .collect();
    let proof = if verdict.coverage == Coverage::Verified {
        "seen in the self-test"
    } else {
        "attached but not triggered"
    };
    let result = verdict
        .problem
        .clone()
        .map_or_else(|| Ok(format!("{proof}, through {}", sources.join(", "))), Err);
    Check::new(verdict.kind.name(), Category::Events, result)
}
