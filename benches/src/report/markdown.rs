//! A report as Markdown, whose tables also line up in a terminal.

use super::document::Block;

/// The first column aligns left, and the others right.
fn grid(rows: &[Vec<String>]) -> String {
    let escape = |row: &Vec<String>| row.iter().map(|cell| cell.replace('|', "\\|")).collect();
    let rows: Vec<Vec<String>> = rows.iter().map(escape).collect();
    let Some((titles, body)) = rows.split_first() else { return String::new() };
    let width = |column: usize| {
        let cells = rows.iter().filter_map(|row| row.get(column));
        cells.map(|cell| cell.chars().count()).fold(3, usize::max)
    };
    let widths: Vec<usize> = (0..titles.len()).map(width).collect();
    let line = |cells: &Vec<String>| {
        let cells = cells.iter().zip(&widths).enumerate().map(|(column, (cell, &width))| {
            if column == 0 { format!("| {cell:<width$} ") } else { format!("| {cell:>width$} ") }
        });
        cells.chain(["|\n".into()]).collect::<String>()
    };
    let rule = widths.iter().enumerate();
    let rule = rule.map(|(column, &width)| format!("{:->width$}", ["-", ":"][column.min(1)]));
    [titles, &rule.collect()].into_iter().chain(body).map(line).collect()
}

pub fn page(blocks: &[Block]) -> String {
    let blocks = blocks.iter().filter_map(|block| match block {
        Block::Heading(level, text) => Some(format!("{} {text}\n", "#".repeat(*level))),
        Block::Text(text) => Some(format!("{text}\n")),
        Block::Grid(rows) => Some(grid(rows)),
        Block::Chart(_) => None,
    });
    blocks.collect::<Vec<_>>().join("\n")
}
