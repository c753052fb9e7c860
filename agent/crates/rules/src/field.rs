//! The fields that rules may name: every field of an event, a few that are derived from them, and
//! Sigma's standard names.

use std::collections::HashMap;
use std::sync::LazyLock;

use agent_common::kind::{Kind, Kinds};
use agent_event::classes;
use agent_event::fields::{ACTOR_FIELDS, ANCESTOR_FIELDS, Field, Getter, event_fields};
use agent_event::{Actor, Event, Process};

use crate::auditd::{self, AuditField};

/// A field that rules can name, as an index into the catalogue of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FieldId(u16);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Type {
    Text,
    /// Text that is a resolved path.
    Path,
    Number,
    Flag,
    Address,
    Time,
}

/// The entry in `agent_event`'s field tables that reads a value.
#[derive(Clone, Copy)]
pub enum Table {
    Event(&'static Field<Event>),
    Actor(&'static Field<Actor>),
    Ancestors(&'static Field<Process>),
}

/// How a rule's field is derived from the event's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum View {
    Plain,
    /// Arguments, with spaces between them.
    Joined,
    FileName,
    /// Whether the value was truncated.
    Truncated,
    /// Whether the event is a `connect`.
    Outbound,
    /// A digest as Sysmon writes it, as in `MD5=...`.
    Labelled(&'static str),
    /// Whether `network.type`, or an address, is IPv6.
    IsIpv6,
    /// The names of the capabilities in a hexadecimal set.
    Capabilities,
    /// The argument at this position.
    Argument(usize),
    /// What auditd's record of such an event has in that field.
    Audit(AuditField),
}

/// Which process a field describes, relative to the event's.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Relation {
    Own,
    Parent,
    Ancestors,
}

impl Relation {
    pub const ALL: [Self; 3] = [Self::Own, Self::Parent, Self::Ancestors];

    /// The dotted name of this process's field `member`.
    pub fn name(self, member: &str) -> String {
        let object = match self {
            Self::Own => "process",
            Self::Parent => "process.parent",
            Self::Ancestors => "process.ancestors",
        };
        format!("{object}.{member}")
    }
}

/// One source of a rule field's values: a field of the event, and the view that is taken of it.
#[derive(Clone)]
pub struct Part {
    /// The event field's name in JSON.
    pub name: String,
    pub table: Table,
    pub view: View,
    pub is_flag: bool,
    pub kinds: Kinds,
}

#[derive(Clone)]
pub struct RuleField {
    pub name: String,
    pub kind: Type,
    pub parts: Vec<Part>,
    /// Whether only the first part that has a value counts, rather than all of them.
    pub takes_first: bool,
    /// The field to use instead under a `not`. It omits the invoked name and the original of a
    /// copy, which a process can choose.
    pub trusted: Option<FieldId>,
    /// The field to use instead in an exception. It is empty when the program's path is untrusted.
    pub guarded: Option<FieldId>,
    /// In a guarded field, the process whose provenance decides whether it is empty.
    pub guard: Option<Relation>,
    /// The field to use instead where one value is needed, as in `group-by`.
    pub single: Option<FieldId>,
}

/// The field that keyword searches use. No rule can name it, because `|` starts a modifier.
pub const EVERY_TEXT: &str = "|keywords";

/// Sigma's standard names. Each stands for the first of its event fields that has a value.
const ALIASES: &[(&str, &[&str])] = &[
    ("UtcTime", &["@timestamp"]),
    ("CreationUtcTime", &["@timestamp"]),
    ("Computer", &["host.name"]),
    ("ComputerName", &["host.name"]),
    ("ProcessGuid", &["process.entity_id"]),
    ("ProcessId", &["process.pid"]),
    ("CommandLine", &["process.command_line"]),
    ("CurrentDirectory", &["process.working_directory"]),
    ("User", &["user.name", "user.id"]),
    // Sysmon gives a daemon, which has no login uid, its own uid.
    ("LogonId", &["user.audit.id", "user.id"]),
    ("LogonGuid", &["user.audit.session"]),
    ("TerminalSessionId", &["user.audit.session"]),
    ("sha256", &["process.hash.sha256", "file.hash.sha256"]),
    ("md5", &["process.hash.md5", "file.hash.md5"]),
    ("ParentProcessGuid", &["process.parent.entity_id"]),
    ("ParentProcessId", &["process.parent.pid"]),
    ("ParentUser", &["process.parent.user.name", "process.parent.user.id"]),
    ("ParentCommandLine", &["process.parent.command_line"]),
    ("TargetFilename", &["file.path"]),
    ("SourceFilename", &["file.old_path"]),
    ("FileName", &["file.path"]),
    ("ImageLoaded", &["file.path"]),
    ("Protocol", &["network.transport"]),
    ("SourceIp", &["source.ip"]),
    ("SourcePort", &["source.port"]),
    ("DestinationIp", &["destination.ip"]),
    ("DestinationPort", &["destination.port"]),
    ("DestinationHostname", &["destination.domain"]),
    ("QueryName", &["dns.question.name"]),
    ("QueryResults", &["dns.resolved_ip"]),
    ("query", &["dns.question.name"]),
    ("answer", &["dns.resolved_ip"]),
    ("record_type", &["dns.question.type"]),
];

/// Sigma's names for what only Windows has, or the agent doesn't learn.
const NEVER_SET: [&str; 17] = [
    "Archived",
    "Company",
    "Description",
    "DestinationPortName",
    "EventID",
    "FileVersion",
    "Hashes",
    "IntegrityLevel",
    "IsExecutable",
    "Product",
    "QueryStatus",
    "RuleName",
    "Signed",
    "SourceHostname",
    "SourcePortName",
    "imphash",
    "sha1",
];

/// Whether `name` is a standard Sigma field that no event of these kinds has a value for.
pub fn is_never_set(name: &str, kinds: Kinds) -> bool {
    NEVER_SET.iter().any(|it| it.eq_ignore_ascii_case(name))
        && FieldId::in_any_case(name).is_none_or(|field| !field.kinds().intersects(kinds))
}

struct Catalogue {
    fields: Vec<RuleField>,
    by_name: HashMap<String, FieldId>,
}

static CATALOGUE: LazyLock<Catalogue> = LazyLock::new(Catalogue::new);

fn type_of<S>(getter: &Getter<S>) -> Type {
    match getter {
        Getter::Flag(_) => Type::Flag,
        Getter::Number(_) | Getter::Id(_) => Type::Number,
        Getter::Path(_) | Getter::OptionalPath(_) => Type::Path,
        Getter::Ip(_) => Type::Address,
        Getter::Time(_) => Type::Time,
        _ => Type::Text,
    }
}

/// Fields that the event tables store as paths, although the kernel has not resolved them.
const UNRESOLVED: [&str; 6] = [
    "process.invoked_as",
    "process.parent.invoked_as",
    "command.executable",
    "file.target_path",
    "file.write.data",
    "mount.source",
];

impl Catalogue {
    fn new() -> Self {
        let mut all = Self { fields: Vec::new(), by_name: HashMap::new() };
        event_fields().for_each(|field| all.add_from_table("", field, Table::Event(field)));
        ACTOR_FIELDS.iter().for_each(|field| all.add_from_table("", field, Table::Actor(field)));
        for field in ANCESTOR_FIELDS {
            all.add_from_table("process.ancestors.", field, Table::Ancestors(field));
        }
        all.add_derived();
        let texts = all.fields.iter().filter(|field| field.kind != Type::Flag);
        let texts = texts.filter_map(|field| field.parts.first().cloned()).collect();
        all.add(EVERY_TEXT, Type::Text, texts, false);
        all.add_sigma_names();
        all.add_guarded();
        all.add_audit_names();
        all
    }

    fn add(&mut self, name: &str, kind: Type, parts: Vec<Part>, takes_first: bool) -> FieldId {
        let field = RuleField {
            name: name.into(),
            kind,
            parts,
            takes_first,
            trusted: None,
            guarded: None,
            guard: None,
            single: None,
        };
        let id = *self.by_name.entry(name.into()).or_insert(FieldId(self.fields.len() as u16));
        match self.fields.get_mut(id.index()) {
            Some(known) => *known = field,
            None => self.fields.push(field),
        }
        id
    }

    fn add_from_table<S>(&mut self, prefix: &str, field: &Field<S>, table: Table) {
        // A command line is derived from the arguments, which older recordings have too.
        if matches!(field.get, Getter::Ancestors(_) | Getter::CommandLine(_)) {
            return;
        }
        let name = format!("{prefix}{}", field.name);
        let kind = if UNRESOLVED.contains(&&*name) { Type::Text } else { type_of(&field.get) };
        let part =
            |view, is_flag| Part { name: name.clone(), table, view, is_flag, kinds: field.kinds };
        self.add(&name, kind, vec![part(View::Plain, kind == Type::Flag)], true);
        if matches!(field.get, Getter::Path(_) | Getter::OptionalPath(_) | Getter::Args(_)) {
            let cut = vec![part(View::Truncated, true)];
            self.add(&format!("{name}_truncated"), Type::Flag, cut, true);
        }
    }

    fn parts(&self, names: &[&str], view: Option<View>) -> Vec<Part> {
        let fields = names.iter().filter_map(|&name| self.by_name.get(name));
        let parts = fields.flat_map(|id| &self.fields[id.index()].parts);
        parts.map(|part| Part { view: view.unwrap_or(part.view), ..part.clone() }).collect()
    }

    fn add_derived(&mut self) {
        for owner in ["process", "process.parent", "command"] {
            let parts = self.parts(&[&format!("{owner}.args")], Some(View::Joined));
            self.add(&format!("{owner}.command_line"), Type::Text, parts, true);
        }
        let names = self.parts(&["process.cap_effective"], Some(View::Capabilities));
        self.add("process.capabilities", Type::Text, names, true);
        // An event that was written by hand may have only the path.
        for (name, path) in [
            ("process.name", "process.executable"),
            ("process.parent.name", "process.parent.executable"),
            ("process.ancestors.name", "process.ancestors.executable"),
            ("file.name", "file.path"),
        ] {
            let parts = [self.parts(&[name], None), self.parts(&[path], Some(View::FileName))];
            self.add(name, Type::Text, parts.concat(), true);
        }
    }

    fn add_guarded(&mut self) {
        let of_table = Relation::ALL.into_iter().flat_map(|relation| {
            ["executable", "script", "name"].map(|it| (relation.name(it), relation))
        });
        let of_sigma =
            [("|Image".into(), Relation::Own), ("|ParentImage".into(), Relation::Parent)];
        for (name, relation) in of_table.chain(of_sigma) {
            let Some(&plain) = self.by_name.get(&name) else { continue };
            let RuleField { kind, parts, takes_first, .. } = self.fields[plain.index()].clone();
            let guarded = self.add(&format!("|guarded {name}"), kind, parts, takes_first);
            self.fields[guarded.index()].guard = Some(relation);
            self.fields[plain.index()].guarded = Some(guarded);
        }
    }

    /// Only a rule for auditd can name these, since they start with `|`.
    fn add_audit_names(&mut self) {
        for position in 0..auditd::ARGUMENTS {
            let parts = self.parts(&["process.args"], Some(View::Argument(position)));
            self.add(&format!("|a{position}"), Type::Text, parts, true);
        }
        for (name, field) in AuditField::ALL {
            let parts = self.parts(&["event.action"], Some(View::Audit(field)));
            self.add(&format!("|{name}"), Type::Text, parts, true);
        }
    }

    fn add_sigma_names(&mut self) {
        for (name, of) in ALIASES {
            let kind =
                self.by_name.get(of[0]).map_or(Type::Text, |id| self.fields[id.index()].kind);
            self.add(name, kind, self.parts(of, None), true);
        }
        for (name, owner) in [("Image", "process"), ("ParentImage", "process.parent")] {
            let names = ["executable", "script", "invoked_as", "copy_of"]
                .map(|end| format!("{owner}.{end}"));
            let names = names.each_ref().map(String::as_str);
            let resolved = self.parts(&names[..2], None);
            let trusted = self.add(&format!("|{name}"), Type::Path, resolved, false);
            let id = self.add(name, Type::Path, self.parts(&names, None), false);
            self.fields[id.index()].trusted = Some(trusted);
            self.fields[id.index()].single = self.by_name.get(names[0]).copied();
        }
        let original = self.parts(&["process.copy_of", "process.executable"], Some(View::FileName));
        self.add("OriginalFileName", Type::Text, original, true);
        let labelled = |name, label| self.parts(&[name], Some(View::Labelled(label)));
        let hashes = [labelled("sha256", "SHA256="), labelled("md5", "MD5=")].concat();
        self.add("Hashes", Type::Text, hashes, false);
        let mut outbound = self.parts(&["event.action"], Some(View::Outbound));
        outbound.iter_mut().for_each(|part| part.kinds = Kinds::of(&[Kind::Connect, Kind::Accept]));
        self.add("Initiated", Type::Flag, outbound, true);
        for (name, ip) in [("SourceIsIpv6", "source.ip"), ("DestinationIsIpv6", "destination.ip")] {
            self.add(name, Type::Flag, self.parts(&["network.type", ip], Some(View::IsIpv6)), true);
        }
    }
}

impl FieldId {
    /// The field with exactly this name.
    pub fn named(name: &str) -> Option<Self> {
        CATALOGUE.by_name.get(name).copied()
    }

    pub(crate) fn in_any_case(name: &str) -> Option<Self> {
        Self::named(name)
            .or_else(|| Self::all().find(|it| it.spec().name.eq_ignore_ascii_case(name)))
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        (0..CATALOGUE.fields.len() as u16).map(Self)
    }

    /// The names that a rule can use for events of these kinds.
    pub(crate) fn names_for(kinds: Kinds) -> impl Iterator<Item = &'static str> {
        let fitting = Self::all().filter(move |field| field.kinds().intersects(kinds));
        fitting.map(|field| &*field.spec().name).filter(|name| !name.starts_with('|'))
    }

    pub(crate) fn index(self) -> usize {
        self.0.into()
    }

    #[inline]
    pub(crate) fn spec(self) -> &'static RuleField {
        &CATALOGUE.fields[self.index()]
    }

    pub(crate) fn kinds(self) -> Kinds {
        self.spec().parts.iter().fold(Kinds::default(), |kinds, part| kinds.union(part.kinds))
    }

    /// Whether this is the event field `name`, or an alias of it.
    pub(crate) fn is(self, name: &str) -> bool {
        matches!(&self.spec().parts[..], [first, ..] if first.name == name && first.view == View::Plain)
            && self.spec().takes_first
    }

    pub(crate) fn single(self) -> Self {
        self.spec().single.unwrap_or(self)
    }

    /// The field's values, if they are the same in every event of `kind`.
    pub(crate) fn fixed_by(self, kind: Kind) -> Option<Vec<&'static str>> {
        if let [Part { view: View::Audit(field), .. }] = self.spec().parts[..] {
            return Some(field.of(kind).into());
        }
        Some(match &*self.spec().name {
            _ if !self.kinds().contains(kind) => Vec::new(),
            "event.kind" => vec!["event"],
            // Those of a violation depend on the call.
            _ if kind.is_only_an_alert() => return None,
            "event.action" => vec![kind.name()],
            "event.category" => classes(kind).0.to_vec(),
            "event.type" => classes(kind).1.to_vec(),
            "Initiated" => vec![if kind == Kind::Connect { "true" } else { "false" }],
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_name_leads_to_fields_of_the_table() {
        for (alias, of) in ALIASES {
            assert_eq!(FieldId::named(alias).unwrap().spec().parts.len(), of.len(), "{alias}");
        }
        assert!(UNRESOLVED.iter().all(|name| FieldId::named(name).is_some()));
        assert!(FieldId::all().all(|field| !field.spec().parts.is_empty()));
        assert_eq!(FieldId::named("ParentImage").unwrap().spec().parts.len(), 4);
    }
}
