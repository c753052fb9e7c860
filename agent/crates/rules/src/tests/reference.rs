//! Writes the reference of the built-in rules, with their coverage.

use std::collections::BTreeSet;
use std::fs;

use agent_base::yaml::{self, Node};
use agent_event::{TACTICS, Tactic};

use crate::set::Rule;
use crate::{Options, load};

const INTRODUCTION: &str = "# Built-in rules

Generated from [`agent/rules`](../agent/rules), where each rule has its exceptions and its known false positives.
[Rules](rules.md#exceptions) says how to add an exception or turn one off. A few more rules only feed
correlations and raise no alert. They are not listed here, but the agent counts them when it starts.

Most rules go by an effect, such as which file changed. One that names a tool also knows [a copy](events.md#copies) of
the installed one. An exception goes by resolved paths, and [only for the real file](rules.md#which-programs-an-exception-trusts),
so a program that is merely named `runc` or `dpkg` still raises the alert. It trusts that path in root's containers too.
The filter `installing` spares anything that a package manager starts as root.

## Coverage

`cargo xtask scorecard` runs the [scenarios](../guest-tests/scenarios) in a guest, and fails unless it finds these
figures. Each is a harmless imitation of a technique, run plainly, with copies of its tools under other names, through
Python's own calls, and as a near miss that must not fire its rule. The scenarios are model-written, by the rules' own
author, so other imitations will be missed more often. The same command boots a small platform, on which logins, account
changes, a build, package installs, a container and a backup of `/etc` must raise nothing above `low`.

A cell has the runs that fire their rule, of all runs. A rule counts under its first tactic.

| Tactic | Rules | ATT&CK techniques | Plain | Renamed | Python | Near misses |
|---|---|---|---|---|---|---|
";
fn scenarios() -> Vec<Node> {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/../../../guest-tests/scenarios");
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let paths = BTreeSet::from_iter(paths.filter(|it| it.extension().unwrap() == "yml"));
    let documents =
        paths.iter().flat_map(|it| yaml::documents(&fs::read_to_string(it).unwrap()).unwrap());
    documents.flat_map(|list| list.items().to_vec()).collect()
}

fn text<'a>(scenario: &'a Node, key: &str) -> Option<&'a str> {
    scenario.get(key)?.text()
}

fn missed(scenario: &Node) -> impl Iterator<Item = &str> {
    scenario.get("missed").into_iter().flat_map(Node::items).filter_map(Node::text)
}

fn coverage(title: &str, rules: &[&Rule], scenarios: &[Node]) -> String {
    let cell = |variant: &str| {
        let has = |it: &&Node| match variant {
            "renamed" => text(it, "plain").is_some_and(|it| it.replace("=@", "").contains('@')),
            _ => it.get(variant).is_some(),
        };
        let own = scenarios
            .iter()
            .filter(|it| rules.iter().any(|rule| text(it, "rule") == Some(&rule.info.id)));
        let runs = Vec::from_iter(own.filter(has));
        let fired =
            runs.iter().filter(|it| variant != "near" && missed(it).all(|it| it != variant));
        format!("{} of {}", fired.count(), runs.len())
    };
    let techniques = BTreeSet::from_iter(rules.iter().flat_map(|it| it.info.techniques()));
    let cells = ["plain", "renamed", "python", "near"].map(cell).join(" | ");
    format!("| {title} | {} | {} | {cells} |\n", rules.len(), techniques.len())
}

#[test]
fn the_reference_of_builtin_rules_is_current() {
    let (loaded, scenarios) = (load(&Options::default()), scenarios());
    assert_eq!(loaded.diagnostics, []);
    let alerting =
        Vec::from_iter(loaded.content.rules.iter().filter(|it| it.alerts && !it.is_filter));
    let (mut page, mut lists, mut listed) = (String::from(INTRODUCTION), String::new(), 0);
    for Tactic { tag, name: title, .. } in &TACTICS {
        let mut rules = alerting.clone();
        rules.retain(|it| it.info.tactics().next().is_some_and(|it| it.tag == *tag));
        if rules.is_empty() {
            continue;
        }
        listed += rules.len();
        page += &coverage(title, &rules, &scenarios);
        lists +=
            &format!("\n## {title}\n\n| Name | Level | Finds | Techniques |\n|---|---|---|---|\n");
        for Rule { info, .. } in rules {
            let techniques = Vec::from_iter(info.techniques()).join(", ");
            lists += &format!(
                "| `{}` | {} | {} | {techniques} |\n",
                info.id,
                info.level.as_str(),
                info.title
            );
        }
    }
    assert_eq!(listed, alerting.len());
    page += &coverage("**All**", &alerting, &scenarios);
    page += "\nThese are missed:\n\n| Nearest rule | Variant |\n|---|---|\n";
    for scenario in &scenarios {
        for variant in missed(scenario) {
            let way = if variant == "python" {
                "Through Python's own calls"
            } else {
                text(scenario, "way").unwrap()
            };
            page += &format!("| `{}` | {way} |\n", text(scenario, "rule").unwrap());
        }
    }
    agent_testing::assert_current("builtin-rules.md", &(page + &lists));
}
