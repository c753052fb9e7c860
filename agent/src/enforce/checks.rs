//! Checks policies against the options that the agent was started with.

use agent_base::Problem;
use agent_base::diagnostics::{Diagnostic, Place};
use agent_policy::model::{Action, Policy};
use agent_policy::selector::Selector;
use agent_policy::{Loaded, compile};

use crate::gate;

/// Refuses `select: command` if the agent runs no command.
pub fn check_selectors(loaded: &mut Loaded, follows_command: bool) {
    for policy in
        loaded.content.iter().filter(|it| !follows_command && it.select == Selector::Command)
    {
        let text = format!(
            "policy {} selects the command, and there is none; add `-- COMMAND`, or select a workload",
            policy.name
        );
        loaded.diagnostics.push(Diagnostic { place: policy.place.clone(), is_error: true, text });
    }
}

/// Refuses `require-signed` without trusted keys, or on the whole host without
/// `--require-signed-host`.
pub fn signing_problem(
    policy: &Policy,
    gate: &gate::Options,
    follows_command: bool,
) -> Option<Problem> {
    let is_host_wide = !follows_command && compile::selects(&policy.select, b"/");
    let (detail, fix) = match policy.on_unsigned_code()? {
        _ if !gate.trusts() => (", and nothing is trusted", "name a certificate with --trust"),
        Action::Deny if is_host_wide && !gate.may_require_of_host => (
            " of the whole host, where nothing new could run while the agent is down",
            "try it with `action: audit`, and then pass --require-signed-host",
        ),
        _ => return None,
    };
    Some(Problem {
        cause: format!("policy {} requires signatures{detail}", policy.name),
        fix: fix.into(),
    })
}

/// Reports each [`signing_problem`]. Warns of keys that no policy uses, unless more policies may
/// come from a cluster.
pub fn check_signing(
    loaded: &mut Loaded,
    gate: &gate::Options,
    follows_command: bool,
    has_cluster: bool,
) {
    for policy in &loaded.content {
        let problem = signing_problem(policy, gate, follows_command);
        let error = |it: Problem| Diagnostic {
            place: policy.place.clone(),
            is_error: true,
            text: it.to_string(),
        };
        loaded.diagnostics.extend(problem.map(error));
    }
    let is_required =
        has_cluster || loaded.content.iter().any(|it| it.on_unsigned_code().is_some());
    // A policy with an error isn't in the list, and it may be the one that requires signatures.
    if gate.trusts() && !is_required && loaded.errors().next().is_none() {
        let text = "no policy requires signatures; add `require-signed: true` to one".into();
        loaded.diagnostics.push(Diagnostic {
            place: Place::of_file("--trust".as_ref()),
            is_error: false,
            text,
        });
    }
}

#[cfg(test)]
#[test]
fn keys_that_no_policy_asks_for_are_pointed_out() {
    let diagnostics = |trust: &[&str], rest: &str| {
        let mut gate = gate::Options::default();
        gate.trust.paths = trust.iter().map(Into::into).collect();
        let mut loaded =
            agent_policy::parse(&format!("policy: p\nselect: containers\n{rest}"), false);
        check_signing(&mut loaded, &gate, false, false);
        Vec::from_iter(loaded.diagnostics.iter().map(|it| (it.is_error, it.to_string())))
    };
    let warning = "--trust: no policy requires signatures; add `require-signed: true` to one";
    assert_eq!(diagnostics(&["a.crt"], ""), [(false, warning.into())]);
    assert_eq!(diagnostics(&["a.crt"], "require-signed: true"), []);
    assert_eq!(diagnostics(&[], ""), []);
}
