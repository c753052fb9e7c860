//! Prepares the files that guest tests need.

use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};

use crate::kernel::Kernel;
use crate::setup;
use crate::shell::{Run, command, step, workspace};

/// A 32-bit program, and an inert module for this kernel. Warnings are errors.
pub fn build(kernel: &Kernel) -> Result<[PathBuf; 2]> {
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
    Ok([legacy, folder.join("imitation.ko")])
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

/// What the benchmark runs under a policy, and AppArmor's parser to compare with.
pub fn applications() -> Result<PathBuf> {
    let packages = "apache2-bin apache2-utils apparmor libaio1 libapr1 libaprutil1 libatomic1 \
                    libjemalloc2 libluajit2-5.1-2 liblzf1 libmariadb3 libpq5 redis-server redis-tools \
                    sysbench";
    let folder = setup::unpacked("loads", || Ok(packages.split(' ').map(String::from).collect()))?;
    archive(&folder, &["."], "loads.tar")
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
