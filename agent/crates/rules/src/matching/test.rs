//! One check of one field. A field with several values passes if any of them does.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use regex_automata::meta::Regex;

use super::wildcard::{Anchors, Wildcard};
use crate::field::FieldId;
use crate::values::Fields;

pub enum Test {
    Text(Wildcard),
    /// Any of these tests of text, which agree in whether they are cased.
    AnyText {
        tests: Box<[Arc<Test>]>,
        is_cased: bool,
    },
    Regex(Regex),
    Network(IpNet),
    Number {
        part: Option<TimePart>,
        comparison: Comparison,
        to: f64,
    },
    /// The field has a value, or an explicit null.
    Exists,
    /// The field is absent or null.
    Null,
    LikeField {
        other: FieldId,
        anchors: Anchors,
        is_cased: bool,
    },
    NumberField {
        other: FieldId,
        comparison: Comparison,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Less,
    AtMost,
    Equal,
    Unequal,
    AtLeast,
    Greater,
}

impl Comparison {
    pub fn holds(self, left: f64, right: f64) -> bool {
        match self {
            Self::Less => left < right,
            Self::AtMost => left <= right,
            Self::Equal => left == right,
            Self::Unequal => left != right,
            Self::AtLeast => left >= right,
            Self::Greater => left > right,
        }
    }
}

/// A part of a timestamp, taken in UTC.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum TimePart {
    Minute,
    Hour,
    Day,
    Week,
    Month,
    Year,
}

impl TimePart {
    fn of(self, value: &[u8]) -> Option<f64> {
        let time = parsed::<jiff::Timestamp>(value)?.to_zoned(jiff::tz::TimeZone::UTC);
        Some(match self {
            Self::Minute => time.minute().into(),
            Self::Hour => time.hour().into(),
            Self::Day => time.day().into(),
            Self::Week => time.date().iso_week_date().week().into(),
            Self::Month => time.month().into(),
            Self::Year => time.year().into(),
        })
    }
}

fn parsed<T: std::str::FromStr>(value: &[u8]) -> Option<T> {
    str::from_utf8(value).ok()?.parse().ok()
}

/// Parses a decimal number, or a hexadecimal one after `0x`.
pub fn number(value: &[u8]) -> Option<f64> {
    match value.strip_prefix(b"0x") {
        Some(digits) => Some(u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()? as f64),
        None => parsed(value).filter(|number: &f64| number.is_finite()),
    }
}

impl Test {
    pub fn other_field(&self) -> Option<FieldId> {
        match *self {
            Self::LikeField { other, .. } | Self::NumberField { other, .. } => Some(other),
            _ => None,
        }
    }

    /// A rough rank of what it costs.
    pub fn cost(&self) -> usize {
        match self {
            Self::Text(pattern) if pattern.texts.len() <= 2 => 1,
            Self::Exists | Self::Null => 1,
            Self::Regex(_) => 8,
            _ => 2,
        }
    }

    #[inline(always)]
    pub fn passes(&self, field: FieldId, fields: &mut impl Fields) -> bool {
        let Self::Text(pattern) = self else { return self.passes_slowly(field, fields) };
        fields.values(field, !pattern.is_cased).iter().any(|value| pattern.matches(value))
    }

    /// Apart, since nearly every test is of a text.
    #[inline(never)]
    fn passes_slowly(&self, field: FieldId, fields: &mut impl Fields) -> bool {
        match *self {
            Self::Text(_) => self.passes(field, fields),
            Self::AnyText { ref tests, is_cased } => {
                fields.values(field, !is_cased).iter().any(|value| {
                    tests.iter().any(|test| matches!(&**test, Self::Text(it) if it.matches(value)))
                })
            }
            Self::Regex(ref regex) => {
                fields.values(field, false).iter().any(|it| regex.is_match(it))
            }
            Self::Network(network) => {
                let mut addresses = fields.values(field, false).iter().filter_map(parsed::<IpAddr>);
                addresses.any(|address| network.contains(&address.to_canonical()))
            }
            Self::Number { part, comparison, to } => {
                let read = |value| part.map_or_else(|| number(value), |part| part.of(value));
                fields
                    .values(field, false)
                    .iter()
                    .filter_map(read)
                    .any(|it| comparison.holds(it, to))
            }
            Self::Exists => {
                let values = fields.values(field, false);
                values.has_null || !values.is_empty()
            }
            Self::Null => fields.values(field, false).is_empty(),
            Self::LikeField { other, anchors, is_cased } => {
                any_pair(fields, [field, other], !is_cased, |own, its| anchors.matches(own, its))
            }
            Self::NumberField { other, comparison } => {
                any_pair(fields, [field, other], false, |own, its| {
                    number(own)
                        .zip(number(its))
                        .is_some_and(|(own, its)| comparison.holds(own, its))
                })
            }
        }
    }
}

fn any_pair(
    fields: &mut impl Fields,
    pair: [FieldId; 2],
    lowercase: bool,
    passes: impl Fn(&[u8], &[u8]) -> bool,
) -> bool {
    pair.iter().for_each(|&field| fields.load(field, lowercase));
    let [own, other] = pair.map(|field| fields.get(field, lowercase));
    own.iter().any(|own| other.iter().any(|other| passes(own, other)))
}
