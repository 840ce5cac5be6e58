// SPDX-License-Identifier: MIT OR Apache-2.0

//! From samples to the table and the JSON.

use std::fmt;

use serde::Serialize;

use crate::{station::Sample, workload::Workload};

#[derive(Serialize)]
pub struct Report {
    pub kernel: String,
    pub card: String,
    pub rounds: u32,
    /// The figures called `rust` are a second C node's.
    pub witness: bool,
    /// Each stack has had a peer of its own kind.
    pub pairs: bool,
    pub empty_round_instructions: u64,
    pub workloads: Vec<Comparison>,
    /// For the card and one interface.
    pub memory_kib: Option<Pair>,
}

#[derive(Serialize)]
pub struct Comparison {
    workload: &'static str,
    unit: &'static str,
    kernel_instructions: Pair,
    module_instructions: Pair,
    doorbells: Pair,
    interrupts: Pair,
    starved_packets: Option<Pair>,
    rate: Pair,
    floor: Option<Pair>,
    above_floor: Option<Pair>,
    median_us: Option<Pair>,
    percentile_99_us: Option<Pair>,
    memory_kib: Option<Pair>,
}

#[derive(Serialize)]
pub struct Pair {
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
    pub fn new(workload: &Workload, c: &[Sample], rust: &[Sample]) -> Self {
        let pair = |field: fn(&Sample) -> f64| {
            Pair::new([c, rust].map(|side| side.iter().map(field).collect()))
        };
        let if_measured = |field: fn(&Sample) -> Option<f64>| {
            let [c, rust] = [c, rust].map(|side| side.iter().map(field).collect::<Option<_>>());
            Some(Pair::new([c?, rust?]))
        };
        Self {
            workload: workload.name,
            unit: workload.unit,
            kernel_instructions: pair(|sample| sample.kernel_instructions),
            module_instructions: pair(|sample| sample.module_instructions),
            doorbells: pair(|sample| sample.doorbells),
            interrupts: pair(|sample| sample.interrupts),
            starved_packets: if_measured(|sample| sample.starved),
            rate: pair(|sample| sample.rate),
            floor: if_measured(|sample| sample.floor),
            above_floor: if_measured(|sample| Some(sample.kernel_instructions - sample.floor?)),
            median_us: if_measured(|sample| Some(sample.round_trip?.median)),
            percentile_99_us: if_measured(|sample| Some(sample.round_trip?.percentile_99)),
            memory_kib: if_measured(|sample| sample.kib),
        }
    }
}

impl Pair {
    /// Takes the C stack's samples and Ironband's, at least one each.
    pub fn new(samples: [Vec<f64>; 2]) -> Self {
        let [c, rust] = samples.map(Figure::new);
        let ratio = (c.median > 0.0).then(|| rust.median / c.median);
        Self { c, rust, ratio }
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

impl fmt::Display for Pair {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ratio = self.ratio.map_or("-".into(), |ratio| format!("{ratio:.3}"));
        write!(f, "{}  {}{ratio:>8}", self.c, self.rust)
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
        let mut table = |title: &str, rows: &[(&str, Option<&Pair>)]| {
            writeln!(f, "\n{title:<34}{:>5}{contender:>20}{:>15}", "C", "ratio")?;
            rows.iter().try_for_each(|(label, pair)| {
                pair.map_or(Ok(()), |pair| writeln!(f, "  {label:<26}{pair}"))
            })
        };
        for comparison in &self.workloads {
            table(
                &format!("{}, per {}", comparison.workload, comparison.unit),
                &[
                    ("kernel instructions", Some(&comparison.kernel_instructions)),
                    ("  on a dummy interface", comparison.floor.as_ref()),
                    ("  above that floor", comparison.above_floor.as_ref()),
                    ("module instructions", Some(&comparison.module_instructions)),
                    ("doorbells", Some(&comparison.doorbells)),
                    ("interrupts", Some(&comparison.interrupts)),
                    ("starved packets", comparison.starved_packets.as_ref()),
                    (
                        &format!("rate, {}/s", comparison.unit),
                        Some(&comparison.rate),
                    ),
                    ("median time, µs", comparison.median_us.as_ref()),
                    ("99th percentile, µs", comparison.percentile_99_us.as_ref()),
                    ("kernel memory, KiB", comparison.memory_kib.as_ref()),
                ],
            )?;
        }
        if let Some(memory) = &self.memory_kib {
            table(
                "a card and one interface",
                &[("kernel memory, KiB", Some(memory))],
            )?;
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
    use crate::workload::WORKLOADS;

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
            floor: Some(40.0),
            ..Sample::default()
        };
        let comparison = Comparison::new(&WORKLOADS[0], &[sample(200.0)], &[sample(50.0)]);
        assert_eq!(comparison.kernel_instructions.ratio, Some(0.25));
        assert_eq!(comparison.above_floor.unwrap().ratio, Some(10.0 / 160.0));
        assert_eq!(comparison.doorbells.ratio, None);
        assert!(comparison.median_us.is_none());
    }
}
