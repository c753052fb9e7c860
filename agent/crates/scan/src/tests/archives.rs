//! What is inside archives, and their limits.

use std::io::{Cursor, Write};

use flate2::Compression;
use zip::write::SimpleFileOptions;

use super::{Scanner, file_of, found, job, md5, scanner};
use crate::{Job, Outcome, Skip};

/// It repeats, so that every format really compresses it.
pub const MARKED: &[u8] =
    b"a marked word, marked word, marked word, marked word, marked word, marked word";

pub fn marker() -> Scanner {
    scanner(&[("a.ndb", format!("Mark:0:*:{}", const_hex::encode(MARKED)))])
}

pub fn gzip(content: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Compression::best());
    encoder.write_all(content).and_then(|()| encoder.finish()).unwrap()
}

pub fn bzip2(content: &[u8]) -> Vec<u8> {
    let mut encoder = bzip2::write::BzEncoder::new(Vec::new(), bzip2::Compression::fast());
    encoder.write_all(content).and_then(|()| encoder.finish()).unwrap()
}

pub fn zstd(content: &[u8]) -> Vec<u8> {
    zstd::encode_all(content, 1).unwrap()
}

pub fn tar(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut tar = tar::Builder::new(Vec::new());
    for (name, content) in members {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        tar.append_data(&mut header, name, *content).unwrap();
    }
    tar.into_inner().unwrap()
}

pub fn zip(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, content) in members {
        zip.start_file(*name, SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub fn deb(data: &[u8]) -> Vec<u8> {
    let mut deb = ar::Builder::new(Vec::new());
    for (name, content) in [("debian-binary", &b"2.0\n"[..]), ("data.tar.gz", data)] {
        deb.append(&ar::Header::new(name.into(), content.len() as u64), content).unwrap();
    }
    deb.into_inner().unwrap()
}

fn why_partial(scanner: &Scanner, content: &[u8]) -> String {
    match scanner.outcome(content) {
        Outcome::Skipped(Skip::Partial(why)) => why,
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_find_names_its_member_in_every_format() {
    let (scanner, long) = (marker(), "long/".repeat(40) + "name");
    let jar = |it: &[u8]| zip(&[("META-INF/a", b"harmless"), ("b.class", it)]);
    type Pack<'a> = &'a dyn Fn(&[u8]) -> Vec<u8>;
    let cases: [(Pack, &str); 12] = [
        (&gzip, "sample"),
        (&bzip2, "sample"),
        (&zstd, "sample"),
        (&|it| [gzip(b"first"), gzip(it), vec![0; 9], b"padding".into()].concat(), "sample"),
        (&|it| tar(&[("a", b"harmless"), (&long, it)]), &long),
        (
            &|it| gzip(&[tar(&[("a", b"harmless")]), tar(&[("appended", &gzip(it))])].concat()),
            "appended",
        ),
        (&jar, "b.class"),
        (&|it| [gzip(b"first"), jar(it)].concat(), "b.class"),
        (&|it| [b"#!/bin/sh\n".into(), jar(it)].concat(), "b.class"),
        (&|it| [jar(it), zip(&[("appended", b"harmless")])].concat(), "b.class"),
        (&|it| zip(&[("lib/a.jar", &jar(it))]), "lib/a.jar > b.class"),
        (&|it| deb(&gzip(&tar(&[("usr/a.gz", &gzip(it))]))), "data.tar.gz > usr/a.gz"),
    ];
    for (pack, member) in cases {
        assert_eq!(found(&scanner, &pack(MARKED)), [format!("Mark@{member}")]);
        assert_eq!(scanner.outcome(&pack(b"harmless")), Outcome::Clean, "{member}");
    }
}

#[test]
fn a_member_is_not_hidden_by_another_of_its_name() {
    for [first, second] in [[MARKED, b"harmless"], [b"harmless", MARKED]] {
        let mut twins = zip(&[("twin-1", first), ("twin-2", second)]);
        while let Some(at) = memchr::memmem::find(&twins, b"twin-2") {
            twins[at + 5] = b'1';
        }
        assert_eq!(found(&marker(), &twins), ["Mark@twin-1"]);
    }
}

#[test]
fn what_cannot_be_unpacked_is_never_clean() {
    let mut encrypted = zip(&[("secret", b"harmless")]);
    let directory = memchr::memmem::find(&encrypted, b"PK\x01\x02").unwrap();
    [6, directory + 8].into_iter().for_each(|flags| encrypted[flags] |= 1);
    let (scanner, cut) = (marker(), |mut it: Vec<u8>| it.drain(..it.len() - 9).collect::<Vec<_>>());
    assert_eq!(why_partial(&scanner, &encrypted), "secret is encrypted");
    assert_eq!(why_partial(&scanner, &cut(gzip(b"harmless"))), "sample is damaged");
    assert_eq!(why_partial(&scanner, &cut(zip(&[("a", b"harmless")]))), "it is a damaged archive");
    assert_eq!(
        found(&scanner, &cut(gzip(&[MARKED, b", and then it is cut off"].concat()))),
        ["Mark@sample"]
    );
    let padded = [zip(&[("a", MARKED)]), vec![b'x'; 100_000]].concat();
    assert_eq!(found(&scanner, &padded), ["Mark@a"]);
    let allowed = format!("{}:{}:Ours", md5(&encrypted), encrypted.len());
    assert_eq!(super::scanner(&[("a.fp", allowed)]).outcome(&encrypted), Outcome::Clean);
}

#[test]
fn a_bomb_ends_at_a_limit() {
    let (scanner, nested) =
        (marker(), |levels| (0..levels).fold(MARKED.to_vec(), |it, _| zstd(&it)));
    assert_eq!(found(&scanner, &nested(16)), ["Mark@sample"]);
    assert_eq!(why_partial(&scanner, &nested(17)), "it has over 16 levels of archives");
    let scanner = super::scanner(&[("a.hdb", format!("{}:1:None", md5(b"")))]);
    // A terabyte of zeros, in a few hundred bytes.
    let zeros = zstd(&zstd(&vec![0; 64 << 20]).repeat(16 << 10));
    assert!(why_partial(&scanner, &zeros).starts_with("it unpacks to over 51"));
    let member = &tar(&[("a", b"x")])[..1024];
    assert_eq!(
        why_partial(&scanner, &zstd(&member.repeat(1000)).repeat(201)),
        "it has over 200000 members"
    );
    let outcome = scanner.scan(&file_of(&zeros), Job { max_bytes: 1 << 20, ..job() }).outcome;
    assert!(matches!(outcome, Outcome::Skipped(Skip::Outgrown(..=3_000_000))), "{outcome:?}");
}
