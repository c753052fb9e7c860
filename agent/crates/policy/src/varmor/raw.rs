//! Reads the `bpfRawRules` of a vArmor policy.

use std::ops::RangeInclusive;

use agent_base::Problem;
use agent_base::yaml::Node;
use agent_common::access::MountOperation;
use ipnet::IpNet;

use super::pattern;
use crate::glob::{Glob, escaped};
use crate::keywords::{self, Keywords};
use crate::model::{Access, Action, PtraceAccess, Rule, Target};
use crate::peers::{Peers, dns_label, selector_text};
use crate::reader::{Reader, Scope, block, items};
use crate::sections::summary;

/// The syntax of one list of rules: the prefix of their names, their keys, how many of those keys
/// go into a name, and their parser.
struct Syntax(&'static str, &'static [&'static str], usize, fn(&mut Reader, &Node) -> Vec<Target>);

const FILES: Syntax = Syntax("files", &["pattern", "permissions"], 1, paths);
const PROCESSES: Syntax = Syntax("exec", FILES.1, 1, paths);
const SOCKETS: Syntax = Syntax("sockets", &["domains", "types", "protocols"], 3, socket);
const DESTINATIONS: Syntax = Syntax("network", &["ip", "cidr", "ports"], 2, destination);
const OLD_EGRESSES: Syntax = Syntax("network", &["ip", "ipBlock", "port"], 3, destination);
const SERVICES: Syntax = Syntax("services", &["namespace", "name", "serviceSelector"], 2, services);
const PODS: Syntax = Syntax("pods", &["namespace", "podSelector", "ports"], 1, pods);
const PTRACE: Syntax = Syntax("ptrace", &["permissions", "strictMode"], 1, ptrace);
const MOUNTS: Syntax = Syntax("mounts", &["sourcePattern", "fstype", "flags"], 3, mount);

/// Adds the raw rules to `rules`. `action` is for rules without qualifiers, as in older files.
pub fn read(reader: &mut Reader, settings: &Node, action: Action, rules: &mut Vec<Rule>) {
    let keys = ["files", "processes", "network", "ptrace", "mounts"];
    let Some(raw) = reader.optional_section(settings, "bpfRawRules", &keys) else { return };
    let mut lists = vec![
        (raw, "files", FILES),
        (raw, "processes", PROCESSES),
        (raw, "ptrace", PTRACE),
        (raw, "mounts", MOUNTS),
    ];
    if let Some(network) =
        reader.optional_section(raw, "network", &["sockets", "egress", "egresses"])
    {
        lists.extend([(network, "sockets", SOCKETS), (network, "egresses", OLD_EGRESSES)]);
        let keys = ["toDestinations", "toServices", "toPods"];
        if let Some(egress) = reader.optional_section(network, "egress", &keys) {
            lists.push((egress, keys[0], DESTINATIONS));
            for (key, syntax) in [(keys[1], SERVICES), (keys[2], PODS)] {
                if egress.entry(key).is_some_and(|it| reader.knows_peers(it.line, key)) {
                    lists.push((egress, key, syntax));
                }
            }
        }
    }
    for (map, key, Syntax(section, keys, named, read)) in lists {
        let (what, known) = (format!("a rule in `{key}`"), [keys, &["qualifiers"]].concat());
        for item in items(map, key) {
            if reader.map(item, &what, &known).is_some() {
                let qualifiers = reader.keywords(item, "qualifiers", keywords::ACTIONS);
                let scope = Scope::all(qualifiers.into_iter().max().unwrap_or(action));
                let name = format!("{section}: {}", summary(item, &keys[..named]));
                read(reader, item).into_iter().for_each(|target| scope.add(rules, &name, target));
            }
        }
    }
}

/// Reads keywords that each stand for several values, and returns those without repeats.
fn union<T: Copy + Ord>(
    reader: &mut Reader,
    item: &Node,
    key: &str,
    keywords: &[(&str, &[T])],
) -> Vec<T> {
    let mut values = reader.keywords(item, key, keywords).concat();
    values.sort();
    values.dedup();
    values
}

/// `None` stands for execution. vArmor accepts every permission in both `files` and `processes`.
const PERMISSIONS: Keywords<&[Option<Access>]> = {
    const READ: &[Option<Access>] = &[Some(Access::Read)];
    const WRITE: &[Option<Access>] = &[Some(Access::Write)];
    const APPEND: &[Option<Access>] = &[Some(Access::Append)];
    const ALL: &[Option<Access>] = &[Some(Access::Read), Some(Access::Write), None];
    &[
        ("read", READ),
        ("r", READ),
        ("write", WRITE),
        ("w", WRITE),
        ("append", APPEND),
        ("a", APPEND),
        ("exec", &[None]),
        ("x", &[None]),
        ("all", ALL),
        ("*", ALL),
    ]
};

fn paths(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "pattern", "/etc/**");
    reader.require(item, "permissions", "[read]");
    let permissions = union(reader, item, "permissions", PERMISSIONS);
    let access: Vec<_> = permissions.iter().flatten().copied().collect();
    let globs = reader.parsed(item, "pattern", pattern::globs).concat();
    reader
        .paths
        .push((reader.diagnostics.place(item.line), globs.iter().map(Glob::to_string).collect()));
    let mut targets = Vec::new();
    for path in globs {
        if permissions.contains(&None) {
            targets.push(Target::Exec { path: path.clone() });
        }
        if !access.is_empty() {
            // A file rule on a socket is meant to stop connections, which open no file, so forbid
            // those too.
            if path.to_string().ends_with(".sock") {
                targets.push(Target::UnixPath { path: path.clone() });
            }
            targets.push(Target::File { path, access: access.clone() });
        }
    }
    targets
}

fn socket(reader: &mut Reader, item: &Node) -> Vec<Target> {
    if SOCKETS.1.iter().all(|key| item.get(key).is_none()) {
        reader.require(item, "domains", "[inet]");
    }
    let mut numbers = |key, keywords: Keywords<u8>| {
        let keywords = keywords.iter().map(|&(keyword, number)| (keyword, Some(number)));
        let keywords: Vec<_> = keywords.chain([("all", None), ("*", None)]).collect();
        reader
            .keywords(item, key, &keywords)
            .into_iter()
            .collect::<Option<Vec<u8>>>()
            .unwrap_or_default()
    };
    let (families, types) =
        (numbers("domains", keywords::FAMILIES), numbers("types", keywords::SOCKET_TYPES));
    let all = &[1, 6, 17, 58][..];
    let known = [("icmp", &[1, 58][..]), ("tcp", &[6]), ("udp", &[17]), ("all", all), ("*", all)];
    vec![Target::Socket { families, types, protocols: union(reader, item, "protocols", &known) }]
}

fn destination(reader: &mut Reader, item: &Node) -> Vec<Target> {
    if ["cidr", "ipBlock", "ports", "port"].iter().all(|key| item.get(key).is_none()) {
        reader.require(item, "ip", "10.0.0.1");
    }
    // In older files, port 0 is any port.
    let old_port = reader.parsed(item, "port", port).into_iter().filter(|&port| port != 0);
    let mut ports: Vec<_> = old_port.map(|port| port..=port).collect();
    ports.extend(port_ranges(reader, item));
    if item.get("ip").and_then(Node::text) == Some("pod-self") {
        return vec![Target::OwnAddress { ports }];
    }
    if let Some(node) = item.get("ip").filter(|node| node.text() == Some("unspecified")) {
        let why = "such a connection is judged by where it goes, which is loopback";
        reader.partial(node.line, "`unspecified`", why, "the rule holds for `localhost`");
    }
    let mut blocks = reader.parsed(item, "ip", addresses).concat();
    blocks.extend(["cidr", "ipBlock"].iter().flat_map(|key| reader.parsed(item, key, block)));
    vec![Target::Address { is_bind: false, blocks, ports, transports: Vec::new() }]
}

fn services(reader: &mut Reader, item: &Node) -> Vec<Target> {
    let is_named = item.get("name").is_some();
    if is_named == item.get("serviceSelector").is_some() {
        let cause = "a rule in `toServices` needs either a `name` or a `serviceSelector`";
        reader.diagnostics.error(item.line, cause, "give it one of them");
    } else if is_named {
        reader.require(item, "namespace", "default");
    }
    peers(reader, item, "serviceSelector", false)
}

fn pods(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "podSelector", "{matchLabels: {app: db}}");
    peers(reader, item, "podSelector", true)
}

fn peers(reader: &mut Reader, item: &Node, key: &str, are_pods: bool) -> Vec<Target> {
    let selector = reader.optional_section(item, key, &["matchLabels", "matchExpressions"]);
    let labels = selector.map(|it| reader.labels(it, "matchLabels", "matchExpressions"));
    let Some(labels) = selector_text(&labels.unwrap_or_default()) else {
        let cause = format_args!("`{key}` has what no label can be");
        reader.diagnostics.error(item.line, cause, "use letters, digits and - _ . /");
        return Vec::new();
    };
    let [namespace, name] =
        ["namespace", "name"].map(|it| reader.parsed(item, it, dns_label).pop());
    let peers = Peers { are_pods, namespace, name, labels };
    vec![Target::Peers { peers, ports: port_ranges(reader, item), endpoints: Vec::new() }]
}

fn port_ranges(reader: &mut Reader, item: &Node) -> Vec<RangeInclusive<u16>> {
    items(item, "ports").iter().filter_map(|range| port_range(reader, range)).collect()
}

fn addresses(text: &str) -> Result<Vec<IpNet>, Problem> {
    match text {
        "localhost" | "unspecified" => ["127.0.0.1", "::1"].into_iter().map(block).collect(),
        _ => Ok(vec![block(text)?]),
    }
}

fn port(text: &str) -> Result<u16, Problem> {
    text.parse().map_err(|_| Problem::new("it is no port", "write a number up to 65535"))
}

fn port_range(reader: &mut Reader, item: &Node) -> Option<RangeInclusive<u16>> {
    reader.map(item, "an item of `ports`", &["port", "endPort"])?;
    reader.require(item, "port", "80");
    let end = reader.parsed(item, "endPort", port).pop().filter(|&end| end != 0);
    let start = reader.parsed(item, "port", port).pop()?;
    if start == 0 || end.is_some_and(|end| end < start) {
        let fix = "give `port` a number from 1, and `endPort` none below it";
        return reader.diagnostics.refuse(item.line, "no port is in this range", fix);
    }
    Some(start..=end.unwrap_or(start))
}

fn ptrace(reader: &mut Reader, item: &Node) -> Vec<Target> {
    use PtraceAccess::*;
    let all = &[Trace, Read, TracedBy, ReadBy][..];
    let known = [
        ("trace", &[Trace][..]),
        ("read", &[Read]),
        ("traceby", &[TracedBy]),
        ("readby", &[ReadBy]),
        ("all", all),
        ("*", all),
    ];
    reader.require(item, "permissions", "[trace]");
    let access = union(reader, item, "permissions", &known);
    vec![Target::Ptrace { access, is_strict: reader.flag(item, "strictMode") }]
}

/// The operations that a flag stands for, unless it is an option such as `nosuid`.
fn operations(flag: &str) -> Option<&'static [MountOperation]> {
    use MountOperation::*;
    let normalized = flag.to_lowercase();
    let change = normalized.trim_start_matches("make-").trim_start_matches('r');
    Some(match (flag, &*normalized) {
        (_, "all" | "*") => &[New, Bind, Remount, Move, Propagate, Unmount],
        ("B" | "R", _) | (_, "bind" | "rbind") => &[Bind],
        ("M", _) | (_, "move") => &[Move],
        (_, "remount") => &[Remount],
        (_, "umount") => &[Unmount],
        _ if ["private", "slave", "shared", "unbindable"].contains(&change) => &[Propagate],
        _ => return None,
    })
}

fn mount(reader: &mut Reader, item: &Node) -> Vec<Target> {
    reader.require(item, "sourcePattern", "'**'");
    reader.require(item, "fstype", "'*'");
    reader.require(item, "flags", "[all]");
    let (mut named, mut options) = (Vec::new(), Vec::new());
    for (line, flag) in reader.texts(item, "flags") {
        let option = match flag {
            "r" | "read-only" => "ro",
            "w" => "rw",
            other => other,
        };
        match operations(flag) {
            Some(operations) => named.extend(operations),
            None => options.extend(reader.look_up((line, option), "flag", keywords::MOUNT_FLAGS)),
        }
    }
    let Some((line, source)) = reader.text(item, "sourcePattern") else { return Vec::new() };
    // `none` is vArmor's type for every operation but a new mount.
    let fstype = reader.text(item, "fstype").map_or("*", |(_, fstype)| fstype);
    let filesystems = Vec::from_iter((fstype != "*" && fstype != "none").then(|| escaped(fstype)));
    let rule = |operations: Vec<_>, target, (set_flags, clear_flags)| {
        let is_wanted =
            |it: &_| operations.contains(it) && (fstype != "none" || *it != MountOperation::New);
        let operations: Vec<_> = MountOperation::ALL.iter().copied().filter(is_wanted).collect();
        let filesystems = filesystems.clone();
        (!operations.is_empty()).then_some(Target::Mount {
            operations,
            filesystems,
            target,
            set_flags,
            clear_flags,
        })
    };
    let (unmounts, named): (Vec<_>, Vec<_>) =
        named.iter().partition(|&&it| it == MountOperation::Unmount);
    let mut targets = Vec::from_iter(rule(named, None, (0, 0)));
    if !options.is_empty() {
        let operations = vec![MountOperation::New, MountOperation::Bind, MountOperation::Remount];
        targets.extend(rule(operations, None, keywords::mount_masks(&options)));
    }
    if !targets.is_empty() && source != "**" {
        let part = format_args!("the source pattern `{source:.200}`");
        let why = "the kernel gives no resolved source of a mount";
        reader.partial(line, part, why, "the rule holds for every source");
    }
    if !unmounts.is_empty() {
        // For an unmount, the pattern is the mount point's.
        let points = reader.checked(line, "sourcePattern", source, pattern::globs(source));
        let points = points.into_iter().flatten().map(|point| (source != "**").then_some(point));
        targets.extend(points.filter_map(|point| rule(unmounts.clone(), point, (0, 0))));
    }
    targets
}
