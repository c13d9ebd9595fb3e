//! One SVG per sweep: a panel for each metric, a line for each backlog.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::coord::ranged1d::ValueFormatter;
use plotters::prelude::*;

use super::point::{METRICS, Metric};
use super::{Curve, Sweep};
use crate::report::format_number;

const FONT: &str = "sans-serif";
const WIDTH: u32 = 1200;
const PANELS_HEIGHT: u32 = 780;
const LEGEND_COLUMNS: usize = 4;
/// Okabe and Ito's colours, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(230, 159, 0),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn draw(path: &Path, sweep: &Sweep, curves: &[Curve]) -> Result<()> {
    let header_height = 56 + 22 * curves.len().div_ceil(LEGEND_COLUMNS) as u32;
    let root = SVGBackend::new(path, (WIDTH, header_height + PANELS_HEIGHT)).into_drawing_area();
    root.fill(&WHITE)?;
    let (header, panels) = root.split_vertically(header_height);
    header.draw(&Text::new(sweep.label.about.as_str(), (24, 16), (FONT, 26)))?;
    for (index, curve) in curves.iter().enumerate() {
        let (x, y) =
            (24 + 290 * (index % LEGEND_COLUMNS) as i32, 60 + 22 * (index / LEGEND_COLUMNS) as i32);
        header.draw(&PathElement::new([(x, y), (x + 24, y)], colour(index).stroke_width(3)))?;
        header.draw(&Text::new(curve.name.as_str(), (x + 32, y - 6), (FONT, 17)))?;
    }
    for (area, metric) in panels.split_evenly((3, 3)).iter().zip(&METRICS) {
        let lines: Vec<_> = curves.iter().map(|curve| line(sweep, curve, metric)).collect();
        let values = || lines.iter().flatten().map(|&(_, value)| value);
        let highest = values().fold(0.0, f64::max);
        if metric.logarithmic && highest > 0.0 {
            let lowest = values().fold(highest, f64::min);
            // Whole decades, so that the axis has labels at both ends.
            let [from, to] = [lowest.log10().floor(), highest.log10().floor() + 1.0]
                .map(|power| 10f64.powf(power));
            draw_panel(area, sweep, metric, &lines, (from..to).log_scale())?;
        } else {
            draw_panel(area, sweep, metric, &lines, 0.0..(1.1 * highest).max(1.0))?;
        }
    }
    Ok(root.present()?)
}

/// The curve's points, each at the position of its value in the sweep.
fn line(sweep: &Sweep, curve: &Curve, metric: &Metric) -> Vec<(f64, f64)> {
    let points = curve.points.iter().filter_map(|point| {
        let position = sweep.values.iter().position(|value| *value == point.value)?;
        Some((position as f64, point.median(metric)?))
    });
    points.collect()
}

fn draw_panel<Y>(
    area: &Area,
    sweep: &Sweep,
    metric: &Metric,
    lines: &[Vec<(f64, f64)>],
    y_range: Y,
) -> Result<()>
where
    Y: plotters::coord::ranged1d::AsRangedCoord<Value = f64>,
    Y::CoordDescType: ValueFormatter<f64>,
{
    let mut chart = ChartBuilder::on(area)
        .caption(metric.title, (FONT, 19))
        .margin(10)
        .x_label_area_size(40)
        .y_label_area_size(86)
        .build_cartesian_2d(-0.3..sweep.values.len() as f64 - 0.7, y_range)?;
    let name_position = |x: &f64| {
        let value = sweep.values.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
        value.cloned().unwrap_or_default()
    };
    chart
        .configure_mesh()
        .disable_x_mesh()
        .x_labels(sweep.values.len())
        .x_label_formatter(&name_position)
        .x_desc(sweep.flag)
        .y_labels(6)
        .y_label_formatter(&|y| format_number(*y))
        .label_style((FONT, 15))
        .bold_line_style(BLACK.mix(0.15))
        .light_line_style(BLACK.mix(if metric.logarithmic { 0.06 } else { 0.0 }))
        .draw()?;
    for (index, line) in lines.iter().enumerate() {
        let style = colour(index).filled().stroke_width(2);
        chart.draw_series(LineSeries::new(line.iter().copied(), style).point_size(3))?;
    }
    Ok(())
}

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}
