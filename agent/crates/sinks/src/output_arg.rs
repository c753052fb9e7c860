//! The two ways to write a sink: `KEY=VALUE ... DESTINATION`, and a YAML mapping with `to`.
//!
//! Settings come first because all that follows `file:` is a path, and a URL has its own query.

use std::convert::Infallible;
use std::fmt;
use std::str::FromStr;

use serde::Deserialize;
use serde::de::{self, Deserializer};

use crate::spec::Spec;

/// One `--output`, or one entry of `output` in the config file. It holds a parse error for later,
/// because clap would print the whole argument, which may have a secret in it.
#[derive(Clone, Debug)]
pub struct OutputArg(pub Result<Spec, String>);

impl FromStr for OutputArg {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(Self(text.parse()))
    }
}

impl FromStr for Spec {
    type Err = String;

    fn from_str(mut text: &str) -> Result<Self, String> {
        let is_key =
            |key: &str| key.chars().all(|it| it.is_ascii_alphabetic() || "-_".contains(it));
        let mut pairs = Vec::new();
        while let Some((key, rest)) = text.split_once('=').filter(|(key, _)| is_key(key)) {
            // A selection in brackets has spaces in it.
            let brackets = ["} ", "] "].into_iter().filter(|_| rest.starts_with(['{', '[']));
            let (value, rest) = match brackets.filter_map(|end| rest.rfind(end)).max() {
                Some(last) => rest.split_at(last + 1),
                None => rest.split_once(char::is_whitespace).unwrap_or((rest, "")),
            };
            pairs.push((key.to_ascii_lowercase(), value.to_owned()));
            text = rest.trim_start();
        }
        Self::new(text.parse()?, pairs)
    }
}

/// A setting's value. A list is joined by commas.
struct Joined(String);

impl<'de> de::Visitor<'de> for Joined {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("a value or a list of values")
    }

    fn visit_str<E>(self, text: &str) -> Result<Self, E> {
        Ok(Self(text.into()))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut list: A) -> Result<Self, A::Error> {
        let mut items: Vec<String> = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(Self(items.join(",")))
    }
}

impl<'de> Deserialize<'de> for Joined {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(String::new()))
    }
}

/// One sink or a list of them.
struct Sinks(Vec<OutputArg>);

impl Sinks {
    fn one<E: de::Error>(spec: Result<Spec, String>) -> Result<Self, E> {
        Ok(Self(vec![OutputArg(Ok(spec.map_err(E::custom)?))]))
    }
}

impl<'de> de::Visitor<'de> for Sinks {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an output, or a list of them")
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Self, E> {
        Self::one(text.parse())
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<Self, A::Error> {
        let (mut to, mut pairs) = (None, Vec::new());
        while let Some(key) = map.next_key::<String>()? {
            let key = key.to_ascii_lowercase();
            match key.as_str() {
                "to" => to = Some(map.next_value::<String>()?),
                "events" => pairs.push((key, map.next_value::<Joined>()?.0)),
                "drop" => match map.next_value()? {
                    serde_json::Value::String(text) => pairs.push((key, text)),
                    selection => pairs.push((key, selection.to_string())),
                },
                _ => pairs.push((key, map.next_value()?)),
            }
        }
        let to = to.ok_or_else(|| "the output has no `to`, as in `to: stdout`".to_owned());
        Self::one(to.and_then(|to| Spec::new(to.parse()?, pairs)))
    }

    fn visit_seq<A: de::SeqAccess<'de>>(mut self, mut list: A) -> Result<Self, A::Error> {
        while let Some(Self(more)) = list.next_element()? {
            self.0.extend(more);
        }
        if self.0.is_empty() {
            return Err(de::Error::custom("the list is empty, expected at least one value"));
        }
        Ok(self)
    }
}

impl<'de> Deserialize<'de> for Sinks {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Self(Vec::new()))
    }
}

impl OutputArg {
    /// Deserializes the config file's `output`: one sink, or a list of them.
    pub fn list<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Self>, D::Error> {
        Sinks::deserialize(input).map(|sinks| sinks.0)
    }

    /// Returns the specs without duplicates, or the first error. Two different sinks may share
    /// neither a name nor a file.
    pub fn resolve(args: Vec<Self>) -> Result<Vec<Spec>, String> {
        let mut specs: Vec<Spec> = Vec::new();
        for Self(spec) in args {
            let spec = spec?;
            match specs.iter().find(|other| other.name == spec.name || other.shares_file(&spec)) {
                None => specs.push(spec),
                Some(other) if *other == spec => {}
                Some(other) if other.shares_file(&spec) => {
                    return Err(format!("two outputs write to {}; keep one", spec.destination));
                }
                Some(_) => {
                    return Err(format!("two outputs are called {}; give one a `name`", spec.name));
                }
            }
        }
        Ok(specs)
    }
}
