//! Runs rules that were written for auditd's records, where events hold the same facts.

use agent_base::yaml::{Node, Value};
use agent_common::kind::Kind::{self, *};
use agent_common::kind::Kinds;

use crate::field::FieldId;

/// How many of an `EXECVE` record's `a0`, `a1` and so on a rule may name.
pub const ARGUMENTS: usize = 32;

/// The events that auditd has a `PATH` record for, if it watches the file for changes.
const OF_PATH: &[Kind] = &[
    FileOpen,
    FileCreate,
    FileRename,
    FileLink,
    FileSymlink,
    FileUnlink,
    FileRmdir,
    FileTruncate,
    FileChmod,
    FileChown,
];

/// auditd's fields, and the event fields with the same facts.
const FIELDS: [(&str, &str); 13] = [
    ("exe", "process.executable"),
    ("comm", "process.thread.name"),
    ("pid", "process.pid"),
    ("ppid", "process.parent.pid"),
    ("uid", "user.id"),
    ("euid", "user.effective.id"),
    ("gid", "group.id"),
    ("egid", "user.effective.group.id"),
    ("auid", "user.audit.id"),
    ("ses", "user.audit.session"),
    ("cwd", "process.working_directory"),
    ("argc", "process.args_count"),
    ("name", "file.path"),
];

/// A field of auditd's whose values depend only on the kind of event.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum AuditField {
    Type,
    Syscall,
    NameType,
}

impl AuditField {
    pub const ALL: [(&str, Self); 3] =
        [("type", Self::Type), ("syscall", Self::Syscall), ("nametype", Self::NameType)];

    pub fn of(self, kind: Kind) -> &'static [&'static str] {
        match (self, kind) {
            (Self::Type, Exec) => &["EXECVE", "SYSCALL"],
            (Self::Type, MemfdCreate) => &["SYSCALL"],
            (Self::Type, _) => &["PATH"],
            (Self::Syscall, Exec) => &["execve", "execveat"],
            (Self::Syscall, MemfdCreate) => &["memfd_create"],
            (Self::Syscall, _) | (Self::NameType, Exec | MemfdCreate) => &[],
            (Self::NameType, FileCreate | FileRename | FileLink | FileSymlink) => &["CREATE"],
            (Self::NameType, FileUnlink | FileRmdir) => &["DELETE"],
            (Self::NameType, _) => &["NORMAL"],
        }
    }
}

/// The field that a rule for auditd means by this name. A keyword has none.
pub fn field(name: &str, kinds: Kinds) -> Option<FieldId> {
    let name = name.to_ascii_lowercase();
    match FIELDS.iter().find(|it| it.0 == name) {
        Some((_, ours)) => FieldId::named(ours),
        None if name.is_empty() && kinds.contains(Exec) => FieldId::named("process.command_line"),
        None if name.is_empty() => FieldId::named("file.path"),
        None => FieldId::named(&format!("|{name}")).filter(|_| !name.contains("keywords")),
    }
}

/// Calls `visit` with the fields of each selection, without their modifiers.
fn for_each_selection<'a>(node: &'a Node, visit: &mut impl FnMut(Vec<(String, &'a Node)>)) {
    let name = |key: &str| key.split('|').next().unwrap_or_default().to_ascii_lowercase();
    match &node.value {
        Value::Map(entries) => visit(entries.iter().map(|it| (name(&it.key), &it.node)).collect()),
        Value::List(items) => items.iter().for_each(|item| for_each_selection(item, visit)),
        _ => {}
    }
}

/// The kinds of event that a detection is about, or why the agent lacks some of its facts. A rule is
/// taken whole or not at all, so that it never seems to find more than it can.
pub fn kinds_of(detection: &Node) -> std::result::Result<Kinds, String> {
    let mut selections = Vec::new();
    for entry in detection.entries().unwrap_or_default() {
        for_each_selection(&entry.node, &mut |fields| selections.push(fields));
    }
    let mut kinds = Vec::new();
    for fields in &selections {
        let values = |wanted: &'static str| {
            let nodes = fields.iter().filter(move |it| it.0 == wanted).flat_map(|it| it.1.items());
            nodes.filter_map(Node::text).map(str::to_ascii_lowercase)
        };
        for call in values("syscall") {
            let is_of = |&kind: &Kind| AuditField::Syscall.of(kind).contains(&&*call);
            let kind = [Exec, MemfdCreate].into_iter().find(is_of);
            kinds.push(
                kind.ok_or_else(|| format!("the agent has no events of the system call {call}"))?,
            );
        }
        for record in values("type") {
            let is_argument =
                |name: &str| name.strip_prefix('a').is_some_and(|it| it.parse::<u8>().is_ok());
            match &*record {
                "syscall" if fields.iter().any(|it| is_argument(&it.0)) => {
                    return Err("it tests the registers of a system call".into());
                }
                // Without a call's name, any call of the program would do. Its exec is the first.
                "execve" | "syscall" => kinds.push(Exec),
                "path" => kinds.extend(OF_PATH),
                _ => {
                    return Err(format!(
                        "the agent has nothing like auditd's {} records",
                        record.to_uppercase()
                    ));
                }
            }
        }
        if let Some((name, _)) = fields.iter().find(|it| field(&it.0, Kinds::ALL).is_none()) {
            return Err(match &**name {
                "key" => "it depends on the key of one of auditd's own rules".into(),
                _ => format!("events have nothing like auditd's field {name}"),
            });
        }
    }
    if kinds.is_empty() {
        kinds.push(Exec);
    }
    Ok(Kinds::of(&kinds))
}
