// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures what the C stack and Ironband spend on the same work.

mod measure;
mod report;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::Parser;
use ironband_harness::{Lab, NodeSpec, Stack, catch_interrupts};

use crate::{
    measure::{Station, Workload},
    report::{Comparison, Report},
};

/// Runs the C stack and Ironband in turn, and prints what each spends per packet or object.
#[derive(Parser)]
struct Args {
    /// Also saves the figures, with every sample, as JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// The card of every node
    #[arg(long, default_value = "cx3")]
    card: String,
    /// Runs only this workload; may be repeated
    #[arg(long)]
    workload: Vec<Workload>,
    /// Samples per workload and stack
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Takes three samples
    #[arg(long, conflicts_with = "rounds")]
    quick: bool,
    /// Puts a second C node in Ironband's place, so that the ratios show the method's noise
    #[arg(long)]
    witness: bool,
}

fn main() -> Result<()> {
    let args = Args::parse();
    let rounds = if args.quick { 3 } else { args.rounds };
    let workloads = if args.workload.is_empty() {
        &Workload::ALL
    } else {
        &args.workload[..]
    };
    let contender = if args.witness { Stack::C } else { Stack::Rust };
    catch_interrupts()?;

    eprintln!("==> Booting a peer and the two nodes to compare");
    let mut lab = Lab::new("bench")?;
    let specs = [("peer", Stack::C), ("c", Stack::C), ("rust", contender)]
        .map(|(name, stack)| NodeSpec::new(name, stack, &args.card));
    lab.up(
        &["--kernel", "stock", "--cpus", "1", "--count-instructions"],
        &specs,
    )?;
    lab.share_program("bench", "churn")?;
    let nodes = lab.nodes();
    let mut peer = Station::new(nodes[0])?;
    let mut stations = [Station::new(nodes[1])?, Station::new(nodes[2])?];
    let kernel = nodes[1].sh("uname -r")?;

    let mut comparisons = Vec::new();
    for &workload in workloads {
        eprintln!("==> {workload}: {rounds} rounds");
        let mut samples = [Vec::new(), Vec::new()];
        for node in &nodes {
            node.sh(&format!(
                "echo {} >/sys/class/net/ib0/mode",
                workload.mode()
            ))?;
        }
        for station in &mut stations {
            station.warm_up(&mut peer, workload)?;
        }
        for round in 0..rounds {
            // Taking turns spreads the host's moods over both stacks.
            for turn in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
                samples[turn].push(stations[turn].measure(&mut peer, workload)?);
            }
        }
        comparisons.push(Comparison::new(workload, &samples[0], &samples[1]));
    }
    let empty_round_instructions = stations[0].empty_round(&peer)?;
    drop((peer, stations));
    lab.down()?.success().context("the figures do not count")?;

    let report = Report {
        kernel,
        card: args.card,
        rounds,
        witness: args.witness,
        empty_round_instructions,
        workloads: comparisons,
    };
    print!("{report}");
    if let Some(path) = args.json {
        fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
