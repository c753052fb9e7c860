//! The policy suite, after vArmor's benchmark.

mod applications;
mod gimp;
pub mod loads;
pub mod operations;
mod protection;

use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};

/// One of the ten rules forbids reading it.
const CANARY: &str = "/proc/partitions";

/// Those of vArmor's own benchmark.
pub const TEN_RULES: &str = "builtin: [disable-cap-privileged, disallow-umount, disallow-access-procfs-root, \
    mitigate-disk-device-number-leak, mitigate-sa-leak, mitigate-overlayfs-leak, mitigate-host-ip-leak, \
    disallow-metadata-service, cgroups-lxcfs-escape-mitigation, runc-override-mitigation]\n";

pub fn expect(canary: impl AsRef<Path>, is_denied: bool) -> Result<()> {
    let error = File::open(&canary).err().and_then(|error| error.raw_os_error());
    ensure!(
        error == is_denied.then_some(libc::EPERM),
        "opening {} was {}denied, so the run doesn't count",
        canary.as_ref().display(),
        if is_denied { "not " } else { "" }
    );
    Ok(())
}
