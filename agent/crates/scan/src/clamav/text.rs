//! ClamAV also searches a normalised copy of a text file, so that case and spacing hide nothing.

/// How much of a file decides whether it is text.
const SAMPLE_BYTES: usize = 1024;

pub fn is_text(content: &[u8]) -> bool {
    let is_binary = |byte: &u8| matches!(byte, 0..=6 | 0x0e..=0x1a | 0x1c..=0x1f | 0x7f);
    let is_utf16 = matches!(content, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]);
    is_utf16 || !content.iter().take(SAMPLE_BYTES).any(is_binary)
}

/// In lower case, with one space for each run of white space, and only printable ASCII.
pub fn normalised(content: &[u8]) -> Vec<u8> {
    let mut text = Vec::with_capacity(content.len());
    for byte in content {
        match byte {
            b'\t'..=b'\r' | b' ' if text.last() != Some(&b' ') => text.push(b' '),
            b'!'..=0x7f => text.push(byte.to_ascii_lowercase()),
            _ => {}
        }
    }
    text
}
