//! `agent quarantine`, and the flag and the formatting that `agent scan` shares with it.

use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use agent_base::escape::terminal_word;
use agent_base::messages::printable;
use agent_base::table::Table;
use agent_scan::{DEFAULT_QUARANTINE, Finding, Quarantine, QuarantineRecord};
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use super::exit::{BAD_INPUT, Exit, SUCCESS};

/// Of the JSON that `agent scan` and `agent quarantine` print.
pub const FORMAT_VERSION: u32 = 1;

#[derive(clap::Args)]
pub struct QuarantineFlags {
    /// Where quarantined files are kept
    #[arg(long, value_name = "DIR", default_value = DEFAULT_QUARANTINE)]
    pub quarantine_dir: PathBuf,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show the quarantined files, oldest first
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
        #[command(flatten)]
        store: QuarantineFlags,
    },
    /// Put a file back as it was. It never replaces another
    Restore {
        /// The entry, as `list` shows it
        id: String,
        /// Restore it as this file instead
        #[arg(long, value_name = "PATH")]
        to: Option<PathBuf>,
        #[command(flatten)]
        store: QuarantineFlags,
    },
}

impl Command {
    pub fn run(self) -> Exit {
        let out = &mut io::stdout().lock();
        match self {
            Self::List { json, store } => list(&Quarantine::at(&store.quarantine_dir), json, out),
            Self::Restore { id, to, store } => {
                let path = Quarantine::at(&store.quarantine_dir).restore(&id, to.as_deref())?;
                writeln!(out, "Restored {}", escaped_path(&path))?;
                Ok(SUCCESS)
            }
        }
    }
}

/// A damaged entry doesn't hide the others.
fn list(quarantine: &Quarantine, as_json: bool, out: &mut dyn Write) -> Exit {
    let (mut entries, mut status) = (Vec::new(), SUCCESS);
    for entry in quarantine.list()? {
        match entry {
            Ok(entry) => entries.push(entry),
            Err(error) => {
                log::error!("{error}");
                status = BAD_INPUT;
            }
        }
    }
    if as_json {
        let entries = Vec::from_iter(entries.iter().map(|(id, record)| entry_json(id, record)));
        writeln!(out, "{:#}", json!({ "format_version": FORMAT_VERSION, "entries": entries }))?;
    } else if entries.is_empty() && status == SUCCESS {
        writeln!(out, "The quarantine is empty")?;
    } else {
        let mut table = Table::new(4, &["Id", "Quarantined (UTC)", "Path", "Found", "Bytes"]);
        for (id, record) in entries {
            let time = printable(&format!("{:.19}", record.quarantined_at));
            table.push(vec![
                id,
                time,
                escaped_path(&record.path()),
                finding_names(&record.findings),
                record.size.to_string(),
            ]);
        }
        out.write_all(table.plain().as_bytes())?;
    }
    Ok(status)
}

fn entry_json(id: &str, record: &QuarantineRecord) -> Value {
    let QuarantineRecord { quarantined_at, findings, size, sha256, .. } = record;
    let mut entry = json!({ "id": id, "quarantined_at": quarantined_at, "findings": findings, "size": size, "sha256": sha256 });
    add_path(&mut entry, &record.path());
    entry
}

/// A file's name must not drive a terminal, or forge a line of the report.
pub fn escaped_path(path: &Path) -> String {
    let mut word = Vec::new();
    terminal_word(&mut word, path.as_os_str().as_bytes());
    String::from_utf8_lossy(&word).into_owned()
}

pub fn finding_names(findings: &[Finding]) -> String {
    let named = |Finding { name, member, .. }: &Finding| match member {
        Some(member) => format!("{name} in {member}"),
        None => name.clone(),
    };
    printable(&Vec::from_iter(findings.iter().map(named)).join(", "))
}

/// Sets `path`, and `path_base64` too if the path is not UTF-8.
pub fn add_path(object: &mut Value, path: &Path) {
    object["path"] = path.to_string_lossy().into();
    if path.to_str().is_none() {
        object["path_base64"] = BASE64_STANDARD.encode(path.as_os_str().as_bytes()).into();
    }
}
