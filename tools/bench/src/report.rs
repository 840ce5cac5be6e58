// SPDX-License-Identifier: MIT OR Apache-2.0

//! From samples to the table and the JSON.

use std::fmt;

use serde::Serialize;

use crate::{sample::Sample, workload::Workload};

#[derive(Default, Serialize)]
pub struct Report {
    pub kernel: String,
    pub card: String,
    pub rounds: u32,
    /// The figures called `rust` are a second C node's.
    pub witness: bool,
    /// Each stack has had a peer of its own kind.
    pub pairs: bool,
    pub init_on_alloc: bool,
    /// The microseconds that each firmware command has taken at least.
    pub command_time: u32,
    pub empty_round_instructions: f64,
    pub workloads: Vec<Comparison>,
    /// For the card and one interface.
    pub memory_kib: Option<Pair>,
}

#[derive(Serialize)]
pub struct Comparison {
    workload: &'static str,
    unit: &'static str,
    kernel_instructions: Option<Pair>,
    /// The peer's part of those.
    peer_instructions: Option<Pair>,
    module_instructions: Option<Pair>,
    doorbells: Option<Pair>,
    interrupts: Option<Pair>,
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
            kernel_instructions: if_measured(|sample| Some(sample.total()?.kernel_instructions)),
            peer_instructions: if_measured(|sample| Some(sample.peer?.kernel_instructions)),
            module_instructions: if_measured(|sample| Some(sample.total()?.module_instructions)),
            doorbells: if_measured(|sample| Some(sample.total()?.doorbells)),
            interrupts: if_measured(|sample| Some(sample.total()?.interrupts)),
            starved_packets: if_measured(|sample| sample.starved),
            rate: pair(|sample| sample.rate),
            floor: if_measured(|sample| sample.floor),
            above_floor: if_measured(|sample| {
                Some(sample.subject?.kernel_instructions - sample.floor?)
            }),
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

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, unit, .. } = self;
        let rate = format!("rate, {unit}/s");
        let rows = [
            ("kernel instructions", self.kernel_instructions.as_ref()),
            ("  of those, the peer's", self.peer_instructions.as_ref()),
            ("  sends to a dummy", self.floor.as_ref()),
            ("  the sender's above that", self.above_floor.as_ref()),
            ("module instructions", self.module_instructions.as_ref()),
            ("doorbells", self.doorbells.as_ref()),
            ("interrupts", self.interrupts.as_ref()),
            ("starved packets", self.starved_packets.as_ref()),
            (&rate, Some(&self.rate)),
            ("median time, µs", self.median_us.as_ref()),
            ("99th percentile, µs", self.percentile_99_us.as_ref()),
            ("kernel memory, KiB", self.memory_kib.as_ref()),
        ];
        f.write_str(&table(&format!("{workload}, per {unit}"), &rows))
    }
}

/// Leaves out the rows that have not been measured.
pub fn table(title: &str, rows: &[(&str, Option<&Pair>)]) -> String {
    let head = format!("\n{title:<38}{:>1}{:>20}{:>15}\n", "C", "Rust", "ratio");
    let line = |&(label, pair): &(&str, Option<&Pair>)| Some(format!("  {label:<26}{}\n", pair?));
    head + &String::from_iter(rows.iter().filter_map(line))
}

impl Report {
    /// What goes above the tables.
    pub fn preamble(&self) -> String {
        let Self {
            kernel,
            card,
            rounds,
            empty_round_instructions: overhead,
            ..
        } = self;
        let init_on_alloc = u8::from(self.init_on_alloc);
        let peer = if self.pairs {
            "its own kind"
        } else {
            "a C peer"
        };
        let witness = if self.witness {
            "\nThe column for Rust is C again."
        } else {
            ""
        };
        format!(
            "Linux {kernel} with init_on_alloc={init_on_alloc}, card {card}, \
            each stack against {peer}.\n\
            Figures are medians of up to {rounds} rounds, ± the median absolute deviation.\n\
            A round without packets costs a node {overhead:.0} kernel instructions.{witness}"
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{sample::Costs, workload::WORKLOADS};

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
        let costs = |kernel_instructions| {
            Some(Costs {
                kernel_instructions,
                ..Costs::default()
            })
        };
        let sample = |subject, peer| Sample {
            subject: costs(subject),
            peer: costs(peer),
            floor: Some(40.0),
            ..Sample::default()
        };
        let comparison = Comparison::new(
            &WORKLOADS[0],
            &[sample(200.0, 100.0)],
            &[sample(50.0, 25.0)],
        );
        let total = comparison.kernel_instructions.unwrap();
        assert_eq!((total.c.median, total.ratio), (300.0, Some(0.25)));
        assert_eq!(comparison.above_floor.unwrap().ratio, Some(10.0 / 160.0));
        assert_eq!(comparison.doorbells.unwrap().ratio, None);
        assert!(comparison.median_us.is_none());
    }
}
