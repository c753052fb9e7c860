//! Our findings against those of `yara` and `clamscan`, on generated files.

use std::collections::BTreeSet;
use std::env;
use std::path::Path;
use std::process::Command;

use md5::{Digest, Md5};
use sha1::Sha1;
use sha2::Sha256;

use crate::{agent, run, write};

const FILES: usize = 240;
const WORDS: [&[u8]; 16] = [
    b"alpha",
    b"beta",
    b"gamma",
    b"ALPHA",
    b"alpXa",
    b"a\0l\0p\0h\0a\0",
    b"`mqi`",
    b"YWxwaGE=",
    b" ",
    b"\n",
    b"\r\n",
    b".",
    b"7",
    b"\x01",
    b"\xff\xfe\x80",
    b"--",
];

/// Files and the names found in them.
type Findings = BTreeSet<(String, String)>;

/// The tool that `cargo xtask test` unpacked, or else an installed one.
pub fn tool(name: &str) -> Option<Command> {
    let unpacked = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/guest/scanners/usr");
    let installed = env::var_os("PATH").unwrap_or_default();
    let mut folders = [unpacked.join("bin")].into_iter().chain(env::split_paths(&installed));
    let mut command = Command::new(folders.find(|it| it.join(name).exists())?.join(name));
    command.env("LD_LIBRARY_PATH", unpacked.join(format!("lib/{}-linux-gnu", env::consts::ARCH)));
    Some(command)
}

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % limit
    }

    fn words(&mut self, count: usize) -> Vec<u8> {
        let mut word = || {
            let choices = [3, WORDS.len()][self.below(3).min(1)];
            WORDS[self.below(choices)]
        };
        (0..count).flat_map(|_| word()).copied().collect()
    }
}

/// Zeros, but for these little-endian numbers at these offsets.
fn header(size: usize, fields: &[(usize, u32)]) -> Vec<u8> {
    let mut bytes = vec![0; size];
    for (at, value) in fields {
        bytes[*at..at + 4].copy_from_slice(&value.to_le_bytes());
    }
    bytes
}

/// Headers for two sections of 512 bytes at 512 and 1024, with the entry point at 517.
fn executable(is_elf: bool) -> Vec<u8> {
    #[rustfmt::skip]
    let elf = [
        (0, 0x464c457f), (4, 0x010102), (16, 0x3e0002), (20, 1), (24, 0x400205), (32, 64), (40, 128),
        (52, 0x380040), (56, 0x400001), (60, 3),
        (64, 1), (68, 5), (80, 0x400000), (96, 1536), (104, 1536),
        (196, 1), (216, 512), (224, 512), (260, 1), (280, 1024), (288, 512),
    ];
    #[rustfmt::skip]
    let pe = [
        (0, 0x5a4d), (60, 64), (64, 0x4550), (68, 0x02014c), (84, 0x010200e0), (88, 0x10b), (104, 0x1005),
        (116, 0x400000), (120, 0x1000), (124, 512), (144, 0x3000), (148, 512), (156, 3), (180, 16),
        (320, 512), (324, 0x1000), (328, 512), (332, 512), (360, 512), (364, 0x2000), (368, 512), (372, 1024),
    ];
    header(512, if is_elf { &elf } else { &pe })
}

/// Words: as binary data, as text, or in the sections of an ELF or a PE file.
fn make_files(folder: &Path) -> Vec<Vec<u8>> {
    let mut dice = Dice(1);
    let mut make = |index: usize| {
        let mut content = Vec::new();
        if index.is_multiple_of(6) {
            content = [dice.words(6), vec![0; 6], dice.words(6)].concat();
        } else if index.is_multiple_of(3) {
            content = dice.words(14);
            content.retain(|&byte| byte >= b'\t');
        } else {
            content.extend(executable(index % 3 == 1));
            for end in [1024, 1536] {
                content.extend(dice.words(6));
                content.resize(end, 0);
            }
        }
        write(folder, &format!("files/{index}"), &content);
        content
    };
    (0..FILES).map(&mut make).collect()
}

fn assert_agreement(folder: &Path, signatures: &str, theirs: &Findings, names: &[&str]) {
    let ran = agent(folder, &format!("scan --json --signatures {signatures} files"));
    assert_eq!(ran.status, 1, "{}", ran.errors);
    let mut ours = Findings::new();
    for line in ran.lines() {
        for finding in line["findings"].as_array().into_iter().flatten() {
            ours.insert(
                [&line["path"], &finding["name"]].map(|it| it.as_str().unwrap().to_owned()).into(),
            );
        }
    }
    let only = |one: &Findings, other| Vec::from_iter(one.difference(other).take(20).cloned());
    assert!(
        ours == *theirs,
        "only ours: {:?}\nonly theirs: {:?}",
        only(&ours, theirs),
        only(theirs, &ours)
    );
    // Agreement on a signature that finds nothing, or everything, would show little.
    for name in names {
        let count = ours.iter().filter(|(_, found)| found == name).count();
        assert!((1..FILES).contains(&count), "{name} is in {count} files");
    }
}

pub fn findings_agree_with_yara(folder: &Path) {
    let files = make_files(folder);
    write(folder, "files/many", format!("head{}tail", "beta".repeat(1500)));
    let by_hash =
        format!("hash.md5(0, filesize) == \"{}\"", const_hex::encode(Md5::digest(&files[3])));
    let rules = [
        ("plain", r#"$a = "alphabeta""#, "$a"),
        ("any_case", r#"$a = "AlphaAlpha" nocase"#, "$a"),
        ("wide_text", r#"$a = "alpha" wide"#, "$a"),
        ("whole_word", r#"$a = "beta" fullword"#, "$a"),
        ("xored", r#"$a = "alpha" xor(1-9)"#, "$a"),
        ("encoded", r#"$a = "alpha" base64"#, "$a"),
        ("jumps", "$a = { 61 6c 70 ?8 61 [1-6] ( 62 65 | 67 61 6d ) }", "$a"),
        ("far", "$a = { 68 65 61 64 [10-] 74 61 69 6c }", "$a"),
        ("expression", r"$a = /gam+a[\s.7]{1,3}(al|be)/", "$a"),
        ("counted", r#"$a = "beta""#, "#a == 3 and !a[1] == 4"),
        ("many", r#"$a = "beta""#, "#a == 1500"),
        (
            "placed",
            r#"$a = "gamma" $b = "beta""#,
            "$a at 0 or $b in (512..520) or @a[2] == @b[1] + 4",
        ),
        ("some", r#"$a = "--" $b = "ALPHA" $c = "alpXa""#, "2 of them and not hidden"),
        ("sized", "", "filesize < 40 or uint16(0) == 0x5a4d"),
        ("of_elf", r#"$a = "beta""#, "elf.number_of_sections == 3 and $a at elf.entry_point"),
        ("of_pe", r#"$a = "beta""#, "pe.number_of_sections == 2 and $a at pe.entry_point"),
        ("dense", "", "math.entropy(0, filesize) > 3.5"),
        ("hashed", "", &by_hash),
    ];
    let mut text =
        ["elf", "pe", "math", "hash"].map(|module| format!("import \"{module}\"\n")).concat();
    text += "private rule hidden { strings: $a = \"\\r\\n\" condition: $a }\n";
    text += "global private rule gate { condition: uint8(0) != 0x20 }\n";
    for (name, strings, condition) in rules {
        let heading = if strings.is_empty() { "" } else { "strings:" };
        text += &format!("rule {name} {{ {heading} {strings} condition: {condition} }}\n");
    }
    write(folder, "rules.yar", text);
    let ran = run(tool("yara").unwrap(), folder, "--no-warnings --threads=1 rules.yar files");
    assert_eq!(ran.status, 0, "{}", ran.errors);
    let theirs = ran.out.lines().flat_map(|line| line.split_once(' '));
    let theirs = theirs.map(|(name, path)| (path.into(), name.into())).collect();
    assert_agreement(folder, "rules.yar", &theirs, &rules.map(|(name, ..)| name));
}

pub fn findings_agree_with_clamscan(folder: &Path) {
    let files = make_files(folder);
    // A, B and G stand for the three words. clamscan 1.4 can crash on a negated edge, so none is here.
    let patterns = [
        ("Plain", "0:*:<A><B>"),
        ("AnyByte", "0:*:616c70??61<G>"),
        ("Nibbles", "0:*:<B>6?6c70?861"),
        ("Star", "0:*:<A><A>*<G>"),
        ("Exact", "0:*:<A>{4}<G>"),
        ("Long", "0:*:<A>{507}<G>"),
        ("AtMost", "0:*:<G>{-3}<B>"),
        ("AtLeast", "0:*:<G>{9-}<G>"),
        ("Between", "0:*:<B>{2-6}<A>{1-9}<G>"),
        ("Before", "0:*:37[1-6]<B>"),
        ("After", "0:*:<B>[2-5]2e"),
        ("Choice", "0:*:<A>(20|2e|37)<B>"),
        ("Uneven", "0:*:<B>(2d2d|<G>|0a)<A>"),
        ("NoneOf", "0:*:<G>!(61|62|00|67)"),
        ("Boundary", "0:*:(B)<B>(B)"),
        ("LineStart", "0:*:(L)<G>"),
        ("LineEnd", "0:*:<G>(L)"),
        ("Word", "0:*:(W)<A>(W)"),
        ("Start", "0:0:<A>"),
        ("Window", "0:4,2:<B>"),
        ("End", "0:EOF-5:<G>"),
        ("EndWindow", "0:EOF-9,3:<B>"),
        ("Elf", "6:*:<B><B>"),
        ("ElfEntry", "6:EP+0:<B>"),
        ("ElfBefore", "6:EP-5,1:<G>"),
        ("ElfSection", "6:S1+4:<A>"),
        ("ElfLast", "6:SL+0:<G>"),
        ("ElfWithin", "6:SE2:<A><G>"),
        ("Pe", "1:*:<B><B>"),
        ("PeEntry", "1:EP+0,4:<B>"),
        ("PeSection", "1:S0+4:<A>"),
        ("PeLast", "1:SL+0:<G>"),
        ("PeWithin", "1:SE0:<A><G>"),
        ("Text", "7:*:<A><A>"),
        ("TextSpace", "7:*:6120<B>"),
        ("TextStart", "7:0,1:<B>"),
        ("Levels", "0:*:<G><G>:51:255"),
    ];
    let mut ndb = patterns.map(|(name, rest)| format!("{name}:{rest}\n")).concat();
    ndb += "Retired:0:*:<A>:1:50\nNoisy:0:*:<B>\n";
    let logical = [
        ("All", "Target:0;0&1&2;<A><A>;<B>;<G>"),
        ("Chained", "Target:0;0&1|2;<A><A>;<B><B>;<G><G>"),
        ("Absent", "Target:0;0&1=0;<A>;<G>"),
        ("Twice", "Target:0;0=2;<B>"),
        ("Few", "Target:0;0<2&1;<A>;<B>"),
        ("Sum", "Target:0;(0|1|2)>7;<A>;<B>;<G>"),
        ("Distinct", "Target:0;(0|1|2)>1,2;<A><A>;<B><B>;<G><G>"),
        ("EachCounted", "Target:0;(0&1)>4;<A>;<B>"),
        ("AnyCase", "Target:1;0;<A><A>::i"),
        ("Wide", "Target:0;0;616c706861::w"),
        ("WideOrNot", "Target:6;0>2;<A>::wa"),
        ("Whole", "Target:0;0;<G>::f"),
        ("Offsets", "Target:1;0|1;EP+0:<B>;SL+0:<G>"),
        ("Sized", "FileSize:20-60,Target:0;0;<G>"),
        ("Shaped", "EntryPoint:517-517,NumberOfSections:2-2,Target:1;0;<G><A>"),
        ("Normalised", "Target:7;0&1;<A><A>;<B>"),
        ("Regex", "Target:0;1;<G>;0/GAM+A[ .7-]{1,2}(al|be)/i"),
        ("RegexCounted", "Target:0;1>1;<B>;0/a(beta|gamma)/g"),
        ("RegexPlaced", "Target:0;1;<A>;4:0/[ag]\\w{3}a/"),
    ];
    let mut ldb = logical.map(|(name, rest)| format!("{name};Engine:81-255,{rest}\n")).concat();
    for (short, word) in ["<A>", "<B>", "<G>"].into_iter().zip(WORDS) {
        [&mut ndb, &mut ldb]
            .into_iter()
            .for_each(|it| *it = it.replace(short, &const_hex::encode(word)));
    }
    let section = |file: usize, start: usize| &files[file][start..start + 512];
    write(
        folder,
        "db/test.mdb",
        format!("512:{}:Section\n", const_hex::encode(Md5::digest(section(2, 512)))),
    );
    write(
        folder,
        "db/test.msb",
        format!("*:{}:Section256:73\n", const_hex::encode(Sha256::digest(section(5, 1024)))),
    );
    write(folder, "db/test.ldb", ldb);
    let line = |digest: &[u8], file: &[u8], name| {
        format!("{}:{}:{name}\n", const_hex::encode(digest), file.len())
    };
    let sha1 = line(&Sha1::digest(&files[1]), &files[1], "Sha1");
    let any_size = format!("{}:*:AnySize:73\n", const_hex::encode(Sha256::digest(&files[3])));
    let allowed = files[10..30].iter().map(|file| line(&Md5::digest(file), file, "Allowed"));
    write(folder, "db/test.ndb", ndb);
    write(folder, "db/test.hdb", line(&Md5::digest(&files[0]), &files[0], "Md5"));
    write(
        folder,
        "db/test.hsb",
        sha1 + &line(&Sha256::digest(&files[2]), &files[2], "Sha256") + &any_size,
    );
    write(folder, "db/test.fp", allowed.collect::<String>());
    write(folder, "db/test.ign2", "Noisy\n");
    write(folder, "db/COPYING", "None\n");

    let ran = run(tool("clamscan").unwrap(), folder, "--no-summary --allmatch --database=db files");
    assert_eq!(ran.status, 1, "{}", ran.errors);
    let theirs =
        ran.out.lines().flat_map(|line| line.strip_suffix(".UNOFFICIAL FOUND")?.split_once(": "));
    let theirs = theirs
        .map(|(path, name)| (path[path.rfind("files/").unwrap()..].into(), name.into()))
        .collect();
    let digests = ["Md5", "Sha1", "Sha256", "AnySize", "Section", "Section256"];
    let names = Vec::from_iter(patterns.iter().chain(&logical).map(|it| it.0).chain(digests));
    assert_agreement(folder, "db", &theirs, &names);

    let mut sigtool = tool("sigtool").unwrap();
    sigtool.env("SIGNDUSER", "test");
    let ran =
        run(sigtool, &folder.join("db"), "--unsigned --datadir=. --cvd-version=1 --build=test.cud");
    assert_eq!(ran.status, 0, "{}", ran.errors);
    assert_agreement(folder, "db/test.cud", &theirs, &names);
}
