//! Line charts as inline SVG, and the page around them. Neither fetches anything or runs a script.

use maud::{DOCTYPE, Markup, PreEscaped, html};
use plotters::prelude::*;
use plotters::style::RGBColor as Colour;

pub const GREY: Colour = Colour(140, 140, 140);
pub const BLUE: Colour = Colour(0, 114, 178);
pub const ORANGE: Colour = Colour(213, 94, 0);
pub const GREEN: Colour = Colour(0, 158, 115);

const STYLE: &str = include_str!("page.css");
const LABELS: (&str, u32) = ("sans-serif", 15);

pub struct Line<'a> {
    pub name: &'a str,
    pub colour: Colour,
    /// By rising x. A missing y breaks the line.
    pub points: Vec<(f64, Option<f64>)>,
}

pub struct Chart<'a> {
    pub title: &'a str,
    pub width: u32,
    pub lines: Vec<Line<'a>>,
    /// A line from 0 to 100, on an axis of its own.
    pub percent: Option<Line<'a>>,
    pub x_label: &'a dyn Fn(f64) -> String,
}

impl Line<'_> {
    fn stretches(&self) -> impl Iterator<Item = Vec<(f64, f64)>> {
        let stretches = self.points.split(|(_, y)| !y.is_some_and(f64::is_finite));
        stretches.map(|stretch| stretch.iter().filter_map(|&(x, y)| Some((x, y?))).collect())
    }
}

impl Chart<'_> {
    /// Lines with no points are left out, and so is a chart with no lines.
    pub fn draw(mut self) -> Markup {
        self.lines.retain(|line| line.stretches().any(|stretch| !stretch.is_empty()));
        html! {
            @if !self.lines.is_empty() {
                figure {
                    h2 { (self.title) }
                    p.legend {
                        @for Line { name, colour: Colour(r, g, b), .. } in self.lines.iter().chain(&self.percent) {
                            span style=(format!("color:rgb({r},{g},{b})")) { "━ " (name) }
                        }
                    }
                    (PreEscaped(self.svg().expect("drawing to a string cannot fail")))
                }
            }
        }
    }

    fn svg(&self) -> Result<String, DrawingAreaErrorKind<std::io::Error>> {
        let xs = || self.lines.iter().flat_map(|line| &line.points).map(|&(x, _)| x);
        let first = xs().fold(f64::MAX, f64::min);
        let span = first..xs().fold(first + 1.0, f64::max);
        let highest =
            self.lines.iter().flat_map(Line::stretches).flatten().fold(0.0, |top, (_, y)| y.max(top));
        let top = if highest > 1e-9 { 1.08 * highest } else { 1.0 };
        let mut svg = String::new();
        {
            let area = SVGBackend::with_string(&mut svg, (self.width, 250)).into_drawing_area();
            let mut builder = ChartBuilder::on(&area);
            builder.margin(8).x_label_area_size(24).y_label_area_size(56);
            if self.percent.is_some() {
                builder.right_y_label_area_size(48)
            } else {
                builder.margin_right(56)
            };
            let mut chart =
                builder.build_cartesian_2d(span.clone(), 0.0..top)?.set_secondary_coord(span, 0.0..100.0);
            let mut mesh = chart.configure_mesh();
            mesh.max_light_lines(0).bold_line_style(BLACK.mix(0.08)).label_style(LABELS).y_labels(6);
            let (x_label, y_label) = (|&x: &f64| (self.x_label)(x), |&y: &f64| (y as f32).to_string());
            mesh.x_labels(self.width as usize / 110)
                .x_label_formatter(&x_label)
                .y_label_formatter(&y_label)
                .draw()?;
            let thickness = if xs().count() > self.width as usize * 2 { 1 } else { 2 };
            let series = |line: &Line, stretch| LineSeries::new(stretch, line.colour.stroke_width(thickness));
            for line in &self.lines {
                line.stretches()
                    .try_for_each(|stretch| chart.draw_series(series(line, stretch)).map(drop))?;
            }
            if let Some(line) = &self.percent {
                let mut axis = chart.configure_secondary_axes();
                axis.label_style(LABELS).y_labels(6).y_label_formatter(&|y| format!("{y:.0}%")).draw()?;
                line.stretches()
                    .try_for_each(|stretch| chart.draw_secondary_series(series(line, stretch)).map(drop))?;
            }
            area.present()?;
        }
        Ok(svg)
    }
}

/// It loads itself again every `refresh_seconds`, if given. maud escapes every name that goes into it.
pub fn page(title: &str, refresh_seconds: Option<u32>, body: Markup) -> String {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:";
                @if let Some(seconds) = refresh_seconds { meta http-equiv="refresh" content=(seconds); }
                link rel="icon" href="data:,";
                title { (title) }
                style { (PreEscaped(STYLE)) }
            }
            body { (body) }
        }
    };
    page.into_string()
}
