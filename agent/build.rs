//! Compiles `agent-ebpf` and tells the compiler where the object is.
//!
//! aya-build would do this, but it can't pass `-Ctarget-cpu=v3`, which atomic exchange needs.

use std::path::PathBuf;
use std::process::{Command, ExitCode};
use std::{env, fs};

include!("../agent-ebpf/cargo_command.rs");

fn build() -> Result<(), String> {
    let out_dir = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    let target_dir =
        env::var_os("AGENT_EBPF_TARGET_DIR").map_or_else(|| out_dir.join("ebpf"), PathBuf::from);
    let status = ebpf_cargo("build")
        .arg("--target-dir")
        .arg(&target_dir)
        // Set by the outer cargo, for the host's compiler or for clippy.
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .map_err(|error| format!("cannot start cargo: {error}"))?;
    if !status.success() {
        return Err("the eBPF programs did not build. If bpf-linker or rust-src is missing, \
                    run `cargo xtask setup`"
            .into());
    }
    let object = target_dir.join("bpfel-unknown-none/ebpf/libagent_ebpf.so");
    fs::copy(&object, out_dir.join("agent.bpf.o"))
        .map_err(|error| format!("cannot copy {}: {error}", object.display()))?;
    Ok(())
}

fn main() -> ExitCode {
    for input in ["../agent-ebpf", "../agent-common", "../Cargo.toml"] {
        println!("cargo::rerun-if-changed={input}");
    }
    match build() {
        Ok(()) => ExitCode::SUCCESS,
        Err(reason) => {
            eprintln!("{reason}");
            ExitCode::FAILURE
        }
    }
}
