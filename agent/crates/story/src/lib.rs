//! Tells the story around one line of a recording: who logged in, the processes down to it, and what
//! else that session or container did. It reads the files twice, and parses only the lines that it
//! keeps. It may depend on `agent-event` and `agent-base`.

#![warn(missing_docs)]
// `println!` panics on a closed pipe, and nothing here may panic.
#![warn(clippy::print_stdout, clippy::print_stderr)]
#![warn(clippy::unwrap_used, clippy::expect_used, clippy::panic)]

mod entry;
mod files;
mod html;
mod nearest;
mod scope;
mod search;
mod text;
mod tree;

use std::path::PathBuf;

use agent_base::diagnostics::Diagnostics;
use agent_event::redact::Redactor;
use serde::Serialize;
use serde_json::Value;

use self::entry::Entry;
pub use self::files::with_rotated;
use self::scope::Scope;
use self::tree::Node;

const FORMAT_VERSION: u32 = 1;

/// What `agent show` prints. It displays as text for a terminal.
#[derive(Serialize)]
pub struct Story {
    format_version: u32,
    /// The whole line that was asked for.
    subject: Value,
    login: Value,
    scope: Scope,
    /// From the farthest ancestor down to the subject's process.
    tree: Vec<Node>,
    timeline: Vec<Entry>,
    /// Lines of the scope that are too far from the subject for the timeline.
    omitted: u64,
    /// Events that the agent reported as lost while the timeline ran, of any process.
    lost: u64,
}

impl Story {
    /// `None` if no line has that id. The timeline has about `limit` lines, and as many alerts.
    pub fn read(
        id: &str,
        files: &[PathBuf],
        limit: usize,
        redactor: Option<&Redactor>,
        diagnostics: &mut Diagnostics,
    ) -> Option<Self> {
        let redacted = |mut line: Value| {
            redactor.inspect(|it| it.redact_json(&mut line));
            line
        };
        let subject = redacted(search::find(id, files, diagnostics)?);
        let (scope, mut tree) = (Scope::of(&subject), tree::of(&subject));
        let gathered = search::gather(&subject, &scope, &tree, files, limit, diagnostics);
        gathered.of_tree.into_iter().for_each(|line| tree::complete(&mut tree, &redacted(line)));
        let lines = gathered.lines.map(redacted).filter(|line| scope.holds(line));
        let timeline = entry::timeline(lines.chain([subject.clone()]), id);
        Some(Self {
            format_version: FORMAT_VERSION,
            login: subject["login"].clone(),
            lost: gathered.losses.since(timeline.first().map_or("", |it| &it.time)),
            omitted: gathered.omitted,
            subject,
            scope,
            tree,
            timeline,
        })
    }
}

/// A field by its dotted name. It is null if absent.
fn at<'a>(line: &'a Value, name: &str) -> &'a Value {
    name.split('.').fold(line, |value, name| &value[name])
}

fn text<'a>(line: &'a Value, name: &str) -> Option<&'a str> {
    at(line, name).as_str()
}
