//! Knows a program by its content, from the first bytes that an exec has read anyway.
//!
//! An ELF file's entry point, the place of its section table and the sizes of its first segments
//! survive a copy, a rename, appended bytes and patched code. Only programs that are built from one
//! source, such as `true` and `false`, share them all.

use crate::hash::mix;

/// How much of a file's start [`of`] reads.
pub const BYTES: usize = 216;

/// `word` reads eight bytes at an offset from the file's start.
#[inline(always)]
pub fn of(word: impl Fn(usize) -> u64) -> u64 {
    // The type and the machine, `e_entry`, `e_shoff`, and the counts of segments and sections.
    let header = mix(mix(mix(word(16), word(24)), word(40)), word(56));
    // Each of the first three segments' `p_filesz`.
    mix(mix(mix(header, word(96)), word(152)), word(208))
}
