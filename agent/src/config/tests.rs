use std::time::Duration;

use agent_common::kind::{Kind, Kinds};
use agent_sinks::{Destination, Spec};

use super::values::RingSize;
use super::*;
use crate::allowlist::Allowlist;
use crate::{containers, gate};

fn resolve(flags: Options, text: &str) -> Result<Config, String> {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("agent.yaml");
    std::fs::write(&path, text).unwrap();
    let prefix = format!("{}/", folder.path().display());
    flags.resolve(Some(&path)).map_err(|error| error.to_string().replace(&prefix, ""))
}

fn error_of(text: &str) -> String {
    resolve(Options::default(), text).unwrap_err()
}

#[test]
fn the_manuals_example_loads() {
    let manual = include_str!("../../../docs/running.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let expected = Config {
        thinned: Kinds::of(&[Kind::CredentialChange]),
        events: Kinds::of(&[Kind::Exec, Kind::Connect, Kind::ModuleLoad, Kind::FileOpen]),
        scope: Scope::Host,
        gate: gate::Options::default(),
        rules: agent_rules::Options {
            paths: vec!["/etc/agent/rules".into()],
            without_builtin: false,
            disabled: vec!["bpf-program-from-temporary-folder".into()],
            kill: vec!["reverse-shell".into()],
            respond: vec!["database-starts-shell=isolate:container".parse().unwrap()],
            digests: Digests::Md5,
        },
        policies: agent_policy::Options {
            has_cluster: false,
            paths: vec!["/etc/agent/policies".into()],
            accept_partial: false,
        },
        cluster: None,
        degrade: false,
        fold_window: Duration::from_secs(30),
        redactions: vec!["secrets".parse().unwrap()],
        outputs: vec![
            Destination::Stdout.into(),
            Destination::File("/var/log/agent.jsonl".into()).into(),
        ],
        spool_dir: "/var/lib/agent/spool".into(),
        format: Some(Format::Json),
        state_dir: "/run/agent".into(),
        ring_bytes: 16 << 20,
        watch_open: vec!["/etc/shadow".parse().unwrap(), "**/.ssh/**".parse().unwrap()],
        watch_write: Vec::new(),
        allowlist: Allowlist::new(
            vec!["/usr/bin/node_exporter".parse().unwrap()],
            vec!["sleep 1".parse().unwrap()],
        ),
        metrics: Some("127.0.0.1:9464".parse().unwrap()),
        rate_limit: Some(5000),
        digests: Digests::Md5,
        heartbeat: Duration::from_secs(30),
        rootkit_interval: Duration::from_secs(300),
        containers: containers::Options::default().with_defaults(),
        verbose: false,
    };
    assert_eq!(resolve(Options::default(), example), Ok(expected));
}

#[test]
fn an_empty_file_gives_the_defaults() {
    for text in ["", "# nothing yet\n", "---\n"] {
        assert_eq!(
            resolve(Options::default(), text).unwrap(),
            Options::default().resolve(None).unwrap()
        );
    }
}

#[test]
fn several_documents_add_up() {
    let parted = "---\r\nevents: [exec]\r\n--- # more\r\nfold: off\r\n...\r\n---\r\n";
    let config = resolve(Options::default(), parted).unwrap();
    assert_eq!((config.events, config.fold_window), (Kinds::of(&[Kind::Exec]), Duration::ZERO));
    assert!(error_of("fold: 1s\n---\nfold: 2s").starts_with("agent.yaml:3: duplicate"));
    assert!(error_of(&format!("events: {}", "[".repeat(40))).starts_with("agent.yaml:1: "));
}

#[test]
fn the_letter_case_of_keys_and_keywords_does_not_matter() {
    let text = "format: json\nhash: md5\nevents: [default, file_open]\nfold: off\nscope: pod\nredact: none\n\
                gate-default: deny\non-access-action: audit\ncri-socket: none\ndegrade: true\ngate-timeout: 2s\n";
    let expected = resolve(Options::default(), text).unwrap();
    assert_eq!(expected.redactions, []);
    assert_eq!(resolve(Options::default(), &text.to_uppercase()), Ok(expected));
    assert!(error_of("Format: xml").contains("`xml`, expected one of "));
}

#[test]
fn flags_win_over_keys() {
    let flags = Options { events: vec![EventName(Kinds::of(&[Kind::Bind]))], ..Options::default() };
    let config = resolve(flags, "events: exec, exit\nring-size: 65536\noutput: file:/a,b").unwrap();
    assert_eq!(config.events, Kinds::of(&[Kind::Bind]));
    assert_eq!(config.ring_bytes, 65536);
    assert_eq!(config.outputs, [Destination::File("/a,b".into()).into()]);
}

#[test]
fn errors_name_the_file_the_line_and_the_choices() {
    for (text, start, mention) in [
        ("format: json\nevnts: [exec]\n", "agent.yaml:2: unknown key `evnts`", "mean `events`?"),
        ("ring_sise: 1M\n", "agent.yaml:1: unknown key `ring_sise`", "mean `ring-size`?"),
        ("select: host\n", "agent.yaml:1: unknown key `select`; the keys", "run --help"),
        ("events:\n  - exec\n  - conect\n", "agent.yaml:3: unknown event `conect`", "connect"),
        ("\nring-size: 3M\n", "agent.yaml:2: bad ring size `3M`", "power of two"),
        ("events: []\n", "agent.yaml:1: the list is empty", "at least one"),
        ("output: ftp://a\n", "agent.yaml:1: unknown output", "file:PATH"),
        ("format: json\nformat: text\n", "agent.yaml:2: duplicate", "format"),
        ("version: 2\n", "agent.yaml: config version 2", "upgrade"),
    ] {
        let error = error_of(text);
        assert!(error.starts_with(start) && error.contains(mention), "{error}");
        assert!(!error.contains('\n'), "{error}");
    }
}

#[test]
fn the_manuals_mappings_load_and_equal_their_flags() {
    let manual = include_str!("../../../docs/outputs.md");
    let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
    let flags = manual.split("--output '").skip(1).map(|rest| rest.split('\'').next().unwrap());
    let flags: Vec<Spec> = flags.map(|flag| flag.parse().unwrap()).collect();
    let outputs = resolve(Options::default(), example).unwrap().outputs;
    assert!(outputs.len() > 2 && outputs.iter().all(|it| flags.contains(it)), "{outputs:#?}");
}

#[test]
fn sinks_are_distinct_and_only_events_that_one_takes_are_reported() {
    let events = |text: &str| resolve(Options::default(), text).map(|config| config.events);
    assert_eq!(
        events(
            "events: [exec, bind, exit]\noutput: [events=exec stdout, 'events=bind,dns file:x']"
        ),
        Ok(Kinds::of(&[Kind::Exec, Kind::Bind, Kind::Listen]))
    );
    assert_eq!(resolve(Options::default(), "output: [stdout, stdout]").unwrap().outputs.len(), 1);
    assert!(events("output: [file:x, name=b file:x]").unwrap_err().contains("keep one"));
    assert!(events("output: [http://h, alerts=high http://h]").unwrap_err().contains("`name`"));
}

#[test]
fn a_bad_sink_has_its_line_and_no_secret() {
    let error = error_of("\noutput:\n  - 'https://me:hunter2@h/'\n");
    assert!(error.contains(":3: ") && error.contains("no credentials"), "{error}");
    assert!(!error.contains("hunter2"), "{error}");
}

#[test]
fn the_ring_grows_with_the_machine() {
    let mebibytes = [0, 16, 17, 96, 512].map(|cpus| RingSize::for_cpus(cpus).0 >> 20);
    assert_eq!(mebibytes, [8, 8, 16, 64, 64]);
}

#[test]
fn a_kubeconfig_turns_on_all_that_kubernetes_does() {
    for line in ["kubernetes: true", "kubeconfig: /etc/kubeconfig"] {
        let config = resolve(Options::default(), &format!("node: one\n{line}\n")).unwrap();
        assert_eq!(config.cluster.unwrap().node, "one");
        assert!(config.policies.has_cluster && config.gate.are_paths_of_others, "{line}");
    }
}
