//! Rewrites a regular expression from PCRE's dialect, which Sigma and ClamAV use, in that of the `regex` crates.
//!
//! The two read many texts differently and without an error, such as `\>`, `[a&&b]` and `a*+`. So
//! nothing is passed through: every literal is written out anew.

use regex_automata::meta::Config;

use crate::bounded_regex;

/// PCRE's `$` also matches before a last line break.
const END: &str = r"(?:\n?\z)";
const VERTICAL_SPACE: &str = r"\n\x0b\f\r";
const POSIX_CLASSES: [&str; 14] = [
    "alnum", "alpha", "ascii", "blank", "cntrl", "digit", "graph", "lower", "print", "punct",
    "space", "upper", "word", "xdigit",
];

/// Why an expression was refused.
#[derive(Debug, PartialEq, thiserror::Error)]
#[expect(missing_docs, reason = "each has its message")]
pub enum Error {
    #[error("{0} can't be matched in linear time")]
    NotLinear(&'static str),
    #[error("`{0}` is not supported")]
    Unsupported(String),
    #[error("{0}")]
    Malformed(&'static str),
}

/// The flags that change how the text is read.
#[derive(Clone, Copy)]
struct Mode {
    is_multiline: bool,
    is_extended: bool,
}

enum Item {
    Character(char),
    /// A number that an escape gives: a byte, unless the expression is of characters.
    Byte(u8),
    /// A character class in the `regex` crates' syntax, valid both inside and outside brackets.
    Class(String),
}

impl Item {
    fn written(&self) -> String {
        match *self {
            Self::Character(it) if it.is_ascii_alphanumeric() => it.into(),
            Self::Character(it) if it.is_ascii() => format!(r"\x{:02x}", it as u8),
            Self::Character(it) => format!(r"\x{{{:x}}}", it as u32),
            Self::Byte(byte) => format!(r"\x{byte:02x}"),
            Self::Class(ref class) => class.clone(),
        }
    }
}

struct Translator<'a> {
    rest: &'a str,
    out: String,
    mode: Mode,
    /// The mode to restore at each `)`.
    outer_modes: Vec<Mode>,
    groups: u32,
    /// Between `\Q` and `\E`.
    is_quoting: bool,
    /// The last output, if it matches exactly one character.
    single: Option<String>,
}

/// The result is for [`bounded_regex::compile`].
pub fn translate(pattern: &str, is_multiline: bool) -> Result<String, Error> {
    let mut translator = Translator {
        rest: pattern,
        out: String::new(),
        mode: Mode { is_multiline, is_extended: false },
        outer_modes: Vec::new(),
        groups: 0,
        is_quoting: false,
        single: None,
    };
    while let Some(character) = translator.next() {
        translator.step(character)?;
    }
    Ok(translator.out)
}

impl<'a> Translator<'a> {
    /// The next character, skipping `\Q` and `\E`.
    fn next(&mut self) -> Option<char> {
        loop {
            if self.eat(r"\E") {
                self.is_quoting = false;
            } else if !self.is_quoting && self.eat(r"\Q") {
                self.is_quoting = true;
            } else {
                return self.next_raw();
            }
        }
    }

    fn next_raw(&mut self) -> Option<char> {
        let mut characters = self.rest.chars();
        let next = characters.next();
        self.rest = characters.as_str();
        next
    }

    fn eat(&mut self, text: &str) -> bool {
        self.rest.strip_prefix(text).map(|rest| self.rest = rest).is_some()
    }

    fn until(&mut self, end: char) -> Result<&'a str, Error> {
        let (taken, rest) =
            self.rest.split_once(end).ok_or(Error::Malformed("unclosed bracket"))?;
        self.rest = rest;
        Ok(taken)
    }

    /// Reads up to `most` digits, and returns zero if there are none.
    fn number(&mut self, radix: u32, most: usize) -> u32 {
        let length = self.rest.chars().take(most).take_while(|it| it.is_digit(radix)).count();
        let (digits, rest) = self.rest.split_at(length);
        self.rest = rest;
        u32::from_str_radix(digits, radix).unwrap_or(0)
    }

    fn write_single(&mut self, text: String) {
        self.out += &text;
        self.single = Some(text);
    }

    fn write(&mut self, text: &str) {
        self.out += text;
        self.single = None;
    }

    fn step(&mut self, character: char) -> Result<(), Error> {
        match character {
            _ if self.is_quoting => self.write_single(Item::Character(character).written()),
            ' ' | '\t'..='\r' if self.mode.is_extended => {}
            '#' if self.mode.is_extended => {
                self.rest = self.rest.split_once('\n').map_or("", |(_, rest)| rest);
            }
            '\\' => self.escape()?,
            '[' if self.eat("[:<:]]") => self.write(r"\b{start}"),
            '[' if self.eat("[:>:]]") => self.write(r"\b{end}"),
            '[' => self.class().map(|class| self.write_single(class))?,
            '(' => self.group()?,
            ')' => {
                self.mode = self.outer_modes.pop().unwrap_or(self.mode);
                self.write(")");
            }
            '.' => self.write_single(".".into()),
            '$' if !self.mode.is_multiline => self.write(END),
            '^' | '$' | '|' => self.write(&character.to_string()),
            '*' | '+' | '?' => self.repeat(&character.to_string())?,
            '{' => match self.bounds() {
                Some(bounds) => self.repeat(&bounds)?,
                None => self.write_single(Item::Character('{').written()),
            },
            _ => self.write_single(Item::Character(character).written()),
        }
        Ok(())
    }

    /// Reads a quantifier after its `{`. Returns `None` if the brace is a literal, as in `${IFS}`.
    fn bounds(&mut self) -> Option<String> {
        let (inside, rest) = self.rest.split_once('}')?;
        let (least, most) = inside.split_once(',').unwrap_or((inside, inside));
        let (least, most) = (least.trim_matches(' '), most.trim_matches(' '));
        let digits = [least, most].concat();
        (!digits.is_empty() && digits.bytes().all(|it| it.is_ascii_digit())).then(|| {
            self.rest = rest;
            format!("{{{},{most}}}", if least.is_empty() { "0" } else { least })
        })
    }

    fn repeat(&mut self, quantifier: &str) -> Result<(), Error> {
        // Laziness changes where a match ends, and not whether there is one.
        if !self.eat("?") && self.eat("+") && !self.never_gives_back() {
            return Err(Error::NotLinear("a possessive quantifier"));
        }
        self.write(quantifier);
        Ok(())
    }

    /// Whether a possessive quantifier here means the same as a plain one: nothing follows, or a
    /// character that it can't take.
    fn never_gives_back(&self) -> bool {
        let rest = self
            .rest
            .strip_prefix('\\')
            .filter(|it| it.starts_with(|c: char| c.is_ascii_punctuation()));
        let mut following = rest.unwrap_or(self.rest).chars();
        let Some(next) = following.next() else { return true };
        let is_literal = rest.is_some() || !r"\[](){}.^$|*+?".contains(next);
        let is_needed = !following.next().is_some_and(|it| "*?{".contains(it));
        let repeated =
            self.single.as_ref().map(|it| bounded_regex::compile(it, "is", Config::new()));
        is_literal
            && is_needed
            && !self.mode.is_extended
            && matches!(repeated, Some(Ok(regex)) if !regex.is_match(&next.to_string()))
    }

    /// Translates an escape outside brackets, after its backslash.
    fn escape(&mut self) -> Result<(), Error> {
        let digits = self.rest.bytes().take_while(u8::is_ascii_digit).count();
        let number = self.rest[..digits].parse().unwrap_or(u32::MAX);
        let is_octal = number >= 10 && number > self.groups && !self.rest.starts_with(['8', '9']);
        let text = match self.rest.chars().next() {
            Some('1'..='9') if !is_octal => return Err(Error::NotLinear("a back-reference")),
            Some('g' | 'k') => return Err(Error::NotLinear("a back-reference")),
            Some('A' | 'G') => r"\A",
            Some('z') => r"\z",
            Some('Z') => END,
            Some('b') => r"\b",
            Some('B') => r"\B",
            Some('N') => r"[^\n]",
            Some('R') => r"(?:\r\n|[\n\x0b\f\r])",
            Some('C') => "(?s-u:.)",
            // `\K` only moves the start of the match.
            Some('K') => "",
            _ => return self.escaped_item().map(|item| self.write_single(item.written())),
        };
        self.next_raw();
        self.write(text);
        Ok(())
    }

    /// Reads an escape that is valid both inside and outside brackets, after its backslash.
    fn escaped_item(&mut self) -> Result<Item, Error> {
        let coded = |code: u32| match u8::try_from(code) {
            Ok(byte) => Ok(Item::Byte(byte)),
            Err(_) => char::from_u32(code)
                .map(Item::Character)
                .ok_or(Error::Malformed("no such character")),
        };
        let character = |digits: &str, radix| {
            let character = u32::from_str_radix(digits.trim(), radix).ok().and_then(char::from_u32);
            character.map(Item::Character).ok_or(Error::Malformed("no such character"))
        };
        if self.rest.starts_with(|it: char| it.is_digit(8)) {
            return coded(self.number(8, 3));
        }
        let letter = self.next_raw().ok_or(Error::Malformed("it ends in a backslash"))?;
        Ok(match letter {
            'a' => Item::Byte(0x07),
            'b' => Item::Byte(0x08),
            'e' => Item::Byte(0x1b),
            'f' => Item::Byte(0x0c),
            'n' => Item::Byte(b'\n'),
            'r' => Item::Byte(b'\r'),
            't' => Item::Byte(b'\t'),
            'c' => match self.next_raw().filter(char::is_ascii) {
                Some(it) => Item::Byte(it.to_ascii_uppercase() as u8 ^ 0x40),
                None => return Err(Error::Malformed(r"`\c` lacks its letter")),
            },
            'x' | 'u' if self.eat("{") => character(self.until('}')?, 16)?,
            'o' if self.eat("{") => character(self.until('}')?, 8)?,
            'x' => coded(self.number(16, 2))?,
            // These are Python's escapes. Rules may have them, because pySigma checks expressions
            // with Python.
            'u' | 'U' => {
                character(&format!("{:x}", self.number(16, if letter == 'u' { 4 } else { 8 })), 16)?
            }
            'd' | 'D' | 's' | 'S' | 'w' | 'W' => Item::Class(format!(r"\{letter}")),
            'h' => Item::Class(r"[\t\x20]".into()),
            'H' => Item::Class(r"[^\t\x20]".into()),
            'v' => Item::Class(format!("[{VERTICAL_SPACE}]")),
            'V' => Item::Class(format!("[^{VERTICAL_SPACE}]")),
            'p' | 'P' => {
                let name = match self.eat("{") {
                    true => self.until('}')?.to_owned(),
                    false => self.next_raw().into_iter().collect(),
                };
                let is_negated = (letter == 'P') != name.starts_with('^');
                let name = name.trim_start_matches('^').replace("L&", "LC");
                Item::Class(format!(r"\{}{{{name}}}", if is_negated { 'P' } else { 'p' }))
            }
            _ if letter.is_ascii_alphabetic() => {
                return Err(Error::Unsupported(format!(r"\{letter}")));
            }
            _ => Item::Character(letter),
        })
    }

    /// Translates a character class, after its `[`.
    fn class(&mut self) -> Result<String, Error> {
        let mut class = String::from(if self.eat("^") { "[^" } else { "[" });
        let (mut is_first, mut range_start) = (true, false);
        loop {
            let character = self.next().ok_or(Error::Malformed("unclosed character class"))?;
            let item = match character {
                _ if self.is_quoting => Item::Character(character),
                ']' if !is_first => return Ok(class + "]"),
                '-' if range_start && !self.rest.starts_with(']') => {
                    let character =
                        self.next().ok_or(Error::Malformed("unclosed character class"))?;
                    let end = self.class_item(character)?;
                    // As in Perl, a dash before a class such as `\w` stands for itself.
                    class += if matches!(end, Item::Class(_)) { r"\x2d" } else { "-" };
                    class += &end.written();
                    range_start = false;
                    continue;
                }
                _ => self.class_item(character)?,
            };
            (is_first, range_start) = (false, !matches!(item, Item::Class(_)));
            class += &item.written();
        }
    }

    fn class_item(&mut self, character: char) -> Result<Item, Error> {
        let posix = self.rest.strip_prefix(':').and_then(|it| it.split_once(":]"));
        let is_name = |name: &str| name.bytes().all(|it| it.is_ascii_alphabetic() || it == b'^');
        match (character, posix.filter(|(name, _)| is_name(name))) {
            _ if self.is_quoting => Ok(Item::Character(character)),
            ('\\', _) => self.escaped_item(),
            ('[', Some((name, rest))) if POSIX_CLASSES.contains(&name.trim_start_matches('^')) => {
                self.rest = rest;
                Ok(Item::Class(format!("[:{name}:]")))
            }
            ('[', Some((name, _))) => Err(Error::Unsupported(format!("[:{name}:]"))),
            _ => Ok(Item::Character(character)),
        }
    }

    /// Translates the start of a group, after its `(`. No group captures, because nothing reads
    /// captures.
    fn group(&mut self) -> Result<(), Error> {
        let rest = self.rest;
        let starts = |starts: &[&str]| starts.iter().any(|it| rest.starts_with(it));
        let is_numbered = rest.strip_prefix('?').is_some_and(|it| {
            it.trim_start_matches(['+', '-']).starts_with(|c: char| c.is_ascii_digit())
        });
        let refused = [
            (starts(&["?=", "?!", "?<=", "?<!"]), "a look-around"),
            (starts(&["?>"]), "an atomic group"),
            (starts(&["?P="]), "a back-reference"),
            (starts(&["?R", "?&", "?P>"]) || is_numbered, "a recursion"),
            (starts(&["?("]), "a conditional group"),
        ];
        if let Some(&(_, what)) = refused.iter().find(|(is_it, _)| *is_it) {
            return Err(Error::NotLinear(what));
        }
        if self.eat("?#") {
            return self.until(')').map(drop);
        } else if self.eat("*") {
            return match self.until(')')? {
                "UTF" | "UTF8" | "UCP" => {
                    self.write("(?u)");
                    Ok(())
                }
                verb => Err(Error::Unsupported(format!("(*{verb:.20})"))),
            };
        } else if self.eat("?<") || self.eat("?P<") {
            self.until('>')?;
        } else if self.eat("?'") {
            self.until('\'')?;
        } else if !self.eat("?|") && self.eat("?") {
            return self.flags();
        }
        self.groups += 1;
        self.outer_modes.push(self.mode);
        self.write("(?:");
        Ok(())
    }

    /// Translates flags such as `(?i)` and `(?s-i:`, after their `(?`.
    fn flags(&mut self) -> Result<(), Error> {
        let (mut mode, mut is_on, mut changes) = (self.mode, true, String::new());
        loop {
            let flag = self.next_raw().ok_or(Error::Malformed("unclosed group"))?;
            match flag {
                ')' => break,
                ':' => {
                    self.outer_modes.push(self.mode);
                    self.write("(?:");
                    break;
                }
                '-' => is_on = false,
                '^' => {
                    mode = Mode { is_multiline: false, is_extended: false };
                    changes += "(?-ims)";
                }
                'x' => mode.is_extended = is_on,
                'i' | 'm' | 's' | 'u' => {
                    mode.is_multiline = if flag == 'm' { is_on } else { mode.is_multiline };
                    changes += &format!("(?{}{flag})", if is_on { "" } else { "-" });
                }
                // These flags affect only captures and greed, not whether there is a match.
                'n' | 'J' | 'U' => {}
                _ => return Err(Error::Unsupported(format!("(?{flag}"))),
            }
        }
        self.mode = mode;
        self.write(&changes);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compiled(pattern: &str) -> Result<regex_automata::meta::Regex, String> {
        let translated = translate(pattern, false).map_err(|error| error.to_string())?;
        bounded_regex::compile(&translated, "", Config::new()).map_err(|error| error.to_string())
    }

    /// An expression, a text that PCRE matches with it, and one that it doesn't.
    #[rustfmt::skip]
    const CASES: &[[&str; 3]] = &[
        [r"echo .* \> /etc/", "echo x > /etc/motd", "echo x /etc/"],
        [r"-i \< /dev/", "sh -i < /dev/x", "sh -i /dev/"],
        [r"a[;&&|]b", "a&b", "a b"],
        [r"^[a~~b]$", "~", "c"],
        [r"^[+--]$", ",", "."],
        [r"^[[a]$", "[", "]"],
        [r"^[a[b]]$", "[]", "a"],
        [r"^[]a]$", "]", "b"],
        [r"^[^]a]$", "b", "]"],
        [r"^[a-c-e]$", "-", "d"],
        [r"^[\w-.]+$", "a-.", "a,"],
        [r"^[[:digit:][:^ascii:]x]$", "1", ":"],
        [r"^[\b\h\Q]^\E]+$", "\x08 ]^", "b"],
        [r"\${IFS}", "cat${IFS}x", "cat$IFS"],
        [r"^{a}{2}x{y,}{$", "{a}}x{y,}{", "{a}x{y,}{"],
        [r"^a{2,}b{1,2}?$", "aaabb", "abb"],
        [r"\b{start}", "a{start}", "a"],
        [r"\Qa.b(\E+$", "a.b((", "axb("],
        [r"a\Q*", "a*", "a"],
        [r"^\e\cA\011\101\x4\o{102}\x{43}$", "\x1b\x01\tA\x04BC", "e"],
        [r"^a\h\H\v\V\R\N$", "a\tb\nc\r\nd", "a\nb\nc\nd"],
        [r"^a\vb", "a\rb", "a b"],
        [r"a$", "a\n", "a\n\n"],
        [r"a\Z", "a\n", "a\nb"],
        [r"a\z", "a", "a\n"],
        [r"(?m)a$", "a\nb", "ab"],
        [r"(?m:x$)|a$", "a\n", "a\nb"],
        [r"\Ga\Kb", "ab", "cab"],
        [r"\/\ \_\#\é", "/ _#é", "/"],
        [r"(?x) a [ ] b \  c # d", "a b c", "abc"],
        [r"((?x) a b) c", "ab c", "abc"],
        [r"(?i)a(?-i:b)(?^)c", "Abc", "AbC"],
        [r"^a(?#comment)+(?<n>b)(?P<m>c)(?'o'd)(?|e|f)$", "aabcdf", "abcd"],
        [r"(?U)^a+$", "aa", "b"],
        [r"[[:<:]]a[[:>:]]", "b a c", "bac"],
        [r"^\p{^Lu}\pL\P{L}$", "aB1", "AB1"],
        [r"a\s++b[^/]*+\/c++", "a  bx/c", "ab/c"],
        [r"\\p.", r"\pa", "p"],
    ];

    #[test]
    fn an_expression_means_what_it_does_to_pcre() {
        for [pattern, matching, other] in CASES {
            let regex = compiled(pattern);
            let regex = regex.unwrap_or_else(|cause| panic!("{pattern}: {cause}"));
            assert_eq!([matching, other].map(|it| regex.is_match(*it)), [true, false], "{pattern}");
        }
    }

    #[test]
    fn what_cannot_be_linear_or_is_malformed_is_refused_by_name() {
        for (pattern, mention) in [
            (r"(a)\1", "back-reference"),
            (r"(?<n>a)\k<n>", "back-reference"),
            (r"a(?<!b)", "look-around"),
            (r"(?>a|ab)c", "atomic"),
            (r"a*+a", "possessive"),
            (r"a++b?a", "possessive"),
            (r"(a(?1)?b)", "recursion"),
            (r"(a)?(?(1)b|c)", "conditional"),
            (r"a(*SKIP)b", "(*SKIP)"),
            (r"\y", r"\y"),
            (r"[[:letter:]]", "[:letter:]"),
            (r"[a", "unclosed"),
            (r"a\", "backslash"),
        ] {
            let cause = compiled(pattern).unwrap_err();
            assert!(cause.contains(mention), "{pattern}: {cause}");
        }
    }
}
