//! The settings of `agent run`. One struct holds the flags and the config file's keys, so that
//! each flag has its key.

mod values;

use std::path::{Path, PathBuf};
use std::time::Duration;

use agent_common::kind::{Kind, Kinds};
use serde::Deserialize;

use self::values::{
    Count, EventName, RingSize, comma_list, default_events, events_help, list, parsed,
};
pub use self::values::{FoldWindow, Interval};
use crate::allowlist::{Allowlist, CommandLine, Executable};
use crate::containers::{self, KubeletUrl, Root};
use crate::lookup::Digests;
use crate::pattern::Pattern;
use crate::redact::Redaction;
use crate::sink::{Destination, Format};
use crate::{policy, rules, text_file, yaml};

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1024 * 1024;
const DEFAULT_STATE_DIR: &str = "/run/agent";
const DEFAULT_ROOTKIT_INTERVAL: Duration = Duration::from_secs(15 * 60);
const DEFAULT_RING_BYTES: u32 = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] text_file::Error),
    #[error("{place}: {cause}; correct or remove that line")]
    Invalid { place: String, cause: String },
    #[error("{}:{}: {}; {}", path.display(), error.line, error.cause, error.fix)]
    Yaml { path: PathBuf, error: yaml::Error },
    #[error("{}: config version {found} is not one that this agent reads; use version {FORMAT_VERSION}, or upgrade the agent", path.display())]
    Version { path: PathBuf, found: u32 },
}

#[derive(Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    #[arg(skip)]
    #[serde(deserialize_with = "parsed")]
    version: Option<Count>,

    #[arg(long, value_name = "KIND,...", value_delimiter = ',', help = events_help())]
    #[serde(deserialize_with = "comma_list")]
    events: Vec<EventName>,

    /// A Sigma rule file, or a folder of them. Repeat it for several. Changes apply at once
    #[arg(long, value_name = "PATH")]
    #[serde(deserialize_with = "list")]
    rules: Vec<PathBuf>,

    /// Leave the built-in rules out
    #[arg(long)]
    #[serde(alias = "no_builtin_rules")]
    no_builtin_rules: bool,

    /// Turn off the rule with this id, name or title
    #[arg(long, value_name = "RULE")]
    #[serde(alias = "disable_rule", deserialize_with = "list")]
    disable_rule: Vec<String>,

    /// Kill the process that fires the rule with this id, name or title
    #[arg(long, value_name = "RULE")]
    #[serde(deserialize_with = "list")]
    kill: Vec<String>,

    /// Fold repeats of an alert within this time into a count, or `off` [default: 60s]
    #[arg(long, value_name = "TIME")]
    #[serde(deserialize_with = "parsed")]
    fold: Option<FoldWindow>,

    /// A policy file, or a folder of them. Repeat it for several. Changes apply at once, and policies stay in force until `agent unload`
    #[arg(long, value_name = "PATH")]
    #[serde(deserialize_with = "list")]
    policy: Vec<PathBuf>,

    /// Load policies without the parts that can't be honoured, and only warn of those
    #[arg(long)]
    #[serde(alias = "accept_partial")]
    accept_partial: bool,

    /// Start even where policies can't deny or can't be pinned, and audit what they can't deny
    #[arg(long)]
    degrade: bool,

    /// Hide parts of arguments from every sink: `secrets` for the usual ones, or a regular expression
    #[arg(long, value_name = "WHAT", allow_hyphen_values = true)]
    #[serde(deserialize_with = "list")]
    redact: Vec<Redaction>,

    /// Where events go: `stdout` or `file:PATH`. Repeat it for several [default: stdout]
    #[arg(long, value_name = "SINK")]
    #[serde(deserialize_with = "list")]
    output: Vec<Destination>,

    /// How events are written [default: text on a terminal, else json]
    #[arg(long)]
    format: Option<Format>,

    /// The folder for this instance's socket and lock [default: /run/agent]
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "state_dir")]
    state_dir: Option<PathBuf>,

    /// The size of the kernel's event buffer, a power of two [default: 8M]
    #[arg(long, value_name = "SIZE")]
    #[serde(alias = "ring_size", deserialize_with = "parsed")]
    ring_size: Option<RingSize>,

    /// Report opens only of paths that match, such as '/etc/shadow' or '**/.ssh/**'. Turns file_open on
    #[arg(long, value_name = "PATTERN")]
    #[serde(alias = "watch_open", deserialize_with = "list")]
    watch_open: Vec<Pattern>,

    /// Report writes only to paths that match. Turns file_write on
    #[arg(long, value_name = "PATTERN")]
    #[serde(alias = "watch_write", deserialize_with = "list")]
    watch_write: Vec<Pattern>,

    /// Report nothing of processes that run this executable
    #[arg(long, value_name = "PATH")]
    #[serde(alias = "allow_exe", deserialize_with = "list")]
    allow_exe: Vec<Executable>,

    /// Report nothing of processes with exactly this command line, quoted as in a shell
    #[arg(long, value_name = "LINE")]
    #[serde(alias = "allow_command", deserialize_with = "list")]
    allow_command: Vec<CommandLine>,

    /// The most events a second from one process, apart from execs and their like [default: no limit until the ring is half full]
    #[arg(long, value_name = "EVENTS")]
    #[serde(alias = "rate_limit", deserialize_with = "parsed")]
    rate_limit: Option<Count>,

    /// The digests of programs and modules; md5 adds to sha256 [default: sha256]
    #[arg(long)]
    hash: Option<Digests>,

    /// The time between rootkit checks [default: 15m]
    #[arg(long, value_name = "TIME")]
    #[serde(alias = "rootkit_interval", deserialize_with = "parsed")]
    rootkit_interval: Option<Interval>,

    /// Where docker, containerd, cri-o or podman keeps its state, in place of its usual folder
    #[arg(long, value_name = "RUNTIME=DIR")]
    #[serde(alias = "runtime_root", deserialize_with = "list")]
    runtime_root: Vec<Root>,

    /// A CRI socket to ask for pod labels, or `none` [default: those of containerd, k3s, CRI-O and cri-dockerd]
    #[arg(long, value_name = "PATH")]
    #[serde(alias = "cri_socket", deserialize_with = "list")]
    cri_socket: Vec<PathBuf>,

    /// The kubelet's read-only port, to ask for pod labels, as in http://127.0.0.1:10255
    #[arg(long, value_name = "URL")]
    #[serde(alias = "kubelet_url", deserialize_with = "parsed")]
    kubelet_url: Option<KubeletUrl>,

    /// A downward-API volume with the `namespace`, `name` and `labels` of the agent's own pod
    #[arg(long, value_name = "DIR")]
    #[serde(alias = "pod_info")]
    pod_info: Option<PathBuf>,

    /// Also print debug messages, from the kernel programs too
    #[arg(long)]
    verbose: bool,
}

#[derive(Debug, PartialEq)]
pub struct Config {
    pub events: Kinds,
    pub rules: rules::Options,
    pub policies: policy::Options,
    pub degrade: bool,
    pub fold_window: Duration,
    pub redactions: Vec<Redaction>,
    pub outputs: Vec<Destination>,
    pub format: Option<Format>,
    pub state_dir: PathBuf,
    pub ring_bytes: u32,
    pub watch_open: Vec<Pattern>,
    pub watch_write: Vec<Pattern>,
    pub allowlist: Allowlist,
    pub rate_limit: Option<u32>,
    pub digests: Digests,
    pub rootkit_interval: Duration,
    pub containers: containers::Options,
    pub verbose: bool,
}

impl Options {
    pub fn with_state_dir(state_dir: Option<PathBuf>) -> Self {
        Self { state_dir, ..Self::default() }
    }

    pub fn with_rules(
        rules: Vec<PathBuf>,
        no_builtin_rules: bool,
        disable_rule: Vec<String>,
    ) -> Self {
        Self { rules, no_builtin_rules, disable_rule, ..Self::default() }
    }

    /// Fills in what these flags leave open from the config file, then from the defaults.
    pub fn resolve(self, file: Option<&Path>) -> Result<Config, Error> {
        let file = match file {
            Some(path) => Self::parse(&text_file::read(path, MAX_FILE_BYTES)?, path)?,
            None => Self::default(),
        };
        let events = first_filled([self.events, file.events]);
        let mut outputs = Vec::new();
        for output in first_filled([self.output, file.output]).unwrap_or(vec![Destination::Stdout])
        {
            if !outputs.contains(&output) {
                outputs.push(output);
            }
        }
        let watch_open = first_filled([self.watch_open, file.watch_open]).unwrap_or_default();
        let watch_write = first_filled([self.watch_write, file.watch_write]).unwrap_or_default();
        let watched = [(Kind::FileOpen, &watch_open), (Kind::FileWrite, &watch_write)];
        let implied = watched
            .iter()
            .filter(|(_, patterns)| !patterns.is_empty())
            .map(|&(kind, _)| kind)
            .collect();
        let named = events.unwrap_or(vec![EventName(default_events())]);
        let digests = self.hash.or(file.hash).unwrap_or_default();
        Ok(Config {
            rules: rules::Options {
                paths: first_filled([self.rules, file.rules]).unwrap_or_default(),
                without_builtin: self.no_builtin_rules || file.no_builtin_rules,
                disabled: first_filled([self.disable_rule, file.disable_rule]).unwrap_or_default(),
                kill: first_filled([self.kill, file.kill]).unwrap_or_default(),
                digests,
            },
            policies: policy::Options {
                paths: first_filled([self.policy, file.policy]).unwrap_or_default(),
                accept_partial: self.accept_partial || file.accept_partial,
            },
            degrade: self.degrade || file.degrade,
            fold_window: self
                .fold
                .or(file.fold)
                .map_or(rules::DEFAULT_FOLD_WINDOW, |window| window.0),
            // A flag must not uncover what the file hides.
            redactions: [self.redact, file.redact].concat(),
            events: named.iter().fold(implied, |events: Kinds, name| events.union(name.0)),
            watch_open,
            watch_write,
            allowlist: Allowlist::new(
                first_filled([self.allow_exe, file.allow_exe]).unwrap_or_default(),
                first_filled([self.allow_command, file.allow_command]).unwrap_or_default(),
            ),
            rate_limit: self.rate_limit.or(file.rate_limit).map(|limit| limit.0),
            digests,
            rootkit_interval: self
                .rootkit_interval
                .or(file.rootkit_interval)
                .map_or(DEFAULT_ROOTKIT_INTERVAL, |interval| interval.0),
            outputs,
            format: self.format.or(file.format),
            state_dir: self.state_dir.or(file.state_dir).unwrap_or(DEFAULT_STATE_DIR.into()),
            ring_bytes: self.ring_size.or(file.ring_size).map_or(DEFAULT_RING_BYTES, |size| size.0),
            containers: containers::Options {
                roots: first_filled([self.runtime_root, file.runtime_root]).unwrap_or_default(),
                cri_sockets: first_filled([self.cri_socket, file.cri_socket]).unwrap_or_default(),
                kubelet: self.kubelet_url.or(file.kubelet_url),
                pod_info: self.pod_info.or(file.pod_info),
            }
            .with_defaults(),
            verbose: self.verbose || file.verbose,
        })
    }

    fn parse(text: &str, path: &Path) -> Result<Self, Error> {
        // For its limits.
        yaml::documents(text).map_err(|error| Error::Yaml { path: path.into(), error })?;
        let text = &as_one_document(text);
        let parsed: Option<Self> = serde_saphyr::from_str(text).map_err(|error| {
            let place = match error.location() {
                Some(location) => format!("{}:{}", path.display(), location.line()),
                None => path.display().to_string(),
            };
            let cause =
                error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
            let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
            Error::Invalid { place, cause: cause.replace("unknown field", "unknown key") }
        })?;
        let options = parsed.unwrap_or_default();
        match options.version.map(|version| version.0) {
            None | Some(FORMAT_VERSION) => Ok(options),
            Some(found) => Err(Error::Version { path: path.into(), found }),
        }
    }
}

/// Takes out the marks between documents, so that their keys add up and keep their lines.
fn as_one_document(text: &str) -> String {
    let is_mark = |line: &str| {
        ["---", "..."].contains(&line.split('#').next().unwrap_or_default().trim_end())
    };
    text.lines().flat_map(|line| [if is_mark(line) { "" } else { line }, "\n"]).collect()
}

fn first_filled<T>(lists: [Vec<T>; 2]) -> Option<Vec<T>> {
    lists.into_iter().find(|list| !list.is_empty())
}

#[cfg(test)]
mod tests {
    use super::*;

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
            events: Kinds::of(&[Kind::Exec, Kind::Connect, Kind::ModuleLoad, Kind::FileOpen]),
            rules: rules::Options {
                paths: vec!["/etc/agent/rules".into()],
                without_builtin: false,
                disabled: vec!["bpf-program-from-temporary-folder".into()],
                kill: vec!["reverse-shell".into()],
                digests: Digests::Md5,
            },
            policies: policy::Options {
                paths: vec!["/etc/agent/policies".into()],
                accept_partial: false,
            },
            degrade: false,
            fold_window: Duration::from_secs(30),
            redactions: vec!["secrets".parse().unwrap()],
            outputs: vec![Destination::Stdout, Destination::File("/var/log/agent.jsonl".into())],
            format: Some(Format::Json),
            state_dir: "/run/agent".into(),
            ring_bytes: 16 << 20,
            watch_open: vec!["/etc/shadow".parse().unwrap(), "**/.ssh/**".parse().unwrap()],
            watch_write: Vec::new(),
            allowlist: Allowlist::new(
                vec!["/usr/bin/node_exporter".parse().unwrap()],
                vec!["sleep 1".parse().unwrap()],
            ),
            rate_limit: Some(5000),
            digests: Digests::Md5,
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
    fn flags_win_over_keys() {
        let flags =
            Options { events: vec![EventName(Kinds::of(&[Kind::Bind]))], ..Options::default() };
        let config =
            resolve(flags, "events: exec, exit\nring-size: 65536\noutput: file:/a,b").unwrap();
        assert_eq!(config.events, Kinds::of(&[Kind::Bind]));
        assert_eq!(config.ring_bytes, 65536);
        assert_eq!(config.outputs, [Destination::File("/a,b".into())]);
    }

    #[test]
    fn errors_name_the_file_the_line_and_the_choices() {
        for (text, start, mention) in [
            ("format: json\nevnts: [exec]\n", "agent.yaml:2: unknown key `evnts`", "events"),
            ("events:\n  - exec\n  - conect\n", "agent.yaml:3: unknown event `conect`", "connect"),
            ("\nring-size: 3M\n", "agent.yaml:2: bad ring size `3M`", "power of two"),
            ("events: []\n", "agent.yaml:1: the list is empty", "at least one"),
            ("output: kafka://a\n", "agent.yaml:1: unknown output", "file:PATH"),
            ("format: json\nformat: text\n", "agent.yaml:2: duplicate", "format"),
            ("version: 2\n", "agent.yaml: config version 2", "upgrade"),
        ] {
            let error = error_of(text);
            assert!(error.starts_with(start) && error.contains(mention), "{error}");
            assert!(!error.contains('\n'), "{error}");
        }
    }
}
