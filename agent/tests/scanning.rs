//! `agent scan` and `agent quarantine` as a user runs them, on harmless files that the tests make.
//! The comparisons with `yara` and `clamscan` are reported as ignored if the tool is missing.

#[path = "scanning/peers.rs"]
mod peers;
#[path = "scanning/sandbox.rs"]
mod sandbox;

use std::fs::{self, File};
use std::io::Read;
use std::os::unix::fs::symlink;
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};

use libtest_mimic::{Arguments, Trial};
use rustix::pty::{self, OpenptFlags};
use serde_json::{Value, json};

const AGENT: &str = env!("CARGO_BIN_EXE_agent");
const WORD: &str = "Test.Word:0:*:776f7264\n";

struct Ran {
    status: i32,
    out: String,
    errors: String,
}

impl Ran {
    fn lines(&self) -> Vec<Value> {
        self.out.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }
}

fn run(mut command: Command, folder: &Path, args: &str) -> Ran {
    let output = command.args(args.split(' ')).current_dir(folder).output().unwrap();
    let [out, errors] = [output.stdout, output.stderr].map(|it| String::from_utf8(it).unwrap());
    Ran { status: output.status.code().unwrap_or(-1), out, errors }
}

fn agent(folder: &Path, args: &str) -> Ran {
    run(Command::new(AGENT), folder, args)
}

fn write(folder: &Path, name: &str, content: impl AsRef<[u8]>) {
    let path = folder.join(name);
    fs::create_dir_all(path.parent().unwrap()).and_then(|()| fs::write(path, content)).unwrap();
}

fn the_status_tells_clean_from_found_from_failed(folder: &Path) {
    write(folder, "a.ndb", WORD);
    write(folder, "bad.ndb", "\nbad");
    write(folder, "files/clean", "harmless");
    write(folder, "files/deep/a\nb", "a word");
    symlink("files/deep", folder.join("link")).unwrap();
    for (args, status, expected) in [
        ("files/clean", 0, "Clean:       1"),
        ("files", 1, "\"files/deep/a\\nb\": FOUND Test.Word\n"),
        ("link", 1, "Found:       1"),
        ("missing", 2, "missing: skipped: cannot read it: no such file"),
        ("missing files", 1, "Skipped:     1 (1 unreadable)"),
        ("--max-size 5 files", 2, "files/clean: skipped: 8 bytes is over the limit of 5"),
        ("--signatures bad.ndb files", 2, "bad.ndb:2: too few fields"),
        ("--define level files", 2, "expected NAME=VALUE"),
        ("--signatures none.yar files", 2, "none.yar: cannot read it"),
    ] {
        let ran = agent(folder, &format!("scan --signatures a.ndb {args}"));
        let text = ran.out + &ran.errors;
        assert!(ran.status == status && text.contains(expected), "{args}: {}: {text}", ran.status);
    }
}

fn special_files_are_reported_and_block_nothing(folder: &Path) {
    write(folder, "files/plain", "harmless");
    rustix::fs::mkfifoat(rustix::fs::CWD, folder.join("files/fifo"), 0o600.into()).unwrap();
    let _socket = UnixListener::bind(folder.join("files/socket")).unwrap();
    symlink(".", folder.join("files/loop")).unwrap();
    let ran = agent(folder, "scan --json --all files");
    let results = Vec::from_iter(
        ran.lines().iter().map(|it| json!([it["path"], it["result"], it["reason"]])),
    );
    let expected = json!([
        ["files/fifo", "skipped", "not_regular"],
        ["files/loop", "skipped", "symlink"],
        ["files/plain", "clean", null],
        ["files/socket", "skipped", "not_regular"],
    ]);
    assert_eq!((ran.status, json!(results[..4])), (0, expected));
    assert_eq!(ran.lines()[4]["skipped"], json!({ "not_regular": 2, "symlink": 1 }));
    assert_eq!(agent(folder, "scan files/fifo").status, 2);
    symlink("files/fifo", folder.join("fifo.hdb")).unwrap();
    assert!(
        agent(folder, "scan --signatures fifo.hdb files").errors.contains("not a regular file")
    );
}

fn a_running_program_is_found_after_its_file_is_gone(folder: &Path) {
    // Another process writes it, since a child of another test could inherit our descriptor.
    assert_eq!(run(Command::new("cp"), folder, "/bin/cat program").status, 0);
    write(folder, "a.ndb", "Test.Elf:6:0:7f454c46");
    let mut child =
        Command::new(folder.join("program")).arg0("cat").stdin(Stdio::piped()).spawn().unwrap();
    let scan = format!(
        "scan --json --signatures a.ndb --quarantine --quarantine-dir store --pid {}",
        child.id()
    );
    let (first, second) = (agent(folder, &scan), agent(folder, &scan));
    drop(child.stdin.take());
    child.wait().unwrap();
    assert!(first.lines()[0]["quarantine_id"].is_string() && !folder.join("program").exists());
    let line = &second.lines()[0];
    assert_eq!((second.status, &line["pid"]), (1, &json!(child.id())));
    assert_eq!(line["findings"], json!([{ "name": "Test.Elf", "engine": "pattern" }]));
    assert!(line["path"].as_str().unwrap().ends_with(" (deleted)"));
}

fn archives_of_the_usual_tools_are_opened(folder: &Path) {
    let text = "a word, ".repeat(50);
    write(folder, "a.ndb", format!("Test.Text:0:*:{}", const_hex::encode(&text)));
    write(folder, "package/usr/a\x1b", text);
    write(folder, "package/DEBIAN/control", "Package: a\nVersion: 1\nArchitecture: all\n");
    let script = "mkdir files && tar -cJf files/a.txz package/usr && chmod -R 755 package \
        && dpkg-deb -Zxz -b package files/b.deb && head -c 60 files/a.txz > files/cut.xz";
    let made = Command::new("sh").args(["-c", script]).current_dir(folder).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let lines = agent(folder, "scan --json --signatures a.ndb files").lines();
    let members = [0, 1].map(|at| lines[at]["findings"][0]["member"].as_str());
    assert_eq!(members, [Some("package/usr/a\x1b"), Some("data.tar.xz > ./usr/a\x1b")]);
    assert_eq!(
        (&lines[2]["reason"], &lines[3]["complete"]),
        (&json!("not_fully_scanned"), &json!(false))
    );
    let ran = agent(folder, "scan --signatures a.ndb files/a.txz");
    assert!(
        ran.out.contains("Test.Text in package/usr/a") && !ran.out.contains('\x1b'),
        "{}",
        ran.out
    );
    assert_eq!(agent(folder, "scan files/cut.xz").status, 2);
}

fn code_in_memory_is_found(folder: &Path) {
    write(folder, "a.ndb", WORD);
    let script = "import ctypes, mmap, sys\n\
        ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1))  # Any process may trace this one.\n\
        code = mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 7); code.write(b'a word')\n\
        print(flush=True); sys.stdin.read()";
    let mut python = Command::new("/usr/bin/python3");
    let mut child =
        python.args(["-c", script]).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    child.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
    let ran = agent(
        folder,
        &format!(
            "scan --json --signatures a.ndb --quarantine --quarantine-dir q --max-size 1 --pid {}",
            child.id()
        ),
    );
    let maps = fs::read_to_string(format!("/proc/{}/maps", child.id())).unwrap();
    drop(child.stdin.take());
    child.wait().unwrap();
    let line = &ran.lines()[1];
    assert_eq!((ran.status, &line["path"]), (1, &json!(format!("/proc/{}/mem", child.id()))));
    let region = line["findings"][0]["member"].as_str().unwrap();
    assert!(
        maps.contains(&format!("{region} rwxp")) && line["quarantine_error"].is_null(),
        "{line}"
    );
}

fn threads_change_nothing_but_the_speed(folder: &Path) {
    write(folder, "a.yar", "rule sized { condition: filesize % step == 0 }");
    (1..200).for_each(|size| write(folder, &format!("files/{size}"), "x".repeat(size)));
    let [one, many] = [1, 8].map(|threads| {
        let mut lines = agent(
            folder,
            &format!(
                "scan --json --all --signatures a.yar --define step=50 --threads {threads} files"
            ),
        )
        .lines();
        assert_eq!(lines.pop().unwrap()["found"], 3);
        lines
    });
    assert_eq!(one, many);
}

fn a_find_is_quarantined_listed_and_restored(folder: &Path) {
    write(folder, "a.ndb", WORD);
    write(folder, "files/bad", "a word");
    let with_store = |args: &str| agent(folder, &format!("{args} --quarantine-dir files/store"));
    let ran = with_store("scan --json --signatures a.ndb --quarantine files");
    let id = ran.lines()[0]["quarantine_id"].as_str().unwrap().to_owned();
    assert_eq!((ran.status, &ran.lines()[1]["reason"]), (1, &json!("quarantine")));
    assert!(!folder.join("files/bad").exists());
    let listed: Value = serde_json::from_str(&with_store("quarantine list --json").out).unwrap();
    let entry = &listed["entries"][0];
    assert_eq!(
        json!([entry["id"], entry["path"], entry["size"]]),
        json!([id, folder.join("files/bad"), 6])
    );
    assert!(with_store("quarantine list").out.contains("files/bad  Test.Word"));
    let restore = format!("quarantine restore {id}");
    assert_eq!([with_store(&restore).status, with_store(&restore).status], [0, 2]);
    assert_eq!(fs::read(folder.join("files/bad")).unwrap(), b"a word");
    assert_eq!(with_store("quarantine list").out, "The quarantine is empty\n");
}

fn only_a_terminal_gets_a_progress_bar(folder: &Path) {
    write(folder, "a.ndb", WORD);
    write(folder, "files/one", "a word");
    let args = "scan --signatures a.ndb files";
    assert_eq!(agent(folder, args).errors, "");
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let terminal = pty::openpt(flags).unwrap();
    pty::unlockpt(&terminal).unwrap();
    let mut command = Command::new(AGENT);
    command
        .env("TERM", "xterm")
        .env_remove("NO_COLOR")
        .stderr(pty::ioctl_tiocgptpeer(&terminal, flags).unwrap());
    assert_eq!(run(command, folder, args).status, 1);
    let mut drawn = String::new();
    // A terminal ends with an error, once its other side is closed.
    File::from(terminal).read_to_string(&mut drawn).unwrap_err();
    assert!(drawn.contains("] 1/1 "), "{drawn:?}");
}

fn eicar_is_built_in_but_not_in_the_binary(folder: &Path) {
    let backwards = br"*H+H$!ELIF-TSET-SURIVITNA-DRADNATS-RACIE$}7)CC7)^P(45XZP\4[PA@%P!O5X";
    let text = Vec::from_iter(backwards.iter().rev().copied());
    write(folder, "sample", &text);
    let ran = agent(folder, "scan sample");
    assert!(ran.status == 1 && ran.out.starts_with("sample: FOUND EICAR-Test-File\n"));
    let mut grep = Command::new("grep");
    grep.args(["-c", "-F", str::from_utf8(&text).unwrap(), AGENT]).env("LC_ALL", "C");
    assert_eq!(grep.output().unwrap().stdout, b"0\n");
}

fn main() {
    macro_rules! trial {
        ($test:path) => {
            Trial::test(stringify!($test), || {
                let folder = tempfile::tempdir()?;
                $test(&folder.path().canonicalize()?);
                Ok(())
            })
        };
    }
    let is_missing = |name| peers::tool(name).is_none();
    let trials = vec![
        trial!(the_status_tells_clean_from_found_from_failed),
        trial!(special_files_are_reported_and_block_nothing),
        trial!(a_running_program_is_found_after_its_file_is_gone),
        trial!(a_find_is_quarantined_listed_and_restored),
        trial!(only_a_terminal_gets_a_progress_bar),
        trial!(eicar_is_built_in_but_not_in_the_binary),
        trial!(archives_of_the_usual_tools_are_opened),
        trial!(code_in_memory_is_found),
        trial!(threads_change_nothing_but_the_speed),
        trial!(sandbox::a_worker_is_confined_and_costs_only_its_own_file),
        trial!(peers::findings_agree_with_yara).with_ignored_flag(is_missing("yara")),
        trial!(peers::findings_agree_with_clamscan)
            .with_ignored_flag(is_missing("clamscan") || is_missing("sigtool")),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit();
}
