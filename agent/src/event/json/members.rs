//! Writes the members of JSON objects, from the table of fields.
//!
//! Every member is written with a comma after it, and closing an object overwrites the last one.

use std::net::IpAddr;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;

use crate::event::escape::{append, json_string};
use crate::event::fields::{ANCESTOR_FIELDS, Field, Getter};
use crate::event::timestamp::Timestamps;
use crate::event::{Args, Process, Text};

/// A member of an object.
pub struct Node<S: 'static> {
    pub name: &'static str,
    key: Key,
    pub content: Content<S>,
}

/// As in `"pid":`. Its fixed size lets it be copied without a call.
struct Key {
    padded: [u8; 32],
    length: usize,
}

impl Key {
    fn new(name: &str) -> Self {
        let (text, mut padded) = (format!("\"{name}\":"), [0; 32]);
        debug_assert!(text.len() <= padded.len(), "{name} is too long");
        padded.iter_mut().zip(text.bytes()).for_each(|(place, byte)| *place = byte);
        Self { padded, length: text.len() }
    }

    #[inline(always)]
    fn write(&self, out: &mut Vec<u8>) {
        let end = out.len() + self.length;
        out.extend_from_slice(&self.padded);
        out.truncate(end);
    }
}

pub enum Content<S: 'static> {
    Value(&'static Field<S>),
    Object(Vec<Node<S>>),
}

/// Nests fields by their dotted names.
pub fn nest<S>(fields: impl IntoIterator<Item = &'static Field<S>>) -> Vec<Node<S>> {
    fn insert<S>(members: &mut Vec<Node<S>>, path: &'static str, field: &'static Field<S>) {
        let node = |name, content| Node { name, key: Key::new(name), content };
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

fn number(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

fn quoted(out: &mut Vec<u8>, content: impl FnOnce(&mut Vec<u8>)) {
    out.push(b'"');
    content(out);
    out.push(b'"');
}

pub fn word(out: &mut Vec<u8>, text: &[u8]) {
    quoted(out, |out| out.extend_from_slice(text));
}

fn list<T>(
    out: &mut Vec<u8>,
    items: impl IntoIterator<Item = T>,
    mut write: impl FnMut(&mut Vec<u8>, T),
) {
    out.push(b'[');
    for item in items {
        write(out, item);
        out.push(b',');
    }
    close(out, b']');
}

/// Starts the member `NAME_suffix`, after the value of `NAME`.
fn companion(out: &mut Vec<u8>, name: &str, suffix: &str) {
    append(out, format_args!(",\"{name}_{suffix}\":"));
}

fn bytes(out: &mut Vec<u8>, name: &str, value: &[u8]) {
    if !json_string(out, value) {
        companion(out, name, "base64");
        word(out, BASE64.encode(value).as_bytes());
    }
}

fn mark_if_truncated(out: &mut Vec<u8>, name: &str, text: &Text) {
    if text.truncated {
        companion(out, name, "truncated");
        out.extend_from_slice(b"true");
    }
}

fn path(out: &mut Vec<u8>, name: &str, text: &Text) {
    bytes(out, name, &text.bytes);
    mark_if_truncated(out, name, text);
}

fn args(out: &mut Vec<u8>, name: &str, args: &Args) {
    let mut exact = true;
    list(out, args.iter(), |out, argument| exact &= json_string(out, argument));
    if !exact {
        companion(out, name, "base64");
        list(out, args.iter(), |out, argument| word(out, BASE64.encode(argument).as_bytes()));
    }
    mark_if_truncated(out, name, &args.text);
}

pub fn address(out: &mut Vec<u8>, address: IpAddr) {
    match address {
        // `Display` would cost more than the rest of the event.
        IpAddr::V4(address) => {
            for octet in address.octets() {
                number(out, octet);
                out.push(b'.');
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

    pub fn write<S>(&mut self, out: &mut Vec<u8>, nodes: &[Node<S>], subject: &S) {
        for node in nodes {
            let start = out.len();
            node.key.write(out);
            match self.value(out, node, subject) {
                Some(()) => out.push(b','),
                None => out.truncate(start),
            }
        }
    }

    /// `None` if there is nothing to write.
    #[inline(always)]
    fn value<S>(&mut self, out: &mut Vec<u8>, node: &Node<S>, subject: &S) -> Option<()> {
        let getter = match &node.content {
            Content::Value(field) => &field.get,
            Content::Object(members) => {
                out.push(b'{');
                let empty = out.len();
                self.write(out, members, subject);
                return (out.len() > empty).then(|| close(out, b'}'));
            }
        };
        match getter {
            Getter::Flag(get) => get(subject).then(|| out.extend_from_slice(b"true"))?,
            Getter::NullObject(get) => get(subject).then(|| out.extend_from_slice(b"null"))?,
            Getter::Number(get) => number(out, get(subject)?),
            Getter::Id(get) => get(subject).map(|id| quoted(out, |out| number(out, id)))?,
            Getter::Word(get) => word(out, get(subject)?.as_bytes()),
            Getter::Words(get) => list(out, get(subject), |out, item| word(out, item.as_bytes())),
            Getter::Made(get) => word(out, get(subject)?.as_bytes()),
            Getter::MadeList(get) => {
                let items = Some(get(subject)).filter(|items| !items.is_empty())?;
                list(out, items, |out, item| _ = json_string(out, item.as_bytes()));
            }
            Getter::Bytes(get) => bytes(out, node.name, get(subject)?),
            Getter::Path(get) => match get(subject) {
                Some(text) => path(out, node.name, text),
                None => out.extend_from_slice(b"null"),
            },
            Getter::OptionalPath(get) => path(out, node.name, get(subject)?),
            Getter::Args(get) => args(out, node.name, get(subject)?),
            Getter::Ip(get) => get(subject).map(|ip| quoted(out, |out| address(out, ip)))?,
            Getter::Time(get) => word(out, &self.timestamps.format(get(subject))),
            Getter::Ancestors(get) => {
                let members = self.ancestor.clone();
                list(out, get(subject), |out, ancestor| {
                    out.push(b'{');
                    self.write(out, &members, ancestor.as_ref());
                    close(out, b'}');
                });
            }
        }
        Some(())
    }
}
