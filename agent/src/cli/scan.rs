//! `agent scan`, which prints a line for each file that isn't clean, and then a summary.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::thread;
use std::time::{Duration, Instant};

use agent_base::diagnostics::Diagnostic;
use agent_base::messages::{counted, printable};
use agent_base::values::{Interval, Size};
use agent_scan::{
    BatchScanner, Definition, ONLY_EICAR, Options, Quarantine, SignatureCounts, Target, Verdict,
    all_pids, files_under, load, memory_of, program_of,
};
use indicatif::{HumanBytes, ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::exit::{BAD_INPUT, Error, Exit, FAILURE, SUCCESS};
use super::quarantine::{FORMAT_VERSION, QuarantineFlags, add_path, escaped_path, finding_names};

#[derive(clap::Args)]
pub struct Scan {
    /// A YARA or ClamAV file, or a folder of them. Without any, only the EICAR test file is found
    #[arg(long, value_name = "PATH")]
    signatures: Vec<PathBuf>,
    /// Give YARA rules this external variable
    #[arg(long, value_name = "NAME=VALUE")]
    define: Vec<Definition>,
    /// Files, and folders to scan with all that is in them
    #[arg(value_name = "TARGET", required_unless_present_any = ["pid", "processes"])]
    targets: Vec<PathBuf>,
    /// Scan the program that this process runs, even if its file was deleted, and its code that no file backs
    #[arg(long, value_name = "PID", value_delimiter = ',')]
    pid: Vec<u32>,
    /// Scan every process in that way
    #[arg(long, conflicts_with = "pid")]
    processes: bool,
    /// Scan this many files at once [default: one for each core]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(1..=1024))]
    threads: Option<u16>,
    /// Skip larger files [default: no limit]
    #[arg(long, value_name = "SIZE")]
    max_size: Option<Size>,
    /// Give up on a file after this long
    #[arg(long, value_name = "TIME", default_value = "10m")]
    timeout: Interval,
    /// Move what is found into the quarantine
    #[arg(long)]
    quarantine: bool,
    #[command(flatten)]
    store: QuarantineFlags,
    /// Also list clean files and symlinks
    #[arg(long)]
    all: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

impl Scan {
    pub fn run(self) -> Exit {
        let mut out = io::stdout().lock();
        // Listed first, so that the scan's own workers aren't among them.
        let pids = match self.processes {
            true => all_pids("/proc".as_ref()).map_err(Error::Processes)?,
            false => self.pid.clone(),
        };
        let started = Instant::now();
        let options = Options {
            paths: self.signatures.clone(),
            definitions: self.define.clone(),
            max_size: self.max_size.map(|it| it.0),
        };
        let loaded = load(&options, &mut |_| {});
        loaded.diagnostics.iter().for_each(Diagnostic::log);
        let scanner = loaded.scanner.ok_or(Error::Signatures)?;
        let mut summary =
            Summary { counts: loaded.counts, loading: started.elapsed(), ..Summary::default() };
        if summary.counts.is_empty() {
            log::warn!("{ONLY_EICAR}");
        }
        let quarantine = self.quarantine.then(|| Quarantine::at(&self.store.quarantine_dir));
        quarantine.iter().try_for_each(Quarantine::create)?;
        let batch = BatchScanner::new(scanner, quarantine, self.timeout.0);
        let threads = self.threads.and_then(|it| NonZeroUsize::new(it.into()));
        let threads =
            threads.or_else(|| thread::available_parallelism().ok()).unwrap_or(NonZeroUsize::MIN);
        let (started, bar) = (Instant::now(), self.progress_bar(&pids));
        batch.scan_all(self.targets(&pids), threads, |target, verdict| {
            if !bar.is_hidden() {
                bar.set_message(escaped_path(&target.path));
            }
            bar.inc(1);
            let Some(verdict) = verdict else { return Ok(()) };
            summary.count(target, &verdict);
            let is_routine =
                matches!(verdict, Verdict::Clean | Verdict::Skipped { reason: "symlink", .. });
            if is_routine && !self.all {
                return Ok(());
            }
            let line = if self.json { json_line } else { text_line }(target, &verdict);
            bar.suspend(|| writeln!(out, "{line}"))
        })?;
        drop(bar);
        (summary.scanning, summary.bytes) = (started.elapsed(), batch.bytes());
        writeln!(out, "{}", if self.json { summary.json() } else { summary.text() })?;
        Ok(summary.exit_status())
    }

    fn targets(&self, pids: &[u32]) -> impl Iterator<Item = Target> {
        let files =
            self.targets.iter().flat_map(|root| files_under(root, &self.store.quarantine_dir));
        let is_named = !self.processes;
        let of_process =
            move |&pid| [program_of(pid, is_named)].into_iter().chain(memory_of(pid, is_named));
        pids.iter().flat_map(of_process).chain(files)
    }

    /// It is drawn on standard error if that is a terminal. Only then are the files counted first.
    fn progress_bar(&self, pids: &[u32]) -> ProgressBar {
        let style =
            ProgressStyle::with_template("[{bar:30}] {human_pos}/{human_len} {elapsed} {wide_msg}");
        let style = style.unwrap_or_else(|_| ProgressStyle::default_bar()).progress_chars("=> ");
        let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
        if !bar.is_hidden() {
            self.targets(pids).for_each(|_| bar.inc_length(1));
        }
        bar
    }
}

fn text_line(target: &Target, verdict: &Verdict) -> String {
    let process = target.pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default();
    let verdict = match verdict {
        Verdict::Clean => "clean".into(),
        Verdict::Found(findings, None) => format!("FOUND {}", finding_names(findings)),
        Verdict::Found(findings, Some(Ok(id))) => {
            format!("FOUND {}; quarantined as {id}", finding_names(findings))
        }
        Verdict::Found(findings, Some(Err(error))) => {
            format!(
                "FOUND {}; NOT quarantined: {}",
                finding_names(findings),
                printable(&error.to_string())
            )
        }
        Verdict::Skipped { message, .. } => format!("skipped: {}", printable(message)),
    };
    format!("{}{process}: {verdict}", escaped_path(&target.path))
}

fn json_line(target: &Target, verdict: &Verdict) -> String {
    let mut line = json!({ "format_version": FORMAT_VERSION, "type": "file" });
    add_path(&mut line, &target.path);
    if let Some(pid) = target.pid {
        line["pid"] = pid.into();
    }
    match verdict {
        Verdict::Clean => line["result"] = "clean".into(),
        Verdict::Found(findings, quarantined) => {
            line["result"] = "found".into();
            line["findings"] = json!(findings);
            match quarantined {
                Some(Ok(id)) => line["quarantine_id"] = json!(id),
                Some(Err(error)) => line["quarantine_error"] = error.to_string().into(),
                None => {}
            }
        }
        Verdict::Skipped { reason, message, .. } => {
            line["result"] = "skipped".into();
            line["reason"] = json!(reason);
            line["message"] = json!(message);
        }
    }
    line.to_string()
}

#[derive(Default)]
struct Summary {
    counts: SignatureCounts,
    loading: Duration,
    scanning: Duration,
    bytes: u64,
    found: usize,
    clean: usize,
    quarantined: usize,
    skipped: BTreeMap<&'static str, usize>,
    is_incomplete: bool,
    has_failed_to_quarantine: bool,
}

impl Summary {
    fn count(&mut self, target: &Target, verdict: &Verdict) {
        match verdict {
            Verdict::Clean => self.clean += 1,
            Verdict::Found(_, quarantined) => {
                self.found += 1;
                self.quarantined += usize::from(matches!(quarantined, Some(Ok(_))));
                self.has_failed_to_quarantine |= matches!(quarantined, Some(Err(_)));
            }
            Verdict::Skipped { reason, has_content, .. } => {
                *self.skipped.entry(reason).or_default() += 1;
                self.is_incomplete |= *has_content || target.is_named;
            }
        }
    }

    fn exit_status(&self) -> u8 {
        match self {
            // Status 1 would say that the file is out of the way.
            Self { has_failed_to_quarantine: true, .. } => BAD_INPUT,
            Self { found: 1.., .. } => FAILURE,
            Self { is_incomplete: true, .. } => BAD_INPUT,
            _ => SUCCESS,
        }
    }

    fn text(&self) -> String {
        let SignatureCounts { hashes, patterns, yara_rules, allowed, unsupported } = &self.counts;
        let mut text = format!(
            "Signatures:  {hashes} hash, {patterns} pattern, {yara_rules} YARA, {allowed} allowing, and EICAR; loaded in {:.2} s\n",
            self.loading.as_secs_f64()
        );
        if !unsupported.is_empty() {
            text += &format!(
                "Unsupported: {}\n",
                breakdown(unsupported.iter().map(|(kind, &count)| (kind.clone(), count)))
            );
        }
        text += &format!(
            "Scanned:     {}, {}, in {:.2} s\nClean:       {}\nFound:       {}\nSkipped:     {}",
            counted(self.clean + self.found, "file"),
            HumanBytes(self.bytes),
            self.scanning.as_secs_f64(),
            self.clean,
            self.found,
            breakdown(
                self.skipped.iter().map(|(reason, &count)| (reason.replace('_', " "), count))
            ),
        );
        if self.quarantined > 0 {
            text += &format!("\nQuarantined: {}", self.quarantined);
        }
        text
    }

    fn json(&self) -> String {
        let summary = json!({
            "format_version": FORMAT_VERSION,
            "type": "summary",
            "clean": self.clean,
            "found": self.found,
            "quarantined": self.quarantined,
            "skipped": self.skipped,
            "complete": !self.is_incomplete,
            "bytes": self.bytes,
            "load_seconds": self.loading.as_secs_f64(),
            "scan_seconds": self.scanning.as_secs_f64(),
            "signatures": self.counts,
        });
        summary.to_string()
    }
}

/// As in `3 (2 symlink, 1 too large)`.
fn breakdown(counts: impl Iterator<Item = (String, usize)>) -> String {
    let (parts, counts): (Vec<_>, Vec<_>) =
        counts.map(|(kind, count)| (format!("{count} {kind}"), count)).unzip();
    match counts.iter().sum::<usize>() {
        0 => "0".into(),
        total => format!("{total} ({})", parts.join(", ")),
    }
}
