//! Files that are created and unlinked, and their paths.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::unix::fs::{OpenOptionsExt, symlink};
use std::{env, process};

use rustix::fs::{AtFlags, CWD, FileType, OFlags};
use rustix::thread::{CpuSet, UnshareFlags};
use serde_json::json;

use crate::support::*;

crate::tests! {
    sharing an agent: [
        only_a_new_file_is_a_create,
        mknod_is_a_create_with_a_result,
        unlink_has_its_result,
        a_file_has_one_path_however_it_is_reached,
        paths_cross_mounts_and_ignore_chroot,
        paths_start_at_the_mount_namespaces_root,
        paths_are_whole_up_to_the_limit_and_flagged_past_it,
    ]
    alone: [
        preemption_mixes_no_paths in ON_REQUEST,
    ]
}

fn only_a_new_file_is_a_create() {
    let file = scratch().join("new.txt");
    let (events, ()) = events_of(|| {
        for _ in 0..2 {
            File::options().create(true).append(true).mode(0o640).open(&file).unwrap();
        }
        File::open(&file).unwrap();
        File::create("/usr/read-only").unwrap_err();
        // An existing file that isn't cached passes the kernel's checks for creating it.
        fs::write("/proc/sys/vm/drop_caches", "2").unwrap();
        fs::write("/sys/fs/cgroup/cgroup.max.depth", "max").unwrap();
    });
    events.one(process::id(), "file_create").has(json!({
        "event.outcome": "success", "file": { "path": file, "name": "new.txt", "device": "tmpfs", "type": "file", "mode": "0640" },
    }));
}

fn mknod_is_a_create_with_a_result() {
    let folder = scratch();
    let make = |name, kind| rustix::fs::mknodat(CWD, folder.join(name), kind, 0o600.into(), 0);
    let (events, pid) = events_of(|| {
        in_child(|| {
            make("pipe", FileType::Fifo).unwrap();
            make("plain", FileType::RegularFile).unwrap();
            become_alice();
            make("disk", FileType::BlockDevice).unwrap_err();
        })
    });
    let creates = events.of(pid, "file_create");
    assert_eq!(creates.column("file.type"), ["fifo", "file", "block_device"]);
    assert_eq!(creates.column("event.outcome"), ["success", "success", "failure"]);
    creates[2].has(json!({ "file.path": folder.join("disk"), "error.code": "EPERM" }));
}

fn unlink_has_its_result() {
    let (open, guarded) = (scratch().join("gone"), "/etc/group");
    File::create(&open).unwrap();
    let (events, pid) = events_of(|| {
        in_child(|| {
            fs::remove_file(&open).unwrap();
            fs::remove_file(&open).unwrap_err();
            become_alice();
            fs::remove_file(guarded).unwrap_err();
        })
    });
    let unlinks = events.of(pid, "file_unlink");
    assert_eq!(unlinks.len(), 2, "a name that doesn't exist makes no event");
    unlinks[0].has(json!({ "file.path": open, "event.outcome": "success" }));
    unlinks[1].has(json!({ "file.path": guarded, "event.outcome": "failure", "error.code": "EACCES", "user.name": "alice" }));
}

fn a_file_has_one_path_however_it_is_reached() {
    let folder = scratch();
    let inner = folder.join("d");
    fs::create_dir(&inner).unwrap();
    symlink(&inner, folder.join("link")).unwrap();
    symlink(inner.join("x"), folder.join("dangling")).unwrap();
    let (events, pid) = events_of(|| {
        in_child(|| {
            env::set_current_dir(&inner).unwrap();
            for (created_as, removed_as) in [
                ("./x", "./x"),
                ("../d/x", "../d/x"),
                ("../link/x", "../link/x"),
                ("../dangling", "x"),
            ] {
                File::create(created_as).unwrap();
                fs::remove_file(removed_as).unwrap();
            }
            let base = File::open(&folder).unwrap();
            rustix::fs::openat(&base, "d/x", OFlags::CREATE, 0o600.into()).unwrap();
            rustix::fs::unlinkat(&base, "d/x", AtFlags::empty()).unwrap();
        })
    });
    for action in ["file_create", "file_unlink"] {
        assert_eq!(
            events.of(pid, action).column("file.path"),
            [text(&inner.join("x")); 5],
            "{action}"
        );
    }
}

fn paths_cross_mounts_and_ignore_chroot() {
    let folder = scratch();
    let (events, pid) = events_of(|| {
        in_child(|| {
            unshare(UnshareFlags::NEWNS);
            env::set_current_dir(&folder).unwrap();
            shell(
                "mkdir a view; mount -t tmpfs a a; mkdir -p a/b/c; mount -t tmpfs c a/b/c; mount -t tmpfs over a/b/c; mount --bind a/b view",
            );
            File::create("view/through-bind").unwrap();
            std::os::unix::fs::chroot("a/b").unwrap();
            env::set_current_dir("/c").unwrap();
            File::create("/c/jailed").unwrap();
        })
    });
    let creates = events.of(pid, "file_create");
    creates[0].has(json!({ "file.path": folder.join("view/through-bind") }));
    creates[1].has(json!({ "file.path": folder.join("a/b/c/jailed"), "process.working_directory": folder.join("a/b/c") }));
}

fn paths_start_at_the_mount_namespaces_root() {
    let folder = scratch();
    let (events, pid) = events_of(|| {
        in_child(|| {
            unshare(UnshareFlags::NEWNS);
            shell(&format!(
                "mount -t tmpfs root {0}; mkdir {0}/old; cp {BUSYBOX} {0}/true",
                text(&folder)
            ));
            rustix::process::pivot_root(&folder, folder.join("old")).unwrap();
            env::set_current_dir("/").unwrap();
            File::create("/inside").unwrap();
            exec("/true", &["true"]);
        })
    });
    events
        .one(pid, "file_create")
        .has(json!({ "file.path": "/inside", "process.working_directory": "/" }));
    events.one(pid, "exec").has(json!({ "process.executable": "/true" }));
}

fn paths_are_whole_up_to_the_limit_and_flagged_past_it() {
    let folder = scratch();
    let levels = (4096 - text(&folder).len() - 200) / 2;
    let deep = format!("{}{}", text(&folder), "/d".repeat(levels));
    let fitting = "f".repeat(4096 - deep.len() - 1);
    let (events, pid) = events_of(|| {
        in_child(|| {
            env::set_current_dir(&folder).unwrap();
            for _ in 0..levels {
                fs::create_dir("d").and_then(|()| env::set_current_dir("d")).unwrap();
            }
            File::create(&fitting).unwrap();
            File::create(format!("{fitting}g")).unwrap();
        })
    });
    let creates = events.of(pid, "file_create");
    creates[0]
        .has(json!({ "file.path": format!("{deep}/{fitting}"), "file.path_truncated": null }));
    creates[1].has(json!({ "file.path": format!("{}/{fitting}g", &deep["/tmp/".len()..]), "file.path_truncated": true }));
}

fn preemption_mixes_no_paths() {
    const PROCESSES: usize = 50;
    const FILES_EACH: usize = 100;
    let _preemptible = preempt("full");
    let (mut agent, folder, start) = (
        Agent::start(&["--events", "file_create,file_unlink", "--ring-size", "32M"]),
        scratch(),
        Gate::new(),
    );
    let mut one_cpu = CpuSet::new();
    one_cpu.set(0);
    let worker = |number: usize| {
        let own = (0..20).fold(folder.clone(), |path, level| {
            path.join(format!("{number}-{level}-").repeat(1 + level % 9))
        });
        fs::create_dir_all(&own).unwrap();
        let child = fork(|| {
            rustix::thread::sched_setaffinity(None, &one_cpu).unwrap();
            env::set_current_dir(&own).unwrap();
            start.wait();
            for index in 0..FILES_EACH {
                File::create(index.to_string())
                    .and_then(|_| fs::remove_file(index.to_string()))
                    .unwrap();
            }
        });
        (child, own)
    };
    let workers: Vec<_> = (0..PROCESSES).map(worker).collect();
    // A real-time task that keeps waking preempts the workers at any instruction.
    let preempter = fork(|| {
        rustix::thread::sched_setaffinity(None, &one_cpu).unwrap();
        // SAFETY: the parameter outlives the call.
        ok(unsafe {
            libc::sched_setscheduler(0, libc::SCHED_FIFO, &libc::sched_param { sched_priority: 1 })
        });
        loop {
            std::thread::sleep(std::time::Duration::from_micros(700));
        }
    });
    workers.iter().for_each(|_| start.open(0));
    let folders: HashMap<u64, _> =
        workers.into_iter().map(|(child, own)| (child.succeeds().into(), own)).collect();
    preempter.kill();

    let (events, mut seen) = (agent.events(), HashMap::new());
    for event in events.iter() {
        let (pid, action) = (event.number("process.pid"), event.text("event.action"));
        let index: &mut usize = seen.entry((pid, action)).or_default();
        event.has(json!({ "file.path": folders[&pid].join(index.to_string()), "process.working_directory": folders[&pid] }));
        assert_ne!(event.text("event.outcome"), "failure");
        *index += 1;
    }
    assert_eq!(events.len(), 2 * PROCESSES * FILES_EACH);
    let unknown = events.with("event.outcome", "unknown").len();
    assert_eq!(agent.status().number("enrichment.results_missing"), unknown as u64);
}
