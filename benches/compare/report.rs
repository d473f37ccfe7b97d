//! The figures, their ratios, and the chart.

use std::fmt::Write;

use crate::common::{Samples, figure};

#[derive(Default)]
pub struct Report {
    bars: Vec<Bar>,
}

struct Bar {
    work: String,
    unit: String,
    ours: f64,
    peer: (String, f64),
}

impl Report {
    pub fn line(&self, who: &str, samples: &Samples, unit: &str) {
        println!("{who:<52} {samples} {unit}");
    }

    pub fn absent(&self, peer: &str) {
        println!("{peer} is not installed, so it is left out; see docs/performance.md");
    }

    pub fn figure(&self, what: &str, measured: f64) {
        println!("  {what}: {}", figure(measured));
    }

    /// Sets our median against a peer's, in words and in the chart. Less is better.
    pub fn bar(&mut self, work: &str, unit: &str, ours: &Samples, (peer, theirs): (&str, &Samples)) {
        self.figure(&format!("as a share of {peer}'s"), ours.median() / theirs.median());
        self.bars.push(Bar {
            work: work.into(),
            unit: unit.into(),
            ours: ours.median(),
            peer: (peer.into(), theirs.median()),
        });
    }

    pub fn finish(&self, chart: Option<String>) {
        if let Some(file) = chart {
            std::fs::write(file, self.chart().unwrap()).unwrap();
        }
    }

    fn chart(&self) -> Result<String, std::fmt::Error> {
        let mut svg = String::new();
        let height = 20 + 76 * self.bars.len();
        writeln!(
            svg,
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="660" height="{height}" font-family="sans-serif" font-size="13">"#
        )?;
        writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
        for (Bar { work, unit, ours, peer: (peer, theirs) }, top) in self.bars.iter().zip((26..).step_by(76))
        {
            writeln!(svg, r#"<text x="14" y="{top}" font-weight="bold">{work} (less is better)</text>"#)?;
            for (name, value, colour, y) in
                [("Tidings", ours, "#1f6feb", top + 8), (peer, theirs, "#9aa4af", top + 30)]
            {
                let width = 420.0 * value / ours.max(*theirs);
                writeln!(svg, r#"<text x="14" y="{}">{name}</text>"#, y + 13)?;
                writeln!(svg, r#"<rect x="130" y="{y}" width="{width:.1}" height="17" fill="{colour}"/>"#)?;
                writeln!(
                    svg,
                    r#"<text x="{:.1}" y="{}">{} {unit}</text>"#,
                    136.0 + width,
                    y + 13,
                    figure(*value)
                )?;
            }
        }
        Ok(svg + "</svg>\n")
    }
}
