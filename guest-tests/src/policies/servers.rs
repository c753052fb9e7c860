//! Policies that are learnt for real servers.

use std::fs;
use std::process::Command;

use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use super::enforcer::{Enforcer, policy, write_policies};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        learnt_policies_outlast_changes_and_stop_an_intruder needs SERVERS in ON_REQUEST,
    ]
}

const SERVERS: &str = "/opt/bin/servers.tar";
const NAMES: [&str; 3] = ["nginx", "redis", "postgresql"];

fn learnt_policies_outlast_changes_and_stop_an_intruder() {
    let models = NAMES.map(|name| policy(name, "mode: behavior-modeling"));
    let (mut enforcer, folder) = (Enforcer::spawn(&models, &[], |_| {}).listening(), scratch());
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        let script = |text: &str, argument: &str| {
            let output = Command::new("sh")
                .args(["-exc", text, "sh", argument])
                .current_dir(&folder)
                .output()
                .unwrap();
            let log = fs::read_to_string(folder.join("servers.log")).unwrap_or_default();
            (!output.status.success()).then(|| format!("{output:?}\n{log}"))
        };
        let act = |part| script(include_str!("../../fixtures/servers/act.sh"), part);
        assert_eq!(script(include_str!("../../fixtures/servers/prepare.sh"), SERVERS), None);
        assert_eq!(act("first"), None);
        let recording = folder.join("recording");
        fs::write(
            &recording,
            enforcer.alerts().iter().map(|it| format!("{it}\n")).collect::<String>(),
        )
        .unwrap();
        let learnt = NAMES.map(|name| {
            let args = [
                "policy",
                "learn",
                "--name",
                name,
                "--policy",
                text(&enforcer.file),
                text(&recording),
            ];
            String::from_utf8(agent_command(&args).output().unwrap().stdout).unwrap()
        });
        write_policies(&enforcer.file, &learnt);
        wait_for("the reload", || {
            (enforcer.agent.status().at("policies.mode") == "enforcing").then_some(())
        });

        let facts = |alert: &Value| {
            let object = alert.at("file.path").as_str().or(alert.at("destination.ip").as_str());
            let object = object
                .or(alert.at("capability.name").as_str())
                .unwrap_or(alert.text("event.action"));
            json!([alert.at("policy.name"), object, alert.at("rule.level")])
        };
        let failure = act("later");
        let denials = Vec::from_iter(enforcer.alerts().iter().map(facts));
        assert!(
            failure.is_none() && denials.is_empty(),
            "{}\n{failure:?}\n{}",
            json!(denials),
            learnt.concat()
        );
        assert_eq!(act("intrude"), None);
        let denials = Vec::from_iter(enforcer.alerts().iter().map(facts));
        for expected in [
            json!(["nginx", "/etc/private", "medium"]),
            json!(["nginx", "127.0.0.2", "high"]),
            json!(["postgresql", "/usr/bin/dash", "high"]),
            json!(["postgresql", "/etc/private", "medium"]),
        ] {
            assert!(denials.contains(&expected), "{expected} in {}", json!(denials));
        }
        assert!(
            denials.iter().any(|it| it[0] == "redis" && it[1].to_string().contains("/etc/cron.d/"))
        );
    });
}
