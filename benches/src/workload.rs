//! The operations that are measured. They use only loopback and a folder of their own.

use std::ffi::CString;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs, io};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::mount::{self, MountFlags, MountPropagationFlags, UnmountFlags};
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process;
use rustix::thread::UnshareFlags;

use crate::child::fix_addresses_of;
use crate::meter::{self, Cost};
use crate::run::Run;

/// Addresses of loopback that stand out in any monitor's output, as do the two names.
pub const SERVER: &str = "127.77.0.1";
const BOUND: &str = "127.77.0.2";
const NEW_FILE: &str = "short-lived";
pub const SPAWNER: &str = "spawner";
/// The agent hashes a program the first time that it runs, and the kernel fills its caches.
const WARM_UP_RUNS: u64 = 100;
/// Real time is noisier than a count.
const REAL_TIME_FACTOR: u64 = 4;

pub struct Operation {
    /// What `--only` takes.
    pub key: &'static str,
    pub name: &'static str,
    repeats: u64,
    /// The events that one run of it must produce.
    pub events: &'static [&'static str],
    /// What a line about it holds, whoever writes it.
    pub marker: &'static str,
    /// Instructions that the agent may add: in the calling processes, then on the whole CPU.
    pub budget: &'static [f64],
    /// Runs it that many times.
    run: fn(&Workload, u64) -> Result<()>,
}

#[rustfmt::skip]
pub static OPERATIONS: [Operation; 8] = [
    Operation { key: "getpid", name: "getpid", repeats: 100_000, events: &[], marker: "", budget: &[0.0], run: |work, times| repeat(times, || work.getpid()) },
    Operation { key: "open", name: "open + close", repeats: 10_000, events: &[], marker: "", budget: &[520.0], run: |work, times| repeat(times, || open(&work.existing_file)) },
    Operation { key: "mounted-open", name: "open + close, two mounts down", repeats: 10_000, events: &[], marker: "", budget: &[], run: |work, times| repeat(times, || open(&work.mounted_file)) },
    Operation { key: "bind", name: "bind", repeats: 2000, events: &["bind"], marker: BOUND, budget: &[1600.0, 8000.0], run: |work, times| repeat(times, || work.bind()) },
    Operation { key: "connect", name: "connect", repeats: 2000, events: &["connect"], marker: SERVER, budget: &[1600.0, 8000.0], run: |work, times| repeat(times, || work.connect()) },
    Operation { key: "exchange", name: "TCP send + receive", repeats: 2000, events: &[], marker: "", budget: &[150.0], run: |work, times| repeat(times, || work.exchange()) },
    Operation { key: "create", name: "create + unlink", repeats: 2000, events: &["file_create", "file_unlink"], marker: NEW_FILE, budget: &[4800.0, 17_000.0], run: |work, times| repeat(times, || work.create()) },
    Operation { key: "exec", name: "fork + exec + exit", repeats: 1000, events: &["exec", "exit"], marker: SPAWNER, budget: &[9000.0, 32_000.0], run: |work, times| spawn(&work.spawner, times) },
];

impl Operation {
    pub fn times(&self, run: &Run) -> u64 {
        self.repeats * if run.counts_instructions() { 1 } else { REAL_TIME_FACTOR }
    }

    pub fn warm_up(&self, workload: &Workload) -> Result<()> {
        (self.run)(workload, WARM_UP_RUNS).context(self.name)
    }

    pub fn cost(&self, run: &Run, workload: &Workload, idle: f64, times: u64) -> Result<Cost> {
        meter::cost(run, idle, times, || (self.run)(workload, times).context(self.name))
    }
}

pub fn chosen(run: &Run) -> impl Iterator<Item = &'static Operation> {
    OPERATIONS.iter().filter(|operation| run.plan.has_operation(operation.key))
}

pub fn free_address(ip: &str) -> Result<SocketAddr> {
    Ok(TcpListener::bind((ip, 0))?.local_addr()?)
}

/// A program that is built beside the benchmark.
pub fn sibling(name: &str) -> Result<PathBuf> {
    Ok(env::current_exe()?.with_file_name(name))
}

/// The spawner's own run is the first of them.
pub fn spawn(spawner: &Path, times: u64) -> Result<()> {
    let status = fix_addresses_of(&mut Command::new(spawner)).arg((times - 1).to_string()).status();
    let status = status.with_context(|| format!("cannot start {}", spawner.display()))?;
    ensure!(status.success(), "the spawner or one of its children failed");
    Ok(())
}

/// So that the machine never sees our mounts.
pub fn make_mounts_private() -> Result<()> {
    unshare(UnshareFlags::NEWNS)?;
    Ok(mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?)
}

pub fn unshare(flags: UnshareFlags) -> Result<()> {
    // SAFETY: the benchmark has one thread.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

pub fn repeat(times: u64, mut run: impl FnMut() -> Result<()>) -> Result<()> {
    (0..times).try_for_each(|_| run())
}

/// A connection among our first descriptors would end every exec's search for one early.
fn out_of_the_way(socket: TcpStream) -> io::Result<OwnedFd> {
    Ok(rustix::io::fcntl_dupfd_cloexec(socket, 32)?)
}

fn open(file: &CString) -> Result<()> {
    rustix::fs::open(file, OFlags::RDONLY, Mode::empty())?;
    Ok(())
}

pub struct Workload {
    existing_file: CString,
    mounted_file: CString,
    new_file: CString,
    connection: (OwnedFd, OwnedFd),
    outer_mount: PathBuf,
    listener: TcpListener,
    listening_at: SocketAddr,
    free_address: SocketAddr,
    spawner: PathBuf,
}

impl Workload {
    pub fn new(folder: &Path) -> Result<Self> {
        let deep = folder.join("a/b");
        fs::create_dir_all(&deep)?;
        fs::write(deep.join("data"), "data\n")?;
        let c_path = |path: PathBuf| CString::new(path.into_os_string().into_vec());
        let listener = TcpListener::bind((SERVER, 0))?;
        let sender = TcpStream::connect(listener.local_addr()?)?;
        sender.set_nodelay(true)?;

        make_mounts_private()?;
        let (outer_mount, inner_mount) = (folder.join("m"), folder.join("m/n"));
        for point in [&outer_mount, &inner_mount] {
            fs::create_dir_all(point)?;
            mount::mount("bench", point, "tmpfs", MountFlags::empty(), None)?;
        }
        fs::write(inner_mount.join("data"), "data\n")?;

        Ok(Self {
            existing_file: c_path(deep.join("data"))?,
            mounted_file: c_path(inner_mount.join("data"))?,
            connection: (out_of_the_way(sender)?, out_of_the_way(listener.accept()?.0)?),
            outer_mount,
            new_file: c_path(deep.join(NEW_FILE))?,
            listening_at: listener.local_addr()?,
            free_address: free_address(BOUND)?,
            listener,
            spawner: sibling(SPAWNER)?,
        })
    }

    fn getpid(&self) -> Result<()> {
        std::hint::black_box(process::getpid());
        Ok(())
    }

    fn exchange(&self) -> Result<()> {
        let (sender, receiver) = &self.connection;
        rustix::io::write(sender, b"x")?;
        rustix::io::read(receiver, &mut [0; 1])?;
        Ok(())
    }

    fn create(&self) -> Result<()> {
        rustix::fs::open(
            &self.new_file,
            OFlags::CREATE | OFlags::WRONLY | OFlags::TRUNC,
            Mode::RUSR | Mode::WUSR,
        )?;
        Ok(rustix::fs::unlink(&self.new_file)?)
    }

    fn bind(&self) -> Result<()> {
        Ok(net::bind(
            net::socket(AddressFamily::INET, SocketType::STREAM, None)?,
            &self.free_address,
        )?)
    }

    fn connect(&self) -> Result<()> {
        let socket = net::socket(AddressFamily::INET, SocketType::STREAM, None)?;
        net::connect(&socket, &self.listening_at)?;
        let accepted = net::accept(&self.listener)?;
        // A reset leaves no socket in TIME_WAIT to slow later connects down.
        net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO))?;
        drop((socket, accepted));
        Ok(())
    }
}

impl Drop for Workload {
    fn drop(&mut self) {
        // If this fails, so does removing the folder, which is reported.
        let _ = mount::unmount(&self.outer_mount, UnmountFlags::DETACH);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_takes_each_operation() {
        assert_eq!(super::OPERATIONS.each_ref().map(|it| it.key), bench_plan::OPERATIONS);
    }
}
