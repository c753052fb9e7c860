//! Sigma's standard names, and its keywords in any letter case.

use serde_json::json;

use super::*;

#[test]
fn the_letter_case_of_keywords_does_not_matter() {
    let text = "
Vars: {shells: [/sh]}
---
Title: r
Name: r
Level: HIGH
LogSource: {Product: Linux, Category: Process_Creation}
Detection:
  ALL: {image|EndsWith|Expand: '%shells%'}
  other_1: {COMMANDLINE|RE|I: ^a}
  Condition: ALL AND NOT (1 OF Other_*)
---
TITLE: f
FILTER: {RULES: ANY, s: {User: root}, CONDITION: Not s}
---
Title: c
Correlation: {Type: Event_Count, Rules: [r], Timespan: 1H, Generate: TRUE, Condition: {GTE: 1}}
";
    let fires =
        |line, user| fired(text, json!({ "Image": "/sh", "CommandLine": line, "User": user }));
    assert_eq!(fires("b", "alice"), ["r", "c"]);
    assert!(fires("A", "alice").is_empty() && fires("b", "root").is_empty());
}

#[test]
fn every_field_of_sigmas_linux_taxonomy_is_known() {
    for (category, fields) in [
        (
            "process_creation",
            "UtcTime Computer ComputerName ProcessGuid ProcessId Image FileVersion Description Product Company OriginalFileName CommandLine CurrentDirectory User LogonGuid LogonId TerminalSessionId IntegrityLevel Hashes ParentProcessGuid ParentProcessId ParentImage ParentCommandLine ParentUser",
        ),
        (
            "network_connection",
            "Protocol Initiated SourceIsIpv6 SourceIp SourceHostname SourcePort SourcePortName DestinationIsIpv6 DestinationIp DestinationHostname DestinationPort DestinationPortName",
        ),
        ("file_event", "TargetFilename CreationUtcTime"),
        ("file_delete", "TargetFilename Hashes IsExecutable Archived"),
    ] {
        for field in fields.split(' ') {
            valid(&rule("r", category, &format!("{{{field}|exists: true}}")));
        }
    }
    let on_host = rule("r", "exec", "{ComputerName: web}");
    assert_eq!(fired(&on_host, json!({ "host.name": "web" })), ["r"]);
    let over_ipv6 = rule("r", "connect", "{DestinationIsIpv6: 'true'}");
    let fires = |ip| fired(&over_ipv6, json!({ "event.action": "connect", "destination.ip": ip }));
    assert_eq!([fires("::1").len(), fires("127.0.0.1").len()], [1, 0]);
}

#[test]
fn a_field_that_only_windows_has_matches_nothing_and_says_so() {
    let either = rule("r", "exec", "[{Image: /a}, {Product: a}]");
    assert_eq!(fired(&either, json!({ "Image": "/a" })), ["r"]);
    assert!(compiled(&either).diagnostics[0].text.contains("no `Product`"));
    let only = valid(&rule("r", "exec", "{Image: /a, Company|contains: a}"));
    assert!(only.rules[0].skipped.as_ref().unwrap().contains("needs Company"));
}
