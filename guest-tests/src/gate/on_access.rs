//! Malware under a watched path can be neither opened nor run, however it got there.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

use rustix::process::Signal;
use serde_json::json;

use super::attempt::*;
use super::files::*;
use super::gated::Gated;
use super::mounts::{Mount, Overlay, load_overlayfs};
use super::watched_mounts;
use crate::policies::acts::{read, write};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [malware_is_denied_on_every_mount_and_after_every_change in NO_LSM,]
}

pub const SIZE_LIMIT: [&str; 2] = ["--scan-max-size", "1M"];

fn malware_is_denied_on_every_mount_and_after_every_change() {
    load_overlayfs();
    let (watched, rules) = (scratch(), scratch());
    add_rule(&rules, "Marked");
    let early = Mount::tmpfs(&watched);
    let flags = ["--on-access", text(&watched), "--signatures", text(&rules)];
    let mut gated = Gated::start(&[&flags[..], &SIZE_LIMIT].concat());
    finds(&mut gated, &watched);
    spared(&mut gated, &watched);
    infections(&mut gated, &watched);
    watched_mounts::cases(&mut gated, &watched, &early);
    gated.case("a file that is too large opens, and is reported", |gated| {
        gated.is_too_large(&watched, DONE);
    });
    reloads(&mut gated, &watched, &rules);
    gated.case("nothing was lost", |gated| {
        gated
            .status()
            .has(json!({ "overflows": 0, "kernel_denied": 0, "alerts_lost": 0, "quarantined": 0 }));
    });
    gated.finish();
}

impl Gated {
    /// A new file over [`SIZE_LIMIT`] must get the gate's default, an alert and a count.
    #[track_caller]
    pub fn is_too_large(&mut self, watched: &Path, default: Outcome) -> PathBuf {
        let file = put(watched, CLEAN);
        for_writing(&file).set_len(2 << 20).unwrap();
        let pid = self.counting("undecided.too_large", |_| opening(&file).is(default));
        let fields = json!({
            "rule.name": "not-scanned", "rule.level": "low", "malware.skipped": "too_large", "file.path": text(&file),
            "event.type": if default == DONE { "allowed" } else { "denied" },
        });
        self.alerted(pid, fields);
        file
    }
}

fn finds(gated: &mut Gated, watched: &Path) {
    gated.case("the status", |gated| {
        gated.status().has(json!({ "signed": "off", "on_access": "deny" }));
        assert!(gated.takes_permission_events(), "no mark asks for permission events");
    });
    for (rule, content) in [(EICAR_NAME, eicar()), ("Marked", marked_for("Marked"))] {
        for (action, act) in [("file_open", opening as fn(&Path) -> _), ("exec", running)] {
            gated.case(&format!("{action} of {rule}, twice"), |gated| {
                let file = put(&new_folder(watched), &content);
                let fields = json!({
                    "event.action": action, "event.category": "malware", "event.type": "denied",
                    "rule.name": rule, "rule.id": format!("malware/{rule}"), "malware.signatures": [rule],
                    "file.path": text(&file), "process.executable": TESTS_BINARY,
                    "process.ancestors.0.pid": std::process::id(), "process.ancestors.0.executable": TESTS_BINARY,
                });
                let first = gated.counting("found", |_| act(&file).is(DENIED));
                let second = gated.counting("denied", |_| act(&file).is(DENIED));
                gated.alerted(first, fields.clone());
                gated.alerted(second, fields);
            });
        }
    }
    gated.case("another user is denied, and named", |gated| {
        let file = put(watched, &eicar());
        let tried = attempt(|| {
            become_alice();
            read(&file)
        });
        gated.alerted(tried.is(DENIED), json!({ "user.id": ALICE.to_string() }));
    });
    gated.case("malware never gets an ignore mark, and a symlink doesn't hide it", |_| {
        let (file, link) = (put(watched, &eicar()), new_name(&scratch()));
        std::os::unix::fs::symlink(&file, &link).unwrap();
        attempt(|| {
            assert!((0..300).all(|_| read(&file).is_err()), "an open succeeded");
            read(&link)
        })
        .is(DENIED);
    });
}

fn spared(gated: &mut Gated, watched: &Path) {
    gated.case("a clean file opens and runs, and stops reaching the agent", |gated| {
        let program = put(watched, &tiny());
        gated.counting("clean", |_| opening(&program).is(DONE));
        running(&program).is(DONE);
        gated.earn_pass(&program);
    });
    gated.case("files outside the path are left alone", |_| {
        // Its name starts with that of the watched folder.
        let sibling = PathBuf::from(format!("{}-sibling", text(watched)));
        fs::create_dir(&sibling).unwrap();
        let file = put(&sibling, &eicar());
        attempt(|| (0..40).try_for_each(|_| read(&file))).is(DONE);
        running(&put(&sibling, &marked_for("Marked"))).is(DONE);
    });
    gated.case("appending isn't scanned", |gated| {
        let log = put(watched, CLEAN);
        let (_other_writer, before) = (for_writing(&log), gated.count("clean"));
        let append = |_| File::options().append(true).open(&log)?.write_all(b"a line\n");
        attempt(|| (0..50).try_for_each(append)).is(DONE);
        // An open that comes before the agent has closed the file again may be scanned.
        let scans = gated.count("clean") - before;
        assert!(scans < 25, "{scans} scans for 50 appends");
    });
    gated.case("a find can be opened for writing, and so repaired", |_| {
        let file = put(watched, &eicar());
        opening(&file).is(DENIED);
        attempt(|| write(&file)).is(DONE);
        overwrite(&file, CLEAN);
        opening(&file).is(DONE);
    });
    gated.case("agent scan reads what the gate denies", |_| {
        let file = put(watched, &eicar());
        opening(&file).is(DENIED);
        let output = agent_command(&["scan", text(&file)]).output().unwrap();
        let is_found =
            String::from_utf8_lossy(&output.stdout).contains(&format!("FOUND {EICAR_NAME}"));
        assert!(is_found && output.status.code() == Some(1), "{output:?}");
        opening(&file).is(DENIED);
    });
}

fn infections(gated: &mut Gated, watched: &Path) {
    let ignored = |gated: &Gated, folder: &Path| {
        let file = put(folder, CLEAN);
        gated.earn_pass(&file);
        file
    };
    gated.case("infected by a write, with the mtime restored", |gated| {
        let file = ignored(gated, watched);
        overwrite(&file, &eicar());
        opening(&file).is(DENIED);
    });
    gated.case("infected through mmap", |gated| {
        let file = ignored(gated, watched);
        overwrite_by_mmap(&file, &eicar());
        soon(DENIED, || opening(&file));
    });
    gated.case("infected through a mapping that is older than the scan", |_| {
        let file = put(watched, CLEAN);
        let mapping = Mapping::of(&file);
        attempt(|| (0..40).try_for_each(|_| read(&file))).is(DONE);
        mapping.overwrite(&eicar());
        opening(&file).is(DENIED);
    });
    gated.case("infected through an overlay's upper directory, and by a copy-up", |gated| {
        let overlay = Overlay::holding(CLEAN, watched);
        let probe = put(&overlay.mount.path, &eicar());
        soon(DENIED, || opening(&probe));
        gated.earn_pass(&overlay.from_upper);
        overwrite(&overlay.in_upper, &eicar());
        soon(DENIED, || opening(&overlay.from_upper));
        gated.earn_pass(&overlay.from_lower);
        overwrite(&overlay.from_lower, &eicar());
        opening(&overlay.from_lower).is(DENIED);
    });
    gated.case("a much-opened file is moved in from outside", |_| {
        let (outside, inside) = (put(&scratch(), &eicar()), new_name(watched));
        for _ in 0..5 {
            attempt(|| (0..60).try_for_each(|_| read(&outside))).is(DONE);
            // Time for a scan in the background.
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        fs::rename(outside, &inside).unwrap();
        opening(&inside).is(DENIED);
    });
    gated.case(
        "a file gets its ignore mark outside, is infected there, and is moved in",
        |gated| {
            let (outside, inside) = (ignored(gated, &scratch()), new_name(watched));
            overwrite(&outside, &eicar());
            fs::rename(outside, &inside).unwrap();
            opening(&inside).is(DENIED);
        },
    );
}

fn reloads(gated: &mut Gated, watched: &Path, rules: &Path) {
    gated.case("a new rule finds a file that had an ignore mark", |gated| {
        let file = put(watched, &marked_for("Later"));
        gated.earn_pass(&file);
        gated.counting("signature_reloads", |_| add_rule(rules, "Later"));
        gated.alerted(opening(&file).is(DENIED), json!({ "rule.name": "Later" }));
    });
    gated.case("a removed rule no longer denies", |gated| {
        let file = put(watched, &marked_for("Later"));
        opening(&file).is(DENIED);
        gated.counting("signature_reloads", |_| fs::remove_file(rules.join("Later.yar")).unwrap());
        soon(DONE, || opening(&file));
    });
    gated.case("SIGHUP reloads", |gated| {
        gated.counting("signature_reloads", |gated| gated.agent.signal(Signal::HUP));
    });
    gated.case("a broken rule is named, and stops no other", |gated| {
        publish(&rules.join("broken.yar"), b"rule {");
        gated.mentions("broken.yar");
        opening(&put(watched, &marked_for("Marked"))).is(DENIED);
    });
}
