//! A process stays itself, and its parent's child: through exits, threads and reused pids.

use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;
use std::{env, process, thread};

use rustix::process::getpid;
use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: [
        the_forker_stays_the_parent,
        a_reused_pid_is_another_process,
        an_exec_from_a_thread_is_one_exec_of_the_process,
        a_process_exits_once_after_its_last_thread,
    ]
    alone: [
        processes_older_than_the_agent_are_known in LINUX_6_1,
        short_lived_processes_of_a_removed_cgroup_are_whole in ON_REQUEST,
    ]
}

/// Forks a grandchild that reports its pid, waits for `go` and for its parent to exit, and execs.
fn double_fork(pids: &Gate, go: &Gate, middle_may_exit: impl FnOnce()) -> Forked {
    fork(|| {
        let middle = getpid();
        let grandchild = fork(|| {
            go.wait();
            wait_for("the middle process to exit", || {
                (rustix::process::getppid() != Some(middle)).then_some(())
            });
            thread::sleep(Duration::from_secs(1));
            exec("/bin/true", &["orphan"]);
        });
        pids.open(grandchild.pid);
        middle_may_exit();
    })
}

fn wait_until_gone(pid: u32) {
    wait_for("a process to end", || {
        (!Path::new(&format!("/proc/{pid}/exe")).exists()).then_some(())
    });
}

fn the_forker_stays_the_parent() {
    for under_subreaper in [false, true] {
        let (pids, go) = (Gate::new(), Gate::new());
        let (events, (top, orphan, middle)) = events_of(|| {
            go.open(0);
            let top = in_child(|| {
                rustix::process::set_child_subreaper(under_subreaper.then(getpid)).unwrap();
                let middle = double_fork(&pids, &go, || {}).succeeds();
                let orphan = pids.wait();
                wait_until_gone(orphan);
                [orphan, middle].into_iter().for_each(|pid| pids.open(pid));
            });
            (top, pids.wait(), pids.wait())
        });
        events.one(orphan, "exec").has(json!({
            "process.parent.pid": middle, "process.parent.executable": TESTS_BINARY,
            "process.parent.entity_id": events.one(middle, "exit").at("process.entity_id"),
            "process.ancestors.1.pid": top, "process.ancestors.2.pid": process::id(),
        }));
    }
}

fn processes_older_than_the_agent_are_known() {
    let (pids, go, release, folder) = (Gate::new(), Gate::new(), Gate::new(), scratch());
    let middle = double_fork(&pids, &go, || _ = release.wait());
    let later_orphan = pids.wait();
    double_fork(&pids, &go, || {}).succeeds();
    let earlier_orphan = pids.wait();
    let script = format!("cd {}; mkfifo fifo; read word <fifo; : >made", text(&folder));
    let old_shell = fork(|| exec("/bin/sh", &["sh", "-c", &script, ""]));
    wait_for("the shell's FIFO", || folder.join("fifo").exists().then_some(()));

    let mut agent = Agent::start(&[]);
    fs::write(folder.join("fifo"), "go\n").unwrap();
    [&release, &go, &go].into_iter().for_each(|gate| gate.open(0));
    middle.succeeds();
    old_shell.succeeds();
    [later_orphan, earlier_orphan].into_iter().for_each(wait_until_gone);
    let events = agent.events();
    events.one(old_shell.pid, "file_create").has(json!({
        "process.executable": "/usr/bin/dash", "process.args": ["sh", "-c", script, ""], "process.working_directory": folder,
        "process.parent.executable": TESTS_BINARY, "process.cache_miss": null, "process.vpid": old_shell.pid,
    }));
    events
        .one(later_orphan, "exec")
        .has(json!({ "process.parent.pid": middle.pid, "process.ancestors.1.pid": process::id() }));
    let unknown = events.one(earlier_orphan, "exec");
    assert_eq!(
        unknown["process"].get("parent"),
        Some(&Value::Null),
        "init only adopted it: {unknown}"
    );
}

fn short_lived_processes_of_a_removed_cgroup_are_whole() {
    let (mut agent, folder, id) = (Agent::start(&["--events", "exec"]), scratch(), "7".repeat(64));
    // One component longer than 128 bytes, as mismatched cgroup drivers make it.
    let cgroup = format!(
        "/sys/fs/cgroup/kubepods-besteffort-pod{}.slice:cri-containerd:{id}",
        "1".repeat(36)
    );
    agent.stopped_during(|| {
        fs::create_dir(&cgroup).unwrap();
        in_child(|| {
            fs::write(format!("{cgroup}/cgroup.procs"), "0").unwrap();
            env::set_current_dir(&folder).unwrap();
            become_alice();
            (0..1000).for_each(|number| _ = run(BUSYBOX, &["true", &number.to_string()]));
        });
        fs::remove_dir(&cgroup).unwrap();
        fs::remove_dir(&folder).unwrap();
    });
    let events = agent.events();
    assert_eq!(events.len(), 1000);
    for (number, event) in events.iter().enumerate() {
        event.has(json!({
            "process.args": ["true", number.to_string()], "process.working_directory": folder, "user.id": "1000", "container.id": id,
        }));
    }
}

/// Has the next fork take `pid`.
pub fn reuse(pid: u32) {
    fs::write("/proc/sys/kernel/ns_last_pid", (pid - 1).to_string()).unwrap();
}

fn a_reused_pid_is_another_process() {
    const PID: u32 = 30_000;
    let folder = scratch();
    let programs = [copy_of_true(&folder, "first"), copy_of_true(&folder, "second")];
    let (events, ()) = events_of(|| {
        for program in programs.iter().cycle().take(6) {
            reuse(PID);
            assert_eq!(run(program, &["x"]), PID);
        }
        reuse(PID);
        assert_eq!(in_child(|| {}), PID);
    });
    let (execs, exits) = (events.of(PID, "exec"), events.of(PID, "exit"));
    assert_eq!(
        exits.column("process.name"),
        ["first", "second", "first", "second", "first", "second", "guest-tests"]
    );
    assert_eq!(exits.column("process.entity_id")[..6], execs.column("process.entity_id"));
    assert_eq!(
        exits
            .iter()
            .map(|exit| exit.text("process.entity_id"))
            .collect::<std::collections::HashSet<_>>()
            .len(),
        7
    );
}

fn an_exec_from_a_thread_is_one_exec_of_the_process() {
    let (events, pid) = events_of(|| {
        in_child(|| thread::spawn(|| exec("/bin/true", &["threaded"])).join().unwrap())
    });
    assert_eq!(events.with("process.args.0", "threaded").column("event.action"), ["exec", "exit"]);
    events
        .one(pid, "exec")
        .has(json!({ "process.parent.pid": process::id(), "process.cache_miss": null }));
    events.one(pid, "exit").has(json!({ "process.executable": "/usr/bin/true" }));
}

fn a_process_exits_once_after_its_last_thread() {
    let file = scratch().join("by-survivor");
    let outlive_leader = || {
        let file = file.clone();
        thread::spawn(move || {
            wait_until_gone(process::id());
            File::create(file).unwrap();
            process::exit(3);
        });
        // SAFETY: this ends the leader alone, and the other thread borrows nothing from it.
        unsafe { libc::syscall(libc::SYS_exit, 0) };
    };
    let exit_together = || (0..4).for_each(|_| drop(thread::spawn(thread::park)));
    let (events, (pid, crowds)) = events_of(|| {
        let child = fork(outlive_leader);
        assert_eq!(child.status(), 3 << 8);
        (child.pid, (0..100).map(|_| in_child(exit_together)).collect::<Vec<_>>())
    });
    assert_eq!(events.with("process.pid", pid).column("event.action"), ["file_create", "exit"]);
    let create = events.one(pid, "file_create");
    create.has(json!({ "process.executable": TESTS_BINARY, "file.path": file }));
    assert_ne!(create.number("process.thread.id"), u64::from(pid));
    events.one(pid, "exit").has(json!({ "process.exit_code": 3 }));
    crowds
        .into_iter()
        .for_each(|pid| events.one(pid, "exit").has(json!({ "process.exit_code": 0 })));
}
