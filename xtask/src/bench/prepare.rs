//! The programs and files that the benchmark's parts need.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use bench_plan::{CONNECT_TIMER, LARGE_CERTIFICATE, LARGE_PROGRAM, Part, Plan, RSA_KEY};

use crate::apt::{Apt, DEBIAN_12};
use crate::arch::Arch;
use crate::setup;
use crate::shell::{Run, command, workspace};

/// The largest that NUAA-WatchDog verified.
const LARGE_BYTES: u64 = 134_147_808;
const TOOLS: &str = "apache2-bin apache2-utils apparmor auditd clamav clamav-daemon redis-server redis-tools sysbench wrk yara";

fn has(plan: &Plan, wanted: &[Part]) -> bool {
    plan.parts().any(|part| wanted.contains(&part))
}

/// They are only unpacked, since installing them would start their servers.
pub fn packages(plan: &Plan, arch: Arch) -> Result<Vec<PathBuf>> {
    use Part::{Load, OnAccess, OnDemand, Operations, PolicyLoads, RealLoads};
    if arch != Arch::HOST {
        let (apt, name) = (Apt::Debian(DEBIAN_12, arch), format!("bench-tools{}", arch.suffix()));
        let auditd =
            has(plan, &[Operations]).then(|| apt.unpacked(&name, || apt.closure("auditd")));
        return auditd.into_iter().collect();
    }
    let sets = [
        (
            "bench-tools",
            TOOLS,
            has(plan, &[Operations, Load, RealLoads, PolicyLoads, OnAccess, OnDemand]),
        ),
        ("bench-nginx", "nginx", has(plan, &[RealLoads])),
        ("bench-gimp", "gimp", plan.gimp && has(plan, &[PolicyLoads])),
        ("bench-ffmpeg", "ffmpeg", plan.has_extras() && has(plan, &[OnAccess])),
    ];
    let wanted = sets.into_iter().filter(|&(.., is_wanted)| is_wanted);
    wanted
        .map(|(name, packages, _)| Apt::Machine.unpacked(name, || Apt::Machine.closure(packages)))
        .collect()
}

/// It is signed here, since an emulated guest would take over a minute.
fn sign_large_program(folder: &Path, agent: &Path, static_program: &Path) -> Result<()> {
    fs::copy(static_program, folder.join(LARGE_PROGRAM))?;
    fs::File::options().write(true).open(folder.join(LARGE_PROGRAM))?.set_len(LARGE_BYTES)?;
    for words in [&["keygen"][..], &["sign", LARGE_PROGRAM]] {
        let keys = ["--key", "key", "--cert", LARGE_CERTIFICATE];
        Command::new(agent).args(words).args(keys).current_dir(folder).read()?;
    }
    Ok(fs::remove_file(folder.join("key"))?)
}

fn connect_timer(folder: &Path) -> Result<()> {
    setup::programs(&[("gcc-12", "gcc-12")])?;
    let mut gcc = command("gcc-12");
    gcc.args(["-O2", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror", "-o"]);
    gcc.arg(folder.join(CONNECT_TIMER)).arg(workspace().join("benches/connect_timer.c")).run()
}

/// Returns their folder.
pub fn files(plan: &Plan, agent: &Path, static_program: &Path) -> Result<PathBuf> {
    let folder = setup::empty_folder(setup::cache().join("bench-files"))?;
    if has(plan, &[Part::Load]) {
        connect_timer(&folder)?;
    }
    if has(plan, &[Part::RealLoads]) {
        setup::programs(&[("gcc-12", "gcc-12"), ("make", "make")])?;
    }
    if has(plan, &[Part::Signed]) {
        setup::programs(&[("less", "less"), ("kill", "procps")])?;
        sign_large_program(&folder, agent, static_program)?;
    }
    if plan.has_extras() && has(plan, &[Part::OnAccess]) {
        setup::programs(&[("gcc-12", "gcc-12"), ("openssl", "openssl")])?;
        command("openssl").args(["genrsa", "-out", RSA_KEY, "4096"]).current_dir(&folder).read()?;
    }
    Ok(folder)
}
