//! Splits YARA text into its rules, so that one that can't be compiled stops no other. It accepts
//! any text, and leaves the grammar to boreal.

use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// A keyword, or the name of a rule, a module or a variable.
    Word,
    /// In double quotes.
    Text,
    /// A hex string, with its braces.
    Hex,
    Other,
}

#[derive(Clone, Debug)]
pub struct Token<'a> {
    pub kind: Kind,
    pub text: &'a str,
    pub start: usize,
}

impl Token<'_> {
    pub fn is(&self, word: &str) -> bool {
        self.kind == Kind::Word && self.text == word
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.start + self.text.len()
    }
}

/// A rule, an `import` or an `include`, or whatever comes before the first.
pub struct Item<'a> {
    pub tokens: Vec<Token<'a>>,
    /// From its first token to its last.
    pub range: Range<usize>,
}

impl<'a> Item<'a> {
    /// The token after that keyword, if the item is of that kind.
    pub fn after(&self, keyword: &str) -> Option<&Token<'a>> {
        let at = self.tokens.iter().take(3).position(|token| token.is(keyword))?;
        self.tokens.get(at + 1)
    }

    pub fn is_global(&self) -> bool {
        self.tokens.iter().take(2).any(|token| token.is("global"))
    }

    /// The tokens of a rule's condition.
    pub fn condition(&self) -> &[Token<'a>] {
        let start = self.tokens.iter().position(|token| token.is("condition"));
        let end = self.tokens.iter().rposition(|token| token.text == "}");
        start.zip(end).and_then(|(start, end)| self.tokens.get(start + 2..end)).unwrap_or_default()
    }
}

pub fn items(text: &str) -> Vec<Item<'_>> {
    let mut all: Vec<Vec<Token>> = Vec::new();
    for token in tokens(text) {
        let starts_item = ["rule", "import", "include"].iter().any(|it| token.is(it));
        match all.last_mut() {
            Some(last) if !starts_item => last.push(token),
            last => {
                let is_modifier = |it: &&Token| it.is("private") || it.is("global");
                let modifiers = last.map(|it| {
                    it.split_off(it.len() - it.iter().rev().take_while(is_modifier).count())
                });
                all.push([modifiers.unwrap_or_default(), vec![token]].concat());
            }
        }
    }
    let item = |tokens: Vec<_>| {
        let range = tokens.first().map(Token::range)?.start..tokens.last().map(Token::range)?.end;
        Some(Item { tokens, range })
    };
    all.into_iter().filter_map(item).collect()
}

fn tokens(text: &str) -> impl Iterator<Item = Token<'_>> {
    let (bytes, mut start, mut previous) = (text.as_bytes(), 0, "");
    let is_in_word = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_' || **byte >= 0x80;
    std::iter::from_fn(move || {
        start += blank(&bytes[start..]);
        let rest = &bytes[start..];
        let word = 1 + rest.iter().skip(1).take_while(is_in_word).count();
        let (kind, length) = match rest.first()? {
            b'"' => (Kind::Text, quoted(rest)),
            // Division is a backslash, so this is a regular expression.
            b'/' => (Kind::Other, quoted(rest)),
            b'{' if previous == "=" => hex(rest).map_or((Kind::Other, 1), |it| (Kind::Hex, it)),
            b'$' | b'#' | b'@' | b'!' => (Kind::Other, word),
            // A module's field may be named like a keyword.
            first if is_in_word(&first) => {
                (if previous == "." { Kind::Other } else { Kind::Word }, word)
            }
            b'.' if rest.starts_with(b"..") => (Kind::Other, 2),
            _ => (Kind::Other, 1),
        };
        let token = Token { kind, text: text.get(start..start + length)?, start };
        (start, previous) = (start + length, token.text);
        Some(token)
    })
}

/// The length of the white space and the comments that `bytes` starts with. A comment that is never
/// closed is none, so that the rules after it aren't lost unseen.
fn blank(bytes: &[u8]) -> usize {
    let mut at = 0;
    loop {
        at += match &bytes[at..] {
            [space, ..] if space.is_ascii_whitespace() => 1,
            rest @ [b'/', b'/', ..] => memchr::memchr(b'\n', rest).unwrap_or(rest.len()),
            [b'/', b'*', rest @ ..] => match memchr::memmem::find(rest, b"*/") {
                Some(length) => length + 4,
                None => return at,
            },
            _ => return at,
        };
    }
}

/// The length up to the next of its first byte, or else to the end of the line.
fn quoted(bytes: &[u8]) -> usize {
    let mut at = 1;
    while let Some(&byte) = bytes.get(at).filter(|&&byte| byte != b'\n') {
        at += 1 + usize::from(byte == b'\\' && bytes.get(at + 1).is_some_and(u8::is_ascii_graphic));
        if byte == bytes[0] {
            break;
        }
    }
    at
}

fn hex(bytes: &[u8]) -> Option<usize> {
    let mut at = 1;
    loop {
        at += blank(&bytes[at..]) + 1;
        match bytes.get(at - 1)? {
            b'}' => return Some(at),
            byte if byte.is_ascii_hexdigit() || b"?[]-()|~".contains(byte) => {}
            _ => return None,
        }
    }
}

/// Tells the lines of offsets, which it is asked for in order.
pub struct Lines<'a> {
    text: &'a str,
    offset: usize,
    line: usize,
}

impl<'a> Lines<'a> {
    pub fn new(text: &'a str, first_line: usize) -> Self {
        Self { text, offset: 0, line: first_line }
    }

    pub fn at(&mut self, offset: usize) -> usize {
        let passed = self.text.as_bytes().get(self.offset..offset).unwrap_or_default();
        (self.offset, self.line) = (offset, self.line + memchr::memchr_iter(b'\n', passed).count());
        self.line
    }
}
