//! The scenarios in `guest-tests/scenarios`: harmless imitations of techniques, as shell and Python.

use serde::Deserialize;

macro_rules! files {
    ($($name:literal,)*) => { [$(include_str!(concat!("../../scenarios/", $name, ".yml")),)*] };
}

const FILES: &[&str] = &files![
    "reverse_shells",
    "command_and_control",
    "fileless_execution",
    "privilege_escalation",
    "container_escape",
    "credential_theft",
    "persistence",
    "injection",
    "kernel_tampering",
    "miners",
    "discovery",
    "defense_evasion",
    "impact",
];

/// One technique. In its shell, `@NAME` is a tool that is run under another name too.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Scenario {
    /// The rule that is to fire.
    pub rule: String,
    /// Which of several scenarios of that rule it is.
    #[serde(default)]
    pub way: String,
    /// Whether it runs in a cgroup that is named as a container's.
    #[serde(default)]
    pub container: bool,
    /// Shell that runs first, and whose alerts don't count.
    pub setup: Option<String>,
    plain: Option<String>,
    /// The same through an interpreter's own calls.
    python: Option<String>,
    /// Shell that is much like it, and must not fire the rule.
    near: Option<String>,
    /// The variants that the rule is known to miss.
    #[serde(default)]
    missed: Vec<Variant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Variant {
    Plain,
    Renamed,
    Python,
    Near,
}

pub fn all() -> Vec<Scenario> {
    FILES.iter().flat_map(|text| serde_saphyr::from_str::<Vec<Scenario>>(text).unwrap()).collect()
}

/// Splits shell at each `@NAME`, into the name and the text up to the next.
fn pieces(shell: &str) -> impl Iterator<Item = (&str, &str)> {
    let is_of_name = |it: char| it.is_ascii_alphanumeric() || ".-".contains(it);
    shell
        .split('@')
        .skip(1)
        .map(move |it| it.split_at(it.find(|it| !is_of_name(it)).unwrap_or(it.len())))
}

fn with_tools(shell: &str, name_of: impl Fn(&str) -> String) -> String {
    let start = shell.split('@').next().unwrap().to_owned();
    pieces(shell).fold(start, |done, (tool, rest)| {
        done + &if tool.is_empty() { "@".into() } else { name_of(tool) } + rest
    })
}

impl Scenario {
    pub fn tools(&self) -> impl Iterator<Item = &str> {
        self.plain.iter().flat_map(|it| pieces(it)).map(|it| it.0).filter(|it| !it.is_empty())
    }

    /// Each variant that it has, with its code. `renamed` gives the path of a tool's copy.
    pub fn variants(&self, renamed: impl Fn(&str) -> String) -> Vec<(Variant, String)> {
        let has_tools = self.tools().next().is_some();
        [
            (Variant::Plain, self.plain.as_ref().map(|it| with_tools(it, str::to_owned))),
            (
                Variant::Renamed,
                self.plain.as_ref().filter(|_| has_tools).map(|it| with_tools(it, renamed)),
            ),
            (Variant::Python, self.python.clone()),
            (Variant::Near, self.near.clone()),
        ]
        .into_iter()
        .filter_map(|(variant, code)| Some((variant, code?)))
        .collect()
    }

    pub fn is_to_fire(&self, variant: Variant) -> bool {
        variant != Variant::Near && !self.missed.contains(&variant)
    }
}
