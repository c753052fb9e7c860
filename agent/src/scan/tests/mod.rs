pub mod databases;
mod patterns;
mod quarantining;
mod scanning;

use std::fs;
use std::io::Write;
use std::time::{Duration, Instant};

use md5::{Digest, Md5};

use super::load::Loaded;
use super::{Options, Outcome, Scanner, load_visiting};
use crate::lookup::hexadecimal;

const MAX_SIZE: u64 = 1 << 20;

/// Loads a folder of these files. Remarks name them without the folder.
fn load(files: &[(&str, impl AsRef<[u8]>)]) -> Loaded {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let path = folder.path().canonicalize().unwrap();
    let mut loaded =
        load_visiting(&Options { paths: vec![path.clone()], max_size: MAX_SIZE }, &mut |_| {});
    for remark in &mut loaded.remarks {
        remark.place.file = remark.place.file.replace(&format!("{}/", path.display()), "").into();
    }
    loaded
}

fn scanner(files: &[(&str, impl AsRef<[u8]>)]) -> Scanner {
    let Loaded { scanner, remarks, .. } = load(files);
    scanner.unwrap_or_else(|| panic!("{remarks:?}"))
}

fn file_of(content: &[u8]) -> fs::File {
    let mut file = fs::File::from(
        rustix::fs::memfd_create("sample", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
    );
    file.write_all(content).unwrap();
    file
}

pub fn soon() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

fn found(scanner: &Scanner, content: &[u8]) -> Vec<String> {
    match scanner.scan(&file_of(content), soon()) {
        Outcome::Clean => Vec::new(),
        Outcome::Found(findings) => findings.into_iter().map(|finding| finding.name).collect(),
        Outcome::Skipped(skip) => panic!("{skip}"),
    }
}

pub fn md5(content: &[u8]) -> String {
    hexadecimal(&Md5::digest(content))
}
