//! What the tests and benchmarks of the agent's crates share. It is never part of the product, and
//! depends on no other crate of the agent but `agent-common`, so that each of them can use it.

#![allow(clippy::unwrap_used, clippy::expect_used, reason = "a test fails by panicking")]

pub mod fuzz;
pub mod records;

use std::path::Path;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use agent_common::path_filter::{PathFilter, first_bytes_of};

/// The configuration of a property test that takes the same cases on every run. It is a macro so
/// that the benchmark, which uses this crate, builds the product's dependencies without proptest.
#[macro_export]
macro_rules! seeded {
    () => {
        proptest::test_runner::Config {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            cases: 2000,
            failure_persistence: None,
            ..Default::default()
        }
    };
}

/// Repeats `attempt` until it gives something, and fails once `limit` has passed.
#[track_caller]
pub fn wait_up_to<T>(limit: Duration, what: &str, mut attempt: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(found) = attempt() {
            return found;
        }
        assert!(started.elapsed() < limit, "waited in vain for {what}");
        thread::sleep(Duration::from_millis(100));
    }
}

/// Fails if a generated file in `docs` is stale. With `AGENT_UPDATE_DOCS=1`, rewrites it first.
pub fn assert_current(name: &str, generated: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../docs").join(name);
    if env::var_os("AGENT_UPDATE_DOCS").is_some() {
        fs::write(&path, generated).unwrap();
    }
    let committed = fs::read_to_string(path).unwrap_or_default();
    assert!(
        committed == generated,
        "docs/{name} is stale; rerun this test with AGENT_UPDATE_DOCS=1"
    );
}

/// Runs a path filter from `state` as the kernel does, from the leaf up.
pub fn passes_from(filter: &PathFilter, mut state: u64, path: &str) -> bool {
    for name in path.rsplit('/').filter(|name| !name.is_empty()) {
        state = filter.step(state, name.len() as u8, || first_bytes_of(name.as_bytes()));
        if let Some(verdict) = filter.decided(state) {
            return verdict;
        }
    }
    filter.accepts(state)
}

/// A small ELF file. Each section has the offset of its name in the last one, and its content.
pub fn elf(is_64_bit: bool, sections: [(u8, &[u8]); 3]) -> Vec<u8> {
    let (word, table_at, counts_at, entry_bytes) =
        if is_64_bit { (8, 40, 58, 64) } else { (4, 32, 46, 40) };
    let (mut file, mut table) = (vec![0; 64], Vec::new());
    for (name, content) in sections {
        let mut entry = vec![name, 0, 0, 0];
        entry.resize(8 + 2 * word, 0);
        entry.extend(&file.len().to_le_bytes()[..word]);
        entry.extend(&content.len().to_le_bytes()[..word]);
        entry.resize(entry_bytes, 0);
        table.extend(entry);
        file.extend(content);
    }
    let size = file.len().to_le_bytes();
    file[..6].copy_from_slice(&[0x7f, b'E', b'L', b'F', word as u8 / 4, 1]);
    file[table_at..][..word].copy_from_slice(&size[..word]);
    file[counts_at..][..6].copy_from_slice(&[entry_bytes as u8, 0, 3, 0, 2, 0]);
    [file, table].concat()
}
