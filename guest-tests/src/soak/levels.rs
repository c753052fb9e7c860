//! Reads what an agent holds, from outside it.

use std::collections::BTreeMap;
use std::fs;
use std::os::fd::{AsFd, AsRawFd};
use std::path::Path;

use aya::maps::{MapInfo, MapType, loaded_maps};
use aya::programs::{loaded_links, loaded_programs};

use crate::monitoring::series;
use crate::policies::acts::call;
use crate::support::*;

pub const MEMORY: &str = "Anon KiB";
pub const MAP_MEMORY: &str = "Map KiB";
/// The threads that read fanotify. Some stay after a burst, so they have a cap and no level.
pub const READERS: &str = "Readers";
/// Those that `Agent::start` needs for [`of_agent`].
pub const METRICS: [&str; 2] = ["--metrics", "127.0.0.1:0"];

/// By the heading of its column.
pub type Levels = Vec<(&'static str, u64)>;

pub fn of_process(pid: u32) -> Levels {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let names = threads.flat_map(|thread| fs::read_to_string(thread.path().join("comm")));
    let (readers, others): (Vec<_>, Vec<_>) = names.partition(|name| name == "gate-reader\n");
    vec![
        (MEMORY, number_in(&status, "RssAnon:").unwrap()),
        ("Fds", fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as u64),
        ("Threads", others.len() as u64),
        (READERS, readers.len() as u64),
    ]
}

/// It must be the only user of BPF in the guest.
pub fn of_agent(agent: &Agent) -> Levels {
    let descriptors = agent.descriptors();
    let map_bytes: BTreeMap<u64, u64> = descriptors
        .iter()
        .filter_map(|it| number_in(it, "map_id:").zip(number_in(it, "memlock:")))
        .collect();
    let mut levels = of_process(agent.pid());
    levels.extend([
        ("Watches", descriptors.concat().matches("inotify wd:").count() as u64),
        (MAP_MEMORY, map_bytes.values().sum::<u64>() / 1024),
        ("Entries", map_entries()),
        ("Maps", loaded_maps().count() as u64),
        ("Programs", loaded_programs().count() as u64),
        ("Links", loaded_links().count() as u64),
        ("Pins", files_below(Path::new("/sys/fs/bpf"))),
        ("Series", series(agent).len() as u64),
    ]);
    levels
}

/// Of all maps whose keys must be removed. An LRU map has its memory from the start, and only evicts.
pub fn map_entries() -> u64 {
    use MapType::*;
    let has_keys = |map: &MapInfo| matches!(map.map_type(), Ok(Hash | PerCpuHash | LpmTrie));
    loaded_maps().flatten().filter(has_keys).map(|map| entries_of(&map)).sum()
}

fn entries_of(map: &MapInfo) -> u64 {
    const BPF_MAP_GET_NEXT_KEY: u32 = 4;
    // It may have gone since it was listed.
    let Ok(descriptor) = map.fd() else { return 0 };
    let mut key = vec![0_u8; map.key_size() as usize];
    let key = key.as_mut_ptr() as u64;
    let has_next = |&found: &u64| {
        let after = if found == 0 { 0 } else { key };
        let request = [descriptor.as_fd().as_raw_fd() as u64, after, key];
        call!(SYS_bpf, BPF_MAP_GET_NEXT_KEY, request.as_ptr(), size_of_val(&request)).is_ok()
    };
    (0..map.max_entries().into()).take_while(has_next).count() as u64
}

fn files_below(folder: &Path) -> u64 {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.map(|entry| 1 + files_below(&entry.path())).sum()
}

/// How many more processes the agent knows than exist. Each is an exit that it has missed.
pub fn stale_processes(agent: &Agent) -> u64 {
    let is_process = |entry: &fs::DirEntry| text(entry.file_name().as_ref()).parse::<u32>().is_ok();
    let known = agent.settled().number("enrichment.processes");
    known.saturating_sub(fs::read_dir("/proc").unwrap().flatten().filter(is_process).count() as u64)
}
