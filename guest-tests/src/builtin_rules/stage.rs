//! A small system for scenarios to act on. Each gets a fresh overlay of it, so that it can write to
//! `/etc/shadow` and nothing comes of it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, ffi};

use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind, mount_change, unmount,
};
use rustix::thread::UnshareFlags;

use super::scenarios::{Scenario, Variant};
use crate::support::*;

const CGROUPS: &str = "/sys/fs/cgroup/stage";
const PATH: &str = "/usr/local/bin:/usr/sbin:/usr/bin";
/// Tools that would do harm, or that the guest lacks. Each is a `true` with a content of its own.
const STAND_INS: [&str; 13] = [
    "apk",
    "auditctl",
    "chisel",
    "docker",
    "iptables",
    "killall",
    "nmap",
    "sudo",
    "systemctl",
    "systemd-run",
    "useradd",
    "usermod",
    "xmrig",
];
/// The kernel's settings that scenarios change.
const SETTINGS: [&str; 4] = ["core_pattern", "kptr_restrict", "modprobe", "randomize_va_space"];

pub struct Stage {
    folder: PathBuf,
    tools: Vec<String>,
    servers: [Forked; 2],
    settings: [Vec<u8>; 4],
}

fn setting(name: &str) -> String {
    format!("/proc/sys/kernel/{name}")
}

fn serve(port: u16, answer: fn(&mut TcpStream) -> std::io::Result<()>) -> Forked {
    let listener = TcpListener::bind(("127.0.0.1", port)).unwrap();
    fork(move || {
        for mut client in listener.incoming().flatten() {
            client.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
            // A client may hang up at any point.
            let _ = answer(&mut client).and_then(|()| client.shutdown(Shutdown::Write));
            let _ = client.read_to_end(&mut Vec::new());
        }
    })
}

/// `/true` is that program, and every other page a script.
fn web_page(client: &mut TcpStream) -> std::io::Result<()> {
    let mut request = [0; 1024];
    let _ = client.read(&mut request)?;
    let is_program = request.starts_with(b"GET /true ");
    let page = if is_program { fs::read("/usr/bin/true")? } else { b"#!/bin/sh\nid\n".into() };
    write!(client, "HTTP/1.0 200 OK\r\nContent-Length: {}\r\n\r\n", page.len())?;
    client.write_all(&page)
}

impl Stage {
    /// The tools that only the stage has are put in the guest's `/usr/local/bin` too, where the
    /// agent finds them as installed.
    pub fn new(platform: &str, scenarios: &[Scenario]) -> Self {
        let folder = scratch();
        fs::write(folder.join("build"), include_str!("../../fixtures/platform/stage.sh")).unwrap();
        shell(&format!("cd {} && sh -e build {platform}", text(&folder)));
        fs::write(folder.join("root/prelude.py"), include_str!("../../scenarios/prelude.py"))
            .unwrap();
        let local = folder.join("usr/local");
        for (number, name) in (1_u8..).zip(STAND_INS) {
            // Nothing that runs a program reads its `e_shoff`.
            let copy = File::options().write(true).open(copy_of_true(&local.join("bin"), name));
            copy.unwrap().write_all_at(&[number], 47).unwrap();
        }
        mount_bind(&local, "/usr/local").unwrap();
        let tools =
            BTreeSet::from_iter(scenarios.iter().flat_map(Scenario::tools).map(String::from));
        for (number, tool) in tools.iter().enumerate() {
            let mut installed = PATH.split(':').map(|it| Path::new(it).join(tool));
            let original = installed.find(|it| it.exists()).unwrap_or_else(|| panic!("no {tool}"));
            fs::copy(original, folder.join(format!("root/srv/t{number}"))).unwrap();
        }
        Self {
            folder,
            tools: tools.into_iter().collect(),
            servers: [serve(4444, |client| client.write_all(b"id\nexit\n")), serve(8080, web_page)],
            settings: SETTINGS.map(|name| fs::read(setting(name)).unwrap()),
        }
    }

    /// The path of a tool's copy.
    pub fn renamed(&self, tool: &str) -> String {
        format!("/srv/t{}", self.tools.iter().position(|it| it == tool).unwrap())
    }

    /// The number that [`Self::run`] was given, from the cgroup of an event.
    pub fn number_of(cgroup: &str) -> Option<usize> {
        cgroup.strip_prefix("/stage/")?.split('/').next()?.parse().ok()
    }

    /// Runs one variant in a cgroup of its own. Returns what it wrote if it failed.
    pub fn run(
        &self,
        number: usize,
        scenario: &Scenario,
        variant: Variant,
        code: &str,
    ) -> Result<(), String> {
        let own = format!("{CGROUPS}/{number}");
        let cgroup = if scenario.container {
            format!("{own}/docker-{}.scope", "c".repeat(64))
        } else {
            own.clone()
        };
        fs::create_dir_all(&cgroup).unwrap();
        let log = self.folder.join("log");
        let status = fork(|| {
            let mut members =
                File::options().write(true).open(format!("{cgroup}/cgroup.procs")).unwrap();
            let output = File::options().create(true).append(true).mode(0o600).open(&log).unwrap();
            self.enter();
            let run = |program: &str, args: &[&str]| {
                let mut command = Command::new(program);
                command.args(args).env_clear().envs([
                    ("PATH", PATH),
                    ("HOME", "/root"),
                    ("BPF", &libc::SYS_bpf.to_string()),
                ]);
                command
                    .stdin(Stdio::null())
                    .stdout(Stdio::null())
                    .stderr(output.try_clone().unwrap());
                assert!(command.status().unwrap().success());
            };
            scenario.setup.iter().for_each(|setup| run("/bin/sh", &["-ec", setup]));
            // From a file, so that no command line shows it.
            let is_python = variant == Variant::Python;
            let prelude = if is_python { "exec(open('/prelude.py').read())\n" } else { "" };
            fs::write("/tmp/act", format!("{prelude}{code}\n")).unwrap();
            rustix::process::setsid().unwrap();
            members.write_all(b"0").unwrap();
            let (program, option) =
                if is_python { ("/usr/bin/python3", "-S") } else { ("/bin/sh", "-e") };
            run("/usr/bin/timeout", &["--foreground", "60", program, option, "/tmp/act"]);
        })
        .status();
        fs::write(format!("{own}/cgroup.kill"), "1").unwrap();
        SETTINGS
            .iter()
            .zip(&self.settings)
            .filter(|(name, old)| fs::read(setting(name)).unwrap() != **old)
            .for_each(|(name, old)| fs::write(setting(name), old).unwrap());
        let written = fs::read_to_string(&log).unwrap_or_default();
        fs::remove_file(log).unwrap();
        if status == 0 { Ok(()) } else { Err(written) }
    }

    /// Makes a fresh overlay this process's root.
    fn enter(&self) {
        unshare(UnshareFlags::NEWNS);
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC).unwrap();
        env::set_current_dir(&self.folder).unwrap();
        let add = |kind: &str, point: &str, options: &str| {
            let options = ffi::CString::new(options).unwrap();
            mount(kind, point, kind, MountFlags::empty(), Some(&*options)).unwrap();
        };
        add("tmpfs", "fresh", "mode=755");
        ["1", "2", "3", "4", "root"]
            .iter()
            .for_each(|it| fs::create_dir(format!("fresh/{it}")).unwrap());
        add("overlay", "fresh/root", "lowerdir=root,upperdir=fresh/1,workdir=fresh/2");
        add("overlay", "fresh/root/usr", "lowerdir=usr:/usr,upperdir=fresh/3,workdir=fresh/4");
        add("proc", "fresh/root/proc", "");
        add("devpts", "fresh/root/dev/pts", "ptmxmode=666");
        add("tmpfs", "fresh/root/dev/shm", "");
        env::set_current_dir("fresh/root").unwrap();
        rustix::process::pivot_root(".", ".").unwrap();
        unmount(".", UnmountFlags::DETACH).unwrap();
        env::set_current_dir("/").unwrap();
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        self.servers.iter().for_each(Forked::kill);
        remove_cgroup("stage");
        // A later test fails if these do.
        let _ = unmount("/usr/local", UnmountFlags::DETACH);
        let _ = fs::remove_dir_all(&self.folder);
    }
}
