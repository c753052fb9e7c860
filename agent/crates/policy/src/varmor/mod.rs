//! Reads vArmor's `VarmorPolicy` and `VarmorClusterPolicy` objects.

mod pattern;
mod raw;
mod target;

use std::time::Duration;

use agent_base::Problem;
use agent_base::yaml::{Node, Value};

use crate::builtin;
use crate::model::{Action, Mode, Policy, Rule};
use crate::object::Identity;
use crate::reader::{LEFT_OUT, Reader, Scope, items};

const MODES: [(&str, Mode); 5] = [
    ("AlwaysAllow", Mode::AlwaysAllow),
    ("RuntimeDefault", Mode::RuntimeDefault),
    ("EnhanceProtect", Mode::EnhanceProtect),
    ("BehaviorModeling", Mode::BehaviorModeling),
    ("DefenseInDepth", Mode::DefenseInDepth),
];
const SETTINGS: [(&str, Mode); 3] = [
    ("enhanceProtect", Mode::EnhanceProtect),
    ("modelingOptions", Mode::BehaviorModeling),
    ("defenseInDepth", Mode::DefenseInDepth),
];
const OTHER_ENFORCER: &str = "it is for another enforcer than BPF";

/// Reads an object's `spec`.
pub fn read(reader: &mut Reader, document: &Node, identity: Identity) -> Option<Policy> {
    let document = &pruned(document.clone());
    let spec =
        reader.section(document, "spec", &["target", "policy", "updateExistingWorkloads"])?;
    let select = target::read(reader, spec, identity.namespace);
    let Body { mode, action, rules, duration } = body(reader, spec)?;
    Some(Policy {
        name: identity.name,
        place: reader.diagnostics.place(identity.line),
        select: select?,
        mode,
        action,
        rules,
        allowed: Vec::new(),
        // vArmor leaves mounts to the `mounts` rules, and its files have no key to ask for that.
        allows_rootless_mounts: true,
        duration,
    })
}

/// Removes nulls and empty lists, which Kubernetes treats as absent.
fn pruned(node: Node) -> Node {
    let value = match node.value {
        Value::List(items) => Value::List(items.into_iter().map(pruned).collect()),
        Value::Map(mut entries) => {
            entries.retain(|entry| !entry.node.is_null() && !entry.node.items().is_empty());
            for entry in entries.iter_mut().filter(|entry| entry.key != "matchLabels") {
                let empty = Node { line: entry.line, value: Value::Null };
                entry.node = pruned(std::mem::replace(&mut entry.node, empty));
            }
            Value::Map(entries)
        }
        scalar => scalar,
    };
    Node { value, ..node }
}

fn refuse_others(reader: &mut Reader, map: &Node, keys: &[&str]) {
    for entry in keys.iter().filter_map(|key| map.entry(key)) {
        reader.partial(entry.line, format_args!("`{}`", entry.key), OTHER_ENFORCER, LEFT_OUT);
    }
}

struct Body {
    mode: Mode,
    action: Action,
    rules: Vec<Rule>,
    duration: Option<Duration>,
}

fn body(reader: &mut Reader, spec: &Node) -> Option<Body> {
    let keys = [&["mode", "enforcer", "networkProxyConfig"][..], &SETTINGS.map(|it| it.0)].concat();
    let policy = reader.section(spec, "policy", &keys)?;
    reader.parsed(policy, "enforcer", enforcer);
    refuse_others(reader, policy, &["networkProxyConfig"]);
    reader.require(policy, "mode", "EnhanceProtect");
    let mode = reader.keyword(policy, "mode", &MODES)?;
    for entry in SETTINGS.iter().filter(|it| it.1 != mode).filter_map(|it| policy.entry(it.0)) {
        let cause = format_args!("`{}` has no effect in this mode", entry.key);
        reader.diagnostics.warn(entry.line, cause, "remove it, or change `mode`");
    }
    let mut body = Body { mode, action: Action::Deny, rules: Vec::new(), duration: None };
    let mut is_privileged = false;
    match mode {
        Mode::AlwaysAllow | Mode::RuntimeDefault => {}
        Mode::EnhanceProtect => is_privileged = enhance_protect(reader, policy, &mut body)?,
        Mode::BehaviorModeling => {
            let options = reader.section(policy, "modelingOptions", &["duration"])?;
            reader.require(options, "duration", "30");
            body.duration = reader.parsed(options, "duration", minutes).pop();
            body.action = Action::Audit;
        }
        Mode::DefenseInDepth => {
            let line = policy.entry("mode")?.line;
            let why =
                "its profiles are for AppArmor and seccomp (`agent policy learn` writes ours)";
            reader.partial(line, "mode DefenseInDepth", why, "the policy allows everything");
            body.mode = Mode::AlwaysAllow;
        }
    }
    builtin::add_mode_rules(mode, is_privileged, body.action, &mut body.rules);
    Some(body)
}

/// Only checks the name, because the agent enforces every rule with BPF.
fn enforcer(text: &str) -> Result<(), Problem> {
    let known = ["apparmor", "bpf", "seccomp", "networkproxy"];
    let rest = known.iter().fold(text.to_lowercase(), |rest, known| rest.replace(known, ""));
    if rest.is_empty() {
        Ok(())
    } else {
        Err(Problem::new("vArmor has no such enforcer", "write BPF"))
    }
}

fn minutes(text: &str) -> Result<Duration, Problem> {
    let minutes = text.parse::<u32>().ok().filter(|&minutes| minutes > 0);
    let time = minutes.map(|minutes| Duration::from_secs(u64::from(minutes) * 60));
    time.ok_or_else(|| Problem::new("it is no number of minutes", "write a whole one from 1"))
}

/// Adds the rules under `enhanceProtect` to `body`, and returns its `privileged` setting.
fn enhance_protect(reader: &mut Reader, policy: &Node, body: &mut Body) -> Option<bool> {
    let others = ["appArmorRawRules", "syscallRawRules", "networkProxyRawRules"];
    let ours = [
        "hardeningRules",
        "attackProtectionRules",
        "vulMitigationRules",
        "bpfRawRules",
        "privileged",
        "auditViolations",
        "allowViolations",
    ];
    let settings = reader.section(policy, "enhanceProtect", &[&ours[..], &others].concat())?;
    refuse_others(reader, settings, &others);
    // The agent reports every violation anyway, so this key is only validated.
    reader.flag(settings, "auditViolations");
    if reader.flag(settings, "allowViolations") {
        body.action = Action::Audit;
    }
    for key in ["hardeningRules", "vulMitigationRules"] {
        for name in reader.texts(settings, key) {
            builtin::add_named(reader, name, &Scope::all(body.action), &mut body.rules);
        }
    }
    for group in items(settings, "attackProtectionRules") {
        if reader.map(group, "an item of `attackProtectionRules`", &["rules", "targets"]).is_some()
        {
            let executables = reader.globs(group, "targets");
            let scope = reader.scope(group.line, body.action, executables);
            for name in reader.texts(group, "rules") {
                builtin::add_named(reader, name, &scope, &mut body.rules);
            }
        }
    }
    raw::read(reader, settings, body.action, &mut body.rules);
    Some(reader.flag(settings, "privileged"))
}
