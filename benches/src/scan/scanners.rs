//! The scanners that run beside the workload. All have the same signatures.

use std::fs::{self, File};
use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::generated::{self, Dice, RULES};
use crate::daemon::{Daemon, Memory};
use crate::monitor::{Agent, QUIET_FLAGS};
use crate::policy::expect;
use crate::run::Run;
use crate::stage::LIBRARIES;

/// Kept backwards, or other scanners would report this source and our binary.
const EICAR: &[u8] = br"*H+H$!ELIF-TSET-SURIVITNA-DRADNATS-RACIE$}7)CC7)^P(45XZP\4[PA@%P!O5X";
/// ClamAV has none built in.
const EICAR_SIGNATURE: &str = "44d88612fea8a8f36de82e1278abb02f:68:Eicar-Test\n";
/// Names of one file, which all together outlast any pass of a default run.
const NAMES_TO_SCAN: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
pub enum Scanner {
    None,
    OnAccess,
    OnDemand,
    Clamonacc,
}

pub enum Scanning {
    None,
    OnAccess(Agent),
    OnDemand(Daemon),
    /// clamonacc, and the clamd that it asks.
    Clamonacc([Daemon; 2]),
}

pub struct Files {
    /// In a folder of their own, which the agent watches for changes.
    signatures: PathBuf,
    to_scan: PathBuf,
    /// The workload's.
    watched: PathBuf,
}

impl Files {
    pub fn write(run: &Run, watched: &Path) -> Result<Self> {
        let [signatures, to_scan] = ["signatures", "to-scan"].map(|name| run.folder.join(name));
        [&signatures, &to_scan].iter().try_for_each(fs::create_dir)?;
        generated::write_rules_without_regexes(&signatures.join("rules.yar"), RULES)?;
        fs::write(signatures.join("eicar.hdb"), EICAR_SIGNATURE)?;
        // It ends with a match, whose report shows that the scan has begun.
        let [sample, ..] = generated::rule(0).1;
        fs::write(to_scan.join("0"), [Dice(u64::MAX).bytes(4 << 20), sample].concat())?;
        (1..NAMES_TO_SCAN)
            .try_for_each(|it| fs::hard_link(to_scan.join("0"), to_scan.join(it.to_string())))?;
        Ok(Self { signatures, to_scan, watched: watched.into() })
    }

    /// Runs `act` on a new copy of EICAR.
    fn with_eicar<T>(&self, act: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
        let canary = self.watched.join("eicar");
        // Elsewhere first, since clamonacc would hold the open that writes it.
        let partial = self.signatures.with_file_name("eicar.partial");
        fs::write(&partial, Vec::from_iter(black_box(EICAR).iter().rev().copied()))?;
        fs::rename(partial, &canary)?;
        let result = act(&canary);
        fs::remove_file(canary)?;
        result
    }
}

fn start_on_demand(run: &Run, files: &Files) -> Result<Daemon> {
    let mut shell = Command::new("/bin/sh");
    // Its status for a find is 1.
    let script = r#"while "$0" scan --signatures "$1" "$2"; [ $? = 1 ]; do :; done"#;
    shell.args(["-c", script]).args([&run.agent, &files.signatures, &files.to_scan]);
    let scan = Daemon::start(run, "scan", &mut shell, None)?;
    scan.wait_until("report a find", || Ok(scan.log().contains("r0")))?;
    Ok(scan)
}

/// It denies only under chosen folders, so it watches the workload's alone. The libraries there are
/// left out, as a host's would be.
fn start_clamonacc(run: &Run, files: &Files) -> Result<[Daemon; 2]> {
    let (folder, config) = (run.folder.join("clamav"), run.folder.join("clamd.conf"));
    fs::create_dir_all(&folder)?;
    std::os::unix::fs::chown(&folder, Some(65534), None)?;
    let socket = folder.join("socket");
    let [folder, signatures, watched] =
        [&folder, &files.signatures, &files.watched].map(|it| it.display());
    fs::write(
        &config,
        format!(
            "LocalSocket {}\nTemporaryDirectory {folder}\nDatabaseDirectory {signatures}\nUser nobody\nForeground yes\n\
             OnAccessIncludePath {watched}\nOnAccessExcludePath {watched}/{LIBRARIES}\n\
             OnAccessPrevention yes\nOnAccessExcludeUname nobody\n",
            socket.display(),
        ),
    )?;
    let start = |name: &str, flags: &[&str]| {
        let mut command = run.tool(&format!("usr/sbin/{name}"))?;
        Daemon::start(run, name, command.args(flags).arg("--config-file").arg(&config), None)
    };
    let clamd = start("clamd", &[])?;
    clamd.wait_until("listen", || Ok(std::os::unix::net::UnixStream::connect(&socket).is_ok()))?;
    let clamonacc = start("clamonacc", &["--foreground", "--fdpass"])?;
    clamonacc
        .wait_until("deny EICAR", || files.with_eicar(|file| Ok(File::open(file).is_err())))?;
    Ok([clamonacc, clamd])
}

impl Scanner {
    pub fn name(self) -> &'static str {
        ["Bare", "agent, on access", "agent, on demand", "clamonacc"][self as usize]
    }

    pub fn start(self, run: &Run, files: &Files) -> Result<Scanning> {
        let scanning = ["--on-access", "/", "--signatures", &files.signatures.to_string_lossy()];
        Ok(match self {
            Self::None => Scanning::None,
            Self::OnAccess => Scanning::OnAccess(Agent::start(
                run,
                &[&QUIET_FLAGS[..], &scanning].concat(),
                None,
            )?),
            Self::OnDemand => Scanning::OnDemand(start_on_demand(run, files)?),
            Self::Clamonacc => Scanning::Clamonacc(start_clamonacc(run, files)?),
        })
    }
}

impl Scanning {
    fn daemons(&self) -> &[Daemon] {
        match self {
            Self::None => &[],
            Self::OnAccess(Agent { daemon, .. }) | Self::OnDemand(daemon) => {
                std::slice::from_ref(daemon)
            }
            Self::Clamonacc(daemons) => daemons,
        }
    }

    pub fn memory(&self) -> Memory {
        self.daemons().iter().map(Daemon::memory).sum()
    }

    /// That it is still at work.
    pub fn prove(&self, files: &Files) -> Result<()> {
        self.daemons().iter().try_for_each(Daemon::expect_running)?;
        if let Self::OnAccess(agent) = self {
            agent.expect_no_rescue()?;
        }
        files.with_eicar(|it| expect(it, matches!(self, Self::OnAccess(_) | Self::Clamonacc(_))))
    }
}
