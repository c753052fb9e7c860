//! The external variables of YARA rules.

use std::str::FromStr;

use boreal::compiler::ExternalValue;
use serde::{Deserialize, Serialize};

use crate::signatures::Subject;

/// Those that can change while a file's content stays.
pub const OF_NAME: [&str; 4] = ["filename", "filepath", "extension", "owner"];
/// Stands in for `filesize`, which boreal leaves undefined in a search by windows.
pub const SIZE: &str = "__filesize";
/// While it is true, every test of a file's name holds.
pub const ANY_NAME: &str = "__any_name";

/// By how a file starts. The names are those that public rule sets test for.
#[rustfmt::skip]
const FILE_TYPES: [(&[u8], &str); 20] = [
    (b"MZ", "EXE"), (b"\x7fELF", "ELF"), (b"\xcf\xfa\xed\xfe", "MACH-O"), (b"\xce\xfa\xed\xfe", "MACH-O"),
    (b"%PDF", "PDF"), (b"{\\rt", "RTF"), (b"\xd0\xcf\x11\xe0", "OLE"), (b"MDMP", "MDMP"),
    (b"GIF8", "GIF"), (b"\x89PNG", "PNG"), (b"\xff\xd8\xff", "JPG"), (b"PK\x03\x04", "ZIP"), (b"\x1f\x8b", "GZIP"),
    (b"<?php", "PHP"), (b"<%@ page import", "JSP"), (b"<%@ page", "ASP"), (b"<%@ language", "ASP"),
    (b"@echo off", "BATCH"), (b"#!/usr/bin/python", "Python"), (b"#!/usr/bin/env python", "Python"),
];

/// A variable that the operator gives, as `NAME=VALUE`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub(super) name: String,
    value: String,
}

impl FromStr for Definition {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_')
                && name.chars().all(|it| it.is_ascii_alphanumeric() || it == '_')
                && !name.starts_with("__")
        };
        match text.split_once('=') {
            Some((name, value)) if is_name(name) => {
                Ok(Self { name: name.into(), value: value.into() })
            }
            _ => Err(format!("bad variable `{text}`, expected NAME=VALUE, as in level=3")),
        }
    }
}

impl Definition {
    /// As for `yara`, it is a truth value or a number if it reads as one.
    pub(super) fn value(&self) -> ExternalValue {
        let is_decimal = self.value.bytes().all(|it| it.is_ascii_digit() || b"-.".contains(&it));
        let is_builtin = OF_NAME.contains(&&*self.name) || self.name == "filetype";
        let truth = self.value.parse::<bool>().ok().map(Into::into);
        let integer = || self.value.parse::<i64>().ok().map(Into::into);
        let fraction = || self.value.parse::<f64>().ok().filter(|_| is_decimal).map(Into::into);
        let typed = truth.or_else(integer).or_else(fraction).filter(|_| !is_builtin);
        typed.unwrap_or_else(|| self.value.as_str().into())
    }
}

/// The values of the variables that every rule has, for content that starts with `head`.
pub fn of(subject: &Subject, head: &[u8]) -> [(&'static str, ExternalValue); 7] {
    let name = subject.path.rsplit('/').next().unwrap_or_default();
    let dot = name.rfind('.').filter(|&at| at > 0);
    let extension = dot.map_or(String::new(), |at| name[at..].to_lowercase());
    let starts_with = |magic: &[u8]| match head.get(..magic.len()) {
        Some(start) if b"<@".contains(&magic[0]) => start.eq_ignore_ascii_case(magic),
        start => start == Some(magic),
    };
    let file_type = FILE_TYPES.iter().find(|it| starts_with(it.0)).map_or("UNKNOWN", |it| it.1);
    [
        ("filename", name.into()),
        ("filepath", subject.path.into()),
        ("extension", extension.into()),
        ("owner", subject.owner.into()),
        ("filetype", file_type.into()),
        (SIZE, (subject.size as i64).into()),
        (ANY_NAME, false.into()),
    ]
}
