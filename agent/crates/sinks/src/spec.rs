//! Reads a sink's settings, and checks them against its destination and each other.

use std::path::PathBuf;

use agent_base::messages::printable;
use agent_base::values::{Count, size_in_bytes};
use agent_common::kind::Kinds;
use agent_event::{EventName, LEVELS, Level};

use crate::destination::{Destination, Protocol, Remote, SyslogSocket};
use crate::network::http::Api;
use crate::network::settings::{FACILITIES, Framing, Mechanism, Settings};
use crate::network::{Login, Secret, TlsFiles};
use crate::rotation::Rotation;

const DEFAULT_KEEP: u32 = 5;
const MAX_KEEP: u32 = 1000;
const MIN_ROTATE_BYTES: u64 = 64 << 10;
const DEFAULT_SPOOL_BYTES: u64 = 256 << 20;
const MIN_SPOOL_BYTES: u64 = 1 << 20;
/// With its header, a message then fits in the 8,096 bytes that rsyslog takes by default.
const SYSLOG_LINE_BYTES: u64 = 7900;
/// Under the megabyte that Kafka and nginx take by default.
const OTHER_LINE_BYTES: u64 = 900 << 10;
/// Under the 256 KB that Loki takes by default.
const LOKI_LINE_BYTES: u64 = 250 << 10;
const MIN_LINE_BYTES: u64 = 1 << 10;
const DAEMON_FACILITY: u8 = 3;

/// How lines are rendered.
#[expect(missing_docs, reason = "clap would print a variant's documentation in `--help`")]
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Text,
    Json,
}

/// A sink's destination and settings.
#[derive(Clone, Debug, PartialEq)]
pub struct Spec {
    /// Its name in the status and in messages, and that of its spool's folder.
    pub name: String,
    /// Where it writes.
    pub destination: Destination,
    /// The kinds of event that it takes. With `None`, it takes all that the agent reports.
    pub events: Option<Kinds>,
    /// A Sigma selection of the events that it leaves out: in YAML's flow style, or else a file's path.
    pub drop: Option<String>,
    /// The lowest level of alert that it takes. With `None`, it takes no alerts.
    pub lowest_alert: Option<Level>,
    /// Its own format, in place of the agent's.
    pub format: Option<Format>,
    pub(crate) rotation: Option<Rotation>,
    pub(crate) network: Settings,
}

/// The settings that haven't been read yet, and the keys that this kind of sink has.
struct Pairs {
    left: Vec<(String, String)>,
    known: Vec<&'static str>,
}

impl Pairs {
    fn read<T>(
        &mut self,
        key: &'static str,
        parse: impl FnOnce(&str) -> Result<T, String>,
    ) -> Result<Option<T>, String> {
        self.known.push(key);
        let found: Vec<_> = self.left.extract_if(.., |it| it.0.replace('_', "-") == key).collect();
        match &found[..] {
            [] => Ok(None),
            [(_, value)] if value.is_empty() => Err(format!("`{key}` has no value")),
            [(_, value)] => parse(value).map(Some),
            _ => Err(format!("`{key}` is set twice")),
        }
    }

    fn text<T: for<'a> From<&'a str>>(&mut self, key: &'static str) -> Result<Option<T>, String> {
        self.read(key, |value| Ok(value.into()))
    }

    fn choice<T: Copy>(
        &mut self,
        key: &'static str,
        of: &[(&str, T)],
    ) -> Result<Option<T>, String> {
        self.read(key, |value| {
            let chosen = of.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
            chosen.map(|it| it.1).ok_or_else(|| {
                let names: Vec<_> = of.iter().map(|it| it.0).collect();
                format!("bad `{key}` `{value}`, expected {}", names.join(", "))
            })
        })
    }

    fn secret(&mut self, file: &'static str, env: &'static str) -> Result<Option<Secret>, String> {
        match (self.text(file)?, self.text(env)?) {
            (Some(_), Some(_)) => Err(format!("`{file}` and `{env}` exclude each other")),
            (Some(path), None) => Ok(Some(Secret::File(path))),
            (None, name) => Ok(name.map(|name| Secret::Variable { key: env, name })),
        }
    }

    fn login(&mut self) -> Result<Option<Login>, String> {
        match (self.text("user")?, self.secret("password-file", "password-env")?) {
            (Some(user), Some(password)) => Ok(Some(Login { user, password })),
            (None, None) => Ok(None),
            _ => Err("`user` goes with `password-file` or `password-env`".into()),
        }
    }
}

fn size(text: &str, least: u64) -> Result<u64, String> {
    size_in_bytes(text).filter(|&bytes| bytes >= least).ok_or_else(|| {
        format!("bad size `{text}`, expected one such as 100M, and at least {}K", least >> 10)
    })
}

impl Spec {
    pub(crate) fn new(
        destination: Destination,
        pairs: Vec<(String, String)>,
    ) -> Result<Self, String> {
        let shown = destination.to_string();
        Self::read(destination, Pairs { left: pairs, known: Vec::new() })
            .map_err(|cause| format!("output {shown}: {cause}"))
    }

    fn read(destination: Destination, mut pairs: Pairs) -> Result<Self, String> {
        if let Some((key, _)) = pairs.left.iter().find(|it| ["password", "token"].contains(&&*it.0))
        {
            return Err(format!("a {key} comes only from `{key}-file` or `{key}-env`"));
        }
        let mut alerts = vec![("all", Some(Level::Informational)), ("none", None)];
        alerts.extend(LEVELS.map(|level| (level.as_str(), Some(level))));
        let mut spec = Self {
            name: pairs.read("name", |it| Ok(printable(it)))?.unwrap_or(destination.to_string()),
            events: pairs.read("events", events)?.flatten(),
            drop: pairs.text("drop")?,
            lowest_alert: pairs.choice("alerts", &alerts)?.unwrap_or(Some(Level::Informational)),
            format: match &destination {
                Destination::Remote(it) if !matches!(it.protocol, Protocol::Syslog(_)) => {
                    Some(Format::Json)
                }
                _ => pairs.choice("format", &[("json", Format::Json), ("text", Format::Text)])?,
            },
            ..destination.into()
        };
        match &spec.destination {
            Destination::Stdout => {}
            Destination::File(_) => spec.rotation = rotation(&mut pairs)?,
            Destination::Remote(remote) => spec.network = network_settings(remote, &mut pairs)?,
        }
        match pairs.left.first().map(|it| it.0.as_str()) {
            None => Ok(spec),
            Some(key @ ("ca-file" | "cert-file" | "key-file")) => {
                Err(format!("`{key}` needs https://, kafka+tls:// or syslog+tls://"))
            }
            Some("api") => Err("`api` is only for http:// and https://".into()),
            Some("index") => Err("`index` needs `api=elasticsearch` or `api=splunk`".into()),
            Some("framing") => Err("`framing` is only for syslog over TCP or TLS".into()),
            Some(key) => {
                Err(format!("unknown setting `{key}`, expected {}", pairs.known.join(", ")))
            }
        }
    }

    /// Whether both write to one file, where they would mix their lines or rotate each other's
    /// away.
    pub(crate) fn shares_file(&self, other: &Self) -> bool {
        self.destination == other.destination && !matches!(self.destination, Destination::Remote(_))
    }

    /// Whether it has a spool on disk.
    pub fn has_spool(&self) -> bool {
        self.network.spool_bytes.is_some()
    }

    /// The kinds of event that it takes.
    pub fn takes(&self) -> Kinds {
        self.events.unwrap_or(Kinds::ALL)
    }
}

impl From<Destination> for Spec {
    fn from(destination: Destination) -> Self {
        Self {
            name: destination.to_string(),
            destination,
            events: None,
            drop: None,
            lowest_alert: Some(Level::Informational),
            format: None,
            rotation: None,
            network: Settings::default(),
        }
    }
}

fn events(names: &str) -> Result<Option<Kinds>, String> {
    let names = names.to_ascii_lowercase();
    let add = |kinds: Kinds, name: &str| name.parse().map(|EventName(more)| kinds.union(more));
    let kinds = names.split(',').try_fold(Kinds::default(), add)?;
    Ok((names != "all").then_some(kinds))
}

fn rotation(pairs: &mut Pairs) -> Result<Option<Rotation>, String> {
    let bytes = pairs.read("rotate", |text| size(text, MIN_ROTATE_BYTES))?;
    match (bytes, pairs.read("keep", str::parse)?.map(|Count(keep)| keep)) {
        (None, Some(_)) => Err("`keep` needs `rotate`".into()),
        (_, Some(keep)) if keep > MAX_KEEP => Err(format!("`keep` may be at most {MAX_KEEP}")),
        (_, keep) => Ok(bytes.map(|bytes| Rotation { bytes, keep: keep.unwrap_or(DEFAULT_KEEP) })),
    }
}

fn network_settings(remote: &Remote, pairs: &mut Pairs) -> Result<Settings, String> {
    let is_syslog = matches!(remote.protocol, Protocol::Syslog(_));
    let spool = |text: &str| match text {
        _ if text.eq_ignore_ascii_case("off") => Ok(None),
        _ => size(text, MIN_SPOOL_BYTES).map(Some).map_err(|error| error + ", or off"),
    };
    let line_bytes = pairs.read("max-line", |text| size(text, MIN_LINE_BYTES))?;
    let default_line_bytes = if is_syslog { SYSLOG_LINE_BYTES } else { OTHER_LINE_BYTES };
    let mut settings = Settings {
        spool_bytes: pairs.read("spool", spool)?.unwrap_or(Some(DEFAULT_SPOOL_BYTES)),
        line_bytes: line_bytes.unwrap_or(default_line_bytes) as usize,
        ..Settings::default()
    };
    if remote.has_tls {
        let authorities = pairs.text("ca-file")?;
        let identity = match (pairs.text::<PathBuf>("cert-file")?, pairs.text("key-file")?) {
            (None, Some(_)) => return Err("`key-file` needs `cert-file`".into()),
            (chain, key) => chain.map(|chain| (chain.clone(), key.unwrap_or(chain))),
        };
        settings.tls = Some(TlsFiles { authorities, identity });
    }
    if let Protocol::Syslog(SyslogSocket::Tcp(_)) = remote.protocol {
        let default = if remote.has_tls { Framing::Octets } else { Framing::Newline };
        let framings = [("newline", Framing::Newline), ("octets", Framing::Octets)];
        settings.framing = pairs.choice("framing", &framings)?.unwrap_or(default);
    }
    if is_syslog {
        settings.facility = pairs.choice("facility", &FACILITIES)?.unwrap_or(DAEMON_FACILITY);
        return Ok(settings);
    }
    settings.gzip = pairs.choice("compress", &[("gzip", true), ("none", false)])? == Some(true);
    settings.login = pairs.login()?;
    if matches!(remote.protocol, Protocol::Kafka { .. }) {
        settings.mechanism = pairs.choice("sasl", &Mechanism::ALL.map(|it| (it.name(), it)))?;
        if settings.mechanism.is_some() != settings.login.is_some() {
            return Err(
                "`sasl` and `user` go together, as in `sasl=scram-sha-512 user=NAME`".into()
            );
        }
    } else {
        settings.api =
            pairs.choice("api", &Api::ALL.map(|it| (it.name(), it)))?.unwrap_or_default();
        match settings.api {
            Api::Elasticsearch | Api::Splunk => settings.index = pairs.text("index")?,
            Api::Loki => settings.line_bytes = line_bytes.unwrap_or(LOKI_LINE_BYTES) as usize,
            Api::Jsonl | Api::Otlp => {}
        }
        settings.token = pairs.secret("token-file", "token-env")?;
        settings.headers_file = pairs.text("headers-file")?;
        if settings.token.is_some() && settings.login.is_some() {
            return Err("a token and a `user` exclude each other".into());
        }
    }
    Ok(settings)
}
