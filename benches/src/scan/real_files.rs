//! `agent scan` beside `yara` and `clamscan`, on this machine's /usr.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use walkdir::WalkDir;

use super::generated::{self, RULES};
use super::on_demand::YARA;
use crate::report::{Spread, Table, Unit, whole};
use crate::run::Run;

/// Without `--full`, about this much is taken, evenly from all of /usr.
const SAMPLE_BYTES: u64 = 192 << 20;
/// A larger file would leave the other cores idle at the end of so small a sample.
const MAX_FILE_BYTES: u64 = 16 << 20;
/// `yara` has no variables that follow the file, so both get them empty.
const VARIABLES: [&str; 5] = ["filename=", "filepath=", "extension=", "filetype=", "owner="];

fn files_under(root: &Path) -> impl Iterator<Item = (walkdir::DirEntry, u64)> {
    let entries = WalkDir::new(root).sort_by_file_name().into_iter().flatten();
    entries
        .filter(|it| it.file_type().is_file())
        .filter_map(|it| it.metadata().ok().map(|size| (it, size.len())))
}

/// Copies files into `files`, and returns their number and their bytes.
fn sample(run: &Run) -> Result<(usize, u64)> {
    let all = Vec::from_iter(
        files_under("/usr".as_ref()).filter(|it| run.plan.full || it.1 <= MAX_FILE_BYTES),
    );
    let step = if run.plan.full {
        1
    } else {
        all.iter().map(|it| it.1).sum::<u64>().div_ceil(SAMPLE_BYTES)
    };
    fs::create_dir(run.folder.join("files"))?;
    let chosen = all.iter().step_by(step.max(1) as usize).enumerate();
    let copied = chosen.filter_map(|(number, it)| {
        fs::copy(it.0.path(), run.folder.join(format!("files/{number}"))).ok()
    });
    Ok(copied.fold((0, 0), |(count, bytes), size| (count + 1, bytes + size)))
}

fn yara(run: &Run) -> Result<Command> {
    let mut yara = run.tool(YARA)?;
    yara.args(["--no-warnings", "--threads=1"]).args(VARIABLES.map(|it| format!("--define={it}")));
    Ok(yara)
}

/// Fills `rules` with the files that `yara` takes by themselves. Returns its arguments for them.
fn rules(run: &Run) -> Result<Vec<String>> {
    fs::create_dir(run.folder.join("rules"))?;
    let Some(given) = &run.plan.signatures else {
        generated::write_rules(&run.folder.join("rules/0.yar"), RULES)?;
        return Ok(vec!["rules/0.yar".into()]);
    };
    let is_yara = |path: &Path| path.extension().is_some_and(|it| it == "yar" || it == "yara");
    let mut arguments = Vec::new();
    for (number, (entry, _)) in files_under(given).filter(|it| is_yara(it.0.path())).enumerate() {
        let name = format!("rules/{number}.yar");
        fs::copy(entry.path(), run.folder.join(&name))?;
        match yara(run)?.args([&name, "empty"]).current_dir(&run.folder).output()?.status.success()
        {
            true => arguments.push(format!("n{number}:{name}")),
            false => fs::remove_file(run.folder.join(name))?,
        }
    }
    ensure!(!arguments.is_empty(), "yara takes no file of {}", given.display());
    Ok(arguments)
}

/// Returns the milliseconds that it took, and what it printed.
fn time(run: &Run, mut command: Command, target: &str) -> Result<(f64, String)> {
    let (started, name) = (Instant::now(), command.get_program().to_owned());
    let output = command.arg(target).current_dir(&run.folder).stderr(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot start {}", name.display()))?;
    ensure!(output.status.code().is_some(), "{} crashed", name.display());
    Ok((started.elapsed().as_secs_f64() * 1e3, String::from_utf8_lossy(&output.stdout).into()))
}

fn agent(run: &Run, threads: usize) -> Command {
    let mut agent = Command::new(&run.agent);
    agent.args(["scan", "--json", "--signatures=rules", &format!("--threads={threads}")]);
    agent.args(VARIABLES.map(|it| format!("--define={it}")));
    agent
}

/// The milliseconds of yara, of the agent with one thread, and of the agent with `cores`.
fn round(run: &Run, rules: &[String], cores: usize, target: &str) -> Result<[f64; 3]> {
    let mut peer = yara(run)?;
    peer.args(rules);
    let ((theirs, found), (one, ours)) =
        (time(run, peer, target)?, time(run, agent(run, 1), target)?);
    let lines: Vec<Value> = ours.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    ensure!(lines.last().is_some_and(|it| it["type"] == "summary"), "the agent refused the rules");
    let ours = BTreeSet::from_iter(
        lines.iter().filter(|it| it["result"] == "found").filter_map(|it| it["path"].as_str()),
    );
    let missed =
        found.lines().find(|line| line.split_once(' ').is_some_and(|it| !ours.contains(it.1)));
    ensure!(missed.is_none(), "only yara reported {missed:?}, so the run doesn't count");
    Ok([theirs, one, time(run, agent(run, cores), target)?.0])
}

/// Removes the files of rules that it refuses, since one would stop it. Returns how many are left,
/// and its milliseconds for loading them and for scanning.
fn clamscan(run: &Run) -> Result<(usize, [f64; 2])> {
    let command = |rules: &Path| {
        let mut clamscan = run.tool("usr/bin/clamscan")?;
        clamscan.args(["--infected", "--recursive", "--database"]).arg(rules);
        anyhow::Ok(clamscan)
    };
    let took = |rules: &Path, target| {
        let (milliseconds, output) = time(run, command(rules)?, target)?;
        anyhow::Ok(
            (output.contains("Known viruses: ") && !output.contains("Known viruses: 0"))
                .then_some(milliseconds),
        )
    };
    let (folder, mut accepted) = (run.folder.join("rules"), 0);
    for (entry, _) in Vec::from_iter(files_under(&folder)) {
        match command(entry.path())?.arg(run.folder.join("empty")).output()?.status.success() {
            true => accepted += 1,
            false => fs::remove_file(entry.path())?,
        }
    }
    // A figure that isn't a number is left empty.
    let [loading, all] =
        [took(&folder, "empty")?, took(&folder, "files")?].map(|it| it.unwrap_or(f64::NAN));
    Ok((accepted, [loading, all - loading]))
}

pub fn measure(run: &Run) -> Result<Table> {
    fs::write(run.folder.join("empty"), "")?;
    let ((count, bytes), rules) = (sample(run)?, rules(run)?);
    let cores = std::thread::available_parallelism()?.get();
    let rounds = run.rounds(|| {
        let (loading, all) =
            (round(run, &rules, cores, "empty")?, round(run, &rules, cores, "files")?);
        Ok([loading, [0, 1, 2].map(|side| all[side] - loading[side])])
    })?;
    let (accepted, clamscan) = clamscan(run)?;
    let caption = format!(
        "Elapsed time on {} files of {} MiB from /usr, with {}. The agent also unpacks archives. clamscan has one round, and only what it can run of the {accepted} files of rules that it takes.",
        whole(count as f64),
        whole((bytes >> 20) as f64),
        run.plan.signatures.as_ref().map_or(format!("{RULES} generated rules"), |_| format!(
            "{} files of rules",
            rules.len()
        )),
    );
    let on_all = format!("agent, {cores} threads");
    let headings = ["Step", "yara", "clamscan", "agent", &on_all, "Times yara", "Times one thread"];
    let mut table = Table::new("Scans of /usr", caption, headings);
    for (step, name) in ["Loading the rules", "Scanning"].into_iter().enumerate() {
        let took = |side: usize| Unit::Milliseconds.of(Spread::of(&rounds, |it| it[step][side]));
        let ratio = |side: usize, budget: f64| {
            let spread = Spread::of(&rounds, |it| it[step][side] / it[step][side - 1]);
            Unit::Times.of(spread).within((step == 1 && cores > side - 1).then_some(budget))
        };
        let peer = Unit::Milliseconds.of(clamscan[step]);
        table.push(
            name,
            [took(0), peer, took(1).ours(), took(2).ours(), ratio(1, 0.5), ratio(2, 1.0 / 1.7)],
        );
    }
    ["files", "rules"].iter().try_for_each(|it| fs::remove_dir_all(run.folder.join(it)))?;
    Ok(table)
}
