//! A hook that has all the programs that the kernel allows, as on a node with many sidecars.

use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use aya_obj::btf::BtfKind;
use serde_json::json;

use crate::policies::acts::call;
use crate::policies::enforcer::{Enforcer, policy};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        on_a_full_hook_it_observes_by_kprobe_or_refuses_to_start in ON_REQUEST,
    ]
}

const FULL: &str = "as many BPF programs as the kernel allows";

/// Attaches a program that allows everything to that LSM hook.
fn attach_idle_program(hook: u32) -> io::Result<OwnedFd> {
    const PROG_LOAD: i32 = 5;
    const RAW_TRACEPOINT_OPEN: i32 = 17;
    const TYPE_LSM: u64 = 29;
    const ATTACH_LSM_MAC: u64 = 27;
    /// `r0 = 0; exit`
    static CODE: [u64; 2] = [0xb7, 0x95];
    let bpf = |command: i32, attributes: &[u64]| {
        let descriptor = call!(SYS_bpf, command, attributes.as_ptr(), size_of_val(attributes))?;
        // SAFETY: both commands return a new descriptor.
        io::Result::Ok(unsafe { OwnedFd::from_raw_fd(descriptor as i32) })
    };
    // The words of `union bpf_attr`.
    let mut load = [0; 14];
    load[..3].copy_from_slice(&[TYPE_LSM | 2 << 32, CODE.as_ptr() as u64, c"GPL".as_ptr() as u64]);
    (load[8], load[13]) = (ATTACH_LSM_MAC << 32, u64::from(hook) << 32);
    let program = bpf(PROG_LOAD, &load)?;
    bpf(RAW_TRACEPOINT_OPEN, &[0, program.as_raw_fd() as u64])
}

fn on_a_full_hook_it_observes_by_kprobe_or_refuses_to_start() {
    crate::policies::stop_shared_agent();
    let types = aya::Btf::from_sys_fs().unwrap();
    let hook = types.id_by_type_name_kind("bpf_lsm_path_unlink", BtfKind::Func).unwrap();
    // An earlier agent's programs go a little after it.
    wait_for("the earlier programs to go", || {
        let mut programs = aya::programs::loaded_programs().flatten();
        (!programs.any(|it| it.name().starts_with(b"lsm_"))).then_some(())
    });
    let others = Vec::from_iter(std::iter::from_fn(|| attach_idle_program(hook).ok()));
    // Linux 7.3 takes 36, and older kernels 38.
    assert!((36..=38).contains(&others.len()), "{}", others.len());
    assert_eq!(attach_idle_program(hook).unwrap_err().raw_os_error(), Some(libc::E2BIG));

    let mut agent = Agent::start(&["--events", "file_unlink"]);
    let hooks = agent.status();
    let unlink = hooks.row("hooks", "hook", "file_unlink");
    assert!(
        unlink.text("attach").starts_with("kprobe:") && unlink.text("refused.lsm").contains(FULL)
    );
    let file = scratch().join("file");
    File::create(&file).and_then(|_| std::fs::remove_file(&file)).unwrap();
    agent.events().one(std::process::id(), "file_unlink").has(json!({ "file.path": file }));

    let rule = "privileged: true\nfiles: [{path: /srv/kept, access: [write]}]";
    let mut enforcer = Enforcer::spawn(&[policy("late", rule)], &[], |_| {});
    assert_eq!(enforcer.agent.ended().code(), Some(1));
    let message = enforcer.agent.messages();
    let words = ["enforce_unlink", FULL, "one agent for the whole node"];
    assert!(
        message.lines().count() == 1 && words.iter().all(|it| message.contains(it)),
        "{message}"
    );
}
