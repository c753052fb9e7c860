//! A program's digest is its own, whatever other files and other users do.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::attempt::*;
use super::files::*;
use super::fuse::{Fuse, Node};
use super::mounts::{Mount, load_overlayfs};
use super::users::*;
use crate::policies::acts::execute;
use crate::support::*;

crate::tests! {
    sharing an agent: [
        files_with_the_same_numbers_and_times_have_their_own_digests,
    ]
    alone: [a_lease_a_stalled_mount_and_huge_programs_cost_only_their_own_digests in ON_REQUEST,]
}

/// An event waits for its digest only briefly, and the emulator may be slower than that. A later
/// exec then has the digest.
#[track_caller]
fn has_its_digest(program: &Path, uid: u32) {
    let shown = wait_for("a digest", || {
        let (events, pid) = events_of(|| as_user(uid, || execute(text(program), &[])).is(DONE));
        events.one(pid, "exec").at("process.hash.sha256").as_str().map(String::from)
    });
    assert_eq!(shown, digest("sha256sum", program), "of {}", program.display());
}

fn program_ending(ending: &str) -> Vec<u8> {
    [&tiny(), ending.as_bytes()].concat()
}

/// Two filesystems, each with a program. The two differ only in their content and their name.
fn twin_layers() -> Option<[(Mount, PathBuf); 2]> {
    let layers = ["a", "b"].map(|name| {
        let mount = Mount::tmpfs(&scratch());
        let program = put_at(mount.path.join(name), &program_ending(name));
        (mount, program)
    });
    let files = layers.each_ref().map(|(_, program)| File::open(program).unwrap());
    files.iter().for_each(|file| file.set_modified(SystemTime::UNIX_EPOCH).unwrap());
    let [one, other] = files
        .map(|file| file.metadata().map(|it| (it.ino(), it.ctime(), it.ctime_nsec())).unwrap());
    (one == other).then_some(layers)
}

fn files_with_the_same_numbers_and_times_have_their_own_digests() {
    // As with btrfs's subvolumes, the kernel has one device for both.
    load_overlayfs();
    let layers = wait_for("two changes within one tick of the clock", twin_layers);
    let [upper, lower] = layers.each_ref().map(|(mount, _)| text(&mount.path));
    let overlay = Mount::overlay(&format!("lowerdir={upper}:{lower},xino=off"), &scratch());
    for name in ["a", "b"] {
        has_its_digest(&overlay.path.join(name), 0);
    }

    let (image, parent) = (Mount::ext4_image(), scratch());
    let (before, after) = ("the first image", "the other image");
    put_at(Mount::of_image(&image, &parent).path.join("program"), &program_ending(before));
    for ending in [before, after] {
        let mut content = fs::read(&image).unwrap();
        let at = content.windows(before.len()).position(|it| it == before.as_bytes()).unwrap();
        content[at..][..ending.len()].copy_from_slice(ending.as_bytes());
        let mount = Mount::of_image(&put(&parent, &content), &parent);
        has_its_digest(&mount.path.join("program"), 0);
    }
}

fn a_lease_a_stalled_mount_and_huge_programs_cost_only_their_own_digests() {
    let folder = scratch();
    let sparse = |size| {
        let program = put(&folder, &tiny());
        for_writing(&program).set_len(size).unwrap();
        program
    };
    // It stalls the agent's read, since the exec needs only the start of the file.
    let fuse = Fuse::serving(&[tiny(), vec![0; 4 << 20]].concat(), &folder);
    let mut agent = Agent::start(&["--events", "exec"]);
    let mut lacks_digest = |program: &Path, then: &mut dyn FnMut()| {
        let pid = agent.stopped_during(|| {
            let pid = as_user(MALLORY, || execute(text(program), &[])).is(DONE);
            then();
            pid
        });
        assert!(agent.events().one(pid, "exec").at("process.hash").is_null());
    };
    let (leased, mut leases) = ([(); 3].map(|()| put(&folder, &tiny())), Vec::new());
    for program in &leased {
        lacks_digest(program, &mut || leases.push(Lease::on(program)));
    }
    for copy in 0..3 {
        lacks_digest(&fuse.copy(Node::StallsAtTheEnd, copy), &mut || {});
    }
    fuse.wait_for_a_stall();
    for _ in 0..40 {
        let huge = sparse(512 << 20);
        as_user(MALLORY, || execute(text(&huge), &[])).is(DONE);
    }

    for (uid, size) in [(MALLORY, 1 << 20), (ALICE, 1 << 20), (ALICE, 9 << 20)] {
        let program = sparse(size);
        let shown = wait_for("a digest", || {
            let pid = as_user(uid, || execute(text(&program), &[])).is(DONE);
            agent.events().one(pid, "exec").at("process.hash.sha256").as_str().map(String::from)
        });
        assert_eq!(shown, digest("sha256sum", &program));
    }
    // Drop the mount first, because the agent can't exit while one of its threads is stuck there.
    drop(fuse);
}
