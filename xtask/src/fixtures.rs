//! Prepares the files that guest tests need.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::dist::image;
use crate::guest::Boot;
use crate::kernel::Kernel;
use crate::setup;
use crate::shell::{Run, command, step, workspace};

/// A 32-bit program, code to sign, and an inert module for this kernel. Warnings are errors.
pub fn build(kernel: &Kernel) -> Result<[PathBuf; 5]> {
    step("Building the fixtures");
    setup::programs(&[("gcc-12", "gcc-12"), ("make", "make")])?;
    let sources = workspace().join("guest-tests/fixtures");
    let folder = setup::cache().join(format!("fixtures-{}", kernel.release));
    fs::create_dir_all(&folder)?;

    let legacy = folder.join("legacy");
    let mut gcc = command("gcc-12");
    gcc.args([
        "-m32",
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

    fs::copy(sources.join("imitation.c"), folder.join("imitation.c"))?;
    fs::write(folder.join("Kbuild"), "obj-m := imitation.o\nccflags-y := -Werror\n")?;
    let (common, own) = headers(kernel)?;
    let mut make = command("make");
    make.args(["--silent", "--directory"]).arg(common).arg(format!("O={}", own.display()));
    // Its types aren't needed, and making them would take the kernel's own image.
    make.arg(format!("M={}", folder.display()))
        .args(["CONFIG_DEBUG_INFO_BTF_MODULES=", "modules"])
        .run()?;
    let [tiny, library, linked] = code_to_sign(&sources, &folder)?;
    Ok([legacy, folder.join("imitation.ko"), tiny, library, linked])
}

/// A static program, an empty library, and a program that takes that library and its ELF
/// interpreter from the working directory.
fn code_to_sign(sources: &Path, folder: &Path) -> Result<[PathBuf; 3]> {
    let gcc = |output: &str| {
        let mut gcc = command("gcc-12");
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
    setup::programs(&[("systemctl", "systemd")])?;
    let packages = ["cron", "libwrap0", "openssh-client", "openssh-server", "runc", "sudo"];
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
    let wanted = [
        "lib/x86_64-linux-gnu",
        "usr/bin/conmon",
        "usr/bin/containerd",
        "usr/bin/containerd-shim-runc-v2",
        "usr/bin/ctr",
        "usr/bin/podman",
        "usr/lib/x86_64-linux-gnu",
        "usr/sbin/dockerd",
        "usr/sbin/runc",
    ];
    archive(&folder, &wanted, "runtimes.tar")
}

/// The image, and what starts it from the shipped files: a kubelet in one guest, Compose in another.
pub fn deployments(boot: Boot, agent: &Path) -> Result<Vec<PathBuf>> {
    let from_conda =
        |package, program| anyhow::Ok(setup::conda(package)?.join("bin").join(program));
    let mut files = match boot {
        Boot::Linux6_1 => vec![from_conda("kubernetes-node=1.34", "kubelet")?, runtimes()?],
        Boot::Linux6_12 => vec![from_conda("docker-compose=5", "docker-compose")?],
        Boot::NoLsm => return Ok(Vec::new()),
    };
    files.push(image::write(agent)?);
    Ok(files)
}

/// SigmaHQ's rules, if `AGENT_TEST_DATA` says where they are.
pub fn sigma_folder() -> Option<PathBuf> {
    env::var_os("AGENT_TEST_DATA").map(|data| Path::new(&data).join("sigma"))
}

/// The same, for a guest.
pub fn sigma_rules() -> Result<Option<PathBuf>> {
    sigma_folder().map(|folder| archive(&folder, &["."], "sigma.tar")).transpose()
}

/// The headers that all of Debian's flavours share, and this kernel's own.
pub fn headers(kernel: &Kernel) -> Result<(PathBuf, PathBuf)> {
    let name = format!("linux-headers-{}", kernel.release);
    let packages = || {
        let dependencies = command("apt-cache").args(["depends", &name]).read();
        let dependencies = dependencies.with_context(|| {
            format!("{name} is gone; delete {} to get newer kernels", setup::cache().display())
        })?;
        let is_wanted =
            |word: &&str| word.starts_with("linux-headers-") || word.starts_with("linux-kbuild-");
        Ok(dependencies.split_whitespace().filter(is_wanted).map(str::to_owned).collect())
    };
    let sources = setup::unpacked(&name, packages)?.join("usr/src");
    let is_common = |path: &PathBuf| path.to_string_lossy().ends_with("-common");
    let common = fs::read_dir(&sources)?.flatten().map(|entry| entry.path()).find(is_common);
    Ok((common.context("the headers have no common part")?, sources.join(name)))
}
