//! The scorecard: each built-in rule against its scenarios, plainly, with renamed tools, through an
//! interpreter, and with a near miss.

pub mod quiet;
mod scenarios;
mod stage;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;

use serde_json::{Value, json};

use self::scenarios::Variant;
use self::stage::Stage;
use crate::rootkit::{Imitation, MODULE};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        scorecard needs PLATFORM in LINUX_6_12,
        a_rootkits_traces_raise_a_critical_alert needs MODULE in ON_REQUEST,
    ]
}

fn scorecard() {
    let scenarios = scenarios::all();
    let users = fs::read_to_string("/etc/passwd").unwrap();
    fs::write(
        "/etc/passwd",
        format!("{users}daemon:x:1:1::/:/bin/sh\nwww-data:x:33:33::/:/bin/sh\n"),
    )
    .unwrap();
    let stage = Stage::new(PLATFORM, &scenarios);
    let mut agent =
        Agent::with_builtin_rules(&["--events", "exit", "--hash", "none", "--fold", "off"]);
    agent.status().has(json!({ "ready": true, "problems": [] }));
    assert!(agent.alerts().is_empty() && !agent.messages().contains("warning"));
    let (mut runs, mut wrong) = (Vec::new(), Vec::new());
    // The rules that have a scenario, and those that have a near miss.
    let mut covered = [0; 2].map(|_| BTreeSet::from(["rootkit-sign"]));
    for scenario in &scenarios {
        let mut variants = scenario.variants(|tool| stage.renamed(tool));
        for (variant, _) in &variants {
            covered[usize::from(*variant == Variant::Near)].insert(&*scenario.rule);
        }
        // All of them take minutes, so a whole run has only the hardest of each technique.
        if crate::guests::is_short() {
            let has_copies = variants.iter().any(|it| it.0 == Variant::Renamed);
            variants = vec![variants.swap_remove(has_copies.into())];
        }
        for (variant, code) in variants {
            let name = format!("{} {} {variant:?}", scenario.rule, scenario.way);
            let result = stage.run(runs.len(), scenario, variant, &code);
            wrong.extend(result.err().map(|output| format!("{name} failed: {output}")));
            runs.push((name, scenario, variant, BTreeSet::new()));
        }
    }
    fs::write("/etc/passwd", users).unwrap();
    for alert in agent.alerts().iter() {
        if let Some(number) = alert.at("process.cgroup.path").as_str().and_then(Stage::number_of) {
            runs[number].3.insert(alert.text("rule.id").to_owned());
        }
    }
    let mut totals = BTreeMap::<_, (usize, usize)>::new();
    for (name, scenario, variant, fired) in &runs {
        let has_fired = fired.contains(&scenario.rule);
        if has_fired != scenario.is_to_fire(*variant) {
            wrong.push(format!("{name} fired {fired:?}"));
        }
        let total = totals.entry(format!("{variant:?}")).or_default();
        *total = (total.0 + usize::from(has_fired), total.1 + 1);
    }
    totals.iter().for_each(|(variant, (fired, all))| {
        println!("{variant:<8} {fired} of {all} fired their rule")
    });
    assert!(wrong.is_empty(), "{wrong:#?}");

    // The near miss of `rootkit-sign` was the clean guest, checked at the start and after each module load.
    agent.status().has(json!({ "rules.events_lost": 0, "rules.events.rootkit": "attached" }));
    let listing = agent_command(&["rules", "list", "--json"]).output().unwrap().stdout;
    let listing: Value = serde_json::from_slice(&listing).unwrap();
    let active =
        listing["rules"].as_array().unwrap().iter().filter(|rule| rule["state"] == "active");
    let active = BTreeSet::from_iter(active.map(|rule| rule.text("id")));
    for covered in covered {
        assert_eq!(Vec::from_iter(active.symmetric_difference(&covered)), [] as [&&str; 0]);
    }
}

fn a_rootkits_traces_raise_a_critical_alert() {
    let mut agent = Agent::with_builtin_rules(&["--events", "exit", "--hash", "none"]);
    assert!(agent.alerts().is_empty());
    let imitation = Imitation::load();
    let sign = wait_for("a sign of the rootkit", || {
        agent.alerts().with("rule.id", "rootkit-sign").first().cloned()
    });
    drop(imitation);
    sign.has(json!({ "rule.level": "critical", "rule.ruleset": "builtin", "process": null }));
}
