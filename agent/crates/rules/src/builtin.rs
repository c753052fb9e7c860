//! The rules that come with the agent. They are data files in `agent/rules`.

macro_rules! files {
    ($($name:literal,)*) => { &[$(($name, include_str!(concat!("../../../rules/", $name))),)*] };
}

/// The name and the text of each file.
pub const FILES: &[(&str, &str)] = files![
    "lists.yml",
    "reverse_shells.yml",
    "fileless_execution.yml",
    "privilege_escalation.yml",
    "container_escape.yml",
    "credential_theft.yml",
    "persistence.yml",
    "injection.yml",
    "kernel_tampering.yml",
    "miners.yml",
    "discovery.yml",
    "defense_evasion.yml",
    "command_and_control.yml",
    "impact.yml",
    "installing.yml",
];
