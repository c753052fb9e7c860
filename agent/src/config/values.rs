//! The values of flags and keys, read the same way from the command line and from YAML.

use std::fmt;
use std::marker::PhantomData;
use std::str::FromStr;
use std::time::Duration;

use agent_base::values::{Interval, size_in_bytes};
use clap::ValueEnum;
use serde::Deserialize;
use serde::de::{self, Deserializer};

/// A time, or `off` for none.
#[derive(Clone, Copy, Debug)]
pub struct TimeOrOff(pub Duration);

impl FromStr for TimeOrOff {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match &*text.to_ascii_lowercase() {
            "off" | "0" | "0s" => Ok(Self(Duration::ZERO)),
            _ => text.parse().map(|Interval(time)| Self(time)).map_err(|error| error + ", or off"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct RingSize(pub u32);

impl RingSize {
    /// Half a MiB for each, from 8 to 64 MiB.
    pub fn for_cpus(cpus: u32) -> Self {
        Self(cpus.clamp(16, 128).next_power_of_two() << 19)
    }
}

impl FromStr for RingSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        size_in_bytes(text)
            .and_then(|bytes| u32::try_from(bytes).ok())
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

impl<'de, T: FromStr<Err: fmt::Display>> de::Visitor<'de> for Items<T> {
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

impl<'de, T: FromStr<Err: fmt::Display>> Deserialize<'de> for Parsed<T> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        String::deserialize(input)?.parse().map(Self).map_err(de::Error::custom)
    }
}

pub fn parsed<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Option<T>, D::Error> {
    Parsed::deserialize(input).map(|parsed| Some(parsed.0))
}

/// One of a flag's possible values, in any letter case.
pub fn keyword<'de, D: Deserializer<'de>, T: ValueEnum>(input: D) -> Result<Option<T>, D::Error> {
    let Some(word) = Option::<String>::deserialize(input)? else { return Ok(None) };
    T::from_str(&word, true).map(Some).map_err(|_| {
        let known = T::value_variants().iter().filter_map(T::to_possible_value);
        let known: Vec<_> = known.map(|it| it.get_name().to_owned()).collect();
        de::Error::custom(format!("unknown value `{word}`, expected one of {}", known.join(", ")))
    })
}

pub fn list<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    input.deserialize_any(Items { split_at_commas: false, item: PhantomData })
}

pub fn comma_list<'de, D: Deserializer<'de>, T: FromStr<Err: fmt::Display>>(
    input: D,
) -> Result<Vec<T>, D::Error> {
    input.deserialize_any(Items { split_at_commas: true, item: PhantomData })
}

/// The list from the flags, or else the one from the config file.
pub fn first_filled<T>(lists: [Vec<T>; 2]) -> Option<Vec<T>> {
    lists.into_iter().find(|list| !list.is_empty())
}

/// A node's name. Kubernetes has it in lower case, however the host's is written.
#[derive(Clone, Debug)]
pub struct NodeName(pub String);

impl FromStr for NodeName {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_fit = |it: char| it.is_ascii_alphanumeric() || "-.".contains(it);
        if text.starts_with(|it: char| it.is_ascii_alphanumeric()) && text.chars().all(is_fit) {
            return Ok(Self(text.to_ascii_lowercase()));
        }
        Err(format!("bad node name `{text}`, expected one that `kubectl get nodes` lists"))
    }
}
