//! The built-in rules on a real platform's everyday work.

use std::fs;
use std::process::Command;

use serde_json::json;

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
    let mut agent = Agent::with_builtin_rules(&["--events", "exec,exit", "--hash", "none"]);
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
        let is_below =
            |exec: &&serde_json::Value| exec.at("process.ancestors").to_string().contains(below);
        execs.iter().find(is_below).cloned().unwrap_or_else(|| panic!("no {program} below {below}"))
    };
    ran("/usr/lib/systemd/systemd-journald", "/usr/lib/systemd/systemd");
    ran("/usr/bin/touch", "/usr/sbin/cron");
    ran("/usr/bin/sudo", "/usr/sbin/sshd")
        .has(json!({ "user.id": "1000", "user.effective.id": "0" }));
    ran("/usr/sbin/useradd", "/usr/bin/dpkg");
    ran("/bin/busybox", "/usr/sbin/runc").has(json!({ "container.id": "d".repeat(64) }));
    fs::remove_dir_all(folder).unwrap();
}
