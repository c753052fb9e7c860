//! Rules that were written for auditd's records.

use serde_json::json;

use super::*;

fn for_auditd(selection: &str) -> String {
    let head = "title: a\nlogsource: {product: linux, service: auditd}\n";
    format!("{head}detection:\n  selection: {selection}\n  condition: selection\n")
}

#[test]
fn each_record_is_the_event_with_its_facts() {
    let exec = json!({"process.args": ["tar", "-c", "a b"], "process.executable": "/tmp/x", "user.effective.id": "33",
        "process.parent.executable": "/sbin/init"});
    let opened = |access| json!({"event.action": "file_open", "file.path": "/run/a.pid", "file.open.access": access});
    let created = json!({"event.action": "file_create", "file.path": "/run/a.pid"});
    for (selection, event, fires) in [
        ("{type: EXECVE, a0: tar, a2: a b}", &exec, true),
        ("{type: execve, a1|contains: tar}", &exec, false),
        ("{a3: null, A1|startswith: '-'}", &exec, true),
        ("[a b]", &exec, true),
        ("[init]", &exec, false),
        (
            "{type: SYSCALL, SYSCALL: [execve, execveat], euid: 33, exe|startswith: /tmp/}",
            &exec,
            true,
        ),
        ("{type: SYSCALL, SYSCALL: memfd_create}", &exec, false),
        ("{type: PATH, name: /var/run/a.pid}", &opened("write"), true),
        ("{type: PATH, name: /var/run/a.pid}", &opened("read"), false),
        ("{type: PATH, nametype: CREATE, name: /run/a.pid}", &opened("write"), false),
        ("{type: PATH, nametype: CREATE, name: /run/a.pid}", &created, true),
    ] {
        assert_eq!(
            fired(&for_auditd(selection), event.clone()).len(),
            usize::from(fires),
            "{selection}"
        );
    }
    let of_discovery = for_auditd("{type: PATH, name: /run/a.pid}") + "tags: [attack.discovery]";
    assert_eq!(fired(&of_discovery, opened("read")), ["a"]);
}

#[test]
fn a_rule_that_needs_other_facts_is_skipped_whole_with_the_reason() {
    for (selection, reason) in [
        ("[{type: EXECVE, a0: id}, {type: USER_TTY}]", "USER_TTY records"),
        ("{type: SYSCALL, SYSCALL: personality}", "system call personality"),
        ("{type: SYSCALL, SYSCALL: execve, a0: 4}", "registers"),
        ("{key: watched}", "the key of"),
        ("{type: EXECVE, a99: x}", "field a99"),
        ("{type: PATH, name|contains: /.}", "no file or folder"),
    ] {
        let skipped = valid(&for_auditd(selection)).rules.remove(0).skipped;
        assert!(skipped.as_ref().is_some_and(|it| it.contains(reason)), "{selection}: {skipped:?}");
    }
}
