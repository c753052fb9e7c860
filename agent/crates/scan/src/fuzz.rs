//! Fuzzes signatures, archives, a process's list of mappings, and the quarantine's records.

use std::sync::LazyLock;

use agent_testing::fuzz::{Target, text, texts};

use crate::clamav::fuzz::{ARCHIVE, HASHES, LOGICAL, PATTERNS, STEPS};
use crate::quarantine::parse_record;
use crate::tests::archives::{MARKED, bzip2, deb, gzip, marker, tar, zip, zstd};
use crate::tests::{Scanner, file_of, job};
use crate::yara::fuzz::YARA;
use crate::{Job, Outcome, memory};

agent_testing::fuzz_targets!([
    HASHES, PATTERNS, LOGICAL, STEPS, ARCHIVE, YARA, UNPACK, MAPS, QUARANTINE
]);

const UNPACK: Target = Target {
    name: "unpack",
    seeds: || {
        let layers = gzip(&tar(&[("a.zst", &zstd(MARKED))]));
        vec![
            deb(&layers),
            zip(&[("a", MARKED), ("b", &layers)]),
            bzip2(MARKED),
            tar(&[("a", MARKED)]),
        ]
    },
    run: |input| {
        static SCANNER: LazyLock<Scanner> = LazyLock::new(marker);
        let outcome = SCANNER.scan(&file_of(input), Job { max_bytes: 1 << 20, ..job() }).outcome;
        let is_found = matches!(outcome, Outcome::Found(_));
        assert!(is_found || memchr::memmem::find(input, MARKED).is_none());
        is_found.then_some(())
    },
};

const MAPS: Target = Target {
    name: "maps",
    seeds: || texts([memory::MAPS]),
    run: |input| memory::unbacked_code(text(input)?, 7).pop().map(drop),
};

const RECORD: &str = r#"{"version":1,"path_base64":"L2E=","quarantined_at":"2026-01-31T12:00:00Z",
"findings":[{"name":"A","engine":"hash"}],"size":1,"sha256":"00","mode":420,"uid":0,"gid":0,
"accessed":[1,2],"modified":[3,4],"attributes":[["dXNlci5h","Yg=="]]}"#;

const QUARANTINE: Target = Target {
    name: "quarantine",
    seeds: || texts([RECORD]),
    run: |input| {
        let rewritten =
            |json: &[u8]| serde_json::to_vec(&parse_record("record".into(), json).ok()?).ok();
        let json = rewritten(input)?;
        assert_eq!(rewritten(&json), Some(json));
        Some(())
    },
};
