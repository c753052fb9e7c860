//! `.ndb` patterns, against a regular expression engine. `agent/tests/scanning.rs` compares
//! with `clamscan` itself.

use std::time::Duration;

use proptest::prelude::*;
use regex_automata::nfa::thompson::pikevm::PikeVM;

use super::{file_of, found, job, scanner};
use crate::search::CHUNK_BYTES;
use crate::{Job, Outcome, Skip};

/// Each as a pattern, and as a regular expression over `a`, `b` and `q`.
const PIECES: [(&str, &str); 8] = [
    ("61", "a"),
    ("6262", "bb"),
    ("??", "[abq]"),
    ("6?", "[ab]"),
    ("?1", "[aq]"),
    ("(61|627171|62{1})", "(a|bqq|b[abq])"),
    ("!(61|71)", "b"),
    ("{2}", "[abq]{2}"),
];
const GAPS: [(&str, &str); 7] = [
    ("", ""),
    ("", ""),
    ("*", "[abq]*"),
    ("{-2}", "[abq]{0,2}"),
    ("{3-}", "[abq]{3,}"),
    ("{1-3}", "[abq]{1,3}"),
    ("[2-3]", "[abq]{2,3}"),
];
const OFFSETS: [(&str, &str); 3] = [("*", ""), ("1", "^[abq]"), ("2,3", "^[abq]{2,5}")];

proptest! {
    #![proptest_config(ProptestConfig { cases: 300, ..agent_testing::seeded!() })]

    #[test]
    fn a_pattern_matches_what_its_regular_expression_does(
        offset in prop::sample::select(&OFFSETS[..]),
        parts in prop::collection::vec((prop::sample::select(&PIECES[..]), prop::sample::select(&GAPS[..])), 0..5),
        atom_at in any::<prop::sample::Index>(),
        contents in prop::collection::vec("[abq]{6,20}|[abq]{4}q{70}[abq]{12}", 20),
    ) {
        let mut parts = parts;
        parts.insert(atom_at.index(parts.len() + 1), (("6162", "ab"), GAPS[0]));
        let mut tokens: Vec<_> = parts.into_iter().flat_map(<[_; 2]>::from).collect();
        tokens.pop();
        let (hex, expression): (String, String) = tokens.into_iter().unzip();
        // In `aa[1-4]bbcc` the offset applies to `bbcc`, which the expression can't say.
        prop_assume!(hex.find('[') != Some(2));
        let scanner = scanner(&[("a.ndb", format!("A:0:{}:{hex}", offset.0))]);
        let expression = PikeVM::new(&format!("{}{expression}", offset.1)).unwrap();
        for content in contents {
            let expected = expression.is_match(&mut expression.create_cache(), &content);
            prop_assert_eq!(found(&scanner, content.as_bytes()).len(), usize::from(expected), "{} in {}", hex, content);
        }
    }
}

#[test]
fn a_match_is_found_across_two_chunks() {
    let scanner = scanner(&[("a.ndb", "A:0:*:6162636465666768")]);
    for before in [CHUNK_BYTES - 7, CHUNK_BYTES - 1, CHUNK_BYTES] {
        assert_eq!(found(&scanner, &[&vec![0; before][..], b"abcdefgh"].concat()), ["A"]);
    }
}

#[test]
fn a_negated_edge_matches_only_inside_a_word() {
    let scanner = scanner(&[("a.ndb", "A:0:*:!(W)6162")]);
    assert_eq!([b"...xab", b"....ab", b"ab...."].map(|it| found(&scanner, it).len()), [1, 0, 0]);
}

#[test]
fn gaps_do_not_multiply_the_work() {
    let scanner = scanner(&[("a.ndb", format!("A:0:*:{}62", "6161{1-500}6161*".repeat(5)))]);
    assert!(found(&scanner, &[b'a'; 10_000]).is_empty());
}

#[test]
fn a_slow_search_ends_at_the_deadline() {
    let scanner = scanner(&[("a.ndb", format!("A:0:*:{}62", "6161{1-500}".repeat(150)))]);
    let outcome = scanner
        .scan(&file_of(&vec![b'a'; 200_000]), Job { timeout: Duration::from_millis(200), ..job() })
        .outcome;
    assert!(matches!(outcome, Outcome::Skipped(Skip::TimedOut)), "{outcome:?}");
}
