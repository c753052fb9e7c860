//! The operator's choice of rules.

use std::path::PathBuf;

use agent_event::Digests;
use agent_event::response::Trigger;

/// Which rules to load.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    /// Rule files, and folders of them.
    pub paths: Vec<PathBuf>,
    /// Whether to leave the built-in rules out.
    pub without_builtin: bool,
    /// The rules to turn off, each by its id, name or title.
    pub disabled: Vec<String>,
    /// The rules that also kill the process that they match, each by its id, name or title.
    pub kill: Vec<String>,
    /// The rules that trigger a response.
    pub respond: Vec<Trigger>,
    /// The file digests that events will carry. A rule that needs another gets a warning.
    pub digests: Digests,
}
