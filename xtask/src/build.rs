//! Builds static binaries, which run in an empty root and in any guest.

use std::fs;
use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::setup;
use crate::shell::{Run, cargo, step, workspace};

/// Naming the target keeps the static flag away from build scripts and macros.
const TARGET: &str = "x86_64-unknown-linux-gnu";

pub fn package(name: &str) -> Result<PathBuf> {
    step(&format!("Building {name}"));
    let target_dir = workspace().join("target");
    cargo()
        .args([
            "build",
            "--release",
            "--locked",
            "--target",
            TARGET,
            "--package",
            name,
            "--target-dir",
        ])
        .arg(&target_dir)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static")
        .run()?;
    Ok(target_dir.join(TARGET).join("release").join(name))
}

/// Leaves the product at `target/dist/agent`.
pub fn agent() -> Result<PathBuf> {
    setup::build_tools()?;
    let built = package("agent")?;
    let dist = workspace().join("target/dist");
    let (partial, product) = (dist.join("agent.partial"), dist.join("agent"));
    // By renaming, since the old one may be running.
    fs::create_dir_all(&dist)
        .and_then(|()| fs::copy(built, &partial))
        .and_then(|_| fs::rename(&partial, &product))
        .with_context(|| format!("cannot write {}", product.display()))?;
    Ok(product)
}
