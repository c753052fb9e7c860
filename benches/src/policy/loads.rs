//! Applications under no protection, under AppArmor, and under the same rules as a policy.
//!
//! They are Debian's packages, unpacked in a guest, and listen only on its loopback.

use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{CANARY, Cgroup, NAME, write_policy};
use crate::report::{Spread, strings, table, verdict};
use crate::subject::Agent;
use crate::{Options, meter};

pub const KEY: &str = "policy-loads";
/// AppArmor reports nothing else, so the agent reports as little as it can.
const FLAGS: [&str; 3] = ["--no-builtin-rules", "--events", "exit"];

#[derive(Clone, Copy, PartialEq)]
enum Protection {
    None,
    AppArmor,
    Policy,
}

struct Load {
    name: &'static str,
    /// The client of a server, or else the protected program itself. `COUNT` stands for `requests`.
    command: &'static str,
    requests: u32,
    /// What it prints if every request succeeded.
    success: &'static str,
}

struct Application {
    /// Its command, in which `FOLDER` stands for the benchmark's, and its port.
    server: Option<(&'static str, u16)>,
    loads: &'static [Load],
}

const ALL_SERVED: &str = "Failed requests:        0\nTotal transferred";

#[rustfmt::skip]
const APPLICATIONS: [Application; 3] = [
    Application { server: Some(("usr/sbin/apache2 -DFOREGROUND -f FOLDER/apache.conf", 8080)), loads: &[
        Load { name: "Apache, 4 clients", command: "usr/bin/ab -q -n COUNT -c 4 http://127.0.0.1:8080/page", requests: 1000, success: ALL_SERVED },
        Load { name: "Apache, 100 clients", command: "usr/bin/ab -q -n COUNT -c 100 http://127.0.0.1:8080/page", requests: 1000, success: ALL_SERVED },
    ] },
    Application { server: Some(("usr/bin/redis-server --bind 127.0.0.1 --port 6379 --dir FOLDER --save 86400 1000000", 6379)), loads: &[
        Load { name: "Redis SET, 50 clients", command: "usr/bin/redis-benchmark -h 127.0.0.1 -q -n COUNT -c 50 -t set", requests: 5000, success: "requests per second" },
        Load { name: "Redis GET, 50 clients", command: "usr/bin/redis-benchmark -h 127.0.0.1 -q -n COUNT -c 50 -t get", requests: 5000, success: "requests per second" },
        Load { name: "Redis LPOP, 50 clients", command: "usr/bin/redis-benchmark -h 127.0.0.1 -q -n COUNT -c 50 -t lpop", requests: 5000, success: "requests per second" },
    ] },
    Application { server: None, loads: &[
        Load { name: "sysbench CPU", command: "usr/bin/sysbench cpu --time=0 --events=COUNT run", requests: 50, success: "total number of events" },
        Load { name: "sysbench memory", command: "usr/bin/sysbench memory --time=0 --memory-total-size=COUNTK run", requests: 50_000, success: "total number of events" },
    ] },
];

struct Server(Child);

impl Drop for Server {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None))
            && kill_process(Pid::from_child(&self.0), Signal::TERM).is_ok()
        {
            let _ = self.0.wait();
        }
    }
}

struct Bench<'a> {
    packages: &'a Path,
    folder: &'a Path,
    cgroup: Cgroup,
}

impl Bench<'_> {
    /// With a protection, even `None`, it runs in the policy's cgroup.
    fn command(&self, line: &str, protection: Option<Protection>) -> Result<Command> {
        let line = line.replace("FOLDER", &self.folder.to_string_lossy());
        let mut words = line.split(' ');
        let mut command =
            Command::new(self.packages.join(words.next().context("an empty command")?));
        let libraries = format!(
            "{0}/usr/lib/x86_64-linux-gnu:{0}/lib/x86_64-linux-gnu",
            self.packages.display()
        );
        command.args(words).env("LD_LIBRARY_PATH", libraries);
        let entrance = self.cgroup.entrance.try_clone()?;
        let confine = move || {
            // Where a process is mapped decides how many page tables and faults it costs.
            crate::workload::fix_addresses()?;
            if protection == Some(Protection::AppArmor) {
                let mut next = File::options().write(true).open("/proc/self/attr/apparmor/exec")?;
                next.write_all(format!("exec {NAME}").as_bytes())?;
            }
            protection.map_or(Ok(()), |_| (&entrance).write_all(b"0"))
        };
        // SAFETY: this process has one thread, so the child may allocate.
        unsafe { command.pre_exec(confine) };
        Ok(command)
    }

    fn run(&self, line: &str, protection: Option<Protection>, success: &str) -> Result<()> {
        let output = self
            .command(line, protection)?
            .output()
            .with_context(|| format!("cannot start {line}"))?;
        let [said, errors] =
            [&output.stdout, &output.stderr].map(|text| String::from_utf8_lossy(text));
        ensure!(output.status.success() && said.contains(success), "{line} failed: {said}{errors}");
        Ok(())
    }

    fn prepare(&self) -> Result<()> {
        let (folder, packages) = (self.folder.display(), self.packages.display());
        fs::write(self.folder.join("page"), "x".repeat(4096))?;
        fs::write(
            self.folder.join("apache.conf"),
            format!(
                "LoadModule mpm_event_module {packages}/usr/lib/apache2/modules/mod_mpm_event.so\n\
                 LoadModule authz_core_module {packages}/usr/lib/apache2/modules/mod_authz_core.so\n\
                 ServerRoot {folder}\nDefaultRuntimeDir {folder}\nDocumentRoot {folder}\nPidFile apache.pid\nErrorLog apache.log\n\
                 ServerName localhost\nListen 127.0.0.1:8080\nUser nobody\nGroup nogroup\n\
                 StartServers 1\nServerLimit 1\nThreadsPerChild 25\nMaxRequestWorkers 25\n"
            ),
        )?;
        fs::write(self.folder.join("profile"), include_str!("apparmor.profile"))?;
        let parser = format!(
            "sbin/apparmor_parser --config-file=/dev/null --skip-cache --base {packages}/etc/apparmor.d --replace FOLDER/profile"
        );
        self.run(&parser, None, "")
    }

    fn serve(&self, line: &str, port: u16, protection: Protection) -> Result<Server> {
        let mut server =
            Server(self.command(line, Some(protection))?.stdout(Stdio::null()).spawn()?);
        while TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_err() {
            if let Some(status) = server.0.try_wait()? {
                bail!("{line} ended ({status})");
            }
            thread::sleep(Duration::from_millis(100));
        }
        Ok(server)
    }

    /// What the whole CPU spends on a request of each load.
    fn pass(&self, protection: Protection) -> Result<Vec<f64>> {
        let canary = self.run(&format!("/usr/bin/cat {CANARY}"), Some(protection), "");
        let is_denied =
            canary.is_err_and(|error| error.to_string().contains(&format!("cat: {CANARY}: ")));
        ensure!(
            is_denied == (protection != Protection::None),
            "the canary's verdict is wrong, so the run doesn't count"
        );
        // For the kernel to finish freeing what loading or unloading left.
        meter::idle()?;
        let mut costs = Vec::new();
        for application in &APPLICATIONS {
            let server = application
                .server
                .map(|(line, port)| self.serve(line, port, protection))
                .transpose()?;
            for load in application.loads {
                let run = |requests: u32| {
                    let line = load.command.replace("COUNT", &requests.to_string());
                    self.run(&line, server.is_none().then_some(protection), load.success)
                };
                run(load.requests / 10)?;
                let before = meter::busy_time()?;
                run(load.requests)?;
                costs.push((meter::busy_time()? - before) / f64::from(load.requests));
            }
        }
        Ok(costs)
    }
}

pub fn measure(options: &Options, folder: &Path) -> Result<String> {
    let packages =
        options.loads.as_deref().context("the applications are measured only in a guest")?;
    let bench = Bench { packages, folder, cgroup: Cgroup::new()? };
    bench.prepare()?;
    let policy = write_policy(folder.join("ten.yml"), &[])?;
    let mut rounds = Vec::new();
    for round in 1..=options.rounds {
        eprintln!("Applications, round {round} of {}", options.rounds);
        let (bare, apparmor) = (bench.pass(Protection::None)?, bench.pass(Protection::AppArmor)?);
        let _agent = Agent::start_with(options, &FLAGS.map(String::from), Some(&policy), folder)?;
        rounds.push([bare, apparmor, bench.pass(Protection::Policy)?]);
    }
    let mut rows = vec![strings([
        "Load",
        "No protection",
        "AppArmor",
        "Policy",
        "Against AppArmor",
        "Verdict",
    ])];
    for (index, load) in APPLICATIONS.iter().flat_map(|application| application.loads).enumerate() {
        let [bare, apparmor, policy] =
            [0, 1, 2].map(|side| Spread::of(&rounds, |round| round[side][index]));
        let percent = (policy.median / apparmor.median - 1.0) * 100.0;
        rows.push(vec![
            load.name.into(),
            bare.text(),
            apparmor.text(),
            policy.text(),
            format!("{percent:+.2}%"),
            // Two runs without protection differ by up to a percent or two.
            if policy.overlaps(&apparmor) {
                "ranges overlap".into()
            } else {
                verdict(percent <= 0.0)
            },
        ]);
    }
    Ok(format!(
        "\n## Applications under vArmor's ten rules, on Linux {}\n\n\
         One request or event on the whole CPU, clients included, in {}, as the median of {} rounds, with the range:\n\n{}",
        rustix::system::uname().release().to_string_lossy(),
        options.unit.name(),
        rounds.len(),
        table(&rows),
    ))
}
