//! Runs a rule set over a stream of events, and raises its alerts.

use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::Duration;

use agent_common::kind::Kinds;
use agent_event::response::Trigger;
use agent_event::{Alert, Kill};
use foldhash::quality::RandomState;

use crate::correlate::{Hit, Windows};
use crate::field::FieldId;
use crate::field_cache::FieldCache;
use crate::fold::RepeatFolder;
use crate::matching::{Candidates, number};
use crate::set::{CorrelationInput, RuleSet};
use crate::subject::Subject;
use crate::values::Fields;

/// How long repeats of an alert are folded into a count, unless the operator sets a time.
pub const DEFAULT_FOLD_WINDOW: Duration = Duration::from_secs(60);

/// Alerts of one rule are repeats if their events agree in all of these.
const REPEAT_KEY_FIELDS: [&str; 26] = [
    "event.action",
    "event.outcome",
    "host.name",
    "container.id",
    "user.id",
    "login.id",
    "process.executable",
    "process.command_line",
    "process.parent.executable",
    "file.path",
    "file.old_path",
    "destination.ip",
    "destination.port",
    "destination.address",
    "dns.question.name",
    "target.pid",
    "command.command_line",
    "module.name",
    "bpf.name",
    "rootkit.check",
    "rootkit.subject",
    "usb.device",
    "process.env_vars",
    "file.attribute.name",
    "sysctl.value",
    "policy.name",
];

/// The inode number of the initial user namespace, the same on every kernel.
const HOST_USER_NAMESPACE: &[u8] = b"4026531837";

/// Receives the alerts of a [`Detector`], and carries out its responses. `S` is the type of the
/// events.
pub trait AlertHandler<S> {
    /// Takes an alert, with the event that raised it.
    fn alert(&mut self, subject: &S, alert: &Alert);

    /// Kills the event's process. Returns `None` where there is none to kill, as in a replay.
    fn kill(&mut self, _subject: &S) -> Option<Kill> {
        None
    }

    /// Takes a response that the rule with this id has triggered. A replay has nothing to respond to.
    fn respond(&mut self, _subject: &S, _rule: &str, _trigger: &Trigger) {}
}

/// Counters of a [`Detector`].
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub struct Statistics {
    /// Alerts that were raised, including the folded ones.
    pub matches: u64,
    /// Alerts that were repeats, and so were only counted.
    pub folded: u64,
    /// Processes that a rule killed.
    pub kills: u64,
    /// Attempts to kill that failed.
    pub failed_kills: u64,
    /// Events that correlations evicted for lack of memory.
    pub correlation_evictions: u64,
}

/// Runs a [`RuleSet`] over one stream of events of type `S`, and keeps the state of its
/// correlations and repeats.
pub struct Detector<S> {
    rules: Arc<RuleSet>,
    cache: FieldCache,
    candidates: Candidates,
    /// Indexed like the rule set's correlations.
    windows: Vec<Windows<S>>,
    repeats: RepeatFolder<S>,
    /// Each with the kinds of event that have it.
    repeat_key_fields: Vec<(FieldId, Kinds)>,
    /// Seeded at random, so that no process can make its keys collide with another's.
    hasher: RandomState,
    due_ns: u64,
    shows_correlated_rules: bool,
    statistics: Statistics,
}

impl<S: Subject> Detector<S> {
    /// Repeats of an alert within `fold_window` are folded into a count. Zero turns that off.
    pub fn new(rules: Arc<RuleSet>, fold_window: Duration) -> Self {
        let mut detector = Self {
            rules: Arc::default(),
            cache: FieldCache::default(),
            candidates: Candidates::default(),
            windows: Vec::new(),
            repeats: RepeatFolder::new(fold_window.as_nanos().try_into().unwrap_or(u64::MAX)),
            repeat_key_fields: REPEAT_KEY_FIELDS
                .iter()
                .filter_map(|name| FieldId::named(name).map(|field| (field, field.kinds())))
                .collect(),
            hasher: RandomState::default(),
            due_ns: u64::MAX,
            shows_correlated_rules: false,
            statistics: Statistics::default(),
        };
        detector.switch_to(rules);
        detector
    }

    /// Also raises the alerts of rules that are only inputs of correlations, so that they can be
    /// tested.
    pub(crate) fn showing_correlated_rules(self) -> Self {
        Self { shows_correlated_rules: true, ..self }
    }

    /// The rules in force.
    pub fn rules(&self) -> &Arc<RuleSet> {
        &self.rules
    }

    /// Replaces the rules. A correlation that hasn't changed keeps what it has counted.
    pub fn switch_to(&mut self, rules: Arc<RuleSet>) {
        let fingerprints = self.rules.correlations.iter().map(|old| old.fingerprint);
        let mut old: Vec<_> = fingerprints.zip(self.windows.drain(..)).collect();
        for new in &rules.correlations {
            self.windows.push(match old.iter().position(|(known, _)| *known == new.fingerprint) {
                Some(index) => old.swap_remove(index).1,
                None => Windows::new(new.condition.clone()),
            });
        }
        self.statistics.correlation_evictions += old.iter().map(|(_, it)| it.evicted).sum::<u64>();
        self.cache.root_only = rules.root_only.clone();
        self.rules = rules;
    }

    /// The counters since the detector was made.
    pub fn statistics(&self) -> Statistics {
        let evicted: u64 = self.windows.iter().map(|windows| windows.evicted).sum();
        Statistics {
            correlation_evictions: self.statistics.correlation_evictions + evicted,
            ..self.statistics
        }
    }

    /// When [`Self::advance`] next has something to do.
    pub fn due_ns(&self) -> Option<u64> {
        (self.due_ns != u64::MAX).then_some(self.due_ns)
    }

    /// Matches one event against the rules, and passes any alerts to `handler`.
    #[inline]
    pub fn detect(&mut self, subject: &S, handler: &mut impl AlertHandler<S>) {
        if self.rules.by_kind.get(subject.kind() as usize).is_some_and(|it| !it.rules.is_empty()) {
            self.evaluate(subject, handler);
        }
    }

    fn evaluate(&mut self, subject: &S, handler: &mut impl AlertHandler<S>) {
        self.advance(subject.time_ns(), handler);
        let (of_kind, mut event_fields) =
            (&self.rules.by_kind[subject.kind() as usize], self.cache.begin(subject));
        of_kind.index.find(&mut event_fields, &mut self.candidates);
        let candidates = self.candidates.iter().map(|position| &of_kind.rules[position]);
        let matched: Vec<_> = candidates
            .filter(|(_, expression)| expression.holds(&mut event_fields))
            .map(|&(rule, _)| (rule, None))
            .collect();
        if !matched.is_empty() {
            self.fire(matched, subject, handler);
        }
    }

    /// Closes the correlation windows and the fold windows that have ended by `now_ns`.
    pub fn advance(&mut self, now_ns: u64, handler: &mut impl AlertHandler<S>) {
        if now_ns < self.due_ns {
            return;
        }
        // Correlations are ordered after their inputs, so one sweep handles a chain of them.
        for correlation in 0..self.windows.len() {
            for (subject, measured) in self.windows[correlation].close(now_ns) {
                let rule = self.rules.correlations[correlation].rule;
                self.fire(vec![(rule, Some(measured))], &subject, handler);
            }
        }
        self.end_repeats(now_ns, handler);
    }

    /// Emits the counts of the repeats whose windows have ended by `now_ns`.
    pub fn end_repeats(&mut self, now_ns: u64, handler: &mut impl AlertHandler<S>) {
        self.repeats.end_until(now_ns, &mut |subject, alert| handler.alert(subject, alert));
        self.update_due();
    }

    fn update_due(&mut self) {
        let dues = self.windows.iter().map(|windows| windows.due_ns).chain([self.repeats.due_ns()]);
        self.due_ns = dues.flatten().min().unwrap_or(u64::MAX);
    }

    /// Raises the alerts of the `matched` rules and counts them in their correlations, which may
    /// fire in turn. A correlation comes with its measured value.
    fn fire(
        &mut self,
        mut matched: Vec<(usize, Option<f64>)>,
        subject: &S,
        handler: &mut impl AlertHandler<S>,
    ) {
        let (rules, mut kill) = (self.rules.clone(), None);
        while !matched.is_empty() {
            let mut inputs = Vec::new();
            for (rule, measured) in matched.drain(..) {
                let rule = &rules.rules[rule];
                inputs.extend(&rule.input_of);
                if rule.kills && kill.is_none() {
                    kill = handler.kill(subject);
                    self.statistics.kills += u64::from(kill == Some(Kill::Killed));
                    self.statistics.failed_kills += u64::from(kill == Some(Kill::Failed));
                }
                rule.responses.iter().for_each(|it| handler.respond(subject, &rule.info.id, it));
                if rule.alerts || self.shows_correlated_rules {
                    let (info, kill) = (rule.info.clone(), kill.filter(|_| rule.kills));
                    let alert = Alert { rule: info, count: 1, is_repeat: false, measured, kill };
                    self.raise(alert, &rule.distinct_by, (), subject, handler);
                }
            }
            // Later steps first, so that one event can't be two steps of a sequence.
            inputs.sort_by_key(|input| (input.correlation, std::cmp::Reverse(input.step)));
            // An event that matches two of a correlation's rules counts once, unless those are
            // steps.
            inputs.dedup_by(|next, first| {
                next.correlation == first.correlation
                    && !rules.correlations[first.correlation].condition.is_temporal()
            });
            for input in inputs {
                let fired = self.count(input, subject);
                matched
                    .extend(fired.map(|it| (rules.correlations[input.correlation].rule, Some(it))));
            }
        }
        self.update_due();
    }

    /// Raises an alert that no Sigma rule matched, such as a policy's. It is folded like any other,
    /// but only with alerts that have the same `object`.
    pub fn raise_external(
        &mut self,
        alert: Alert,
        object: impl Hash,
        subject: &S,
        handler: &mut impl AlertHandler<S>,
    ) {
        self.advance(subject.time_ns(), handler);
        self.raise(alert, &[], object, subject, handler);
        self.update_due();
    }

    fn raise(
        &mut self,
        alert: Alert,
        distinct_by: &[FieldId],
        object: impl Hash,
        subject: &S,
        handler: &mut impl AlertHandler<S>,
    ) {
        let mut state = self.hasher.build_hasher();
        (&alert.rule.id, &alert.rule.title, alert.kill, object).hash(&mut state);
        let present = self.repeat_key_fields.iter().filter(|it| it.1.contains(subject.kind()));
        let fields = present.map(|it| &it.0).chain(distinct_by);
        let key = hash_values(state, fields, &mut self.cache.begin(subject));
        let emit = &mut |subject: &S, alert: &Alert| handler.alert(subject, alert);
        self.statistics.matches += 1;
        self.statistics.folded +=
            u64::from(self.repeats.add(key, subject.time_ns(), subject, alert, emit));
    }

    /// Counts the event in a correlation, and returns the measured value if that fires.
    fn count(&mut self, input: &CorrelationInput, subject: &S) -> Option<f64> {
        let (condition, mut event_fields) =
            (&self.rules.correlations[input.correlation].condition, self.cache.begin(subject));
        if input.fields.iter().any(|&field| event_fields.values(field, false).is_empty()) {
            return None;
        }
        let value = match input.fields.first() {
            _ if condition.is_temporal() => input.step as u64,
            Some(&field) if condition.is_numeric() => {
                event_fields.values(field, false).iter().find_map(number)?.to_bits()
            }
            _ => hash_values(self.hasher.build_hasher(), &input.fields, &mut event_fields),
        };
        let group = hash_values(self.hasher.build_hasher(), &input.group_by, &mut event_fields);
        let owner = hash_values(
            self.hasher.build_hasher(),
            &owner_fields(&mut event_fields),
            &mut event_fields,
        );
        self.windows[input.correlation].add(
            group,
            owner,
            Hit { time_ns: subject.time_ns(), value },
            subject,
        )
    }
}

/// The fields that identify whose quota in a correlation an event uses. They are event fields, so
/// that a replay agrees, and a user can't vary them to get a larger share.
fn owner_fields(event_fields: &mut impl Fields) -> Vec<FieldId> {
    let mut differs = |name, usual: &[u8]| {
        FieldId::named(name)
            .is_some_and(|it| event_fields.values(it, false).iter().any(|it| it != usual))
    };
    let names: &[&str] = if differs("process.namespaces.user", HOST_USER_NAMESPACE) {
        &[]
    } else if differs("user.id", b"0") {
        &["user.id"]
    } else {
        &["user.id", "container.id"]
    };
    names.iter().filter_map(|name| FieldId::named(name)).collect()
}

fn hash_values<'a>(
    mut state: impl Hasher,
    fields: impl IntoIterator<Item = &'a FieldId>,
    event_fields: &mut impl Fields,
) -> u64 {
    for &field in fields {
        event_fields.values(field, false).iter().for_each(|value| value.hash(&mut state));
        state.write_u8(0xff);
    }
    state.finish()
}

#[cfg(test)]
#[test]
fn the_fields_of_a_repeat_exist() {
    assert_eq!(REPEAT_KEY_FIELDS.iter().find(|name| FieldId::named(name).is_none()), None);
}
