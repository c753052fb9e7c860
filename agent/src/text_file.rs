//! Reads a text file however its editor saved it: UTF-8 or UTF-16, with or without a byte order mark.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use crate::diagnostics::reason;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: cannot read it: {}; check the path and its permissions", path.display(), reason(source))]
    Unreadable { path: PathBuf, source: io::Error },
    #[error("{}: larger than the limit of {} KiB; check that it is the right file", path.display(), limit / 1024)]
    TooLarge { path: PathBuf, limit: u64 },
    #[error("{}:{line}: not UTF-8 or UTF-16 text; save it as UTF-8", path.display())]
    Encoding { path: PathBuf, line: usize },
}

pub fn read(path: &Path, limit: u64) -> Result<String, Error> {
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|source| Error::Unreadable { path: path.into(), source })?;
    if bytes.len() as u64 > limit {
        return Err(Error::TooLarge { path: path.into(), limit });
    }
    decode(&bytes).map_err(|line| Error::Encoding { path: path.into(), line })
}

/// The text, or the line on which decoding failed.
fn decode(bytes: &[u8]) -> Result<String, usize> {
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => decode_utf16(bytes, u16::from_le_bytes)?,
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => decode_utf16(bytes, u16::from_be_bytes)?,
        _ => match str::from_utf8(bytes) {
            Ok(text) => text.to_owned(),
            Err(error) => {
                return Err(bytes[..error.valid_up_to()].split(|&byte| byte == b'\n').count());
            }
        },
    };
    Ok(text.trim_start_matches('\u{feff}').to_owned())
}

fn decode_utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, usize> {
    let (pairs, odd_byte) = bytes.as_chunks();
    let mut text = String::new();
    for character in char::decode_utf16(pairs.iter().copied().map(unit)) {
        text.push(character.map_err(|_| text.split('\n').count())?);
    }
    if odd_byte.is_empty() { Ok(text) } else { Err(text.split('\n').count()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_usual_encoding_gives_the_same_text() {
        let text = "state-dir: /run/é\r\n";
        for source in [text.to_owned(), format!("\u{feff}{text}")] {
            let little: Vec<u8> = source.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = source.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [source.as_bytes(), &little, &big] {
                assert_eq!(decode(bytes).as_deref(), Ok(text));
            }
        }
    }

    #[test]
    fn another_encoding_is_refused_with_its_line() {
        assert_eq!(decode(b"a: 1\nb: caf\xe9\n"), Err(2));
    }
}
