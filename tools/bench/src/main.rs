// SPDX-License-Identifier: MIT OR Apache-2.0

//! Measures what the C stack and Ironband spend on the same work.

mod chart;
mod memory;
mod profile;
mod report;
mod sample;
mod side;
mod station;
mod workload;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use clap::{Parser, builder::PossibleValuesParser};
use ironband_harness::{Card, Lab, MTHCA, NodeSpec, Stack, catch_interrupts};

use crate::{
    profile::Profile,
    report::{Comparison, Pair, Report, table},
    side::Side,
    workload::{Setting, Unasked, WORKLOADS, Workload},
};

/// What `--workload` calls the measurement of a card's memory.
const MEMORY: &str = "memory";

/// The most rounds of a workload that takes many seconds for each.
const SLOW_ROUNDS: u32 = 3;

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
    /// Gives both stacks a C peer, whose costs do not count
    #[arg(long)]
    c_peer: bool,
    /// Has the kernel zero all that it allocates, as Debian's does by default
    #[arg(long)]
    init_on_alloc: bool,
    /// Makes each firmware command take this long
    #[arg(long, value_name = "MICROSECONDS", default_value_t = 0)]
    command_time: u32,
    /// Prints the instructions of each function instead
    #[arg(long, conflicts_with = "json")]
    profile: bool,
    /// Measures nothing, and prints an SVG chart of figures that --json has saved
    #[arg(long, value_name = "FILE", exclusive = true)]
    chart: Option<PathBuf>,
}

fn workload_names() -> PossibleValuesParser {
    let names = WORKLOADS.iter().map(|workload| workload.name);
    PossibleValuesParser::new(names.chain([MEMORY]))
}

impl Args {
    fn selects(&self, name: &str, runs_unasked: bool) -> bool {
        (runs_unasked && self.workload.is_empty()) || self.workload.iter().any(|it| it == name)
    }

    /// Those of `setting` that are asked for, and that `card` can do.
    fn workloads(&self, setting: Setting, card: &Card) -> Vec<&'static Workload> {
        let is_wanted = |workload: &&Workload| {
            let runs_unasked = match workload.unasked {
                Unasked::Always => true,
                Unasked::WithCPeer => self.c_peer,
                Unasked::Never => false,
            };
            workload.setting == setting
                && self.selects(workload.name, runs_unasked)
                && (card.family.has_moderation || !workload.is_moderated)
        };
        // C's mthca leaves a part of each memory region uninitialised, and crashes on it.
        let is_possible = |workload: &&Workload| {
            let crashes = workload.uses_verbs() && *card.family == MTHCA && !self.init_on_alloc;
            if crashes {
                let name = workload.name;
                eprintln!("==> Leaving out {name}, for which C's mthca needs --init-on-alloc");
            }
            !crashes
        };
        let wanted = WORKLOADS.iter().filter(is_wanted);
        wanted.filter(is_possible).collect()
    }

    fn rounds(&self) -> u32 {
        if self.quick { 3 } else { self.rounds }
    }

    fn rounds_of(&self, workload: &Workload) -> u32 {
        self.rounds().min(if workload.is_slow() {
            SLOW_ROUNDS
        } else {
            u32::MAX
        })
    }
}

/// OpenSM has a node to itself, so that neither stack pays for its sweeps.
fn boot(args: &Args, setting: Setting) -> Result<Lab> {
    eprintln!("==> Booting a subnet manager, and two nodes for each stack");
    let contender = if args.witness { Stack::C } else { Stack::Rust };
    let its_peer = if args.c_peer { Stack::C } else { contender };
    let nodes = [
        ("manager", Stack::C),
        ("c", Stack::C),
        ("cpeer", Stack::C),
        ("rust", contender),
        ("rustpeer", its_peer),
    ];
    let init_on_alloc = format!("init_on_alloc={}", u8::from(args.init_on_alloc));
    let command_time = args.command_time.to_string();
    let mut options = vec!["--count-instructions", "--append", &init_on_alloc];
    options.extend(["--command-time", &command_time]);
    options.extend(match setting {
        Setting::Plain => ["--cpus", "1"],
        Setting::FourCpus => ["--cpus", "4"],
        Setting::ThousandHosts => ["--hosts", "1000"],
    });
    let mut lab = Lab::new("bench")?;
    lab.up(
        &options,
        &nodes.map(|(name, stack)| NodeSpec::new(name, stack, &args.card)),
    )?;
    lab.share_program("bench", "churn")?;
    lab.share_program("bench", "connect")?;
    Ok(lab)
}

/// Taking turns spreads the host's moods over both stacks.
fn take_turns<T>(
    sides: &mut [Side; 2],
    rounds: u32,
    mut measure: impl FnMut(&mut Side) -> Result<T>,
) -> Result<[Vec<T>; 2]> {
    let mut samples = [Vec::new(), Vec::new()];
    for round in 0..rounds {
        for turn in if round % 2 == 0 { [0, 1] } else { [1, 0] } {
            samples[turn].push(measure(&mut sides[turn])?);
        }
    }
    Ok(samples)
}

fn compare(sides: &mut [Side; 2], workload: &Workload, rounds: u32) -> Result<Comparison> {
    sides
        .iter_mut()
        .try_for_each(|side| side.warm_up(workload))?;
    let [c, rust] = take_turns(sides, rounds, |side| side.measure(workload))?;
    Ok(Comparison::new(workload, &c, &rust))
}

fn print_profiles(sides: &mut [Side; 2], workload: &Workload, rounds: u32) -> Result<()> {
    let Workload { name, unit, .. } = workload;
    for side in sides {
        for (node, profile) in Profile::take(side, workload, rounds)? {
            println!("{name} on {node}: instructions per {unit}\n{profile}");
        }
    }
    Ok(())
}

/// Prints the figures of one lab as they come, and adds them to `report`.
fn run_lab(args: &Args, setting: Setting, card: &Card, report: &mut Report) -> Result<()> {
    let workloads = args.workloads(setting, card);
    let wants_memory = setting == Setting::Plain && !args.profile && args.selects(MEMORY, true);
    if workloads.is_empty() && !wants_memory {
        return Ok(());
    }
    let lab = boot(args, setting)?;
    let nodes = lab.nodes();
    let side = |subject: usize| Side::new(&lab, nodes[subject], nodes[subject + 1], !args.c_peer);
    let mut sides = [side(1)?, side(3)?];
    if report.kernel.is_empty() {
        report.kernel = nodes[0].sh("uname -r")?;
        report.empty_round_instructions = sides[0].empty_round()?;
        if !args.profile {
            println!("{}", report.preamble());
        }
    }
    for workload in workloads {
        let rounds = args.rounds_of(workload);
        if args.profile {
            print_profiles(&mut sides, workload, rounds)?;
        } else {
            let comparison = compare(&mut sides, workload, rounds)?;
            print!("{comparison}");
            report.workloads.push(comparison);
        }
    }
    if wants_memory {
        let samples = take_turns(&mut sides, args.rounds().min(SLOW_ROUNDS), |side| {
            side.subject.close_card()?;
            memory::measure(side.subject.node, side.peer.node)
        })?;
        let memory = report.memory_kib.insert(Pair::new(samples));
        print!(
            "{}",
            table(
                "a card and one interface",
                &[("kernel memory, KiB", Some(memory))]
            )
        );
    }
    drop(sides);
    lab.down()?
        .success()
        .map(drop)
        .context("the figures do not count")
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some(path) = &args.chart {
        let json =
            fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
        print!("{}", chart::draw(&json)?);
        return Ok(());
    }
    let card =
        Card::spelled(&args.card).with_context(|| format!("there is no card {}", args.card))?;
    catch_interrupts()?;

    let mut report = Report {
        card: args.card.clone(),
        rounds: args.rounds(),
        witness: args.witness,
        pairs: !args.c_peer,
        init_on_alloc: args.init_on_alloc,
        command_time: args.command_time,
        ..Report::default()
    };
    for setting in [Setting::Plain, Setting::FourCpus, Setting::ThousandHosts] {
        run_lab(&args, setting, card, &mut report)?;
        // A later lab that fails or is interrupted does not cost these figures.
        if let Some(path) = &args.json {
            fs::write(path, serde_json::to_string_pretty(&report)? + "\n")
                .with_context(|| format!("cannot write {}", path.display()))?;
        }
    }
    Ok(())
}
