//! The processes that parse what anyone can write. They have no privileges, no network and no
//! filesystem: a worker gets a descriptor, and gives a verdict.
//!
//! One process, the zygote, compiles the signatures and forks the workers, which so share its
//! memory. It never sees a scanned file. This file is the agent's side, `process` is theirs, and
//! `jail` confines them.

mod channel;
mod jail;
mod process;

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;
use std::time::Duration;

use agent_base::diagnostics::{Diagnostic, Diagnostics, Place};
use agent_base::locks::lock;
use agent_base::messages::reason;
use serde::{Deserialize, Serialize};

use self::channel::{MAX_REPLY_BYTES, receive, send};
pub use self::jail::become_idle;
pub use self::process::run;
use crate::counts::SignatureCounts;
use crate::job::{Job, Scan, Skip};
use crate::loader::{self, Options};
use crate::scanner::Loaded;
use crate::signatures::Source;

/// The hidden subcommand of the binary that must call [`run`].
pub const SUBCOMMAND: &str = "scan-worker";
/// How long past its deadline a worker may take to answer, before it is killed.
const GRACE: Duration = Duration::from_secs(3);
/// The zygote answers at once, unless it has been stopped.
const ZYGOTE_TIMEOUT: Duration = Duration::from_secs(30);

/// What the zygote is told.
#[derive(Serialize, Deserialize)]
enum Order {
    Load(Source),
    /// The answer is a [`Compiled`].
    Compile,
    /// It comes with the worker's end of a socket. The answer is its pid, or an errno.
    Fork {
        is_idle: bool,
    },
    Kill(i32),
}

/// The counts, and each diagnostic's file, line, severity and text.
type Compiled = (SignatureCounts, Vec<(String, usize, bool, String)>);

struct Worker {
    pid: i32,
    socket: UnixStream,
}

pub(crate) struct Sandbox {
    zygote: Mutex<(Child, UnixStream)>,
    /// The workers without a job: those of normal priority, and the idle ones.
    spare: [Mutex<Vec<Worker>>; 2],
    max_spare: usize,
}

impl Sandbox {
    pub(crate) fn start(options: &Options, before_reading: &mut dyn FnMut(&Path)) -> Loaded<Self> {
        let mut own = Diagnostics::default();
        let started = Self::spawn().and_then(|sandbox| {
            let compiled = sandbox.compile(options, before_reading, &mut own)?;
            Ok((Some(sandbox), compiled))
        });
        let (sandbox, (counts, theirs)) = started.unwrap_or_else(|error| {
            let cause = format_args!("its sandbox can't start: {}", reason(&error));
            let fix =
                "let the agent run its own binary and call seccomp, and check its free memory";
            own.add(Place::of_file("the scanner".as_ref()), true, cause, fix);
            Default::default()
        });
        let mut diagnostics = own.sorted();
        diagnostics.extend(theirs.into_iter().map(|(file, line, is_error, text)| Diagnostic {
            place: Place { file: file.into(), line },
            is_error,
            text,
        }));
        diagnostics.sort();
        let scanner = sandbox.filter(|_| diagnostics.iter().all(|it| !it.is_error));
        Loaded { scanner, counts, diagnostics }
    }

    fn spawn() -> io::Result<Self> {
        let (socket, its_end) = UnixStream::pair()?;
        // The link leads to this very version, even after an upgrade. `agent scan` may have no /proc.
        let program = Some(PathBuf::from("/proc/self/exe")).filter(|it| it.exists());
        let program = program.or_else(|| std::env::args_os().next().map(PathBuf::from));
        let child = Command::new(program.ok_or(ErrorKind::NotFound)?)
            .arg0(SUBCOMMAND)
            .arg(SUBCOMMAND)
            .env_clear()
            // Ctrl-C is for the agent, which may have scans to finish.
            .process_group(0)
            .stdin(OwnedFd::from(its_end))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let max_spare = std::thread::available_parallelism().map_or(1, usize::from).max(4);
        Ok(Self { zygote: Mutex::new((child, socket)), spare: Default::default(), max_spare })
    }

    fn compile(
        &self,
        options: &Options,
        before_reading: &mut dyn FnMut(&Path),
        diagnostics: &mut Diagnostics,
    ) -> io::Result<Compiled> {
        let (socket, mut sent) = (&lock(&self.zygote).1, Ok(()));
        let is_confined = receive::<Result<(), String>>(socket, MAX_REPLY_BYTES)?.0;
        is_confined.map_err(io::Error::other)?;
        diagnostics.append(loader::read(options, before_reading, &mut |source, file| {
            if sent.is_ok() {
                sent = send(socket, &Order::Load(source), file.as_ref().map(File::as_fd));
            }
        }));
        sent.and_then(|()| send(socket, &Order::Compile, None))?;
        let compiled = receive(socket, MAX_REPLY_BYTES)?.0;
        socket.set_read_timeout(Some(ZYGOTE_TIMEOUT))?;
        Ok(compiled)
    }

    pub(crate) fn is_running(&self) -> bool {
        matches!(lock(&self.zygote).0.try_wait(), Ok(None))
    }

    fn fork(&self, is_idle: bool) -> io::Result<Worker> {
        let (socket, its_end) = UnixStream::pair()?;
        let (child, zygote) = &mut *lock(&self.zygote);
        let answer = send(zygote, &Order::Fork { is_idle }, Some(its_end.as_fd()))
            .and_then(|()| receive::<Result<i32, i32>>(zygote, MAX_REPLY_BYTES));
        // A late answer would be taken for the next one's, so a zygote that fails is ended.
        let pid = answer.inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))?.0;
        let pid = pid.map_err(io::Error::from_raw_os_error)?;
        // If memory runs out, a worker should go first. Without /proc or root it has the agent's rank.
        if fs::read_link("/proc/self")
            .is_ok_and(|own| own == Path::new(&std::process::id().to_string()))
        {
            let _ = fs::write(format!("/proc/{pid}/oom_score_adj"), "500");
        }
        Ok(Worker { pid, socket })
    }

    /// The error is why there is no worker.
    pub(crate) fn run(&self, file: &File, job: &Job) -> Result<Scan, String> {
        let spare = &self.spare[usize::from(job.is_idle)];
        let hand_over = |worker: Worker| {
            worker.socket.set_read_timeout(Some(job.timeout + GRACE))?;
            send(&worker.socket, job, Some(file.as_fd())).map(|()| worker)
        };
        // A spare one may have died since its last job.
        let waiting = std::iter::from_fn(|| lock(spare).pop()).find_map(|it| hand_over(it).ok());
        let worker = waiting.map_or_else(|| self.fork(job.is_idle).and_then(hand_over), Ok);
        let worker = worker.map_err(|error| reason(&error))?;
        match receive(&worker.socket, MAX_REPLY_BYTES) {
            Ok((scan, _)) => {
                let mut spare = lock(spare);
                if spare.len() < self.max_spare {
                    spare.push(worker);
                }
                Ok(scan)
            }
            Err(error) => {
                self.kill(worker);
                Ok(if error.kind() == ErrorKind::WouldBlock {
                    Skip::TimedOut
                } else {
                    Skip::Failed
                }
                .into())
            }
        }
    }

    /// It waits for the worker's end, so that the caller's limit on threads also bounds the workers
    /// that are stuck in a filesystem.
    fn kill(&self, Worker { pid, socket }: Worker) {
        // If the zygote has died, the kernel has killed its workers.
        let _ = send(&lock(&self.zygote).1, &Order::Kill(pid), None);
        let _ =
            socket.set_read_timeout(None).and_then(|()| io::copy(&mut &socket, &mut io::sink()));
    }
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        let (child, socket) = &mut *lock(&self.zygote);
        // The zygote then ends its workers, and itself.
        let _ = socket.shutdown(Shutdown::Write);
        let _ = io::copy(socket, &mut io::sink());
        let _ = child.kill().and_then(|()| child.wait());
    }
}
