//! `agent doctor`. It loads every program, so it also shows that each loads by each mechanism.

use std::fs;
use std::process::{Child, Command, Stdio};

use rustix::mount::{UnmountFlags, mount_bind, unmount};
use rustix::thread::UnshareFlags;
use serde_json::{Value, json};

use crate::support::refusing::{self, Step};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        every_program_works_by_its_best_mechanism,
        every_program_works_by_its_fallback in NO_LSM,
        a_broken_result_policy_or_gate_is_a_fault in ON_REQUEST,
        a_kernel_that_is_too_old_gets_one_line in NO_LSM,
    ]
}

const BTF: &str = "/sys/kernel/btf/vmlinux";

/// Its JSON, and the features that don't work. The exit code must agree with the rows.
fn diagnose(spawn: impl FnOnce(&mut Command) -> Child) -> (Value, Vec<String>) {
    let doctor = spawn(agent_command(&["doctor", "--json"]).stdout(Stdio::piped()));
    let output = doctor.wait_with_output().unwrap();
    let diagnosis: Value = serde_json::from_slice(&output.stdout).unwrap();
    let checks = diagnosis["checks"].as_array().unwrap();
    let failing = || checks.iter().filter(|check| check["works"] == false);
    let is_healthy = failing().all(|check| check["required"] == false);
    assert_eq!(diagnosis["healthy"], is_healthy);
    assert_eq!(output.status.code(), Some(if is_healthy { 0 } else { 1 }));
    failing().for_each(|check| println!("{check}"));
    let features = failing().map(|check| check.text("feature").to_owned()).collect();
    (diagnosis, features)
}

fn every_program_works_by_its_best_mechanism() {
    let absent = [
        ("BPF LSM", has_bpf_lsm()),
        ("fexit", has_trampolines()),
        ("rootkit", lists_variables()),
        ("policy denials", can_deny()),
    ];
    let absent = Vec::from_iter(absent.iter().filter(|it| !it.1).map(|it| it.0));
    let mechanism = denying_mechanism();
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains(" bpf "), "it needs no bpffs");
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        unmount("/sys/kernel/security", UnmountFlags::empty()).unwrap();
        let (diagnosis, failing) = diagnose(|command| command.spawn().unwrap());
        let verdict = diagnosis.text("verdict");
        assert!(diagnosis["healthy"] == true && verdict.contains("can see every event"));
        assert_eq!(failing, absent);
        let denials = diagnosis.row("checks", "feature", "policy denials");
        if denials["works"] == true {
            assert!(!verdict.contains("can't"), "{verdict}");
            assert!(denials.text("detail").ends_with(&format!("by {mechanism}")), "{denials}");
        } else {
            assert!(verdict.contains("can audit policies, can't deny by policy"), "{verdict}");
        }
        if absent.first() == Some(&"BPF LSM") && !absent.contains(&"fexit") {
            let fix = diagnosis.row("checks", "feature", "BPF LSM").text("fix");
            assert!(fix.contains("lsm=capability,yama,apparmor,bpf "), "{fix}");
        }
    });
    assert!(!fs::read_to_string("/proc/mounts").unwrap().contains(" bpf "), "it pins nothing");
}

fn every_program_works_by_its_fallback() {
    let (diagnosis, mut failing) = diagnose(|command| {
        refusing::spawn(command, Step::Attach, &["lsm_", "fmod_", "fentry_", "fexit_"], 524)
    });
    failing.retain(|feature| feature != "rootkit" || lists_variables());
    assert_eq!(failing, ["BPF LSM", "fexit", "policy denials"]);
    for feature in &failing {
        let check = diagnosis.row("checks", "feature", feature);
        assert!(check.text("detail").contains("trampoline"), "{check}");
    }
    assert_eq!(diagnosis["healthy"], true);
}

fn a_broken_result_policy_or_gate_is_a_fault() {
    // The kernel keeps 15 bytes of a program's name.
    let broken = &[
        "fexit_unlink_re",
        "kretprobe_unlin",
        "lsm_enforce_bin",
        "fmod_enforce_bi",
        "kprobe_enforce_",
        "fexit_gate_umou",
        "kretprobe_gate_",
    ];
    let (diagnosis, failing) =
        diagnose(|command| refusing::spawn(command, Step::Load, broken, libc::EINVAL));
    let mut failing =
        Vec::from_iter(failing.iter().filter(|it| !["BPF LSM", "fexit"].contains(&it.as_str())));
    failing.retain(|feature| *feature != "rootkit" || lists_variables());
    assert_eq!(failing, ["policy audits", "policy denials", "file gate", "file_unlink"]);
    diagnosis.has(json!({ "healthy": false }));
    assert_eq!(diagnosis.text("verdict").matches("can't").count(), 4);
}

/// Any other guest than Linux 5.10 has a helper taken out of its BTF.
fn a_kernel_that_is_too_old_gets_one_line() {
    let (altered, mut bytes) = (scratch().join("btf"), fs::read(BTF).unwrap());
    if let Some(name) = bytes.windows(15).position(|window| window == b"\0BPF_FUNC_loop\0") {
        bytes[name + 1] = b'x';
    }
    fs::write(&altered, bytes).unwrap();
    in_child(|| {
        unshare(UnshareFlags::NEWNS);
        mount_bind(&altered, BTF).unwrap();
        let doctor = agent_command(&["doctor"]).output().unwrap();
        let text = String::from_utf8(doctor.stdout).unwrap();
        let faults = Vec::from_iter(text.lines().filter(|line| line.contains("doesn't")));
        assert!(
            matches!(faults[..], [line] if line.contains("too old") && line.contains("bpf_loop")),
            "{text}"
        );
        assert!(
            text.contains("fix: use Linux 6.1 or later") && text.ends_with("can't start.\n"),
            "{text}"
        );
        assert_eq!(doctor.status.code(), Some(1));
        let run = agent_command(&["run"]).output().unwrap();
        one_line_error(&run, 1, &["too old", "bpf_loop", "Linux 6.1"]);
    });
}
