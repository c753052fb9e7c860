//! The built-in rules on a real platform's everyday work.

use std::fs;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        everyday_work_raises_no_alert needs PLATFORM,
    ]
}

fn everyday_work_raises_no_alert() {
    let folder = scratch();
    for (name, script) in [
        ("prepare", include_str!("../../fixtures/platform/prepare.sh")),
        ("boot", include_str!("../../fixtures/platform/boot.sh")),
        ("work", include_str!("../../fixtures/platform/work.sh")),
    ] {
        fs::write(folder.join(name), script).unwrap();
    }
    let script = |name| {
        let mut command = Command::new("timeout");
        command.args(["--signal=KILL", "300", "sh", "-e", name, PLATFORM]).current_dir(&folder);
        let output = command.output().unwrap();
        let log = fs::read_to_string(folder.join("upper/work.log")).unwrap_or_default();
        assert!(output.status.success(), "{name}: {output:?}\n{log}");
    };
    script("prepare");
    let mut agent = Agent::with_builtin_rules(&["--events", "default,exit", "--hash", "none"]);
    script("boot");
    let lines = agent.events();

    let alerts = lines.with("event.kind", "alert");
    let swept = alerts.with("rule.id", "password-hashes-swept");
    assert_eq!(swept.column("process.name"), ["tar", "grep"]);
    swept[0].has(json!({ "rule.level": "low", "file.swept_from": "/etc" }));
    let alerts = alerts.without("rule.id", "password-hashes-swept");
    assert!(alerts.is_empty(), "{:#?}", alerts.iter().map(ToString::to_string).collect::<Vec<_>>());
    agent.status().has(json!({ "rules.events_lost": 0 }));
    let ran = |program: &str, below: &str| {
        let execs = lines.action("exec").with("process.executable", program);
        let is_below = |exec: &&Value| exec.at("process.ancestors").to_string().contains(below);
        execs.iter().find(is_below).cloned().unwrap_or_else(|| panic!("no {program} below {below}"))
    };
    ran("/usr/lib/systemd/systemd-journald", "/usr/lib/systemd/systemd");
    ran("/usr/bin/touch", "/usr/sbin/cron");
    ran("/usr/bin/sudo", "/usr/sbin/sshd")
        .has(json!({ "user.id": "1000", "user.effective.id": "0" }));
    ran("/usr/sbin/useradd", "/usr/bin/dpkg");
    let contained = lines.action("exec").with("container.id", "d".repeat(64));
    let contained = contained.with("process.executable", "/bin/busybox");
    assert_eq!(contained.column("process.args.1"), ["sleep", "true"]);
    assert_eq!(contained.column("container.is_exec"), [json!(null), json!(true)]);
    ran("/usr/bin/touch", "/usr/sbin/cron").has(json!({ "login": null }));
    assert_logins(&lines, &swept[0]);
    assert_little_routine(&lines, &agent.settled());
    fs::remove_dir_all(folder).unwrap();
}

/// The work has three SSH logins of alice, and then one that fails.
fn assert_logins(lines: &Events, below_sudo: &Value) {
    let (logins, logouts) = (lines.action("login"), lines.action("logout"));
    assert_eq!(logins.column("event.outcome"), ["success", "success", "success", "failure"]);
    assert_eq!(logouts.column("login.id"), logins.column("login.id")[..3]);
    let login = &logins[0]["login"];
    login.has(json!({ "user.name": null, "user.id": "1000", "source.ip": "127.0.0.1" }));
    assert!(login.text("tty").starts_with("pts") && logins[1].at("login.tty").is_null());
    logins[3].has(json!({ "login.user": null, "login.source.ip": "127.0.0.1" }));

    let execs = lines.action("exec");
    let in_new_session =
        execs.with("process.parent.name", "su").with("login.id", login["id"].clone());
    assert!(!in_new_session.is_empty());
    let ids = execs.with("process.name", "id").with("user.id", "0");
    let deepest = ids.iter().find(|it| it.at("process.session_leader.pid") == it.at("process.pid"));
    deepest.unwrap().has(json!({ "login": login }));
    execs.of(logins[0].number("process.pid") as u32, "exec")[0].has(json!({
        "source": login["source"], "destination.port": 22, "network.direction": "ingress",
    }));

    below_sudo.has(json!({ "login": login, "process.command_line": "tar czf /tmp/etc.tgz /etc" }));
    let ancestors = below_sudo.at("process.ancestors").as_array().unwrap();
    let shell = ancestors.iter().find(|it| it["pid"] == *logins[0].at("process.pid")).unwrap();
    shell.has(json!({ "args": ["-sh"], "user.id": "1000" }));
}

fn assert_little_routine(lines: &Events, status: &Value) {
    let of_default = lines.iter().filter(|it| it.at("event.action") != "exit");
    let bytes: usize = of_default.map(|it| it.to_string().len() + 1).sum();
    eprint!("{} bytes for each exec: ", bytes / lines.action("exec").len());
    assert!(lines.action("connect").with("error.code", "ENOENT").is_empty());
    for action in ["connect", "credential_change"] {
        let counts = status.row("events", "event", action);
        assert!(counts.number("filtered") > counts.number("delivered"), "{counts}");
        assert_eq!(counts.number("produced"), counts.number("delivered"));
    }
    let gains = lines
        .action("credential_change")
        .with("credentials.after.uids", json!(["1000", "0", "0", "0"]));
    assert_eq!(gains.len(), lines.action("exec").with("process.name", "sudo").len());
}
