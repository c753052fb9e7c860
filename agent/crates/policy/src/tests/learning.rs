use std::fs;

use serde_json::{Value, json};

use super::{lines, only};
use crate::learn::{Error, Learner};
use crate::model::{Mode, Policy, Target};
use crate::selector::Selector;

fn alert(action: &str, access: &str, mut fields: Value) -> Value {
    fields["event"] = json!({"kind": "alert", "action": action});
    fields["policy"] = json!({"name": "web", "mode": "behavior-modeling", "action": "audit"});
    fields["rule"] = json!({"name": "unlisted"});
    fields["violation"] = json!({"access": access});
    fields["process"] = json!({"pid": 77});
    fields
}

fn file(action: &str, access: &str, path: &str) -> Value {
    alert(action, access, json!({"file": {"path": path}}))
}

fn learn(alerts: &[Value], model: Option<&str>) -> Result<Policy, Error> {
    Ok(only(&learn_text(alerts, model)?))
}

fn learn_text(alerts: &[Value], model: Option<&str>) -> Result<String, Error> {
    let folder = tempfile::tempdir().unwrap();
    let [events, policy] = ["events", "policy"].map(|it| folder.path().join(it));
    fs::write(&events, alerts.iter().map(|it| format!("{it}\n")).collect::<String>()).unwrap();
    let model = model.map(|text| {
        fs::write(&policy, text).unwrap();
        &*policy
    });
    let mut learner = Learner::new(None, model)?;
    learner.read(&[events])?;
    learner.policy()
}

fn patterns(alerts: &[Value]) -> Vec<String> {
    let allowed = learn(alerts, None).unwrap().allowed.into_iter();
    allowed.map(|rule| rule.name.trim_start_matches("files: ").to_owned()).collect()
}

pub fn every_kind_of_alert() -> Vec<Value> {
    let to = |ip, port| json!({"destination": {"ip": ip, "port": port}, "network": {"transport": "tcp"}});
    let mut forbidden = file("file_open", "read", "/etc/shadow");
    forbidden["rule"]["name"] = "disable-access-shadow".into();
    vec![
        forbidden,
        file("exec", "exec", "/bin/x"),
        file("file_open", "read", "/bin/x"),
        file("file_open", "read", "/"),
        file("file_open", "read", "pipe:[1]"),
        file("file_open", "append", "/srv/log"),
        file("file_create", "create", "/srv/c"),
        alert("file_rename", "write", json!({"file": {"path": "/srv/b", "old_path": "/srv/a"}})),
        alert("socket", "socket", json!({"socket": {"family": 2, "type": 1, "protocol": 0}})),
        alert("socket", "socket", json!({"socket": {"family": 16, "type": 3, "protocol": 9}})),
        alert("connect", "connect", to("::1", 40000)),
        alert("connect", "connect", to("192.0.2.1", 50051)),
        alert("bind", "bind", json!({"source": {"ip": "0.0.0.0", "port": 80}})),
        alert("connect", "unix", json!({"destination": {"address": "@bus-4711"}})),
        alert("connect", "unix", json!({"destination": {"address": "/run/s"}})),
        alert("capability", "capability", json!({"capability": {"name": "CAP_NET_RAW"}})),
        alert("ptrace", "read-process", json!({})),
        alert(
            "mount",
            "mount",
            json!({"mount": {"operation": "mount", "type": "tmpfs"}, "file": {"path": "/mnt"}}),
        ),
        alert("feature", "feature", json!({"feature": {"name": "splice"}})),
    ]
}

#[test]
fn every_kind_of_alert_becomes_a_rule() {
    let policy = learn(&every_kind_of_alert(), None).unwrap();
    assert_eq!(
        (&*policy.name, &policy.select, policy.mode),
        ("web", &Selector::Command, Mode::DefenseInDepth)
    );
    let expected = [
        "file / [Read]",
        "file /srv/a [Write]",
        "file /srv/b [Write]",
        "file /srv/c [Write]",
        "file /srv/log [Append]",
        "exec /bin/x",
        "socket [2] [1] [6]",
        "socket [16] [3] []",
        "bind [0.0.0.0/32] [80..=80] []",
        "to [::1/128] [32768..=60999] [Tcp]",
        "to [192.0.2.1/32] [50051..=50051] [Tcp]",
        "UnixName { name: \"bus-[0-9]*\" }",
        "unix /run/s",
        "Capabilities([13])",
        "Ptrace { access: [Read], is_strict: false }",
        "mount [New] [\"tmpfs\"] /mnt +0 -0",
        "Feature(Splice)",
    ];
    assert_eq!(lines(&policy.allowed), expected.map(|it| format!("deny {it}")));
}

#[test]
fn only_what_changes_from_run_to_run_is_generalised() {
    let read: &[_] = &[("file_open", "read")];
    let made: &[_] = &[("file_create", "create")];
    let temporary: &[_] = &[("file_create", "create"), ("file_unlink", "write")];
    for (actions, path, expected) in [
        (read, "/proc/12/task/13/stat", "/proc/[0-9]*/task/[0-9]*/stat"),
        (read, "/dev/pts/3", "/dev/pts/[0-9]*"),
        (read, "/usr/lib/x86_64/libz.so.1.2.13", "/usr/lib/x86_64/*.so*"),
        (read, "/opt/app/libown.so.2", "/opt/app/libown.so*"),
        (read, "/var/www/html/a/b.png", "/var/www/html/**/[!.]*"),
        (read, "/srv/site/index.html", "/srv/site/**/[!.]*"),
        (read, "/var/www/html/.env", "/var/www/html/.env"),
        (read, "/srv/data/a.txt", "/srv/data/a.txt"),
        (read, "/home/a/index.html", "/home/a/index.html"),
        (read, "/etc/nginx/conf.d/a.conf", "/etc/nginx/conf.d/*"),
        (read, "/etc/nginx/nginx.conf", "/etc/nginx/nginx.conf"),
        (read, "/var/lib/dpkg/status", "/var/lib/dpkg/status"),
        (read, "/run/a/..2026_01_02_03_04_05.678/token", "/run/a/..[0-9]*/token"),
        (made, "/var/lib/redis/temp-12.rdb", "/var/lib/redis/**"),
        (made, "/var/log/nginx/access.log", "/var/log/nginx/**"),
        (read, "/tmp/data123", "/tmp/data123"),
        (read, "/tmp/tmp.Ab3dEf9hIj/a", "/tmp/tmp.??????????/a"),
        (made, "/tmp/tmpab_cdefg.py", "/tmp/tmp????????.py"),
        (made, "/tmp/job.77", "/tmp/job.[0-9]*"),
        (made, "/tmp/out.1", "/tmp/out.1"),
        (made, "/tmp/report.backup", "/tmp/report.backup"),
        (made, "/srv/a-x7Kq2Z", "/srv/a-??????"),
        (made, "/srv/0a1b2c3d4e.part", "/srv/[0-9a-fA-F]*.part"),
        (made, "/etc/myConf", "/etc/myConf"),
        (temporary, "/etc/sedAbCdEf", "/etc/sed??????"),
        (temporary, "/srv/db.qwerty", "/srv/db.??????"),
    ] {
        let alerts: Vec<_> =
            actions.iter().map(|(action, access)| file(action, access, path)).collect();
        assert_eq!(patterns(&alerts), [expected]);
    }
}

#[test]
fn similar_files_become_a_wildcard_only_where_that_is_safe() {
    let crowd = |folder: &str, access| {
        patterns(&Vec::from_iter(
            ('a'..='l').map(|it| file("file_open", access, &format!("{folder}/{it}.py"))),
        ))
    };
    assert_eq!(crowd("/usr/lib/app", "read"), ["/usr/lib/app/*.py"]);
    assert_eq!(crowd("/usr/lib/app", "write").len(), 12);
    assert_eq!(
        ["/etc/app", "/tmp", "/home/a", "/srv/a/.keys"].map(|it| crowd(it, "read").len()),
        [12; 4]
    );
}

#[test]
fn odd_names_are_allowed_exactly() {
    let names: [&[u8]; 5] =
        [b"/a/**", b"/it's: #x", b"/line\nbreak", b"/\xff{a}[b]\\", "/é\u{2028}".as_bytes()];
    for name in names {
        use base64::Engine;
        let exact = base64::engine::general_purpose::STANDARD.encode(name);
        let policy = learn(&[alert("exec", "exec", json!({"file": {"path_base64": exact}}))], None);
        let Target::Exec { path } = &policy.unwrap().allowed[0].target else { panic!() };
        assert!(path.matches(name) && !path.matches(b"/a/b"), "{path}");
    }
}

#[test]
fn the_modeling_policy_is_carried_over() {
    let model = "policy: web\nmode: behavior-modeling\nbuiltin: [disable-curl]\nallow: {files: ['**/a']}\n\
                 select: {image: 'a*:[0-9]', pod: {labels: {app: web}}}";
    let (before, after) = (only(model), learn(&[file("exec", "exec", "/x")], Some(model)).unwrap());
    assert_eq!((after.select, lines(&after.rules)), (before.select, lines(&before.rules)));
    assert_eq!(lines(&after.allowed), ["deny file **/a [Read, Write]", "deny exec /x"]);

    let model = super::varmor::object(
        "{kind: Deployment, name: a}",
        "mode: BehaviorModeling, modelingOptions: {duration: 1}",
    );
    let mut alert = file("exec", "exec", "/x");
    alert["policy"]["name"] = "n/p".into();
    assert_eq!(learn(&[alert], Some(&model)).unwrap().select, only(&model).select);
}

#[test]
fn learning_again_changes_only_the_lines_that_are_new() {
    let first = learn_text(&every_kind_of_alert(), None).unwrap();
    assert_eq!(learn_text(&every_kind_of_alert(), Some(&first)).unwrap(), first);
    let second = learn_text(&[file("file_open", "read", "/srv/b2")], Some(&first)).unwrap();
    let (added, kept): (Vec<_>, Vec<_>) = second.lines().partition(|it| it.contains("b2"));
    assert_eq!(
        (added, kept),
        (vec!["    - {path: /srv/b2, access: [read]}"], first.lines().collect())
    );

    let grouped = "policy: web\nselect: command\nmode: defense-in-depth\n\
                   allow: {files: [{access: read, path: [/b, /a]}], exec: [/x]}";
    let split = "    - {path: /a, access: [read]}\n    - {path: /b, access: [read]}\n  exec:\n    - {path: /x}\n";
    assert!(learn_text(&[file("exec", "exec", "/x")], Some(grouped)).unwrap().ends_with(split));
}

#[test]
fn a_pods_policy_is_learnt_as_an_object() {
    let model = "apiVersion: agent.internal/v1\nkind: RuntimePolicy\nmetadata: {name: web, namespace: shop}\n\
                 spec: {mode: behavior-modeling, no-drift: true, select: {pod: {labels: {app: web}}}}";
    let mut alert = file("exec", "exec", "/x");
    alert["policy"]["name"] = "shop/web".into();
    let text = learn_text(&[alert], Some(model)).unwrap();
    let (before, after) = (only(model), only(&text));
    assert!(text.contains("\nkind: RuntimePolicy\n"), "{text}");
    assert_eq!((after.name, after.select, after.rules), (before.name, before.select, before.rules));
    assert_eq!(lines(&after.allowed), ["deny exec /x"]);
}

#[test]
fn a_recording_of_nothing_or_of_two_policies_is_refused() {
    let mut other = file("exec", "exec", "/x");
    other["policy"]["name"] = "db".into();
    let refusal = |alerts: &[Value]| learn(alerts, None).unwrap_err().to_string();
    assert!(refusal(&[json!({"event": {"action": "exit"}})]).contains("nothing was recorded"));
    assert!(refusal(&[other, file("exec", "exec", "/x")]).contains("(db, web)"));
}

#[test]
fn an_alert_that_no_rule_can_express_does_not_cost_the_others() {
    let alerts = [
        alert("connect", "connect", json!({"destination": {"ip": "::", "port": 80}})),
        file("file_open", "read", &format!("/{}", "\u{1}".repeat(250)).repeat(5)),
        file("file_open", "read", "/a\0b"),
        alert("mount", "mount", json!({"mount": {"operation": "mount", "type": "x".repeat(600)}})),
        alert("connect", "unix", json!({"destination": {"address": "@bus\0\0"}})),
        file("file_open", "read", "/srv/a"),
    ];
    let allowed = lines(&learn(&alerts, None).unwrap().allowed);
    assert_eq!(allowed, ["deny file /srv/a [Read]", "deny UnixName { name: \"bus\" }"]);
}

#[test]
fn denials_are_added_to_the_policy_that_lacked_them() {
    let mut denial = file("file_open", "read", "/srv/b");
    denial["policy"] = json!({"name": "web", "mode": "defense-in-depth", "action": "deny"});
    let mut forbidden = denial.clone();
    (forbidden["rule"]["name"], forbidden["file"]["path"]) = ("keys".into(), "/srv/key".into());
    let model = "policy: web\nselect: command\nmode: defense-in-depth\nrequire-signed: true\n\
                 allow: {files: [{path: /srv/a, access: read}]}";
    let alerts = [denial, forbidden];
    let learnt = learn(&alerts, Some(model)).unwrap();
    assert_eq!(lines(&learnt.allowed), ["deny file /srv/a [Read]", "deny file /srv/b [Read]"]);
    assert!(learnt.on_unsigned_code().is_some());
    let refusal = learn(&alerts, None).unwrap_err().to_string();
    assert!(refusal.contains("allow-list of web") && refusal.contains("--policy"), "{refusal}");
}
