// SPDX-License-Identifier: MIT OR Apache-2.0

//! Runs the host tests, KUnit and the system tests.

mod check;
mod host;
mod kunit;
mod runner;
mod system;

use std::{num::NonZeroUsize, process::ExitCode, thread};

use anyhow::Result;
use clap::Parser;
use ironband_harness::catch_interrupts;

use crate::runner::Runner;

/// Each lab takes a few GiB of the host's memory.
const MOST_LABS: NonZeroUsize = NonZeroUsize::new(4).unwrap();

/// Runs the host tests, KUnit and the system tests.
#[derive(Parser)]
struct Args {
    /// Runs every combination of stacks and cards
    #[arg(long)]
    full: bool,
    /// Runs the system tests on C nodes alone, to show that they expect what the C stack does
    #[arg(long)]
    witness: bool,
    /// Runs the tests of installing instead, for which `make test-install` prepares
    #[arg(long, conflicts_with_all = ["full", "witness"])]
    install: bool,
    /// How many labs may be up at once [default: one for each core, and 4 at most]
    #[arg(long)]
    jobs: Option<NonZeroUsize>,
    /// Selects the tests whose names contain one of these; host tests and KUnit cases are selected
    /// only by a filter that starts with `host` or `kunit`
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    catch_interrupts()?;
    let runner = Runner::new(args.filters);
    if args.install {
        system::run_installs(&runner);
        return Ok(runner.finish());
    }
    let mut jobs = system::jobs(args.full, args.witness);
    if !args.witness {
        // By themselves, since cargo may replace the programs that a lab runs.
        host::run(&runner);
        jobs.insert(0, Box::new(kunit::run));
    }
    let cores = thread::available_parallelism()?;
    runner.run_jobs(jobs, args.jobs.unwrap_or(cores.min(MOST_LABS)));
    Ok(runner.finish())
}
