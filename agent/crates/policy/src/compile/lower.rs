//! Lowers a rule to patterns, for each kind of access check that it affects.

use std::ops::RangeInclusive;

use agent_common::access::{AccessKind, Feature, Key, MountOperation, Transport};
use agent_common::payloads::{AF_INET, AF_INET6};
use ipnet::IpNet;

use super::key_tokens::{address_key, aligned_ranges, any_key, canonical_network, key_tokens};
use super::pattern::{ANY_PATH, Outcome, Pattern, Token, name_tokens, path_tokens, without};
use crate::builtin::RUNTIME_DEFAULT;
use crate::glob::{self, Glob, Name, Piece};
use crate::model::{Access, Policy, PtraceAccess, Rule, Target};
use crate::peers::Endpoint;
use crate::selector::Selector;

const SOCK_PACKET: i32 = 10;

/// The access checks that fail unless an allow-list matches. The others only refine these.
pub const CHECKED_BY_ALLOW_LISTS: u64 = {
    use AccessKind::*;
    AccessKind::set_of(&[
        Read,
        Write,
        Append,
        Create,
        StopAppending,
        Exec,
        Socket,
        Connect,
        Bind,
        SendAnywhere,
        UnixPath,
        UnixName,
        Capability,
        Trace,
        ReadProcess,
        Mount,
        UserNamespace,
        BpfProgram,
        SocketFilter,
        Userfaultfd,
        LeaveCgroup,
    ])
};

/// What a rule's patterns depend on in the rest of its policy.
#[derive(Clone, Copy)]
pub struct Context {
    /// Whether the policy covers the host, whose runtimes and DHCP clients must keep working.
    is_host_wide: bool,
    /// Whether file rules must forbid mounts in user namespaces, which can give a file a new path.
    forbids_rootless_mounts: bool,
    /// Whether processes outside containers may still signal the agent.
    spares_host: bool,
}

impl Context {
    pub fn of(policy: &Policy) -> Self {
        let forbids_all = policy.rules.iter().any(|rule| rule.name == RUNTIME_DEFAULT);
        Self {
            is_host_wide: policy.select == Selector::Host,
            spares_host: !policy.rules.iter().any(|rule| policy.shields_agent_by(rule)),
            forbids_rootless_mounts: !policy.allows_rootless_mounts && !forbids_all,
        }
    }
}

/// Adds the rule's patterns to the list of each access check.
pub fn lower(rule: &Rule, outcome: Outcome, context: Context, by_access_kind: &mut [Vec<Pattern>]) {
    let mut executables: Vec<_> =
        rule.executables.iter().map(|it| path_tokens(it.names())).collect();
    if executables.is_empty() {
        executables.push(ANY_PATH.into());
    }
    Lowering { executables, outcome, context, by_access_kind }.target(&rule.target);
}

struct Lowering<'a> {
    executables: Vec<Vec<Token>>,
    outcome: Outcome,
    context: Context,
    by_access_kind: &'a mut [Vec<Pattern>],
}

fn or_all<'a, T>(list: &'a [T], all: &'a [T]) -> &'a [T] {
    if list.is_empty() { all } else { list }
}

fn is_fixed(name: &Name) -> bool {
    matches!(name, Name::Pieces(pieces) if pieces.iter().all(|it| matches!(it, Piece::Byte(_))))
}

impl Lowering<'_> {
    fn forbids(&self) -> bool {
        self.outcome != Outcome::Allowed
    }

    fn add_pattern(&mut self, access_kind: AccessKind, tokens: &[Token], unless_both_fit: bool) {
        for executable in &self.executables {
            let pattern =
                Pattern::new([tokens, executable].concat(), unless_both_fit, self.outcome);
            self.by_access_kind[access_kind as usize].push(pattern);
        }
    }

    fn add(&mut self, access_kind: AccessKind, tokens: &[Token]) {
        self.add_pattern(access_kind, tokens, false);
    }

    fn target(&mut self, target: &Target) {
        match target {
            Target::File { path, access } => self.file(path, access),
            Target::Exec { path } => self.exec(path),
            Target::Socket { families, types, protocols } => {
                self.socket(families, types, protocols)
            }
            Target::Address { is_bind, blocks, ports, transports } => {
                let access_kind = if *is_bind { AccessKind::Bind } else { AccessKind::Connect };
                self.addresses(access_kind, blocks, ports, transports)
            }
            Target::Peers { ports, endpoints, .. } => {
                // Even while there are none, so that what else is refused doesn't come and go.
                self.forbid_raw_sending();
                for Endpoint { ip, ports: own } in endpoints {
                    let own = Vec::from_iter(own.iter().map(|&port| port..=port));
                    self.addresses(AccessKind::Connect, &[(*ip).into()], or_all(&own, ports), &[]);
                }
            }
            Target::OwnAddress { ports } => {
                self.addresses(AccessKind::ConnectToSelf, &[], ports, &[])
            }
            Target::Drift => self.add(AccessKind::Drift, &[]),
            Target::UnixPath { path } => {
                self.add(AccessKind::UnixPath, &path_tokens(path.names()));
                self.forbid_moves(path, false);
                self.forbid_rootless_mounts();
            }
            Target::UnixName { name } => self.add(AccessKind::UnixName, &text_tokens(name)),
            Target::Capabilities(numbers) => {
                for &number in numbers {
                    self.add(AccessKind::Capability, &key_tokens(Key::byte(number), Key::byte(!0)));
                }
            }
            Target::Ptrace { access, is_strict } => {
                access.iter().for_each(|&it| self.ptrace(it, *is_strict))
            }
            Target::Mount { operations, filesystems, target, set_flags, clear_flags } => {
                self.mounts(operations, filesystems, target.as_ref(), [*set_flags, *clear_flags])
            }
            Target::Feature(Feature::TamperWithAgent) => {
                let in_container = Key::byte(self.context.spares_host.into());
                self.add(AccessKind::TamperWithAgent, &key_tokens(in_container, in_container))
            }
            Target::Feature(feature) => self.add(feature.access(), &[]),
            Target::Unsigned { path } => {
                let tokens = path.as_ref().map_or(ANY_PATH.into(), |it| path_tokens(it.names()));
                self.add(AccessKind::Unsigned, &tokens)
            }
        }
    }

    fn file(&mut self, path: &Glob, access: &[Access]) {
        let [reads, writes, appends] =
            [Access::Read, Access::Write, Access::Append].map(|it| access.contains(&it));
        let (tokens, forbids) = (path_tokens(path.names()), self.forbids());
        for (access_kind, applies) in [
            (AccessKind::Read, reads),
            (AccessKind::Write, writes),
            (AccessKind::WriteByOtherPath, writes && forbids),
            (AccessKind::Append, writes || appends),
            (AccessKind::Create, writes || (appends && !forbids)),
            (AccessKind::AppendToNew, forbids && appends && !writes),
            (AccessKind::StopAppending, writes && !forbids),
        ] {
            if applies {
                self.add(access_kind, &tokens);
            }
        }
        self.forbid_moves(path, writes);
        self.forbid_rootless_mounts();
    }

    /// Forbids rootless mounts. No hook learns what a bind or an overlay exposes, so any might
    /// expose a protected file.
    fn forbid_rootless_mounts(&mut self) {
        if self.forbids() && self.context.forbids_rootless_mounts {
            let creator = Key([if self.context.is_host_wide { Key::BY_USER } else { 0 }, 0, 0]);
            self.add(AccessKind::RootlessMount, &key_tokens(creator, creator));
        }
    }

    /// Forbids moving files out of the rule's path. A rule against writing already covers both
    /// names of a file's move, but must also keep a folder from being moved in.
    fn forbid_moves(&mut self, path: &Glob, forbids_writing: bool) {
        let names = path.names();
        if !self.forbids() {
            return;
        }
        if !forbids_writing {
            self.add_move(AccessKind::MoveFile, names);
        }
        for length in 1..=names.len() {
            let folder = &names[..length];
            // `/a/**` stands for `/a` too.
            let is_covered = matches!(names.get(length), Some(Name::Any));
            let is_leaf =
                length == names.len() && (forbids_writing || !matches!(folder, [.., Name::Any]));
            if is_covered || is_leaf || matches!(folder, [Name::Any]) {
                continue;
            }
            self.add_move(AccessKind::MoveFolder, folder);
            if forbids_writing {
                self.add_move(AccessKind::MoveFolderIn, folder);
            }
        }
    }

    fn add_move(&mut self, access_kind: AccessKind, names: &[Name]) {
        let may_move_within = names.first().is_some_and(is_fixed) && !names.iter().all(is_fixed);
        self.add_pattern(
            access_kind,
            &[&path_tokens(names)[..], &ANY_PATH].concat(),
            may_move_within,
        );
    }

    fn exec(&mut self, path: &Glob) {
        let tokens = path_tokens(path.names());
        self.add(AccessKind::Exec, &tokens);
        if !self.forbids() {
            return self.add(AccessKind::Read, &tokens);
        }
        self.add(AccessKind::MapExecutable, &tokens);
        self.forbid_moves(path, false);
        // Also match the name that the program is invoked by, because one file may have many, as
        // busybox has.
        let in_name = |token| match token {
            Token::Star => Token::StarWithoutSlash,
            Token::OneOf(set) => Token::OneOf(Box::new(without(*set, b'/'))),
            other => other,
        };
        match path.names() {
            [Name::Any, Name::Pieces(pieces)] => {
                let name: Vec<Token> = name_tokens(pieces).map(in_name).collect();
                self.add(AccessKind::ExecByName, &name);
                self.add(
                    AccessKind::ExecByName,
                    &[&[Token::Star, Token::Byte(b'/')], &name[..]].concat(),
                );
            }
            names if names.iter().all(is_fixed) => {
                let mut text = Vec::new();
                for name in names {
                    if let Name::Pieces(pieces) = name {
                        text.pop();
                        text.extend([Token::Byte(b'/')].into_iter().chain(name_tokens(pieces)));
                    }
                }
                self.add(AccessKind::ExecByName, &text);
            }
            _ => {}
        }
    }

    fn socket(&mut self, families: &[u8], types: &[u8], protocols: &[u8]) {
        let names_any =
            |list: &[u8], wanted: [i32; 2]| list.iter().any(|&it| wanted.contains(&it.into()));
        let is_raw = names_any(types, [libc::SOCK_RAW, SOCK_PACKET])
            && (families.is_empty() || names_any(families, [libc::AF_INET, libc::AF_INET6]));
        if !self.forbids() && (is_raw || names_any(families, [libc::AF_PACKET, libc::AF_XDP])) {
            self.add(AccessKind::SendAnywhere, &any_key());
        }
        let ip = [AF_INET as u8, AF_INET6 as u8];
        let families = if protocols.is_empty() { families } else { or_all(families, &ip) };
        let mask = |list: &[u8]| if list.is_empty() { 0 } else { !0 };
        let known = Key::socket(mask(families), mask(types), mask(protocols));
        for &family in or_all(families, &[0]) {
            for &kind in or_all(types, &[0]) {
                // Other families number their protocols in their own ways.
                for &protocol in or_all(protocols, &[0])
                    .iter()
                    .filter(|_| protocols.is_empty() || ip.contains(&family))
                {
                    self.add(
                        AccessKind::Socket,
                        &key_tokens(Key::socket(family, kind, protocol), known),
                    );
                }
            }
        }
    }

    fn addresses(
        &mut self,
        access_kind: AccessKind,
        blocks: &[IpNet],
        ports: &[RangeInclusive<u16>],
        transports: &[Transport],
    ) {
        let is_bind = access_kind == AccessKind::Bind;
        let everywhere = [IpNet::V4(Default::default()), IpNet::V6(Default::default())];
        let is_unlimited = blocks.is_empty() && ports.is_empty() && transports.is_empty();
        let mut ports: Vec<_> = (or_all(ports, &[0..=u16::MAX]).iter().flat_map(aligned_ranges))
            .map(|range| (access_kind, range))
            .collect();
        if !is_bind && self.forbids() {
            // A send from a raw socket has port 0.
            ports.push(match access_kind {
                AccessKind::ConnectToSelf => (access_kind, (0, !0)),
                _ => (AccessKind::SendToAnyPort, (0, 0)),
            });
            self.forbid_raw_sending();
        } else if !is_bind && is_unlimited {
            self.add(AccessKind::SendAnywhere, &any_key());
        }
        for block in
            or_all(blocks, &everywhere).iter().map(|&block| canonical_network(block, is_bind))
        {
            for &(access_kind, (port, port_mask)) in &ports {
                // Half of the first byte tells the family, and is always known.
                let mut known = address_key(Transport::Tcp, block.netmask(), port_mask);
                known.0[0] |= if transports.is_empty() { 0xf0 } else { 0xff };
                for &transport in or_all(transports, &[Transport::Tcp]) {
                    self.add(
                        access_kind,
                        &key_tokens(address_key(transport, block.network(), port), known),
                    );
                }
            }
        }
    }

    fn forbid_raw_sending(&mut self) {
        if !self.context.is_host_wide {
            return self.add(AccessKind::SendAnywhere, &any_key());
        }
        let any_address = [Key::ipv4(Transport::Tcp, 0, 0), Key::ipv6(Transport::Tcp, [0; 2], 0)];
        for key in any_address.into_iter().chain([Key::frames(true)]) {
            self.add(AccessKind::SendAnywhere, &key_tokens(key, Key::byte(0xf0)));
        }
    }

    fn ptrace(&mut self, access: PtraceAccess, is_strict: bool) {
        let access_kind = match access {
            PtraceAccess::Trace => AccessKind::Trace,
            PtraceAccess::Read => AccessKind::ReadProcess,
            PtraceAccess::TracedBy => AccessKind::TracedBy,
            PtraceAccess::ReadBy => AccessKind::ReadBy,
        };
        let is_for_all = is_strict || !self.forbids();
        self.add(access_kind, &key_tokens(Key::ptrace(true, 0), Key::ptrace(!is_for_all, 0)));
    }

    fn mounts(
        &mut self,
        operations: &[MountOperation],
        filesystems: &[String],
        target: Option<&Glob>,
        [set, clear]: [u32; 2],
    ) {
        let path = target.map_or(ANY_PATH.into(), |target| path_tokens(target.names()));
        let mut texts: Vec<_> = filesystems.iter().map(|name| text_tokens(name)).collect();
        // A forbidding rule also matches when the hook can't tell the type, which it passes as
        // empty.
        if filesystems.is_empty() || self.forbids() {
            texts.push(text_tokens(if filesystems.is_empty() { "*" } else { "" }));
        }
        let bits = || (0..u32::BITS).map(|bit| 1 << bit);
        let mut flags: Vec<_> =
            bits().filter(|bit| set & bit != 0).map(|bit| (Some(bit), Some(bit))).collect();
        flags.extend(bits().filter(|bit| clear & bit != 0).map(|bit| (Some(0), Some(bit))));
        if flags.is_empty() {
            flags.push((None, None));
        } else if self.forbids() {
            flags.push((None, Some(0)));
        }
        for &operation in operations {
            for &(value, mask) in &flags {
                let mut known = Key::mount(operation, mask);
                known.0[0] |= 0xff;
                let key = key_tokens(Key::mount(operation, value), known);
                for text in &texts {
                    self.add(AccessKind::Mount, &[&key[..], text, &path].concat());
                }
            }
        }
    }
}

/// The tokens of a pattern that isn't a path. The parser has already validated it.
fn text_tokens(text: &str) -> Vec<Token> {
    let pieces = glob::pieces(text).unwrap_or_else(|_| text.bytes().map(Piece::Byte).collect());
    let with_slash = |piece| match piece {
        Piece::Set(set) if set.iter().map(|word| word.count_zeros()).sum::<u32>() <= 2 => {
            Piece::Set([!0; 4])
        }
        other => other,
    };
    name_tokens(&pieces.into_iter().map(with_slash).collect::<Vec<_>>()).collect()
}
