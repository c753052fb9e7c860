use std::collections::HashSet;
use std::fs;

use super::{assert_refused, lines, only};
use crate::reader::Reader;
use crate::selector::Selector;
use crate::{Options, builtin, load_visiting, parse};

const HEAD: &str = "policy: p\nselect: containers\nprivileged: true\n";

#[test]
fn every_kind_of_rule_is_read() {
    let policy = only(&format!(
        "{HEAD}builtin: [{{rule: Disable_Write_Etc, executable: /bin/x, action: audit}}]
files: [/a, {{path: [/b, /c], access: append, name: logs}}]
exec: ['**/curl']
sockets: [{{families: inet, types: raw, protocols: [tcp, 47]}}]
network: [{{cidr: [10.1.2.3/8, '::1'], ports: [25, 80-90], protocols: udp, operations: [bind, connect]}}]
unix: [/run/s, {{abstract: '@x*'}}]
capabilities: [net-raw, {{names: [CAP_SYS_ADMIN, bpf]}}]
ptrace: [{{access: read-by, strict: true}}]
mounts: [{{operations: remount, type: proc, target: /mnt/**, flags: [rw, nosuid]}}]
features: [splice]"
    ));
    let expected = [
        "audit file /etc/** [Write] for /bin/x",
        "deny file /a [Read, Write]",
        "deny file /b [Append]",
        "deny file /c [Append]",
        "deny exec **/curl",
        "deny socket [2] [3] [6, 47]",
        "deny to [10.0.0.0/8, ::1/128] [25..=25, 80..=90] [Udp]",
        "deny bind [10.0.0.0/8, ::1/128] [25..=25, 80..=90] [Udp]",
        "deny unix /run/s",
        "deny UnixName { name: \"x*\" }",
        "deny Capabilities([13])",
        "deny Capabilities([21, 39])",
        "deny Ptrace { access: [ReadBy], is_strict: true }",
        "deny mount [Remount] [\"proc\"] /mnt/** +2 -1",
        "deny Feature(Splice)",
    ];
    assert_eq!(lines(&policy.rules), expected);
    let names = [0, 1, 2, 5].map(|at| &policy.rules[at].name);
    assert_eq!(names, ["disable-write-etc", "files: /a", "logs", "sockets: inet raw tcp 47"]);
}

#[test]
fn modes_bring_their_own_rules() {
    let count = |rest: &str| only(&format!("policy: p\nselect: command\n{rest}")).rules.len();
    let default = builtin::find("runtime-default").unwrap().targets.len();
    assert_eq!(["", "mode: runtime-default"].map(count), [default; 2]);
    let others = [
        "privileged: true",
        "mode: always-allow",
        "mode: behavior-modeling\nduration: 5m",
        "mode: defense-in-depth\nallow: {exec: [/a]}",
    ];
    assert_eq!(others.map(count), [0; 4]);
    assert!(parse("policy: p\nselect: host", false).diagnostics[0].text.contains("every mount"));
}

#[test]
fn a_faulty_rule_is_an_error_with_its_line_and_a_fix() {
    for (rule, expected) in [
        ("file: [/a]", "policy.yml:4: unknown key `file`; did you mean `files`?"),
        ("builtin: [disable-shel]", "did you mean `disable-shell`?"),
        ("builtin: [block-access-to-kube-apiserver]", "--accept-partial"),
        ("files:\n- path: etc/passwd", ":5: bad path `etc/passwd`: it isn't absolute"),
        ("files: [{access: read}]", "`path` is missing"),
        ("files: [{path: /a, access: []}]", "empty value"),
        ("files: [{path: /a, executable: }]", "empty value"),
        ("network: [{cidr: 10.0.0.0/33}]", "bad cidr"),
        ("network: [0.0.0.0]", "add /0"),
        ("network: [{ports: 90-80}]", "bad ports"),
        ("network: [{port: 80}]", "did you mean `ports`?"),
        ("sockets: [{families: unix, protocols: tcp}]", "only inet"),
        ("capabilities: [CAP_NET_RWA]", "did you mean `net-raw`?"),
        ("mounts: [proc]", "must be a map"),
        ("allow: {files: [/a]}", "mode enhance-protect takes no `allow`"),
        ("action: [deny, audit]", "takes one value"),
        ("version: 2", "upgrade"),
    ] {
        assert_refused(&format!("{HEAD}{rule}"), expected);
    }
    assert_refused("# nothing", "no policy");
    assert_refused("policy: p\nselect: command\nmode: defense-in-depth", "refuse everything");
    assert_eq!(parse("policy: p q\nselect: hots\nmode: x\nexec: [a]", false).errors().count(), 3);
}

#[test]
fn a_typo_never_widens_a_selector() {
    for (select, expected) in [
        ("", "is empty"),
        ("{}", "is empty"),
        ("container", "did you mean `containers`?"),
        ("{containers: web}", "takes only `true`"),
        ("{host: false}", "takes only `true`"),
        ("{image: a, contaner: b}", "did you mean `container`?"),
        ("{image: []}", "empty value"),
        ("{container: ''}", "empty value"),
        ("{pod: {}}", "`pod` is empty"),
        ("{pod: {namespace: a, labels: }}", "names no label"),
        ("{pod: {labels: {app: }}}", "must be text"),
        ("{pod: {expressions: []}}", "is empty"),
        ("{pod: {expressions: [{key: a, operator: In}]}}", "doesn't fit"),
        ("{unit: a, image: b}", "can't be combined"),
        ("{cgroup: /}", "every process"),
        ("{cgroup: /a/*}", "no wildcards"),
        ("{cgroup: /a/..}", "no cgroup"),
        ("{unit: 'a*'}", "no unit"),
    ] {
        assert_refused(&format!("policy: p\nselect: {select}"), expected);
    }
    let select = |text| only(&format!("policy: p\nselect: {text}")).select;
    assert_eq!(
        select("{unit: [a, b.slice]}"),
        Selector::Units(vec!["a.service".into(), "b.slice".into()])
    );
    assert_eq!(select("{cgroup: /a/}"), Selector::Cgroups(vec!["/a".into()]));
}

#[test]
fn limits_are_met_exactly() {
    let paths = |count| (0..count).map(|n| format!("/{n},")).collect::<String>();
    assert_eq!(only(&format!("{HEAD}files: [{}]", paths(10_000))).rules.len(), 10_000);
    assert_refused(&format!("{HEAD}files: [{}]", paths(10_001)), "limit of 10000 rules");
    let errors = |text: String| {
        Vec::from_iter(parse(&text, false).errors().map(|it| it.text.clone())).concat()
    };
    let policies =
        |count| (0..count).map(|n| format!("---\npolicy: p{n}\nselect: command\n")).collect();
    assert_eq!(errors(policies(4000)), "");
    assert!(errors(policies(4001)).contains("limit of 4000 policies"));
    let cgroups = |count| format!("policy: p\nselect: {{cgroup: [{}]}}", paths(count));
    assert_eq!(errors(cgroups(4096)), "");
    assert!(errors(cgroups(4097)).contains("limit of 4096 cgroups"));
    assert!(errors(format!("{HEAD}---\n{HEAD}")).contains("already taken at policy.yml:1"));
}

#[test]
fn a_folder_is_loaded_and_a_symlink_in_a_path_is_pointed_out() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path().canonicalize().unwrap();
    std::os::unix::fs::symlink("/usr", root.join(".link")).unwrap();
    fs::write(root.join("a.yml"), format!("{HEAD}files: [{}/.link/**]", root.display())).unwrap();
    fs::write(root.join("b.test.yaml"), "policy: b\nselect: command").unwrap();
    let (options, mut visited) =
        (Options { paths: vec![root.clone()], ..Options::default() }, Vec::new());
    let loaded = load_visiting(&options, &mut |path| visited.push(path.to_owned()));
    assert_eq!(loaded.content.len(), 2);
    let [diagnostic] = &loaded.diagnostics[..] else { panic!("{:?}", loaded.diagnostics) };
    assert!(!diagnostic.is_error && diagnostic.text.ends_with("add /usr/**"), "{diagnostic}");
    assert!(visited.contains(&root) && visited.contains(&root.join("a.yml")));
}

#[test]
fn a_rule_for_a_folder_alone_is_pointed_out() {
    let folder = tempfile::tempdir().unwrap();
    let warnings = |rules: &str| {
        let path = folder.path().join("a.yml");
        fs::write(&path, format!("policy: p\nselect: containers\n{rules}")).unwrap();
        let options = Options { paths: vec![path], has_cluster: true, ..Options::default() };
        let loaded = load_visiting(&options, &mut |_| {});
        assert_eq!(loaded.content.len(), 1, "{:?}", loaded.diagnostics);
        Vec::from_iter(loaded.diagnostics.into_iter().map(|diagnostic| diagnostic.text))
    };
    for rules in ["files: [/usr, /usr/lib/**]", "exec: /usr"] {
        let expected = "/usr is a folder, and its rule covers nothing in it; add /usr/**";
        assert_eq!(warnings(rules), [expected], "{rules}");
    }
    assert!(warnings("files: /")[0].ends_with("add /**"));
    let sound = builtin::all().iter().map(|it| &*it.name);
    for rules in [
        "files: [/usr, /usr/**, /dev/null, /no/such]",
        "mode: defense-in-depth\nallow: {files: /usr}",
        &format!("builtin: [{}]", Vec::from_iter(sound).join(", ")),
    ] {
        assert_eq!(warnings(rules), [""; 0], "{rules}");
    }
}

#[test]
fn the_builtin_rules_are_sound() {
    let mut reader = Reader::default();
    let all = builtin::read(&mut reader);
    assert_eq!(reader.diagnostics.sorted(), []);
    let names: Vec<_> = all.iter().flat_map(builtin::Builtin::names).collect();
    assert_eq!(names.len(), HashSet::<&&str>::from_iter(&names).len());
    assert!(all.iter().all(|it| !it.targets.is_empty()));
    let rules = |name| lines(&only(&format!("{HEAD}builtin: {name}")).rules).concat();
    assert_eq!(rules("disable_cap_checkpoint_restore"), "deny Capabilities([40])");
    assert_eq!(rules("disable-cap-privileged").split(',').count(), 27);
    assert_eq!(rules("disable-inet6"), rules("disable-ipv6"));
}

#[test]
fn a_policy_is_weaker_if_it_may_allow_more() {
    let policy = |body: &str| only(&format!("policy: a\nselect: containers\n{body}"));
    let (files, listed) = ("files: [/a, /b]", "mode: defense-in-depth\nallow: {files: [/a]}");
    for (earlier, later, is_weaker) in [
        (files, "files: [/c, /b, /a]", false),
        ("action: audit\nfiles: [/a]", files, false),
        (files, "files: [/a]", true),
        (files, "action: audit\nfiles: [/a, /b]", true),
        (files, "privileged: true\nfiles: [/a, /b]", true),
        (listed, listed, false),
        (listed, "mode: defense-in-depth\nallow: {files: [/a, /b]}", true),
    ] {
        assert_eq!(
            policy(later).is_weaker_than(&policy(earlier)),
            is_weaker,
            "{earlier} to {later}"
        );
    }
}
