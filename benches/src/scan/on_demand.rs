//! `agent scan` against `yara`, and the cost of loading hashes. Neither needs root.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;
use std::{io, mem};

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::generated::{self, Dice, RULES};
use crate::report::{Spread, Table, Unit, whole};
use crate::run::Run;

const MIB: f64 = (1 << 20) as f64;
pub(super) const YARA: &str = "usr/bin/yara";
const FEW_RULES: usize = 10;

struct Files {
    name: &'static str,
    count: usize,
    /// In turn.
    sizes: &'static [usize],
}

const FILES: [Files; 2] = [
    Files { name: "large", count: 200, sizes: &[4 << 10, 64 << 10, 512 << 10, 1 << 20, 2 << 20] },
    Files { name: "small", count: 10_000, sizes: &[256, 2 << 10, 8 << 10] },
];

/// The row's name, the file's, its hashes, and the bytes of each.
const DATABASES: [(&str, &str, usize, usize); 3] = [
    ("One MD5", "one.hdb", 1, 16),
    ("A million MD5", "md5.hdb", 1_000_000, 16),
    ("A million SHA-256", "sha256.hsb", 1_000_000, 32),
];

/// Files, each with a rule that matched it.
type Findings = BTreeSet<(String, String)>;

/// Of a whole process.
#[derive(Clone, Copy)]
struct Usage {
    cpu_milliseconds: f64,
    peak_bytes: f64,
}

/// Runs a scanner in that folder, and returns what it printed.
fn usage_of(command: &mut Command, folder: &Path) -> Result<(String, Usage)> {
    let (output, name) = (folder.join("output"), command.get_program().to_owned());
    let child = command.current_dir(folder).stdout(File::create(&output)?).spawn();
    let pid = child.with_context(|| format!("cannot start {}", name.display()))?.id();
    let mut status = 0;
    // SAFETY: the struct is all integers, and `wait4` only writes to it and to `status`.
    let (reaped, usage) = unsafe {
        let mut usage: libc::rusage = mem::zeroed();
        (libc::wait4(pid as _, &raw mut status, 0, &raw mut usage), usage)
    };
    ensure!(reaped > 0, io::Error::last_os_error());
    // The agent's 1 is for a find.
    let has_scanned = libc::WIFEXITED(status) && libc::WEXITSTATUS(status) <= 1;
    ensure!(has_scanned, "{} failed", name.display());
    let milliseconds = |time: libc::timeval| time.tv_sec as f64 * 1e3 + time.tv_usec as f64 / 1e3;
    let usage = Usage {
        cpu_milliseconds: milliseconds(usage.ru_utime) + milliseconds(usage.ru_stime),
        peak_bytes: usage.ru_maxrss as f64 * 1024.0,
    };
    Ok((fs::read_to_string(output)?, usage))
}

fn scan(run: &Run, args: [&str; 2]) -> Result<(Findings, Usage)> {
    let mut agent = Command::new(&run.agent);
    let (output, usage) = usage_of(
        agent.args(["scan", "--json", "--threads=1", "--signatures"]).args(args),
        &run.folder,
    )?;
    let lines: Vec<Value> = output.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(lines.last().is_some_and(|it| it["complete"] == true), "the agent skipped a file");
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let findings = lines.iter().flat_map(|line| {
        let findings = line["findings"].as_array().into_iter().flatten();
        findings.map(|finding| (text(&line["path"]), text(&finding["name"])))
    });
    Ok((findings.collect(), usage))
}

/// Half are text, and every seventh ends with a match. Returns those, and the bytes of all.
fn write_files(folder: &Path, files: &Files) -> Result<(Findings, usize)> {
    fs::create_dir(folder.join(files.name))?;
    let (mut planted, mut bytes, mut dice) = (Findings::new(), 0, Dice(u64::MAX / 3));
    for number in 0..files.count {
        let (path, size) =
            (format!("{}/{number}", files.name), files.sizes[number % files.sizes.len()]);
        let mut content = if number % 2 == 0 { dice.text(size).into() } else { dice.bytes(size) };
        if number % 7 == 0 {
            content.extend(&generated::rule(number % FEW_RULES).1[number % 4]);
            planted.insert((path.clone(), format!("r{}", number % FEW_RULES)));
        }
        bytes += content.len();
        fs::write(folder.join(path), content)?;
    }
    Ok((planted, bytes))
}

fn compare(run: &Run, files: &Files, table: &mut Table) -> Result<()> {
    let folder = run.folder.as_path();
    let (planted, bytes) = write_files(folder, files)?;
    for rules in [FEW_RULES, RULES] {
        generated::write_rules(&folder.join("rules.yar"), rules)?;
        let args = ["rules.yar", files.name];
        let rounds = run.rounds(|| {
            let mut yara = run.tool(YARA)?;
            let (output, peer) = usage_of(yara.args(["--no-warnings", "--threads=1"]).args(args), folder)?;
            let lines = output.lines().filter_map(|line| line.split_once(' '));
            let theirs: Findings = lines.map(|(rule, path)| (path.into(), rule.into())).collect();
            let (ours, own) = scan(run, args)?;
            ensure!(
                ours == theirs && planted.is_subset(&ours),
                "of {} planted matches, yara reported {} and the agent {}, or others, so the run doesn't count",
                planted.len(),
                theirs.len(),
                ours.len(),
            );
            Ok([peer, own].map(|usage| usage.cpu_milliseconds))
        })?;
        let [peer, own] =
            [0, 1].map(|side| Unit::Milliseconds.of(Spread::of(&rounds, |it| it[side])));
        let ratio = Unit::Times.of(Spread::of(&rounds, |[peer, own]| own / peer)).within(1.0);
        let [count, size, rules] =
            [files.count as f64, bytes as f64 / MIB, rules as f64].map(whole);
        table
            .push(format!("{count} files of {size} MiB, {rules} rules"), [peer, own.ours(), ratio]);
    }
    Ok(fs::remove_dir_all(folder.join(files.name))?)
}

fn loading(run: &Run) -> Result<Table> {
    let caption = "CPU time and peak memory of `agent scan` on one tiny file.";
    let mut table = Table::new("Loading hashes", caption, ["Hashes", "CPU", "Memory"]);
    fs::write(run.folder.join("harmless"), "harmless")?;
    for (name, file, count, digest_bytes) in DATABASES {
        generated::write_hashes(&run.folder.join(file), count, digest_bytes)?;
        let rounds = run.rounds(|| Ok(scan(run, [file, "harmless"])?.1))?;
        let time = Unit::Milliseconds.of(Spread::of(&rounds, |usage| usage.cpu_milliseconds));
        let memory = Unit::Mebibytes.of(Spread::of(&rounds, |usage| usage.peak_bytes / MIB));
        table.push(name, [time.ours(), memory.ours()]);
        fs::remove_file(run.folder.join(file))?;
    }
    Ok(table)
}

pub fn measure(run: &Run) -> Result<Vec<Table>> {
    let version = usage_of(run.tool(YARA)?.arg("--version"), &run.folder)?.0;
    // It comes first, since a child's peak memory is never below ours.
    let loading = loading(run)?;
    let caption =
        format!("CPU time, with the loading of rules. yara {} has one thread.", version.trim());
    let mut scans =
        Table::new("Scans", caption, ["Files", "yara", "agent", "Times yara"]).with_bars(0..2);
    FILES.iter().try_for_each(|files| compare(run, files, &mut scans))?;
    Ok(vec![scans, super::real_files::measure(run)?, loading])
}
