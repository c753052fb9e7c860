//! Fuzzes ClamAV's formats, each together with a file to search.

use std::collections::BTreeSet;
use std::io::Cursor;

use agent_base::diagnostics::Diagnostics;
use agent_testing::fuzz::{Target, pair, parts, text};

use super::database::MIN_BYTES;
use super::steps::{Masked, Piece, Step};
use super::text::{is_text, normalised};
use super::{Builder, Kind, hex, read_archive};
use crate::SignatureCounts;
use crate::search::Deadline;
use crate::tests::databases::{cud, tar, with_header};
use crate::tests::{md5, soon};

const SAMPLE: &str = "some Word,  and more";

pub const HASHES: Target = Target {
    name: "hdb",
    seeds: || {
        let (md5, sha1) = (md5(SAMPLE.as_bytes()), "1".repeat(40));
        vec![pair(format!("# a\n{md5}:{}:Name.A\n{sha1}:*:Name.B:73:255\n", SAMPLE.len()), SAMPLE)]
    },
    run: |input| {
        let (lines, content) = parts(input)?;
        found(Kind::Hashes, lines, content)?.then_some(())
    },
};

/// The file that is searched may be an executable, so this also covers their headers.
pub const PATTERNS: Target = Target {
    name: "ndb",
    seeds: || {
        let lines =
            "A:6:S0+0,9:7468??20\nB:6:EP-1:6162\nC:1:SL+2:6162\nD:6:SE1:6162\nE:1:EOF-9:6162\n";
        vec![
            pair(lines, elf_executable()),
            pair(format!("{lines}F:1:EP+0:4d5a"), portable_executable()),
            pair("A:7:*:776f7264{1-3}616e64:51\nB:0:5:57[1-2]7264", SAMPLE),
        ]
    },
    run: |input| {
        let (lines, content) = parts(input)?;
        found(Kind::Patterns, lines, content)?.then_some(())
    },
};

pub const LOGICAL: Target = Target {
    name: "ldb",
    seeds: || {
        let text = "A;Engine:51-255,Target:0,FileSize:1-99;(0|1)>1,2&2=0&3;776f7264::iwaf;EOF-4:6d6f{-2}65;7878;5,9:0|1/w.r/ige";
        let program = "B;Target:1,EntryPoint:0-9,NumberOfSections:1-2;0<2&0;EP+0:4d5a";
        vec![pair(text, SAMPLE), pair(program, portable_executable())]
    },
    run: |input| {
        let (lines, content) = parts(input)?;
        found(Kind::Sections, b"*:00000000000000000000000000000000:A", content);
        found(Kind::Logical, lines, content)?.then_some(())
    },
};

/// The search, with its index and its shortcuts, must agree with one that has none.
pub const STEPS: Target = Target {
    name: "ndb-search",
    seeds: || {
        let bodies = [
            "(B)576f??64*6d6f(72|7373)65(L)",
            "736f{-3}2?!(41|42)6f72{2-}616e64(W)",
            "6f72{1}2c20",
        ];
        bodies.map(|body| pair(body, SAMPLE.repeat(5))).into()
    },
    run: |input| {
        let (body, content) = parts(input)?;
        let steps = hex::parse(text(body).filter(|it| !it.contains([':', '\n']))?).ok()?;
        let is_found = found(Kind::Patterns, &[b"A:0:*:", body].concat(), content)?;
        let copies = [Some(content.into()), is_text(content).then(|| normalised(content))];
        let matches = copies.iter().flatten().any(|copy| naive_match(&steps, copy));
        assert_eq!(is_found, content.len() >= MIN_BYTES && matches);
        is_found.then_some(())
    },
};

pub const ARCHIVE: Target = Target {
    name: "cvd",
    seeds: || {
        let members = [("a.ndb", "Word:0:*:576f7264\n"), ("a.ign2", "Other\n"), ("a.cdb", "x\n")];
        vec![cud(&members), with_header(&tar(&members))]
    },
    run: |input| {
        // Only the first name has its signature checked, which nothing passes.
        let loads = ["a.cvd", "a.cld"].map(|name| {
            let (mut builder, mut diagnostics) = (Builder::default(), Diagnostics::default());
            read_archive(name.as_ref(), Cursor::new(input), &mut builder, &mut diagnostics);
            search(builder, &diagnostics, SAMPLE.as_bytes())
        });
        (loads == [None, Some(true)]).then_some(())
    },
};

/// `None` if the lines are refused.
fn found(kind: Kind, mut lines: &[u8], content: &[u8]) -> Option<bool> {
    let (mut builder, mut diagnostics) = (Builder::default(), Diagnostics::default());
    builder.read(kind, &mut lines, &mut diagnostics).ok()?;
    search(builder, &diagnostics, content)
}

fn search(builder: Builder, diagnostics: &Diagnostics, content: &[u8]) -> Option<bool> {
    let is_sound = diagnostics.errors == 0 && builder.loaded > 0;
    let database = builder.finish(&mut SignatureCounts::default()).ok().filter(|_| is_sound)?;
    let mut matches = Vec::new();
    database.search(content, None, Deadline(soon()), &mut matches).unwrap();
    Some(!matches.is_empty())
}

/// Follows every place where the steps so far can end.
fn naive_match(steps: &[Step], content: &[u8]) -> bool {
    let mut ends = BTreeSet::from_iter(0..=content.len());
    for Step { gap: (least, most), piece } in steps {
        let follows = |at: &usize| {
            let latest = at.checked_sub(*least).and_then(|it| ends.range(..=it).next_back());
            latest.is_some_and(|end| at - end <= *most)
        };
        let after = |at| -> Vec<usize> {
            let end_of = |it: &Masked| it.is_at(content, at).then(|| at + it.width());
            match piece {
                Piece::Bytes(bytes) => Vec::from_iter(end_of(bytes)),
                Piece::OneOf(options) => options.iter().filter_map(end_of).collect(),
                Piece::NoneOf(options) if options.iter().any(|it| end_of(it).is_some()) => vec![],
                Piece::NoneOf(_) => vec![at + piece.max_width()],
                Piece::Edge { edge, is_leading, is_negated } => Vec::from_iter(
                    (edge.is_at(content, at, *is_leading) != *is_negated).then_some(at),
                ),
            }
        };
        let all = (0..=content.len()).filter(follows).flat_map(after);
        ends = all.filter(|&end| end <= content.len()).collect();
    }
    !ends.is_empty()
}

/// A PE32 file with one empty section, whose entry point is its first byte.
fn portable_executable() -> Vec<u8> {
    let mut file = vec![0; 224];
    let fields: [(usize, &[u8]); 6] = [
        (0, b"MZ"),
        (60, &[64]),
        (64, b"PE\0\0\x4c\x01\x01"),
        (84, &[96]),
        (88, &[0x0b, 1]),
        (148, &[224]),
    ];
    for (at, bytes) in fields {
        file[at..][..bytes.len()].copy_from_slice(bytes);
    }
    file
}

fn elf_executable() -> Vec<u8> {
    let sections: [(u8, &[u8]); 3] = [(1, b"the code"), (7, b"data"), (0, b"\0.text\0.data\0")];
    let mut file = agent_testing::elf(true, sections);
    // The version, without which other readers don't take it for one.
    file[6] = 1;
    file
}
