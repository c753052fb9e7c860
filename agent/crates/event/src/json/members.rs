//! Writes the members of JSON objects, from the table of fields.
//!
//! Every member is written with a comma after it, and closing an object overwrites the last one.

use std::net::IpAddr;

use agent_base::escape::{append, is_plain, json_string, json_text};
use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::bytes::Text;
use crate::fields::{ALERT_ANCESTOR_FIELDS, ANCESTOR_FIELDS};
use crate::process::{Actor, Args, Process};
use crate::render::field::{Field, Getter};
use crate::timestamp::{THREE_DIGITS, Timestamps};

/// A member of an object.
pub struct Node<S: 'static> {
    pub name: &'static str,
    key: Key,
    pub content: Content<S>,
}

/// As in `"pid":`, with what opens the value. Its fixed size lets it be copied without a call.
struct Key {
    padded: [u8; 32],
    length: u8,
}

impl Key {
    fn new<S>(name: &str, content: &Content<S>) -> Self {
        use Getter::{Ancestors, Args, Flag, MadeList, NullObject, Number, Words};
        let opening = match content {
            Content::Object(_) => "{",
            Content::Value(field) => match field.get {
                Flag(_) => "true,",
                NullObject(_) => "null,",
                Number(_) => "",
                Words(_) | MadeList(_) | Args(_) | Ancestors(_) => "[",
                _ => "\"",
            },
        };
        let (text, mut padded) = (format!("\"{name}\":{opening}"), [0; 32]);
        debug_assert!(text.len() <= padded.len(), "{name} is too long");
        padded.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        Self { padded, length: text.len() as u8 }
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        append_start(out, &self.padded, self.length.into());
    }
}

/// Copying all of an array and dropping its end is quicker than a call to copy a part.
#[inline(always)]
fn append_start<const SIZE: usize>(out: &mut Vec<u8>, padded: &[u8; SIZE], length: usize) {
    let end = out.len() + length;
    out.extend_from_slice(padded);
    out.truncate(end);
}

pub enum Content<S: 'static> {
    Value(&'static Field<S>),
    Object(Vec<Node<S>>),
}

/// Nests fields by their dotted names.
pub fn nest<S>(fields: impl IntoIterator<Item = &'static Field<S>>) -> Vec<Node<S>> {
    fn insert<S>(members: &mut Vec<Node<S>>, path: &'static str, field: &'static Field<S>) {
        let node = |name, content| Node { name, key: Key::new(name, &content), content };
        let Some((name, rest)) = path.split_once('.') else {
            return members.push(node(path, Content::Value(field)));
        };
        for member in members.iter_mut().filter(|member| member.name == name) {
            if let Content::Object(inner) = &mut member.content {
                return insert(inner, rest, field);
            }
        }
        let mut inner = Vec::new();
        insert(&mut inner, rest, field);
        members.push(node(name, Content::Object(inner)));
    }
    let mut members = Vec::new();
    fields.into_iter().for_each(|field| insert(&mut members, field.name, field));
    members
}

/// Ends an object or a list, in place of its last comma if it has one.
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.push(bracket);
}

/// Most numbers are ids and ports, which take two look-ups and no call.
#[inline(always)]
fn number(out: &mut Vec<u8>, value: i64) {
    let Ok(small @ ..1_000_000) = usize::try_from(value) else {
        return out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
    };
    let [high, low] = [small / 1000, small % 1000]
        .map(|part| u64::from(u32::from_le_bytes(THREE_DIGITS[part]) & 0xff_ffff));
    let digits = high | low << 24;
    let zeros = ((digits & 0x0f_0f0f_0f0f) | 1 << 40).trailing_zeros() / 8;
    append_start(out, &(digits >> (8 * zeros)).to_le_bytes(), 6 - zeros as usize);
}

pub fn word(out: &mut Vec<u8>, text: &[u8]) {
    out.push(b'"');
    out.extend_from_slice(text);
    out.push(b'"');
}

/// Ends a member whose value is a string.
#[inline(always)]
fn end_string(out: &mut Vec<u8>) {
    out.extend_from_slice(b"\",");
}

/// Ends a member whose value is an object or a list.
#[inline(always)]
fn end_with(out: &mut Vec<u8>, bracket: u8) {
    out.pop_if(|last| *last == b',');
    out.extend_from_slice(&[bracket, b',']);
}

/// The rest of a member whose value is a list.
fn items<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    for item in items {
        write(out, item);
        out.push(b',');
    }
    end_with(out, b']');
}

#[inline(always)]
fn bytes(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    let is_exact = json_text(out, value);
    end_string(out);
    if !is_exact {
        append(out, format_args!("\"{name}_base64\":\"{}\",", BASE64.encode(value)));
    }
}

#[inline(always)]
fn mark_if_truncated(out: &mut Vec<u8>, name: &str, text: &Text) {
    if text.truncated {
        append(out, format_args!("\"{name}_truncated\":true,"));
    }
}

fn path(out: &mut Vec<u8>, name: &str, text: &Text) {
    bytes(out, name, &text.bytes);
    mark_if_truncated(out, name, text);
}

fn args(out: &mut Vec<u8>, name: &str, args: &Args) {
    let mut exact = true;
    items(out, args.iter(), |out, argument| exact &= json_string(out, argument));
    if !exact {
        append(out, format_args!("\"{name}_base64\":["));
        items(out, args.iter(), |out, argument| word(out, BASE64.encode(argument).as_bytes()));
    }
    mark_if_truncated(out, name, &args.text);
}

fn command_line(out: &mut Vec<u8>, args: &Args) {
    let start = out.len();
    args.join_into(out);
    if !is_plain(&out[start..]) {
        let joined = out.split_off(start);
        json_text(out, &joined);
    }
}

/// Appends an IP address as text, without quotes.
pub fn address(out: &mut Vec<u8>, address: IpAddr) {
    match address {
        // `Display` would cost more than the rest of the event.
        IpAddr::V4(address) => {
            for octet in address.octets() {
                let digits = THREE_DIGITS[usize::from(octet)];
                let zeros = usize::from(octet < 100) + usize::from(octet < 10);
                let text = u32::from_le_bytes(digits) >> (8 * zeros);
                append_start(out, &text.to_le_bytes(), digits.len() - zeros);
            }
            out.pop();
        }
        IpAddr::V6(address) => append(out, format_args!("{address}")),
    }
}

/// Writes the members of objects.
pub struct Members {
    pub timestamps: Timestamps,
    ancestor: std::rc::Rc<[Node<Process>]>,
}

impl Default for Members {
    fn default() -> Self {
        Self { timestamps: Timestamps::default(), ancestor: nest(ANCESTOR_FIELDS).into() }
    }
}

impl Members {
    pub fn written<S>(&mut self, nodes: &[Node<S>], subject: &S) -> Vec<u8> {
        let mut out = Vec::new();
        self.write(&mut out, nodes, subject);
        out
    }

    /// An alert's `ancestors` member.
    pub fn ancestors_in_full(&mut self, actor: &Actor) -> Vec<u8> {
        let (of_any, of_alerts) = (self.ancestor.clone(), nest(ALERT_ANCESTOR_FIELDS));
        let mut out = br#""ancestors":["#.to_vec();
        items(&mut out, actor.ancestors_in_full(), |out, ancestor| {
            out.push(b'{');
            self.write(out, &of_any, &ancestor.process);
            self.write(out, &of_alerts, &ancestor);
            close(out, b'}');
        });
        out
    }

    pub fn write<S>(&mut self, out: &mut Vec<u8>, nodes: &[Node<S>], subject: &S) {
        for node in nodes {
            let _ = self.member(out, node, subject);
        }
    }

    /// `None` if there is nothing to write.
    #[inline(always)]
    fn member<S>(&mut self, out: &mut Vec<u8>, node: &Node<S>, subject: &S) -> Option<()> {
        let getter = match &node.content {
            Content::Value(field) => &field.get,
            Content::Object(members) => {
                let start = out.len();
                node.key.write(out);
                self.write(out, members, subject);
                match out.last() {
                    Some(b',') => end_with(out, b'}'),
                    _ => out.truncate(start),
                }
                return Some(());
            }
        };
        /// Writes the key if there is a value, and then what `$rest` makes of that.
        macro_rules! keyed {
            ($value:ident = $found:expr => $($rest:expr),*) => {{
                let $value = $found;
                node.key.write(out);
                $($rest;)*
            }};
        }
        let name = node.name;
        match getter {
            Getter::Flag(get) | Getter::NullObject(get) => {
                get(subject).then(|| node.key.write(out))?
            }
            Getter::Number(get) => keyed!(it = get(subject)? => number(out, it), out.push(b',')),
            Getter::Id(get) => {
                keyed!(id = get(subject)? => number(out, id.into()), end_string(out))
            }
            Getter::Word(get) => {
                keyed!(it = get(subject)? => out.extend_from_slice(it.as_bytes()), end_string(out))
            }
            Getter::Made(get) => {
                keyed!(it = get(subject)? => out.extend_from_slice(it.as_bytes()), end_string(out))
            }
            Getter::Words(get) => {
                keyed!(all = get(subject) => items(out, all, |out, it| word(out, it.as_bytes())))
            }
            Getter::MadeList(get) => {
                let made = Some(get(subject)).filter(|made| !made.is_empty())?;
                node.key.write(out);
                items(out, made, |out, item| _ = json_string(out, item.as_bytes()));
            }
            Getter::Bytes(get) => keyed!(it = get(subject)? => bytes(out, name, it)),
            Getter::Path(get) => match get(subject) {
                Some(text) => keyed!(it = text => path(out, name, it)),
                None => append(out, format_args!("\"{name}\":null,")),
            },
            Getter::OptionalPath(get) => keyed!(it = get(subject)? => path(out, name, it)),
            Getter::Args(get) => keyed!(it = get(subject)? => args(out, name, it)),
            Getter::CommandLine(get) => {
                keyed!(it = get(subject)? => command_line(out, it), end_string(out))
            }
            Getter::Ip(get) => keyed!(ip = get(subject)? => address(out, ip), end_string(out)),
            Getter::Time(get) => {
                node.key.write(out);
                out.extend_from_slice(&self.timestamps.format(get(subject)));
                end_string(out);
            }
            Getter::Ancestors(get) => {
                let members = self.ancestor.clone();
                node.key.write(out);
                items(out, get(subject), |out, ancestor| {
                    out.push(b'{');
                    self.write(out, &members, ancestor.as_ref());
                    close(out, b'}');
                });
            }
        }
        Some(())
    }
}

#[cfg(test)]
#[test]
fn numbers_are_written_as_the_library_writes_them() {
    for value in (-2..1_000_002).chain([i64::MIN, i64::MAX]) {
        let mut out = Vec::new();
        number(&mut out, value);
        assert_eq!(out, value.to_string().as_bytes());
    }
}
