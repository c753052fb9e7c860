//! Files and members that are searched in windows.

use std::os::unix::fs::FileExt;
use std::time::Duration;

use super::archives::{MARKED, marker, tar, zip, zstd};
use super::{file_of, found, job, md5, names, scanner};
use crate::{Job, Outcome, Skip, WHOLE_BYTES};

const TERABYTE: u64 = 1 << 40;

fn sparse(size: u64, pieces: &[(u64, &[u8])]) -> std::fs::File {
    let file = file_of(b"");
    file.set_len(size).unwrap();
    pieces.iter().for_each(|(at, bytes)| file.write_all_at(bytes, *at).unwrap());
    file
}

#[test]
fn a_rule_sees_a_whole_sparse_file() {
    let rules = r#"import "math"
        rule apart { strings: $a = "first" $b = "second" condition:
            uint16(0) == 0x6966 and $a at 0 and $b at 0x8000000000 and #b == 1
            and filesize == 0x10000000000 and uint8(filesize - 1) == 0x21 and math.count(0x21, filesize - 9, 9) == 1 }
        rule long { strings: $a = { 73 65 63 6f 6e 64 [5000-6000] 74 68 69 72 64 } condition: $a }
        rule absent { strings: $a = "third" condition: not $a }"#;
    let (first, second) = (const_hex::encode("first"), const_hex::encode("second"));
    let ndb =
        format!("Placed:0:EOF-1048576:{first}\nMisplaced:0:0:{second}\nZeros:0:*:0000{second}0000");
    let ldb = format!("Both;Target:0;0=2&1;{first};{second}");
    let scanner = scanner(&[("a.yar", rules), ("a.ndb", &ndb), ("a.ldb", &ldb)]);
    let pieces: [(u64, &[u8]); 5] = [
        (0, b"first"),
        (TERABYTE / 2, b"second"),
        (TERABYTE / 2 + 5500, b"third"),
        (TERABYTE - (1 << 20), b"first"),
        (TERABYTE - 1, b"!"),
    ];
    let outcome = scanner.scan(&sparse(TERABYTE, &pieces), job()).outcome;
    assert_eq!(names(outcome), ["Both", "Placed", "Zeros", "apart", "long"]);
}

#[test]
fn a_match_across_two_windows_is_found() {
    let (scanner, filler) = (marker(), [1; 4096]);
    let file = sparse(2 * WHOLE_BYTES, &[(WHOLE_BYTES - 4096, &filler), (WHOLE_BYTES - 9, MARKED)]);
    assert_eq!(names(scanner.scan(&file, job()).outcome), ["Mark"]);
}

#[test]
fn a_waiting_process_gets_the_head_searched() {
    let (scanner, impatient) = (marker(), || Job { patience: Some(Duration::ZERO), ..job() });
    let scan =
        |at| scanner.scan(&sparse(TERABYTE, &[(at, MARKED), (TERABYTE - 1, b"!")]), impatient());
    assert_eq!(names(scan(5).outcome), ["Mark"]);
    assert_eq!(scan(WHOLE_BYTES * 2).outcome, Outcome::Skipped(Skip::Paused));
    let padded = sparse(TERABYTE, &[(0, &zstd(MARKED)), (TERABYTE - 1, b"!")]);
    assert_eq!(names(scanner.scan(&padded, impatient()).outcome), ["Mark@sample"]);
    let padded = sparse(TERABYTE, &[(0, &tar(&[("a", b"harmless")])), (TERABYTE - 1, b"!")]);
    assert_eq!(scanner.scan(&padded, job()).outcome, Outcome::Clean);
}

#[test]
fn padding_in_an_archive_hides_nothing() {
    let padding = vec![0; WHOLE_BYTES as usize + 1];
    let padded = [&padding, &b"end"[..]].concat();
    let hashes = format!("{}:{}:Padded\n{}:78:Mark", md5(&padded), padded.len(), md5(MARKED));
    let scanner = scanner(&[("a.hdb", hashes)]);
    let inner = zip(&[("c", MARKED)]);
    assert_eq!(
        found(&scanner, &zstd(&tar(&[("a", &padded), ("b", &inner)]))),
        ["Mark@b > c", "Padded@a"]
    );
    let file = sparse(padded.len() as u64, &[(padding.len() as u64, b"end")]);
    assert_eq!(names(scanner.scan(&file, job()).outcome), ["Padded"]);
}
