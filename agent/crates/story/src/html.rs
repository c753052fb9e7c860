//! A story as one web page, with no script and nothing to fetch.

use html_escape::encode_text as escaped;

use crate::Story;
use crate::entry::{Entry, Mark, word};
use crate::tree::Node;

const STYLE: &str = include_str!("page.css");

fn branch(tree: &[Node]) -> String {
    let Some((node, rest)) = tree.split_first() else { return String::new() };
    let (label, command) = (node.label(), node.command());
    let class = if rest.is_empty() { " class=\"last\"" } else { "" };
    let line = format!(
        "<div{class}><span>{}</span> <code>{}</code></div>",
        escaped(&label),
        escaped(&command)
    );
    format!("<ul><li>{line}{}</li></ul>", branch(rest))
}

fn alert(mark: &Mark) -> String {
    let class = if matches!(&*mark.level, "high" | "critical") { "severe" } else { "mild" };
    let (title, id) = (mark.title(), word(mark.id.as_deref().unwrap_or("-")));
    format!(
        "<div><b class=\"{class}\">{}</b> <small>{}</small></div>",
        escaped(&title),
        escaped(&id)
    )
}

fn row(entry: &Entry) -> String {
    let attributes = match (entry.is_subject, entry.alerts.is_empty()) {
        (true, _) => " id=\"subject\"",
        (false, false) => " class=\"alert\"",
        (false, true) => "",
    };
    let (time, [action, user, process, summary]) =
        (entry.day_and_time().join(" "), entry.columns());
    let cells = String::from_iter(
        [time, action, user, process].iter().map(|it| format!("<td>{}</td>", escaped(it))),
    );
    let alerts = String::from_iter(entry.alerts.iter().map(alert));
    format!("<tr{attributes}>{cells}<td><code>{}</code>{alerts}</td></tr>\n", escaped(&summary))
}

impl Story {
    /// The whole page.
    pub fn html(&self) -> String {
        let (title, timeline_title) = (self.title(), self.timeline_title());
        let (title, timeline_title) = (escaped(&title), escaped(&timeline_title));
        let fact = |(label, value): &(&str, String)| {
            format!("<dt>{}</dt><dd>{}</dd>\n", escaped(label), escaped(value))
        };
        let facts = String::from_iter(self.facts().iter().map(fact));
        let (tree, rows) = (branch(&self.tree), String::from_iter(self.timeline.iter().map(row)));
        let gaps = String::from_iter(self.gaps().map(|gap| format!("<p>{}</p>", escaped(&gap))));
        format!(
            r##"<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>{title}</title>
<style>{STYLE}</style>
</head>
<body>
<h1>{title}</h1>
<dl>{facts}</dl>
<h2>Processes</h2>
<div class="tree">{tree}</div>
<h2>{timeline_title} <a href="#subject">go to this event</a></h2>
<table>
<thead><tr><th>Time, in UTC</th><th>Action</th><th>User</th><th>Process</th><th>What</th></tr></thead>
<tbody>{rows}</tbody>
</table>
{gaps}
</body>
</html>
"##
        )
    }
}
