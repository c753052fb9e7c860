//! Makes bytes from a process safe to write: as a JSON string, or to a terminal.

use std::io::Write;

/// Characters that could move a cursor, break a line or reorder the text around them.
fn is_disruptive(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Whether every byte is printable ASCII other than `"` and `\`. It tests eight at a time.
#[inline(always)]
pub fn is_plain(bytes: &[u8]) -> bool {
    const ONES: u64 = u64::MAX / 255;
    let is_special = |word: [u8; 8]| {
        let word = u64::from_ne_bytes(word);
        // Each term sets a byte's top bit: below a space, above `~`, a quote, a backslash.
        let marks = word.wrapping_sub(ONES * 0x20)
            | word.wrapping_add(ONES)
            | word
            | (word ^ (ONES * b'"' as u64)).wrapping_sub(ONES)
            | (word ^ (ONES * b'\\' as u64)).wrapping_sub(ONES);
        marks & (ONES * 0x80) != 0
    };
    if let Some(&last) = bytes.last_chunk() {
        !is_special(last) && !bytes.as_chunks().0.iter().any(|&word| is_special(word))
    } else if let (Some(&first), Some(&last)) = (bytes.first_chunk::<4>(), bytes.last_chunk()) {
        !is_special(zerocopy::transmute!([first, last]))
    } else {
        bytes.iter().all(|&byte| matches!(byte, b' '..=b'~') && byte != b'"' && byte != b'\\')
    }
}

/// Writes a JSON string. Returns false if bytes that aren't UTF-8 had to become U+FFFD.
#[inline]
pub fn json_string(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    out.push(b'"');
    let exact = json_text(out, bytes);
    out.push(b'"');
    exact
}

/// As [`json_string`], without the quotes.
pub fn json_text(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    if !is_plain(bytes) {
        return escaped(out, bytes);
    }
    out.extend_from_slice(bytes);
    true
}

#[cold]
#[inline(never)]
fn escaped(out: &mut Vec<u8>, bytes: &[u8]) -> bool {
    let mut exact = true;
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => out.extend([b'\\', character as u8]),
                '\n' => out.extend(b"\\n"),
                '\t' => out.extend(b"\\t"),
                _ if is_disruptive(character) => {
                    append(out, format_args!("\\u{:04x}", character as u32))
                }
                _ => push_char(out, character),
            }
        }
        if !chunk.invalid().is_empty() {
            push_char(out, char::REPLACEMENT_CHARACTER);
            exact = false;
        }
    }
    exact
}

/// Serialises on one line, with no newline at the end. Unlike serde_json alone, it also escapes the
/// characters that could drive a terminal or reorder text.
pub fn json_line(value: &serde_json::Value) -> Vec<u8> {
    let text = value.to_string();
    if !text.contains(is_disruptive) {
        return text.into();
    }
    let mut out = Vec::new();
    for character in text.chars() {
        match is_disruptive(character) {
            true => append(&mut out, format_args!("\\u{:04x}", character as u32)),
            false => push_char(&mut out, character),
        }
    }
    out
}

/// Writes one word for a terminal: bare if it is plain, else in quotes with escapes.
pub fn terminal_word(out: &mut Vec<u8>, bytes: &[u8]) {
    if is_plain(bytes) && !bytes.is_empty() && !bytes.contains(&b' ') {
        return out.extend_from_slice(bytes);
    }
    out.push(b'"');
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            if is_disruptive(character) || matches!(character, '"' | '\\') {
                append(out, format_args!("{}", character.escape_default()));
            } else {
                push_char(out, character);
            }
        }
        for byte in chunk.invalid() {
            append(out, format_args!("\\x{byte:02x}"));
        }
    }
    out.push(b'"');
}

fn push_char(out: &mut Vec<u8>, character: char) {
    out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
}

/// Appends formatted text. Unlike `write!`, it has no result to handle.
pub fn append(out: &mut Vec<u8>, text: std::fmt::Arguments) {
    // Writing to a `Vec` can't fail.
    let _ = out.write_fmt(text);
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_fast_test_agrees_with_the_definition_for_every_byte_in_every_place() {
        for byte in 0..=255u8 {
            let expected = matches!(byte, b' '..=b'~') && !b"\"\\".contains(&byte);
            for (length, place) in (1..36).flat_map(|end| (0..end).map(move |it| (end, it))) {
                let mut text = *b"!#[]~ plain 0123456789 abcdefghijklm";
                text[place] = byte;
                assert_eq!(is_plain(&text[..length]), expected, "{byte:#x} at {place} of {length}");
            }
        }
    }

    #[test]
    fn a_terminal_gets_escapes_for_what_could_drive_it() {
        let mut out = Vec::new();
        terminal_word(&mut out, b"a\x1b[2J\n\xff\xc2\x9b\xe2\x80\xae\xc3\xa9");
        assert_eq!(String::from_utf8(out).unwrap(), r#""a\u{1b}[2J\n\xff\u{9b}\u{202e}é""#);
    }

    proptest! {
        #![proptest_config(agent_testing::seeded!())]

        #[test]
        fn json_strings_parse_back(bytes in prop_oneof![any::<Vec<u8>>(), ".*".prop_map(String::into_bytes)]) {
            let mut out = Vec::new();
            prop_assert_eq!(json_string(&mut out, &bytes), str::from_utf8(&bytes).is_ok());
            prop_assert_eq!(serde_json::from_slice::<String>(&out).unwrap(), String::from_utf8_lossy(&bytes));
        }
    }
}
