//! Draws the headline workloads as bars.

use std::path::Path;

use anyhow::Result;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::race::Standings;

const WIDTH: i32 = 720;
/// Ours and the two rivals. The floor is no lock.
const BARS: i32 = 3;
const BAR: i32 = 20;
const PANEL: i32 = 100;
const LABELS: i32 = 90;
const LONGEST_BAR: f64 = 520.0;

/// Each workload has a scale of its own, since their rates differ a thousandfold.
pub(crate) fn draw(path: &Path, workloads: &[Standings]) -> Result<()> {
    let canvas =
        SVGBackend::new(path, (WIDTH as u32, (PANEL * workloads.len() as i32 + 10) as u32))
            .into_drawing_area();
    canvas.fill(&WHITE)?;
    let text = |size| {
        TextStyle::from(("sans-serif", size).into_font()).pos(Pos::new(HPos::Left, VPos::Center))
    };
    for (workload, top) in workloads.iter().zip((0..).step_by(PANEL as usize)) {
        canvas.draw_text(&format!("{}, cycles/s", workload.title), &text(18), (12, top + 20))?;
        let fastest =
            workload.rates.iter().take(BARS as usize).map(|(_, rate)| *rate).fold(1.0, f64::max);
        for (row, (name, rate)) in (0..BARS).zip(&workload.rates) {
            let (y, end) =
                (top + 34 + row * (BAR + 2), LABELS + (rate / fastest * LONGEST_BAR) as i32);
            let colour = if row == 0 { RGBColor(31, 111, 235) } else { RGBColor(175, 184, 193) };
            canvas.draw(&Rectangle::new([(LABELS, y), (end, y + BAR)], colour.filled()))?;
            canvas.draw_text(name, &text(15), (12, y + BAR / 2))?;
            canvas.draw_text(&format!("{rate:.0}"), &text(15), (end + 6, y + BAR / 2))?;
        }
    }
    Ok(canvas.present()?)
}
