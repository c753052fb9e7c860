//! What the parsers of signature lines share.

/// The functionality level of ClamAV 1.4. A signature can name the levels that it is meant for.
pub const LEVEL: usize = 216;
pub const OTHER_VERSIONS: &str = "for other versions of ClamAV";

/// Why a line was not loaded.
#[derive(Debug, PartialEq)]
pub enum LineError {
    /// The cause, then the fix.
    Malformed(&'static str, &'static str),
    /// The kind of signature, as the summary counts it.
    Unsupported(&'static str),
}

/// Parses digits only, where `str::parse` would also take a sign.
pub fn number(text: &str) -> Option<usize> {
    text.parse::<u32>().ok().filter(|_| !text.starts_with('+')).map(|number| number as usize)
}
