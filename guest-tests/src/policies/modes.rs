//! The five modes, learning an allow-list, and vArmor's files.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::Path;

use serde_json::json;

use super::acts::*;
use super::builtin::SERVICE_RULES;
use super::case::{Case, DENIED, Outcome, check, in_cgroup};
use super::enforcer::{Pins, policy, policy_file};
use super::with_shared_agent;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        each_mode_refuses_what_it_should,
        behavior_modeling_reports_what_is_unlisted_and_refuses_nothing,
        a_rule_may_have_its_own_action,
        a_varmor_file_loads_unless_a_part_cannot_be_honoured,
        a_learnt_policy_allows_the_same_work_and_nothing_else in ON_REQUEST,
    ]
}

fn varmor(rule: &str) -> String {
    format!(
        "apiVersion: crd.varmor.org/v1beta1
kind: VarmorPolicy
metadata: {{ name: imported, namespace: shop }}
spec:
  target: {{ kind: Deployment, selector: {{ matchLabels: {{ app: shop }} }} }}
  policy:
    enforcer: BPF
    mode: EnhanceProtect
    enhanceProtect:
      hardeningRules: [disable_cap_net_raw]
      attackProtectionRules: [{{ rules: [{rule}] }}]"
    )
}

pub fn policies() -> Vec<String> {
    vec![
        policy(
            "modeling",
            "mode: behavior-modeling\nallow: { files: [{ path: /srv/public/**, access: [read] }] }",
        ),
        policy(
            "mixed",
            "files: [{ path: /srv/secret/** }, { name: noted, path: /srv/**, action: audit }]",
        ),
        varmor("disable-write-etc"),
    ]
}

fn each_mode_refuses_what_it_should() {
    check(&cases());
}

pub fn cases() -> Vec<Case> {
    const LOG: &str = "/srv/public/log";
    let defaults = |case: Case| {
        let kernel_files = [
            "/proc/self/mem",
            "/proc/kcore",
            if IS_ARM64 { "/sys/firmware/fdt" } else { "/sys/firmware/memmap/0/type" },
            "/sys/kernel/security/lsm",
        ];
        kernel_files
            .into_iter()
            .fold(case, |case, path| case.refuses(move || read(path)))
            .refuses(|| write("/proc/sysrq-trigger"))
            .refuses(|| mount("tmpfs", "mnt"))
            .refuses_after(stranger, trace)
            .spares_after(|| cover("mnt"), |()| unmount("mnt"))
            .spares(|| trace(bystander(|| {})))
            .spares(|| read(SECRET))
    };
    let allow_list = "mode: defense-in-depth
allow:
  files: [{ path: /srv/public/**, access: [read] }, { path: /srv/public/log, access: [append] }]
  exec: [{ path: /opt/bin/busybox }]
  sockets: [{ families: [inet], types: [stream] }]
  network: [{ cidr: 127.0.0.1 }]
  capabilities: [chown]";
    let log = || File::options().append(true).create(true).open(LOG);
    vec![
        Case::new("none", "mode: always-allow")
            .spares(|| read("/proc/self/mem"))
            .spares(|| mount("tmpfs", "mnt")),
        defaults(Case::new("runtime-default", "mode: runtime-default")),
        defaults(Case::new("runtime-default", "builtin: [disable-curl]")),
        Case::new("none", "privileged: true\nbuiltin: [disable-curl]")
            .spares(|| mount("tmpfs", "mnt")),
        Case::new("unlisted", allow_list)
            .spares(|| read(PUBLIC))
            .spares(move || done(log()))
            .spares(|| read(BUSYBOX))
            .spares_after(|| listen("127.0.0.1", 0), connect)
            .refuses(|| read(SECRET))
            .saying(json!({ "policy.mode": "defense-in-depth", "file.path": SECRET }))
            .refuses(|| write(PUBLIC))
            .refuses(|| fs::remove_file(PUBLIC))
            .refuses(move || {
                let log = log().unwrap();
                done(call!(SYS_fcntl, log.as_raw_fd(), libc::F_SETFL, 0))
            })
            .saying(json!({ "event.action": "file_control" }))
            .refuses_after(|| plant_program("/srv/public/tool"), |()| execute("public/tool", &[]))
            .refuses(|| socket(libc::AF_INET, libc::SOCK_DGRAM, 0))
            .refuses_after(|| listen("127.0.0.2", 0), connect)
            .refuses(|| done(call!(SYS_setuid, ALICE)))
            .refuses(|| mount("tmpfs", "mnt"))
            .refuses(new_user_namespace),
        Case::new(
            "own",
            &format!(
                "mode: defense-in-depth\n{FORBID_SECRET}\nallow: {{ files: [{{ path: /srv/** }}] }}"
            ),
        )
        .refuses(|| read(SECRET))
        .spares(|| read(PUBLIC)),
    ]
}

fn behavior_modeling_reports_what_is_unlisted_and_refuses_nothing() {
    with_shared_agent(|enforcer| {
        let (pid, outcome) = in_cgroup("modeling", || {
            read(PUBLIC)?;
            read(SECRET)?;
            fs::rename(SECRET, "moved")
        });
        assert_eq!(outcome, Outcome::Done);
        let alerts = enforcer.alerts().with("process.pid", pid);
        assert_eq!(alerts.column("event.action"), ["file_open", "file_rename"]);
        alerts[0].has(json!({ "policy.mode": "behavior-modeling", "rule.name": "unlisted", "file.path": SECRET, "error.code": null }));
        alerts[1].has(json!({ "violation.access": "write", "file.old_path": SECRET, "file.path": "/srv/moved" }));
    });
}

fn a_rule_may_have_its_own_action() {
    with_shared_agent(|enforcer| {
        let [denied, audited] = [SECRET, PUBLIC].map(|path| in_cgroup("mixed", || read(path)));
        assert_eq!((denied.1, audited.1), (DENIED, Outcome::Done));
        let alerts = enforcer.alerts();
        alerts
            .one(denied.0, "file_open")
            .has(json!({ "policy.action": "deny", "rule.ruleset": enforcer.file }));
        alerts
            .one(audited.0, "file_open")
            .has(json!({ "policy.action": "audit", "rule.name": "noted" }));
        let status = enforcer.agent.status();
        status.has(json!({ "policies.mode": "enforcing", "policies.pinned": true }));
        status.row("policies.list", "name", "mixed").has(json!({ "denied": 1, "audited": 1 }));
    });
}

/// What an agent says as it declines to start with a bad file.
#[track_caller]
pub fn refusal(file: &Path) -> String {
    let mut command = agent_command(&[
        "run",
        "--no-builtin-rules",
        "--state-dir",
        text(&scratch()),
        "--policy",
        text(file),
    ]);
    // With a command, an agent that wrongly starts also ends.
    let output = command.args(["--", BUSYBOX, "true"]).output().unwrap();
    assert_eq!(output.status.code(), Some(2), "{output:?}");
    String::from_utf8(output.stderr).unwrap()
}

fn a_varmor_file_loads_unless_a_part_cannot_be_honoured() {
    let status = with_shared_agent(|enforcer| enforcer.agent.status());
    let list = status.at("policies.list").as_array().unwrap();
    let imported = list.iter().find(|policy| policy.text("name").ends_with("imported")).unwrap();
    imported.has(json!({ "mode": "enhance-protect", "action": "deny" }));
    assert!(imported.number("rules") >= 2, "{imported}");
    for rule in SERVICE_RULES.into_iter().chain(["disable-nothing"]) {
        let message = refusal(&policy_file(&[varmor(rule)]));
        assert!(message.contains(rule), "{message}");
    }
}

fn a_learnt_policy_allows_the_same_work_and_nothing_else() {
    super::stop_shared_agent();
    let (folder, _pins) = (scratch(), Pins);
    let [input, unlisted, learnt] =
        ["input", "unlisted", "learnt.yml"].map(|name| folder.join(name));
    [&input, &unlisted].into_iter().for_each(plant);
    // Its pid and its temporary name differ from run to run.
    let work = format!(
        r#"read -r line </proc/$$/status
        kept=$({BUSYBOX} mktemp); {BUSYBOX} cat {} >"$kept"; {BUSYBOX} rm "$kept"
        if [ -n "$STRAY" ] && {BUSYBOX} cat "$STRAY"; then exit 9; fi"#,
        text(&input)
    );
    let work = ["--", BUSYBOX, "sh", "-ec", &work];
    let output = agent_command(&["policy", "learn"]).args(work).output().unwrap();
    let policy = String::from_utf8_lossy(&output.stdout);
    assert!(
        output.status.success()
            && policy.contains("defense-in-depth")
            && policy.contains(text(&input)),
        "{output:?}"
    );
    fs::write(&learnt, &output.stdout).unwrap();

    let mut enforcing = agent_command(&[
        "run",
        "--no-builtin-rules",
        "--events",
        "exit",
        "--policy",
        text(&learnt),
    ]);
    let output = enforcing.args(work).env("STRAY", &unlisted).output().unwrap();
    assert!(output.status.success(), "{output:?} under {policy}");
    let alerts =
        Events::parse(&String::from_utf8_lossy(&output.stdout)).with("policy.name", "learnt");
    assert_eq!(alerts.column("file.path"), [text(&unlisted)], "under {policy}");
    alerts[0].has(json!({ "rule.name": "unlisted", "error.code": "EPERM" }));
}
