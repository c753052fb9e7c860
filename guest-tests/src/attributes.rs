//! A file's times, extended attributes and flags, kernel parameters, raw sockets and chroots.

use std::fs::{self, File};
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{IFlags, XattrFlags, ioctl_setflags, removexattr, setxattr};
use rustix::thread::UnshareFlags;
use serde_json::json;

use crate::support::*;

crate::tests! {
    sharing an agent: [
        times_say_how_far_back_and_whose_file_it_is,
        attributes_and_flags_have_their_paths_and_values_once_on_an_overlay,
        an_open_says_whether_it_empties_the_file,
        a_sysctl_has_its_value,
        raw_sockets_are_the_processes_and_not_the_kernels,
        a_chroot_tells_a_mount_from_a_folder,
    ]
    alone: []
}

fn times_say_how_far_back_and_whose_file_it_is() {
    let (path, then) = (scratch().join("a"), UNIX_EPOCH + Duration::from_millis(978_307_200_500));
    let (events, [maker, other]) = events_of(|| {
        let maker = in_child(|| File::create(&path).unwrap().set_modified(then).unwrap());
        [maker, run(BUSYBOX, &["touch", text(&path)])]
    });
    let set = events.one(maker, "file_times");
    set.has(json!({
        "file.path": path, "file.type": "file", "file.mtime": "2001-01-01T00:00:00.5Z",
        "file.accessed": null, "file.is_own": true, "event.outcome": "success",
    }));
    assert!(set.number("file.backdated") > 20 * 365 * 86_400);
    let touched = events.one(other, "file_times");
    touched.has(json!({ "file.is_own": null, "file.backdated": null }));
    assert_eq!(touched.text("file.accessed")[..19], touched.text("@timestamp")[..19]);
}

fn attributes_and_flags_have_their_paths_and_values_once_on_an_overlay() {
    let folder = scratch();
    shell(&format!(
        "modprobe -d /kernel overlay; cd {}; mkdir lower upper work merged; touch plain lower/a
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work overlay merged",
        text(&folder)
    ));
    let (plain, merged) = (folder.join("plain"), folder.join("merged/a"));
    let (events, pid) = events_of(|| {
        in_child(|| {
            let setuid = [0x0200_0001_u32, 1 << 7, 0, 1 << 7, 0].map(u32::to_le_bytes).concat();
            setxattr(&merged, "security.capability", &setuid, XattrFlags::empty()).unwrap();
            removexattr(&plain, "trusted.absent").unwrap_err();
            let file = File::open(&plain).unwrap();
            [IFlags::IMMUTABLE, IFlags::empty()]
                .into_iter()
                .for_each(|it| ioctl_setflags(&file, it).unwrap());
        })
    });
    let changes = events.of(pid, "file_attribute");
    assert_eq!(changes.column("file.path"), [&merged, &plain, &plain, &plain].map(|it| text(it)));
    assert_eq!(changes.column("event.outcome"), ["success", "failure", "success", "success"]);
    let expected = [
        json!({"operation": "set", "name": "security.capability", "capabilities": ["CAP_SETUID", "CAP_BPF"]}),
        json!({"operation": "remove", "name": "trusted.absent"}),
        json!({"operation": "flags", "added": ["immutable"]}),
        json!({"operation": "flags", "removed": ["immutable"]}),
    ];
    assert_eq!(changes.column("file.attribute"), expected);
    shell(&format!("umount {}/merged", text(&folder)));
}

fn an_open_says_whether_it_empties_the_file() {
    let path = watched_folder().join("a");
    let (events, pid) = events_of(|| {
        in_child(|| {
            (0..2).for_each(|_| drop(File::create(&path).unwrap()));
            File::options().append(true).open(&path).unwrap();
        })
    });
    let opens = events.of(pid, "file_open");
    let flags =
        ["creates", "truncates", "appends"].map(|it| opens.column(&format!("file.open.{it}")));
    assert_eq!(json!(flags), json!([[true, null, null], [true, true, null], [null, null, true]]));
}

fn a_sysctl_has_its_value() {
    const PATH: &str = "/proc/sys/fs/lease-break-time";
    let (events, pid) = events_of(|| {
        in_child(|| {
            fs::write(PATH, "45\n").unwrap();
            fs::write(PATH, "no").unwrap_err();
        })
    });
    let writes = events.of(pid, "sysctl");
    writes[0].has(json!({"file.path": PATH, "sysctl.name": "fs.lease-break-time", "sysctl.value": "45", "event.outcome": "success"}));
    writes[1].has(json!({"sysctl.value": "no", "error.code": "EINVAL"}));
}

fn raw_sockets_are_the_processes_and_not_the_kernels() {
    let sockets = [
        [libc::AF_PACKET, libc::SOCK_DGRAM, 3],
        [libc::AF_INET, libc::SOCK_RAW, 6],
        [libc::AF_INET6, libc::SOCK_RAW, 17],
    ];
    let (events, pid) = events_of(|| {
        in_child(|| {
            unshare(UnshareFlags::NEWNET);
            for [family, kind, protocol] in sockets {
                let protocol = if family == libc::AF_PACKET {
                    (protocol as u16).to_be().into()
                } else {
                    protocol
                };
                // SAFETY: the call takes no pointers.
                ok(unsafe { libc::socket(family, kind, protocol) });
            }
        })
    });
    let expected = sockets.map(
        |[family, kind, protocol]| json!({"family": family, "type": kind, "protocol": protocol}),
    );
    assert_eq!(events.of(pid, "raw_socket").column("socket"), expected);
}

fn a_chroot_tells_a_mount_from_a_folder() {
    let (events, pid) = events_of(|| {
        in_child(|| {
            ["/", "/proc", "/sys"].into_iter().for_each(|it| rustix::process::chroot(it).unwrap())
        })
    });
    let expected = [
        json!({"path": "/", "name": "", "is_mount_point": true, "is_own_root": true}),
        json!({"path": "/proc", "name": "proc", "is_mount_point": true}),
        json!({"path": "/proc/sys", "name": "sys"}),
    ];
    assert_eq!(events.of(pid, "chroot").column("file"), expected);
}
