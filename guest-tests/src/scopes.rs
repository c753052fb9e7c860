//! `--scope`: what is seen and denied inside one, and that nothing is outside.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::thread::{CapabilitySet, UnshareFlags};
use serde_json::json;

use crate::policies::enforcer::{CGROUPS, Enforcer, enter, entrance, policy_file, start_in};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        a_cgroup_is_watched_and_held_alone in LINUX_6_1,
        an_unprivileged_sidecar_finds_its_pod in LINUX_6_1,
        a_scope_follows_cgroup_v1 in NO_LSM,
        a_scope_that_cannot_be_found_is_refused in NO_LSM,
    ]
}

const SECRET: &str = "/tmp/scoped-secret";

fn forbid_secret(name: &str, select: &str) -> String {
    fs::write(SECRET, "").unwrap();
    let action = if can_deny() { "deny" } else { "audit" };
    format!(
        "policy: {name}\nselect: {select}\naction: {action}\nprivileged: true\nfiles: [{{path: {SECRET}}}]"
    )
}

/// Opens the secret from that cgroup, and then runs a program. Returns the pid.
#[track_caller]
fn act_in(cgroup: &str, is_held: bool) -> u32 {
    in_child(|| {
        enter(&entrance(cgroup));
        assert_eq!(File::open(SECRET).is_err(), is_held && can_deny(), "in {cgroup}");
        exec(BUSYBOX, &["true"]);
    })
}

/// Every event up to now. Only an exit inside the scope shows that the earlier ones have been judged.
fn all_events(agent: &mut Agent, inside: &str) -> Events {
    wait_for("the violations to arrive", || {
        (agent.status().number("policies.in_flight") == 0).then_some(())
    });
    let last = in_child(|| enter(&entrance(inside)));
    let events = agent.events();
    events.one(last, "exit");
    events
}

fn a_cgroup_is_watched_and_held_alone() {
    let sleeper =
        |cgroup| start_in(cgroup, Command::new(BUSYBOX).args(["sleep", "600"])).spawn().unwrap();
    let [mut older, mut stranger] = ["scoped/web/old", "scoped/web2"].map(sleeper);
    let policies = [forbid_secret("all", "host"), forbid_secret("unit", "{unit: db}")];
    let flags = ["--scope", "cgroup:/scoped/web", "--events", "exec,rootkit"];
    let mut enforcer = Enforcer::spawn(&policies, &flags, |_| {}).listening();
    let agent = &mut enforcer.agent;
    agent.status().has(json!({
        "ready": true, "scope": "cgroup:/scoped/web", "policies.pinned": can_deny(),
        // The agent, and the older process inside.
        "enrichment.processes": 2,
    }));
    let threads = fs::read_dir(format!("/proc/{}/task", agent.pid())).unwrap();
    let mut names = threads.map(|it| fs::read_to_string(it.unwrap().path().join("comm")).unwrap());
    assert!(names.all(|name| name != "rootkit\n"), "the rootkit checks are of the host");

    let outside = ["", "scoped", "scoped/web2", "scoped/db.service", "scoped/other/web"];
    outside.iter().for_each(|cgroup| _ = act_in(cgroup, false));
    stranger.kill().and_then(|()| stranger.wait()).unwrap();
    assert_eq!(agent.settled().row("events", "event", "exec").number("produced"), 0);
    let inside = ["scoped/web", "scoped/web/a/db.service"].map(|cgroup| act_in(cgroup, true));
    older.kill().and_then(|()| older.wait()).unwrap();
    let events = all_events(agent, "scoped/web");
    assert!(events.iter().all(|it| it.text("process.cgroup.path").starts_with("/scoped/web")));
    let execs = events.with("event.kind", "event").action("exec");
    assert!(execs.len() == 2 && inside.iter().all(|&pid| execs.of(pid, "exec").len() == 1));
    events.one(older.id(), "exit").has(json!({"process.args": [BUSYBOX, "sleep", "600"]}));
    let alerts = events.with("event.kind", "alert");
    let objectors = inside.map(|pid| alerts.with("process.pid", pid).column("policy.name"));
    assert_eq!((json!(objectors), alerts.len()), (json!([["all"], ["all", "unit"]]), 3));

    // As when a service restarts.
    remove_cgroup("scoped");
    let pid = act_in("scoped/web", true);
    all_events(agent, "scoped/web").one(pid, "exec");

    // The pinned programs hold the scope, and not the next process with the agent's pid.
    let agents_pid = agent.pid();
    agent.kill();
    act_in("scoped/web", true);
    fs::write("/proc/sys/kernel/ns_last_pid", (agents_pid - 1).to_string()).unwrap();
    assert_eq!(act_in("scoped/web2", false), agents_pid);
    remove_cgroup("scoped");
}

fn an_unprivileged_sidecar_finds_its_pod() {
    let [own, other] =
        ['1', '2'].map(|it| format!("kubepods/burstable/pod{}", it.to_string().repeat(32)));
    let container = |pod: &str, digit: &str| format!("{pod}/{}", digit.repeat(64));
    let (info, _kprobes) = (scratch(), allow_kprobes_with_perfmon());
    for (name, content) in [("namespace", "shop"), ("name", "cart-0"), ("labels", "")] {
        fs::write(info.join(name), content).unwrap();
    }
    let by_name = forbid_secret("named", "{container: app}");
    let file = policy_file(&[forbid_secret("all", "containers"), by_name]);
    let flags = ["--scope", "pod", "--events", "exec,exit", "--hash", "none", "--fold", "off"];
    let files = ["--policy", text(&file), "--pod-info", text(&info)];
    let no_runtime = ["docker", "containerd", "cri-o", "podman"]
        .map(|it| format!("--runtime-root={it}=/absent"));
    let no_runtime = no_runtime.each_ref().map(String::as_str);
    let mut agent = Agent::spawn(&[&flags[..], &files, &no_runtime].concat(), |command| {
        // As crun has it, with a further cgroup below the container's.
        start_in(&(container(&own, "a") + "/container"), command);
        let confine = || {
            unshare(UnshareFlags::NEWCGROUP);
            Ok(())
        };
        // SAFETY: the child only makes system calls.
        unsafe { command.pre_exec(confine) };
        with_only(command, CapabilitySet::BPF | CapabilitySet::PERFMON).spawn().unwrap()
    })
    .listening();
    let status = agent.status();
    status.has(json!({"ready": false, "scope": "pod", "policies.pinned": false}));
    assert!(status.text("problems.0.cause").contains("no container runtime's folder"), "{status}");
    assert!(status.text("problems.1.cause").contains("no name, image or pod selects"), "{status}");

    act_in(&container(&other, "b"), false);
    let app = container(&own, "c");
    let pid = act_in(&app, true);
    let events = all_events(&mut agent, &app);
    assert_eq!(events.with("container.id", "c".repeat(64)).len(), events.len());
    assert_eq!(events.with("event.kind", "alert").column("policy.name"), ["all"]);
    events.one(pid, "exec").has(json!({
        "orchestrator.namespace": "shop", "orchestrator.resource.name": "cart-0", "container.name": null,
    }));

    agent.kill();
    wait_for("the policy to end with the sidecar", || {
        let reader = fork(|| {
            enter(&entrance(&app));
            std::process::exit(File::open(SECRET).is_err().into())
        });
        (reader.status() == 0).then_some(())
    });
    remove_cgroup("kubepods");
}

fn a_scope_follows_cgroup_v1() {
    let mount = scratch();
    let mount = text(&mount);
    mount_cgroup_v1(mount);
    shell(&format!("mkdir {mount}/web {mount}/db"));
    let mut agent = Agent::start(&["--scope", "cgroup:/web", "--events", "exec"]);
    let [_, inside] = ["db", "web"].map(|name| {
        in_child(|| {
            fs::write(format!("{mount}/{name}/cgroup.procs"), "0").unwrap();
            exec(BUSYBOX, &["true"]);
        })
    });
    let seen = agent.events().column("process.pid");
    drop(agent);
    shell(&format!("rmdir {mount}/web {mount}/db"));
    release_cgroup_v1(mount);
    assert_eq!(seen, [inside]);
}

fn a_scope_that_cannot_be_found_is_refused() {
    let run = |args: &[&str]| {
        let mut command = agent_command(&["run", "--no-builtin-rules", "--events", "exec"]);
        // Podman may have moved this process out of the root cgroup.
        start_in("", command.args(args)).output().unwrap()
    };
    one_line_error(
        &run(&["--scope", "pod"]),
        1,
        &["no pod", "cgroup \"/\"", "--scope cgroup:PATH"],
    );
    one_line_error(&run(&["--scope", "pod", "--", "true"]), 2, &["COMMAND", "--scope pod"]);

    assert!(!Path::new(CGROUPS).join("misspelt").exists());
    let agent = Agent::start(&["--scope", "cgroup:/misspelt", "--events", "exec"]);
    assert!(agent.messages().contains("warning: there is no cgroup /misspelt"));
}
