use std::path::PathBuf;
use std::time::Duration;

use super::{assert_refused, lines, only};
use crate::model::{Action, Mode, Target};
use crate::{Options, load, parse};

pub fn object(target: &str, policy: &str) -> String {
    format!(
        "apiVersion: crd.varmor.org/v1beta1\nkind: VarmorPolicy\nmetadata: {{name: p, namespace: n}}\n\
         spec:\n  target: {target}\n  policy: {{enforcer: BPF, {policy}}}\n"
    )
}

pub fn enhanced(settings: &str) -> String {
    let policy = format!("mode: EnhanceProtect, enhanceProtect: {{privileged: true, {settings}}}");
    object("{kind: Pod, name: a}", &policy)
}

fn raw(rules: &str) -> Vec<String> {
    lines(&only(&enhanced(&format!("bpfRawRules: {{{rules}}}"))).rules)
}

#[test]
fn patterns_keep_their_meaning() {
    let cases: &[(&str, &[&str], &[&str])] = &[
        ("**ping", &["/ping", "/bin/arping"], &["/ping/a"]),
        ("/proc**", &["/proc", "/procs", "/proc/1/a"], &["/a/proc"]),
        ("/a/**/b", &["/a/b", "/a/x/y/b"], &["/a/xb"]),
        ("/a**b", &["/ab", "/ax/y/zb"], &["/a/b/c"]),
        ("*.log", &["/a/b.log"], &["/a.log/b"]),
        ("shadow", &["/etc/shadow"], &["/etc/gshadow"]),
        ("/a[1]?", &["/a[1]?"], &["/a1x"]),
        ("/etc/", &["/etc/a/b"], &["/etcd"]),
        ("**", &["/a/b"], &[]),
    ];
    for (pattern, matching, others) in cases {
        let rule =
            format!("bpfRawRules: {{processes: [{{pattern: '{pattern}', permissions: [x]}}]}}");
        let rules = only(&enhanced(&rule)).rules;
        let matches = |it: &&str| {
            rules.iter().any(
                |rule| matches!(&rule.target, Target::Exec { path } if path.matches(it.as_bytes())),
            )
        };
        assert!(matching.iter().all(matches) && !others.iter().any(matches), "{pattern}");
    }
}

#[test]
fn raw_rules_are_translated() {
    assert_eq!(
        raw("files: [{pattern: '**/a.sock', permissions: [all], qualifiers: [audit]}]"),
        ["audit exec **/a.sock", "audit unix **/a.sock", "audit file **/a.sock [Read, Write]"]
    );
    assert_eq!(
        raw(
            "network: {sockets: [{domains: [all], protocols: [icmp], qualifiers: [audit, deny]}], \
             egress: {toPods: [], toDestinations: [{ip: localhost, ports: [{port: 1, endPort: 3}]}]}}"
        ),
        ["deny socket [] [] [1, 58]", "deny to [127.0.0.1/32, ::1/128] [1..=3] []"]
    );
    assert_eq!(
        raw("ptrace: {permissions: [traceby], strictMode: true}"),
        ["deny Ptrace { access: [TracedBy], is_strict: true }"]
    );
    assert_eq!(
        raw("mounts: [{sourcePattern: '**', fstype: none, flags: [R, make-rslave, remount, w]}, \
             {sourcePattern: /a/**, fstype: '*', flags: [umount]}]"),
        [
            "deny mount [Bind, Remount, Propagate] [] any +0 -0",
            "deny mount [Bind, Remount] [] any +0 -1",
            "deny mount [Unmount] [] /a/** +0 -0",
        ]
    );
}

#[test]
fn settings_are_translated() {
    let policy = only(&enhanced(
        "allowViolations: true, attackProtectionRules: [{rules: [disable-curl], targets: [/x]}]",
    ));
    assert_eq!((&*policy.name, policy.action), ("n/p", Action::Audit));
    assert_eq!(lines(&policy.rules), ["audit exec **/curl for /x"]);
    let policy = only(&object(
        "{kind: Pod, name: a}",
        "mode: BehaviorModeling, modelingOptions: {duration: 2}",
    ));
    assert_eq!(
        (policy.mode, policy.duration),
        (Mode::BehaviorModeling, Some(Duration::from_secs(120)))
    );
    let loaded = parse(&format!("apiVersion: v1\nkind: Namespace\n---\n{}", enhanced("")), false);
    assert_eq!(
        (loaded.content.len(), loaded.errors().count(), loaded.diagnostics.len()),
        (1, 0, 1)
    );
}

#[test]
fn what_cannot_be_honoured_is_named() {
    for (text, part, rules) in [
        (enhanced("syscallRawRules: [{names: [x]}]"), "`syscallRawRules`", 0),
        (enhanced("bpfRawRules: {network: {egress: {toPods: [{}]}}}"), "`toPods`", 0),
        (
            enhanced("bpfRawRules: {mounts: [{sourcePattern: /a, fstype: '*', flags: [B]}]}"),
            "`/a`",
            1,
        ),
        (enhanced("bpfRawRules: {network: {egresses: [{ip: unspecified}]}}"), "`unspecified`", 1),
        (object("{kind: Pod, name: a}", "mode: DefenseInDepth"), "DefenseInDepth", 0),
    ] {
        assert_refused(&text, part);
        let accepted = parse(&text, true);
        assert!(
            matches!(&accepted.diagnostics[..], [it] if !it.is_error && it.text.contains(part))
        );
        assert_eq!(accepted.content[0].rules.len(), rules);
    }
}

#[test]
fn mistakes_are_errors() {
    for target in
        ["{kind: Pod}", "{kind: Pod, selector: {}}", "{kind: Pod, selector: {matchLabels: }}"]
    {
        assert_refused(&object(target, "mode: AlwaysAllow"), "needs either");
    }
    assert_refused(&enhanced("hardeningRules: [disallow-umont]"), "`disallow-umount`?");
    assert_refused(&enhanced("hardeningRule: [disallow-umount]"), "`hardeningRules`?");
    assert_refused(&enhanced("").replace("namespace", "namspace"), "`namespace`?");
    assert_refused(&enhanced("").replace("VarmorPolicy", "VarmorPolcy"), "`VarmorPolicy`?");
    assert_refused(&enhanced("bpfRawRules: {network: {egresses: [{}]}}"), "`ip` is missing");
}

#[test]
fn varmors_own_files_load() {
    let Some(data) = std::env::var_os("AGENT_TEST_DATA") else { return };
    let paths = vec![PathBuf::from(data).join("varmor")];
    let strict = load(&Options { paths: paths.clone(), ..Options::default() });
    let parts: Vec<_> = strict.errors().filter_map(|it| it.text.split('`').nth(1)).collect();
    assert_eq!(
        parts,
        ["block-access-to-kube-apiserver", "ingress-nightmare-mitigation", "toServices"]
    );
    assert_eq!(strict.content.len(), 5);
    let loaded = load(&Options { paths, accept_partial: true, has_cluster: false });
    assert_eq!((loaded.content.len(), loaded.errors().count()), (6, 0));
    let rules: Vec<_> = loaded.content.iter().flat_map(|policy| lines(&policy.rules)).collect();
    for rule in [
        "deny file /ttt/**/a [Read, Write, Append]",
        "deny to [172.0.0.0/11] [] []",
        "deny to [169.254.169.254/32] [80..=80] []",
        "deny exec **/*ping",
        "audit to [192.168.1.0/24] [80..=8080] []",
    ] {
        assert!(rules.iter().any(|it| it == rule), "{rule}");
    }
}
