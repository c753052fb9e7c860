pub mod archives;
pub mod databases;
mod large;
mod logical;
mod patterns;
mod quarantining;
mod scanning;
mod yara;

use std::fs;
use std::io::Write;
use std::path::Path;
use std::time::{Duration, Instant};

use md5::{Digest, Md5};

use crate::inspection::inspect;
use crate::signatures::{Builder, Signatures};
use crate::{Finding, Job, Loaded, Options, Outcome, Scan, loader, scanner};

/// Signatures in the test's own process. The binary's tests have the sandbox.
pub struct Scanner(Signatures);

impl Scanner {
    pub fn scan(&self, file: &fs::File, job: Job) -> Scan {
        let run = |job: &Job| inspect(&self.0, file, job);
        scanner::scan_by(run, file, job, None, |_| "alice".into()).unwrap_or_else(Scan::from)
    }

    pub fn outcome(&self, content: &[u8]) -> Outcome {
        self.scan(&file_of(content), job()).outcome
    }
}

pub fn job() -> Job {
    Job::new("/srv/sample".as_ref(), Duration::from_secs(120))
}

pub fn load_from(options: &Options, before_reading: &mut dyn FnMut(&Path)) -> Loaded<Scanner> {
    let mut builder = Builder::default();
    let mut diagnostics =
        loader::read(options, before_reading, &mut |source, file| builder.add(source, file));
    let (signatures, counts, others) = builder.finish();
    diagnostics.append(others);
    let scanner = signatures.filter(|_| diagnostics.errors == 0).map(Scanner);
    Loaded { scanner, counts, diagnostics: diagnostics.sorted() }
}

/// Loads a folder of these files. Diagnostics name them without the folder, and its own come last.
fn load(files: &[(&str, impl AsRef<[u8]>)]) -> Loaded<Scanner> {
    let folder = tempfile::tempdir().unwrap();
    for (name, content) in files {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let path = folder.path().canonicalize().unwrap();
    let definitions = ["level=3", "site=shop"].map(|it| it.parse().unwrap()).into();
    let mut loaded =
        load_from(&Options { paths: vec![path.clone()], definitions, max_size: None }, &mut |_| {});
    for diagnostic in &mut loaded.diagnostics {
        diagnostic.place.file =
            diagnostic.place.file.replace(&format!("{}/", path.display()), "").into();
    }
    loaded.diagnostics.sort_by_key(|it| it.place.file.starts_with('/'));
    loaded
}

pub fn scanner(files: &[(&str, impl AsRef<[u8]>)]) -> Scanner {
    let Loaded { scanner, diagnostics, .. } = load(files);
    scanner.filter(|_| diagnostics.is_empty()).unwrap_or_else(|| panic!("{diagnostics:?}"))
}

pub fn file_of(content: &[u8]) -> fs::File {
    let mut file = fs::File::from(
        rustix::fs::memfd_create("sample", rustix::fs::MemfdFlags::CLOEXEC).unwrap(),
    );
    file.write_all(content).unwrap();
    file
}

pub fn soon() -> Instant {
    Instant::now() + Duration::from_secs(60)
}

/// Each finding's name, and after `@` its member.
fn names(outcome: Outcome) -> Vec<String> {
    let named =
        |it: Finding| it.member.map_or(it.name.clone(), |member| format!("{}@{member}", it.name));
    match outcome {
        Outcome::Clean => Vec::new(),
        Outcome::Found(findings) => findings.into_iter().map(named).collect(),
        Outcome::Skipped(skip) => panic!("{skip}"),
    }
}

fn found(scanner: &Scanner, content: &[u8]) -> Vec<String> {
    names(scanner.outcome(content))
}

pub fn md5(content: &[u8]) -> String {
    const_hex::encode(Md5::digest(content))
}
