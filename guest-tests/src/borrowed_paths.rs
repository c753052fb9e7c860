//! An allowlist or an exception holds for the real file, and not for a path that a user can borrow.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        only_the_real_file_is_allowlisted_or_excepted in ON_REQUEST,
    ]
}

const TOP: &str = "/opt/borrowed";

/// Each of `bin`, `alices`, `open` and `sticky` has a shell named `muted` and one named `excepted`.
const SET_UP: &str = r#"
    modprobe -d /kernel overlay
    mkdir -p bin alices open sticky other marks image/opt/borrowed/bin
    for folder in bin alices open other image/opt/borrowed/bin; do
        cp /opt/bin/busybox $folder/muted; cp /opt/bin/busybox $folder/excepted
    done
    ln other/muted other/excepted sticky
    chown alice alices; chmod 777 open marks; chmod 1777 sticky; chown -R 100000 image
    printf '#!/bin/sh\n: >marks/$1\n' | tee bin/script >alices/script; chmod 755 */script
"#;

const RULE: &str = "
title: Marked
logsource: {category: file_create}
detection:
  selection: {file.path|contains: /marks/}
  known:
    - Image|endswith: [/excepted, /script]
    - process.ancestors.executable: /usr/bin/dpkg
  condition: selection and not known
";

/// A name, a script that has `$P` run `$ACT`, and why that is untrusted.
#[rustfmt::skip]
const CASES: &[(&str, &str, Option<&str>)] = &[
    ("root", r#"sh_as bin/$P"#, None),
    ("user", r#"alice sh_as bin/$P"#, None),
    ("upgraded", r#"cp bin/$P bin/new; mv bin/new bin/$P; alice sh_as bin/$P"#, None),
    ("deleted", r#"exec 9<bin/$P; cp bin/$P bin/new; mv bin/new bin/$P; alice sh_as /proc/self/fd/9"#, None),
    ("roots-preload", r#"LD_PRELOAD= sh_as bin/$P"#, None),
    ("container", r#"unshare -mpf bash -ec 'mount -t overlay -o lowerdir=other:bin none bin; alice sh_as bin/$P'"#, None),
    ("bound", r#"alice unshare -Urm bash -ec 'mount --bind other/$P bin/$P; sh_as bin/$P'"#, Some("user_namespace")),
    ("overlaid", r#"alice unshare -Urm bash -ec 'mount -t overlay -o lowerdir=other:bin none bin; sh_as bin/$P'"#, Some("user_namespace")),
    ("bound-by-root", r#"unshare -Urm bash -ec 'mount --bind other/$P bin/$P; sh_as bin/$P'"#, Some("user_namespace")),
    ("from-outside", r#"alice bash -ec 'exec 9< <(unshare -Urm sh -ec "mount --bind other bin; echo \$\$; exec sleep 600")
        read -u 9 pid; sh_as /proc/$pid/root$PWD/bin/$P; kill $pid'"#, Some("user_namespace")),
    ("own-folder", r#"alice sh_as alices/$P"#, Some("writable")),
    ("open-folder", r#"sh_as open/$P"#, Some("writable")),
    ("linked", r#"alice sh_as sticky/$P"#, Some("writable")),
    ("preload", r#"alice env LD_PRELOAD=/none.so bash -ec 'sh_as bin/$P' 2>/dev/null"#, Some("preload")),
    ("padded", r#"alice env -i A=$(printf %020000d 0) LD_AUDIT= ACT="$ACT" bash -ec "exec -a sh bin/$P -c \"\$ACT\"""#, Some("preload")),
];

/// BusyBox is a shell when it is named so.
const FUNCTIONS: &str = r#"
    alice() { setpriv --reuid 1000 --regid 1000 --clear-groups bash -ec '"$@"' bash "$@"; }
    sh_as() { (exec -a sh "$1" -c "$ACT"); }
    export -f alice sh_as
"#;

fn bash(script: &str, program: &str, mark: &str) {
    let mut command = Command::new("bash");
    command.args(["-ec", &format!("{FUNCTIONS}{script}")]).current_dir(TOP).stdin(Stdio::null());
    command.env("P", program).env("ACT", format!(": >{TOP}/marks/{mark}"));
    assert!(command.status().unwrap().success(), "{script}");
    assert!(Path::new(TOP).join("marks").join(mark).exists(), "{script}");
}

/// As root of a user namespace that the host's root has made, in an image that it owns.
fn in_remapped_container(program: &str, mark: &str) {
    let (unshared, mapped) = (Gate::new(), Gate::new());
    let child = fork(|| {
        unshare(rustix::thread::UnshareFlags::NEWUSER | rustix::thread::UnshareFlags::NEWNS);
        unshared.open(0);
        mapped.wait();
        rustix::thread::set_thread_uid(rustix::process::Uid::ROOT).unwrap();
        rustix::mount::mount_bind(format!("{TOP}/image{TOP}/bin"), format!("{TOP}/bin")).unwrap();
        exec(format!("{TOP}/bin/{program}"), &["sh", "-c", &format!(": >{TOP}/marks/{mark}")]);
    });
    unshared.wait();
    fs::write(format!("/proc/{}/uid_map", child.pid), "0 100000 65536").unwrap();
    fs::write(format!("/proc/{}/gid_map", child.pid), "0 0 1").unwrap();
    mapped.open(0);
    child.succeeds();
}

/// A shell that marks when its input ends.
fn waiting(program: &str, mark: &str) -> std::process::Child {
    let script = format!("read line; : >{TOP}/marks/{mark}");
    let mut command = Command::new(format!("{TOP}/{program}"));
    command.arg0("sh").args(["-c", &script]).uid(ALICE).stdin(Stdio::piped()).spawn().unwrap()
}

fn only_the_real_file_is_allowlisted_or_excepted() {
    shell(&format!("mkdir {TOP}; cd {TOP}; {SET_UP}"));
    let rule = format!("{TOP}/rule.yml");
    fs::write(&rule, RULE).unwrap();
    // These are older than the agent, and the first two than an upgrade.
    let older = [
        waiting("bin/muted", "older-muted"),
        waiting("bin/excepted", "older-excepted"),
        waiting("alices/muted", "older-own-muted"),
        waiting("alices/excepted", "older-own-excepted"),
    ];
    shell(&format!("cd {TOP}/bin; for it in muted excepted; do cp $it new; mv new $it; done"));
    let listed =
        ["bin", "alices", "open", "sticky"].map(|it| format!("--allow-exe={TOP}/{it}/muted"));
    let mut args = vec!["--events=file_create", "--fold=off", "--hash=none", "--rules", &rule];
    args.extend(listed.iter().map(String::as_str).chain(["--allow-command", "sh marks/command"]));
    let mut agent = Agent::start(&args);
    assert!(agent.messages().contains(&format!("{TOP}/alices may be changed by")));

    // By mark: why it alerts, or `None` if it is muted or excepted.
    let mut expected: Vec<(String, Option<Value>)> = Vec::new();
    let mut expect = |mark: &str, alert: Option<Value>| expected.push((mark.into(), alert));
    for mut child in older {
        child.wait().unwrap();
    }
    for program in ["muted", "excepted"] {
        expect(&format!("older-{program}"), None);
        expect(&format!("older-own-{program}"), Some(json!(["writable"])));
        for (name, script, reason) in CASES {
            let mark = format!("{name}-{program}");
            bash(script, program, &mark);
            expect(&mark, reason.map(|reason| json!([reason])));
        }
        in_remapped_container(program, &format!("remapped-{program}"));
        expect(&format!("remapped-{program}"), None);
        let mark = format!("traced-{program}");
        let traced = fork(|| {
            become_alice();
            // SAFETY: the request takes no pointers.
            ok(unsafe { libc::ptrace(libc::PTRACE_TRACEME, 0, 0, 0) });
            exec(format!("{TOP}/bin/{program}"), &["sh", "-c", &format!(": >{TOP}/marks/{mark}")]);
        });
        traced.status();
        // SAFETY: likewise.
        ok(unsafe { libc::ptrace(libc::PTRACE_DETACH, traced.pid, 0, 0) });
        traced.succeeds();
        expect(&mark, Some(json!(["traced"])));
    }
    let dpkg = r#"dpkg --admindir=marks --force-not-root --pre-invoke="$ACT" --remove none 2>/dev/null || :"#;
    let command = |program| {
        format!(r#"echo "$ACT" >marks/command; alice bash -c 'exec -a sh {program} marks/command'"#)
    };
    for (mark, script, alert) in [
        ("roots-dpkg", dpkg.into(), None),
        ("users-dpkg", format!("alice {dpkg}"), Some(Value::Null)),
        ("roots-script", "alice bin/script roots-script".into(), None),
        ("users-script", "alice alices/script users-script".into(), Some(json!(["script"]))),
        ("real-command-muted", command("/bin/sh"), None),
        ("other-command-muted", command("other/muted"), Some(Value::Null)),
    ] {
        bash(&script, "", mark);
        expect(mark, alert);
    }

    let lines = agent.events();
    let mut wrong = Vec::new();
    for (mark, alert) in &expected {
        let of_mark = lines.with("file.name", mark.as_str());
        let alerts = of_mark.with("event.kind", "alert").column("process.untrusted");
        let is_muted = alert.is_none() && mark.ends_with("-muted");
        if alerts != alert.as_slice() || of_mark.is_empty() != is_muted {
            wrong.push(format!("{mark}: {} lines, alerts {alerts:?}", of_mark.len()));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");

    let recording = scratch().join("events.jsonl");
    let events = lines.with("event.kind", "event");
    fs::write(&recording, String::from_iter(events.iter().map(|it| format!("{it}\n")))).unwrap();
    let mut replay =
        agent_command(&["replay", "--no-builtin-rules", "--fold=off", "--format=json"]);
    let replayed = replay.args(["--rules", &rule, text(&recording)]).output().unwrap().stdout;
    assert_eq!(
        Events::parse(&String::from_utf8(replayed).unwrap()).column("file.name"),
        lines.with("event.kind", "alert").column("file.name")
    );
    fs::remove_dir_all(TOP).unwrap();
}
