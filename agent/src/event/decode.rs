//! Turns ring bytes into records, checking every length.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use agent_common::kind::Kind;
use agent_common::records::{self as raw, Head, Header, Origin, ProcessKey, TRUNCATED};
use zerocopy::{FromBytes, IntoBytes};

use super::{Args, Detail, Program, Text, until_nul};

#[derive(Debug)]
pub enum Record {
    Event(Head, Detail),
    Exec(Head, Origin, Program),
    Fork(raw::Fork),
    Script(ProcessKey, Text),
    Directory(u64, Text),
    Cgroup(u64, Text),
    Result(raw::Outcome),
    ModuleName { tid: u32, name: Vec<u8> },
}

/// A running process, from the task iterator.
pub struct Running {
    pub key: ProcessKey,
    pub origin: Origin,
    pub program: Program,
    /// Whether it is the agent itself.
    pub is_reader: bool,
}

struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn fixed<T: FromBytes>(&mut self) -> Option<T> {
        let (value, rest) = T::read_from_prefix(self.0).ok()?;
        self.0 = rest;
        Some(value)
    }

    fn borrowed_text(&mut self) -> Option<(&'a [u8], bool)> {
        let prefix: u32 = self.fixed()?;
        let bytes = self.0.split_off(..(prefix & !TRUNCATED) as usize)?;
        Some((bytes, prefix & TRUNCATED != 0))
    }

    fn text(&mut self) -> Option<Text> {
        self.borrowed_text().map(|(bytes, truncated)| Text { bytes: bytes.to_vec(), truncated })
    }

    /// Puts the components in order. A path that didn't reach the root has no leading `/`.
    fn path(&mut self) -> Option<Text> {
        let (leaf_first, truncated) = self.borrowed_text()?;
        let mut bytes = Vec::with_capacity(leaf_first.len().max(1));
        let names = leaf_first.strip_suffix(b"/").unwrap_or(leaf_first);
        for name in names.rsplit(|&byte| byte == b'/') {
            if !truncated || !bytes.is_empty() {
                bytes.push(b'/');
            }
            bytes.extend_from_slice(name);
        }
        Some(Text { bytes, truncated })
    }
}

/// A record's header and kind, if it has them.
pub fn peek(bytes: &[u8]) -> Option<(Header, Kind)> {
    let header: Header = Reader(bytes).fixed()?;
    Some((header, Kind::from_id(header.kind)?))
}

/// `None` if the bytes are malformed.
pub fn decode(kind: Kind, bytes: &[u8]) -> Option<Record> {
    let reader = &mut Reader(bytes);
    let record = match kind {
        Kind::Exec => exec(reader)?,
        Kind::Exit => Record::Event(
            reader.fixed()?,
            Detail::Exit { status: reader.fixed::<raw::Exit>()?.status as u32 },
        ),
        Kind::Connect | Kind::Bind => {
            Record::Event(reader.fixed()?, socket_call(kind, reader.fixed()?)?)
        }
        Kind::FileCreate => {
            let (head, create): (_, raw::FileCreate) = (reader.fixed()?, reader.fixed()?);
            Record::Event(
                head,
                Detail::File { path: reader.path()?, mode: Some(create.mode as u32) },
            )
        }
        Kind::FileUnlink => {
            Record::Event(reader.fixed()?, Detail::File { path: reader.path()?, mode: None })
        }
        Kind::ModuleLoad => {
            let (head, load): (_, raw::ModuleLoad) = (reader.fixed()?, reader.fixed()?);
            let path = if load.from_file != 0 { Some(reader.path()?) } else { None };
            Record::Event(head, Detail::Module { path, name: None })
        }
        Kind::Fork => Record::Fork(reader.fixed()?),
        Kind::Script => Record::Script(reader.fixed::<raw::Script>()?.process, reader.path()?),
        Kind::Directory => {
            Record::Directory(reader.fixed::<raw::Announcement>()?.id, reader.path()?)
        }
        Kind::Cgroup => Record::Cgroup(reader.fixed::<raw::Announcement>()?.id, reader.path()?),
        Kind::Result => Record::Result(reader.fixed()?),
        Kind::ModuleName => {
            let record: raw::ModuleName = reader.fixed()?;
            Record::ModuleName {
                tid: record.header.tid,
                name: until_nul(record.name.as_bytes()).to_vec(),
            }
        }
    };
    reader.0.is_empty().then_some(record)
}

fn exec(reader: &mut Reader) -> Option<Record> {
    let (head, exec): (_, raw::Exec) = (reader.fixed()?, reader.fixed()?);
    let executable = reader.path()?;
    let program = Program {
        name: executable.file_name().to_vec(),
        executable: Some(executable),
        args: Args { text: reader.text()?, count: exec.args_count, bytes: exec.args_bytes },
        invoked_as: Some(reader.text()?),
        script: None,
    };
    Some(Record::Exec(head, exec.origin, program))
}

fn socket_call(kind: Kind, call: raw::SocketCall) -> Option<Detail> {
    let mut address = Reader(call.address.as_bytes());
    let [_family, port] = address.fixed::<[u16; 2]>()?;
    let (ip4, ip6) = (address.fixed::<[u8; 4]>()?, address.fixed::<[u8; 16]>()?);
    let ip = match call.ip_version {
        4 => IpAddr::from(Ipv4Addr::from(ip4)),
        6 => Ipv6Addr::from(ip6).to_canonical(),
        _ => return None,
    };
    let given = Some(SocketAddr::new(ip, u16::from_be(port)));
    let (source, destination) = if kind == Kind::Bind { (given, None) } else { (None, given) };
    Some(Detail::Socket { protocol: call.protocol, source, destination })
}

/// The processes in what the task iterator wrote, or `None` if it is malformed.
pub fn snapshot(bytes: &[u8]) -> Option<Vec<Running>> {
    let mut reader = Reader(bytes);
    let mut processes = Vec::new();
    while !reader.0.is_empty() {
        let record: raw::Snapshot = reader.fixed()?;
        let executable = Some(reader.path()?).filter(|path| !path.file_name().is_empty());
        let name =
            executable.as_ref().map_or(until_nul(record.comm.as_bytes()), Text::file_name).to_vec();
        let mut args = Args {
            text: without_padding(reader.text()?),
            count: 0,
            bytes: record.args_bytes as u32,
        };
        args.count = args.iter().count() as u32;
        processes.push(Running {
            key: record.process,
            origin: record.origin,
            program: Program { executable, name, args, invoked_as: None, script: None },
            is_reader: record.header.flags & raw::flag::READER != 0,
        });
    }
    Some(processes)
}

/// A daemon that sets its own title fills the rest of its arguments with zeros.
fn without_padding(mut args: Text) -> Text {
    const MOST_EMPTY_ARGUMENTS: usize = 8;
    let zeros = args.bytes.iter().rev().take_while(|&&byte| byte == 0).count();
    if zeros > MOST_EMPTY_ARGUMENTS + 1 {
        args.bytes.truncate(args.bytes.len() - zeros + 1);
    }
    args
}

#[cfg(test)]
mod tests {
    use super::super::fixtures::{self, key};
    use super::*;

    fn path(leaf_first: &[u8], truncated: bool) -> Vec<u8> {
        Reader(&fixtures::text(leaf_first, truncated)).path().unwrap().bytes
    }

    #[test]
    fn paths_come_out_root_first() {
        assert_eq!(path(b"c/b/a/", false), b"/a/b/c");
        assert_eq!(path(b"", false), b"/");
        assert_eq!(path(b"c/b/", true), b"b/c", "a cut path must not pass for a whole one");
    }

    #[test]
    fn fault_14_a_mapped_address_becomes_ipv4() {
        let bytes = fixtures::connect(key(5, 0), "[::ffff:10.1.2.3]:443");
        let Some(Record::Event(_, Detail::Socket { destination, .. })) =
            decode(Kind::Connect, &bytes)
        else {
            panic!("not a connect");
        };
        assert_eq!(destination, "10.1.2.3:443".parse().ok());
    }

    #[test]
    fn a_record_of_the_wrong_length_is_malformed() {
        let bytes = fixtures::exec(key(5, 1), key(1, 1), "/bin/ls", &["ls"]);
        assert!(decode(Kind::Exec, &bytes).is_some());
        assert!((0..bytes.len()).all(|length| decode(Kind::Exec, &bytes[..length]).is_none()));
        assert!(decode(Kind::Exec, &[&bytes[..], &[0]].concat()).is_none());
    }

    #[test]
    fn padding_goes_and_empty_arguments_stay() {
        let cleaned =
            |bytes: &[u8]| without_padding(Text { bytes: bytes.to_vec(), truncated: false }).bytes;
        assert_eq!(cleaned(b"a\0\0\0"), b"a\0\0\0");
        assert_eq!(cleaned(&[b"sshd: idle".as_slice(), &[0; 40]].concat()), b"sshd: idle\0");
    }
}
