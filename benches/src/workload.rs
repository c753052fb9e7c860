//! The operations that are measured. They use only loopback and a folder of their own.

use std::ffi::CString;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::time::Duration;
use std::{env, fs, io, ptr};

use anyhow::{Result, ensure};
use rustix::fs::{Mode, OFlags};
use rustix::net::{self, AddressFamily, SocketType};
use rustix::process::{self, Pid, WaitOptions};

/// With this first argument, the benchmark's own binary exits at once.
pub const CHILD_FLAG: &str = "--child";

pub struct Operation {
    pub name: &'static str,
    pub repeats: u64,
    /// The events that one run of it must produce.
    pub events: &'static [&'static str],
    /// Instructions that the agent may add: in the calling processes, and on the whole CPU.
    pub budget: (u64, Option<u64>),
    pub run: fn(&Workload) -> Result<()>,
}

#[rustfmt::skip]
pub const OPERATIONS: [Operation; 6] = [
    Operation { name: "getpid", repeats: 100_000, events: &[], budget: (0, None), run: Workload::getpid },
    Operation { name: "open + close", repeats: 10_000, events: &[], budget: (900, None), run: Workload::open },
    Operation { name: "bind", repeats: 2000, events: &["bind"], budget: (2000, Some(15_000)), run: Workload::bind },
    Operation { name: "connect", repeats: 2000, events: &["connect"], budget: (2500, Some(16_000)), run: Workload::connect },
    Operation { name: "create + unlink", repeats: 2000, events: &["file_create", "file_unlink"], budget: (7000, Some(35_000)), run: Workload::create },
    Operation { name: "fork + exec + exit", repeats: 500, events: &["exec", "exit"], budget: (12_000, Some(60_000)), run: Workload::exec },
];

pub struct Workload {
    existing_file: CString,
    new_file: CString,
    listener: TcpListener,
    listening_at: SocketAddr,
    free_address: SocketAddr,
    child_args: Vec<CString>,
}

impl Workload {
    pub fn new(folder: &Path) -> Result<Self> {
        let deep = folder.join("a/b");
        fs::create_dir_all(&deep)?;
        fs::write(deep.join("data"), "data\n")?;
        let c_path = |path: std::path::PathBuf| CString::new(path.into_os_string().into_vec());
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut child_args = vec![c_path(env::current_exe()?)?];
        for argument in [CHILD_FLAG, "some", "ordinary", "arguments"] {
            child_args.push(CString::new(argument)?);
        }
        Ok(Self {
            existing_file: c_path(deep.join("data"))?,
            new_file: c_path(deep.join("new"))?,
            listening_at: listener.local_addr()?,
            free_address: TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?,
            listener,
            child_args,
        })
    }

    fn getpid(&self) -> Result<()> {
        std::hint::black_box(process::getpid());
        Ok(())
    }

    fn open(&self) -> Result<()> {
        rustix::fs::open(&self.existing_file, OFlags::RDONLY, Mode::empty())?;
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

    fn exec(&self) -> Result<()> {
        let args: Vec<_> =
            self.child_args.iter().map(|argument| argument.as_ptr()).chain([ptr::null()]).collect();
        // SAFETY: this process has one thread, and the child only execs or exits. `args` ends in null.
        let child = unsafe {
            let child = libc::fork();
            if child == 0 {
                libc::execv(args[0], args.as_ptr());
                libc::_exit(1);
            }
            child
        };
        ensure!(child > 0, "fork failed: {}", io::Error::last_os_error());
        let status = process::waitpid(Pid::from_raw(child), WaitOptions::empty())?;
        ensure!(status.and_then(|(_, status)| status.exit_status()) == Some(0), "the child failed");
        Ok(())
    }
}
