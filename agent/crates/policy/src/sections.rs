//! Reads the sections of rules, from `files` to `features`, which policies and the built-in rules
//! share.

use std::ops::RangeInclusive;

use agent_base::Problem;
use agent_base::yaml::{Entry, Node, Value};
use agent_common::access::{Feature, MountOperation, Transport};
use ipnet::IpNet;

use crate::glob;
use crate::keywords::{self, Keywords, keywords_of, normalized};
use crate::model::{Access, Action, Rule, Target};
use crate::reader::{Reader, Scope, block, items};

/// The limit on a pattern for an abstract socket's name or a filesystem's type.
pub const MAX_NAME_BYTES: usize = 512;

pub const SECTIONS: [&str; 9] =
    ["files", "exec", "sockets", "network", "unix", "capabilities", "ptrace", "mounts", "features"];

pub type Read = fn(&mut Reader, &Node) -> Vec<Target>;

/// For each section: its rules' own keys, and whether a bare value stands for the first of them.
pub const SYNTAX: [(&[&str], bool, Read); SECTIONS.len()] = [
    (&["path", "access"], true, files),
    (&["path"], true, exec),
    (&["families", "types", "protocols"], false, sockets),
    (&["cidr", "ports", "protocols", "operations"], true, network),
    (&["path", "abstract"], true, unix),
    (&["names"], true, capabilities),
    (&["access", "strict"], false, ptrace),
    (&["operations", "type", "target", "flags"], false, mounts),
    (&["names"], true, features),
];

/// The keys that every rule may have. Only one that `forbids` has an action.
pub fn common_keys(forbids: bool) -> &'static [&'static str] {
    &["name", "executable", "action"][..if forbids { 3 } else { 2 }]
}

/// Adds the rules of every section in `map`. `action` is the policy's, or `None` for an allow-list.
pub fn read(reader: &mut Reader, map: &Node, action: Option<Action>, rules: &mut Vec<Rule>) {
    let common = common_keys(action.is_some());
    for (section, (keys, may_be_bare, read)) in SECTIONS.into_iter().zip(SYNTAX) {
        for item in items(map, section) {
            let in_full = (may_be_bare && item.text().is_some()).then(|| {
                let entry = Entry { line: item.line, key: keys[0].into(), node: item.clone() };
                Node { line: item.line, value: Value::Map(vec![entry]) }
            });
            let item = in_full.as_ref().unwrap_or(item);
            if reader
                .map(item, &format!("a rule in `{section}`"), &[keys, common].concat())
                .is_none()
            {
                continue;
            }
            let scope = scope(reader, item, action);
            let name = reader.text(item, "name").map(|(_, name)| format!("{name:.200}"));
            let summary = summary(item, keys);
            for target in read(reader, item) {
                let name = name.clone().unwrap_or_else(|| match &target {
                    Target::File { path, .. }
                    | Target::Exec { path }
                    | Target::UnixPath { path } => {
                        format!("{section}: {path}")
                    }
                    Target::UnixName { name } => format!("{section}: @{name}"),
                    Target::Feature(feature) => format!("{section}: {}", feature.spec()),
                    _ => format!("{section}: {summary}"),
                });
                scope.add(rules, &name, target);
            }
        }
    }
}

pub fn scope(reader: &mut Reader, item: &Node, action: Option<Action>) -> Scope {
    let action =
        reader.keyword(item, "action", keywords::ACTIONS).or(action).unwrap_or(Action::Deny);
    let executables = reader.globs(item, "executable");
    reader.scope(item.line, action, executables)
}

/// The values under `keys`, to name a rule that has no name.
pub fn summary(item: &Node, keys: &[&str]) -> String {
    let values = keys.iter().flat_map(|key| items(item, key)).filter(|it| it.boolean().is_none());
    let values: Vec<_> = values.filter_map(Node::text).collect();
    if values.is_empty() { "any".into() } else { format!("{:.200}", values.join(" ")) }
}

fn or_default<T>(values: Vec<T>, default: impl Into<Vec<T>>) -> Vec<T> {
    if values.is_empty() { default.into() } else { values }
}

fn files(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "path", "/srv/secrets/**");
    let access = reader.keywords(item, "access", keywords::ACCESSES);
    let mut access = or_default(access, [Access::Read, Access::Write]);
    access.sort();
    access.dedup();
    let paths = reader.globs(item, "path");
    paths.into_iter().map(|path| Target::File { path, access: access.clone() }).collect()
}

fn exec(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "path", "'**/curl'");
    reader.globs(item, "path").into_iter().map(|path| Target::Exec { path }).collect()
}

/// Reads values that are either keywords or numbers up to `most`.
fn numbers(
    reader: &mut Reader,
    item: &Node,
    key: &str,
    keywords: Keywords<u8>,
    most: u8,
) -> Vec<u8> {
    let (texts, what) = (reader.texts(item, key), format!("value of `{key}`:"));
    let number = |keyword: (usize, &str)| {
        let number = keyword.1.parse().ok().filter(|&number| number <= most);
        number.or_else(|| reader.look_up(keyword, &what, keywords))
    };
    texts.into_iter().filter_map(number).collect()
}

fn sockets(reader: &mut Reader, item: &Node) -> Vec<Target> {
    let families = numbers(reader, item, "families", keywords::FAMILIES, 63);
    let types = numbers(reader, item, "types", keywords::SOCKET_TYPES, 15);
    let protocols = numbers(reader, item, "protocols", keywords::PROTOCOLS, u8::MAX);
    let is_ip = |&family: &u8| [libc::AF_INET, libc::AF_INET6].contains(&family.into());
    if !protocols.is_empty() && !families.iter().all(is_ip) {
        let cause = "only inet and inet6 have `protocols`";
        reader.diagnostics.error(item.line, cause, "give other families a rule of their own");
    }
    vec![Target::Socket { families, types, protocols }]
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, Problem> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    match (low.trim().parse(), high.trim().parse()) {
        (Ok(low), Ok(high)) if low <= high => Ok(low..=high),
        _ => Err(Problem::new(
            "it is no port or range up to 65535",
            "write it as in 25 or 8000-8080",
        )),
    }
}

fn network(reader: &mut Reader, item: &Node) -> Vec<Target> {
    let (blocks, ports) = (reader.parsed(item, "cidr", block), reader.parsed(item, "ports", ports));
    let transports =
        reader.keywords(item, "protocols", &keywords_of(Transport::ALL, Transport::spec));
    let binds = reader.keywords(item, "operations", keywords::ADDRESS_OPERATIONS);
    let binds = or_default(binds, [false]);
    let is_nowhere =
        |it: &IpNet| it.addr().is_unspecified() && it.prefix_len() == it.max_prefix_len();
    if !binds.contains(&true) && blocks.iter().any(is_nowhere) {
        let cause = "a connection to 0.0.0.0 or :: is judged as one to loopback";
        reader.diagnostics.error(item.line, cause, "add /0 for every address, or name loopback");
    }
    let target = |is_bind| Target::Address {
        is_bind,
        blocks: blocks.clone(),
        ports: ports.clone(),
        transports: transports.clone(),
    };
    [false, true].into_iter().filter(|it| binds.contains(it)).map(target).collect()
}

fn name_pattern(text: &str) -> Result<String, Problem> {
    if text.len() > MAX_NAME_BYTES {
        return Err(Problem::new("no name is that long", "use `*` for a part"));
    }
    glob::kernel_pieces(text).map(|_| text.into())
}

fn unix(reader: &mut Reader, item: &Node) -> Vec<Target> {
    if item.get("abstract").is_none() {
        reader.require(item, "path", "'**/docker.sock'");
    }
    let paths = reader.globs(item, "path").into_iter().map(|path| Target::UnixPath { path });
    let names =
        reader.parsed(item, "abstract", |it| name_pattern(it.strip_prefix('@').unwrap_or(it)));
    paths.chain(names.into_iter().map(|name| Target::UnixName { name })).collect()
}

fn capabilities(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "names", "[net-raw]");
    let known: Vec<_> = agent_event::names::CAPABILITIES.into_iter().zip(0..).collect();
    let names = reader.texts(item, "names");
    let number = |(line, name)| {
        let name = normalized(name);
        reader.look_up((line, name.strip_prefix("cap-").unwrap_or(&name)), "capability", &known)
    };
    vec![Target::Capabilities(names.into_iter().filter_map(number).collect())]
}

fn ptrace(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "access", "[trace, read]");
    let access = reader.keywords(item, "access", keywords::PTRACE_ACCESSES);
    vec![Target::Ptrace { access, is_strict: reader.flag(item, "strict") }]
}

fn mounts(reader: &mut Reader, item: &Node) -> Vec<Target> {
    let known = keywords_of(MountOperation::ALL, MountOperation::spec);
    let operations =
        or_default(reader.keywords(item, "operations", &known), keywords::all_but_umount());
    let filesystems = reader.parsed(item, "type", name_pattern);
    let (set_flags, clear_flags) =
        keywords::mount_masks(&reader.keywords(item, "flags", keywords::MOUNT_FLAGS));
    let targets = reader.globs(item, "target").into_iter().map(Some).collect();
    if operations.len().max(filesystems.len()) > 64 {
        reader.diagnostics.error(
            item.line,
            "over the limit of 64 types or operations",
            "split the rule",
        );
        return Vec::new();
    }
    let mount = |target| Target::Mount {
        operations: operations.clone(),
        filesystems: filesystems.clone(),
        target,
        set_flags,
        clear_flags,
    };
    or_default(targets, [None]).into_iter().map(mount).collect()
}

fn features(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "names", "[create-user-namespace]");
    let features = reader.keywords(item, "names", &keywords_of(Feature::ALL, Feature::spec));
    features.into_iter().map(Target::Feature).collect()
}
