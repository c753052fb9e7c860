//! What the search engines share: what they report, and their deadline.

use std::time::Instant;

use serde::{Deserialize, Serialize};

/// How much is read, hashed or searched between two checks of the deadline.
pub const CHUNK_BYTES: usize = 256 << 10;

/// The kind of signature that matched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    /// The EICAR test file.
    Builtin,
    /// A ClamAV digest, of a file or of a section.
    Hash,
    /// A ClamAV pattern or logical signature.
    Pattern,
    /// A YARA rule.
    Yara,
}

/// A signature that matched a file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Finding {
    /// The name of the signature or the rule.
    pub name: String,
    /// Its kind.
    pub engine: Engine,
    /// The member of an archive, with ` > ` between the levels, or the region of memory, that it
    /// matched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub member: Option<String>,
}

/// The deadline has passed.
#[derive(Debug, PartialEq)]
pub struct TimedOut;

#[derive(Clone, Copy)]
pub struct Deadline(pub Instant);

impl Deadline {
    pub fn check(self) -> Result<(), TimedOut> {
        if Instant::now() < self.0 { Ok(()) } else { Err(TimedOut) }
    }
}
