//! The SVG chart: a band of bars for each workload, a panel for each column.

use std::path::Path;

use anyhow::Result;
use plotters::coord::Shift;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::contenders::Contender;
use crate::results::{COLUMNS, Outcome};

const MARGIN: i32 = 14;
const LINE: i32 = 16;
const NAMES_WIDTH: i32 = 110;
const PANEL_WIDTH: i32 = 195;
const LONGEST_BAR: f64 = 125.0;
const WIDTH: i32 = NAMES_WIDTH + PANEL_WIDTH * COLUMNS.len() as i32;

const OURS: RGBColor = RGBColor(0x09, 0x69, 0xda);
const OTHERS: RGBColor = RGBColor(0xaf, 0xb8, 0xc1);
const INK: RGBColor = RGBColor(0x24, 0x29, 0x2f);
const FAINT: RGBColor = RGBColor(0x65, 0x6d, 0x76);

type Canvas<'a> = DrawingArea<SVGBackend<'a>, Shift>;

pub fn draw(path: &Path, outcomes: &[Outcome]) -> Result<()> {
    let band_height = |outcome: &Outcome| LINE * (outcome.rows.len() as i32 + 2);
    let mut top = MARGIN + 2 * LINE;
    let height = top + outcomes.iter().map(band_height).sum::<i32>();
    let canvas = SVGBackend::new(path, (WIDTH as u32, height as u32)).into_drawing_area();
    canvas.fill(&WHITE)?;

    for (column, left) in COLUMNS.iter().zip(panels()) {
        let better = if left == NAMES_WIDTH {
            "more is better"
        } else {
            "less is better"
        };
        write(&canvas, column.title, (left, MARGIN), INK, FontStyle::Bold)?;
        write(
            &canvas,
            better,
            (left, MARGIN + LINE),
            FAINT,
            FontStyle::Normal,
        )?;
    }
    for outcome in outcomes {
        draw_band(&canvas, outcome, top)?;
        top += band_height(outcome);
    }
    Ok(canvas.present()?)
}

/// Bars are linear and start at zero; each panel has its own scale.
fn draw_band(canvas: &Canvas<'_>, outcome: &Outcome, top: i32) -> Result<()> {
    let workload = outcome.workload;
    let title = format!("{}: {}", workload.name, workload.load).replace('`', "");
    canvas.draw(&PathElement::new(
        [(MARGIN, top - 4), (WIDTH - MARGIN, top - 4)],
        OTHERS.mix(0.5),
    ))?;
    write(
        canvas,
        &title,
        (MARGIN, top + LINE / 2),
        INK,
        FontStyle::Bold,
    )?;

    for (line, (contender, figures)) in (1..).zip(&outcome.rows) {
        let middle = top + line * LINE + LINE / 2 + 2;
        let (bar, ink) = if *contender == Contender::Lockrt {
            (OURS, OURS)
        } else {
            (OTHERS, FAINT)
        };
        write(
            canvas,
            &contender.to_string(),
            (MARGIN, middle),
            ink,
            FontStyle::Normal,
        )?;
        for (column, left) in COLUMNS.iter().zip(panels()) {
            let largest = outcome
                .rows
                .iter()
                .map(|row| (column.value)(&row.1))
                .fold(0.0, f64::max);
            let right = left + (((column.value)(figures) / largest * LONGEST_BAR) as i32).max(1);
            canvas.draw(&Rectangle::new(
                [(left, middle - 6), (right, middle + 5)],
                bar.filled(),
            ))?;
            write(
                canvas,
                &column.text(figures),
                (right + 5, middle),
                ink,
                FontStyle::Normal,
            )?;
        }
    }
    Ok(())
}

fn panels() -> impl Iterator<Item = i32> {
    (NAMES_WIDTH..).step_by(PANEL_WIDTH as usize)
}

fn write(
    canvas: &Canvas<'_>,
    text: &str,
    at: (i32, i32),
    ink: RGBColor,
    style: FontStyle,
) -> Result<()> {
    let font = FontDesc::new(FontFamily::SansSerif, 15.0, style);
    Ok(canvas.draw_text(
        text,
        &font.color(&ink).pos(Pos::new(HPos::Left, VPos::Center)),
        at,
    )?)
}
