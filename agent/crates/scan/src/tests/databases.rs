//! Loading: what is counted, and what is refused.

use std::fs;

use proptest::prelude::*;
use serde_json::json;

use super::{archives, found, load, load_from, md5, scanner};
use crate::Options;

const WORD: &str = "Word:0:*:776f7264\n";

pub fn tar(members: &[(&str, &str)]) -> Vec<u8> {
    archives::tar(&Vec::from_iter(members.iter().map(|(name, text)| (*name, text.as_bytes()))))
}

pub fn with_header(body: &[u8]) -> Vec<u8> {
    let header = format!("ClamAV-VDB:01 Jan 2026 00-00 +0000:1:2:90:{}:none:test:1", md5(body));
    [format!("{header:512}").as_bytes(), body].concat()
}

pub fn cud(members: &[(&str, &str)]) -> Vec<u8> {
    with_header(&archives::gzip(&tar(members)))
}

fn error_of(files: &[(&str, impl AsRef<[u8]>)]) -> String {
    let loaded = load(files);
    assert!(loaded.scanner.is_none());
    loaded.diagnostics[0].to_string()
}

#[test]
fn a_malformed_line_is_named_with_its_file_and_cause() {
    let digest = md5(b"");
    for (name, line, cause) in [
        ("a.hdb", "abc:1:Name", "the digest is not"),
        ("a.hdb", &format!("{}:1:Name", "z".repeat(32)), "the digest is not"),
        ("a.hsb", &format!("{digest}:-1:Name"), "bad size"),
        ("a.fp", &format!("{digest}:1"), "too few fields"),
        ("a.hdb", &format!("{digest}:1:"), "bad name"),
        ("a.hdb", &format!("{digest}:1:Name:new"), "the functionality level"),
        ("a.ndb", "Name:0:*:6162:1:255:1", "too many fields"),
        ("a.ndb", "Name:elf:*:6162", "bad target"),
        ("a.ndb", "Name:0:EOF+1:6162", "bad offset"),
        ("a.ndb", "Name:0:EP+1:6162", "the offset needs an executable"),
        ("a.ndb", "Name:0:*:61626", "bad byte"),
        ("a.ndb", "Name:0:*:6162{5-2}6364", "bad gap"),
        ("a.ndb", "Name:0:*:6162*", "bad gap"),
        ("a.ndb", "Name:0:*:6162!(63|6465)", "bad alternatives"),
        ("a.ndb", "Name:0:*:61??62", "the pattern is too vague"),
        ("a.ndb", "# old\rName:0:*:6162", "it has a carriage return"),
        ("a.mdb", &format!("{digest}:1:Name"), "bad size"),
        ("a.ldb", "Name;Target:0", "too few fields"),
        ("a.ldb", "Name;Engine:51-255;0;6162", "bad target description"),
        ("a.ldb", "Name;Target:0;0&1;6162", "bad logical expression"),
        ("a.ldb", "Name;Target:0;(0;6162", "bad logical expression"),
        ("a.ldb", "Name;Target:0;0;6162::z", "bad subsignature modifier"),
        ("a.ldb", "Name;Target:0;1;6162;0/a", "bad regular expression"),
        ("a.ndb", &"6".repeat(1 << 20), "the line is over"),
    ] {
        let error = error_of(&[(name, format!("# A comment\r\n\n{line}\n"))]);
        assert!(error.starts_with(&format!("{name}:3: {cause}")), "{error}");
    }
}

#[test]
fn a_bad_line_costs_only_itself() {
    let loaded = load(&[("a.ndb", format!("bad\n{}\n{WORD}", "6".repeat(3 << 20)))]);
    assert_eq!(
        Vec::from_iter(loaded.diagnostics.iter().map(|it| (it.place.line, it.is_error))),
        [(1, false), (2, false)]
    );
    assert_eq!(json!(loaded.counts.unsupported), json!({ "malformed": 2 }));
    assert_eq!(found(&loaded.scanner.unwrap(), b"a word"), ["Word"]);
}

#[test]
fn an_error_in_yara_is_named_with_its_file_and_line() {
    for (included, expected) in [
        ("\n\nrule a { condition: }", "b.inc:3: syntax error"),
        ("\nrule a { condition: $missing }", "b.inc:2: unknown variable"),
        ("\ninclude \"a.yar\"", "b.inc:2: `a.yar` includes this file in turn"),
        ("include \"/dev/null\"", "b.inc:1: `/dev/null` is not a file"),
    ] {
        let error = error_of(&[("a.yar", "include \"b.inc\""), ("b.inc", included)]);
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn a_folder_without_signatures_is_an_error() {
    let error = error_of(&[("README", "x"), (".hidden.ndb", WORD)]);
    assert!(error.contains("no signature files here") && error.contains(".cud"), "{error}");
}

#[test]
fn archives_are_read_and_what_is_left_out_is_counted() {
    let hashes = format!("{}:6:Sample\n", md5(b"sample"));
    let patterns =
        format!("{WORD}Html:3:*:6162\nPdf:10:*:6162\nNew:0:*:6162:250\nOld:0:*:6162:1:50\n");
    let members = [
        ("COPYING", "x"),
        ("a.info", "x"),
        ("a.hdb", &hashes),
        ("a.ndb", &patterns),
        ("a.cdb", "x\ny\n"),
        ("1.cbc", "x\ny\n"),
        ("a.new", "x"),
    ];
    for file in [("a.cud", cud(&members)), ("a.cld", with_header(&tar(&members)))] {
        let loaded = load(&[file]);
        let unsupported = json!({
            ".cbc": 1, ".cdb": 2, ".ndb for HTML": 1, ".ndb for other file types": 1,
            "for other versions of ClamAV": 2, "other files in an archive": 1,
        });
        assert_eq!(
            json!(loaded.counts),
            json!({ "hashes": 1, "patterns": 1, "yara_rules": 0, "allowed": 0, "unsupported": unsupported })
        );
        let scanner = loaded.scanner.unwrap();
        assert_eq!(
            [found(&scanner, b"sample"), found(&scanner, b"a word")],
            [["Sample"], ["Word"]]
        );
    }
}

#[test]
fn a_damaged_archive_is_named() {
    let (whole, plain) = (cud(&[("a.ndb", WORD)]), with_header(&tar(&[("a.cdb", "x\ny\n")])));
    for (name, bytes, expected) in [
        ("a.cvd", &b"<html>"[..], "a.cvd: it has no ClamAV-VDB header"),
        ("a.cvd", &whole[..whole.len() - 1], "a.cvd: its content doesn't have the MD5"),
        ("a.cud", &whole[..whole.len() - 1], "a.cud: cannot unpack it"),
        ("a.cld", &plain[..1026], "a.cld: it is cut short"),
        ("a.cld", &plain[..512], "a.cld: it holds no files"),
        ("a.cvd", &whole, "a.cvd: it doesn't have ClamAV's digital signature"),
        ("a.cud", &cud(&[("b.ndb", "\nbad")]), "a.cud(b.ndb):2: too few fields"),
    ] {
        let error = error_of(&[(name, bytes)]);
        assert!(error.starts_with(expected), "{error}");
    }
}

#[test]
fn every_folder_and_file_is_announced_before_it_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let paths = ["", "inner", "inner/a.yar", "inner/b.inc"].map(|name| folder.path().join(name));
    let mut announced = Vec::new();
    // Each appears only when its folder is announced, or gets its content when it is itself.
    let loaded =
        load_from(&Options { paths: paths[..1].into(), ..Options::default() }, &mut |path| {
            announced.push(path.to_owned());
            match announced.len() {
                1 => fs::create_dir(&paths[1]).unwrap(),
                2 => fs::write(&paths[2], "").unwrap(),
                3 => fs::write(&paths[2], "include \"b.inc\"").unwrap(),
                _ => fs::write(&paths[3], "rule a { condition: true }").unwrap(),
            }
        });
    assert_eq!((announced, loaded.counts.yara_rules), (paths.into(), 1));
}

#[test]
fn each_yara_file_has_its_own_names_and_global_rules() {
    let closed = "global rule gate { condition: false } rule same { condition: true }";
    let scanner = scanner(&[("a.yar", closed), ("b.yara", "rule same { condition: true }")]);
    assert_eq!(found(&scanner, b"x"), ["same"]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 400, ..agent_testing::seeded!() })]

    #[test]
    fn a_damaged_database_loads_or_is_refused_by_name(
        which in 0..5usize,
        edits in prop::collection::vec((any::<prop::sample::Index>(), prop_oneof![any::<u8>(), prop::sample::select(&b":*?{}[]()|!-,0\n"[..])]), 1..4),
    ) {
        let patterns = "A:6:EP-1,4:61[1-2]6263{2-}(64|65{2}66)*!(67|68)696a(B):51\nB:1:SE1:(L)6162??6?\n";
        let (name, mut bytes): (_, Vec<u8>) = match which {
            0 => ("a.hdb", format!("{}:6:Name:73", md5(b"")).into()),
            1 => ("a.ndb", patterns.into()),
            2 => ("a.yar", "rule a { strings: $a = { 61 [1-2] (62|63) } $b = /a.{2}/ condition: #a > 1 or $b }".into()),
            3 => ("a.cud", cud(&[("a.ndb", patterns)])),
            _ => ("a.cld", with_header(&tar(&[("a.ndb", patterns)])[..1536])),
        };
        for (at, byte) in edits {
            *at.get_mut(&mut bytes) = byte;
        }
        let loaded = load(&[(name, bytes)]);
        prop_assert_eq!(loaded.scanner.is_none(), loaded.diagnostics.iter().any(|diagnostic| diagnostic.is_error));
        for diagnostic in loaded.diagnostics.iter().filter(|it| !it.text.starts_with("none of its")) {
            prop_assert!(diagnostic.place.file.starts_with(name), "{diagnostic}");
            prop_assert!(which > 1 || diagnostic.place.line > 0, "{diagnostic}");
        }
        if let Some(scanner) = loaded.scanner {
            found(&scanner, b"\x7fELF a.bc..d.ij ab");
        }
    }
}
