//! The scanner's verdicts.

use std::fs::{self, File};
use std::os::fd::OwnedFd;
use std::time::Duration;

use proptest::prelude::*;

use super::{Scanner, file_of, found, job, md5, scanner};
use crate::{Job, Outcome, Skip, eicar, targets};

fn for_word() -> Scanner {
    scanner(&[("a.ndb", "Word:0:*:776f7264")])
}

#[test]
fn eicar_is_found_only_as_its_definition_says() {
    let (scanner, text) = (for_word(), Vec::from_iter(eicar::text()));
    assert_eq!(md5(&text), "44d88612fea8a8f36de82e1278abb02f");
    let around = |before: &[u8], after: &[u8]| found(&scanner, &[before, &text, after].concat());
    assert_eq!([around(b"", b""), around(b"", &[b'\n'; 60])], [[eicar::NAME]; 2]);
    assert!([around(b" ", b""), around(b"", b"x"), around(b"", &[b'\n'; 61])].concat().is_empty());
}

#[test]
fn allowed_files_and_ignored_names_are_not_reported() {
    let scanner = scanner(&[
        ("a.ndb", "Word:0:*:776f7264\nNoisy:0:*:776f"),
        (
            "a.yar",
            "rule word { strings: $a = \"word\" condition: $a } rule noisy { condition: true }",
        ),
        ("a.fp", &format!("{}:9:Ours", md5(b"good word"))),
        ("a.ign2", "Noisy\nYARA.noisy"),
    ]);
    assert_eq!(found(&scanner, b"evil word"), ["Word", "word"]);
    assert!(found(&scanner, b"good word").is_empty());
}

#[test]
fn a_hash_needs_its_size_and_every_name_for_it_is_reported() {
    let digest = md5(&[7; 200]);
    let scanner = scanner(&[(
        "a.hdb",
        format!("{digest}:200:B\n{digest}:201:Wrong\n{digest}:*:Any:73\n{digest}:200:A"),
    )]);
    assert_eq!(found(&scanner, &[7; 200]), ["A", "Any", "B"]);
    assert!(found(&scanner, &[8; 200]).is_empty());
}

#[test]
fn what_was_not_scanned_is_never_clean() {
    let scanner = for_word();
    let skip = |file: &File, job| match scanner.scan(file, job).outcome {
        Outcome::Skipped(skip) => skip,
        other => panic!("{other:?}"),
    };
    assert_eq!(skip(&file_of(b"harmless"), Job { max_bytes: 7, ..job() }), Skip::Outgrown(8));
    assert_eq!(
        skip(&file_of(b"harmless"), Job { timeout: Duration::ZERO, ..job() }),
        Skip::TimedOut
    );
    let (reader, _writer) = std::io::pipe().unwrap();
    assert!(matches!(skip(&OwnedFd::from(reader).into(), job()), Skip::NotRegular));
    let named = tempfile::NamedTempFile::new().unwrap();
    let write_only = File::options().write(true).open(&named).unwrap();
    assert!(matches!(skip(&write_only, job()), Skip::Unreadable(_)));
    // It holds more than its size says, as a file does that grows.
    assert!(matches!(skip(&File::open("/proc/self/comm").unwrap(), job()), Skip::Changed));
}

#[test]
fn a_file_that_grows_while_it_is_read_is_still_searched() {
    let scanner = scanner(&[("a.yar", "rule grown { strings: $a = \"Linux\" condition: $a }")]);
    // Its size is given as zero.
    let outcome = scanner.scan(&File::open("/proc/version").unwrap(), job()).outcome;
    assert!(matches!(&outcome, Outcome::Found(all) if all[0].name == "grown"), "{outcome:?}");
}

#[test]
fn a_slow_yara_rule_ends_at_the_deadline() {
    let scanner =
        scanner(&[("a.yar", "rule slow { condition: for all i in (0..4000000000) : (i >= 0) }")]);
    let outcome = scanner
        .scan(&file_of(b"harmless"), Job { timeout: Duration::from_millis(100), ..job() })
        .outcome;
    assert!(matches!(outcome, Outcome::Skipped(Skip::TimedOut)), "{outcome:?}");
}

#[test]
fn processes_are_listed_only_from_a_mounted_proc() {
    let proc = tempfile::tempdir().unwrap();
    assert!(targets::all_pids(proc.path()).is_err());
    for name in ["self", "12", "3", "sys"] {
        fs::create_dir(proc.path().join(name)).unwrap();
    }
    assert_eq!(targets::all_pids(proc.path()).unwrap(), [3, 12]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, ..agent_testing::seeded!() })]

    #[test]
    fn an_executable_with_damaged_tables_is_still_searched(
        magic in prop::sample::select(vec![&b"\x7fELF\x02\x01\x01"[..], b"\x7fELF\x01\x02\x01", b"MZ"]),
        tables in prop::collection::vec(prop::sample::select(&[0u8, 0, 0, 0, 1, 56, 64, 255][..]), 0..300),
    ) {
        let scanner = scanner(&[("a.ndb", "A:6:*:776f\nA:1:*:776f\nA:6:EP-9,9:776f\nA:6:SE1:776f\nA:1:SL+1:776f")]);
        prop_assert_eq!(found(&scanner, &[magic, &tables, b"word"].concat()), ["A"]);
    }
}
