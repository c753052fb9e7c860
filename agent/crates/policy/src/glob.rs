//! Glob patterns for paths and names, with the reference matcher that the automata are tested
//! against.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

use agent_base::Problem;

pub const MAX_BYTES: usize = 4096;

/// A set of bytes. Byte `b` is bit `b % 64` of word `b / 64`.
pub type ByteSet = [u64; 4];

/// A pattern for an absolute path.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Glob {
    text: String,
    names: Vec<Name>,
}

/// The pattern for one component of a path, or for several.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Name {
    /// Zero or more names. A trailing `**` is a `*` name and then this.
    Any,
    Pieces(Vec<Piece>),
}

/// One element of the pattern for a name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Piece {
    Byte(u8),
    /// One byte from a set. The set may include a slash, although no file's name has one.
    Set(ByteSet),
    /// `*`. The parser never produces two in a row.
    Star,
}

impl Glob {
    /// The components from the root down. Empty for `/` itself.
    pub fn names(&self) -> &[Name] {
        &self.names
    }

    /// The plain reference that the automata are tested against.
    #[cfg(test)]
    pub fn matches(&self, path: &[u8]) -> bool {
        let names: Vec<_> = path.split(|&it| it == b'/').filter(|it| !it.is_empty()).collect();
        names_match(&self.names, &names)
    }
}

#[cfg(test)]
fn names_match(pattern: &[Name], names: &[&[u8]]) -> bool {
    match pattern.split_first() {
        None => names.is_empty(),
        Some((Name::Any, rest)) => (0..=names.len()).any(|skip| names_match(rest, &names[skip..])),
        Some((Name::Pieces(pieces), rest)) => names
            .split_first()
            .is_some_and(|(name, names)| pieces_match(pieces, name) && names_match(rest, names)),
    }
}

/// Matches one name. It backtracks only to the last star, so a workload's name can't make it slow.
pub fn pieces_match(pieces: &[Piece], name: &[u8]) -> bool {
    let (mut piece, mut at, mut last_star) = (0, 0, None);
    while let Some(&byte) = name.get(at) {
        let fits = match pieces.get(piece) {
            Some(Piece::Star) => {
                piece += 1;
                last_star = Some((piece, at));
                continue;
            }
            Some(&Piece::Byte(wanted)) => wanted == byte,
            Some(Piece::Set(set)) => has(set, byte),
            None => false,
        };
        if fits {
            (piece, at) = (piece + 1, at + 1);
        } else if let Some((after, from)) = last_star {
            (piece, at) = (after, from + 1);
            last_star = Some((piece, at));
        } else {
            return false;
        }
    }
    pieces[piece..].iter().all(|&piece| piece == Piece::Star)
}

impl Display for Glob {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

impl FromStr for Glob {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        if text.len() > MAX_BYTES {
            return Err(Problem::new(
                format!("it is over the limit of {MAX_BYTES} bytes"),
                "use `**` for a part",
            ));
        }
        let Some(rest) = text.strip_prefix('/').or(text.starts_with("**/").then_some(text)) else {
            return Err(Problem::new(
                "it isn't absolute",
                "start it with `/`, or with `**/` for anywhere",
            ));
        };
        if rest.ends_with('/') {
            return Err(Problem::new(
                "it ends in a slash",
                "add `**` for all in the folder, or drop it",
            ));
        }
        let mut names = Vec::new();
        for name in rest.split_terminator('/') {
            names.push(match name {
                "**" if names.last() == Some(&Name::Any) => continue,
                "**" => Name::Any,
                "" | "." | ".." => {
                    return Err(Problem::new(
                        "resolved paths have no `//`, `.` or `..`",
                        "leave it out",
                    ));
                }
                _ if name.replace("\\\\", "_").replace("\\*", "_").contains("**") => {
                    return Err(Problem::new("`**` must stand alone", "use `*` within a name"));
                }
                _ => Name::Pieces(kernel_pieces(name)?),
            });
        }
        if names.last() == Some(&Name::Any) {
            names.insert(names.len() - 1, Name::Pieces(vec![Piece::Star]));
        }
        Ok(Self { text: text.into(), names })
    }
}

/// Parses the pattern for one name. A slash in it is a byte like any other.
pub fn pieces(text: &str) -> Result<Vec<Piece>, Problem> {
    let (mut rest, mut pieces) = (text.as_bytes(), Vec::new());
    while let Some((&first, after)) = rest.split_first() {
        match first {
            b'*' if pieces.last() == Some(&Piece::Star) => {}
            b'*' => pieces.push(Piece::Star),
            b'?' => pieces.push(Piece::Set([u64::MAX; 4])),
            b'{' => {
                return Err(Problem::new(
                    "braces give no choice",
                    "use a list, or `\\{` for a brace",
                ));
            }
            b'[' => {
                rest = after;
                pieces.push(class(&mut rest)?);
                continue;
            }
            _ => {
                pieces.push(Piece::Byte(literal(&mut rest)?));
                continue;
            }
        }
        rest = after;
    }
    Ok(pieces)
}

/// Like [`pieces`], for a name that the kernel matches, where a zero byte would end the name.
pub fn kernel_pieces(text: &str) -> Result<Vec<Piece>, Problem> {
    let pieces = pieces(text)?;
    if pieces.contains(&Piece::Byte(0)) {
        return Err(Problem::new("a zero byte ends a name", "leave it out, and what follows it"));
    }
    Ok(pieces)
}

fn literal(rest: &mut &[u8]) -> Result<u8, Problem> {
    let digit = |byte: u8| {
        let digit = char::from(byte).to_digit(16).map(|digit| digit as u8);
        digit
            .ok_or_else(|| Problem::new("`\\x` lacks its two digits", "write a byte as in `\\xff`"))
    };
    let (byte, after) = match **rest {
        [b'\\', b'x', high, low, ref after @ ..] => (digit(high)? << 4 | digit(low)?, after),
        [] | [b'\\'] | [b'\\', b'x', ..] => {
            return Err(Problem::new(
                "it ends within `[...]` or after `\\`",
                "close it, or escape it",
            ));
        }
        [b'\\', byte, ref after @ ..] | [byte, ref after @ ..] => (byte, after),
    };
    *rest = after;
    Ok(byte)
}

/// Parses a character class, after its `[`.
fn class(rest: &mut &[u8]) -> Result<Piece, Problem> {
    let is_negated = matches!(rest.first(), Some(b'!' | b'^'));
    *rest = &rest[usize::from(is_negated)..];
    let mut set = [0; 4];
    while set == [0; 4] || rest.first() != Some(&b']') {
        if rest.starts_with(b"[:") || rest.first().is_some_and(|byte| !byte.is_ascii()) {
            return Err(Problem::new("a class holds single bytes", "write them as in `[0-9a-f]`"));
        }
        let low = literal(rest)?;
        let mut high = low;
        if matches!(**rest, [b'-', next, ..] if next != b']') {
            *rest = &rest[1..];
            high = literal(rest)?;
        }
        if high < low {
            return Err(Problem::new("a range runs backwards", "put the lower end first"));
        }
        (low..=high).for_each(|byte| set[usize::from(byte / 64)] |= 1 << (byte % 64));
    }
    *rest = &rest[1..];
    Ok(Piece::Set(set.map(|word: u64| if is_negated { !word } else { word })))
}

/// The pattern that matches only these bytes.
pub fn escaped(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    let hexadecimal = |text: &mut String, bytes: &[u8]| {
        for byte in bytes {
            // Writing to a string can't fail.
            let _ = write!(text, "\\x{byte:02x}");
        }
    };
    for chunk in bytes.as_ref().utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '*' | '?' | '[' | '{' | '\\' => text.extend(['\\', character]),
                ' '..='~' => text.push(character),
                _ if character.is_alphanumeric() => text.push(character),
                _ => hexadecimal(&mut text, character.encode_utf8(&mut [0; 4]).as_bytes()),
            }
        }
        hexadecimal(&mut text, chunk.invalid());
    }
    text
}

/// The inverse of [`pieces`]: writes a pattern as text.
pub fn pattern_text(pieces: &[Piece]) -> String {
    let byte = |byte: u8| match byte {
        _ if byte.is_ascii_alphanumeric() => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    let piece_text = |piece: &Piece| match *piece {
        Piece::Byte(byte) => escaped([byte]),
        Piece::Star => "*".into(),
        Piece::Set(set) if set == [u64::MAX; 4] => "?".into(),
        Piece::Set(set) if set == [0; 4] => "[!\\x00-\\xff]".into(),
        Piece::Set(set) => {
            let members: Vec<u8> = (0..=u8::MAX).filter(|&byte| has(&set, byte)).collect();
            let ranges = members.chunk_by(|low, high| high - low == 1).map(|run| match *run {
                [low, .., high] => format!("{}-{}", byte(low), byte(high)),
                _ => run.iter().copied().map(byte).collect(),
            });
            format!("[{}]", ranges.collect::<String>())
        }
    };
    pieces.iter().map(piece_text).collect()
}

pub fn has(set: &ByteSet, byte: u8) -> bool {
    set[usize::from(byte / 64)] >> (byte % 64) & 1 == 1
}

/// The pattern that matches only that text.
pub fn exactly(text: &str) -> Vec<Piece> {
    text.bytes().map(Piece::Byte).collect()
}
