//! Turns ring bytes into records, checking every length.

use std::rc::Rc;

use agent_common::kind::Kind;
use agent_common::payloads::{self as payload};
use agent_common::provenance::{self, PRELOAD};
use agent_common::records::{self as raw, Context, Head, Header, Origin, ProcessKey};
use zerocopy::IntoBytes;

use crate::bytes::{Text, until_nul};
use crate::detail::{ExecContext, Source, Stream};
use crate::kinds;
use crate::login::LoginService;
use crate::process::{Args, Program};
use crate::render::reader::{Decoded, Reader};

/// The environment variables that an exec event shows.
const VARIABLES: [&[u8]; 2] = [b"SSH_CONNECTION=", b"LD_PRELOAD="];

/// A ring record, decoded.
#[derive(Debug)]
pub enum Record {
    /// Any event but an exec.
    Event(Head, Decoded),
    /// An exec. The text is the working directory, or empty if the kernel couldn't read it.
    Exec(Head, Origin, Rc<Program>, Box<ExecContext>, Text),
    /// A new process.
    Fork(raw::Fork),
    /// The script that a process is about to exec, and its path.
    Script(raw::Script, Text),
    /// A path, and the id by which later records name it.
    Place(u64, Text),
    /// A cgroup that later records name by its id.
    Cgroup {
        /// That id.
        id: u64,
        /// From the root of its hierarchy.
        path: Text,
        /// The host name that its process sees.
        uts_name: Text,
    },
    /// The result of a thread's last event.
    Result(raw::Outcome),
    /// The name of the module that a thread is loading.
    ModuleName {
        /// That thread.
        tid: u32,
        /// The module's name.
        name: Vec<u8>,
    },
}

/// A running process, from the task iterator.
pub struct Running {
    /// Identifies it.
    pub key: ProcessKey,
    /// Its parent and its pid namespace.
    pub origin: Origin,
    /// What it runs.
    pub program: Program,
    /// Its ids, namespaces and terminal.
    pub context: Context,
    /// Whether it is the agent itself.
    pub is_reader: bool,
}

/// A record's header and kind, if it has them.
pub fn peek(bytes: &[u8]) -> Option<(Header, Kind)> {
    let header: Header = Reader(bytes).fixed()?;
    Some((header, Kind::from_id(header.kind)?))
}

/// `None` if the bytes are malformed.
#[inline(always)]
pub fn decode(kind: Kind, bytes: &[u8]) -> Option<Record> {
    let reader = &mut Reader(bytes);
    let record = match kind {
        Kind::Exec => exec(reader)?,
        Kind::Fork => Record::Fork(reader.fixed()?),
        Kind::Script => Record::Script(reader.fixed()?, reader.path()?),
        Kind::Place => Record::Place(reader.fixed::<raw::Announcement>()?.id, reader.path()?),
        Kind::Cgroup => Record::Cgroup {
            id: reader.fixed::<raw::Announcement>()?.id,
            path: reader.path()?,
            uts_name: reader.text()?,
        },
        Kind::Result => Record::Result(reader.fixed()?),
        Kind::ModuleName => {
            let record: raw::ModuleName = reader.fixed()?;
            Record::ModuleName {
                tid: record.header.tid,
                name: until_nul(record.name.as_bytes()).to_vec(),
            }
        }
        _ => Record::Event(reader.fixed()?, kinds::decode(kind, reader)?),
    };
    reader.0.is_empty().then_some(record)
}

fn exec(reader: &mut Reader) -> Option<Record> {
    let (head, exec): (Head, payload::Exec) = (reader.fixed()?, reader.fixed()?);
    let executable = reader.path()?;
    let mut shared = Rc::new(Program {
        service: LoginService::of(executable.file_name(), head.header.flags),
        provenance: head.header.flags & provenance::ALL,
        account: exec.account,
        name: executable.file_name().to_vec(),
        executable: Some(executable),
        args: Args { text: reader.text()?, count: exec.args_count, bytes: exec.args_bytes },
        invoked_as: Some(reader.text()?),
        script: None,
        copy_of: None,
        channels: [0; 2],
        redacted_args: Default::default(),
        mount_namespace: head.context.namespaces.mount,
        socket: None,
        socket_holder: None,
        is_inbound: false,
    });
    let program = Rc::get_mut(&mut shared)?;
    program.hold(&exec.socket);
    let (environment, is_cut) = reader.borrowed_text()?;
    if provenance::heeds_environment(&head) && (is_cut || directs_loader(environment)) {
        program.provenance |= PRELOAD;
    }
    let context = ExecContext {
        file: exec.file,
        traits: exec.traits,
        account: exec.account,
        streams: [exec.stdin, exec.stdout].map(|open| Stream { open, path: None }),
        variables: chosen_variables(environment, is_cut),
        identity: exec.identity,
        fingerprint: exec.fingerprint,
        source: Source::Unknown,
        writer: None,
        names_download: false,
        leads: Default::default(),
    };
    Some(Record::Exec(head, exec.origin, shared, Box::new(context), reader.path()?))
}

fn directs_loader(environment: &[u8]) -> bool {
    let mut starts = [0].into_iter().chain(memchr::memchr_iter(0, environment).map(|end| end + 1));
    starts.any(|start| {
        environment[start..].first_chunk().copied().is_some_and(provenance::directs_loader)
    })
}

/// The rest of the environment may hold secrets, and goes no further than this.
fn chosen_variables(environment: &[u8], truncated: bool) -> Args {
    let (mut bytes, mut start) = (Vec::new(), 0);
    for end in memchr::memchr_iter(0, environment) {
        let variable = &environment[start..=end];
        if VARIABLES.iter().any(|name| variable.starts_with(name)) {
            bytes.extend_from_slice(variable);
        }
        start = end + 1;
    }
    Args::of(Text { bytes, truncated })
}

/// The processes in what the task iterator wrote, or `None` if it is malformed.
pub fn snapshot(bytes: &[u8]) -> Option<Vec<Running>> {
    let mut reader = Reader(bytes);
    let mut processes = Vec::new();
    while !reader.0.is_empty() {
        let record: raw::Snapshot = reader.fixed()?;
        let executable = reader.path()?.if_named();
        let name =
            executable.as_ref().map_or(until_nul(record.comm.as_bytes()), Text::file_name).to_vec();
        let bytes = record.args_bytes as u32;
        let mut program = Program {
            service: LoginService::of(&name, record.header.flags).filter(|_| executable.is_some()),
            executable,
            name,
            args: Args { bytes, ..Args::of(without_padding(reader.text()?)) },
            mount_namespace: record.context.namespaces.mount,
            provenance: record.header.flags & provenance::ALL,
            ..Program::default()
        };
        // Any other program may have connected long after its exec.
        if program.service.is_some() {
            program.hold(&record.socket);
        }
        processes.push(Running {
            key: record.process,
            origin: record.origin,
            program,
            context: record.context,
            is_reader: record.header.flags & raw::flag::READER != 0,
        });
    }
    Some(processes)
}

/// Drops the zeros with which a daemon that sets its own title pads its arguments.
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
    use agent_testing::records::{self, key};

    use super::*;
    use crate::ends::Ends;

    fn path(leaf_first: &[u8], truncated: bool) -> Vec<u8> {
        Reader(&records::text(leaf_first, truncated)).path().unwrap().bytes
    }

    #[test]
    fn paths_come_out_root_first() {
        assert_eq!(path(b"c\0b\0a\0", false), b"/a/b/c");
        assert_eq!(path(b"memfd:/bin/usr\0", false), b"/memfd:/bin/usr");
        assert_eq!(path(b"", false), b"/");
        assert_eq!(path(b"c\0b\0", true), b"b/c", "a cut path must not pass for a whole one");
    }

    #[test]
    fn a_mapped_address_becomes_ipv4() {
        let bytes = records::connect(key(5, 0), "[::ffff:10.1.2.3]:443".parse().unwrap());
        let Some(Record::Event(_, Decoded { ends: Some(Ends { destination, .. }), .. })) =
            decode(Kind::Connect, &bytes)
        else {
            panic!("not a connect");
        };
        assert_eq!(destination, "10.1.2.3:443".parse().ok());
    }

    #[test]
    fn a_record_of_the_wrong_length_is_malformed() {
        let bytes = records::exec(key(5, 1), key(1, 1), "/bin/ls", &["ls"]);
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
