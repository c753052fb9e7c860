//! Compiles policies to the table and the bindings that the kernel enforces. It does no I/O.
//!
//! `lower` turns each rule into patterns, `dfa` turns patterns into automata, and `table` packs
//! those into one array. `bindings` says which policies apply to which cgroups.

mod bindings;
mod dfa;
mod error;
mod key_tokens;
mod lower;
mod pattern;
mod strings;
mod table;
#[cfg(test)]
pub(crate) mod tests;

use agent_common::access::{AccessKind, HAS_APPEND_ONLY};
use agent_common::automaton::{Entry, HEADER_WORDS, Header, MAX_WORDS, Verdict, policy_flag};
use agent_common::selection::{FIRST_POLICY, OVERFLOW_POLICY, SELF_TEST_POLICY};
use agent_event::UNLISTED;

pub use self::bindings::Bindings;
pub use self::error::Error;
use self::pattern::{Outcome, Pattern};
use self::strings::StringTable;
use self::table::Table;
use crate::model::{Access, Action, Mode, Policy, Rule, Target};
use crate::selector::{Match, Selector};

/// The name of the policy, and of its rule, that replaces a workload's policies when it has too
/// many.
pub const TOO_MANY: &str = "too-many-policies";

/// What compiling needs to know about the agent that will load the result.
#[derive(Clone, Default)]
pub struct CompileOptions {
    /// The path of the agent's own cgroup. Policies that select it exempt the agent.
    pub own_cgroup: Vec<u8>,
    /// The current time in seconds of `CLOCK_MONOTONIC`, from which a policy's `duration` runs.
    pub now: u64,
    /// Whether every denial becomes an audit.
    pub only_audits: bool,
    /// Whether the agent watches only part of the host, so that `select: host` isn't host-wide.
    pub is_scoped: bool,
    /// The policy that the agent tests enforcement with. It gets the number [`SELF_TEST_POLICY`],
    /// and no binding.
    pub self_test: Option<Policy>,
}

/// Policies in the form that the kernel reads.
#[derive(Default)]
pub struct Compiled {
    /// Each policy's header, the automata and the names, laid out as `agent_common::automaton`
    /// describes.
    pub table: Vec<u32>,
    /// A bit for each kind of access check that some policy has a rule for. Only those need hooks.
    pub asked: u64,
    /// The policies that select by cgroup.
    pub bindings: Bindings,
    /// The policies that select containers by name, image or pod, with their numbers.
    pub matches: Vec<(u16, Match)>,
}

/// Whether `selector` selects the tasks in `cgroup` by its path alone, without a container
/// runtime's data.
pub fn selects(selector: &Selector, cgroup: &[u8]) -> bool {
    let keys = bindings::keys_in(cgroup);
    bindings::keys(selector).iter().any(|key| keys.contains(key))
}

/// Compiles the policies, which are numbered in order from [`FIRST_POLICY`].
pub fn compile(policies: &[Policy], options: &CompileOptions) -> Result<Compiled, Error> {
    let numbered = || (FIRST_POLICY..).zip(policies);
    let mut compiled = Compiled::default();
    for (number, policy) in numbered()
        .filter(|(_, policy)| !policy.rules.is_empty() || policy.mode != Mode::AlwaysAllow)
    {
        for key in bindings::keys(&policy.select) {
            compiled.bindings.entry(key).or_default().push(number);
        }
        if let Selector::Workloads(chosen) = &policy.select {
            compiled.matches.push((number, chosen.clone()));
        }
    }
    compiled.bindings.values_mut().for_each(Vec::dedup);
    bindings::check_limits(policies, &compiled.bindings, &compiled.matches, &options.own_cgroup)?;

    let all = || options.self_test.iter().map(|it| (SELF_TEST_POLICY, it)).chain(numbered());
    let mut table = Table::new((usize::from(FIRST_POLICY) + policies.len()) * HEADER_WORDS);
    let mut all_entries = Vec::new();
    for (number, policy) in all() {
        let entries = entries_of(policy, options.only_audits, &mut table)?;
        let is_answered = |entry: &Entry| !entry.start.is_nowhere() || entry.unlisted != Verdict(0);
        if number != SELF_TEST_POLICY {
            let answered =
                AccessKind::ALL.iter().zip(&entries).filter(|(_, entry)| is_answered(entry));
            compiled.asked |= answered.fold(0, |set, (access_kind, _)| set | access_kind.bit());
            compiled.asked |= if has_append_only(policy) { HAS_APPEND_ONLY } else { 0 };
        }
        all_entries.push(entries);
    }

    let mut strings = StringTable::after(table.words);
    let denies = policies.iter().any(Policy::denies) && !options.only_audits;
    let overflow = overflow_header(denies, &mut strings);
    strings.set_header(OVERFLOW_POLICY, &overflow);
    for ((number, policy), entries) in all().zip(all_entries) {
        let spares_agent =
            number != SELF_TEST_POLICY && selects(&policy.select, &options.own_cgroup);
        let flag_if = |flag, is_set| if is_set { flag } else { 0 };
        let until = policy.duration.map(|it| options.now.saturating_add(it.as_secs() + 1));
        let header = Header {
            flags: flag_if(policy_flag::SPARES_AGENT, spares_agent)
                | flag_if(
                    policy_flag::IS_HOST_WIDE,
                    policy.select == Selector::Host && !options.is_scoped,
                )
                | flag_if(policy_flag::IS_MODELING, policy.mode == Mode::BehaviorModeling),
            records_until: until.and_then(|it| it.try_into().ok()).unwrap_or(u32::MAX),
            label: strings.add(&format!(
                "{}\n{}\n{}",
                policy.mode.name(),
                policy.name,
                policy.place.file
            )),
            rule_names: strings
                .add_list([UNLISTED].into_iter().chain(policy.rules.iter().map(|it| &*it.name))),
            entries,
        };
        strings.set_header(number, &header);
        if strings.words.len() > MAX_WORDS {
            return Err(too_large(policy));
        }
    }
    Ok(Compiled { table: strings.words, ..compiled })
}

/// Whether appends must be told from other writes. Behavior-modeling needs that too, to learn which
/// it is.
fn has_append_only(policy: &Policy) -> bool {
    let only_appends = |rule: &Rule| {
        matches!(&rule.target, Target::File { access, .. }
            if access.contains(&Access::Append) && !access.contains(&Access::Write))
    };
    policy.mode == Mode::BehaviorModeling || policy.allowed.iter().any(only_appends)
}

/// The header of the policy that replaces those a workload has no room for. It matches everything,
/// because they might have.
fn overflow_header(denies: bool, strings: &mut StringTable) -> Header {
    Header {
        flags: policy_flag::SPARES_AGENT,
        records_until: u32::MAX,
        label: strings.add(&format!("{}\n{TOO_MANY}\nbuiltin", Mode::DefenseInDepth.name())),
        rule_names: strings.add_list([UNLISTED, TOO_MANY].into_iter()),
        entries: [Entry { unlisted: Verdict::new(0, denies), ..Entry::default() };
            AccessKind::COUNT],
    }
}

fn too_large(policy: &Policy) -> Error {
    let cause = format!(
        "with it, the compiled policies are over the limit of {} MiB",
        (MAX_WORDS * 4) >> 20
    );
    let fix = "use fewer rules, or one policy for several workloads";
    Error { is_full: true, ..Error::of(policy, cause, fix) }
}

fn entries_of(
    policy: &Policy,
    only_audits: bool,
    table: &mut Table,
) -> Result<[Entry; AccessKind::COUNT], Error> {
    let verdict = |rule, action| Verdict::new(rule, action == Action::Deny && !only_audits);
    if policy.rules.len() >= Verdict::UNLISTED.into() {
        return Err(too_large(policy));
    }
    let mut by_access_kind = vec![Vec::<Pattern>::new(); AccessKind::COUNT];
    let context = lower::Context::of(policy);
    for (index, rule) in (0..).zip(&policy.rules) {
        let outcome = Outcome::Violation(verdict(index, rule.action));
        lower::lower(rule, outcome, context, &mut by_access_kind);
    }
    for rule in &policy.allowed {
        lower::lower(rule, Outcome::Allowed, context, &mut by_access_kind);
    }
    let unlisted = match policy.mode {
        Mode::DefenseInDepth => verdict(Verdict::UNLISTED, policy.action),
        Mode::BehaviorModeling => verdict(Verdict::UNLISTED, Action::Audit),
        _ => Verdict(0),
    };
    let mut entries = [Entry::default(); AccessKind::COUNT];
    for ((access_kind, entry), patterns) in
        AccessKind::ALL.iter().zip(&mut entries).zip(by_access_kind)
    {
        if let Some(Outcome::Violation(worst)) = patterns.iter().map(|it| it.outcome).max() {
            entry.worst = worst;
        }
        if lower::CHECKED_BY_ALLOW_LISTS & access_kind.bit() != 0 {
            entry.unlisted = unlisted;
        }
        entry.start = table.add(patterns).map_err(|error| match error {
            table::Error::Full => too_large(policy),
            table::Error::TooComplex(outcome) => {
                let rule = match outcome {
                    Outcome::Violation(verdict) => policy.rules.get(usize::from(verdict.rule())),
                    _ => None,
                };
                let which = rule
                    .map_or("an allowed pattern".into(), |it| format!("the rule `{}`", it.name));
                Error::of(
                    policy,
                    format_args!("{which} is too intricate"),
                    "use fewer wildcards after a * or a **",
                )
            }
        })?;
    }
    Ok(entries)
}
