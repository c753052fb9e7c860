//! A report as one page, which loads nothing else and runs no script.

use anyhow::Result;

use super::chart;
use super::document::{Block, MISSED, TITLE};

fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// What stands between backticks is code, as in Markdown.
fn paragraph(text: &str) -> String {
    let pieces = text.split('`').map(escape).enumerate();
    let pieces = pieces.map(|(at, it)| if at % 2 == 0 { it } else { format!("<code>{it}</code>") });
    format!("<p>{}</p>", pieces.collect::<String>())
}

fn cell(tag: &str, text: &str) -> String {
    let text = escape(text);
    let text = match text.split_once(" (").and_then(|(it, rest)| Some((it, rest.split_once(')')?)))
    {
        Some((median, (range, rest))) => format!("{median}{rest}<small>{range}</small>"),
        None => text,
    };
    format!("<{tag}>{}</{tag}>", text.replace(MISSED, &format!("<mark>{MISSED}</mark>")))
}

fn grid(rows: &[Vec<String>]) -> String {
    let rows = rows.iter().enumerate().map(|(number, row)| {
        let tag = if number == 0 { "th" } else { "td" };
        format!("<tr>{}</tr>\n", row.iter().map(|text| cell(tag, text)).collect::<String>())
    });
    format!("<div><table>\n{}</table></div>", rows.collect::<String>())
}

pub fn page(blocks: &[Block]) -> Result<String> {
    let (mut contents, mut body) = (String::new(), String::new());
    for (id, block) in blocks.iter().enumerate() {
        body += &match block {
            Block::Heading(level, text) => {
                let text = escape(text);
                if *level == 2 {
                    contents += &format!("<a href=\"#s{id}\">{text}</a>\n");
                }
                format!("<h{level} id=\"s{id}\">{text}</h{level}>")
            }
            Block::Text(text) => paragraph(text),
            Block::Grid(rows) => grid(rows),
            Block::Chart(table) => chart::svg(table)?.unwrap_or_default(),
        };
        body.push('\n');
    }
    Ok(format!(
        "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n\
         <meta name=\"viewport\" content=\"width=device-width\">\n<title>{TITLE}</title>\n\
         <style>\n{}</style>\n<nav>\n{contents}</nav>\n<main>\n{body}</main>\n</html>\n",
        include_str!("page.css"),
    ))
}
