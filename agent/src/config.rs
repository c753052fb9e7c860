//! The settings of `agent run`. One struct holds the flags and the config file's keys, so that
//! each flag has its key.

use std::fmt;
use std::marker::PhantomData;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use agent_common::kind::{Kind, Kinds};
use serde::Deserialize;
use serde::de::{self, Deserializer};

use crate::sink::{Destination, Format};
use crate::text_file;

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1024 * 1024;
const DEFAULT_STATE_DIR: &str = "/run/agent";
const DEFAULT_RING_BYTES: u32 = 8 << 20;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] text_file::Error),
    #[error("{place}: {cause}; correct or remove that line")]
    Invalid { place: String, cause: String },
    #[error("{}: config version {found} is not one that this agent reads; use version {FORMAT_VERSION}, or upgrade the agent", path.display())]
    Version { path: PathBuf, found: u32 },
}

#[derive(Debug, Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Options {
    #[arg(skip)]
    version: Option<u32>,

    #[arg(long, value_name = "KIND,...", value_delimiter = ',', help = events_help())]
    #[serde(deserialize_with = "comma_list")]
    events: Vec<EventName>,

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

    /// Also print debug messages, from the kernel programs too
    #[arg(long)]
    verbose: bool,
}

#[derive(Debug, PartialEq)]
pub struct Config {
    pub events: Kinds,
    pub outputs: Vec<Destination>,
    pub format: Option<Format>,
    pub state_dir: PathBuf,
    pub ring_bytes: u32,
    pub verbose: bool,
}

impl Options {
    pub fn with_state_dir(state_dir: Option<PathBuf>) -> Self {
        Self { state_dir, ..Self::default() }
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
        Ok(Config {
            events: match events {
                Some(names) => names.iter().map(|name| name.0).collect(),
                None => Kind::events().collect(),
            },
            outputs,
            format: self.format.or(file.format),
            state_dir: self.state_dir.or(file.state_dir).unwrap_or(DEFAULT_STATE_DIR.into()),
            ring_bytes: self.ring_size.or(file.ring_size).map_or(DEFAULT_RING_BYTES, |size| size.0),
            verbose: self.verbose || file.verbose,
        })
    }

    fn parse(text: &str, path: &Path) -> Result<Self, Error> {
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
        match options.version {
            None | Some(FORMAT_VERSION) => Ok(options),
            Some(found) => Err(Error::Version { path: path.into(), found }),
        }
    }
}

fn first_filled<T>(lists: [Vec<T>; 2]) -> Option<Vec<T>> {
    lists.into_iter().find(|list| !list.is_empty())
}

fn event_names() -> String {
    Kind::events().map(Kind::name).collect::<Vec<_>>().join(", ")
}

fn events_help() -> String {
    format!("The events to report, out of: {} [default: all]", event_names())
}

#[derive(Clone, Copy, Debug)]
struct EventName(Kind);

impl FromStr for EventName {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let found = Kind::events().find(|kind| kind.name() == name.trim());
        found
            .map(Self)
            .ok_or_else(|| format!("unknown event `{name}`, expected one of {}", event_names()))
    }
}

#[derive(Clone, Copy, Debug)]
struct RingSize(u32);

impl FromStr for RingSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (digits, unit) =
            text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
        let scale = match unit.trim().to_ascii_lowercase().as_str() {
            "" => Some(1),
            "k" | "kb" | "ki" | "kib" => Some(1 << 10),
            "m" | "mb" | "mi" | "mib" => Some(1 << 20),
            "g" | "gb" | "gi" | "gib" => Some(1 << 30),
            _ => None,
        };
        let bytes = scale.and_then(|scale| digits.parse::<u32>().ok()?.checked_mul(scale));
        bytes
            .filter(|bytes| bytes.is_power_of_two() && (64 << 10..=1 << 30).contains(bytes))
            .map(Self)
            .ok_or_else(|| {
                format!(
                    "bad ring size `{text}`, expected a power of two from 64K to 1G, such as 8M"
                )
            })
    }
}

/// Reads a YAML scalar or list through `FromStr`, as flags are read.
struct Items<T> {
    split_at_commas: bool,
    item: PhantomData<T>,
}

impl<'de, T: FromStr<Err = String>> de::Visitor<'de> for Items<T> {
    type Value = Vec<T>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value or a list of values")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
        let items = text.split(|character| self.split_at_commas && character == ',');
        items.map(|item| item.parse().map_err(E::custom)).collect()
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Vec<T>, A::Error> {
        let mut items = Vec::new();
        while let Some(Parsed(item)) = list.next_element()? {
            items.push(item);
        }
        if items.is_empty() {
            // Taking it for "the default" would do the opposite of what it says.
            return Err(de::Error::custom("the list is empty, expected at least one value"));
        }
        Ok(items)
    }
}

struct Parsed<T>(T);

impl<'de, T: FromStr<Err = String>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(de::Error::custom)
    }
}

fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    Parsed::deserialize(input).map(|parsed| Some(parsed.0))
}

fn list<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(input: D) -> Result<Vec<T>, D::Error> {
    input.deserialize_any(Items { split_at_commas: false, item: PhantomData })
}

fn comma_list<'de, D: Deserializer<'de>, T: FromStr<Err = String>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    input.deserialize_any(Items { split_at_commas: true, item: PhantomData })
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
        let manual = include_str!("../../docs/running.md");
        let example = manual.split("```yaml\n").nth(1).unwrap().split("```").next().unwrap();
        let expected = Config {
            events: Kinds::of(&[Kind::Exec, Kind::Connect, Kind::ModuleLoad]),
            outputs: vec![Destination::Stdout, Destination::File("/var/log/agent.jsonl".into())],
            format: Some(Format::Json),
            state_dir: "/run/agent".into(),
            ring_bytes: 16 << 20,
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
    fn flags_win_over_keys() {
        let flags = Options { events: vec![EventName(Kind::Bind)], ..Options::default() };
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
