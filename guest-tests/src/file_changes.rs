//! Renames, links, attributes, and the opens and writes that are watched.

use std::fs::{self, File, Permissions};
use std::io::{IoSlice, Write};
use std::os::unix::fs::{PermissionsExt, chown, fchown, symlink};
use std::path::Path;
use std::{env, process};

use rustix::fs::{AtFlags, CWD, OFlags, RenameFlags};
use rustix::mount::{self, MountFlags, OpenTreeFlags};
use rustix::thread::UnshareFlags;
use serde_json::json;

use crate::support::*;
use crate::system::{attach, copy_of_mount};

crate::tests! {
    sharing an agent: [
        names_that_change_have_both_paths,
        each_file_of_an_exchange_has_an_event,
        attributes_that_change_have_their_values,
        a_refused_change_has_its_error,
        a_watched_file_shows_its_opens_and_writes,
    ]
    alone: [
        the_kernel_filters_opens_on_any_mount_and_at_any_depth,
        every_route_to_a_watched_path_raises_an_alert in LINUX_6_12,
    ]
}

fn names_that_change_have_both_paths() {
    let folder = scratch();
    let [first, second, hard, soft, empty] =
        ["first", "second", "hard", "soft", "empty"].map(|name| folder.join(name));
    File::create(&first).and_then(|_| fs::create_dir(&empty)).unwrap();
    let (events, ()) = events_of(|| {
        fs::rename(&first, &second).unwrap();
        fs::hard_link(&second, &hard).unwrap();
        symlink("../anywhere", &soft).unwrap();
        fs::remove_dir(&empty).unwrap();
    });
    for (action, expected) in [
        (
            "file_rename",
            json!({ "file.path": second, "file.old_path": first, "file.device": "tmpfs" }),
        ),
        ("file_link", json!({ "file.path": hard, "file.old_path": second })),
        ("file_symlink", json!({ "file.path": soft, "file.target_path": "../anywhere" })),
        ("file_rmdir", json!({ "file.path": empty })),
    ] {
        let event = events.one(process::id(), action);
        event.has(expected);
        event.has(json!({ "event.outcome": "success" }));
    }
}

fn exchange(first: impl AsRef<Path>, second: impl AsRef<Path>) -> rustix::io::Result<()> {
    rustix::fs::renameat_with(CWD, first.as_ref(), CWD, second.as_ref(), RenameFlags::EXCHANGE)
}

fn each_file_of_an_exchange_has_an_event() {
    let (file, folder) = (scratch().join("file"), scratch());
    File::create(&file).unwrap();
    let (events, ()) = events_of(|| exchange(&file, &folder).unwrap());
    let renames = events.of(process::id(), "file_rename");
    assert_eq!(renames.column("file.type"), ["file", "dir"]);
    for (event, [old, new]) in renames.iter().zip([[&file, &folder], [&folder, &file]]) {
        event.has(json!({ "file.old_path": old, "file.path": new, "file.is_exchange": true, "event.outcome": "success" }));
    }
}

const JOBS: &str = "/etc/cron.weekly";
const JOB: &str = "/etc/cron.weekly/job";
const NEW_JOB: &str = "/etc/cron.weekly/new";
const STAGED_JOBS: &str = "/etc/staged";
const STAGED_JOB: &str = "/etc/staged/job";

/// A name, whether it gives a file a watched path, and what is done.
#[rustfmt::skip]
const ROUTES: &[(&str, bool, fn())] = &[
    ("exchange", true, || exchange(STAGED_JOB, JOB).unwrap()),
    ("exchange, the other way", true, || exchange(JOB, STAGED_JOB).unwrap()),
    ("rename", true, || fs::rename(STAGED_JOB, JOB).unwrap()),
    ("hard link", true, || fs::hard_link(STAGED_JOB, NEW_JOB).unwrap()),
    ("symlink", true, || symlink(STAGED_JOB, NEW_JOB).unwrap()),
    ("link of an unnamed file", true, || {
        let file = rustix::fs::open(STAGED_JOBS, OFlags::TMPFILE | OFlags::WRONLY, 0o644.into()).unwrap();
        rustix::fs::linkat(file, "", CWD, NEW_JOB, AtFlags::EMPTY_PATH).unwrap();
    }),
    ("folder renamed", true, || fs::remove_dir_all(JOBS).and_then(|()| fs::rename(STAGED_JOBS, JOBS)).unwrap()),
    ("folder exchanged", true, || exchange(JOBS, STAGED_JOBS).unwrap()),
    ("symlink for the folder", true, || fs::remove_dir_all(JOBS).and_then(|()| symlink(STAGED_JOBS, JOBS)).unwrap()),
    ("mount on the file", true, || mount::mount_bind(STAGED_JOB, JOB).map_err(Into::into).and_then(|()| unmount(JOB)).unwrap()),
    ("mount on the folder", true, || {
        attach(copy_of_mount(STAGED_JOBS, OpenTreeFlags::empty()), JOBS);
        unmount(JOBS).unwrap();
    }),
    ("mount in an inherited namespace", true, || shell(&format!("unshare -m mount --bind {STAGED_JOBS} {JOBS}"))),
    ("a sandbox's own mount", false, || {
        unshare(UnshareFlags::NEWNS);
        mount::mount("none", JOBS, "tmpfs", MountFlags::empty(), None).unwrap();
    }),
    ("rename away", false, || fs::rename(JOB, STAGED_JOB).unwrap()),
    ("another folder", false, || exchange(STAGED_JOBS, scratch()).unwrap()),
];

fn every_route_to_a_watched_path_raises_an_alert() {
    let rule = scratch().join("rule.yml");
    let text_of_rule = format!(
        "title: own\nlogsource: {{product: linux, category: file_event}}\n\
         detection: {{selection: {{TargetFilename|startswith: {JOBS}/}}, condition: selection}}\n"
    );
    fs::write(&rule, text_of_rule).unwrap();
    let flags = ["--events", "exit", "--hash", "none", "--fold", "off", "--rules", text(&rule)];
    let mut agent = Agent::with_builtin_rules(&flags);
    for &(route, is_watched, act) in ROUTES {
        for (folder, job) in [(JOBS, JOB), (STAGED_JOBS, STAGED_JOB)] {
            fs::create_dir(folder).and_then(|()| File::create(job)).unwrap();
        }
        agent.alerts();
        in_child(act);
        let mut fired = agent.alerts().column("rule.id");
        fired.sort_by_key(ToString::to_string);
        assert_eq!(
            fired,
            if is_watched { &["cron-job-written", "own"][..] } else { &[] },
            "{route}"
        );
        for folder in [JOBS, STAGED_JOBS].into_iter().filter(|it| Path::new(it).exists()) {
            fs::remove_dir_all(folder).unwrap();
        }
    }
}

fn attributes_that_change_have_their_values() {
    let path = scratch().join("file");
    let file = File::create(&path).unwrap();
    let (events, ()) = events_of(|| {
        fs::set_permissions(&path, Permissions::from_mode(0o4751)).unwrap();
        file.set_permissions(Permissions::from_mode(0o600)).unwrap();
        chown(&path, Some(12), Some(34)).and_then(|()| fchown(&file, None, Some(56))).unwrap();
        file.set_len(5).and_then(|()| File::create(&path)).unwrap();
        let name = std::ffi::CString::new(text(&path)).unwrap();
        // SAFETY: the name outlives the call.
        ok(unsafe { libc::truncate(name.as_ptr(), 1) });
    });
    let own = events.with("process.pid", process::id());
    assert_eq!(own.action("file_chmod").column("file.mode"), ["4751", "0600"]);
    assert_eq!(own.action("file_chown").column("file.uid"), [json!("12"), json!(null)]);
    assert_eq!(own.action("file_chown").column("file.gid"), ["34", "56"]);
    assert_eq!(own.action("file_truncate").len(), 3);
    own.iter()
        .for_each(|event| event.has(json!({ "file.path": path, "event.outcome": "success" })));
}

fn a_refused_change_has_its_error() {
    let (events, pid) = events_of(|| {
        in_child(|| {
            become_alice();
            fs::rename("/etc/group", "/etc/other").unwrap_err();
            fs::set_permissions("/etc/group", Permissions::from_mode(0o777)).unwrap_err();
        })
    });
    events
        .one(pid, "file_rename")
        .has(json!({ "error.code": "EACCES", "file.old_path": "/etc/group" }));
    events.one(pid, "file_chmod").has(json!({ "error.code": "EPERM" }));
}

fn a_watched_file_shows_its_opens_and_writes() {
    let (watched, unwatched) = (watched_folder().join("key"), scratch().join("key"));
    let (events, ()) = events_of(|| {
        for path in [&watched, &unwatched] {
            let mut file = File::create(path).unwrap();
            file.write_all(b"secret\n").and_then(|()| file.write_all(&[b'x'; 300])).unwrap();
            assert_eq!(file.write_vectored(&[IoSlice::new(b"ab")]).unwrap(), 2);
            fs::read(path).unwrap();
        }
    });
    let own = events.with("process.pid", process::id());
    assert_eq!(own.with("file.path", text(&unwatched)).column("event.action"), ["file_create"]);
    let seen = own.with("file.path", text(&watched));
    assert_eq!(
        seen.column("event.action"),
        ["file_create", "file_open", "file_write", "file_write", "file_write", "file_open"]
    );
    assert_eq!(seen.action("file_open").column("file.open.access"), ["write", "read"]);
    assert_ne!(seen[1].number("file.open.flags") & libc::O_CREAT as u64, 0);
    seen[2].has(json!({ "file.write": { "bytes": 7, "data": "secret\n" } }));
    seen[3].has(
        json!({ "file.write": { "bytes": 300, "data": "x".repeat(256), "data_truncated": true } }),
    );
    seen[4].has(json!({ "file.write": null }));
}

fn the_kernel_filters_opens_on_any_mount_and_at_any_depth() {
    let folder = scratch();
    let (long_name, deep) = ("n".repeat(60), "d/".repeat(100));
    let matching = [
        "m1/m2/exact".to_owned(),
        "plain/exact".into(),
        format!("m1/{long_name}/key.pem"),
        "home/.ssh/id".into(),
        format!("m1/m2/.ssh/{deep}id"),
    ];
    let others = ["m1/m2/exact-", "m1/exact", "plain/other", "home/ssh/id"].map(String::from);
    let over_matching = format!("m1/{long_name}/key.txt");
    let mut args =
        vec!["--events".to_owned(), "file_open".into(), "--watch-open".into(), "**/.ssh/**".into()];
    for pattern in ["m1/m2/exact", "plain/exact", &format!("m1/{long_name}/*.pem")] {
        args.extend(["--watch-open".into(), format!("{}/{pattern}", text(&folder))]);
    }
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        env::set_current_dir(&folder).unwrap();
        shell("mkdir m1; mount -t tmpfs m1 m1; mkdir m1/m2; mount -t tmpfs m2 m1/m2");
        let all =
            || matching.iter().chain(&others).chain([&over_matching]).map(|path| folder.join(path));
        all().for_each(|path| {
            fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, "")).unwrap()
        });

        let mut agent = Agent::start(&args.iter().map(String::as_str).collect::<Vec<_>>());
        all().for_each(|path| drop(File::open(path).unwrap()));
        symlink("plain/exact", "alias").and_then(|()| File::open("alias")).unwrap();
        // Under a chroot, the path is still the namespace's.
        in_child(|| {
            std::os::unix::fs::chroot("m1")
                .and_then(|()| File::open("/m2/exact"))
                .map(drop)
                .unwrap()
        });
        let expected = matching
            .iter()
            .chain([&matching[1], &matching[0]])
            .map(|path| json!(folder.join(path)));
        assert_eq!(agent.events().column("file.path"), expected.collect::<Vec<_>>());
        agent.latency(&[]).row("", "hook", "file_open").has(json!({ "count": matching.len() + 3 }));
    });
}
