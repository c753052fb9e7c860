//! A rule with what it must refuse and what it must spare, tried without it, with it, and audited.

use std::collections::HashMap;
use std::io;
use std::panic::Location;

use serde_json::{Value, json};

use super::acts::{outcome_of, set_stage};
use super::enforcer::{enter, entrance, policy};
use super::with_shared_agent;
use crate::support::*;

/// It prepares, calls its argument to join the cgroup, and acts.
type Act = Box<dyn Fn(&dyn Fn()) -> io::Result<()>>;

struct Attempt {
    place: &'static Location<'static>,
    act: Act,
    is_refused: bool,
    /// What its alert must say, besides the policy and the rule.
    fields: Value,
    is_one_alert: bool,
}

pub struct Case {
    pub name: String,
    rule: String,
    body: String,
    errors: &'static [i32],
    attempts: Vec<Attempt>,
}

/// What an audit must have in common with the denial that it predicts.
const PREDICTED: [&str; 8] = [
    "rule.name",
    "event.action",
    "violation",
    "file.path",
    "destination.ip",
    "capability.name",
    "mount",
    "feature.name",
];

impl Case {
    /// `body` is the policy without its name, selector and action. Alerts must name `rule`.
    #[track_caller]
    pub fn new(rule: &str, body: &str) -> Self {
        let place = Location::caller();
        let module = place.file().rsplit('/').next().unwrap().trim_end_matches(".rs");
        let name = format!("{module}-{}", place.line());
        Self {
            name,
            rule: rule.into(),
            body: body.into(),
            errors: &[libc::EPERM],
            attempts: Vec::new(),
        }
    }

    /// Privileged, so that runtime-default's rules can't refuse in its place.
    pub fn builtin(rule: &str) -> Self {
        Self {
            name: rule.into(),
            ..Self::new(rule, &format!("privileged: true\nbuiltin: [{rule}]"))
        }
    }

    #[track_caller]
    pub fn custom(kind: &str, fields: &str) -> Self {
        Self::new("own", &format!("privileged: true\n{kind}: [{{ name: own, {fields} }}]"))
    }

    /// For a check whose failure the kernel turns into an error of its own.
    pub fn failing_with(self, errors: &'static [i32]) -> Self {
        Self { errors, ..self }
    }

    #[track_caller]
    pub fn refuses(self, act: impl Fn() -> io::Result<()> + 'static) -> Self {
        self.refuses_after(|| (), move |()| act())
    }

    /// `prepare` runs before the child joins the cgroup.
    #[track_caller]
    pub fn refuses_after<T>(
        mut self,
        prepare: impl Fn() -> T + 'static,
        act: impl Fn(T) -> io::Result<()> + 'static,
    ) -> Self {
        let act: Act = Box::new(move |join| {
            let prepared = prepare();
            join();
            act(prepared)
        });
        let place = Location::caller();
        self.attempts.push(Attempt {
            place,
            act,
            is_refused: true,
            fields: json!({}),
            is_one_alert: false,
        });
        self
    }

    #[track_caller]
    pub fn spares(self, act: impl Fn() -> io::Result<()> + 'static) -> Self {
        self.spares_after(|| (), move |()| act())
    }

    #[track_caller]
    pub fn spares_after<T>(
        self,
        prepare: impl Fn() -> T + 'static,
        act: impl Fn(T) -> io::Result<()> + 'static,
    ) -> Self {
        self.refuses_after(prepare, act).amend(|attempt| attempt.is_refused = false)
    }

    /// Fields of the last attempt's alert.
    pub fn saying(self, fields: Value) -> Self {
        self.amend(|attempt| attempt.fields = fields)
    }

    /// The last attempt raises only one alert, also when it is audited and goes on.
    pub fn once(self) -> Self {
        self.amend(|attempt| attempt.is_one_alert = true)
    }

    fn amend(mut self, change: impl FnOnce(&mut Attempt)) -> Self {
        change(self.attempts.last_mut().unwrap());
        self
    }

    pub fn policies(&self) -> [String; 2] {
        ["deny", "audit"].map(|action| {
            policy(&format!("{}-{action}", self.name), &format!("action: {action}\n{}", self.body))
        })
    }

    fn check(
        &self,
        attempt: &Attempt,
        action: &str,
        outcome: Outcome,
        alerts: &[&Value],
    ) -> Result<(), String> {
        let is_denied = attempt.is_refused && action == "deny";
        let is_right = match outcome {
            Outcome::Done => !is_denied,
            Outcome::Error(error) => is_denied && self.errors.contains(&error),
            Outcome::Broken { .. } => false,
        };
        if !is_right {
            return Err(format!(
                "{outcome:?}, with {} alerts, first {:?}",
                alerts.len(),
                alerts.first()
            ));
        }
        if !attempt.is_refused || action == "none" {
            return alerts.first().map_or(Ok(()), |alert| Err(format!("an alert: {alert}")));
        }
        let alert = alerts.first().ok_or("no alert")?;
        if attempt.is_one_alert && alerts.len() > 1 {
            return Err(format!("{} alerts, the second {}", alerts.len(), alerts[1]));
        }
        let policy = format!("{}-{action}", self.name);
        let common = json!({
            "policy.name": policy,
            "policy.action": action,
            "rule.name": self.rule,
            "rule.id": format!("{policy}/{}", self.rule),
            "event.outcome": if is_denied { "failure" } else { "unknown" },
            "error.code": is_denied.then_some("EPERM"),
        });
        let mut expected =
            [&common, &attempt.fields].into_iter().flat_map(|fields| fields.as_object().unwrap());
        if let Some((field, value)) = expected.find(|(field, value)| alert.at(field) != *value) {
            return Err(format!("{field} is not {value} in {alert}"));
        }
        let verdict = json!(if is_denied { "denied" } else { "allowed" });
        let has_verdict =
            alert.at("event.type").as_array().is_some_and(|types| types.contains(&verdict));
        if has_verdict { Ok(()) } else { Err(format!("event.type lacks {verdict} in {alert}")) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Done,
    Error(i32),
    /// The child panicked, was killed, or became a program that failed.
    Broken {
        status: i32,
    },
}

pub const DENIED: Outcome = Outcome::Error(libc::EPERM);

/// Acts on the stage, from within a cgroup. Returns the child's pid too.
pub fn in_cgroup(cgroup: &str, act: impl FnOnce() -> io::Result<()>) -> (u32, Outcome) {
    let entrance = entrance(cgroup);
    outcome_of(|| {
        set_stage();
        enter(&entrance);
        act()
    })
}

/// Tries every attempt, and reports all that went wrong.
pub fn check(cases: &[Case]) {
    let (mut runs, mut faults) = (Vec::new(), Vec::new());
    let alerts = with_shared_agent(|enforcer| {
        enforcer.alerts();
        for case in cases {
            assert!(!case.attempts.is_empty(), "{} tries nothing", case.name);
            for action in ["none", "deny", "audit"] {
                let cgroup = if action == "none" {
                    "unselected".into()
                } else {
                    format!("{}-{action}", case.name)
                };
                let entrance = entrance(&cgroup);
                for attempt in
                    case.attempts.iter().filter(|attempt| attempt.is_refused || action != "none")
                {
                    let (pid, outcome) = outcome_of(|| {
                        set_stage();
                        (attempt.act)(&|| enter(&entrance))
                    });
                    runs.push((case, attempt, action, pid, outcome));
                }
            }
        }
        enforcer.alerts()
    });
    let mut by_pid: HashMap<u64, Vec<&Value>> = HashMap::new();
    for alert in alerts.iter() {
        // An attempt may act through a child of its own.
        for pid in ["process.pid", "process.parent.pid"]
            .iter()
            .filter_map(|field| alert.at(field).as_u64())
        {
            by_pid.entry(pid).or_default().push(alert);
        }
    }
    let mut denials = HashMap::new();
    for (case, attempt, action, pid, outcome) in runs {
        let alerts = by_pid.remove(&pid.into()).unwrap_or_default();
        let mut result = case.check(attempt, action, outcome, &alerts);
        if let (Ok(()), Some(alert)) = (&result, alerts.first()) {
            let own = format!("/proc/{pid}/");
            let told =
                PREDICTED.map(|field| alert.at(field).to_string().replace(&own, "/proc/self/"));
            let denial = denials.entry(std::ptr::from_ref(attempt)).or_insert_with(|| told.clone());
            if told != *denial {
                result = Err(format!("{told:?}, but the denial had {denial:?}"));
            }
        }
        faults.extend(
            result
                .err()
                .map(|fault| format!("{} ({}, {action}): {fault}", attempt.place, case.name)),
        );
    }
    assert!(faults.is_empty(), "{} attempts went wrong:\n{}", faults.len(), faults.join("\n"));
}
