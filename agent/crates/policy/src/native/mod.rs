//! Reads a policy in the agent's own format.

pub mod select;

use std::time::Duration;

use agent_base::Problem;
use agent_base::values::Interval;
use agent_base::yaml::Node;
use agent_common::access::MountOperation;

use crate::builtin;
use crate::keywords::{ACTIONS, MODES};
use crate::model::{Action, Mode, Policy, Rule, Target};
use crate::object::Identity;
use crate::reader::{Reader, Scope, items};
use crate::sections::{self, SECTIONS};
use crate::selector::Selector;

pub const REQUIRE_SIGNED: &str = "require-signed";
pub const ROOTLESS_MOUNTS: &str = "allow-rootless-mounts";
pub const NO_DRIFT: &str = "no-drift";
/// The keys that a file and an object's `spec` share, besides the sections.
pub const KEYS: [&str; 10] = [
    "select",
    "mode",
    "action",
    "privileged",
    ROOTLESS_MOUNTS,
    "duration",
    NO_DRIFT,
    REQUIRE_SIGNED,
    "builtin",
    "allow",
];

pub const BUILTIN_KEYS: [&str; 3] = ["rule", "action", "executable"];

pub fn read(reader: &mut Reader, document: &Node) -> Option<Policy> {
    reader.map(document, "a policy", &[&["version", "policy"][..], &KEYS, &SECTIONS].concat())?;
    if let Some((line, version)) = reader.text(document, "version").filter(|it| it.1 != "1") {
        let cause = format_args!("this agent doesn't know version {version} of the format");
        return reader.diagnostics.refuse(line, cause, "use version 1, or upgrade the agent");
    }
    reader.require(document, "policy", "web");
    reader.require(document, "select", "{unit: nginx}");
    let name = reader.text(document, "policy").map(|(line, name)| (line, name.into()));
    let select = document.get("select").and_then(|node| select::read(reader, node));
    read_rules(reader, document, name, select)
}

/// Reads a `RuntimePolicy` or a `ClusterRuntimePolicy`, whose `spec` is like a file.
pub fn read_object(reader: &mut Reader, object: &Node, identity: Identity) -> Option<Policy> {
    let spec = reader.section(object, "spec", &[&KEYS[..], &SECTIONS].concat())?;
    let select = match identity.namespace {
        Some(namespace) => select::read_within(reader, spec.get("select"), namespace),
        None => {
            reader.require(spec, "select", "{containers: true}");
            spec.get("select").and_then(|node| select::read(reader, node))
        }
    };
    read_rules(reader, spec, Some((identity.line, identity.name)), select)
}

/// Reads all the rest, even if the name or the selector is bad, so that every error is reported.
fn read_rules(
    reader: &mut Reader,
    document: &Node,
    name: Option<(usize, String)>,
    select: Option<Selector>,
) -> Option<Policy> {
    let mode = match document.get("mode") {
        Some(_) => reader.keyword(document, "mode", MODES),
        None => Some(Mode::EnhanceProtect),
    };
    let action = reader.keyword(document, "action", ACTIONS).unwrap_or(Action::Deny);
    let is_privileged = reader.flag(document, "privileged");
    let allows_rootless_mounts = reader.flag(document, ROOTLESS_MOUNTS);
    let duration = duration(reader, document);

    let (mut rules, mut allowed) = (Vec::new(), Vec::new());
    for item in items(document, "builtin") {
        builtin_rule(reader, item, action, &mut rules);
    }
    sections::read(reader, document, Some(action), &mut rules);
    if let Some(allow) = document.get("allow").and_then(|it| reader.map(it, "`allow`", &SECTIONS)) {
        sections::read(reader, allow, None, &mut allowed);
    }

    let mode = mode?;
    check_keys_of_mode(reader, document, mode);
    builtin::add_mode_rules(mode, is_privileged, action, &mut rules);
    if reader.flag(document, NO_DRIFT) {
        no_drift_targets()
            .into_iter()
            .for_each(|it| Scope::all(action).add(&mut rules, NO_DRIFT, it));
        if let Some(Selector::Host | Selector::Command) = select {
            let cause = "only a container has an image, so `no-drift` would let nothing run";
            reader.diagnostics.error(document.line, cause, "select containers");
        }
    }
    // This rule goes last, so that another rule's audit takes precedence. Its own is dropped if the
    // code proves to be signed.
    if reader.flag(document, REQUIRE_SIGNED) {
        let (name, target) = (REQUIRE_SIGNED.into(), Target::Unsigned { path: None });
        rules.push(Rule { name, action, executables: Vec::new(), target });
    }
    let action = if mode == Mode::BehaviorModeling { Action::Audit } else { action };
    let (line, name) = name?;
    let place = reader.diagnostics.place(line);
    Some(Policy {
        name,
        place,
        select: select?,
        mode,
        action,
        rules,
        allowed,
        allows_rootless_mounts,
        duration,
    })
}

/// An overlay of the workload's own could have any folder for its lower layer, and become its root.
fn no_drift_targets() -> [Target; 2] {
    let mount = Target::Mount {
        operations: vec![MountOperation::New],
        filesystems: vec!["overlay".into()],
        target: None,
        set_flags: 0,
        clear_flags: 0,
    };
    [Target::Drift, mount]
}

fn duration(reader: &mut Reader, document: &Node) -> Option<Duration> {
    let (line, text) = reader.text(document, "duration")?;
    let time =
        text.parse().map_err(|_| Problem::new("it is no time", "write it as in 90s, 30m or 24h"));
    reader.checked(line, "duration", text, time).map(|Interval(time)| time)
}

fn builtin_rule(reader: &mut Reader, item: &Node, action: Action, rules: &mut Vec<Rule>) {
    if let Some(name) = item.text() {
        builtin::add_named(reader, (item.line, name), &Scope::all(action), rules);
    } else if reader.map(item, "a built-in rule", &BUILTIN_KEYS).is_some() {
        reader.require(item, "rule", "disable-shell");
        let scope = sections::scope(reader, item, Some(action));
        for name in reader.texts(item, "rule") {
            builtin::add_named(reader, name, &scope, rules);
        }
    }
}

/// Refuses keys that the mode would ignore, because the operator would expect them to apply.
fn check_keys_of_mode(reader: &mut Reader, document: &Node, mode: Mode) {
    use Mode::*;
    for entry in document.entries().unwrap_or_default() {
        let modes: &[Mode] = match &*entry.key {
            "privileged" => &[EnhanceProtect],
            "duration" => &[BehaviorModeling],
            "allow" => &[DefenseInDepth, BehaviorModeling],
            key if ["builtin", ROOTLESS_MOUNTS].contains(&key) || SECTIONS.contains(&key) => {
                &[EnhanceProtect, DefenseInDepth, BehaviorModeling]
            }
            _ => continue,
        };
        if !modes.contains(&mode) {
            let cause = format_args!("mode {} takes no `{}`", mode.name(), entry.key);
            let fix = format_args!("remove it, or set `mode: {}`", modes[0].name());
            reader.diagnostics.error(entry.line, cause, fix);
        }
    }
    if mode == DefenseInDepth && document.get("allow").is_none() {
        let cause = "defense-in-depth without `allow` would refuse everything";
        reader.diagnostics.error(document.line, cause, "let `agent policy learn` write the list");
    }
}
