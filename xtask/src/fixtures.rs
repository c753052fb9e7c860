//! Builds the C fixtures that guest tests need. Warnings are errors.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::kernel::Kernel;
use crate::setup;
use crate::shell::{Run, command, step, workspace};

/// A 32-bit program, and an inert module for this kernel.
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

/// The headers that all of Debian's flavours share, and this kernel's own.
fn headers(kernel: &Kernel) -> Result<(PathBuf, PathBuf)> {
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
