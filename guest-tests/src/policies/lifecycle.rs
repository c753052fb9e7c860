//! The agent's own life in the stream, and violations as events for rules.

use std::fs;
use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;

use serde_json::json;

use super::enforcer::{Enforcer, policy, start_in, write_policies};
use crate::rules::rule;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        each_start_change_and_stop_is_told_with_who_caused_it,
    ]
}

const PROBING: &str = "---
title: probing
correlation: {type: value_count, rules: [denied], group-by: [policy.name], timespan: 1m, condition: {field: socket.family, gte: 2}}
";

fn each_start_change_and_stop_is_told_with_who_caused_it() {
    let (rules, receiver) =
        (scratch().join("rules.yml"), TcpListener::bind("127.0.0.1:0").unwrap());
    let [kept, dropped] = ["kept", "dropped"].map(|name| rule(name, "exec", "{Image: /none}"));
    let denied = rule("denied", "violation", "{policy.action: deny}") + PROBING;
    write_policies(&rules, &[format!("{kept}{dropped}{denied}")]);
    let network =
        format!("--output=events=none framing=newline syslog://{}", receiver.local_addr().unwrap());
    let spool = format!("--spool-dir={}", text(&scratch()));
    let flags = ["--rules", text(&rules), "--output=stdout", &network, &spool, "--heartbeat=1s"];
    let sockets = |families| {
        policy("told", &format!("privileged: true\nsockets: [{{families: [{families}]}}]"))
    };
    let mut enforcer = Enforcer::spawn(&[sockets("inet, inet6")], &flags, |_| {}).listening();
    let status = enforcer.agent.status();
    let start = enforcer.agent.own_lines(1).remove(0);
    start.has(json!({
        "event.action": "agent_start", "agent.version": status.at("version"), "process": null,
        "lifecycle.is_ready": true, "lifecycle.was_unclean": null,
        "lifecycle.rules_hash": status.at("rules.hash"), "lifecycle.policies_hash": status.at("policies.hash"),
    }));
    let mut sent = BufReader::new(receiver.accept().unwrap().0).lines().map(Result::unwrap);
    assert!(
        sent.next().unwrap().contains("agent_start")
            && sent.next().unwrap().contains("agent_heartbeat")
    );

    for address in ["127.0.0.1", "::1"] {
        start_in("told", Command::new(BUSYBOX).args(["nc", address, "9"])).output().unwrap();
    }
    let probing = enforcer.alerts().with("rule.id", "probing");
    assert_eq!(probing.column("policy.name"), ["told"]);

    let agent = &mut enforcer.agent;
    assert!(agent.command(&["allow", "--exe", "/usr/bin/id"]).status.success());
    let lines = agent.own_lines(2);
    assert_eq!([lines[0].at("event.kind"), lines[1].at("event.kind")], ["event", "alert"]);
    lines[1].has(json!({
        "rule.id": "agent/weakened", "event.action": "agent_change", "lifecycle.change": "allowlist",
        "lifecycle.weakened": ["allowlisted /usr/bin/id"], "process.args.1": "allow", "user.name": "root",
        "process.parent.pid": std::process::id(),
    }));
    assert!(agent.command(&["allow", "--remove", "--exe", "/usr/bin/id"]).status.success());
    write_policies(&rules, &[format!("{kept}{denied}")]);
    let lines = agent.own_lines(3);
    lines[0].has(json!({"lifecycle.change": "allowlist", "lifecycle.weakened": null}));
    lines[2].has(json!({"event.kind": "alert", "lifecycle.change": "rules", "lifecycle.weakened": ["rule dropped removed"]}));
    assert_ne!(lines[2].at("lifecycle.rules_hash"), start.at("lifecycle.rules_hash"));
    write_policies(&enforcer.file, &[sockets("inet")]);
    agent.own_lines(2)[1].has(
        json!({"lifecycle.change": "policies", "lifecycle.weakened": ["policy told loosened"]}),
    );

    agent.kill();
    assert!(agent.command(&["unload"]).status.success());
    agent.restart(Path::new(AGENT));
    let lines = agent.own_lines(4);
    lines[1].has(json!({"rule.id": "agent/weakened", "lifecycle.change": "unload", "process.args.1": "unload"}));
    lines[3].has(json!({"rule.id": "agent/unclean-stop", "event.action": "agent_start", "lifecycle.was_unclean": true}));
    agent.wait_until_listening();

    let killer = run(BUSYBOX, &["kill", &agent.pid().to_string()]);
    assert!(agent.ended().success());
    agent.own_lines(2)[1].has(json!({
        "rule.id": "agent/stopped", "event.action": "agent_stop", "lifecycle.reason": "signal",
        "process.pid": killer, "process.args.0": "kill",
    }));
    assert!(!fs::exists(agent.state_dir.join("running")).unwrap());
}
