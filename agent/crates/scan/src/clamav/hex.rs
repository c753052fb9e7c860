//! Parses the hexadecimal body of a pattern into steps.

use std::mem;

use super::steps::{Edge, Masked, Piece, Step};
use super::syntax::LineError::{self, Malformed, Unsupported};
use super::syntax::number;

/// The search recurses once for each step, so this bounds its stack.
const MAX_STEPS: usize = 200;
/// A fixed gap under this is that many wildcards, and so may be inside an alternative.
const SHORT_GAP: usize = 128;
const BAD_BYTE: LineError =
    Malformed("bad byte in the pattern", "write two hexadecimal digits, with `?` for any");
const BAD_GAP: LineError =
    Malformed("bad gap in the pattern", "write *, {N}, {-N}, {N-}, {N-M} or [N-M] between bytes");
const BAD_CHOICE: LineError = Malformed(
    "bad alternatives in the pattern",
    "write (aa|bb), and make them equally long after `!`",
);

pub(super) fn parse(mut text: &str) -> Result<Vec<Step>, LineError> {
    if text.starts_with('$') {
        return Err(Unsupported("with a macro"));
    }
    let (mut steps, mut gap) = (Vec::<Step>::new(), (0usize, 0usize));
    while !text.is_empty() {
        let bytes = take_bytes(&mut text)?;
        let piece = if bytes.width() > 0 {
            Piece::Bytes(bytes)
        } else if let Some((least, most)) = take_gap(&mut text)? {
            if steps.is_empty() || text.is_empty() {
                return Err(BAD_GAP);
            }
            gap = (gap.0.saturating_add(least), gap.1.saturating_add(most));
            continue;
        } else {
            let follows_edge = matches!(
                steps.last(),
                None | Some(Step { piece: Piece::Edge { is_leading: true, .. }, .. })
            );
            take_choice(&mut text, follows_edge || gap != (0, 0))?
        };
        steps.push(Step { gap: mem::take(&mut gap), piece });
    }
    if steps.len() > MAX_STEPS { Err(Unsupported("with over 200 parts")) } else { Ok(steps) }
}

/// What is between the brackets, if the text starts with one.
fn take_enclosed<'a>(text: &mut &'a str, open: &str, close: char) -> Option<&'a str> {
    let (inside, rest) = text.strip_prefix(open)?.split_once(close)?;
    *text = rest;
    Some(inside)
}

fn take_bytes(text: &mut &str) -> Result<Masked, LineError> {
    let nibble = |digit: u8| match digit {
        b'?' => Ok((0, 0)),
        _ => char::from(digit).to_digit(16).map(|value| (value as u8, 0xf)).ok_or(BAD_BYTE),
    };
    let mut bytes = Masked::default();
    loop {
        let mut rest = *text;
        if let Some(count @ 1..SHORT_GAP) = take_enclosed(&mut rest, "{", '}').and_then(number) {
            bytes.masks.resize(bytes.width() + count, 0);
            bytes.values.resize(bytes.masks.len(), 0);
            *text = rest;
            continue;
        }
        match *text.as_bytes() {
            [] | [b'*' | b'{' | b'[' | b'(' | b'!', ..] => return Ok(bytes),
            [high, low, ..] => {
                let (high, low) = (nibble(high)?, nibble(low)?);
                bytes.values.push(high.0 << 4 | low.0);
                bytes.masks.push(high.1 << 4 | low.1);
                *text = &text[2..];
            }
            [_] => return Err(BAD_BYTE),
        }
    }
}

fn take_gap(text: &mut &str) -> Result<Option<(usize, usize)>, LineError> {
    if let Some(rest) = text.strip_prefix('*') {
        *text = rest;
        return Ok(Some((0, usize::MAX)));
    }
    if !text.starts_with(['{', '[']) {
        return Ok(None);
    }
    let inside =
        take_enclosed(text, "{", '}').or_else(|| take_enclosed(text, "[", ']')).ok_or(BAD_GAP)?;
    let bounds = match inside.split_once('-').unwrap_or((inside, inside)) {
        ("", most) => Some(0).zip(number(most)),
        (least, "") => number(least).zip(Some(usize::MAX)),
        (least, most) => number(least).zip(number(most)),
    };
    bounds.filter(|(least, most)| least <= most).map(Some).ok_or(BAD_GAP)
}

fn take_choice(text: &mut &str, is_leading: bool) -> Result<Piece, LineError> {
    let is_negated = text.starts_with('!');
    let inside = take_enclosed(text, if is_negated { "!(" } else { "(" }, ')').ok_or(BAD_CHOICE)?;
    let edge = match inside {
        "B" => Edge::Boundary,
        "L" => Edge::Line,
        "W" => Edge::Word,
        _ => return alternatives(inside, is_negated),
    };
    if is_leading || text.is_empty() || text.starts_with(['*', '{', '(', '!']) {
        Ok(Piece::Edge { edge, is_leading, is_negated })
    } else {
        Err(Unsupported("with a boundary between bytes"))
    }
}

fn alternatives(inside: &str, is_negated: bool) -> Result<Piece, LineError> {
    let option = |mut text: &str| match take_bytes(&mut text)? {
        _ if !text.is_empty() => Err(Unsupported("with a gap or a choice inside a choice")),
        bytes if bytes.width() == 0 => Err(BAD_CHOICE),
        bytes => Ok(bytes),
    };
    let options: Vec<Masked> = inside.split('|').map(option).collect::<Result<_, _>>()?;
    match is_negated {
        false => Ok(Piece::OneOf(options)),
        true if options.windows(2).all(|pair| pair[0].width() == pair[1].width()) => {
            Ok(Piece::NoneOf(options))
        }
        true => Err(BAD_CHOICE),
    }
}

/// The pattern for the same text in UTF-16: a zero follows each byte. Gaps keep their widths.
pub fn widened(mut text: &str) -> String {
    let mut wide = String::new();
    while let Some(first) = text.chars().next() {
        let is_edge = ["(B)", "(L)", "(W)"].iter().any(|it| text.starts_with(it));
        if let Some(gap) =
            take_enclosed(&mut text, "{", '}').or_else(|| take_enclosed(&mut text, "[", ']'))
        {
            wide += &format!("{{{gap}}}");
            continue;
        }
        let is_byte = !is_edge && (first.is_ascii_hexdigit() || first == '?');
        let length = if is_edge { 3 } else { first.len_utf8() + usize::from(is_byte) };
        let (piece, rest) = text.split_at_checked(length).unwrap_or((text, ""));
        wide.extend([piece, if is_byte { "00" } else { "" }]);
        text = rest;
    }
    wide
}
