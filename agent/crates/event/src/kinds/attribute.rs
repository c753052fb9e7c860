//! Changes to a file's times, extended attributes and flags.

use agent_base::clock::SECOND_NS;
use agent_common::kind::Kind::{FileAttribute, FileTimes};
use agent_common::payloads::{self, attribute};

use crate::detail::{AttributeChange, Detail};
use crate::event::Event;
use crate::names;
use crate::render::field::Getter::{Bytes, Flag, Made, MadeList, Number, Word};
use crate::render::field::{Field, member, of};
use crate::render::line::Line;
use crate::render::reader::{Decoded, Reader};
use crate::render::renderer::renderers;

renderers! {
    FileTimes: ["file"] ["change"], decode_times, describe_times;
    FileAttribute: ["file"] ["change"], decode_attribute, describe_attribute;
}

#[rustfmt::skip]
pub static FIELDS: &[Field<Event>] = &[
    of(&[FileTimes], "file.accessed", Made(|e| Some(new_time(e, ACCESSED)?.to_string())), "The new access time, in RFC 3339, if it changes."),
    of(&[FileTimes], "file.mtime", Made(|e| Some(new_time(e, MODIFIED)?.to_string())), "The new modification time, likewise."),
    of(&[FileTimes], "file.backdated", Number(backdated), "By how many seconds the earlier of those lies before the event."),
    of(&[FileTimes], "file.is_own", Flag(|e| member!(e, Times.is_own) == Some(&true)), "The same process has made the file lately, as when it copies or unpacks."),
    of(&[FileAttribute], "file.attribute.operation", Word(|e| Some(operation(member!(e, Attribute)?))), "`set` or `remove` for an extended attribute or an ACL, and `flags` for what `chattr` does."),
    of(&[FileAttribute], "file.attribute.name", Bytes(|e| Some(&member!(e, Attribute)?.name.bytes[..]).filter(|it| !it.is_empty())), "As in `security.capability`."),
    of(&[FileAttribute], "file.attribute.capabilities", MadeList(|e| names::capabilities(capabilities(e).unwrap_or(0)).collect()), "Those that a `security.capability` grants or lets inherit."),
    of(&[FileAttribute], "file.attribute.added", MadeList(|e| changed_flags(e, true)), "The flags that the file gains, of `immutable` and `append`."),
    of(&[FileAttribute], "file.attribute.removed", MadeList(|e| changed_flags(e, false)), "Those that it loses."),
];

const ACCESSED: usize = 0;
const MODIFIED: usize = 2;

fn decode_times(times: payloads::Times, texts: &mut Reader) -> Option<Decoded> {
    Some(Detail::Times { times, path: texts.path()?, is_own: false }.into())
}

fn new_time(event: &Event, which: usize) -> Option<jiff::Timestamp> {
    let given = &member!(event, Times.times)?.given;
    let (earliest, latest) =
        (jiff::Timestamp::MIN.as_second() + 1, jiff::Timestamp::MAX.as_second());
    match given[which + 1] {
        libc::UTIME_OMIT => None,
        libc::UTIME_NOW => jiff::Timestamp::from_nanosecond(event.wall_ns.into()).ok(),
        nanoseconds => {
            jiff::Timestamp::new(given[which].clamp(earliest, latest), nanoseconds.try_into().ok()?)
                .ok()
        }
    }
}

fn backdated(event: &Event) -> Option<i64> {
    let earliest = [ACCESSED, MODIFIED].into_iter().filter_map(|it| new_time(event, it)).min()?;
    Some(event.wall_ns / SECOND_NS as i64 - earliest.as_second()).filter(|&seconds| seconds > 0)
}

fn describe_times(event: &Event, line: &mut Line) -> Option<()> {
    line.path(member!(event, Times.path)?);
    line.say(new_time(event, MODIFIED).or_else(|| new_time(event, ACCESSED))?);
    Some(())
}

fn decode_attribute(call: payloads::Attribute, texts: &mut Reader) -> Option<Decoded> {
    let (path, name, value) = (texts.path()?, texts.text()?, texts.text()?);
    Some(Detail::Attribute(Box::new(AttributeChange { call, path, name, value })).into())
}

fn operation(change: &AttributeChange) -> &'static str {
    match change.call.operation {
        attribute::SET => "set",
        attribute::REMOVE => "remove",
        _ => "flags",
    }
}

/// From a `vfs_cap_data`: a magic number, and then the permitted and inheritable sets in halves.
fn capabilities(event: &Event) -> Option<u64> {
    let change = member!(event, Attribute).filter(|it| it.name.bytes == b"security.capability")?;
    let mut value = Reader(&change.value.bytes);
    let [_, permitted, inheritable] = value.fixed::<[u32; 3]>()?;
    let high =
        value.fixed::<[u32; 2]>().map_or(0, |[permitted, inheritable]| permitted | inheritable);
    Some(u64::from(high) << 32 | u64::from(permitted | inheritable))
}

fn changed_flags(event: &Event, is_added: bool) -> Vec<String> {
    /// Each with its `FS_*_FL` bit and its `S_*` bit.
    const FLAGS: [(&str, u32, u32); 2] = [("immutable", 0x10, 8), ("append", 0x20, 4)];
    let call = member!(event, Attribute).map(|it| it.call);
    let Some(call) = call.filter(|it| it.operation == attribute::FLAGS) else { return Vec::new() };
    let changes = |&&(_, wanted, held): &&(_, u32, u32)| {
        (call.flags & wanted != 0, call.inode_flags & held != 0) == (is_added, !is_added)
    };
    FLAGS.iter().filter(changes).map(|it| it.0.into()).collect()
}

fn describe_attribute(event: &Event, line: &mut Line) -> Option<()> {
    let change = member!(event, Attribute)?;
    line.path(&change.path).say(operation(change));
    (!change.name.bytes.is_empty()).then(|| _ = line.quote(&change.name.bytes));
    for (sign, is_added) in [('+', true), ('-', false)] {
        changed_flags(event, is_added)
            .iter()
            .for_each(|it| _ = line.say(format_args!("{sign}{it}")));
    }
    Some(())
}
