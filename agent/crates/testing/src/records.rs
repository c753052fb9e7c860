//! Builds ring records as the kernel would, for tests and a benchmark that run without one.

use std::net::SocketAddr;

use agent_common::kind::Kind;
use agent_common::payloads::{self as payload, AF_INET, AF_INET6};
use agent_common::records::{
    self as raw, Context, Head, Header, Origin, ProcessKey, TRUNCATED, UNSET_ID, flag,
};
use zerocopy::IntoBytes;

pub const DIRECTORY_ID: u64 = 11;
pub const DIRECTORY: &str = "/srv";
pub const CGROUP_ID: u64 = 13;
/// `www.example.test A`: an alias, then 192.0.2.7, with compressed names.
pub const DNS_MESSAGE: &[u8] = b"\x12\x34\x81\x80\0\x01\0\x02\0\0\0\0\x03www\x07example\x04test\0\0\x01\0\x01\
        \xc0\x0c\0\x05\0\x01\0\0\0\x3c\0\x02\xc0\x10\xc0\x10\0\x01\0\x01\0\0\0\x3c\0\x04\xc0\0\x02\x07";

pub fn key(pid: u32, exec_count: u32) -> ProcessKey {
    ProcessKey { start_ns: u64::from(pid) * 1000, pid, exec_count }
}

fn header(kind: Kind, tid: u32, flags: u16) -> Header {
    Header { kind: kind as u16, flags, tid, time_ns: 5_000_000 }
}

pub fn head(kind: Kind, process: ProcessKey, flags: u16) -> Head {
    let context = Context {
        directory: DIRECTORY_ID,
        cgroup: CGROUP_ID,
        uid: 1000,
        euid: 1000,
        login_uid: UNSET_ID,
        session_id: UNSET_ID,
        ..Context::default()
    };
    let comm = [u64::from_ne_bytes(*b"comm\0\0\0\0"), 0];
    Head { header: header(kind, process.pid, flags), process, comm, context }
}

pub fn text(bytes: &[u8], truncated: bool) -> Vec<u8> {
    [(bytes.len() as u32 | if truncated { TRUNCATED } else { 0 }).as_bytes(), bytes].concat()
}

pub fn path(path: impl AsRef<[u8]>) -> Vec<u8> {
    let names = path.as_ref().rsplit(|&byte| byte == b'/').filter(|name| !name.is_empty());
    text(&names.flat_map(|name| [name, &[0]].concat()).collect::<Vec<u8>>(), false)
}

fn origin(process: ProcessKey, parent: ProcessKey) -> Origin {
    Origin { parent, vpid: process.pid, pid_namespace: 7, ..Origin::default() }
}

pub fn fork(child: ProcessKey, parent: ProcessKey) -> Vec<u8> {
    raw::Fork { header: header(Kind::Fork, child.pid, 0), child, origin: origin(child, parent) }
        .as_bytes()
        .to_vec()
}

pub fn exec(
    process: ProcessKey,
    parent: ProcessKey,
    executable: &str,
    args: &[impl AsRef<[u8]>],
) -> Vec<u8> {
    exec_with(process, parent, executable, args, b"SECRET=1\0LD_PRELOAD=/x.so\0")
}

pub fn exec_with(
    process: ProcessKey,
    parent: ProcessKey,
    executable: &str,
    args: &[impl AsRef<[u8]>],
    environment: &[u8],
) -> Vec<u8> {
    let joined: Vec<u8> =
        args.iter().flat_map(|argument| [argument.as_ref(), &[0]].concat()).collect();
    let exec = payload::Exec {
        origin: origin(process, parent),
        args_count: args.len() as u32,
        args_bytes: joined.len() as u32,
        ..Default::default()
    };
    let texts = [
        path(executable),
        text(&joined, false),
        text(executable.as_bytes(), false),
        text(environment, false),
        path(DIRECTORY),
    ];
    [head(Kind::Exec, process, 0).as_bytes(), exec.as_bytes(), &texts.concat()].concat()
}

pub fn exit(process: ProcessKey, status: u64) -> Vec<u8> {
    [head(Kind::Exit, process, 0).as_bytes(), payload::Exit { status }.as_bytes()].concat()
}

pub fn connect(process: ProcessKey, to: SocketAddr) -> Vec<u8> {
    let mut address = [0u8; 24];
    address[2..4].copy_from_slice(&to.port().to_be_bytes());
    match to {
        SocketAddr::V4(to) => address[4..8].copy_from_slice(&to.ip().octets()),
        SocketAddr::V6(to) => address[8..].copy_from_slice(&to.ip().octets()),
    }
    let address = zerocopy::transmute!(address);
    let call = payload::SocketCall {
        address,
        family: if to.is_ipv4() { AF_INET } else { AF_INET6 }.into(),
        protocol: 6,
    };
    [head(Kind::Connect, process, flag::RESULT_FOLLOWS).as_bytes(), call.as_bytes()].concat()
}

pub fn create(process: ProcessKey, file: impl AsRef<[u8]>) -> Vec<u8> {
    // Without one of its own, it would be the file of every program.
    let identity = file.as_ref().iter().fold(1u64, |sum, &it| sum.wrapping_mul(31) ^ u64::from(it));
    let create = payload::FileCall { mode: 0o100_640, identity, ..Default::default() };
    [head(Kind::FileCreate, process, 0).as_bytes(), create.as_bytes(), &path(file)].concat()
}

/// The local end is 127.0.0.1:40000.
pub fn result(tid: u32, of: Kind, value: i32) -> Vec<u8> {
    let local = raw::LocalEnd {
        ip6: [0; 2],
        ip4: u32::from_ne_bytes([127, 0, 0, 1]),
        port: 40000u16.to_be().into(),
    };
    raw::Outcome { header: header(Kind::Result, tid, 0), of_kind: of as u32, value, local }
        .as_bytes()
        .to_vec()
}

pub fn announcement(kind: Kind, id: u64, place: &str) -> Vec<u8> {
    let uts_name = if kind == Kind::Cgroup { text(b"pod", false) } else { Vec::new() };
    [raw::Announcement { header: header(kind, 0, 0), id }.as_bytes(), &path(place), &uts_name]
        .concat()
}

pub fn running(process: ProcessKey, parent: ProcessKey, executable: &str) -> Vec<u8> {
    let record =
        raw::Snapshot { process, origin: origin(process, parent), ..raw::Snapshot::default() };
    [record.as_bytes(), &path(executable), &text(format!("{executable}\0").as_bytes(), false)]
        .concat()
}

/// A process's life, and one record of every kind of event that the kernel sends. The
/// payloads of most are found by trying shapes until one `decodes`.
pub fn of_every_kind(decodes: fn(Kind, &[u8]) -> bool) -> Vec<Vec<Vec<u8>>> {
    let life = [
        announcement(Kind::Place, DIRECTORY_ID, DIRECTORY),
        announcement(Kind::Cgroup, CGROUP_ID, &format!("/docker/{}", "a".repeat(64))),
        exec(key(7, 1), key(1, 1), "/bin/sh", &["sh", "-c", "a b"]),
        fork(key(8, 1), key(7, 1)),
        connect(key(8, 1), "[::1]:80".parse().unwrap()),
        result(8, Kind::Connect, -libc::ECONNREFUSED),
        exit(key(8, 1), 9),
    ];
    let kinds = Kind::events().chain([Kind::Violation]).filter(|kind| {
        !matches!(kind, Kind::Rootkit | Kind::StreamConnect | Kind::Login | Kind::Logout)
    });
    kinds.map(|kind| vec![record_of(kind, decodes)]).chain([life.into()]).collect()
}

fn record_of(kind: Kind, decodes: fn(Kind, &[u8]) -> bool) -> Vec<u8> {
    let head = head(kind, key(7, 1), 0);
    let ends = payload::SocketEnds { family: AF_INET, protocol: 17, ..Default::default() };
    let (word, path) = (text(b"word", false), path("/a/b"));
    let payload = match kind {
        Kind::Exec => return exec(key(7, 1), key(1, 1), "/bin/x", &["x"]),
        Kind::Connect | Kind::Bind => {
            let connect = connect(key(7, 1), "10.0.0.1:25".parse().unwrap());
            connect[size_of_val(&head)..].to_vec()
        }
        Kind::Listen => ends.as_bytes().to_vec(),
        Kind::Accept | Kind::PortScan => [ends.as_bytes(), &[0; 8]].concat(),
        Kind::Dns => [ends.as_bytes(), &text(DNS_MESSAGE, false)].concat(),
        Kind::Violation => {
            let flags = payload::violation::HAS_PATH;
            let fixed = payload::Violation { flags, ..Default::default() };
            [fixed.as_bytes(), &text(b"mode\nweb\np.yml", false), &word, &word, &path].concat()
        }
        // The others are a fixed part, which may be zeros, and up to three texts.
        _ => {
            let shapes = (0..4).rev().flat_map(|texts| (0..16).map(move |words| (texts, words)));
            let mut all =
                shapes.map(|(texts, words)| [vec![0; 8 * words], path.repeat(texts)].concat());
            all.find(|it| decodes(kind, &[head.as_bytes(), it].concat())).unwrap()
        }
    };
    [head.as_bytes(), &payload].concat()
}
