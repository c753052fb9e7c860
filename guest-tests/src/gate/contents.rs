//! On access, malware is found in archives, in huge files and in memfds, and by a sandbox.

use std::fs;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use rustix::process::Signal;
use serde_json::json;

use super::attempt::*;
use super::files::*;
use super::gated::Gated;
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [nothing_hides_by_packing_padding_or_renaming,]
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
    gated.case("a sandbox that dies is replaced", |gated| {
        let pids = fs::read_dir("/proc")
            .unwrap()
            .filter_map(|it| it.ok()?.file_name().to_str()?.parse::<u32>().ok());
        let status =
            |pid: u32| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let sandbox = Vec::from_iter(pids.filter(|&pid| status(pid).contains("scan-worker")));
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

fn large_files(gated: &mut Gated, watched: &Path) {
    let sparse = |start: &[u8], end: &[u8]| {
        let file = put(watched, start);
        for_writing(&file).write_all_at(end, 100 * GIGABYTE).unwrap();
        file
    };
    gated.case("padding hides nothing, before or after", |gated| {
        opening(&sparse(&marked_for("Marked"), CLEAN)).is(DENIED);
        let file = sparse(CLEAN, &marked_for("Marked"));
        soon(DENIED, || opening(&file));
        gated.earn_pass(&sparse(CLEAN, CLEAN));
    });
    gated.case("what an open can't wait for is scanned afterwards", |gated| {
        let file = sparse(CLEAN, &marked_for("Marked"));
        // An open of a file that is being written waits only for its start.
        let writer = for_writing(&file);
        gated.counting("undecided.not_fully_scanned", |_| opening(&file).is(DONE));
        (1..400)
            .for_each(|piece| writer.write_all_at(&[1; 256 << 10], piece * GIGABYTE / 4).unwrap());
        drop(writer);
        let _may_be_in_time = opening(&file);
        eventually("a find", || {
            let is_it = |it: &&serde_json::Value| {
                *it.at("file.path") == text(&file) && *it.at("rule.name") == "Marked"
            };
            gated.alerts().iter().find(is_it).map(drop).ok_or("none")
        });
        opening(&file).is(DENIED);
        fs::remove_file(file).unwrap();
    });
}
