//! Checks parsed policies against limits and likely mistakes, whichever format they came in.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use agent_base::Problem;
use agent_base::diagnostics::Diagnostics;

use crate::builtin;
use crate::model::{Action, Policy, Rule, Target};
use crate::reader::MAX_RULES;
use crate::selector::Selector;

/// The most policies that one agent holds.
pub const MAX_POLICIES: usize = 4000;
/// The limit on the cgroups and units that all policies select together.
const MAX_CGROUPS: usize = 4096;

/// Returns `name` if it can be a policy's name.
pub fn valid_name(name: &str) -> Result<String, Problem> {
    let is_fit = |it: char| it.is_alphanumeric() || "-_.:@/".contains(it);
    if (1..=320).contains(&name.len()) && name.chars().all(is_fit) {
        return Ok(name.into());
    }
    Err(Problem::new(
        "a policy's name is too long, or has odd characters",
        "use letters, digits and - _ .",
    ))
}

pub fn check(policy: &Policy, diagnostics: &mut Diagnostics) {
    let line = policy.place.line;
    if let Err(Problem { cause, fix }) = valid_name(&policy.name) {
        diagnostics.error(line, cause, fix);
    }
    if policy.rules.len() + policy.allowed.len() > MAX_RULES {
        let cause = format_args!("`{}` is over the limit of {MAX_RULES} rules", policy.name);
        diagnostics.error(line, cause, "join paths with wildcards, or split the policy");
    }
    let is_default = |it: &Rule| it.name == builtin::RUNTIME_DEFAULT && it.action == Action::Deny;
    if policy.select == Selector::Host && policy.rules.iter().any(is_default) {
        let cause = "runtime-default forbids every mount on the host, so containers and many \
                     services won't start";
        diagnostics.warn(line, cause, "use enhance-protect with `privileged: true`");
    }
}

pub fn check_together(policies: &[Policy], diagnostics: &mut Diagnostics) {
    let (mut names, mut cgroups) = (HashMap::new(), HashSet::new());
    for Policy { name, place, select, .. } in policies {
        if let Some(first) = names.insert(name, place) {
            let cause = format_args!("the name `{name}` is already taken at {first}");
            diagnostics.add(place.clone(), true, cause, "rename one");
        }
        if let Selector::Cgroups(list) | Selector::Units(list) = select
            && cgroups.len() <= MAX_CGROUPS
        {
            cgroups.extend(list);
            if cgroups.len() > MAX_CGROUPS {
                let cause =
                    format_args!("over the limit of {MAX_CGROUPS} cgroups and units in all");
                diagnostics.add(
                    place.clone(),
                    true,
                    cause,
                    "select a cgroup or a slice above them",
                );
            }
        }
    }
    if let Some(policy) = policies.get(MAX_POLICIES) {
        let cause = format_args!("over the limit of {MAX_POLICIES} policies");
        diagnostics.add(
            policy.place.clone(),
            true,
            cause,
            "let one policy select several workloads",
        );
    }
}

/// Warns of a rule such as `files: [/srv/secrets]`, which covers the folder but no file in it.
pub fn warn_of_bare_folders(policy: &Policy, diagnostics: &mut Diagnostics) {
    let paths =
        HashSet::<_>::from_iter(policy.rules.iter().filter_map(|rule| match &rule.target {
            Target::File { path, .. } | Target::Exec { path } => Some(path.to_string()),
            _ => None,
        }));
    for path in paths.iter().filter(|path| !path.contains(['*', '?', '['])) {
        let inside = format!("{}/**", path.trim_end_matches('/'));
        if !paths.contains(&inside) && Path::new(path).is_dir() {
            let cause = format_args!("{path} is a folder, and its rule covers nothing in it");
            diagnostics.add(policy.place.clone(), false, cause, format_args!("add {inside}"));
        }
    }
}
