// SPDX-License-Identifier: MIT OR Apache-2.0

//! The manual's chart, drawn from saved figures.

use std::fmt::Write;

use anyhow::Result;
use serde::Deserialize;

const LABEL_WIDTH: f64 = 170.0;
/// The length of a bar that stands for the C stack's cost.
const FULL_WIDTH: f64 = 320.0;
const ROW_HEIGHT: usize = 20;
const TOP: usize = 48;

/// What the chart needs of a [`Report`](crate::report::Report).
#[derive(Deserialize)]
struct Saved {
    card: String,
    workloads: Vec<Row>,
}

#[derive(Deserialize)]
struct Row {
    workload: String,
    kernel_instructions: Option<Ratio>,
}

#[derive(Deserialize)]
struct Ratio {
    ratio: Option<f64>,
}

fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;")
}

/// An SVG with a bar for each workload's ratio of kernel instructions, the best first.
pub fn draw(json: &str) -> Result<String> {
    let Saved { card, workloads } = serde_json::from_str(json)?;
    let bar = |row: Row| Some((escaped(&row.workload), row.kernel_instructions?.ratio?));
    let mut bars: Vec<_> = workloads.into_iter().filter_map(bar).collect();
    bars.sort_by(|a, b| a.1.total_cmp(&b.1));
    let longest = bars.last().map_or(1.0, |(_, ratio)| ratio.max(1.0));
    let width = LABEL_WIDTH + longest * FULL_WIDTH + 70.0;
    let bottom = TOP + bars.len() * ROW_HEIGHT;

    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width:.0}' height='{}' \
            font-family='sans-serif' font-size='12'>\n\
        <rect width='100%' height='100%' fill='white'/>\n\
        <text x='8' y='18' font-weight='bold'>Kernel instructions on an emulated {}, \
            as a share of the C stack's</text>\n",
        bottom + 8,
        escaped(&card)
    );
    for (label, ratio) in [("half", 0.5), ("C", 1.0)] {
        let x = LABEL_WIDTH + ratio * FULL_WIDTH;
        writeln!(
            svg,
            "<text x='{x}' y='{}' text-anchor='middle'>{label}</text>",
            TOP - 8
        )?;
        writeln!(svg, "<path d='M{x} {}V{bottom}' stroke='#bbb'/>", TOP - 4)?;
    }
    for ((name, ratio), y) in bars.iter().zip((TOP..).step_by(ROW_HEIGHT)) {
        let (length, baseline) = (ratio * FULL_WIDTH, y + 12);
        let colour = if *ratio > 1.0 { "#c0392b" } else { "#2e6da4" };
        writeln!(
            svg,
            "<text x='{}' y='{baseline}' text-anchor='end'>{name}</text>\
            <rect x='{LABEL_WIDTH}' y='{y}' width='{length:.0}' height='15' fill='{colour}'/>\
            <text x='{:.0}' y='{baseline}'>{ratio:.2}</text>",
            LABEL_WIDTH - 6.0,
            LABEL_WIDTH + length + 5.0
        )?;
    }
    Ok(svg + "</svg>\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_counted_workload_has_a_bar_of_its_ratio() {
        let svg = draw(
            r#"{"card": "cx3", "workloads": [
                {"workload": "dear", "kernel_instructions": {"ratio": 1.5}},
                {"workload": "timed", "kernel_instructions": null},
                {"workload": "<cheap", "kernel_instructions": {"ratio": 0.25}}]}"#,
        )
        .unwrap();
        let bars: Vec<_> = svg
            .lines()
            .filter(|it| it.contains("height='15'"))
            .collect();
        assert_eq!(bars.len(), 2);
        assert!(bars[0].contains("&lt;cheap") && bars[0].contains("width='80'"));
        assert!(bars[1].contains("dear") && bars[1].contains("width='480'"));
    }
}
