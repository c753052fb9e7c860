//! On access, malware is found in archives, in huge files and in memfds, and by a sandbox.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::Signal;
use serde_json::json;

use super::attempt::*;
use super::files::*;
use super::gated::Gated;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        nothing_hides_by_packing_padding_or_renaming,
        what_an_open_cannot_wait_for_is_scanned_afterwards,
    ]
}

const GIGABYTE: u64 = 1 << 30;

fn nothing_hides_by_packing_padding_or_renaming() {
    let (watched, rules, policies) = (scratch(), scratch(), scratch());
    add_rule(&rules, "Marked");
    let named = r#"rule Named { strings: $a = "by name" condition: $a and extension == wanted }"#;
    publish(&rules.join("named.yar"), named.as_bytes());
    // The sandbox has to read what no other process may.
    let policy = "policy: host\nselect: host\nprivileged: true\naction: audit\nfiles: [{path: '**/*.gz', access: read}]";
    publish(&policies.join("host.yml"), policy.as_bytes());
    let mut gated = Gated::start(&[
        "--on-access",
        text(&watched),
        "--signatures",
        text(&rules),
        "--define",
        "wanted=.php",
        "--policy",
        text(&policies),
    ]);
    archives(&mut gated, &watched);
    large_files(&mut gated, &watched);
    gated.case("a verdict that depends on the name holds for no other", |gated| {
        let file = put(&watched, b"found by name");
        (0..20).for_each(|_| _ = opening(&file).is(DONE));
        fs::hard_link(&file, file.with_extension("php")).unwrap();
        gated.alerted(
            opening(&file.with_extension("php")).is(DENIED),
            json!({ "rule.name": "Named" }),
        );
        opening(&file).is(DONE);
        gated.earn_pass(&put(&watched, CLEAN));
    });
    gated.case("a program that runs from a memfd is reported", |gated| {
        let (waited_for, _never_written) = std::io::pipe().unwrap();
        let running = Pending::start(|| {
            crate::policies::acts::call!(SYS_dup3, std::os::fd::AsRawFd::as_raw_fd(&waited_for), AWAITED, 0)?;
            execute_from_memory(&marked_for("Marked"))
        });
        let alert = gated.alert_with("file.path", "/memfd:program (deleted)");
        let fields = json!({ "rule.name": "Marked", "event.action": "exec", "event.type": "allowed", "process.pid": running.pid() });
        super::gated::says(&alert, fields);
        send(running.pid(), Signal::KILL);
    });
    gated.case("so is a script", |gated| {
        let (waited_for, _never_written) = std::io::pipe().unwrap();
        let script = format!("#!{BUSYBOX} sh\nread line # harmless mark for Marked\n");
        let running = Pending::start(|| {
            rustix::stdio::dup2_stdin(&waited_for)?;
            // The interpreter reads it through the descriptor, so that stays open.
            let memory = fs::File::from(memfd_create("script", MemfdFlags::empty())?);
            memory.write_all_at(script.as_bytes(), 0)?;
            execute_descriptor(memory)
        });
        let alert = gated.alert_with("file.path", "/memfd:script (deleted)");
        super::gated::says(&alert, json!({ "rule.name": "Marked", "process.pid": running.pid() }));
        send(running.pid(), Signal::KILL);
    });
    gated.case("a sandbox that dies is replaced", |gated| {
        let sandbox = sandbox();
        assert!(
            sandbox.len() >= 2 && sandbox.iter().all(|&pid| status(pid).contains("Uid:\t65533"))
        );
        sandbox.iter().rev().for_each(|&pid| send(pid, Signal::KILL));
        wait_for("their end", || {
            sandbox.iter().all(|&pid| !status(pid).contains("VmRSS")).then_some(())
        });
        gated.alerted(
            opening(&put(&watched, &marked_for("Marked"))).is(DENIED),
            json!({ "rule.name": "Marked" }),
        );
        opening(&put(&watched, CLEAN)).is(DONE);
    });
    gated.case("no policy applies to the sandbox", |gated| {
        let of_sandbox = gated.alerts().iter().find(|it| *it.at("user.id") == "65533");
        assert_eq!(of_sandbox, None);
    });
    gated.finish();
}

/// A gzipped tar of one file, `member`.
fn packed(member: &[u8]) -> Vec<u8> {
    let folder = scratch();
    put_at(folder.join("member"), member);
    let output =
        Command::new("/usr/bin/tar").args(["-cz", "-C", text(&folder), "member"]).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

fn archives(gated: &mut Gated, watched: &Path) {
    gated.case("a member is found, also past what a small scan may unpack", |gated| {
        let file = put_at(
            watched.join("a.gz"),
            &packed(&[vec![0; 2 << 20], marked_for("Marked")].concat()),
        );
        let pid = opening(&file).is(DENIED);
        let alert = gated.alert_with("rule.name", "Marked");
        super::gated::says(&alert, json!({ "process.pid": pid, "malware.members": ["member"] }));
        gated.earn_pass(&put(watched, &packed(CLEAN)));
    });
    gated.case("a damaged archive opens, and is reported", |gated| {
        let file = put(watched, &packed(CLEAN)[..40]);
        let pid = gated.counting("undecided.not_fully_scanned", |_| opening(&file).is(DONE));
        gated.alerted(
            pid,
            json!({ "rule.name": "not-scanned", "malware.skipped": "not_fully_scanned" }),
        );
    });
}

fn sparse(folder: &Path, start: &[u8], end: &[u8]) -> PathBuf {
    let file = put(folder, start);
    for_writing(&file).write_all_at(end, 100 * GIGABYTE).unwrap();
    file
}

fn large_files(gated: &mut Gated, watched: &Path) {
    gated.case("padding hides nothing, before or after", |gated| {
        opening(&sparse(watched, &marked_for("Marked"), CLEAN)).is(DENIED);
        let file = sparse(watched, CLEAN, &marked_for("Marked"));
        soon(DENIED, || opening(&file));
        gated.earn_pass(&sparse(watched, CLEAN, CLEAN));
    });
    gated.case("an open of a file that is being written waits only for its start", |gated| {
        let file = sparse(watched, CLEAN, &marked_for("Marked"));
        let writer = for_writing(&file);
        gated.counting("undecided.not_fully_scanned", |_| opening(&file).is(DONE));
        drop(writer);
        soon(DENIED, || opening(&file));
    });
}

fn what_an_open_cannot_wait_for_is_scanned_afterwards() {
    let (watched, rules) = (scratch(), scratch());
    add_rule(&rules, "Marked");
    let file = sparse(&watched, CLEAN, &marked_for("Marked"));
    for piece in 1..400 {
        for_writing(&file).write_all_at(&[1; 256 << 10], piece * GIGABYTE / 4).unwrap();
    }
    let flags = ["--on-access", text(&watched), "--signatures", text(&rules)];
    let mut gated = Gated::start(&[&flags[..], &["--gate-timeout", "1s"]].concat());
    // So that not even a fast machine is in time.
    let sandbox = sandbox();
    sandbox.iter().for_each(|&pid| send(pid, Signal::STOP));
    let pid = opening(&file).is(DONE);
    sandbox.iter().for_each(|&pid| send(pid, Signal::CONT));
    let alert = gated.alert_with("rule.name", "Marked");
    let fields = json!({ "file.path": text(&file), "process.pid": pid, "event.type": "allowed" });
    super::gated::says(&alert, fields);
    soon(DENIED, || opening(&file));
    fs::remove_file(file).unwrap();
}

fn status(pid: u32) -> String {
    fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default()
}

/// The pids of the processes that scan.
fn sandbox() -> Vec<u32> {
    let names = fs::read_dir("/proc").unwrap().flatten().map(|it| it.file_name());
    let pids = names.filter_map(|name| name.to_str()?.parse().ok());
    pids.filter(|&pid| status(pid).contains("scan-worker")).collect()
}
