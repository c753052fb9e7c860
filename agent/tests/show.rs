//! `agent show`, on recordings that the real pipeline makes of made-up ring records.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use agent_common::kind::Kind;
use agent_event::enrich::{Enricher, Users};
use agent_event::json::JsonWriter;
use agent_event::text::TextWriter;
use agent_event::{Alert, Event, Host, Id, Level, RuleInfo};
use agent_testing::records::{self, key};
use libtest_mimic::{Arguments, Trial};
use serde_json::{Value, json};

const MARKUP: &str = "</code><script>document.title='run'</script><img src=x>\x1b[2J";

/// Two logins of alice. The first runs a script, which starts `nc` among many `date`s.
fn events() -> Vec<Event> {
    let (mut enricher, mut events) = (Enricher::new(Host::default()), Vec::new());
    enricher.users = Users::parse("root:x:0:0\nalice:x:1000:1000\n");
    let mut all = vec![records::exec(key(1, 1), key(0, 0), "/sbin/init", &["init"])];
    let mut start = |pid, parent: (u32, u32), args: &[&str], port| {
        let environment = format!("SSH_CONNECTION=192.0.2.7 {port} 192.0.2.1 22\0");
        let (parent, process) = (key(parent.0, parent.1), key(pid, parent.1 + 1));
        all.push(records::fork(key(pid, parent.exec_count), parent));
        all.push(records::exec_with(process, parent, args[0], args, environment.as_bytes()));
    };
    start(10, (1, 1), &["/usr/sbin/sshd", "-R"], 1);
    start(11, (10, 2), &["/bin/bash", "--password=hunter2"], 4711);
    start(20, (1, 1), &["/usr/sbin/sshd", "-R"], 1);
    start(21, (20, 2), &["/bin/bash", "of-another-login"], 4712);
    start(30, (11, 3), &["/bin/sh", "script"], 9);
    (100..150).for_each(|pid| start(pid, (30, 4), &["/bin/date", &pid.to_string()], 9));
    start(200, (30, 4), &["/bin/nc", MARKUP], 9);
    all.push(records::connect(key(200, 5), "198.51.100.9:443".parse().unwrap()));
    all.push(records::result(200, Kind::Connect, 0));
    all.push(records::create(key(200, 5), "/tmp/loot"));
    all.push(records::exit(key(10, 2), 0));
    for record in all {
        enricher.accept(&record, &mut |event| {
            events.push(Event { wall_ns: events.len() as i64 * 1_000_000, ..event.clone() });
        });
    }
    events
}

/// Writes three files, of which the oldest is compressed. Returns the ids of an alert and of its event.
fn record(folder: &Path) -> [String; 2] {
    let (mut writer, mut id, mut lines, mut ids) =
        (JsonWriter::new(), Id::random(), Vec::new(), Vec::new());
    for event in events() {
        let rule = match (event.kind, event.actor.process.key.pid) {
            (Kind::Exec, 200) => Some("Relay"),
            (Kind::Exec, 100) => Some("Earlier"),
            _ => None,
        };
        id.advance();
        writer.event(lines.push_mut(Vec::new()), &event, &id);
        if let Some(title) = rule {
            ids = vec![id];
            id.advance();
            ids.push(id);
            let alert = Alert::once(RuleInfo::own(title.into(), title, Level::High, "builtin"));
            writer.alert(lines.push_mut(Vec::new()), &event, &alert, &id);
        }
    }
    for (name, part) in [(".2", &lines[..9]), (".1", &lines[9..30]), ("", &lines[30..])] {
        fs::write(folder.join(format!("events.jsonl{name}")), part.concat()).unwrap();
    }
    assert!(Command::new("gzip").arg(folder.join("events.jsonl.2")).status().unwrap().success());
    [ids[1], ids[0]].map(|it| String::from_utf8_lossy(it.digits()).into())
}

fn show(folder: &Path, args: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_agent"))
        .arg("show")
        .args(args)
        .current_dir(folder)
        .output()
        .unwrap()
}

#[track_caller]
fn shown(folder: &Path, args: &[&str]) -> String {
    let output = show(folder, &[args, &["events.jsonl"]].concat());
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

fn column(list: &Value, name: &str) -> Value {
    list.as_array().unwrap().iter().map(|it| it[name].clone()).collect()
}

fn a_story_has_the_login_the_tree_and_only_its_sessions_lines(folder: &Path) {
    let [alert, event] = record(folder);
    let story = |args: &[&str]| serde_json::from_str::<Value>(&shown(folder, args)).unwrap();
    let whole = story(&[&alert, "--json"]);
    assert_eq!(
        json!([whole["login"]["user"]["name"], whole["login"]["source"]]),
        json!(["alice", { "ip": "192.0.2.7", "port": 4711 }])
    );
    assert_eq!(column(&whole["tree"], "pid"), json!([1, 10, 11, 30, 200]));
    assert_eq!(whole["tree"][2]["args"], json!(["/bin/bash", "--password=[redacted]"]));
    // An event doesn't hold its ancestors' arguments, so they come from their own lines.
    assert_eq!(column(&story(&[&event, "--json"])["tree"], "args"), column(&whole["tree"], "args"));
    assert_eq!(
        json!([whole["timeline"].as_array().unwrap().len(), whole["omitted"]]),
        json!([57, 0])
    );

    let near = story(&[&alert, "--json", "--limit=5"]);
    let actions =
        json!(["login", "exec", "exec", "exec", "exec", "connect", "file_create", "logout"]);
    assert_eq!(
        [column(&near["timeline"], "action"), near["omitted"].clone()],
        [actions, json!(50)]
    );
    assert_eq!(column(&near["timeline"][1]["alerts"], "name"), json!(["Earlier"]));

    let text = shown(folder, &[&alert.to_uppercase()]);
    for part in [
        "HIGH Relay\n",
        "alice from 192.0.2.7:4711, session",
        "198.51.100.9:443",
        "/tmp/loot",
        "ALERT HIGH Earlier",
    ] {
        assert!(text.contains(part), "{part} in {text}");
    }
    assert!(["hunter2", "of-another-login", "\x1b"].iter().all(|it| !text.contains(it)), "{text}");
    assert!(
        !whole.to_string().contains("hunter2")
            && shown(folder, &[&alert, "--redact=none"]).contains("hunter2")
    );
}

fn a_line_of_text_names_the_person(_: &Path) {
    let (mut event, mut line) =
        (events().into_iter().rfind(|it| it.kind == Kind::Connect).unwrap(), Vec::new());
    TextWriter::new(false).event(&mut line, &event);
    let actor = std::rc::Rc::make_mut(&mut event.actor);
    (actor.context.uid, actor.user) = (0, Some("root".into()));
    TextWriter::new(false).event(&mut line, &event);
    let text = String::from_utf8(line).unwrap();
    assert!(
        text.contains(" alice@192.0.2.7 nc[200]")
            && text.contains(" alice@192.0.2.7 as root nc[200]"),
        "{text}"
    );
}

fn bad_input_is_named(folder: &Path) {
    let [alert, _] = record(folder);
    let whole = fs::read(folder.join("events.jsonl.2.gz")).unwrap();
    fs::write(folder.join("cut.gz"), &whole[..whole.len() / 2]).unwrap();
    for (args, code, mention) in [
        (&["12", "events.jsonl"][..], 2, "32 hexadecimal digits"),
        (&[&"0".repeat(32), "events.jsonl"], 1, "no line has the id"),
        (&[&alert, "missing"], 2, "missing: cannot read it"),
        (&[&alert, "events.jsonl", "cut.gz"], 2, "cut.gz: cannot read it"),
    ] {
        let output = show(folder, args);
        assert!(
            output.status.code() == Some(code)
                && String::from_utf8_lossy(&output.stderr).contains(mention),
            "{output:?}"
        );
    }
}

fn a_page_has_arguments_as_text(folder: &Path) {
    shown(folder, &[&record(folder)[0], "--html=page.html"]);
    let page = fs::read_to_string(folder.join("page.html")).unwrap();
    assert!(
        page.contains("&lt;script&gt;")
            && ["<script", "<img", "hunter2"].iter().all(|it| !page.contains(it))
    );
}

fn a_browser_runs_nothing_of_a_page(folder: &Path) {
    a_page_has_arguments_as_text(folder);
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --user-data-dir=profile --dump-dom";
    let mut browser = Command::new("chromium");
    browser
        .args(flags.split_whitespace())
        .args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    let output = browser.arg(folder.join("page.html")).current_dir(folder).output().unwrap();
    let document = String::from_utf8(output.stdout).unwrap();
    assert!(
        document.contains("<title>HIGH Relay</title>") && !document.contains("<img"),
        "{document}"
    );
    assert_eq!(document.matches("<tr").count(), 58);
}

fn main() {
    macro_rules! trial {
        ($test:ident) => {
            Trial::test(stringify!($test), || Ok(tempfile::tempdir().map(|it| $test(it.path()))?))
        };
    }
    let has_browser = Command::new("chromium").arg("--version").output().is_ok();
    let trials = vec![
        trial!(a_story_has_the_login_the_tree_and_only_its_sessions_lines),
        trial!(a_line_of_text_names_the_person),
        trial!(bad_input_is_named),
        trial!(a_page_has_arguments_as_text),
        trial!(a_browser_runs_nothing_of_a_page).with_ignored_flag(!has_browser),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
