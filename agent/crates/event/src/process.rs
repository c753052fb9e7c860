//! Who caused an event: a process, its program, its ancestors, and its user, namespaces and
//! container.

use std::cell::{Cell, OnceCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use agent_common::account::Account;
use agent_common::payloads::HeldSocket;
use agent_common::records::{Context, ProcessKey};

use crate::bytes::Text;
use crate::ends::Ends;
use crate::enrich::Users;
use crate::lead::Contact;
use crate::login::{Login, LoginService};
use crate::workload::{Pod, Workload};

/// Arguments as the kernel keeps them, each ended by a zero byte.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Args {
    /// All of them, or their start.
    pub text: Text,
    /// The real number of arguments, which exceeds what `text` holds if that is truncated.
    pub count: u32,
    /// Their real size, with terminators.
    pub bytes: u32,
}

impl Args {
    /// Takes the number and the size of the arguments from what `text` holds.
    pub fn of(text: Text) -> Self {
        let mut args = Self { bytes: text.bytes.len() as u32, count: 0, text };
        args.count = args.iter().count() as u32;
        args
    }

    /// Appends them with spaces between them.
    #[inline]
    pub fn join_into(&self, out: &mut Vec<u8>) {
        // Eight bytes at a time. The padding completes the last word.
        const LOW_BITS: u64 = u64::MAX / 255 * 0x7f;
        let bytes = self.text.bytes.strip_suffix(&[0]).unwrap_or(&self.text.bytes);
        let start = out.len();
        out.extend_from_slice(bytes);
        out.extend_from_slice(&[0; 8]);
        for block in out[start..].as_chunks_mut().0 {
            let word = u64::from_ne_bytes(*block);
            let top_bits_of_zeros = !(((word & LOW_BITS) + LOW_BITS) | word | LOW_BITS);
            *block = (word | top_bits_of_zeros >> 2).to_ne_bytes();
        }
        out.truncate(start + bytes.len());
    }

    /// Each argument, without its terminator.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        let arguments = self.text.bytes.split_inclusive(|&byte| byte == 0);
        arguments.map(|argument| argument.strip_suffix(&[0]).unwrap_or(argument))
    }
}

/// What an exec started. Forks share it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    /// `None` for a kernel thread.
    pub executable: Option<Text>,
    /// The executable's file name, or a kernel thread's name.
    pub name: Vec<u8>,
    /// With argv[0].
    pub args: Args,
    /// `args` without their secrets, or `None` if they have none. It is set when first needed.
    pub redacted_args: OnceCell<Option<Box<Args>>>,
    /// The name that was passed to exec, if the exec was seen.
    pub invoked_as: Option<Text>,
    /// The path of the file that the executable interprets, if there is one.
    pub script: Option<Text>,
    /// The installed program whose content it has, if that is another file.
    pub copy_of: Option<Arc<Text>>,
    /// Numbers for the pipe, socket or pseudo-terminal on its standard input and output, or zero.
    pub channels: [u64; 2],
    /// The mount namespace that it started in, or for a process older than the agent, was first
    /// seen in.
    pub mount_namespace: u32,
    /// The connection that the process or a near ancestor had open at the exec.
    pub socket: Option<Ends>,
    /// The pid and the descriptor that had it open.
    pub socket_holder: Option<(u32, u32)>,
    /// Whether that connection was accepted, so that its source is the other end.
    pub is_inbound: bool,
    /// What it is, if it logs people in.
    pub service: Option<LoginService>,
    /// Bits of `agent_common::provenance`.
    pub provenance: u16,
    /// The account that it is charged to. It is root's for a program that is older than the agent.
    pub account: Account,
}

impl Program {
    pub(crate) fn hold(&mut self, held: &HeldSocket) {
        if held.pid != 0 {
            self.is_inbound = held.is_inbound != 0;
            self.socket_holder = Some((held.pid, held.descriptor.into()));
            self.socket = if self.is_inbound { Ends::inbound } else { Ends::outbound }(&held.ends);
        }
    }

    /// The other end of its connection.
    pub(crate) fn remote(&self) -> Option<SocketAddr> {
        self.socket.and_then(|ends| if self.is_inbound { ends.source } else { ends.destination })
    }

    /// For a container runtime that starts a process: whether it does so in a running container.
    #[inline]
    pub(crate) fn enters_container(&self) -> Option<bool> {
        if !matches!(&self.name[..], b"runc" | b"crun" | b"youki") {
            return None;
        }
        self.args.iter().find_map(|argument| match argument {
            b"exec" => Some(true),
            b"create" | b"run" | b"restore" => Some(false),
            _ => None,
        })
    }
}

/// One process running one program.
#[derive(Clone, Debug)]
pub struct Process {
    /// Identifies it within this boot.
    pub key: ProcessKey,
    /// Identifies it across boots, as `process.entity_id`.
    pub entity_id: String,
    /// When it was forked, in nanoseconds since 1970.
    pub started_ns: i64,
    /// Its pid in its own pid namespace, or zero if that is unknown.
    pub vpid: u32,
    /// The inode number of its pid namespace, or zero if that is unknown.
    pub pid_namespace: u32,
    /// Its parent's real uid at the fork, or for a process older than the agent, at the agent's start.
    pub parent_uid: Option<u32>,
    /// `None` if the record of its exec was lost.
    pub program: Option<Rc<Program>>,
    /// Its last use of the network, or its forker's.
    pub contact: Cell<Option<Contact>>,
    /// Whether a pipeline brings it data from the network.
    pub is_fed: Cell<bool>,
    /// The login that it descends from.
    pub login: Option<Rc<Login>>,
    /// Whether it descends from a runtime's `exec`.
    pub is_container_exec: bool,
}

/// The host's user names don't apply in a container, which has users of its own, except for `root`.
pub(crate) fn shows_name(is_contained: bool, uid: u32, name: &str) -> bool {
    !is_contained || (uid == 0 && name == "root")
}

impl Process {
    /// Roughly the memory that it takes, with its place in the process table.
    pub(crate) fn bytes(&self) -> usize {
        const OVERHEAD: usize = 1280;
        let texts = self.program.as_ref().map(|program| {
            let paths = [&program.executable, &program.invoked_as, &program.script];
            program.args.text.bytes.len()
                + paths.into_iter().flatten().map(|path| path.bytes.len()).sum::<usize>()
        });
        OVERHEAD + texts.unwrap_or(0)
    }

    #[inline]
    pub(crate) fn service(&self) -> Option<LoginService> {
        self.program.as_ref()?.service
    }

    /// Takes what passes from a process to its children and its next programs.
    pub(crate) fn inherit(&mut self, from: &Self) {
        (self.login, self.is_container_exec) = (from.login.clone(), from.is_container_exec);
    }

    /// Whether it has its own pids and its own host name.
    pub(crate) fn has_own_namespaces(&self, context: &Context) -> bool {
        !(matches!(self.pid_namespace, 0 | HOSTS_PIDS)
            || matches!(context.namespaces.uts, 0 | HOSTS_NAMES))
    }

    /// Whether what it writes may come from the network.
    pub fn is_networked(&self) -> bool {
        self.contact.get().is_some() || self.is_fed.get()
    }

    /// Its program's bits of `agent_common::provenance`, or none if that is unknown.
    pub fn provenance(&self) -> u16 {
        self.program.as_ref().map_or(0, |program| program.provenance)
    }

    /// Its executable's path, or only the name. See [`Self::executable_path`].
    pub fn executable(&self) -> Option<&Text> {
        self.program.as_ref()?.executable.as_ref()
    }

    /// The executable's path. `None` also where only its name is known, because its namespace shows
    /// the file nowhere.
    pub fn executable_path(&self) -> Option<&Text> {
        self.executable().filter(|path| !path.truncated || path.bytes.contains(&b'/'))
    }
}

/// The process's forker first, and each ancestor as it was when it forked the one before.
pub type Ancestors = Rc<[Rc<Process>]>;

/// Sixteen whole command lines could make an alert half a megabyte long.
const MAX_ANCESTOR_ARGS_BYTES: usize = 1024;

/// An ancestor, with what only alerts tell of it.
pub struct Ancestor {
    pub process: Rc<Process>,
    pub args: Option<Args>,
    pub uid: Option<u32>,
    pub user: Option<Rc<str>>,
}

/// A container, as its cgroup's path shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Container {
    /// 64 hexadecimal digits, or its name.
    pub id: String,
    /// As in `docker`, where the path tells.
    pub runtime: Option<&'static str>,
    /// The id is a name taken from the cgroup, as with LXC, and no runtime's files tell more.
    pub is_named: bool,
}

/// A process's cgroup, and the container that it stands for.
#[derive(Clone, Debug)]
pub struct Cgroup {
    /// From the host's root.
    pub path: Text,
    /// The innermost container in that path.
    pub container: Option<Container>,
    /// The name in the process's UTS namespace, which the kernel sends with its cgroup.
    pub uts_name: Vec<u8>,
    /// Added by the look-ups.
    pub workload: Option<Arc<Workload>>,
}

/// The machine that the agent runs on.
#[derive(Clone, Debug, Default)]
pub struct Host {
    /// Its name when the agent started.
    pub name: String,
    /// The kernel's random id for this boot.
    pub boot_id: String,
    /// The agent's version. Only the events about the agent itself have it.
    pub agent_version: Option<&'static str>,
}

/// The inode numbers of the initial namespaces. Those of networks and mounts changed in Linux 6.18.
const HOSTS_PIDS: u32 = 0xefff_fffc;
const HOSTS_USERS: u32 = 0xefff_fffd;
const HOSTS_NAMES: u32 = 0xefff_fffe;
const HOSTS_IPC: u32 = 0xefff_ffff;
const HOSTS_NETWORK: [u32; 2] = [0xf000_0000, 0xefff_fff9];
const HOSTS_MOUNTS: [u32; 2] = [0xf000_0001, 0xefff_fff8];

/// A process with its current user, namespaces, directory and cgroup. Events share one until any of
/// that changes.
#[derive(Clone, Debug)]
pub struct Actor {
    /// Unique to this value, so that its rendering can be cached.
    pub serial: u64,
    /// The machine that it runs on.
    pub host: Rc<Host>,
    /// The process itself.
    pub process: Rc<Process>,
    /// Its parent first.
    pub ancestors: Ancestors,
    /// Its ids, namespaces and terminal, as the kernel sent them.
    pub context: Context,
    /// Its working directory, unless that is unknown.
    pub directory: Option<Rc<Text>>,
    /// Its cgroup, unless that is unknown.
    pub cgroup: Option<Rc<Cgroup>>,
    /// The name of its parent's real user.
    pub parent_user: Option<Rc<str>>,
    /// The name of its real user.
    pub user: Option<Rc<str>>,
    /// The name of its effective user.
    pub effective_user: Option<Rc<str>>,
    /// The name of the user who logged in.
    pub login_user: Option<Rc<str>>,
    /// The host's user names at that time.
    pub users: Users,
}

impl Actor {
    /// Whether no process acted, as with a packet from outside. Then only the host is known.
    pub fn has_no_process(&self) -> bool {
        self.process.key.pid == 0
    }

    /// The process that forked it, unless that is unknown.
    pub fn parent(&self) -> Option<&Process> {
        self.ancestors.first().map(Rc::as_ref)
    }

    /// Each ancestor with its real user at the fork, as an alert shows them.
    pub(crate) fn ancestors_in_full(&self) -> impl Iterator<Item = Ancestor> {
        let children = std::iter::once(&self.process).chain(self.ancestors.iter());
        self.ancestors.iter().zip(children).map(|(process, child)| {
            let shown =
                |uid| self.users.name(uid).filter(|it| shows_name(self.is_contained(), uid, it));
            let args = process.program.as_deref().map(|Program { args, .. }| {
                let kept = args.text.bytes.len().min(MAX_ANCESTOR_ARGS_BYTES);
                let truncated = args.text.truncated || kept < args.text.bytes.len();
                Args { text: Text { bytes: args.text.bytes[..kept].into(), truncated }, ..*args }
            });
            let (uid, user) = (child.parent_uid, child.parent_uid.and_then(shown));
            Ancestor { process: process.clone(), args, uid, user }
        })
    }

    /// The container that its cgroup's path shows.
    pub fn container(&self) -> Option<&Container> {
        self.cgroup.as_ref()?.container.as_ref()
    }

    /// What a runtime has reported of that container.
    pub fn workload(&self) -> Option<&Workload> {
        self.cgroup.as_ref()?.workload.as_deref()
    }

    /// The pod of that container.
    pub fn pod(&self) -> Option<&Pod> {
        self.workload()?.pod.as_ref()
    }

    /// Whether it is in a container. Its own pid and UTS namespaces count too, for a container
    /// whose cgroup isn't recognised.
    pub fn is_contained(&self) -> bool {
        self.container().is_some() || self.process.has_own_namespaces(&self.context)
    }

    /// Whether it is in a container, and may gain every capability over the host.
    pub fn is_privileged(&self) -> bool {
        // Runtimes may not know the capabilities that came after `CAP_AUDIT_READ`.
        const ALL: u64 = (1 << 38) - 1;
        self.container().is_some()
            && self.context.capability_bound & ALL == ALL
            && self.context.namespaces.user == HOSTS_USERS
    }

    /// For a process in a container, the namespaces that it shares with the host.
    pub fn host_namespaces(&self) -> impl Iterator<Item = &'static str> {
        let own = &self.context.namespaces;
        let all = [
            ("pid", self.process.pid_namespace == HOSTS_PIDS),
            ("net", HOSTS_NETWORK.contains(&own.net)),
            ("ipc", own.ipc == HOSTS_IPC),
            ("uts", own.uts == HOSTS_NAMES),
            ("mnt", HOSTS_MOUNTS.contains(&own.mount)),
        ];
        all.into_iter().filter(|it| it.1 && self.container().is_some()).map(|it| it.0)
    }

    /// Drops the host's user names for a process in a container, which has users of its own. Only
    /// `root` is kept.
    pub fn without_foreign_names(mut self) -> Self {
        if self.is_contained() {
            let Context { uid, euid, login_uid, .. } = self.context;
            let parent_uid = self.process.parent_uid.unwrap_or(uid);
            let names = [&mut self.user, &mut self.effective_user, &mut self.login_user];
            let names = names.into_iter().chain([&mut self.parent_user]);
            for (name, uid) in names.zip([uid, euid, login_uid, parent_uid]) {
                name.take_if(|name| !shows_name(true, uid, name));
            }
        }
        self
    }

    /// Whether its program has made or entered its mount namespace, which no ancestor started in.
    pub fn has_new_mount_namespace(&self) -> bool {
        let all = std::iter::once(&self.process).chain(self.ancestors.iter());
        let mut programs = all.filter_map(|process| process.program.as_ref());
        self.process.program.is_some()
            && programs.all(|program| program.mount_namespace != self.context.namespaces.mount)
    }

    /// Whether something is unknown because an earlier record was lost.
    pub fn has_cache_miss(&self) -> bool {
        self.process.program.is_none() || self.has_path_miss()
    }

    /// Whether the record of its directory or its cgroup was lost.
    pub fn has_path_miss(&self) -> bool {
        (self.directory.is_none() && self.context.directory != 0)
            || (self.cgroup.is_none() && self.context.cgroup != 0)
    }
}
