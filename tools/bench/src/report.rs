// SPDX-License-Identifier: MIT OR Apache-2.0

//! From samples to the table and the JSON.

use std::fmt;

use serde::Serialize;

use crate::measure::{Sample, Workload};

#[derive(Serialize)]
pub struct Report {
    pub kernel: String,
    pub card: String,
    pub rounds: u32,
    /// The figures called `rust` are a second C node's.
    pub witness: bool,
    pub empty_round_instructions: u64,
    pub workloads: Vec<Comparison>,
}

#[derive(Serialize)]
pub struct Comparison {
    workload: Workload,
    unit: &'static str,
    kernel_instructions: Pair,
    module_instructions: Pair,
    doorbells: Pair,
    interrupts: Pair,
    rate: Pair,
}

#[derive(Serialize)]
struct Pair {
    c: Figure,
    rust: Figure,
    /// Of the medians, Rust over C. `None` where the C stack's is zero.
    ratio: Option<f64>,
}

#[derive(Serialize)]
struct Figure {
    median: f64,
    /// The median absolute deviation, as a fraction of the median.
    spread: f64,
    samples: Vec<f64>,
}

impl Comparison {
    /// Each stack has at least one sample.
    pub fn new(workload: Workload, c: &[Sample], rust: &[Sample]) -> Self {
        let pair = |field: fn(&Sample) -> f64| {
            let [c, rust] = [c, rust].map(|side| Figure::new(side.iter().map(field).collect()));
            let ratio = (c.median > 0.0).then(|| rust.median / c.median);
            Pair { c, rust, ratio }
        };
        Self {
            workload,
            unit: workload.unit(),
            kernel_instructions: pair(|sample| sample.kernel_instructions),
            module_instructions: pair(|sample| sample.module_instructions),
            doorbells: pair(|sample| sample.doorbells),
            interrupts: pair(|sample| sample.interrupts),
            rate: pair(|sample| sample.rate),
        }
    }
}

impl Figure {
    fn new(samples: Vec<f64>) -> Self {
        let median = median_of(samples.clone());
        let deviation = median_of(
            samples
                .iter()
                .map(|sample| (sample - median).abs())
                .collect(),
        );
        let spread = if median > 0.0 {
            deviation / median
        } else {
            0.0
        };
        Self {
            median,
            spread,
            samples,
        }
    }
}

fn median_of(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    (values[(values.len() - 1) / 2] + values[values.len() / 2]) / 2.0
}

impl fmt::Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let decimals = match self.median {
            100.0.. => 0,
            10.0.. => 1,
            _ => 3,
        };
        write!(
            f,
            "{:>11.decimals$} ±{:>4.1}%",
            self.median,
            self.spread * 100.0
        )
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let contender = if self.witness { "C again" } else { "Rust" };
        writeln!(
            f,
            "Linux {}, card {}: medians of {} rounds, ± median absolute deviation",
            self.kernel, self.card, self.rounds
        )?;
        for comparison in &self.workloads {
            let title = format!("{}, per {}", comparison.workload, comparison.unit);
            writeln!(f, "\n{title:<28}{:>11}{contender:>20}{:>15}", "C", "ratio")?;
            for (label, pair) in [
                ("kernel instructions", &comparison.kernel_instructions),
                ("module instructions", &comparison.module_instructions),
                ("doorbells", &comparison.doorbells),
                ("interrupts", &comparison.interrupts),
                (&format!("rate, {}/s", comparison.unit), &comparison.rate),
            ] {
                let ratio = pair.ratio.map_or("-".into(), |ratio| format!("{ratio:.3}"));
                writeln!(f, "  {label:<26}{}  {}{ratio:>8}", pair.c, pair.rust)?;
            }
        }
        let overhead = self.empty_round_instructions;
        writeln!(
            f,
            "\nA round without packets costs {overhead} kernel instructions in all."
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_outlier_moves_neither_median_nor_spread() {
        let figure = Figure::new(vec![102.0, 9000.0, 100.0, 98.0, 99.0]);
        assert_eq!((figure.median, figure.spread), (100.0, 0.02));
    }

    #[test]
    fn an_even_count_takes_the_mean_of_the_middle_two() {
        assert_eq!(median_of(vec![4.0, 1.0, 2.0, 9.0]), 3.0);
    }

    #[test]
    fn ratios_are_rust_over_c() {
        let sample = |cost| Sample {
            kernel_instructions: cost,
            module_instructions: cost,
            doorbells: 0.0,
            interrupts: cost,
            rate: cost,
        };
        let comparison = Comparison::new(Workload::UdpSend, &[sample(200.0)], &[sample(50.0)]);
        assert_eq!(comparison.kernel_instructions.ratio, Some(0.25));
        assert_eq!(comparison.doorbells.ratio, None);
    }
}
