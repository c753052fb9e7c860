//! The signing commands, on files and keys made here, and against the kernel's `sign-file`, OpenSSL
//! and objcopy. A test whose tool is missing is reported as ignored.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt, chown, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use libtest_mimic::{Arguments, Trial};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

const SIGN: &str = "agent sign --key a.key --cert a.crt";
const CONTENT: &[u8] = b"some content";

/// From the kernel headers that `cargo xtask setup --guests` unpacks.
fn sign_file() -> Option<PathBuf> {
    let inside = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
    inside(Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/guest"))
        .flat_map(|package| inside(package.path().join("usr/lib")))
        .map(|kbuild| kbuild.path().join("scripts/sign-file"))
        .find(|path| path.exists())
}

fn program(name: &str) -> PathBuf {
    match name {
        "agent" => env!("CARGO_BIN_EXE_agent").into(),
        "sign-file" => sign_file().unwrap_or_else(|| name.into()),
        _ => name.into(),
    }
}

/// Holds the keys `a` and `b`, and the unsigned `file`.
struct Folder(tempfile::TempDir);

impl Folder {
    fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.run("agent keygen --key a.key --cert a.crt --name a");
        folder.run("agent keygen --key b.key --cert b.crt --name b");
        folder.write("file", CONTENT);
        folder
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn write(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), bytes).unwrap();
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    #[track_caller]
    fn expect(&self, line: &str, code: i32, parts: &[&str]) {
        let mut words = line.split_whitespace();
        let mut command = Command::new(program(words.next().unwrap()));
        let output = command.args(words).current_dir(&self.0).output().unwrap();
        let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
        assert_eq!(output.status.code(), Some(code), "{line}: {text}");
        assert!(parts.iter().all(|part| text.contains(part)), "{line}: no {parts:?} in {text}");
    }

    #[track_caller]
    fn run(&self, line: &str) {
        self.expect(line, 0, &[]);
    }

    /// The content and the CMS.
    fn split(&self, name: &str) -> (Vec<u8>, Vec<u8>) {
        let file = self.read(name);
        let rest = file.strip_suffix(b"~Module signature appended~\n").unwrap();
        let (rest, [.., a, b, c, d]) = rest.split_last_chunk::<12>().unwrap();
        let length = u32::from_be_bytes([*a, *b, *c, *d]) as usize;
        let (content, cms) = rest.split_at(rest.len() - length);
        (content.into(), cms.into())
    }

    fn openssl_key(&self, name: &str, kind: &str) {
        let files = format!("-keyout {name}.key -out {name}.crt -subj /O=Tests/CN={name}");
        self.run(&format!("openssl req -x509 -nodes -newkey {kind} {files}"));
    }
}

fn a_signed_program_runs_and_a_changed_one_is_refused(it: &Folder) {
    it.run("cp /bin/echo echo");
    it.expect("agent verify --trust a.crt echo", 1, &["echo: not trusted: no signature"]);
    it.expect(&format!("{SIGN} echo"), 0, &["echo: signed by CN=a"]);
    it.expect("env ./echo hello", 0, &["hello"]);
    it.expect("agent verify --trust b.crt --trust a.crt echo", 0, &["trusted: signed by CN=a"]);
    it.expect("agent verify --trust b.crt echo", 1, &["signer is unknown", "from CN=a"]);
    it.expect("agent verify --trust a.crt file echo", 1, &["file: not", "echo: trusted"]);
    it.expect("agent verify --trust a.crt gone file", 2, &["gone: cannot read", "file: not"]);
    File::options().write(true).open(it.path("echo")).unwrap().write_at(b"x", 9).unwrap();
    it.expect("agent verify --trust a.crt echo", 1, &["doesn't match its signature by CN=a"]);
}

fn signing_replaces_the_file_and_its_signature_and_keeps_the_rest(it: &Folder) {
    let path = it.path("file");
    if rustix::process::geteuid().is_root() {
        chown(&path, Some(12), Some(34)).unwrap();
    }
    // Not every file system has them.
    let has_attribute = setxattr(&path, "user.note", b"kept", XattrFlags::empty()).is_ok();
    fs::set_permissions(&path, Permissions::from_mode(0o4550)).unwrap();
    symlink("file", it.path("link")).unwrap();
    fs::hard_link(&path, it.path("twin")).unwrap();
    let state = || fs::metadata(&path).map(|it| (it.mode(), it.uid(), it.gid())).unwrap();
    let before = state();

    it.expect("agent sign --key b.key --cert b.crt file", 0, &["file: its other hard links"]);
    it.run(&format!("{SIGN} link"));
    it.run("agent verify --trust a.crt file");
    assert_eq!((it.split("file").0, it.read("twin")), (CONTENT.into(), CONTENT.into()));
    assert_eq!(state(), before);
    let mut value = [0; 4];
    assert_eq!(
        getxattr(&path, "user.note", &mut value).is_ok() && value == *b"kept",
        has_attribute
    );
    assert!(it.path("link").is_symlink());
    assert_eq!(fs::read_dir(&it.0).unwrap().count(), 7, "a temporary file was left");

    it.write("script", "#!/bin/sh\necho ran\nexit\n");
    it.expect(&format!("{SIGN} script"), 0, &["warning: script: an interpreter may read"]);
    it.expect("sh script", 0, &["ran"]);
}

/// In the kernel's encoding, with an entry that lets `user` read.
fn acl(user: u32) -> Vec<u8> {
    let entries = [(1, 6, !0), (2, 4, user), (4, 4, !0), (16, 4, !0), (32, 0, !0)];
    let words = entries.into_iter().flat_map(|(tag, rights, id)| [tag | (rights << 16), id]);
    [2].into_iter().chain(words).flat_map(u32::to_le_bytes).collect()
}

/// Version 2, with CAP_NET_BIND_SERVICE permitted.
fn capability() -> Vec<u8> {
    [2 << 24, 1 << 10, 0, 0, 0].map(u32::to_le_bytes).concat()
}

fn keeps_acls_and_capabilities_and_inherits_none(it: &Folder) {
    let attributes = [("system.posix_acl_access", acl(12)), ("security.capability", capability())];
    it.write("plain", CONTENT);
    for (name, value) in &attributes {
        setxattr(it.path("file"), *name, value, XattrFlags::empty()).unwrap();
    }
    setxattr(it.0.path(), "system.posix_acl_default", &acl(34), XattrFlags::empty()).unwrap();
    it.run(&format!("{SIGN} file plain"));
    for (name, value) in attributes {
        let mut buffer = [0; 64];
        let length = getxattr(it.path("file"), name, &mut buffer).unwrap();
        assert_eq!(buffer[..length], value, "{name}");
        assert_eq!(getxattr(it.path("plain"), name, &mut buffer), Err(Errno::NODATA));
    }
}

/// It takes root, and a file system that has both.
fn can_set_acls_and_capabilities() -> bool {
    let file = tempfile::NamedTempFile::new().unwrap();
    let set = |name, value: &[u8]| setxattr(file.path(), name, value, XattrFlags::empty()).is_ok();
    set("system.posix_acl_access", &acl(12)) && set("security.capability", &capability())
}

fn a_manifest_trusts_exactly_what_it_lists(it: &Folder) {
    it.write("tree/deep/one", "1");
    it.write("tree/.empty", "");
    symlink("../file", it.path("tree/link")).unwrap();
    it.run("mkfifo tree/fifo");
    for _ in 0..2 {
        it.expect("agent manifest --key a.key --cert a.crt -o tree/m tree", 0, &["2 files"]);
    }
    it.run("cp tree/deep/one copy");
    let verify = "agent verify --trust tree/m --trust a.crt";
    it.expect(&format!("{verify} copy tree/.empty"), 0, &["listed in tree/m, signed by CN=a"]);
    it.expect(&format!("{verify} file"), 1, &["no manifest lists it"]);
    it.run("agent sign --key b.key --cert b.crt copy");
    it.expect(&format!("{verify} copy"), 1, &["signer is unknown"]);

    it.expect("agent verify --trust tree/m --trust b.crt file", 2, &["tree/m: the manifest isn't"]);
    it.write("tree/m", it.split("tree/m").0);
    it.expect(&format!("{verify} file"), 2, &["tree/m: the manifest isn't trusted: no signature"]);
    it.write("tree/m", "agent-manifest 1\nnonsense\n");
    it.run(&format!("{SIGN} tree/m"));
    it.expect(&format!("{verify} file"), 2, &["tree/m:2: expected a SHA-256"]);
    it.expect("agent manifest --key a.key --cert a.crt -o file tree", 2, &["file: it exists"]);
}

fn revoking_overrides_signatures_and_manifests(it: &Folder) {
    for name in ["by-a", "by-b", "listed", "also-listed"] {
        it.write(name, name);
    }
    it.run("mkdir trust");
    it.run("cp a.crt b.crt b.key trust");
    it.run(&format!("{SIGN} by-a file"));
    it.run("agent sign --key b.key --cert b.crt by-b");
    it.run("agent manifest --key a.key --cert a.crt -o trust/m listed also-listed");
    let verify = |files, code, parts: &[&str]| {
        it.expect(&format!("agent verify --trust trust {files}"), code, parts);
    };
    verify("by-a by-b file listed", 0, &["warning: trust/b.key: it holds a private key"]);

    it.expect("agent revoke --list trust/r file listed", 0, &["0 keys and 2 digests"]);
    it.run("agent sign --key b.key --cert b.crt file");
    verify("file", 1, &["its digest is revoked"]);
    verify("listed", 1, &["its digest is revoked"]);
    verify("by-a also-listed", 0, &[]);

    it.expect("agent revoke --list trust/r --cert a.crt listed", 0, &["1 key and 2 digests"]);
    verify("by-a", 1, &["the key of CN=a is revoked"]);
    verify("also-listed", 1, &["warning: trust/m: its signer's key is revoked"]);
    verify("by-b", 0, &[]);

    it.write("trust/r", [it.read("trust/r"), b"file 12\n".into()].concat());
    verify("by-b", 2, &["trust/r:5: expected `key` or `file`"]);
}

fn bad_input_is_named_and_changes_nothing(it: &Folder) {
    let key = it.read("a.key");
    assert_eq!(fs::metadata(it.path("a.key")).unwrap().mode() & 0o777, 0o600);
    it.write("cut.crt", &it.read("a.crt")[..100]);
    it.write("broken", b"x~Module signature appended~\n");
    it.run("mkfifo fifo");
    for (line, message) in [
        ("keygen --key a.key --cert new.crt", "a.key: it exists already"),
        ("keygen --key new --cert new", "new: it exists already"),
        ("keygen --cert gone/new.crt", "gone/new.crt: cannot write it: its folder doesn't exist"),
        (
            "sign --key a.key --cert b.crt file",
            "b.crt: it isn't the certificate of the key in a.key",
        ),
        ("sign --key a.crt --cert a.crt file", "a.crt: it holds no private key"),
        ("sign --key a.key --cert a.crt fifo", "fifo: not a regular file"),
        ("sign --key a.key --cert a.crt broken", "broken: malformed signature"),
        ("manifest --key a.key --cert a.crt -o new gone", "gone: cannot read it"),
        ("revoke --list a.key file", "a.key: the first line isn't `agent-revocations 1`"),
        ("verify file", "--trust"),
        ("verify --trust a.key file", "a.key: it holds a private key and no certificate"),
        ("verify --trust cut.crt file", "cut.crt:1: this PEM block is cut short"),
        ("verify --trust file --trust gone file", "file: not a certificate"),
        ("verify --trust file --trust gone file", "gone: cannot read it"),
        ("verify --trust fifo file", "fifo: not a regular file"),
        ("verify --trust a.crt fifo", "fifo: not a regular file"),
    ] {
        it.expect(&format!("agent {line}"), 2, &[message]);
    }
    it.expect("agent verify --trust a.crt broken", 1, &["broken: not trusted: malformed"]);
    assert_eq!((it.read("a.key"), it.read("file")), (key, CONTENT.into()));
    assert_eq!(fs::read_dir(&it.0).unwrap().count(), 8);
}

fn a_134_mb_file_is_signed_and_verified_in_16_mb(it: &Folder) {
    File::create(it.path("big")).unwrap().set_len(134_147_808).unwrap();
    let limited = format!("prlimit --data={} ./agent", 16 << 20);
    symlink(program("agent"), it.path("agent")).unwrap();
    it.run(&format!("{limited} sign --key a.key --cert a.crt big"));
    it.expect(&format!("{limited} verify --trust a.crt big"), 0, &["big: trusted"]);
}

fn openssl_verifies_our_signatures_and_certificates(it: &Folder) {
    it.run("agent keygen --algorithm rsa-2048 --key r.key --cert r.crt");
    for name in ["a", "r"] {
        it.run(&format!("openssl verify -check_ss_sig -CAfile {name}.crt {name}.crt"));
        it.run(&format!("openssl pkey -check -noout -in {name}.key"));
        it.run(&format!("agent sign --key {name}.key --cert {name}.crt file"));
        it.write("cms", it.split("file").1);
        let verify = "openssl cms -verify -binary -inform DER -in cms -content content";
        for (content, code) in [(CONTENT, 0), (b"other content", 4)] {
            it.write("content", content);
            it.expect(&format!("{verify} -certfile {name}.crt -CAfile {name}.crt"), code, &[]);
        }
    }
}

fn openssl_keys_work_in_each_form_or_are_refused_clearly(it: &Folder) {
    it.openssl_key("r", "rsa:2048");
    it.openssl_key("e", "ec -pkeyopt ec_paramgen_curve:P-256");
    for name in ["r", "e"] {
        it.run(&format!("openssl pkey -traditional -in {name}.key -out old.key"));
        it.run(&format!("openssl x509 -in {name}.crt -outform DER -out der.crt"));
        it.run("agent sign --key old.key --cert der.crt file");
        it.run(&format!("agent verify --trust {name}.crt file"));
    }
    it.run("openssl req -x509 -key e.key -subj /CN=renamed -out renamed.crt");
    it.run("agent revoke --list revoked --cert renamed.crt");
    it.expect("agent verify --trust e.crt --trust revoked file", 1, &["is revoked"]);
    for form in ["", "-traditional"] {
        it.run(&format!("openssl pkey {form} -in e.key -aes128 -passout pass:test -out x.key"));
        it.expect("agent sign --key x.key --cert e.crt file", 2, &["x.key: the key is encrypted"]);
    }
    for kind in ["rsa:1024", "ed25519", "ec -pkeyopt ec_paramgen_curve:P-384"] {
        it.openssl_key("x", kind);
        it.expect("agent sign --key x.key --cert x.crt file", 2, &["x.key: ", "unsupported"]);
        it.expect("agent verify --trust x.crt file", 2, &["x.crt: ", "unsupported"]);
    }
}

fn we_verify_what_sign_file_signed(it: &Folder) {
    it.openssl_key("r", "rsa:2048");
    // With more primes it is made sooner.
    it.openssl_key("big", "rsa:4096 -pkeyopt rsa_keygen_primes:4");
    for name in ["a", "r", "big"] {
        for options in ["sha256", "sha384", "sha512", "-k sha256"] {
            it.run(&format!("sign-file {options} {name}.key {name}.crt file signed"));
            it.run(&format!("agent verify --trust {name}.crt signed"));
            it.write("signed", [b"S", &it.read("signed")[1..]].concat());
            it.expect(&format!("agent verify --trust {name}.crt signed"), 1, &["doesn't match"]);
        }
    }
    it.run("sign-file sha1 r.key r.crt file signed");
    it.expect("agent verify --trust r.crt signed", 1, &["isn't SHA-256"]);

    // RSA is deterministic, so ours is the very file that the kernel's tool writes.
    it.run("sign-file sha256 a.key a.crt signed");
    it.run("agent sign --key r.key --cert r.crt signed");
    it.run("sign-file sha256 r.key r.crt file");
    assert_eq!(it.read("signed"), it.read("file"));
}

fn a_text_sig_section_verifies_on_request(it: &Folder) {
    it.openssl_key("r", "rsa:2048");
    it.run("objcopy -O binary --only-section=.text /bin/echo text");
    let sign = "openssl cms -sign -binary -nocerts -noattr -md sha256 -outform DER";
    it.run(&format!("{sign} -signer r.crt -inkey r.key -in text -out cms"));
    it.run("objcopy --add-section .text_sig=cms /bin/echo echo");
    it.expect("agent verify --trust r.crt echo", 1, &["no signature"]);
    it.expect("agent verify --accept-text-sig --trust r.crt echo", 0, &["only its .text"]);

    it.run("agent revoke --list revoked echo");
    it.write("echo", [it.read("echo"), b"more".into()].concat());
    let verify = "agent verify --accept-text-sig --trust r.crt --trust revoked echo";
    it.expect(verify, 1, &["its digest is revoked"]);
}

macro_rules! trials {
    ($($test:ident $(needs $($tool:literal)+)?,)*) => {
        vec![$(trial(stringify!($test), $test, &[$($($tool),+)?])),*]
    };
}

fn trial(name: &str, test: fn(&Folder), tools: &[&str]) -> Trial {
    // 127 is the loader's status for a missing library.
    let works = |tool: &&str| {
        let output = Command::new(program(tool)).arg("--help").output();
        output.is_ok_and(|it| it.status.code() != Some(127))
    };
    let run = move || {
        test(&Folder::new());
        Ok(())
    };
    Trial::test(name, run).with_ignored_flag(!tools.iter().all(works))
}

fn main() {
    let mut trials = trials![
        a_signed_program_runs_and_a_changed_one_is_refused,
        signing_replaces_the_file_and_its_signature_and_keeps_the_rest,
        a_manifest_trusts_exactly_what_it_lists,
        revoking_overrides_signatures_and_manifests,
        bad_input_is_named_and_changes_nothing,
        a_134_mb_file_is_signed_and_verified_in_16_mb needs "prlimit",
        openssl_verifies_our_signatures_and_certificates needs "openssl",
        openssl_keys_work_in_each_form_or_are_refused_clearly needs "openssl",
        we_verify_what_sign_file_signed needs "openssl" "sign-file",
        a_text_sig_section_verifies_on_request needs "openssl" "objcopy",
    ];
    let name = "keeps_acls_and_capabilities_and_inherits_none";
    let attributes = trial(name, keeps_acls_and_capabilities_and_inherits_none, &[]);
    trials.push(attributes.with_ignored_flag(!can_set_acls_and_capabilities()));
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
