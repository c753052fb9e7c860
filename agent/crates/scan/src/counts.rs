//! Counts of signatures, for summaries and `agent status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// How many signatures were loaded, and how many were left out.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SignatureCounts {
    /// ClamAV's digests of files and of sections.
    pub hashes: usize,
    /// ClamAV's patterns and logical signatures.
    pub patterns: usize,
    /// YARA rules.
    pub yara_rules: usize,
    /// Digests of files that are never reported.
    pub allowed: usize,
    /// Signatures that were left out, by kind.
    pub unsupported: BTreeMap<String, usize>,
}

impl SignatureCounts {
    /// Whether nothing was loaded that could match a file.
    pub fn is_empty(&self) -> bool {
        self.hashes + self.patterns + self.yara_rules == 0
    }
}
