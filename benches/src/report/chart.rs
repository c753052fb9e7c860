//! Draws a table's bars or percentile curves as SVG.

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use super::{Chart, Figure, Row, Table, Unit};

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

const WIDTH: u32 = 960;
const LEGEND_WIDTH: u32 = 250;
const BAR_HEIGHT: u32 = 17;
const FONT: (&str, u32) = ("sans-serif", 15);
/// Okabe and Ito's, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 8] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(90, 90, 90),
    RGBColor(200, 190, 40),
];

fn colour(series: usize) -> RGBColor {
    COLOURS[series % COLOURS.len()]
}

fn figure(row: &Row, cell: usize) -> Option<&Figure> {
    row.cells.get(cell)?.figure()
}

fn column(table: &Table, cell: usize) -> &str {
    table.columns.get(cell + 1).map_or("", String::as_str)
}

fn text_at(side: HPos) -> TextStyle<'static> {
    TextStyle::from(FONT).pos(Pos::new(side, VPos::Center))
}

fn legend<'a>(area: &Area, names: impl Iterator<Item = &'a str>) -> Result<()> {
    for (series, name) in names.enumerate() {
        let y = 20 + 20 * series as i32;
        area.draw(&Rectangle::new([(10, y - 6), (22, y + 6)], colour(series).filled()))?;
        area.draw_text(name, &text_at(HPos::Left), (28, y))?;
    }
    Ok(())
}

/// Each has its value beside it, and a thin line over its range.
fn bars(area: &Area, rows: &[&Row], cells: &[usize], unit: Unit) -> Result<()> {
    let figures = rows.iter().flat_map(|row| cells.iter().filter_map(|&cell| figure(row, cell)));
    let (least, most) = figures.fold((0.0, 0.0), |(least, most), it| {
        (it.spread.least.min(least), it.spread.most.max(most))
    });
    let room = ((most - least) * 0.18).max(1e-3);
    let slots = (cells.len() + 1) as f64;
    let mut chart = ChartBuilder::on(area)
        .margin_left(240)
        .x_label_area_size(45)
        .build_cartesian_2d(least..most + room, -slots * rows.len() as f64..0.0)?;
    chart
        .configure_mesh()
        .disable_y_mesh()
        .max_light_lines(0)
        .label_style(FONT)
        .x_labels(5)
        .x_label_formatter(&|value| unit.text(*value))
        .x_desc(unit.of_cost().unwrap_or_default())
        .draw()?;
    let plot = chart.plotting_area();
    for (number, row) in rows.iter().enumerate() {
        let top = -slots * number as f64;
        let (x, y) = chart.backend_coord(&(least, top - slots / 2.0));
        area.draw_text(&row.name, &text_at(HPos::Right), (x - 8, y))?;
        for (series, &cell) in cells.iter().enumerate() {
            let Some(Figure { spread, .. }) = figure(row, cell) else { continue };
            let y = top - series as f64 - 1.0;
            let corners = [(0.0, y - 0.45), (spread.median, y + 0.45)];
            plot.draw(&Rectangle::new(corners, colour(series).filled()))?;
            plot.draw(&PathElement::new([(spread.least, y), (spread.most, y)], BLACK))?;
            let beside = (spread.most.max(0.0) + room / 15.0, y);
            plot.draw(&Text::new(unit.text(spread.median), beside, text_at(HPos::Left)))?;
        }
    }
    Ok(())
}

/// On a logarithmic scale, since a hook is a small part of its call.
fn curves(area: &Area, table: &Table, rows: &[&Row], cells: &[usize], unit: Unit) -> Result<()> {
    let points = |row| {
        let median = move |(at, &cell)| Some((at, figure(row, cell)?.spread.median));
        cells.iter().enumerate().filter_map(median).filter(|&(_, value)| value > 0.0)
    };
    let values = || rows.iter().flat_map(|row| points(row)).map(|(_, value)| value);
    let (Some(least), Some(most)) = (values().reduce(f64::min), values().reduce(f64::max)) else {
        return Ok(());
    };
    let mut chart =
        ChartBuilder::on(area)
            .margin(20)
            .x_label_area_size(25)
            .y_label_area_size(95)
            .build_cartesian_2d(0..cells.len().max(2) - 1, (least / 2.0..most * 2.0).log_scale())?;
    chart
        .configure_mesh()
        .light_line_style(BLACK.mix(0.05))
        .label_style(FONT)
        .x_labels(cells.len())
        .x_label_formatter(&|&at| cells.get(at).map_or("", |&cell| column(table, cell)).into())
        .y_label_formatter(&|value| unit.text(*value))
        .y_desc(unit.of_cost().unwrap_or_default())
        .draw()?;
    for (series, row) in rows.iter().enumerate() {
        let style = colour(series).filled().stroke_width(2);
        chart.draw_series(LineSeries::new(points(row), style).point_size(3))?;
    }
    Ok(())
}

pub fn svg(table: &Table) -> Result<Option<String>> {
    let Some(chart @ (Chart::Bars(cells) | Chart::Curves(cells))) = &table.chart else {
        return Ok(None);
    };
    let unit_of = |row| cells.iter().find_map(|&cell| Some(figure(row, cell)?.unit));
    // An axis has one unit.
    let Some(unit) = table.rows.iter().find_map(unit_of) else { return Ok(None) };
    let rows: Vec<&Row> = table.rows.iter().filter(|row| unit_of(row) == Some(unit)).collect();
    let has_bars = matches!(chart, Chart::Bars(_));
    let height =
        if has_bars { (rows.len() * (cells.len() + 1)) as u32 * BAR_HEIGHT + 50 } else { 380 };
    let mut svg = String::new();
    {
        let whole = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        // Its text is black, and a page may be dark.
        whole.fill(&WHITE)?;
        let (plot, side) = whole.split_horizontally(WIDTH - LEGEND_WIDTH);
        if has_bars {
            bars(&plot, &rows, cells, unit)?;
            legend(&side, cells.iter().map(|&cell| column(table, cell)))?;
        } else {
            curves(&plot, table, &rows, cells, unit)?;
            legend(&side, rows.iter().map(|row| row.name.as_str()))?;
        }
        whole.present()?;
    }
    Ok(Some(svg))
}
