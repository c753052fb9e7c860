//! Copies, capabilities, violations, and what a reload may have weakened.

use serde_json::json;

use super::*;

#[test]
fn a_copy_raises_its_originals_alerts_and_gets_none_of_its_exceptions() {
    let copy = json!({"process.executable": "/tmp/a", "process.copy_of": "/usr/bin/nc"});
    let rules = rule("image", "exec", "{Image|endswith: [/nc, '/python3.*', .sh]}")
        + &rule("original", "exec", "{OriginalFileName: [nc, socat]}")
        + &rule("resolved", "exec", "{process.executable|endswith: /ncat}")
        + &rule("unless", "exec", "{Image|neq: /usr/bin/nc}");
    assert_eq!(fired(&rules, copy), ["image", "original", "unless"]);
    assert_eq!(Vec::from_iter(valid(&rules).needs.programs), ["nc", "python3.*", "socat"]);
}

#[test]
fn capabilities_have_their_names() {
    let rules = rule("a", "exec", "{process.capabilities: CAP_SYS_ADMIN}");
    assert_eq!(fired(&rules, json!({"process.cap_effective": "200001"})), ["a"]);
    assert_eq!(fired(&rules, json!({"process.capabilities": ["cap_sys_admin"]})), ["a"]);
    assert!(fired(&rules, json!({"process.cap_effective": "a80425fb"})).is_empty());
}

#[test]
fn a_violation_reaches_only_the_rules_that_ask_for_it() {
    let any = |name, selection| rule(name, "x", selection).replace("category: x", "service: agent");
    let rules = rule("own", "violation", "{event.action: file_open, file.path: /etc/shadow}")
        + &rule("opens", "file_open", "{file.path: /etc/shadow}")
        + &any("any", "{file.path: /etc/shadow}")
        + &any("denied", "{policy.action: deny}");
    let denial = json!({"event.action": "file_open", "file.path": "/etc/shadow", "policy.name": "web", "policy.action": "deny"});
    assert_eq!(fired(&rules, denial), ["own", "denied"]);
}

#[test]
fn only_a_new_rule_is_no_weakening() {
    let [a, b] = ["a", "b"].map(|name| rule(name, "exec", "{Image: /a}"));
    let filter =
        "---\ntitle: f\nfilter: {rules: [a], selection: {User: x}, condition: not selection}\n";
    let earlier = valid(&a);
    for (text, expected) in [
        (format!("# moved\n{b}{a}description: reworded\n"), &[][..]),
        (b, &["rule a removed"]),
        (a.replace("/a}", "/b}"), &["rule a changed"]),
        (format!("{a}level: low\n"), &["rule a changed"]),
        (format!("{a}{filter}"), &["filter f added or changed"]),
        (format!("{a}---\nvars: {{agent_debuggers: [/x]}}\n"), &["list agent_debuggers changed"]),
    ] {
        assert_eq!(valid(&text).weaker_than(&earlier), expected);
    }
}
