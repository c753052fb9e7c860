//! The digests of the programs that dpkg or rpm has installed.

use std::fs;
use std::hash::BuildHasher;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use foldhash::quality::FixedState;

const DPKG_LISTS: &str = "var/lib/dpkg/info";
const DPKG_STATUS: &str = "var/lib/dpkg/status";
const RPM: &str = "/usr/bin/rpm";
const RPM_DATABASES: [&str; 3] = [
    "/var/lib/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/rpmdb.sqlite",
    "/usr/lib/sysimage/rpm/Packages.db",
];
/// Folders below `/usr` with many files that have no extension, and no programs.
const DATA: [&str; 7] = [
    "include/",
    "src/",
    "share/doc/",
    "share/i18n/",
    "share/lintian/",
    "share/terminfo/",
    "share/zoneinfo/",
];

#[derive(Default)]
pub struct Packages {
    /// A hash of each path, and the start of that file's digest. Sorted.
    files: Vec<(u64, u64)>,
    /// dpkg's digests are MD5, and rpm's SHA-256.
    pub has_md5: bool,
}

/// A package may list `/bin/sh` for what is `/usr/bin/sh`.
fn below_usr(path: &[u8]) -> &[u8] {
    let path = path.strip_prefix(b"/").unwrap_or(path);
    path.strip_prefix(b"usr/").unwrap_or(path)
}

fn key_of(path: &[u8]) -> u64 {
    FixedState::default().hash_one(below_usr(path))
}

fn start_of(digest: &str) -> Option<u64> {
    u64::from_str_radix(digest.get(..16)?, 16).ok()
}

/// Most of a system's files are data, and would take megabytes here.
fn may_be_program(path: &str) -> bool {
    let (folder, name) = path.rsplit_once('/').unwrap_or_default();
    let is_data = DATA.iter().any(|it| below_usr(path.as_bytes()).starts_with(it.as_bytes()));
    folder.ends_with("bin") || name.starts_with("ld-") || !(name.contains('.') || is_data)
}

impl Packages {
    /// The files that change with each installation, of the host whose root is there.
    pub fn databases(root: &Path) -> Vec<PathBuf> {
        [root.join(DPKG_STATUS)].into_iter().chain(RPM_DATABASES.map(PathBuf::from)).collect()
    }

    /// Without a database that can be read, no program is known as a package's.
    pub fn read(root: &Path) -> Self {
        let mut packages = Self::default();
        if let Ok(lists) = fs::read_dir(root.join(DPKG_LISTS)) {
            packages.has_md5 = true;
            let paths = lists.flatten().map(|entry| entry.path());
            let sums = paths.filter(|path| path.extension().is_some_and(|it| it == "md5sums"));
            sums.flat_map(fs::read).for_each(|list| packages.add(&list));
        } else if RPM_DATABASES.iter().any(|it| Path::new(it).exists()) {
            let mut rpm = Command::new(RPM);
            rpm.args(["--query", "--all", "--nodigest", "--nosignature"]);
            rpm.arg("--queryformat=[%{FILEDIGESTS}  %{FILENAMES}\\n]").stdin(Stdio::piped());
            rpm.env_clear().output().iter().for_each(|output| packages.add(&output.stdout));
        }
        packages.files.sort_unstable();
        packages.files.shrink_to_fit();
        packages
    }

    /// Adds lines as `md5sum` writes them.
    fn add(&mut self, list: &[u8]) {
        let entry = |line: &str| {
            let (digest, path) = line.split_once("  ").filter(|it| may_be_program(it.1))?;
            Some((key_of(path.as_bytes()), start_of(digest)?))
        };
        self.files.extend(String::from_utf8_lossy(list).lines().filter_map(entry));
    }

    pub fn lists(&self, path: &[u8]) -> bool {
        self.files.binary_search_by_key(&key_of(path), |it| it.0).is_ok()
    }

    /// Whether a package has a file with this hexadecimal digest at this path.
    pub fn has(&self, path: &[u8], digest: &str) -> bool {
        start_of(digest).is_some_and(|it| self.files.binary_search(&(key_of(path), it)).is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_program_is_a_packages_only_with_its_content_at_its_path() {
        let (root, digest) = (tempfile::tempdir().unwrap(), "900150983cd24fb0d6963f7d28e17f72");
        let lists = root.path().join(DPKG_LISTS);
        fs::create_dir_all(&lists).unwrap();
        let files = [
            "bin/sh",
            "usr/bin/python3.11",
            "usr/lib/openssh/sftp-server",
            "usr/share/doc/a/copyright",
        ];
        fs::write(lists.join("a.md5sums"), files.map(|it| format!("{digest}  {it}\n")).concat())
            .unwrap();
        let packages = Packages::read(root.path());
        assert_eq!((packages.files.len(), packages.has_md5), (3, true));
        assert!(
            packages.has(b"/usr/bin/sh", digest) && packages.has(b"/usr/bin/python3.11", digest)
        );
        assert!(
            !packages.has(b"/tmp/sh", digest) && !packages.has(b"/usr/bin/sh", &"0".repeat(32))
        );
    }
}
