//! `no-drift`, in a root that is an overlay, as a container's is.

use std::fs::{self, File};
use std::io::Result;
use std::os::fd::AsRawFd;

use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::json;

use super::acts::*;
use super::case::{Case, check};
use crate::support::*;

crate::tests! {
    sharing an agent: []
    alone: [
        only_code_of_the_image_runs,
    ]
}

fn only_code_of_the_image_runs() {
    shell("modprobe -d /kernel overlay");
    check(&cases());
}

fn overlay(lower: &str, target: &str) -> Result<()> {
    let [upper, work] = ["upper", "work"].map(|it| format!("{target}.{it}"));
    [target, &upper, &work].into_iter().try_for_each(fs::create_dir_all)?;
    let options = c_path(&format!("lowerdir={lower},upperdir={upper},workdir={work}"));
    done(rustix::mount::mount(
        "none",
        target,
        "overlay",
        rustix::mount::MountFlags::empty(),
        &*options,
    ))
}

/// Enters a container whose image has `/tiny`. It has a tmpfs, and a volume that is an overlay.
fn contain() {
    fs::create_dir_all("/srv/image/tmp").and(fs::copy("/opt/bin/tiny", "/srv/image/tiny")).unwrap();
    overlay("/srv/image", "/srv/root").and(overlay("/srv/image", "/srv/other")).unwrap();
    fs::create_dir("/srv/root/volume").and(bind_mount("/srv/other", "/srv/root/volume")).unwrap();
    cover("/srv/root/tmp");
    std::os::unix::fs::chroot("/srv/root").and(std::env::set_current_dir("/")).unwrap();
}

fn run_copy(path: &str) -> Result<()> {
    fs::copy("/tiny", path)?;
    execute(path, &[])
}

/// Maps the file as code, at once or after it is mapped.
fn map_code(file: File, is_later: bool) -> Result<()> {
    let code = libc::PROT_READ | libc::PROT_EXEC;
    let first = if is_later { libc::PROT_READ } else { code };
    let address = call!(SYS_mmap, 0, 4096, first, libc::MAP_PRIVATE, file.as_raw_fd(), 0)?;
    if is_later { done(call!(SYS_mprotect, address, 4096, code)) } else { Ok(()) }
}

fn in_memory() -> File {
    let mut file = File::from(memfd_create("tiny", MemfdFlags::empty()).unwrap());
    std::io::copy(&mut File::open("/tiny").unwrap(), &mut file).unwrap();
    file
}

pub fn cases() -> Vec<Case> {
    let mut case = Case::new("no-drift", "privileged: true\nno-drift: true")
        .spares_after(contain, |()| execute("/tiny", &[]))
        .refuses_after(contain, |()| run_copy("/new"))
        .saying(json!({"event.action": "exec", "violation.access": "exec"}))
        .refuses_after(contain, |()| run_copy("/tmp/new"))
        .refuses_after(contain, |()| execute("/volume/tiny", &[]))
        .refuses_after(contain, |()| write("/tiny").and_then(|()| execute("/tiny", &[])))
        .refuses_after(contain, |()| {
            let (file, empty, args) = (in_memory(), c"".as_ptr(), [c"tiny".as_ptr().addr(), 0]);
            done(call!(
                SYS_execveat,
                file.as_raw_fd(),
                empty,
                args.as_ptr(),
                0,
                libc::AT_EMPTY_PATH
            ))
        })
        .refuses(|| overlay("/srv/mnt", "/srv/own"));
    for is_later in [false, true] {
        case = case
            .spares_after(contain, move |()| map_code(File::open("/tiny")?, is_later))
            .refuses_after(contain, move |()| {
                fs::copy("/tiny", "/new")?;
                map_code(File::open("/new")?, is_later)
            })
            .saying(json!({"event.action": "file_map"}))
            .refuses_after(contain, move |()| map_code(File::open("/volume/tiny")?, is_later))
            .refuses_after(contain, move |()| map_code(in_memory(), is_later));
    }
    vec![case]
}
