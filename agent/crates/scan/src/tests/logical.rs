//! Logical signatures, beyond what is held against `clamscan`.

use serde_json::json;

use super::archives::{gzip, zip};
use super::{found, load, scanner};

#[test]
fn a_container_is_what_a_file_was_unpacked_from() {
    let lines = "Zipped;Container:CL_TYPE_ZIP,Target:0;0;776f7264\nBare;Container:CL_TYPE_ANY,Target:0;0;776f7264";
    let (scanner, text) = (scanner(&[("a.ldb", lines)]), b"word ".repeat(50));
    assert_eq!(found(&scanner, &text), ["Bare"]);
    assert_eq!(found(&scanner, &zip(&[("a", &text)])), ["Zipped@a"]);
    assert!(found(&scanner, &gzip(&text)).is_empty());
}

#[test]
fn what_cannot_run_is_counted_by_its_kind() {
    let lines = [
        "A;Target:0;0;6162",
        "B;Engine:1-50,Target:0;0;6162",
        "C;Target:2;0;6162",
        "D;Target:1,IconGroup1:X;0;6162",
        "E;Target:0;1;6162;0(>>2#hb2#=1)",
        r"F;Target:0;1;6162;0/(a)\1/",
    ];
    let counts = load(&[("a.ldb", lines.join("\r\n"))]).counts;
    let expected = json!({
        ".ldb for other file types": 1, ".ldb with a byte comparison or an image's hash": 1,
        ".ldb with a regular expression that isn't linear": 1,
        ".ldb with icons, handlers or intermediates": 1, "for other versions of ClamAV": 1,
    });
    assert_eq!((counts.patterns, json!(counts.unsupported)), (1, expected));
}
