//! Prepares the files that guest tests need.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::Result;

use crate::apt::Apt;
use crate::arch::Arch;
use crate::headers::headers;
use crate::kernel::Kernel;
use crate::setup;
use crate::shell::{Run, command, step, workspace};

/// A 32-bit program, code to sign, and an inert module if this kernel's headers can be had.
/// Warnings are errors.
pub fn build(kernel: &Kernel) -> Result<Vec<PathBuf>> {
    step("Building the fixtures");
    setup::programs(&[("make", "make")])?;
    let arch = kernel.series.arch;
    let sources = workspace().join("guest-tests/fixtures");
    let folder = setup::cache().join(format!("fixtures-{}", kernel.release));
    fs::create_dir_all(&folder)?;

    let legacy = folder.join("legacy");
    let mut gcc = arch.legacy_gcc()?;
    gcc.args([
        "-static",
        "-nostdlib",
        "-fno-pie",
        "-fno-stack-protector",
        "-O1",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-o",
    ]);
    gcc.arg(&legacy).arg(sources.join("legacy.c")).run()?;

    // The module changes tables that only x86-64 has.
    let headers = if arch == Arch::X86_64 { headers(kernel)? } else { None };
    let module = headers.map(|it| it.build_module(&sources.join("imitation.c"), &folder));
    let programs =
        [legacy].into_iter().chain(code_to_sign(&arch.install_gcc()?, &sources, &folder)?);
    Ok(programs.chain(module.transpose()?).collect())
}

/// A static program, an empty library, and a program that takes that library and its ELF
/// interpreter from the working directory.
fn code_to_sign(compiler: &str, sources: &Path, folder: &Path) -> Result<[PathBuf; 3]> {
    let gcc = |output: &str| {
        let mut gcc = command(compiler);
        gcc.args(["-O1", "-s", "-Wall", "-Wextra", "-Werror", "-o", output]).current_dir(folder);
        gcc
    };
    gcc("tiny")
        .args(["-static", "-nostdlib", "-fno-stack-protector"])
        .arg(sources.join("tiny.c"))
        .run()?;
    gcc("libempty.so").args(["-shared", "-x", "c", "/dev/null"]).run()?;
    let linking = ["-Wl,--no-as-needed,-rpath=.,--dynamic-linker=./ld.so", "-L.", "-lempty"];
    gcc("linked").arg(sources.join("linked.c")).args(linking).run()?;
    Ok(["tiny", "libempty.so", "linked"].map(|name| folder.join(name)))
}

fn archive(folder: &Path, members: &[&str], name: &str) -> Result<PathBuf> {
    let archive = setup::cache().join(name);
    fs::create_dir_all(setup::cache())?;
    command("tar")
        .args(["--create", "--owner=0", "--group=0", "--file"])
        .arg(&archive)
        .arg("--directory")
        .arg(folder)
        .args(members)
        .run()?;
    Ok(archive)
}

/// Servers and tools that a guest lays over this machine's `/usr`. Installing them here would start them.
pub fn platform() -> Result<PathBuf> {
    setup::programs(&[
        ("chattr", "e2fsprogs"),
        ("curl", "curl"),
        ("git", "git"),
        ("pgrep", "procps"),
        ("python3", "python3"),
        ("setcap", "libcap2-bin"),
        ("strace", "strace"),
        ("systemctl", "systemd"),
        ("wget", "wget"),
    ])?;
    let packages = [
        "cron",
        "libbsd0",
        "libwrap0",
        "netcat-openbsd",
        "openssh-client",
        "openssh-server",
        "runc",
        "socat",
        "sudo",
    ];
    archive(
        &setup::unpacked("platform", || Ok(packages.map(String::from).into()))?,
        &["."],
        "platform.tar",
    )
}

/// Container runtimes, and the libraries that they need. A guest unpacks them into its memory,
/// so this leaves out what no test runs.
pub fn runtimes() -> Result<PathBuf> {
    let packages = [
        "conmon",
        "containerd",
        "docker.io",
        "libassuan0",
        "libdevmapper1.02.1",
        "libglib2.0-0",
        "libgpgme11",
        "libseccomp2",
        "libsubid4",
        "podman",
        "runc",
    ];
    let folder = setup::unpacked("runtimes", || Ok(packages.map(String::from).into()))?;
    let libraries = format!("usr/lib/{}-linux-gnu", Arch::HOST.name());
    let wanted = [
        &libraries["usr/".len()..],
        "usr/bin/conmon",
        "usr/bin/containerd",
        "usr/bin/containerd-shim-runc-v2",
        "usr/bin/ctr",
        "usr/bin/podman",
        &libraries,
        "usr/sbin/dockerd",
        "usr/sbin/runc",
    ];
    archive(&folder, &wanted, "runtimes.tar")
}

pub fn chart() -> Result<PathBuf> {
    archive(&workspace().join("deploy/helm"), &["agent"], "chart.tar")
}

/// Servers to learn policies for, and the libraries that this machine lacks for them.
pub fn servers() -> Result<PathBuf> {
    let wanted = || {
        let mut all = Apt::Machine.closure(
            "nginx nginx-common postgresql-15 postgresql-client-15 redis-server redis-tools",
        )?;
        // Only PostgreSQL's JIT needs these, and they are large.
        all.retain(|it| !["libllvm", "libz3", "locales"].iter().any(|start| it.starts_with(start)));
        Ok(all)
    };
    archive(&Apt::Machine.unpacked("servers", wanted)?, &["."], "servers.tar")
}

/// What starts the image from the shipped Compose file.
pub fn compose() -> Result<PathBuf> {
    Ok(setup::conda("docker-compose=5")?.join("bin/docker-compose"))
}

/// SigmaHQ's rules, if `AGENT_TEST_DATA` says where they are.
pub fn sigma_folder() -> Option<PathBuf> {
    env::var_os("AGENT_TEST_DATA").map(|data| Path::new(&data).join("sigma"))
}

/// The same, for a guest.
pub fn sigma_rules() -> Result<Option<PathBuf>> {
    sigma_folder().map(|folder| archive(&folder, &["."], "sigma.tar")).transpose()
}
