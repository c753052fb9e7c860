//! Mounts, namespaces, BPF programs, helpers and USB devices.

use std::fs::{self, File};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use rustix::fs::CWD;
use rustix::mount::{self, FsMountFlags, FsOpenFlags, MountAttrFlags, MountFlags, MoveMountFlags};
use rustix::thread::{LinkNameSpaceType, UnshareFlags};
use serde_json::json;

use crate::support::*;

crate::tests! {
    sharing an agent: [
        mounts_are_reported_through_both_interfaces,
        namespace_changes_have_the_new_namespace,
        a_bpf_program_has_its_name_and_result,
        a_usb_device_has_its_strings_when_added_and_removed,
    ]
    alone: []
}

fn mounts_are_reported_through_both_interfaces() {
    let (old, new) = (scratch(), scratch());
    let (events, pid) = events_of(|| {
        in_child(|| {
            unshare(UnshareFlags::NEWNS);
            mount::mount("label", &old, "tmpfs", MountFlags::NOEXEC, None).unwrap();
            let context = mount::fsopen("tmpfs", FsOpenFlags::empty()).unwrap();
            mount::fsconfig_set_string(&context, "source", "modern")
                .and_then(|()| mount::fsconfig_create(&context))
                .unwrap();
            let detached =
                mount::fsmount(&context, FsMountFlags::empty(), MountAttrFlags::empty()).unwrap();
            mount::move_mount(&detached, "", CWD, &new, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
                .unwrap();
            // The kernel asks modprobe for a type that it doesn't know.
            mount::mount("none", &old, "nosuchfs", MountFlags::empty(), None).unwrap_err();
        })
    });
    let mounts = events.of(pid, "mount");
    assert_eq!(mounts.column("event.outcome"), ["success", "success", "failure"]);
    mounts[0].has(json!({ "file.path": old, "mount": { "source": "label", "type": "tmpfs", "flags": libc::MS_NOEXEC, "call": "mount" } }));
    mounts[1].has(json!({ "file.path": new, "mount": { "source": "modern", "type": "tmpfs", "call": "move_mount" } }));
    mounts[2].has(json!({ "error.code": "ENODEV" }));
    let helper = events.one(pid, "usermode_helper");
    helper.has(json!({ "command.executable": "/sbin/modprobe", "command.args": ["/sbin/modprobe", "-q", "--", "fs-nosuchfs"] }));
    assert_eq!(helper.number("command.wait") & 3, 2);
}

fn namespace_changes_have_the_new_namespace() {
    let (original, gate) = (File::open("/proc/self/ns/uts").unwrap(), Gate::new());
    let (events, pid) = events_of(|| {
        in_child(|| {
            unshare(UnshareFlags::FS);
            unshare(UnshareFlags::NEWUTS | UnshareFlags::NEWIPC);
            gate.open(fs::metadata("/proc/self/ns/uts").unwrap().ino() as u32);
            rustix::system::sethostname(b"inner").unwrap();
            rustix::process::setsid().unwrap();
            rustix::thread::move_into_link_name_space(
                original.as_fd(),
                Some(LinkNameSpaceType::HostNameAndNISDomainName),
            )
            .unwrap();
        })
    });
    let changes = events.of(pid, "namespace_change");
    assert_eq!(
        changes.column("namespace"),
        [
            json!({ "call": "unshare", "types": ["uts", "ipc"] }),
            json!({ "call": "setns", "types": ["uts"] })
        ]
    );
    assert_eq!(
        changes.column("process.namespaces.uts"),
        [gate.wait().into(), original.metadata().unwrap().ino()]
    );
    events.one(pid, "setsid").has(json!({ "process.uts_name": "inner", "host.name": "guest" }));
}

/// The whole program has two instructions. Returns a descriptor, or -1.
pub fn load_bpf(instructions: u64) -> i64 {
    const SOCKET_FILTER: u64 = 1;
    // `r0 = 0; exit`
    let code: [u64; 2] = [0xb7, 0x95];
    let name = u64::from_ne_bytes(*b"tiny\0\0\0\0");
    let attributes = [
        SOCKET_FILTER | instructions << 32,
        code.as_ptr() as u64,
        c"MIT".as_ptr() as u64,
        0,
        0,
        0,
        name,
        0,
    ];
    // SAFETY: these are the first fields of `union bpf_attr`, and what they point to outlives the call.
    unsafe { libc::syscall(libc::SYS_bpf, 5, &attributes, size_of_val(&attributes)) }
}

fn a_bpf_program_has_its_name_and_result() {
    let (events, pid) = events_of(|| in_child(|| assert!(load_bpf(2) >= 0 && load_bpf(1) < 0)));
    let loads = events.of(pid, "bpf_load");
    assert_eq!(loads.column("event.outcome"), ["success", "failure"]);
    loads[0].has(json!({ "bpf": { "name": "tiny", "type": "socket_filter", "instructions": 2 } }));
}

fn a_usb_device_has_its_strings_when_added_and_removed() {
    let (added, ()) = events_of(|| shell("modprobe -d /kernel dummy_hcd"));
    let (removed, ()) = events_of(|| shell("rmmod dummy_hcd"));
    assert!(
        added.action("module_load").iter().all(|load| load.at("event.outcome") == "success"),
        "also around a USB event"
    );
    for (events, action) in [(added, "add"), (removed, "remove")] {
        let devices = events.action("usb");
        assert_eq!(devices.len(), 1);
        devices[0].has(json!({
            "usb.action": action, "usb.device": "usb1", "usb.vendor_id": "1d6b", "usb.product": "Dummy host controller",
            "usb.serial": "dummy_hcd.0", "process.name": "kmod",
        }));
        assert!(devices[0].text("usb.manufacturer").starts_with("Linux"));
    }
}
