// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures what the C stack and Ironband spend on the same work.

mod memory;
mod profile;
mod report;
mod station;
mod workload;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, builder::PossibleValuesParser};
use ironband_harness::{Lab, NodeSpec, Stack, catch_interrupts};

use crate::{
    profile::Profile,
    report::{Comparison, Pair, Report},
    station::Station,
    workload::{Source, WORKLOADS, Workload},
};

/// What `--workload` calls the measurement of a card's memory.
const MEMORY: &str = "memory";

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
    #[arg(long, value_delimiter = ',', value_parser = workload_names())]
    workload: Vec<String>,
    /// Samples per workload and stack
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Takes three samples
    #[arg(long, conflicts_with = "rounds")]
    quick: bool,
    /// Puts a second C node in Ironband's place, so that the ratios show the method's noise
    #[arg(long)]
    witness: bool,
    /// Gives Ironband a peer of its own kind, so that no C node bounds its rates
    #[arg(long)]
    pairs: bool,
    /// Prints the instructions of each function instead
    #[arg(long, conflicts_with = "json")]
    profile: bool,
}

fn workload_names() -> PossibleValuesParser {
    let names = WORKLOADS.iter().map(|workload| workload.name);
    PossibleValuesParser::new(names.chain([MEMORY]))
}

impl Args {
    fn selects(&self, name: &str) -> bool {
        self.workload.is_empty() || self.names(name)
    }

    fn names(&self, name: &str) -> bool {
        self.workload.iter().any(|chosen| chosen == name)
    }

    /// Light hosts slow every sweep of the subnet, so the lab has them only on request.
    fn wants_hosts(&self) -> bool {
        let is_named = |workload: &&Workload| self.names(workload.name);
        WORKLOADS
            .iter()
            .filter(is_named)
            .any(|workload| workload.source == Source::ToHosts)
    }
}

/// The nodes of the lab.
struct Bench<'lab> {
    peer: Station<'lab>,
    /// The C stack's, and its contender's.
    stations: [Station<'lab>; 2],
    /// The contender's peer, if that is not the C stack's.
    twin: Option<Station<'lab>>,
    rounds: u32,
}

impl<'lab> Bench<'lab> {
    /// One of the stations, and its peer.
    fn side(&mut self, turn: usize) -> (&mut Station<'lab>, &mut Station<'lab>) {
        let twin = self.twin.as_mut().filter(|_| turn == 1);
        (&mut self.stations[turn], twin.unwrap_or(&mut self.peer))
    }

    /// Those that are asked for, and that the card can do.
    fn workloads(&self, args: &Args) -> Vec<&'static Workload> {
        let has_moderation = self.peer.node.card.family.has_moderation;
        let is_wanted = |workload: &&Workload| {
            args.selects(workload.name)
                && (has_moderation || !workload.is_moderated)
                && (workload.runs_unasked() || args.names(workload.name))
        };
        WORKLOADS.iter().filter(is_wanted).collect()
    }

    /// Taking turns spreads the host's moods over both stacks.
    fn take_turns<T>(
        &mut self,
        name: &str,
        mut measure: impl FnMut(&mut Station<'lab>, &mut Station<'lab>) -> Result<T>,
    ) -> Result<[Vec<T>; 2]> {
        eprintln!("==> {name}: {} rounds", self.rounds);
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..self.rounds {
            for turn in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
                let (station, peer) = self.side(turn);
                samples[turn].push(measure(station, peer)?);
            }
        }
        Ok(samples)
    }

    fn compare(mut self, args: &Args) -> Result<Report> {
        let mut workloads = Vec::new();
        for workload in self.workloads(args) {
            for turn in [0, 1] {
                let (station, peer) = self.side(turn);
                station.warm_up(peer, workload)?;
            }
            let [c, rust] = self.take_turns(workload.name, |station, peer| {
                station.measure(peer, workload)
            })?;
            workloads.push(Comparison::new(workload, &c, &rust));
        }
        let empty_round_instructions = self.stations[0].empty_round(&self.peer)?;
        let memory = args.selects(MEMORY).then(|| {
            self.take_turns(MEMORY, |station, peer| {
                station.close_card()?;
                memory::measure(station.node, peer.node)
            })
        });
        Ok(Report {
            kernel: self.peer.node.sh("uname -r")?,
            card: args.card.clone(),
            rounds: self.rounds,
            witness: args.witness,
            pairs: args.pairs,
            empty_round_instructions,
            workloads,
            memory_kib: memory.transpose()?.map(Pair::new),
        })
    }

    fn print_profiles(mut self, args: &Args) -> Result<()> {
        for workload @ Workload { name, unit, .. } in self.workloads(args) {
            for turn in [0, 1] {
                let (rounds, (station, peer)) = (self.rounds, self.side(turn));
                let profile = Profile::take(station, peer, workload, rounds)?;
                println!(
                    "{name} on {}: instructions per {unit}\n{profile}",
                    station.node
                );
            }
        }
        Ok(())
    }
}

fn main() -> Result<()> {
    let args = Args::parse();
    let contender = if args.witness { Stack::C } else { Stack::Rust };
    catch_interrupts()?;

    eprintln!("==> Booting a peer and the two nodes to compare");
    let mut lab = Lab::new("bench")?;
    let specs: Vec<_> = [("peer", Stack::C), ("c", Stack::C), ("rust", contender)]
        .into_iter()
        .chain(args.pairs.then_some(("twin", contender)))
        .map(|(name, stack)| NodeSpec::new(name, stack, &args.card))
        .collect();
    let hosts = if args.wants_hosts() { "1000" } else { "0" };
    lab.up(
        &["--cpus", "1", "--count-instructions", "--hosts", hosts],
        &specs,
    )?;
    lab.share_program("bench", "churn")?;
    let nodes = lab.nodes();
    let bench = Bench {
        peer: Station::new(nodes[0])?,
        stations: [Station::new(nodes[1])?, Station::new(nodes[2])?],
        twin: nodes.get(3).copied().map(Station::new).transpose()?,
        rounds: if args.quick { 3 } else { args.rounds },
    };
    let verdict = || {
        lab.down()?
            .success()
            .map(drop)
            .context("the figures do not count")
    };
    if args.profile {
        bench.print_profiles(&args)?;
        return verdict();
    }

    let report = bench.compare(&args)?;
    verdict()?;
    print!("{report}");
    if let Some(path) = args.json {
        fs::write(&path, serde_json::to_string_pretty(&report)? + "\n")
            .with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(())
}
