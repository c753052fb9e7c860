//! Log sources: which kinds of event a rule is about.

use agent_base::diagnostics::{Diagnostics, misspelt};
use agent_base::yaml::Node;
use agent_common::kind::Kind::{self, *};
use agent_common::kind::Kinds;

use crate::auditd;
use crate::field::FieldId;
use crate::matching::{Expression, Test, Wildcard, or_folder_above};

pub const KEYS: [&str; 4] = ["category", "product", "service", "definition"];
const PRODUCT: &str = "linux";
/// Without a category, `agent` stands for every kind of event.
const SERVICES: [&str; 2] = ["agent", "sysmon"];

/// A field and a value. A category leaves out the events that have it.
type Exclusion = (&'static str, &'static str);

/// Sigma's categories, with their kinds of event and their exclusions. Each kind's own name is a
/// category too.
const CATEGORIES: &[(&str, &[Kind], &[Exclusion])] = &[
    ("process_creation", &[Exec], &[]),
    ("process_termination", &[Exit], &[]),
    ("network_connection", &[Connect, Accept], &[("network.type", "unix")]),
    ("dns_query", &[Dns], &[]),
    ("file_event", &[FileCreate, FileRename, FileLink, FileSymlink, Mount], NO_NEW_FILE),
    ("file_delete", &[FileUnlink], &[FAILED]),
    ("file_access", &[FileOpen], &[]),
    ("file_modify", &[FileOpen, FileRename, FileLink, FileSymlink, Mount], NO_NEW_FILE),
    ("driver_load", &[ModuleLoad], &[FAILED]),
    ("violation", &[Violation], &[]),
    ("malware", &[Malware], &[]),
];
const FAILED: Exclusion = ("event.outcome", "failure");
/// Exclusions for the categories that are about a new file, or new content, appearing at a path.
const NO_NEW_FILE: &[Exclusion] = &[
    FAILED,
    ("file.open.access", "read"),
    ("mount.operation", "remount"),
    ("mount.operation", "propagate"),
    ("mount.is_setup", "true"),
    // Mounting one of the kernel's own filesystems adds no one's files.
    ("mount.type", "proc"),
    ("mount.type", "sysfs"),
    ("mount.type", "selinuxfs"),
];

pub struct Source {
    pub kinds: Kinds,
    /// The condition that leaves out the category's exclusions.
    guard: Expression,
    /// Whether a rule also matches a folder that appears above its paths.
    takes_folders: bool,
    /// Whether a rule names auditd's fields.
    pub is_auditd: bool,
}

/// The result of looking a log source up. Both variants start with its label.
pub enum Lookup {
    Supported(String, Source),
    /// The agent has no such events. The second string is the reason.
    Unsupported(String, String),
}

impl Source {
    fn of(kinds: Kinds, left_out: &[Exclusion]) -> Self {
        let excludes = |&(field, value): &Exclusion| {
            Some(Expression::test(FieldId::named(field)?, Test::Text(Wildcard::exact(value))))
        };
        Self {
            kinds,
            guard: Expression::any(left_out.iter().filter_map(excludes).collect()).negated(),
            takes_folders: left_out == NO_NEW_FILE,
            is_auditd: false,
        }
    }

    /// What an event must meet for a rule with that detection to fire.
    pub fn condition(self, detection: Expression) -> Expression {
        let detection = if self.takes_folders { or_folder_above(detection) } else { detection };
        Expression::all(vec![detection, self.guard])
    }

    fn every_event() -> Self {
        Self::of(Kind::events().chain([Violation, Malware]).collect(), &[])
    }

    /// Without a category, a rule is about violations and findings only if it names a field of
    /// theirs. They would otherwise pass for the calls that they have stopped.
    pub fn kinds_for(&self, detection: &Expression) -> Kinds {
        let mut named = Kinds::default();
        detection.for_each_test(&mut |field, _| {
            if field.kinds().iter().all(Kind::is_only_an_alert) {
                named = named.union(field.kinds());
            }
        });
        let is_wanted = |&kind: &Kind| {
            !kind.is_only_an_alert() || named.contains(kind) || self.kinds == Kinds::of(&[kind])
        };
        self.kinds.iter().filter(is_wanted).collect()
    }

    /// auditd reports the files that it is told to watch. The rules don't say for which access, so
    /// they get changes, and those about discovery get reads too.
    fn of_auditd(document: &Node) -> std::result::Result<Self, String> {
        let tags = document.get("tags").map_or(&[][..], Node::items);
        let takes_reads = tags.iter().any(|tag| tag.is_word("attack.discovery"));
        let left_out = if takes_reads { &[][..] } else { &[("file.open.access", "read")] };
        let kinds = document.get("detection").map_or(Ok(Kinds::ALL), auditd::kinds_of)?;
        Ok(Self { is_auditd: true, ..Self::of(kinds, left_out) })
    }

    fn of_category(category: &str) -> Option<Self> {
        match CATEGORIES.iter().find(|(name, ..)| *name == category) {
            Some((_, kinds, left_out)) => Some(Self::of(Kinds::of(kinds), left_out)),
            None => Kind::events()
                .find(|kind| kind.name() == category)
                .map(|kind| Self::of(Kinds::of(&[kind]), &[])),
        }
    }
}

pub fn categories() -> Vec<&'static str> {
    CATEGORIES.iter().map(|(name, ..)| *name).chain(Kind::events().map(Kind::name)).collect()
}

pub fn kinds_of(category: &str) -> Option<Kinds> {
    Source::of_category(&category.to_ascii_lowercase()).map(|source| source.kinds)
}

pub fn of_rule(document: &Node, diagnostics: &mut Diagnostics) -> Option<Lookup> {
    let example = "one such as `logsource: {product: linux, category: process_creation}`";
    look_up(diagnostics.required(document, "logsource", example)?, Some(document), diagnostics)
}

/// A filter that names no category takes that of each of its rules.
pub fn of_filter(document: &Node, diagnostics: &mut Diagnostics) -> Option<Lookup> {
    match document.get("logsource") {
        Some(node) => look_up(node, None, diagnostics),
        None => Some(Lookup::Supported(String::new(), Source::every_event())),
    }
}

/// `rule` is the whole document, unless that is a filter.
fn look_up(node: &Node, rule: Option<&Node>, diagnostics: &mut Diagnostics) -> Option<Lookup> {
    let errors = diagnostics.errors;
    // Skipping a misspelt source would leave a rule that looks fine and never fires.
    let mut refuse_near_miss = |line, what, word: &str, known: &[&str]| {
        if !known.contains(&word) && misspelt(word, known.iter().copied()).is_some() {
            diagnostics.unknown::<()>(line, what, word, known);
        }
    };
    for entry in node.entries().unwrap_or_default() {
        refuse_near_miss(entry.line, "key", &entry.key, &KEYS);
    }
    let [product, category, service] =
        ["product", "category", "service"].map(|key| node.get(key)?.text().map(str::to_lowercase));
    let line_of = |key| node.entry(key).map_or(node.line, |entry| entry.line);
    let is_linux = product.as_deref().is_none_or(|product| product == PRODUCT);
    product.iter().for_each(|it| refuse_near_miss(line_of("product"), "product", it, &[PRODUCT]));
    for category in category.iter().filter(|_| is_linux) {
        refuse_near_miss(line_of("category"), "category", category, &categories());
    }
    if diagnostics.errors > errors {
        return None;
    }
    let names = [&product, &category, &service].into_iter().flatten();
    let label = names.map(String::as_str).collect::<Vec<_>>().join("/");
    let source = match (category.as_deref(), service.as_deref()) {
        _ if label.is_empty() => {
            let cause = "the log source has no category, product or service";
            return diagnostics.refuse(
                node.line,
                cause,
                "add a category, such as process_creation",
            );
        }
        _ if !is_linux => Err(format!("it is for the product {}", product.unwrap_or_default())),
        (None, Some("auditd")) => match rule {
            Some(document) => Source::of_auditd(document),
            None => Ok(Source { is_auditd: true, ..Source::every_event() }),
        },
        (_, Some(service)) if !SERVICES.contains(&service) => {
            Err(format!("the agent doesn't read the logs of {service}"))
        }
        (Some(category), _) => Source::of_category(category)
            .ok_or_else(|| format!("the agent has no events of the category {category}")),
        (None, service) if rule.is_none() || service == Some("agent") => Ok(Source::every_event()),
        (None, _) => {
            Err("it has no category, so it is for logs that the agent doesn't read".into())
        }
    };
    Some(match source {
        Ok(source) => Lookup::Supported(category.unwrap_or(label), source),
        Err(reason) => Lookup::Unsupported(label, reason),
    })
}
