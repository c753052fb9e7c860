//! Finds the code in a process's memory that no file backs.

use serde::{Deserialize, Serialize};

/// The kernel's own code, which is the same in every process.
const KERNELS: [&str; 4] = ["[vdso]", "[vsyscall]", "[uprobes]", "[uprobes-trampoline]"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub start: u64,
    pub size: u64,
    /// Its addresses, and its name if it has one.
    pub label: String,
}

/// The executable regions in the text of `/proc/PID/maps` that are anonymous, or of a memfd or a
/// deleted file. Those of the inode `program` are left out, since it is scanned as a file.
pub fn unbacked_code(maps: &str, program: u64) -> Vec<Region> {
    let region = |line: &str| {
        let mut columns = line.splitn(6, ' ');
        let (addresses, access) = (columns.next()?, columns.next()?);
        let inode: u64 = columns.nth(2)?.parse().ok()?;
        let name = columns.next().unwrap_or_default().trim();
        let is_unbacked = match inode {
            0 => !KERNELS.contains(&name),
            _ => inode != program && (name.ends_with(" (deleted)") || name.starts_with('[')),
        };
        let (start, end) = addresses.split_once('-')?;
        let [start, end] = [start, end].map(|it| u64::from_str_radix(it, 16).ok());
        let label = format!("{addresses} {name}").trim_end().into();
        let region = Region { start: start?, size: end?.checked_sub(start?)?, label };
        (access.contains('x') && is_unbacked).then_some(region)
    };
    maps.lines().filter_map(region).collect()
}

#[cfg(test)]
pub const MAPS: &str = "\
1000-2000 r-xp 00000000 00:01 7      /memfd:program (deleted)
2000-3000 r-xp 00000000 fe:00 8      /usr/lib/libc.so.6
3000-5000 rwxp 00000000 00:00 0
5000-6000 rw-p 00000000 00:00 0      [heap]
6000-7000 r-xp 00001000 00:01 9      /memfd:a library (deleted)
7000-8000 r-xp 00000000 00:00 0      [vdso]
";

#[cfg(test)]
#[test]
fn only_code_without_a_file_is_listed() {
    let regions = unbacked_code(MAPS, 7).into_iter().map(|it| (it.size, it.label));
    let expected = [(0x2000, "3000-5000"), (0x1000, "6000-7000 /memfd:a library (deleted)")];
    assert_eq!(Vec::from_iter(regions), expected.map(|(size, label)| (size, label.into())));
}
