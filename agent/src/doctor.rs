//! `agent doctor`: tries each feature for real, and says "works" or "doesn't, because", with the fix.

use std::fmt;
use std::path::Path;

use agent_common::hooks::{Mechanism, Site};
use agent_common::kind::Kind;
use serde::Serialize;

use crate::control::status::{Coverage, Problem};
use crate::daemon::coverage::Verdict;
use crate::daemon::{Instance, passwd, state_dir};
use crate::diagnostics::reason;
use crate::rootkit;
use crate::sensor::{self, Request};

const FORMAT_VERSION: u32 = 1;

#[derive(Serialize)]
struct Check {
    feature: String,
    works: bool,
    /// Whether `agent run` needs it to be ready. Other features have a fallback.
    required: bool,
    /// How it works, or why it doesn't.
    detail: String,
    fix: Option<String>,
}

#[derive(Serialize)]
pub struct Diagnosis {
    format_version: u32,
    kernel: String,
    /// Whether every required feature works.
    pub healthy: bool,
    checks: Vec<Check>,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Required,
    Optional,
}

fn check(feature: &str, need: Need, result: Result<String, Problem>) -> Check {
    let (works, detail, fix) = match result {
        Ok(how) => (true, how, None),
        Err(Problem { cause, fix }) => (false, cause, Some(fix)),
    };
    Check { feature: feature.into(), works, required: need == Need::Required, detail, fix }
}

pub fn examine(state_dir: &Path) -> Diagnosis {
    let privileges =
        sensor::check_privileges().map(|()| "this process may load BPF programs".into());
    let mut checks = vec![
        check("privileges", Need::Required, privileges.map_err(Problem::from)),
        check(
            "kernel BTF",
            Need::Required,
            sensor::check_btf().map(|()| "it is readable".into()).map_err(Problem::from),
        ),
        check("state folder", Need::Required, state_folder(state_dir)),
        check("user names", Need::Optional, user_names()),
    ];
    let request = Request::brief(Kind::events().collect());
    let started = match checks.iter().find(|check| check.required && !check.works) {
        Some(first) => Err(Problem {
            cause: format!("it can't be tried without {}", first.feature),
            fix: "fix that first".into(),
        }),
        None => Instance::trial(&request, state_dir).map_err(Problem::from),
    };
    match started {
        Ok(instance) => checks.extend(checks_of(&instance)),
        Err(problem) => {
            checks.push(check("process tracking", Need::Required, Err(problem)));
            let blocked = Problem {
                cause: "it can't be tried without process tracking".into(),
                fix: "fix that first".into(),
            };
            checks.push(check("BPF LSM", Need::Optional, Err(blocked.clone())));
            checks.extend(
                Kind::events().map(|kind| check(kind.name(), Need::Required, Err(blocked.clone()))),
            );
        }
    }
    let healthy = checks.iter().all(|check| check.works || !check.required);
    Diagnosis {
        format_version: FORMAT_VERSION,
        kernel: sensor::host::kernel_release(),
        healthy,
        checks,
    }
}

fn state_folder(path: &Path) -> Result<String, Problem> {
    let writable = state_dir::create(path)
        .and_then(|()| Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?));
    writable.map(|()| format!("{} is writable", path.display())).map_err(|error| Problem {
        cause: format!("{} can't be written: {}", path.display(), reason(&error)),
        fix: "run as root, or choose another with --state-dir".into(),
    })
}

fn user_names() -> Result<String, Problem> {
    std::fs::File::open(passwd::PATH).map(|_| format!("from {}", passwd::PATH)).map_err(|error| {
        Problem {
            cause: format!("{} can't be read: {}", passwd::PATH, reason(&error)),
            fix: "mount the host's there; until then events have ids without names".into(),
        }
    })
}

fn checks_of(instance: &Instance) -> Vec<Check> {
    let older = if instance.sees_all_processes {
        Ok(format!("{} were read", instance.stream.enricher.statistics().processes))
    } else {
        Err(Problem {
            cause: "the agent has its own pid namespace, so it can't list the older ones outside it".into(),
            fix: "run it in the host's pid namespace; until then their events are flagged as cache misses".into(),
        })
    };
    let lsm = instance.sensor.lsm.as_ref().map(|()| "a program denied the self-test's call".into());
    let mut checks = vec![
        check("process tracking", Need::Required, Ok("through BTF tracepoints".into())),
        check("older processes", Need::Optional, older),
        check("BPF LSM", Need::Optional, lsm.map_err(Problem::from)),
        check("fexit", Need::Optional, fexit(instance)),
        check(
            "file gate",
            Need::Optional,
            crate::gate::probe().map(|()| "fanotify can hold opens".into()),
        ),
    ];
    let unable = rootkit::Surveyor::new(instance.sensor.peeker.clone())
        .survey()
        .problems()
        .into_iter()
        .next();
    checks.push(check(
        "rootkit",
        Need::Optional,
        unable.map_or(Ok("every check can run".into()), Err),
    ));
    checks.extend(
        instance
            .verdicts
            .iter()
            .filter(|verdict| verdict.kind != Kind::Rootkit)
            .map(|verdict| event_check(instance, verdict)),
    );
    checks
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
    refusal.map_or(Ok("results come without the slower kretprobes".into()), |(_, refusal)| {
        Err(refusal.into())
    })
}

fn event_check(instance: &Instance, verdict: &Verdict) -> Check {
    let is_source = |state: &&sensor::HookState| state.hook.is_source_of(verdict.kind);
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
    let need = if verdict.coverage == Coverage::Unavailable || verdict.problem.is_none() {
        Need::Required
    } else {
        Need::Optional
    };
    let result = verdict
        .problem
        .clone()
        .map_or_else(|| Ok(format!("{proof}, through {}", sources.join(", "))), Err);
    check(verdict.kind.name(), need, result)
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let width = self.checks.iter().map(|check| check.feature.len()).max().unwrap_or(0);
        for Check { feature, detail, fix, .. } in &self.checks {
            match fix {
                None => writeln!(out, "{feature:<width$}  works: {detail}")?,
                Some(fix) => writeln!(
                    out,
                    "{feature:<width$}  doesn't, because {detail}\n{:width$}  fix: {fix}",
                    ""
                )?,
            }
        }
        let summary = if self.healthy { "can see every event" } else { "can't see every event" };
        writeln!(out, "\n`agent run` {summary} on this host, Linux {}.", self.kernel)
    }
}
