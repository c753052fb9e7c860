//! Reads the config file.

use std::path::{Path, PathBuf};

use agent_base::diagnostics::suggest;
use agent_base::{text_file, yaml};

use super::Options;

const FORMAT_VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 1024 * 1024;
const MAX_KEYS: usize = 256;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    File(#[from] text_file::Error),
    #[error("{place}: {cause}; correct or remove that line")]
    Invalid { place: String, cause: String },
    #[error("{place}: unknown key `{key}`; {fix}")]
    UnknownKey { place: String, key: String, fix: String },
    #[error("{0}")]
    Output(String),
    #[error(
        "--kubernetes needs this node's name; pass --node, or in a pod set NODE_NAME from spec.nodeName"
    )]
    NoNode,
    #[error("{}:{}: {}; {}", path.display(), error.line, error.cause, error.fix)]
    Yaml { path: PathBuf, error: yaml::Error },
    #[error("{}: config version {found} is not one that this agent reads; use version {FORMAT_VERSION}, or upgrade the agent", path.display())]
    Version { path: PathBuf, found: u32 },
}

pub fn read(path: &Path) -> Result<Options, Error> {
    parse(&text_file::read(path, MAX_FILE_BYTES)?, path)
}

pub fn parse(text: &str, path: &Path) -> Result<Options, Error> {
    let documents =
        yaml::documents(text).map_err(|error| Error::Yaml { path: path.into(), error })?;
    let text = &as_one_document(text, &documents);
    let parsed: Option<Options> = serde_saphyr::from_str(text).map_err(|error| {
        let place = match error.location() {
            Some(location) => format!("{}:{}", path.display(), location.line()),
            None => path.display().to_string(),
        };
        let cause =
            error.without_snippet().render_with_formatter(&serde_saphyr::UserMessageFormatter);
        let cause = cause.rsplit_once(" at line ").map_or(cause.as_str(), |(cause, _)| cause);
        let cause = cause.replace("unknown field", "unknown key");
        match unknown_key(&cause) {
            Some((key, fix)) => Error::UnknownKey { place, key: key.into(), fix },
            None => Error::Invalid { place, cause },
        }
    })?;
    let options = parsed.unwrap_or_default();
    match options.version.map(|version| version.0) {
        None | Some(FORMAT_VERSION) => Ok(options),
        Some(found) => Err(Error::Version { path: path.into(), found }),
    }
}

/// The key that serde's message is about, and a shorter fix than its list of every key and alias.
fn unknown_key(cause: &str) -> Option<(&str, String)> {
    let (key, known) = cause.strip_prefix("unknown key `")?.split_once("`, expected one of ")?;
    let known = known.split(", ").map(|it| it.trim_matches('`')).filter(|it| !it.contains('_'));
    Some((key, suggest(key, known, || "the keys are the flags of `agent run --help`".into())))
}

/// Takes out the marks between documents, so that their keys add up and keep their lines, and puts
/// the keys in lower case.
fn as_one_document(text: &str, documents: &[yaml::Node]) -> String {
    let is_mark = |line: &str| {
        ["---", "..."].contains(&line.split('#').next().unwrap_or_default().trim_end())
    };
    let mut lines: Vec<String> =
        text.lines().map(|line| if is_mark(line) { "" } else { line }.into()).collect();
    let entries = documents.iter().filter_map(yaml::Node::entries).flatten();
    // More would be unknown or repeated keys.
    for entry in entries.filter(|it| it.key.contains(char::is_uppercase)).take(MAX_KEYS) {
        if let Some(line) = lines.get_mut(entry.line.wrapping_sub(1)) {
            *line = line.replacen(&entry.key, &entry.key.to_ascii_lowercase(), 1);
        }
    }
    lines.join("\n") + "\n"
}
