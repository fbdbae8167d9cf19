//! Line charts as SVG.

use crate::train::Result;
use maud::{Markup, PreEscaped};
use plotters::prelude::{
    BLACK, ChartBuilder, Circle, Color as _, IntoDrawingArea, LineSeries, RGBColor, SVGBackend,
};

#[derive(Clone, Copy)]
pub struct Color(pub u32);

/// One for each run of a page. They are legible on a light and on a dark background.
pub const COLORS: [Color; 16] = [
    Color(0x2f7de1),
    Color(0xee7b22),
    Color(0x1fa672),
    Color(0xd9488f),
    Color(0x8b5cf6),
    Color(0xc9a400),
    Color(0x16b3c9),
    Color(0xdc3d3d),
    Color(0x7c8798),
    Color(0x7fb422),
    Color(0xa0663a),
    Color(0x5560b8),
    Color(0xf39bb4),
    Color(0x2c7a7b),
    Color(0xb02fc0),
    Color(0x8fb8ea),
];

impl Color {
    pub fn rgb(self) -> [u8; 3] {
        let [_, rgb @ ..] = self.0.to_be_bytes();
        rgb
    }

    /// A style that sets the `--color` of an element.
    pub fn style(self) -> String {
        format!("--color:#{:06x}", self.0)
    }
}

pub struct Line {
    pub points: Vec<(f64, f64)>,
    pub color: Color,
    pub is_faint: bool,
}

/// Twice the size at which it is shown, because coordinates are whole numbers.
const SIZE: (u32, u32) = (720, 480);
const MAX_POINTS: usize = 300;
/// A line of more points has no dots.
const MAX_DOTS: usize = 40;

/// Whether the values span so many powers of ten that a linear axis would flatten most of them.
pub fn needs_log_scale(lines: &[Line]) -> bool {
    let (least, most) = extent(lines, |(_, y)| y);
    least > 0.0 && most > 100.0 * least
}

/// Whether an axis can hold `value`.
pub fn is_drawable(value: f64) -> bool {
    value.abs() < 1e100
}

/// Draws `lines`, of which at least one has a point. The x axis counts whole `unit`s.
pub fn draw(mut lines: Vec<Line>, unit: &str, logarithmic: bool) -> Result<Markup> {
    for line in &mut lines {
        line.points = downsampled(&line.points);
        if logarithmic {
            line.points.iter_mut().for_each(|(_, y)| *y = y.log10());
        }
    }
    let (first, last) = extent(&lines, |(x, _)| x);
    // A run's first point lies at the end of its first step or epoch.
    let first = if first <= last / 2.0 {
        0.0
    } else {
        first.ceil() - 1.0
    }
    .max(0.0);
    let width = (last - first).max(1.0);
    let (least, most) = extent(&lines, |(_, y)| y);
    let margin = match most - least {
        height if height > 1e-4 * most.abs() && height > 1e-12 => 0.05 * height,
        _ => (0.1 * most.abs()).max(1e-9),
    };
    let label = |&y: &f64| short(if logarithmic { 10f64.powf(y) } else { y }, logarithmic);

    let mut svg = String::new();
    {
        let area = SVGBackend::with_string(&mut svg, SIZE).into_drawing_area();
        let mut chart = ChartBuilder::on(&area)
            .margin_top(14)
            .margin_right(30)
            .x_label_area_size(70)
            .y_label_area_size(96)
            .build_cartesian_2d(first..first + width, least - margin..most + margin)?;
        chart
            .configure_mesh()
            .disable_x_mesh()
            .max_light_lines(0)
            .bold_line_style(BLACK.stroke_width(2))
            .axis_style(BLACK.mix(0.0))
            .label_style(("sans-serif", 28))
            .x_labels((width as usize + 1).clamp(2, 7))
            .y_labels(7)
            .x_label_formatter(&|&x| short(x, false))
            .y_label_formatter(&label)
            .x_desc(unit)
            .draw()?;
        for line in &lines {
            let [red, green, blue] = line.color.rgb();
            let color = RGBColor(red, green, blue).mix(if line.is_faint { 0.45 } else { 1.0 });
            let style = color.stroke_width(if line.is_faint { 2 } else { 4 });
            chart.draw_series(LineSeries::new(line.points.iter().copied(), style))?;
            if line.points.len() <= if line.is_faint { 1 } else { MAX_DOTS } {
                let dot = |&point| Circle::new(point, 5, color.filled());
                chart.draw_series(line.points.iter().map(dot))?;
            }
        }
        area.present()?;
    }
    // plotters escapes all text.
    Ok(PreEscaped(svg))
}

fn extent(lines: &[Line], coordinate: fn((f64, f64)) -> f64) -> (f64, f64) {
    let values = lines.iter().flat_map(|line| &line.points);
    let empty = (f64::INFINITY, f64::NEG_INFINITY);
    (values.copied().map(coordinate)).fold(empty, |(least, most), x| (least.min(x), most.max(x)))
}

/// The means of runs of neighbours, few enough to draw.
fn downsampled(points: &[(f64, f64)]) -> Vec<(f64, f64)> {
    let mean = |run: &[(f64, f64)]| {
        let (x, y) = run.iter().fold((0.0, 0.0), |a, b| (a.0 + b.0, a.1 + b.1));
        (x / run.len() as f64, y / run.len() as f64)
    };
    let runs = points.chunks(points.len().div_ceil(MAX_POINTS).max(1));
    runs.map(mean).collect()
}

/// A tick's label. One that does not fall on a round number is `rough`.
fn short(value: f64, rough: bool) -> String {
    let digits = if rough { 1 } else { 5 };
    let value: f64 = format!("{value:.digits$e}").parse().unwrap_or(value);
    match value.abs() {
        ..1e-15 => "0".into(),
        ..1e-4 | 1e7.. => format!("{value:e}"),
        1e4.. if value % 1000.0 == 0.0 => format!("{}k", value / 1000.0),
        _ => value.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn labels_are_short() {
        let labels = [0.1 + 0.2, -1e-18, 2.5e-5, 20_000.0, 1e30].map(|x| short(x, false));
        assert_eq!(labels, ["0.3", "0", "2.5e-5", "20k", "1e30"]);
    }

    #[test]
    fn any_two_drawable_points_give_a_chart() {
        let values = [
            0.0,
            5e-324,
            1e-12,
            0.1,
            0.1 + 1e-16,
            -3.0,
            1e15,
            9e99,
            -9e99,
        ];
        for (a, b) in values.into_iter().flat_map(|a| values.map(|b| (a, b))) {
            for [first, last] in [[0.0, 0.0], [0.25, 0.5], [9e14, 9e14], [7.0, 3.0]] {
                let lines = vec![Line {
                    points: vec![(first, a), (last, b)],
                    color: COLORS[0],
                    is_faint: false,
                }];
                let logarithmic = needs_log_scale(&lines);
                let svg = draw(lines, "step", logarithmic).unwrap().into_string();
                assert_eq!(svg.matches("<circle").count(), 2, "{a} {b}");
                assert!(svg.len() < 5000 && !svg.contains("NaN"), "{a} {b}");
            }
        }
    }
}
