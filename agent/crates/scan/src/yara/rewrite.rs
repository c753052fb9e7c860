//! Rewrites a rule's text for what boreal doesn't do. Its lines stay as they are.

use std::ops::Range;

use boreal_parser::hex_string::{self, Mask, Token as Hex, parse_hex_string};

use super::lexer::{Item, Kind, Token};
use super::variables::{ANY_NAME, SIZE};

/// boreal finds no longer match of a hex string, unless it searches for that one by itself.
const MAX_SPAN: u64 = 4096;
/// Deeper parentheses are left as they are, and boreal refuses them.
const MAX_DEPTH: usize = 64;
const MAX_CLUE_BYTES: usize = 32;

/// A range of the file, and what to put in its place.
pub type Edit = (Range<usize>, String);

/// The item's text with those edits.
pub fn apply(text: &str, item: &Item, mut edits: Vec<Edit>) -> String {
    edits.sort_by_key(|(range, _)| (range.start, range.end));
    let (mut rewritten, mut done) = (String::with_capacity(item.range.len()), item.range.start);
    for (range, replacement) in &edits {
        rewritten.extend([&text[done..range.start], replacement]);
        done = range.end;
    }
    rewritten + &text[done..item.range.end]
}

pub fn size_edits(condition: &[Token]) -> Vec<Edit> {
    condition.iter().filter(|it| it.is("filesize")).map(|it| (it.range(), SIZE.into())).collect()
}

/// Makes each operand of `and` and `or` that tests the name hold under [`ANY_NAME`]. A rule that
/// doesn't match then, matches under no name.
pub fn name_edits(
    tokens: &[Token],
    tests_name: &dyn Fn(&Token) -> bool,
    depth: usize,
) -> Vec<Edit> {
    let (Some(first), Some(last)) = (tokens.first(), tokens.last()) else { return Vec::new() };
    if !tokens.iter().any(tests_name) {
        return Vec::new();
    }
    let (mut open, mut operands, mut start, mut is_enclosed) =
        (0, Vec::new(), 0, first.text == "(");
    for (at, token) in tokens.iter().enumerate() {
        open += i32::from(token.text == "(") - i32::from(token.text == ")");
        is_enclosed &= open > 0 || at + 1 == tokens.len();
        if open == 0 && (token.is("and") || token.is("or")) {
            operands.push(&tokens[start..at]);
            start = at + 1;
        }
    }
    match tokens {
        _ if depth > MAX_DEPTH => Vec::new(),
        _ if start > 0 => {
            operands.push(&tokens[start..]);
            operands.iter().flat_map(|it| name_edits(it, tests_name, depth + 1)).collect()
        }
        [_, inside @ .., _] if is_enclosed => name_edits(inside, tests_name, depth + 1),
        _ => {
            let end = last.range().end;
            vec![(first.start..first.start, format!("({ANY_NAME} or ")), (end..end, ")".into())]
        }
    }
}

/// A hex string whose match can be longer than boreal looks.
pub struct LongString {
    /// Makes it a regular expression, which is searched for by itself and without a limit.
    pub edit: Edit,
    /// Stretches of bytes that every match has.
    pub clues: Vec<Vec<u8>>,
}

pub fn long_strings(item: &Item) -> Vec<LongString> {
    let long = |token: &Token| {
        let pieces = parse_hex_string(token.text).ok().filter(|it| span(it) > MAX_SPAN)?;
        // An anchor, even one that needn't hold, makes boreal search for it by itself.
        let lines = "\n".repeat(token.text.matches('\n').count());
        let edit = (token.range(), format!("/{}($|)/s{lines}", expression(&pieces)));
        Some(LongString { edit, clues: clues(&pieces) })
    };
    item.tokens
        .iter()
        .filter(|it| it.kind == Kind::Hex && it.text.contains('['))
        .filter_map(long)
        .collect()
}

fn span(pieces: &[Hex]) -> u64 {
    let width = |piece: &Hex| match piece {
        Hex::Jump(jump) => jump.to.unwrap_or(u32::MAX).into(),
        Hex::Alternatives(options) => options.iter().map(|it| span(it)).max().unwrap_or(0),
        _ => 1,
    };
    pieces.iter().map(width).sum()
}

/// The longest few runs of fixed bytes. Short ones are in every file, and would only cost time.
fn clues(pieces: &[Hex]) -> Vec<Vec<u8>> {
    let byte = |piece: &Hex| if let Hex::Byte(byte) = piece { Some(*byte) } else { None };
    let runs = pieces.split(|piece| byte(piece).is_none());
    let mut runs = Vec::from_iter(
        runs.map(|run| Vec::from_iter(run.iter().filter_map(byte).take(MAX_CLUE_BYTES))),
    );
    runs.retain(|run| run.len() >= 3);
    runs.sort_by_key(|run| std::cmp::Reverse(run.len()));
    runs.dedup();
    let count = runs.iter().take_while(|run| run.len() >= 4).count().clamp(1, 6);
    runs.truncate(count);
    runs
}

fn expression(pieces: &[Hex]) -> String {
    let class = |nibble: u8, mask: &Mask| match mask {
        Mask::Left => String::from_iter((0..16).map(|high| format!(r"\x{high:x}{nibble:x}"))),
        Mask::Right => format!(r"\x{nibble:x}0-\x{nibble:x}f"),
        Mask::All => r"\x00-\xff".into(),
    };
    let written = |piece: &Hex| match piece {
        Hex::Byte(byte) => format!(r"\x{byte:02x}"),
        Hex::NotByte(byte) => format!(r"[^\x{byte:02x}]"),
        Hex::MaskedByte(nibble, mask) => format!("[{}]", class(*nibble, mask)),
        Hex::NotMaskedByte(nibble, mask) => format!("[^{}]", class(*nibble, mask)),
        Hex::Jump(hex_string::Jump { from, to }) => {
            format!(".{{{from},{}}}?", to.map_or(String::new(), |to| to.to_string()))
        }
        Hex::Alternatives(options) => {
            format!("({})", Vec::from_iter(options.iter().map(|it| expression(it))).join("|"))
        }
    };
    pieces.iter().map(written).collect()
}
