//! The operations that are measured. They use only loopback and a folder of their own.

use std::ffi::CString;
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::CommandExt;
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

pub struct Operation {
    /// What `--only` takes.
    pub key: &'static str,
    pub name: &'static str,
    pub repeats: u64,
    /// The events that one run of it must produce.
    pub events: &'static [&'static str],
    /// Instructions that the agent may add: in the calling processes, then on the whole CPU.
    pub budget: &'static [u64],
    /// Runs it that many times.
    pub run: fn(&Workload, u64) -> Result<()>,
}

#[rustfmt::skip]
pub static OPERATIONS: [Operation; 8] = [
    Operation { key: "getpid", name: "getpid", repeats: 100_000, events: &[], budget: &[0], run: |work, times| repeat(times, || work.getpid()) },
    Operation { key: "open", name: "open + close", repeats: 10_000, events: &[], budget: &[900], run: |work, times| repeat(times, || open(&work.existing_file)) },
    Operation { key: "mounted-open", name: "the same, two mounts down", repeats: 10_000, events: &[], budget: &[1700], run: |work, times| repeat(times, || open(&work.mounted_file)) },
    Operation { key: "bind", name: "bind", repeats: 2000, events: &["bind"], budget: &[2000, 15_000], run: |work, times| repeat(times, || work.bind()) },
    Operation { key: "connect", name: "connect", repeats: 2000, events: &["connect"], budget: &[2500, 16_000], run: |work, times| repeat(times, || work.connect()) },
    Operation { key: "exchange", name: "TCP send + receive", repeats: 2000, events: &[], budget: &[], run: |work, times| repeat(times, || work.exchange()) },
    Operation { key: "create", name: "create + unlink", repeats: 2000, events: &["file_create", "file_unlink"], budget: &[7000, 35_000], run: |work, times| repeat(times, || work.create()) },
    Operation { key: "exec", name: "fork + exec + exit", repeats: 2000, events: &["exec", "exit"], budget: &[12_000, 60_000], run: Workload::exec },
];

fn repeat(times: u64, run: impl Fn() -> Result<()>) -> Result<()> {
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
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let sender = TcpStream::connect(listener.local_addr()?)?;
        sender.set_nodelay(true)?;

        // In a mount namespace of our own, so that the machine never sees these mounts.
        // SAFETY: this process has one thread.
        unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNS) }?;
        mount::mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)?;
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
            new_file: c_path(deep.join("new"))?,
            listening_at: listener.local_addr()?,
            free_address: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?,
            listener,
            spawner: env::current_exe()?.with_file_name("spawner"),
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

    /// The spawner's own run is the first of them.
    fn exec(&self, times: u64) -> Result<()> {
        let mut spawner = Command::new(&self.spawner);
        // SAFETY: the closure makes one system call, which takes no pointers.
        unsafe { spawner.pre_exec(fix_addresses) };
        let status = spawner.arg((times - 1).to_string()).status();
        let status = status.with_context(|| format!("cannot start {}", self.spawner.display()))?;
        ensure!(status.success(), "the spawner or one of its children failed");
        Ok(())
    }
}

/// Where a process is mapped decides how many page tables and faults each of its forks costs.
pub fn fix_addresses() -> io::Result<()> {
    // SAFETY: the call takes no pointers.
    let failed = unsafe { libc::personality(libc::ADDR_NO_RANDOMIZE as _) } == -1;
    if failed { Err(io::Error::last_os_error()) } else { Ok(()) }
}

impl Drop for Workload {
    fn drop(&mut self) {
        // If this fails, so does removing the folder, which is reported.
        let _ = mount::unmount(&self.outer_mount, UnmountFlags::DETACH);
    }
}
