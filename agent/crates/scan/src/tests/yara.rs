//! YARA rules as public sets have them.

use super::archives::{gzip, zip};
use super::{file_of, found, job, load, names, scanner};
use crate::Job;

const MARKER: &str = r#"rule marker { strings: $a = "MARK" condition: $a }"#;

#[test]
fn a_rule_that_cannot_run_is_named_and_stops_no_other() {
    let rules = [
        "import \"cuckoo\" import \"pe\" import \"console\"",
        "rule sandboxed { condition: cuckoo.network.dns_lookup(/x/) }",
        "private rule unfinished { strings: $a = \"rule",
        "rule signed { condition: pe.number_of_signatures > 0 or not console.log(\"x\") }",
        "rule dependent { condition:\n sandboxed } /* rule commented { } */",
        MARKER,
    ];
    let loaded = load(&[("a.yar", rules.join("\n"))]);
    let warnings = Vec::from_iter(loaded.diagnostics.iter().map(|it| it.to_string()));
    for (warning, (line, name)) in
        warnings.iter().zip([(2, "sandboxed"), (3, "unfinished"), (6, "dependent")])
    {
        assert!(
            warning.starts_with(&format!("a.yar:{line}: "))
                && warning.contains(&format!("rule {name} is left out")),
            "{warning}"
        );
    }
    assert_eq!(
        (warnings.len(), loaded.counts.yara_rules, loaded.counts.unsupported["YARA"]),
        (3, 2, 3)
    );
    assert_eq!(found(&loaded.scanner.unwrap(), b"MARK"), ["marker"]);
}

#[test]
fn rules_do_not_run_without_their_global_rule() {
    let guarded = "rule every { condition: true } global rule guard { condition: missing }";
    let loaded = load(&[("a.yar", guarded), ("b.yar", MARKER)]);
    assert_eq!((loaded.counts.yara_rules, loaded.counts.unsupported["YARA"]), (1, 2));
    assert_eq!(found(&loaded.scanner.unwrap(), b"MARK"), ["marker"]);
}

#[test]
fn a_file_is_bytes_in_any_encoding() {
    let latin =
        b"// caf\xe9\r\nrule latin { strings: $a = \"caf\xe9\" condition: $a }\r\n".to_vec();
    assert_eq!(found(&scanner(&[("a.yar", format!("// old\r{MARKER}\r"))]), b"MARK"), ["marker"]);
    let wide =
        Vec::from_iter(format!("\u{feff}{MARKER}").encode_utf16().flat_map(u16::to_le_bytes));
    assert_eq!(
        found(&scanner(&[("a.yar", latin), ("B.YAR", wide)]), b"caf\xe9 MARK"),
        ["latin", "marker"]
    );
}

#[test]
fn a_set_is_loaded_once_and_as_its_index_says() {
    let loaded = load(&[
        ("a.yar", "rule uses { condition: marker }"),
        ("common.yar", MARKER),
        ("few.yar", "include \"common.yar\""),
        ("index.yar", "// All\ninclude \"./common.yar\"\ninclude \"a.yar\"\n"),
    ]);
    assert_eq!((loaded.counts.yara_rules, loaded.diagnostics), (2, Vec::new()));
    assert_eq!(found(&loaded.scanner.unwrap(), b"MARK"), ["marker", "uses"]);
}

#[test]
fn a_hex_string_may_span_any_length() {
    let rules = r#"
        private rule far { strings: $a = { 53 54 41 52 54 [-] // gap
            ( 45 | 65 ) ?E ~00 } condition: $a }
        rule gap { strings: $a = { 53 54 41 52 54 [4000-6000] 45 4E 44 } condition: #a == 1 }
        rule uses { condition: any of (fa*) }
        rule lacks { condition: not far }"#;
    let scanner = scanner(&[("a.yar", rules)]);
    let found = |gap| found(&scanner, format!("START{}END", "x".repeat(gap)).as_bytes());
    assert_eq!(
        [found(4000), found(5000), found(70_000)],
        [&["gap", "uses"][..], &["gap", "uses"], &["uses"]]
    );
    assert_eq!(super::found(&scanner, b"START only"), ["lacks"]);
}

#[test]
fn variables_describe_the_file_or_the_member() {
    let rules = r#"
        rule outer { condition: filename == "A.PHP" and filepath == "/srv/A.PHP" and extension == ".php" and owner == "alice" }
        rule inner { condition: filename == "b.sh" and filetype == "PHP" }
        rule defined_ { condition: level == 3 and site == "shop" and filesize == 1 }"#;
    let scanner = scanner(&[("a.yar", rules)]);
    let named = |path: &str, content: &[u8]| {
        names(scanner.scan(&file_of(content), Job { path: path.into(), ..job() }).outcome)
    };
    assert_eq!(named("/srv/A.PHP", b"x"), ["defined_", "outer"]);
    assert_eq!(named("/a.zip", &zip(&[("www/b.sh", b"<?PHP")])), ["inner@www/b.sh"]);
    assert_eq!(named("/b.sh.gz", &gzip(b"<?php")), ["inner@b.sh"]);
}

#[test]
fn a_verdict_says_whether_another_name_could_change_it() {
    let rules = r#"
        private rule usual { condition: (extension == ".exe") }
        rule renamed { strings: $a = "tool" condition: $a and (not (usual or false) or filename matches /z/) }"#;
    let scanner = scanner(&[("a.yar", rules)]);
    for (path, content, is_found, is_name_bound) in [
        ("/a.exe", b"tool".to_vec(), false, true),
        ("/a.txt", b"tool".into(), true, true),
        ("/a.txt", b"text".into(), false, false),
        ("/a.exe.gz", gzip(&b"tool".repeat(50)), false, true),
    ] {
        let scan =
            scanner.scan(&file_of(&content), Job { path: path.into(), is_cached: true, ..job() });
        assert_eq!(
            (!names(scan.outcome).is_empty(), scan.is_name_bound),
            (is_found, is_name_bound),
            "{path}"
        );
    }
}
