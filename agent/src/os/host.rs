//! Names the host in events.

use std::fs;

use agent_base::clock::{self, Offsets};
use agent_event::Host;

pub fn describe() -> Host {
    // Without /proc, the moment of the boot tells boots apart as well.
    let boot_second = || format!("{:08x}", Offsets::now().boot / clock::SECOND_NS as i64);
    Host {
        name: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boot_id: fs::read_to_string("/proc/sys/kernel/random/boot_id").map_or_else(
            |_| boot_second(),
            |id| id.chars().filter(char::is_ascii_hexdigit).collect(),
        ),
        agent_version: None,
    }
}
