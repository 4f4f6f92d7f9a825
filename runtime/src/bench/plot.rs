//! Lines on logarithmic axes, as SVG.

use std::error::Error;
use std::ops::Range;

use plotters::prelude::*;

use super::BenchError;

/// Okabe and Ito's palette, which colour-blind readers can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(86, 180, 233),
    RGBColor(230, 159, 0),
];

/// Named lines on two logarithmic axes.
#[derive(Clone, Debug)]
#[must_use]
pub struct Plot {
    title: String,
    axes: [String; 2],
    lines: Vec<(String, Vec<(f64, f64)>)>,
}

impl Plot {
    /// An empty plot with this title, and these names for its axes.
    pub fn new(title: &str, x: &str, y: &str) -> Self {
        Self { title: title.into(), axes: [x.into(), y.into()], lines: Vec::new() }
    }

    /// Adds a line through these points, without those that a logarithmic axis has no place for.
    pub fn line(
        mut self,
        name: impl Into<String>,
        points: impl IntoIterator<Item = (f64, f64)>,
    ) -> Self {
        let fits = |value: f64| (1e-12..1e15).contains(&value);
        let points = points.into_iter().filter(|&(x, y)| fits(x) && fits(y));
        self.lines.push((name.into(), points.collect()));
        self
    }

    /// Draws it.
    ///
    /// # Errors
    /// If it has no points.
    pub fn svg(&self) -> Result<String, BenchError> {
        let mut svg = String::new();
        self.draw(&mut svg).map_err(|cause| BenchError::Plot(cause.to_string()))?;
        Ok(svg)
    }

    fn span(&self, of: fn(&(f64, f64)) -> f64) -> Result<Range<f64>, &'static str> {
        let values = || self.lines.iter().flat_map(|(_, points)| points).map(of);
        let ends = values().reduce(f64::min).zip(values().reduce(f64::max));
        // Whole decades, so that even a single point lies between two labels.
        let decade = |power: f64| 10f64.powf(power);
        let (least, most) = ends.ok_or("it has no points")?;
        let (low, high) = ((least / 1.05).log10().floor(), (most * 1.05).log10().ceil());
        // Without a little room, rounding can put an end's label outside.
        Ok(decade(low) * 0.999..decade(high) * 1.001)
    }

    fn draw(&self, svg: &mut String) -> Result<(), Box<dyn Error>> {
        let (x, y) = (self.span(|point| point.0)?, self.span(|point| point.1)?);
        let legend = 20 * self.lines.len() as u32 + 10;
        let page = SVGBackend::with_string(svg, (800, 480 + legend)).into_drawing_area();
        page.fill(&WHITE)?;
        // The legend goes below, where it covers no point.
        let (above, below) = page.split_vertically(480);
        let mut chart = ChartBuilder::on(&above)
            .caption(&self.title, ("sans-serif", 24))
            .margin(12)
            .margin_right(32)
            .x_label_area_size(48)
            .y_label_area_size(64)
            .build_cartesian_2d(x.log_scale(), y.log_scale())?;
        chart
            .configure_mesh()
            .label_style(("sans-serif", 16))
            .light_line_style(BLACK.mix(0.05))
            .x_desc(&self.axes[0])
            .y_desc(&self.axes[1])
            .x_label_formatter(&label)
            .y_label_formatter(&label)
            .draw()?;
        for (at, (name, points)) in self.lines.iter().enumerate() {
            let pen = COLOURS[at % COLOURS.len()].filled().stroke_width(2);
            chart.draw_series(LineSeries::new(points.iter().copied(), pen).point_size(4))?;
            let top = 20 * at as i32;
            below.draw(&PathElement::new([(76, top + 7), (100, top + 7)], pen))?;
            below.draw(&Text::new(name.as_str(), (108, top + 1), ("sans-serif", 16)))?;
        }
        Ok(page.present()?)
    }
}

fn label(value: &f64) -> String {
    let units = [(1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (unit, suffix) =
        units.into_iter().find(|(unit, _)| value * 1.001 >= *unit).unwrap_or((1.0, ""));
    // The narrower type drops the noise in a power's last digits.
    format!("{}{suffix}", (value / unit) as f32)
}
