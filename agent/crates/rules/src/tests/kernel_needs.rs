//! What rules ask of the kernel.

use agent_common::kind::{Kind, Kinds};
use agent_event::watch::Watches;
use agent_testing::passes_from;
use proptest::prelude::*;
use serde_json::json;

use super::*;

#[test]
fn only_the_events_that_can_match_are_needed() {
    use Kind::*;
    for (category, selection, expected) in [
        ("network_connection", "{Initiated: 'true'}", &[Connect][..]),
        ("network_connection", "{DestinationPort: 1}", &[Connect, Accept]),
        ("network_connection", "{DestinationHostname: a}", &[Connect, Dns]),
        ("file_event", "{file.old_path: /a}", &[FileRename, FileLink]),
    ] {
        assert_eq!(
            valid(&rule("r", category, selection)).needs.kinds,
            Kinds::of(expected),
            "{selection}"
        );
    }
    let of_any =
        rule("r", "x", "{event.action: [kill, usb]}").replace("category: x", "service: agent");
    assert_eq!(valid(&of_any).needs.kinds, Kinds::of(&[Kill, Usb]));
}

#[test]
fn the_builtin_rules_let_few_opens_through() {
    let filter = Watches::default().filter(&load(&Options::default()).content.needs.paths);
    let passes =
        |path| [filter.opens, filter.write_opens].map(|start| passes_from(&filter, start, path));
    assert_eq!(passes("/etc/shadow"), [true, true]);
    assert_eq!(passes("/etc/passwd"), [false, true]);
    assert_eq!(passes("/etc/cron.d/job"), [false, true]);
    assert_eq!(passes("/usr/lib/x86_64-linux-gnu/libc.so.6"), [false, true]);
    assert!(
        passes_from(&filter, filter.removals, "/var/log/a")
            && !passes_from(&filter, filter.removals, "/tmp/a")
    );
    for usual in ["/etc/ld.so.cache", "/dev/null", "/proc/1/stat", "/tmp/a", "/var/log/app.log"] {
        assert_eq!(passes(usual), [false, false], "{usual}");
    }
}

#[test]
fn a_rule_on_every_path_is_warned_of() {
    let loaded = compiled(&rule("r", "file_open", "{file.path|endswith: .pem}"));
    assert!(
        matches!(&loaded.diagnostics[..], [it] if !it.is_error && it.text.contains("every path"))
    );
}

fn text_of(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 1..5).prop_map(|pieces| pieces.concat())
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, ..agent_testing::seeded!() })]

    #[test]
    fn the_kernel_reports_every_open_that_a_rule_matches(
        key in prop::sample::select(&["file.path", "file.path|contains", "file.path|startswith", "file.path|endswith", "file.name"][..]),
        value in text_of(&["/a", "/É", "/[b]", "a", "/", "*", "?"]),
        paths in prop::collection::vec(text_of(&["/a", "/A", "/aa", "/é", "/[b]"]), 30),
    ) {
        let set = valid(&rule("r", "file_open", &format!("{{{key}: '{value}'}}")));
        let filter = Watches::default().filter(&set.needs.paths);
        let mut detector = Detector::new(set.into(), Duration::ZERO);
        for path in paths {
            let mut alerts = Vec::new();
            detector.detect(&event_at(0, json!({ "event.action": "file_open", "file.path": path })), &mut alerts);
            prop_assert!(alerts.is_empty() || passes_from(&filter, filter.opens, &path), "{path}");
        }
    }
}
