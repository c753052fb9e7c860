//! Whatever one user or one mount does to the gate, others get true verdicts, and nobody avoids a scan.

use std::fs::File;
use std::io::Write;
use std::path::Path;

use serde_json::json;

use super::attempt::*;
use super::files::*;
use super::fuse::{Fuse, Node};
use super::gated::{Gated, says};
use super::mounts::{Mount, load_overlayfs};
use super::users::*;
use crate::policies::acts::{done, read, write};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [no_user_and_no_mount_lowers_the_protection_of_others in ON_REQUEST,]
}

/// More opens than one quota allows, and more than one fanotify group has readers, with
/// [`Gated::with_few_descriptors`].
const OVER_A_SHARE: u64 = 140;
const OVER_THE_READERS: u64 = 40;

fn no_user_and_no_mount_lowers_the_protection_of_others() {
    load_overlayfs();
    let (watched, rules) = (scratch(), scratch());
    add_rule(&rules, "Marked");
    let flags = ["--on-access", text(&watched), "--signatures", text(&rules)];
    let mut gated = Gated::with_few_descriptors(&[&flags[..], &["--gate-timeout", "1s"]].concat());
    gated.case("a flood, whose deadlines pass", |gated| {
        let (_stalled, crowd) = flood(gated, &watched);
        // Root's is the only open that waits there. Its deadline comes after those of the flood.
        let fuse = covered_fuse(&watched);
        gated.counting("undecided.timed_out", |_| opening(&fuse.file(Node::StallsInRead)).is(DONE));
        assert_eq!((crowd.outcomes().opened, gated.count("rescues")), (0, 0));
    });
    gated.case("opens of one file share a scan", |gated| {
        let (file, before) = (put(&watched, &vec![0; 4 << 20]), gated.count("clean"));
        let crowd = Crowd::start(30, |_| read(&file));
        crowd.wait_for(|outcomes| outcomes.opened == 30);
        // Another file may be scanned in the background meanwhile.
        let scans = gated.count("clean") - before;
        assert!((1..=2).contains(&scans), "{scans} scans");
    });
    changing_files(&mut gated, &watched);
    stalls(&mut gated, &watched);
    gated.case("nothing was lost", |gated| {
        gated.status().has(json!({ "overflows": 0, "panics": 0, "alerts_lost": 0 }));
    });
    gated.finish();
}

fn covered_fuse(watched: &Path) -> Fuse {
    let fuse = Fuse::serving(&eicar(), watched);
    soon(DENIED, || as_user(ALICE, || read(fuse.file(Node::Working))));
    fuse
}

#[track_caller]
fn is_found(gated: &mut Gated, uid: u32, file: &Path) {
    let pid = as_user(uid, || read(file)).is(DENIED);
    gated.alerted(pid, json!({ "rule.name": EICAR_NAME }));
}

#[track_caller]
fn gets_true_verdicts(gated: &mut Gated, uid: u32, folder: &Path) {
    is_found(gated, uid, &put(folder, &eicar()));
    let clean = put(folder, CLEAN);
    as_user(uid, || read(&clean)).is(DONE);
}

/// One user's processes, each under a uid of its own, open files whose scans never end.
pub fn flood(gated: &mut Gated, watched: &Path) -> (Fuse, Crowd) {
    let fuse = covered_fuse(watched);
    let crowd = gated.counting("undecided.overloaded", |_| {
        let crowd = Crowd::start(OVER_A_SHARE, |it| read(fuse.copy(Node::StallsInRead, it)));
        crowd.wait_for(|outcomes| outcomes.refused > 0);
        crowd
    });
    let refusal = gated.alert_with("malware.skipped", "overloaded");
    says(&refusal, json!({ "event.type": "denied" }));
    is_found(gated, ALICE, &fuse.copy(Node::Working, 1));
    gets_true_verdicts(gated, ALICE, watched);
    gets_true_verdicts(gated, MALLORY, watched);
    assert_eq!(crowd.outcomes().opened, 0);
    (fuse, crowd)
}

fn changing_files(gated: &mut Gated, watched: &Path) {
    for (start, outcome) in [(marked_for("Marked"), DENIED), (CLEAN.into(), DONE)] {
        gated.case(&format!("a file that keeps growing is {outcome:?}"), |_| {
            let file = put(watched, &[start, vec![0; 256 << 10]].concat());
            let mut log = File::options().append(true).open(&file).unwrap();
            let _writer = Pending::start(|| {
                loop {
                    log.write_all(b".")?;
                    std::thread::yield_now();
                }
            });
            (0..10).for_each(|_| _ = as_user(MALLORY, || read(&file)).is(outcome));
        });
    }
    gated.case("an open that can read isn't taken for a later one that can't", |gated| {
        let file = put(watched, &eicar());
        let outcome = eventually("a turn in which the watchdog didn't come first", || {
            let (rescues, stopped) = (gated.count("rescues"), Stopped::new(gated.agent.pid()));
            let both = Pending::start(|| done(File::options().read(true).write(true).open(&file)));
            both.wait_until_held();
            let only_writes = Pending::start(|| write(&file));
            only_writes.wait_until_held();
            drop((only_writes, stopped));
            let outcome = both.finish().outcome;
            if outcome == DONE {
                gated.eventually_exceeds("rescues", rescues);
                soon(DENIED, || opening(&file));
                return Err("it was rescued");
            }
            Ok(outcome)
        });
        assert_eq!(outcome, DENIED);
    });
}

fn stalls(gated: &mut Gated, watched: &Path) {
    let rescues = gated.count("rescues");
    gated.case("more opens wait for a lease than there are readers", |gated| {
        let file = put(watched, CLEAN);
        let _lease = Lease::on(&file);
        let crowd = Crowd::start(OVER_THE_READERS, |_| read(&file));
        crowd.wait_for(|outcomes| outcomes.refused > 0);
        gets_true_verdicts(gated, ALICE, watched);
    });
    for (node, way) in [(Node::StallsInRead, "read"), (Node::StallsInOpen, "open")] {
        gated.case(&format!("an overlay on a FUSE mount that stalls in {way}"), |gated| {
            let (other, fuse) = (covered_fuse(watched), covered_fuse(watched));
            let layers = format!("lowerdir={}:{}", text(fuse.path()), text(&scratch()));
            let overlay = Mount::overlay(&layers, watched);
            gated.wait_until_covered(&overlay.path);
            let shown = |it| overlay.path.join(fuse.copy(node, it).file_name().unwrap());
            let crowd = Crowd::start(OVER_THE_READERS, |it| read(shown(it)));
            fuse.wait_for_a_stall();
            is_found(gated, MALLORY, &other.copy(Node::Working, 1));
            gets_true_verdicts(gated, MALLORY, watched);
            assert_eq!(crowd.outcomes().opened, 0);
            drop((fuse, crowd));
        });
    }
    gated.case("a FUSE server says that the agent has no descriptors", |gated| {
        let fuse = covered_fuse(watched);
        gated
            .counting("kernel_denied", |_| opening(&fuse.file(Node::BlamesDescriptors)).is(DENIED));
        is_found(gated, ALICE, &fuse.file(Node::Working));
    });
    gated.case("none of that opened the gate", |gated| assert_eq!(gated.count("rescues"), rescues));
}
